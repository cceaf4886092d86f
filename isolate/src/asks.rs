//! Serving what a runner asks for, within its rules.

use crate::rules::Rules;
use crate::values::Writer;
use crate::wire::{Ask, Outcome, Service};
use modreg::__proxy::{Ear, Guest, ObjectView, Target};
use modreg::text::cut;
use modreg::{Error, ErrorKind, Lifetime, Value, abi, error};
use modreg_dynload::keys::isolate;

/// What a service gives.
#[derive(Clone, Copy)]
pub(crate) enum Served<'a> {
    Value(Value<'a>),
    Number(u64),
    /// One of the module's own.
    Object(u64),
    /// A topic and a value.
    Fetched(Option<[Value<'a>; 2]>),
}

const NOTHING: Served<'static> = Served::Value(Value::NULL);

/// Its handle, which is zero for none, and then its state's size and alignment, its name and its settings.
pub(crate) fn write_object(guest: Guest<'_>, handle: u64, to: &mut Writer<'_>) {
    guest.with_object(handle, |view| match view {
        Some(ObjectView {
            handle,
            state,
            name,
            settings,
        }) => {
            _ = to
                .number(handle)
                .pair(state)
                .text(name.as_bytes())
                .packed(settings)
        }
        None => _ = to.number(0),
    });
}

pub(crate) fn write_reply(
    guest: Guest<'_>,
    served: &Result<Served<'_>, Error>,
    to: &mut Writer<'_>,
) {
    match *served {
        Err(ref error) => Outcome::failure(error).write(to),
        Ok(Served::Value(value)) => Outcome::of(value).write(to),
        Ok(Served::Number(number)) => Outcome::of((number as i64).into()).write(to),
        Ok(Served::Object(handle)) => {
            Outcome::NOTHING.write(to);
            write_object(guest, handle, to);
        }
        Ok(Served::Fetched(None)) => Outcome {
            status: ErrorKind::Waiting as i32,
            ..Outcome::NOTHING
        }
        .write(to),
        Ok(Served::Fetched(Some([topic, value]))) => {
            Outcome::of(value).write(to);
            to.value(topic);
        }
    }
}

/// Makes an object. With `outlasts_request`, the request of the call that asks has ended already.
fn make(
    rules: Rules<'_>,
    flags: u64,
    outlasts_request: bool,
    build: &dyn Fn(Lifetime) -> Result<u64, Error>,
) -> Result<u64, Error> {
    match (flags & u64::from(abi::FOR_REQUEST) != 0, outlasts_request) {
        (false, _) => build(Lifetime::Lasting),
        (true, false) => build(Lifetime::Request),
        (true, true) => {
            let handle = build(Lifetime::Lasting)?;
            let kept = rules.loans.for_call.borrow_mut().push(handle);
            kept.map(|()| handle).map_err(|_| {
                let _ = rules.guest.release(handle);
                error!(
                    Full,
                    "one call of an isolated add-on makes at most 256 objects for its request"
                )
            })
        }
    }
}

pub(crate) fn serve<'a>(
    rules: Rules<'a>,
    ask: &Ask<'a>,
    outlasts_request: bool,
    buffer: &'a mut [u8],
) -> Result<Served<'a>, Error> {
    let (guest, [first, second]) = (rules.guest, ask.numbers);
    if ask.service == Service::Log {
        guest.log(first as u32, ask.name);
        return Ok(NOTHING);
    }
    let name =
        core::str::from_utf8(ask.name).map_err(|_| error!(NotFound, "a name is not UTF-8"))?;
    let (value, handle) = (ask.args.first().copied().unwrap_or(Value::NULL), || {
        rules.translate(first)
    });
    let room = buffer.len().min(second.try_into().unwrap_or(usize::MAX));
    let buffer = &mut buffer[..room];
    if matches!(
        ask.service,
        Service::Start
            | Service::Create
            | Service::Resource
            | Service::Timer
            | Service::Subscribe
            | Service::Inbox
            | Service::Spawn
    ) {
        rules.may_take_more()?;
        // What it made would be its module's, and nothing would end it.
        if ask.object != guest.object()
            && !matches!(ask.service, Service::Create | Service::Resource)
        {
            return Err(error!(Stale, "the object that asks has been released"));
        }
    }
    let call = |target, buffer| {
        guest
            .call(rules.find(target)?, &ask.args, buffer)
            .map(Served::Value)
    };
    match ask.service {
        Service::Log => Ok(NOTHING),
        Service::Query if first == abi::QUERY_SIGNATURE.into() => rules
            .find(Target::Bound(second))
            .and_then(|_| guest.signature(second))
            .map(Served::Value),
        Service::Query => guest.query(first as u32).map(Served::Value),
        Service::Call => call(Target::Named(name), buffer),
        Service::CallBound => call(Target::Bound(first), buffer),
        Service::CallMethod => call(Target::Method(handle(), name), buffer),
        Service::Bind => rules
            .find(Target::Named(name))
            .and_then(|_| guest.bind(name))
            .map(Served::Number),
        Service::Start => {
            let target = if first == 0 {
                Target::Named(name)
            } else {
                Target::Method(handle(), name)
            };
            guest
                .start(
                    rules.find(target)?,
                    &ask.args,
                    Some(second).filter(|&timeout| timeout != 0),
                )
                .map(Served::Number)
        }
        Service::Create => {
            if let (module, class) = cut(name, b'.')
                && !class.is_empty()
            {
                rules.may_call(module, name)?;
            }
            make(rules, first, outlasts_request, &|lifetime| {
                guest.create(name, value.as_array().unwrap_or(&[]), lifetime)
            })
            .map(Served::Number)
        }
        Service::Resource => make(rules, first, outlasts_request, &|lifetime| {
            guest.resource(name, lifetime)
        })
        .map(Served::Object),
        Service::Instance => rules.instance(name).map(Served::Number),
        Service::Access => guest.access(handle(), name).map(Served::Object),
        Service::Release => guest.release(handle()).map(|()| NOTHING),
        Service::Timer => guest
            .timer(Ear::Listener, first, second)
            .map(Served::Number),
        Service::Subscribe => rules
            .may_use_topic(&isolate::SUBSCRIBE, name)
            .and_then(|()| guest.subscribe(name))
            .map(Served::Number),
        Service::Inbox => rules
            .may_use_topic(&isolate::SUBSCRIBE, name)
            .and_then(|()| guest.inbox(name))
            .map(Served::Number),
        Service::Cancel => {
            guest.cancel(first);
            Ok(NOTHING)
        }
        Service::Emit => rules
            .may_use_topic(&isolate::EMIT, name)
            .and_then(|()| guest.emit(name, value))
            .map(|()| NOTHING),
        Service::Spawn => guest.spawn().map(Served::Number),
        Service::Expect => guest
            .expect(first, value.as_bool() == Some(true), second != 0)
            .map(|()| NOTHING),
        Service::Fetch => guest.fetch(first, buffer).map(Served::Fetched),
    }
}
