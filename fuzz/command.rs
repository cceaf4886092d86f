//! The words and values of a command.
#![no_main]

use modreg::{Item, Type, Value};
use modreg_service::doc::{Buffer, Doc};
use modreg_service::words::{Reader, split};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut line, mut items) = (data.to_vec(), vec![Item::new(Value::NULL); data.len()]);
    let mut reader = Reader {
        items: &mut items,
        descriptors: &[],
        handles: &mut |_| Err(modreg::error!(Stale, "none")),
    };
    for value in split(&mut line)
        .unwrap_or_default()
        .into_iter()
        .filter_map(|word| reader.value(word, Type::Any).ok())
    {
        let mut out = Buffer::<65_536>::new();
        Doc::new(&mut out, true).value("", value, &mut |_| 0);
        assert!(!out.contains(&b'\n'));
    }
});
