//! The earlier lines of one session. They stay in memory, and hold no setting's value.

use super::Complete;
use modreg::text::cut;
use modreg_service::verbs::VERBS;

/// Lines, each with a newline after it.
pub(super) struct History {
    bytes: heapless::Vec<u8, { 32 << 10 }>,
    /// How many lines back the one on show is.
    back: usize,
}

/// The first `count` words of `line`, up to any `=`.
fn start_of(line: &str, count: usize) -> &str {
    let line = cut(line, b'=').0;
    let mut rest = line;
    for _ in 0..count {
        rest = cut(rest.trim_ascii_start(), b' ').1;
    }
    &line[..line.len() - rest.len()]
}

/// What may be kept of a line. Any setting may be secret, and a mistyped command may have a value anywhere.
fn without_secrets<'l>(line: &'l str, complete: Complete<'_>) -> &'l str {
    // Whether the word that is the last of so many is one that the board knows there.
    let mut is_known = |count| {
        let start = start_of(line, count).trim_ascii_end();
        let word = start.rsplit(' ').next().unwrap_or("");
        let mut is_offered = false;
        complete(start, &mut |offered| is_offered |= offered == word);
        is_offered
    };
    let first = cut(line, b' ').0;
    let count = match (first, VERBS.iter().find(|verb| verb.name() == first)) {
        ("set" | "save" | "new", _) => 1 + usize::from(is_known(2)),
        ("call", _) if is_known(2) => return line,
        ("call", _) => 2,
        (_, Some(verb)) => verb.usage.split(' ').count(),
        _ if !first.contains('.') => 0,
        _ if !first.contains('=') && is_known(1) => return line,
        _ => 1,
    };
    start_of(line, count)
}

impl History {
    pub(super) const fn new() -> Self {
        Self {
            bytes: heapless::Vec::new(),
            back: 0,
        }
    }

    /// The line so far back, from one on.
    fn get(&self, back: usize) -> Option<&[u8]> {
        let line = self.bytes.rsplit(|&byte| byte == b'\n').nth(back);
        line.filter(|line| !line.is_empty())
    }

    /// A line that starts with a space is left out.
    pub(super) fn add(&mut self, line: &[u8], complete: Complete<'_>) {
        let line = without_secrets(core::str::from_utf8(line).unwrap_or(""), complete).as_bytes();
        if line.is_empty() || self.get(1) == Some(line) {
            return;
        }
        while self.bytes.len() + line.len() >= self.bytes.capacity()
            && let Some(end) = self.bytes.iter().position(|&byte| byte == b'\n')
        {
            self.bytes.drain(..=end);
        }
        let _ = self.bytes.extend_from_slice(line);
        let _ = self.bytes.push(b'\n');
    }

    pub(super) fn is_at_new_line(&self) -> bool {
        self.back == 0
    }

    pub(super) fn go_to_new_line(&mut self) {
        self.back = 0;
    }

    /// Moves by one line if it can, and gives that. The new line is `draft`.
    pub(super) fn step<'a>(&'a mut self, is_back: bool, draft: &'a [u8]) -> Option<&'a [u8]> {
        let back = if is_back {
            self.back + 1
        } else {
            self.back.checked_sub(1)?
        };
        if back > 0 {
            self.get(back)?;
        }
        self.back = back;
        Some(self.get(back).unwrap_or(draft))
    }
}
