//! Frames: a header, a payload and a checksum, between two flag bytes.

/// The first byte of every frame. The flags, the escapes, the checksum and the header's size are
/// the same in every version, so that each end can name the other's.
pub const VERSION: u8 = 1;
/// The bytes of a frame beside its payload, without flags and escapes.
pub const OVERHEAD: usize = HEADER + CHECKSUM;

pub(super) const HEADER: usize = 10;
pub(super) const CHECKSUM: usize = 4;

const FLAG: u8 = 0x7e;
const ESCAPE: u8 = 0x7d;
/// The bit that is inverted in the byte after an escape.
const ESCAPED: u8 = 0x20;
/// Set in the kind of a firmware's frames, so that no end takes its own echo for an answer.
const FROM_FIRMWARE: u8 = 0x80;

/// The CRC-32 of zlib and Ethernet. It goes bit by bit, since a table would take a kilobyte of flash.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Crc(pub u32);

impl Crc {
    #[inline(never)]
    pub fn with(self, bytes: &[u8]) -> Self {
        let mut sum = !self.0;
        for &byte in bytes {
            sum ^= u32::from(byte);
            let mut bits = u8::BITS;
            while bits > 0 {
                sum = (sum >> 1) ^ (0xedb8_8320 & (sum & 1).wrapping_neg());
                bits -= 1;
            }
        }
        Self(!sum)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The board asks for a session. It sends a number of its own in the place of one.
    Hello = 0,
    /// The firmware has begun this session.
    Welcome = 1,
    /// Messages, if there are any, and an acknowledgement.
    Data = 2,
    /// The same. The peer must answer, and send again what has not been acknowledged.
    Again = 3,
    /// The firmware does not have this session. It sends zero when it boots.
    Unknown = 4,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub kind: Kind,
    pub is_from_firmware: bool,
    pub session: u32,
    /// The number of the payload's first message.
    pub first: u16,
    /// The number of the next message that the sender will take.
    pub expected: u16,
}

impl Header {
    pub(super) fn to_bytes(self) -> [u8; HEADER] {
        let direction = u8::from(self.is_from_firmware) * FROM_FIRMWARE;
        let [a, b, c, d] = self.session.to_le_bytes();
        let [e, f] = self.first.to_le_bytes();
        let [g, h] = self.expected.to_le_bytes();
        [VERSION, self.kind as u8 | direction, a, b, c, d, e, f, g, h]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame<'a> {
    pub header: Header,
    pub payload: &'a [u8],
}

/// Why the bytes between two flags are no frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damaged {
    Noise,
    /// They are a whole frame of this other version.
    Version(u8),
}

impl<'a> Frame<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Damaged> {
        let (body, checksum) = bytes.split_last_chunk().ok_or(Damaged::Noise)?;
        let (&[version, kind, a, b, c, d, e, f, g, h], payload) =
            body.split_first_chunk::<HEADER>().ok_or(Damaged::Noise)?;
        if Crc::default().with(body).0 != u32::from_le_bytes(*checksum) {
            return Err(Damaged::Noise);
        } else if version != VERSION {
            return Err(Damaged::Version(version));
        }
        let header = Header {
            kind: match kind & !FROM_FIRMWARE {
                0 => Kind::Hello,
                1 => Kind::Welcome,
                2 => Kind::Data,
                3 => Kind::Again,
                4 => Kind::Unknown,
                _ => return Err(Damaged::Noise),
            },
            is_from_firmware: kind & FROM_FIRMWARE != 0,
            session: u32::from_le_bytes([a, b, c, d]),
            first: u16::from_le_bytes([e, f]),
            expected: u16::from_le_bytes([g, h]),
        };
        Ok(Self { header, payload })
    }
}

/// Finds the frames in a stream of bytes, one at a time. One that is longer than the buffer is noise.
pub struct Deframer<'m> {
    buffer: &'m mut [u8],
    /// Past the end of the buffer it only counts.
    length: usize,
    is_escaped: bool,
    is_complete: bool,
}

impl<'m> Deframer<'m> {
    pub const fn new(buffer: &'m mut [u8]) -> Self {
        Self {
            buffer,
            length: 0,
            is_escaped: false,
            is_complete: false,
        }
    }

    /// Takes bytes up to the end of a frame, and returns how many. It then takes none until
    /// [`Deframer::clear`].
    pub fn feed(&mut self, bytes: &[u8]) -> usize {
        for (count, &byte) in bytes.iter().enumerate() {
            if self.is_complete {
                return count;
            }
            let was_escaped = core::mem::replace(&mut self.is_escaped, byte == ESCAPE);
            match byte {
                FLAG => self.is_complete = self.length > 0,
                ESCAPE => {}
                _ => {
                    if let Some(place) = self.buffer.get_mut(self.length) {
                        *place = if was_escaped { byte ^ ESCAPED } else { byte };
                    }
                    self.length = self.length.saturating_add(1);
                }
            }
        }
        bytes.len()
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// What has been fed, once a flag has ended it.
    pub fn frame(&self) -> Option<Result<Frame<'_>, Damaged>> {
        let bytes = self.buffer.get(..self.length).unwrap_or(&[]);
        self.is_complete.then(|| Frame::parse(bytes))
    }

    pub fn clear(&mut self) {
        self.length = 0;
        self.is_escaped = false;
        self.is_complete = false;
    }
}

/// How much of a frame has been sent.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// Zero is the opening flag, and one the frame's first byte.
    at: usize,
    has_escaped: bool,
}

impl Cursor {
    pub(super) const START: Self = Self {
        at: 0,
        has_escaped: false,
    };

    pub(super) fn is_past(self, length: usize) -> bool {
        length == 0 || self.at > length + 1
    }

    /// The next byte on the line.
    pub(super) fn next(&mut self, frame: &[u8]) -> Option<u8> {
        if self.is_past(frame.len()) {
            return None;
        }
        let byte = match frame.get(self.at.wrapping_sub(1)) {
            None => FLAG,
            Some(&(FLAG | ESCAPE)) if !self.has_escaped => {
                self.has_escaped = true;
                return Some(ESCAPE);
            }
            Some(&byte) if self.has_escaped => byte ^ ESCAPED,
            Some(&byte) => byte,
        };
        self.has_escaped = false;
        self.at += 1;
        Some(byte)
    }
}
