//! The private libraries of a loose add-on: those that `$ORIGIN` leads to, in its folder or below.
//!
//! They travel in one file. Each is a line with its size and its path from the add-on's folder, and
//! then its bytes. The receiver takes only those that the add-on needs, whatever else was sent.

use core::fmt::Write;
use core::ops::Range;
use modreg::text::{cut, folder, hash, pieces};
use modreg::{Error, MAX_NOTE, Note, abi, error};
use modreg_elf::{Bytes, Dynamic, Elf};
use modreg_linux::config::installed::{self, Name};
use modreg_linux::sys::{self, Fd, Path};

/// The loader follows private libraries no deeper and no further.
const MAX_DEPTH: usize = 4;
const MAX_LIBRARIES: usize = 64;
/// The most that they may hold together, in bytes.
const MAX_SIZE: u64 = 256 << 20;
const MAX_PATH: usize = 255;

/// A path from the add-on's folder.
type Relative = heapless::String<MAX_PATH, u8>;

/// Opens the file at such a path, if there is one.
type Take<'a> = &'a mut dyn FnMut(&str) -> Result<Option<Fd>, Error>;

struct Contents<'a>(&'a Fd);

impl Bytes for Contents<'_> {
    fn size(&self) -> u64 {
        self.0.status().map_or(0, |status| status.size)
    }

    fn read(&self, at: u64, out: &mut [u8]) -> Option<()> {
        (sys::read_at(self.0.raw(), out, at).ok()? == out.len()).then_some(())
    }
}

/// The module's name, if the file has a note. The loader reports whatever is wrong with the file.
#[inline(never)]
pub(crate) fn declared_name(file: &Fd) -> Option<Name> {
    file.regular(usize::MAX).ok()?;
    let contents = Contents(file);
    let elf = Elf::read(&contents).ok()?;
    let mut found = None;
    elf.notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |note| {
        found = Some(note)
    })
    .ok()?;
    let note = found?;
    let mut room = sys::Pages::<[u8; MAX_NOTE]>::zeroed().ok()?;
    let bytes = room.get_mut(..note.size)?;
    elf.read_note(note, bytes).ok()?;
    installed::name(Note::peek_name(bytes)?)
}

/// Where `path` and then `name` lead from the folder `origin`, if `path` starts at `$ORIGIN` and
/// they stay inside the add-on's folder.
fn resolve(origin: &str, path: &str, name: &str) -> Option<Relative> {
    let rest = (path.strip_prefix("$ORIGIN")).or_else(|| path.strip_prefix("${ORIGIN}"))?;
    (rest.is_empty() || rest.starts_with('/')).then_some(())?;
    let mut resolved = Relative::new();
    for part in [origin, rest, name]
        .into_iter()
        .flat_map(|it| it.split('/'))
    {
        match part {
            "" | "." => {}
            ".." if resolved.is_empty() => return None,
            ".." => resolved.truncate(folder(&resolved).len().saturating_sub(1)),
            _ => {
                let slash = if resolved.is_empty() { "" } else { "/" };
                write!(resolved, "{slash}{part}").ok()?;
            }
        }
    }
    Some(resolved).filter(|path| !path.is_empty() && !path.contains('\n'))
}

/// A file whose run path is in force, after those of the files that led to it.
struct Search<'a> {
    origin: &'a str,
    folders: &'a str,
    outer: Option<&'a Search<'a>>,
}

struct Walk<'a> {
    take: Take<'a>,
    seen: heapless::Vec<u32, MAX_LIBRARIES>,
}

impl Walk<'_> {
    /// Takes each library that `file` needs, with its signature, and then those that they need.
    #[inline(never)]
    fn follow(&mut self, file: &Fd, origin: &str, outer: Option<&Search<'_>>) -> Result<(), Error> {
        let contents = Contents(file);
        let Ok(elf) = &Elf::read(&contents) else {
            return Ok(());
        };
        let Ok(dynamic) = Dynamic::read(elf) else {
            return Ok(());
        };
        let mut folders = [0; sys::MAX_PATH];
        let search = Search {
            origin,
            folders: dynamic.run_path(&mut folders).map_or("", |it| it.folders),
            outer,
        };
        let chain = core::iter::successors(Some(&search), |search| search.outer);
        if chain.clone().count() > MAX_DEPTH {
            return Ok(());
        }
        for at in dynamic.needed() {
            let mut name = [0; MAX_PATH + 1];
            let name = elf.string(at, &mut name);
            let along_run_paths = chain.clone().flat_map(|search| {
                let folders = pieces(search.folders, b':').filter(|_| !name.contains('/'));
                folders.filter_map(|path| resolve(search.origin, path, name))
            });
            for path in resolve(origin, name, "").into_iter().chain(along_run_paths) {
                if self.try_library(&path, &search)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns false if there is no such file.
    fn try_library(&mut self, path: &str, search: &Search<'_>) -> Result<bool, Error> {
        if self.seen.contains(&hash(path)) {
            return Ok(true);
        }
        let Some(library) = (self.take)(path)? else {
            return Ok(false);
        };
        self.seen.push(hash(path)).map_err(|_| {
            error!(
                Full,
                "it has more than {MAX_LIBRARIES} private libraries: pack it as a bundle"
            )
        })?;
        (self.take)(Path::concat(&[path, ".sig"])?.as_str())?;
        self.follow(&library, folder(path), Some(search))?;
        Ok(true)
    }
}

fn each(addon: &Fd, take: Take<'_>) -> Result<(), Error> {
    let seen = heapless::Vec::new();
    Walk { take, seen }.follow(addon, "", None)
}

/// Shows a part of a file to `put`, piece by piece.
pub(crate) fn copy_part(
    file: &Fd,
    part: Range<u64>,
    put: &mut dyn FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    const CHUNK: usize = 64 << 10;
    let mut room = sys::Pages::<[u8; CHUNK]>::zeroed()?;
    for at in part.clone().step_by(CHUNK) {
        let chunk = &mut room[..(part.end - at).min(CHUNK as u64) as usize];
        if sys::read_at(file.raw(), chunk, at)? < chunk.len() {
            return Err(error!(Invalid, "it became shorter while it was read"));
        }
        put(chunk)?;
    }
    Ok(())
}

/// Puts the libraries of `addon` into a file in memory, if it has any. Another add-on that it links
/// to is none of them.
pub(crate) fn gather(addon: &Fd, open: Take<'_>) -> Result<Option<Fd>, Error> {
    let mut archive = None;
    let mut total = 0;
    each(addon, &mut |path| {
        let Some(file) = open(path)?.filter(|file| declared_name(file).is_none()) else {
            return Ok(None);
        };
        let size = (file.regular(usize::MAX).map_err(|it| it.within(&path))?).size;
        total += size;
        if total > MAX_SIZE {
            return Err(error!(
                Full,
                "its private libraries hold more than 256 MiB: pack it as a bundle"
            ));
        }
        let to = match &mut archive {
            Some(archive) => archive,
            None => archive.insert(Fd::in_memory(c"libraries")?),
        };
        let put = &mut |bytes: &[u8]| Ok(sys::write_all(to.raw(), bytes)?);
        put(Path::literal(format_args!("{size} {path}\n"))?
            .as_str()
            .as_bytes())?;
        copy_part(&file, 0..size, put).map_err(|error| error.within(&path))?;
        Ok(Some(file))
    })?;
    Ok(archive)
}

/// Where the file `wanted` lies in what [`gather`] made.
#[cfg_attr(
    not(feature = "dlopen"),
    expect(dead_code, reason = "only a board unpacks")
)]
fn find(archive: &Fd, wanted: &str) -> Result<Option<Range<u64>>, Error> {
    let damaged = || error!(Invalid, "the file of its private libraries is damaged");
    let end = archive.regular(2 * MAX_SIZE as usize)?.size;
    let mut at = 0;
    for _ in (0..2 * MAX_LIBRARIES).take_while(|_| end > 0) {
        let mut line = [0; 2 * MAX_PATH];
        let count = sys::read_at(archive.raw(), &mut line, at)?;
        let length = line[..count].iter().position(|&byte| byte == b'\n');
        let line = length.and_then(|length| core::str::from_utf8(&line[..length]).ok());
        let line = line.ok_or_else(damaged)?;
        let (size, path) = cut(line, b' ');
        let start = at + line.len() as u64 + 1;
        let size = size.parse::<u32>().map_err(|_| damaged())?;
        at = start + u64::from(size);
        if at > end {
            return Err(damaged());
        } else if path == wanted {
            return Ok(Some(start..at));
        } else if at == end {
            break;
        }
    }
    Ok(None)
}

/// Copies the libraries that `addon` needs from `archive` to the disk, into its folder.
#[cfg(feature = "dlopen")]
pub(crate) fn unpack(addon: &Fd, archive: &Fd, into: &Path) -> Result<(), Error> {
    use modreg_linux::durable::{self, NewFile};
    each(addon, &mut |path| {
        let Some(part) = find(archive, path)? else {
            return Ok(None);
        };
        let place = Path::concat(&[into.as_str(), "/", path])?;
        if place.status().is_err() {
            durable::make_folders(&Path::concat(&[folder(place.as_str())])?)?;
            let file = NewFile::create(place.clone(), 0o644)?;
            copy_part(archive, part, &mut |chunk| file.write(chunk))?;
            file.keep()?;
        }
        let copy = place.open_to_read();
        copy.map(Some).map_err(|errno| errno.about(place.as_str()))
    })
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn only_a_path_from_origin_that_stays_inside_is_followed() {
        for (origin, path, expected) in [
            ("", "$ORIGIN", Some("libx.so")),
            ("", "${ORIGIN}/./lib/", Some("lib/libx.so")),
            ("lib/a/", "$ORIGIN/../b", Some("lib/b/libx.so")),
            ("lib/", "$ORIGIN/..", Some("libx.so")),
            ("", "$ORIGIN/../lib", None),
            ("", "$ORIGINAL", None),
            ("", "/usr/lib", None),
        ] {
            assert_eq!(resolve(origin, path, "libx.so").as_deref(), expected);
        }
    }
}
