//! Seeded random input for the parsers. `fuzz/` explores the same ones further.

use modreg::{Item, Note, Type, Value as Typed};
use modreg_linux::config::ini::{Line, ValueText, parse_line};
use modreg_service::doc::Doc;
use modreg_service::words::{Reader, split};
use modreg_tests::{Random, Value, json};

fn text(random: &mut Random, pieces: &[&str]) -> String {
    (0..random.below(12)).map(|_| random.pick(pieces)).collect()
}

#[test]
fn a_note_is_refused_or_reads_back_whole() {
    let records = [
        "Ff(a:l | b:s) -> d",
        "Fg()",
        "Ff(",
        "Mm(x:O<c>)",
        "Oo(*)",
        "Ss\tint(1, 2)\truntime\t1",
        "Pp\ttext\t\t",
        "Cc\tlogger",
        "Tt",
        "Hstartup",
        "Hchange",
        "Hdestructor",
        "Ra >=1",
        "Wb <",
        "Xc",
        "dé",
        "Q",
        "z",
    ];
    let (mut random, mut accepted) = (Random(1), 0);
    for _ in 0..200_000 {
        let chosen: Vec<&str> = (0..random.below(6))
            .map(|_| random.pick(&records))
            .collect();
        let count = |tags: &str| {
            chosen
                .iter()
                .filter(|record| tags.contains(&record[..1]))
                .count()
        };
        let states = 2 + count("CT") as u32;
        let mut bytes: Vec<u8> = [16, 1, 0, states]
            .into_iter()
            .chain((0..states).flat_map(|_| [8, 8]))
            .flat_map(u32::to_ne_bytes)
            .collect();
        bytes.extend(format!("Nname\0V1.0\0{}\0", chosen.join("\0")).bytes());
        let damaged = random.below(2) == 0;
        if damaged {
            let at = random.below(bytes.len());
            bytes[at] = random.below(256) as u8;
            bytes.truncate(bytes.len() - random.below(2) * random.below(bytes.len()));
        }
        let mut index = Box::new_uninit_slice(Note::index_size(&bytes));
        let Ok(note) = Note::parse(&bytes, &mut index) else {
            continue;
        };
        accepted += 1;
        let found = (
            note.functions().count(),
            note.classes().count(),
            note.dependencies().count(),
            note.settings().count(),
        );
        assert!(
            damaged || found == (count("F"), count("CT"), count("RWX"), count("S")),
            "{chosen:?}"
        );
        let names: std::collections::HashSet<&str> = note
            .functions()
            .map(|(signature, _)| signature.name())
            .collect();
        assert!(
            names.len() == found.0
                && modreg::text::is_name(note.name())
                && !chosen.iter().any(|record| *record == "Q" && !damaged)
        );
    }
    assert!(accepted > 10_000);
}

fn read<T>(line: &mut [u8], look: impl FnOnce(&[Typed<'_>]) -> T) -> Option<T> {
    let mut items = [Item::new(Typed::NULL); 256];
    let mut reader = Reader {
        items: &mut items,
        descriptors: &[],
        handles: &mut |_| Err(modreg::error!(Stale, "none")),
    };
    let values: Result<Vec<_>, _> = split(line)
        .ok()?
        .into_iter()
        .map(|word| reader.value(word, Type::Any))
        .collect();
    values.ok().map(|values| look(&values))
}

#[test]
fn whatever_a_command_means_prints_as_json_and_reads_back_the_same() {
    let pieces = [
        "[",
        "]",
        "[1, a: 2]",
        ",",
        ":",
        " ",
        " ",
        "\"",
        "'",
        "\\",
        "\\x",
        "\"\\xff\"",
        "\"\\0\\n\"",
        "1",
        "-2.5e3",
        "true",
        "null",
        "k",
        "é",
        "\u{1}",
        "@",
    ];
    let (mut random, mut accepted) = (Random(2), 0);
    let mut out = Box::new(modreg_service::doc::Buffer::<4096>::new());
    for _ in 0..100_000 {
        let line = text(&mut random, &pieces);
        accepted += read(&mut line.clone().into_bytes(), |values| {
            for value in values {
                out.clear();
                Doc::new(&mut *out, true).value("", *value, &mut |_| 0);
                serde_json::from_slice::<serde_json::Value>(&out)
                    .unwrap_or_else(|error| panic!("{line:?}: {error}"));
                out.clear();
                Doc::new(&mut *out, false).typed(*value, &mut |_| 0);
                assert_eq!(
                    read(&mut out, |again| again == [*value]),
                    Some(true),
                    "{line:?}"
                );
            }
        })
        .map_or(0, |()| 1);
    }
    assert!(accepted > 10_000);
}

#[test]
fn any_value_survives_quoting_in_an_ini_line() {
    let (pieces, mut random, mut value) = (
        [
            "a", " ", ";", "#", "=", "\"", "'", "\\", "[", "]", "é", "\t",
        ],
        Random(3),
        ValueText::new(),
    );
    for _ in 0..100_000 {
        let wanted = text(&mut random, &pieces);
        if let Ok(Line::Pair(key)) = parse_line(&wanted, &mut value) {
            assert!(wanted.trim_start().starts_with(key) && !key.is_empty());
        }
        let line = format!(
            " k = \"{}\" ; c",
            wanted.replace('\\', "\\\\").replace('"', "\\\"")
        );
        assert_eq!(
            (parse_line(&line, &mut value), value.as_str()),
            (Ok(Line::Pair("k")), wanted.as_str())
        );
    }
}

#[test]
fn a_line_of_deps_gives_one_plain_name_or_an_error() {
    let (pieces, mut random) = (
        ["a", "b_1", ".so", " ", "\t", "#", "/", "é", ","],
        Random(4),
    );
    for _ in 0..100_000 {
        let line = text(&mut random, &pieces);
        let content = line.split('#').next().unwrap().trim();
        let expected = (!content.contains([' ', '\t', '/', 'é', ','])
            && !content.ends_with(".so.so"))
        .then(|| content.strip_suffix(".so").unwrap_or(content));
        assert_eq!(modreg_dynload::deps::parse_line(&line).ok(), expected);
    }
}

#[test]
fn versions_compare_by_number() {
    let ordered = [
        "0.9",
        "1.0.0-alpha",
        "1.0.0-alpha.2",
        "1.0.0-alpha.10",
        "1.0.0-alpha.011",
        "1.0.0-alpha.4294967295",
        "1.0.0-alpha.20260101120000",
        "1.0.0-rc1",
        "1",
        "1.0.1+build",
        "1.9",
        "1.10",
        "2",
    ];
    for (i, a) in ordered.iter().enumerate() {
        for (j, b) in ordered.iter().enumerate() {
            assert_eq!(modreg::version::compare(a, b), i.cmp(&j), "{a} {b}");
            assert_eq!(
                modreg::version::matches(&format!(">={b}, != 2.0"), a),
                Some(i >= j && *a != "2")
            );
        }
    }
    ["1.0", "=>1", ">= x", "<1..2"]
        .iter()
        .for_each(|range| assert_eq!(modreg::version::matches(range, "1"), None));
}

fn any_value(random: &mut Random, depth: usize) -> Typed<'static> {
    let handle = modreg::Handle::from_bits(1 + random.below(9) as u64).unwrap();
    match random.below(if depth < 3 { 8 } else { 7 }) {
        0 => Typed::NULL,
        1 => (random.below(1 << 30) as i64 * -977).into(),
        2 => (random.below(99) as f64 / 7.0).into(),
        3 => (random.below(2) == 1).into(),
        4 => handle.into(),
        5 => Typed::resource(handle),
        6 => (&*text(random, &["a", "\0", "é"]).leak()).into(),
        _ => (&*(0..random.below(4))
            .map(|_| Item {
                key: any_value(random, 3),
                value: any_value(random, depth + 1),
            })
            .collect::<Vec<_>>()
            .leak())
            .into(),
    }
}

#[test]
fn a_runners_message_reads_back_whole_and_a_damaged_one_is_refused_or_another() {
    use modreg::__backend::{Request, Target};
    use modreg_wire::{MAX_ITEMS, MAX_NESTING, MAX_VALUES, Outcome, ToHost, decode, encode};
    let mut random = Random(14);
    let mut room = Box::new_uninit_slice(MAX_VALUES);
    let mut refused = 0;
    let write = |message: &ToHost<'_>| {
        let mut bytes = vec![0; 16_384];
        encode(message, &mut bytes).map(|length| bytes[..length].to_vec())
    };
    fn finish(value: Typed<'_>) -> ToHost<'_> {
        let outcome = Outcome::of(value);
        ToHost::Finish { id: 9, outcome }
    }
    for _ in 0..20_000 {
        let value = any_value(&mut random, 0);
        let args = (0..random.below(4)).map(|_| any_value(&mut random, 0));
        let args = args.collect::<Vec<_>>();
        let object = modreg::Handle::from_bits(3).unwrap();
        let target = random.pick(&[
            Target::Named { name: "a.b" },
            Target::Bound { token: u64::MAX },
            Target::Method { object, name: "b" },
        ]);
        let request = random.pick(&[
            Request::Call {
                target,
                args: &args,
            },
            Request::Emit { topic: "é", value },
            Request::Release { object },
            Request::Spawn,
        ]);
        let request = ToHost::Request {
            request,
            owner: 3,
            has_listener: true,
            capacity: 256,
        };
        let message = random.pick(&[request, finish(value)]);
        let mut bytes = write(&message).unwrap();
        assert_eq!(decode(&bytes, &mut room, &|handle| handle), Some(message));
        let cut = &bytes[..random.below(bytes.len())];
        assert_eq!(decode::<ToHost<'_>>(cut, &mut room, &|handle| handle), None);
        let at = random.below(bytes.len());
        bytes[at] ^= 1 << random.below(8);
        match decode(&bytes, &mut room, &|handle| handle) {
            Some(other) => assert_eq!(write(&other).unwrap().len(), bytes.len()),
            None => refused += 1,
        }
    }
    assert!(refused > 2000, "{refused}");
    let array = |items: Vec<_>| Typed::from(&*items.leak());
    let nested = |depth| (0..depth).fold(Typed::NULL, |inner, _| array(vec![Item::new(inner)]));
    let long = |count| array(vec![Item::new(Typed::NULL); count]);
    for (largest, too_large) in [
        (nested(MAX_NESTING), nested(MAX_NESTING + 1)),
        (long(MAX_ITEMS), long(MAX_ITEMS + 1)),
    ] {
        let bytes = write(&finish(largest)).unwrap();
        let read = decode(&bytes, &mut room, &|handle| handle);
        assert_eq!(read, Some(finish(largest)));
        assert_eq!(write(&finish(too_large)), None);
    }
}

fn any_json(random: &mut Random, depth: usize) -> Value {
    let text = |random: &mut Random| {
        (0..random.below(5))
            .map(|_| random.pick(&['a', '"', '\\', '\n', '\0', 'é', '𝄞', ',', ']']))
            .collect::<String>()
    };
    match random.below(if depth < 3 { 7 } else { 5 }) {
        0 => Value::Null,
        1 => json!(random.below(2) == 0),
        2 => json!(random.pick(&[i64::MIN, i64::MAX, 0, -1, (1 << 53) + 1])),
        3 => json!(random.pick(&[0.5, -1e300, 2.5e-7])),
        4 => json!(text(random)),
        5 => (0..random.below(4))
            .map(|_| any_json(random, depth + 1))
            .collect(),
        _ => Value::Object(
            (0..=random.below(3))
                .map(|_| (text(random), any_json(random, depth + 1)))
                .collect(),
        ),
    }
}

#[test]
fn json_is_read_as_another_parser_reads_it() {
    use modreg_service::doc::{Buffer, Doc};
    use modreg_service::json::{Room, parse};
    let through = |bytes: &[u8]| {
        let (mut text, mut items) = (
            vec![0; bytes.len()],
            [modreg::Item::new(modreg::Value::NULL); 288],
        );
        let value = parse(
            bytes,
            Room {
                text: &mut text,
                items: &mut items,
                descriptors: &[],
            },
        )
        .ok()?;
        let mut out = Buffer::<8192>::new();
        Doc::new(&mut out, true).value("", value, &mut |_| 0);
        Some(serde_json::from_slice::<Value>(&out).unwrap())
    };
    let mut random = Random(15);
    for _ in 0..5000 {
        let value = any_json(&mut random, 0);
        let mut bytes = if random.below(2) == 0 {
            serde_json::to_vec(&value)
        } else {
            serde_json::to_vec_pretty(&value)
        }
        .unwrap();
        assert_eq!(through(&bytes), Some(value));
        let at = random.below(bytes.len());
        bytes[at] = random.pick(b"\"\\,:[]{} x");
        let theirs = serde_json::from_str::<Value>(&String::from_utf8_lossy(&bytes));
        assert!(
            theirs.is_ok() || through(&bytes).is_none(),
            "{}",
            bytes.escape_ascii()
        );
    }
}
