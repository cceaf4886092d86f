//! Quarantine records: `NAME.FINGERPRINT.crash` in `state_dir`. `docs/field.md` gives the format.

use crate::loader::File;
use crate::seal::CHECKSUM;
use crate::sys::{self, Errno, Files, Path};
use core::fmt::{self, Display, Write};
use modreg::text::{Show, cut, same};
use modreg::{Config, Error, error};

/// Fatal signals inside calls that quarantine an add-on. One failure at its start counts as all.
pub(crate) const STRIKES: u8 = 3;

const FORMAT: &str = "modreg-quarantine 1\n";

type Text = heapless::String<512, u16>;

fn path(dir: &str, file: &File, suffix: &str) -> Result<Path, Error> {
    Path::format(format_args!(
        "{}/{}.{:016x}.{}",
        dir,
        file.name(),
        file.fingerprint,
        suffix
    ))
}

/// The strikes and the last cause. A record that is missing, torn or for other bytes gives `None`.
fn read<'b>(dir: &str, file: &File, buffer: &'b mut [u8; 600]) -> Option<(u8, &'b str)> {
    let length = path(dir, file, "crash")
        .ok()?
        .open(libc::O_RDONLY | libc::O_NONBLOCK)
        .ok()?
        .read_at(buffer, 0)
        .ok()?;
    let text = core::str::from_utf8(&buffer[..length]).ok()?;
    let (body, last) = text.split_at_checked(length.checked_sub("checksum=\n".len() + 16)?)?;
    let checksum =
        u64::from_str_radix(last.strip_prefix("checksum=")?.strip_suffix('\n')?, 16).ok()?;
    let lines = modreg::text::pieces(body.strip_prefix(FORMAT)?, b'\n');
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

/// Refuses a quarantined add-on.
pub(crate) fn check(config: Config<'_>, file: &File) -> Result<(), Error> {
    let mut buffer = [0; 600];
    match config
        .get("state_dir")
        .and_then(|dir| read(dir, file, &mut buffer))
    {
        Some((STRIKES.., cause)) => Err(error!(
            Quarantined,
            "quarantined, because {}: replace the file, or forgive {}",
            cause,
            file.name()
        )),
        _ => Ok(()),
    }
}

/// Refuses a `state_dir` that is no folder and cannot become one. A record makes only its last part.
pub fn check_state_dir(config: Config<'_>) -> Result<(), Error> {
    let Some(dir) = config.get("state_dir").filter(|dir| !dir.is_empty()) else {
        return Ok(());
    };
    let as_folder = |path: &str| Path::format(format_args!("{}/.", path)).map(|path| path.stat());
    let parent = match modreg::text::folder(dir.strip_suffix('/').unwrap_or(dir)) {
        "" => ".",
        parent => parent,
    };
    match as_folder(dir)? {
        Err(sys::Errno(libc::ENOENT)) => as_folder(parent)?,
        found => found,
    }
    .map(drop)
    .map_err(|errno| errno.about(dir).within(&"state_dir"))
}

/// Adds strikes to an add-on's record. It runs in a signal handler.
pub(crate) fn record(dir: &str, file: &File, strikes: u8, cause: &dyn Display) -> Option<()> {
    let strikes = read(dir, file, &mut [0; 600])
        .map_or(0, |record| record.0)
        .saturating_add(strikes);
    let build_id = Show(|f: &mut fmt::Formatter<'_>| {
        file.build_id()
            .iter()
            .try_for_each(|byte| write!(f, "{byte:02x}"))
    });
    let (mut text, mut line) = (Text::new(), heapless::String::<256, u16>::new());
    let _ = write!(line, "{cause}");
    let (name, cause) = (file.name(), cut(&line, b'\n').0);
    write!(
        text,
        "{FORMAT}module={name}\nbuild_id={build_id}\nstrikes={strikes}\ncause={cause}\n"
    )
    .ok()?;
    let (folder, temporary) = (Path::new(dir).ok()?, path(dir, file, "new").ok()?);
    let _ = folder.make_folder();
    let out = temporary
        .open(libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC | libc::O_NONBLOCK)
        .ok()?;
    sys::print(
        out.raw(),
        format_args!(
            "{text}checksum={:016x}\n",
            CHECKSUM.checksum(text.as_bytes())
        ),
    )
    .ok()?;
    out.sync();
    temporary.rename(&path(dir, file, "crash").ok()?).ok()?;
    folder.open(libc::O_RDONLY).ok().map(|folder| folder.sync())
}

/// Removes the quarantine records of every version of the add-on `name`, and says how many there
/// were. `Registry::retry` then starts it.
pub fn forgive(config: Config<'_>, name: &str) -> Result<usize, Error> {
    let dir = config
        .get("state_dir")
        .ok_or_else(|| error!(Setting, "no state_dir is set, so nothing is quarantined"))?;
    let Some(folder) = Files::default().find(dir)? else {
        return Ok(0);
    };
    let mut removed = Ok(0);
    let listed = folder.list(&mut |entry| {
        let owner = entry
            .strip_suffix(".crash")
            .and_then(|rest| rest.get(..rest.len().checked_sub(17)?));
        if owner.is_some_and(|owner| same(owner, name)) {
            let path = Path::format(format_args!("{}/{}", dir, entry))
                .map_err(|_| Errno(libc::ENAMETOOLONG));
            removed = removed.and_then(|count| path?.remove().map(|()| count + 1));
        }
    });
    listed.and(removed).map_err(|errno| errno.about(dir))
}
