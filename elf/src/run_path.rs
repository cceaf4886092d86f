//! Run paths, and the `$ORIGIN` in them.

use core::fmt::{self, Display};

#[derive(Clone, Copy)]
pub struct RunPath<'s> {
    /// With colons between them.
    pub folders: &'s str,
    /// `DT_RPATH`, unlike `DT_RUNPATH`, also serves the libraries that it leads to.
    pub is_inherited: bool,
}

impl RunPath<'_> {
    pub fn mentions_origin(&self) -> bool {
        self.folders
            .as_bytes()
            .windows(6)
            .any(|part| part == b"ORIGIN")
    }
}

/// Shows a path or a run path, with a folder in place of each `$ORIGIN`.
pub struct WithOrigin<'s> {
    pub path: &'s str,
    pub origin: &'s str,
}

impl Display for WithOrigin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.path;
        while let Some((before, name)) = rest.split_once('$') {
            let after = name
                .strip_prefix("ORIGIN")
                .or_else(|| name.strip_prefix("{ORIGIN}"));
            f.write_str(before)?;
            f.write_str(if after.is_some() { self.origin } else { "$" })?;
            rest = after.unwrap_or(name);
        }
        f.write_str(rest)
    }
}
