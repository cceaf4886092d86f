//! What the steps need beside Rust and a C compiler, and installing that before they start.

use super::steps::{Scope, Step};
use crate::target::{LINUX, Target};
use crate::{Result, setup};

/// A program or file, and the Debian package that has it.
type Packages = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy)]
pub enum Need {
    Debian(Packages),
    /// A Linux target's compilers and qemu.
    Cross(Target),
    /// The source of Rust's standard library.
    RustSource,
    /// What the slow tests of the workstation suite use. It counts only with `--all`.
    SlowTools,
}

pub const SIGNIFY: Need = Need::Debian(&[("signify-openbsd", "signify-openbsd")]);

pub const CORTEX_M: Need = Need::Debian(&[
    ("arm-none-eabi-gcc", "gcc-arm-none-eabi"),
    ("qemu-system-arm", "qemu-system-arm"),
]);

pub const PEERS: Need = Need::Debian(&[
    ("/usr/include/modbus/modbus.h", "libmodbus-dev"),
    ("/usr/include/zlib.h", "zlib1g-dev"),
    ("/usr/sbin/mosquitto", "mosquitto"),
    ("mosquitto_sub", "mosquitto-clients"),
    ("pip3", "python3-pip"),
    ("setpriv", "util-linux"),
    ("socat", "socat"),
]);

/// What a reader of the manual has.
pub const USER_TOOLS: Need = Need::Debian(&[
    ("make", "make"),
    ("pkg-config", "pkg-config"),
    ("socat", "socat"),
    ("systemd-socket-activate", "systemd"),
]);

pub const WORKSTATION: Need = Need::Debian(&[
    ("g++", "g++"),
    ("gdb", "gdb"),
    ("ld.gold", "binutils"),
    ("ld.lld", "lld"),
    ("patchelf", "patchelf"),
    ("shellcheck", "shellcheck"),
    ("strace", "strace"),
    ("valgrind", "valgrind"),
]);

const SLOW_TOOLS: Packages = &[
    ("cmake", "cmake"),
    ("cpio", "cpio"),
    ("git", "git"),
    ("meson", "meson"),
    ("openssl", "openssl"),
    ("qemu-system-mipsel", "qemu-system-mips"),
    ("qemu-system-riscv32", "qemu-system-misc"),
];

/// Installs what these steps need and is missing, with one run of `apt-get` for most of it.
pub fn install(steps: &[&Step], scope: Scope) -> Result {
    let mut packages = Vec::<(&str, &str)>::new();
    let mut targets = Vec::new();
    let mut needs_source = false;
    let mut needs_kernel = false;
    for need in steps.iter().flat_map(|step| step.needs) {
        match *need {
            Need::Debian(more) => packages.extend(more),
            Need::Cross(target) => targets.push(target),
            Need::RustSource => needs_source = true,
            Need::SlowTools if scope == Scope::All => {
                packages.extend(SLOW_TOOLS);
                targets.extend(LINUX);
                needs_source = true;
                needs_kernel = true;
            }
            Need::SlowTools => {}
        }
    }
    let compilers = Vec::from_iter(targets.iter().flat_map(|target| target.packages()));
    packages.extend(
        compilers
            .iter()
            .map(|(file, name)| (file.as_str(), name.as_str())),
    );
    setup::packages(&packages)?;
    for target in targets {
        // This fetches musl and Rust's source, where the target needs them.
        target.cargo("build", "core")?;
        target.need_runner()?;
    }
    if needs_source {
        setup::source_toolchain()?;
    }
    if needs_kernel {
        setup::updaters()?;
        for architecture in ["armhf", "arm64", "mipsel"] {
            setup::kernel(architecture)?;
        }
    }
    Ok(())
}
