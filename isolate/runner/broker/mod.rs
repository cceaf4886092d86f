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
use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::time::Duration;
use disk::Disk;
use modreg::{Error, ErrorKind, error};
use modreg_isolate::ledger::Ledger;
use modreg_isolate::protocol::{END_RUNNER, Grant, Setup};
use modreg_linux::sys::child::Exit;
use modreg_linux::sys::{self, Errno, Fd, peer, signals, socket};
use rules::{Kind, Rules};
use server::Server;
use session::Session;
use temporary::Temporary;

/// How often the add-on's own folders are measured, while a file in them is open.
const PAUSE: Duration = Duration::from_millis(100);

/// What a runner tells its broker before it opens the add-on, each in a message that starts with this
/// byte. It has run none of the add-on's code by then, and closes the socket before it does.
pub mod said {
    /// The real path of a private library follows.
    pub const LIBRARY: u8 = 0;
    /// The filter's listener comes with it.
    pub const CONFINED: u8 = 1;
    /// The broker's answer. The path of the temporary folder follows, if there is one.
    pub const READY: u8 = 2;
    /// The system cannot confine. The reason follows.
    pub const FAILED: u8 = 3;
    /// The system is short of something, so a later try may succeed. The reason follows.
    pub const SHORT: u8 = 4;
}

/// What the broker starts from.
pub struct Start<'a> {
    pub setup: &'a Setup<'a>,
    pub grants: &'a [Grant<'a>],
    pub host: i32,
    pub runner: i32,
    /// The socket to the runner.
    pub link: Fd,
    pub ledger: Ledger,
}

fn lacks(what: &str, errno: Errno) -> Error {
    error!(
        Unsupported,
        "cannot be confined, since {what} ({errno}): change that, or set confine = Off"
    )
}

fn given_rules(start: &Start<'_>) -> Rules {
    let mut rules = Rules::new(start.setup.network, start.host);
    for grant in start.grants {
        match *grant {
            Grant::Read { path } => rules.grant(Kind::Read, path.as_bytes()),
            Grant::Write { path } => rules.grant(Kind::Write, path.as_bytes()),
            Grant::Connect { path } => rules.grant(Kind::Connect, path.as_bytes()),
            Grant::Libraries { path } => rules.grant(Kind::Library, path.as_bytes()),
            Grant::Data { path } => rules.grant(Kind::Own, path.as_bytes()),
            Grant::Family { .. } | Grant::Variable { .. } => {}
        }
    }
    rules
}

/// Takes what the runner says, up to its listener.
fn await_listener(link: &Fd, rules: &mut Rules) -> Result<Listener, Errno> {
    let mut message = alloc::vec![0; 1 + files::PATH_MAX];
    loop {
        let mut received = peer::await_with_files(link.raw(), &mut message)?;
        match &message[..received.length] {
            [said::LIBRARY, path @ ..] => rules.grant(Kind::Library, path),
            [said::CONFINED] => {
                return received
                    .files
                    .pop()
                    .map(Listener)
                    .ok_or(Errno(libc::EMFILE));
            }
            _ => return Err(Errno(libc::EPIPE)),
        }
    }
}

fn start_serving(start: Start<'_>) -> (Fd, Result<&'static Server, Error>) {
    let mut rules = given_rules(&start);
    let Start {
        setup,
        host,
        runner,
        link,
        ledger,
        ..
    } = start;
    let host_user = sys::process::user();
    let serve = || {
        ledger.set_runner(runner);
        privileges::become_user(setup.user)?;
        privileges::signal_at_end_of(host, END_RUNNER)?;
        privileges::renounce()?;
        // No process of the add-on's user can then trace the broker, or follow its links in `/proc`.
        privileges::set_dumpable(false)?;
        process::clear_umask();
        let listener =
            await_listener(&link, &mut rules).map_err(|errno| errno.about("its broker"))?;
        if !listener.can_give_descriptors() {
            return Err(lacks(
                "the kernel is older than Linux 5.9",
                Errno(libc::ENOSYS),
            ));
        }
        listener.prefer_same_processor();
        let memory = files::c_string(format!("/proc/{runner}/mem").as_bytes())
            .and_then(|path| files::open(&path, libc::O_RDONLY))
            .map_err(|errno| lacks("a parent may not read its child's /proc/PID/mem, as with kernel.yama.ptrace_scope above 1", errno))?;
        let root = files::open(c"/", libc::O_PATH).map_err(|errno| errno.about("/"))?;
        let temporary = Temporary::make(setup.temporary);
        if let Some(temporary) = &temporary {
            rules.grant(Kind::Own, &temporary.path);
        }
        let own = rules.paths_of(Kind::Own).map(Vec::from).collect();
        let session = Session {
            root,
            runner,
            handle: process::handle(runner)
                .ok()
                .filter(|_| can_borrow().is_ok()),
            host,
            host_user,
            user: sys::process::user(),
            rules,
            temporary,
            disk: Disk::new(own, runner, setup.disk),
            changing: Mutex::new(()),
        };
        let server = &*Box::leak(Box::new(Server {
            session,
            listener,
            memory,
            name: setup.section.into(),
            ledger: Mutex::new(ledger),
            threads: AtomicUsize::new(0),
            idle: AtomicUsize::new(0),
            busy: Mutex::new(Vec::new()),
        }));
        server
            .add_thread()
            .map_err(|errno| errno.about("a thread for its broker"))?;
        Ok(server)
    };
    let served = serve();
    (link, served)
}

/// Whether the system lets a process borrow descriptors. The default profiles of containers do not.
pub fn can_borrow() -> Result<(), Errno> {
    let own = process::handle(sys::process::id())?;
    process::borrow(&own, own.raw()).map(drop)
}

/// Waits for the runner to end. The runner's id stays its own until this has reaped it.
fn supervise(runner: i32, server: Option<&Server>) -> Exit {
    let disk = server.map(|server| &server.session.disk);
    loop {
        let pause = disk.is_some_and(Disk::needs_watching).then_some(PAUSE);
        match process::take_signal(pause) {
            Some(END_RUNNER) => process::signal(runner, libc::SIGKILL),
            Some(libc::SIGCHLD) => match process::reap(runner) {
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
pub fn run(start: Start<'_>) -> ! {
    let runner = start.runner;
    process::set_name(c"modreg-broker");
    let (link, served) = start_serving(start);
    let temporary = served
        .as_ref()
        .ok()
        .and_then(|server| server.session.temporary.as_ref());
    let answer: Vec<u8> = match &served {
        Ok(_) => [&[said::READY][..], temporary.map_or(&[][..], |it| &it.path)].concat(),
        Err(error) if error.kind() == ErrorKind::System => {
            [&[said::SHORT], error.message().as_bytes()].concat()
        }
        Err(error) => [&[said::FAILED], error.message().as_bytes()].concat(),
    };
    let _ = socket::send(link.raw(), &answer);
    drop(link);
    let exit = supervise(runner, served.as_ref().ok().copied());
    if let Ok(server) = served {
        server.session.disk.close();
    }
    temporary.inspect(|temporary| temporary.remove());
    match exit {
        Exit::Signal(signal) => signals::die_of(signal),
        Exit::Status(status) => sys::process::exit_at_once(status),
        Exit::Unknown => sys::process::exit_at_once(1),
    }
}
