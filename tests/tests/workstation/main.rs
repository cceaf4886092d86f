//! What runs once, from the workstation: the tool, images, bare metal, debuggers, packaging and the guides.

mod bare_metal;
mod checking;
mod confinement;
mod console;
mod cortex_m;
mod data_cuts;
mod debugging;
mod embassy;
mod features;
mod firmware_files;
mod guides;
mod images;
mod init;
mod inspecting;
mod installing;
mod libraries;
mod linked;
mod linkers;
mod managers;
mod mistakes;
mod new_modules;
mod packaging;
mod power_cuts;
mod riscv;
mod sanitizers;
mod systemd;
mod updaters;

use modreg_tests::*;
use std::path::Path;
use std::process::Command;

/// A shell in `folder` as a user has it: the native programs on its path, and none of this repository's settings.
fn user_shell(folder: &Path, script: &str) -> Command {
    let path = std::env::join_paths(
        [dist().into()]
            .into_iter()
            .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let mut shell = Command::new("bash");
    shell
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("PATH", path)
        .env("MODREG_SOURCE", root())
        .envs(xtask::target::built_once());
    shell.env_remove("CARGO").env_remove("CARGO_TARGET_DIR");
    shell
}

/// Each fenced block of a page: its language, the line before it, and its text.
fn blocks(page: &str) -> Vec<(&str, &str, &str)> {
    let parts: Vec<&str> = page.split("```").collect();
    let blocks = parts.chunks_exact(2).map(|pair| {
        (
            pair[1].split_once('\n').unwrap(),
            pair[0].trim_end().lines().last().unwrap_or(""),
        )
    });
    blocks
        .map(|((language, text), before)| (language, before, text))
        .collect()
}

/// Runs a `cargo` that builds a variant of the board with the profile `fixture`, and gives a copy of
/// that. Cargo gives every variant one path.
fn build_board(scratch: &Scratch, target: Target, cargo: &mut Command) -> std::path::PathBuf {
    let _turn = xtask::lock(&format!("board-{}", target.name())).unwrap();
    xtask::run(cargo).unwrap();
    let copy = scratch.path(&format!("board-{}", target.name()));
    // By another process, since a file that this one has open for writing cannot be run.
    let built = target.output("fixture").join("board");
    xtask::run(Command::new("cp").arg(built).arg(&copy)).unwrap();
    copy.into()
}

/// The board, the runner and the add-ons for ARMv7.
fn arm_dist() -> &'static Path {
    static DIST: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();
    DIST.get_or_init(|| xtask::build::board_and_addons(Target::Armv7).unwrap())
}
