//! Leaving behind what the process has of its host: descriptors, signals, its user and its rights.

use core::ptr::null_mut;
use modreg::{Error, error, parse_int};
use modreg_linux::sys::{Errno, Path, signals};

fn check(what: &str, result: i32) -> Result<(), Error> {
    Errno::check(result)
        .map(drop)
        .map_err(|errno| error!(System, "{what}: {errno}"))
}

/// Closes every descriptor but standard error and `kept`, which are above it, and resets the signals.
pub fn detach(mut kept: [i32; 3]) {
    kept.sort_unstable();
    // SAFETY: the path is a C string, all zeros are an empty set, and no other pointer is passed.
    unsafe {
        for (first, last) in [
            (3, kept[0] - 1),
            (kept[0] + 1, kept[1] - 1),
            (kept[1] + 1, kept[2] - 1),
            (kept[2] + 1, i32::MAX),
        ] {
            if first <= last && libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
                // Kernels before 5.9 lack that.
                (first..=last.min(libc::sysconf(libc::_SC_OPEN_MAX) as i32))
                    .for_each(|fd| _ = libc::close(fd));
            }
        }
        for standard in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
            libc::close(standard);
            match standard {
                libc::STDIN_FILENO => libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY),
                _ => libc::dup2(libc::STDERR_FILENO, standard),
            };
        }
        // No key of the host's terminal reaches it.
        libc::setsid();
        signals::survive_failed_writes();
        libc::sigprocmask(libc::SIG_SETMASK, &core::mem::zeroed(), null_mut());
    }
}

/// `user` is a name, a number, or empty for no change. The process takes that user's groups too.
pub fn become_user(user: &str) -> Result<(), Error> {
    if user.is_empty() {
        return Ok(());
    }
    let name = Path::concat(&[user])?;
    let number = parse_int(user).and_then(|id| libc::uid_t::try_from(id).ok());
    // SAFETY: the names are C strings, and the record is read before the next look-up.
    unsafe {
        let record = match number {
            Some(id) => libc::getpwuid(id).as_ref(),
            None => libc::getpwnam(name.as_c_str().as_ptr()).as_ref(),
        };
        let ids = record
            .map(|record| (record.pw_uid, record.pw_gid))
            .or(number.map(|id| (id, id)));
        let (uid, gid) =
            ids.ok_or_else(|| error!(Setting, "user = {user}: there is no such user"))?;
        if uid == libc::geteuid() && gid == libc::getegid() {
            return Ok(());
        }
        let groups = record.map_or_else(
            || libc::setgroups(0, null_mut()),
            |record| libc::initgroups(record.pw_name, gid),
        );
        check("setgroups", groups)
            .and_then(|()| check("setresgid", libc::setresgid(gid, gid, gid)))
            .and_then(|()| check("setresuid", libc::setresuid(uid, uid, uid)))
            .map_err(|error| {
                error!(
                    Denied,
                    "user = {user} needs a host that runs as root: {error}"
                )
            })
    }
}

/// Has the kernel signal the process when its parent ends. Changing the user undoes this.
pub fn signal_at_end_of(parent: i32, signal: i32) -> Result<(), Error> {
    // SAFETY: no pointer is passed.
    unsafe {
        check("prctl", libc::prctl(libc::PR_SET_PDEATHSIG, signal))?;
        if libc::getppid() == parent {
            Ok(())
        } else {
            Err(error!(
                Denied,
                "the runner is not its host's own child: a script must start it with exec"
            ))
        }
    }
}

/// Limits the address space beside what is `reserved`, and tries whether that holds. Under an emulator it does not.
pub fn limit_memory(bytes: u64, reserved: usize) -> Result<(), Error> {
    let size = usize::try_from(bytes).unwrap_or(usize::MAX);
    let limit = libc::rlimit {
        rlim_cur: size.saturating_add(reserved) as _,
        rlim_max: size.saturating_add(reserved) as _,
    };
    // SAFETY: the pointer is to a limit.
    let limited = unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) };
    check("memory: setrlimit", limited)?;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new.
    if unsafe { libc::mmap(null_mut(), size, libc::PROT_NONE, kind, -1, 0) } != libc::MAP_FAILED {
        return Err(error!(
            Unsupported,
            "memory is set, but this system does not enforce RLIMIT_AS"
        ));
    }
    #[cfg(target_env = "gnu")]
    shrink_threads(size);
    Ok(())
}

/// glibc would reserve 64 MiB of heap and 8 MiB of stack for each thread.
#[cfg(target_env = "gnu")]
fn shrink_threads(memory: usize) {
    unsafe extern "C" {
        fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> i32;
    }
    // SAFETY: all zeros are valid attributes, and each pointer is to them.
    unsafe {
        let mut attributes = core::mem::zeroed();
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, (memory / 32).clamp(128 << 10, 8 << 20));
        pthread_setattr_default_np(&attributes);
    }
}

/// Whether other processes of its user may read the process's memory, and whether it leaves a core.
pub fn set_dumpable(is_dumpable: bool) -> Result<(), Error> {
    let value = libc::c_ulong::from(is_dumpable);
    // SAFETY: no pointer is passed.
    check("prctl", unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, value)
    })
}

/// Keeps the add-on from turning on cores, which are files that no broker sees. Returns whether they are on.
pub fn fix_core_limit() -> Result<bool, Error> {
    // SAFETY: all zeros are a valid limit, and each pointer is to it.
    unsafe {
        let mut limit: libc::rlimit = core::mem::zeroed();
        libc::getrlimit(libc::RLIMIT_CORE, &mut limit);
        limit.rlim_max = limit.rlim_cur;
        check("setrlimit", libc::setrlimit(libc::RLIMIT_CORE, &limit))?;
        Ok(limit.rlim_cur != 0)
    }
}

/// Gives up every capability, and every way to gain one.
pub fn renounce() -> Result<(), Error> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    let header = [CAPABILITY_VERSION_3, 0];
    let none = [0u32; 6];
    // SAFETY: the pointers are to the kernel's header and to its two sets of three words.
    unsafe {
        check("prctl", libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
        let dropped = libc::syscall(libc::SYS_capset, header.as_ptr(), none.as_ptr());
        check("capset", dropped as i32)
    }
}
