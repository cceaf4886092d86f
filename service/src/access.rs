//! Who a client is, and what the `[access:NAME]` sections grant it. Not part of the interface.

use self::keys::{ALLOW, GROUP, USER};
use crate::verbs::Verb;
use core::fmt::{self, Display, Formatter};
use modreg::text::{cut, same, trim};
use modreg::{Config, Error, check_topic, error, parse_int, topic_matches};
use modreg_linux::config::users;
use modreg_linux::keys::ACCESS;
use modreg_linux::sys::socket::Credentials;
use modreg_linux::sys::{Files, process};

/// The keys of `[access:NAME]`. [`check`] judges their values, since that needs the device's files.
pub mod keys {
    use modreg::keys::{Key, Place, Text};

    const PLACE: Place = Place::Section(super::ACCESS.name());

    modreg::host_keys! {
        /// A name from `/etc/passwd`, or a number.
        USER: Text = Key::new("user", PLACE).repeated();
        /// A name from `/etc/group`, or a number.
        GROUP: Text = Key::new("group", PLACE).repeated();
        /// A command that these users and groups may run.
        ALLOW: Text = Key::new("allow", PLACE).repeated();
    }
}

const MAX_SECTIONS: usize = u64::BITS as usize;

/// Where a client stands. All zeros are one that may do anything.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peer {
    uid: u32,
    pid: u32,
    /// It is neither root nor the board's owner, and there are sections.
    pub(crate) is_limited: bool,
    /// A bit for each section that names it.
    sections: u64,
}

impl Display for Peer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "uid {} (pid {})", self.uid, self.pid)
    }
}

pub(crate) fn has_sections(config: Config<'_>) -> bool {
    config.given(&ACCESS).is_some()
}

/// Zero if there are no sections, and otherwise changes when they do.
pub(crate) fn fingerprint(config: Config<'_>) -> u32 {
    let texts = config
        .entries()
        .filter(|entry| {
            entry
                .key
                .get(..ACCESS.name().len())
                .is_some_and(|start| same(start, ACCESS.name()))
        })
        .flat_map(|entry| [entry.key, entry.value]);
    texts.fold(0, |sum, text| {
        modreg::text::hash(text).wrapping_add(sum.wrapping_mul(31))
    })
}

/// The values of one key, each with its section's bit.
fn values<'a>(config: Config<'a>, key: &'static str) -> impl Iterator<Item = (u64, &'a str)> {
    config.entries().filter_map(move |entry| {
        let (section, _) = ACCESS
            .info
            .split(entry.key)
            .filter(|(_, own)| same(own, key))?;
        Some((
            1 << config
                .values(&ACCESS)
                .take(MAX_SECTIONS)
                .position(|name| same(name, section))?,
            entry.value,
        ))
    })
}

/// The verb of an `allow`, and its pattern if it has one.
fn grant(value: &str) -> (&str, &str) {
    match cut(value, b' ') {
        (function, "") if function.contains('.') => ("call", function),
        (verb, pattern) => (verb, trim(pattern)),
    }
}

fn id_of(files: Files<'_>, key: &str, name: &str) -> Option<u32> {
    let table = if same(key, USER.name()) {
        "/etc/passwd"
    } else {
        "/etc/group"
    };
    parse_int(name).map_or_else(|| users::id_of(files, table, name), |id| id.try_into().ok())
}

/// Reports each line that grants nothing, because it is mistyped.
pub fn check(files: Files<'_>, config: Config<'_>, report: &mut dyn FnMut(&Error)) {
    if config.values(&ACCESS).count() > MAX_SECTIONS {
        report(&error!(
            Full,
            "only the first {MAX_SECTIONS} access sections count"
        ));
    }
    for entry in config.entries() {
        let (Some((section, key)), value) = (ACCESS.info.split(entry.key), entry.value) else {
            continue;
        };
        let checked = match () {
            () if !config.values(&ACCESS).any(|name| same(name, section)) => {
                Err(error!(Setting, "there is no [access:{section}]"))
            }
            () if same(key, USER.name()) || same(key, GROUP.name()) => id_of(files, key, value)
                .map(drop)
                .ok_or_else(|| error!(Setting, "no {key} {value}")),
            () if same(key, ALLOW.name()) => match grant(value) {
                ("*", _) => Err(error!(
                    Setting,
                    "name each command; call * grants every function"
                )),
                (verb, "") => Verb::named(verb).map(drop),
                (verb, pattern) => Verb::named(verb).and(
                    check_topic(pattern, true)
                        .map_err(|_| error!(Setting, "expected one name, or its start and a *")),
                ),
            },
            () => Err(error!(Setting, "expected user, group or allow")),
        };
        let _ = checked.inspect_err(|error| report(&entry.locate(&error.within(&entry.key))));
    }
}

fn is_owner(uid: u32) -> bool {
    uid == 0 || uid == process::user()
}

impl Peer {
    pub(crate) const fn owner() -> Self {
        Self {
            uid: 0,
            pid: 0,
            is_limited: false,
            sections: 0,
        }
    }

    /// Whoever cannot be told is nobody.
    pub(crate) fn at(socket: i32, config: Config<'_>) -> Self {
        let Ok(Credentials { pid, uid, groups }) = Credentials::of(socket) else {
            return Self {
                uid: u32::MAX,
                is_limited: has_sections(config),
                ..Self::owner()
            };
        };
        let is_limited = has_sections(config) && !is_owner(uid);
        let naming = |key, is_own: &dyn Fn(u32) -> bool| {
            let named = values(config, key).filter(|(_, name)| {
                is_limited && id_of(Files::default(), key, name).is_some_and(is_own)
            });
            named.fold(0, |bits, (bit, _)| bits | bit)
        };
        Self {
            uid,
            pid,
            is_limited,
            sections: naming(USER.name(), &|id| id == uid)
                | naming(GROUP.name(), &|id| groups.contains(&id)),
        }
    }

    /// It is root, or the board's own user.
    pub(crate) fn is_owner(self) -> bool {
        is_owner(self.uid)
    }

    pub(crate) fn shut_out(self) -> Self {
        Self {
            sections: 0,
            ..self
        }
    }

    /// No section names it.
    pub(crate) fn is_stranger(self) -> bool {
        self.is_limited && self.sections == 0
    }

    /// Whether it has a grant of `verb` whose pattern `covers` takes. One without a pattern covers all.
    fn has(self, config: Config<'_>, verb: &str, covers: &dyn Fn(&str) -> bool) -> bool {
        let own = || {
            values(config, ALLOW.name())
                .filter(|(bit, _)| self.sections & bit != 0)
                .map(|(_, value)| grant(value))
        };
        !self.is_limited
            || own().any(|(granted, pattern)| {
                granted == verb && (pattern.is_empty() || covers(pattern))
            })
    }

    /// `subject` is the command's first argument, or empty.
    pub(crate) fn may(self, config: Config<'_>, verb: &str, subject: &str) -> bool {
        let undoes = |other| self.has(config, other, &|_| true);
        match verb {
            "exit" => true,
            "end" if undoes("begin") => true,
            "unwatch" if undoes("watch") => true,
            "drop" if undoes("new") => true,
            _ => self.has(config, verb, &|pattern| topic_matches(pattern, subject)),
        }
    }

    /// Whether it may call anything of this module or instance.
    pub(crate) fn may_know(self, config: Config<'_>, target: &str) -> bool {
        self.has(config, "call", &|pattern| {
            cut(pattern, b'.').0 == target
                || pattern.ends_with('*') && topic_matches(pattern, target)
        })
    }
}
