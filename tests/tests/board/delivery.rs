//! Nothing that goes to or from an isolated add-on is lost, and nobody else waits for one.

use modreg_tests::*;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

/// `burst N` emits the next N numbers, and gives how many of those emits succeeded.
const METER: &str = r#"static long next;
    MODREG_HANDLER(burst) { long sent = 0;
        for (long n = 0; n < args[0].as.integer; n++) sent += !modreg_publish(context, "meter.reading", modreg_long(next++));
        return modreg_return(context, result, modreg_long(sent)); }
    static const char *name(const modreg_value *text) { return strndup(text->as.text, text->length); }
    MODREG_HANDLER(relay) { return modreg_call_function(context, name(args), args + 1, count - 1, result); }
    MODREG_LISTENER(ignore) { return 0; }
    MODREG_HANDLER(start) { int status = 0;
        for (int n = 0; n < 400 && !status; n++) status = modreg_start_function(context, "ear.bump", 0, 0, 0, ignore, 0, 0);
        return status; }
    static char page[60000];
    MODREG_HANDLER(large) { return modreg_return(context, result, modreg_bytes(page, args[0].as.integer)); }"#;
const METER_ITEMS: &str = r#"X(FUNCTION, burst, burst, "(count:l) -> l", "") X(FUNCTION, start, start, "()", "") \
    X(FUNCTION, relay, relay, "(name:s | a:z, b:z) -> z", "") X(FUNCTION, large, large, "(size:l) -> s", "")"#;

/// `get` counts the events that came in order, the bumps and the outcomes.
const EAR: &str = r#"static long total, last = -1;
    MODREG_LISTENER(hear) { total += event->value.as.integer > last; last = event->value.as.integer; return 0; }
    MODREG_HANDLER(block) { TOUCH("blocked"); AWAIT("free"); return modreg_return(context, result, modreg_long(7)); }
    MODREG_HANDLER(bump) { total++; return 0; }
    MODREG_HANDLER(crash) { CRASH; return 0; }
    static const char *name(const modreg_value *text) { return strndup(text->as.text, text->length); }
    MODREG_HANDLER(relay) { return modreg_call_function(context, name(args), args + 1, count - 1, result); }
    MODREG_LISTENER(came) { if (!total) { TOUCH("blocked"); AWAIT("free"); } total += event->value.length == 4000; return 0; }
    MODREG_HANDLER(gather) { modreg_value size = modreg_long(4000); int status = 0;
        for (int n = 0; n < 200 && !status; n++) status = modreg_start_function(context, "meter.large", &size, 1, 0, came, 0, 0);
        return status; }
    MODREG_HANDLER(check) { return args[0].as.integer > 10 ? modreg_fail(context, 1, "too fast") : 0; }
    MODREG_LISTENER(tick) { TOUCH("blocked"); AWAIT("free"); return modreg_publish(context, "ear.tick", modreg_null()); }
    MODREG_HANDLER(arm) { return modreg_timer(context, 0, 0, tick, 0, 0); }"#;
const EAR_ITEMS: &str = r#"X(SETTING, speed, "int", "runtime", "1", "") X(ON_CHANGE, check) \
    X(FUNCTION, block, block, "() -> l", "") X(FUNCTION, bump, bump, "()", "") X(FUNCTION, crash, crash, "()", "") \
    X(FUNCTION, relay, relay, "(name:s | a:z, b:z) -> z", "") X(FUNCTION, gather, gather, "()", "") \
    X(CLASS, cell, long, "", "") X(METHOD, arm, arm, "()", "")"#;

fn ear() -> Addon<'static> {
    Addon::new("ear")
        .code(EAR)
        .items(EAR_ITEMS)
        .start(r#"modreg_listen(context, "meter.*", hear, 0, 0)"#)
        .gives("total")
}

/// With `ear` isolated, and `meter` in the host's process.
fn board_with(ear: Addon<'_>, scratch: &Scratch, keys: &[&str]) -> Command {
    ear.build(scratch);
    Addon::new("meter")
        .code(METER)
        .items(METER_ITEMS)
        .build(scratch);
    let mut board = scratch.board();
    let granted = ["write=.", "subscribe=meter.*", "call=meter.*"];
    isolate(
        board.args(["-l", "meter"]),
        "ear",
        &[&granted, keys].concat(),
    );
    board
}

fn serve(scratch: &Scratch, keys: &[&str]) -> Server {
    Server::start(&mut board_with(ear(), scratch, keys), "s".into())
}

/// Gives the client whose call keeps the runner busy until the file `free` is there.
fn block(server: &Server, scratch: &Scratch) -> Shell {
    let mut client = server.connect();
    client.send("ear.block\n");
    scratch.await_file("blocked");
    client
}

fn signal(process: &Value, name: &str) {
    let script = format!("kill -s {name} {process}");
    assert!(
        Command::new("sh")
            .args(["-c", &script])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_burst_of_events_waits_in_order_and_past_the_queue_emit_fails() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let _blocked = block(&server, &scratch);
    let mut client = server.connect();
    assert_eq!(client.ok("meter.burst 10000"), 10000);
    let more = client.ok("meter.burst 10000").as_u64().unwrap();
    assert!(more < 10000);
    scratch.write("free", "");
    assert_eq!(client.ok("ear.get"), 10000 + more);
    assert_eq!(client.row("ear")["isolated"]["restarts"], 0);
    assert_has!(
        server.stop().err,
        format!("ear: {} events for it were lost", 10000 - more)
    );
}

#[test]
fn an_inbox_takes_a_burst_and_then_says_how_many_were_lost() {
    let scratch = Scratch::default();
    let code = format!(
        r#"{EAR} static uint64_t inbox;
        MODREG_LISTENER(woken) {{ TOUCH("woken"); return 0; }}
        static long drain(modreg_context *context, int *status) {{
            for (char room[64];; total++) {{
                modreg_result event = {{.buffer = room, .capacity = sizeof room}};
                if ((*status = modreg_calls(context)->fetch(context, inbox, 0, &event)) || event.value.as.integer != total) return total;
            }} }}
        static int status;
        MODREG_HANDLER(last_status) {{ return status; }}"#
    );
    let items = format!(r#"X(FUNCTION, status, last_status, "()", "") {EAR_ITEMS}"#);
    let reader = ear()
        .code(&code)
        .items(&items)
        .start(r#"modreg_calls(context)->inbox(context, "meter.*", 7, &inbox); modreg_calls(context)->expect(context, inbox, woken, 0, true)"#)
        .gives("drain(context, &status)");
    let mut shell = Shell::start(&mut board_with(reader, &scratch, &[]), "");
    assert_eq!(shell.ok("meter.burst 10000"), 10000);
    scratch.await_file("woken");
    shell.ok("ear.relay meter.get");
    assert_eq!(shell.ok("meter.burst 7000"), 7000);
    let heard = shell.ok("ear.get").as_u64().unwrap();
    assert!((10000..17000).contains(&heard), "{heard}");
    assert_has!(
        shell.err("ear.status"),
        format!("{} events on meter.* were lost", 17000 - heard)
    );
    assert_has!(shell.finish().err, "events on meter.* are being lost");
}

#[test]
fn during_a_restarts_delay_events_wait_and_no_value_goes_unchecked() {
    let scratch = Scratch::default();
    let mut shell = Shell::start(&mut board_with(ear(), &scratch, &["restart_delay=2"]), "");
    (0..2).for_each(|_| assert_has!(shell.err("ear.crash"), "SIGSEGV"));
    assert_eq!(shell.ok("meter.burst 300"), 300);
    // On a slow machine the delay may be over, and then the hook itself refuses.
    shell.err("set ear.speed 50");
    wait_for("the restart", || shell.ask("ear.get")["ok"] == true);
    assert_eq!(shell.ok("meter.burst 1"), 1);
    assert_eq!(shell.ok("ear.get"), 301);
    assert_eq!(shell.row("ear")["isolated"]["restarts"], 2);
}

#[test]
fn results_that_come_together_wait_for_a_busy_runner() {
    let scratch = Scratch::default();
    let mut board = board_with(ear(), &scratch, &[]);
    let server = Server::start(&mut board, "s".into());
    let mut client = server.connect();
    client.ok("ear.gather");
    scratch.await_file("blocked");
    client.ok("meter.get");
    scratch.write("free", "");
    wait_for("every outcome", || client.ok("ear.get") == 200);
    assert_eq!(client.row("ear")["isolated"]["restarts"], 0);
}

#[test]
fn every_call_runs_though_nobody_waits_for_it() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let _blocked = block(&server, &scratch);
    let mut client = server.connect();
    client.ok("meter.start");
    let oneway = json!({"method": "modreg.module.ear.Bump", "oneway": true});
    for text in ["ear.bump\n".to_owned(), format!("{oneway}\0")] {
        let mut hasty = UnixStream::connect(&server.socket).unwrap();
        hasty.write_all(text.repeat(1000).as_bytes()).unwrap();
    }
    (0..200).for_each(|_| _ = client.ok("meter.get"));
    scratch.write("free", "");
    wait_for("every call", || client.ok("ear.get") == 2400);
}

#[test]
fn a_plain_call_holds_the_host_once_and_may_still_run() {
    for line in ["meter.relay ear.block", "ear.relay meter.relay ear.block"] {
        let scratch = Scratch::default();
        let server = serve(&scratch, &["hold_timeout=0.3", "call_timeout=0"]);
        let mut held = server.connect();
        let mut other = server.connect();
        held.send(format!("{line}\n"));
        scratch.await_file("blocked");
        assert_has!(
            other.err("meter.relay ear.bump"),
            "did not run",
            "hold_timeout"
        );
        scratch.write("free", "");
        assert_has!(
            held.reply()["error"]["message"],
            "may still run",
            "start the call",
            "raise hold_timeout in [isolate:ear]"
        );
        assert_eq!(other.ok("ear.get"), 0);
        wait_for("a plain call", || {
            other.ask("meter.relay ear.block")["result"] == 7
        });
    }
}

#[test]
fn the_hosts_own_plain_call_outlasts_hold_timeout() {
    let scratch = Scratch::default();
    let mut board = board_with(
        ear().gives("usleep(400000)"),
        &scratch,
        &["hold_timeout=0.05"],
    );
    assert_eq!(run(&mut board, "call ear.get").ok(), "0");
}

#[test]
fn time_spent_stopped_is_no_hang() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &["call_timeout=2"]);
    let runner = server.connect().row("ear")["isolated"]["process"].clone();
    let mut client = block(&server, &scratch);
    signal(&runner, "STOP");
    std::thread::sleep(Duration::from_millis(2500));
    server.child.signal("STOP");
    signal(&runner, "CONT");
    std::thread::sleep(Duration::from_millis(2500));
    server.child.signal("CONT");
    scratch.write("free", "");
    assert_eq!(client.reply()["result"], 7);
}

#[test]
fn what_an_ended_object_emits_late_is_discarded() {
    let scratch = Scratch::default();
    let mut shell = Shell::start(&mut board_with(ear(), &scratch, &[]), "");
    for line in ["watch ear.tick", "new ear.cell", "@1.arm"] {
        shell.ok(line);
    }
    scratch.await_file("blocked");
    shell.ok("drop @1");
    scratch.write("free", "");
    shell.ok("ear.get");
    assert_eq!(shell.earlier_events(), [] as [Value; 0]);
    shell.ok("new ear.cell");
    shell.ok("@2.arm");
    assert_eq!(shell.event()["event"], "ear.tick");
}

#[test]
fn log_limit_covers_failures_and_output() {
    let code = r#"static int ticks;
        MODREG_LISTENER(tick) { return ++ticks > 60 ? 0 : modreg_fail(context, 1, "no sensor"); }"#;
    for is_isolated in [false, true] {
        let scratch = Scratch::default();
        Addon::new("probe")
            .code(code)
            .start("modreg_timer(context, 0, 1000, tick, 0, 0)")
            .gives("ticks")
            .build(&scratch);
        let mut board = scratch.board();
        match is_isolated {
            true => isolate(&mut board, "probe", &[]),
            false => board.args(["-l", "probe"]),
        };
        let mut shell = Shell::start(&mut board, "-d log_limit=10");
        wait_for("the timer", || shell.ok("probe.get").as_u64() > Some(60));
        let log = shell.finish().err;
        assert!(
            (10..=20).contains(&log.matches("no sensor").count()),
            "{log}"
        );
        assert_has!(log, "probe logged past log_limit");
    }
}

#[test]
fn a_change_that_overtakes_another_cuts_no_drain_hook_short() {
    let scratch = Scratch::default();
    let bus = r#"static modreg_reply reply;
        MODREG_LISTENER(look) { return access("go", F_OK) ? modreg_timer(context, 5000, 0, look, 0, 0) : modreg_finish(context, &reply, modreg_null()); }
        MODREG_HANDLER(drain) { TOUCH("draining"); modreg_defer(context, 0, 0, &reply); return look(context, 0); }"#;
    let queue = r#"static modreg_reply reply; static int is_flushed;
        MODREG_LISTENER(flushed) { is_flushed = 1; return modreg_finish(context, &reply, modreg_null()); }
        MODREG_HANDLER(drain) { modreg_defer(context, 0, 0, &reply); return modreg_timer(context, 20000, 0, flushed, 0, 0); }
        MODREG_HANDLER(down) { if (!is_flushed) TOUCH("unflushed"); return 0; }"#;
    Addon::new("bus")
        .code(bus)
        .items("X(DRAIN, drain)")
        .build(&scratch);
    Addon::new("queue")
        .code(queue)
        .start("is_flushed = 0")
        .items(r#"X(REQUIRES, "bus") X(DRAIN, drain) X(HOOK, shutdown, down)"#)
        .build(&scratch);
    let server = Server::start(scratch.board().args(["-l", "queue"]), "s".into());
    // The client that connected first asks second.
    let mut clients = [(); 3].map(|()| server.connect());
    clients
        .iter_mut()
        .for_each(|client| _ = client.ok("bus.get"));
    let [early, late, other] = &mut clients;
    late.send("reload bus\n");
    scratch.await_file("draining");
    early.send("reload queue\n");
    (0..2).for_each(|_| _ = other.ok("bus.get"));
    scratch.write("go", "");
    assert_eq!(
        [early, late].map(|client| client.reply()["ok"].clone()),
        [true, true]
    );
    server.stop().ok();
    assert!(!scratch.0.join("unflushed").exists());
}

#[test]
fn a_hang_that_the_watchdog_ends_is_named_and_struck() {
    for (period, strikes) in [("400000", "cam=1"), ("600000000", "")] {
        let scratch = Scratch::default();
        Addon::new("cam")
            .gives(r#"(TOUCH("hanging"), pause())"#)
            .build(&scratch);
        let mut board = scratch.board();
        board
            .env("WATCHDOG_USEC", period)
            .env("NOTIFY_SOCKET", scratch.path("nobody"));
        let server = Server::start(
            board.args(["-d", "state_dir=state", "-l", "cam"]),
            "s".into(),
        );
        let mut client = server.connect();
        client.ok("list");
        client.send("cam.get\n");
        scratch.await_file("hanging");
        std::thread::sleep(Duration::from_millis(400));
        server.child.signal("ABRT");
        let log = server.child.finish().err;
        assert_eq!(
            log.contains("cam hung until the watchdog fired in cam.get"),
            !strikes.is_empty(),
            "{log}"
        );
        assert_eq!(scratch.strikes(), strikes);
    }
}
