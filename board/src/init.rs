//! Process 1: it mounts, reaps, and keeps the registry running in a child that it can outlive.

use crate::log::complain;
use crate::shutdown;
use core::ffi::CStr;
use core::time::Duration;
use modreg::Config;
use modreg::keys::STOP_TIMEOUT;
use modreg_linux::sys::init::ProcessOne;
use modreg_linux::sys::signals::{self, Signals};
use modreg_linux::sys::{self, Errno, Fd, GuardedFd, process};
use modreg_service::environment::Power;

const MOUNTS: [(&CStr, &CStr); 4] = [
    (c"devtmpfs", c"/dev"),
    (c"proc", c"/proc"),
    (c"sysfs", c"/sys"),
    (c"tmpfs", c"/run"),
];

/// What BusyBox's `halt`, `poweroff` and `reboot` send, and the kernel for Ctrl-Alt-Del.
const REQUESTS: [(i32, i32); 4] = [
    (libc::SIGUSR1, libc::RB_HALT_SYSTEM),
    (libc::SIGUSR2, libc::RB_POWER_OFF),
    (libc::SIGTERM, libc::RB_AUTOBOOT),
    (libc::SIGINT, libc::RB_AUTOBOOT),
];
const SIGNALS: [i32; 6] = [
    libc::SIGCHLD,
    libc::SIGHUP,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGTERM,
    libc::SIGINT,
];

/// So that a registry that cannot start does not spin.
const RESTART_DELAY: Duration = Duration::from_millis(500);

/// What the child sends before a number of milliseconds. Any other byte is a [`Power`].
const MORE_TIME: u8 = 0;

/// The time that the child has asked for, if that is its next message. Any other is for `other`.
fn read_request(from_child: &Fd, other: &mut Option<u8>) -> Option<Duration> {
    let mut kind = [0];
    let mut millis = [0; 4];
    sys::read(from_child.raw(), &mut kind)
        .ok()
        .filter(|&count| count == 1)?;
    if kind != [MORE_TIME] {
        *other = Some(kind[0]);
        return None;
    }
    sys::read(from_child.raw(), &mut millis).ok()?;
    Some(Duration::from_millis(u32::from_ne_bytes(millis).into()))
}

/// How the child asks for the power to go. An exit status would not do: an add-on can call `exit`.
pub(crate) struct Parent(GuardedFd);

impl Parent {
    pub(crate) fn ask(&self, power: Power) {
        let _ = self.0.get().map(|fd| sys::write_all(fd, &[power as u8]));
    }

    /// Says that the modules may need all of `stop_timeout`.
    pub(crate) fn ask_for_time(&self, config: Config<'_>) {
        let millis = config.value(&STOP_TIMEOUT);
        let [a, b, c, d] = millis.to_ne_bytes();
        let _ = self
            .0
            .get()
            .map(|fd| sys::write_all(fd, &[MORE_TIME, a, b, c, d]));
    }
}

pub(crate) struct Init {
    one: ProcessOne,
    owns_machine: bool,
}

impl Init {
    pub(crate) fn new(one: ProcessOne) -> Self {
        Self {
            owns_machine: one.take_reset_key(),
            one,
        }
    }

    /// False in a container. On a machine, the kernel panics if process 1 ends.
    pub(crate) fn owns_machine(&self) -> bool {
        self.owns_machine
    }

    /// Returns only in a child, each time that one is needed.
    ///
    /// # Safety
    /// The process has one thread.
    #[allow(unsafe_code)]
    #[inline(never)]
    pub(crate) unsafe fn supervise(&self) -> Parent {
        let mounted = MOUNTS.map(|(kind, place)| (place, self.one.mount(kind, place)));
        self.one.open_console();
        for (place, result) in mounted {
            if let Some(errno) = result.err().filter(|errno| errno.0 != libc::EBUSY) {
                complain(&format_args!(
                    "cannot mount {}: {errno}",
                    place.to_str().unwrap_or("")
                ));
            }
        }
        let mut signals = None;
        loop {
            signals = signals.or_else(|| Signals::catch(&SIGNALS, &[]).ok());
            // SAFETY: the caller's promise, and nothing here makes a thread.
            match Fd::pipe().and_then(|pipe| Ok((unsafe { self.one.fork() }?, pipe))) {
                Ok((0, (_, to_parent))) => {
                    SIGNALS.into_iter().for_each(signals::release);
                    return Parent(GuardedFd::new(to_parent));
                }
                Ok((child, (from_child, _))) => self.attend(child, &from_child, signals.as_ref()),
                Err(errno) => complain(&format_args!("init: {errno}")),
            }
            sys::clock::sleep(RESTART_DELAY);
        }
    }

    /// Reaps and takes signals until the registry has ended.
    fn attend(&self, child: i32, from_child: &Fd, signals: Option<&Signals>) {
        let status = loop {
            let caught = signals.map(Signals::take).unwrap_or_default();
            if let Some((_, command)) = REQUESTS.into_iter().find(|request| caught.has(request.0)) {
                shutdown::stop_registry(&self.one, child, &|| read_request(from_child, &mut None));
                if !self.owns_machine {
                    shutdown::end_processes(&self.one);
                    process::exit_at_once(0);
                }
                return self.power(command);
            } else if caught.has(libc::SIGHUP) {
                self.one.signal(child, libc::SIGHUP);
            }
            let mut ended = core::iter::from_fn(|| self.one.reap().ok()?);
            if let Some((_, status)) = ended.find(|ended| ended.0 == child) {
                break status;
            }
            let fd = signals.and_then(Signals::fd);
            sys::wait([fd.unwrap_or(-1)], fd.is_none().then_some(RESTART_DELAY));
        };
        let mut request = None;
        while read_request(from_child, &mut request).is_some() {}
        if let Some(request) = request {
            return self.power(if request == Power::Reboot as u8 {
                libc::RB_AUTOBOOT
            } else {
                libc::RB_POWER_OFF
            });
        }
        let (how, number) = match libc::WIFSIGNALED(status) {
            true => ("signal", libc::WTERMSIG(status)),
            false => ("status", libc::WEXITSTATUS(status)),
        };
        complain(&format_args!(
            "the registry ended with {how} {number}: starting it again"
        ));
    }

    /// Returns only if the kernel refuses.
    fn power(&self, command: i32) {
        shutdown::end_processes(&self.one);
        self.one.sync();
        // A container shares its file systems with others.
        if self.owns_machine {
            shutdown::freeze_file_systems(&self.one);
        }
        let _ = self
            .one
            .power(command)
            .inspect_err(|errno: &Errno| complain(&format_args!("init: {errno}")));
    }
}
