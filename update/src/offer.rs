//! The open files that an install reads. Whoever asks for it opens them, with their own rights.

use modreg::text::{file_stem, folder};
use modreg::{Error, MAX_NOTE, Note, abi};
use modreg_elf::{Bytes, Elf};
use modreg_linux::config::installed::{self, Name};
use modreg_linux::sys::{self, Fd, GuardedFd, Path};

/// Opens a file for reading.
type Opener<'a> = &'a dyn Fn(&Path) -> Result<Fd, Error>;

/// An add-on's file and those that belong with it. None of them is ever opened again by its path.
pub struct Offer {
    /// What to call the add-on's file.
    pub path: Path,
    /// That file, its signature, its `.deps` and the signature of that. All but the first may be absent.
    pub files: [GuardedFd; 4],
}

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
fn declared_name(file: &Fd) -> Option<Name> {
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

impl Offer {
    /// Opens `file` and those beside it, with this process's rights.
    pub fn open(file: &str) -> Result<Self, Error> {
        Self::open_with(file, &|path| {
            path.open_to_read()
                .map_err(|errno| errno.about(path.as_str()))
        })
    }

    /// Like [`Offer::open`], through `open`. A file is absent if that gives the kind `NotFound`.
    pub fn open_with(file: &str, open: Opener<'_>) -> Result<Self, Error> {
        let optional = |path: Result<Path, Error>| match open(&path?) {
            Err(error) if error.kind() == modreg::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        };
        let path = Path::new(file)?;
        let addon = open(&path)?;
        let signature = optional(Path::format(format_args!("{file}.sig")))?;
        let beside =
            |stem, suffix| optional(Path::format(format_args!("{}{stem}{suffix}", folder(file))));
        let name = declared_name(&addon).or_else(|| installed::name(file_stem(file)));
        let mut files = [Some(addon), signature, None, None];
        for stem in name.as_deref().into_iter().chain([file_stem(file)]) {
            if let Some(deps) = beside(stem, ".deps")? {
                files[2] = Some(deps);
                files[3] = beside(stem, ".deps.sig")?;
                break;
            }
        }
        Ok(Self {
            path,
            files: files.map(|file| file.map_or(GuardedFd::none(), GuardedFd::new)),
        })
    }
}
