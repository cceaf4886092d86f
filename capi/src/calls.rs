//! Calls, requests and objects.

use crate::foreign::text;
use crate::host::Host;
use core::ffi::{c_char, c_void};
use core::time::Duration;
use modreg::__private::{ForeignRecipient, OutcomeFunction, RawBound, Subject, lie_in};
use modreg::abi::{FOR_REQUEST, RawItem, RawResult, RawValue};
use modreg::{Error, Function, Handle, Item, Lifetime, MAX_PARAMS, Ticket, Type, Value, error};

/// Runs `work` over what is left of a result's buffer, and stores its value there.
///
/// # Safety
/// `result` is null, or is as `modreg_result_in` made it.
pub(crate) unsafe fn fill(
    result: *mut RawResult,
    work: &mut dyn for<'b> FnMut(&'b mut [u8]) -> Result<Value<'b>, Error>,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(result) = result.as_mut() else {
            return work(&mut []).map(drop);
        };
        let buffer = if result.buffer.is_null() {
            &mut []
        } else {
            core::slice::from_raw_parts_mut(result.buffer, result.capacity as usize)
        };
        result.used = 0;
        work(buffer)
            .map(|value| result.value = value.raw())
            .inspect_err(|error| result.used = error.needed() as u32)
    }
}

/// Like [`fill`], for a call. The buffer is refused if it holds the name or an argument, unless the
/// result has no use for it.
///
/// # Safety
/// As for [`fill`].
unsafe fn fill_apart(
    result: *mut RawResult,
    (name, args): (&str, &[Value<'_>]),
    needs_buffer: &dyn Fn() -> bool,
    work: &mut dyn for<'b> FnMut(&'b mut [u8]) -> Result<Value<'b>, Error>,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let Some(given) = (unsafe { result.as_ref() }) else {
        return work(&mut []).map(drop);
    };
    let buffer = given.buffer.addr()..given.buffer.addr().saturating_add(given.capacity as usize);
    if lie_in(args, &buffer) || lie_in(&[name.into()], &buffer) {
        let value = if needs_buffer() {
            Err(RawBound::overlap())
        } else {
            work(&mut [])
        }?;
        // SAFETY: the caller's promise.
        unsafe { ((*result).value, (*result).used) = (value.raw(), 0) };
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { fill(result, work) }
}

fn handle(bits: u64) -> Result<Handle, Error> {
    Handle::from_bits(bits).ok_or_else(|| error!(Stale, "zero is not a handle"))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_call(
    host: &Host,
    name: *const c_char,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the header's contract.
    host.session(&mut |session| unsafe {
        let (name, args) = (text(name)?, Value::from_raw_parts(args, count));
        let needs_buffer = || {
            session
                .signature(name)
                .is_ok_and(|signature| signature.result().needs_buffer())
        };
        fill_apart(result, (name, args), &needs_buffer, &mut |buffer| {
            session.call(name, args, buffer)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_call_method(
    host: &Host,
    object: u64,
    name: *const c_char,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the header's contract.
    host.session(&mut |session| unsafe {
        let (object, name, args) = (
            handle(object)?,
            text(name)?,
            Value::from_raw_parts(args, count),
        );
        let needs_buffer = || {
            session
                .method_signature(object, name)
                .is_ok_and(|signature| signature.result().needs_buffer())
        };
        fill_apart(result, (name, args), &needs_buffer, &mut |buffer| {
            session.call_method(object, name, args, buffer)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_start_call(
    host: &Host,
    name: *const c_char,
    args: *const RawValue,
    count: u32,
    timeout: u64,
    recipient: OutcomeFunction,
    data: *mut c_void,
    ticket: *mut u64,
) -> i32 {
    // SAFETY: the header's contract.
    unsafe { modreg_start_found_(host, 0, name, args, count, timeout, recipient, data, ticket) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_start_method(
    host: &Host,
    object: u64,
    name: *const c_char,
    args: *const RawValue,
    count: u32,
    timeout: u64,
    recipient: OutcomeFunction,
    data: *mut c_void,
    ticket: *mut u64,
) -> i32 {
    if let Err(error) = handle(object) {
        return host.status(Err(error));
    }
    // SAFETY: the header's contract.
    unsafe {
        modreg_start_found_(
            host, object, name, args, count, timeout, recipient, data, ticket,
        )
    }
}

/// For `modreg_caller.h`. With an object, `name` is a method's and there is no token.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_find_(
    host: &Host,
    object: u64,
    name: *const c_char,
    token: *mut u64,
    signature: *mut RawValue,
) -> i32 {
    // SAFETY: the header's contract. It reads the signature before it uses the registry again.
    host.session(&mut |session| unsafe {
        let name = text(name)?;
        let found = match Handle::from_bits(object) {
            Some(object) => session.method_signature(object, name)?,
            None => {
                token.write(session.function(name)?.bits());
                session.signature(name)?
            }
        };
        signature.write(Value::from(found.without_name()).raw());
        Ok(())
    })
}

/// For `modreg_caller.h`: calls the method `name` of an object, or else the function of `token`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_call_found_(
    host: &Host,
    object: u64,
    name: *const c_char,
    token: u64,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the header's contract. It passes a buffer only for a result that needs one.
    unsafe {
        if object != 0 {
            return modreg_call_method(host, object, name, args, count, result);
        }
        let args = Value::from_raw_parts(args, count);
        host.session(&mut |session| {
            fill_apart(result, ("", args), &|| true, &mut |buffer| {
                session.call_function(Function::from_bits(token), args, buffer)
            })
        })
    }
}

/// For `modreg_caller.h`: starts the method `name` of an object or, with zero, that function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_start_found_(
    host: &Host,
    object: u64,
    name: *const c_char,
    args: *const RawValue,
    count: u32,
    timeout: u64,
    recipient: OutcomeFunction,
    data: *mut c_void,
    ticket: *mut u64,
) -> i32 {
    let timeout = (timeout != 0).then(|| Duration::from_micros(timeout));
    // SAFETY: the header's contract.
    host.session(&mut |session| unsafe {
        let target = (Handle::from_bits(object), text(name)?);
        let args = Value::from_raw_parts(args, count);
        let recipient = ForeignRecipient::new(recipient, data);
        let made = session.start_foreign(target, args, timeout, recipient)?;
        if !ticket.is_null() {
            ticket.write(made.bits());
        }
        Ok(())
    })
}

/// For `modreg_caller.h`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_refuse_(host: &Host, message: *const c_char) -> i32 {
    // SAFETY: the header's contract.
    let message = unsafe { text(message) };
    host.status(message.and_then(|message| Err(error!(Arguments, "{}", Subject::Text(message)))))
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_cancel_call(host: &Host, ticket: u64) -> i32 {
    host.session(&mut |session| {
        session.cancel_call(Ticket::from_bits(ticket));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_begin_request(host: &Host) -> i32 {
    host.session(&mut |session| session.begin_request())
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_end_request(host: &Host) -> i32 {
    host.session(&mut |session| session.end_request())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_set_for_request(
    host: &Host,
    key: *const c_char,
    value: *const c_char,
) -> i32 {
    // SAFETY: the header's contract.
    host.session(&mut |session| unsafe { session.set_for_request(text(key)?, text(value)?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_new(
    host: &Host,
    class: *const c_char,
    settings: *const RawItem,
    count: u32,
    flags: u32,
    made: *mut u64,
) -> i32 {
    let lifetime = if flags & FOR_REQUEST != 0 {
        Lifetime::Request
    } else {
        Lifetime::Lasting
    };
    // SAFETY: the header's contract, and `Item` has the layout of `RawItem`.
    unsafe {
        let settings: &[Item<'_>] = if count == 0 {
            &[]
        } else {
            core::slice::from_raw_parts(settings.cast(), count as usize)
        };
        match host
            .main()
            .is_ok_and(|(registry, _)| registry.try_borrow_mut().is_ok())
        {
            true => host.change(&mut |registry, _| {
                registry
                    .load_class(text(class)?, settings, lifetime)
                    .map(|object| made.write(object.bits()))
            }),
            false => host.session(&mut |session| {
                session
                    .create(text(class)?, settings, lifetime)
                    .map(|object| made.write(object.bits()))
            }),
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_instance(host: &Host, name: *const c_char, found: *mut u64) -> i32 {
    // SAFETY: the header's contract.
    host.look(&mut |registry| unsafe {
        registry
            .instance(text(name)?)
            .map(|object| found.write(object.bits()))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_release(host: &Host, object: u64) -> i32 {
    host.session(&mut |session| session.release(handle(object)?))
}

#[repr(C)]
pub struct Bound {
    raw: RawBound,
    current_epoch: *const u32,
    host: *const Host,
}

fn letter(letter: u8) -> Result<Type<'static>, Error> {
    Ok(match letter {
        0 => Type::None,
        b'l' => Type::Int,
        b'd' => Type::Double,
        b'b' => Type::Bool,
        b's' => Type::Text,
        b'a' => Type::Array,
        b'z' => Type::Any,
        _ => {
            return Err(error!(
                Arguments,
                "the letters of a bound call are l, d, b, s, a and z"
            ));
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_bind(
    host: &Host,
    name: *const c_char,
    letters: *const c_char,
    result: c_char,
    bound: *mut Bound,
) -> i32 {
    // SAFETY: the header's contract, by which the handle is not used after `modreg_destroy`.
    host.session(&mut |session| unsafe {
        let types: heapless::Vec<_, { MAX_PARAMS + 1 }> = text(letters)?
            .bytes()
            .take(MAX_PARAMS + 1)
            .map(letter)
            .collect::<Result<_, _>>()?;
        let result = letter(result.to_ne_bytes()[0])?;
        let raw = RawBound::new(session, text(name)?, &types, Some(result))?;
        bound.write(Bound {
            raw,
            current_epoch: raw.epoch(),
            host,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_invoke_into(
    bound: &Bound,
    args: *const RawValue,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the header's contract.
    unsafe {
        let (host, values) = (&*bound.host, Value::from_raw_parts(args, bound.raw.count()));
        let call = |()| {
            fill_apart(
                result,
                ("", values),
                &|| bound.raw.needs_buffer(),
                &mut |buffer| bound.raw.call_into(args, buffer),
            )
        };
        host.status(host.check_thread().and_then(call))
    }
}

/// The status that no handler gives means that the handle is stale.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_conclude_(bound: Bound, status: i32) -> i32 {
    // SAFETY: a handle is not used after `modreg_destroy`.
    unsafe { &*bound.host }.status(if status == i32::MIN {
        Err(RawBound::stale())
    } else {
        bound.raw.conclude(status)
    })
}
