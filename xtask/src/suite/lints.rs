//! rustfmt, clippy and rustdoc, over every workspace and set of features.

use super::steps::{cargo, in_background};
use crate::target::Target;
use crate::{Result, show};

const WORKSPACES: [&str; 9] = [
    "Cargo.toml",
    "benches/Cargo.toml",
    "examples/cortex-m/Cargo.toml",
    "examples/mqtt/Cargo.toml",
    "examples/riscv/Cargo.toml",
    "examples/tokio/Cargo.toml",
    "fuzz/Cargo.toml",
    "tests/fixtures/embassy/Cargo.toml",
    "tests/fixtures/with_std/Cargo.toml",
];

/// The crates that a host or a module depends on.
const LIBRARIES: &str = "--lib -p modreg -p modreg-linux -p modreg-dynload -p modreg-update -p modreg-wire -p modreg-firmware \
                         -p modreg-static-modules -p modreg-isolate -p modreg-service -p modreg-board";

fn clippy(selection: &str) -> Result {
    let mut clippy = cargo(&format!(
        "clippy --locked --quiet --target-dir=target/build/lints {selection} -- -D warnings"
    ));
    // Nothing is linked, so libfuzzer-sys need not compile libFuzzer.
    clippy.env("CUSTOM_LIBFUZZER_PATH", "/absent/libfuzzer.a");
    show(&mut in_background(&clippy))
}

fn clippy_on_bare_metal(target: Target, selection: &str) -> Result {
    let mut clippy = target.cargo("clippy", "core")?;
    clippy
        .env("CC", target.compiler()?)
        .args(selection.split(' '))
        .args(["--quiet", "--", "-D", "warnings"]);
    show(&mut in_background(&clippy))
}

/// The layout of all code, and the lints of the main workspace.
pub fn main() -> Result {
    for manifest in WORKSPACES {
        show(&mut cargo(&format!(
            "fmt --all --check --manifest-path {manifest}"
        )))?;
    }
    // Tests always unwind. If all else does too, each crate is checked once and not twice, and the
    // `no_std` programs can share crates with the tests, which switch on `std` in them.
    clippy(
        "--workspace --all-targets --features modreg-tests/full --config=profile.dev.panic='unwind'",
    )?;
    // Features add up: whichever of them a host names, it can use every library.
    clippy(&format!("{LIBRARIES} --all-features"))
}

/// Rustdoc, other sets of features, the other workspaces, and bare metal.
pub fn others() -> Result {
    let mut doc = cargo(&format!(
        "doc --locked --quiet --target-dir=target/build/lints --no-deps {LIBRARIES}"
    ));
    show(&mut in_background(doc.env("RUSTDOCFLAGS", "-D warnings")))?;
    for selection in [
        "--workspace --exclude modreg-tests --bins --examples",
        "--package modreg-board --features defmt",
        "--package modreg-board --no-default-features --features led",
        "--package modreg-capi --no-default-features",
        "--package modreg --features alloc",
        "--package modreg --features std,serde",
        "--manifest-path benches/Cargo.toml --workspace --all-targets",
        "--manifest-path fuzz/Cargo.toml",
        "--package modreg-firmware --features flash --all-targets",
        "--manifest-path tests/fixtures/embassy/Cargo.toml --all-targets",
        "--manifest-path tests/fixtures/with_std/Cargo.toml --all-targets",
        "--manifest-path examples/mqtt/Cargo.toml",
        "--manifest-path examples/tokio/Cargo.toml",
    ] {
        clippy(selection)?;
    }
    let cortex_m = "--manifest-path examples/cortex-m/Cargo.toml";
    clippy_on_bare_metal(Target::CortexM3, cortex_m)?;
    clippy_on_bare_metal(Target::CortexM3, &format!("{cortex_m} --all-features"))?;
    clippy_on_bare_metal(
        Target::Riscv32Imc,
        "--manifest-path examples/riscv/Cargo.toml",
    )
}
