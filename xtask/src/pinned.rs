//! The sources of the release, from `tests/fixtures/pinned/`, as a workspace over today's crates.

use crate::target::Target;
use crate::{Result, folder, root};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

/// The crates that the pinned manifests name by their folders.
const CRATES: [&str; 6] = [
    "core",
    "elf",
    "dynload",
    "service",
    "static-modules",
    "board",
];

const WORKSPACE: &str = r#"[package]
name = "pinned-tests"
edition = "2024"

[dependencies]
modreg = { path = "../../core" }

[workspace]
resolver = "3"
members = ["examples/addons", "examples/firmware", "examples/hosts"]
exclude = ["examples/cortex-m"]

[profile.dev]
panic = "abort"
opt-level = 1
debug = false
incremental = false
"#;

/// The pinned copies.
pub fn sources() -> PathBuf {
    root().join("tests/fixtures/pinned/release-0.1")
}

/// Leaves an unchanged file alone, so that cargo does not build it again.
fn write(path: &Path, text: &str) -> Result {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::write(path, text)?;
    }
    Ok(())
}

/// Manifests are kept as `.in`, since `cargo install --git` would take them for packages.
fn copy(from: &Path, to: &Path) -> Result {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if path.is_dir() {
            copy(&path, &to.join(name))?;
        } else if let Some(manifest) = name.to_string_lossy().strip_suffix(".in") {
            let text = CRATES.iter().fold(fs::read_to_string(path)?, |text, name| {
                text.replace(
                    &format!("\"../../{name}\""),
                    &format!("\"../../../../{name}\""),
                )
            });
            write(&to.join(manifest), &text)?;
        } else {
            write(&to.join(name), &fs::read_to_string(path)?)?;
        }
    }
    Ok(())
}

/// Lays the workspace out in `target/pinned`, once in a process.
pub fn workspace() -> Result<PathBuf> {
    static DONE: Mutex<bool> = Mutex::new(false);
    let mut done = DONE.lock().map_err(|_| "an earlier attempt failed")?;
    let workspace = folder("pinned")?;
    if !*done {
        copy(&sources().join("examples"), &workspace.join("examples"))?;
        copy(&sources().join("core/tests"), &workspace.join("tests"))?;
        write(&workspace.join("Cargo.toml"), WORKSPACE)?;
        fs::copy(root().join("Cargo.lock"), workspace.join("Cargo.lock"))?;
        *done = true;
    }
    Ok(workspace)
}

/// `cargo` in a folder of that workspace, with its output in the workspace's `target`.
pub fn cargo(target: Target, inside: &str, args: &str) -> Result<Command> {
    let (mut cargo, workspace) = (crate::target::plain_cargo(), workspace()?);
    target.prepare(&mut cargo, "core")?;
    cargo
        .current_dir(workspace.join(inside))
        .env("CARGO_TARGET_DIR", workspace.join("target"));
    cargo.args(args.split(' ')).arg("--quiet");
    cargo.args(target.triple().map(|triple| format!("--target={triple}")));
    Ok(cargo)
}
