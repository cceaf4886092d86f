//! The last lines of the log, in a buffer that forgets the oldest.

use core::cell::RefCell;
use core::fmt::{self, Display, Write};
use modreg::text::{OneLine, cut};
use modreg::{Level, parse_int};

/// In bytes.
const CAPACITY: usize = 64 << 10;
const MAX_LINE: usize = 1100;
const CUT: &str = "...";

type Text = heapless::String<CAPACITY>;

pub struct Line<'a> {
    /// Microseconds since boot.
    pub time: u64,
    pub level: Level,
    pub source: &'a str,
    /// Its control characters are escaped.
    pub message: &'a str,
}

/// Each line is its four fields, with tabs between them.
pub struct Recent(RefCell<Text>);

/// Fails where the text would pass `end`.
struct Limited<'t> {
    text: &'t mut Text,
    end: usize,
}

impl Write for Limited<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = self.text.len() + text.len() <= self.end && self.text.push_str(text).is_ok();
        fits.then_some(()).ok_or(fmt::Error)
    }
}

impl Recent {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Text::new()))
    }

    pub(crate) fn add(&self, time: u64, level: Level, source: &str, message: &dyn Display) {
        // A message may itself log while it is written.
        let Ok(text) = &mut self.0.try_borrow_mut() else {
            return;
        };
        if text.len() + MAX_LINE + CUT.len() >= CAPACITY {
            // Many lines go at once, so that the rest seldom move.
            let later = text.bytes().skip(CAPACITY / 8);
            let end = CAPACITY / 8 + later.take_while(|&byte| byte != b'\n').count();
            text.drain(..=end);
        }
        let end = text.len() + MAX_LINE;
        let written = write!(
            Limited { text, end },
            "{time}\t{}\t{}\t{}",
            level as u32,
            OneLine(source),
            OneLine(message)
        );
        let _ = text.push_str(if written.is_ok() { "" } else { CUT });
        let _ = text.push('\n');
    }

    /// Oldest first.
    pub fn each(&self, visit: &mut dyn FnMut(Line<'_>)) {
        let text = self.0.borrow();
        let mut later = text.as_str();
        while !later.is_empty() {
            let line;
            (line, later) = cut(later, b'\n');
            let (time, rest) = cut(line, b'\t');
            let (level, rest) = cut(rest, b'\t');
            let (source, message) = cut(rest, b'\t');
            visit(Line {
                time: parse_int(time).unwrap_or(0) as u64,
                level: Level::of(parse_int(level).unwrap_or(0) as u32),
                source,
                message,
            });
        }
    }
}
