//! What an operator can ask a running board: `help`, `stats`, `metrics`, `log`, and `info` at any size.

use modreg_tests::*;

/// An add-on that calls others, and logs at each level.
fn build_busy(scratch: &Scratch) {
    let code = r#"
        static int32_t ignore(modreg_context *context, const modreg_event *event) { return 0; }
        MODREG_HANDLER(relay) {
            modreg_value text = modreg_text("x");
            char room[64];
            modreg_result out = { .buffer = (void *)room, .capacity = sizeof room };
            modreg_call_function(context, "crc.crc32", &text, 1, &out);
            modreg_call_function(context, "crc.crc32", NULL, 0, &out);
            modreg_call_function(context, "loud.encode", &text, 1, &out);
            for (int millis = -1; millis < 30; millis += 21) {
                modreg_value wait = modreg_long(millis);
                modreg_start_function(context, "delay.wait", &wait, 1, 0, ignore, NULL, NULL);
            }
            modreg_start_function(context, "delay.wait", NULL, 0, 0, ignore, NULL, NULL);
            return 0;
        }
        MODREG_HANDLER(talk) {
            modreg_log(context, MODREG_LOG_WARNING, "hot\tand\nrising");
            modreg_log(context, MODREG_LOG_INFO, "news");
            modreg_log(context, MODREG_LOG_DEBUG, "detail");
            return 0;
        }
        MODREG_HANDLER(flood) {
            char line[3000];
            for (int at = 0; at < 900; at++) {
                snprintf(line, sizeof line, "%d %0*d", at, at == 899 ? 2900 : 200, 0);
                modreg_log(context, MODREG_LOG_INFO, line);
            }
            return 0;
        }"#;
    let items = r#"X(FUNCTION, relay, relay, "()", "") X(FUNCTION, talk, talk, "()", "") X(FUNCTION, flood, flood, "()", "")"#;
    Addon::new("busy").code(code).items(items).build(scratch);
    scratch.copy(addon("delay"), "delay.so");
}

/// The board with that add-on, in its own process or not.
fn busy_board(scratch: &Scratch, is_isolated: bool) -> std::process::Command {
    let mut board = scratch.board();
    board.args(["-l", "delay", "-d", ":loud=codec.hex"]);
    match is_isolated {
        true => isolate(
            &mut board,
            "busy",
            &["call=crc.*", "call=delay.*", "call=loud.*"],
        ),
        false => board.args(["-l", "busy"]),
    };
    board
}

fn function(shell: &mut Shell, name: &str) -> Value {
    let stats = shell.ok("stats");
    let mut rows = stats["functions"].as_array().unwrap().iter();
    rows.find(|row| row["name"] == name)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn stats_and_metrics_count_the_calls_between_modules() {
    let scratch = Scratch::default();
    build_busy(&scratch);
    for is_isolated in [false, true] {
        let mut shell = Shell::start(&mut busy_board(&scratch, is_isolated), "");
        shell.ok("crc.crc32 1");
        shell.ok("busy.relay");
        wait_for("the started call", || {
            function(&mut shell, "delay.wait")["longest_us"].as_u64() >= Some(20_000)
        });
        for (name, counts) in [
            ("busy.relay", [1, 0, 0]),
            ("crc.crc32", [3, 1, 2]),
            ("loud.encode", [1, 0, 1]),
            ("delay.wait", [3, 2, 3]),
        ] {
            let row = function(&mut shell, name);
            assert_eq!(
                json!([row["calls"], row["failures"], row["from_modules"]]),
                json!(counts),
                "{name}"
            );
        }
        shell.ok("reload busy");
        assert_has!(
            shell.ok("metrics").as_str().unwrap(),
            "\nmodreg_calls_total{function=\"crc.crc32\"} 3\n",
            "\nmodreg_call_failures_total{function=\"delay.wait\"} 2\n",
            "\nmodreg_module_restarts_total{module=\"busy\"} 1\n",
            "\nmodreg_module_up{module=\"busy\"} 1\n",
            "\nmodreg_instance_up{name=\"loud\"} 1\n"
        );
    }
}

#[test]
fn metrics_tell_of_health_and_of_each_lost_event() {
    let scratch = Scratch::default();
    let code = r#"MODREG_HANDLER(check) { return access("ill", F_OK) ? 0 : 1; }
        MODREG_HANDLER(burst) {
            static char text[4000];
            memset(text, 'x', sizeof text - 1);
            int lost = 0;
            for (int at = 0; at < args[0].as.integer; at++) lost += modreg_publish(context, "tap.drop", modreg_text(text)) != 0;
            return modreg_return(context, result, modreg_long(lost));
        }"#;
    Addon::new("tap")
        .code(code)
        .items(r#"X(HOOK, health, check) X(FUNCTION, burst, burst, "(count:l) -> l", "")"#)
        .build(&scratch);
    let hear = "static int32_t hear(modreg_context *context, const modreg_event *event) { AWAIT(\"go\"); return 0; }";
    Addon::new("slow")
        .code(hear)
        .start(r#"modreg_listen(context, "tap.*", hear, NULL, NULL)"#)
        .build(&scratch);
    let mut board = scratch.board();
    isolate(
        board.args(["-l", "tap"]),
        "slow",
        &["subscribe=tap.*", "read=."],
    );
    let server = Server::start(&mut board, scratch.path("s"));
    let mut owner = server.connect();
    let mut watcher = server.connect();
    watcher.ok("watch tap.*");
    let healthy = |answer| format!("\nmodreg_module_healthy{{module=\"tap\"}} {answer}\n");
    assert_has!(owner.ok("metrics").as_str().unwrap(), healthy(1));

    let lost = owner.ok("tap.burst 2500");
    scratch.write("go", "");
    scratch.write("ill", "");
    let dropped = std::iter::repeat_with(|| watcher.event()["dropped"].as_u64())
        .flatten()
        .next()
        .unwrap();
    assert!(lost.as_u64() > Some(0));
    assert_eq!(owner.ok("stats slow")["modules"][0]["lost_events"], lost);
    assert_eq!(owner.ok("stats")["lost_events"], dropped);
    let reply = Varlink::connect(&server.socket).ok("modreg.board.Metrics", json!({}));
    assert_has!(
        reply.as_str().unwrap(),
        healthy(0),
        format!("\nmodreg_module_lost_events_total{{module=\"slow\"}} {lost}\n"),
        format!("\nmodreg_client_lost_events_total {dropped}\n")
    );
}

#[test]
fn the_events_that_a_full_inbox_loses_are_counted() {
    let scratch = Scratch::default();
    let start = r#"uint64_t id; modreg_calls(context)->inbox(context, "tap", 3, &id)"#;
    Addon::new("deaf").start(start).build(&scratch);
    let burst = r#"({ static char text[4000]; memset(text, 'x', 3999); for (int at = 0; at < 600; at++) modreg_publish(context, "tap", modreg_text(text)); 0; })"#;
    Addon::new("tap").gives(burst).build(&scratch);
    for board in [
        scratch.board().args(["-l", "deaf"]),
        isolate(&mut scratch.board(), "deaf", &["subscribe=tap"]),
    ] {
        let mut shell = Shell::start(board, "-l tap");
        let lost = |shell: &mut Shell| {
            // An isolated add-on answers after it has heard the events before.
            shell.ok("tap.get");
            shell.ok("deaf.get");
            shell.ok("stats deaf")["modules"][0]["lost_events"]
                .as_u64()
                .unwrap()
        };
        let first = lost(&mut shell);
        assert!((1..600).contains(&first), "{first}");
        assert_eq!(lost(&mut shell), first + 600);
    }
}

#[test]
fn metrics_tell_which_release_runs_and_which_was_taken_back() {
    let scratch = Scratch::default();
    for (path, version) in [("two/fan", "2"), ("three/fan", "3")] {
        Addon {
            version,
            ..Addon::new(path)
        }
        .build(&scratch);
    }
    let mut shell = Shell::start(&mut scratch.board(), "-d install_dir=installed");
    for line in [
        "install two/fan.so",
        "commit fan",
        "install three/fan.so",
        "rollback fan",
    ] {
        shell.ok(line);
    }
    let text = shell.ok("metrics");
    let samples = text
        .as_str()
        .unwrap()
        .lines()
        .filter_map(|line| line.strip_prefix("modreg_release_"));
    assert_eq!(
        Vec::from_iter(samples),
        [
            r#"info{release="fan",version="2",state="committed"} 1"#,
            r#"last_install_info{release="fan",version="3",state="reverted"} 1"#,
            "journal_readable 1"
        ]
    );
}

fn messages(lines: &Value) -> Vec<&str> {
    let lines = lines.as_array().unwrap().iter();
    lines
        .map(|line| line["message"].as_str().unwrap())
        .collect()
}

#[test]
fn a_modules_level_changes_while_it_runs_wherever_its_lines_go() {
    const WARNING: &str = r"hot\tand\nrising";
    let scratch = Scratch::default();
    build_busy(&scratch);
    for (is_isolated, has_logger) in [(false, false), (true, true)] {
        let mut board = busy_board(&scratch, is_isolated);
        if has_logger {
            board.args(["-d", "logger=log.file", "-d", "logger.path=file.log"]);
        }
        let server = Server::start(&mut board, scratch.path("s"));
        let mut lines = server.connect();
        let mut varlink = Varlink::connect(&server.socket);
        lines.ok("busy.talk");
        lines.ok("log_level BUSY debug");
        lines.ok("reload busy");
        lines.ok("busy.talk");
        varlink.ok(
            "modreg.board.LogLevel",
            json!({"name": "busy", "level": "warning"}),
        );
        lines.ok("busy.talk");
        assert_eq!(lines.ok("stats busy")["modules"][0]["log_level"], "warning");
        lines.ok("log_level busy default");
        lines.ok("busy.talk");
        let expected = [
            WARNING, "news", WARNING, "news", "detail", WARNING, WARNING, "news",
        ];
        let recent = lines.ok("log busy");
        assert_eq!(messages(&recent), expected);
        assert_eq!(recent[4]["level"], "debug");
        assert_eq!(
            varlink.ok("modreg.board.Log", json!({"name": "busy"})),
            recent
        );
        assert_has!(lines.ok("log"), "log_level busy: done");
        let text = run(
            &mut bare_board(),
            &format!("--socket {} log busy", server.socket),
        );
        assert!(text.ok().ends_with("] info: busy: news"), "{}", text.out);

        assert_has!(
            lines.err("log_level busy loud"),
            "error, warning, info, debug or default"
        );
        assert_has!(lines.err("log_level bsy debug"), "did you mean busy?");
        assert_has!(lines.err("log loud"), "instance of codec.hex");
        assert_has!(lines.err("log_level modreg error"), "who changes what");
        let written = server.stop().err + &scratch.read("file.log");
        let written = written
            .lines()
            .filter_map(|line| Some(line.split_once(": busy: ")?.1));
        assert_eq!(Vec::from_iter(written), expected);
    }
}

#[test]
fn the_log_keeps_the_last_lines_whole_and_outlasts_their_module() {
    let scratch = Scratch::default();
    build_busy(&scratch);
    let mut shell = Shell::start(&mut busy_board(&scratch, false), "");
    shell.ok("busy.flood");
    shell.ok("unload busy");
    let recent = shell.ok("log busy");
    let recent = messages(&recent);
    let (last, others) = recent.split_last().unwrap();
    assert!(last.starts_with("899 000") && last.ends_with("0...") && others.len() > 200);
    for (number, line) in (899 - others.len()..).zip(others) {
        assert_eq!(*line, format!("{number} {:0200}", 0));
    }
}

#[test]
fn help_gives_signatures_and_descriptions() {
    let scratch = Scratch::default();
    let items = r#"X(FUNCTION, turn, get, "(rpm:l) -> l", "Sets the speed.") X(SETTING, most, "int(1, 9)", "", "1", "The limit.")"#;
    Addon::new("fan").items(items).build(&scratch);
    let mut shell = Shell::start(&mut scratch.board(), "-l fan -d :loud=codec.hex");
    let turn = "fan.turn(rpm:l) -> l\n    Sets the speed.";
    assert_eq!(shell.ok("help fan.turn"), turn);
    assert_eq!(shell.ok("help fan"), format!("fan.get() -> l\n{turn}"));
    assert_eq!(
        shell.ok("help fan.most"),
        "fan.most: an integer from 1 to 9\n    The limit."
    );
    assert_has!(shell.ok("help reload"), "reload NAME");
    shell.ok("new codec.hex");
    for target in ["loud", "@1", "codec.hex"] {
        assert_has!(
            shell.ok(&format!("help {target}.encode")),
            format!("{target}.encode(")
        );
    }
    assert_has!(shell.err("help fan.trun"), "did you mean turn?");
    assert_has!(shell.err("help relaod"), "did you mean reload?");
    assert_has!(shell.err("help absent.f"), "absent");
}

#[test]
fn info_and_list_work_with_thousands_of_settings() {
    let scratch = Scratch::default();
    let mut source = String::from("#include \"modreg.h\"\n#define ITEMS(X) ");
    source
        .extend((0..100).map(|at| format!(r#"X(SETTING, key_{at}, "int", "runtime", "1", "") "#)));
    source += "\nMODREG_MODULE(m00, \"1\", \"\", ITEMS);\n";
    let mut config = String::new();
    for name in (0..26).map(|at| format!("m{at:02}")) {
        scratch.library(
            &format!("{name}.so"),
            &source.replace("m00", &name),
            &["-O0"],
        );
        config += &format!("extension = {name}\n[{name}]\n");
        config.extend((0..100).map(|at| format!("key_{at} = {at}\n")));
    }
    scratch.write("b.ini", config);
    let server = Server::start(scratch.board().args(["-c", "b.ini"]), scratch.path("s"));
    let mut lines = server.connect();
    lines.ok("reconfigure");
    let info = lines.ok("info");
    let modules = info["modules"].as_array().unwrap();
    let last = modules
        .iter()
        .find(|module| module["name"] == "m25")
        .unwrap();
    assert_eq!(last["settings"][99]["value"], 99);
    assert_eq!(lines.ok("list")["modules"].as_array().unwrap().len(), 32);
    let over_varlink = Varlink::connect(&server.socket).ok("modreg.board.Info", json!({}));
    assert_eq!(over_varlink["modules"], info["modules"]);
    let text = run(
        &mut bare_board(),
        &format!("--socket {} info", server.socket),
    );
    assert_eq!(text.ok().matches("- name: key_").count(), 2600);
}

#[test]
fn the_manual_lists_each_metric_with_its_help() {
    let page = std::fs::read_to_string(root().join("docs/board.md")).unwrap();
    let rows = page.lines().skip_while(|line| *line != "### Metrics");
    let rows = rows
        .skip_while(|line| !line.starts_with("| `"))
        .take_while(|line| line.starts_with('|'));
    let listed = rows.map(|row| {
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().trim_matches('`')));
        format!("# HELP modreg_{} {}", cells[1], cells[3])
    });
    let text = Shell::start(&mut board(), "").ok("metrics");
    let given = text
        .as_str()
        .unwrap()
        .lines()
        .filter(|line| line.starts_with("# HELP"));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(given));
}

#[test]
fn the_manual_lists_each_command_and_option_as_the_board_does() {
    let page = std::fs::read_to_string(root().join("docs/board.md")).unwrap();
    let rows = page.lines().skip_while(|line| *line != "## The shell");
    let rows = rows
        .skip_while(|line| !line.starts_with("| `"))
        .take_while(|line| line.starts_with('|'));
    // The last cell has a link.
    let listed = rows.map(|row| row.trim_end_matches('|').rsplit_once('|').unwrap().0);
    let help = Shell::start(&mut board(), "").ok("help");
    let lines = help
        .as_str()
        .unwrap()
        .lines()
        .zip(modreg_service::verbs::VERBS);
    let given = lines.map(|(line, verb)| {
        format!(
            "| `{}` | {} ",
            verb.usage,
            line.strip_prefix(verb.usage).unwrap().trim()
        )
    });
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(given));
    let usage = run(&mut bare_board(), "--help").out;
    let options = Vec::from_iter(usage.lines().filter(|line| line.starts_with("  -")));
    assert!(options.len() > 8, "{usage}");
    for option in options {
        let name = option.trim().split([' ', ',']).next().unwrap();
        assert!(
            [' ', '`']
                .iter()
                .any(|end| page.contains(&format!("`{name}{end}"))),
            "{name}"
        );
    }
}
