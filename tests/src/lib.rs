//! Builds fixtures for, and runs boards on, the target that `MODREG_TARGET` names (by default, native).

mod addon;
pub mod bundle;
mod cage;
mod forms;
mod process;
mod race;
mod releases;
mod scratch;
mod terminal;
mod varlink;

pub use addon::Addon;
pub use cage::Cage;
pub use forms::{Form, fixture_cargo, forms};
pub use process::{Child, Output, Server, Shell, run, wait_for};
pub use race::Race;
pub use releases::Release;
pub use scratch::Scratch;
pub use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
pub use terminal::Terminal;
pub use varlink::Varlink;
pub use xtask::root;
pub use xtask::target::Target;

pub fn target() -> Target {
    std::env::var("MODREG_TARGET").map_or(Target::Native, |name| Target::named(&name).unwrap())
}

/// `target/dist/` of the target, built once.
pub fn dist() -> &'static Path {
    static DIST: OnceLock<PathBuf> = OnceLock::new();
    DIST.get_or_init(|| xtask::build::everything(target()).unwrap())
}

/// Like [`dist`], but only sure to hold the board, the runner and the add-ons.
fn programs() -> &'static Path {
    static PROGRAMS: OnceLock<PathBuf> = OnceLock::new();
    PROGRAMS.get_or_init(|| xtask::build::board_and_addons(target()).unwrap())
}

/// Says that the running test does not check something here, and why. `cargo xtask test` lists these.
pub fn left_out(what: &str) {
    let thread = std::thread::current();
    say_left_out(&format!("{}: {what}", thread.name().unwrap_or("a test")));
}

fn say_left_out(what: &str) {
    let line = format!("{}{what}\n", xtask::suite::LEFT_OUT);
    // `eprintln!` would show nothing from a test that passes.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// How often a test repeats something: in full natively, and less under qemu.
pub fn rounds(natively: u8, emulated: u8) -> u8 {
    if target() == Target::Native {
        return natively;
    }
    left_out(&format!(
        "all but {emulated} of {natively} rounds, since qemu is slow"
    ));
    emulated
}

pub fn addon(name: &str) -> PathBuf {
    programs().join(format!("addons/{name}.so"))
}

pub fn fixture(name: &str) -> PathBuf {
    root().join("tests/fixtures").join(name)
}

/// The stock board, with no `extension_dir`.
pub fn bare_board() -> Command {
    target().runner(&programs().join("board"))
}

/// The stock board, with the example add-ons in reach.
pub fn board() -> Command {
    let mut board = bare_board();
    board.arg("-d").arg(format!(
        "extension_dir={}",
        programs().join("addons").display()
    ));
    board
}

/// The workstation's tool.
pub fn tool() -> Command {
    static TOOL: OnceLock<PathBuf> = OnceLock::new();
    Command::new(TOOL.get_or_init(|| xtask::build::tool().unwrap()))
}

/// Makes the target's program, and not qemu, preload a library.
pub fn preload<'c>(command: &'c mut Command, library: &Path) -> &'c mut Command {
    match target() {
        Target::Native => command.env("LD_PRELOAD", library),
        _ => command.env("QEMU_SET_ENV", format!("LD_PRELOAD={}", library.display())),
    }
}

/// What a shell is given to run a program of the target.
pub fn shell_words(program: impl AsRef<Path>) -> String {
    let runner = target().runner(program.as_ref());
    let words = std::iter::once(runner.get_program()).chain(runner.get_args());
    let quoted = words.map(|word| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''")));
    Vec::from_iter(quoted).join(" ")
}

/// The lines of configuration, before any section, that an isolated add-on needs on the target.
/// qemu runs no program of its own kind, and has no seccomp.
pub fn emulation_keys(addon: &str) -> Vec<String> {
    static SCRIPT: OnceLock<PathBuf> = OnceLock::new();
    let script = || {
        say_left_out("the confinement of isolated add-ons, which qemu's user mode lacks");
        let words = shell_words(programs().join("modreg-runner"));
        let path = xtask::folder("fixtures")
            .unwrap()
            .join(format!("runner-{}", target().name()));
        // Through a shell, since a file that this process has open for writing cannot be run.
        let write = "printf '#!/bin/sh\\nexec %s \"$@\"\\n' \"$1\" > \"$0\" && chmod +x \"$0\"";
        xtask::refresh(&path, |new| {
            xtask::run(Command::new("sh").args(["-c", write]).arg(new).arg(words))
        })
        .unwrap();
        path
    };
    match target() {
        Target::Native => vec![format!(
            "runner={}",
            programs().join("modreg-runner").display()
        )],
        _ => vec![
            format!("runner={}", SCRIPT.get_or_init(script).display()),
            format!("isolate:{addon}.confine=Off"),
        ],
    }
}

/// Has a board isolate an add-on, with these keys of its section.
pub fn isolate<'c>(board: &'c mut Command, addon: &str, keys: &[&str]) -> &'c mut Command {
    let keys = keys.iter().map(|key| format!("isolate:{addon}.{key}"));
    board.args(
        emulation_keys(addon)
            .into_iter()
            .chain([format!("isolate={addon}")])
            .chain(keys)
            .flat_map(|key| ["-d".into(), key]),
    )
}

/// Asserts that the text holds each of the parts.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&$part.to_string()), "expected {:?} in:\n{text}", $part.to_string());)+
    }};
}

/// Seeded random numbers.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
