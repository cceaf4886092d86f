//! What a file was built for.

use crate::names::*;
use core::fmt;
use modreg::{Error, error};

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
    /// What the compiler says that this code is built for. The flags are left out, since a target
    /// file may not tell its float ABI. The program's own header has them.
    pub const COMPILED: Self = Self {
        wide: cfg!(target_pointer_width = "64"),
        big_endian: cfg!(target_endian = "big"),
        id: match () {
            () if cfg!(target_arch = "arm") => EM_ARM,
            () if cfg!(target_arch = "aarch64") => EM_AARCH64,
            () if cfg!(target_arch = "x86_64") => EM_X86_64,
            () if cfg!(target_arch = "x86") => EM_386,
            () if cfg!(any(target_arch = "riscv32", target_arch = "riscv64")) => EM_RISCV,
            () => 0,
        },
        flags: 0,
        libc: match () {
            () if cfg!(target_env = "gnu") => Some(Libc::Glibc),
            () if cfg!(target_env = "musl") => Some(Libc::Musl),
            () => None,
        },
    };

    /// The size of an address.
    pub fn long_size(&self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    pub fn header_size(&self) -> usize {
        if self.wide { 64 } else { 52 }
    }

    pub(crate) fn segment_size(&self) -> usize {
        if self.wide { 56 } else { 32 }
    }

    pub(crate) fn section_size(&self) -> usize {
        if self.wide { 64 } else { 40 }
    }

    pub(crate) fn symbol_size(&self) -> usize {
        if self.wide { 24 } else { 16 }
    }

    /// Refuses a file built for `self` on `device`, naming both.
    pub fn fits(&self, device: &Self) -> Result<(), Error> {
        let mismatch = |built: &dyn fmt::Display, has: &dyn fmt::Display| {
            Err(error!(
                Unsupported,
                "built for {built}, but this device is {has}: rebuild it for {has}"
            ))
        };
        let floats = (self.flags | device.flags) & (EF_ARM_ABI_FLOAT_SOFT | EF_ARM_ABI_FLOAT_HARD);
        match (self.libc, device.libc) {
            _ if (self.wide, self.big_endian) != (device.wide, device.big_endian) => {
                mismatch(self, device)
            }
            _ if device.id != 0 && self.id != device.id => mismatch(self, device),
            _ if self.id == EM_ARM && floats == EF_ARM_ABI_FLOAT_SOFT | EF_ARM_ABI_FLOAT_HARD => {
                mismatch(self, device)
            }
            (Some(built), Some(has)) if built != has => mismatch(&built.name(), &has.name()),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, usually_wide) = match self.id {
            EM_ARM if self.flags & EF_ARM_ABI_FLOAT_HARD != 0 => ("ARM hard-float", false),
            EM_ARM if self.flags & EF_ARM_ABI_FLOAT_SOFT != 0 => ("ARM soft-float", false),
            EM_ARM => ("ARM", false),
            EM_AARCH64 => ("AArch64", true),
            EM_X86_64 => ("x86-64", true),
            EM_386 => ("x86", false),
            EM_MIPS => ("MIPS", false),
            EM_RISCV => ("RISC-V", true),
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
