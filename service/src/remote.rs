//! A session with a board that serves, for `board --socket PATH`. Not part of the interface.
#![allow(missing_docs)]

use crate::doc::{Doc, FRAME_DONE, FRAME_FAILED, FRAMED};
use crate::words::Word;
use modreg::{Error, error};
use modreg_linux::sys::{self, Errno, Fd, PageVec, Path, socket, streams};

const JSON_REPLY: &[u8] = b"{\"ok\":";

/// Takes a reply with whether its command succeeded, or an event with `None`.
pub type Take<'t> = &'t mut dyn FnMut(Option<bool>, &[u8]);

pub struct Connection<'p> {
    path: &'p str,
    socket: Fd,
    json: bool,
    unsent: PageVec,
    received: PageVec,
    /// A board that has not answered yet may still refuse the client, which it does in JSON.
    has_answered: bool,
}

impl<'p> Connection<'p> {
    pub fn open(path: &'p str, json: bool) -> Result<Self, Error> {
        let socket = socket::connect(&Path::new(path)?, 0).map_err(|errno| match errno.0 {
            libc::ENOENT | libc::ECONNREFUSED => {
                error!(NotFound, "{path}: {errno}: no board serves there")
            }
            _ => errno.about(path),
        })?;
        // The blank line keeps a first word that starts with a brace from choosing Varlink.
        let _ = socket::send_all(socket.raw(), if json { b"\n" } else { FRAMED });
        Ok(Self {
            path,
            socket,
            json,
            unsent: PageVec::new(),
            received: PageVec::new(),
            has_answered: false,
        })
    }

    pub fn fd(&self) -> i32 {
        self.socket.raw()
    }

    /// Keeps a command until [`Connection::flush`].
    pub fn queue(&mut self, words: &[Word<'_>]) -> Result<(), Error> {
        let start = self.unsent.len();
        let mut doc = Doc::new(&mut self.unsent, false);
        for word in words {
            match word.quoted {
                true => quote(&mut doc, word.bytes),
                false => doc.bytes(word.bytes),
            }
            doc.bytes(b" ");
        }
        doc.bytes(b"\n");
        if doc.overflowed {
            self.unsent.truncate(start);
            return Err(error!(Arguments, "the command is too long to send"));
        }
        Ok(())
    }

    /// A board that has hung up is found out by what is received.
    pub fn flush(&mut self) {
        let _ = socket::send_all(self.socket.raw(), &self.unsent);
        self.unsent.clear();
    }

    /// Sends `complete` for this line, ahead of what is queued.
    pub fn ask_to_complete(&self, line: &str) {
        let mut command = PageVec::new();
        let mut doc = Doc::new(&mut command, false);
        doc.bytes(b"complete ");
        quote(&mut doc, line.as_bytes());
        doc.bytes(b"\n");
        let _ = socket::send_all(self.socket.raw(), &command);
    }

    /// Reads once, and gives `take` what is whole then. Fails when the board has hung up.
    pub fn receive(&mut self, take: Take<'_>) -> Result<(), Error> {
        let room = self.received.spare(64 << 10);
        let Ok(count @ 1..) = room.and_then(|room| sys::read(self.socket.raw(), room)) else {
            return Err(error!(System, "{}: the board has hung up", self.path));
        };
        self.received.advance(count);
        // A line of JSON may be long, and is not searched again until its end has come.
        if self.json && !self.received[self.received.len() - count..].contains(&b'\n') {
            return Ok(());
        }
        let mut taken = 0;
        while let Some((mut is_done, text, length)) = first_message(&self.received[taken..]) {
            match text.strip_prefix(JSON_REPLY) {
                Some(rest) if self.json => is_done = Some(rest.starts_with(b"true")),
                Some(rest) if !self.has_answered => {
                    // The message is the last string.
                    let cause = core::str::from_utf8(rest).unwrap_or("").rsplit('"').nth(1);
                    return Err(error!(Full, "{}", cause.unwrap_or("refused")));
                }
                _ => {}
            }
            self.has_answered = true;
            take(is_done, text);
            taken += length;
        }
        if taken > 0 {
            self.received.remove_start(taken);
        }
        Ok(())
    }
}

/// The first frame or line, if all of it is there: its outcome unless it is a line, its text, and its whole length.
fn first_message(bytes: &[u8]) -> Option<(Option<bool>, &[u8], usize)> {
    let starts = |frame: &str| bytes.first() == frame.as_bytes().first();
    if !starts(FRAME_DONE) && !starts(FRAME_FAILED) {
        let length = bytes.iter().position(|&byte| byte == b'\n')? + 1;
        return Some((None, &bytes[..length], length));
    }
    let (&[_, length @ ..], rest) = bytes.split_first_chunk::<{ FRAME_DONE.len() }>()?;
    let text = rest.get(..u32::from_be_bytes(length) as usize)?;
    Some((
        Some(starts(FRAME_DONE)),
        text,
        FRAME_DONE.len() + text.len(),
    ))
}

/// Passes on a reply or an event. A failure in text goes to standard error.
pub fn print(json: bool, is_done: Option<bool>, text: &[u8]) -> Result<(), Errno> {
    if is_done == Some(false) && !json {
        let _ = streams::error(text);
        return Ok(());
    }
    streams::output(text)
}

/// Writes a word that is text, whatever its bytes.
pub(crate) fn quote(doc: &mut Doc<'_>, bytes: &[u8]) {
    doc.bytes(b"\"");
    for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'"' | b'\\')) {
        let (run, escape): (_, &[u8]) = match piece {
            [run @ .., b'\n'] => (run, br"\n"),
            [run @ .., b'"'] => (run, br#"\""#),
            [run @ .., b'\\'] => (run, br"\\"),
            run => (run, b""),
        };
        doc.bytes(run);
        doc.bytes(escape);
    }
    doc.bytes(b"\"");
}
