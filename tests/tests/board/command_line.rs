use modreg_tests::*;
use std::process::Command;

#[test]
fn the_examples_give_their_answers() {
    for (args, expected) in [
        ("-l counter call counter.add 2 40", "42"),
        ("-lcounter.so call counter.add -1 3", "2"),
        (
            "-l greet -d greet.word=Hi call greet.hello --json",
            "Hi, --json!",
        ),
        ("-d counter.step=5 -l tally call tally.twice", "10"),
        (
            "--json -l greet call GREET.hello you",
            r#"{"ok":true,"result":"Hello, you!"}"#,
        ),
        ("check", "ok: 6 modules, 0 instances"),
    ] {
        assert_eq!(run(&mut board(), args).ok(), expected);
    }
    assert_has!(run(&mut board(), "--version").ok(), "board 0.3.0");
    assert_has!(run(&mut board(), "--help").ok(), "usage: board");
    assert_has!(
        run(&mut board(), "-l greet list").ok(),
        "built-in",
        addon("greet").display(),
        "1.0.0",
        "running"
    );
    assert_has!(
        run(&mut board(), "-l tally info").ok(),
        "requires: counter",
        "twice() -> l",
        "source: default",
        "modules: 8 of 32"
    );
}

#[test]
fn wrong_usage_exits_with_two() {
    for (args, cause) in [
        ("", "usage:"),
        ("lst", "did you mean list?"),
        ("-x list", "unknown option -x"),
        ("-l", "needs a value"),
        ("-d x list", "KEY=VALUE"),
        ("call", "wrong number"),
        ("serve", "--socket"),
    ] {
        let output = run(&mut board(), args);
        assert_eq!((output.code, output.out.as_str()), (2, ""));
        assert_has!(output.err, cause);
    }
}

#[test]
fn the_shell_goes_on_after_an_error_and_does_not_prompt_a_pipe() {
    let mut shell = Child::spawn(board().arg("shell"));
    shell.send(format!(
        "\u{feff}# a comment\r\n\r\nload greet\r\nlaod\n{}\ngreet.hello 'a b'",
        format_args!("crc.crc32 {}", "x".repeat((16 << 20) + 1))
    ));
    let output = shell.finish();
    assert_eq!(output.out, "Hello, a b!\n");
    assert_has!(output.failed(), "did you mean load?", "at most 16 MiB");
    assert_eq!(output.err.lines().count(), 2);
}

#[test]
fn a_minimal_host_runs_and_names_a_failure() {
    let host = || target().runner(&dist().join("examples/minimal-host"));
    assert_eq!(run(host().arg(addon("counter")), "").ok(), "42");
    assert_has!(
        run(host().arg(addon("codec")), "").failed(),
        "needs objects, which this host leaves out"
    );
}

#[test]
fn the_board_has_no_allocator_and_no_std() {
    dist();
    let symbols = xtask::read(
        Command::new(target().tool("nm"))
            .arg("-C")
            .arg(target().output("release").join("board")),
    )
    .unwrap();
    assert_has!(symbols, "modreg::");
    for line in symbols.lines() {
        let name = line.get(line.rfind("  ").map_or(0, |at| at + 2)..).unwrap();
        assert!(
            !name.contains("__rust_alloc")
                && !name.contains(" std::")
                && !name.contains(" alloc::")
                && !name.contains("U malloc"),
            "{line}"
        );
    }
}

#[test]
fn a_rust_add_on_exports_its_entry_and_nothing_else() {
    for path in [
        addon("counter"),
        addon("modbus"),
        forms()[2].addon.clone().unwrap(),
    ] {
        let symbols = xtask::read(
            Command::new(target().tool("nm"))
                .args(["-D", "--defined-only"])
                .arg(path),
        )
        .unwrap();
        // Stable Rust has no way to hide this one on MIPS.
        let is_unavoidable = |line: &&str| {
            matches!(target(), Target::Mips | Target::Mipsel)
                && line.ends_with(" rust_eh_personality")
        };
        let own = symbols.lines().filter(|line| !is_unavoidable(line));
        assert!(
            own.count() == 1 && symbols.contains(" modreg_module_"),
            "{symbols}"
        );
    }
}

#[test]
#[ignore = "--all: endurance, natively and on ARMv7"]
fn a_hundred_thousand_requests_allocate_nothing() {
    let (scratch, mut board) = (Scratch::default(), board());
    scratch.count_allocations(&mut board);
    let mut shell = Child::spawn(
        board
            .args(["-l", "tally", "-l", "greet", "-l"])
            .arg(forms()[2].addon.as_ref().unwrap())
            .arg("shell"),
    );
    shell.send(format!(
        "mallocs.count\n{}mallocs.count\nmallocs.provoke\nmallocs.count\n",
        "tally.twice\ngreet.hello x\nprobe.make_and_drop\nprobe.reverse [1, a: b]\n".repeat(25_000)
    ));
    let output = shell.finish();
    let lines: Vec<&str> = output.ok().lines().collect();
    let before: u64 = lines[0].parse().unwrap();
    assert_eq!(
        lines[100_001..],
        [before.to_string(), (before + 1).to_string()]
    );
}

#[test]
fn a_cause_is_printed_once() {
    for args in [
        "-d thermal.unit=x call thermal.read",
        "-d thermal.unit=x -d required=thermal list",
        "-d extension=absent -d required=absent list",
    ] {
        let output = run(&mut board(), args);
        let causes =
            ["expected one of", "no absent.so"].map(|cause| output.failed().matches(cause).count());
        assert_eq!(causes.iter().sum::<usize>(), 1, "{output:?}");
    }
    assert_has!(
        Shell::start(&mut board(), "").err("stop counter"),
        "did you mean unload?"
    );
}
