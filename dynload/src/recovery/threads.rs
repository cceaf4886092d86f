//! Whose thread is this? A host that has `watch_threads!` is told when one is made. Any other
//! must judge by the thread's stack.
//!
//! Unsafe: stands in for `pthread_create`, and reads the stack of a thread that is dying.
#![allow(unsafe_code)]

use super::watch::{self, Watch};
use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};
use modreg_linux::sys::{process, signals};

/// The stack that a handler runs on, since the thread's own may be what has run out.
pub(super) const HANDLER_STACK: usize = 64 << 10;
/// How much of a stack is searched for an add-on's code.
const MAX_SEARCH: usize = 256 << 10;
const WORD: usize = size_of::<usize>();
const PAGE: usize = 4096;

type Start = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(*mut c_void, *const c_void, Start, *mut c_void) -> c_int;

// Before glibc 2.34 threads are in a library of their own.
#[link(name = "pthread")]
unsafe extern "C" {}

/// Makes the threads of add-ons known to [`Loader::watch_crashes`](crate::Loader::watch_crashes).
/// Write it once in the program. `modreg_board::main!` includes it.
///
/// It defines `pthread_create`. A thread that an add-on makes then has an owner, a stack for the
/// handlers and its fatal signals unblocked. The host's own threads are left as they are.
#[macro_export]
macro_rules! watch_threads {
    () => {
        #[cfg(not(target_feature = "crt-static"))]
        const _: () = {
            use ::core::ffi::{c_int, c_void};

            #[unsafe(no_mangle)]
            unsafe extern "C" fn pthread_create(
                thread: *mut c_void,
                attributes: *const c_void,
                start: unsafe extern "C" fn(*mut c_void) -> *mut c_void,
                argument: *mut c_void,
            ) -> c_int {
                // SAFETY: the caller keeps the contract of `pthread_create`.
                unsafe { $crate::__create_thread(thread, attributes, start, argument) }
            }
        };
    };
}

/// One mapping for each of an add-on's threads.
#[repr(C)]
struct Passport {
    stack: [u8; HANDLER_STACK],
    bearer: Bearer,
}

#[derive(Clone, Copy)]
struct Bearer {
    start: Start,
    argument: *mut c_void,
    owner: u16,
}

/// Zero, or one more than the key under which a thread has its passport.
static KEY: AtomicU32 = AtomicU32::new(0);

fn key() -> Option<libc::pthread_key_t> {
    KEY.load(SeqCst).checked_sub(1)
}

fn passport() -> Option<Bearer> {
    // SAFETY: the key holds null or this thread's passport, whose stack may be in use and is not read.
    unsafe {
        let passport = libc::pthread_getspecific(key()?).cast::<Passport>();
        (!passport.is_null()).then(|| (*passport).bearer)
    }
}

/// The add-on that made this thread, or a thread that made it.
pub(super) fn owner() -> Option<u16> {
    passport().map(|passport| passport.owner)
}

pub(super) fn stack_for_handlers() -> libc::stack_t {
    // SAFETY: all zeros are a valid `stack_t`, and the pointer is to one.
    unsafe {
        let mut stack = core::mem::zeroed();
        libc::sigaltstack(null(), &mut stack);
        stack
    }
}

/// # Safety
/// Null, or `HANDLER_STACK` bytes that nothing else uses while they are this thread's.
pub(super) unsafe fn set_stack_for_handlers(stack: *mut c_void) {
    let flags = if stack.is_null() { libc::SS_DISABLE } else { 0 };
    // SAFETY: the caller's promise.
    unsafe {
        libc::sigaltstack(
            &libc::stack_t {
                ss_sp: stack,
                ss_flags: flags,
                ss_size: HANDLER_STACK,
            },
            null_mut(),
        )
    };
}

unsafe extern "C" fn on_thread_end(passport: *mut c_void) {
    // SAFETY: it is this thread's mapping, and is no longer its stack for handlers.
    unsafe {
        if stack_for_handlers().ss_sp == passport {
            set_stack_for_handlers(null_mut());
        }
        libc::munmap(passport, size_of::<Passport>());
    }
}

unsafe extern "C" fn begin(passport: *mut c_void) -> *mut c_void {
    // SAFETY: `create` passes a passport, which is this thread's until its key's destructor runs.
    // Nothing here needs dropping, so `pthread_exit` may unwind through it.
    unsafe {
        if let Some(key) = key() {
            libc::pthread_setspecific(key, passport);
        }
        set_stack_for_handlers(passport);
        signals::unblock_fatal();
        let Bearer {
            start, argument, ..
        } = (*passport.cast::<Passport>()).bearer;
        start(argument)
    }
}

/// The add-on for which this thread is making another.
fn maker(start: Start) -> Option<u16> {
    let watch = watch::get()?;
    if !watch.is_registry_thread() {
        return owner();
    }
    let maker = watch.at(start as usize).or(watch.entered())?;
    let mut new = 0;
    // SAFETY: the pointer is to a key. Only the registry's thread gets here.
    if key().is_none() && unsafe { libc::pthread_key_create(&mut new, Some(on_thread_end)) } == 0 {
        KEY.store(new + 1, SeqCst);
    }
    key().map(|_| maker)
}

/// # Safety
/// As for `pthread_create`.
pub unsafe fn create(
    thread: *mut c_void,
    attributes: *const c_void,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    // SAFETY: the C library's function has this type. A passport is written before its thread runs,
    // and unmapped here only if there is no thread.
    unsafe {
        if REAL.load(SeqCst).is_null() {
            REAL.store(
                libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()),
                SeqCst,
            );
        }
        let Some(real) = core::mem::transmute::<*mut c_void, Option<Create>>(REAL.load(SeqCst))
        else {
            return libc::ENOSYS;
        };
        let Some(owner) = maker(start) else {
            return real(thread, attributes, start, argument);
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let mapping = libc::mmap(null_mut(), size_of::<Passport>(), access, kind, -1, 0);
        if mapping == libc::MAP_FAILED {
            return libc::EAGAIN;
        }
        (&raw mut (*mapping.cast::<Passport>()).bearer).write(Bearer {
            start,
            argument,
            owner,
        });
        let status = real(thread, attributes, begin, mapping);
        if status != 0 {
            libc::munmap(mapping, size_of::<Passport>());
        }
        status
    }
}

/// The first word at these addresses that points into an add-on's code.
fn search(watch: &Watch, addresses: &mut dyn Iterator<Item = usize>) -> Option<u16> {
    let mut page = None;
    let readable = addresses.take(MAX_SEARCH / WORD).take_while(|&address| {
        page.replace(address / PAGE) == Some(address / PAGE) || process::is_readable(address)
    });
    // SAFETY: the word is aligned, and its page can be read.
    readable
        .map(|address| unsafe {
            core::ptr::with_exposed_provenance::<usize>(address).read_volatile()
        })
        .find_map(|word| watch.at(word))
}

fn words(range: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
    (range.start / WORD..range.end / WORD).map(|index| index * WORD)
}

/// Where the C library keeps the function that this thread began with: glibc in its record of the
/// thread, and musl just below that, at the top of the stack.
fn record() -> Range<usize> {
    // SAFETY: it takes nothing.
    let start = unsafe { libc::pthread_self() } as usize;
    if cfg!(target_env = "gnu") {
        start..start + 256 * WORD
    } else {
        start - 128 * WORD..start
    }
}

/// The add-on whose function this thread began with.
pub(super) fn began_in(watch: &Watch) -> Option<u16> {
    search(watch, &mut words(record()))
}

/// The add-on that was called last, by the return addresses above `stack_pointer`. One that is left
/// over from an earlier call can mislead it, so it is the last resort.
pub(super) fn called_last(watch: &Watch, stack_pointer: usize) -> Option<u16> {
    let top = Some(record().start)
        .filter(|&top| top > stack_pointer)
        .unwrap_or(usize::MAX);
    search(watch, &mut words(stack_pointer..top))
}

/// The add-on that this thread, which is not the registry's, was working for.
pub(super) fn working_for(watch: &Watch, stack_pointer: usize) -> Option<u16> {
    let Some(passport) = passport() else {
        return began_in(watch).or_else(|| called_last(watch, stack_pointer));
    };
    // A library's thread may be in a pool that serves other add-ons too. In doubt, nobody is blamed.
    let is_its_own = watch.at(passport.start as usize).is_some();
    (is_its_own || called_last(watch, stack_pointer).is_none_or(|last| last == passport.owner))
        .then_some(passport.owner)
}
