//! The floating-point mode: rounding, traps, and flushing small numbers to zero. It belongs to the
//! thread, so an add-on that sets it, as `-Ofast` does in a constructor, changes everyone's sums.

/// A mode that this thread has had.
#[derive(Clone, Copy, PartialEq)]
pub struct Mode(u32);

impl Mode {
    pub fn current() -> Self {
        Self(register::read() & register::CONTROL)
    }

    /// Gives whether it had changed.
    pub fn restore(self) -> bool {
        let now = register::read();
        let has_changed = now & register::CONTROL != self.0;
        if has_changed {
            // SAFETY: these bits were read from the register, and the compiler assumes no others.
            unsafe { register::write(now & !register::CONTROL | self.0) };
        }
        has_changed
    }
}

/// The low half is MXCSR. The high half is the control word of the x87, which rules `long double`.
#[cfg(target_arch = "x86_64")]
mod register {
    /// All but MXCSR's six flags of status.
    pub(super) const CONTROL: u32 = !0x3f;
    const SSE: u32 = 0xffff;

    pub(super) fn read() -> u32 {
        let mut sse = 0u32;
        let mut x87 = 0u16;
        // SAFETY: each instruction writes the one variable, which is of its size.
        unsafe {
            core::arch::asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut sse, in(reg) &raw mut x87, options(nostack));
        }
        (u32::from(x87) << 16) | (sse & SSE)
    }

    pub(super) unsafe fn write(value: u32) {
        let sse = value & SSE;
        let x87 = (value >> 16) as u16;
        // SAFETY: the caller passes values that the registers take.
        unsafe {
            core::arch::asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &raw const sse, in(reg) &raw const x87, options(nostack));
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    pub(super) const CONTROL: u32 = !0;

    pub(super) fn read() -> u32 {
        let value: u64;
        // SAFETY: it only reads the register.
        unsafe { core::arch::asm!("mrs {}, fpcr", out(reg) value, options(nostack)) };
        value as u32
    }

    pub(super) unsafe fn write(value: u32) {
        // SAFETY: the caller passes a value that the register takes.
        unsafe { core::arch::asm!("msr fpcr, {}", in(reg) u64::from(value), options(nostack)) };
    }
}

/// The instructions are given as numbers, which assemble for soft-float targets too.
#[cfg(target_arch = "arm")]
mod register {
    /// Default NaN, flush to zero, rounding, and the traps.
    pub(super) const CONTROL: u32 = 0x03c0_9f00;
    const VMRS_R0_FPSCR: u32 = 0xeef1_0a10;
    const VMSR_FPSCR_R0: u32 = 0xeee1_0a10;
    const HWCAP_VFP: libc::c_ulong = 1 << 6;

    pub(super) fn read() -> u32 {
        let mut value = 0;
        // SAFETY: the kernel says that the register is there, and it is only read.
        unsafe {
            if libc::getauxval(libc::AT_HWCAP) & HWCAP_VFP != 0 {
                core::arch::asm!(".inst {}", const VMRS_R0_FPSCR, out("r0") value, options(nostack));
            }
        }
        value
    }

    pub(super) unsafe fn write(value: u32) {
        // SAFETY: the caller has seen the register change, and passes a value that it takes.
        unsafe {
            core::arch::asm!(".inst {}", const VMSR_FPSCR_R0, in("r0") value, options(nostack))
        };
    }
}

/// The rounding mode is all that RISC-V has.
#[cfg(target_arch = "riscv64")]
mod register {
    pub(super) const CONTROL: u32 = !0;

    pub(super) fn read() -> u32 {
        let value;
        // SAFETY: it only reads the register.
        unsafe { core::arch::asm!("frrm {}", out(reg) value, options(nostack)) };
        value
    }

    pub(super) unsafe fn write(value: u32) {
        // SAFETY: the caller passes a value that the register takes.
        unsafe { core::arch::asm!("fsrm {}", in(reg) value, options(nostack)) };
    }
}

/// Stable Rust has no assembly for MIPS. The C library's `fenv_t` is the one word of FCSR, and with
/// soft floats these functions touch no register.
#[cfg(target_arch = "mips")]
mod register {
    /// Flush to zero, the traps, and rounding.
    pub(super) const CONTROL: u32 = 0x0100_0f83;

    #[link(name = "m")]
    unsafe extern "C" {
        fn fegetenv(environment: *mut u32) -> i32;
        fn fesetenv(environment: *const u32) -> i32;
    }

    pub(super) fn read() -> u32 {
        let mut value = 0;
        // SAFETY: it writes at most the one word.
        unsafe { fegetenv(&mut value) };
        value
    }

    pub(super) unsafe fn write(value: u32) {
        // SAFETY: the caller passes a value that the register takes.
        unsafe { fesetenv(&value) };
    }
}

/// Elsewhere no change is seen.
#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "arm",
    target_arch = "riscv64",
    target_arch = "mips"
)))]
mod register {
    pub(super) const CONTROL: u32 = 0;

    pub(super) fn read() -> u32 {
        0
    }

    pub(super) unsafe fn write(_: u32) {}
}
