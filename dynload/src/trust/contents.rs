//! Reading a whole file, to copy, fingerprint or compare it.

use crate::loader::table::MAX_ADDON_FILE;
use modreg::Error;
use modreg_linux::sys::{self, Errno};

const CHUNK: usize = 4096;

pub(crate) static CHECKSUM: crc::Crc<u64> = crc::Crc::<u64>::new(&crc::CRC_64_XZ);

/// Shows the contents of a file to `visit`, piece by piece, with each piece's offset.
#[inline(never)]
pub fn each_chunk<E: From<Errno>>(
    fd: i32,
    visit: &mut dyn FnMut(&[u8], u64) -> Result<(), E>,
) -> Result<(), E> {
    let mut chunk = [0; CHUNK];
    let mut at = 0;
    // Bounded, for a file that grows as fast as it is read.
    while at <= MAX_ADDON_FILE as u64 {
        let count = sys::read_at(fd, &mut chunk, at)?;
        visit(&chunk[..count], at)?;
        if count < chunk.len() {
            return Ok(());
        }
        at += count as u64;
    }
    Err(Errno(libc::EFBIG).into())
}

/// Tells versions apart. It is no defence against forgery.
pub(crate) fn fingerprint(fd: i32) -> Result<u64, Error> {
    let mut digest = CHECKSUM.digest();
    let read = each_chunk::<Errno>(fd, &mut |chunk, _| {
        digest.update(chunk);
        Ok(())
    });
    read.map(|()| digest.finalize())
        .map_err(|errno| errno.about("read"))
}

/// Whether two files hold the same bytes.
pub fn identical(a: i32, b: i32) -> bool {
    let mut other = [0; CHUNK];
    let mut compare = |chunk: &[u8], at| match sys::read_at(b, &mut other, at)? {
        count if other[..count] == *chunk => Ok(()),
        _ => Err(Errno(libc::EINVAL)),
    };
    each_chunk(a, &mut compare).is_ok()
}
