//! What a checked file declares.

use super::table::MAX_ADDON_FILE;
use super::window;
use modreg::text::MAX_NAME;
use modreg::{Buffer, Config, Error, Note, abi, error};
use modreg_elf::Dynamic;
use modreg_linux::sys::{Files, Pages};

/// A module's version.
pub type Version = heapless::String<255, u8>;

pub(super) fn text<'r>(config: Config<'r>, text: &str) -> Result<Buffer<'r>, Error> {
    let mut buffer = config.buffer(text.len())?;
    buffer
        .iter_mut()
        .zip(text.bytes())
        .for_each(|(to, from)| *to = from);
    Ok(buffer)
}

/// What `pick` finds in as much of the note at `path` as fits in `room`. Nothing vouches for that file.
#[inline(never)]
fn peek<'r>(
    files: Files<'_>,
    path: &str,
    room: &'r mut [u8],
    pick: fn(&[u8]) -> Option<&str>,
) -> Option<&'r str> {
    let file = files.find(path).ok()??;
    let size = file.regular(MAX_ADDON_FILE).ok()?.size;
    let length = window::onto_elf(file.raw(), size, &mut |elf| {
        let mut found = None;
        elf.notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |note| {
            found = Some(note)
        })?;
        let Some(note) = found else { return Ok(None) };
        let length = note.size.min(room.len());
        elf.read_note(note, &mut room[..length])
            .map(|()| Some(length))
    });
    pick(room.get(..length.ok()??)?)
}

/// The name that the file at `path` declares, if it can be read.
pub(super) fn peek_name(files: Files<'_>, path: &str) -> Option<heapless::String<MAX_NAME>> {
    let mut room = [0; 256];
    let name = peek(files, path, &mut room, Note::peek_name)?;
    name.try_into().ok()
}

/// The version that the file at `path` declares, if it can be read.
pub fn peek_version(files: Files<'_>, path: &str) -> Option<Version> {
    let mut room = Pages::<[u8; modreg::MAX_NOTE]>::zeroed().ok()?;
    let version = peek(files, path, &mut *room, Note::peek_version)?;
    modreg::version::is_valid(version).then(|| version.try_into().ok())?
}

/// The file's one module note, or `None` for an `ext_entry` add-on.
pub(super) fn read<'r>(
    dynamic: &Dynamic<'_>,
    config: Config<'r>,
) -> Result<Option<Buffer<'r>>, Error> {
    let mut found = None;
    let mut count = 0usize;
    dynamic
        .elf
        .notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |note| {
            (found, count) = (Some(note), count + 1)
        })?;
    match found {
        None if dynamic.defines(super::ext_entry::SYMBOL) => Ok(None),
        None => Err(error!(
            NoEntry,
            "has no entry: it has neither a modreg note nor get_ext_entry: a Rust add-on needs modreg::addon!, and one in C MODREG_MODULE"
        )),
        Some(_) if count > 1 => Err(error!(
            Invalid,
            "holds {count} modules, but an add-on holds one"
        )),
        Some(note) => {
            // One byte too many is enough for the registry to refuse an oversized note.
            let mut buffer = config.buffer(note.size.min(modreg::MAX_NOTE + 1))?;
            dynamic
                .elf
                .read_note(note, &mut buffer)
                .map(|()| Some(buffer))
        }
    }
}
