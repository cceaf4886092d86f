//! Telling the host: the log, and changes of state.

use super::counting;
use super::thread::Thread;
use crate::declare::state::State;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::fault::Fault;
use crate::log::Level;
use core::fmt::Display;

/// The name under which the registry itself logs.
pub(crate) const REGISTRY: &str = "modreg";

#[inline(never)]
pub(crate) fn log(thread: &Thread, level: Level, source: &str, message: &dyn Display) {
    #[cfg(feature = "defmt")]
    crate::log::to_defmt(level, source, message);
    // A module may log between giving its failure's message and returning.
    thread.message().aside(&mut || {
        counting::tell(thread, |monitor| monitor.logged(level, source, message));
        let taken = thread
            .parts()
            .objects()
            .is_some_and(|part| (part.log)(thread, level, source, message));
        if let Some(sink) = thread.hooks().sink().filter(|_| !taken) {
            let _host = thread.gate().hold();
            sink(level, source, message);
        }
        if let Some(remote) = thread.remote() {
            remote.log(level, source, message);
        }
    });
}

/// Counts a line that `module` has caused. Returns false if the monitor finds that too many.
#[inline(never)]
fn may_log(thread: &Thread, level: Level, module: &Module) -> bool {
    thread.monitor().is_none_or(|monitor| {
        let _host = thread.gate().hold();
        monitor.may_log(module.name(), level)
    })
}

/// Logs what a module says, within its limit.
pub(crate) fn log_for(thread: &Thread, level: Level, module: &Module, message: &dyn Display) {
    if may_log(thread, level, module) {
        log(thread, level, module.name(), message);
    }
}

/// Logs an error in the registry's name, within the limit of the module that has caused it.
#[inline(never)]
pub(crate) fn log_error_of(thread: &Thread, cause: ModuleId, message: &dyn Display) {
    let module = thread.modules().try_get(cause);
    if module.is_none_or(|module| may_log(thread, Level::Error, module)) {
        log_error(thread, message);
    }
}

pub(crate) fn warn(thread: &Thread, message: &dyn Display) {
    log(thread, Level::Warning, REGISTRY, message);
}

pub(crate) fn log_error(thread: &Thread, message: &dyn Display) {
    log(thread, Level::Error, REGISTRY, message);
}

/// Reports a module's failure that has no caller to go to.
#[cold]
#[inline(never)]
pub(crate) fn log_failure(thread: &Thread, module: ModuleId, fault: Fault<'_>) {
    log_error_of(thread, module, &thread.message().explain(fault));
}

#[inline(never)]
pub(crate) fn set_state(thread: &Thread, module: &Module, state: State) {
    module.set_state(state);
    #[cfg(feature = "defmt")]
    match module.has_failed() {
        true => {
            let reason = crate::fault::Subject::Text(module.reason());
            defmt::error!(
                "{=str}: {}: {}",
                module.name(),
                state,
                crate::log::for_defmt(&reason)
            )
        }
        false => defmt::info!("{=str}: {}", module.name(), state),
    }
    if let Some(observer) = thread.hooks().observer() {
        observer(module.name(), state, module.reason());
    }
    if let Some(part) = thread.parts().events() {
        (part.tell_state)(thread, module);
    }
}
