use modreg_tests::*;
use std::fs;
use std::process::Command;

const MARKER: &str =
    r#"__attribute__((constructor)) static void mark(void) { fclose(fopen("ran", "w")); }"#;

/// A module whose entry is written by hand, with one field changed.
fn with_entry(scratch: &Scratch, change: &str) -> String {
    let source = Scratch::source("odd", "1.0.0", "", "").replace(
        "MODREG_MODULE(odd",
        "#define modreg_module_odd real_entry\nMODREG_MODULE(odd",
    );
    let export = format!(
        "\n#undef modreg_module_odd\nmodreg_entry modreg_module_odd;\n__attribute__((constructor)) static void fill(void) {{ modreg_entry e = real_entry; {change}; modreg_module_odd = e; }}"
    );
    scratch.library("odd.so", &(source + &export), &[])
}

#[test]
fn a_refused_file_names_its_cause_and_leaves_the_registry_as_it_was() {
    let scratch = Scratch::default();
    let mut shell = Shell::start(&mut scratch.board(), "");
    let before = (
        shell.ok("list"),
        shell.usage()["arena"].take(),
        shell.usage()["functions"].take(),
    );
    let mut refused = |request: &str, cause: &str| {
        assert_has!(shell.err(&format!("load {request}")), cause);
        assert_eq!(
            (
                shell.ok("list"),
                shell.usage()["arena"].take(),
                shell.usage()["functions"].take()
            ),
            before,
            "{cause}"
        );
    };
    refused("absent", "no absent.so or libabsent.so in");
    refused(".so", "the name of an add-on is missing");
    refused("./absent.so", "No such file");
    refused(&scratch.write("text.so", "hello"), "not a shared library");
    refused(&scratch.write("empty.so", ""), "not a shared library");
    refused(scratch.0.to_str().unwrap(), "not a regular file");
    assert!(
        Command::new("mkfifo")
            .arg(scratch.path("fifo.so"))
            .status()
            .unwrap()
            .success()
    );
    refused("fifo", "not a regular file");
    refused(&scratch.library("plain.so", "int x;", &[]), "has no entry");
    refused(
        &scratch.module(
            "twice.so",
            "1",
            r#"X(FUNCTION, version, nothing, "()", "")"#,
            "",
        ),
        "declared twice: \"version\"",
    );
    refused(
        &scratch.module("sig.so", "1", r#"X(FUNCTION, f, nothing, "(a:q)", "")"#, ""),
        "f(a:q)",
    );
    refused(&scratch.module("vers.so", "one", "", ""), "bad version");
    refused(
        &scratch.module("lost.so", "1", "", "extern void nowhere(void); nowhere()"),
        "nowhere",
    );
    let future = Scratch::source("future", "1", "", "").replace(
        "#define LIST",
        "#undef MODREG_ABI\n#define MODREG_ABI 2u\n#define LIST",
    );
    refused(
        &scratch.library("future.so", &future, &[]),
        "needs ABI 2, but this host has ABI 1",
    );
    let many: String = (0..1100)
        .map(|at| format!(r#"X(FUNCTION, f{at}, nothing, "()", "") "#))
        .collect();
    refused(
        &scratch.module("many.so", "1", &many, ""),
        "raise `functions` in the storage",
    );
    for (change, cause) in [
        ("e.magic = 1", "magic"),
        ("e.size = 12", "too small"),
        ("e.abi = 9", "needs ABI 9"),
        ("e.note = 0", "null or oversized note"),
        ("e.note = (void *)64", "outside the file"),
        ("e.note_size -= 4", "does not agree with its note"),
        ("e.callbacks = 0", "null callbacks"),
        (
            "e.callback_count--",
            "has 2 callbacks, but its note declares 3",
        ),
        (
            "static modreg_handler none[3]; e.callbacks = none",
            "a null callback",
        ),
    ] {
        refused(&with_entry(&scratch, change), cause);
    }
    for (at, (from, to, cause)) in [
        ("{NAME, 2", "{0, 2", "null name"),
        ("NAME, 2,", "NAME, -1,", "func_nums"),
        ("\"Say.It\"", "\"hello\"", "declared twice"),
        ("return &entry", "return 0", "is null"),
        ("It\", hello", "It\", 0", "null name or handler"),
    ]
    .into_iter()
    .enumerate()
    {
        let source = fs::read_to_string(fixture("legacy.c"))
            .unwrap()
            .replace(from, to);
        refused(
            &scratch.library(&format!("old{at}.so"), &source, &["-DNAME=\"old\""]),
            cause,
        );
    }
    let helper = scratch.library(
        "libhelper.so",
        "int helper(void) { return 0; }",
        &["-Wl,-soname,libhelper.so"],
    );
    let needy = scratch.library(
        "needy.so",
        &Scratch::source("needy", "1", "", "extern int helper(void); helper()"),
        &[&helper],
    );
    refused(&needy, "libhelper.so");
    // The entry is there to be found, but in a library that the add-on depends on.
    let donor = scratch.module("donor/thief.so", "1", "", "");
    let thief = Scratch::source("thief", "1", "", "").replace(
        "MODREG_MODULE(",
        "#define modreg_module_thief other\nMODREG_MODULE(",
    );
    refused(
        &scratch.library("thief.so", &thief, &["-Wl,--no-as-needed", &donor]),
        "does not export modreg_module_thief",
    );
    assert_eq!(shell.finish().code, 1);
}

#[test]
fn no_refusal_from_the_note_runs_a_constructor() {
    let scratch = Scratch::default();
    let marked = |name: &str, items: &str| {
        scratch.library(
            &format!("{name}.so"),
            &(Scratch::source(name, "1.0", items, "") + MARKER),
            &[],
        )
    };
    let many: String = (0..1100)
        .map(|at| format!(r#"X(FUNCTION, f{at}, nothing, "()", "") "#))
        .collect();
    let cases = [
        ("crc", "", "is taken by built-in"),
        ("a", r#"X(REQUIRES, "absent")"#, "needs absent"),
        ("b", r#"X(REQUIRES, "crc >=2")"#, "version 1.0.0 is not >=2"),
        ("c", r#"X(CONFLICTS, "crc")"#, "conflicts with crc"),
        ("d", r#"X(REQUIRES, "d")"#, "cycle: d -> d"),
        ("e", r#"X(SETTING, n, "int", "", "x", "")"#, "(the default)"),
        (
            "f",
            "X(SHARED, char[1 << 20])",
            "raise `arena` in the storage",
        ),
        ("g", &many, "raise `functions` in the storage"),
        (
            "h",
            r#"X(CLASS, c, int, "logger", "")"#,
            "a logger needs the method log(",
        ),
        ("i", r#"X(CLASS, c, int, "sensor", "")"#, "no kind sensor"),
        ("j", "X(HOOK, sunrise, nothing)", "sunrise"),
        ("floor", "", "below min_version"),
    ];
    for (name, items, cause) in cases {
        assert_has!(
            run(
                scratch
                    .board()
                    .args(["-d", "min_version=floor 1.1", "-l", &marked(name, items)]),
                "list"
            )
            .failed(),
            cause
        );
        assert!(!scratch.0.join("ran").exists(), "{cause}");
    }
    run(
        scratch
            .board()
            .args(["-d", "class_kind=sensor.read() -> d", "-l"])
            .arg(marked(
                "k",
                r#"X(CLASS, c, int, "sensor", "") X(METHOD, read, nothing, "() -> d", "")"#,
            )),
        "list",
    )
    .ok();
    assert!(scratch.0.join("ran").exists());
}

#[test]
fn loading_twice_is_harmless_and_another_file_cannot_take_the_name() {
    let scratch = Scratch::default();
    let (first, second) = (
        scratch.copy(addon("counter"), "libcounter.so"),
        scratch.copy(addon("counter"), "other/renamed.so"),
    );
    for sealed in ["On", "Off"] {
        let mut shell = Shell::start(
            &mut bare_board(),
            &format!(
                "-d sealed={sealed} -d extension_dir=/nowhere:{}",
                scratch.0.display()
            ),
        );
        for (count, request) in (1..).zip(["counter", "counter.so", "COUNTER", &first]) {
            shell.ok(&format!("load {request}"));
            assert_eq!(shell.ok("counter.bump"), count);
        }
        assert_has!(
            shell.err(&format!("load {second}")),
            "the name counter is taken by",
            first
        );
    }
    assert_eq!(
        run(
            &mut bare_board(),
            &format!("-l {second} call counter.add 1 1")
        )
        .ok(),
        "2"
    );
}

#[test]
fn a_full_table_says_how_to_raise_it() {
    let (scratch, mut board) = (Scratch::default(), bare_board());
    for at in 0..27 {
        board.args(["-l", &scratch.module(&format!("m{at}.so"), "1", "", "")]);
    }
    assert_has!(
        run(&mut board, "list").failed(),
        "m26: the table of 32 modules is full: raise MAX_EXT_NUM"
    );
}

#[test]
fn ext_entry_add_ons_load_unchanged_and_each_runs_its_own_code() {
    let scratch = Scratch::default();
    let (one, two) = (
        scratch.legacy("a/ext.so", "One"),
        scratch.legacy("b/ext.so", "my.two"),
    );
    let mut shell = Child::spawn(bare_board().args(["-l", &one, "-l", &two, "-l", &one, "shell"]));
    shell.send("One.hello\ncrc.crc32 1\ncall my.two.hello\ncrc.crc32 2\none.Say.It\n");
    assert_eq!(
        shell.finish().ok(),
        "hello from One\n2212294583\nhello from my.two\n450215437\nhello from One"
    );
    let output = run(
        &mut bare_board(),
        &format!("--json -l {one} call one.hello"),
    );
    assert_eq!(
        (output.json()["ok"].take(), output.err.as_str()),
        (json!(true), "hello from One\n")
    );
    assert_has!(
        run(
            &mut bare_board(),
            &format!("-l {one} -l {} list", scratch.legacy("c.so", "one"))
        )
        .failed(),
        "is taken"
    );
}

#[test]
fn shared_symbols_binds_lazily_and_globally() {
    let scratch = Scratch::default();
    scratch.library(
        "base.so",
        &(Scratch::source("base", "1", "", "") + "int lent(void) { return 0; }"),
        &[],
    );
    scratch.module(
        "user.so",
        "1",
        r#"X(REQUIRES, "base")"#,
        "extern int lent(void); lent()",
    );
    assert_has!(run(&mut scratch.board(), "-l user list").failed(), "lent");
    run(&mut scratch.board(), "-d shared_symbols=base -l user list").ok();
}

/// Offsets and widths of the fields of the ELF header, and of each program header.
fn header_fields(elf: &[u8]) -> Vec<(usize, usize)> {
    let word = if elf[4] == 2 { 8 } else { 4 };
    let mut widths = vec![
        4, 1, 1, 1, 1, 8, 2, 2, 4, word, word, word, 4, 2, 2, 2, 2, 2, 2,
    ];
    for _ in 0..elf[32 + 3 * word] {
        widths.extend(if word == 8 {
            [4, 4, 8, 8, 8, 8, 8, 8]
        } else {
            [4; 8]
        });
    }
    widths
        .iter()
        .scan(0, |at, &width| {
            Some((std::mem::replace(at, *at + width), width))
        })
        .collect()
}

#[test]
#[ignore = "--all: endurance, natively and on ARMv7"]
fn a_damaged_add_on_is_refused_or_works() {
    let scratch = Scratch::default();
    for (name, call, expected) in [
        ("greet", "greet.hello x", json!("Hello, x!")),
        ("counter", "counter.bump", json!(1)),
    ] {
        let good = fs::read(addon(name)).unwrap();
        let mut damaged: Vec<(String, Vec<u8>)> = (0..good.len())
            .map(|length| (format!("cut at {length}"), good[..length].to_vec()))
            .collect();
        for (at, width) in header_fields(&good) {
            let mut old = [0; 8];
            old[..width].copy_from_slice(&good[at..at + width]);
            let old = u64::from_le_bytes(old);
            let size = good.len() as u64;
            for new in [
                0,
                1,
                2,
                3,
                4,
                7,
                u64::MAX,
                u64::MAX >> 33,
                1 << (8 * width - 1),
                size,
                size + 1,
                old + 1,
                old + 0x1000,
                old + 0x10_0000,
                old.wrapping_sub(0x1000),
            ] {
                let mut bytes = good.clone();
                bytes[at..at + width].copy_from_slice(&new.to_le_bytes()[..width]);
                damaged.push((format!("{old:#x} at {at} made {new:#x}"), bytes));
            }
        }
        let (mut shell, mut loaded) = (Shell::start(&mut scratch.board(), ""), 0);
        for (what, bytes) in damaged {
            scratch.write(&format!("{name}.so"), bytes);
            scratch.write("last", &what);
            if shell.ask(&format!("load {name}"))["ok"] == true {
                assert_eq!(shell.ok(call), expected, "{what}");
                shell.ok(&format!("unload {name}"));
                loaded += 1;
                // Each version that stays mapped takes a row of the loader's table.
                if loaded % 50 == 0 {
                    assert!(
                        std::mem::replace(&mut shell, Shell::start(&mut scratch.board(), ""))
                            .finish()
                            .code
                            >= 0
                    );
                }
            }
        }
        assert!(loaded > 100 && shell.finish().code >= 0);
    }
}

#[test]
fn a_mistake_in_a_c_declaration_or_result_is_named() {
    let scratch = Scratch::default();
    for (items, cause) in [
        (
            r#"X(SETTING, hold, "integer", "", "1", "")"#,
            "door.hold: declared with \"integer\": expected a type of bool",
        ),
        (
            r#"X(SETTING, hold, "int", "runtme", "1", "")"#,
            "door.hold: declared with \"runtme\": expected the flags",
        ),
        (
            r#"X(FUNCTION, f, nothing, "(a:i)", "")"#,
            "expected a signature",
        ),
        (r#"X(METHOD, f, nothing, "()", "")"#, "outside a class"),
        (
            "X(HOOK, init, nothing)",
            "no such hook in this place: \"init\"",
        ),
        (
            r#"X(REQUIRES, "fan ^1.0")"#,
            "expected a module and a range",
        ),
    ] {
        let path = scratch.module("door.so", "1", items, "");
        assert_has!(
            run(&mut board(), &format!("-l {path} list")).failed(),
            cause
        );
        assert_has!(run(&mut tool(), &format!("inspect {path}")).failed(), cause);
    }
    let source = r#"#include "modreg.h"
        MODREG_HANDLER(real) { return modreg_return(context, result, modreg_double(3.5)); }
        #define LIST(X) X(FUNCTION, f, real, "() -> l", "")
        MODREG_MODULE(door, "1", "", LIST);"#;
    let path = scratch.library("door.so", source, &[]);
    assert_has!(
        run(&mut board(), &format!("-l {path} call door.f")).failed(),
        "door.f returned a double, but declares an integer"
    );
}
