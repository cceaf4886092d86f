use modreg_tests::*;
use std::fs;

/// Each C struct with its Rust twin, and their fields where the names differ.
const TABLES: [(&str, &str, &str); 16] = [
    ("modreg_value", "RawValue", "kind length as=data"),
    ("modreg_held", "RawHeld", "fd generation release"),
    ("modreg_item", "RawItem", "key value"),
    ("modreg_result", "RawResult", "value buffer capacity used"),
    ("modreg_object", "RawObject", "handle state settings name"),
    (
        "modreg_context",
        "RawContext",
        "host shared local settings object flags",
    ),
    (
        "modreg_event",
        "RawEvent",
        "size ready id topic value data status result",
    ),
    ("modreg_alarm", "RawAlarm", "ring"),
    ("modreg_reply", "RawReply", "id state alarm mailbox post"),
    (
        "modreg_call_services",
        "CallServices",
        "size defer spawn resume finish start inbox expect fetch",
    ),
    ("modreg_wake", "RawWake", "token bell ring"),
    (
        "modreg_override_services",
        "OverrideServices",
        "size install call_next",
    ),
    (
        "modreg_object_services",
        "ObjectServices",
        "size create resource instance access call_method release",
    ),
    (
        "modreg_event_services",
        "EventServices",
        "size timer watch wake subscribe cancel emit",
    ),
    (
        "modreg_host",
        "Host",
        "size abi context_size object_size log \
         fail query copy call bind call_bound \
         overrides objects events calls",
    ),
    (
        "modreg_entry",
        "RawEntry",
        "magic size abi note_size note callbacks callback_count",
    ),
];

/// The numbers that the target's C compiler gives to these expressions.
fn c_values(scratch: &Scratch, include: &str, expressions: &[String]) -> Vec<String> {
    let lines: String = expressions
        .iter()
        .map(|text| format!("printf(\"%lld\\n\", (long long)({text}));\n"))
        .collect();
    let source = scratch.write(
        "layout.c",
        format!("#include \"{include}\"\n#include <stdio.h>\nint main(void) {{ {lines} }}"),
    );
    xtask::run(
        target()
            .cc()
            .unwrap()
            .args([&source, "-o", &scratch.path("layout")]),
    )
    .unwrap();
    run(&mut target().runner(scratch.path("layout").as_ref()), "")
        .ok()
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn rust_and_c_agree_on_every_size_offset_and_constant() {
    let scratch = Scratch::default();
    let mut pairs: Vec<(String, String)> = Vec::new();
    for (c, rust, fields) in TABLES {
        pairs.push((format!("sizeof({c})"), format!("size_of::<{rust}>()")));
        pairs.push((format!("_Alignof({c})"), format!("align_of::<{rust}>()")));
        let fields = fields
            .split(' ')
            .map(|field| field.split_once('=').unwrap_or((field, field)));
        pairs.extend(fields.map(|field| {
            (
                format!("offsetof({c}, {})", field.0),
                format!("core::mem::offset_of!({rust}, {})", field.1),
            )
        }));
    }
    let header = fs::read_to_string(root().join("core/include/modreg.h")).unwrap();
    let constants = header
        .lines()
        .filter_map(|line| line.strip_prefix("#define MODREG_")?.split_once(' '))
        .filter(|(_, value)| {
            value.starts_with(|c: char| c.is_ascii_digit()) || value.starts_with("(-")
        });
    for (name, _) in constants.filter(|(name, _)| *name != "OK") {
        let camel = |words: &str| {
            words
                .split('_')
                .map(|word| word[..1].to_owned() + &word[1..].to_lowercase())
                .collect::<String>()
        };
        let rust = match (name, name.split_once('_')) {
            ("ABI", _) => "VERSION".into(),
            ("THREADS" | "UNMAPPABLE", _) => format!("FLAG_{name}"),
            (_, Some(("E", kind))) => format!("modreg::ErrorKind::{}", camel(kind)),
            (_, Some(("LOG", level))) => format!("modreg::Level::{}", camel(level)),
            _ => name.into(),
        };
        pairs.push((format!("MODREG_{name}"), rust));
    }
    let values = c_values(
        &scratch,
        "modreg.h",
        &pairs.iter().map(|pair| pair.0.clone()).collect::<Vec<_>>(),
    );
    assert!(values[..2] == ["16", "8"] && values.len() > 130);
    let checks: String = pairs
        .iter()
        .zip(&values)
        .map(|((_, rust), value)| format!("const _: () = assert!({rust} as i64 == {value});\n"))
        .collect();
    let mut cargo = fixture_cargo("build");
    cargo
        .env("MODREG_LAYOUT", scratch.write("checks.rs", checks))
        .args(["--example=layout", "--features=layout"]);
    xtask::run(&mut cargo).unwrap();
}

#[test]
fn no_field_of_the_first_header_has_moved() {
    let scratch = Scratch::default();
    let first = fs::read_to_string(fixture("releases/0.1/addons/modreg.h")).unwrap();
    let tables = TABLES
        .iter()
        .filter(|table| first.contains(&format!("}} {};", table.0)));
    let is_old = |c: &str, field: &str| {
        ![
            "modreg_event.status",
            "modreg_event.result",
            "modreg_host.calls",
        ]
        .contains(&&*format!("{c}.{field}"))
    };
    let offsets = tables.flat_map(|(c, _, fields)| {
        fields
            .split(' ')
            .filter(move |field| is_old(c, field))
            .map(move |field| format!("offsetof({c}, {})", field.split('=').next().unwrap()))
    });
    let offsets: Vec<String> = offsets.collect();
    assert_eq!(
        c_values(&scratch, "modreg.h", &offsets),
        c_values(
            &scratch,
            fixture("releases/0.1/addons/modreg.h").to_str().unwrap(),
            &offsets
        )
    );
}

#[test]
fn records_that_a_later_header_may_add_are_skipped_unless_required() {
    let scratch = Scratch::default();
    scratch.module("soft.so", "1", r#"X(AUTHOR, "me\0zoptional")"#, "");
    scratch.module("hard.so", "1", r#"X(AUTHOR, "me\0Zrequired")"#, "");
    run(&mut scratch.board(), "-l soft list").ok();
    assert_has!(
        run(&mut scratch.board(), "-l hard list").failed(),
        "needs a newer host"
    );
}
