//! A bundle's `release.ini`: its name, version and probes, and settings of its own modules.
//! Not part of the interface.

use super::ini::{CUT_SHORT, Key, Statement, each_statement, lower_case};
use crate::sys::Fd;
use modreg::text::{Hint, MAX_NAME, cut, is_name};
use modreg::{Error, error, version};

pub const FILE: &str = "release.ini";

/// The longest version of a release, in bytes.
pub const MAX_VERSION: usize = 64;

pub const MAX_PROBES: usize = 64;

const MAX_FILE: usize = 64 << 10;
const MAX_INSTANCES: usize = 64;

pub enum Item<'a> {
    Name(&'a str),
    Version(&'a str),
    /// A function and its arguments.
    Probe(&'a str),
    /// As `ConfigWriter::set` takes it. It is of a member, or of an instance that the file declares.
    Assign {
        key: &'a str,
        value: &'a str,
    },
}

/// Whether a release may have this name.
pub fn is_release_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

pub fn is_release_version(text: &str) -> bool {
    text.len() <= MAX_VERSION && version::is_valid(text)
}

struct Reader<'a> {
    is_member: &'a dyn Fn(&str) -> bool,
    visit: &'a mut dyn FnMut(Item<'_>, u32) -> Result<(), Error>,
    line: u32,
    /// Empty before the first header.
    section: Key,
    instances: heapless::Vec<heapless::String<MAX_NAME>, MAX_INSTANCES>,
    probes: usize,
    has_name: bool,
    has_version: bool,
}

impl Reader<'_> {
    fn check_own(&self, name: &str) -> Result<(), Error> {
        if (self.is_member)(name) || self.instances.iter().any(|own| own == name) {
            return Ok(());
        }
        Err(error!(
            Setting,
            "{name} is neither an add-on of this release nor an instance that is declared above: all else is for the device's own configuration"
        ))
    }

    fn header(&mut self, header: &str) -> Result<(), Error> {
        let header = lower_case(format_args!("{header}"))?;
        let (kind, name) = cut(&header, b':');
        if kind.len() == header.len() {
            self.section = header.clone();
            return self.check_own(&header);
        }
        let (module, class) = cut(kind, b'.');
        let [module, class, name] = [module, class, name].map(str::trim);
        if !(self.is_member)(module) || !is_name(class) || !is_name(name) {
            return Err(error!(
                Setting,
                "expected [MODULE.CLASS:NAME], with an add-on of this release: grants are for the device's own configuration"
            ));
        }
        let added = name.try_into().map(|name| self.instances.push(name));
        if !matches!(added, Ok(Ok(()))) {
            return Err(error!(Setting, "more than {MAX_INSTANCES} instances"));
        }
        self.section = lower_case(format_args!("{name}"))?;
        let key = &lower_case(format_args!(":{name}"))?;
        let value = &lower_case(format_args!("{module}.{class}"))?;
        (self.visit)(Item::Assign { key, value }, self.line)
    }

    fn pair(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let key = match self.section.is_empty() || key.contains('.') {
            true => lower_case(format_args!("{key}"))?,
            false => lower_case(format_args!("{}.{key}", self.section))?,
        };
        let once = |is_given: &mut bool| match core::mem::replace(is_given, true) {
            true => Err(error!(Setting, "{key} is given twice")),
            false => Ok(()),
        };
        let item = match key.as_str() {
            "name" if is_release_name(value) => {
                once(&mut self.has_name).map(|()| Item::Name(value))
            }
            "name" => Err(error!(
                Setting,
                "name: expected up to {MAX_NAME} small letters, digits, _ and -, with a letter first"
            )),
            "version" if is_release_version(value) => {
                once(&mut self.has_version).map(|()| Item::Version(value))
            }
            "version" => Err(error!(
                Setting,
                "version: expected one such as 1.2.0, of up to {MAX_VERSION} bytes"
            )),
            "probe" if value.is_empty() => Err(error!(Setting, "probe: expected a call")),
            "probe" if self.probes == MAX_PROBES => {
                Err(error!(Full, "a release has at most {MAX_PROBES} probes"))
            }
            "probe" => {
                self.probes += 1;
                Ok(Item::Probe(value))
            }
            key if key.contains('.') => self
                .check_own(cut(key, b'.').0)
                .map(|()| Item::Assign { key, value }),
            key => {
                let hint = Hint::new(key, &mut ["name", "version", "probe"].into_iter());
                Err(error!(
                    Setting,
                    "unknown key {key}{hint}: a release sets no host key"
                ))
            }
        };
        (self.visit)(item?, self.line)
    }
}

/// Shows each item to `visit`, with its line. `is_member` is asked about names in lower case.
///
/// # Errors
/// The file has no name or no version, has a bad line, or assigns to anything but its own modules.
pub fn read(
    file: &Fd,
    path: &str,
    is_member: &dyn Fn(&str) -> bool,
    visit: &mut dyn FnMut(Item<'_>, u32) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut reader = Reader {
        is_member,
        visit,
        line: 0,
        section: Key::new(),
        instances: heapless::Vec::new(),
        probes: 0,
        has_name: false,
        has_version: false,
    };
    each_statement(file, path, MAX_FILE, &mut |statement, line| {
        reader.line = line;
        match statement {
            Statement::Section(header) => reader.header(header),
            Statement::Pair {
                is_cut_short: true, ..
            } => Err(error!(Setting, "{CUT_SHORT}")),
            Statement::Pair { key, value, .. } => reader.pair(key, value),
        }
    })?;
    match reader.has_name && reader.has_version {
        true => Ok(()),
        false => Err(error!(
            Setting,
            "{path}: it needs a name and a version, before any section"
        )),
    }
}
