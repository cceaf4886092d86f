//! Calls, failures and times, by the name of the function. Not part of the interface.
#![allow(missing_docs)]

use crate::sys::clock;
use modreg::text::hash;

/// Further functions are counted together, in one more row.
const MAX_NAMES: usize = 1024;
const MAX_NAME: usize = 128;
const OTHERS: &str = "(others)";
/// A mark holds a time in its low bits, and one more than a row's index in the rest.
const TIME_BITS: u32 = 48;
const TIME_MASK: u64 = (1 << TIME_BITS) - 1;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub calls: u64,
    pub failures: u64,
    /// In microseconds.
    pub total: u64,
    pub longest: u64,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.failures += other.failures;
        self.total += other.total;
        self.longest = self.longest.max(other.longest);
    }
}

/// An empty one is all zeros.
pub struct Tally {
    rows: heapless::Vec<(heapless::String<MAX_NAME, u8>, Counts), { MAX_NAMES + 1 }>,
    /// A hash table. Each place has zero, or one more than the index of a row.
    places: [u16; 2 * MAX_NAMES],
}

impl Default for Tally {
    fn default() -> Self {
        Self::new()
    }
}

impl Tally {
    pub const fn new() -> Self {
        Self {
            rows: heapless::Vec::new(),
            places: [0; _],
        }
    }

    /// The index of the name's row, or else the free place for it. Half of the places are always free.
    fn search(&self, name: &str) -> Result<usize, usize> {
        let mut place = hash(name) as usize;
        loop {
            place %= self.places.len();
            match usize::from(self.places[place]).checked_sub(1) {
                None => return Err(place),
                Some(row) if self.rows[row].0 == name => return Ok(row),
                Some(_) => place += 1,
            }
        }
    }

    fn row(&mut self, name: &str) -> usize {
        self.search(name).unwrap_or_else(|place| {
            let has_room = self.rows.len() < MAX_NAMES || name == OTHERS;
            let Some(own) = name.try_into().ok().filter(|_| has_room) else {
                return self.row(OTHERS);
            };
            let _ = self.rows.push((own, Counts::default()));
            self.places[place] = self.rows.len() as u16;
            self.rows.len() - 1
        })
    }

    /// Counts a call, and gives the mark for [`Tally::end`], which is never zero.
    pub fn begin(&mut self, name: &str) -> u64 {
        let row = self.row(name);
        self.rows[row].1.calls += 1;
        (row as u64 + 1) << TIME_BITS | clock::monotonic() & TIME_MASK
    }

    pub fn end(&mut self, mark: u64, has_failed: bool) {
        let time = clock::monotonic().wrapping_sub(mark) & TIME_MASK;
        let row = ((mark >> TIME_BITS) as usize).wrapping_sub(1);
        if let Some((_, counts)) = self.rows.get_mut(row) {
            counts.add(Counts {
                calls: 0,
                failures: has_failed.into(),
                total: time,
                longest: time,
            });
        }
    }

    pub fn get(&self, name: &str) -> Option<Counts> {
        self.search(name).ok().map(|row| self.rows[row].1)
    }

    /// In the order of their first calls.
    pub fn rows(&self) -> impl Iterator<Item = (&str, Counts)> {
        self.rows.iter().map(|(name, counts)| (&**name, *counts))
    }
}
