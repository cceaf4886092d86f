//! What makes an `async fn` a handler.

use super::failure::Result;
use super::output::Output;
use super::param::{Inputs, Parameter};
use super::scope::{Class, Scope, TypeLetter};
use super::task::Task;
use super::thunk::Callable;
use crate::declare::handle::Handle;
use crate::declare::value::{Item, Value};

/// A parameter of a module's `async fn`.
///
/// These are the types of [`Parameter`], with [`&Task<_>`](Task) in place of `&Context<_>`. An object
/// may end during an `await`, so it is passed as a [`Handle`], and not as `Obj` or `Res`.
///
/// # Safety
/// Not for implementing: the letter must match what is read, and that must last as long as the call.
pub unsafe trait TaskParameter<'a, S>: Sized {
    #[doc(hidden)]
    const LETTER: TypeLetter;
    #[doc(hidden)]
    const OPTIONAL: bool = false;

    /// # Safety
    /// The host checked the next argument against `LETTER`.
    #[doc(hidden)]
    unsafe fn keep(inputs: &mut Inputs<'a, S>, task: &'a Task<S>) -> Result<Self>;
}

macro_rules! as_in_a_plain_function {
    ($($type:ty),*) => {$(
        // SAFETY: the host keeps the arguments of a deferred call until it is over.
        unsafe impl<'a, S: Scope> TaskParameter<'a, S> for $type {
            const LETTER: TypeLetter = <Self as Parameter<'a, S>>::LETTER;

            unsafe fn keep(inputs: &mut Inputs<'a, S>, _: &'a Task<S>) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { Self::take(inputs) }
            }
        }
    )*};
}

as_in_a_plain_function!(
    i8, u8, i16, u16, i32, u32, i64, u64, i128, u128, isize, usize, f32, f64, bool, Handle
);
as_in_a_plain_function!(&'a [u8], &'a str, &'a [Item<'a>], Value<'a>);

// SAFETY: reads no argument.
unsafe impl<'a, S> TaskParameter<'a, S> for &'a Task<S> {
    const LETTER: TypeLetter = ("", "");

    unsafe fn keep(_: &mut Inputs<'a, S>, task: &'a Task<S>) -> Result<Self> {
        Ok(task)
    }
}

// SAFETY: reads no argument, and an object's futures are dropped before it ends.
unsafe impl<'a, S: Class> TaskParameter<'a, S> for &'a S {
    const LETTER: TypeLetter = ("", "");

    unsafe fn keep(_: &mut Inputs<'a, S>, task: &'a Task<S>) -> Result<Self> {
        Ok(task.this())
    }
}

// SAFETY: reads as `T` does, and only if an argument is left.
unsafe impl<'a, S, T: TaskParameter<'a, S>> TaskParameter<'a, S> for Option<T> {
    const LETTER: TypeLetter = T::LETTER;
    const OPTIONAL: bool = true;

    unsafe fn keep(inputs: &mut Inputs<'a, S>, task: &'a Task<S>) -> Result<Self> {
        // SAFETY: the caller's promise.
        (inputs.left > 0)
            .then(|| unsafe { T::keep(inputs, task) })
            .transpose()
    }
}

/// Tells the parameters of an `async fn` from those of a plain one.
pub struct AsyncParams<Params>(Params);

macro_rules! callables {
    ($first:ident $($rest:ident)*) => {
        callables!(@one $first $($rest)*);
        callables!($($rest)*);
    };
    () => { callables!(@one); };
    (@one $($name:ident)*) => {
        // SAFETY: the constants come from the types that read and write.
        unsafe impl<'a, S: 'a, Fun, Fut, $($name),*> Callable<'a, S, AsyncParams<($($name,)*)>> for Fun
        where
            Fun: FnOnce($($name),*) -> Fut,
            Fut: Future<Output: Output>,
            $($name: TaskParameter<'a, S>,)*
        {
            const PARAMS: &'static [(TypeLetter, bool)] = &[$(($name::LETTER, $name::OPTIONAL)),*];
            const RESULT: TypeLetter = <Fut::Output as Output>::LETTER;
            const IS_DEFERRED: bool = true;

            #[allow(unused_mut, unused_variables)]
            unsafe fn invoke(self, mut inputs: Inputs<'a, S>, names: &'static [&'static str]) -> Result {
                let cx = inputs.context;
                let mut names = names.iter();
                // SAFETY: the arguments are taken in the declared order, and last as long as the
                // job. The thunk makes `'a` any lifetime, so the function can keep nothing beyond.
                unsafe { cx.launch(cx.calls()?.defer, |_task| Ok(self($($name::keep(inputs.named(names.next()), _task)?),*))) }.map(drop)
            }
        }
    };
}

callables!(A B C D E F G H I J K L M N);
