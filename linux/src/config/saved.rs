//! Saved settings: the file `settings` in `state_dir`. `docs/fleet.md` gives its format.
//! Not part of the interface.
#![allow(missing_docs)]

use super::ini::ValueText;
use crate::keys::STATE_DIR;
use crate::sys::{self, Files, Pages, Path};
use modreg::text::{Lossy, cut};
use modreg::{ConfigWriter, Error, error, version};

/// The first line. Format 1 lacked the versions.
pub const FORMAT: &str = "modreg-settings 2";
pub const MAX_FILE: usize = 64 << 10;
pub const ESCAPES: [(char, char); 3] = [('\\', '\\'), ('\n', 'n'), ('\r', 'r')];
const MAX_KEY: usize = 255;

/// One line: `[VERSION ]KEY=VALUE`.
#[derive(Clone, Copy)]
pub struct Saved<'a> {
    /// Of the add-on that took the value. Empty for a value that every version sees.
    pub version: &'a str,
    pub key: &'a str,
    /// With its escapes.
    pub written: &'a str,
}

impl<'a> Saved<'a> {
    /// `value` gets the value without its escapes.
    fn parse(line: &'a [u8], value: &mut ValueText) -> Option<Self> {
        let line = core::str::from_utf8(line).ok()?;
        let (version, pair) = match cut(line, b' ') {
            (first, rest) if version::is_valid(first) => (first, rest),
            _ => ("", line),
        };
        let (key, written) = cut(pair, b'=');
        let is_in_key = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b':' | b';');
        let is_key = key.len() < pair.len().min(MAX_KEY + 1)
            && !cut(key, b'.').1.is_empty()
            && key.bytes().all(is_in_key);
        is_key.then(|| unescape(written, value))??;
        Some(Self {
            version,
            key,
            written,
        })
    }
}

fn unescape(written: &str, value: &mut ValueText) -> Option<()> {
    value.clear();
    let mut chars = written.chars();
    while let Some(next) = chars.next() {
        let plain = match next {
            '\0' => return None,
            '\\' => {
                let letter = chars.next()?;
                ESCAPES.iter().find(|escape| escape.1 == letter)?.0
            }
            plain => plain,
        };
        value.push(plain).ok()?;
    }
    Some(())
}

/// The whole file.
pub struct Contents {
    bytes: Pages<[u8; MAX_FILE]>,
    length: usize,
}

type Visit<'v> = &'v mut dyn FnMut(Saved<'_>, &str) -> Result<(), Error>;

impl Contents {
    /// `None` if there is no such file.
    ///
    /// # Errors
    /// If it cannot be read, or is no regular file of at most [`MAX_FILE`] bytes.
    pub fn read(files: Files<'_>, path: &str) -> Result<Option<Self>, Error> {
        let Some(file) = files.find(path)? else {
            return Ok(None);
        };
        file.regular(MAX_FILE)
            .map_err(|error| error.within(&path))?;
        let mut bytes = Pages::zeroed().map_err(|errno| errno.about(path))?;
        let length = sys::read_at(file.raw(), &mut *bytes, 0).map_err(|errno| errno.about(path))?;
        Ok(Some(Self { bytes, length }))
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or(&[])
    }

    /// Shows `visit` each good line, and its value. Gives the number of the first damaged one.
    ///
    /// # Errors
    /// `Unsupported` for a later format, and those of `visit`.
    pub fn each(&self, visit: Visit<'_>) -> Result<Option<usize>, Error> {
        let bytes = self.bytes();
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut value = ValueText::new();
        let mut damaged = None;
        for (at, whole) in bytes.split(|&byte| byte == b'\n').enumerate() {
            for line in whole.split(|&byte| byte == b'\r') {
                match line.trim_ascii().strip_prefix(b"modreg-settings ") {
                    Some(b"1" | b"2") => {}
                    Some(format) if format.iter().all(u8::is_ascii_digit) => {
                        return Err(error!(
                            Unsupported,
                            "a later release of modreg wrote them, in format {}",
                            Lossy(format)
                        ));
                    }
                    _ if line.trim_ascii().is_empty() => {}
                    _ => match Saved::parse(line, &mut value) {
                        Some(saved) => visit(saved, &value)?,
                        None => damaged = damaged.or(Some(at + 1)),
                    },
                }
            }
        }
        Ok(damaged)
    }
}

/// Adds them to a configuration. What cannot be read is reported, and stops nothing.
pub(super) fn read(files: Files<'_>, config: &mut ConfigWriter<'_>) -> Result<(), Error> {
    let Some(path) = config
        .config()
        .value(&STATE_DIR)
        .and_then(|dir| Path::concat(&[dir, "/settings"]).ok())
    else {
        return Ok(());
    };
    let path = path.as_str();
    let add = &mut |saved: Saved<'_>, value: &str| {
        let source = if saved.version.is_empty() {
            path
        } else {
            saved.version
        };
        config.set_saved(saved.key, value, source)
    };
    let read =
        Contents::read(files, path).and_then(|file| file.map_or(Ok(None), |it| it.each(add)));
    let problem = match read {
        Ok(None) => return Ok(()),
        Ok(Some(line)) => error!(
            Invalid,
            "line {line} is damaged, and is passed over: expected MODULE.KEY=VALUE"
        ),
        Err(error) => error!(Invalid, "saved settings are passed over: {error}"),
    };
    config.remark(problem.message(), path)
}
