//! Requests: opening and closing them, and the modules that join and leave.

use super::gate::{Frame, Hold, Site, Step};
use super::steps::RequestPhase;
use super::thread::{Thread, busy};
use super::{call, report, timing};
use crate::declare::arguments::Checked;
use crate::declare::out::Out;
use crate::declare::record::Hook;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::Object;
use crate::fault::{Fault, Outcome, fault};
use crate::linked;
use crate::memory::block::Block;
use crate::memory::chain::Link;

const HOOKS: [(RequestPhase, Hook, &str); 3] = [
    (
        RequestPhase::Startup,
        Hook::RequestStartup,
        "request_startup",
    ),
    (
        RequestPhase::Shutdown,
        Hook::RequestShutdown,
        "request_shutdown",
    ),
    (RequestPhase::Post, Hook::PostRequest, "post_request"),
];

#[inline(always)]
pub(crate) fn begin(thread: &Thread) -> Outcome<'static> {
    if thread.gate().is_busy() || thread.request().is_open() {
        return Err(out_of_turn(thread));
    }
    linked::REQUESTS.set();
    thread.request().set_open(true);
    let hold = thread.gate().hold_for_steps();
    let mut next = thread.request().steps(RequestPhase::Startup).first();
    while let Some(step) = next {
        let status = hold.take(&step);
        if status != 0 {
            drop(hold);
            return Err(abandon(thread, &step, status));
        }
        next = step.head().rest().first();
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn end(thread: &Thread) -> Outcome<'static> {
    if thread.gate().is_busy() || !thread.request().is_open() {
        return Err(out_of_turn(thread));
    }
    finish(thread, |_| true);
    if thread.gate().wants_attention() {
        call::destroy_dropped(thread);
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn out_of_turn(thread: &Thread) -> Fault<'static> {
    if thread.gate().is_busy() {
        busy()
    } else if thread.request().is_open() {
        fault!(RequestOpen)
    } else {
        fault!(NoRequest)
    }
}

/// Ends the request for the modules that had begun it.
#[cold]
#[inline(never)]
fn abandon(thread: &Thread, failed: &Step, status: i32) -> Fault<'static> {
    let fault = call::failure(thread, failed.site(), status);
    let running = thread.modules().running().map(Module::id);
    let earlier = running.take_while(|&id| id != failed.site().owner());
    let had_begun = &|module| earlier.clone().any(|id| id == module);
    thread
        .message()
        .aside(&mut || finish_for(thread, had_begun));
    call::destroy_dropped(thread);
    fault
}

/// Ends the open request, if any, in the middle of an operation.
pub(crate) fn abort(thread: &Thread) {
    if thread.request().is_open() {
        finish_for(thread, &|_| true);
    }
}

#[inline(never)]
fn finish_for(thread: &Thread, is_due: &dyn Fn(ModuleId) -> bool) {
    finish(thread, is_due);
}

#[inline(always)]
fn finish(thread: &Thread, is_due: impl Fn(ModuleId) -> bool + Copy) {
    let hold = thread.gate().hold_for_steps();
    run_end_hooks(thread, &hold, RequestPhase::Shutdown, is_due);
    thread.request().set_open(false);
    if thread.request().is_dirty() {
        clean(thread);
    }
    run_end_hooks(thread, &hold, RequestPhase::Post, is_due);
}

/// Runs one of the hooks that end a request, for each module that `is_due` picks, last started first.
#[inline(always)]
fn run_end_hooks(
    thread: &Thread,
    hold: &Hold<'_>,
    phase: RequestPhase,
    is_due: impl Fn(ModuleId) -> bool,
) {
    for step in thread.request().steps(phase).iter() {
        let status = if is_due(step.site().owner()) {
            hold.take(&step)
        } else {
            0
        };
        if status != 0 {
            close_failed(thread, &step, status);
        }
    }
}

#[cold]
#[inline(never)]
fn close_failed(thread: &Thread, step: &Step, status: i32) {
    let site = step.site();
    report::log_failure(thread, site.owner(), call::failure(thread, site, status));
}

/// Ends the request's objects, and undoes its settings.
#[cold]
#[inline(never)]
fn clean(thread: &Thread) {
    let _host = thread.gate().hold();
    thread.request().set_dirty(false);
    if let Some(part) = thread.parts().objects() {
        (part.end)(thread, &Object::is_for_request);
    }
    if let Some(part) = thread.parts().settings() {
        (part.end_request)(thread);
    }
}

/// Puts a module that has just started on the lists, and into the open request.
pub(crate) fn join(thread: &Thread, module: &Module) -> Outcome<'static> {
    let mut steps = [None, None, None];
    // A backend must learn which hook it is entered for.
    let needs_detour = timing::is_on(thread) || module.image().backend().is_some();
    let detour = thread.hooks().detour().filter(|_| needs_detour);
    for (step, (_, hook, name)) in steps.iter_mut().zip(HOOKS) {
        if let Some(record) = module.note().records().hook(hook) {
            let link = Link::new(thread.gate().step(module, (name, record.callback), detour));
            *step = Some(Block::new(thread.allocator_for(module.id()), link, 0)?);
        }
    }
    if thread.request().is_open() {
        call::module_hook(thread, module, Hook::RequestStartup)?;
    }
    for (step, (phase, ..)) in steps.iter_mut().zip(HOOKS) {
        let list = thread.request().steps(phase);
        if let Some(step) = step.take() {
            match phase {
                RequestPhase::Startup => list.end().push_front(step),
                // Closing hooks run in reverse.
                _ => list.push_front(step),
            }
        }
    }
    Ok(())
}

/// Takes a module off the lists, and out of the open request.
pub(crate) fn leave(thread: &Thread, module: &Module) {
    for (phase, hook, _) in HOOKS {
        let mut had_joined = false;
        thread.request().steps(phase).retain(&mut |step| {
            let is_own = step.site().owner() == module.id();
            had_joined |= is_own;
            !is_own
        });
        if had_joined && phase != RequestPhase::Startup && thread.request().is_open() {
            let own = thread.context(module);
            call::teardown_hook(thread, own, module.note().records(), hook);
        }
    }
}

/// Runs the hook of the step that the thread is in, where the monitor sees it and the gate knows its index.
pub(crate) fn run_timed(thread: &Thread, frame: &Frame) -> i32 {
    let hook = thread.gate().with_site(|site| {
        let name = site?.name();
        HOOKS.iter().find(|row| row.2 == name).map(|row| row.1)
    });
    let records = thread.modules().get(frame.module()).note().records();
    let Some(record) = hook.and_then(|hook| records.hook(hook)) else {
        return 0;
    };
    let hook = (record.text, record.callback);
    timing::timed(thread, Site::new(record.text, frame.module()), &mut || {
        thread
            .gate()
            .run(frame, hook, Checked::NONE, &mut Out::new(&mut []))
    })
}
