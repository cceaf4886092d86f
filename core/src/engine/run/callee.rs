//! What a call by name can reach: a module's function, or an object's method.

use crate::declare::signature::Signature;
use crate::engine::tables::functions::Function;
use crate::engine::tables::modules::ModuleId;
use crate::engine::tables::objects::Object;

/// A method of a live object.
#[derive(Clone, Copy)]
pub(crate) struct Method<'a> {
    pub(crate) object: &'a Object,
    pub(crate) signature: Signature<'a>,
    pub(crate) callback: u16,
}

/// What a name with a dot can call.
#[derive(Clone, Copy)]
pub(crate) enum Callee<'a> {
    Function(&'a Function),
    Method(Method<'a>),
}

impl Callee<'_> {
    pub(crate) fn module(self) -> ModuleId {
        match self {
            Self::Function(function) => function.module(),
            Self::Method(method) => method.object.module(),
        }
    }
}
