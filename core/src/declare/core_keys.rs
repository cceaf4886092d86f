//! The host keys that the registry itself reads.

use super::key::{Addon, Key, Place, Seconds, Text, Type};
use super::signature::Signature;
use super::version;
use crate::text::{cut, first_word, is_name};

crate::host_keys! {
    /// An add-on to load: a name, or a path if it has a slash.
    EXTENSION: Addon = Key::new("extension", Place::Anywhere).repeated();
    /// A module that is loaded if need be, and whose failure fails the whole start.
    REQUIRED: Text = Key::new("required", Place::Anywhere).repeated();
    /// A module that may override functions.
    ALLOW_OVERRIDE: Text = Key::new("allow_override", Place::Anywhere).repeated();
    /// A method of a kind that the host defines: `KIND.SIGNATURE`.
    CLASS_KIND: KindMethod = Key::new("class_kind", Place::Anywhere).repeated();
    /// The instance that takes the log. `logger = log.syslog` makes one, called `logger`.
    LOGGER: Text = Key::new("logger", Place::Anywhere);
    /// The lowest version of an add-on that may be loaded: `NAME VERSION`.
    MIN_VERSION: NameAndVersion = Key::new("min_version", Place::Anywhere).repeated().restricting();
    /// Seconds that modules have to finish their work before they are stopped.
    STOP_TIMEOUT: Seconds = Key::new("stop_timeout", Place::Top).default("30");
}

/// `KIND.SIGNATURE`
pub struct KindMethod;

impl Type for KindMethod {
    type Value<'a> = (&'a str, &'a str);
    const EXPECTED: &'static str = "KIND.SIGNATURE, such as sensor.read() -> d";

    fn parse(text: &str) -> Option<(&str, &str)> {
        let (kind, method) = cut(text, b'.');
        (is_name(kind) && Signature::parse(method).is_some()).then_some((kind, method))
    }
}

/// `NAME VERSION`
pub struct NameAndVersion;

impl Type for NameAndVersion {
    type Value<'a> = (&'a str, &'a str);
    const EXPECTED: &'static str = "NAME VERSION";

    fn parse(text: &str) -> Option<(&str, &str)> {
        let (name, least) = first_word(text);
        (!name.is_empty() && version::is_valid(least)).then_some((name, least))
    }
}
