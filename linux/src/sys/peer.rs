//! The process at the other end of a Unix socket: who it is, and the files that it sends or may open.

use super::descriptor::Fd;
use super::errno::{Errno, retry};
use super::pages::Pages;
use super::path::Path;
use super::process;
use super::socket::{self, option};

/// The kernel's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65_536;
/// How many descriptors go with one message: those of its values, and one for what is large.
pub const MAX_FILES: usize = modreg::MAX_DESCRIPTORS + 1;

#[cfg(not(any(target_arch = "arm", target_arch = "x86")))]
use libc::SYS_setgroups as SYS_SETGROUPS;
#[cfg(any(target_arch = "arm", target_arch = "x86"))]
use libc::SYS_setgroups32 as SYS_SETGROUPS;

/// Who was at the other end when it connected.
pub struct Credentials {
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Credentials {
    pub fn of(socket: i32) -> Result<Self, Errno> {
        let mut ids = [0; 3];
        option(socket, libc::SO_PEERCRED, &mut ids)?;
        let [pid, uid, gid] = ids;
        Ok(Self { pid, uid, gid })
    }
}

/// The supplementary groups of a process.
pub struct Groups {
    ids: Pages<[u32; MAX_GROUPS]>,
    count: usize,
}

impl Groups {
    /// The peer's. A kernel before 4.13 does not tell, and then there are none.
    pub fn of(socket: i32) -> Result<Self, Errno> {
        const SO_PEERGROUPS: i32 = 59;
        let mut ids = Pages::numbers()?;
        let count = option(socket, SO_PEERGROUPS, &mut *ids).unwrap_or(0);
        Ok(Self { ids, count })
    }

    fn own() -> Result<Self, Errno> {
        let mut ids = Pages::numbers()?;
        // SAFETY: the length is the array's.
        let count = Errno::check(unsafe { libc::getgroups(MAX_GROUPS as _, ids.as_mut_ptr()) })?;
        Ok(Self {
            ids,
            count: count as usize,
        })
    }

    pub fn as_slice(&self) -> &[u32] {
        &self.ids[..self.count]
    }

    /// Makes these the groups of this thread. The C library's `setgroups` would change every thread.
    fn adopt(&self) -> Result<(), Errno> {
        // SAFETY: `count` is at most the array's length.
        Errno::check(unsafe { libc::syscall(SYS_SETGROUPS, self.count, self.ids.as_ptr()) })
            .map(drop)
    }
}

/// Sets the user and group that this thread's access to files is judged by, and gives the old ones.
fn set_file_ids([uid, gid]: [u32; 2]) -> [u32; 2] {
    // SAFETY: no pointer is passed.
    unsafe { [libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32] }
}

/// Runs `work` while this thread has the peer's access to files in place of its own. That takes root.
fn with_rights_of<T>(socket: i32, work: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    /// With this bit, root keeps its capabilities under another user's number.
    const SECBIT_NO_SETUID_FIXUP: i32 = 1 << 2;
    let control = |option, argument: usize| {
        // SAFETY: the one option below that takes a pointer is given that of an `i32`.
        unsafe { libc::prctl(option, argument, 0usize, 0usize, 0usize) }
    };
    if process::user() != 0 || control(libc::PR_GET_SECUREBITS, 0) & SECBIT_NO_SETUID_FIXUP != 0 {
        return Err(Errno(libc::ENOTSUP));
    }
    let Credentials { uid, gid, .. } = Credentials::of(socket)?;
    let own_groups = Groups::own()?;
    // The kernel resets these two whenever a thread's numbers change.
    let dumpable = control(libc::PR_GET_DUMPABLE, 0);
    let mut death_signal = 0i32;
    control(libc::PR_GET_PDEATHSIG, &raw mut death_signal as usize);
    Groups::of(socket)?
        .adopt()
        .map_err(|_| Errno(libc::ENOTSUP))?;
    let own_ids = set_file_ids([uid, gid]);
    // These calls report no failure, so a second one reads back what the first has done.
    let result = match set_file_ids([uid, gid]) == [uid, gid] {
        true => work(),
        false => Err(Errno(libc::ENOTSUP)),
    };
    set_file_ids(own_ids);
    control(libc::PR_SET_DUMPABLE, dumpable as usize);
    control(libc::PR_SET_PDEATHSIG, death_signal as usize);
    own_groups.adopt().and(result)
}

/// What the kernel calls the file of a descriptor.
fn name_of(fd: i32) -> Result<Path, Errno> {
    Path::of_descriptor(fd)?.target()
}

/// Opens a file for reading if the peer could. `ENOTSUP` says that this process cannot act as the peer.
pub fn open_as(socket: i32, path: &Path) -> Result<Fd, Errno> {
    with_rights_of(socket, || {
        // A link through `/proc/self` reaches files of ours past folders that are closed to the peer.
        // So the file is only located at first, and then opened by its full name.
        let located = path.open(libc::O_PATH)?;
        let status = located.status()?;
        if !status.is(libc::S_IFREG) {
            return Ok(located);
        }
        let file = name_of(located.raw())
            .map_err(|_| Errno(libc::ENOTSUP))?
            .open_to_read()?;
        match file.status()?.identity == status.identity {
            true => Ok(file),
            false => Err(Errno(libc::EACCES)),
        }
    })
}

/// Whether a descriptor was opened through one of process 1's mounts.
fn is_on_mount_of_init(fd: i32) -> Option<bool> {
    let number = |bytes: &[u8]| core::str::from_utf8(bytes).ok()?.trim().parse::<u64>().ok();
    let details = Path::literal(format_args!("/proc/self/fdinfo/{fd}")).ok()?;
    let mount = (details.open_to_read().ok()?)
        .find_line(&mut |line| number(line.strip_prefix(b"mnt_id:")?))?;
    let mounts = Path::concat(&["/proc/1/mountinfo"]).ok()?;
    mounts.open_to_read().ok()?.find_line(&mut |line| {
        (number(line.split(|&byte| byte == b' ').next()?)? == mount).then_some(true)
    })
}

/// The path, without links, of a file that a peer has opened. A peer with mounts of its own can give
/// a file any name, so the name must hold here, or for process 1 if our `/tmp` is a private one.
pub fn resolved_path(fd: i32) -> Option<Path> {
    let path = name_of(fd).ok()?;
    let identity = super::Status::of(fd).ok()?.identity;
    let holds = match path.status() {
        Ok(status) if status.identity == identity => true,
        _ => !path.as_str().ends_with(" (deleted)") && is_on_mount_of_init(fd)?,
    };
    (holds && path.as_str().starts_with('/')).then_some(path)
}

/// One control message with descriptors.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    /// The kernel's `SCM_MAX_FD`. It would close those that find no room here on the receiver's thread.
    fds: [i32; 253],
}

const HEADER: usize = core::mem::offset_of!(Rights, fds);

impl Rights {
    fn empty() -> Self {
        // SAFETY: all of its fields are integers.
        unsafe { core::mem::zeroed() }
    }

    /// A message of these bytes and the first `count` descriptors. It points to both arguments.
    fn message(&mut self, bytes: &mut libc::iovec, count: usize) -> libc::msghdr {
        // SAFETY: all of its fields are integers and raw pointers.
        let mut message: libc::msghdr = unsafe { core::mem::zeroed() };
        message.msg_iov = bytes;
        message.msg_iovlen = 1;
        message.msg_control = core::ptr::from_mut(self).cast();
        message.msg_controllen = (HEADER + count * size_of::<i32>()) as _;
        message
    }
}

/// Sends bytes with up to [`MAX_FILES`] descriptors. Never raises `SIGPIPE`.
pub fn send_with_files(
    socket: i32,
    bytes: &[u8],
    files: &[i32],
    may_wait: bool,
) -> Result<usize, Errno> {
    match (files, may_wait) {
        ([], true) => return socket::send(socket, bytes),
        ([], false) => return socket::send_now(socket, bytes),
        _ => {}
    }
    let flags = libc::MSG_NOSIGNAL | if may_wait { 0 } else { libc::MSG_DONTWAIT };
    let mut rights = Rights::empty();
    rights.fds[..MAX_FILES]
        .get_mut(..files.len())
        .ok_or(Errno(libc::EINVAL))?
        .copy_from_slice(files);
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.header.cmsg_len = (HEADER + size_of_val(files)) as _;
    let mut data = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let message = rights.message(&mut data, files.len());
    // SAFETY: the message points to `bytes` and `rights`, with lengths within them, and is only read.
    retry(|| unsafe { libc::sendmsg(socket, &message, flags) })
}

/// What one read gave.
pub struct Received {
    pub length: usize,
    /// They were sent with the last of the bytes, since the kernel ends a read there.
    pub files: heapless::Vec<Fd, MAX_FILES>,
    /// More were sent, but there was no room for them here or among the process's descriptors.
    pub has_lost_files: bool,
}

/// Like [`receive_with_files`], and waits through any signal.
pub fn await_with_files(socket: i32, bytes: &mut [u8]) -> Result<Received, Errno> {
    loop {
        match receive_with_files(socket, bytes, true) {
            Err(Errno(libc::EINTR)) => {}
            received => return received,
        }
    }
}

/// A signal may end a wait, with `EINTR`.
pub fn receive_with_files(
    socket: i32,
    bytes: &mut [u8],
    may_wait: bool,
) -> Result<Received, Errno> {
    let flags = if may_wait { 0 } else { libc::MSG_DONTWAIT };
    receive(socket, bytes, flags, Some(|_| ()))
}

/// Shows `take` each descriptor that comes. Without that, they are all lost.
pub(super) fn receive(
    socket: i32,
    bytes: &mut [u8],
    flags: i32,
    take: Option<fn(i32)>,
) -> Result<Received, Errno> {
    let flags = flags | libc::MSG_CMSG_CLOEXEC;
    let mut rights = Rights::empty();
    let mut data = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    let mut message = rights.message(&mut data, take.map_or(0, |_| rights.fds.len()));
    // SAFETY: the message points to `bytes` and `rights`, with lengths within them.
    let length = Errno::check(unsafe { libc::recvmsg(socket, &mut message, flags) })? as usize;
    let mut received = Received {
        length,
        files: heapless::Vec::new(),
        has_lost_files: message.msg_flags & libc::MSG_CTRUNC != 0,
    };
    if (rights.header.cmsg_level, rights.header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
        #[allow(clippy::unnecessary_cast, reason = "the type differs between targets")]
        let count = (rights.header.cmsg_len as usize).saturating_sub(HEADER) / size_of::<i32>();
        for file in rights.fds.iter().take(count).flat_map(|&fd| Fd::new(fd)) {
            take.inspect(|take| take(file.raw()));
            received.has_lost_files |= received.files.push(file).is_err();
        }
    }
    Ok(received)
}
