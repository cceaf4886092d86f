//! What arrives on a link: the bytes of the line, the payload of a good frame, and a catalog.
#![no_main]

use core::mem::MaybeUninit;
use modreg_wire::decode;
use modreg_wire::link::{
    Channel, Deframer, FromFirmware, Kind, MAX_BOARD_VALUES, MIN_PAYLOAD, OVERHEAD, Side,
    ToFirmware, catalog,
};

const SESSION: u32 = 1;
const FRAME: usize = MIN_PAYLOAD + OVERHEAD;

fn channel(side: Side, memory: &mut [u8]) -> Channel<'_> {
    let mut channel = Channel::new(side, memory, MIN_PAYLOAD);
    channel.open(SESSION, MIN_PAYLOAD);
    channel
}

fn drain(channel: &mut Channel<'_>) -> Vec<u8> {
    let mut line = vec![0; 2 * FRAME + 2];
    let count = channel.output(&mut line);
    channel.advance(count);
    line.truncate(count);
    line
}

/// Takes the bytes in pieces of this size, as a board with a message under way would. Gives the
/// payload of each good frame.
fn receive(line: &[u8], piece: usize) -> Vec<Vec<u8>> {
    let mut memory = [0; 4 * FRAME];
    let mut board = channel(Side::Board, &mut memory);
    board.push(&ToFirmware::Read { offset: 0 }, 0).unwrap();
    let mut buffer = [0; FRAME];
    let mut deframer = Deframer::new(&mut buffer);
    let mut payloads = Vec::new();
    for mut rest in line.chunks(piece) {
        while !rest.is_empty() {
            drain(&mut board);
            rest = &rest[deframer.feed(rest)..];
            let Some(frame) = deframer.frame() else {
                continue;
            };
            if let Ok(frame) = frame {
                payloads.push(frame.payload.to_vec());
                if board.owns(&frame.header) {
                    board.acknowledge(&frame);
                    while let Some(message) = board.take(&frame) {
                        let mut room = [MaybeUninit::uninit(); MAX_BOARD_VALUES];
                        decode::<FromFirmware<'_>>(message, &mut room, &|_| 0);
                        decode::<ToFirmware<'_>>(message, &mut room, &|_| 0);
                    }
                }
            }
            deframer.clear();
        }
    }
    payloads
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // No guess has the right checksum, so the input is also sent as a frame, behind itself as noise.
    let payload = &data[..data.len().min(MIN_PAYLOAD)];
    let mut memory = [0; 4 * FRAME];
    let mut firmware = channel(Side::Firmware, &mut memory);
    firmware.send_alone(Kind::Data, SESSION, payload);
    let line = [data, &drain(&mut firmware)].concat();
    let whole = receive(&line, line.len());
    assert_eq!(whole.last().map(Vec::as_slice), Some(payload));
    assert_eq!(whole, receive(&line, 7));
    for entry in catalog::entries(data) {
        let fields = entry.settings().chain(entry.failure());
        assert!(fields.map(<[u8]>::len).sum::<usize>() + entry.note.len() < data.len());
    }
});
