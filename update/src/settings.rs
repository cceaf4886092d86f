//! Writing the saved settings.

use core::fmt::{self, Formatter, Write};
use modreg::text::{Show, same};
use modreg::{Config, Error, error};
use modreg_linux::config::ini::MAX_LINE;
use modreg_linux::config::saved::{ESCAPES, FORMAT, MAX_FILE, each_pair};
use modreg_linux::durable::{self, NewFile};
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::{Fd, Files, Path};

/// The saved settings with one change. They are whole on the disk, and count from [`Draft::commit`] on.
pub struct Draft {
    file: NewFile,
    target: Path,
    /// Whether the old file has the key.
    pub had_key: bool,
    /// Declared last, so that it outlasts the removal of an abandoned file.
    _lock: Fd,
}

fn escaped(value: &str) -> impl fmt::Display {
    Show(|f: &mut Formatter<'_>| {
        value.chars().try_for_each(
            |plain| match ESCAPES.iter().find(|escape| escape.0 == plain) {
                Some(escape) => write!(f, "\\{}", escape.1),
                None => f.write_char(plain),
            },
        )
    })
}

impl Draft {
    /// Sets `key` to `value`, or with `None` leaves it out.
    pub fn new(config: Config<'_>, key: &str, value: Option<&str>) -> Result<Self, Error> {
        let dir = config
            .value(&STATE_DIR)
            .ok_or_else(|| error!(Setting, "no state_dir is set, so nothing can be saved"))?;
        let lock = durable::lock(&Path::new(dir)?)?;
        let target = Path::format(format_args!("{dir}/settings"))?;
        let file = NewFile::create(Path::format(format_args!("{dir}/settings.new"))?, 0o600)?;
        let mut size = 0;
        let mut put = |text: fmt::Arguments<'_>| {
            let mut line = heapless::String::<MAX_LINE>::new();
            writeln!(line, "{text}").map_err(|_| error!(Full, "the value is too long to save"))?;
            size += line.len();
            if size > MAX_FILE {
                return Err(error!(
                    Full,
                    "the saved settings hold at most {MAX_FILE} bytes: unsave some"
                ));
            }
            file.write(line.as_bytes())
        };
        put(format_args!("{FORMAT}"))?;
        let mut had_key = false;
        if let Some(old) = Files::default().find(target.as_str())? {
            each_pair(&old, target.as_str(), &mut |other, written, _| {
                if same(other, key) {
                    had_key = true;
                    return Ok(());
                }
                put(format_args!("{other}={written}"))
            })?;
        }
        if let Some(value) = value {
            put(format_args!("{key}={}", escaped(value)))?;
        }
        file.sync()?;
        Ok(Self {
            file,
            target,
            had_key,
            _lock: lock,
        })
    }

    /// Puts the new file in place.
    pub fn commit(&self) -> Result<(), Error> {
        self.file.replace(&self.target)
    }
}
