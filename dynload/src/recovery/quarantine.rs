//! What `state_dir` holds against one version of an add-on: `NAME.FINGERPRINT.crash` with its
//! strikes, and `NAME.FINGERPRINT.held` while it is left out. `docs/crashes.md` gives the format.

use crate::loader::table::File;
use crate::trust::contents::{self, CHECKSUM};
use core::fmt::{self, Display, Write};
use modreg::text::{OneLine, Show, cut, folder, pieces, same};
use modreg::{Config, Error, error};
use modreg_linux::config::installed;
use modreg_linux::durable::{self, NewFile};
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::{self, Errno, Fd, Files, Path};

/// Deaths that quarantine an add-on. One at its start counts as all.
pub(crate) const STRIKES: u8 = 3;

const FORMAT: &str = "modreg-quarantine 1\n";
const CRASH: &str = "crash";
const HELD: &str = "held";
/// Of a fingerprint or a checksum.
const DIGITS: usize = 16;
const MAX_RECORD: usize = 600;
const MAX_CAUSE: usize = 256;

fn path(dir: &str, file: &File, suffix: &str) -> Result<Path, Error> {
    Path::format(format_args!(
        "{dir}/{}.{:016x}.{suffix}",
        file.name(),
        file.fingerprint
    ))
}

/// The strikes and the last cause. A record that is missing or torn gives `None`.
fn read<'b>(path: &Path, buffer: &'b mut [u8; MAX_RECORD]) -> Option<(u8, &'b str)> {
    let length = sys::read_at(path.open_to_read().ok()?.raw(), buffer, 0).ok()?;
    let text = core::str::from_utf8(&buffer[..length]).ok()?;
    let (body, last) = text.split_at_checked(length.checked_sub("checksum=\n".len() + DIGITS)?)?;
    let checksum =
        u64::from_str_radix(last.strip_prefix("checksum=")?.strip_suffix('\n')?, 16).ok()?;
    let lines = pieces(body.strip_prefix(FORMAT)?, b'\n');
    let field = |key| {
        lines
            .clone()
            .map(|line| cut(line, b'='))
            .find(|pair| pair.0 == key)
            .map(|pair| pair.1)
    };
    let strikes = modreg::parse_int(field("strikes")?)?.try_into().ok()?;
    (CHECKSUM.checksum(body.as_bytes()) == checksum).then_some((strikes, field("cause")?))
}

fn strikes_in(path: &Path) -> u8 {
    read(path, &mut [0; MAX_RECORD]).map_or(0, |record| record.0)
}

/// Refuses an add-on that is quarantined or left out.
pub(crate) fn check(config: Config<'_>, file: &File) -> Result<(), Error> {
    let (Some(dir), name) = (config.value(&STATE_DIR), file.name()) else {
        return Ok(());
    };
    let mut buffer = [0; MAX_RECORD];
    if let Some((STRIKES.., cause)) = path(dir, file, CRASH)
        .ok()
        .and_then(|path| read(&path, &mut buffer))
    {
        return Err(error!(
            Quarantined,
            "quarantined, because {cause}: replace the file, or forgive {name}"
        ));
    } else if path(dir, file, HELD).is_ok_and(|path| path.status().is_ok()) {
        return Err(error!(
            Quarantined,
            "left out, because {STRIKES} starts in a row died early and nothing showed why: it is tried again once the rest has settled, or on forgive {name}"
        ));
    }
    Ok(())
}

/// What `state_dir` holds against one file.
#[derive(Default)]
pub struct Record {
    /// How many strikes it has.
    pub strikes: u8,
    /// Whether they quarantine it.
    pub is_quarantined: bool,
    /// Whether it is left out without blame.
    pub is_held: bool,
    /// Of the last strike.
    pub cause: heapless::String<MAX_CAUSE, u16>,
}

/// The record of the file at `place`, which is of the add-on `name`.
pub fn record_against(config: Config<'_>, name: &str, place: &str) -> Record {
    let find = || {
        let dir = config.value(&STATE_DIR)?;
        // Most add-ons have none, and then their files need not be read.
        (strikes(config, name, None) > 0 || is_any_held(dir, name)).then_some(())?;
        let mut file = File::default();
        file.set_name(name);
        file.fingerprint = contents::fingerprint(Files::default().open(place).ok()?.raw()).ok()?;
        file.fingerprint ^= installed::salt(Files::default(), config, place);
        let mut buffer = [0; MAX_RECORD];
        let (strikes, cause) =
            read(&path(dir, &file, CRASH).ok()?, &mut buffer).unwrap_or_default();
        Some(Record {
            strikes,
            is_quarantined: strikes >= STRIKES,
            is_held: path(dir, &file, HELD).ok()?.status().is_ok(),
            cause: cause.try_into().unwrap_or_default(),
        })
    };
    find().unwrap_or_default()
}

/// Refuses a `state_dir` that no record could be written to. A record makes only its last part.
pub fn check_state_dir(config: Config<'_>) -> Result<(), Error> {
    let Some(dir) = config.value(&STATE_DIR) else {
        return Ok(());
    };
    let try_folder = |path: &str| {
        Path::format(format_args!("{path}/."))
            .map(|path| path.check_access(libc::R_OK | libc::W_OK | libc::X_OK))
    };
    let parent =
        Some(folder(dir.strip_suffix('/').unwrap_or(dir))).filter(|parent| !parent.is_empty());
    let found = match try_folder(dir)? {
        Err(Errno(libc::ENOENT)) => try_folder(parent.unwrap_or("."))?,
        found => found,
    };
    found.map_err(|errno| errno.about(dir).within(&"state_dir"))
}

/// Like [`record`], in a process that has no more use for its descriptors, and may have none free.
pub(super) fn record_dying(
    dir: &Path,
    file: &File,
    strikes: u8,
    cause: &dyn Display,
) -> Option<()> {
    const NEEDED: usize = 4;
    const MAX_CLOSED: i32 = 64;
    let is_short = || {
        [(); NEEDED]
            .map(|()| Fd::event())
            .iter()
            .any(|probe| matches!(probe, Err(Errno(libc::EMFILE | libc::ENFILE))))
    };
    // The first three above the standard ones may be the program's own copies of those.
    for fd in (2 * (libc::STDERR_FILENO + 1)..MAX_CLOSED).take_while(|_| is_short()) {
        drop(Fd::new(fd));
    }
    record(dir, file, strikes, cause)
}

/// Adds strikes to an add-on's record. It may run in a signal handler.
pub(crate) fn record(dir: &Path, file: &File, strikes: u8, cause: &dyn Display) -> Option<()> {
    let _lock = durable::lock(dir);
    let target = path(dir.as_str(), file, CRASH).ok()?;
    let name = OneLine(file.name());
    let strikes = strikes_in(&target).saturating_add(strikes);
    let build_id = Show(|f: &mut fmt::Formatter<'_>| {
        file.build_id()
            .iter()
            .try_for_each(|byte| write!(f, "{byte:02x}"))
    });
    let mut text = heapless::String::<MAX_RECORD, u16>::new();
    let mut line = heapless::String::<MAX_CAUSE, u16>::new();
    let _ = write!(line, "{cause}");
    write!(
        text,
        "{FORMAT}module={name}\nbuild_id={build_id}\nstrikes={strikes}\ncause={line}\n"
    )
    .ok()?;
    let checksum = CHECKSUM.checksum(text.as_bytes());
    writeln!(text, "checksum={checksum:016x}").ok()?;
    let new = NewFile::create(path(dir.as_str(), file, "new").ok()?, 0o644).ok()?;
    new.write(text.as_bytes()).ok()?;
    new.replace(&target).ok()
}

/// Adds one strike, and gives whether the add-on is quarantined now.
pub(crate) fn strike(dir: &Path, file: &File, cause: &dyn Display) -> bool {
    record(dir, file, 1, cause);
    path(dir.as_str(), file, CRASH).is_ok_and(|path| strikes_in(&path) >= STRIKES)
}

/// Leaves an add-on out, without blaming it.
pub(super) fn hold(dir: &Path, file: &File) {
    let _ = path(dir.as_str(), file, HELD).and_then(|path| NewFile::create(path, 0o644)?.keep());
}

/// Drops the strikes of an add-on that they do not quarantine.
pub(super) fn lapse(dir: &str, file: &File) {
    if let Some(path) = path(dir, file, CRASH)
        .ok()
        .filter(|path| (1..STRIKES).contains(&strikes_in(path)))
    {
        let _ = path.remove();
    }
}

/// Shows `visit` the files of every version of the add-on `name` that end in `suffix`.
fn each_version(
    dir: &str,
    name: &str,
    suffix: &str,
    visit: &mut dyn FnMut(&Path),
) -> Result<(), Error> {
    let Some(listing) = Files::default().find(dir)? else {
        return Ok(());
    };
    let listed = listing.list(&mut |entry| {
        let entry = core::str::from_utf8(entry).unwrap_or("");
        let owner = entry
            .strip_suffix(suffix)
            .and_then(|rest| rest.get(..rest.len().checked_sub(DIGITS + "..".len())?));
        if owner.is_some_and(|owner| same(owner, name)) {
            let _ = Path::format(format_args!("{dir}/{entry}")).inspect(|path| visit(path));
        }
    });
    listed.map_err(|errno| errno.about(dir))
}

/// The strikes of `file`, or if none is open, the most of any version.
pub(crate) fn strikes(config: Config<'_>, name: &str, file: Option<&File>) -> u8 {
    let (Some(dir), mut most) = (config.value(&STATE_DIR), 0) else {
        return 0;
    };
    match file {
        Some(file) => most = path(dir, file, CRASH).map_or(0, |path| strikes_in(&path)),
        None => {
            _ = each_version(dir, name, CRASH, &mut |path| {
                most = strikes_in(path).max(most)
            })
        }
    }
    most
}

fn remove(dir: &str, name: &str, suffix: &str) -> Result<usize, Error> {
    let mut removed = Ok(0);
    each_version(dir, name, suffix, &mut |path| {
        removed = removed.and_then(|count| path.remove().map(|()| count + 1))
    })?;
    removed.map_err(|errno| errno.about(dir))
}

pub(super) fn is_any_held(dir: &str, name: &str) -> bool {
    let mut is_held = false;
    let _ = each_version(dir, name, HELD, &mut |_| is_held = true);
    is_held
}

/// Gives whether the add-on was left out.
pub(super) fn readmit(dir: &str, name: &str) -> bool {
    remove(dir, name, HELD).is_ok_and(|count| count > 0)
}

/// Removes the records of every version of the add-on `name`, and says how many there were.
/// `Registry::retry` then starts it.
///
/// # Errors
/// `Setting` if no `state_dir` is set, and `System` if the records cannot be listed or removed.
pub fn forgive(config: Config<'_>, name: &str) -> Result<usize, Error> {
    let dir = config
        .value(&STATE_DIR)
        .ok_or_else(|| error!(Setting, "no state_dir is set, so nothing is quarantined"))?;
    Ok(remove(dir, name, CRASH)? + remove(dir, name, HELD)?)
}
