//! The second wall: should a call get past the filter, Landlock still lets it open or change no path.
//!
//! The descriptors that the broker hands over keep their rights, since the broker opened them.

use crate::sys::files;
use core::ptr::null;
use modreg::{Error, error};
use modreg_linux::sys::{self, Errno, Fd};

const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const REMOVE_FILE: u64 = 1 << 5;
const MAKE_REG: u64 = 1 << 8;
const TRUNCATE: u64 = 1 << 14;
/// Every right over files that versions 1, 2 and 3 know.
const HANDLED: [u64; 3] = [(1 << 13) - 1, (1 << 14) - 1, (1 << 15) - 1];
/// From version 6 on: no abstract socket and no signal leaves the process.
const SCOPES: u64 = 0b11;
const FIRST_WITH_SCOPES: usize = 6;

pub struct Ruleset {
    rules: Fd,
    handled: u64,
    pub scopes_signals: bool,
}

impl Ruleset {
    /// One that allows nothing. `None` if the kernel has no Landlock.
    pub fn empty() -> Option<Self> {
        const ASK_VERSION: u32 = 1;
        let create = libc::SYS_landlock_create_ruleset;
        // SAFETY: no pointer is passed.
        let version = unsafe { libc::syscall(create, null::<u64>(), 0usize, ASK_VERSION) };
        let version = Errno::check(version).ok()? as usize;
        let handled = HANDLED[version.clamp(1, HANDLED.len()) - 1];
        let scopes_signals = version >= FIRST_WITH_SCOPES;
        let attributes = [handled, 0, if scopes_signals { SCOPES } else { 0 }];
        // SAFETY: the size is that of the attributes. An older kernel takes the zeros that it does not know.
        let made =
            unsafe { libc::syscall(create, attributes.as_ptr(), size_of_val(&attributes), 0) };
        Some(Self {
            rules: Fd::new(made as i32).ok()?,
            handled,
            scopes_signals,
        })
    }

    /// The kernel writes a core with the rights of the process. This lets it, where `core_pattern` says.
    /// A rule covers all that is beneath its folder, so there is none for the root.
    pub fn allow_cores(&self) -> Result<(), Errno> {
        const PATH_BENEATH: u32 = 1;
        #[repr(C, packed)]
        struct Rule(u64, i32);
        let mut pattern = [0; 256];
        let setting = files::open(c"/proc/sys/kernel/core_pattern", libc::O_RDONLY)?;
        let length = sys::read(setting.raw(), &mut pattern)?;
        let fixed = pattern[..length].split(|&byte| byte == b'%').next();
        let (folder, replacing) = match fixed.unwrap_or_default() {
            // A program or a socket takes the core.
            [b'|' | b'@', ..] => return Ok(()),
            path @ [b'/', ..] => {
                let last_slash = path.iter().rposition(|&byte| byte == b'/');
                (&path[..=last_slash.unwrap_or(0)], REMOVE_FILE)
            }
            // The add-on chooses its working directory, and so which file a core would replace.
            _ => (&b"."[..], 0),
        };
        let folder = files::open(&files::c_string(folder)?, libc::O_PATH)?;
        if files::name_of(&folder)? == b"/" {
            return Ok(());
        }
        let access = WRITE_FILE | READ_FILE | MAKE_REG | TRUNCATE | replacing;
        let rule = Rule(access & self.handled, folder.raw());
        let add = libc::SYS_landlock_add_rule;
        // SAFETY: the pointer is to a rule of that type.
        Errno::check(unsafe {
            libc::syscall(add, self.rules.raw(), PATH_BENEATH, &raw const rule, 0)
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
