//! Checking a call, taking it through the gate, and judging what comes back.

use super::callee::Callee;
use super::gate::{Frame, Site};
use super::thread::{Thread, busy};
use super::{lookup, report, timing};
use crate::declare::abi::{self, RawObject};
use crate::declare::arguments::{Checked, Mismatch};
use crate::declare::descriptor::IS_HOSTED;
use crate::declare::out::Out;
use crate::declare::record::{Hook, Records};
use crate::declare::signature::{ANY, MAX_PARAMS, Signature, is_scalar, noun};
use crate::declare::value::Value;
use crate::engine::tables::functions::Function;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::{Module, corrupt};
use crate::engine::tables::objects::{Object, Phase};
use crate::engine::tables::overlay::Holder;
use crate::error::ErrorKind;
use crate::fault::{Fault, Outcome, Subject, fail, fault};
use crate::memory::{descriptors, loans};
use crate::text::Show;
use core::fmt::{self, Display};

/// Displays a site as `module.function`, `instance.method` or `module: hook`.
pub(crate) fn describe(thread: &Thread, site: Site<'_>) -> impl Display {
    Show(move |f: &mut fmt::Formatter<'_>| {
        if !site.name().bytes().any(|byte| byte == b'.') {
            f.write_str(thread.modules().get(site.owner()).name())?;
            f.write_str(": ")?;
        }
        f.write_str(site.name())
    })
}

/// The failure behind a callback's status.
#[cold]
#[inline(never)]
pub(crate) fn failure(thread: &Thread, site: Site<'_>, status: i32) -> Fault<'static> {
    thread.message().behind(status, &describe(thread, site))
}

/// Destroys dropped objects and closes the descriptors of callbacks, unless a call is still running.
#[inline(never)]
pub(crate) fn destroy_dropped(thread: &Thread) {
    if thread.gate().wants_attention() || descriptors::is_any_held() {
        destroy_now(thread);
    }
}

#[cold]
fn destroy_now(thread: &Thread) {
    let gate = thread.gate();
    if let Some(part) = thread.parts().objects()
        && gate.wants_attention()
        && !gate.is_busy()
    {
        let _host = gate.hold();
        (part.end)(thread, &|_| false);
    }
    if loans::system().is_some() && !gate.is_busy() {
        descriptors::close_callbacks();
        gate.set_attention(false);
    }
}

/// Has the outermost call close what has been held for callbacks, however it ends.
#[inline(always)]
fn attend_to_descriptors(thread: &Thread) {
    if descriptors::is_any_held() {
        thread.gate().set_attention(true);
    }
}

/// Makes the descriptors in a result last for its caller: the callback that is running, or the host.
#[inline(always)]
pub(crate) fn hold_descriptors(
    thread: &Thread,
    site: Site<'_>,
    out: &mut Out<'_>,
) -> Outcome<'static> {
    if !IS_HOSTED {
        return Ok(());
    }
    let held = descriptors::hold_all(out);
    attend_to_descriptors(thread);
    held.map_err(|fault| thread.message().within(&describe(thread, site), fault))?;
    if !thread.gate().is_busy() && !out.overflowed() {
        descriptors::give_to_host(out.value());
    }
    Ok(())
}

/// Runs `work` as the host, inside a call or not, and then destroys what it dropped.
pub(crate) fn as_host<T>(thread: &Thread, work: impl FnOnce() -> T) -> T {
    let host = thread.gate().hold();
    let result = work();
    drop(host);
    destroy_dropped(thread);
    result
}

/// Runs `work`, which may free what callbacks see. So it is refused inside one.
pub(crate) fn between_calls<'a>(
    thread: &Thread,
    work: impl FnOnce() -> Outcome<'a>,
) -> Outcome<'a> {
    if thread.gate().is_busy() {
        Err(busy())
    } else {
        as_host(thread, work)
    }
}

/// Judges what a handler left, gives its objects to the caller, and destroys those that it dropped.
#[inline(never)]
pub(crate) fn finish(
    thread: &Thread,
    site: Site<'_>,
    status: i32,
    declared: u32,
    out: &mut Out<'_>,
) -> Outcome<'static> {
    let judged = judge(thread, site, status, declared, out);
    let has_references = judged.is_ok() && !is_scalar(declared);
    let outcome = match has_references {
        true => hold_descriptors(thread, site, out),
        false => judged,
    };
    if let Some(part) = thread.parts().objects().filter(|_| has_references) {
        let taker = outcome.is_ok().then(|| thread.gate().caller());
        (part.hand_over)(thread, out.value(), site.owner(), taker);
    }
    destroy_dropped(thread);
    outcome
}

/// [`finish`], for a function of the table.
pub(crate) fn finish_function(
    thread: &Thread,
    function: &Function,
    status: i32,
    out: &mut Out<'_>,
) -> Outcome<'static> {
    let declared = function.shape().result();
    finish(thread, function.label(), status, declared, out)
}

#[cold]
pub(crate) fn wrong_result(
    thread: &Thread,
    site: Site<'_>,
    given: u32,
    declared: u32,
) -> Fault<'static> {
    let [given, declared] = [given, declared].map(|tag| Subject::Text(noun(tag)));
    let callback = describe(thread, site);
    fail!(thread.message(), WrongResult, callback, given, declared)
}

/// The failure of a call whose result did not fit `out`.
#[cold]
pub(crate) fn too_large(thread: &Thread, name: &dyn Display, out: &Out<'_>) -> Fault<'static> {
    let [needed, capacity] =
        [out.used(), out.capacity()].map(|size| Subject::Number(size as usize));
    let fault = fail!(thread.message(), ResultTooLarge, name, needed, capacity);
    thread.message().set_needed(out.used());
    fault
}

/// Judges what a handler left, which is to be a result with the tag `declared`.
pub(crate) fn judge(
    thread: &Thread,
    site: Site<'_>,
    status: i32,
    declared: u32,
    out: &mut Out<'_>,
) -> Outcome<'static> {
    let given = out.tag();
    attend_to_descriptors(thread);
    if out.overflowed() && (status == 0 || status == ErrorKind::BufferTooSmall as i32) {
        Err(too_large(thread, &describe(thread, site), out))
    } else if status != 0 {
        Err(failure(thread, site, status))
    } else if declared == abi::NULL || is_scalar(declared) && given == abi::NULL {
        out.tag_scalar(declared);
        Ok(())
    } else if given == declared || declared == ANY {
        Ok(())
    } else {
        Err(wrong_result(thread, site, given, declared))
    }
}

/// Checks `args` for the callback at `site`, and copies them to `converted`.
#[inline(never)]
pub(crate) fn check<'c, 'v: 'c>(
    thread: &Thread,
    site: Site<'_>,
    signature: &Signature<'_>,
    args: &[Value<'v>],
    converted: &'c mut [Value<'v>; MAX_PARAMS],
) -> Outcome<'static, Checked<'c>> {
    let message = thread.message();
    let count = Subject::Number(args.len());
    let checked = Checked::new(signature, args, converted).map_err(|mismatch| match mismatch {
        Mismatch::Type {
            name,
            wanted,
            given,
        } => fault!(ArgumentType, name, wanted, given),
        Mismatch::Count => fail!(message, ArgumentCount, count, signature),
    });
    let with_handles = checked.and_then(|checked| {
        if let Some(part) = thread.parts().objects() {
            (part.check_handles)(thread, site.owner(), signature, args)?;
        }
        Ok(checked)
    });
    with_handles.map_err(|fault| message.within(&describe(thread, site), fault))
}

/// Like [`check`], and without reading the signature if the tags alone show that they fit.
pub(crate) fn check_for<'c, 'v: 'c>(
    thread: &Thread,
    function: &Function,
    args: &'c [Value<'v>],
    converted: &'c mut [Value<'v>; MAX_PARAMS],
) -> Outcome<'static, Checked<'c>> {
    if let Some(args) = Checked::by_shape(function.shape(), args) {
        return Ok(args);
    }
    let signature = lookup::signature(thread, function);
    check(thread, function.label(), &signature, args, converted)
}

/// Calls by name, with the usual case in the caller's own code.
#[inline(always)]
pub(crate) fn by_name_quickly<'a>(
    thread: &'a Thread,
    name: &'a str,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    let Some(function) = thread.functions().find_quickly(name) else {
        return by_name(thread, name, args, out);
    };
    let gate = thread.gate();
    let declared = function.shape().result();
    match gate.try_call(function, args, out) {
        Some(status)
            if status == gate.plain_status() && is_scalar(declared) && out.tag() == declared =>
        {
            Ok(())
        }
        Some(status) => finish_function(thread, function, status, out),
        None => with_checks(thread, function, args, out),
    }
}

#[inline(never)]
pub(crate) fn by_name<'a>(
    thread: &'a Thread,
    name: &'a str,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    call(thread, lookup::callee(thread, name)?, args, out)
}

#[inline(never)]
pub(crate) fn call<'a>(
    thread: &'a Thread,
    callee: Callee<'a>,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    match (callee, thread.parts().objects()) {
        (Callee::Function(function), _) => match thread.gate().try_call(function, args, out) {
            Some(status) => finish_function(thread, function, status, out),
            None => with_checks(thread, function, args, out),
        },
        (Callee::Method(method), Some(part)) => (part.call_method)(thread, method, args, out),
        // Only that part finds methods.
        (Callee::Method(_), None) => corrupt(),
    }
}

/// For arguments that need more than their tags compared, deferred and timed calls, and errors.
#[inline(never)]
fn with_checks<'a>(
    thread: &'a Thread,
    function: &'a Function,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    lookup::ready(thread, function.module())?;
    if let Some(part) = thread
        .parts()
        .deferred()
        .filter(|_| function.shape().is_deferred())
    {
        let name = function.label().name();
        return (part.wait)(thread, Callee::Function(function), name, args, out);
    }
    let mut converted = [Value::NULL; MAX_PARAMS];
    let args = check_for(thread, function, args, &mut converted)?;
    let status = timing::timed(thread, function.label(), &mut || {
        thread.gate().call(function, args, out)
    });
    finish_function(thread, function, status, out)
}

/// Runs a callback that is not in the function table, by its name and its index in the note.
#[inline(never)]
pub(crate) fn run(
    thread: &Thread,
    frame: &Frame,
    (name, callback): (&str, u16),
    args: Checked<'_>,
    declared: u32,
    out: &mut Out<'_>,
) -> Outcome<'static> {
    let site = Site::new(name, frame.module());
    let status = timing::timed(thread, site, &mut || {
        thread.gate().run(frame, (name, callback), args, out)
    });
    finish(thread, site, status, declared, out)
}

/// Runs a hook that takes and returns nothing, if it is among `records`.
#[inline(never)]
pub(crate) fn hook(
    thread: &Thread,
    frame: &Frame,
    records: Records<'_>,
    hook: Hook,
) -> Outcome<'static> {
    let Some(record) = records.hook(hook) else {
        return Ok(());
    };
    let hook = (record.text, record.callback);
    let out = &mut Out::new(&mut []);
    run(thread, frame, hook, Checked::NONE, abi::NULL, out)
}

/// Like [`hook`], for one of the module itself.
pub(crate) fn module_hook(thread: &Thread, module: &Module, which: Hook) -> Outcome<'static> {
    hook(
        thread,
        thread.context(module),
        module.note().records(),
        which,
    )
}

/// Runs a hook such as `shutdown`. A failure is only logged, and the message of an earlier failure stays.
#[inline(never)]
pub(crate) fn teardown_hook(thread: &Thread, frame: &Frame, records: Records<'_>, which: Hook) {
    thread.message().aside(&mut || {
        if let Err(fault) = hook(thread, frame, records, which) {
            report::log_failure(thread, frame.module(), fault);
        }
    });
}

/// An object as its module sees it.
pub(crate) fn raw_object(thread: &Thread, object: &Object) -> RawObject {
    let address = |values: &[Value<'_>]| {
        if values.is_empty() {
            core::ptr::null()
        } else {
            values.as_ptr().cast()
        }
    };
    let changed = thread
        .overlay()
        .with_values(Holder::new(object.module(), object.handle()), |values| {
            values.map(address)
        });
    RawObject {
        handle: object.handle(),
        state: object.state_address().cast(),
        settings: changed.unwrap_or_else(|| object.with_settings(address)),
        // A block of text ends in a NUL.
        name: if object.is_instance() {
            object.name().as_ptr().cast()
        } else {
            c"".as_ptr()
        },
    }
}

/// Runs `work` with a context in which the object is the current one.
pub(crate) fn in_object<T>(thread: &Thread, object: &Object, work: impl FnOnce(&Frame) -> T) -> T {
    let is_built = object.is(Phase::Live) || object.is(Phase::Dropped);
    thread
        .gate()
        .context(object.module())
        .for_object(&raw_object(thread, object), is_built, work)
}

/// Like [`in_object`], without a copy of its code for each caller.
pub(crate) fn with_object<'a>(
    thread: &Thread,
    object: &Object,
    work: &mut dyn FnMut(&Frame) -> Outcome<'a>,
) -> Outcome<'a> {
    in_object(thread, object, work)
}

/// Runs `work` with the context of a module or one of its objects, unless that has gone.
pub(crate) fn with_owner(thread: &Thread, owner: Owner, work: &mut dyn FnMut(&Frame)) {
    if owner.object() == 0 {
        work(thread.gate().context(owner.module()));
    } else if let Some(object) = thread.objects().named_by(owner.object()) {
        let _ = with_object(thread, object, &mut |frame| {
            work(frame);
            Ok(())
        });
    }
}

/// Whether a module or object has finished starting, and has not begun to end.
pub(crate) fn is_alive(thread: &Thread, owner: Owner) -> bool {
    let runs = thread
        .modules()
        .try_get(owner.module())
        .is_some_and(|module| thread.context(module).epoch() != 0);
    runs && (owner.object() == 0 || thread.objects().get(owner.object()).is_ok())
}
