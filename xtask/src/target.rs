//! The targets: how to compile for each, and how to run what comes out.

use crate::{Result, root, setup};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Native,
    Armv7,
    Aarch64,
    Armv7Musl,
    Armv7Static,
    CortexM3,
    CortexM0,
}

use Target::*;

pub const LINUX: [Target; 5] = [Native, Armv7, Aarch64, Armv7Musl, Armv7Static];

/// Every C file of the project is held to these.
pub const C_WARNINGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];

/// A `cargo` that is not led astray by the one that started this program.
pub fn plain_cargo() -> Command {
    let mut cargo = Command::new("cargo");
    cargo
        .current_dir(root())
        .env_remove("CARGO")
        .env_remove("CARGO_TARGET_DIR")
        .env_remove("RUSTFLAGS");
    cargo
}

/// Makes `command`, and the cargo that it starts, build the given crates of the standard library.
pub fn build_std(command: &mut Command, crates: &str) -> Result {
    if let Some(bin) = setup::source_toolchain()? {
        let path = std::env::var_os("PATH").unwrap_or_default();
        command.env(
            "PATH",
            std::env::join_paths([bin].into_iter().chain(std::env::split_paths(&path)))?,
        );
        // rustup points this at its own compiler's libraries, which have the same names.
        command.env_remove("LD_LIBRARY_PATH");
    }
    command
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_UNSTABLE_BUILD_STD", crates);
    Ok(())
}

impl Target {
    pub fn named(name: &str) -> Result<Self> {
        let known = || LINUX.map(Self::name).join(", ");
        LINUX
            .into_iter()
            .find(|target| target.name() == name)
            .ok_or_else(|| format!("no target {name}: choose one of {}", known()).into())
    }

    pub fn name(self) -> &'static str {
        [
            "native",
            "armv7",
            "aarch64",
            "armv7-musl",
            "armv7-static",
            "cortex-m3",
            "cortex-m0",
        ][self as usize]
    }

    pub fn triple(self) -> Option<&'static str> {
        Some(match self {
            Native => return None,
            Armv7 => "armv7-unknown-linux-gnueabihf",
            Aarch64 => "aarch64-unknown-linux-gnu",
            Armv7Musl | Armv7Static => "armv7-unknown-linux-musleabihf",
            CortexM3 => "thumbv7m-none-eabi",
            CortexM0 => "thumbv6m-none-eabi",
        })
    }

    pub fn loads_addons(self) -> bool {
        matches!(self, Native | Armv7 | Aarch64 | Armv7Musl)
    }

    /// A program of the target's GNU toolchain, such as `strip`.
    pub fn tool(self, name: &str) -> String {
        match self {
            Native => name.into(),
            Aarch64 => format!("aarch64-linux-gnu-{name}"),
            _ => format!("arm-linux-gnueabihf-{name}"),
        }
    }

    /// The C compiler, installed if need be.
    pub fn compiler(self) -> Result<PathBuf> {
        match self {
            Native => return Ok("cc".into()),
            Aarch64 => setup::packages(&[
                ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
                ("/usr/aarch64-linux-gnu/lib/crt1.o", "libc6-dev-arm64-cross"),
            ])?,
            _ => setup::packages(&[
                ("arm-linux-gnueabihf-gcc", "gcc-arm-linux-gnueabihf"),
                (
                    "/usr/arm-linux-gnueabihf/lib/crt1.o",
                    "libc6-dev-armhf-cross",
                ),
            ])?,
        }
        if matches!(self, Armv7Musl | Armv7Static) {
            setup::musl_compiler()
        } else {
            Ok(self.tool("gcc").into())
        }
    }

    /// The C compiler, with the project's headers and warnings.
    pub fn cc(self) -> Result<Command> {
        let mut cc = Command::new(self.compiler()?);
        cc.args(C_WARNINGS)
            .arg("-I")
            .arg(root().join("core/include"))
            .arg("-I")
            .arg(root().join("capi/include"));
        match self {
            CortexM3 | CortexM0 => cc.args([
                "-mcpu=cortex-m3",
                "-mthumb",
                "-mfloat-abi=soft",
                "-ffreestanding",
                "-fno-pic",
                "-U__linux__",
            ]),
            _ => cc.arg("-fPIC"),
        };
        Ok(cc)
    }

    /// Sets up `command`, and the cargo that it starts, for this target. `library` names the crates
    /// of the standard library to build from source where the target is not installed.
    pub fn prepare(self, command: &mut Command, library: &str) -> Result {
        let Some(triple) = self.triple() else {
            return Ok(());
        };
        if !setup::has_target(triple)? {
            build_std(command, library)?;
        }
        let key = |name| {
            format!(
                "CARGO_TARGET_{}_{name}",
                triple.to_uppercase().replace('-', "_")
            )
        };
        let (linker, flags) = match self {
            Armv7Musl => (self.compiler()?, "-Ctarget-feature=-crt-static"),
            Armv7Static => (
                self.compiler()?,
                "-Ctarget-feature=+crt-static -Clink-self-contained=no -Crelocation-model=static",
            ),
            CortexM3 | CortexM0 => (
                self.compiler().map(|_| self.tool("ld"))?.into(),
                "-Clinker-flavor=ld",
            ),
            _ => (self.compiler()?, ""),
        };
        command
            .env(key("LINKER"), linker)
            .env(key("RUSTFLAGS"), flags);
        Ok(())
    }

    /// `cargo VERB` for this target, with its output under `target/build/`.
    pub fn cargo(self, verb: &str, library: &str) -> Result<Command> {
        let mut cargo = plain_cargo();
        self.prepare(&mut cargo, library)?;
        cargo
            .args([verb, "--locked"])
            .env("CARGO_TARGET_DIR", self.build_dir());
        cargo.args(
            self.triple()
                .into_iter()
                .flat_map(|triple| ["--target", triple]),
        );
        Ok(cargo)
    }

    /// The two musl targets have one triple and different flags, so each has a folder.
    pub fn build_dir(self) -> PathBuf {
        root().join(if self == Armv7Static {
            "target/build/static"
        } else {
            "target/build/main"
        })
    }

    /// Where `cargo` leaves what it built with `profile`.
    pub fn output(self, profile: &str) -> PathBuf {
        self.build_dir()
            .join(self.triple().unwrap_or(""))
            .join(profile)
    }

    /// The folder that holds the target's `/lib`.
    pub fn sysroot(self) -> PathBuf {
        match self {
            Native => "/".into(),
            Aarch64 => "/usr/aarch64-linux-gnu".into(),
            Armv7Musl | Armv7Static => setup::musl_root(),
            _ => "/usr/arm-linux-gnueabihf".into(),
        }
    }

    pub fn need_runner(self) -> Result {
        if self == Native {
            Ok(())
        } else {
            setup::packages(&[("qemu-arm", "qemu-user")])
        }
    }

    /// A command that runs a Linux program of this target.
    pub fn runner(self, program: &Path) -> Command {
        if self == Native {
            return Command::new(program);
        }
        let mut qemu = Command::new(if self == Aarch64 {
            "qemu-aarch64"
        } else {
            "qemu-arm"
        });
        // The default processor signs pointers, which is slow to emulate.
        qemu.args(if self == Aarch64 {
            &["-cpu", "cortex-a53"][..]
        } else {
            &[]
        });
        qemu.arg("-L").arg(self.sysroot()).arg(program);
        qemu
    }
}
