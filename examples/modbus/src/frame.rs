//! Modbus RTU frames for function 3, "read holding registers".

const FUNCTION: u8 = 3;
const EXCEPTION: u8 = FUNCTION | 0x80;

static CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_MODBUS);

pub type Registers = heapless::Vec<u16, 125>;

#[derive(Clone, Copy)]
pub struct Request {
    pub unit: u8,
    pub first: u16,
    pub count: u8,
}

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub enum Answer {
    Incomplete,
    Bad(&'static str),
    Good(Registers),
}

impl Request {
    pub fn bytes(&self) -> [u8; 8] {
        let [high, low] = self.first.to_be_bytes();
        let mut frame = [self.unit, FUNCTION, high, low, 0, self.count, 0, 0];
        let checksum = CRC.checksum(&frame[..6]);
        frame[6..].copy_from_slice(&checksum.to_le_bytes());
        frame
    }

    pub fn parse(&self, received: &[u8]) -> Answer {
        let length = if received.get(1) == Some(&EXCEPTION) {
            5
        } else {
            5 + 2 * usize::from(self.count)
        };
        match received.get(..length) {
            None => Answer::Incomplete,
            // A frame followed by its own checksum sums to zero.
            Some(frame) if CRC.checksum(frame) != 0 => Answer::Bad("bad checksum"),
            Some([_, EXCEPTION, ..]) => Answer::Bad("the device answered with an exception"),
            Some([unit, FUNCTION, size, data @ .., _, _])
                if *unit == self.unit && *size == 2 * self.count =>
            {
                Answer::Good(
                    data.chunks_exact(2)
                        .map(|pair| u16::from_be_bytes([pair[0], pair[1]]))
                        .collect(),
                )
            }
            Some(_) => Answer::Bad("the answer is for another request"),
        }
    }
}
