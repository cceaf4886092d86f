//! The pipe that is a runner's standard output and error, cut into lines for the log.

use core::cell::{Cell, RefCell};
use modreg_linux::sys::{self, Errno, Fd, GuardedFd, Pages};

/// What a pipe holds by default, so one read can empty it.
const CAPACITY: usize = 64 << 10;
/// A longer line is logged in pieces.
const MAX_LINE: usize = 1024;

pub(crate) struct Output {
    pipe: GuardedFd,
    /// What has been read and not yet logged.
    text: RefCell<Pages<[u8; CAPACITY]>>,
    length: Cell<usize>,
    /// Every writer has closed the pipe, which is therefore readable for ever.
    has_ended: Cell<bool>,
}

impl Output {
    pub(crate) fn new() -> Result<Self, Errno> {
        Ok(Self {
            pipe: GuardedFd::none(),
            text: RefCell::new(Pages::zeroed()?),
            length: Cell::new(0),
            has_ended: Cell::new(true),
        })
    }

    /// Makes a new pipe, and gives the runner's end.
    pub(crate) fn open(&self) -> Result<Fd, Errno> {
        let (reader, writer) = Fd::pipe()?;
        self.pipe.keep(reader);
        self.has_ended.set(false);
        Ok(writer)
    }

    /// The descriptor to wait on, or -1 if nothing more can come.
    pub(crate) fn fd(&self) -> i32 {
        match self.has_ended.get() {
            true => -1,
            false => self.pipe.number(),
        }
    }

    /// Reads once, without waiting. If nobody has taken the lines, the older half of them makes room.
    pub(crate) fn fill(&self) {
        // A logger that is being shown a line may call the add-on.
        let Ok(mut text) = self.text.try_borrow_mut() else {
            return;
        };
        if self.length.get() == CAPACITY {
            text.copy_within(CAPACITY / 2.., 0);
            self.length.set(CAPACITY / 2);
        }
        let room = &mut text[self.length.get()..];
        match self.pipe.get().map(|pipe| sys::read(pipe, room)) {
            Some(Ok(count @ 1..)) => self.length.update(|length| length + count),
            Some(Err(Errno(libc::EAGAIN))) => {}
            _ => self.has_ended.set(true),
        }
    }

    /// Shows `visit` each whole line that has been read, and after the pipe's end the rest too.
    pub(crate) fn take_lines(&self, visit: &mut dyn FnMut(&[u8])) {
        let Ok(mut text) = self.text.try_borrow_mut() else {
            return;
        };
        let mut taken = 0;
        while let rest @ [_, ..] = &text[taken..self.length.get()] {
            let piece = &rest[..rest.len().min(MAX_LINE)];
            let line = match piece.iter().position(|&byte| byte == b'\n') {
                Some(end) => &piece[..=end],
                None if piece.len() == MAX_LINE || self.has_ended.get() => piece,
                None => break,
            };
            taken += line.len();
            if let line @ [_, ..] = line.trim_ascii_end() {
                visit(line);
            }
        }
        text.copy_within(taken..self.length.get(), 0);
        self.length.update(|length| length - taken);
    }

    /// Shows `visit` the last lines of a runner that has ended.
    pub(crate) fn close(&self, visit: &mut dyn FnMut(&[u8])) {
        self.take_lines(visit);
        // The second read is for what the first had no room for, behind an unfinished line.
        for _ in 0..2 {
            self.fill();
            self.take_lines(visit);
        }
        self.has_ended.set(true);
        self.take_lines(visit);
        self.pipe.close();
    }
}
