//! Who a client is, and what the `[access:NAME]` sections grant it. Not part of the interface.

use self::keys::{ALLOW, GROUP, USER};
use crate::verbs::Verb;
use core::fmt::{self, Display, Formatter};
use modreg::text::{Show, cut, first_word, same};
use modreg::{Assignment, Config, Error, check_topic, error, parse_int, topic_matches};
use modreg_dynload::keys::{ISOLATE, TRUSTED_KEY};
use modreg_linux::config::users;
use modreg_linux::keys::ACCESS;
use modreg_linux::sys::peer::{Credentials, Groups};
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

/// Who a client is. All zeros are the owner, who may do anything.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peer {
    pub(crate) uid: u32,
    pid: u32,
    /// Its connection, if it is limited.
    #[cfg_attr(
        not(feature = "dlopen"),
        expect(dead_code, reason = "only `install` asks")
    )]
    pub(crate) socket: i32,
    /// It is neither root nor the board's user, so it has only what sections grant.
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

/// The keys and values of the sections that count, each with its section's bit.
fn lines(config: Config<'_>) -> impl Iterator<Item = (u64, &str, &str)> {
    config.entries().filter_map(move |entry| {
        let (section, key) = ACCESS.info.split(entry.key)?;
        let mut names = config.values(&ACCESS).take(MAX_SECTIONS);
        let at = names.position(|name| same(name, section))?;
        Some((1 << at, key, entry.value))
    })
}

/// The verb of an `allow`, and its pattern if it has one.
fn grant(value: &str) -> (&str, &str) {
    match first_word(value) {
        (function, "") if function.contains('.') => ("call", function),
        words => words,
    }
}

/// Refuses a pattern that cannot mean what its author meant. Such a line grants nothing.
fn check_pattern(verb: &str, pattern: &str) -> Result<(), &'static str> {
    let start = pattern.strip_suffix('*').unwrap_or(pattern);
    match verb {
        _ if start.is_empty() => Ok(()),
        "install" if start.starts_with('/') && !start.contains('*') => Ok(()),
        "install" => Err("expected a file's full path, or its start and a *"),
        "call" if start == pattern && !pattern.contains('.') => {
            Err("expected TARGET.FUNCTION, or its start and a *")
        }
        _ => check_topic(pattern, true).map_err(|_| "expected one name, or its start and a *"),
    }
}

fn check_grant(config: Config<'_>, value: &str) -> Result<(), Error> {
    let (verb, pattern) = grant(value);
    if verb == "*" {
        return Err(error!(
            Setting,
            "name each command; call * grants every function"
        ));
    }
    Verb::named(verb)?;
    check_pattern(verb, pattern).map_err(|cause| error!(Setting, "{cause}"))?;
    let is_key = |entry: Assignment<'_>| {
        let in_section = ISOLATE.info.split(entry.key).map(|(_, key)| key);
        same(in_section.unwrap_or(entry.key), TRUSTED_KEY.name())
    };
    if verb == "install" && !config.entries().any(is_key) {
        return Err(error!(
            Setting,
            "a client may install only signed add-ons: add \"trusted_key = KEY.pub\""
        ));
    }
    Ok(())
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
            () if same(key, ALLOW.name()) => check_grant(config, value),
            () => Err(error!(
                Setting,
                "expected user, group or allow; until it is mended, [access:{section}] grants nothing"
            )),
        };
        let _ = checked.inspect_err(|error| report(&entry.locate(&error.within(&entry.key))));
    }
}

fn is_owner(uid: u32) -> bool {
    uid == 0 || uid == process::user()
}

/// A bit for each section that names the client's user or one of its groups.
fn sections_of(socket: i32, client: &Credentials, config: Config<'_>) -> u64 {
    let groups = Groups::of(socket);
    let groups = groups.as_ref().map_or(&[][..], Groups::as_slice);
    let mut naming = 0;
    let mut mistyped = 0;
    for (bit, key, value) in lines(config) {
        let id = || id_of(Files::default(), key, value);
        let names_it = match () {
            () if same(key, USER.name()) => id() == Some(client.uid),
            () if same(key, GROUP.name()) => {
                id().is_some_and(|id| id == client.gid || groups.contains(&id))
            }
            () if same(key, ALLOW.name()) => false,
            // An unknown key, such as `deny`, may be meant to narrow what the others grant.
            () => {
                mistyped |= bit;
                false
            }
        };
        naming |= if names_it { bit } else { 0 };
    }
    naming & !mistyped
}

impl Peer {
    pub(crate) const fn owner() -> Self {
        Self {
            uid: 0,
            pid: 0,
            socket: 0,
            is_limited: false,
            sections: 0,
        }
    }

    /// The client at the other end of `socket`. One that the kernel does not name has no rights.
    pub(crate) fn at(socket: i32, config: Config<'_>) -> Self {
        let credentials = Credentials::of(socket);
        let (uid, pid) = credentials
            .as_ref()
            .map_or((u32::MAX, 0), |known| (known.uid, known.pid));
        let is_limited = !is_owner(uid);
        let limited = credentials.ok().filter(|_| is_limited);
        Self {
            uid,
            pid,
            socket,
            is_limited,
            sections: limited.map_or(0, |known| sections_of(socket, &known, config)),
        }
    }

    /// No section names it.
    pub(crate) fn is_stranger(self) -> bool {
        self.is_limited && self.sections == 0
    }

    /// Whether it has a grant of `verb` whose pattern `covers` takes. One without a pattern covers all.
    fn has(self, config: Config<'_>, verb: &str, covers: &dyn Fn(&str) -> bool) -> bool {
        !self.is_limited
            || lines(config)
                .filter(|&(bit, key, _)| self.sections & bit != 0 && same(key, ALLOW.name()))
                .map(|(_, _, value)| grant(value))
                .filter(|&(granted, pattern)| {
                    granted == verb && check_pattern(verb, pattern).is_ok()
                })
                .any(|(_, pattern)| pattern.is_empty() || covers(pattern))
    }

    /// Whether it may run `verb` with some argument.
    pub(crate) fn may_ever(self, config: Config<'_>, verb: &str) -> bool {
        self.has(config, verb, &|_| true)
    }

    /// The lines that would grant it a command.
    pub(crate) fn advice<'a>(self, verb: &'a str, subject: &'a str) -> impl Display {
        let space = if subject.is_empty() { "" } else { " " };
        Show(move |f: &mut Formatter<'_>| {
            write!(
                f,
                "add \"allow = {verb}{space}{subject}\" to an [access:NAME] section with \"user = {}\"",
                self.uid
            )
        })
    }

    /// `subject` is the command's first argument, or empty.
    pub(crate) fn may(self, config: Config<'_>, verb: &str, subject: &str) -> bool {
        self.needs_no_grant(config, verb)
            || self.has(config, verb, &|pattern| topic_matches(pattern, subject))
    }

    /// Like [`Peer::may_ever`], also for the commands that need no grant of their own.
    pub(crate) fn may_use(self, config: Config<'_>, verb: &str) -> bool {
        self.needs_no_grant(config, verb) || self.may_ever(config, verb)
    }

    fn needs_no_grant(self, config: Config<'_>, verb: &str) -> bool {
        match verb {
            // `complete` gives only the words that the client may use.
            "exit" | "complete" => true,
            "end" => self.may_ever(config, "begin"),
            "unwatch" => self.may_ever(config, "watch"),
            "drop" => self.may_ever(config, "new"),
            _ => false,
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
