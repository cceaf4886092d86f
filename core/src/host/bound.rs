//! Bound calls: looked up and checked once, then made at about the cost of a function pointer.
//!
//! Unsafe: enters a handler with arguments whose tags, and a result whose buffer, may be unset.
#![allow(unsafe_code)]

use super::session::Session;
use crate::declare::abi::{self, RawResult, RawValue};
use crate::declare::out::Out;
use crate::declare::signature::{Type, needs_buffer};
use crate::declare::value::{Item, Value};
use crate::engine::run::callee::Callee;
use crate::engine::run::gate::Frame;
use crate::engine::run::lookup;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, services};
use crate::engine::tables::functions::Function;
use crate::error::Error;
use crate::fault::{Subject, fail, fault};
use crate::memory::erased::Erased;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

mod sealed {
    pub trait Sealed {}
}

/// A type that a bound call can pass. Handles need a check on each call, so they go through
/// [`Session::function`].
pub trait Argument: sealed::Sealed {
    #[doc(hidden)]
    const TYPE: Type<'static>;
    #[doc(hidden)]
    fn put(self, place: &mut MaybeUninit<RawValue>);
}

/// A tuple of [`Argument`]s.
pub trait Arguments: sealed::Sealed {
    #[doc(hidden)]
    const TYPES: &'static [Type<'static>];
    #[doc(hidden)]
    fn with<T>(self, call: impl FnOnce(*const RawValue) -> T) -> T;
}

/// The result of a bound call: `()`, `i64`, `f64` or `bool`; or [`Value`] for any other.
pub trait Returned: sealed::Sealed {
    #[doc(hidden)]
    const TYPE: Option<Type<'static>>;
}

macro_rules! scalars {
    ($($type:ty, $kind:ident, $bits:ident => $read:expr;)*) => {$(
        impl Returned for $type {
            const TYPE: Option<Type<'static>> = Some(Type::$kind);
        }

        impl<A: Arguments> Bound<'_, A, $type> {
            /// Makes the call.
            ///
            /// # Errors
            /// `Stale` if the module has stopped since the function was bound, or the function's
            /// own failure.
            #[inline(always)]
            pub fn call(&self, args: A) -> Result<$type, Error> {
                let mut result = MaybeUninit::<RawResult>::uninit();
                self.raw.check()?;
                // SAFETY: `bind` checked these types, and the result is a scalar.
                let status = args.with(|args| unsafe { self.raw.enter(args, A::TYPES.len() as u32, result.as_mut_ptr()) });
                if status != self.raw.thread.gate().plain_status() {
                    self.raw.conclude(status)?;
                }
                // SAFETY: a handler that succeeds has written the payload of a result that it declares.
                let $bits = || unsafe { (*result.as_ptr()).value.data.integer };
                Ok($read)
            }
        }
    )*};
}

scalars! {
    (), None, _bits => ();
    i64, Int, bits => bits();
    f64, Double, bits => f64::from_bits(bits() as u64);
    bool, Bool, bits => bits() != 0;
}

impl Returned for Value<'_> {
    const TYPE: Option<Type<'static>> = None;
}

macro_rules! arguments {
    ($($type:ty: $kind:ident),*) => {$(
        impl sealed::Sealed for $type {}

        impl Argument for $type {
            const TYPE: Type<'static> = Type::$kind;

            #[inline(always)]
            fn put(self, place: &mut MaybeUninit<RawValue>) {
                let raw = Value::from(self).raw();
                if matches!(Type::$kind, Type::Int | Type::Double | Type::Bool) {
                    // SAFETY: `place` is valid for writes. No handler reads the tag of a fixed scalar.
                    unsafe { (&raw mut (*place.as_mut_ptr()).data).write(raw.data) }
                } else {
                    place.write(raw);
                }
            }
        }
    )*};
}

arguments!(i64: Int, f64: Double, bool: Bool, &str: Text, &[u8]: Text, &[Item<'_>]: Array, Value<'_>: Any);
#[cfg(target_os = "linux")]
arguments!(crate::declare::descriptor::Descriptor<'_>: Descriptor);
#[cfg(all(feature = "std", target_os = "linux"))]
arguments!(std::os::fd::BorrowedFd<'_>: Descriptor);

macro_rules! tuples {
    ($(($($name:ident $at:tt)*))*) => {$(
        impl<$($name: Argument),*> sealed::Sealed for ($($name,)*) {}

        impl<$($name: Argument),*> Arguments for ($($name,)*) {
            const TYPES: &'static [Type<'static>] = &[$($name::TYPE),*];

            #[inline(always)]
            #[allow(unused_mut)]
            fn with<T>(self, call: impl FnOnce(*const RawValue) -> T) -> T {
                let mut args = [MaybeUninit::<RawValue>::uninit(); <[u8]>::len(&[$($at),*])];
                $(self.$at.put(&mut args[$at]);)*
                call(args.as_ptr().cast())
            }
        }
    )*};
}

tuples! {
    () (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6) (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
}

/// An untyped bound call, laid out as `modreg_bound` in `modreg_host.h`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawBound {
    function: Erased<Function>,
    frame: Erased<Frame>,
    thread: Erased<Thread>,
    epoch: u32,
    count: u32,
}

impl RawBound {
    /// Binds `name` for arguments of `types`, and a result of `result` or, with `None`, of any type.
    ///
    /// # Safety
    /// The result must not be used once the session's storage is gone.
    pub unsafe fn new(
        session: &Session<'_>,
        name: &str,
        types: &[Type<'_>],
        result: Option<Type<'_>>,
    ) -> Result<Self, Error> {
        let thread = session.thread();
        let Callee::Function(function) = session.at_edge(lookup::callee(thread, name))? else {
            return Err(fault!(BoundMethod, name).into());
        };
        let frame = &**lookup::ready(thread, function.module())?;
        let signature = lookup::signature(thread, function);
        if signature.is_deferred() {
            return Err(fault!(BoundDeferred, name).into());
        }
        let fits = function.shape().takes(types.len())
            && signature
                .params()
                .zip(types)
                .all(|(param, kind)| param.kind == *kind && !kind.is_handle())
            && result.is_none_or(|result| result == signature.result());
        if !fits {
            return session.at_edge(Err(fail!(
                thread.message(),
                BoundTypes,
                Subject::Text(name),
                signature
            )));
        }
        // SAFETY: both are rows in the storage, which the caller vouches for.
        let (function, frame) = unsafe { (Erased::new(function), Erased::new(frame)) };
        Ok(Self {
            function,
            frame,
            thread: session.erased(),
            epoch: frame.epoch(),
            count: types.len() as u32,
        })
    }

    /// Where the module's epoch is kept. The call is good while that equals the bound one.
    pub fn epoch(&self) -> *const u32 {
        self.frame.epoch_address()
    }

    /// How many arguments it was bound with.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether the result may be written to the caller's buffer.
    pub fn needs_buffer(&self) -> bool {
        needs_buffer(self.function.shape().result())
    }

    /// What is left to do when a call failed, or dropped an object.
    #[cold]
    #[inline(never)]
    pub fn conclude(self, status: i32) -> Result<(), Error> {
        self.finish(status, abi::NULL, &mut Out::new(&mut []))
    }

    fn finish(self, status: i32, declared: u32, out: &mut Out<'_>) -> Result<(), Error> {
        call::finish(&self.thread, self.function.label(), status, declared, out)
            .map_err(|fault| self.thread.message().explain(fault))
    }

    /// # Safety
    /// `check` has just passed, `args` are of the bound types, and `result` has a buffer unless the
    /// function's is a scalar.
    #[inline(always)]
    unsafe fn enter(self, args: *const RawValue, count: u32, result: *mut RawResult) -> i32 {
        // SAFETY: the caller's promise.
        unsafe {
            self.thread
                .gate()
                .call_bound(&self.function, &self.frame, (args, count), result)
        }
    }

    #[inline(always)]
    fn check(self) -> Result<(), Error> {
        if self.frame.epoch() == self.epoch {
            Ok(())
        } else {
            Err(Self::stale())
        }
    }

    /// Makes a call whose result is written to `buffer`.
    ///
    /// # Safety
    /// `args` are of the bound types.
    pub unsafe fn call_into(
        self,
        args: *const RawValue,
        buffer: &mut [u8],
    ) -> Result<Value<'_>, Error> {
        self.check()?;
        let mut out = Out::new(buffer);
        // SAFETY: the caller's promise.
        let status = unsafe { self.enter(args, self.count, out.as_raw()) };
        self.finish(status, self.function.shape().result(), &mut out)?;
        Ok(out.value())
    }

    /// The error of a call whose module has stopped.
    #[cold]
    #[inline(never)]
    pub fn stale() -> Error {
        lookup::stale().into()
    }

    /// The error of a call with an argument in the buffer for its result.
    pub fn overlap() -> Error {
        services::overlap().into()
    }
}

/// A function whose types were checked once, from [`Session::bind`].
///
/// It follows overrides, and after its module stops or is reloaded it gives `ErrorKind::Stale`.
pub struct Bound<'a, A, R> {
    raw: RawBound,
    types: PhantomData<(&'a (), A, R)>,
}

impl<A, R> Clone for Bound<'_, A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Bound<'_, A, R> {}

impl<A: Arguments> Bound<'_, A, Value<'_>> {
    /// Makes the call. Text and array results are written to `buffer`.
    ///
    /// # Errors
    /// `Stale` if the module has stopped since the function was bound, `BufferTooSmall` if the
    /// function ran but its result does not fit, or the function's own failure.
    #[inline]
    pub fn call<'b>(&self, args: A, buffer: &'b mut [u8]) -> Result<Value<'b>, Error> {
        // SAFETY: `bind` checked these types.
        args.with(|args| unsafe { self.raw.call_into(args, buffer) })
    }
}

impl<'a> Session<'a> {
    /// Looks up `module.function` and checks it against the tuple `A` and the result `R`.
    ///
    /// The handle belongs to this thread, and may outlive the borrow of the session.
    ///
    /// # Errors
    /// `Arguments` if the types differ from the signature, or `name` is a method or a deferred
    /// function. Otherwise as for [`Session::function`].
    #[inline]
    pub fn bind<A: Arguments, R: Returned>(&self, name: &str) -> Result<Bound<'a, A, R>, Error> {
        // SAFETY: `Bound` carries the storage's lifetime.
        unsafe { RawBound::new(self, name, A::TYPES, R::TYPE) }.map(|raw| Bound {
            raw,
            types: PhantomData,
        })
    }
}
