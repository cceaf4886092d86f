//! What Rust functions may take.

use super::context::{Context, Setup, len};
use super::convert::{FromValue, for_tuples};
use super::failure::{Failure, Result, check};
use super::layout::bare;
use super::scope::{Class, Obj, Res, Resource, Scope, TypeLetter};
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
    /// The name of the parameter that is being taken.
    pub(crate) name: &'static str,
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

    /// # Safety
    /// As for `value`.
    pub(super) unsafe fn convert<T: FromValue<'a>>(&mut self) -> Result<T> {
        // `FromValue` is a safe trait, so its letter is not taken on trust.
        const {
            assert!(
                matches!(T::LETTER.0.as_bytes(), b"s" | b"a" | b"z" | b"h")
                    && T::LETTER.1.is_empty()
            )
        };
        // SAFETY: the caller's promise.
        T::from_value(unsafe { self.value() })
            .map_err(|error| self.context.fail_with(&error.within(&bare(self.name))))
    }

    #[inline(always)]
    pub(super) fn named(&mut self, name: Option<&&'static str>) -> &mut Self {
        self.name = name.unwrap_or(&"");
        self
    }

    #[inline(always)]
    fn refuse(&self, cause: &str) -> Failure {
        refuse(self.context.erased(), self.name, cause)
    }

    #[inline(always)]
    fn advance(&mut self) -> *const RawValue {
        let taken = self.next;
        (self.next, self.left) = (taken.wrapping_add(1), self.left.wrapping_sub(1));
        taken
    }
}

/// Fails with `name: cause`, and links no formatting for that.
#[cold]
fn refuse(setup: Setup<()>, name: &str, cause: &str) -> Failure {
    let mut text = heapless::String::<128, u8>::new();
    for part in [bare(name), ": ", cause] {
        let _ = text.push_str(part);
    }
    Failure::of_host(setup.set_error(ErrorKind::Arguments as i32, &text))
}

/// A parameter of a module's function.
///
/// | Rust | Letter |
/// | --- | --- |
/// | every integer type, with a range check; `f64` and `f32`; `bool` | `l`; `d`; `b` |
/// | `&[u8]` and `Vec<u8>`; `&str` and `String`, with a UTF-8 check | `s` |
/// | `&[Item]`; a tuple, `Vec`, `BTreeMap` or `HashMap` of [`FromValue`] types | `a` |
/// | [`Handle`]; [`Obj`]; [`Res`] | `o`; `O`; `r` |
/// | `OwnedFd`, which is a duplicate; [`Descriptor`](crate::Descriptor) | `h` |
/// | [`Value`], `Serde<T>` | `z` |
/// | `Option<T>` | that of `T`, optional |
/// | `&Context<_>`, and `&self` in a method | none: the caller does not pass it |
/// | [`Call`] | `*`, in a generic override |
///
/// The types that own memory need the feature `alloc`, `std` or `serde`.
///
/// # Safety
/// Not for implementing: the letter must match what is read.
pub unsafe trait Parameter<'a, S>: Sized {
    #[doc(hidden)]
    const LETTER: TypeLetter;
    #[doc(hidden)]
    const OPTIONAL: bool = false;
    /// # Safety
    /// The host checked the next argument against `LETTER`.
    #[doc(hidden)]
    unsafe fn take(inputs: &mut Inputs<'a, S>) -> Result<Self>;
}

/// The call that a generic override has intercepted.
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
    ///
    /// # Errors
    /// `Failed` if the override has returned already. Otherwise as for `Setup::call_next`.
    pub fn forward(self) -> Result<Reply<'a>> {
        if self.returned.get() {
            return Err("forward the call before the override returns".into());
        }
        let next = self.setup.overrides()?.call_next;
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

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty, $letter:expr, |$inputs:ident| $take:expr;)*) => {$(
        // SAFETY: each line below reads its argument as its letter says.
        unsafe impl<'a, S: Scope, $($generics)*> Parameter<'a, S> for $type {
            const LETTER: TypeLetter = $letter;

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
            inputs.refuse(concat!("an integer is out of range for ", stringify!($type)))
        });)* }
    };
}

parameters!(i8, u8, i16, u16, i32, u32, u64, i128, u128, isize, usize);
parameters! {
    [] i64, ("l", ""), |inputs| Ok(inputs.bits());
    [] f64, ("d", ""), |inputs| Ok(f64::from_bits(inputs.bits() as u64));
    [] f32, ("d", ""), |inputs| Ok(f64::from_bits(inputs.bits() as u64) as f32);
    [] bool, ("b", ""), |inputs| Ok(inputs.bits() != 0);
    [] &'a [u8], ("s", ""), |inputs| Ok(inputs.value().as_bytes().unwrap_or_default());
    [] &'a str, ("s", ""), |inputs| inputs.value().as_str().ok_or_else(|| inputs.refuse("text is not UTF-8"));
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

/// Makes parameters of [`FromValue`] types whose letter is not that of a fixed scalar.
macro_rules! converted {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        // SAFETY: the host sets the tag of such an argument, and `from_value` looks at it.
        unsafe impl<'a, S: $crate::Scope, $($generics)*> $crate::Parameter<'a, S> for $type {
            const LETTER: TypeLetter = <Self as FromValue<'a>>::LETTER;

            unsafe fn take(inputs: &mut $crate::__private::Inputs<'a, S>) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { inputs.convert() }
            }
        }

        // SAFETY: as above, and the host keeps the arguments of a deferred call until it is over.
        unsafe impl<'a, S: $crate::Scope, $($generics)*> $crate::TaskParameter<'a, S> for $type {
            const LETTER: TypeLetter = <Self as FromValue<'a>>::LETTER;

            unsafe fn keep(inputs: &mut $crate::__private::Inputs<'a, S>, _: &'a $crate::Task<S>) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { inputs.convert() }
            }
        }
    )*};
}
#[cfg(any(feature = "alloc", target_os = "linux"))]
pub(super) use converted;

macro_rules! tuple {
    ($($name:ident $at:tt)*) => { converted!([$($name: FromValue<'a>),*] ($($name,)*)); };
}

for_tuples!(tuple);

// SAFETY: reads no argument.
unsafe impl<'a, S: Class> Parameter<'a, S> for &'a S {
    const LETTER: TypeLetter = ("", "");

    unsafe fn take(inputs: &mut Inputs<'a, S>) -> Result<Self> {
        Ok(inputs.context.this())
    }
}

// SAFETY: reads as `T` does, and only if an argument is left.
unsafe impl<'a, S, T: Parameter<'a, S>> Parameter<'a, S> for Option<T> {
    const LETTER: TypeLetter = T::LETTER;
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
