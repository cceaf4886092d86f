//! The lines of a bundle's manifest, and finding the one that lists a file. Not part of the interface.
//!
//! `modreg-update` reads the rest of the format.
#![allow(missing_docs)]

use super::contents::each_chunk;
use hmac_sha512::Hash;
use modreg::text::folder;
use modreg::{Error, error};
use modreg_linux::sys::{self, Errno, Fd, Files, MAX_PATH, Path};

pub const MANIFEST: &str = "manifest";
pub const SIGNATURE: &str = "manifest.sig";

/// The first line, which the format's version ends.
pub const MAGIC: &str = "# modreg bundle ";
pub const FORMAT: &str = "1";

/// It holds the most files that a bundle may have, with the longest paths.
pub const MAX_MANIFEST: usize = 2 << 20;

/// How many names a path in a bundle may have.
pub const MAX_DEPTH: usize = 16;

pub type Digest = [u8; 64];

/// Takes a SHA-512.
#[derive(Default)]
pub struct Hasher(Hash);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        self.0.finalize()
    }

    #[inline(never)]
    pub fn of_file(fd: i32) -> Result<Digest, Errno> {
        let mut hasher = Self::default();
        let mut chunk = [0; 4096];
        let mut at = 0;
        let size = sys::Status::of(fd)?.size;
        while at < size
            && let count @ 1.. = sys::read_at(fd, &mut chunk, at)?
        {
            hasher.update(&chunk[..count]);
            at += count as u64;
        }
        Ok(hasher.finish())
    }
}

/// The lines of a manifest that follow its first.
pub struct Lines {
    fd: i32,
    /// The bytes from `start` on. No line is longer.
    window: heapless::Vec<u8, 1024>,
    start: u64,
    used: usize,
    number: u32,
}

impl Lines {
    /// # Errors
    /// The file is no manifest, or one of another format.
    pub fn of(manifest: &Fd) -> Result<Self, Error> {
        let mut lines = Self {
            fd: manifest.raw(),
            window: heapless::Vec::new(),
            start: 0,
            used: 0,
            number: 0,
        };
        match lines.read()?.and_then(|line| line.strip_prefix(MAGIC)) {
            Some(FORMAT) => Ok(lines),
            Some(format) => Err(error!(
                Unsupported,
                "it is a bundle of format {format}, and this modreg reads format {FORMAT}: update modreg first"
            )),
            None => Err(lines.damage()),
        }
    }

    /// The error for the line that was read last.
    pub fn damage(&self) -> Error {
        error!(Invalid, "line {} of its manifest is damaged", self.number)
    }

    /// The next line, without its end.
    ///
    /// # Errors
    /// It is too long, has no end, or is not UTF-8.
    pub fn read(&mut self) -> Result<Option<&str>, Error> {
        let end = |text: &[u8]| text.iter().position(|&byte| byte == b'\n');
        self.number += 1;
        if end(&self.window[self.used..]).is_none() {
            self.start += core::mem::take(&mut self.used) as u64;
            sys::refill(self.fd, &mut self.window, self.start, usize::MAX)?;
        }
        if self.window.is_empty() {
            return Ok(None);
        }
        let from = self.used;
        let length = end(&self.window[from..]).ok_or_else(|| self.damage())?;
        self.used += length + 1;
        core::str::from_utf8(&self.window[from..from + length])
            .map(Some)
            .map_err(|_| self.damage())
    }
}

/// Reads a line as `sha512sum` writes it.
pub fn split_sum(line: &str) -> Option<(Digest, &str)> {
    let (hex, path) = line.split_at_checked(2 * size_of::<Digest>())?;
    let mut digest = [0; size_of::<Digest>()];
    for (at, digit) in hex.bytes().enumerate() {
        digest[at / 2] = digest[at / 2] << 4 | char::from(digit).to_digit(16)? as u8;
    }
    Some((digest, path.strip_prefix("  ")?))
}

/// The digest that a manifest lists for `path`.
///
/// # Errors
/// The manifest is damaged.
#[inline(never)]
pub fn digest_of(manifest: &Fd, path: &str) -> Result<Option<Digest>, Error> {
    let mut lines = Lines::of(manifest)?;
    while let Some(line) = lines.read()? {
        let sum = line.ends_with(path).then(|| split_sum(line)).flatten();
        if let Some((digest, _)) = sum.filter(|sum| sum.1 == path) {
            return Ok(Some(digest));
        }
    }
    Ok(None)
}

/// A copy in memory, which cannot change between the check of its signature and its use.
///
/// # Errors
/// The file is too large or cannot be read.
pub fn copy(manifest: &Fd) -> Result<Fd, Error> {
    manifest.regular(MAX_MANIFEST)?;
    let copy = Fd::in_memory(c"manifest")?;
    each_chunk(manifest.raw(), &mut |chunk, at| {
        // This leaves the copy's position at its start.
        sys::write_all_at(copy.raw(), chunk, at as u32)
    })?;
    copy.seal()?;
    Ok(copy)
}

/// What a manifest says of one file. Nothing vouches for it yet.
pub(super) struct Listing {
    /// Of the manifest.
    pub(super) copy: Fd,
    pub(super) digest: Digest,
}

/// Takes out each `.` and `..` that a run path has put into a path.
fn normalise(path: &str, plain: &mut heapless::String<{ MAX_PATH + 1 }, u16>) {
    if path.starts_with('/') {
        let _ = plain.push('/');
    }
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        let parent = plain.strip_suffix('/').unwrap_or("");
        let above = folder(parent).len();
        if name == ".." && !matches!(&parent[above..], "" | "..") {
            plain.truncate(above);
        } else {
            // It is no longer than the path and a slash.
            let _ = plain.push_str(name).and(plain.push('/'));
        }
    }
    plain.pop();
}

/// What `file` says of `member`, if it is a manifest that lists it.
#[inline(never)]
fn listing_in(file: &Fd, member: &str) -> Result<Option<Listing>, Error> {
    let mut start = [0; MAGIC.len()];
    if sys::read_at(file.raw(), &mut start, 0).is_err() || start != MAGIC.as_bytes() {
        return Ok(None);
    }
    let copy = copy(file)?;
    Ok(digest_of(&copy, member)?.map(|digest| Listing { copy, digest }))
}

/// Looks for a manifest that lists `origin`, in its folder and in those above. `path` gets its path.
#[inline(never)]
pub(super) fn find_listing(
    files: Files<'_>,
    origin: &str,
    path: &mut Path,
) -> Result<Option<Listing>, Error> {
    let mut plain = heapless::String::new();
    normalise(origin, &mut plain);
    let mut dir = folder(&plain);
    for _ in 0..MAX_DEPTH {
        if path.set(&[dir, MANIFEST]).is_ok()
            && let Ok(Some(file)) = files.find(path.as_str())
        {
            match listing_in(&file, &plain[dir.len()..]) {
                Ok(None) => {}
                found => return found.map_err(|error| error.within(&path.as_str())),
            }
        }
        let Some(inner) = dir.strip_suffix('/').filter(|inner| !inner.is_empty()) else {
            break;
        };
        dir = folder(inner);
    }
    Ok(None)
}
