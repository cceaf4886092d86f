//! `board --socket PATH shell`: the lines of standard input go to a board that serves.

use crate::console::Console;
use crate::log::complain;
use modreg::{Error, error};
use modreg_linux::sys::signals::Signals;
use modreg_linux::sys::{self, streams};
use modreg_service::client;
use modreg_service::doc::{Buffer, Doc};
use modreg_service::remote::{self, Connection};
use modreg_service::words::Word;

struct RemoteShell<'a> {
    path: &'a str,
    json: bool,
    connection: Connection<'a>,
    signals: Signals,
    /// The commands of a group that has begun. The board answers none of them before the `end`.
    held: usize,
    has_failed: bool,
    has_exited: bool,
}

/// Runs until the input ends, or a command ends the session. Gives whether every command succeeded.
#[inline(never)]
pub(crate) fn run(console: &mut Console, path: &str, json: bool) -> Result<bool, Error> {
    let mut shell = RemoteShell {
        path,
        json,
        connection: Connection::open(path, json)?,
        signals: Signals::catch(&[libc::SIGINT], &[]).map_err(|errno| errno.about("pipe"))?,
        held: 0,
        has_failed: false,
        has_exited: false,
    };
    let result = shell.serve(console);
    console.close();
    match result {
        Ok(()) if shell.held > 0 => {
            Err(error!(Arguments, "the group has no end, so none of it ran"))
        }
        result => result.map(|()| !shell.has_failed),
    }
}

impl RemoteShell<'_> {
    fn serve(&mut self, console: &mut Console) -> Result<(), Error> {
        console.prompt();
        while !self.has_exited {
            let mut result = Ok(());
            let has_line = console.has_line(&mut |line, visit| {
                result = result.clone().and_then(|()| self.complete(line, visit));
            });
            result.clone()?;
            match has_line {
                Err(error) => self.fail(&error),
                Ok(true) => {
                    console.lines.take(&mut |words| match words {
                        Ok(words) => result = self.command(words),
                        Err(error) => self.fail(&error),
                    });
                    result?;
                    console.prompt();
                }
                Ok(false) if console.lines.at_end => break,
                Ok(false) => self.await_input(console)?,
            }
        }
        Ok(())
    }

    /// Prints events meanwhile.
    fn await_input(&mut self, console: &mut Console) -> Result<(), Error> {
        console.show();
        let [has_output, is_interrupted, has_input] = self.wait(libc::STDIN_FILENO);
        if is_interrupted && !console.abandon_line() && !streams::input_is_terminal() {
            return Err(error!(Cancelled, "interrupted"));
        } else if has_output {
            self.receive(None)?;
        }
        if has_input {
            console.read();
        }
        Ok(())
    }

    /// Gives whether the board has sent something, Ctrl-C has come, and `input` is readable.
    fn wait(&self, input: i32) -> [bool; 3] {
        let signals = self.signals.fd().unwrap_or(-1);
        let [has_output, is_signalled, has_input] =
            sys::wait([self.connection.fd(), signals, input], None);
        [
            has_output,
            is_signalled && self.signals.take().has(libc::SIGINT),
            has_input,
        ]
    }

    /// Prints what has come, or gives `words` the words of a reply. Gives the number of replies.
    fn receive(&mut self, mut words: Option<&mut dyn FnMut(&str)>) -> Result<usize, Error> {
        let mut replies = 0;
        let mut written = Ok(());
        self.connection.receive(&mut |is_done, text| {
            replies += usize::from(is_done.is_some());
            match (is_done, &mut words) {
                (Some(true), Some(visit)) => {
                    let words = core::str::from_utf8(text).unwrap_or("");
                    words.lines().for_each(visit);
                }
                _ => written = written.and(remote::print(self.json, is_done, text)),
            }
            self.has_failed |= is_done == Some(false);
        })?;
        written
            .map(|()| replies)
            .map_err(|errno| errno.about("standard output"))
    }

    /// Only hanging up cancels a command, so Ctrl-C ends the session.
    fn await_replies(
        &mut self,
        mut count: usize,
        mut words: Option<&mut dyn FnMut(&str)>,
    ) -> Result<(), Error> {
        while count > 0 {
            match self.wait(-1) {
                [_, true, _] => return Err(error!(Cancelled, "interrupted")),
                [true, ..] => {
                    let words = words.as_mut().map(|visit| visit as &mut dyn FnMut(&str));
                    count = count.saturating_sub(self.receive(words)?);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn complete(&mut self, line: &str, visit: &mut dyn FnMut(&str)) -> Result<(), Error> {
        self.connection.ask_to_complete(line);
        self.await_replies(1, Some(visit))
    }

    fn command(&mut self, words: &[Word<'_>]) -> Result<(), Error> {
        let verb = words.first().map_or(&[][..], |word| word.bytes);
        let alone = if words.len() == 1 { verb } else { b"" };
        if verb == b"install" && words.iter().any(|word| word.bytes == b"-") {
            self.fail(&error!(
                Arguments,
                "install: standard input has the shell's commands: name a file"
            ));
            return Ok(());
        } else if verb == b"install" && self.held == 0 {
            // Its files go with it, on a connection of its own.
            match client::run(self.path, words, &Default::default(), self.json) {
                Ok(is_done) => self.has_failed |= !is_done,
                Err(error) => self.fail(&error),
            }
            return Ok(());
        } else if matches!(alone, b"exit" | b"quit") && self.held > 0 {
            self.has_exited = true;
            return Ok(());
        } else if let Err(error) = self.connection.queue(words) {
            self.fail(&error);
            return Ok(());
        }
        if alone == b"begin" || self.held > 0 && alone != b"end" {
            self.held += 1;
            return Ok(());
        }
        self.has_exited = matches!(alone, b"exit" | b"quit");
        self.connection.flush();
        let count = core::mem::take(&mut self.held) + 1;
        self.await_replies(count, None)
    }

    /// Reports a line that could not be sent.
    fn fail(&mut self, error: &Error) {
        self.has_failed = true;
        if !self.json {
            return complain(error);
        }
        let mut reply = Buffer::<4096>::new();
        let _ = Doc::new(&mut reply, true).fail(error);
        let _ = streams::output(&reply);
    }
}
