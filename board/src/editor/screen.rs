//! Showing the line that is being edited, on one row of the terminal.

use modreg_linux::sys::{PageVec, streams, terminal};

pub(crate) const PROMPT: &[u8] = b"board> ";

/// The columns that a character with this first byte may take. Many of three or four bytes are wide.
fn width(byte: u8) -> usize {
    match byte {
        0x80..0xc0 => 0,
        0xe1.. => 2,
        _ => 1,
    }
}

pub(super) fn starts_character(byte: u8) -> bool {
    width(byte) > 0
}

/// How many of the bytes fit into so many columns.
fn fitting(bytes: &mut dyn Iterator<Item = &u8>, mut room: usize) -> usize {
    let fits = |&&byte: &&u8| {
        room.checked_sub(width(byte))
            .map(|rest| room = rest)
            .is_some()
    };
    bytes.take_while(fits).count()
}

/// Shows as much around the cursor as fits. Returns false if the terminal takes nothing now.
pub(super) fn draw(line: &[u8], cursor: usize) -> bool {
    let room = terminal::columns().saturating_sub(PROMPT.len() + 1);
    let mut start = cursor - fitting(&mut line[..cursor].iter().rev(), room);
    while start < cursor && !starts_character(line[start]) {
        start += 1;
    }
    let end = start + fitting(&mut line[start..].iter(), room);
    // Writing the start again puts the cursor in its place, however wide each character really is.
    let parts = [
        b"\r",
        PROMPT,
        &line[start..end],
        b"\x1b[K",
        b"\r",
        PROMPT,
        &line[start..cursor],
    ];
    let mut bytes = PageVec::new();
    for part in &parts[..if cursor < end { parts.len() } else { 4 }] {
        let _ = bytes.extend(part);
    }
    // First, so that a suspension during the write has the last word.
    let was_shown = terminal::is_line_shown();
    terminal::set_line_shown(true);
    let is_drawn = streams::draw(&bytes);
    if !is_drawn {
        terminal::set_line_shown(was_shown);
    }
    is_drawn
}

/// Leaves the whole line on the screen, and goes to the next row.
pub(super) fn leave(line: &[u8], ending: &[u8]) {
    for part in [PROMPT, line, ending] {
        let _ = streams::output(part);
    }
}

/// Lists words, of which each has a newline after it, in columns.
pub(super) fn list(words: &[u8]) {
    let words = || {
        words
            .split(|&byte| byte == b'\n')
            .filter(|word| !word.is_empty())
    };
    let width = words().map(<[u8]>::len).max().unwrap_or(0) + 2;
    let per_row = (terminal::columns() / width).max(1);
    let count = words().count();
    let mut bytes = PageVec::new();
    for (number, word) in (1..).zip(words()) {
        let _ = bytes.extend(word);
        match number % per_row == 0 || number == count {
            true => _ = bytes.extend(b"\n"),
            false => (word.len()..width).for_each(|_| _ = bytes.extend(b" ")),
        }
    }
    let _ = streams::output(&bytes);
}
