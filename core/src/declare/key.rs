//! Host keys: the keys of a configuration that belong to the host, and not to a module.
//!
//! Each crate declares the keys that it reads with [`host_keys!`](crate::host_keys!). A registry
//! knows the core's table, and those that its sources, its monitor and its reader of files declare.

use super::setting::{parse_bool, parse_int, parse_scaled, parse_seconds};
use crate::text::{cut, file_stem, same};
use core::marker::PhantomData;

/// Where a key counts in a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// In any section too, where it hides a module's setting of the same name.
    Anywhere,
    /// Before the first section.
    Top,
    /// In `[GROUP:NAME]`, for this `GROUP`. Its whole name is then `GROUP:NAME.KEY`.
    Section(&'static str),
}

/// What the key `GROUP` has to do with sections. The header `[GROUP:NAME]` is short for `GROUP = NAME`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heads {
    /// There are no such sections.
    Nothing,
    /// The crate that reads the sections judges their keys.
    Sections,
    /// Likewise, and `NAME` is an add-on. The registry loads it, and opens it anew when its section changes.
    AddonSections,
}

/// Which part of a value is a path, and so relative to the file that holds it.
#[derive(Clone, Copy)]
pub enum Paths {
    /// No part.
    None,
    /// The whole value, if the function returns true for it.
    If(fn(&str) -> bool),
    /// Each piece between colons.
    List,
}

/// The type of a key.
pub trait Type {
    /// What reading the key gives.
    type Value<'a>: Default;
    /// The accepted forms, to follow "expected".
    const EXPECTED: &'static str = "text";
    /// Which part is a path.
    const PATHS: Paths = Paths::None;

    /// Returns `None` for text that is not of this type.
    fn parse(text: &str) -> Option<Self::Value<'_>>;
}

/// A row of a [`Table`]: a key without its Rust type.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Info {
    /// In lower case.
    pub name: &'static str,
    /// Where it counts.
    pub place: Place,
    /// As a file would spell it. Empty if there is none, or if it depends on other things.
    pub default: &'static str,
    /// Whether every value counts, and not only the last.
    pub repeats: bool,
    /// Whether it takes rights away, so that a mistyped line must not be passed over.
    pub restricts: bool,
    /// Whether a value that is a name is that of an add-on, which the registry loads.
    pub loads: bool,
    /// Whether it heads sections.
    pub heads: Heads,
    /// The syntax of its type.
    pub syntax: &'static Syntax,
}

/// A [`Type`] as data.
#[non_exhaustive]
pub struct Syntax {
    /// Whether [`Type::parse`] takes the text.
    pub accepts: fn(&str) -> bool,
    /// [`Type::EXPECTED`]
    pub expected: &'static str,
    /// [`Type::PATHS`]
    pub paths: Paths,
}

impl Info {
    /// For a key that heads sections: the `NAME` and the `KEY` of `GROUP:NAME.KEY`.
    pub fn split<'a>(&self, whole: &'a str) -> Option<(&'a str, &'a str)> {
        let rest = whole.strip_prefix(self.name)?.strip_prefix(':')?;
        (self.heads != Heads::Nothing).then(|| cut(rest, b'.'))
    }
}

/// A host key of the type `T`. Read it with `Config::value`.
pub struct Key<T> {
    /// Its row.
    pub info: Info,
    kind: PhantomData<T>,
}

impl<T: Type> Key<T> {
    /// A key with one value and no default.
    pub const fn new(name: &'static str, place: Place) -> Self {
        let info = Info {
            name,
            place,
            default: "",
            repeats: false,
            restricts: false,
            loads: false,
            heads: Heads::Nothing,
            syntax: &Syntax {
                accepts: |text| T::parse(text).is_some(),
                expected: T::EXPECTED,
                paths: T::PATHS,
            },
        };
        Self {
            info,
            kind: PhantomData,
        }
    }

    /// Sets the default.
    pub const fn default(mut self, text: &'static str) -> Self {
        self.info.default = text;
        self
    }

    /// Makes every value count.
    pub const fn repeated(mut self) -> Self {
        self.info.repeats = true;
        self
    }

    /// Says that it takes rights away.
    pub const fn restricting(mut self) -> Self {
        self.info.restricts = true;
        self
    }

    /// Says that a key of a section names an add-on to load.
    pub const fn loading(mut self) -> Self {
        self.info.loads = true;
        self
    }

    /// Makes it head sections, of which there may be several.
    pub const fn heads(mut self, heads: Heads) -> Self {
        self.info.heads = heads;
        self.repeated()
    }

    /// Its name.
    pub const fn name(&self) -> &'static str {
        self.info.name
    }

    /// The value of the text that `find` has for this key's name, or else the default.
    pub fn read<'a>(&self, find: impl FnOnce(&str) -> Option<&'a str>) -> T::Value<'a> {
        find(self.name())
            .and_then(T::parse)
            .or_else(|| T::parse(self.info.default))
            .unwrap_or_default()
    }
}

/// The keys of one [`host_keys!`](crate::host_keys!).
pub struct Table(pub &'static [Info]);

impl Table {
    /// The key with this name, in any letter case.
    pub fn find(&self, name: &str) -> Option<&'static Info> {
        self.0.iter().find(|key| same(key.name, name))
    }
}

/// Declares a constant for each [`Key`], their `TABLE`, and `HELP` with each one's doc comment.
///
/// ```
/// use modreg::keys::{Key, Place, Seconds};
///
/// modreg::host_keys! {
///     /// How long the display stays lit.
///     BACKLIGHT: Seconds = Key::new("backlight", Place::Top).default("2.5");
/// }
///
/// let mut registry = modreg::Registry::new(modreg::storage!(modreg::Storage));
/// registry.config().keys().declare(&TABLE);
/// assert_eq!(registry.config().value(&BACKLIGHT), 2500);
/// assert!(registry.configure("backlight", "long").is_err());
/// ```
#[macro_export]
macro_rules! host_keys {
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty = $key:expr;)+) => {
        $($(#[doc = $help])+ pub const $name: $crate::keys::Key<$type> = $key;)+

        /// These keys, to declare to a registry.
        pub static TABLE: $crate::keys::Table = $crate::keys::Table(&[$($name.info),+]);

        /// The help for each key of `TABLE`. It stands apart so that no device links it.
        pub const HELP: &[&str] = &[$(concat!($($help),+).trim_ascii()),+];
    };
}

/// Any text.
pub struct Text;

impl Type for Text {
    type Value<'a> = &'a str;

    fn parse(text: &str) -> Option<&str> {
        Some(text)
    }
}

/// The path of a file or folder. An empty one reads as `None`.
pub struct FilePath;

impl Type for FilePath {
    type Value<'a> = Option<&'a str>;
    const PATHS: Paths = Paths::If(|_| true);

    fn parse(text: &str) -> Option<Option<&str>> {
        Some(Some(text).filter(|path| !path.is_empty()))
    }
}

/// An add-on: a name, or a path if it has a slash.
pub struct Addon;

impl Type for Addon {
    type Value<'a> = &'a str;
    const PATHS: Paths = Paths::If(|text| text.bytes().any(|byte| byte == b'/'));

    fn parse(text: &str) -> Option<&str> {
        Some(text)
    }
}

/// On or Off.
pub struct Flag;

impl Type for Flag {
    type Value<'a> = bool;
    const EXPECTED: &'static str = "On or Off";

    fn parse(text: &str) -> Option<bool> {
        parse_bool(text)
    }
}

/// Seconds, with up to three decimals. It reads as milliseconds.
pub struct Seconds;

impl Type for Seconds {
    type Value<'a> = u32;
    const EXPECTED: &'static str = "seconds, such as 30 or 0.5, up to 86400";

    fn parse(text: &str) -> Option<u32> {
        parse_seconds(text)
    }
}

/// A whole number that is not negative.
pub struct Count;

impl Type for Count {
    type Value<'a> = u32;
    const EXPECTED: &'static str = "a count";

    fn parse(text: &str) -> Option<u32> {
        parse_int(text)?.try_into().ok()
    }
}

/// A number of bytes.
pub struct Size;

impl Type for Size {
    type Value<'a> = u64;
    const EXPECTED: &'static str = "a size, such as 32M";

    fn parse(text: &str) -> Option<u64> {
        parse_scaled(text)?.try_into().ok()
    }
}

/// An add-on, as a configuration can call it.
#[derive(Clone, Copy)]
pub struct AddonName<'a> {
    /// Its module's name, or empty if that is not known.
    pub module: &'a str,
    /// Its file's path, if that stands in for a name. Otherwise empty.
    pub path: &'a str,
}

impl<'a> AddonName<'a> {
    /// An add-on that declares this name.
    pub fn of_module(module: &'a str) -> Self {
        Self { module, path: "" }
    }

    /// An add-on whose module's name is not known.
    pub fn of_path(path: &'a str) -> Self {
        Self { module: "", path }
    }

    /// The names that a request spells: `fan` only itself, and `/lib/libfan-1.2.so` both `libfan` and `fan`.
    pub fn spelt_by(request: &str) -> [&str; 2] {
        let stem = file_stem(request);
        let mut pairs = stem.as_bytes().windows(2);
        let version = pairs.position(|pair| matches!(pair, [b'-' | b'.', b'0'..=b'9']));
        let name = file_stem(version.and_then(|at| stem.get(..at)).unwrap_or(stem));
        let short = name
            .strip_prefix("lib")
            .filter(|_| name.len() < request.len());
        [name, short.unwrap_or(name)]
    }

    /// Whether a name or a path in the configuration spells this add-on's name.
    #[inline(never)]
    pub fn is(self, given: &str) -> bool {
        let [long, short] = Self::spelt_by(given);
        let [own_long, own_short] = Self::spelt_by(self.path);
        [self.module, own_long, own_short]
            .iter()
            .any(|own| !own.is_empty() && (same(own, long) || same(own, short)))
    }
}
