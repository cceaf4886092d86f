//! What a file was built for.

use core::fmt;
use modreg::{Error, error};

const ARM: u16 = 40;
const SOFT_FLOAT: u32 = 0x200;
const HARD_FLOAT: u32 = 0x400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libc {
    Glibc,
    Musl,
}

impl Libc {
    /// The C library that a needed library or an interpreter belongs to.
    pub fn of(name: &str) -> Option<Self> {
        match modreg::text::file_stem(name).as_bytes() {
            b"libc.so.6" | [b'l', b'd', b'-', b'l', b'i', b'n', b'u', b'x', ..] => {
                Some(Self::Glibc)
            }
            name if name == b"libc"
                || name.starts_with(b"libc.musl")
                || name.starts_with(b"ld-musl") =>
            {
                Some(Self::Musl)
            }
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        if self == Self::Glibc { "glibc" } else { "musl" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    pub wide: bool,
    pub big_endian: bool,
    /// `e_machine`; zero if this build does not know its own.
    pub id: u16,
    pub flags: u32,
    pub libc: Option<Libc>,
}

impl Machine {
    /// What this code was built for.
    pub const HOST: Self = Self {
        wide: cfg!(target_pointer_width = "64"),
        big_endian: cfg!(target_endian = "big"),
        id: match () {
            () if cfg!(target_arch = "arm") => ARM,
            () if cfg!(target_arch = "aarch64") => 183,
            () if cfg!(target_arch = "x86_64") => 62,
            () if cfg!(target_arch = "x86") => 3,
            () if cfg!(any(target_arch = "riscv32", target_arch = "riscv64")) => 243,
            () => 0,
        },
        flags: if cfg!(target_abi = "eabihf") {
            HARD_FLOAT
        } else {
            SOFT_FLOAT
        },
        libc: match () {
            () if cfg!(target_env = "gnu") => Some(Libc::Glibc),
            () if cfg!(target_env = "musl") => Some(Libc::Musl),
            () => None,
        },
    };

    /// Refuses a file built for `self` on `device`, naming both.
    pub fn fits(&self, device: &Self) -> Result<(), Error> {
        let mismatch = |built: &dyn fmt::Display, has: &dyn fmt::Display| {
            Err(error!(
                Unsupported,
                "built for {built}, but this device is {has}: rebuild it for {has}"
            ))
        };
        let floats = (self.flags | device.flags) & (SOFT_FLOAT | HARD_FLOAT);
        match (self.libc, device.libc) {
            _ if (self.wide, self.big_endian) != (device.wide, device.big_endian) => {
                mismatch(self, device)
            }
            _ if device.id != 0 && self.id != device.id => mismatch(self, device),
            _ if self.id == ARM && floats == SOFT_FLOAT | HARD_FLOAT => mismatch(self, device),
            (Some(built), Some(has)) if built != has => mismatch(&built.name(), &has.name()),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, usually_wide) = match self.id {
            ARM if self.flags & HARD_FLOAT != 0 => ("ARM hard-float", false),
            ARM if self.flags & SOFT_FLOAT != 0 => ("ARM soft-float", false),
            ARM => ("ARM", false),
            183 => ("AArch64", true),
            62 => ("x86-64", true),
            3 => ("x86", false),
            8 => ("MIPS", false),
            243 => ("RISC-V", true),
            _ => ("", !self.wide),
        };
        f.write_str(if self.wide == usually_wide {
            ""
        } else if self.wide {
            "64-bit "
        } else {
            "32-bit "
        })?;
        f.write_str(if self.big_endian { "big-endian " } else { "" })?;
        if name.is_empty() {
            write!(f, "machine {}", self.id)
        } else {
            f.write_str(name)
        }
    }
}
