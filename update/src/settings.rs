//! Writing the saved settings.

use core::fmt::{self, Formatter, Write};
use modreg::text::{Show, same};
use modreg::{Error, MAX_VALUE, Registry, error, version};
use modreg_linux::config::saved::{Contents, ESCAPES, FORMAT, MAX_FILE, Saved};
use modreg_linux::config::state;
use modreg_linux::durable::{self, NewFile};
use modreg_linux::sys::{Fd, Files, Path};

/// How many values of one key stay for earlier versions of its add-on: the first, which may be the
/// image's, and those of the releases that a rollback can reach.
const MAX_EARLIER: usize = 4;

/// The saved settings with one change. They are whole on the disk, and count from [`Draft::commit`] on.
pub struct Draft {
    file: NewFile,
    target: Path,
    /// Whether the old file has the key.
    pub had_key: bool,
    /// The old file, if lines of it are left out as damaged.
    damaged: Option<Contents>,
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

/// Writes lines to a file in few calls.
struct Lines<'f> {
    file: &'f NewFile,
    waiting: heapless::String<{ 3 * MAX_VALUE }>,
    size: usize,
}

impl Lines<'_> {
    fn add(&mut self, version: &str, line: fmt::Arguments<'_>) -> Result<(), Error> {
        if self.waiting.len() > MAX_VALUE / 2 {
            self.flush()?;
        }
        let space = if version.is_empty() { "" } else { " " };
        writeln!(self.waiting, "{version}{space}{line}")
            .map_err(|_| error!(Full, "the value is too long to save"))
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.size += self.waiting.len();
        if self.size > MAX_FILE {
            return Err(error!(
                Full,
                "the saved settings hold at most {MAX_FILE} bytes: unsave some"
            ));
        }
        self.file.write(self.waiting.as_bytes())?;
        self.waiting.clear();
        Ok(())
    }
}

impl Draft {
    /// Sets `key` to `value` for the version of its module that is loaded, and for later ones. With
    /// `None` it leaves the key out for every version.
    ///
    /// # Errors
    /// `Setting` without a `state_dir` that lasts, `Unsupported` if a later release wrote the file,
    /// `Full` past its limit, and `System` if it cannot be read or written.
    pub fn new(registry: &Registry<'_>, key: &str, value: Option<&str>) -> Result<Self, Error> {
        let dir = state::lasting_dir(registry.config(), "nothing can be saved")?;
        let lock = durable::lock(&Path::new(dir)?)?;
        let target = Path::format(format_args!("{dir}/settings"))?;
        let old = Contents::read(Files::default(), target.as_str())?;
        let each = |visit: &mut dyn FnMut(Saved<'_>) -> Result<(), Error>| match &old {
            Some(old) => old.each(&mut |saved, _| visit(saved)),
            None => Ok(None),
        };
        let version = value.map_or("", |_| registry.saved_for(key));
        let is_earlier = |saved: &Saved<'_>| {
            !version.is_empty()
                && (saved.version.is_empty() || version::compare(saved.version, version).is_lt())
        };
        let mut had_key = false;
        let mut earlier = 0;
        let damaged = each(&mut |saved| {
            had_key |= same(saved.key, key);
            earlier += usize::from(same(saved.key, key) && is_earlier(&saved));
            Ok(())
        })
        .map_err(|error| error.within(&target.as_str()))?;

        let file = NewFile::create(Path::format(format_args!("{dir}/settings.new"))?, 0o600)?;
        let mut lines = Lines {
            file: &file,
            waiting: heapless::String::new(),
            size: 0,
        };
        lines.add("", format_args!("{FORMAT}"))?;
        let mut stays = (0..earlier).map(|at| at == 0 || at + MAX_EARLIER > earlier);
        each(&mut |saved| {
            if same(saved.key, key) && !(is_earlier(&saved) && stays.next() == Some(true)) {
                return Ok(());
            }
            lines.add(
                saved.version,
                format_args!("{}={}", saved.key, saved.written),
            )
        })?;
        if let Some(value) = value {
            lines.add(version, format_args!("{key}={}", escaped(value)))?;
        }
        lines.flush()?;
        file.sync()?;
        Ok(Self {
            file,
            target,
            had_key,
            damaged: damaged.and(old),
            _lock: lock,
        })
    }

    /// Puts the new file in place. An old one with damaged lines is kept as `settings.damaged`, if there is room.
    ///
    /// # Errors
    /// `System`, if the file cannot be renamed or synced.
    pub fn commit(&self) -> Result<(), Error> {
        if let Some(old) = &self.damaged {
            let _ = Path::concat(&[self.target.as_str(), ".damaged"])
                .and_then(|path| NewFile::create(path, 0o600))
                .and_then(|copy| copy.write(old.bytes()).and_then(|()| copy.keep()));
        }
        self.file.replace(&self.target)
    }
}
