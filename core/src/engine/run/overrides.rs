//! Putting overrides over functions, and going down through them.
//!
//! The row of an overridden function holds a trampoline as its handler, so handles that were bound
//! earlier reach the overrides, and other functions pay nothing.

use super::gate::Frame;
use super::thread::Thread;
use super::{call, lookup, timing};
use crate::declare::abi::Handler;
use crate::declare::arguments::Checked;
use crate::declare::core_keys::ALLOW_OVERRIDE;
use crate::declare::out::Out;
use crate::declare::record::Tag;
use crate::declare::signature::{ANY, MAX_PARAMS, noun};
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::tables::functions::Function;
use crate::engine::tables::modules::{ModuleId, corrupt};
use crate::engine::tables::overrides::Override;
use crate::error::ErrorKind;
use crate::fault::{Outcome, Subject, fail, fault};

/// The function that an override stands over.
pub(crate) fn function(thread: &Thread, over: Override) -> &Function {
    thread
        .functions()
        .get(over.function())
        .unwrap_or_else(|| corrupt())
}

/// Puts the calling module's override `name` over the function `target`.
pub(crate) fn install<'a>(
    thread: &'a Thread,
    frame: &Frame,
    (target, name): (&'a str, &'a str),
    trampoline: Handler,
) -> Outcome<'a> {
    let module = thread.modules().get(frame.module());
    if !module.is(State::Starting) {
        return Err(fault!(OverrideTooLate));
    } else if !thread.entries().lists(&ALLOW_OVERRIDE, module.name()) {
        return Err(fault!(OverrideNotAllowed, target, module.name()));
    }
    let mut declared = module.note().records().tagged(Tag::Override);
    let record = declared.find(|record| record.name() == name);
    let record = record.ok_or_else(|| fault!(NoOverride, name))?;
    let function = lookup::function(thread, target)?;
    let owner = thread.modules().get(function.module());
    if !owner.is(State::Running) {
        return Err(owner.fault());
    }
    let ours = record.signature();
    let theirs = lookup::signature(thread, function);
    if theirs.is_deferred() {
        return Err(fault!(OverrideOfDeferred, target));
    } else if !ours.is_generic() && !ours.same_types(&theirs) {
        let target = Subject::Text(target);
        return Err(fail!(thread.message(), OverrideTypes, ours, target, theirs));
    }
    let over = Override::new(
        thread.functions().index_of(function),
        owner.id(),
        module.id(),
        record.callback,
    );
    thread
        .overrides()
        .add(thread.allocator_for(module.id()), over)?;
    function.set_handler(trampoline);
    Ok(())
}

/// Removes the overrides that `module` owns, and those over its functions.
pub(crate) fn revoke(thread: &Thread, module: ModuleId) {
    let overrides = thread.overrides();
    while let Some(over) = overrides.remove_one(module) {
        if overrides.over(over.function(), 0).next().is_none() {
            let function = function(thread, over);
            function.set_handler(thread.gate().own_handler(function));
        }
    }
}

/// The first override of `function` from a place on. One counts from the moment its owner has
/// started until that begins to stop.
fn first_active(thread: &Thread, function: &Function, from: u16) -> Option<(u16, Override)> {
    let mut all = thread
        .overrides()
        .over(thread.functions().index_of(function), from);
    all.find(|(_, over)| thread.modules().get(over.owner()).is(State::Running))
}

/// What the trampoline does with a call. It gives a status, since its caller judges that.
pub(crate) fn enter(
    thread: &Thread,
    function: &Function,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> i32 {
    let mut converted = [Value::NULL; MAX_PARAMS];
    let Ok(args) = Checked::new(&lookup::signature(thread, function), args, &mut converted) else {
        return ErrorKind::Arguments as i32;
    };
    match first_active(thread, function, 0) {
        Some(first) => thread
            .message()
            .status(run(thread, function, first, args, out)),
        None => thread.gate().call_own(function, args, out),
    }
}

/// From inside an override, calls the one beneath it, or the function itself.
pub(crate) fn call_next<'a>(
    thread: &'a Thread,
    frame: &Frame,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    let Some((place, function)) = beneath(thread, frame) else {
        return Err(fault!(NotAnOverride));
    };
    let mut converted = [Value::NULL; MAX_PARAMS];
    let args = call::check_for(thread, function, args, &mut converted)?;
    if let Some(next) = first_active(thread, function, place + 1) {
        return run(thread, function, next, args, out);
    }
    lookup::ready(thread, function.module())?;
    let status = timing::timed(thread, function.label(), &mut || {
        thread.gate().call_own(function, args, out)
    });
    call::finish_function(thread, function, status, out)
}

/// In an override: its place, and the function that it stands over.
pub(crate) fn beneath<'a>(thread: &'a Thread, frame: &Frame) -> Option<(u16, &'a Function)> {
    let place = frame.overriding()?;
    let over = thread.overrides().at(place)?;
    Some((place, function(thread, over)))
}

fn run<'a>(
    thread: &'a Thread,
    function: &Function,
    (place, over): (u16, Override),
    args: Checked<'_>,
    out: &mut Out<'_>,
) -> Outcome<'a> {
    let owner = thread.modules().get(over.owner());
    let declared = function.shape().result();
    let record = owner.callback(over.callback());
    let result = if record.signature().is_generic() {
        ANY
    } else {
        declared
    };
    out.set(Value::NULL);
    lookup::ready(thread, owner.id())?.for_override(place, |frame| {
        let callback = (record.name(), record.callback);
        call::run(thread, frame, callback, args, result, out)
    })?;
    if out.tag() == declared || declared == ANY {
        return Ok(());
    }
    let given = noun(out.tag());
    let fault = fault!(OverrideResult, record.name(), given, noun(declared));
    Err(thread.message().about(owner.name(), fault))
}
