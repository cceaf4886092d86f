//! Starting a runner, and saying how it ended.

use crate::attachments::too_long;
use crate::channel::{Channel, GRACE};
use crate::grants;
use crate::ledger::Ledger;
use crate::protocol::{END_RUNNER, Setup, VERSION};
use core::cell::{Cell, RefCell};
use core::fmt::{Display, Formatter};
use core::time::Duration;
use modreg::text::{Show, folder};
use modreg::{Config, Error, error};
use modreg_dynload::isolation::{Limits, Sealed};
use modreg_dynload::keys::RUNNER;
use modreg_linux::sys::child::{Child, Exit, NOT_RUN};
use modreg_linux::sys::{Path, closer, process, signals};
use modreg_wire::{Wire, Writer};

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
    /// The runner's broker or, if the add-on is not confined, the runner itself.
    child: RefCell<Option<Child>>,
    has_broker: Cell<bool>,
    pub(crate) ledger: Ledger,
    /// Stands for the section that the ledger's lines were lacking in.
    section_hash: Cell<u32>,
    /// Earlier runners that slept inside the kernel when they were killed.
    stuck: RefCell<heapless::Vec<Child, 8>>,
}

impl Process {
    /// The runner's id.
    pub(crate) fn id(&self) -> Option<u32> {
        let child = self.child.borrow().as_ref()?.id();
        Some(self.ledger.runner().unwrap_or(child) as u32)
    }

    /// Starts a runner, which finds its `Setup` in the channel.
    pub(crate) fn start(
        &self,
        addon: &Sealed,
        config: Config<'_>,
        channel: &Channel,
    ) -> Result<Limits, Error> {
        let section = addon.section(config);
        let program = program(config)?;
        let limits = section.limits()?;
        let copy = addon.copy.get().ok_or_else(|| {
            error!(
                System,
                "another add-on has closed its descriptor: reload it"
            )
        })?;
        let hash = section.hash();
        let ledger = self.ledger.open(self.section_hash.replace(hash) != hash);
        let ledger = ledger.map_err(|errno| errno.about("memfd_create"))?;
        self.has_broker.set(limits.confine);
        let printed = channel.output.open().map_err(|errno| errno.about("pipe"))?;
        let other_end = channel.open().map_err(|errno| errno.about("socketpair"))?;
        let spawn = || {
            self.send_setup(addon, config, limits, channel)?;
            let socket = other_end.raw();
            let host = process::id();
            let argument =
                Path::literal(format_args!("{VERSION},{socket},{copy},{ledger},{host}"))?;
            closer::await_closes();
            Child::spawn(
                program.as_c_str(),
                argument.as_c_str(),
                grants::library_path().as_ref().map(Path::as_c_str),
                &[socket, copy, ledger],
                printed.raw(),
            )
            .map_err(|errno| {
                let program = program.as_str();
                error!(
                    System,
                    "cannot run {program}: {errno}: put it there, or set runner"
                )
            })
        };
        let child = spawn().inspect_err(|_| channel.close())?;
        self.child.replace(Some(child));
        Ok(limits)
    }

    fn send_setup(
        &self,
        addon: &Sealed,
        config: Config<'_>,
        limits: Limits,
        channel: &Channel,
    ) -> Result<(), Error> {
        let section = addon.section(config);
        let temporary = process::variable(c"TMPDIR");
        let setup = Setup {
            name: (!addon.is_ext_entry).then(|| addon.name()),
            path: addon.path.as_str(),
            trusted_keys: &section.key_lines()?,
            user: section.user(),
            memory: limits.memory,
            network: limits.network,
            confine: limits.confine,
            section: addon.name(),
            shares_symbols: section.shares_symbols(),
            disk: limits.disk,
            temporary: temporary.as_ref().map_or("", Path::as_str),
        };
        let granted = Cell::new(Ok(()));
        let write = &|to: &mut Writer<'_>| {
            setup.write(to);
            granted.set(grants::each(addon, config, &mut |grant| grant.write(to)));
        };
        let sent = channel.encode(&|_| (), write, &|message| channel.transmit(message));
        granted.into_inner()?;
        sent?.map_err(|_| too_long())
    }

    /// Hangs up, gives the runner `grace` to end by itself, and kills it.
    pub(crate) fn end(&self, channel: &Channel, grace: Duration) -> Option<Exit> {
        channel.close();
        self.reap_stuck();
        let child = self.child.take()?;
        // A broker knows how its runner ended, and has a temporary folder to remove. The kernel
        // kills the runner of a broker that has to be killed.
        let ask_broker = || {
            self.has_broker
                .get()
                .then(|| child.end_with(END_RUNNER, GRACE))?
        };
        let exit = child
            .wait(grace)
            .or_else(ask_broker)
            .or_else(|| child.end_with(libc::SIGKILL, GRACE));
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
