//! What a runner sends to its host.
#![no_main]

use modreg_isolate::values::Writer;
use modreg_isolate::wire::Message;
use modreg_isolate::{MAX_ITEMS, MAX_MESSAGE};

/// The message as the runner itself would have written it, if it is one.
fn rewrite(bytes: &[u8]) -> Option<Vec<u8>> {
    let (mut room, mut out) = (
        Box::new_uninit_slice(MAX_ITEMS),
        vec![0; bytes.len().min(MAX_MESSAGE)],
    );
    let message = Message::read(bytes, &mut room, &|handle| handle)?;
    let mut writer = Writer::new(&mut out, message.kind() as u8, &|_| ());
    message.write(&mut writer);
    assert_eq!(writer.finish(), Some(bytes.len()));
    Some(out)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(plain) = rewrite(data) {
        assert_eq!(rewrite(&plain).as_ref(), Some(&plain));
    }
});
