//! The handlers that name a crashing or hanging add-on, and write its quarantine record.
//!
//! Unsafe: process-wide state that signal handlers read. The registry's thread writes it; a handler
//! on another thread may see it half written, which at worst blames nobody, as the process is dying.
#![allow(unsafe_code)]

use crate::loader::File;
use crate::quarantine::{self, STRIKES};
use crate::sys::{self, Errno, MAX_PATH};
use core::cell::Cell;
use core::ffi::c_void;
use core::fmt::Display;
use core::mem::{MaybeUninit, zeroed};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, Ordering::SeqCst};
use modreg::{Activity, Config, Error, error};

const FATAL: [(i32, &str); 6] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGTRAP, "SIGTRAP"),
];
const DEFAULT_TIMEOUT: i64 = 30;
const STACK: usize = 64 << 10;

struct Watch {
    files: &'static [Cell<File>],
    activity: Activity,
    thread: libc::pthread_t,
    process: i32,
    timer: libc::timer_t,
    earlier: [libc::sigaction; FATAL.len()],
}

static mut STORE: MaybeUninit<Watch> = MaybeUninit::uninit();
static mut OWN_STACK: MaybeUninit<[u8; STACK]> = MaybeUninit::uninit();
static INSTALLED: AtomicBool = AtomicBool::new(false);
/// Null before `install` has filled in `STORE`, and after its loader is dropped.
static WATCH: AtomicPtr<Watch> = AtomicPtr::new(null_mut());
static STATE_DIR: [AtomicU8; MAX_PATH] = [const { AtomicU8::new(0) }; MAX_PATH];
/// One more than the token of the add-on that is starting, or zero.
static STARTING: AtomicU32 = AtomicU32::new(0);
static BLAMED: AtomicBool = AtomicBool::new(false);

fn watch() -> Option<&'static Watch> {
    // SAFETY: it is null, or points to `STORE`, which is not written again.
    unsafe { WATCH.load(SeqCst).as_ref() }
}

fn timeout_signal() -> i32 {
    libc::SIGRTMIN() + 3
}

pub(crate) fn install(files: &'static [Cell<File>], activity: Activity) -> Result<(), Error> {
    if INSTALLED.swap(true, SeqCst) {
        return Err(error!(
            Busy,
            "crashes are watched already: a process has one set of handlers"
        ));
    }
    // SAFETY: the flag lets one caller reach the statics. All zeros are valid for each C struct, and
    // each pointer passed is to one.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, _) = (zeroed(), zeroed());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, timeout_signal());
        Errno::check(libc::timer_create(
            libc::CLOCK_MONOTONIC,
            &mut event,
            &mut timer,
        ))
        .map_err(|errno| errno.about("timer_create"))?;
        let mut stack: libc::stack_t = zeroed();
        libc::sigaltstack(null(), &mut stack);
        if stack.ss_flags & libc::SS_DISABLE != 0 || stack.ss_size < STACK {
            libc::sigaltstack(
                &libc::stack_t {
                    ss_sp: (&raw mut OWN_STACK).cast(),
                    ss_flags: 0,
                    ss_size: STACK,
                },
                null_mut(),
            );
        }
        let mut earlier: [libc::sigaction; FATAL.len()] = zeroed();
        FATAL
            .iter()
            .zip(&mut earlier)
            .for_each(|((signal, _), old)| _ = libc::sigaction(*signal, null(), old));
        let store = (&raw mut STORE).cast::<Watch>();
        store.write(Watch {
            files,
            activity,
            thread: libc::pthread_self(),
            process: sys::process_id(),
            timer,
            earlier,
        });
        WATCH.store(store, SeqCst);
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in FATAL.iter().map(|fatal| fatal.0).chain([timeout_signal()]) {
            libc::sigaction(signal, &action, null_mut());
        }
        libc::atexit(on_exit);
    }
    Ok(())
}

/// Stops blaming the files of a loader that is being dropped. The handlers stay, and only chain.
pub(crate) fn forget(files: &[Cell<File>]) {
    if watch().is_some_and(|watch| core::ptr::eq(watch.files, files)) {
        WATCH.store(null_mut(), SeqCst);
    }
}

pub(crate) fn starting(files: &[Cell<File>], token: Option<u16>, config: Config<'_>) {
    let Some(watch) = watch().filter(|watch| core::ptr::eq(watch.files, files)) else {
        return;
    };
    let dir = config.get("state_dir").unwrap_or("");
    let bytes = dir
        .bytes()
        .take(if dir.len() < MAX_PATH { MAX_PATH } else { 0 });
    STATE_DIR
        .iter()
        .zip(bytes.chain([0]))
        .for_each(|(place, byte)| place.store(byte, SeqCst));
    let was = STARTING.swap(token.map_or(0, |token| u32::from(token) + 1), SeqCst);
    let seconds = config
        .get("start_timeout")
        .and_then(modreg::parse_int)
        .unwrap_or(if dir.is_empty() { 0 } else { DEFAULT_TIMEOUT });
    if seconds > 0 && (was != 0 || token.is_some()) {
        // SAFETY: all zeros are a valid, disarmed setting, and the timer is never deleted.
        unsafe {
            let mut setting: libc::itimerspec = zeroed();
            setting.it_value.tv_sec = if token.is_some() { seconds as _ } else { 0 };
            libc::timer_settime(watch.timer, 0, &setting, null_mut());
        }
    }
}

/// Names the culprit and records it. Only the first failure of a process counts.
fn blame(what: &dyn Display, address: usize, only_starting: bool) {
    let Some(watch) = watch().filter(|watch| watch.process == sys::process_id()) else {
        return;
    };
    let file = |token: usize| watch.files.get(token).map(Cell::get);
    let starting = file((STARTING.load(SeqCst) as usize).wrapping_sub(1));
    if only_starting && starting.is_none() || BLAMED.swap(true, SeqCst) {
        return;
    }
    // SAFETY: the storage is `'static`, and this is the registry's thread.
    let running = unsafe {
        (libc::pthread_self() == watch.thread)
            .then(|| watch.activity.now())
            .flatten()
    };
    let by_address = || {
        watch
            .files
            .iter()
            .map(Cell::get)
            .find(|file| file.memory().contains(&address))
    };
    let culprit = starting.or_else(|| {
        running
            .as_ref()
            .map_or_else(by_address, |running| file(running.token?.into()))
    });
    let name = match (&culprit, &running) {
        (Some(file), _) => file.name(),
        (None, Some(running)) => running.module,
        (None, None) => return,
    };
    let (word, place) = match &running {
        Some(running) => (" in ", running.callback),
        None if starting.is_some() => (" while ", "loading"),
        None => (" in ", "a thread of its own"),
    };
    let cause = format_args!("{} {what}{}{}", name, word, place);
    let _ = sys::print(2, format_args!("modreg: {cause}\n"));
    let dir: heapless::Vec<u8, MAX_PATH> = STATE_DIR
        .iter()
        .map(|byte| byte.load(SeqCst))
        .take_while(|&byte| byte != 0)
        .collect();
    if let (Some(file), Ok(dir), false) = (&culprit, core::str::from_utf8(&dir), dir.is_empty())
        && quarantine::record(
            dir,
            file,
            if starting.is_some() { STRIKES } else { 1 },
            &cause,
        )
        .is_none()
    {
        let _ = sys::print(
            2,
            format_args!("modreg: the record could not be written to {}\n", dir),
        );
    }
}

extern "C" fn on_exit() {
    blame(&"called exit", 0, true);
}

/// The address of the instruction that faulted.
///
/// # Safety
/// `context` is the third argument of a handler.
unsafe fn program_counter(context: *mut c_void) -> usize {
    // SAFETY: the caller's promise.
    let _machine = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    let address = _machine.gregs[libc::REG_RIP as usize];
    #[cfg(target_arch = "arm")]
    let address = _machine.arm_pc;
    #[cfg(target_arch = "aarch64")]
    let address = _machine.pc;
    #[cfg(not(any(target_arch = "x86_64", target_arch = "arm", target_arch = "aarch64")))]
    let address = 0;
    address as usize
}

extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = FATAL.iter().position(|fatal| fatal.0 == signal) else {
        if STARTING.load(SeqCst) != 0 {
            blame(&"hung past start_timeout", 0, true);
            // SAFETY: it takes nothing, and is allowed in a handler.
            unsafe { libc::abort() }
        }
        return;
    };
    // SAFETY: the kernel passed both pointers, and `STORE` was filled in before this was installed.
    unsafe {
        let is_fault = (*info).si_code > 0;
        // A signal from another process is nobody's fault.
        if is_fault || (*info).si_pid() == sys::process_id() {
            blame(
                &format_args!("crashed with {}", FATAL[index].1),
                program_counter(context),
                false,
            );
        }
        // With the earlier action back, a fault repeats on return, so its core dump is the true one.
        libc::sigaction(
            signal,
            &raw const (*(&raw const STORE).cast::<Watch>()).earlier[index],
            null_mut(),
        );
        if !is_fault || signal == libc::SIGTRAP {
            libc::raise(signal);
        }
    }
}
