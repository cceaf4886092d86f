//! A firmware's account of its modules: fields, each a tag, two bytes of length and its bytes.
//!
//! The firmware keeps no copy. It writes the whole catalog for each piece that is read, and
//! keeps only that piece.

use super::frame::Crc;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Field {
    /// Begins a module, with its note.
    Note = b'N',
    /// Why the module does not run, if it does not.
    Failure = b'F',
    /// The text of its next setting, in the order of the note. A secret is masked.
    Setting = b'S',
}

/// Keeps the bytes from an offset on, and measures the rest.
pub struct Window<'a> {
    offset: usize,
    piece: &'a mut [u8],
    length: usize,
    checksum: Crc,
}

impl<'a> Window<'a> {
    pub fn new(offset: usize, piece: &'a mut [u8]) -> Self {
        Self {
            offset,
            piece,
            length: 0,
            checksum: Crc::default(),
        }
    }

    /// `bytes` has at most 65,535.
    #[inline(never)]
    pub fn add(&mut self, field: Field, bytes: &[u8]) {
        let [low, high] = (bytes.len() as u16).to_le_bytes();
        for part in [&[field as u8, low, high], bytes] {
            self.checksum = self.checksum.with(part);
            for &byte in part {
                if let Some(place) = self.piece.get_mut(self.length.wrapping_sub(self.offset)) {
                    *place = byte;
                }
                self.length += 1;
            }
        }
    }

    /// The length and the checksum of the whole, and the piece.
    pub fn finish(self) -> (u32, u32, &'a [u8]) {
        let filled = self.length.saturating_sub(self.offset);
        let piece = &*self.piece;
        let piece = piece.get(..filled).unwrap_or(piece);
        (self.length as u32, self.checksum.0, piece)
    }
}

/// The tag and the bytes of the first field, and what follows it.
fn split(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&[tag, low, high], rest) = bytes.split_first_chunk()?;
    let (field, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
    Some((tag, field, rest))
}

/// One module of a catalog that nothing vouches for.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub note: &'a [u8],
    /// The rest of the catalog.
    rest: &'a [u8],
}

impl<'a> Entry<'a> {
    fn fields(self, wanted: Field) -> impl Iterator<Item = &'a [u8]> {
        core::iter::successors(split(self.rest), |&(_, _, rest)| split(rest))
            .take_while(|&(tag, ..)| tag != Field::Note as u8)
            .filter_map(move |(tag, field, _)| (tag == wanted as u8).then_some(field))
    }

    pub fn failure(self) -> Option<&'a [u8]> {
        self.fields(Field::Failure).next()
    }

    pub fn settings(self) -> impl Iterator<Item = &'a [u8]> {
        self.fields(Field::Setting)
    }
}

/// A field with an unknown tag is passed over.
pub fn entries(catalog: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    core::iter::successors(split(catalog), |&(_, _, rest)| split(rest))
        .filter_map(|(tag, note, rest)| (tag == Field::Note as u8).then_some(Entry { note, rest }))
}
