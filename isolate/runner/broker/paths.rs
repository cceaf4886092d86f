//! Paths as text. A *real* path is absolute, and has no link, no `.`, no `..` and no needless slash.

use alloc::vec::Vec;

pub fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let all = path.split(|&byte| byte == b'/');
    all.filter(|name| !matches!(*name, b"" | b"."))
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder.strip_suffix(b"/").unwrap_or(folder), b"/", name].concat()
}

/// An absolute path without `.` and needless slashes.
pub fn tidy(path: &[u8]) -> Vec<u8> {
    names(path).fold(b"/".into(), |folder: Vec<u8>, name| join(&folder, name))
}

/// The folder of a real path. That of the root is the root.
pub fn parent(real: &[u8]) -> &[u8] {
    let last_slash = real.iter().rposition(|&byte| byte == b'/');
    last_slash.map_or(real, |at| &real[..at.max(1)])
}

/// What is left of a real path below `top`: nothing for `top` itself, and `None` for a path elsewhere.
pub fn below<'p>(top: &[u8], real: &'p [u8]) -> Option<&'p [u8]> {
    match real.strip_prefix(top)? {
        rest if rest.is_empty() || top == b"/" => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

pub fn covers(top: &[u8], real: &[u8]) -> bool {
    below(top, real).is_some()
}

/// Whether the text of a link stays within the link's folder, wherever that is.
pub fn leads_down(text: &[u8]) -> bool {
    !text.starts_with(b"/") && names(text).all(|name| name != b"..")
}

/// Whether the text of a link has `..` only at its start. Any later one would depend on what the
/// name before it is.
pub fn climbs_first(text: &[u8]) -> bool {
    let mut rest = names(text).skip_while(|name| *name == b"..");
    rest.all(|name| name != b"..")
}

/// The process or thread whose folder in `/proc` holds this real path, and the rest of the path.
pub fn in_process(real: &[u8]) -> Option<(i32, &[u8])> {
    let inside = below(b"/proc", real)?;
    let name = names(inside).next()?;
    let id = core::str::from_utf8(name).ok()?.parse().ok()?;
    Some((id, below(name, inside)?))
}
