//! The broker: the runner's parent, which opens and changes paths for it by the owner's rules.
//!
//! It has the add-on's user and no capabilities, runs none of the add-on's code, and ends as the
//! runner did. A call takes this way:
//!
//! 1. `server.rs` takes it from the filter, and `request.rs` copies its arguments.
//! 2. `walk.rs` finds the folder, the name and the real path that it means.
//! 3. `rules.rs` looks for a grant.
//! 4. `opening.rs`, `changes.rs` or `sockets.rs` makes the call, on that very folder and name.
#![deny(unsafe_code)]

mod changes;
mod defaults;
mod denial;
mod disk;
mod opening;
mod paths;
mod request;
mod rules;
mod server;
mod session;
mod sockets;
mod temporary;
mod walk;

use crate::privileges;
use crate::sys::files;
use crate::sys::listener::Listener;
use crate::sys::process::{self, Mutex};
use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;
use disk::Disk;
use modreg::{Error, Value, error};
use modreg_isolate::ledger::Ledger;
use modreg_isolate::protocol::{END_RUNNER, Grant, Kind, Setup};
use modreg_linux::sys::child::{self, Exit};
use modreg_linux::sys::{self, Errno, Fd, peer, signals, socket};
use modreg_wire::{Outcome, encode};
use rules::Rules;
use server::Server;
use session::Session;
use temporary::Temporary;

/// How often the add-on's own folders are measured, while a file in them is open.
const PAUSE: Duration = Duration::from_millis(100);

/// Room for the answer on [`Start::link`].
pub const MAX_ANSWER: usize = files::PATH_MAX + 64;

/// What the broker starts from.
pub struct Start<'a> {
    pub setup: &'a Setup<'a>,
    pub grants: &'a [Grant<'a>],
    pub host: i32,
    pub runner: i32,
    /// The socket to the runner, which closes it before any of the add-on's code runs. The runner sends
    /// the real path of each private library, and then a message with the filter's listener. The answer
    /// is an `Outcome`, with the path of the temporary folder if there is one.
    pub link: Fd,
}

fn lacks(what: &str, errno: Errno) -> Error {
    error!(
        Unsupported,
        "cannot be confined, since {what} ({errno}): change that, or set confine = Off"
    )
}

/// Takes what the runner says, up to its listener.
fn await_listener(link: &Fd, rules: &mut Rules) -> Result<Listener, Errno> {
    let mut path = alloc::vec![0; files::PATH_MAX];
    loop {
        let mut received = peer::await_with_files(link.raw(), &mut path)?;
        match received.files.pop() {
            Some(listener) => return Ok(Listener(listener)),
            None if received.has_lost_files => return Err(Errno(libc::EMFILE)),
            None if received.length == 0 => return Err(Errno(libc::EPIPE)),
            None => rules.grant(Kind::Library, &path[..received.length]),
        }
    }
}

#[inline(never)]
fn start_serving(start: &Start<'_>, ledger: Ledger) -> Result<&'static Server, Error> {
    let &Start {
        setup,
        host,
        runner,
        ..
    } = start;
    let mut rules = Rules::new(setup.network);
    for grant in start.grants {
        if let Grant::Path { kind, path } = *grant {
            rules.grant(kind, path.as_bytes());
        }
    }
    let host_user = sys::process::user();
    ledger.set_runner(runner);
    privileges::become_user(setup.user)?;
    privileges::signal_at_end_of(host, END_RUNNER)?;
    privileges::renounce()?;
    // No process of the add-on's user can then trace the broker, or follow its links in `/proc`.
    privileges::set_dumpable(false)?;
    process::clear_umask();
    let listener =
        await_listener(&start.link, &mut rules).map_err(|errno| errno.about("its broker"))?;
    if !listener.can_give_descriptors() {
        let errno = Errno(libc::ENOSYS);
        return Err(lacks("the kernel is older than Linux 5.9", errno));
    }
    listener.prefer_same_processor();
    let memory = files::c_string(format!("/proc/{runner}/mem").as_bytes())
        .and_then(|path| files::open(&path, libc::O_RDONLY))
        .map_err(|errno| lacks("a parent may not read its child's /proc/PID/mem, as with kernel.yama.ptrace_scope above 1", errno))?;
    let root = files::open(c"/", libc::O_PATH).map_err(|errno| errno.about("/"))?;
    let temporary = Temporary::make(setup);
    if let Some(temporary) = &temporary {
        rules.grant(Kind::Own, &temporary.path);
    }
    let own = rules.paths_of(Kind::Own).map(Vec::from).collect();
    let session = Session {
        listener,
        memory,
        root,
        runner,
        handle: process::lender(runner).ok(),
        host,
        host_user,
        user: sys::process::user(),
        rules,
        temporary,
        disk: Disk::new(own, runner, setup.disk),
        changing: Mutex::new(()),
    };
    Server::start(session, setup.section, ledger)
        .map_err(|errno| errno.about("a thread for its broker"))
}

/// Waits for the runner to end. The runner's id stays its own until this has reaped it.
fn supervise(runner: i32, server: Option<&Server>) -> Exit {
    let disk = server.map(|server| &server.session.disk);
    loop {
        let pause = disk.is_some_and(Disk::needs_watching).then_some(PAUSE);
        match process::take_signal(pause) {
            Some(END_RUNNER) => process::signal(runner, libc::SIGKILL),
            Some(libc::SIGCHLD) => match child::reap(runner) {
                Some(exit) => return exit,
                None => continue,
            },
            // Any other is for the host to act on, as when an init signals the whole service.
            _ => {}
        }
        if let Some((server, full)) = server.zip(disk.filter(|it| it.is_well_over())) {
            process::signal(runner, libc::SIGKILL);
            server.report(&full.denial());
        }
    }
}

/// Serves the runner for as long as that lives. All signals must have been blocked since before the fork.
pub fn run(start: Start<'_>, ledger: Ledger) -> ! {
    process::set_name(c"modreg-broker");
    let served = start_serving(&start, ledger);
    let server = served.as_ref().ok().copied();
    let temporary = server.and_then(|server| server.session.temporary.as_ref());
    let path = temporary.map_or(Value::NULL, |it| it.path[..].into());
    let outcome = served
        .as_ref()
        .map_or_else(Outcome::failure, |_| Outcome::of(path));
    let mut answer = alloc::vec![0; MAX_ANSWER];
    let length = encode(&outcome, &mut answer).unwrap_or(0);
    let _ = socket::send(start.link.raw(), &answer[..length.min(MAX_ANSWER)]);
    drop(answer);
    drop(start.link);
    process::trim_stack();
    let exit = supervise(start.runner, server);
    server.inspect(|server| server.session.disk.close());
    temporary.inspect(|temporary| temporary.remove());
    match exit {
        Exit::Signal(signal) => signals::die_of(signal),
        Exit::Status(status) => sys::process::exit_at_once(status),
        Exit::Unknown => sys::process::exit_at_once(1),
    }
}
