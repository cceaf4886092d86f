//! What a build of musl can load. It has no symbol versions, and tells its own only as a string.

use crate::fields::Bytes;

/// The releases before 1.2.4 pass over `DT_RELR`, so that the library dies of its first pointer.
pub fn lacks_packed_relocations(library: &dyn Bytes) -> bool {
    const LONGEST: usize = b"\x001.1.24\0".len();
    let mut chunk = [0; 1024];
    (0..library.size())
        .step_by(chunk.len() - LONGEST)
        .any(|at| {
            let length = (library.size() - at).min(chunk.len() as u64) as usize;
            library.read(at, &mut chunk[..length]).is_some()
                && chunk[..length].windows(LONGEST).any(is_early_version)
        })
}

fn is_early_version(text: &[u8]) -> bool {
    matches!(
        text,
        [0, b'1', b'.', b'2', b'.', b'0'..=b'3', 0 | b'-', ..]
            | [
                0,
                b'1',
                b'.',
                b'1',
                b'.',
                b'0'..=b'9',
                b'0'..=b'9',
                0 | b'-'
            ]
    )
}

/// Why such a musl cannot load a library that has `DT_RELR`.
pub const NO_PACKED_RELOCATIONS: &str = "has packed relocations (DT_RELR), which this C library lacks: link it without -z pack-relative-relocs";

/// musl knows a needed library only by the file that its own search finds, and never by a `DT_SONAME`.
pub const NO_VERIFIED_LIBRARIES: &str =
    "musl cannot run a verified copy of it: link it into the add-on, or put it in /usr/lib";
