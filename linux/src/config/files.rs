//! Configuration files: sections, relative paths and `conf_dir`.

use super::ini::{CUT_SHORT, Key, Statement, ValueText, each_statement, lower_case};
use super::{installed, saved};
use crate::keys;
use crate::sys::{Fd, Files, Path};
use modreg::keys::{Heads, Info, Paths, Place};
use modreg::text::{Hint, cut, folder, is_name, is_slip, pieces, same};
use modreg::{ConfigWriter, Error, error, parse_bool};

/// The largest configuration file, in bytes.
const MAX_CONFIG_FILE: usize = 1 << 20;

const MAX_FILES: usize = 256;

/// Reads the INI file at `path`, if that is not empty, then `conf_dir`, the installed add-ons and
/// the saved settings. How a line is read depends on the host keys, so declare the others first.
pub fn read(files: Files<'_>, config: &mut ConfigWriter<'_>, path: &str) -> Result<(), Error> {
    config.config().keys().declare(&keys::TABLE);
    if !path.is_empty() {
        read_file(&files.open(path)?, config, path)?;
    }
    read_conf_dir(files, config)?;
    installed::read(files, config)?;
    saved::read(files, config)
}

fn read_conf_dir(files: Files<'_>, config: &mut ConfigWriter<'_>) -> Result<(), Error> {
    let Some(dir) = config.config().value(&keys::CONF_DIR) else {
        return Ok(());
    };
    // It may lie on a data partition that is still empty.
    let Some(listing) = files.find(dir)? else {
        return Ok(());
    };
    let mut last = Key::new();
    loop {
        let mut next = Key::new();
        let mut count = 0;
        let mut consider = |name: &[u8]| {
            let name = core::str::from_utf8(name).unwrap_or("");
            let wanted = name.ends_with(".ini") && !name.starts_with('.');
            count += usize::from(wanted);
            if wanted && name > last.as_str() && (next.is_empty() || name < next.as_str()) {
                next = name.try_into().unwrap_or_default();
            }
        };
        listing
            .list(&mut consider)
            .map_err(|errno| error!(System, "conf_dir {}: {errno}", dir))?;
        if count > MAX_FILES {
            return Err(error!(Setting, "conf_dir {}: more than 256 files", dir));
        } else if next.is_empty() {
            return Ok(());
        }
        let dir = dir.strip_suffix('/').unwrap_or(dir);
        let path = Path::literal(format_args!("{dir}/{next}"))?;
        match files.find(path.as_str())? {
            Some(file) => read_file(&file, config, path.as_str())?,
            None => config.remark(
                "it is a link that leads nowhere, and was passed over",
                path.as_str(),
            )?,
        }
        last = next;
    }
}

/// Turns the lines of one file into assignments.
struct Reader<'a, 'r> {
    config: &'a mut ConfigWriter<'r>,
    path: &'a str,
    line: u32,
    /// In lower case. Empty before the first header.
    section: Key,
    /// The `GROUP:NAME` that a mistyped section was meant to be. Otherwise empty.
    meant_section: Key,
    /// An error of the writer's, which names the file and line itself.
    refusal: Option<Error>,
}

impl Reader<'_, '_> {
    fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.config
            .set(key, value, self.path, self.line)
            .inspect_err(|error| self.refusal = Some(error.clone()))
    }

    /// Takes `[SECTION]`, `[GROUP:NAME]` or `[MODULE.CLASS:NAME]`.
    fn header(&mut self, header: &str) -> Result<(), Error> {
        self.meant_section.clear();
        let (kind, name) = cut(header, b':');
        if kind.len() == header.len() {
            self.section = lower_case(format_args!("{header}"))?;
            return self.keep_mistyped_header();
        }
        let name = name.trim();
        let known = self.config.config().keys().find(kind.trim());
        if let Some(group) = known.filter(|key| key.heads != Heads::Nothing) {
            let group = group.name;
            if name.is_empty() || name.contains(['.', '/']) {
                return Err(error!(
                    Setting,
                    "expected [{group}:NAME], with a name that has no dot or slash"
                ));
            }
            self.section = lower_case(format_args!("{group}:{name}"))?;
            return self.set(group, name);
        }
        let (module, class) = cut(kind, b'.');
        if module.trim().is_empty() || class.trim().is_empty() || name.is_empty() {
            return Err(error!(Setting, "expected [MODULE.CLASS:NAME]"));
        }
        self.section = lower_case(format_args!("{name}"))?;
        let class = lower_case(format_args!("{}.{}", module.trim(), class.trim()))?;
        self.set(&lower_case(format_args!(":{name}"))?, &class)
    }

    /// A header such as `[isolate vendor]` assigns nothing, and would go unseen. It is kept as an
    /// unknown key, which the crate that declared the restricting key heeds.
    fn keep_mistyped_header(&mut self) -> Result<(), Error> {
        let keys = self.config.config().keys();
        let header = self.section.clone();
        let words = header.split(|letter: char| !letter.is_ascii_alphanumeric());
        let mut groups = keys
            .top_level()
            .filter(|key| key.restricts && key.heads != Heads::Nothing);
        let meant = groups.find_map(|group| {
            // `[isolator_a]` may be a module's, and `[isolation vendor]` cannot.
            let is_like = |word: &&str| match is_name(&header) {
                true => is_slip(word, group.name),
                false => Hint::new(word, &mut [group.name].into_iter()).0.is_some(),
            };
            Some((group.name, words.clone().find(is_like)?))
        });
        let Some((group, word)) = meant else {
            return Ok(());
        };
        let (before, after) = header.split_once(word).unwrap_or_default();
        let name = if after.is_empty() { before } else { after };
        let name = name.trim_matches(|letter: char| !letter.is_ascii_alphanumeric());
        self.keep_mistyped_section(group, name)
    }

    fn keep_mistyped_section(&mut self, group: &str, name: &str) -> Result<(), Error> {
        self.meant_section = lower_case(format_args!("{group}:{name}"))?;
        self.set(&lower_case(format_args!("{group} {name}"))?, "")
    }

    /// Takes a key of a section that is, or nearly is, a restricting key of the host's. Returns false
    /// for any other, and for one that is well written.
    fn keep_mistyped_key(&mut self, key: &str, value: &str) -> Result<bool, Error> {
        let keys = self.config.config().keys();
        let group = cut(&self.section, b':').0;
        let meant = keys.restriction_like(key).filter(|meant| {
            !self.section.is_empty()
                && !key.contains('.')
                && keys.find_in(group, meant.name).is_none()
        });
        match meant {
            // `isolate = On`, in the add-on's own section.
            Some(meant) if meant.heads != Heads::Nothing && parse_bool(value).is_some() => {
                self.keep_mistyped_section(meant.name, &self.section.clone())?;
            }
            Some(meant) if !same(key, meant.name) => self.set(key, value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn pair(&mut self, key: &str, value: &str) -> Result<(), Error> {
        if self.keep_mistyped_key(key, value)? {
            return Ok(());
        }
        let keys = self.config.config().keys();
        let is_of_section =
            keys.find_in(cut(&self.section, b':').0, key).is_some() && self.section.contains(':');
        let host = keys.find(key).filter(|key| key.place == Place::Anywhere);
        if let Some(host) = host.filter(|_| !is_of_section) {
            // A key that was meant for one add-on must not count for the whole host.
            if let Some(own) = keys.find_in(cut(&self.meant_section, b':').0, key) {
                let whole = lower_case(format_args!("{}.{key}", self.meant_section))?;
                return self.set(&whole, &anchor(own, value, folder(self.path))?);
            }
            self.set(host.name, &anchor(host, value, folder(self.path))?)?;
            if self.section.is_empty() {
                return Ok(());
            }
            let hidden = format_args!("{}.{}", self.section, host.name);
            return self.config.remark_hidden(&hidden, self.path, self.line);
        }
        let is_whole = self.section.is_empty() || key.bytes().any(|byte| byte == b'.');
        let whole = match is_whole {
            true => lower_case(format_args!("{key}"))?,
            false => lower_case(format_args!("{}.{key}", self.section))?,
        };
        let host = match keys.split(&whole) {
            Some((group, _, name)) => keys.find_in(group.name, name),
            None => keys.find(&whole),
        };
        let key = if is_whole { key } else { &whole };
        match host.filter(|host| !matches!(host.syntax.paths, Paths::None)) {
            Some(host) => self.set(key, &anchor(host, value, folder(self.path))?),
            None => self.set(key, value),
        }
    }
}

fn read_file(file: &Fd, config: &mut ConfigWriter<'_>, path: &str) -> Result<(), Error> {
    let mut reader = Reader {
        config,
        path,
        line: 0,
        section: Key::new(),
        meant_section: Key::new(),
        refusal: None,
    };
    let read = each_statement(file, path, MAX_CONFIG_FILE, &mut |statement, line| {
        reader.line = line;
        match statement {
            Statement::Section(header) => reader.header(header),
            Statement::Pair {
                key,
                value,
                is_cut_short,
            } => {
                // Files on devices may mean it as a comment, so it stops no start.
                if is_cut_short {
                    let problem = error!(Setting, "line {line}: {CUT_SHORT}");
                    reader.config.remark(problem.message(), path)?;
                }
                reader.pair(key, value)
            }
        }
    });
    reader.refusal.map_or(read, Err)
}

/// The value of a host key, trimmed, and with each relative path in it put under `base`.
fn anchor(key: &Info, value: &str, base: &str) -> Result<ValueText, Error> {
    // No value holds a NUL, so with that as the separator it stays whole.
    let (is_path, separator) = match key.syntax.paths {
        Paths::None => (false, 0),
        Paths::If(is_path) => (is_path(value), 0),
        Paths::List => (true, b':'),
    };
    let mut result = ValueText::new();
    for piece in pieces(value, separator) {
        let base = if is_path && !piece.starts_with('/') {
            base
        } else {
            ""
        };
        if base.bytes().any(|byte| byte == separator) {
            return Err(error!(
                Setting,
                "{}: this file's folder has a colon in its name: use absolute paths", key.name
            ));
        }
        let joint = if result.is_empty() { "" } else { ":" };
        let pushed = [joint, base, piece]
            .iter()
            .try_for_each(|part| result.push_str(part));
        pushed.map_err(|_| error!(Setting, "the value is longer than 4096 bytes"))?;
    }
    Ok(result)
}
