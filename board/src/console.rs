//! The lines of a shell's standard input, from a file, a pipe or a terminal.

use crate::editor::Complete;
use crate::editor::line::{Editor, Typed};
use crate::editor::screen::PROMPT;
use core::time::Duration;
use modreg::Error;
use modreg_linux::sys::{self, process, signals, streams, terminal};
use modreg_service::lines::Lines;

/// A new one is all zeros.
pub(crate) struct Console {
    pub(crate) lines: Lines,
    editor: Editor,
    has_terminal: bool,
    /// Input is a terminal that does its own editing.
    prompts: bool,
}

impl Console {
    pub(crate) const fn new() -> Self {
        Self {
            lines: Lines::new(),
            editor: Editor::new(),
            has_terminal: false,
            prompts: false,
        }
    }

    /// Finds out whether a person types the lines. Call it before any signal gets a handler.
    pub(crate) fn open(&mut self, json: bool) {
        let is_dumb = || process::variable(c"TERM").is_some_and(|name| name.as_str() == "dumb");
        self.has_terminal = cfg!(feature = "editor") && !json && !is_dumb() && terminal::take();
        let is_terminal = streams::input_is_terminal();
        self.prompts = !json && !self.edits() && is_terminal;
        if self.edits() {
            signals::guard_terminal();
        }
        if is_terminal {
            // Without `/proc`, or on another user's terminal, there is only the look before each read.
            let _ = streams::reopen_terminal();
        }
    }

    fn edits(&self) -> bool {
        cfg!(feature = "editor") && self.has_terminal
    }

    /// Says that the last command is over.
    pub(crate) fn prompt(&self) {
        if self.prompts {
            let _ = streams::output(PROMPT);
        }
    }

    /// Shows the line that is being typed. Call it before each wait for input.
    pub(crate) fn show(&mut self) {
        if self.edits() {
            self.editor.show();
        }
    }

    /// Reads what standard input has. That may be nothing, if callbacks have run since the wait.
    pub(crate) fn read(&mut self) {
        let input = streams::descriptor(libc::STDIN_FILENO).unwrap_or(-1);
        if input >= 0 && sys::wait([input], Some(Duration::ZERO)) == [false] {
            return;
        }
        match self.edits() {
            true => self.editor.read(input),
            false => self.lines.fill(input),
        }
    }

    /// Whether `lines` has a line to take. Fails for a typed line that was thrown away.
    pub(crate) fn has_line(&mut self, complete: Complete<'_>) -> Result<bool, Error> {
        if self.edits() && !self.lines.has_line() {
            match self
                .editor
                .edit(complete, &mut |line| self.lines.add(line))?
            {
                Typed::Nothing => {}
                Typed::Line => self.lines.add(b"\n"),
                Typed::End => self.lines.at_end = true,
            }
        }
        Ok(self.lines.has_line())
    }

    /// For Ctrl-C: throws away the line that is being typed. Returns false if there is none.
    pub(crate) fn abandon_line(&mut self) -> bool {
        self.edits() && self.editor.abandon()
    }

    /// Leaves the terminal as it was found.
    pub(crate) fn close(&self) {
        streams::erase_line();
        terminal::restore();
    }
}
