//! The instructions that a core has, and those that a file's build attributes say it uses.

use super::flaw::{Checked, Flaw, need};
use core::fmt;

/// A Cortex-M core. It runs the add-ons that were built for it, or for one with fewer instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Processor(u8);

const THUMB2: u8 = 1;
const DSP: u8 = 2;
const V8: u8 = 4;
const V8_1: u8 = 8;
const FPU: u8 = 16;
const FPU_V5: u8 = 32;
const DOUBLE: u8 = 64;
/// The vector extension, Helium.
const MVE: u8 = 128;

/// The tags of the attributes that matter here.
const CPU_RAW_NAME: u8 = 4;
const CPU_NAME: u8 = 5;
const CPU_ARCH: u8 = 6;
const CPU_PROFILE: u8 = 7;
const FP_ARCH: u8 = 10;
const HARD_FP_USE: u8 = 27;
const VFP_ARGS: u8 = 28;
const COMPATIBILITY: u8 = 32;
const DSP_EXTENSION: u8 = 46;
const MVE_ARCH: u8 = 48;

/// The format's version, a length, `aeabi`, the tag of the whole file's attributes, and a length.
const PREAMBLE: usize = 16;

/// The first byte of each numeric attribute's value, by its tag. An absent one is zero.
fn values(attributes: &[u8]) -> [u8; 64] {
    let mut values = [0; 64];
    let mut bytes = attributes.iter().copied().skip(PREAMBLE);
    while let (Some(tag), Some(first)) = (bytes.next(), bytes.next()) {
        let is_text = matches!(tag, CPU_RAW_NAME | CPU_NAME) || tag > COMPATIBILITY && tag % 2 == 1;
        // Text ends in a NUL, and a number with its first byte below 128.
        let end = if is_text { 1 } else { 128 };
        let mut last = first;
        while last >= end {
            last = bytes.next().unwrap_or(0);
        }
        if let Some(value) = values.get_mut(usize::from(tag)) {
            *value = first;
        }
    }
    values
}

impl Processor {
    /// Cortex-M0 and M0+.
    pub const M0: Self = Self(0);
    /// Cortex-M3.
    pub const M3: Self = Self(THUMB2);
    /// Cortex-M4 or M7, with no floating-point unit.
    pub const M4: Self = Self(THUMB2 | DSP);
    /// Cortex-M4 with its floating-point unit, which the firmware has switched on.
    pub const M4F: Self = Self(Self::M4.0 | FPU);
    /// Cortex-M7 with a single-precision unit.
    pub const M7F: Self = Self(Self::M4F.0 | FPU_V5);
    /// Cortex-M7 with a double-precision unit.
    pub const M7D: Self = Self(Self::M7F.0 | DOUBLE);
    /// Cortex-M23.
    pub const M23: Self = Self(V8);
    /// Cortex-M33, with neither of its extensions.
    pub const M33: Self = Self(THUMB2 | V8);
    /// Cortex-M33 with DSP instructions and a floating-point unit.
    pub const M33F: Self = Self(Self::M7F.0 | V8);

    /// What a file needs, and whether it passes floats in the unit's registers.
    pub(super) fn of(attributes: &[u8]) -> Checked<(Self, bool)> {
        const SINGLE_ONLY: u8 = 1;
        const FIRST_V5: u8 = 7;
        let values = values(attributes);
        let value = |tag: u8| values[usize::from(tag)];
        let given = |holds: bool, feature: u8| if holds { feature } else { 0 };
        need(value(CPU_PROFILE) == b'M', Flaw::Profile)?;
        let architecture = match value(CPU_ARCH) {
            10 => Self::M3.0,
            11 | 12 => Self::M0.0,
            13 => Self::M4.0,
            16 => Self::M23.0,
            17 => Self::M33.0,
            _ => Self::M33.0 | V8_1,
        };
        let has_fpu = value(FP_ARCH) != 0;
        let features = architecture
            | given(has_fpu, FPU)
            | given(value(FP_ARCH) >= FIRST_V5, FPU_V5)
            | given(has_fpu && value(HARD_FP_USE) != SINGLE_ONLY, DOUBLE)
            | given(value(DSP_EXTENSION) != 0, DSP)
            | given(value(MVE_ARCH) != 0, MVE);
        Ok((Self(features), value(VFP_ARGS) == 1))
    }

    pub(super) fn runs(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }
}

/// The architecture and its extensions, such as `ARMv7E-M with FPv4-SP`.
impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has = |features: u8| self.0 & features == features;
        f.write_str(match () {
            () if has(V8_1) => "ARMv8.1-M",
            () if has(V8 | THUMB2 | DSP) => "ARMv8-M Mainline+DSP",
            () if has(V8 | THUMB2) => "ARMv8-M Mainline",
            () if has(V8) => "ARMv8-M Baseline",
            () if has(DSP) => "ARMv7E-M",
            () if has(THUMB2) => "ARMv7-M",
            () => "ARMv6-M",
        })?;
        f.write_str(match () {
            () if has(DOUBLE) => " with FPv5-D16",
            () if has(FPU_V5) => " with FPv5-SP",
            () if has(FPU) => " with FPv4-SP",
            () => "",
        })
    }
}
