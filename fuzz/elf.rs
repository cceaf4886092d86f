//! The checks of an ELF file, and all that is read from one.
#![no_main]

use modreg_elf::Elf;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(elf) = Elf::read(&data) else { return };
    let _ = elf.notes(modreg::abi::NOTE_OWNER, 1, &mut |note| {
        _ = elf.read_note(note, &mut vec![0; note.size.min(4096)])
    });
    if let Ok(dynamic) = elf.check(&elf.machine) {
        assert!(elf.span(0).start <= elf.span(0).end && dynamic.symbols().count() <= data.len());
    }
});
