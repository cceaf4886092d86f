//! The numbers of users and groups. The C library's own look-up needs a heap. Not part of the interface.

use crate::sys::Files;

/// `table` is `/etc/passwd` or `/etc/group`. Its other lines may have any length and any bytes.
pub fn id_of(files: Files<'_>, table: &str, name: &str) -> Option<u32> {
    files.open(table).ok()?.find_line(&mut |start| {
        let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
        let mut fields = start.trim_ascii_start().split(|&byte| byte == b':');
        fields.next().filter(|&first| first == name.as_bytes())?;
        let id = fields.nth(1)?;
        // Without a field after it, the number may have been cut short.
        fields.next()?;
        core::str::from_utf8(id).ok()?.parse().ok()
    })
}
