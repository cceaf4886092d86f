//! Putting the host first: it decides when the add-on stops, and it wins when memory or processor time is short.

use modreg_linux::sys::{self, Fd};

/// How much nicer than its host a runner is. A busy thread then gets a tenth of what the host gets.
const NICENESS: i32 = 10;

extern "C" fn do_nothing(_: i32) {}

/// Call this before the process gives up any rights, and while its signals are still blocked.
/// Children inherit all of it.
pub fn yield_to_host() {
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: all zeros are valid for both structs, each pointer is to a local or a C string, and
    // the handler is async-signal-safe.
    unsafe {
        // An init signals every process of a service, and the host has yet to run the shutdown hooks.
        // Unlike ignoring these, a handler does not outlast `exec`.
        let mut action: libc::sigaction = core::mem::zeroed();
        action.sa_sigaction = do_nothing as *const () as usize;
        action.sa_flags = libc::SA_RESTART;
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            libc::sigaction(signal, &action, core::ptr::null_mut());
        }

        let score = libc::open(c"/proc/self/oom_score_adj".as_ptr(), libc::O_WRONLY);
        let _ = Fd::new(score).map(|score| sys::write(score.raw(), b"1000"));

        // A real-time host's policy is inherited. musl has no `sched_setscheduler`.
        let policy = libc::syscall(libc::SYS_sched_getscheduler, 0) as i32;
        if matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR) {
            let priority: libc::sched_param = core::mem::zeroed();
            let ordinary = libc::SCHED_OTHER;
            libc::syscall(libc::SYS_sched_setscheduler, 0, ordinary, &priority);
        }
        libc::nice(NICENESS);
        libc::setrlimit(libc::RLIMIT_NICE, &none);
        libc::setrlimit(libc::RLIMIT_RTPRIO, &none);
    }
}
