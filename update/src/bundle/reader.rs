//! Reads a bundle once, from its start to its end, in fixed memory. Its calls block.

use super::manifest::{Entries, Entry, Hasher, Kind, MANIFEST, SIGNATURE, leads_down, new_folders};
use super::source::Source;
use super::summary::{MAX_SIGNATURE, Summary};
use super::tar::{self, BLOCK, Header};
use modreg::text::folder;
use modreg::{Config, Error, error};
use modreg_dynload::contents::each_chunk;
use modreg_dynload::manifest::{MAX_MANIFEST, digest_of};
use modreg_linux::config::release_ini::{self, Item};
use modreg_linux::sys::{self, Errno, Fd, Files, Path, unpacking};

const CHUNK: usize = 64 << 10;

/// After so many bytes of a file the disk is set to work, while the next are hashed.
const WRITE_BEHIND: u64 = 4 << 20;

/// tar fills its last record with zeros.
const MAX_TRAILER: u64 = 1 << 20;

/// Removes a folder with all that it holds, and follows no link.
///
/// # Errors
/// Something in it cannot be removed. A folder that is absent is no error.
pub fn erase(folder: &Path) -> Result<(), Error> {
    unpacking::erase(folder).map_err(|errno| errno.about(folder.as_str()))
}

fn inside(folder: &Path, name: &str) -> Result<Path, Error> {
    Path::concat(&[folder.as_str(), "/", name])
}

fn writing(name: &str) -> impl Fn(Errno) -> Error {
    move |errno| match errno.0 {
        libc::ENOSPC | libc::EDQUOT => error!(Full, "too little room for {name}: {errno}"),
        _ => errno.about(name),
    }
}

/// Never writes through anything that is there already.
fn create(folder: &Path, name: &str, mode: u32) -> Result<Fd, Error> {
    let path = inside(folder, name)?;
    let file = path.open_with_mode(libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL, mode);
    // An isolated add-on's user reads it, whatever the umask is.
    file.and_then(|file| path.set_mode(mode).map(|()| file))
        .map_err(writing(name))
}

fn make_folder(path: &Path, mode: u32) -> Result<(), Error> {
    path.make_folder()
        .and_then(|()| path.set_mode(mode))
        .map_err(writing(path.as_str()))
}

/// The members of an archive.
struct Archive(Source);

impl Archive {
    /// The next header, or `None` at a block of zeros. `expected` names what should come.
    fn header(&mut self, expected: &str) -> Result<Option<Header>, Error> {
        let mut block = [0; BLOCK];
        self.0.fill(&mut block, expected)?;
        match self.0.offset - BLOCK as u64 {
            _ if tar::is_header(&block) => Header::parse(&block).map(Some),
            0 => Err(error!(
                Invalid,
                "it is no bundle, which is a tar file that is not compressed"
            )),
            _ if block == [0; BLOCK] => Ok(None),
            at => Err(error!(
                Invalid,
                "it is damaged at byte {at}, where {expected} should begin"
            )),
        }
    }

    /// Shows the contents that follow a header to `take`, piece by piece.
    #[inline(never)]
    fn contents(
        &mut self,
        name: &str,
        size: u64,
        take: &mut dyn FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut chunk = [0; CHUNK];
        let mut left = size;
        while left > 0 {
            let piece = &mut chunk[..left.min(CHUNK as u64) as usize];
            self.0.fill(piece, name)?;
            take(piece)?;
            left -= piece.len() as u64;
        }
        let padding = &mut chunk[..tar::padding(size)];
        self.0.fill(padding, name)?;
        match padding.iter().all(|&byte| byte == 0) {
            true => Ok(()),
            false => Err(error!(Invalid, "it is damaged at the end of {name}")),
        }
    }

    /// Reads one of the two members that lead a bundle.
    fn leading(
        &mut self,
        name: &str,
        limit: usize,
        take: &mut dyn FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let header = self.header(name)?.filter(|header| header.path == name);
        match header.map(|header| header.kind) {
            Some(tar::Kind::File { size }) if size <= limit as u64 => {
                self.contents(name, size, take)
            }
            Some(_) => Err(error!(
                Invalid,
                "its {name} is not a file of at most {limit} bytes"
            )),
            None => Err(error!(
                Invalid,
                "it is no bundle, whose first members are manifest and manifest.sig: make it with modreg pack"
            )),
        }
    }

    /// Reads what follows the first block of zeros.
    fn finish(&mut self) -> Result<(), Error> {
        let end = self.0.offset + MAX_TRAILER;
        let mut block = [0; BLOCK];
        self.0.fill(&mut block, "its end")?;
        while block == [0; BLOCK] && self.0.offset < end {
            if self.0.read(&mut block)? == 0 {
                return Ok(());
            }
        }
        Err(error!(Invalid, "other bytes follow its end"))
    }
}

/// A bundle whose manifest has been read into memory.
pub struct Reader {
    archive: Archive,
    manifest: Fd,
    signature: heapless::Vec<u8, MAX_SIGNATURE>,
    summary: Summary,
}

impl Reader {
    /// Reads the manifest and its signature, and writes nothing.
    ///
    /// # Errors
    /// It is no bundle, or is cut short, or its manifest is damaged or over a limit.
    pub fn open(source: Fd) -> Result<Self, Error> {
        Self::from_source(Source::new(source)?)
    }

    pub(super) fn from_source(source: Source) -> Result<Self, Error> {
        let mut archive = Archive(source);
        let manifest = Fd::in_memory(c"manifest")?;
        archive.leading(MANIFEST, MAX_MANIFEST, &mut |piece| {
            Ok(sys::write_all(manifest.raw(), piece)?)
        })?;
        manifest.seal()?;
        let summary = Summary::of(&manifest)?;
        let mut signature = heapless::Vec::new();
        archive.leading(SIGNATURE, MAX_SIGNATURE, &mut |piece| {
            // The limit is its capacity.
            let _ = signature.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(Self {
            archive,
            manifest,
            signature,
            summary,
        })
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Decides whether this device takes the bundle, into a `folder` that is not there yet.
    ///
    /// # Errors
    /// No trusted key has signed it, it is for another machine, or there is too little room.
    pub fn admit(&mut self, config: Config<'_>, place: &Path) -> Result<(), Error> {
        let summary = &mut self.summary;
        summary.verify((Files::default(), config), &self.manifest, &self.signature)?;
        summary.machine.fits(&modreg_dynload::own_machine())?;
        let parent = Path::concat(&[folder(place.as_str().trim_end_matches('/')), "."])?;
        let room = unpacking::room(&parent).map_err(|errno| errno.about(parent.as_str()))?;
        // With the folder itself, the manifest and its signature. Each may leave a block half empty.
        let names = u64::from(summary.files + summary.folders) + 3;
        let needed = summary.size + self.manifest.status()?.size + names * room.block;
        let (needed, free, unit) = match room.files < names {
            true => (names, room.files, "inodes"),
            false if room.bytes < needed => (needed, room.bytes, "bytes"),
            false => return Ok(()),
        };
        Err(error!(
            Full,
            "too little room: it needs {needed} {unit}, and {} has {free}",
            parent.as_str().trim_end_matches("/.")
        ))
    }

    /// Makes `folder`, unpacks the rest of the bundle into it, and returns once that is on the disk.
    ///
    /// # Errors
    /// The bundle is not as its manifest says, or writing fails. The folder is then gone again.
    pub fn unpack(&mut self, folder: &Path) -> Result<(), Error> {
        // Nobody else gets at files that are not checked yet.
        make_folder(folder, 0o700)
            .and_then(|()| self.write_all(folder))
            .and_then(|()| self.check_ini(folder))
            .and_then(|()| self.sync_all(folder))
            .inspect_err(|_| _ = erase(folder))
    }

    fn write_all(&mut self, folder: &Path) -> Result<(), Error> {
        let (_, mut entries) = Entries::of(&self.manifest)?;
        while let Some((entry, known)) = entries.read()? {
            self.expect(Some(&entry))?;
            // Each folder is new, so no path leads through a link.
            for name in new_folders(&entry.path, known) {
                make_folder(&inside(folder, name)?, 0o755)?;
            }
            self.write(folder, &entry)?;
        }
        self.expect(None)?;
        self.archive.finish()?;
        let file = create(folder, MANIFEST, 0o644)?;
        each_chunk(self.manifest.raw(), &mut |chunk, _| {
            sys::write_all(file.raw(), chunk)
        })
        .map_err(writing(MANIFEST))?;
        let file = create(folder, SIGNATURE, 0o644)?;
        sys::write_all(file.raw(), &self.signature).map_err(writing(SIGNATURE))
    }

    /// Reads the header of this entry, or else the archive's end.
    fn expect(&mut self, entry: Option<&Entry>) -> Result<(), Error> {
        let wanted = entry.map_or("its end", |entry| &entry.path);
        let missing = || {
            error!(
                Invalid,
                "{wanted}: the manifest lists it, but it is missing"
            )
        };
        loop {
            let Some(Header { path, kind }) = self.archive.header(wanted)? else {
                return entry.map_or(Ok(()), |_| Err(missing()));
            };
            let path = path.trim_end_matches('/');
            let cause = match entry {
                Some(entry) if entry.path == path && entry.member() == kind => return Ok(()),
                Some(entry) if entry.path == path => "it is not what the manifest lists",
                // tar names a folder before its files.
                Some(_) if kind == tar::Kind::Folder && lies_in(wanted, path) => continue,
                _ if !leads_down(path) => "the path leaves the folder",
                _ if digest_of(&self.manifest, path)?.is_none() => "the manifest does not list it",
                Some(_) if path > wanted => return Err(missing()),
                _ => "it comes twice",
            };
            return Err(error!(Invalid, "{path}: {cause}"));
        }
    }

    fn write(&mut self, folder: &Path, entry: &Entry) -> Result<(), Error> {
        let name = entry.path.as_str();
        if let Kind::Link(target) = &entry.kind {
            let target = Path::concat(&[target])?;
            return unpacking::make_link(&inside(folder, name)?, &target).map_err(writing(name));
        }
        let file = create(folder, name, entry.mode())?;
        let mut hasher = Hasher::default();
        let mut written = 0;
        self.archive.contents(name, entry.size(), &mut |piece| {
            hasher.update(piece);
            sys::write_all(file.raw(), piece).map_err(writing(name))?;
            written += piece.len() as u64;
            if written % WRITE_BEHIND == 0 || written == entry.size() {
                unpacking::start_writing(file.raw());
            }
            Ok(())
        })?;
        match hasher.finish() == entry.digest {
            true => Ok(()),
            false => Err(error!(
                Invalid,
                "{name}: it is altered: its SHA-512 is not the one in the manifest"
            )),
        }
    }

    #[inline(never)]
    fn check_ini(&self, folder: &Path) -> Result<(), Error> {
        const FILE: &str = release_ini::FILE;
        let summary = &self.summary;
        let file = inside(folder, FILE)?.open_to_read();
        let file = file.map_err(|errno| errno.about(FILE))?;
        let is_member = |name: &str| summary.has_addon(name);
        release_ini::read(&file, FILE, &is_member, &mut |item, _| match item {
            Item::Name(name) if summary.name != name => {
                Err(error!(Invalid, "the manifest has another name"))
            }
            Item::Version(version) if summary.version != version => {
                Err(error!(Invalid, "the manifest has another version"))
            }
            _ => Ok(()),
        })
    }

    /// Syncing after all is written lets a file system commit many files at once.
    fn sync_all(&self, folder: &Path) -> Result<(), Error> {
        let sync = |name: &str| unpacking::sync(&inside(folder, name)?).map_err(writing(name));
        let (_, mut entries) = Entries::of(&self.manifest)?;
        while let Some((entry, known)) = entries.read()? {
            let name = entry.path.as_str();
            new_folders(name, known).try_for_each(sync)?;
            if !matches!(entry.kind, Kind::Link(_)) {
                sync(name)?;
            } else if !(inside(folder, name)?.status()).is_ok_and(|it| it.is(libc::S_IFREG)) {
                return Err(error!(Invalid, "{name}: the link leads to no file"));
            }
        }
        folder.set_mode(0o755).map_err(writing(folder.as_str()))?;
        [MANIFEST, SIGNATURE, "."].into_iter().try_for_each(sync)
    }
}

fn lies_in(path: &str, folder: &str) -> bool {
    (path.strip_prefix(folder)).is_some_and(|rest| rest.starts_with('/'))
}
