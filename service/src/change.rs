//! The commands that stop modules, in a form that can be tried again after a wind-down.

use core::fmt::{self, Display, Formatter};
use modreg::{Error, error};

pub(crate) type Name = heapless::String<{ modreg_linux::sys::MAX_PATH }>;

pub(crate) enum Change {
    Unload(Name),
    Reload(Name),
    Reconfigure,
}

pub(crate) fn name(text: &str) -> Result<Name, Error> {
    text.try_into()
        .map_err(|_| error!(NotFound, "no name is that long"))
}

/// As it was typed.
impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unload(name) => write!(f, "unload {name}"),
            Self::Reload(name) => write!(f, "reload {name}"),
            Self::Reconfigure => f.write_str("reconfigure"),
        }
    }
}
