//! The process's one deadline thread. It ends the process when an add-on's start hangs past
//! `start_timeout`, when a callback hangs past `call_timeout`, or when SIGTERM goes unanswered.
//!
//! A thread does this because an add-on can block any signal that a timer could send. It sleeps until
//! there is something to time. It counts ticks and reads no clock, so a process that is stopped loses
//! one tick at most.

use super::current;
use crate::sys::signals::{self, Signals};
use crate::sys::{StaticRef, clock, process, streams, thread};
use core::ffi::c_void;
use core::fmt::{Display, Formatter};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use core::time::Duration;
use modreg::Running;
use modreg::text::{OneLine, Show};

/// All times here are in milliseconds.
const TICK: u32 = 100;
/// What a process has left after a second SIGTERM, and at least has for acknowledging the first.
const GRACE: u32 = 1000;
/// A supervisor may signal both a process and its group. Signals this close are one request.
const SAME_REQUEST: u32 = 20;
const HUNG: &str = "hung past call_timeout";

static THREAD: thread::Slot = thread::Slot::empty();
/// One while the thread sleeps with nothing to time.
static IS_IDLE: AtomicU32 = AtomicU32::new(0);
/// One while the thread is asked to end.
static MUST_END: AtomicU32 = AtomicU32::new(0);

/// The thread whose callbacks are timed. Once there is one, the deadline thread stays for good.
static WATCHED: AtomicI32 = AtomicI32::new(0);
static CALL_TIMEOUT: AtomicU32 = AtomicU32::new(0);

/// The thread that is starting an add-on, and the ticks that it has left, or zero.
static STARTER: AtomicI32 = AtomicI32::new(0);
static START_TICKS: AtomicU32 = AtomicU32::new(0);
static HAS_START_EXPIRED: AtomicBool = AtomicBool::new(false);

static STOP_TIMEOUT: AtomicU32 = AtomicU32::new(0);
static STOP_REQUESTS: AtomicU32 = AtomicU32::new(0);
static FIRST_REQUEST_AT: AtomicU32 = AtomicU32::new(0);
static IS_STOP_ACKNOWLEDGED: AtomicBool = AtomicBool::new(false);

/// `module.function`, `instance.method` or `module: hook`.
pub(super) fn name<'a>(callback: &'a Running<'_>) -> impl Display + 'a {
    Show(
        move |f: &mut Formatter<'_>| match callback.callback.contains('.') {
            true => f.write_str(callback.callback),
            false => write!(f, "{}: {}", callback.module, callback.callback),
        },
    )
}

/// Starts the thread unless it runs. It takes no signal but those in `signals`.
fn start_thread(signals: &[i32]) {
    if let Err(errno) = THREAD.spawn(run, signals) {
        streams::complain(format_args!(
            "modreg: no thread can be started to watch for hangs: {errno}\n"
        ));
    }
}

fn watch_this_thread(signals: &[i32]) {
    if WATCHED.swap(thread::number(), SeqCst) == 0 {
        process::on_fork(current::thaw);
        start_thread(signals);
    }
}

/// Ends the process unless this thread calls [`end_start`] within `seconds`.
pub fn begin_start(seconds: u32) {
    STARTER.store(thread::number(), SeqCst);
    // The tick that is under way does not count.
    START_TICKS.store(seconds * (1000 / TICK) + 1, SeqCst);
    start_thread(&[]);
    wake();
}

/// Says that no add-on is starting. If only that needed the deadline thread, the thread has ended on return.
pub fn end_start() {
    if START_TICKS.swap(0, SeqCst) != 0 && WATCHED.load(SeqCst) == 0 {
        MUST_END.store(1, SeqCst);
        clock::wake(&MUST_END);
        wake();
        THREAD.join();
        MUST_END.store(0, SeqCst);
    }
}

/// Whether a SIGABRT comes from the deadline thread, because a start took too long.
pub fn has_start_expired() -> bool {
    HAS_START_EXPIRED.load(SeqCst)
}

pub(super) fn set_limits(call_timeout: u32, stop_timeout: u32) {
    CALL_TIMEOUT.store(call_timeout, SeqCst);
    STOP_TIMEOUT.store(stop_timeout, SeqCst);
    if call_timeout != 0 {
        watch_this_thread(&[]);
    }
}

fn wake() {
    if IS_IDLE.load(SeqCst) != 0 && IS_IDLE.swap(0, SeqCst) != 0 {
        clock::wake(&IS_IDLE);
    }
}

pub(super) fn on_callback() {
    if CALL_TIMEOUT.load(SeqCst) != 0 {
        wake();
    }
}

/// Says that the callback waits under a time limit of its own, so that `call_timeout` does not apply.
pub fn restart_call_timer() {
    if CALL_TIMEOUT.load(SeqCst) != 0 && WATCHED.load(SeqCst) == thread::number() {
        current::renew();
    }
}

/// Has the deadline thread time each SIGTERM, and take it if the registry's thread blocks that. Call this
/// before the timekeeper is handed to a registry.
pub fn guard_stop(signals: &Signals) {
    signals.tell(|signal| {
        let now = (clock::monotonic() / 1000) as u32;
        if signal == libc::SIGTERM && STOP_REQUESTS.load(SeqCst) == 0 {
            FIRST_REQUEST_AT.store(now, SeqCst);
            STOP_REQUESTS.store(1, SeqCst);
        } else if signal == libc::SIGTERM
            && now.wrapping_sub(FIRST_REQUEST_AT.load(SeqCst)) > SAME_REQUEST
        {
            STOP_REQUESTS.store(2, SeqCst);
        }
        wake();
    });
    watch_this_thread(&[libc::SIGTERM]);
}

/// Says that the loop has begun to stop.
pub fn acknowledge_stop() {
    IS_STOP_ACKNOWLEDGED.store(true, SeqCst);
}

/// Whether a second SIGTERM has come, so that nothing is to be waited for.
pub fn is_stop_forced() -> bool {
    STOP_REQUESTS.load(SeqCst) > 1
}

fn is_unanswered() -> bool {
    STOP_REQUESTS.load(SeqCst) == 1 && !IS_STOP_ACKNOWLEDGED.load(SeqCst)
}

fn is_calling(beat: u32) -> bool {
    current::is_inside(beat) && CALL_TIMEOUT.load(SeqCst) != 0
}

fn has_work(beat: u32) -> bool {
    is_calling(beat)
        || is_unanswered()
        || is_stop_forced()
        || START_TICKS.load(SeqCst) != 0
        || MUST_END.load(SeqCst) != 0
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    let mut beat = current::beat();
    // How long each state has lasted.
    let mut in_call = 0;
    let mut unanswered = 0;
    let mut forced = 0;
    while MUST_END.load(SeqCst) == 0 {
        // While callbacks come and go it keeps ticking, which is cheaper than being woken for each.
        let last = core::mem::replace(&mut beat, current::beat());
        if !has_work(beat) && (beat == last || CALL_TIMEOUT.load(SeqCst) == 0) {
            IS_IDLE.store(1, SeqCst);
            if !has_work(current::beat()) {
                clock::sleep_while(&IS_IDLE, 1, None);
            }
            IS_IDLE.store(0, SeqCst);
            beat = current::beat();
        }
        in_call = if beat == last { in_call } else { 0 };
        let was_unanswered = is_unanswered();
        let was_forced = is_stop_forced();
        clock::sleep_while(&MUST_END, 0, Some(Duration::from_millis(TICK.into())));
        in_call += if is_calling(beat) { TICK } else { 0 };
        unanswered += if was_unanswered { TICK } else { 0 };
        forced += if was_forced { TICK } else { 0 };
        if START_TICKS.fetch_update(SeqCst, SeqCst, |ticks| ticks.checked_sub(1)) == Ok(1) {
            end_for_start();
        } else if is_calling(beat) && in_call >= CALL_TIMEOUT.load(SeqCst) {
            current::freeze(&|callback| {
                _ = callback
                    .filter(|_| current::beat() == beat)
                    .map(end_for_hang)
            });
        } else if is_unanswered() && unanswered >= STOP_TIMEOUT.load(SeqCst).max(GRACE) {
            current::freeze(&|callback| {
                end_for_request("SIGTERM was not picked up within stop_timeout", callback)
            });
        } else if forced >= GRACE {
            current::freeze(&|callback| end_for_request("a second SIGTERM came", callback));
        }
    }
    core::ptr::null_mut()
}

/// What knows the add-ons of this process, and keeps their records.
pub trait Recovery: Sync {
    /// Records and names the module whose callback hung. Returns false if it named none.
    fn blame_hang(&self, callback: &Running<'_>, what: &str) -> bool;
    /// Records and names the add-on whose start hung, unless a signal handler has done so.
    fn blame_start(&self);
    /// Shows `visit` the name of the add-on that is being opened or closed, if one is.
    fn addon_in_transition(&self, visit: &mut dyn FnMut(&str));
    /// Says that the process ends on request, so that this start is no early death.
    fn stopping(&self);
}

static RECOVERY: StaticRef<&dyn Recovery> = StaticRef::none();

/// Has `recovery` told when a deadline ends the process.
pub fn set_recovery(recovery: &'static &'static dyn Recovery) {
    RECOVERY.set(recovery);
}

/// The thread that hangs can say where, and leaves the better core dump, if it takes signals.
fn end_for_start() {
    HAS_START_EXPIRED.store(true, SeqCst);
    thread::abort_in(STARTER.load(SeqCst), &|| {
        RECOVERY.get().inspect(|recovery| recovery.blame_start());
    })
}

fn end_for_hang(callback: &Running<'_>) {
    let recovery = RECOVERY.get();
    if !recovery.is_some_and(|recovery| recovery.blame_hang(callback, HUNG)) {
        let cause = format_args!("{} {HUNG} in {}", callback.module, callback.callback);
        streams::complain(format_args!("modreg: {}\n", OneLine(cause)));
    }
    thread::abort_in(WATCHED.load(SeqCst), &|| ())
}

fn end_for_request(cause: &str, callback: Option<&Running<'_>>) {
    let mut addon = heapless::String::<{ modreg::text::MAX_NAME }>::new();
    if let Some(recovery) = RECOVERY.get() {
        recovery.addon_in_transition(&mut |name| _ = addon.push_str(name));
        recovery.stopping();
    }
    let holder = Show(|f: &mut Formatter<'_>| match (callback, addon.as_str()) {
        (Some(callback), _) => name(callback).fmt(f),
        (None, "") => f.write_str("something other than a callback"),
        (None, addon) => write!(f, "{addon}, which is being opened or closed,"),
    });
    streams::complain(format_args!(
        "modreg: {cause}, and {} holds the loop: ending now\n",
        OneLine(holder)
    ));
    signals::die_of(libc::SIGTERM)
}
