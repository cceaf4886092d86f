//! The runner's side of confinement: parting from its broker, and then giving up all else.

use crate::broker::{self, MAX_ANSWER, Start};
use crate::filter::{self, Plan};
use crate::landlock::Ruleset;
use crate::sys::listener::Listener;
use crate::sys::{files, process};
use crate::{calls, privileges};
use alloc::vec::Vec;
use modreg::{Error, error};
use modreg_isolate::ledger::Ledger;
use modreg_isolate::protocol::{Grant, Kind, Setup};
use modreg_linux::sys::{self, Errno, Fd, peer, signals, socket};
use modreg_wire::{Outcome, decode};

/// A runner that has a broker, and is not confined yet.
pub struct Confinement {
    architecture: u32,
    pub broker: i32,
    link: Fd,
}

impl Confinement {
    /// Forks, and returns only in the child. The parent closes `private` and becomes the broker.
    ///
    /// # Safety
    /// The process has one thread.
    pub unsafe fn fork(
        setup: &Setup<'_>,
        grants: &[Grant<'_>],
        host: i32,
        ledger: Ledger,
        private: &[i32],
    ) -> Result<Self, Error> {
        let architecture = calls::architecture()?;
        let [link, other_end] = socket::pair().map_err(|errno| errno.about("socketpair"))?;
        let broker = sys::process::id();
        process::mask_all_signals(libc::SIG_BLOCK);
        // A host that ignores this signal would have the kernel reap the runner.
        signals::release(libc::SIGCHLD);
        // SAFETY: the caller's promise.
        if let Some(runner) = unsafe { process::fork() }.map_err(|errno| errno.about("fork"))? {
            drop(link);
            private.iter().for_each(|&fd| drop(Fd::new(fd)));
            let start = Start {
                setup,
                grants,
                host,
                runner,
                link: other_end,
            };
            broker::run(start, ledger);
        }
        signals::survive_failed_writes();
        process::mask_all_signals(libc::SIG_UNBLOCK);
        Ok(Self {
            architecture,
            broker,
            link,
        })
    }

    /// Lets the add-on read one of its private libraries. If this fails, the library is named when
    /// that does not open.
    pub fn grant_library(&self, library: &Fd) {
        if let Ok(path) = files::name_of(library) {
            let _ = socket::send(self.link.raw(), &path);
        }
    }

    /// Whether the broker is to give the runner's sockets their addresses.
    fn brokers_sockets(
        grants: &[Grant<'_>],
        has_sockets: bool,
        has_landlock: bool,
    ) -> Result<bool, Error> {
        let connects = grants
            .iter()
            .any(|grant| matches!(grant, Grant::Path { kind, .. } if *kind == Kind::Connect));
        match process::lender(sys::process::id()) {
            Ok(_) => Ok(true),
            // The broker then refuses each address.
            Err(_) if !connects && !has_sockets => Ok(true),
            // Only Landlock can keep the runner's own `bind` from giving one end of a pair a path.
            Err(_) if !connects && has_landlock => Ok(false),
            Err(errno) => Err(error!(
                Unsupported,
                "cannot be confined with sockets, since the system refuses pidfd_getfd ({errno}): allow it, or set confine = Off"
            )),
        }
    }

    /// Confines the process, which has its user by now. Gives the path of its temporary folder.
    pub fn enforce(
        self,
        setup: &Setup<'_>,
        grants: &[Grant<'_>],
    ) -> Result<Option<Vec<u8>>, Error> {
        let mut families = Vec::new();
        for &grant in grants {
            match grant {
                Grant::Family { number } if !families.contains(&number) => families.push(number),
                _ => {}
            }
        }
        let landlock = Ruleset::empty();
        let has_sockets = setup.network || !families.is_empty();
        let filter = filter::compile(&Plan {
            architecture: self.architecture,
            process: sys::process::id(),
            network: setup.network,
            families: &families,
            brokers_sockets: Self::brokers_sockets(grants, has_sockets, landlock.is_some())?,
            scopes_signals: landlock.as_ref().is_some_and(|rules| rules.scopes_signals),
        });
        let has_cores = privileges::fix_core_limit()?;
        privileges::renounce()?;
        // A change of user has closed the process's memory to the broker.
        privileges::set_dumpable(true)?;
        if let Some(rules) = landlock {
            // Without the rule there is no core, which is no reason to refuse the add-on.
            let _ = has_cores.then(|| rules.allow_cores());
            rules.enforce()?;
        }
        let listener = Listener::install(&filter).map_err(|errno| match errno {
            Errno(libc::EBUSY) => error!(
                Unsupported,
                "cannot be confined, since its container has the one seccomp listener that a process may have: set confine = Off"
            ),
            _ => error!(
                Unsupported,
                "cannot be confined, since this kernel has no seccomp filters that notify ({errno}): that takes Linux 5.9 with CONFIG_SECCOMP_FILTER, or set confine = Off"
            ),
        })?;
        // If the broker has failed already, its reason is still there to be read.
        let link = self.link.raw();
        let _ = peer::send_with_files(link, &[0], &[listener.0.raw()], true);
        // With this the add-on could answer its own calls.
        drop(listener);
        let mut answer = alloc::vec![0; MAX_ANSWER];
        let mut read = || sys::read(link, &mut answer);
        // The first read tells of a broker that has left a message unread.
        let length = read().or_else(|_| read()).unwrap_or(0);
        let outcome: Option<Outcome<'_>> = decode(&answer[..length], &mut [], &|handle| handle);
        let outcome = outcome.ok_or_else(|| error!(System, "its broker has ended"))?;
        Ok(outcome.into_result()?.value.as_bytes().map(Vec::from))
    }
}
