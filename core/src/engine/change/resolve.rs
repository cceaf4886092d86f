//! Starting the waiting modules in order: dependencies first, and otherwise by name.

use super::lifecycle;
use crate::declare::dependency::{Dependency, Relation};
use crate::declare::record::Tag;
use crate::declare::state::State;
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::{Module, ModuleId, Reason};
use crate::engine::tables::plan::Turn;
use crate::error::ErrorKind;
use crate::fault::{Fault, Outcome, Subject, fault};
use crate::memory::block::print;
use crate::text::Show;
use core::fmt::{self, Display};

/// Makes a module that has failed or stopped wait for a start again, once in an operation. An
/// add-on gets whatever its file holds now.
pub(crate) fn queue<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let plan = thread.plan(module);
    if !module.is_idle() || plan.turn() != Turn::Unseen || plan.is_unloaded() {
        return Ok(());
    }
    if let Some(addons) = thread.addons() {
        (addons.refresh)(thread, module).inspect_err(|_| plan.set_turn(Turn::Tried))?;
    }
    module.set_state(State::Pending);
    Ok(())
}

/// Starts every waiting module that can be started.
pub(crate) fn start_pending(thread: &Thread) {
    // What ran before comes first. An override needs its target running, and does not declare
    // which that is, so it comes last.
    const TURNS: usize = 3;
    let turn = |module: &Module| match module.note().has(Tag::Override) {
        false if thread.plan(module).is_halted() => 0,
        false => 1,
        true => 2,
    };
    while thread.modules().in_state(State::Pending).next().is_some() {
        if let Some(addons) = thread.addons() {
            (addons.gather)(thread);
        }
        for now in 0..TURNS {
            // A start may add a module before this place, which is then looked at again.
            let mut place = 0;
            while let Some(module) = thread.modules().nth(place) {
                if module.is(State::Pending) && turn(module) <= now {
                    start_tree(thread, module);
                } else {
                    place += 1;
                }
            }
        }
    }
}

/// The dependency that the resolver is working on.
#[inline(never)]
fn next_need<'a>(thread: &Thread, module: &'a Module) -> Option<Dependency<'a>> {
    module
        .image()
        .dependencies()
        .nth(thread.plan(module).settled())
}

/// A depth-first walk whose stack lies in the plan, so it needs no memory.
fn start_tree(thread: &Thread, root: &Module) {
    thread.plan(root).visit(ModuleId::HOST);
    let mut top = Some(root);
    while let Some(module) = top {
        top = match next_need(thread, module) {
            Some(need) => settle(thread, module, need),
            None => {
                lifecycle::start_or_fail(thread, module);
                parent(thread, module)
            }
        };
    }
}

fn parent<'a>(thread: &'a Thread, module: &Module) -> Option<&'a Module> {
    thread.modules().try_get(thread.plan(module).parent())
}

/// Takes one step for a dependency of the module on top of the stack, and gives the new top.
fn settle<'a>(thread: &'a Thread, module: &'a Module, need: Dependency<'a>) -> Option<&'a Module> {
    let fault = match find(thread, module, need) {
        Ok(Some(other)) if thread.plan(other).turn() == Turn::Visiting => {
            return break_cycle(thread, module, other);
        }
        Ok(Some(other)) if other.is(State::Pending) => {
            thread.plan(other).visit(module.id());
            return Some(other);
        }
        Ok(Some(other)) if other.is(State::Running) && !need.accepts(other.note().version()) => {
            out_of_range(need, other.note().version())
        }
        Ok(Some(other)) if other.has_failed() && need.is_required() => {
            skip_for(thread, module, need, other);
            return parent(thread, module);
        }
        Ok(Some(other)) if !other.is(State::Running) && need.is_required() => other.fault(),
        Ok(_) => {
            thread.plan(module).settle_one();
            return Some(module);
        }
        Err(fault) => fault,
    };
    let cause = thread.message().explain(fault);
    skip(thread, module, need, &cause, false);
    parent(thread, module)
}

pub(crate) fn out_of_range<'a>(need: Dependency<'a>, version: &'a str) -> Fault<'a> {
    fault!(OutOfRange, version, need.range)
}

/// The module that a dependency is to wait for. One that is required is loaded or retried, if
/// `user` has the right to that.
fn find<'a>(
    thread: &'a Thread,
    user: &Module,
    need: Dependency<'a>,
) -> Outcome<'a, Option<&'a Module>> {
    let other = match (need.relation, thread.addons()) {
        (Relation::Conflicts, _) => return Ok(None),
        (Relation::Optional, _) => return Ok(thread.modules().find(need.name)),
        (_, Some(addons)) => (addons.dependency)(thread, user.image(), need.name)?,
        (_, None) => thread
            .modules()
            .find(need.name)
            .ok_or_else(|| fault!(MissingDependency))?,
    };
    if !user.image().only_follows(thread.config(), need.name) {
        queue(thread, other)?;
    }
    Ok(Some(other))
}

/// Skips `module`, since `other` has failed. Down a chain of skipped modules, each keeps only the first cause.
pub(super) fn skip_for(thread: &Thread, module: &Module, need: Dependency<'_>, other: &Module) {
    let cause = Subject::Text(other.first_cause());
    skip(thread, module, need, &cause, true);
}

/// With `is_inherited`, the cause is that of the dependency's own failure.
#[inline(never)]
fn skip(
    thread: &Thread,
    module: &Module,
    need: Dependency<'_>,
    cause: &dyn Display,
    is_inherited: bool,
) {
    let lead = fault!(Needs, module.name(), need.name);
    let cause_at = is_inherited.then(|| print(&mut [], &lead) + ": ".len());
    let reason = Reason::new(ErrorKind::Dependency, cause_at.unwrap_or(0));
    let text = format_args!("{lead}: {cause}");
    lifecycle::fail_as(thread, module, State::Skipped, reason, &text);
}

/// `top` needs `head`, which is below it on the stack. Gives up the nearest optional dependency on
/// the way, or fails `head` if there is none. Gives the new top.
fn break_cycle<'a>(
    thread: &'a Thread,
    mut top: &'a Module,
    head: &'a Module,
) -> Option<&'a Module> {
    loop {
        if next_need(thread, top).is_some_and(|need| !need.is_required()) {
            thread.plan(top).settle_one();
            return Some(top);
        } else if top.id() == head.id() {
            break;
        }
        thread.plan(top).set_turn(Turn::Gathered);
        top = parent(thread, top)?;
    }
    let cycle = Show(|f: &mut fmt::Formatter<'_>| {
        fault!(Cycle, head.name(), head.name()).fmt(f)?;
        let mut at = head;
        while let Some(next) =
            next_need(thread, at).and_then(|need| thread.modules().find(need.name))
        {
            f.write_str(" -> ")?;
            f.write_str(next.name())?;
            if next.id() == head.id() {
                break;
            }
            at = next;
        }
        Ok(())
    });
    lifecycle::fail(thread, head, ErrorKind::Dependency, &cycle);
    parent(thread, head)
}
