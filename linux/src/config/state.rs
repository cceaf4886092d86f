//! Whether `state_dir` lasts, and where data folders lie in it. Not part of the interface.

use crate::keys::STATE_DIR;
use crate::sys::Path;
use modreg::text::same;
use modreg::{Config, ConfigWriter, Error, error};

/// Where process 1 keeps its records, unless it is told otherwise.
const INIT_DEFAULT: &str = "/run/modreg";
/// Stands for the file of that assignment, which has no line.
const INIT: &str = "init";

/// Gives process 1 its default, which any file or option replaces.
pub fn set_init_default(config: &mut ConfigWriter<'_>) -> Result<(), Error> {
    config.set(STATE_DIR.name(), INIT_DEFAULT, INIT, 0)
}

/// `state_dir`, for what must outlast a reboot. `consequence` ends the sentence of a refusal.
///
/// # Errors
/// `Setting` if there is none, or only process 1's default.
pub fn lasting_dir<'c>(config: Config<'c>, consequence: &str) -> Result<&'c str, Error> {
    let cause = match config.value(&STATE_DIR) {
        None => "no state_dir is set",
        Some(INIT_DEFAULT) if is_init_default(config) => {
            "state_dir is process 1's default, /run/modreg, which a reboot empties"
        }
        Some(dir) => return Ok(dir),
    };
    Err(error!(
        Setting,
        "{cause}, so {consequence}: set state_dir to a folder on storage that lasts"
    ))
}

fn is_init_default(config: Config<'_>) -> bool {
    let mut lines = config.entries().filter(|it| same(it.key, STATE_DIR.name()));
    lines.all(|it| it.file == INIT && it.line == 0)
}

/// The folder that holds the data folders, by a path from the root.
///
/// # Errors
/// As for [`lasting_dir`], or `Invalid` for a path that is too long.
pub fn data_root(config: Config<'_>) -> Result<Path, Error> {
    let dir = lasting_dir(config, "modules have no data folders")?.trim_end_matches('/');
    Ok(Path::format(format_args!("{dir}/data"))?.absolute())
}
