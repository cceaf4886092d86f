//! Input that is gathered until it makes lines, and the groups that those form.

use crate::attached::Attached;
use crate::doc::MAX_TEXT;
use crate::oneway::OnewayScan;
use crate::words::{self, Word};
use core::ffi::CStr;
use modreg::{Error, error};
use modreg_linux::sys::{self, Errno, PageVec, closer};

/// The longest group from `begin` to `end` over the socket, in bytes. A command of this length is
/// always taken, and a longer one if `client_memory` allows.
pub const MAX_LINE: usize = 16 << 10;

/// Gives how many bytes a buffer may hold beyond those that it always may.
pub(crate) type Allowance<'a> = &'a dyn Fn() -> usize;

pub struct Lines {
    bytes: PageVec,
    /// Where the first terminator is, or else the end of the bytes.
    first_end: usize,
    /// By how much one line may be longer than [`MAX_LINE`].
    allowance: usize,
    /// The rest of a line that was too long is being thrown away.
    skipping: bool,
    pub at_end: bool,
    has_begun: bool,
    /// It began with a brace, so it has messages that end in a NUL in place of lines.
    pub(crate) is_varlink: bool,
    /// Has seen what was thrown away of a message that is too long.
    skipped: OnewayScan,
    /// The length that it has passed.
    passed: usize,
    /// The open files that a client has sent, and where in `bytes` the last byte is that came with them.
    attached: Attached,
    attached_at: usize,
    /// Open files came that could not be taken, so no more is read.
    is_cut_off: bool,
}

/// The error for a line or a message that has passed this length.
fn too_long(length: usize) -> Error {
    match length {
        MAX_TEXT.. => error!(Arguments, "a command is longer than {MAX_TEXT} bytes"),
        _ => error!(
            Full,
            "a command is longer than the {length} bytes that this client may send now: try again, or raise client_memory"
        ),
    }
}

/// What is known of a Varlink message that was too long to keep.
pub(crate) struct Skipped {
    pub(crate) error: Error,
    pub(crate) is_oneway: bool,
}

/// Whether the line is this one word, however that is quoted.
fn is_word(line: &[u8], word: &[u8]) -> bool {
    const LONGEST: usize = 64;
    // Every call has a dot, and need not be split for this.
    if line.len() > MAX_LINE || line.contains(&b'.') {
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
    #[allow(clippy::new_without_default, reason = "it is for statics")]
    pub const fn new() -> Self {
        Self {
            bytes: PageVec::new(),
            first_end: 0,
            allowance: 0,
            skipping: false,
            at_end: false,
            has_begun: false,
            is_varlink: false,
            skipped: OnewayScan::new(),
            passed: 0,
            attached: Attached::new(),
            attached_at: 0,
            is_cut_off: false,
        }
    }

    /// For a socket: looks at the first byte, once there is one.
    fn choose_protocol(&mut self) {
        if let Some(&first) = self.bytes.first().filter(|_| !self.has_begun) {
            self.has_begun = true;
            self.is_varlink = first == b'{';
            self.first_end = 0;
            self.find_first_end();
        }
    }

    fn terminator(&self) -> u8 {
        if self.is_varlink { 0 } else { b'\n' }
    }

    /// Reads once, if there is room.
    pub fn fill(&mut self, fd: i32) {
        self.fill_with(&|| MAX_TEXT, &mut |chunk| sys::read(fd, chunk));
    }

    /// Adds bytes that the caller has read itself.
    pub fn add(&mut self, bytes: &[u8]) {
        self.at_end |= self.bytes.extend(bytes).is_err();
        self.find_first_end();
    }

    fn fill_with(
        &mut self,
        allowance: Allowance<'_>,
        read: &mut dyn FnMut(&mut [u8]) -> Result<usize, Errno>,
    ) {
        if !self.bytes.is_empty() && self.is_one_line() {
            self.allowance = allowance().min(MAX_TEXT - MAX_LINE);
        }
        let length = self.bytes.len();
        let room = (self.limit() + 1).saturating_sub(length);
        let wanted = room.min(length.clamp(4 << 10, 64 << 10));
        if wanted == 0 {
            return;
        }
        match self.bytes.spare(wanted).map(read) {
            Ok(Ok(count @ 1..)) => self.bytes.advance(count),
            Ok(Err(Errno(libc::EAGAIN))) => {}
            // With no memory for more, the line is too long as it is.
            Err(_) if length > MAX_LINE => self.allowance = 0,
            _ => self.at_end = true,
        }
        self.find_first_end();
    }

    fn find_first_end(&mut self) {
        let rest = &self.bytes[self.first_end..];
        // Both searches look at whole words, and so are far quicker than a loop over the bytes.
        self.first_end += match self.is_varlink {
            true => CStr::from_bytes_until_nul(rest).map_or(rest.len(), CStr::count_bytes),
            false if rest.contains(&b'\n') => {
                rest.iter().take_while(|&&byte| byte != b'\n').count()
            }
            false => rest.len(),
        };
    }

    /// Whether all the bytes are the start of one line, which is to be kept.
    fn is_one_line(&self) -> bool {
        self.first_end == self.bytes.len() && !self.skipping
    }

    fn limit(&self) -> usize {
        match self.is_one_line() {
            true => MAX_LINE + self.allowance,
            false => MAX_LINE,
        }
    }

    /// What it takes of `client_memory`.
    pub(crate) fn borrowed(&self) -> usize {
        self.bytes.len().saturating_sub(MAX_LINE)
    }

    /// Like [`Lines::fill`] for a socket, over which open files may come too.
    pub(crate) fn receive(&mut self, socket: i32, is_limited: bool, allowance: Allowance<'_>) {
        self.at_end |= self.is_cut_off;
        if self.is_cut_off || self.is_paused() {
            return;
        }
        let mut attached = None;
        let mut is_stuck = false;
        self.fill_with(allowance, &mut |chunk| {
            let received;
            (received, is_stuck) = match is_limited {
                true => closer::receive_warily(socket, chunk)?,
                false => (closer::receive(socket, chunk, false)?, false),
            };
            let length = received.length;
            if received.has_lost_files || !received.files.is_empty() {
                attached = Some(Attached::of(received));
            }
            Ok(length)
        });
        if let Some(attached) = attached {
            self.attached = attached;
            self.attached_at = self.bytes.len().saturating_sub(1);
        }
        self.choose_protocol();
        if is_stuck {
            self.cut_off();
        }
    }

    /// Ends the input after its last whole line.
    fn cut_off(&mut self) {
        let last = self
            .bytes
            .iter()
            .rposition(|&byte| byte == self.terminator());
        self.bytes.truncate(last.map_or(0, |at| at + 1));
        self.first_end = self.first_end.min(self.bytes.len());
        self.is_cut_off = true;
        self.at_end = true;
    }

    fn is_full(&self) -> bool {
        self.bytes.len() > self.limit()
    }

    /// Whether a command must run before more is read, to make room for bytes or for open files.
    pub(crate) fn is_paused(&self) -> bool {
        self.is_full() || !self.attached.is_empty() && self.is_ready()
    }

    /// The open files that were sent with the next line or message.
    pub(crate) fn take_attached(&mut self) -> Attached {
        match self.attached.is_empty() || self.first_end < self.attached_at {
            true => Attached::new(),
            false => core::mem::take(&mut self.attached),
        }
    }

    fn remove_start(&mut self, length: usize) {
        self.bytes.remove_start(length);
        self.first_end = 0;
        self.find_first_end();
        self.attached_at = self.attached_at.saturating_sub(length);
    }

    pub fn has_line(&self) -> bool {
        self.first_end < self.bytes.len() || self.is_full() || self.at_end && !self.bytes.is_empty()
    }

    fn whole(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| line.ends_with(b"\n") || self.at_end)
    }

    pub(crate) fn begins_group(&self) -> bool {
        !self.skipping
            && !self.is_varlink
            && self.first_end <= MAX_LINE
            && (self.first_end < self.bytes.len() || self.at_end)
            && is_word(&self.bytes[..self.first_end], b"begin")
    }

    pub(crate) fn lacks_its_end(&self) -> bool {
        self.begins_group() && !self.whole().any(|line| is_word(line, b"end"))
    }

    /// Whether the next command can run: a group waits for its `end`, so that it holds no one up.
    pub(crate) fn is_ready(&self) -> bool {
        self.has_line() && (self.at_end || self.is_full() || !self.lacks_its_end())
    }

    /// Takes the next line if it is this one.
    pub(crate) fn take_exactly(&mut self, line: &[u8]) -> bool {
        let is_it = !self.skipping && !self.is_varlink && self.bytes.starts_with(line);
        if is_it {
            self.remove_start(line.len());
        }
        is_it
    }

    /// The length of the next line or message, and whether its terminator has arrived.
    fn next_length(&self) -> (usize, bool) {
        (self.first_end, self.first_end < self.bytes.len())
    }

    /// Gives `run` the next Varlink message, or at the end of one that was too long, what was seen of
    /// that. Call it only after `has_line`.
    pub(crate) fn take_message(&mut self, run: &mut dyn FnMut(Result<&[u8], &Skipped>)) {
        let (length, is_whole) = self.next_length();
        let goes_on = !is_whole && self.is_full();
        let message = &self.bytes[..length];
        if goes_on && !self.skipping {
            self.passed = length - 1;
        }
        if core::mem::replace(&mut self.skipping, goes_on) || goes_on {
            self.skipped.feed(message);
            if !goes_on {
                run(Err(&Skipped {
                    error: too_long(self.passed),
                    is_oneway: core::mem::take(&mut self.skipped).is_oneway(),
                }));
            }
        } else {
            run(Ok(message));
        }
        self.remove_start(length + usize::from(is_whole));
    }

    /// Gives `run` the words of the next line, unless it is blank. Call it only after `has_line`.
    pub fn take(&mut self, run: &mut dyn FnMut(Result<&mut [Word<'_>], Error>)) {
        let (length, is_whole) = self.next_length();
        let goes_on = !is_whole && self.is_full();
        match (core::mem::replace(&mut self.skipping, goes_on), goes_on) {
            (true, _) => {}
            (false, true) => run(Err(too_long(length - 1))),
            (false, false) => match words::split(&mut self.bytes[..length]) {
                Ok(words) if words.is_empty() => {}
                Ok(mut words) => run(Ok(&mut words)),
                Err(error) => run(Err(error)),
            },
        }
        self.remove_start(length + usize::from(is_whole));
    }
}
