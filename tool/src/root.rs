//! Paths inside the image of a device.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// Linux follows this many links in one path.
const MAX_LINKS: usize = 40;

pub struct Root {
    pub folder: PathBuf,
    /// A path on the device, and another folder that is seen there.
    pub mount: Option<(PathBuf, PathBuf)>,
}

impl Root {
    /// `inside` is relative, and has no link in it.
    fn place(&self, inside: &Path) -> PathBuf {
        let path = Path::new("/").join(inside);
        let mounted = (self.mount.as_ref())
            .and_then(|(at, folder)| Some(folder.join(path.strip_prefix(at).ok()?)));
        mounted.unwrap_or_else(|| self.folder.join(inside))
    }

    /// Where `path` leads on the device, as a path here. Neither `..` nor a link leaves the root.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let parts = |path: &Path| -> Vec<OsString> {
            path.components()
                .rev()
                .map(|part| part.as_os_str().into())
                .collect()
        };
        let mut left = parts(path.as_ref());
        let mut inside = PathBuf::new();
        let mut links = 0;
        while let Some(part) = left.pop() {
            match Path::new(&part).components().next() {
                Some(Component::RootDir) => inside.clear(),
                Some(Component::ParentDir) => _ = inside.pop(),
                Some(Component::Normal(name)) => {
                    match self.place(&inside.join(name)).read_link() {
                        // A loop leads nowhere.
                        Ok(_) if links == MAX_LINKS => return PathBuf::new(),
                        Ok(target) => {
                            links += 1;
                            left.extend(parts(&target));
                        }
                        Err(_) => inside.push(name),
                    }
                }
                _ => {}
            }
        }
        self.place(&inside)
    }

    pub fn has(&self, path: &str) -> bool {
        self.resolve(path).is_file()
    }
}
