//! Process 1: it mounts, reaps, and keeps the registry running in a child that it can outlive.

use crate::commands::Power;
use crate::os;
use crate::program::complain;
use core::time::Duration;
use modreg_dynload::sys::{self, Errno, Fd};

pub(crate) const CONFIG: &str = "/etc/board.ini";
pub(crate) const STATE_DIR: &str = "/run/modreg";

/// How the child asks for the power to go. An exit status would not do: an add-on can call `exit`.
pub(crate) struct Parent(Fd);

impl Parent {
    pub(crate) fn ask(&self, power: Power) {
        let _ = sys::write_all(self.0.raw(), &[power as u8]);
    }
}

/// Returns only in a child, each time that one is needed.
#[inline(never)]
pub(crate) fn supervise() -> Parent {
    let mounted = [
        (c"devtmpfs", c"/dev"),
        (c"proc", c"/proc"),
        (c"sysfs", c"/sys"),
        (c"tmpfs", c"/run"),
    ]
    .map(|(kind, place)| (place, os::mount(kind, place)));
    os::open_console();
    for (place, result) in mounted {
        if let Some(errno) = result.err().filter(|errno| errno.0 != libc::EBUSY) {
            complain(&format_args!(
                "cannot mount {}: {errno}",
                place.to_str().unwrap_or("")
            ));
        }
    }
    loop {
        match run_child() {
            Ok(Some(parent)) => return parent,
            Ok(None) => {}
            Err(errno) => complain(&format_args!("init: {errno}")),
        }
        // So that a registry that cannot start does not spin.
        sys::wait([], Some(Duration::from_millis(500)));
    }
}

fn run_child() -> Result<Option<Parent>, Errno> {
    let (requests, parent) = os::pipe()?;
    let child = os::fork()?;
    if child == 0 {
        return Ok(Some(Parent(parent)));
    }
    let status = loop {
        let (reaped, status) = os::reap()?;
        if reaped == child {
            break status;
        }
    };
    let mut request = [0];
    if sys::read(requests.raw(), &mut request) == Ok(1) {
        return Err(os::power(if request[0] == Power::Reboot as u8 {
            libc::RB_AUTOBOOT
        } else {
            libc::RB_POWER_OFF
        }));
    }
    let (how, number) = if libc::WIFSIGNALED(status) {
        ("signal", libc::WTERMSIG(status))
    } else {
        ("status", libc::WEXITSTATUS(status))
    };
    complain(&format_args!(
        "the registry ended with {how} {number}: starting it again"
    ));
    Ok(None)
}
