//! The functions of each optional part. A host links one of these only by naming its part.

use super::addons::{candidates, open, stage};
use super::change::{instances, kinds, wind_down};
use super::run::parts::EventsPart;
use super::run::parts::{AddonsPart, DeferredPart, JobsPart, ObjectsPart, SettingsPart};
use super::run::settings::{self, SettingsScope};
use super::run::thread::Thread;
use super::run::{fetch, listen, objects, set, settle};

pub(crate) const SETTINGS: SettingsPart<Thread> = SettingsPart {
    build: |thread, allocator, note| SettingsScope::of_module(note).build(thread, allocator),
    announce: |thread, module| {
        SettingsScope::of_module(module.note()).announce(
            thread,
            thread.context(module),
            module.settings().get(),
        )
    },
    retry_without_refused: settings::retry_without_refused,
    end_request: set::undo_request,
    forget: |thread, module| thread.overlay().forget(Some(module)),
};

pub(crate) const OBJECTS: ObjectsPart<Thread> = ObjectsPart {
    check_kinds: kinds::check,
    check_handles: |thread, home, signature, args| {
        let mut pairs = signature.params().zip(args);
        pairs.try_for_each(|(param, &arg)| objects::check_handle(thread, home, param, arg))
    },
    hand_over: objects::hand_over,
    end: objects::end,
    start_instances: instances::start_waiting,
    start_instance: instances::start_named,
    restart_instance: instances::restart,
    find_method: objects::find_method,
    method_at: objects::method_at,
    call_method: objects::call_method,
    log: objects::log,
};

pub(crate) const ADDONS: AddonsPart<Thread> = AddonsPart {
    dependency: stage::dependency,
    gather: stage::gather,
    refresh: stage::refresh,
    open: open::module,
    fall_back: stage::fall_back,
    peek: candidates::peek,
    note_refusals: stage::note_refusals,
    stage_all: stage::all,
};

pub(crate) const EVENTS: EventsPart<Thread> = EventsPart {
    end: listen::end_all,
    tell_state: listen::tell_state,
};

pub(crate) const DEFERRED: DeferredPart<Thread> = DeferredPart {
    wait: fetch::wait,
    keep_event: fetch::keep_event,
    wind_down: wind_down::wind_down,
};

pub(crate) const JOBS: JobsPart<Thread> = JobsPart {
    settle: settle::settle,
    poll: |thread, now| {
        settle::poll(thread, now);
        wind_down::advance(thread, now);
    },
    deadline: settle::deadline,
    cancel: fetch::cancel,
    end: settle::end,
    finish: settle::finish,
};
