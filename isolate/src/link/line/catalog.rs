//! Reading a firmware's catalog, piece by piece.

use super::{Line, Phase};
use modreg_wire::link::ToFirmware;

const MAX_CATALOG: usize = 128 << 10;

struct Text {
    bytes: &'static mut [u8],
    length: usize,
    /// The length and checksum that the firmware gives for the whole.
    stamp: Option<(u32, u32)>,
}

pub(super) struct Catalog {
    last: Text,
    next: Text,
    /// A `Read` is under way.
    pub(super) is_reading: bool,
    /// The catalog has changed since that `Read` was sent.
    must_reread: bool,
}

impl Catalog {
    pub(super) const MEMORY: usize = 2 * MAX_CATALOG;

    pub(super) fn new(memory: &'static mut [u8]) -> Self {
        let text = |bytes| Text {
            bytes,
            length: 0,
            stamp: None,
        };
        let (last, next) = memory.split_at_mut(MAX_CATALOG);
        Self {
            last: text(last),
            next: text(next),
            is_reading: false,
            must_reread: false,
        }
    }

    /// The last one that was read whole.
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        let last = &self.last;
        last.stamp.map(|_| &last.bytes[..last.length])
    }

    pub(super) fn forget(&mut self) {
        self.last.stamp = None;
    }
}

impl Line {
    /// Has the catalog read anew.
    pub(crate) fn reread(&mut self) {
        self.catalog.must_reread = self.catalog.is_reading;
        if !self.catalog.is_reading {
            self.catalog.next.length = 0;
            self.read_on();
        }
    }

    fn read_on(&mut self) {
        let offset = self.catalog.next.length as u32;
        self.catalog.is_reading = true;
        if self.send(&ToFirmware::Read { offset }).is_err() && self.has_session() {
            self.lose(format_args!("the firmware does not keep up"), true);
        }
    }

    /// Transition 3, with the last piece.
    pub(super) fn take_piece(&mut self, stamp: (u32, u32), piece: &[u8]) {
        let Catalog {
            last,
            next,
            is_reading,
            must_reread,
        } = &mut self.catalog;
        *is_reading = false;
        let has_changed = next.stamp.replace(stamp) != Some(stamp) && next.length > 0;
        if *must_reread || has_changed {
            return self.reread();
        } else if last.stamp != Some(stamp) {
            let whole = stamp.0 as usize;
            let end = next.length + piece.len();
            if whole > MAX_CATALOG || end > whole || piece.is_empty() && end < whole {
                let cause = format_args!(
                    "the firmware's catalog is malformed, or over {MAX_CATALOG} bytes"
                );
                return self.lose(cause, false);
            }
            next.bytes[next.length..end].copy_from_slice(piece);
            next.length = end;
            if end < whole {
                return self.read_on();
            }
            core::mem::swap(last, next);
        }
        self.has_news = true;
        if core::mem::replace(&mut self.phase, Phase::Up) != Phase::Up {
            self.counts.sessions = self.counts.sessions.saturating_add(1);
        }
    }
}
