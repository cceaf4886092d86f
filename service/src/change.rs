//! The commands that stop modules, in a form that can be tried again after a wind-down.

use crate::environment::Environment;
use modreg::{Error, Registry, error};

pub(crate) type Name = heapless::String<{ modreg_dynload::MAX_PATH }>;

pub(crate) enum Change {
    Unload(Name),
    Reload(Name),
    Reconfigure,
}

pub(crate) fn name(text: &str) -> Result<Name, Error> {
    text.try_into()
        .map_err(|_| error!(NotFound, "no name is that long"))
}

impl Change {
    pub(crate) fn attempt(
        &self,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) -> Result<(), Error> {
        match self {
            Self::Unload(name) => registry.try_unload(name),
            Self::Reload(name) => registry.try_reload(name),
            Self::Reconfigure => environment.try_reconfigure(registry),
        }
    }
}
