//! A change completes, or leaves the same modules and instances running.

use modreg_tests::*;

fn start(scratch: &Scratch, config: &str) -> Shell {
    scratch.write("board.ini", config);
    Shell::start(&mut scratch.board(), "-c board.ini")
}

#[test]
fn a_module_that_was_refused_does_not_displace_one_that_restarts() {
    let scratch = Scratch::default();
    Addon::new("good").build(&scratch);
    Addon::new("bad")
        .items(r#"X(CONFLICTS, "good")"#)
        .build(&scratch);
    let mut shell = start(&scratch, "extension = good\n");
    shell.err("load bad");
    scratch.write("board.ini", "extension = good\nallow_override = good\n");
    shell.ok("reconfigure");
    assert_eq!(shell.ok("good.get"), 1);
    shell.err("bad.get");
}

#[test]
fn a_module_that_fills_over_half_the_arena_is_reconfigured_and_rolled_back() {
    let scratch = Scratch::default();
    let big = Addon::new("big")
        .code("typedef struct { char bytes[270000]; } state;")
        .items(r#"X(SHARED, state) X(SETTING, label, "text", "", "x", "") X(CLASS, part, int, "", "")"#);
    big.build(&scratch);
    let mut shell = start(&scratch, "extension = big\n[big.part:one]\n");
    scratch.write(
        "board.ini",
        "extension = big\nbig.label = a somewhat longer text\n[big.part:one]\n",
    );
    shell.ok("reconfigure");
    big.gives("2").start("return 1").build(&scratch);
    assert_has!(shell.err("reload big"), "the old version is running again");
    assert_eq!(
        [
            shell.ok("big.get"),
            shell.ok("get big.label"),
            shell.row("one")["state"].take()
        ],
        [json!(1), json!("a somewhat longer text"), json!("running")]
    );
}

#[test]
fn one_instance_too_many_fails_reconfigure_and_check() {
    let scratch = Scratch::default();
    let instances = |count| {
        (0..count)
            .map(|at| format!("[codec.hex:i{at}]\n"))
            .collect::<String>()
    };
    let mut shell = start(&scratch, &instances(128));
    scratch.write("board.ini", instances(129));
    shell.err("reconfigure");
    (0..128).for_each(|at| assert_eq!(shell.ok(&format!("i{at}.encode a")), "61"));
    assert_has!(
        run(&mut scratch.board(), "-c board.ini check").failed(),
        "i128"
    );
}

#[test]
fn a_refused_load_takes_no_dependency_from_under_a_running_module() {
    let scratch = Scratch::default();
    Addon::new("user")
        .items(r#"X(REQUIRES, "dep")"#)
        .build(&scratch);
    Addon::new("top")
        .code("int absent(void);")
        .gives("absent()")
        .items(r#"X(REQUIRES, "user")"#)
        .build(&scratch);
    let mut shell = start(&scratch, "");
    shell.err("load user");
    Addon::new("dep").build(&scratch);
    shell.err("load top");
    assert_eq!(
        [shell.row("user")["state"].take(), shell.row("dep")],
        [json!("skipped"), Value::Null]
    );
}

#[test]
fn one_reconfigure_applies_a_new_file_and_the_setting_that_it_needs() {
    let scratch = Scratch::default();
    Addon::new("pump").build(&scratch);
    let mut shell = start(&scratch, "extension = pump\n");
    Addon::new("pump")
        .gives("context->settings[0].as.integer")
        .start("if (!context->settings[0].as.integer) return 1")
        .items(r#"X(SETTING, port, "int", "", "0", "")"#)
        .build(&scratch);
    scratch.write("board.ini", "extension = pump\npump.port = 502\n");
    shell.ok("reconfigure");
    assert_eq!(shell.ok("pump.get"), 502);
}

#[test]
fn a_module_calls_the_method_of_an_instance_by_name() {
    let scratch = Scratch::default();
    Addon::new("relay")
        .code(r#"MODREG_HANDLER(shout) { return modreg_call_function(context, "loud.encode", args, count, result); }"#)
        .items(r#"X(REQUIRES, "codec") X(FUNCTION, shout, shout, "(text:s) -> s", "")"#)
        .build(&scratch);
    assert_eq!(
        start(
            &scratch,
            "extension = relay\n[codec.hex:loud]\nupper = On\n"
        )
        .ok("relay.shout zz"),
        "7A7A"
    );
}

#[test]
fn an_add_on_never_takes_the_room_of_a_built_in_and_shows_in_list_when_refused() {
    let scratch = Scratch::default();
    let functions = start(&scratch, "").usage()["functions"].take();
    let free = functions["capacity"].as_u64().unwrap() - functions["used"].as_u64().unwrap();
    let items: String = (0..free)
        .map(|at| format!(r#"X(FUNCTION, f{at}, get, "() -> l", "") "#))
        .collect();
    Addon::new("aaa").items(&items).build(&scratch);
    let mut shell = start(&scratch, "extension = aaa\n");
    assert_eq!(shell.usage()["functions"], functions);
    assert_has!(
        shell.row("aaa"),
        "\"state\":\"failed\"",
        "raise `functions` in the storage"
    );
    assert_has!(shell.ok("info aaa"), "raise `functions` in the storage");
}

#[test]
fn what_the_configuration_cannot_mean_is_reported_while_the_rest_runs() {
    let scratch = Scratch::default();
    Addon::new("ess")
        .items(r#"X(SETTING, sealed, "text", "", "none", "")"#)
        .build(&scratch);
    std::os::unix::fs::symlink("gone", scratch.path("conf.d/10-gone.ini")).unwrap();
    scratch.write("conf.d/20-later.ini", "ess.sealed = later");
    for (config, problem) in [
        (
            "conf_dir = conf.d",
            "10-gone.ini: it is a link that leads nowhere",
        ),
        (
            "[ess]\nsealed = On",
            "board.ini:3: sealed is the host's key, even in a section: write ess.sealed",
        ),
        ("min_version = absent 2", "no module or file has that name"),
    ] {
        let setting = start(&scratch, &format!("extension = ess\n{config}\n")).ok("get ess.sealed");
        assert_eq!(setting == "later", config.starts_with("conf_dir"));
        assert_has!(
            run(&mut scratch.board(), "-c board.ini check").failed(),
            problem
        );
    }
    scratch.write("board.ini", "min_version = ess 1\n[led]\nsealed = On\n");
    run(&mut scratch.board(), "-c board.ini check").ok();
}
