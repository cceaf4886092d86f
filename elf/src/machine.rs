//! What a file was built for.

use crate::float::FloatAbi;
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

    pub fn name(self) -> &'static str {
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
    /// `None` if the file does not say.
    pub float: Option<FloatAbi>,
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
            () if cfg!(any(target_arch = "mips", target_arch = "mips64")) => EM_MIPS,
            () => 0,
        },
        flags: 0,
        float: None,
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

    /// Whether two files for one processor pass their arguments alike, as far as they tell.
    fn calls_like(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (self.float, other.float) else {
            return true;
        };
        own.agrees_with(others)
            && (self.id != EM_MIPS
                || (self.flags ^ other.flags) & (EF_MIPS_ABI2 | EF_MIPS_NAN2008) == 0)
    }

    /// Refuses a file built for `self` on `device`, naming both.
    pub fn fits(&self, device: &Self) -> Result<(), Error> {
        let mismatch = |built: &dyn fmt::Display, has: &dyn fmt::Display| {
            Err(error!(
                Unsupported,
                "built for {built}, but this device is {has}: rebuild it for {has}"
            ))
        };
        match (self.libc, device.libc) {
            _ if (self.wide, self.big_endian) != (device.wide, device.big_endian)
                || device.id != 0 && self.id != device.id
                || !self.calls_like(device) =>
            {
                let is_close = self.id == device.id;
                mismatch(&Name(self, is_close), &Name(device, is_close))
            }
            (Some(built), Some(has)) if built != has => mismatch(&built.name(), &has.name()),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Name(self, false).fmt(f)
    }
}

/// A machine, and whether to add all that tells it from another with the same processor.
struct Name<'a>(&'a Machine, bool);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(machine, in_full) = self;
        let (name, usually_wide) = match machine.id {
            EM_ARM => ("ARM", false),
            EM_AARCH64 => ("AArch64", true),
            EM_X86_64 => ("x86-64", true),
            EM_386 => ("x86", false),
            EM_MIPS => ("MIPS", false),
            EM_RISCV => ("RISC-V", true),
            _ => ("", !machine.wide),
        };
        f.write_str(if machine.wide == usually_wide {
            ""
        } else if machine.wide {
            "64-bit "
        } else {
            "32-bit "
        })?;
        let is_full_mips = in_full && machine.id == EM_MIPS;
        f.write_str(match machine.big_endian {
            true => "big-endian ",
            // Both orders are common there.
            false if is_full_mips => "little-endian ",
            false => "",
        })?;
        if name.is_empty() {
            return write!(f, "machine {}", u32::from(machine.id));
        }
        f.write_str(name)?;
        if let Some(float) = machine.float.filter(|_| in_full || machine.id == EM_ARM) {
            f.write_str(" ")?;
            f.write_str(float.name())?;
        }
        [(EF_MIPS_ABI2, " n32"), (EF_MIPS_NAN2008, " NaN-2008")]
            .into_iter()
            .filter(|&(flag, _)| is_full_mips && machine.flags & flag != 0)
            .try_for_each(|(_, word)| f.write_str(word))
    }
}
