//! The files of a folder, as the entries of a manifest.

use super::signing;
use crate::output::Result;
use modreg_update::bundle::manifest::{Entry, Kind, MAGIC, MANIFEST, MAX_FILES, SIGNATURE};
use modreg_update::bundle::tar;
use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub struct Folder {
    /// With no link in it.
    pub root: PathBuf,
    /// By their paths, and with no digests yet.
    pub entries: BTreeMap<String, Entry>,
}

/// The first bytes of a file, or none.
pub fn start_of(path: &Path, length: u64) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = fs::File::open(path).and_then(|file| file.take(length).read_to_end(&mut start));
    start
}

/// The way from the folder of `link` to `target`. Both are paths in the bundle.
fn relative(link: &Path, target: &Path) -> PathBuf {
    let from = link.parent().unwrap_or(link);
    let shared = from.iter().zip(target).take_while(|(a, b)| a == b).count();
    let ups = from.iter().skip(shared).map(|_| "..".as_ref());
    ups.chain(target.iter().skip(shared)).collect()
}

impl Folder {
    pub fn read(dir: &Path) -> Result<Self> {
        let root = dir.canonicalize();
        let mut folder = Self {
            root: root.map_err(|error| format!("{}: {error}", dir.display()))?,
            entries: BTreeMap::new(),
        };
        // A bundle that was unpacked can be packed again.
        let was_packed = folder.root.join(MANIFEST).is_file()
            && start_of(&folder.root.join(MANIFEST), 64).starts_with(MAGIC.as_bytes());
        let mut pending = vec![PathBuf::new()];
        while let Some(inner) = pending.pop() {
            let about = |path: &Path, error: &dyn std::fmt::Display| {
                format!("{}: {error}", dir.join(path).display())
            };
            let listing = folder.root.join(&inner).read_dir();
            for found in listing.map_err(|error| about(&inner, &error))? {
                let found = found.map_err(|error| about(&inner, &error))?;
                let path = inner.join(found.file_name());
                if found.file_type()?.is_dir() {
                    pending.push(path);
                } else if !(was_packed && matches!(path.to_str(), Some(MANIFEST | SIGNATURE))) {
                    let entry = folder.entry(&path).map_err(|error| about(&path, &error))?;
                    entry.check()?;
                    folder.entries.insert(entry.path.to_string(), entry);
                }
                if folder.entries.len() > MAX_FILES as usize {
                    let limit = format!("it holds more than the limit of {MAX_FILES} files");
                    return Err(about(Path::new(""), &limit).into());
                }
            }
        }
        Ok(folder)
    }

    fn entry(&self, inner: &Path) -> Result<Entry> {
        let place = self.root.join(inner);
        let status = place.symlink_metadata()?;
        let kind = if status.is_symlink() {
            self.link(inner)?
        } else if !status.is_file() {
            return Err("neither a file nor a symbolic link".into());
        } else if signing::is_secret_key(&start_of(&place, 2048)) {
            return Err("it is a secret key, which every device would get: move it out".into());
        } else if status.permissions().mode() & 0o100 != 0 {
            Kind::Program(status.len())
        } else {
            Kind::File(status.len())
        };
        let path = inner.to_str().ok_or("its name is not UTF-8")?;
        let too_long = "a name has at most 100 bytes, and the folders above it 155";
        tar::header(path, &tar::Kind::Folder, 0).ok_or(too_long)?;
        Ok(Entry {
            path: path.try_into().map_err(|_| too_long)?,
            kind,
            digest: [0; _],
        })
    }

    /// A link goes straight to its file, by a relative path.
    fn link(&self, inner: &Path) -> Result<Kind> {
        let target = self.root.join(inner).canonicalize();
        let target = target.map_err(|error| format!("the link leads to no file: {error}"))?;
        let Ok(inside) = target.strip_prefix(&self.root) else {
            return Err("the link leaves the folder: put the file itself here".into());
        };
        if !target.is_file() {
            return Err("the link leads to no file: link each file, not a folder".into());
        }
        let way = relative(inner, inside);
        let way = way.to_str().and_then(|way| way.try_into().ok());
        Ok(Kind::Link(way.ok_or("a link has at most 100 bytes")?))
    }
}
