//! The headers of a ustar archive.

use core::fmt::Write;
use core::ops::Range;
use modreg::text::Lossy;
use modreg::{Error, error};

pub const BLOCK: usize = 512;

/// Two blocks of zeros end an archive.
pub const END: usize = 2 * BLOCK;

const NAME: Range<usize> = 0..100;
const MODE: Range<usize> = 100..108;
const OWNER: Range<usize> = 108..116;
const GROUP: Range<usize> = 116..124;
const SIZE: Range<usize> = 124..136;
const TIME: Range<usize> = 136..148;
const CHECKSUM: Range<usize> = 148..156;
const TYPE: usize = 156;
const TARGET: Range<usize> = 157..257;
const MAGIC: Range<usize> = 257..265;
const PREFIX: Range<usize> = 345..500;

const USTAR: &[u8] = b"ustar\x0000";
/// GNU tar's own format is the same, but has no prefix.
const GNU: &[u8] = b"ustar  \0";

pub type Block = [u8; BLOCK];
pub type Name = heapless::String<256, u16>;
pub type Target = heapless::String<100, u8>;

#[derive(Clone, PartialEq)]
pub enum Kind {
    File { size: u64 },
    Link(Target),
    Folder,
}

pub struct Header {
    pub path: Name,
    pub kind: Kind,
}

/// How many zeros follow contents of this size.
pub fn padding(size: u64) -> usize {
    (size.wrapping_neg() % BLOCK as u64) as usize
}

fn until_nul(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or(field)
}

fn number(field: &[u8]) -> Option<u64> {
    let digits = until_nul(field).trim_ascii();
    digits.iter().try_fold(0, |number, digit| {
        Some(number * 8 + u64::from(char::from(*digit).to_digit(8)?))
    })
}

fn checksum(block: &Block) -> u64 {
    let counted = |(at, &byte): (usize, &u8)| match CHECKSUM.contains(&at) {
        true => u64::from(b' '),
        false => u64::from(byte),
    };
    block.iter().enumerate().map(counted).sum()
}

/// Whether a block has a header's magic and checksum.
pub fn is_header(block: &Block) -> bool {
    matches!(&block[MAGIC], USTAR | GNU) && number(&block[CHECKSUM]) == Some(checksum(block))
}

impl Header {
    /// Takes a block that [`is_header`].
    ///
    /// # Errors
    /// The member is of a kind that no bundle holds, or its name is not text.
    pub fn parse(block: &Block) -> Result<Self, Error> {
        let name = until_nul(&block[NAME]);
        let refusal = |cause: &str| error!(Invalid, "its member {}: {cause}", Lossy(name));
        let text = |field| {
            core::str::from_utf8(until_nul(field)).map_err(|_| refusal("its name is not UTF-8"))
        };
        let prefix = match &block[MAGIC] {
            USTAR => text(&block[PREFIX])?,
            _ => "",
        };
        let joint = if prefix.is_empty() { "" } else { "/" };
        let mut path = Name::new();
        // The fields and a slash fill it exactly.
        let _ = write!(path, "{prefix}{joint}{}", text(name)?);
        let size = number(&block[SIZE]).ok_or_else(|| refusal("its size is damaged"))?;
        let kind = match (block[TYPE], size) {
            (b'0' | 0, size) => Kind::File { size },
            (b'2', 0) => Kind::Link(text(&block[TARGET])?.try_into().unwrap_or_default()),
            (b'5', 0) => Kind::Folder,
            (b'x' | b'g' | b'L' | b'K', _) => {
                return Err(refusal("an extended header: pack it with modreg pack"));
            }
            _ => return Err(refusal("neither a file nor a symbolic link")),
        };
        Ok(Self { path, kind })
    }
}

/// A header with no owner and no time, so that the same files give the same bytes. Gives `None` for
/// a path that cannot be split at a slash into 155 and 100 bytes.
pub fn header(path: &str, kind: &Kind, mode: u32) -> Option<Block> {
    let (prefix, name) = match path.len() <= NAME.len() {
        true => ("", path),
        false => path
            .match_indices('/')
            .map(|(at, _)| (&path[..at], &path[at + 1..]))
            .find(|(prefix, name)| prefix.len() <= PREFIX.len() && name.len() <= NAME.len())?,
    };
    let (flag, size, target) = match kind {
        Kind::File { size } => (b'0', *size, ""),
        Kind::Link(target) => (b'2', 0, target.as_str()),
        Kind::Folder => (b'5', 0, ""),
    };
    let mut block = [0; BLOCK];
    for (field, text) in [(NAME, name), (PREFIX, prefix), (TARGET, target)] {
        block[field][..text.len()].copy_from_slice(text.as_bytes());
    }
    block[TYPE] = flag;
    block[MAGIC].copy_from_slice(USTAR);
    let numbers = [(MODE, mode.into()), (SIZE, size)];
    for (field, value) in [(OWNER, 0), (GROUP, 0), (TIME, 0)]
        .into_iter()
        .chain(numbers)
    {
        put_number(&mut block[field], value);
    }
    let sum = checksum(&block);
    put_number(&mut block[CHECKSUM], sum);
    Some(block)
}

/// In octal, with a NUL at the field's end.
fn put_number(field: &mut [u8], mut value: u64) {
    for digit in field.iter_mut().rev().skip(1) {
        *digit = b'0' + (value % 8) as u8;
        value /= 8;
    }
}
