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
    Armv5,
    Mips,
    Mipsel,
    Riscv64,
    Riscv32Imac,
    Riscv32Imc,
    CortexM4F,
}

use Target::*;

pub const LINUX: [Target; 9] = [
    Native,
    Armv7,
    Aarch64,
    Armv7Musl,
    Armv7Static,
    Armv5,
    Mips,
    Mipsel,
    Riscv64,
];
/// The microcontrollers that run add-ons under qemu.
pub const CORTEX_M: [Target; 2] = [CortexM3, CortexM4F];

/// Every C file of the project is held to these.
pub const C_WARNINGS: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];

/// Spares cargo the work that only pays for a build that is repeated or debugged.
/// A developer who sets one of them keeps that value.
pub fn built_once() -> impl Iterator<Item = (&'static str, &'static str)> {
    [("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "0")]
        .into_iter()
        .filter(|(name, _)| std::env::var_os(name).is_none())
}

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
    /// The Linux target of this name.
    pub fn named(name: &str) -> Result<Self> {
        Self::among(&LINUX, name)
    }

    pub fn among(targets: &[Self], name: &str) -> Result<Self> {
        let known = || Vec::from_iter(targets.iter().map(|target| target.name())).join(", ");
        targets
            .iter()
            .copied()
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
            "armv5",
            "mips",
            "mipsel",
            "riscv64",
            "riscv32imac",
            "riscv32imc",
            "cortex-m4f",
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
            CortexM4F => "thumbv7em-none-eabihf",
            Armv5 => "armv5te-unknown-linux-gnueabi",
            Mips => "mips-unknown-linux-gnu",
            Mipsel => "mipsel-unknown-linux-gnu",
            Riscv64 => "riscv64gc-unknown-linux-gnu",
            Riscv32Imac => "riscv32imac-unknown-none-elf",
            Riscv32Imc => "riscv32imc-unknown-none-elf",
        })
    }

    pub fn loads_addons(self) -> bool {
        LINUX.contains(&self) && self != Armv7Static
    }

    /// The prefix of its GNU toolchain, and Debian's name for that architecture.
    fn toolchain(self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Native => return None,
            Armv7 | Armv7Musl | Armv7Static | CortexM3 | CortexM0 | CortexM4F => {
                ("arm-linux-gnueabihf", "armhf")
            }
            Aarch64 => ("aarch64-linux-gnu", "arm64"),
            Armv5 => ("arm-linux-gnueabi", "armel"),
            Mips => ("mips-linux-gnu", "mips"),
            Mipsel => ("mipsel-linux-gnu", "mipsel"),
            Riscv64 | Riscv32Imac | Riscv32Imc => ("riscv64-linux-gnu", "riscv64"),
        })
    }

    /// A program of the target's GNU toolchain, such as `strip`.
    pub fn tool(self, name: &str) -> String {
        self.toolchain()
            .map_or(name.into(), |(prefix, _)| format!("{prefix}-{name}"))
    }

    /// The files of its C toolchain, each with the Debian package that has it.
    pub fn packages(self) -> Vec<(String, String)> {
        let Some((prefix, architecture)) = self.toolchain() else {
            return Vec::new();
        };
        vec![
            (self.tool("gcc"), format!("gcc-{prefix}")),
            (
                format!("/usr/{prefix}/lib/crt1.o"),
                format!("libc6-dev-{architecture}-cross"),
            ),
        ]
    }

    /// The C compiler, installed if need be.
    pub fn compiler(self) -> Result<PathBuf> {
        if self == Native {
            return Ok("cc".into());
        }
        setup::packages(&self.packages())?;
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
        cc.arg("-fPIC");
        Ok(cc)
    }

    /// What tells a C compiler the core, for Cortex-M.
    pub fn core_flags(self) -> [&'static str; 3] {
        match self {
            CortexM0 => ["-mthumb", "-mcpu=cortex-m0", "-mfloat-abi=soft"],
            CortexM4F => ["-mthumb", "-mcpu=cortex-m4", "-mfloat-abi=hard"],
            _ => ["-mthumb", "-mcpu=cortex-m3", "-mfloat-abi=soft"],
        }
    }

    /// What a C program links after `libmodreg.a`.
    pub fn libraries(self) -> &'static [&'static str] {
        match self {
            // The floating-point mode is read through the maths library there.
            Mips | Mipsel => &["-ldl", "-lrt", "-lpthread", "-lm"],
            _ => &["-ldl", "-lrt", "-lpthread"],
        }
    }

    /// Sets up `command`, and the cargo that it starts, for this target. `library` names the crates
    /// of the standard library to build from source where the target is not installed.
    pub fn prepare(self, command: &mut Command, library: &str) -> Result {
        command.envs(built_once());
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
            // Rust's own linker serves.
            CortexM3 | CortexM0 | CortexM4F | Riscv32Imac | Riscv32Imc => return Ok(()),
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

    /// [`Target::cargo`] for a crate with `std`, as a user's own project has it. All such crates get
    /// one profile, so that `std` and their dependencies are built once.
    pub fn cargo_with_std(self, verb: &str) -> Result<Command> {
        let mut cargo = self.cargo(verb, "std")?;
        cargo.env("CARGO_PROFILE_DEV_PANIC", "unwind");
        Ok(cargo)
    }

    /// Each target has a folder, so that its builds wait for no other's lock. The two for musl also
    /// have one triple and different flags.
    pub fn build_dir(self) -> PathBuf {
        root().join("target/build").join(self.name())
    }

    /// Where `cargo` leaves what it built with `profile`.
    pub fn output(self, profile: &str) -> PathBuf {
        self.build_dir()
            .join(self.triple().unwrap_or(""))
            .join(profile)
    }

    /// The folder that holds the target's `/lib`.
    pub fn sysroot(self) -> PathBuf {
        match self.toolchain() {
            None => "/".into(),
            Some(_) if matches!(self, Armv7Musl | Armv7Static) => setup::musl_root(),
            Some((prefix, _)) => Path::new("/usr").join(prefix),
        }
    }

    /// The qemu that runs its Linux programs, and the options that choose a processor.
    fn emulator(self) -> Option<(&'static str, &'static [&'static str])> {
        Some(match self {
            Native => return None,
            // The default processor signs pointers, which is slow to emulate.
            Aarch64 => ("qemu-aarch64", &["-cpu", "cortex-a53"]),
            // The default one would also run the instructions of ARMv7.
            Armv5 => ("qemu-arm", &["-cpu", "arm926"]),
            Mips => ("qemu-mips", &[]),
            Mipsel => ("qemu-mipsel", &[]),
            Riscv64 => ("qemu-riscv64", &[]),
            _ => ("qemu-arm", &[]),
        })
    }

    pub fn need_runner(self) -> Result {
        self.emulator()
            .map_or(Ok(()), |(qemu, _)| setup::packages(&[(qemu, "qemu-user")]))
    }

    /// A command that runs a Linux program of this target.
    pub fn runner(self, program: &Path) -> Command {
        let Some((qemu, processor)) = self.emulator() else {
            return Command::new(program);
        };
        let mut qemu = Command::new(qemu);
        qemu.args(processor)
            .arg("-L")
            .arg(self.sysroot())
            .arg(program);
        qemu
    }
}
