//! What Rust functions may return.

use super::convert::for_tuples;
use super::failure::{Failure, Result};
use super::param::Reply;
use super::scope::{Class, Obj, Res, Resource, TypeLetter};
use crate::declare::handle::Handle;
use crate::declare::out::Out;
use crate::declare::value::{Item, Value};
use crate::error;
use crate::error::Error;
use core::fmt::{self, Display, Write};

/// A result of a module's function.
///
/// | Rust | Letter |
/// | --- | --- |
/// | `()` | none |
/// | every integer type, if the value fits `i64`; `f64` and `f32`; `bool` | `l`; `d`; `b` |
/// | `&str`, `&[u8]`, `String` and `Vec<u8>`, also those of `heapless`; [`Text`], [`Bytes`] | `s` |
/// | `[T; N]`, a tuple, `Vec`, `BTreeMap`, `HashMap`, `&[Item]`, [`List`], [`Map`] | `a` |
/// | [`Handle`]; [`Obj`]; [`Res`] | `o`; `O`; `r` |
/// | `OwnedFd`, `BorrowedFd`, [`Descriptor`](crate::Descriptor) | `h` |
/// | [`Value`], `Option<T>`, `Serde<T>` | `z` |
/// | `Result<T, E>`, where `E` converts into [`Failure`] | that of `T` |
///
/// # Safety
/// Not for implementing: the letter must match the value written.
pub unsafe trait Output {
    #[doc(hidden)]
    const LETTER: TypeLetter;
    #[doc(hidden)]
    fn write<'o>(self, out: &mut Out<'o>) -> Result<Value<'o>>;

    /// The letter of a `Vec` of these.
    #[doc(hidden)]
    const VEC_LETTER: TypeLetter = ("a", "");

    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    fn write_vec<'o>(items: alloc::vec::Vec<Self>, out: &mut Out<'o>) -> Result<Value<'o>>
    where
        Self: Sized,
    {
        List(items).write(out)
    }
}

/// Text that is formatted straight into the caller's buffer.
pub struct Text<D>(pub D);

/// An array of what an iterator yields.
pub struct List<I>(pub I);

/// A keyed array of the pairs that an iterator yields.
pub struct Map<I>(pub I);

macro_rules! outputs {
    ($([$($generics:tt)*] $type:ty, $letter:expr, |$value:ident, $out:ident| $write:expr;)*) => {$(
        // SAFETY: each line below pairs a letter with a value of that type.
        unsafe impl<$($generics)*> Output for $type {
            const LETTER: TypeLetter = $letter;

            #[inline(always)]
            fn write<'o>(self, $out: &mut $crate::declare::out::Out<'o>) -> Result<Value<'o>> {
                let $value = self;
                $write
            }
        }
    )*};
    ($letter:literal: $($type:ty),*) => {
        outputs! { $([] $type, ($letter, ""), |value, _out| Ok(value.into());)* }
    };
}

#[cfg(any(feature = "alloc", target_os = "linux"))]
pub(super) use outputs;

macro_rules! wide_integers {
    ($($type:ty),*) => {
        outputs! { $([] $type, ("l", ""), |value, _out| i64::try_from(value).map(Value::from).map_err(|_| TOO_WIDE);)* }
    };
}

macro_rules! tuple {
    ($($name:ident $at:tt)*) => {
        outputs! {
            [$($name: Output),*] ($($name,)*), ("a", ""), |value, out| {
                let items = [$(value.$at.write(out)?),*];
                let mut rest = items.iter();
                Ok(out.array(items.len(), &mut |_| rest.next().copied().map(Item::new)))
            };
        }
    };
}

const TOO_WIDE: Failure = Failure::new(0, "an integer of the result is out of range for i64");

// SAFETY: it writes an integer, and a `Vec` of them as text.
unsafe impl Output for u8 {
    const LETTER: TypeLetter = ("l", "");
    const VEC_LETTER: TypeLetter = ("s", "");

    #[inline(always)]
    fn write<'o>(self, _: &mut Out<'o>) -> Result<Value<'o>> {
        Ok(self.into())
    }

    #[cfg(feature = "alloc")]
    fn write_vec<'o>(items: alloc::vec::Vec<u8>, out: &mut Out<'o>) -> Result<Value<'o>> {
        items.as_slice().write(out)
    }
}

for_tuples!(tuple);
wide_integers!(u64, i128, u128, isize, usize);
outputs!("l": i64, i32, u32, i16, u16, i8);
outputs!("d": f64);
outputs!("b": bool);
outputs!("o": Handle);
outputs! {
    [] (), ("", ""), |_value, _out| Ok(Value::NULL);
    [] f32, ("d", ""), |value, _out| Ok(f64::from(value).into());
    [] &[u8], ("s", ""), |value, out| Ok(out.text(|append| append(value)));
    [] &str, ("s", ""), |value, out| value.as_bytes().write(out);
    [const N: usize] heapless::String<N>, ("s", ""), |value, out| value.as_bytes().write(out);
    [const N: usize] heapless::Vec<u8, N>, ("s", ""), |value, out| value.as_slice().write(out);
    [D: Display] Text<D>, ("s", ""), |value, out| Ok(out.text(|append| _ = write!(Appender(append), "{}", value.0)));
    [I: IntoIterator<Item = u8>] Bytes<I>, ("s", ""), |value, out| Ok(out.text(|append| value.0.into_iter().for_each(|byte| append(&[byte]))));
    [] Value<'_>, ("z", ""), |value, out| Ok(out.copy(value));
    [] &[Item<'_>], ("a", ""), |value, out| Ok(out.copy(value.into()));
    [T: Output, const N: usize] [T; N], ("a", ""), |value, out| List(value).write(out);
    [T: Output, I: IntoIterator<Item = T, IntoIter: ExactSizeIterator>] List<I>, ("a", ""),
        |value, out| Map(value.0.into_iter().map(|item| ((), item))).write(out);
    [K: Output, T: Output, I: IntoIterator<Item = (K, T), IntoIter: ExactSizeIterator>] Map<I>, ("a", ""),
        |value, out| write_pairs(value.0.into_iter(), out);
    [T: Output] Option<T>, ("z", ""), |value, out| value.map_or(Ok(Value::NULL), |value| value.write(out));
    [T: Output, E: Into<Failure>] Result<T, E>, T::LETTER, |value, out| value.map_err(E::into)?.write(out);
    [T: Class] Obj<'_, T>, ("O", T::NAME), |value, _out| Ok(value.handle.into());
    [T: Resource] Res<'_, T>, ("r", T::NAME), |value, _out| Ok(Value::resource(value.handle));
}

/// Text made of the bytes that an iterator yields.
pub struct Bytes<I>(pub I);

// SAFETY: any value fits `z`.
unsafe impl Output for Reply<'_> {
    const LETTER: TypeLetter = ("z", "");

    fn write<'o>(self, out: &mut Out<'o>) -> Result<Value<'o>> {
        Ok(out.adopt(*self))
    }
}

struct Appender<'a>(&'a mut dyn FnMut(&[u8]));

impl Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0(text.as_bytes());
        Ok(())
    }
}

fn write_pairs<'o>(
    mut pairs: impl ExactSizeIterator<Item = (impl Output, impl Output)>,
    out: &mut Out<'o>,
) -> Result<Value<'o>> {
    let mut failure = None;
    let array = out.array(pairs.len(), &mut |out| {
        let (key, value) = pairs.next()?;
        let item = key.write(out).and_then(|key| {
            Ok(Item {
                key,
                value: value.write(out)?,
            })
        });
        item.map_err(|error| failure = Some(error)).ok()
    });
    failure.map_or(Ok(array), Err)
}

/// Writes any [`Output`] into `buffer`, as a call would.
#[doc(hidden)]
pub fn write_output<'b>(output: impl Output, buffer: &'b mut [u8]) -> Result<Value<'b>, Error> {
    let mut out = Out::new(buffer);
    let value = output
        .write(&mut out)
        .map_err(|failure| error!(Failed, "{}", failure.message()))?;
    if out.overflowed() {
        return Err(
            error!(BufferTooSmall, "the result needs {} bytes", out.used()).with_needed(out.used()),
        );
    }
    // The buffer may outlive whoever lent a descriptor.
    out.set(value);
    if crate::declare::descriptor::IS_HOSTED {
        crate::memory::descriptors::hold_all(&mut out)?;
    }
    Ok(out.value())
}
