use modreg_tests::*;

#[test]
fn the_order_of_requests_never_matters_and_closing_is_in_reverse() {
    let scratch = Scratch::default();
    scratch.module(
        "a.so",
        "1",
        r#"X(REQUIRES, "z >=1.9, <2") X(OPTIONAL, "m") X(OPTIONAL, "absent")"#,
        "",
    );
    scratch.module("z.so", "1.10.0", "", "");
    scratch.module("m.so", "1", "", "");
    for order in [
        "-l a -l m",
        "-l m -l z -l a",
        "-d extension=m -d extension=a",
    ] {
        let output = run(&mut scratch.board(), &format!("{order} list"));
        assert_eq!(
            output.log(),
            ["z: up", "m: up", "a: up", "a: down", "m: down", "z: down"]
        );
    }
}

#[test]
fn a_failed_dependency_skips_its_dependents_until_it_is_retried() {
    let scratch = Scratch::default();
    scratch.module(
        "low.so",
        "1",
        "",
        r#"if (access("ready", F_OK)) return modreg_fail(context, 3, "no sensor")"#,
    );
    scratch.module("mid.so", "1", r#"X(REQUIRES, "low")"#, "");
    scratch.module("high.so", "1", r#"X(REQUIRES, "mid")"#, "");
    let mut shell = Shell::start(&mut scratch.board(), "-d extension=high");
    assert_eq!(
        (
            shell.row("low")["state"].take(),
            shell.row("high")["state"].take()
        ),
        (json!("failed"), json!("skipped"))
    );
    assert_eq!(
        shell.row("high")["reason"],
        "high: needs mid: low: startup: no sensor"
    );
    scratch.write("ready", "");
    shell.ok("start low");
    assert_eq!(shell.ok("high.version"), "1");
    assert_has!(shell.err("unload low"), "still used by mid");
    assert_has!(shell.err("unload crc"), "built in");
}

#[test]
fn a_cycle_is_printed_in_full_and_a_conflict_counts_from_either_side() {
    let scratch = Scratch::default();
    let name = |at: usize| format!("a_module_with_a_long_name_{:02}", at % 20);
    (0..20).for_each(|at| {
        _ = scratch.module(
            &format!("{}.so", name(at)),
            "1",
            &format!(r#"X(REQUIRES, "{}")"#, name(at + 1)),
            "",
        )
    });
    let cycle: Vec<String> = (0..=20).map(name).collect();
    assert_has!(
        run(
            &mut scratch.board(),
            &format!("-d extension={} list", name(5))
        )
        .ok(),
        cycle.join(" -> ")
    );
    scratch.module("one.so", "1", r#"X(CONFLICTS, "two <2")"#, "");
    scratch.module("two.so", "1", "", "");
    for (first, second) in [("one", "two"), ("two", "one")] {
        assert_has!(
            Shell::start(&mut scratch.board(), &format!("-l {first}"))
                .err(&format!("load {second}")),
            format!("conflicts with {first}")
        );
    }
    scratch.module("two.so", "2", "", "");
    run(&mut scratch.board(), "-l one -l two list").ok();
}

#[test]
fn deps_files_add_required_modules_to_both_forms() {
    let scratch = Scratch::default();
    scratch.legacy("old.so", "Old Name");
    scratch.module("base.so", "1", "", "");
    scratch.module("app.so", "1", "", "");
    scratch.write("app.deps", "\u{feff}# needs\r\n\r\n  old.so # the old one");
    scratch.write("old.deps", "base\n");
    let list = run(&mut scratch.board(), "-l app list --json").json();
    let names: Vec<&str> = list["result"]["modules"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        names
            .iter()
            .filter(|name| ["base", "Old Name", "app"].contains(name))
            .collect::<Vec<_>>(),
        [&"base", &"Old Name", &"app"]
    );
    scratch.write("deps/app.deps", "two words\n");
    assert_has!(
        run(&mut scratch.board(), "-d deps_dir=deps -l app list").failed(),
        "app.deps:1: expected one module's name"
    );
}

#[test]
fn overrides_need_leave_stack_show_and_end_in_any_order() {
    for probe in forms()
        .iter()
        .filter(|form| !form.is_isolated)
        .filter_map(|form| form.addon.as_ref())
    {
        let args = format!(
            "-l counter -d trace.function=counter.add -d probe.wrap=counter.add -d allow_override=probe -l {}",
            probe.display()
        );
        assert_has!(
            Shell::start(&mut board(), &args).err("load trace"),
            "add allow_override = trace"
        );
        assert_has!(
            run(
                &mut board(),
                &format!("{args} -d probe.wrap=counter.bump list")
            )
            .failed(),
            "cannot override counter.bump"
        );
        for (first, left) in [("probe", 3), ("trace", 4)] {
            let mut shell = Shell::start(
                &mut board(),
                &format!("{args} -d allow_override=trace -l trace"),
            );
            assert_eq!(shell.ok("counter.add 1 2"), 4);
            assert_eq!(
                shell.ok("info counter")["overridden"],
                json!([{"function": "counter.add", "by": "trace.traced"}, {"function": "counter.add", "by": "probe.plus_one"}])
            );
            assert_has!(
                shell.err("counter.add 9223372036854775807 1"),
                "the sum is out of range"
            );
            shell.ok("reload counter");
            assert_eq!(shell.ok("counter.add 1 2"), 4);
            shell.ok(&format!("unload {first}"));
            assert_eq!(shell.ok("counter.add 1 2"), left);
            assert_has!(shell.finish().err, "trace: counter.add(1, 2) = 4");
        }
    }
    let traced = run(
        &mut board(),
        "-l greet -l trace -d trace.function=greet.hello -d allow_override=trace call greet.hello x",
    );
    assert_eq!(
        (traced.ok(), traced.log()),
        (
            "Hello, x!",
            vec![r#"trace: greet.hello("x") = "Hello, x!""#]
        )
    );
}
