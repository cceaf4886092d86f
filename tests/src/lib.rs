//! Builds fixtures for, and runs boards on, the target that `MODREG_TARGET` names (by default, native).

mod addon;
mod cage;
mod process;
mod race;
mod scratch;
mod varlink;

pub use addon::Addon;
pub use cage::Cage;
pub use process::{Child, Output, Server, Shell, run, wait_for};
pub use race::Race;
pub use scratch::Scratch;
pub use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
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

pub fn addon(name: &str) -> PathBuf {
    dist().join(format!("addons/{name}.so"))
}

pub fn fixture(name: &str) -> PathBuf {
    root().join("tests/fixtures").join(name)
}

/// The stock board, with no `extension_dir`.
pub fn bare_board() -> Command {
    target().runner(&dist().join("board"))
}

/// The stock board, with the example add-ons in reach.
pub fn board() -> Command {
    let mut board = bare_board();
    board
        .arg("-d")
        .arg(format!("extension_dir={}", dist().join("addons").display()));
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

/// The lines of configuration, before any section, that an isolated add-on needs on the target.
/// qemu runs no program of its own kind, and has neither Landlock nor seccomp.
pub fn emulation_keys(addon: &str) -> Vec<String> {
    static SCRIPT: OnceLock<PathBuf> = OnceLock::new();
    let script = || {
        let (runner, path) = (
            target().runner(&dist().join("modreg-runner")),
            xtask::folder("fixtures")
                .unwrap()
                .join(format!("runner-{}", target().name())),
        );
        let words: Vec<_> = [runner.get_program()]
            .into_iter()
            .chain(runner.get_args())
            .map(|word| format!("'{}'", word.display().to_string().replace('\'', r"'\''")))
            .collect();
        // Through a shell, since a file that this process has open for writing cannot be run.
        let write = "printf '#!/bin/sh\\nexec %s \"$@\"\\n' \"$1\" > \"$0\" && chmod +x \"$0\"";
        xtask::replace(&path, |new| {
            xtask::run(
                Command::new("sh")
                    .args(["-c", write])
                    .arg(new)
                    .arg(words.join(" ")),
            )
        })
        .unwrap();
        path
    };
    match target() {
        Target::Native => vec![format!("runner={}", dist().join("modreg-runner").display())],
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

/// The probe in one language and form.
pub struct Form {
    pub name: &'static str,
    program: PathBuf,
    pub addon: Option<PathBuf>,
    pub is_isolated: bool,
}

impl Form {
    pub fn board(&self) -> Command {
        let mut board = target().runner(&self.program);
        board.args(
            self.addon
                .iter()
                .flat_map(|path| ["-d".into(), format!("extension={}", path.display())]),
        );
        if self.is_isolated {
            isolate(&mut board, "probe", &["emit=*", "subscribe=*"]);
        }
        board
    }
}

/// The probe in Rust and in C, each built in and, where the target can load one, as an add-on and
/// as an isolated one.
pub fn forms() -> &'static [Form] {
    static FORMS: OnceLock<Vec<Form>> = OnceLock::new();
    FORMS.get_or_init(|| {
        let (target, folder) = (
            target(),
            xtask::folder(format!("fixtures/{}", target().name())).unwrap(),
        );
        let (built, object) = (target.output("fixture"), folder.join("probe.o"));
        let cargo = |verb, args: &[&str]| {
            let mut cargo = target.cargo(verb, "core").unwrap();
            cargo
                .args(["--quiet", "--profile=fixture", "--package=modreg-fixtures"])
                .args(target.loads_addons().then_some("--features=dlopen"));
            xtask::run(cargo.args(args)).unwrap();
        };
        let keep = |from: &str, to: &str| {
            xtask::replace(&folder.join(to), |new| {
                Ok(std::fs::copy(built.join(from), new).map(drop)?)
            })
            .unwrap();
            folder.join(to)
        };
        xtask::run(
            target
                .cc()
                .unwrap()
                .args(["-std=c11", "-O2", "-c"])
                .arg(fixture("probe.c"))
                .arg("-o")
                .arg(&object),
        )
        .unwrap();
        cargo("build", &["--bins"]);
        let (rust, bare) = (keep("with-probe", "with-probe"), keep("bare", "bare"));
        // Cargo does not know when the object changes, so the link must not look like the last one.
        let unique = format!(
            "-Clink-arg=-Wl,--defsym=fixture_stamp={}",
            std::process::id()
        );
        cargo(
            "rustc",
            &[
                "--bin=bare",
                "--",
                &format!("-Clink-arg={}", object.display()),
                "-Clink-arg=-lc",
                &unique,
            ],
        );
        let mut forms = vec![
            Form {
                name: "Rust built-in",
                program: rust,
                addon: None,
                is_isolated: false,
            },
            Form {
                name: "C built-in",
                program: keep("bare", "with-c-probe"),
                addon: None,
                is_isolated: false,
            },
        ];
        if target.loads_addons() {
            cargo("build", &["--example=probe"]);
            // One object file serves both forms.
            xtask::run(
                target
                    .cc()
                    .unwrap()
                    .arg("-shared")
                    .arg(&object)
                    .arg("-o")
                    .arg(folder.join("probe.so")),
            )
            .unwrap();
            let (rust, c) = (
                keep("examples/libprobe.so", "libprobe.so"),
                folder.join("probe.so"),
            );
            for (name, addon, is_isolated) in [
                ("Rust add-on", &rust, false),
                ("C add-on", &c, false),
                ("Rust isolated", &rust, true),
                ("C isolated", &c, true),
            ] {
                forms.push(Form {
                    name,
                    program: bare.clone(),
                    addon: Some(addon.clone()),
                    is_isolated,
                });
            }
        }
        forms
    })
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
