//! What the kernel knows of a file. It asks `statx`, since a 32-bit glibc's `stat` refuses a file
//! that is dated after 2038.

use super::errno::Errno;
use core::ffi::CStr;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Status {
    /// The device and the inode.
    pub identity: [u64; 2],
    pub size: u64,
    /// Seconds and nanoseconds. They are only compared, so they may wrap.
    pub modified: [u32; 2],
    /// Its kind and its permissions.
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    /// How many names it has.
    pub links: u32,
    /// Of 512 bytes.
    pub blocks: u64,
}

#[repr(C)]
#[derive(Default)]
struct Timestamp {
    seconds: i64,
    nanoseconds: u32,
    reserved: u32,
}

/// The kernel's `struct statx`, which the bindings for musl lack.
#[repr(C)]
#[derive(Default)]
struct Statx {
    mask_to_attributes: [u32; 4],
    links: u32,
    owner: u32,
    group: u32,
    mode: u16,
    inode: u64,
    size: u64,
    blocks: u64,
    known_attributes: u64,
    other_times: [Timestamp; 3],
    modified: Timestamp,
    special_device: [u32; 2],
    device: [u32; 2],
    spare: [u64; 14],
}

const _: () = assert!(size_of::<Statx>() == 256);

impl Status {
    pub fn of(fd: i32) -> Result<Self, Errno> {
        Self::at(fd, c"", libc::AT_EMPTY_PATH)
    }

    #[allow(clippy::unnecessary_cast, reason = "the types differ between targets")]
    pub fn at(folder: i32, path: &CStr, flags: i32) -> Result<Self, Errno> {
        const BASIC_STATS: u32 = 0x7ff;
        let mut new = Statx::default();
        // SAFETY: the path is a C string, and the last pointer is to a `statx`.
        let asked = unsafe {
            libc::syscall(
                libc::SYS_statx,
                folder,
                path.as_ptr(),
                flags,
                BASIC_STATS,
                &raw mut new,
            )
        };
        match Errno::check(asked) {
            // A kernel before 4.11, or a sandbox that does not know the call.
            Err(Errno(libc::ENOSYS | libc::EPERM)) => {}
            asked => {
                return asked.map(|_| Self {
                    identity: [
                        u64::from(new.device[0]) << 32 | u64::from(new.device[1]),
                        new.inode,
                    ],
                    size: new.size,
                    modified: [new.modified.seconds as u32, new.modified.nanoseconds],
                    mode: new.mode.into(),
                    owner: new.owner,
                    group: new.group,
                    links: new.links,
                    blocks: new.blocks,
                });
            }
        }
        // SAFETY: all zeros are a valid `stat`, and the path is a C string.
        let old = unsafe {
            let mut old = core::mem::zeroed();
            Errno::check(libc::fstatat64(folder, path.as_ptr(), &mut old, flags)).map(|_| old)?
        };
        Ok(Self {
            identity: [old.st_dev as u64, old.st_ino as u64],
            size: old.st_size as u64,
            modified: [old.st_mtime as u32, old.st_mtime_nsec as u32],
            mode: old.st_mode,
            owner: old.st_uid,
            group: old.st_gid,
            links: old.st_nlink as u32,
            blocks: old.st_blocks as u64,
        })
    }

    /// `kind` is such as `S_IFREG`.
    pub fn is(&self, kind: u32) -> bool {
        self.mode & libc::S_IFMT == kind
    }

    /// Whether both are of one file, which has not been written between them.
    pub fn is_unchanged_from(&self, earlier: &Self) -> bool {
        (self.identity, self.size, self.modified)
            == (earlier.identity, earlier.size, earlier.modified)
    }
}
