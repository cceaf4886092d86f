//! The steps of `cargo xtask test`.

use super::needs::Need::{self, Cross, RustSource, SlowTools};
use super::needs::{CORTEX_M, PEERS, SIGNIFY, USER_TOOLS, WORKSTATION};
use super::{lints, own_program};
use crate::target::Target::{self, *};
use crate::target::{build_std, built_once, plain_cargo};
use crate::{Result, build, root, show, size};
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Scope {
    Default,
    /// Also the tests that are marked `#[ignore = "--all: WHY"]`.
    All,
}

pub struct Step {
    pub name: &'static str,
    /// The narrowest run that has this step.
    pub scope: Scope,
    pub needs: &'static [Need],
    pub work: fn(Scope) -> Result,
}

const fn by_default(name: &'static str, needs: &'static [Need], work: fn(Scope) -> Result) -> Step {
    Step {
        name,
        scope: Scope::Default,
        needs,
        work,
    }
}

const fn with_all(name: &'static str, needs: &'static [Need], work: fn(Scope) -> Result) -> Step {
    Step {
        scope: Scope::All,
        ..by_default(name, needs, work)
    }
}

/// Steps start in this order: those that need nothing, then the long ones, so that all end together.
#[rustfmt::skip]
pub const STEPS: &[Step] = &[
    by_default("native", &[], native),
    by_default("lints", &[], |_| lints::main()),
    by_default("units", &[], |_| unit_tests()),
    by_default("sizes", &[Cross(Armv7)], |_| size::check()),
    by_default("workstation", &[WORKSTATION, USER_TOOLS, SIGNIFY, CORTEX_M, Cross(Armv7), SlowTools], workstation),
    by_default("manual", &[USER_TOOLS, SIGNIFY, CORTEX_M, Cross(Armv7)], manual),
    by_default("peers", &[PEERS, SIGNIFY], peers),
    by_default("cortex-m", &[SIGNIFY, CORTEX_M, Cross(Armv7)], cortex_m),
    by_default("armv7-scenarios", &[Cross(Armv7)], |scope| suites(Armv7, scope, "scenarios")),
    with_all("firmware-sizes", &[CORTEX_M, Cross(Armv7)], |_| size::check_firmware()),
    with_all("armv7", &[Cross(Armv7)], |_| suites(Armv7, Scope::All, "board")),
    with_all("armv7-peers", &[PEERS, SIGNIFY, Cross(Armv7)], |_| suites(Armv7, Scope::All, "tools")),
    with_all("aarch64", &[Cross(Aarch64)], |_| other_target(Aarch64)),
    with_all("mips", &[Cross(Mips)], |_| other_target(Mips)),
    with_all("mipsel", &[Cross(Mipsel)], |_| other_target(Mipsel)),
    with_all("armv7-core", &[Cross(Armv7)], |_| core_on_arm()),
    with_all("riscv64", &[Cross(Riscv64)], |_| other_target(Riscv64)),
    with_all("armv5", &[Cross(Armv5)], |_| other_target(Armv5)),
    with_all("armv7-musl", &[Cross(Armv7Musl)], |_| other_target(Armv7Musl)),
    with_all("other-lints", &[Cross(Armv7), Cross(Riscv64), RustSource], |_| lints::others()),
    with_all("thread-sanitizer", &[RustSource], |_| thread_sanitizer()),
    with_all("armv7-static", &[Cross(Armv7Static)], |_| static_target()),
    with_all("cortex-m0", &[RustSource], |_| core_on_cortex_m0()),
];

/// The parts of the workstation suite that are steps of their own. The step `workstation` has the rest.
const MANUAL: [&str; 1] = ["guides::"];
const MICROCONTROLLER: [&str; 3] = ["linked::", "bare_metal::", "cortex_m::"];

/// `cargo` with arguments that are split at spaces.
pub fn cargo(args: &str) -> Command {
    let mut cargo = plain_cargo();
    cargo.envs(built_once()).args(args.split(' '));
    cargo
}

/// The same command, behind the tests in priority, but not so far that a busy machine starves it.
pub fn in_background(command: &Command) -> Command {
    let mut nice = Command::new("nice");
    nice.arg("-n5")
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(root());
    for (key, value) in command.get_envs() {
        match value {
            Some(value) => nice.env(key, value),
            None => nice.env_remove(key),
        };
    }
    nice
}

/// Fills a target's `dist/`, which a test would otherwise do at the priority of a test.
fn build_first(target: Target) -> Result {
    let mut xtask = Command::new(own_program());
    xtask.args(["build", "--target", target.name()]);
    show(&mut in_background(&xtask))
}

/// The command that runs these files of `tests/tests/`. Further arguments go to the tests.
fn suites_command(target: Target, scope: Scope, names: &str) -> Command {
    let mut cargo = cargo("test --locked --no-fail-fast --package=modreg-tests --features=full");
    cargo
        .env("MODREG_TARGET", target.name())
        .args(names.split(' ').map(|name| format!("--test={name}")))
        .arg("--")
        .args((scope == Scope::All).then_some("--include-ignored"));
    cargo
}

fn suites(target: Target, scope: Scope, names: &str) -> Result {
    let mut cargo = suites_command(target, scope, names);
    if target == Native {
        build_first(Native)?;
        // Without qemu, these tests mostly wait for timers.
        let threads = 2 * std::thread::available_parallelism()?.get();
        cargo.arg(format!("--test-threads={threads}"));
    }
    show(&mut cargo)
}

/// The endurance tests repeat what shorter ones do, for minutes under qemu. They stay out here.
fn other_target(target: Target) -> Result {
    build_first(target)?;
    suites(target, Scope::Default, "scenarios board")
}

fn static_target() -> Result {
    build_first(Armv7Static)?;
    suites(Armv7Static, Scope::All, "scenarios")
}

/// Every suite of `tests/tests/` that has no step of its own.
fn native(scope: Scope) -> Result {
    let mut names = Vec::new();
    for entry in root().join("tests/tests").read_dir()? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        names.push(file.trim_end_matches(".rs").to_owned());
    }
    names.retain(|name| name != "tools" && name != "workstation");
    suites(Native, scope, &names.join(" "))
}

fn unit_tests() -> Result {
    show(&mut cargo(
        "test --locked --no-fail-fast --workspace --exclude=modreg-tests --features=modreg-firmware/flash",
    ))
}

fn peers(scope: Scope) -> Result {
    suites(Native, scope, "tools")?;
    let mut cargo = Native.cargo_with_std("test")?;
    show(cargo.arg("--manifest-path=tests/fixtures/with_std/Cargo.toml"))
}

fn workstation(scope: Scope) -> Result {
    let others = MANUAL.iter().chain(&MICROCONTROLLER);
    let mut cargo = suites_command(Native, scope, "workstation");
    show(cargo.args(others.map(|part| format!("--skip={part}"))))
}

fn manual(scope: Scope) -> Result {
    show(suites_command(Native, scope, "workstation").args(MANUAL))
}

fn cortex_m(scope: Scope) -> Result {
    show(suites_command(Native, scope, "workstation").args(MICROCONTROLLER))
}

fn core_on_arm() -> Result {
    let mut cargo = Armv7.cargo_with_std("test")?;
    // The model test is too slow under qemu without this.
    cargo.arg("--config=profile.dev.package.modreg.opt-level=1");
    show(cargo.args(["--package=modreg", "--lib", "--tests"]))
}

fn core_on_cortex_m0() -> Result {
    build::compile(&mut build::release(CortexM0, &["--package=modreg"])?)
}

/// Cargo with the thread sanitizer, and the folder that it builds into.
pub fn under_thread_sanitizer(verb: &str) -> Result<(Command, PathBuf)> {
    let triple = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let folder = root().join("target/build/tsan");
    let mut cargo = plain_cargo();
    build_std(&mut cargo, "std")?;
    cargo
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_PROFILE_DEV_PANIC", "unwind")
        .env("RUSTFLAGS", "-Zsanitizer=thread")
        .args([verb, "--locked", "--target", &triple, "--target-dir"])
        .arg(&folder);
    Ok((cargo, folder.join(triple).join("debug")))
}

fn thread_sanitizer() -> Result {
    let (mut cargo, _) = under_thread_sanitizer("test")?;
    show(cargo.args(["--package=modreg", "--test=threads", "--test=deferred"]))
}
