//! The open files that an install reads. Whoever asks for it opens them, with their own rights.

use crate::libraries::{self, declared_name};
use modreg::Error;
use modreg::text::{file_stem, folder};
use modreg_linux::config::installed;
use modreg_linux::sys::{Fd, GuardedFd, Path};

/// Opens a file for reading.
type Opener<'a> = &'a dyn Fn(&Path) -> Result<Fd, Error>;

/// A bundle, or an add-on's file and those that belong with it. None of them is ever opened again by its path.
pub struct Offer {
    /// What to call the first file.
    pub path: Path,
    /// That file, and for an add-on its signature, its `.deps`, the signature of that, and one file
    /// with its private libraries. All but the first may be absent.
    pub files: [GuardedFd; 5],
}

impl Offer {
    /// Opens `file` and those beside it, with this process's rights.
    ///
    /// # Errors
    /// The file is absent, or it or one that belongs with it cannot be read.
    pub fn open(file: &str) -> Result<Self, Error> {
        Self::open_with(file, &|path| {
            path.open_to_read()
                .map_err(|errno| errno.about(path.as_str()))
        })
    }

    /// Offers what this process's standard input holds.
    ///
    /// # Errors
    /// That is closed.
    pub fn of_input() -> Result<Self, Error> {
        let input =
            modreg_linux::sys::streams::descriptor(libc::STDIN_FILENO).and_then(Fd::duplicate);
        let files: [GuardedFd; 5] = Default::default();
        files[0].keep(input.map_err(|errno| errno.about("standard input"))?);
        Ok(Self {
            path: Path::concat(&["-"])?,
            files,
        })
    }

    /// Like [`Offer::open`], through `open`. A file is absent if that gives the kind `NotFound`.
    ///
    /// # Errors
    /// As for [`Offer::open`].
    pub fn open_with(file: &str, open: Opener<'_>) -> Result<Self, Error> {
        let optional = |path: Result<Path, Error>| match open(&path?) {
            Err(error) if error.kind() == modreg::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        };
        let path = Path::new(file)?;
        let addon = open(&path)?;
        let signature = optional(Path::format(format_args!("{file}.sig")))?;
        let beside = |stem: &str, suffix| {
            optional(Path::format(format_args!("{}{stem}{suffix}", folder(file))))
        };
        let name = declared_name(&addon).or_else(|| installed::name(file_stem(file)));
        let libraries = libraries::gather(&addon, &mut |library| beside(library, ""))
            .map_err(|error| error.within(&file))?;
        let mut files = [Some(addon), signature, None, None, libraries];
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
