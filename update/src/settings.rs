//! Writing the saved settings.

use core::fmt::Write;
use core::time::Duration;
use modreg::text::same;
use modreg::{Config, Error, error};
use modreg_linux::config::ini::MAX_LINE;
use modreg_linux::config::saved::{ESCAPES, FORMAT, MAX_FILE, each_pair};
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::{self, Fd, Files, Path};

/// How long one board waits for another to save.
const PATIENCE: Duration = Duration::from_secs(3);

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
        let dir = config
            .value(&STATE_DIR)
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

    /// Puts the new file in place.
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
