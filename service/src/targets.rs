//! What may stand before the dot of a function's name, and the functions that it has.

use crate::interfaces::functions_of;
use crate::session::Session;
use crate::words::{Name, name_of};
use modreg::text::{cut, same};
use modreg::{ClassInfo, Error, Note, Registry, Signature, error};

/// A module, or the class of an instance or object.
pub(crate) struct Target<'r> {
    note: Note<'r>,
    pub(crate) class: Option<ClassInfo<'r>>,
    /// What access rules call it.
    name: Name,
}

impl<'r> Target<'r> {
    /// `given` is a module, an instance, `MODULE.CLASS` or `@N`.
    pub(crate) fn find(
        registry: &'r Registry<'_>,
        session: &Session,
        given: &str,
    ) -> Result<Self, Error> {
        let name = session.held.proper_name(registry, given)?;
        let instance = registry
            .instances()
            .find(|instance| same(instance.name, given));
        let (module, class) = cut(instance.map_or(&name, |instance| instance.class), b'.');
        let note = registry.module(module)?.note();
        let found = note.classes().find(|own| same(own.name(), class));
        if found.is_none() && !class.is_empty() {
            return Err(error!(NotFound, "{module} has no class {class}"));
        }
        Ok(Self {
            note,
            class: found,
            name,
        })
    }

    /// Shows `visit` each function or method that the session may call, with its description.
    pub(crate) fn each_function(
        &self,
        registry: &Registry<'_>,
        session: &Session,
        visit: &mut dyn FnMut(Signature<'r>, &'r str),
    ) {
        for (signature, description) in functions_of(self.note, self.class) {
            let whole = name_of(format_args!("{}.{}", self.name, signature.name()));
            if session.peer.may(registry.config(), "call", &whole) {
                visit(signature, description);
            }
        }
    }
}
