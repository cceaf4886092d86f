//! Editing one line, key by key. It never waits for input, so the loop goes on between keys.

use super::Complete;
use super::history::History;
use super::keys::{Decoder, Key};
use super::screen::{self, starts_character};
use modreg::{Error, error};
use modreg_linux::sys::{self, Errno, PageVec, streams, terminal};
use modreg_service::MAX_LINE;

type Line = heapless::Vec<u8, { MAX_LINE - 1 }>;

/// What the keys that have come lead to.
pub(crate) enum Typed {
    Nothing,
    Line,
    End,
}

/// A new one is all zeros.
pub(crate) struct Editor {
    /// Bytes from the terminal that wait for the command before them.
    unread: heapless::Deque<u8, 4096>,
    has_hung_up: bool,
    decoder: Decoder,
    line: Line,
    cursor: usize,
    /// Something typed found no room in the line.
    is_cut: bool,
    is_drawn: bool,
    history: History,
    /// The new line, while an earlier one is on show.
    draft: Line,
}

impl Editor {
    pub(crate) const fn new() -> Self {
        Self {
            unread: heapless::Deque::new(),
            has_hung_up: false,
            decoder: Decoder::Idle,
            line: Line::new(),
            cursor: 0,
            is_cut: false,
            is_drawn: false,
            history: History::new(),
            draft: Line::new(),
        }
    }

    /// Reads once, if there is room.
    pub(crate) fn read(&mut self, fd: i32) {
        let mut chunk = [0; 1024];
        if self.unread.capacity() - self.unread.len() < chunk.len() {
            return;
        }
        match sys::read(fd, &mut chunk) {
            Ok(count @ 1..) => self.unread.extend(&chunk[..count]),
            Err(Errno(libc::EAGAIN)) => {}
            _ => self.has_hung_up = true,
        }
    }

    /// Brings the screen up to date.
    pub(crate) fn show(&mut self) {
        terminal::make_raw();
        if !(self.is_drawn && terminal::is_line_shown()) {
            self.is_drawn = screen::draw(&self.line, self.cursor);
        }
    }

    /// Throws the line away. Returns false if it was empty.
    pub(crate) fn abandon(&mut self) -> bool {
        let had_text = !self.line.is_empty();
        if had_text {
            self.finish(b"^C\n");
            self.unread.clear();
        }
        had_text
    }

    fn finish(&mut self, ending: &[u8]) {
        screen::leave(&self.line, ending);
        self.line.clear();
        self.draft.clear();
        self.cursor = 0;
        self.is_cut = false;
        self.history.go_to_new_line();
    }

    /// Applies the keys up to the end of a line, which `take` then gets. Fails for a line that was too long.
    pub(crate) fn edit(
        &mut self,
        complete: Complete<'_>,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<Typed, Error> {
        while let Some(byte) = self.unread.pop_front() {
            match self.decoder.feed(byte) {
                None => {}
                Some(Key::Enter) if self.is_cut => {
                    self.finish(b"\n");
                    return Err(error!(
                        Arguments,
                        "a typed line holds less than {MAX_LINE} bytes: send this one from a file"
                    ));
                }
                Some(Key::Enter) => {
                    take(&self.line);
                    self.history.add(&self.line, complete);
                    self.finish(b"\n");
                    return Ok(Typed::Line);
                }
                Some(Key::EraseRightOrEnd) if self.line.is_empty() => {
                    self.finish(b"\n");
                    return Ok(Typed::End);
                }
                Some(key) => self.apply(key, complete),
            }
        }
        // Half a line may mean something that its author did not, so it does not run.
        Ok(match core::mem::take(&mut self.has_hung_up) {
            true => Typed::End,
            false => Typed::Nothing,
        })
    }

    fn apply(&mut self, key: Key, complete: Complete<'_>) {
        self.is_drawn = false;
        match key {
            Key::Text(byte) => self.insert(&[byte]),
            Key::Complete => self.complete(complete),
            Key::Earlier | Key::Later => self.recall(key == Key::Earlier),
            Key::ClearScreen => _ = streams::output(b"\x1b[H\x1b[2J"),
            Key::Left | Key::Right | Key::WordLeft | Key::WordRight | Key::Home | Key::End => {
                self.cursor = self.reach(key);
            }
            _ => {
                let other = self.reach(key);
                self.line
                    .drain(other.min(self.cursor)..other.max(self.cursor));
                self.cursor = self.cursor.min(other);
                self.is_cut &= !self.line.is_empty();
            }
        }
    }

    /// The place to which a key moves, or up to which it erases.
    fn reach(&self, key: Key) -> usize {
        let line = &self.line;
        let is_boundary = |&at: &usize| match key {
            Key::WordLeft | Key::EraseWord => at > 0 && line[at - 1] == b' ' && line[at] != b' ',
            Key::WordRight => line[at - 1] != b' ' && line[at] == b' ',
            Key::Home | Key::EraseToHome | Key::End | Key::EraseToEnd => false,
            _ => starts_character(line[at]),
        };
        match key {
            Key::Left
            | Key::WordLeft
            | Key::Home
            | Key::EraseLeft
            | Key::EraseWord
            | Key::EraseToHome => (0..self.cursor).rfind(is_boundary).unwrap_or(0),
            _ => (self.cursor + 1..line.len())
                .find(is_boundary)
                .unwrap_or(line.len()),
        }
    }

    fn insert(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match self.line.insert(self.cursor, byte) {
                Ok(()) => self.cursor += 1,
                Err(_) => self.is_cut = true,
            }
        }
    }

    fn recall(&mut self, is_back: bool) {
        if self.history.is_at_new_line() {
            self.draft.clear();
            // A draft that was cut must not come back as if it were whole.
            let _ = self
                .draft
                .extend_from_slice(if self.is_cut { b"" } else { &self.line });
        }
        if let Some(other) = self.history.step(is_back, &self.draft) {
            self.line.clear();
            let _ = self.line.extend_from_slice(other);
            self.cursor = self.line.len();
            self.is_cut = false;
        }
    }

    /// Adds what all the possible words share, or else lists them.
    fn complete(&mut self, complete: Complete<'_>) {
        let Ok(before) = core::str::from_utf8(&self.line[..self.cursor]) else {
            return;
        };
        let typed = before.rsplit(' ').next().map_or(0, str::len);
        let mut words = PageVec::new();
        let mut count = 0;
        let mut shared = usize::MAX;
        complete(before, &mut |word| {
            let _ = words.extend(word.as_bytes()).and(words.extend(b"\n"));
            let alike = words
                .iter()
                .zip(word.bytes())
                .take_while(|&(&first, own)| first == own);
            shared = shared.min(alike.count());
            count += 1;
        });
        let Some(rest) = words.get(typed..shared) else {
            return;
        };
        self.insert(rest);
        let goes_on = matches!(words[..shared], [.., b'.' | b'=']);
        if count == 1 && !goes_on && self.cursor == self.line.len() {
            self.insert(b" ");
        } else if count > 1 && rest.is_empty() {
            screen::list(&words);
        }
    }
}
