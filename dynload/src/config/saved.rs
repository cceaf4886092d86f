//! Saved settings: the file `settings` in `state_dir`. `docs/field.md` gives its format.
//! Not part of the interface.
#![allow(missing_docs)]

use super::ini::{MAX_LINE, ValueText, each_line};
use crate::sys::{self, Fd, Files, Path};
use core::fmt::Write;
use core::time::Duration;
use modreg::text::{cut, same};
use modreg::{Config, ConfigWriter, Error, error};

const FORMAT: &str = "modreg-settings 1";
const MAX_FILE: usize = 64 << 10;
/// How long one board waits for another to save.
const PATIENCE: Duration = Duration::from_secs(3);
const ESCAPES: [(char, char); 3] = [('\\', '\\'), ('\n', 'n'), ('\r', 'r')];

fn folder(config: Config<'_>) -> Option<&str> {
    config.get("state_dir").filter(|dir| !dir.is_empty())
}

/// Shows `visit` each key, its value as it is written, and its line's number.
fn each_pair(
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
    let (mut value, mut chars) = (ValueText::new(), written.chars());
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
    let Some(path) =
        folder(config.config()).and_then(|dir| Path::literal(format_args!("{dir}/settings")).ok())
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

/// A new file that is whole on the disk, and takes the old one's place at [`Draft::commit`].
pub struct Draft {
    lock: Fd,
    new: Path,
    path: Path,
    /// The old file has the key.
    pub had_key: bool,
}

impl Draft {
    /// With `None`, the key is left out.
    pub fn new(config: Config<'_>, key: &str, value: Option<&str>) -> Result<Self, Error> {
        let dir = folder(config)
            .ok_or_else(|| error!(Setting, "no state_dir is set, so nothing can be saved"))?;
        let _ = Path::new(dir)?.make_folder();
        let lock = Path::new(dir)?
            .lock_folder(PATIENCE)
            .map_err(|errno| errno.about(dir))?;
        let [path, new] =
            ["settings", "settings.new"].map(|name| Path::format(format_args!("{dir}/{name}")));
        let mut draft = Self {
            lock,
            new: new?,
            path: path?,
            had_key: false,
        };
        draft.had_key = draft.fill(key, value)?;
        Ok(draft)
    }

    fn fill(&self, key: &str, value: Option<&str>) -> Result<bool, Error> {
        let failed = |errno: sys::Errno| errno.about(self.new.as_str());
        let _ = self.new.remove();
        let out = self
            .new
            .open_with_mode(libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL, 0o600)
            .map_err(failed)?;
        let (mut size, mut had_key) = (0, false);
        let mut put = |text: core::fmt::Arguments<'_>| {
            let mut line = heapless::String::<MAX_LINE>::new();
            writeln!(line, "{text}").map_err(|_| error!(Full, "the value is too long to save"))?;
            size += line.len();
            if size > MAX_FILE {
                return Err(error!(
                    Full,
                    "the saved settings hold at most {MAX_FILE} bytes: unsave some"
                ));
            }
            sys::write_all(out.raw(), line.as_bytes()).map_err(failed)
        };
        put(format_args!("{FORMAT}"))?;
        if let Some(old) = Files::default().find(self.path.as_str())? {
            each_pair(&old, self.path.as_str(), &mut |other, written, _| {
                had_key |= same(other, key);
                if same(other, key) {
                    Ok(())
                } else {
                    put(format_args!("{other}={written}"))
                }
            })?;
        }
        if let Some(value) = value {
            let escaped = modreg::text::Show(|f: &mut core::fmt::Formatter<'_>| {
                value.chars().try_for_each(|plain| {
                    match ESCAPES.iter().find(|escape| escape.0 == plain) {
                        Some(escape) => write!(f, "\\{}", escape.1),
                        None => f.write_char(plain),
                    }
                })
            });
            put(format_args!("{key}={escaped}"))?;
        }
        out.flush().map_err(failed).map(|()| had_key)
    }

    pub fn commit(&self) -> Result<(), Error> {
        self.new
            .rename(&self.path)
            .and_then(|()| self.lock.flush())
            .map_err(|errno| errno.about(self.path.as_str()))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.new.remove();
    }
}
