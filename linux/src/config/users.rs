//! The numbers of users and groups. The C library's own look-up needs a heap. Not part of the interface.

use super::ini::each_line;
use crate::sys::Files;

/// `table` is `/etc/passwd` or `/etc/group`.
pub fn id_of(files: Files<'_>, table: &str, name: &str) -> Option<u32> {
    let mut found = None;
    // What stands before a line that cannot be read still counts.
    let _ = each_line(&files.open(table).ok()?, table, &mut |line, _| {
        let mut fields = line.split(':');
        found = found.or_else(|| {
            fields
                .next()
                .filter(|&first| first == name)
                .and_then(|_| modreg::parse_int(fields.nth(1)?)?.try_into().ok())
        });
        Ok(())
    });
    found
}
