//! The callers of the code that a signal has interrupted, from the compiler's unwinder.

use core::ffi::{c_int, c_void};

/// The longest backtrace that is printed.
pub const MAX_FRAMES: usize = 24;

/// The address at which each caller goes on, as far as there are unwind tables. The handler's own come first.
pub type Frames = heapless::Vec<usize, { 2 * MAX_FRAMES }>;

/// How far past the interrupted instruction its frame's address lies. ARM's unwinder takes every address
/// for that of a return and steps back, which from a first instruction leads into another function.
pub const AHEAD: usize = if cfg!(target_arch = "arm") { 2 } else { 0 };

#[cfg(target_arch = "arm")]
const PROGRAM_COUNTER: usize = 15;

type Visit = extern "C" fn(*mut c_void, *mut c_void) -> c_int;

#[cfg(not(target_arch = "arm"))]
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: Visit, data: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

#[cfg(target_arch = "arm")]
unsafe extern "C" {
    fn modreg_backtrace_from(visit: Visit, data: *mut c_void, registers: &[usize; 16]) -> c_int;
    fn _Unwind_VRS_Get(
        frame: *mut c_void,
        class: c_int,
        number: u32,
        form: c_int,
        to: *mut usize,
    ) -> c_int;
}

// On ARM the handler may have no unwind tables, and the walk would end in it. This function's table
// says that its caller is the interrupted code: "go to r4, pop r0 to r3, and pop r4 to r15".
#[cfg(target_arch = "arm")]
core::arch::global_asm!(
    // The assembler and the linker must agree on the mode, whatever that of the other code is.
    ".arm",
    ".global modreg_backtrace_from",
    ".hidden modreg_backtrace_from",
    ".type modreg_backtrace_from, %function",
    ".balign 4",
    "modreg_backtrace_from: .fnstart",
    ".unwind_raw 0, 0x94, 0xb1, 0x0f, 0x8f, 0xff",
    "push {{r4, lr}}",
    "mov r4, r2",
    "bl _Unwind_Backtrace",
    "pop {{r4, pc}}",
    ".fnend",
);

extern "C" fn add_frame(frame: *mut c_void, frames: *mut c_void) -> c_int {
    const END_OF_STACK: c_int = 5;
    // SAFETY: the unwinder passes its frame, and the vector that `walk` gave it.
    unsafe {
        #[cfg(not(target_arch = "arm"))]
        let address = _Unwind_GetIP(frame);
        #[cfg(target_arch = "arm")]
        let address = {
            let mut address = 0;
            _Unwind_VRS_Get(frame, 0, PROGRAM_COUNTER as u32, 0, &mut address);
            address
        };
        (*frames.cast::<Frames>())
            .push(address)
            .map_or(END_OF_STACK, |()| 0)
    }
}

/// # Safety
/// `context` is the third argument of the handler that is running.
#[cfg_attr(not(target_arch = "arm"), expect(unused_variables))]
pub unsafe fn walk(context: *mut c_void, frames: &mut Frames) {
    let frames = core::ptr::from_mut(frames).cast();
    // SAFETY: `add_frame` takes the vector, and the kernel keeps r0 to r15 in a row.
    unsafe {
        #[cfg(not(target_arch = "arm"))]
        _Unwind_Backtrace(add_frame, frames);
        #[cfg(target_arch = "arm")]
        {
            let first = &raw const (*context.cast::<libc::ucontext_t>()).uc_mcontext.arm_r0;
            let mut registers = first.cast::<[usize; 16]>().read();
            registers[PROGRAM_COUNTER] += AHEAD;
            modreg_backtrace_from(add_frame, frames, &registers);
        }
    }
}
