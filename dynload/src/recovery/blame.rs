//! Naming the culprit of a death, and recording it.

use super::quarantine::{self, STRIKES};
use super::watch::{self, Phase, Watch};
use super::{starts, state_dir, threads};
use core::fmt::Display;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::time::Duration;
use modreg::Running;
use modreg::text::OneLine;
use modreg_linux::sys::{clock, streams};
use modreg_linux::{deadline, watchdog};

/// How a thread came to its end.
#[derive(Clone, Copy)]
pub(crate) enum Death<'a> {
    /// By a signal, at this instruction and with this stack pointer.
    Signal {
        instruction: usize,
        stack: usize,
    },
    Exit,
    /// The add-on that is starting or unloading has taken too long.
    Hang,
    /// The callback of this add-on, or of a built-in, has taken too long.
    Stall(&'a Running<'a>),
}

static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
static IS_RECORDED: AtomicBool = AtomicBool::new(false);
/// The program is ending of its own accord, and only destructors are left to run.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

pub(super) fn expect_destructors() {
    IS_ENDING.store(true, SeqCst);
}

/// Keeps the records when the deadline thread ends the process.
pub(super) struct OnDeadline;

impl deadline::Recovery for OnDeadline {
    fn blame_hang(&self, callback: &Running<'_>, what: &str) -> bool {
        blame(Death::Stall(callback), &what)
    }

    fn blame_start(&self) {
        blame(Death::Hang, &"hung past start_timeout");
    }

    fn addon_in_transition(&self, visit: &mut dyn FnMut(&str)) {
        watch::file_in_phase().inspect(|file| visit(file.name()));
    }

    fn stopping(&self) {
        starts::clear();
    }
}

/// Blames what has kept the loop from feeding a service manager's watchdog, if anything has.
pub(super) fn if_watchdog_starved() {
    watchdog::if_starving(&|callback| {
        blame(
            callback.map_or(Death::Hang, Death::Stall),
            &"hung until the watchdog fired",
        );
    });
}

fn culprit(watch: &Watch, death: Death<'_>) -> Option<u16> {
    match (death, watch.is_registry_thread()) {
        (Death::Hang, _) => watch::phase().map(|(token, _)| token),
        (Death::Stall(callback), _) => callback.token.filter(|_| watch.is_source_of(callback)),
        (Death::Exit, true) => watch.entered(),
        (Death::Exit, false) => threads::owner().or_else(|| threads::began_in(watch)),
        (Death::Signal { instruction, stack }, true) => {
            let in_destructor = || {
                IS_ENDING
                    .load(SeqCst)
                    .then(|| threads::called_last(watch, stack))?
            };
            watch
                .at(instruction)
                .or_else(|| watch.entered())
                .or_else(in_destructor)
        }
        (Death::Signal { instruction, stack }, false) => watch
            .at(instruction)
            .or_else(|| threads::working_for(watch, stack)),
    }
}

/// Keeps this thread from ending the process while another is writing its record.
fn await_record() {
    for _ in (0..1000).take_while(|_| IS_CLAIMED.load(SeqCst) && !IS_RECORDED.load(SeqCst)) {
        clock::sleep(Duration::from_millis(10));
    }
}

/// Records the culprit, and then names it: standard error may be stuck. Only the first death of a
/// process counts. Gives whether a module is to blame for this one.
pub(crate) fn blame(death: Death<'_>, what: &dyn Display) -> bool {
    let Some(watch) = watch::get() else {
        return false;
    };
    let token = culprit(watch, death);
    // An add-on's own signal handler may have interrupted another's callback.
    let is_entered = token == watch.entered() || matches!(death, Death::Hang);
    let own = watch.running().filter(|_| is_entered);
    let running = if let Death::Stall(callback) = death {
        Some(callback)
    } else {
        own.as_ref()
    };
    let file = token
        .and_then(|token| watch.rows.get(usize::from(token)))
        .map(|row| row.file.get());
    // A built-in is named for a crash, and may end the program by `exit` if it sees fit.
    let built_in = running
        .filter(|_| !matches!(death, Death::Exit))
        .map(|running| running.module);
    let name = file.as_ref().map(|file| file.name()).or(built_in);
    let Some(name) = name.filter(|_| !IS_CLAIMED.swap(true, SeqCst)) else {
        await_record();
        return name.is_some();
    };
    let phase = watch::phase()
        .filter(|phase| Some(phase.0) == token)
        .map(|phase| phase.1);
    let (word, place) = match (&running, phase) {
        (Some(running), _) => ("in", running.callback),
        (None, _) if !watch.is_registry_thread() && !matches!(death, Death::Hang) => {
            ("in", "a thread of its own")
        }
        (None, Some(Phase::Starting)) => ("while", "loading"),
        (None, Some(Phase::Unloading)) => ("while", "unloading"),
        (None, None) if IS_ENDING.load(SeqCst) => ("in", "a destructor"),
        (None, None) => ("outside", "its callbacks"),
    };
    let cause = format_args!("{name} {what} {word} {place}");
    let strikes = if phase == Some(Phase::Starting) {
        STRIKES
    } else {
        1
    };
    let dir = state_dir::get();
    let recorded = dir
        .as_ref()
        .zip(file)
        .map(|(dir, file)| quarantine::record_dying(dir, &file, strikes, &OneLine(cause)));
    if recorded == Some(Some(())) {
        starts::clear();
    }
    streams::complain(format_args!("modreg: {}\n", OneLine(cause)));
    if let (Some(None), Some(dir)) = (recorded, dir) {
        streams::complain(format_args!(
            "modreg: the record could not be written to {}\n",
            OneLine(dir.as_str())
        ));
    }
    IS_RECORDED.store(true, SeqCst);
    true
}
