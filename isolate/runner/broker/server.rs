//! The threads that take the runner's calls, and answer them.

use super::denial::{Denial, Failure};
use super::request::Request;
use super::session::{Caller, Session};
use crate::sys::process::{self, Mutex};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use modreg_isolate::ledger::Ledger;
use modreg_linux::sys::{self, Errno};

/// So many of the runner's calls can block at a time. Further ones wait for a thread.
const MAX_THREADS: usize = 64;
/// The signal that has a thread give up its call.
const GIVE_UP: i32 = libc::SIGURG;

pub struct Server {
    pub session: Session,
    /// The add-on's name.
    name: String,
    ledger: Mutex<Ledger>,
    threads: AtomicUsize,
    /// How many of them have no call.
    idle: AtomicUsize,
    /// The id of each of the others, and that of its call.
    busy: Mutex<Vec<(i32, u64)>>,
}

impl Server {
    /// Serves the runner from now on, until this process ends.
    pub fn start(session: Session, name: &str, ledger: Ledger) -> Result<&'static Self, Errno> {
        let server = &*Box::leak(Box::new(Self {
            session,
            name: name.into(),
            ledger: Mutex::new(ledger),
            threads: AtomicUsize::new(0),
            idle: AtomicUsize::new(0),
            busy: Mutex::new(Vec::new()),
        }));
        server.add_thread().map(|()| server)
    }

    fn add_thread(&'static self) -> Result<(), Errno> {
        if self.threads.fetch_add(1, SeqCst) >= MAX_THREADS {
            self.threads.fetch_sub(1, SeqCst);
            return Ok(());
        }
        self.idle.fetch_add(1, SeqCst);
        process::spawn(move || self.run()).inspect_err(|_| {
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
            if self.session.listener.check_waiting(call) == Err(Errno(libc::ENOENT)) {
                let _ = process::signal_thread(sys::process::id(), thread, GIVE_UP);
            }
        }
    }

    /// What each thread does.
    fn run(&'static self) {
        sys::signals::allow_interruption(GIVE_UP);
        let thread = sys::thread::number();
        let session = &self.session;
        let listener = &session.listener;
        // The runner's first call opens the add-on, which has had no chance yet to start a thread.
        let mut is_first_call = self.threads.load(SeqCst) == 1;
        loop {
            let call = match listener.receive() {
                Ok(call) => call,
                // On a recent kernel this comes at once and for ever when the runner has ended.
                Err(Errno(libc::ENOENT)) if listener.is_deserted() => return,
                Err(Errno(libc::ENOENT | libc::EINTR)) => continue,
                // No call would ever be answered again.
                Err(_) => sys::process::exit_at_once(1),
            };
            self.busy.with(|busy| {
                self.interrupt_abandoned(busy);
                busy.push((thread, call.id));
            });
            // Any call may block, so one thread is always left waiting for the next.
            if self.idle.fetch_sub(1, SeqCst) == 1 && !is_first_call {
                let _ = self.add_thread();
            }
            is_first_call = false;
            let caller = Caller {
                session,
                thread: call.pid as i32,
            };
            let served = Request::new(caller, &call).serve();
            let result = served.map_err(|failure| match failure {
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
            listener.answer(call.id, result);
        }
    }
}
