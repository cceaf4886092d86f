//! What a declaration makes of its types, and the objects of those types.

use crate::declare::handle::Handle;

/// A type as the note spells it: a letter, and for `r` and `O` a name.
pub type TypeLetter = (&'static str, &'static str);

/// All that the type of a function says for its record.
#[derive(Clone, Copy)]
pub struct FunctionType {
    /// Each parameter's letter, and whether it is optional.
    pub(crate) params: &'static [(TypeLetter, bool)],
    pub(crate) result: TypeLetter,
    pub(crate) is_deferred: bool,
}

/// A module or one of its classes: whatever a callback belongs to.
///
/// # Safety
/// Only [`module!`](crate::module!) implements this, together with the note that it must match.
pub unsafe trait Scope: Sized + 'static {
    /// The module itself, or the module of the class.
    type Module: Module;
    /// Its settings, as fields.
    type Settings: 'static;
    #[doc(hidden)]
    const IS_CLASS: bool;
    /// Its name in the note.
    const NAME: &'static str;
}

/// A declared module.
///
/// # Safety
/// As for [`Scope`].
pub unsafe trait Module: Scope<Module = Self> {
    /// State that is built once.
    type Shared: 'static;
    /// State that is built once for each thread.
    type Local: 'static;
}

/// A declared class. The type is the state of each object.
///
/// # Safety
/// As for [`Scope`].
pub unsafe trait Class: Scope {}

/// A declared resource type.
///
/// # Safety
/// As for [`Scope`].
pub unsafe trait Resource: Scope {}

/// An object of one of this module's classes.
pub struct Obj<'a, T> {
    pub(crate) handle: Handle,
    pub(crate) state: &'a T,
}

/// A resource of one of this module's types.
pub struct Res<'a, T> {
    pub(crate) handle: Handle,
    pub(crate) state: &'a T,
}

macro_rules! handles {
    ($($name:ident)*) => {$(
        impl<T> $name<'_, T> {
            /// Its handle.
            pub fn handle(&self) -> Handle {
                self.handle
            }
        }

        impl<T> core::ops::Deref for $name<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                self.state
            }
        }
    )*};
}

handles!(Obj Res);
