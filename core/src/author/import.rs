//! Calling another module's function with ordinary types.

use super::context::Setup;
use super::convert::{FromValue, for_tuples};
use super::failure::{Failure, Result, check};
use super::output::Output;
use super::scope::TypeLetter;
use super::task::Task;
use crate::declare::abi::{self, RawValue};
use crate::declare::handle::Function;
use crate::declare::out::Out;
use crate::declare::signature::{MAX_PARAMS, Signature, Type};
use crate::declare::value::Value;
use crate::error;
use crate::error::ErrorKind;
use crate::text::equal;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// Another module's function, whose types were checked by [`Setup::import`].
///
/// `A` is a tuple of [`Output`] types, and `R` is an owned [`FromValue`] type. A call may pass any
/// types of the same letters, such as `&str` for `String`. The arguments, and the result, hold up to
/// 16 MiB with the feature `alloc`, and otherwise 256 bytes. A [`Descriptor`](crate::Descriptor) of an
/// earlier result is released by the call that passes it on.
///
/// ```
/// use modreg::{Context, Import, Result, Setup};
///
/// modreg::module! { Maths { name: "maths", version: "1", functions: { divide(a, b) } } }
/// modreg::module! {
///     Clock { name: "clock", version: "1", requires: ["maths"], shared: Divide, startup: start, functions: { hour(cx, minutes) } }
/// }
///
/// fn divide(a: u32, b: u32) -> (u32, u32) { (a / b, a % b) }
///
/// type Divide = Import<(u32, u32), (u32, u32)>;
///
/// fn start(cx: &Setup<Clock>) -> Result<Divide> { cx.import("maths.divide") }
/// fn hour(cx: &Context<Clock>, minutes: u32) -> Result<u32> { Ok(cx.shared().call(cx, (minutes, 60))?.0) }
///
/// modreg::testing::run(&[modreg::entry!(Maths), modreg::entry!(Clock)], &[], |test| {
///     assert_eq!(test.call("clock.hour", &[150.into()], &mut [])?, 2.into());
///     Ok(())
/// })?;
/// # Ok::<(), modreg::Error>(())
/// ```
pub struct Import<A, R> {
    function: Function,
    name: heapless::String<128, u8>,
    types: PhantomData<fn(A) -> R>,
}

/// The arguments of an [`Import`]: a tuple of [`Output`] types.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of arguments",
    note = "one argument is written `(value,)`, and `modreg::Output` lists the types"
)]
pub trait Passed {
    #[doc(hidden)]
    const LETTERS: &'static [TypeLetter];
    #[doc(hidden)]
    fn write<'o>(self, out: &mut Out<'o>, values: &mut [Value<'o>; MAX_PARAMS]) -> Result;
}

macro_rules! tuple {
    ($($name:ident $at:tt)*) => {
        impl<$($name: Output),*> Passed for ($($name,)*) {
            const LETTERS: &'static [TypeLetter] = &[$($name::LETTER),*];

            fn write<'o>(self, _out: &mut Out<'o>, _values: &mut [Value<'o>; MAX_PARAMS]) -> Result {
                $(_values[$at] = self.$at.write(_out)?;)*
                Ok(())
            }
        }
    };
}

tuple!();
for_tuples!(tuple);

/// Memory for values. Only the pages that are written take any.
#[cfg(feature = "alloc")]
fn buffer(letters: &[TypeLetter]) -> alloc::boxed::Box<[MaybeUninit<u8>]> {
    use crate::declare::{descriptor::IS_HOSTED, extent::MAX_RESULT};
    const SMALL: usize = 1 << 20;
    let is_needed = letters
        .iter()
        .any(|letter| matches!(letter.0, "s" | "a" | "z"));
    let mut large = alloc::vec::Vec::new();
    if IS_HOSTED && is_needed && large.try_reserve_exact(MAX_RESULT).is_ok() {
        // SAFETY: it has that capacity, and its elements need no value.
        unsafe { large.set_len(MAX_RESULT) };
        return large.into_boxed_slice();
    }
    alloc::boxed::Box::new_uninit_slice(if is_needed { SMALL } else { 0 })
}

#[cfg(not(feature = "alloc"))]
fn buffer(_: &[TypeLetter]) -> [MaybeUninit<u8>; 256] {
    [MaybeUninit::uninit(); 256]
}

fn with_arguments<A: Passed, T>(
    args: A,
    call: impl FnOnce(&[Value<'_>]) -> Result<T>,
) -> Result<T> {
    const TOO_LARGE: Failure = Failure::new(
        ErrorKind::Full as i32,
        "the arguments of an import are too large",
    );
    let mut buffer = buffer(A::LETTERS);
    let mut out = Out::unset(&mut buffer);
    let mut values = [Value::NULL; MAX_PARAMS];
    let result = match args.write(&mut out, &mut values) {
        Ok(()) if out.overflowed() => Err(TOO_LARGE),
        written => written.and_then(|()| call(&values[..A::LETTERS.len()])),
    };
    values.iter().for_each(release);
    result
}

/// The host holds the descriptors of owned arguments and of results, until this or the callback's end.
fn release(value: &Value<'_>) {
    if crate::declare::descriptor::IS_HOSTED {
        value.each_descriptor(&mut |descriptor| descriptor.release());
    }
}

const fn are_alike(a: &[TypeLetter], b: &[TypeLetter]) -> bool {
    match (a, b) {
        ([x, a @ ..], [y, b @ ..]) => equal(x.0, y.0) && are_alike(a, b),
        _ => a.is_empty() && b.is_empty(),
    }
}

/// Where either side has `z`, each call checks the value.
fn fits((letter, _): TypeLetter, kind: Type<'_>) -> bool {
    matches!(
        (letter, kind),
        ("", Type::None)
            | ("l", Type::Int)
            | ("d", Type::Double)
            | ("b", Type::Bool)
            | ("s", Type::Text)
            | ("a", Type::Array)
            | ("o" | "O", Type::Object(_))
            | ("r", Type::Resource(_))
            | ("h", Type::Descriptor)
            | ("z", _)
            | (_, Type::Any)
    )
}

impl<S> Setup<S> {
    /// Looks up `module.function` or `instance.method`, and checks it against `A` and `R`.
    ///
    /// It goes stale when that module stops. A module that requires it is then restarted too.
    ///
    /// # Errors
    /// `Arguments` if the types do not fit the signature, `Failed` if `name` is longer than 128
    /// bytes, and `Unsupported` if the host is too old for imports. Otherwise as for
    /// `Setup::function`.
    pub fn import<A: Passed, R: for<'a> FromValue<'a>>(&self, name: &str) -> Result<Import<A, R>> {
        let own_name = name
            .try_into()
            .map_err(|_| "the name of an import holds at most 128 bytes")?;
        let function = self.function(name)?;
        self.check_types((name, function), A::LETTERS, R::LETTER)?;
        Ok(Import {
            function,
            name: own_name,
            types: PhantomData,
        })
    }

    /// The signature has no name, and must not be used after the next service.
    pub(crate) fn signature(&self, function: Function) -> Result<Signature<'_>> {
        const OLD_HOST: Failure = Failure::new(
            ErrorKind::Unsupported as i32,
            "needs a newer host, for imports",
        );

        crate::linked::BOUND_CALLS.set();
        let mut answer = RawValue::scalar(abi::LONG, function.0 as i64);
        // SAFETY: this is the callback's context. The answer is well-formed, and lasts until the next service.
        let text = unsafe {
            check(((*self.host()).query)(
                self.raw,
                abi::QUERY_SIGNATURE,
                &mut answer,
            ))
            .map_err(|_| OLD_HOST)?;
            Value::from_raw(answer).as_str().unwrap_or("")
        };
        // The answer has no name. One that does not parse is from a host with types that are newer.
        Ok(Signature::parse_parts("", text)
            .ok_or("the function's signature has an unknown type")?)
    }

    fn check_types(
        &self,
        (name, function): (&str, Function),
        params: &[TypeLetter],
        result: TypeLetter,
    ) -> Result {
        let signature = self.signature(function)?;
        let needed = signature.params().filter(|param| !param.optional).count();
        let is_alike = (needed..=signature.params().count()).contains(&params.len())
            && signature
                .params()
                .zip(params)
                .all(|(param, &letter)| fits(letter, param.kind))
            && fits(result, signature.result());
        if is_alike {
            return Ok(());
        }
        Err(self.fail_with(&error!(
            Arguments,
            "{name} cannot be imported with these types: its signature is {signature}"
        )))
    }
}

impl<A: Passed, R: for<'a> FromValue<'a>> Import<A, R> {
    const fn check<B: Passed>() {
        const {
            assert!(
                are_alike(A::LETTERS, B::LETTERS),
                "pass the types that the import was made with"
            )
        }
    }

    fn read<S>(&self, cx: &Setup<S>, result: Value<'_>) -> Result<R> {
        let read = R::from_value(result);
        release(&result);
        read.map_err(|error| {
            cx.fail_with(&error.within(&format_args!("the result of {}", self.name)))
        })
    }

    /// Makes the call. A deferred function needs [`Import::wait`].
    ///
    /// # Errors
    /// `Stale` if the function's module or instance has stopped since the import. `Full` if the
    /// arguments are too large, `BufferTooSmall` if the result is, and `Arguments` if the result
    /// cannot be read as `R`. Otherwise as for `Setup::call`.
    pub fn call<S, B: Passed>(&self, cx: &Setup<S>, args: B) -> Result<R> {
        Self::check::<B>();
        let mut buffer = buffer(&[R::LETTER]);
        let result = with_arguments(args, |args| {
            cx.call_into(self.function, args, &mut Out::unset(&mut buffer))
        })?;
        self.read(cx, result)
    }

    /// Makes the call from an `async fn`, and waits for it, deferred or not.
    ///
    /// # Errors
    /// `Full` if the arguments are too large, `BufferTooSmall` if the result is, and `Arguments` if
    /// the result cannot be read as `R`. Otherwise as for `Task::call`.
    pub async fn wait<S, B: Passed>(&self, cx: &Task<S>, args: B) -> Result<R> {
        Self::check::<B>();
        let mut buffer = buffer(&[R::LETTER]);
        let result = with_arguments(args, |args| cx.start(&self.name, args))?
            .finish_into(Out::unset(&mut buffer))
            .await?;
        self.read(&cx.setup(), result)
    }
}
