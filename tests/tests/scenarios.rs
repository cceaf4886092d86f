//! One suite for the probe in Rust and in C, built in, as an add-on and isolated, on every Linux target.
//!
//! Every test runs in every form. Only what a crash does to the board differs for an isolated one.

use modreg_tests::*;

fn each_form(test: impl Fn(&Form)) {
    for form in forms() {
        eprintln!("{}", form.name);
        test(form);
    }
}

fn each_shell(args: &str, test: impl Fn(Shell)) {
    each_form(|form| test(Shell::start(&mut form.board(), args)));
}

fn hooks(output: &Output) -> String {
    output
        .log()
        .iter()
        .map(|line| line.strip_prefix("probe: ").unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

/// The log without the hooks of the module itself.
fn others(output: &Output) -> String {
    hooks(output)
        .split(' ')
        .filter(|word| {
            !word.contains("startup") && !word.contains("shutdown") && *word != "post_request"
        })
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn hooks_run_in_order_and_a_failure_undoes_exactly_what_completed() {
    let whole = "startup local_startup request_startup request_shutdown post_request local_shutdown shutdown";
    let cases = [
        ("none", whole, 0),
        ("startup", "startup", 1),
        ("local_startup", "startup local_startup shutdown", 1),
        (
            "request_startup",
            "startup local_startup request_startup local_shutdown shutdown",
            1,
        ),
        ("request_shutdown", whole, 0),
        ("post_request", whole, 0),
    ];
    each_form(|form| {
        for (stage, expected, code) in cases {
            let output = run(
                &mut form.board(),
                &format!("-d probe.fail={stage} call probe.add 2 40"),
            );
            assert_eq!(
                (hooks(&output).as_str(), output.code, output.out.as_str()),
                (expected, code, ["42\n", ""][code as usize])
            );
            assert_eq!(
                output
                    .err
                    .contains(&format!("probe: {stage}: told to fail")),
                stage != "none",
                "{}",
                output.err
            );
        }
    });
}

#[test]
fn both_languages_declare_the_same() {
    let declared = |form: &Form| {
        let mut info = run(&mut form.board(), "--json info probe").json()["result"].take();
        assert_eq!(
            info["rows"],
            json!({"shared": 11, "aligned": true, "name": "probe"})
        );
        assert_eq!(
            info.as_object_mut().unwrap().remove("isolated").is_some(),
            form.is_isolated
        );
        assert_eq!(
            info.as_object_mut().unwrap().remove("denied"),
            form.is_isolated.then(|| json!([]))
        );
        assert_eq!(
            info["origin"].take(),
            form.addon
                .as_ref()
                .map_or("built-in", |path| path.to_str().unwrap())
        );
        info
    };
    let first = declared(&forms()[0]);
    assert_eq!(
        first["functions"][1]["signature"],
        "scale(value:d | factor:d) -> d"
    );
    each_form(|form| assert_eq!(declared(form), first));
}

#[test]
fn every_type_goes_in_and_comes_back() {
    each_shell("", |mut shell| {
        for (line, expected) in [
            ("add -9223372036854775808 0x10", json!(i64::MIN + 16)),
            ("scale 1.5", json!(3.0)),
            ("scale 2 -0.25", json!(-0.5)),
            ("scale 1e308 1e308", json!("inf")),
            ("scale nan", json!("NaN")),
            ("not off", json!(true)),
            (r#"echo "a \"b\"\n\0é""#, json!("a \"b\"\n\0é")),
            (r#"echo "\xff\x00""#, json!({"$hex": "ff00"})),
            ("echo ''", json!("")),
            ("same null", json!(null)),
            ("same 5", json!(5)),
            ("same '5'", json!("5")),
            ("same word", json!("word")),
            (
                r#"same [1, [2.5, "a, ]"], [k: true], []]"#,
                json!([1, [2.5, "a, ]"], {"k": true}, []]),
            ),
            ("reverse [a: 1, two]", json!(["two", {"a": 1}])),
            ("relay probe.add 1 2", json!(3)),
            ("relay PROBE.add 1 2", json!(3)),
            ("descend 20", json!(20)),
        ] {
            assert_eq!(shell.ok(&format!("call probe.{line}")), expected, "{line}");
        }
        assert_eq!(shell.ok("probe.fill 65536").as_str().unwrap().len(), 65536);
        assert_eq!(shell.finish().code, 0);
    });
}

#[test]
fn bad_calls_name_their_cause_and_the_next_one_works() {
    each_shell("", |mut shell| {
        for (line, cause) in [
            (
                "probe.add 1",
                "probe.add: wrong number of arguments (1) for add(a:l, b:l) -> l",
            ),
            ("probe.add 1 2 3", "wrong number of arguments (3)"),
            (
                "probe.add 1 two",
                "probe.add: b: must be an integer, not \"two\"",
            ),
            ("probe.add 1 9223372036854775808", "out of range"),
            (
                "probe.ad 1 2",
                "probe has no function ad: did you mean add?",
            ),
            ("probe.Add 1 2", "did you mean add?"),
            ("prob.add 1 2", "no module prob: did you mean probe?"),
            (
                "probe.fill 20971521",
                "probe.fill ran, but its result needs 20971521 bytes",
            ),
            ("probe.refuse", "probe.refuse: not today"),
            (
                "probe.relay probe.echo 1 2",
                "probe.relay: probe.echo: text must be text, not an integer",
            ),
            ("probe.descend 1000", "nest more than 32 deep"),
            ("probe.echo \"open", "a quote is not closed"),
        ] {
            assert_has!(shell.err(line), cause);
        }
        assert_eq!(shell.ask("probe.refuse")["error"]["code"], 42);
        assert_eq!(shell.ok("probe.descend 30"), 30);
        assert_eq!(shell.finish().code, 1);
    });
}

#[test]
fn settings_last_or_end_with_their_request_and_hooks_hear_of_both() {
    each_shell(
        "-v -d probe.room=2M -d probe.mode=FAST -d probe.ratio=1e3",
        |mut shell| {
            assert_eq!(
                shell.ok("probe.settings"),
                json!([1, false, 2 << 20, 1000.0, 1, "hunter2", ""])
            );
            shell.ok("set probe.level 3");
            shell.ok("begin");
            shell.ok("set probe.level 5");
            shell.ok("set PROBE.On yes");
            assert_eq!(
                (shell.ok("probe.count"), shell.ok("get probe.on")),
                (json!(5), json!(true))
            );
            shell.ok("end");
            assert_eq!(
                (shell.ok("probe.count"), shell.ok("get probe.on")),
                (json!(8), json!(false))
            );
            assert_has!(shell.err("set probe.level 8"), "8 is unlucky");
            assert_has!(
                shell.err("set probe.level 10"),
                "expected an integer from 0 to 9"
            );
            assert_has!(
                shell.err("set probe.room 1"),
                "only be set in the configuration file"
            );
            assert_has!(shell.err("get probe.levl"), "did you mean level?");
            assert_eq!(
                (shell.ok("get probe.level"), shell.ok("get probe.mode")),
                (json!(3), json!("fast"))
            );
            shell.ok("set probe.token swordfish");
            let shown = [shell.ok("info"), shell.ok("get probe.token")]
                .map(|value| value.to_string())
                .concat();
            assert!(!shown.contains("swordfish") && !shown.contains("hunter2"));
            let output = shell.finish();
            assert_eq!(
                output
                    .err
                    .lines()
                    .filter_map(|line| line.strip_prefix("board: debug: probe: level "))
                    .collect::<String>(),
                "13538"
            );
        },
    );
}

#[test]
fn a_bad_value_refuses_the_module_until_it_is_mended() {
    each_shell("-d probe.level=high", |mut shell| {
        assert_has!(
            shell.row("probe")["reason"],
            "probe.level",
            "high",
            "an integer from 0 to 9"
        );
        assert_has!(shell.err("probe.add 1 2"), "an integer from 0 to 9");
        shell.ok("set probe.level 2");
        shell.ok("start probe");
        assert_eq!(shell.ok("probe.count"), 2);
    });
}

#[test]
fn handles_are_checked_for_life_and_class() {
    each_shell("", |mut shell| {
        assert_eq!(
            (shell.ok("new probe.cell value=9"), shell.ok("probe.open 5")),
            (json!("@1"), json!("@2"))
        );
        shell.ok("@1.put 4");
        assert_eq!(
            (
                shell.ok("@1.get"),
                shell.ok("probe.weigh @1"),
                shell.ok("probe.peek @2")
            ),
            (json!([4, 9]), json!(4), json!(5))
        );
        assert_eq!(shell.ok("probe.kind_of @1"), true);
        assert_has!(shell.err("probe.peek @1"), "must be a resource");
        assert_has!(shell.err("probe.kind_of @2"), "must be an object");
        assert_has!(shell.err("@1.gett"), "did you mean get?");
        assert_has!(shell.err("new probe.cell value=100"), "from 0 to 99");
        assert_has!(shell.err("new probe.cell valeu=1"), "did you mean value?");
        assert_has!(shell.err("new probe.lease"), "only probe can make");
        assert_eq!(shell.ok("@1.quit"), 4);
        assert_has!(shell.err("@1.get"), "has ended");
        shell.ok("drop @2");
        assert_eq!(shell.usage()["objects"]["used"], 0);
    });
}

#[test]
fn every_constructor_meets_one_destructor_at_the_right_time() {
    let cases: [(&[&str], &str); 5] = [
        (&["new probe.cell fail=constructor"], "constructor"),
        (
            &["new probe.cell fail=configure"],
            "constructor configure destructor",
        ),
        (
            &["probe.make_and_drop"],
            "constructor configure dropped destructor",
        ),
        (
            &[
                "begin",
                "new probe.cell",
                "end",
                "probe.listen a",
                "probe.shout a 1",
            ],
            "constructor configure destructor heard a",
        ),
        (
            &["new probe.cell", "probe.listen a", "probe.shout a 1"],
            "constructor configure heard a destructor",
        ),
    ];
    each_form(|form| {
        for (lines, expected) in cases {
            let mut shell = Shell::start(&mut form.board(), "");
            lines
                .iter()
                .for_each(|line| assert_ne!(shell.ask(line)["result"], false));
            assert_eq!(others(&shell.finish()), expected);
        }
    });
}

#[test]
fn instances_start_alone_retry_and_end_before_their_module() {
    let scratch = Scratch::default();
    let config = scratch.write(
        "a.ini",
        "[probe.cell:good]\nvalue = 5\n[probe.cell:bad]\nfail = configure\n",
    );
    each_shell(&format!("-c {config}"), |mut shell| {
        assert_eq!(
            (shell.ok("good.get"), shell.ok("probe.weigh good")),
            (json!([5, 5]), json!(5))
        );
        assert_has!(
            shell.row("bad")["reason"],
            "bad: probe: configure: told to fail"
        );
        assert_has!(shell.err("start bad"), "told to fail");
        assert_has!(shell.err("drop good"), "configured instance");
        shell.ok("set bad.fail no");
        shell.ok("start bad");
        shell.ok("set bad.value 6");
        assert_eq!(shell.ok("bad.get"), json!([7, 6]));
        assert_eq!(
            shell.ok("info good")["settings"][0]["source"],
            format!("{config}:2")
        );
        assert!(hooks(&shell.finish()).ends_with("destructor destructor local_shutdown shutdown"));
    });
}

#[test]
fn timers_wakes_and_topics_run_while_the_shell_waits() {
    each_shell("", |mut shell| {
        shell.ok("watch probe.*");
        shell.ok("probe.later 1 false");
        assert_eq!(shell.event(), json!({"event": "probe.tick", "value": 1}));
        shell.ok("probe.wake");
        assert_eq!(shell.event()["event"], "probe.woken");
        shell.ok("watch cell.tick");
        shell.ok("new probe.cell");
        shell.ok("@1.tick");
        (0..3).for_each(|_| assert_eq!(shell.event(), json!({"event": "cell.tick", "value": 7})));
        shell.ok("drop @1");
        shell.earlier_events();
        // Ten of the object's periods pass before this one is due.
        shell.ok("probe.later 50 false");
        assert_eq!(shell.event()["event"], "probe.tick");
        shell.ok("probe.listen loop");
        shell.ok("probe.listen loop");
        assert_has!(shell.err("probe.shout loop 1"), "is there a loop?");
        assert_has!(shell.err("probe.shout 'a b' 1"), "a topic is");
        shell.ok("probe.shout other 1");
    });
}

#[test]
fn a_crash_names_the_module_and_function() {
    each_form(|form| {
        let output = run(&mut form.board(), "call probe.crash");
        assert_eq!(output.code, if form.is_isolated { 1 } else { -6 });
        assert_eq!(
            output.err.contains("module probe panicked at"),
            form.name.starts_with("Rust"),
            "{}",
            output.err
        );
        assert_eq!(
            output.err.contains(if form.is_isolated {
                "probe.crash: its process crashed with SIGABRT in crash"
            } else {
                "probe crashed with SIGABRT in probe.crash"
            }),
            target().loads_addons(),
            "{}",
            output.err
        );
    });
}

#[test]
fn the_stock_board_runs_and_loads_add_ons_if_its_target_can() {
    assert_eq!(
        run(&mut board(), "call crc.crc32 123456789").ok(),
        "3421780262"
    );
    let output = run(&mut board(), "-l counter call counter.add 2 40");
    match target().loads_addons() {
        true => assert_eq!(output.ok(), "42"),
        false => assert_has!(
            output.failed(),
            "counter: this build cannot load any add-ons"
        ),
    }
}
