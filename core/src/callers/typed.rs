//! What the callers that `modreg bind` writes are made of.
//!
//! A generated function only gathers its arguments in a [`Call`]. Who makes that call decides how:
//!
//! | Caller | Makes it with |
//! | --- | --- |
//! | a host, or a module's callback | [`Call::call`], or [`Call::call_into`] without a heap |
//! | a module's `async fn` | [`Call::wait`], or [`Call::wait_into`] |
//! | another thread, with the feature `std` | `Call::send` |
//!
//! ```
//! use modreg::typed::{Binding, Call, Target};
//!
//! modreg::module! { Maths { name: "maths", version: "1", functions: { add(a, b) } } }
//! fn add(a: i64, b: i64) -> i64 { a + b }
//!
//! static ADD: Binding<'_> = Binding::new(Target::Named("maths"), "add(a:l, b:l) -> l");
//!
//! modreg::testing::run(&[modreg::entry!(Maths)], &[], |test| {
//!     let sum: Call<'_, i64, 2> = Call::new(&ADD, [Some(2.into()), Some(40.into())]);
//!     assert_eq!(sum.call(test)?, 42);
//!     Ok(())
//! })?;
//! # Ok::<(), modreg::Error>(())
//! ```

use super::caller::Services;
use super::room::with_room;
use crate::author::convert::FromValue;
use crate::author::failure::Failure;
use crate::author::inbox::Started;
use crate::author::task::Task;
use crate::declare::descriptor::Descriptor;
use crate::declare::out::Out;
use crate::declare::value::{Item, Value};
use crate::error;
use crate::error::Error;
use crate::fault::Subject;
use core::marker::PhantomData;

pub use super::binding::{Binding, Target};
pub use super::caller::Caller;

/// What a result is read as, when it may borrow from the caller's buffer.
pub trait Returns {
    /// For [`Call::call_into`] and [`Call::wait_into`].
    type Borrowed<'b>: FromValue<'b>;
}

/// What a result is read as, when it owns its contents.
#[diagnostic::on_unimplemented(
    message = "a result of `{Self}` needs a heap",
    note = "give it a buffer with `call_into` or `wait_into`, or turn on modreg's feature `alloc` or `std`"
)]
pub trait ReturnsOwned {
    /// For [`Call::call`] and [`Call::wait`].
    type Owned: for<'b> FromValue<'b>;
}

impl<T: for<'b> FromValue<'b>> Returns for T {
    type Borrowed<'b> = T;
}

impl<T: for<'b> FromValue<'b>> ReturnsOwned for T {
    type Owned = T;
}

macro_rules! results {
    ($($(#[$doc:meta])* $name:ident: $borrowed:ty, $owned:ty;)*) => {$(
        $(#[$doc])*
        pub enum $name {}

        impl Returns for $name {
            type Borrowed<'b> = $borrowed;
        }

        #[cfg(feature = "alloc")]
        impl ReturnsOwned for $name {
            type Owned = $owned;
        }
    )*};
}

results! {
    /// A result `s` that is read as `&str` or `String`.
    Text: &'b str, alloc::string::String;
    /// A result `s` that is read as `&[u8]` or `Vec<u8>`.
    Bytes: &'b [u8], alloc::vec::Vec<u8>;
    /// A result `a` that is read as `&[Item]` or `OwnedValue`.
    Array: &'b [Item<'b>], super::owned::OwnedValue;
    /// A result `z` that is read as [`Value`] or `OwnedValue`.
    Any: Value<'b>, super::owned::OwnedValue;
}

/// A result `h` that is read as a [`Descriptor`], or with the feature `std` as an `OwnedFd`.
pub enum Fd {}

#[cfg(target_os = "linux")]
impl Returns for Fd {
    type Borrowed<'b> = Descriptor<'b>;
}

#[cfg(all(feature = "std", target_os = "linux"))]
impl ReturnsOwned for Fd {
    type Owned = std::os::fd::OwnedFd;
}

/// A call with its `N` arguments, which has yet to be made. `R` says how its result is read.
#[must_use = "nothing is called until `call`, `wait` or `send`"]
pub struct Call<'a, R, const N: usize> {
    binding: &'a Binding<'a>,
    args: [Value<'a>; N],
    /// How many arguments are given, or `None` if one is left out before another.
    count: Option<usize>,
    result: PhantomData<fn() -> R>,
}

fn needs_buffer<T: for<'b> FromValue<'b>>() -> bool {
    matches!(T::LETTER.0, "s" | "a" | "z")
}

/// Reads the result of the function that has this signature.
pub(super) fn read<'b, T: FromValue<'b>>(signature: &str, result: Value<'b>) -> Result<T, Error> {
    T::from_value(result)
        .map_err(|error| error.within(&format_args!("the result of {}", Subject::Text(signature))))
}

/// Like [`read`]. The host need not hold the descriptors of a result that has been copied.
fn read_owned<T: for<'b> FromValue<'b>>(signature: &str, result: Value<'_>) -> Result<T, Error> {
    let owned = read(signature, result);
    result.each_descriptor(&mut Descriptor::release);
    owned
}

/// An argument `s`, from text or bytes.
pub fn text<T: AsRef<[u8]> + ?Sized>(text: &T) -> Value<'_> {
    text.as_ref().into()
}

/// An argument `h`, from a `BorrowedFd` or a [`Descriptor`].
pub fn descriptor<'a>(descriptor: impl Into<Descriptor<'a>>) -> Value<'a> {
    descriptor.into().into()
}

impl<'a, const N: usize> Call<'a, Text, N> {
    /// Reads the result as bytes, which need not be UTF-8.
    pub fn bytes(self) -> Call<'a, Bytes, N> {
        self.returning()
    }
}

impl<'a, R, const N: usize> Call<'a, R, N> {
    /// An optional argument that is left out is `None`.
    pub fn new(binding: &'a Binding<'a>, args: [Option<Value<'a>>; N]) -> Self {
        let count = args.iter().take_while(|arg| arg.is_some()).count();
        let has_gap = args.iter().skip(count).any(Option::is_some);
        Self {
            binding,
            args: args.map(|arg| arg.unwrap_or(Value::NULL)),
            count: (!has_gap).then_some(count),
            result: PhantomData,
        }
    }

    /// Reads the result as another [`FromValue`] type, such as a tuple or a `Vec<i64>` for an array.
    pub fn returning<T>(self) -> Call<'a, T, N> {
        Call {
            binding: self.binding,
            args: self.args,
            count: self.count,
            result: PhantomData,
        }
    }

    fn args(&self) -> Result<&[Value<'a>], Error> {
        let given = self.count.and_then(|count| self.args.get(..count));
        given.ok_or_else(|| {
            error!(
                Arguments,
                "{}: only the last arguments can be left out",
                Subject::Text(self.binding.signature)
            )
        })
    }

    fn call_with<'b, T, S: Services>(
        &self,
        services: &S,
        out: &mut Out<'b>,
        read: fn(&str, Value<'b>) -> Result<T, Error>,
    ) -> Result<T, S::Error> {
        let args = self.args().map_err(|error| services.failure(error))?;
        let result = self.binding.call(services, args, out)?;
        read(self.binding.signature, result).map_err(|error| services.failure(error))
    }

    fn start<'t, S>(&self, task: &'t Task<S>) -> Result<Started<'t, S>, Failure> {
        let fail = |error: Error| task.setup().fail_with(&error);
        let object = match self.binding.target {
            Target::Named(_) => 0,
            Target::Object(object) => object.bits(),
        };
        // A call is started by its name, so no token would tell of a restart.
        self.binding.bind(&task.setup())?;
        let args = self.args().map_err(fail)?;
        task.start_on(object, &self.binding.name().map_err(fail)?, args)
    }

    /// Makes the call. A module's callback cannot call a deferred function so.
    ///
    /// # Errors
    /// As for [`Binding::bind`], and nothing has run then. Otherwise the function's own failure, or
    /// `Arguments` if its result is not an `R`.
    pub fn call<C: Caller>(self, caller: &C) -> Result<R::Owned, C::Error>
    where
        R: ReturnsOwned,
    {
        with_room(needs_buffer::<R::Owned>(), |out| {
            self.call_with(caller.services(), out, read_owned)
        })
    }

    /// Like [`Call::call`], with text and arrays written to `buffer`.
    ///
    /// # Errors
    /// As for `call`, and `BufferTooSmall`.
    pub fn call_into<'b, C: Caller>(
        self,
        caller: &C,
        buffer: &'b mut [u8],
    ) -> Result<R::Borrowed<'b>, C::Error>
    where
        R: Returns,
    {
        self.call_with(caller.services(), &mut Out::new(buffer), read)
    }

    /// Makes the call from a module's `async fn`, and waits for it, deferred or not.
    ///
    /// # Errors
    /// As for [`Call::call`].
    pub async fn wait<S>(self, task: &Task<S>) -> Result<R::Owned, Failure>
    where
        R: ReturnsOwned,
    {
        let started = self.start(task)?;
        let fetch = |out: &mut Out<'_>| {
            let result = started.try_finish(out)?;
            let read = result.map(|result| read_owned(self.binding.signature, result));
            read.transpose()
                .map_err(|error| task.setup().fail_with(&error))
        };
        // A call that waits holds no buffer.
        loop {
            match with_room(needs_buffer::<R::Owned>(), fetch)? {
                Some(result) => return Ok(result),
                None => started.wait().await?,
            }
        }
    }

    /// Like [`Call::wait`], with text and arrays written to `buffer`.
    ///
    /// # Errors
    /// As for [`Call::call_into`].
    pub async fn wait_into<'b, S>(
        self,
        task: &Task<S>,
        buffer: &'b mut [u8],
    ) -> Result<R::Borrowed<'b>, Failure>
    where
        R: Returns,
    {
        let result = self.start(task)?.finish(buffer).await?;
        read(self.binding.signature, result).map_err(|error| task.setup().fail_with(&error))
    }

    /// Makes the call from any thread, deferred or not. The outcome is as for [`Call::call`].
    #[cfg(all(feature = "std", unix))]
    pub fn send(self, handle: &super::threads::SendHandle) -> super::threads::Pending<R::Owned>
    where
        R: ReturnsOwned<Owned: Send + 'static>,
    {
        use super::owned::OwnedValue;
        let signature = self.binding.signature;
        let request = || {
            let args = self.args()?.iter().copied().map(OwnedValue::from_value);
            Ok(super::threads::Request {
                object: match self.binding.target {
                    Target::Named(_) => None,
                    Target::Object(object) => Some(object),
                },
                name: self.binding.name()?.as_str().into(),
                expected: Some(signature),
                args: args.collect::<Result<_, _>>()?,
            })
        };
        handle.send(request(), move |result| read(signature, result))
    }
}
