//! The threads that take the runner's calls, and answer them.

use super::denial::{Denial, Failure};
use super::request::{Arguments, Request};
use super::session::{Caller, Session};
use super::sockets;
use crate::sys::listener::Listener;
use crate::sys::process::{self, Mutex, Work};
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use modreg_isolate::ledger::Ledger;
use modreg_linux::sys::{self, Errno, Fd};

/// So many of the runner's calls can block at a time. Further ones wait for a thread.
const MAX_THREADS: usize = 64;
/// The signal that has a thread give up its call.
const GIVE_UP: i32 = libc::SIGURG;

pub struct Server {
    pub session: Session,
    pub listener: Listener,
    /// The runner's. It is only read: a write could land after the caller has moved on.
    pub memory: Fd,
    /// The add-on's name.
    pub name: String,
    pub ledger: Mutex<Ledger>,
    pub threads: AtomicUsize,
    /// How many of them have no call.
    pub idle: AtomicUsize,
    /// The id of each of the others, and that of its call.
    pub busy: Mutex<Vec<(i32, u64)>>,
}

impl Server {
    pub fn add_thread(&'static self) -> Result<(), Errno> {
        if self.threads.fetch_add(1, SeqCst) >= MAX_THREADS {
            self.threads.fetch_sub(1, SeqCst);
            return Ok(());
        }
        self.idle.fetch_add(1, SeqCst);
        process::spawn(self).inspect_err(|_| {
            self.idle.fetch_sub(1, SeqCst);
            self.threads.fetch_sub(1, SeqCst);
        })
    }

    /// Prints a denial for the host's log, unless its line has been.
    pub fn report(&self, denial: &Denial) {
        let Denial { action, line, .. } = denial;
        let (entry, remedy) = match line {
            Some(line) => (
                line.clone(),
                alloc::format!("add {line} to [isolate:{}]", self.name),
            ),
            // A comment, so that pasting the list does not end the confinement.
            None => (
                alloc::format!("; confine = Off, to {action}"),
                "that takes confine = Off".into(),
            ),
        };
        if self.ledger.with(|ledger| ledger.add(&entry)) {
            let text = alloc::format!("may not {action}: {remedy}\n");
            let _ = sys::write_all(libc::STDERR_FILENO, text.as_bytes());
        }
    }

    /// Frees the threads whose callers have gone. Before Linux 5.19 a signal takes a caller away, and
    /// each restart of an open that blocks would hold one more thread.
    fn interrupt_abandoned(&self, busy: &[(i32, u64)]) {
        for &(thread, call) in busy {
            if self.listener.check_waiting(call) == Err(Errno(libc::ENOENT)) {
                let _ = process::signal_thread(sys::process::id(), thread, GIVE_UP);
            }
        }
    }

    /// Gives the call's result.
    fn serve(&self, call: &libc::seccomp_notif) -> Result<i32, Failure> {
        let runner = self.session.runner;
        let arguments = Arguments {
            memory: &self.memory,
            process: runner,
            call,
        };
        let request = arguments.copy();
        // A caller that a signal has taken away may have put its buffers to other use.
        self.listener.check_waiting(call.id)?;
        let caller = Caller {
            session: &self.session,
            thread: call.pid as i32,
        };
        let foreign = |_| Failure::forbidden("act on a thread of another process");
        match request? {
            Request::Open { at, flags, mode } => {
                // The answer is a step of its own, after the broker has closed its descriptor. Otherwise
                // a lock or a device could still be held when the add-on has closed the file.
                let file = caller.open(&at, flags, mode)?;
                return Ok(self.listener.give(call.id, &file, flags)?);
            }
            Request::Watch { inotify, at, mask } => return caller.watch(inotify, &at, mask),
            Request::Change(change) => caller.change(&change)?,
            Request::SetMode { at, mode } => caller.set_mode(&at, mode)?,
            Request::SetTimes { at, times } => caller.set_times(&at, &times)?,
            Request::SetLength { at, length } => caller.set_length(&at, length)?,
            Request::Socket {
                family,
                kind,
                protocol,
            } => return Err(sockets::refusal(family, kind, protocol)),
            Request::Connect { socket, address } => caller.connect(socket, &address)?,
            Request::Bind { socket, address } => caller.bind(socket, &address)?,
            Request::Listen { socket, backlog } => caller.listen(socket, backlog)?,
            Request::Signal { thread, signal } => process::signal_thread(runner, thread, signal)?,
            Request::Schedule { thread, change } => {
                // Between these two the thread would have to end, and the kernel come round to its id.
                process::signal_thread(runner, thread, 0).map_err(foreign)?;
                process::schedule(thread, &change)?;
            }
        }
        Ok(0)
    }
}

impl Work for Server {
    fn run(&'static self) {
        let thread = process::allow_interruption(GIVE_UP);
        loop {
            let call = match self.listener.receive() {
                Ok(call) => call,
                Err(Errno(libc::ENOENT | libc::EINTR)) => continue,
                // No call would ever be answered again.
                Err(_) => sys::process::exit_at_once(1),
            };
            self.busy.with(|busy| {
                self.interrupt_abandoned(busy);
                busy.push((thread, call.id));
            });
            // Any call may block, so one thread is always left waiting for the next.
            if self.idle.fetch_sub(1, SeqCst) == 1 {
                let _ = self.add_thread();
            }
            let result = self.serve(&call).map_err(|failure| match failure {
                Failure::Plain(errno) => errno,
                Failure::Denied(denial) => {
                    self.report(&denial);
                    denial.errno
                }
            });
            self.busy
                .with(|busy| busy.retain(|entry| entry.0 != thread));
            // Before the answer, or the caller's next call would start a thread for nothing.
            self.idle.fetch_add(1, SeqCst);
            self.listener.answer(call.id, result);
        }
    }
}
