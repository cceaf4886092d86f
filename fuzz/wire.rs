//! What a host and code that runs elsewhere send each other.
#![no_main]

use modreg_wire::{FromHost, MAX_VALUES, Room, ToHost, Wire, decode, encode};

/// Whatever is read as a message must be written back as the same fields.
fn rewrite<'a, T: Wire<'a>>(bytes: &'a [u8], room: &'a mut Room) {
    const HEADER: usize = 2;
    if let Some(message) = decode::<T>(bytes, room, &|handle| handle) {
        let mut written = vec![0; bytes.len()];
        assert_eq!(encode(&message, &mut written), Some(bytes.len()));
        assert_eq!(written[HEADER..], bytes[HEADER..]);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut room = Box::new_uninit_slice(MAX_VALUES);
    rewrite::<ToHost<'_>>(data, &mut room);
    rewrite::<FromHost<'_>>(data, &mut room);
});
