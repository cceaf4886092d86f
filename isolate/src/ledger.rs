//! The lines of configuration that an add-on has lacked. Not part of the interface.
//!
//! They are in a file in memory, which outlasts each runner. The host and the broker have it, and the
//! add-on never does, so it cannot write a line of its own. The file starts with the runner's id.
#![allow(missing_docs)]

use core::cell::Cell;
use modreg_linux::sys::{self, Errno, Fd, GuardedFd};

const HEADER: usize = size_of::<i32>();
/// The most bytes of all the lines.
const CAPACITY: usize = 8 << 10;
/// The last line, once there is no room for another.
const FULL: &str = "; and more, which are not logged";

#[derive(Default)]
pub struct Ledger {
    file: GuardedFd,
    /// The host has added a line, and has yet to log it.
    has_news: Cell<bool>,
}

impl Ledger {
    pub fn new(file: Fd) -> Self {
        Self {
            file: GuardedFd::new(file),
            has_news: Cell::new(false),
        }
    }

    /// The descriptor for a broker. With `is_fresh` the lines so far are dropped.
    pub(crate) fn open(&self, is_fresh: bool) -> Result<i32, Errno> {
        if is_fresh || self.file.get().is_none() {
            let file = Fd::in_memory(c"modreg-denials")?.above_standard()?;
            sys::write_all(file.raw(), &[0; HEADER])?;
            self.file.keep(file);
        }
        self.set_runner(0);
        Ok(self.file.number())
    }

    pub fn set_runner(&self, id: i32) {
        let _ = self.file.write_at(&id.to_ne_bytes(), 0);
    }

    /// The id of the broker's child, if there is a broker.
    pub(crate) fn runner(&self) -> Option<i32> {
        let mut id = [0; HEADER];
        sys::read_at(self.file.get()?, &mut id, 0).ok()?;
        Some(i32::from_ne_bytes(id)).filter(|&id| id != 0)
    }

    pub fn with_lines<T>(&self, look: impl FnOnce(&str) -> T) -> T {
        let mut text = heapless::Vec::<u8, { CAPACITY + FULL.len() + 2 }>::new();
        let _ = self
            .file
            .get()
            .map(|file| sys::refill(file, &mut text, HEADER as u64, usize::MAX));
        let whole_lines = text.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        look(core::str::from_utf8(&text[..whole_lines]).unwrap_or(""))
    }

    /// For a caller that cannot log where it is.
    pub(crate) fn add_as_news(&self, line: &str) {
        self.has_news.set(self.add(line));
    }

    pub(crate) fn take_news(&self) -> bool {
        self.has_news.take()
    }

    /// Returns false if the line is there already, or there is no more room.
    pub fn add(&self, line: &str) -> bool {
        let is_known = |text: &str| text.lines().any(|known| known == line || known == FULL);
        let Some(length) = self.with_lines(|text| (!is_known(text)).then_some(text.len())) else {
            return false;
        };
        let line = if length + line.len() + 1 < CAPACITY {
            line
        } else {
            FULL
        };
        // One write at the offset that host and broker share, so that neither cuts into the other's line.
        let mut text = heapless::String::<CAPACITY>::new();
        text.push_str(line).and(text.push('\n')).is_ok()
            && self
                .file
                .get()
                .is_some_and(|file| sys::write(file, text.as_bytes()).is_ok())
    }
}
