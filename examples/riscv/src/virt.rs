//! qemu's `virt` machine: starting, printing and ending. A real chip's support crate replaces this.

use core::fmt::{Arguments, Result, Write};
use core::ptr::with_exposed_provenance_mut as register;

const UART: usize = 0x1000_0000;
const FINISHER: usize = 0x10_0000;

core::arch::global_asm!(
    ".pushsection .text.start, \"ax\"",
    ".global _start",
    "_start:",
    "la sp, stack_top",
    "la t0, 1f",
    "csrw mtvec, t0",
    "tail {main}",
    ".balign 4",
    "1: csrr a0, mcause",
    "tail {trap}",
    ".popsection",
    main = sym crate::main,
    trap = sym trap,
);

extern "C" fn trap(cause: usize) -> ! {
    print_line(format_args!("trap {cause}"));
    exit(false)
}

struct Uart;

impl Write for Uart {
    fn write_str(&mut self, text: &str) -> Result {
        for byte in text.bytes() {
            // SAFETY: the machine's transmit register is there, and qemu's is never busy.
            unsafe { register::<u8>(UART).write_volatile(byte) };
        }
        Ok(())
    }
}

pub fn print_line(line: Arguments<'_>) {
    let _ = writeln!(Uart, "{line}");
}

/// Ends qemu with the status 0 or 1.
pub fn exit(success: bool) -> ! {
    const PASS: u32 = 0x5555;
    const FAIL_WITH_1: u32 = 0x1_3333;
    loop {
        // SAFETY: the machine's test device is there.
        unsafe {
            register::<u32>(FINISHER).write_volatile(if success { PASS } else { FAIL_WITH_1 })
        };
    }
}
