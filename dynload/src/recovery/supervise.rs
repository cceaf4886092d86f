//! What is done around each start of an add-on, and each time that the host has run well.

use super::watch::{self, Phase};
use super::{handlers, quarantine, starts, state_dir};
use crate::keys::START_TIMEOUT;
use crate::loader::table::Row;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use modreg::text::MAX_NAME;
use modreg::{Config, Level, Registry, State};
use modreg_linux::deadline;
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::Path;

/// `start_timeout` where there is a `state_dir`, in seconds.
const DEFAULT_TIMEOUT: u32 = 30;
/// The times that the host must have settled for strikes to lapse.
const LAPSE_AFTER: u32 = 60;

/// New code has come in, and may have registered exit handlers.
static IS_NEW: AtomicBool = AtomicBool::new(false);
static TIMES_SETTLED: AtomicU32 = AtomicU32::new(0);

pub(crate) fn starting(rows: &[Row], token: Option<u16>, config: Config<'_>) {
    let Some(watch) = watch::of(rows) else {
        return;
    };
    deadline::end_start();
    let was_starting = watch.enter(None).is_some();
    let Some((token, row)) = token.and_then(|token| Some((token, rows.get(usize::from(token))?)))
    else {
        if was_starting {
            starts::note(rows, None);
        }
        if IS_NEW.swap(false, SeqCst) && rows.iter().any(Row::is_mapped) {
            handlers::come_first_at_exit();
        }
        return;
    };
    state_dir::set(config);
    starts::note(rows, Some(&row.file.get()));
    IS_NEW.fetch_or(!row.is_mapped(), SeqCst);
    let default = config.value(&STATE_DIR).map_or(0, |_| DEFAULT_TIMEOUT);
    if let seconds @ 1.. = config.given(&START_TIMEOUT).unwrap_or(default) {
        deadline::begin_start(seconds);
    }
    watch.enter(Some((token, Phase::Starting)));
}

pub(crate) fn settled(rows: &[Row], registry: &mut Registry<'_>) {
    starts::clear();
    let Some(dir) = registry
        .config()
        .value(&STATE_DIR)
        .and_then(|dir| Path::new(dir).ok())
    else {
        return;
    };
    if TIMES_SETTLED.fetch_add(1, SeqCst) % LAPSE_AFTER == LAPSE_AFTER - 1 {
        rows.iter()
            .filter(|row| row.users.get() > 0 && (row.is_mapped() || row.file.get().is_isolated()))
            .for_each(|row| quarantine::lapse(dir.as_str(), &row.file.get()));
    }
    let mut idle = registry
        .modules()
        .filter(|module| module.state() == State::Quarantined);
    let next = idle
        .find(|module| quarantine::readmit(dir.as_str(), modreg::text::file_stem(module.name())));
    let next =
        next.and_then(|module| heapless::String::<{ 8 * MAX_NAME }>::try_from(module.name()).ok());
    drop(idle);
    if let Some(name) = next {
        registry.log(
            Level::Info,
            "modreg",
            &format_args!("trying {name}, which was left out"),
        );
        starts::begin_trial(&dir);
        if let Err(error) = registry.retry(&name) {
            starts::clear();
            registry.log(Level::Error, "modreg", &error);
        }
    }
}
