use modreg_tests::*;

const CLEAN: &str =
    "extension = counter\nextension = greet\ncounter.step = 16\ngreet.word = Good day\n";

fn answers(scratch: &Scratch, config: &str) -> Output {
    let mut shell = Child::spawn(
        board()
            .args(["-c", config, "shell"])
            .current_dir(&scratch.0),
    );
    shell.send("counter.bump\ngreet.hello you\n");
    shell.finish()
}

#[test]
fn every_ordinary_spelling_means_the_same() {
    let scratch = Scratch::default();
    let spellings = [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("\u{feff}{}", CLEAN.trim_end()),
        CLEAN.replace(" = ", "="),
        CLEAN.replace(" = ", "\t=  ").replace('\n', " \t\n\n  "),
        CLEAN.replace(" = ", " = \"").replace('\n', "\"\n"),
        CLEAN.replace(" = ", " = '").replace('\n', "' # note\n"),
        CLEAN.replace('\n', " ; note = 1\n# more\n;x = \"\n"),
        CLEAN
            .replace("extension = ", "Extension = ")
            .replace("counter", "COUNTER")
            .replace("step", "Step")
            .replace("16", "0X10"),
        CLEAN.replace("= counter", "= counter.so").replace("16", "+016"),
        format!("counter.step = oops\n{CLEAN}"),
        "[ Counter ] ; c\nextension = greet\nstep = 16\ngreet.word = Good day\n[greet]\nextension = counter"
            .into(),
        format!("{}{CLEAN}", "; a stock php.ini is mostly comments like this one\n".repeat(10_000)),
    ];
    for text in spellings {
        let output = answers(&scratch, &scratch.write("board.ini", &text));
        assert_eq!(
            (output.ok(), output.err.as_str()),
            ("16\nGood day, you!", ""),
            "{text:?}"
        );
    }
    let quoted = answers(
        &scratch,
        &scratch.write(
            "board.ini",
            format!("{CLEAN}greet.word = \"a;b #c \\\"d\\\" C:\\x\""),
        ),
    );
    assert_eq!(quoted.ok(), "16\na;b #c \"d\" C:\\x, you!");
}

#[test]
fn a_value_that_a_semicolon_inside_a_word_cuts_short_is_reported_and_fails_check() {
    let scratch = Scratch::default();
    let check = |value: &str| {
        let text = format!("extension = greet\ngreet.word = {value}\n");
        run(board().args(["-c", &scratch.write("b.ini", text)]), "check")
    };
    let refused = check("ab;secret");
    assert_has!(refused.failed(), "line 2: a ; inside a word");
    assert!(!refused.err.contains("secret"), "{}", refused.err);
    for value in ["ab ;cd", "ab; cd", "ab;", "\"ab;cd\"", "'ab';cd"] {
        check(value).ok();
    }
}

#[test]
fn a_file_that_cannot_be_read_for_sure_names_the_line_and_cause() {
    let scratch = Scratch::default();
    let utf16: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], &str); 10] = [
        (b"\n; caf\xe9\n", "board.ini:2: the text is not UTF-8"),
        (&utf16, "board.ini:1: the text is not UTF-8"),
        (b"greet.word\n", "board.ini:1: expected KEY = VALUE"),
        (b"[greet\n", "expected [SECTION]"),
        (b"[port:a]\n", "expected [MODULE.CLASS:NAME]"),
        (b"greet.word = \"open\n", "no closing quote"),
        (b"greet.word = Hi # there\n", "ambiguous"),
        (
            b"\n\nsealed = maybe\n",
            "board: board.ini:3: sealed: expected On or Off",
        ),
        (
            &[b"a.b = ".as_slice(), &[b'x'; 4097]].concat(),
            "longer than 4096 bytes",
        ),
        (
            &[b'\n'; (1 << 20) + 1],
            "larger than the limit of 1048576 bytes",
        ),
    ];
    for (text, cause) in cases {
        scratch.write("board.ini", text);
        assert_has!(
            run(&mut scratch.board(), "-c board.ini list").failed(),
            cause
        );
    }
}

#[test]
fn a_bad_value_or_key_is_reported_while_the_rest_runs_and_fails_check() {
    let scratch = Scratch::default();
    let config = scratch.write("board.ini", format!("{CLEAN}counter.step = 1K\ngreet.wrd = x\nextention = a\ngret.word = x\nextension = absent\ntrace.function = a.b\n"));
    let output = run(&mut board(), &format!("-c {config} call greet.hello you"));
    assert_eq!(output.ok(), "Good day, you!");
    let causes = [
        ":5: counter.step = \"1K\": expected an integer from 1 to 1000",
        ":6: unknown key greet.wrd: did you mean word?",
        ":7: unknown key extention: did you mean extension?",
        ":8: unknown key gret.word: no module gret: did you mean greet?",
        ":9: absent: no absent.so",
    ];
    causes
        .iter()
        .for_each(|cause| assert_has!(output.err, cause));
    let check = run(&mut board(), &format!("-c {config} check --json"));
    assert_eq!(
        (
            check.code,
            check.json()["problems"].as_array().unwrap().len()
        ),
        (1, causes.len())
    );
    assert_has!(
        run(
            &mut board(),
            &format!("-c {config} -d required=counter list")
        )
        .failed(),
        "required: "
    );
}

#[test]
fn conf_dir_follows_in_name_order_and_paths_are_relative_to_their_file() {
    let scratch = Scratch::default();
    scratch.copy(addon("greet"), "etc/addons/greet.so");
    scratch.copy(addon("counter"), "etc/d/own/counter.so");
    let config = scratch.write(
        "etc/board.ini",
        "extension_dir = nowhere:addons\nextension = greet\nconf_dir = d\ngreet.word = main\n",
    );
    scratch.write("etc/d/20-b.ini", "greet.word = last\nled.root = leds\n");
    scratch.write(
        "etc/d/10-a.ini",
        "[greet]\nword = first\nextension = own/counter.so\n",
    );
    scratch.write("etc/d/30-c.ini.bak", "greet.word = ignored\n");
    let mut shell = Shell::start(&mut bare_board(), &format!("-c {config}"));
    assert_eq!(
        (shell.ok("greet.hello x"), shell.ok("counter.bump")),
        (json!("last, x!"), json!(1))
    );
    assert_eq!(shell.ok("get led.root"), scratch.path("etc/d/leds"));
    assert_eq!(
        shell.ok("info greet")["settings"][0]["source"],
        scratch.path("etc/d/20-b.ini:1")
    );
    assert_eq!(
        run(
            &mut bare_board(),
            &format!("-d greet.word=over -c {config} call greet.hello x")
        )
        .ok(),
        "over, x!"
    );
}

#[test]
fn reconfiguring_restarts_only_what_changed_or_rolls_back() {
    let scratch = Scratch::default();
    let write = |extra: &str| {
        scratch.write(
            "board.ini",
            format!("extension = tally\n[codec.hex:hex]\n{extra}\n"),
        )
    };
    let failing = scratch.module("failing.so", "1", "", "return 9");
    let mut shell = Shell::start(&mut board(), &format!("-c {}", write("extension = greet")));
    assert_eq!(shell.ok("tally.twice"), 2);
    write("upper = On\n[codec.base64:b64]");
    shell.ok("reconfigure");
    assert_eq!(
        (
            shell.ok("tally.twice"),
            shell.ok("hex.encode z"),
            shell.ok("b64.encode z"),
            shell.row("greet")
        ),
        (json!(4), json!("7A"), json!("eg=="), json!(null))
    );
    let arena = shell.usage()["arena"].take();
    for (extra, cause) in [
        ("counter.step = 0", "from 1 to 1000"),
        ("upper = 7", "On, Off"),
        ("extension = absent", "absent.so"),
        ("[x", "expected [SECTION]"),
    ] {
        write(extra);
        assert_has!(shell.err("reconfigure"), cause);
    }
    assert_eq!(shell.ok("tally.twice"), 6);
    for extra in [
        format!("counter.step = 7\nextension = {failing}"),
        "[log.file:out]\npath = /nowhere/x\nrequired = failing".into(),
    ] {
        write(&extra);
        assert_has!(shell.err("reconfigure"), "failing");
        assert_eq!(
            (
                shell.ok("get counter.step"),
                shell.ok("hex.encode z"),
                shell.ok("b64.encode z"),
                shell.row("failing")
            ),
            (json!(1), json!("7A"), json!("eg=="), json!(null))
        );
    }
    assert_eq!(shell.usage()["arena"].take(), arena);
    write("counter.step = 7");
    shell.child().signal("HUP");
    wait_for("the new step", || shell.ok("get counter.step") == 7);
    assert_eq!(
        (shell.ok("tally.twice"), shell.row("b64")),
        (json!(14), json!(null))
    );
}

#[test]
fn reconfiguring_leaves_an_add_on_alone_whose_file_has_changed() {
    let scratch = Scratch::default();
    scratch.module("m.so", "1", "", "");
    scratch.write("board.ini", "extension = m\n");
    let mut shell = Shell::start(&mut scratch.board(), "-c board.ini");
    scratch.module("m.so", "2", "", "");
    shell.ok("reconfigure");
    assert_eq!(shell.ok("m.version"), "1");
}

#[test]
fn a_newly_mistyped_key_refuses_a_reconfigure_and_an_old_one_does_not() {
    let scratch = Scratch::default();
    let text = format!("{CLEAN}greet.stale = 1\n");
    let mut shell = Shell::start(
        &mut board(),
        &format!("-c {}", scratch.write("board.ini", &text)),
    );
    assert_eq!(shell.ok("get counter.step"), 16);
    scratch.write("board.ini", text.replace("step", "stp"));
    assert_has!(
        shell.err("reconfigure"),
        ":3: unknown key counter.stp: did you mean step?"
    );
    assert_eq!(shell.ok("get counter.step"), 16);
    scratch.write("board.ini", text.replace("16", "17"));
    shell.ok("reconfigure");
    assert_eq!(shell.ok("get counter.step"), 17);
}

#[test]
fn check_names_each_mistake_once() {
    let scratch = Scratch::default();
    scratch.write("libdoor.so", "not a library");
    scratch.copy(addon("greet"), "gate.so");
    let problems = |text: &str| {
        let config = scratch.write("board.ini", text);
        run(&mut board(), &format!("-c {config} check --json")).json()["problems"]
            .as_array()
            .unwrap()
            .clone()
    };
    for (text, cause) in [
        ("extension = ./libdoor.so\ndoor.hold = 3", "no ELF header"),
        ("extension = ./gate.so\ngate.word = x", "no module gate"),
        ("[codec.hex]\nupper = On", "[MODULE.CLASS:NAME]"),
        ("trusted_key = absent.pub", "absent.pub: No such file"),
        ("trusted_key = gate.so", "trusted_key: "),
        ("state_dir = gate.so", "Not a directory"),
        ("state_dir = absent/state", "absent/state: No such file"),
    ] {
        let found = problems(text);
        assert_eq!(found.len(), 1, "{text}: {found:?}");
        assert_has!(found[0].as_str().unwrap(), cause);
    }
    assert!(problems("state_dir = not-yet-made/").is_empty());
}

#[test]
fn a_tab_or_a_no_break_space_parts_the_words_of_a_value_as_a_space_does() {
    let scratch = Scratch::default();
    for blank in [" ", "\t", "\u{a0}", " \u{a0}\t"] {
        let check = |lines: &str| {
            let text = format!("extension = counter\n{}\n", lines.replace('~', blank));
            run(board().args(["-c", &scratch.write("b.ini", text)]), "check")
        };
        check("min_version = counter~0.1\ncounter.step = +0x10~").ok();
        check("class_kind = probe.read(a:l,~b:l)~->~d").ok();
        check("[access:one]\nuser = 0\nallow = get~counter.*").ok();
        let refusals = [
            ("min_version = counter~99", "min_version"),
            ("min_versoin = counter~99", "may be meant for counter"),
            ("min_version = countr~99", "may be meant for counter"),
            ("counter.step = 2~# two", "ambiguous"),
        ];
        for (line, cause) in refusals {
            let refused = check(line);
            assert_has!(refused.failed(), cause);
            assert!(!refused.err.contains("expected NAME"), "{}", refused.err);
        }
    }
}
