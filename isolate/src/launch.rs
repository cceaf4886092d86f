//! Starting a runner, and saying how it ended.

use crate::channel::{Channel, GRACE};
use crate::protocol::{Grant, Setup, VERSION, too_large};
use core::cell::RefCell;
use core::fmt::{Display, Formatter};
use core::time::Duration;
use modreg::text::{Show, folder};
use modreg::{Config, Error, error};
use modreg_dynload::isolation::{Limits, Sealed};
use modreg_dynload::keys::{RUNNER, isolate};
use modreg_linux::sys::child::{Child, Exit, NOT_RUN};
use modreg_linux::sys::{Path, process, signals};
use modreg_wire::Wire;

/// The runner's file name, beside the host's program.
pub const PROGRAM: &str = "modreg-runner";

fn program(config: Config<'_>) -> Result<Path, Error> {
    if let Some(path) = config.value(&RUNNER) {
        return Path::new(path);
    }
    let own = Path::new("/proc/self/exe")?
        .target()
        .map_err(|errno| errno.about("/proc/self/exe"))?;
    Path::literal(format_args!("{}{PROGRAM}", folder(own.as_str())))
}

/// The process of one add-on, while it has one.
#[derive(Default)]
pub(crate) struct Process {
    child: RefCell<Option<Child>>,
    /// Earlier runners that slept inside the kernel when they were killed.
    stuck: RefCell<heapless::Vec<Child, 8>>,
}

impl Process {
    pub(crate) fn id(&self) -> Option<u32> {
        self.child.borrow().as_ref().map(|child| child.id() as u32)
    }

    /// Starts a runner and sends it its `Setup`.
    pub(crate) fn start(
        &self,
        addon: &Sealed,
        config: Config<'_>,
        channel: &Channel,
    ) -> Result<Limits, Error> {
        let section = addon.section(config);
        let program = program(config)?;
        let limits = section.limits()?;
        let trusted_keys = section.key_lines()?;
        let copy = addon.copy.get().ok_or_else(|| {
            error!(
                System,
                "another add-on has closed its descriptor: reload it"
            )
        })?;
        let printed = channel.output.open().map_err(|errno| errno.about("pipe"))?;
        let other_end = channel.open().map_err(|errno| errno.about("socketpair"))?;
        let argument = Path::literal(format_args!(
            "{VERSION},{},{copy},{}",
            other_end.raw(),
            process::id()
        ))?;
        let child = Child::spawn(
            program.as_c_str(),
            argument.as_c_str(),
            &[other_end.raw(), copy],
            printed.raw(),
        );
        let child = child.map_err(|errno| {
            error!(
                System,
                "cannot run {}: {errno}: put it there, or set runner",
                program.as_str()
            )
        });
        self.child
            .replace(Some(child.inspect_err(|_| channel.close())?));
        let setup = Setup {
            name: (!addon.is_ext_entry).then(|| addon.name()),
            path: addon.path.as_str(),
            trusted_keys: &trusted_keys,
            user: section.user(),
            memory: limits.memory,
            network: limits.network,
            confine: limits.confine,
        };
        let sent = channel.send(&|to| {
            setup.write(to);
            for (key, may_write) in [(&isolate::READ, false), (&isolate::WRITE, true)] {
                for path in section.values(key) {
                    Grant { path, may_write }.write(to);
                }
            }
        });
        sent.map(|_| limits).map_err(|_| {
            self.end(channel, Duration::ZERO);
            too_large()
        })
    }

    /// Hangs up, gives the runner `grace` to end by itself, and kills it.
    pub(crate) fn end(&self, channel: &Channel, grace: Duration) -> Option<Exit> {
        channel.close();
        self.reap_stuck();
        let child = self.child.take()?;
        let exit = child.wait(grace).or_else(|| child.kill(GRACE));
        if exit.is_none() {
            let _ = self.stuck.borrow_mut().push(child);
        }
        exit
    }

    pub(crate) fn reap_stuck(&self) {
        self.stuck
            .borrow_mut()
            .retain(|child| child.wait(Duration::ZERO).is_none());
    }
}

/// What a process did that has hung up.
pub(crate) fn describe(exit: Option<Exit>) -> impl Display {
    Show(move |f: &mut Formatter<'_>| match exit {
        Some(Exit::Status(NOT_RUN)) => write!(
            f,
            "exited with status {NOT_RUN}, as when the runner cannot be run,"
        ),
        Some(Exit::Status(status)) => write!(f, "exited with status {status}"),
        Some(Exit::Signal(libc::SIGKILL)) | None => {
            f.write_str("was killed, or closed its channel,")
        }
        Some(Exit::Signal(signal)) => match signals::FATAL.iter().find(|fatal| fatal.0 == signal) {
            Some((_, name)) => write!(f, "crashed with {name}"),
            None => write!(f, "was killed by signal {signal}"),
        },
        Some(Exit::Unknown) => f.write_str("ended"),
    })
}
