//! The adapters between the C shape of a callback and plain Rust functions.

use super::context::{Context, Setup, state};
use super::events::Event;
use super::failure::{Failure, Result};
use super::output::Output;
pub use super::param::Inputs;
use super::param::Parameter;
use super::runtime::Guard;
use super::scope::{FunctionType, Scope, TypeLetter};
use crate::declare::abi::{RawContext, RawEvent, RawResult, RawValue};
use crate::declare::out::Out;
use crate::declare::value::Value;
use core::ffi::c_void;
use core::marker::PhantomData;

/// A function that can be a handler, with the tuple of its parameter types as `Params`.
///
/// # Safety
/// `invoke` reads its arguments as `PARAMS` says, and writes a result as `RESULT` says.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a safe function of types that a module can pass",
    note = "`modreg::Parameter` and `modreg::Output` list the types: `String` and `Vec` need modreg's feature `alloc` or `std`, and a struct of your own goes in `modreg::Serde`",
    note = "an `async fn` takes `&Task<_>` in place of `&Context<_>`, and a `Handle` in place of `Obj` or `Res`: a setting may change, and an object end, while it waits"
)]
pub unsafe trait Callable<'a, S, Params> {
    /// Each parameter's letter, and whether it is optional.
    const PARAMS: &'static [(TypeLetter, bool)];
    /// The result's letter.
    const RESULT: TypeLetter;
    /// Whether it is an `async fn`.
    const IS_DEFERRED: bool = false;
    /// # Safety
    /// The host checked the arguments against `PARAMS`, and set up the result for `RESULT`.
    unsafe fn invoke(self, inputs: Inputs<'a, S>, names: &'static [&'static str]) -> Result;
}

const fn is_generic(params: &[(TypeLetter, bool)]) -> bool {
    match params {
        [] => false,
        [((letter, _), _), rest @ ..] => matches!(letter.as_bytes(), b"*") || is_generic(rest),
    }
}

/// # Safety
/// `result` is null only if `R` is no result, and has its buffer set unless `R` is a fixed scalar.
#[inline(always)]
pub(crate) unsafe fn write_result<R: Output>(
    value: R,
    result: *mut RawResult,
    generic: bool,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        match R::LETTER.0.as_bytes() {
            b"" => value.write(&mut Out::new(&mut [])).map(drop),
            // The host knows the tag of a fixed scalar, but not what a generic override will return.
            b"l" | b"d" | b"b" if !generic => value
                .write(&mut Out::new(&mut []))
                .map(|value| (&raw mut (*result).value.data).write(value.raw().data)),
            _ => {
                let out = Out::from_raw(result);
                value.write(out).map(|value| out.set(value))
            }
        }
    }
}

macro_rules! callables {
    ($first:ident $($rest:ident)*) => {
        callables!(@one $first $($rest)*);
        callables!($($rest)*);
    };
    () => { callables!(@one); };
    (@one $($name:ident)*) => {
        // SAFETY: the constants come from the types that read and write.
        unsafe impl<'a, S, Fun, R, $($name),*> Callable<'a, S, ($($name,)*)> for Fun
        where
            Fun: FnOnce($($name),*) -> R,
            R: Output,
            $($name: Parameter<'a, S>,)*
        {
            const PARAMS: &'static [(TypeLetter, bool)] = &[$(($name::LETTER, $name::OPTIONAL)),*];
            const RESULT: TypeLetter = R::LETTER;

            #[inline(always)]
            #[allow(unused_mut, unused_variables)]
            unsafe fn invoke(self, mut inputs: Inputs<'a, S>, names: &'static [&'static str]) -> Result {
                let mut names = names.iter();
                let generic = const { is_generic(<Self as Callable<'a, S, ($($name,)*)>>::PARAMS) };
                // SAFETY: the caller's promise, and the arguments are taken in the declared order.
                unsafe {
                    let output = self($($name::take(inputs.named(names.next()))?),*);
                    inputs.returned.set(generic);
                    write_result(output, inputs.result, generic)
                }
            }
        }
    };
}

callables!(A B C D E F G H I J K L M N);

/// The letters of a function, for the note.
pub const fn letters<'a, S, P, F: Callable<'a, S, P> + Copy>(_: F) -> FunctionType {
    FunctionType {
        params: F::PARAMS,
        result: F::RESULT,
        is_deferred: F::IS_DEFERRED,
    }
}

/// What the host passes to a callback: its context, arguments, their count, and its result.
type Raw = (*const RawContext, *const RawValue, u32, *mut RawResult);

/// Runs `work` under the guard `G`, and gives its status.
///
/// # Safety
/// `raw` is the context of a running callback of `S`.
#[inline(always)]
unsafe fn with_setup<S, G: Guard>(
    raw: *const RawContext,
    work: impl FnOnce(&Setup<S>) -> Result,
) -> i32 {
    #[cfg(all(feature = "std", target_os = "linux"))]
    // SAFETY: the caller's promise.
    unsafe {
        super::descriptor::remember_host(raw)
    };
    let setup = || Setup::<S> {
        raw,
        deliver: deliver::<G>,
        scope: PhantomData,
    };
    G::guard(
        || work(&setup()).map_or_else(|failure| status(raw, failure), |()| 0),
        |code, text| setup().set_error(code, text),
    )
}

/// Takes the context by value, so that the path without a failure keeps nothing on the stack.
#[cold]
#[inline(never)]
fn status(raw: *const RawContext, failure: Failure) -> i32 {
    unsafe extern "C" fn unused(_: *const RawContext, _: *const RawEvent) -> i32 {
        0
    }
    Setup::<()> {
        raw,
        deliver: unused,
        scope: PhantomData,
    }
    .status(failure)
}

/// Runs a handler under the guard `G`. `work` must accept any lifetime, so it can keep nothing.
///
/// # Safety
/// The four are what the host passed to a callback of `S`, at a time when its state is built.
#[inline(always)]
pub unsafe fn with_inputs<S, G: Guard>(
    (raw, next, left, result): Raw,
    work: impl for<'a> FnOnce(Inputs<'a, S>) -> Result,
) -> i32 {
    // SAFETY: the caller's promise, and `Context` is a transparent wrapper.
    unsafe {
        with_setup::<S, G>(raw, |setup| {
            work(Inputs {
                context: &*core::ptr::from_ref(setup).cast(),
                next,
                left,
                name: "",
                result,
                returned: &Default::default(),
            })
        })
    }
}

unsafe extern "C" fn deliver<G: Guard>(raw: *const RawContext, event: *const RawEvent) -> i32 {
    // SAFETY: `Setup::listen` passed a listener as the data. The host runs it for the same module or
    // object, once that is built. Every `Context<S>` has one layout, so the erased type serves.
    unsafe {
        let listener =
            core::mem::transmute::<*mut c_void, fn(&Context<()>, &Event) -> Result>((*event).data);
        with_setup::<(), G>(raw, |setup| {
            listener(&*core::ptr::from_ref(setup).cast(), &Event::read(event))
        })
    }
}

/// Which block of state a constructor or destructor is for.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Place {
    Shared,
    Local,
    Object,
}

fn place<S, T>(setup: &Setup<S>, which: Place) -> *mut T {
    state(match which {
        Place::Shared => setup.raw().shared.get(),
        Place::Local => setup.raw().local.get(),
        Place::Object => setup.object().state,
    })
}

/// # Safety
/// The host called a callback of `S`. The block has room for a `T`, and holds none yet.
#[inline(always)]
pub unsafe fn construct<S, T, G: Guard>(
    (raw, ..): Raw,
    which: Place,
    make: fn(&Setup<S>) -> Result<T>,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        with_setup::<S, G>(raw, |setup| {
            make(setup).map(|value| place::<S, T>(setup, which).write(value))
        })
    }
}

/// # Safety
/// The host called a callback of `S`. The block holds a `T`, which nothing uses now or later.
#[inline(always)]
pub unsafe fn destroy<S, T, G: Guard>((raw, ..): Raw, which: Place, end: fn(&Setup<S>, T)) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        with_setup::<S, G>(raw, |setup| {
            end(setup, place::<S, T>(setup, which).read());
            Ok(())
        })
    }
}

/// State that needs no constructor.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no constructor: derive `Default` for it, or name a `startup`, `local_startup` or `constructor`"
)]
pub trait DefaultState: Default {}

#[diagnostic::do_not_recommend]
impl<T: Default> DefaultState for T {}

/// The constructor of state that has none of its own.
pub fn default<S, T: DefaultState>(_: &Setup<S>) -> Result<T> {
    Ok(T::default())
}

/// What a constructor or an on-change hook may return.
#[diagnostic::on_unimplemented(
    message = "this hook must return a `modreg::Result`, and not `{Self}`",
    note = "wrap its value in `Ok`"
)]
pub trait IntoResult<T> {
    /// With any error as a failure.
    fn into_result(self) -> Result<T>;
}

#[diagnostic::do_not_recommend]
impl<T, E: Into<Failure>> IntoResult<T> for Result<T, E> {
    #[inline(always)]
    fn into_result(self) -> Result<T> {
        self.map_err(E::into)
    }
}

/// The destructor of state that has none of its own.
pub fn discard<S, T>(_: &Setup<S>, _: T) {}

/// Offers the proposed value to an on-change hook.
///
/// # Safety
/// The host called a callback of `S`, with one value of the setting whose field type is `F`.
#[inline(always)]
pub unsafe fn offer<S: Scope, F, G: Guard>(
    (raw, value, ..): Raw,
    hook: fn(&Setup<S>, &F) -> Result,
) -> i32 {
    const { assert!(size_of::<F>() == size_of::<Value<'_>>()) };
    // SAFETY: the caller's promise, and every field type is a transparent wrapper.
    unsafe { with_setup::<S, G>(raw, |setup| hook(setup, &*value.cast())) }
}

/// State that threads may share.
#[diagnostic::on_unimplemented(
    message = "with the flag `threads`, the shared state `{Self}` must be `Sync`: use atomics there, or move it to `local`"
)]
///
/// # Safety
/// The type is `Sync`.
pub unsafe trait Shareable {}

#[diagnostic::do_not_recommend]
// SAFETY: by the bound.
unsafe impl<T: Sync> Shareable for T {}

/// Compiles only for state that threads may share.
pub const fn shareable<T: Shareable>() {}
