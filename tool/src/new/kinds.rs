//! The kinds of project: their templates, and where they get modreg from.

use super::Options;
use crate::output::Result;

const VENDOR: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/vendor.rs"));

/// Each file's path, and its text.
type Templates = &'static [(&'static str, &'static str)];

macro_rules! templates {
    ($($path:literal = $file:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../skel/", $file, ".in")))),*]
    };
}

// A `Cargo.toml` or `.gitignore` under its own name would keep the folder out of the package.
const RUST: Templates = templates! {
    ".cargo/config.toml" = "rust/config.toml",
    ".gitignore" = "rust/gitignore",
    "Cargo.toml" = "rust/Cargo.toml",
    "README.md" = "rust/README.md",
    "addon/Cargo.toml" = "rust/addon.toml",
    "addon/src/lib.rs" = "rust/addon.rs",
    "firmware/Cargo.toml" = "rust/firmware.toml",
    "firmware/src/main.rs" = "rust/firmware.rs",
    "mcu/Cargo.toml" = "rust/mcu.toml",
    "mcu/src/main.rs" = "rust/mcu.rs",
    "src/lib.rs" = "rust/lib.rs",
};
const STD: Templates = templates! {
    ".cargo/config.toml" = "std/config.toml",
    ".gitignore" = "rust/gitignore",
    "Cargo.toml" = "std/Cargo.toml",
    "README.md" = "std/README.md",
    "src/lib.rs" = "std/lib.rs",
};
const EMBASSY: Templates = templates! {
    ".cargo/config.toml" = "embassy/config.toml",
    ".gitignore" = "rust/gitignore",
    "Cargo.toml" = "embassy/Cargo.toml",
    "README.md" = "embassy/README.md",
    "build.rs" = "embassy/build.rs",
    "device.x" = "embassy/device.x",
    "memory.x" = "embassy/memory.x",
    "modules/Cargo.toml" = "embassy/modules.toml",
    "modules/src/filter.rs" = "embassy/filter.rs",
    "modules/src/lib.rs" = "embassy/modules.rs",
    "modules/src/reporter.rs" = "embassy/reporter.rs",
    "modules/src/sensor.rs" = "embassy/sensor.rs",
    "src/board/clock.rs" = "embassy/clock.rs",
    "src/board/flash.rs" = "embassy/flash.rs",
    "src/board/mod.rs" = "embassy/board.rs",
    "src/board/uart.rs" = "embassy/uart.rs",
    "src/main.rs" = "embassy/main.rs",
    "src/settings.rs" = "embassy/settings.rs",
};
const MAKE: Templates = templates! {
    ".gitignore" = "c/gitignore",
    "Makefile" = "c/Makefile",
    "README.md" = "c/README.md",
    "{{name}}.c" = "c/module.c",
    "{{name}}_test.c" = "c/test.c",
};
const CMAKE: Templates = templates! {
    ".gitignore" = "cmake/gitignore",
    "CMakeLists.txt" = "cmake/CMakeLists.txt",
    "README.md" = "cmake/README.md",
    "armv7.cmake" = "cmake/armv7.cmake",
    "{{name}}.c" = "c/module.c",
    "{{name}}_test.c" = "c/test.c",
};
const MESON: Templates = templates! {
    ".gitignore" = "cmake/gitignore",
    "README.md" = "meson/README.md",
    "armv7.ini" = "meson/armv7.ini",
    "meson.build" = "meson/meson.build",
    "{{name}}.c" = "c/module.c",
    "{{name}}_test.c" = "c/test.c",
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Rust,
    C,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Build {
    Make,
    Cmake,
    Meson,
}

impl Options {
    pub(super) fn templates(&self) -> Result<Templates> {
        let has_rust_option = self.std || self.git.is_some() || self.path.is_some();
        match (self.lang, self.build) {
            (Language::Rust, Some(_)) => Err("--build is for --lang c".into()),
            (Language::Rust, None) if self.firmware => Ok(EMBASSY),
            (Language::C, _) if self.firmware => Err("--firmware is for --lang rust".into()),
            (Language::Rust, None) => Ok(if self.std { STD } else { RUST }),
            (Language::C, _) if has_rust_option => {
                Err("--std, --git and --path are for --lang rust".into())
            }
            (Language::C, None | Some(Build::Make)) => Ok(MAKE),
            (Language::C, Some(Build::Cmake)) => Ok(CMAKE),
            (Language::C, Some(Build::Meson)) => Ok(MESON),
        }
    }

    fn has_own_crates(&self) -> bool {
        self.lang == Language::Rust && self.git.is_none() && self.path.is_none()
    }

    /// Whether the project can need the crate in this folder of modreg.
    fn uses(&self, folder: &str) -> bool {
        match (self.std, self.firmware) {
            (true, _) => folder == "core",
            (_, true) => ["core", "wire", "firmware"].contains(&folder),
            _ => folder != "firmware",
        }
    }

    /// The keys of a dependency on the crate in this folder of modreg.
    pub(super) fn source(&self, folder: &str) -> Result<String> {
        let (key, value) = match (&self.git, &self.path) {
            (Some(url), _) => ("git", url.clone()),
            (_, Some(checkout)) => {
                let path = checkout
                    .join(folder)
                    .canonicalize()
                    .ok()
                    .filter(|path| path.join("Cargo.toml").exists());
                let path = path.ok_or_else(|| {
                    format!(
                        "{}: expected a checkout of modreg, with {folder}/Cargo.toml",
                        checkout.display()
                    )
                })?;
                (
                    "path",
                    path.to_str().ok_or("Cargo needs a path in UTF-8")?.into(),
                )
            }
            _ => ("version", env!("CARGO_PKG_VERSION").into()),
        };
        // A string of JSON is one of TOML.
        Ok(format!("{key} = {}", serde_json::to_string(&value)?))
    }

    /// What follows `[workspace]` in a project that carries modreg's crates.
    pub(super) fn vendor_section(&self) -> String {
        if !self.has_own_crates() {
            return String::new();
        }
        let patches = VENDOR
            .iter()
            .filter_map(|(path, _)| path.strip_suffix("/Cargo.toml"))
            .filter(|folder| self.uses(folder))
            .map(|folder| {
                let name = if folder == "core" {
                    "modreg".into()
                } else {
                    format!("modreg-{folder}")
                };
                format!("\n{name} = {{ path = \"vendor/{folder}\" }}")
            });
        "\nexclude = [\"vendor\"]\n\n# A firmware elsewhere that uses this module needs the same patch.\n[patch.crates-io]"
            .to_owned()
            + &patches.collect::<String>()
    }

    /// The project's copy of modreg, if it has one.
    pub(super) fn copies(&self) -> impl Iterator<Item = (String, String)> {
        VENDOR.iter().filter_map(|&(path, text)| {
            let place = match (self.lang, self.build) {
                (Language::C, None | Some(Build::Make)) => {
                    format!("include/{}", path.strip_prefix("core/include/")?)
                }
                _ if self.has_own_crates() && self.uses(path.split('/').next()?) => {
                    format!("vendor/{path}")
                }
                _ => return None,
            };
            Some((place, text.into()))
        })
    }
}
