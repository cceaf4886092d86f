//! Input that is gathered until it makes lines, and the groups that those form.

use crate::words::{self, Word};
use modreg::{Error, error};
use modreg_linux::sys::{self, Errno};

/// The longest command, in bytes. Over the socket, also the longest group from `begin` to `end`.
pub const MAX_LINE: usize = 16 << 10;

/// The line with which `board --socket` asks for text. Each reply then starts with a byte of status.
pub(crate) const PLAIN: &[u8] = b"plain\n";
pub(crate) const PLAIN_DONE: u8 = b'+';
pub(crate) const PLAIN_FAILED: u8 = b'-';

#[derive(Default)]
pub struct Lines {
    bytes: heapless::Vec<u8, { MAX_LINE + 1 }>,
    /// The rest of a line that was too long is being thrown away.
    skipping: bool,
    pub at_end: bool,
    has_begun: bool,
    /// It began with a brace, so it has messages that end in a NUL in place of lines.
    pub(crate) is_varlink: bool,
}

pub(crate) fn too_long() -> Error {
    error!(
        Arguments,
        "a line, or over the socket a group, is longer than {MAX_LINE} bytes"
    )
}

/// Whether the line is this one word, however that is quoted.
fn is_word(line: &[u8], word: &[u8]) -> bool {
    const LONGEST: usize = 64;
    // Every call has a dot, and need not be split for this.
    if line.contains(&b'.') {
        return false;
    }
    let Ok(mut copy) =
        heapless::Vec::<u8, LONGEST>::from_slice(words::without_mark(line).trim_ascii())
    else {
        return false;
    };
    words::split(&mut copy).is_ok_and(|words| matches!(&words[..], [only] if only.bytes == word))
}

impl Lines {
    pub const fn new() -> Self {
        Self {
            bytes: heapless::Vec::new(),
            skipping: false,
            at_end: false,
            has_begun: false,
            is_varlink: false,
        }
    }

    pub fn reset(&mut self) {
        self.bytes.clear();
        (self.skipping, self.at_end, self.has_begun, self.is_varlink) =
            (false, false, false, false);
    }

    /// For a socket: looks at the first byte, once there is one.
    pub(crate) fn choose_protocol(&mut self) {
        if let Some(&first) = self.bytes.first().filter(|_| !self.has_begun) {
            (self.has_begun, self.is_varlink) = (true, first == b'{');
        }
    }

    fn terminator(&self) -> u8 {
        if self.is_varlink { 0 } else { b'\n' }
    }

    /// Reads once, if there is room.
    pub fn fill(&mut self, fd: i32) {
        let mut chunk = [0; 4096];
        let room = chunk.len().min(self.bytes.capacity() - self.bytes.len());
        match sys::read(fd, &mut chunk[..room]) {
            Ok(count @ 1..) => _ = self.bytes.extend_from_slice(&chunk[..count]),
            Err(Errno(libc::EAGAIN)) => {}
            _ => self.at_end |= room > 0,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.is_full()
    }

    pub fn has_line(&self) -> bool {
        self.bytes.contains(&self.terminator())
            || self.is_full()
            || self.at_end && !self.bytes.is_empty()
    }

    fn whole(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| line.ends_with(b"\n") || self.at_end)
    }

    pub(crate) fn begins_group(&self) -> bool {
        !self.skipping
            && !self.is_varlink
            && self
                .whole()
                .next()
                .is_some_and(|line| is_word(line, b"begin"))
    }

    pub(crate) fn lacks_its_end(&self) -> bool {
        self.begins_group() && !self.whole().any(|line| is_word(line, b"end"))
    }

    /// Whether the next command can run: a group waits for its `end`, so that it holds no one up.
    pub(crate) fn is_ready(&self) -> bool {
        self.has_line() && (self.at_end || self.is_full() || !self.lacks_its_end())
    }

    /// Takes the next line if it asks for text.
    pub(crate) fn take_plain(&mut self) -> bool {
        let asks = !self.skipping && !self.is_varlink && self.bytes.starts_with(PLAIN);
        self.bytes.drain(..if asks { PLAIN.len() } else { 0 });
        asks
    }

    /// Gives the next line or message to `run`. Call it only after `has_line`.
    pub(crate) fn take_bytes(&mut self, run: &mut dyn FnMut(Result<&mut [u8], Error>)) {
        let length = self
            .bytes
            .iter()
            .position(|&byte| byte == self.terminator());
        let end = length.unwrap_or(self.bytes.len());
        let overlong = length.is_none() && self.is_full();
        match (core::mem::replace(&mut self.skipping, overlong), overlong) {
            (true, _) => {}
            (false, true) if self.is_varlink => run(Err(error!(
                Arguments,
                "a message is longer than {MAX_LINE} bytes"
            ))),
            (false, true) => run(Err(too_long())),
            (false, false) => run(Ok(&mut self.bytes[..end])),
        }
        self.bytes.drain(..end + usize::from(length.is_some()));
    }

    /// The same with its words, unless it is blank.
    pub fn take(&mut self, run: &mut dyn FnMut(Result<&mut [Word<'_>], Error>)) {
        self.take_bytes(&mut |line| match line.and_then(words::split) {
            Ok(words) if words.is_empty() => {}
            Ok(mut words) => run(Ok(&mut words)),
            Err(error) => run(Err(error)),
        });
    }
}
