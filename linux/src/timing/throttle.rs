//! Letting so many lines into the log, and counting the rest. Not part of the interface.
#![allow(missing_docs)]

/// In microseconds.
pub const WINDOW: u64 = 10_000_000;

/// All zeros have let nothing in.
#[derive(Clone, Copy, Default)]
pub struct Throttle {
    until: u64,
    lines: u32,
    dropped: u32,
}

impl Throttle {
    pub const fn new() -> Self {
        Self {
            until: 0,
            lines: 0,
            dropped: 0,
        }
    }

    /// Whether one more line may pass, of at most `limit` in a window. Zero is no limit.
    pub fn admit(&mut self, now: u64, limit: u32) -> bool {
        if now >= self.until {
            (self.until, self.lines) = (now + WINDOW, 0);
        }
        self.lines = self.lines.saturating_add(1);
        let is_over = limit != 0 && self.lines > limit;
        self.dropped = self.dropped.saturating_add(is_over.into());
        !is_over
    }

    /// When its count of dropped lines is to be told, if it has any.
    pub fn due(&self) -> Option<u64> {
        (self.dropped > 0).then_some(self.until)
    }

    /// That count, once it is due.
    pub fn take_dropped(&mut self, now: u64) -> Option<u32> {
        self.due()
            .filter(|&due| due <= now)
            .map(|_| core::mem::take(&mut self.dropped))
    }
}
