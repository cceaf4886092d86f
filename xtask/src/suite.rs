//! `cargo xtask test` and `cargo xtask bench`.

use crate::target::{LINUX, Target, build_std, plain_cargo};
use crate::{Result, build, image, root, run, setup, show, size};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

/// A program or file, and the Debian package that has it.
const TOOLS: &[(&str, &str)] = &[
    ("cc", "gcc"),
    ("g++", "g++"),
    ("gdb", "gdb"),
    ("git", "git"),
    ("ld.gold", "binutils"),
    ("ld.lld", "lld"),
    ("make", "make"),
    ("arm-none-eabi-gcc", "gcc-arm-none-eabi"),
    ("cmake", "cmake"),
    ("meson", "meson"),
    ("/usr/sbin/mosquitto", "mosquitto"),
    ("mosquitto_sub", "mosquitto-clients"),
    ("patchelf", "patchelf"),
    ("signify-openbsd", "signify-openbsd"),
    ("pkg-config", "pkg-config"),
    ("socat", "socat"),
    ("shellcheck", "shellcheck"),
    ("valgrind", "valgrind"),
    ("strace", "strace"),
    ("setpriv", "util-linux"),
    ("systemd-analyze", "systemd"),
    ("/usr/include/modbus/modbus.h", "libmodbus-dev"),
];

const WORKSPACES: [&str; 7] = [
    "Cargo.toml",
    "benches/Cargo.toml",
    "fuzz/Cargo.toml",
    "examples/cortex-m/Cargo.toml",
    "tests/fixtures/with_std/Cargo.toml",
    "examples/riscv/Cargo.toml",
    "examples/mqtt/Cargo.toml",
];

fn cargo(args: &str) -> Result {
    show(
        plain_cargo()
            .args(args.split(' '))
            .env("RUSTDOCFLAGS", "-D warnings"),
    )
}

fn step(name: &str, work: impl FnOnce() -> Result) -> Result {
    let start = Instant::now();
    println!("==== {name}");
    work().map_err(|error| format!("{name}: {error}"))?;
    println!("==== {name}: passed in {} s", start.elapsed().as_secs());
    Ok(())
}

fn lints() -> Result {
    WORKSPACES
        .iter()
        .try_for_each(|manifest| cargo(&format!("fmt --all --check --manifest-path {manifest}")))?;
    // The tests' own dependencies switch on `std` in crates that the `no_std` programs share.
    for scope in [
        "--workspace --all-targets",
        "--package modreg-tests --all-targets --features full",
        "--package modreg-board --features defmt",
        "--package modreg-board --no-default-features --features led",
        "--package modreg-capi --no-default-features",
        "--manifest-path benches/Cargo.toml --workspace --all-targets",
        "--manifest-path fuzz/Cargo.toml",
        "--manifest-path tests/fixtures/with_std/Cargo.toml --all-targets",
        "--manifest-path examples/mqtt/Cargo.toml",
        "--package modreg --features alloc",
        "--package modreg --features std,serde",
    ] {
        cargo(&format!(
            "clippy --locked --quiet --target-dir target {scope} -- -D warnings"
        ))?;
    }
    for features in ["", "--all-features"] {
        let mut clippy = Target::CortexM3.cargo("clippy", "core")?;
        clippy
            .args(["--quiet", "--manifest-path", WORKSPACES[3]])
            .args(features.split_terminator(' '))
            .env("CC", Target::CortexM3.compiler()?);
        run(clippy.args(["--", "-D", "warnings"]))?;
    }
    let mut clippy = Target::Riscv32Imc.cargo("clippy", "core")?;
    clippy
        .args(["--quiet", "--manifest-path", WORKSPACES[5]])
        .env("CC", Target::Riscv32Imc.compiler()?);
    run(clippy.args(["--", "-D", "warnings"]))?;
    cargo(
        "doc --locked --quiet --no-deps --lib --package modreg --package modreg-dynload --package modreg-static-modules --package modreg-isolate --package modreg-service --package modreg-board",
    )
}

fn suites(target: Target, names: &str) -> Result {
    let mut cargo = plain_cargo();
    cargo
        .args([
            "test",
            "--locked",
            "--package",
            "modreg-tests",
            "--features",
            "full",
        ])
        .env("MODREG_TARGET", target.name());
    cargo.args(names.split(' ').map(|name| format!("--test={name}")));
    if target == Target::Aarch64 {
        // Its add-ons are padded to 64 KiB, which makes these two take ten times as long.
        println!("Left out on this target: the add-on cut at every length, and the 10,000 cycles.");
        cargo.args([
            "--",
            "--skip=a_damaged_add_on",
            "--skip=ten_thousand_cycles",
        ]);
    }
    show(&mut cargo)
}

fn core_on_arm() -> Result {
    let mut cargo = Target::Armv7.cargo("test", "std")?;
    cargo.args([
        "--profile=fixture",
        "--config",
        "profile.fixture.panic='unwind'",
        "--package",
        "modreg",
        "--lib",
        "--tests",
    ]);
    show(
        cargo
            .arg("--target-dir")
            .arg(root().join("target/build/std")),
    )
}

/// Cargo with the thread sanitizer, and the folder that it builds into.
pub fn under_thread_sanitizer(verb: &str) -> Result<(Command, PathBuf)> {
    let (mut cargo, folder) = (plain_cargo(), root().join("target/build/tsan"));
    let triple = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    build_std(&mut cargo, "std")?;
    cargo
        .env("RUSTFLAGS", "-Zsanitizer=thread")
        .env("CARGO_PROFILE_DEV_PANIC", "unwind");
    cargo
        .args([verb, "--locked", "--target", &triple, "--target-dir"])
        .arg(&folder);
    Ok((cargo, folder.join(triple).join("debug")))
}

fn thread_sanitizer() -> Result {
    show(under_thread_sanitizer("test")?.0.args([
        "--package=modreg",
        "--test=threads",
        "--test=deferred",
    ]))
}

pub fn all() -> Result {
    step("set-up", || {
        setup::packages(TOOLS)?;
        LINUX
            .iter()
            .try_for_each(|target| target.compiler().and_then(|_| target.need_runner()))?;
        image::need_qemu()?;
        setup::kernel().map(drop)
    })?;
    step("format, lints and documentation", lints)?;
    step("native", || {
        cargo("test --locked --workspace")?;
        cargo(
            "test --locked --target-dir target --manifest-path tests/fixtures/with_std/Cargo.toml",
        )?;
        suites(Target::Native, "tools")
    })?;
    step("thread sanitizer", thread_sanitizer)?;
    step("armv7", || {
        suites(Target::Armv7, "scenarios board tools").and_then(|()| core_on_arm())
    })?;
    step("aarch64", || suites(Target::Aarch64, "scenarios board"))?;
    step("armv7-musl", || {
        suites(Target::Armv7Musl, "scenarios board")
    })?;
    step("armv7-static", || suites(Target::Armv7Static, "scenarios"))?;
    for target in [Target::Armv5, Target::Mips, Target::Riscv64] {
        step(target.name(), || suites(target, "scenarios board"))?;
    }
    step("cortex-m0", || {
        build::compile(&mut build::release(
            Target::CortexM0,
            &["--package", "modreg"],
        )?)
    })?;
    step(
        "the tool, images, bare metal, packaging and the guides",
        || suites(Target::Native, "workstation"),
    )?;
    step("sizes", size::check)
}

pub fn bench(json: bool) -> Result {
    setup::packages(&[("valgrind", "valgrind")])?;
    let dist = build::everything(Target::Native)?;
    let mut cargo = plain_cargo();
    let options = [
        "--locked",
        "--quiet",
        "--release",
        "--manifest-path",
        WORKSPACES[1],
        "--target-dir",
        "target/bench",
    ];
    run(plain_cargo().args(["build", "--workspace"]).args(options))?;
    show(
        cargo
            .args(["run", "--package", "modreg-benches"])
            .args(options)
            .arg("--")
            .arg(dist)
            .args(json.then_some("--json")),
    )
}
