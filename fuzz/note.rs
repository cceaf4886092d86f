//! A note goes through a whole start, with no code behind it, and leaves only its index in the arena.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let words = [
        16u32,
        1,
        0,
        2 + u32::from(data.len() % 2 == 1),
        8,
        8,
        8,
        8,
        8,
        8,
    ]
    .map(u32::to_ne_bytes)
    .concat();
    let plausible = [
        &words[..32 + 8 * (data.len() % 2)],
        b"Nm\0V1\0",
        data,
        b"\0",
    ]
    .concat();
    for bytes in [data, &plausible] {
        let mut storage = modreg::Storage::<1, 64, 8192, 0, 0>::new();
        modreg::Registry::scope(&mut storage, &modreg::Parts::ALL, |registry| {
            if registry.add(modreg::Entry::unrun(bytes)).is_err() {
                return;
            }
            let before: Vec<_> = registry.usage().map(|table| table.used).collect();
            if registry.start().is_ok() {
                let failed = registry.modules().any(|module| !module.reason().is_empty());
                assert!(registry.stop().is_ok());
                let mut usage = registry.usage().zip(before);
                assert!(failed || usage.all(|(table, before)| table.used <= before));
            }
        });
    }
});
