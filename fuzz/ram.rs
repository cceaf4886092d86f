//! The checks and the relocation of an add-on for Cortex-M.
#![no_main]

use modreg_elf::ram::Image;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(image) = Image::check(data) else {
        return;
    };
    let (mut low, mut high) = (vec![1; image.size()], vec![2; image.size()]);
    image.relocate(&mut low, 0);
    image.relocate(&mut high, 0x2000_0000);
    let note_at =
        |ram: &[u8]| u32::from_le_bytes(*ram[image.entry() + 16..].first_chunk().unwrap());
    assert_eq!(note_at(&high) - note_at(&low), 0x2000_0000);
    assert!(low[note_at(&low) as usize..].starts_with(image.note()));
});
