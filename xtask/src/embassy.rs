//! The project of `modreg new --firmware`, built against this checkout.

use crate::target::{Target, plain_cargo};
use crate::{Result, build, folder, lock, mcu, read, root};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const NAME: &str = "meter";

/// Runs `cargo` with these arguments in a fresh project. Only the build folder is kept from earlier runs.
fn cargo(args: &[&str]) -> Result {
    let project = folder("build/embassy")?.join(NAME);
    if project.exists() {
        fs::remove_dir_all(&project)?;
    }
    let mut new = Command::new(build::tool()?);
    new.args(["new", NAME, "--firmware", "--path"]).arg(root());
    read(new.arg("--dir").arg(&project))?;
    let mut cargo = plain_cargo();
    Target::CortexM3.prepare(&mut cargo, "core")?;
    // The project's own profile is the one that is measured.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_") {
            cargo.env_remove(name);
        }
    }
    cargo.env("CARGO_INCREMENTAL", "0");
    cargo.env("CARGO_TARGET_DIR", folder("build/embassy/target")?);
    build::compile(cargo.current_dir(project).arg("--quiet").args(args))
}

/// Builds the firmware for release with only these features, and gives the path of a copy.
pub fn build(features: &str) -> Result<PathBuf> {
    let _turn = lock("embassy")?;
    cargo(&[
        "build",
        "--release",
        "--no-default-features",
        "--features",
        features,
    ])?;
    let built =
        folder("build/embassy/target/thumbv7m-none-eabi/release")?.join(format!("{NAME}-firmware"));
    let copy = folder("build/embassy")?.join(format!("firmware-{}", features.replace(',', "-")));
    crate::replace(&copy, |new| Ok(fs::copy(built, new).map(drop)?))?;
    Ok(copy)
}

/// Runs clippy over the project with each of its features on, and with none.
pub fn lint() -> Result {
    let _turn = lock("embassy")?;
    for features in ["--all-features", "--no-default-features"] {
        cargo(&["clippy", "--workspace", features, "--", "-D", "warnings"])?;
    }
    Ok(())
}

/// The most stack that the firmware uses, in bytes, as it reports that in text.
pub fn stack() -> Result<u64> {
    let mut qemu = mcu::qemu(Target::CortexM3, &build("save")?)?;
    let log = read(qemu.stdin(std::process::Stdio::null()))?;
    let figure = |line: &str| {
        let start = line.strip_suffix(" bytes of stack were used")?;
        start.rsplit(' ').next()?.parse().ok()
    };
    let most = log.lines().filter_map(figure).max();
    most.ok_or_else(|| format!("the firmware did not report its stack: {log}").into())
}
