//! The JSON of a Varlink message.
#![no_main]

use modreg::{Item, Value};
use modreg_service::doc::{Buffer, Doc};
use modreg_service::json::{Room, parse};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut text, mut items) = (
        vec![0; data.len()],
        vec![Item::new(Value::NULL); data.len()],
    );
    if let Ok(value) = parse(
        data,
        Room {
            text: &mut text,
            items: &mut items,
            descriptors: &[],
        },
    ) {
        let mut out = Buffer::<65_536>::new();
        Doc::new(&mut out, true).value("", value, &mut |_| 0);
        assert!(!out.contains(&0));
    }
});
