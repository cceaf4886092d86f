//! A slot of the journal of `install_dir`, and the fields of an entry on their way through one.
#![no_main]

use modreg_linux::config::journal::{Contents, Entry, Journal, State};

fn check_names(contents: &Contents<'_>) {
    for entry in contents.entries() {
        let mut names = entry.members().chain([entry.name]);
        assert!(
            names.all(|name| !name.is_empty() && !name.starts_with('.') && !name.contains('/'))
        );
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(contents)) = Contents::parse(bytes) {
        check_names(&contents);
    }
    // Few inputs have a good checksum, so the rest are also taken as fields.
    let mut fields = bytes
        .split(|&byte| byte == 0xff)
        .map(|field| core::str::from_utf8(field).unwrap_or(""));
    let mut next = || fields.next().unwrap_or("");
    let entry = Entry {
        name: next(),
        members: next(),
        version: next(),
        id: next(),
        over: next(),
        reason: next(),
        state: State::Trial,
        ..Entry::default()
    };
    let mut journal = Journal::new().unwrap();
    let is_recorded = journal.push(&entry).is_ok();
    let slot = journal.slot().unwrap();
    let text = slot.as_bytes().strip_suffix(b"\0").unwrap();
    let contents = Contents::parse(text).unwrap().unwrap();
    assert!(contents.entries().eq(is_recorded.then_some(entry)));
    check_names(&contents);
});
