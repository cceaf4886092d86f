//! The names in `state_dir/data`. They are all that is recorded, so going back needs no room on the disk.
//!
//! | Name | Is |
//! | --- | --- |
//! | `NAME` | the module's *live* folder |
//! | `NAME.ID` | a folder that is *parked*: an original that a copy was made from, or a copy that was left |
//! | `NAME.ID.tried` | a parked copy that only a failed trial has used |
//! | `.NAME.at.ID` | an empty file, the *marker*, which says what the live folder is. Without it that is [`Id::FIRST`]. |
//! | `.NAME.at.ID.to.ID` | the marker during a switch to a parked folder |
//! | `.NAME.at.ID.to.ID.new` | the marker during a switch to a new copy |
//! | `.NAME.new` | a copy that is being made, or a folder that is being erased |
//!
//! A later layout will have other markers, and [`Entry::Unknown`] keeps this release off such a module's data.

use core::fmt::{self, Display, Formatter};
use modreg::text::cut;
use modreg_linux::sys::folder::Name;

/// One folder in a module's history, written `vVERSION-SERIAL-PARENT`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Id {
    /// The data version of its files.
    pub(super) version: u32,
    /// Higher than that of any folder which existed when it was made.
    pub(super) serial: u32,
    /// The serial of the folder that it was copied from.
    pub(super) parent: u32,
}

impl Id {
    /// What a module has before it declares a data version.
    pub(super) const FIRST: Self = Self {
        version: 0,
        serial: 0,
        parent: 0,
    };

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix('v')?.split('-').map(|it| it.parse().ok());
        let id = Self {
            version: numbers.next()??,
            serial: numbers.next()??,
            parent: numbers.next()??,
        };
        let is_spelt_so = name(format_args!("{id}")).to_bytes() == text.as_bytes();
        (is_spelt_so && id.serial < u32::MAX).then_some(id)
    }
}

impl Display for Id {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}-{}-{}", self.version, self.serial, self.parent)
    }
}

/// What the live folder is and, during a switch, what it is to become.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Marker {
    pub(super) at: Id,
    pub(super) to: Option<Id>,
    /// The switch is to a new copy, and not to a folder that was parked.
    pub(super) is_copying: bool,
}

impl Marker {
    pub(super) const fn at(at: Id) -> Self {
        Self {
            at,
            to: None,
            is_copying: false,
        }
    }
}

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Entry {
    Live,
    Parked(Id),
    Tried(Id),
    Marker(Marker),
    Draft,
    /// A marker that this release cannot read.
    Unknown,
}

/// A module's name has at most 31 bytes and no NUL, so every name here fits.
fn name(text: fmt::Arguments<'_>) -> Name {
    let text = heapless::format!(255; "{text}").unwrap_or_default();
    let mut name = Name::new();
    let _ = name.extend_from_bytes(text.as_bytes());
    name
}

impl Entry {
    /// The module whose name this is, and what it stands for. `None` for a stray name.
    pub(super) fn parse(name: &[u8]) -> Option<(&str, Self)> {
        let name = core::str::from_utf8(name).ok()?;
        let Some(hidden) = name.strip_prefix('.') else {
            let (module, rest) = cut(name, b'.');
            let entry = match rest.strip_suffix(".tried") {
                _ if module == name => Self::Live,
                Some(id) => Self::Tried(Id::parse(id)?),
                None => Self::Parked(Id::parse(rest)?),
            };
            return Some((module, entry));
        };
        let (module, rest) = cut(hidden, b'.');
        let marker = |ids: &str| match ids.split_once(".to.") {
            None => Id::parse(ids).map(Marker::at),
            Some((at, to)) => Some(Marker {
                at: Id::parse(at)?,
                to: Some(Id::parse(to.strip_suffix(".new").unwrap_or(to))?),
                is_copying: to.ends_with(".new"),
            }),
        };
        let entry = match rest {
            "new" => Self::Draft,
            _ => marker(rest.strip_prefix("at.")?).map_or(Self::Unknown, Self::Marker),
        };
        Some((module, entry))
    }

    pub(super) fn name(self, module: &str) -> Name {
        match self {
            Self::Live => name(format_args!("{module}")),
            Self::Parked(id) => name(format_args!("{module}.{id}")),
            Self::Tried(id) => name(format_args!("{module}.{id}.tried")),
            Self::Marker(Marker { at, to, is_copying }) => match to {
                None => name(format_args!(".{module}.at.{at}")),
                Some(to) if is_copying => name(format_args!(".{module}.at.{at}.to.{to}.new")),
                Some(to) => name(format_args!(".{module}.at.{at}.to.{to}")),
            },
            Self::Draft => name(format_args!(".{module}.new")),
            Self::Unknown => name(format_args!(".{module}.at.")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_reads_back_and_a_stray_one_means_nothing() {
        let id = Id {
            version: 999_999_999,
            serial: 7,
            parent: 3,
        };
        let switch = |is_copying| Marker {
            at: Id::FIRST,
            to: Some(id),
            is_copying,
        };
        for entry in [
            Entry::Live,
            Entry::Parked(id),
            Entry::Tried(id),
            Entry::Marker(Marker::at(id)),
            Entry::Marker(switch(false)),
            Entry::Marker(switch(true)),
            Entry::Draft,
            Entry::Unknown,
        ] {
            let name = entry.name("fan_2");
            assert_eq!(Entry::parse(name.to_bytes()), Some(("fan_2", entry)));
        }
        for stray in [
            "fan.bak",
            "fan.v1-2",
            "fan.v1-2-1-0",
            "fan.v01-2-1",
            "fan.v1-2-1.old",
            ".fan.swp",
        ] {
            assert_eq!(Entry::parse(stray.as_bytes()), None, "{stray}");
        }
    }
}
