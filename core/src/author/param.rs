//! What Rust functions may take.

use super::context::{Context, Setup, len};
use super::failure::{Failure, LEFT_OUT, Result, check};
use super::scope::{Class, Letter, Obj, Res, Resource, Scope};
use crate::declare::abi::{self, RawResult, RawValue};
use crate::declare::handle::Handle;
use crate::declare::value::{Item, Value};
use crate::error::ErrorKind;
use core::cell::Cell;

/// The arguments of one call, as they are taken one by one.
pub struct Inputs<'a, S> {
    pub(crate) context: &'a Context<S>,
    pub(crate) next: *const RawValue,
    pub(crate) left: u32,
    pub(crate) result: *mut RawResult,
    /// The function has returned, and its output is being written to the result.
    pub(crate) returned: &'a Cell<bool>,
}

impl<'a, S> Inputs<'a, S> {
    /// # Safety
    /// The host checked that there is a further argument, and that it is a scalar.
    #[inline(always)]
    unsafe fn bits(&mut self) -> i64 {
        // SAFETY: the caller's promise. The tag may be unset, so only the payload is read.
        unsafe { (*self.advance()).data.integer }
    }

    /// # Safety
    /// The host checked that there is a further argument, which is not a fixed scalar.
    #[inline(always)]
    unsafe fn value(&mut self) -> Value<'a> {
        // SAFETY: the caller's promise; the host keeps arguments alive during the call.
        unsafe { Value::from_raw(self.advance().read()) }
    }

    #[inline(always)]
    fn advance(&mut self) -> *const RawValue {
        let taken = self.next;
        (self.next, self.left) = (taken.wrapping_add(1), self.left.wrapping_sub(1));
        taken
    }
}

/// A parameter of a module's function.
///
/// | Rust | Letter |
/// | --- | --- |
/// | `i64`, and other integers up to `u64` with a range check; `f64`; `bool` | `l`; `d`; `b` |
/// | `&[u8]`, and `&str` with a UTF-8 check | `s` |
/// | `&[Item]` | `a` |
/// | [`Handle`]; [`Obj`]; [`Res`] | `o`; `O`; `r` |
/// | [`Value`] | `z` |
/// | `Option<T>` | that of `T`, optional |
/// | `&Context<_>`, and `&self` in a method | none: the caller does not pass it |
/// | [`Call`] | `*`, in a generic override |
///
/// # Safety
/// Not for implementing: the letter must match what is read.
pub unsafe trait Parameter<'a, S>: Sized {
    #[doc(hidden)]
    const LETTER: Letter;
    #[doc(hidden)]
    const OPTIONAL: bool = false;
    /// # Safety
    /// The host checked the next argument against `LETTER`.
    #[doc(hidden)]
    unsafe fn take(inputs: &mut Inputs<'a, S>) -> Result<Self>;
}

/// The call that a generic override stands over.
pub struct Call<'a> {
    setup: &'a Setup<()>,
    args: &'a [Value<'a>],
    result: *mut RawResult,
    returned: &'a Cell<bool>,
}

/// The result of [`Call::forward`]. Returning it passes it on without a copy.
pub struct Reply<'a>(Value<'a>);

impl<'a> core::ops::Deref for Reply<'a> {
    type Target = Value<'a>;

    fn deref(&self) -> &Value<'a> {
        &self.0
    }
}

impl<'a> Call<'a> {
    /// `module.function`.
    pub fn name(&self) -> &'a str {
        self.setup.query_text(abi::QUERY_FUNCTION)
    }

    /// The arguments.
    pub fn args(&self) -> &'a [Value<'a>] {
        self.args
    }

    /// Calls the function beneath with the same arguments, and with the caller's buffer.
    pub fn forward(self) -> Result<Reply<'a>> {
        if self.returned.get() {
            return Err("forward the call before the override returns".into());
        }
        let next = self.setup.host().overrides.ok_or(LEFT_OUT)?.call_next;
        // SAFETY: an override's result has every field set, and nothing else uses it until the
        // function returns. Later writes go after what this call leaves in the buffer.
        unsafe {
            check(next(
                self.setup.raw,
                self.args.as_ptr().cast(),
                len(self.args),
                self.result,
            ))?;
            Ok(Reply(Value::from_raw((*self.result).value)))
        }
    }
}

const NOT_UTF8: Failure = Failure::new(ErrorKind::Arguments as i32, "text is not UTF-8");

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty, $letter:expr, |$inputs:ident| $take:expr;)*) => {$(
        // SAFETY: each line below reads its argument as its letter says.
        unsafe impl<'a, S: Scope, $($generics)*> Parameter<'a, S> for $type {
            const LETTER: Letter = $letter;

            #[inline(always)]
            #[allow(unused_unsafe)]
            unsafe fn take($inputs: &mut Inputs<'a, S>) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { $take }
            }
        }
    )*};
    ($($type:ty),*) => {
        parameters! { $([] $type, ("l", ""), |inputs| inputs.bits().try_into().map_err(|_| {
            Failure::new(ErrorKind::Arguments as i32, concat!("an integer is out of range for ", stringify!($type)))
        });)* }
    };
}

parameters!(i32, u32, i16, u16, i8, u8, u64, usize);
parameters! {
    [] i64, ("l", ""), |inputs| Ok(inputs.bits());
    [] f64, ("d", ""), |inputs| Ok(f64::from_bits(inputs.bits() as u64));
    [] bool, ("b", ""), |inputs| Ok(inputs.bits() != 0);
    [] &'a [u8], ("s", ""), |inputs| Ok(inputs.value().as_bytes().unwrap_or_default());
    [] &'a str, ("s", ""), |inputs| inputs.value().as_str().ok_or(NOT_UTF8);
    [] &'a [Item<'a>], ("a", ""), |inputs| Ok(inputs.value().as_array().unwrap_or_default());
    [] Value<'a>, ("z", ""), |inputs| Ok(inputs.value());
    [] Handle, ("o", ""), |inputs| Ok(Handle::lenient(inputs.bits() as u64));
    [] &'a Context<S>, ("", ""), |inputs| Ok(inputs.context);
    [T: Class<Module = S::Module>] Obj<'a, T>, ("O", T::NAME), |inputs| {
        let handle = Handle::lenient(inputs.bits() as u64);
        Ok(Obj { handle, state: inputs.context.access(handle)? })
    };
    [T: Resource<Module = S::Module>] Res<'a, T>, ("r", T::NAME), |inputs| {
        let handle = Handle::lenient(inputs.bits() as u64);
        Ok(Res { handle, state: inputs.context.access(handle)? })
    };
    [] Call<'a>, ("*", ""), |inputs| Ok(Call {
        setup: &*core::ptr::from_ref(&inputs.context.0).cast(),
        args: Value::from_raw_parts(inputs.next, inputs.left),
        result: inputs.result,
        returned: inputs.returned,
    });
}

// SAFETY: reads no argument.
unsafe impl<'a, S: Class> Parameter<'a, S> for &'a S {
    const LETTER: Letter = ("", "");

    unsafe fn take(inputs: &mut Inputs<'a, S>) -> Result<Self> {
        Ok(inputs.context.this())
    }
}

// SAFETY: reads as `T` does, and only if an argument is left.
unsafe impl<'a, S, T: Parameter<'a, S>> Parameter<'a, S> for Option<T> {
    const LETTER: Letter = T::LETTER;
    const OPTIONAL: bool = true;

    #[inline(always)]
    unsafe fn take(inputs: &mut Inputs<'a, S>) -> Result<Self> {
        if inputs.left == 0 {
            Ok(None)
        } else {
            // SAFETY: the caller's promise.
            unsafe { T::take(inputs) }.map(Some)
        }
    }
}
