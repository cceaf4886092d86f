//! `cargo xtask test` and `cargo xtask bench`.

use crate::target::{LINUX, Target, build_std, plain_cargo};
use crate::{Result, build, image, root, run, setup, show, size};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;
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

/// The board's endurance tests, by the start of their names. They repeat what shorter tests do on
/// every target, for minutes under qemu, and so run only natively and on ARMv7.
const ENDURANCE: &[&str] = &[
    "a_damaged_add_on",
    "a_hundred_thousand_requests",
    "a_thousand_updates",
    "ten_thousand_cycles",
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

/// Fills a target's `dist/` once, behind the tests in priority but not so far that a busy machine
/// starves it. A second caller waits for the first, so no file is replaced under a test. The suites
/// build again, and report any failure.
fn build_ahead(target: Target) {
    static DONE: [Once; LINUX.len()] = [const { Once::new() }; _];
    let mut nice = Command::new("nice");
    // Its path would not do, as the tests may build it anew.
    nice.args(["-n5", &format!("/proc/{}/exe", std::process::id())])
        .args(["build", "--target", target.name()]);
    if let Some(place) = LINUX.iter().position(|&other| other == target) {
        DONE[place].call_once(|| _ = nice.output());
    }
}

fn suites(target: Target, names: &str) -> Result {
    build_ahead(target);
    let mut cargo = plain_cargo();
    cargo
        .args([
            "test",
            "--locked",
            "--no-fail-fast",
            "--package",
            "modreg-tests",
            "--features",
            "full",
        ])
        .env("MODREG_TARGET", target.name());
    cargo.args(names.split(' ').map(|name| format!("--test={name}")));
    if !matches!(target, Target::Native | Target::Armv7) {
        println!("Left out on this target: {}", ENDURANCE.join(", "));
        cargo
            .arg("--")
            .args(ENDURANCE.iter().map(|name| format!("--skip={name}")));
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

fn set_up() -> Result {
    setup::packages(TOOLS)?;
    LINUX
        .iter()
        .try_for_each(|target| target.compiler().and_then(|_| target.need_runner()))?;
    setup::source_toolchain()?;
    image::need_qemu()?;
    setup::kernel().map(drop)
}

fn native() -> Result {
    build_ahead(Target::Native);
    cargo("test --locked --no-fail-fast --workspace")?;
    cargo("test --locked --target-dir target --manifest-path tests/fixtures/with_std/Cargo.toml")
}

fn core_on_cortex_m0() -> Result {
    build::compile(&mut build::release(
        Target::CortexM0,
        &["--package", "modreg"],
    )?)
}

type Step = (&'static str, fn() -> Result);

const STEPS: &[Step] = &[
    ("lints", lints),
    ("native", native),
    ("peers", || suites(Target::Native, "tools")),
    ("thread-sanitizer", thread_sanitizer),
    ("armv7", || suites(Target::Armv7, "scenarios board tools")),
    ("armv7-core", core_on_arm),
    ("aarch64", || suites(Target::Aarch64, "scenarios board")),
    ("armv7-musl", || {
        suites(Target::Armv7Musl, "scenarios board")
    }),
    ("armv7-static", || suites(Target::Armv7Static, "scenarios")),
    ("armv5", || suites(Target::Armv5, "scenarios board")),
    ("mips", || suites(Target::Mips, "scenarios board")),
    ("riscv64", || suites(Target::Riscv64, "scenarios board")),
    ("cortex-m0", core_on_cortex_m0),
    ("workstation", || suites(Target::Native, "workstation")),
    ("sizes", size::check),
];

/// Runs a step, and gives whether it passed and a line that says so.
fn timed((name, work): Step) -> (bool, String) {
    let start = Instant::now();
    println!("==== {name}");
    let outcome = work().inspect_err(|error| println!("{error}"));
    let verdict = if outcome.is_ok() { "passed" } else { "FAILED" };
    let line = format!("{name}: {verdict} in {} s", start.elapsed().as_secs());
    println!("==== {line}");
    (outcome.is_ok(), line)
}

fn step_named(name: &str) -> Result<Step> {
    let known = || Vec::from_iter(STEPS.iter().map(|step| step.0)).join(", ");
    let found = STEPS.iter().copied().find(|step| step.0 == name);
    found.ok_or_else(|| format!("no step {name}: choose among {}", known()).into())
}

/// Runs the steps of these names, or all of them. One that fails does not stop the rest.
pub fn test(names: &[String]) -> Result {
    let steps = match names {
        [] => STEPS.to_vec(),
        _ => names
            .iter()
            .map(|name| step_named(name))
            .collect::<Result<_>>()?,
    };
    let start = Instant::now();
    if let (false, line) = timed(("set-up", set_up)) {
        return Err(line.into());
    }
    let targets = steps.iter().filter_map(|step| Target::named(step.0).ok());
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| targets.for_each(build_ahead));
        steps.iter().copied().map(timed).collect()
    });
    println!("==== in all, {} s", start.elapsed().as_secs());
    outcomes.iter().for_each(|(_, line)| println!("{line}"));
    match outcomes.iter().filter(|(passed, _)| !passed).count() {
        0 => Ok(()),
        failed => Err(format!("{failed} of {} steps failed", outcomes.len()).into()),
    }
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
