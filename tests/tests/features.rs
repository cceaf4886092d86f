//! Features add up: what compiles without a feature of the core compiles with it.

use modreg_tests::*;

/// Code that a careless feature would break.
const LIBRARY: &str = r#"
#![no_std]

// This has one type only while no linked crate compares numbers with types of its own.
pub fn is_same(wide: u32, narrow: u16) -> bool {
    wide == narrow.into()
}

pub const FAILURE: modreg::Failure = modreg::Failure::new(1, "no");
const _: () = assert!(core::mem::needs_drop::<modreg::Failure>());
"#;

/// Runs Cargo on a package with that library, and with the minimal host as its program.
fn cargo(scratch: &Scratch, args: &str) -> Output {
    let manifest = format!(
        "[package]\nname = \"features\"\nedition = \"2024\"\n\
         [dependencies]\nmodreg.path = {:?}\nmodreg-dynload.path = {:?}\nlibc.version = \"0.2\"\n\
         libc.default-features = false\n[profile.dev]\npanic = \"abort\"\ndebug = false\n",
        root().join("core"),
        root().join("dynload"),
    );
    scratch.write("Cargo.toml", manifest);
    scratch.write("src/lib.rs", LIBRARY);
    scratch.copy(root().join("examples/hosts/minimal.rs"), "src/main.rs");
    scratch.copy(root().join("Cargo.lock"), "Cargo.lock");
    let mut cargo = xtask::target::plain_cargo();
    cargo.current_dir(&scratch.0);
    cargo.env("CARGO_TARGET_DIR", root().join("target/build/features"));
    run(&mut cargo, args)
}

#[test]
#[ignore = "--all: builds from nothing, three times"]
fn no_feature_of_the_core_breaks_a_library_or_a_host_without_std() {
    let scratch = Scratch::default();
    cargo(&scratch, "check --quiet").ok();
    // Without `std`, a program must supply an allocator for the first, and a logger for the second.
    cargo(
        &scratch,
        "check --quiet --lib --features modreg/serde,modreg/defmt",
    )
    .ok();
    cargo(&scratch, "build --quiet --features modreg/std,modreg/serde").ok();
}
