//! Starting a program without a heap, and ending it.

use super::errno::Errno;
use super::{clock, signals};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::null;
use core::time::Duration;

/// The status of a child that could not run its program.
pub const NOT_RUN: i32 = 127;

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Status(i32),
    Signal(i32),
    /// Other code of this process has reaped it.
    Unknown,
}

/// A process that this one started, and has not reaped.
pub struct Child(i32);

struct Plan<'a> {
    args: &'a [*const c_char],
    environment: &'a [*const c_char],
    inherited: &'a [i32],
    output: i32,
    errno: i32,
}

/// It shares its parent's memory, and the parent waits until it has ended or runs the program.
extern "C" fn become_program(plan: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its plan, whose arguments and variables are C strings and end in null.
    unsafe {
        let plan = &mut *plan.cast::<Plan<'_>>();
        plan.inherited
            .iter()
            .for_each(|&fd| _ = libc::fcntl(fd, libc::F_SETFD, 0));
        libc::fcntl(plan.output, libc::F_SETFL, 0);
        for standard in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            libc::dup2(plan.output, standard);
            libc::fcntl(standard, libc::F_SETFD, 0);
        }
        libc::execve(plan.args[0], plan.args.as_ptr(), plan.environment.as_ptr());
        plan.errno = Errno::last().0;
        libc::_exit(NOT_RUN)
    }
}

impl Child {
    /// Runs `program` with one argument, at most one variable and every signal blocked. The descriptors
    /// in `inherited`, which are above the standard ones, stay open in it. `output` becomes its standard output and error, and blocks.
    pub fn spawn(
        program: &CStr,
        argument: &CStr,
        variable: Option<&CStr>,
        inherited: &[i32],
        output: i32,
    ) -> Result<Self, Errno> {
        let mut stack = MaybeUninit::<[u128; 1024]>::uninit();
        let mut plan = Plan {
            args: &[program.as_ptr(), argument.as_ptr(), null()],
            environment: &[variable.map_or(null(), CStr::as_ptr), null()],
            inherited,
            output,
            errno: 0,
        };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: no handler can run in the child, which has a stack of its own, and this thread
        // stands still for as long as the child uses that and the plan.
        let id = signals::with_all_blocked(&[], || unsafe {
            let top = stack.as_mut_ptr().add(1).cast();
            Errno::check(libc::clone(
                become_program,
                top,
                flags,
                (&raw mut plan).cast(),
            ))
        })?;
        if plan.errno != 0 {
            Self(id).wait(Duration::from_secs(1));
            return Err(Errno(plan.errno));
        }
        Ok(Self(id))
    }

    pub fn id(&self) -> i32 {
        self.0
    }

    /// Reaps it if it ends within `max_wait`. It must then not be used again.
    pub fn wait(&self, max_wait: Duration) -> Option<Exit> {
        let deadline = clock::monotonic() + max_wait.as_micros() as u64;
        let mut pause = Duration::from_micros(20);
        loop {
            match reap(self.0) {
                None if clock::monotonic() < deadline => {
                    clock::sleep_while(&0.into(), 0, Some(pause))
                }
                exit => return exit,
            }
            pause = Duration::from_millis(10).min(pause * 2);
        }
    }

    /// The same, after a signal. One that sleeps inside a driver may outlast even SIGKILL.
    pub fn end_with(&self, signal: i32, max_wait: Duration) -> Option<Exit> {
        // Its id is another's only once it has been reaped.
        reap(self.0).or_else(|| {
            // SAFETY: no pointer is passed.
            unsafe { libc::kill(self.0, signal) };
            // SAFETY: as above. One that is stopped would take no other signal.
            unsafe { libc::kill(self.0, libc::SIGCONT) };
            self.wait(max_wait)
        })
    }
}

/// How a child has ended, if it has. Its id is free for another process from then on.
pub fn reap(child: i32) -> Option<Exit> {
    let mut status = 0;
    // SAFETY: the pointer is to an integer.
    match unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } {
        0 => None,
        -1 => Some(Exit::Unknown),
        _ if libc::WIFSIGNALED(status) => Some(Exit::Signal(libc::WTERMSIG(status))),
        _ => Some(Exit::Status(libc::WEXITSTATUS(status))),
    }
}

/// Whether a signal or a debugger has stopped the process.
pub fn is_stopped(id: u32) -> bool {
    let mut stat = [0; 64];
    let file = super::Path::literal(format_args!("/proc/{id}/stat")).ok();
    let read = |file: super::Fd| super::read(file.raw(), &mut stat).ok();
    let length = file
        .and_then(|file| file.open_to_read().ok())
        .and_then(read);
    // The state follows the program's name, which may hold brackets of its own.
    let state = stat[..length.unwrap_or(0)]
        .rsplit(|&byte| byte == b')')
        .next();
    matches!(state, Some([b' ', b'T' | b't', ..]))
}
