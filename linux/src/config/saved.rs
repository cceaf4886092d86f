//! Saved settings: the file `settings` in `state_dir`. `docs/field.md` gives its format.
//! Not part of the interface.
#![allow(missing_docs)]

use super::ini::{ValueText, each_line};
use crate::keys::STATE_DIR;
use crate::sys::{Fd, Files, Path};
use modreg::text::cut;
use modreg::{ConfigWriter, Error, error};

pub const FORMAT: &str = "modreg-settings 1";
pub const MAX_FILE: usize = 64 << 10;
pub const ESCAPES: [(char, char); 3] = [('\\', '\\'), ('\n', 'n'), ('\r', 'r')];

/// Shows `visit` each key, its value as it is written, and its line's number.
pub fn each_pair(
    file: &Fd,
    path: &str,
    visit: &mut dyn FnMut(&str, &str, u32) -> Result<(), Error>,
) -> Result<(), Error> {
    file.regular(MAX_FILE)
        .map_err(|error| error.within(&path))?;
    each_line(
        file,
        path,
        &mut |line, number| match (number, cut(line, b'=')) {
            (1, _) if line == FORMAT => Ok(()),
            (1, _) => Err(error!(
                Invalid,
                "expected \"{FORMAT}\": a later release wrote it, or it is damaged"
            )),
            _ if line.is_empty() => Ok(()),
            (_, (key, value))
                if key.len() < line.len() && key.contains('.') && !key.contains([':', ';']) =>
            {
                visit(key, value, number)
            }
            _ => Err(error!(Invalid, "expected MODULE.KEY=VALUE")),
        },
    )
}

fn unescape(written: &str) -> Result<ValueText, Error> {
    let mut value = ValueText::new();
    let mut chars = written.chars();
    while let Some(next) = chars.next() {
        let escaped = |letter| {
            ESCAPES
                .iter()
                .find(|escape| escape.1 == letter)
                .map(|escape| escape.0)
        };
        let plain = if next == '\\' {
            chars.next().and_then(escaped)
        } else {
            Some(next)
        };
        plain
            .and_then(|plain| value.push(plain).ok())
            .ok_or_else(|| error!(Invalid, "the value is too long, or has an unknown escape"))?;
    }
    Ok(value)
}

/// Adds them to a configuration. A file that cannot be read is reported, and stops nothing.
pub(super) fn read(files: Files<'_>, config: &mut ConfigWriter<'_>) -> Result<(), Error> {
    let Some(path) = config
        .config()
        .value(&STATE_DIR)
        .and_then(|dir| Path::literal(format_args!("{dir}/settings")).ok())
    else {
        return Ok(());
    };
    let path = path.as_str();
    let read = files.find(path).and_then(|file| {
        file.map_or(Ok(()), |file| {
            each_pair(&file, path, &mut |key, value, line| {
                config.set_saved(key, &unescape(value)?, path, line)
            })
        })
    });
    read.or_else(|error| {
        config.remark(
            error!(
                Invalid,
                "the rest of the saved settings are passed over: {error}"
            )
            .message(),
            path,
        )
    })
}
