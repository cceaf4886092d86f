//! Calls that finish later, over the socket and in the shell.

use modreg_tests::*;

/// `hold` finishes when `free` is called, so that no test depends on how long anything takes.
const GATE: &str = r#"static modreg_reply replies[300]; static int held, cancels, ticks;
    MODREG_LISTENER(gone) { cancels++; return 0; }
    MODREG_LISTENER(tick) { ticks++; return 0; }
    MODREG_LISTENER(told) { return modreg_publish(context, "told", event->value); }
    MODREG_HANDLER(hold) { int status = modreg_defer(context, 0, gone, &replies[held]); held += !status; return status; }
    MODREG_HANDLER(release) { for (int at = 0; at < held; at++) modreg_finish(context, &replies[at], modreg_long(at)); held = 0; return 0; }
    MODREG_HANDLER(state) { modreg_item all[] = {{modreg_null(), modreg_long(held)}, {modreg_null(), modreg_long(cancels)}};
        return modreg_return(context, result, modreg_array(all, 2)); }
    MODREG_HANDLER(fill) { char name[64] = ""; memcpy(name, args[0].as.text, args[0].length); modreg_value millis = modreg_long(600000);
        for (int at = 0; at < args[1].as.integer; at++) {
            int status = modreg_start_function(context, name, &millis, 1, 0, told, 0, 0); if (status) return status; }
        return 0; }
    MODREG_HANDLER(cheat) { modreg_reply reply; return modreg_defer(context, 0, 0, &reply); }
    MODREG_HANDLER(lie) { modreg_reply reply; modreg_defer(context, 0, 0, &reply); return modreg_finish(context, &reply, modreg_text("x")); }
    MODREG_HANDLER(early) { return modreg_return(context, result, modreg_text("at once")); }"#;
const ITEMS: &str = r#"X(DEFERRED, hold, hold, "() -> l", "") X(FUNCTION, free, release, "()", "") \
    X(FUNCTION, state, state, "() -> a", "") X(FUNCTION, fill, fill, "(name:s, count:l)", "") X(FUNCTION, cheat, cheat, "()", "") \
    X(DEFERRED, lie, lie, "() -> l", "") X(DEFERRED, early, early, "() -> s", "") X(SETTING, mood, "int", "", "0", "")"#;

fn board(scratch: &Scratch, config: &str) -> std::process::Command {
    Addon::new("gate")
        .code(GATE)
        .items(ITEMS)
        .gives("ticks")
        .start("modreg_timer(context, 0, 5000, tick, 0, 0)")
        .build(scratch);
    for name in ["delay", "nap", "counter"] {
        scratch.copy(addon(name), &format!("{name}.so"));
    }
    scratch.write(
        "a.ini",
        format!(
            "extension = gate\nextension = delay\nextension = nap\nextension = counter\n{config}"
        ),
    );
    let mut board = scratch.board();
    board.args(["-c", "a.ini"]);
    board
}

fn serve(scratch: &Scratch, config: &str) -> Server {
    Server::start(&mut board(scratch, config), "s".into())
}

fn holding(server: &Server, watcher: &mut Shell) -> Shell {
    let (mut client, before) = (
        server.connect(),
        watcher.ok("gate.state")[0].as_i64().unwrap(),
    );
    client.send("gate.hold\n");
    wait_for("the call", || watcher.ok("gate.state")[0] == before + 1);
    client
}

/// Sends a change, and returns once that is waiting.
fn changing(server: &Server, watcher: &mut Shell, command: &str) -> Shell {
    let mut client = server.connect();
    client.send(format!("{command}\n"));
    wait_for("the wind-down", || {
        watcher.ask("gate.early")["error"]["kind"] == "Busy"
    });
    client
}

#[test]
fn forty_waiting_clients_hold_up_neither_another_nor_a_timer() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "");
    let mut other = server.connect();
    let idle = other.usage()["listeners"]["used"].as_i64().unwrap();
    let mut waiting: Vec<_> = (0..40).map(|_| server.connect()).collect();
    for (client, name) in waiting.iter_mut().zip(["delay", "nap"].iter().cycle()) {
        client.send(format!("{name}.wait 2000\n"));
    }
    // One group, so that the sum is known to have come while all forty were pending.
    wait_for("the sum", || {
        other.send("begin\ncounter.add 2 40\ninfo\nend\n");
        let [_, sum, info, _] = [(); 4].map(|()| other.reply());
        sum["result"] == 42 && info["result"]["usage"]["listeners"]["used"] == idle + 40
    });
    let ticks = other.ok("gate.get").as_i64().unwrap();
    waiting
        .iter_mut()
        .for_each(|client| assert_eq!(client.reply()["result"], 2000));
    assert!(other.ok("gate.get").as_i64().unwrap() > ticks + 1);
}

#[test]
fn a_clients_replies_keep_their_order_and_its_call_is_cancelled_when_it_goes() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "");
    let mut client = server.connect();
    client.send("nap.wait 50\ncounter.bump\ndelay.wait 1\ngate.early\ngate.lie\ngate.cheat\n");
    assert_eq!(
        json!([(); 4].map(|()| client.reply()["result"].clone())),
        json!([50, 1, 1, "at once"])
    );
    assert_has!(
        client.reply(),
        "gate.lie returned text, but declares an integer"
    );
    assert_has!(client.reply(), "only a handler that is declared deferred");
    let mut vanishing = holding(&server, &mut client);
    vanishing.send("counter.bump\n");
    drop(vanishing);
    wait_for("the cancellation", || client.ok("gate.state")[1] == 1);
    client.ok("gate.free");
    wait_for("its last line", || client.ok("counter.bump") != 2);
    assert_eq!(
        run(
            &mut bare_board(),
            &format!("--socket {} nap.wait 20", server.socket)
        )
        .ok(),
        "20"
    );
}

#[test]
fn each_module_holds_256_pending_calls_and_one_more_is_refused() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "stop_timeout = 0");
    let mut client = server.connect();
    let before = client.usage();
    for name in ["delay", "nap"] {
        client.ok(&format!("gate.fill {name}.wait 256"));
        assert_has!(
            client.err(&format!("{name}.wait 1")),
            "256 calls of its module are pending"
        );
    }
    assert_eq!(client.ok("gate.early"), "at once");
    client.ok("watch told");
    client.ok("reload delay");
    client.ok("reload nap");
    (0..512).for_each(|_| assert_has!(client.event(), "its module or object stopped first"));
    assert_eq!(client.usage()["arena"], before["arena"]);
}

#[test]
fn a_change_waits_for_pending_calls_while_others_are_answered() {
    for command in ["unload gate", "reload gate", "reconfigure"] {
        let scratch = Scratch::default();
        let server = serve(&scratch, "");
        let mut other = server.connect();
        let mut caller = holding(&server, &mut other);
        scratch.write("a.ini", scratch.read("a.ini") + "gate.mood = 1\n");
        let mut changer = changing(&server, &mut other, command);
        changer.send("counter.bump\n");
        assert_eq!(other.ok("nap.wait 30"), 30);
        other.ok("reload counter");
        assert_eq!(other.ok("counter.bump"), 1);
        other.ok("gate.free");
        assert_eq!(caller.reply(), json!({"ok": true, "result": 0}));
        assert_eq!(changer.reply(), json!({"ok": true}));
        assert_eq!(changer.reply()["result"], 2);
        assert_eq!(other.ask("gate.early")["ok"], command != "unload gate");
    }
}

#[test]
fn a_change_whose_client_goes_still_happens_and_cancels_after_stop_timeout() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "stop_timeout = 0.2");
    let mut other = server.connect();
    let mut caller = holding(&server, &mut other);
    server.connect().send("unload gate\n");
    assert_eq!(caller.reply()["error"]["kind"], "Cancelled");
    wait_for("the unload", || other.row("gate").is_null());
    assert_has!(
        server.stop().err,
        "gate did not finish in time: cancelled gate.hold"
    );
}

#[test]
fn a_group_cannot_wait_over_the_socket_and_can_in_the_shell() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "");
    let mut client = server.connect();
    let mut caller = holding(&server, &mut client);
    client.send("begin\nnap.wait 1\nunload gate\nend\n");
    let [_, call, change, end] = [(); 4].map(|()| client.reply());
    assert_has!(call, "nap.wait is deferred", "outside begin and end");
    assert_has!(change, "must wait for pending work");
    assert_eq!(
        (&end["ok"], client.ok("gate.early")),
        (&json!(true), json!("at once"))
    );
    client.ok("gate.free");
    assert_eq!(caller.reply()["ok"], true);

    let mut shell = Child::spawn(board(&scratch, "stop_timeout = 0.1").arg("shell"));
    shell.send(
        "begin\ndelay.wait 60\nend\ngate.get\ngate.fill nap.wait 1\nunload nap\ncounter.bump",
    );
    let output = shell.finish();
    let lines: Vec<i64> = output
        .ok()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(matches!(lines[..], [60, (2..), 1]), "{lines:?}");
    assert_eq!(run(&mut board(&scratch, ""), "call nap.wait 5").ok(), "5");
}

#[test]
fn sigterm_waits_for_pending_calls_and_a_second_one_does_not() {
    for is_pressed in [false, true] {
        let scratch = Scratch::default();
        let server = serve(&scratch, "stop_timeout = 600");
        let mut other = server.connect();
        let mut caller = holding(&server, &mut other);
        server.child.signal("TERM");
        wait_for("the wind-down", || other.ask("gate.early")["ok"] == false);
        if is_pressed {
            std::thread::sleep(std::time::Duration::from_millis(50));
            server.child.signal("TERM");
        } else {
            other.ok("gate.free");
        }
        assert_eq!(caller.reply()["ok"], !is_pressed);
        assert_eq!(
            server.child.finish().err.contains("cancelled gate.hold"),
            is_pressed
        );
    }
}

#[test]
fn a_drain_hook_runs_before_each_orderly_stop() {
    let scratch = Scratch::default();
    let code = r#"static modreg_reply reply;
        MODREG_LISTENER(sent) { modreg_log(context, 3, "goodbye"); return modreg_finish(context, &reply, modreg_null()); }
        MODREG_HANDLER(drain) { modreg_defer(context, 0, 0, &reply); return modreg_timer(context, 20000, 0, sent, 0, 0); }
        MODREG_HANDLER(down) { modreg_log(context, 3, "down"); return 0; }"#;
    Addon::new("mq")
        .code(code)
        .items("X(DRAIN, drain) X(HOOK, shutdown, down)")
        .build(&scratch);
    let once = ["mq: goodbye", "mq: down"];
    assert_eq!(run(&mut scratch.board(), "-l mq call mq.get").log(), once);
    let mut shell = Shell::start(&mut scratch.board(), "-l mq");
    ["reload mq", "unload mq", "load mq"]
        .iter()
        .for_each(|line| _ = shell.ok(line));
    assert_eq!(shell.finish().log(), once.repeat(3));
}

#[test]
fn info_and_inspect_say_what_is_deferred() {
    let mut shell = Shell::start(&mut modreg_tests::board(), "-l nap -l counter");
    assert_eq!(shell.ok("info nap")["functions"][0]["deferred"], true);
    assert_eq!(shell.ok("info counter")["functions"][0]["deferred"], false);
    assert_has!(
        run(tool().arg("inspect").arg(addon("delay")), "").ok(),
        "wait(millis:l) -> l (deferred)"
    );
    let scratch = Scratch::default();
    let [old, new] = [("old/a", "FUNCTION"), ("new/a", "DEFERRED")].map(|(path, kind)| {
        Addon::new(path)
            .items(&format!(r#"X({kind}, f, up, "()", "")"#))
            .build(&scratch)
    });
    assert_has!(
        run(tool().args(["inspect", &new, "--against", &old]), "").out,
        "a.f is now deferred",
        "needs a host with deferred calls"
    );
}

#[test]
fn replies_from_threads_race_without_a_lost_outcome_a_leak_or_a_malloc() {
    let race = Race::default();
    let mut board = bare_board();
    race.scratch.count_allocations(&mut board);
    let server = Server::start(board.args(["-c", &race.config]), race.socket.clone());
    let allocations = server.connect().ok("mallocs.count");
    race.run(1, 200, false);
    assert_eq!(server.connect().ok("mallocs.count"), allocations);
    let race = Race::default();
    let server = Server::start(bare_board().args(["-c", &race.config]), race.socket.clone());
    (2..4).for_each(|seed| race.run(seed, 200, true));
    server.stop().ok();
}
