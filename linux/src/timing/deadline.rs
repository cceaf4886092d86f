//! The thread that ends the process when a callback hangs past `call_timeout`, or keeps it from
//! answering SIGTERM. Not part of the interface.
//!
//! It sleeps until there is something to time. It counts ticks and reads no clock, so a process that
//! is stopped loses one tick at most.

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
/// What a process has left after a second SIGTERM, and at least has for picking up the first.
const LAST_CHANCE: u32 = 1000;
/// A supervisor may signal both a process and its group. That is one request.
const ECHO: u32 = 20;
const HUNG: &str = "hung past call_timeout";

static CALL_TIMEOUT: AtomicU32 = AtomicU32::new(0);
static STOP_TIMEOUT: AtomicU32 = AtomicU32::new(0);
/// The registry's thread, once the sentry runs.
static WATCHED: AtomicI32 = AtomicI32::new(0);
/// One while it sleeps until it is roused.
static IS_ASLEEP: AtomicU32 = AtomicU32::new(0);
static REQUESTS: AtomicU32 = AtomicU32::new(0);
static FIRST_REQUEST_AT: AtomicU32 = AtomicU32::new(0);
static IS_PICKED_UP: AtomicBool = AtomicBool::new(false);

/// `module.function`, `instance.method` or `module: hook`.
pub(super) fn name<'a>(callback: &'a Running<'_>) -> impl Display + 'a {
    Show(
        move |f: &mut Formatter<'_>| match callback.callback.contains('.') {
            true => f.write_str(callback.callback),
            false => write!(f, "{}: {}", callback.module, callback.callback),
        },
    )
}

fn start(signals: &[i32]) {
    if WATCHED.swap(thread::number(), SeqCst) == 0 {
        process::on_fork(current::thaw);
        if let Err(errno) = thread::spawn(keep_watch, signals) {
            streams::complain(format_args!(
                "modreg: no thread can be started to watch for hangs: {errno}\n"
            ));
        }
    }
}

pub(super) fn set_limits(call_timeout: u32, stop_timeout: u32) {
    CALL_TIMEOUT.store(call_timeout, SeqCst);
    STOP_TIMEOUT.store(stop_timeout, SeqCst);
    if call_timeout != 0 {
        start(&[]);
    }
}

fn wake() {
    if IS_ASLEEP.load(SeqCst) != 0 && IS_ASLEEP.swap(0, SeqCst) != 0 {
        clock::wake(&IS_ASLEEP);
    }
}

/// A callback has begun.
pub(super) fn rouse() {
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

/// Has it time each SIGTERM, which it takes itself if the registry's thread blocks that. Call this
/// before the timekeeper is handed to a registry.
pub fn guard_stop(signals: &Signals) {
    signals.tell(|signal| {
        let now = (clock::monotonic() / 1000) as u32;
        if signal == libc::SIGTERM && REQUESTS.load(SeqCst) == 0 {
            FIRST_REQUEST_AT.store(now, SeqCst);
            REQUESTS.store(1, SeqCst);
        } else if signal == libc::SIGTERM && now.wrapping_sub(FIRST_REQUEST_AT.load(SeqCst)) > ECHO
        {
            REQUESTS.store(2, SeqCst);
        }
        wake();
    });
    start(&[libc::SIGTERM]);
}

/// Says that the loop has begun to stop.
pub fn acknowledge_stop() {
    IS_PICKED_UP.store(true, SeqCst);
}

/// Whether a second SIGTERM has come, so that nothing is to be waited for.
pub fn is_stop_forced() -> bool {
    REQUESTS.load(SeqCst) > 1
}

fn is_unanswered() -> bool {
    REQUESTS.load(SeqCst) == 1 && !IS_PICKED_UP.load(SeqCst)
}

fn is_calling(beat: u32) -> bool {
    current::is_inside(beat) && CALL_TIMEOUT.load(SeqCst) != 0
}

extern "C" fn keep_watch(_: *mut c_void) -> *mut c_void {
    let (mut beat, mut in_call, mut unanswered, mut pressed) = (current::beat(), 0, 0, 0);
    let is_needed = |beat| is_calling(beat) || is_unanswered() || is_stop_forced();
    loop {
        // While callbacks come and go it keeps ticking, which is cheaper than being roused for each.
        let last = core::mem::replace(&mut beat, current::beat());
        if !is_needed(beat) && (beat == last || CALL_TIMEOUT.load(SeqCst) == 0) {
            IS_ASLEEP.store(1, SeqCst);
            if !is_needed(current::beat()) {
                clock::sleep_while(&IS_ASLEEP, 1, None);
            }
            IS_ASLEEP.store(0, SeqCst);
            beat = current::beat();
        }
        in_call = if beat == last { in_call } else { 0 };
        let (was_unanswered, was_pressed) = (is_unanswered(), is_stop_forced());
        clock::sleep(Duration::from_millis(TICK.into()));
        in_call += if is_calling(beat) { TICK } else { 0 };
        unanswered += if was_unanswered { TICK } else { 0 };
        pressed += if was_pressed { TICK } else { 0 };
        if is_calling(beat) && in_call >= CALL_TIMEOUT.load(SeqCst) {
            current::freeze(&|callback| {
                _ = callback
                    .filter(|_| current::beat() == beat)
                    .map(end_for_hang)
            });
        } else if is_unanswered() && unanswered >= STOP_TIMEOUT.load(SeqCst).max(LAST_CHANCE) {
            current::freeze(&|callback| {
                end_for_request("SIGTERM was not picked up within stop_timeout", callback)
            });
        } else if pressed >= LAST_CHANCE {
            current::freeze(&|callback| end_for_request("a second SIGTERM came", callback));
        }
    }
}

/// What knows the add-ons of this process, and keeps their records.
pub trait Recovery: Sync {
    /// Records and names the module whose callback hung. Returns false if it named none.
    fn blame_hang(&self, callback: &Running<'_>, what: &str) -> bool;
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

fn end_for_hang(callback: &Running<'_>) {
    let recovery = RECOVERY.get();
    if !recovery.is_some_and(|recovery| recovery.blame_hang(callback, HUNG)) {
        let cause = format_args!("{} {HUNG} in {}", callback.module, callback.callback);
        streams::complain(format_args!("modreg: {}\n", OneLine(cause)));
    }
    thread::abort_in(WATCHED.load(SeqCst))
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
