//! What lies behind each seam. A host links one of these only by naming its part.

use super::addons::{candidates, open, stage};
use super::change::{closing, instances, keys, kinds};
use super::run::settings::{self, Scope};
use super::run::thread::{AddonsPart, JobsPart, ObjectsPart, SettingsPart};
use super::run::{fetch, objects, set, settle};

pub(crate) const SETTINGS: SettingsPart = SettingsPart {
    build: |thread, room, note| Scope::of_module(note).build(thread, room),
    announce: |thread, module| {
        Scope::of_module(module.note()).announce(
            thread,
            thread.seat(module),
            module.settings().get(),
        )
    },
    past_refusals: settings::past_refusals,
    end_request: set::undo_request,
    forget: |thread, module| thread.overlay().forget(Some(module)),
    check_keys: |thread, report| keys::check(thread, &mut |_, error| report(error)),
};

pub(crate) const OBJECTS: ObjectsPart = ObjectsPart {
    check_kinds: kinds::check,
    check_handle: objects::check_handle,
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

pub(crate) const ADDONS: AddonsPart = AddonsPart {
    require: stage::require,
    gather: stage::gather,
    refresh: stage::refresh,
    open: open::module,
    fall_back: stage::fall_back,
    peek: candidates::peek,
    note_refusals: stage::note_refusals,
    stage_all: stage::all,
};

pub(crate) const JOBS: JobsPart = JobsPart {
    wait: fetch::wait,
    settle: settle::settle,
    poll: |thread, now| {
        settle::poll(thread, now);
        closing::advance(thread, now);
    },
    deadline: settle::deadline,
    keep_event: fetch::keep_event,
    cancel: fetch::cancel,
    end: settle::end,
    finish: settle::finish,
    wind_down: closing::wind_down,
    give_up: closing::give_up,
    wait_out: closing::wait_out,
    is_left_over: closing::is_left_over,
    reopen: closing::reopen,
};
