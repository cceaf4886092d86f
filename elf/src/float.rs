//! How a file's functions pass floating-point numbers.

use crate::names::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatAbi {
    /// In integer registers.
    Soft,
    /// In floating-point registers, if they have single precision.
    Single,
    /// In floating-point registers. On MIPS, whatever their width.
    Hard,
    /// As `Hard`, with MIPS registers that must be 32 bits wide.
    Narrow,
    /// As `Hard`, with MIPS registers that must be 64 bits wide.
    Wide,
    /// As `Hard`, and quadruple precision too.
    Quad,
}

impl FloatAbi {
    /// The one that `e_flags` names, if any.
    pub(crate) fn of_header(machine: u16, flags: u32) -> Option<Self> {
        Some(match machine {
            EM_ARM if flags & EF_ARM_ABI_FLOAT_HARD != 0 => Self::Hard,
            EM_ARM if flags & EF_ARM_ABI_FLOAT_SOFT != 0 => Self::Soft,
            EM_RISCV => match flags & EF_RISCV_FLOAT_ABI {
                EF_RISCV_FLOAT_ABI_SOFT => Self::Soft,
                EF_RISCV_FLOAT_ABI_SINGLE => Self::Single,
                EF_RISCV_FLOAT_ABI_DOUBLE => Self::Hard,
                _ => Self::Quad,
            },
            _ => return None,
        })
    }

    /// The one that the first bytes of a `PT_MIPS_ABIFLAGS` segment name, if any.
    pub(crate) fn of_mips([.., fp_abi]: [u8; 8]) -> Option<Self> {
        Some(match fp_abi {
            1 => Self::Narrow,
            2 => Self::Single,
            3 => Self::Soft,
            // "FPXX", and "FP64A", which a processor may run beside either width.
            5 | 7 => Self::Hard,
            6 => Self::Wide,
            _ => return None,
        })
    }

    /// Whether code of both kinds can be in one process.
    pub(crate) fn agrees_with(self, other: Self) -> bool {
        use FloatAbi::*;
        self == other || matches!((self, other), (Hard, Narrow | Wide) | (Narrow | Wide, Hard))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Soft => "soft-float",
            Self::Single => "single-float",
            Self::Hard => "hard-float",
            Self::Narrow => "hard-float FP32",
            Self::Wide => "hard-float FP64",
            Self::Quad => "quad-float",
        }
    }
}
