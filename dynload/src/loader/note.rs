//! What a checked file declares.

use super::deps::{self, Names};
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

/// The names in its `.deps` file, and whether `vouch` has taken that file.
#[inline(never)]
pub(super) fn requires<'r>(
    files: Files<'_>,
    config: Config<'r>,
    (name, origin): (&str, &str),
    vouch: deps::Vouch<'_>,
) -> Result<(Buffer<'r>, bool), Error> {
    let mut names = Names::new();
    let is_vouched = deps::read(files, config, (name, origin), vouch, &mut names)?;
    Ok((text(config, &names)?, is_vouched))
}

/// The name that the file at `path` declares, if it can be read. Nothing vouches for that file.
#[inline(never)]
pub(super) fn peek_name(files: Files<'_>, path: &str) -> Option<heapless::String<MAX_NAME>> {
    let file = files.find(path).ok()??;
    let size = file.regular(MAX_ADDON_FILE).ok()?.size;
    let mut name = None;
    window::onto_elf::<{ window::SMALL }, _>(file.raw(), size, &mut |elf| {
        elf.notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |note| {
            let mut start = [0; 256];
            let start = &mut start[..note.size.min(256)];
            name = elf
                .read_note(note, start)
                .ok()
                .and_then(|()| Note::peek_name(start)?.try_into().ok());
        })
    })
    .ok()?;
    name
}

/// The version that the file at `path` declares, if it can be read. Nothing vouches for that file.
#[inline(never)]
pub fn peek_version(files: Files<'_>, path: &str) -> Option<Version> {
    let file = files.find(path).ok()??;
    let size = file.regular(MAX_ADDON_FILE).ok()?.size;
    let mut room = Pages::<[u8; modreg::MAX_NOTE]>::zeroed().ok()?;
    let mut version = None;
    window::onto_elf::<{ window::SMALL }, _>(file.raw(), size, &mut |elf| {
        elf.notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |note| {
            version = room.get_mut(..note.size).and_then(|bytes| {
                elf.read_note(note, bytes).ok()?;
                Version::try_from(Note::peek_version(bytes)?).ok()
            });
        })
    })
    .ok()?;
    version.filter(|version| modreg::version::is_valid(version))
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
            "has no entry: it has neither a modreg note nor get_ext_entry"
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
