//! Which files the process may open.

use core::ffi::CStr;
use core::ptr::null;
use modreg::{Error, error};
use modreg_linux::sys::{Errno, Fd, Path};

const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_DIR: u64 = 1 << 3;
const MAKE_CHAR: u64 = 1 << 6;
const MAKE_SOCK: u64 = 1 << 9;
const MAKE_BLOCK: u64 = 1 << 11;
const TRUNCATE: u64 = 1 << 14;
/// Every right over files that versions 1, 2 and 3 know. The one of version 5 is left alone, so that
/// a device which may be opened may also be configured.
const HANDLED: [u64; 3] = [(1 << 13) - 1, (1 << 14) - 1, (1 << 15) - 1];
const FOR_FILES: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE;
/// From version 6 on: no abstract socket and no signal leaves the process.
const SCOPES: u64 = 0b11;
const FIRST_WITH_SCOPES: usize = 6;

pub const READ: u64 = READ_FILE | READ_DIR;
pub const WRITE: u64 = !(EXECUTE | MAKE_CHAR | MAKE_SOCK | MAKE_BLOCK);

/// What the C library and the dynamic loader read. Any may be absent.
const SYSTEM: [&CStr; 14] = [
    c"/lib",
    c"/lib64",
    c"/usr/lib",
    c"/usr/lib64",
    c"/usr/local/lib",
    c"/etc/ld.so.cache",
    MUSL_PATH,
    c"/etc/localtime",
    c"/etc/TZ",
    c"/usr/share/zoneinfo",
    c"/sys/devices/system/cpu",
    c"/dev/zero",
    c"/dev/random",
    c"/dev/urandom",
];
const MUSL_PATH: &CStr = if cfg!(target_arch = "arm") {
    c"/etc/ld-musl-armhf.path"
} else if cfg!(target_arch = "aarch64") {
    c"/etc/ld-musl-aarch64.path"
} else {
    c"/etc/ld-musl-x86_64.path"
};
/// What they read to resolve a name, and what checks a certificate.
const NETWORK: [&CStr; 8] = [
    c"/etc/hosts",
    c"/etc/resolv.conf",
    c"/etc/nsswitch.conf",
    c"/etc/host.conf",
    c"/etc/gai.conf",
    c"/etc/services",
    c"/etc/ssl/certs",
    c"/usr/share/ca-certificates",
];

pub struct Ruleset {
    rules: Fd,
    handled: u64,
    pub scopes_signals: bool,
}

impl Ruleset {
    /// One that allows what every add-on may do.
    pub fn new(network: bool) -> Result<Self, Error> {
        const ASK_VERSION: u32 = 1;
        let missing = |errno| {
            error!(
                Unsupported,
                "cannot be confined, since this kernel has no Landlock ({errno}): enable it, or set confine = Off"
            )
        };
        // SAFETY: no pointer is passed.
        let version = Errno::check(unsafe {
            libc::syscall(
                libc::SYS_landlock_create_ruleset,
                null::<u64>(),
                0usize,
                ASK_VERSION,
            )
        })
        .map_err(missing)? as usize;
        let (handled, scopes_signals) = (
            HANDLED[version.clamp(1, HANDLED.len()) - 1],
            version >= FIRST_WITH_SCOPES,
        );
        let attributes = [handled, 0, if scopes_signals { SCOPES } else { 0 }];
        // SAFETY: the size is that of the attributes. An older kernel takes the zeros that it does not know.
        let made = unsafe {
            libc::syscall(
                libc::SYS_landlock_create_ruleset,
                attributes.as_ptr(),
                size_of_val(&attributes),
                0,
            )
        };
        let set = Self {
            rules: Fd::new(made as i32).map_err(missing)?,
            handled,
            scopes_signals,
        };
        for path in SYSTEM.iter().chain(NETWORK.iter().filter(|_| network)) {
            let _ = set.allow_path(path, READ);
        }
        let _ = set.allow_path(c"/dev/null", WRITE);
        Ok(set)
    }

    fn allow_path(&self, path: &CStr, access: u64) -> Result<(), Errno> {
        // SAFETY: the path is a C string.
        self.allow(
            &Fd::new(unsafe { libc::open(path.as_ptr(), libc::O_PATH) })?,
            access,
        )
    }

    /// For the value of the key `read` or `write`.
    pub fn grant(&self, key: &str, path: &str, access: u64) -> Result<(), Error> {
        self.allow_path(Path::new(path)?.as_c_str(), access)
            .map_err(|errno| error!(Setting, "{key} = {path}: {errno}"))
    }

    /// For a folder, that holds for all beneath it.
    pub fn allow(&self, file: &Fd, access: u64) -> Result<(), Errno> {
        const PATH_BENEATH: u32 = 1;
        #[repr(C, packed)]
        struct Rule(u64, i32);
        let possible = if file.status()?.is(libc::S_IFDIR) {
            self.handled
        } else {
            self.handled & FOR_FILES
        };
        let rule = Rule(access & possible, file.raw());
        // SAFETY: the pointer is to a rule of that type.
        Errno::check(unsafe {
            libc::syscall(
                libc::SYS_landlock_add_rule,
                self.rules.raw(),
                PATH_BENEATH,
                &raw const rule,
                0,
            )
        })
        .map(drop)
    }

    pub fn enforce(&self) -> Result<(), Error> {
        // SAFETY: no pointer is passed.
        let result = Errno::check(unsafe {
            libc::syscall(libc::SYS_landlock_restrict_self, self.rules.raw(), 0)
        });
        result
            .map(drop)
            .map_err(|errno| error!(System, "cannot be confined: Landlock: {errno}"))
    }
}
