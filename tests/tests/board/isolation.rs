//! Isolated add-ons: what is the same, and what happens when one fails. The scenario suite has the rest.

use modreg_tests::*;
use std::process::Command;

const VENDOR: &str = r#"#include <sys/socket.h>
    static int channel(void) { for (int fd = 3; ; fd++) { int type; socklen_t size = sizeof type;
        if (!getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) && type == SOCK_SEQPACKET) return fd; } }
    MODREG_HANDLER(crash) { CRASH; return 0; }
    MODREG_HANDLER(quit) { exit(3); }
    MODREG_HANDLER(hang) { for (;;) pause(); }
    MODREG_HANDLER(block) { TOUCH("blocked"); AWAIT("free"); return modreg_return(context, result, modreg_long(7)); }
    MODREG_HANDLER(lie) { return modreg_return(context, result, modreg_double(1)); }
    MODREG_HANDLER(babble) { send(channel(), args[0].as.text, args[0].length, 0); for (;;) pause(); }
    MODREG_HANDLER(flood) { char finish[20] = {0, 0, 3, 1}; for (;;) send(channel(), finish, sizeof finish, 0); }
    MODREG_LISTENER(tick) { return 0; }
    MODREG_HANDLER(hog) { int status; while (!(status = modreg_timer(context, 1000000000, 0, tick, 0, 0))); return status; }
    static const char *name(const modreg_value *text) { return strndup(text->as.text, text->length); }
    MODREG_HANDLER(relay) { return modreg_call_function(context, name(args), args + 1, count - 1, result); }
    MODREG_HANDLER(listen_to) { return modreg_listen(context, name(args), tick, 0, 0); }
    MODREG_HANDLER(shout) { return modreg_publish(context, name(args), modreg_null()); }
    MODREG_HANDLER(poke) { return modreg_call_object(context, args[0].as.handle, "get", 0, 0, result); }
    MODREG_HANDLER(bits) { return modreg_return(context, result, modreg_long(args[0].as.handle)); }
    MODREG_HANDLER(build) { *(long *)context->object->state = context->object->settings[0].as.integer; return access("unplugged", F_OK) ? 0 : 5; }
    MODREG_HANDLER(next) { return modreg_return(context, result, modreg_long(++*(long *)context->object->state)); }"#;
const ITEMS: &str = r#"X(SETTING, level, "int", "runtime", "1", "") X(FUNCTION, crash, crash, "()", "") X(FUNCTION, quit, quit, "()", "") \
    X(FUNCTION, hang, hang, "()", "") X(FUNCTION, block, block, "() -> l", "") X(FUNCTION, lie, lie, "() -> l", "") \
    X(FUNCTION, babble, babble, "(bytes:s)", "") X(FUNCTION, flood, flood, "()", "") X(FUNCTION, hog, hog, "()", "") \
    X(FUNCTION, relay, relay, "(name:s | a:z, b:z, c:z) -> z", "") X(FUNCTION, listen, listen_to, "(topic:s)", "") \
    X(FUNCTION, shout, shout, "(topic:s)", "") X(FUNCTION, poke, poke, "(object:o) -> l", "") X(FUNCTION, forge, poke, "(bits:l) -> l", "") \
    X(FUNCTION, bits, bits, "(object:o) -> l", "") X(CLASS, port, long, "", "") X(HOOK, constructor, build) \
    X(CLASS_SETTING, base, "int", "", "0", "") X(METHOD, get, next, "() -> l", "")"#;

fn vendor(path: &str) -> Addon<'_> {
    Addon::new(path)
        .code(VENDOR)
        .items(ITEMS)
        .gives("context->settings[0].as.integer")
}

/// With `vendor` isolated, and free to use the test's folder.
fn board(scratch: &Scratch, keys: &[&str]) -> Command {
    vendor("vendor").build(scratch);
    let mut board = scratch.board();
    isolate(
        &mut board,
        "vendor",
        &[&["write=.", "restart_delay=0"], keys].concat(),
    );
    board
}

fn process(shell: &mut Shell, name: &str) -> u64 {
    shell.row(name)["isolated"]["process"].as_u64().unwrap()
}

fn exists(process: u64) -> bool {
    std::path::Path::new(&format!("/proc/{process}")).exists()
}

#[test]
fn each_way_to_die_is_named_and_the_next_call_has_the_settings_and_instances() {
    let scratch = Scratch::default();
    scratch.write("a.ini", "[vendor.port:left]\nbase = 10\n");
    let mut shell = Shell::start(
        &mut board(&scratch, &["call_timeout=3", "restarts=9"]),
        "-c a.ini",
    );
    shell.ok("set vendor.level 4");
    shell.ok("watch modreg.runner");
    for (at, (call, cause)) in [
        (
            "crash",
            "vendor.crash: its process crashed with SIGSEGV in crash",
        ),
        (
            "quit",
            "vendor.quit: its process exited with status 3 in quit",
        ),
        (
            "hang",
            "vendor.hang: its process hung past call_timeout in hang",
        ),
        ("babble nonsense", "sent a message that makes no sense"),
        ("babble ''", "closed its channel"),
        ("flood", "stopped reading"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            (shell.ok("left.get"), shell.ok("vendor.get")),
            (json!(11), json!(4))
        );
        let (old, object) = (process(&mut shell, "vendor"), shell.ok("new vendor.port"));
        assert_has!(shell.err(&format!("vendor.{call}")), cause);
        assert_has!(
            shell.err(&format!("{}.get", object.as_str().unwrap())),
            "has ended"
        );
        assert_eq!(
            [shell.event(), shell.event()].map(|event| event["value"]["state"].clone()),
            ["failed", "restarted"]
        );
        assert!(!exists(old) && shell.row("vendor")["isolated"]["restarts"] == at + 1);
    }
    assert_has!(
        shell.err("vendor.lie"),
        "returned a double, but declares an integer"
    );
    assert_eq!(shell.usage()["objects"]["used"], 1);
}

#[test]
fn a_replayed_hook_reaches_only_the_instances_that_are_built_again() {
    let scratch = Scratch::default();
    let mut cargo = target().cargo("build", "std,panic_abort").unwrap();
    cargo.args([
        "--quiet",
        "--profile=fixture",
        "--package=modreg-fixtures",
        "--example=boxed",
    ]);
    xtask::run(&mut cargo).unwrap();
    scratch.copy(
        target().output("fixture").join("examples/libboxed.so"),
        "boxed.so",
    );
    scratch.write("a.ini", "[boxed.jar:left]\n[boxed.jar:right]\n");
    let mut shell = Shell::start(
        isolate(&mut scratch.board(), "boxed", &["write=."]),
        "-c a.ini",
    );
    // Each hook sums the instances that it can reach, and each instance holds 7.
    let seen =
        |shell: &mut Shell| ["boxed.seen", "left.seen", "right.seen"].map(|line| shell.ok(line));
    assert_eq!(seen(&mut shell), [0, 0, 7]);
    assert_eq!(shell.ok("boxed.remember"), true);
    assert_has!(shell.err("boxed.crash"), "SIGABRT in crash");
    assert_eq!(seen(&mut shell), [0, 0, 7]);
    assert_eq!(shell.row("boxed")["isolated"]["restarts"], 1);
}

#[test]
fn an_instance_that_cannot_be_built_again_fails_alone() {
    let scratch = Scratch::default();
    scratch.write("a.ini", "[vendor.port:left]\n");
    let mut shell = Shell::start(&mut board(&scratch, &[]), "-c a.ini");
    scratch.write("unplugged", "");
    shell.err("vendor.crash");
    assert_eq!(shell.ok("vendor.get"), 1);
    assert_has!(
        shell.row("left")["reason"],
        "left: vendor: constructor: failed with code 5"
    );
    std::fs::remove_file(scratch.path("unplugged")).unwrap();
    shell.ok("start left");
    assert_eq!(shell.ok("left.get"), 1);
}

#[test]
fn one_that_keeps_failing_waits_longer_and_is_then_quarantined_or_replaced() {
    let scratch = Scratch::default();
    scratch.module("user.so", "1", r#"X(REQUIRES, "vendor")"#, "");
    let mut shell = Shell::start(&mut board(&scratch, &["restart_delay=600"]), "");
    (0..2).for_each(|_| assert_has!(shell.err("vendor.crash"), "SIGSEGV"));
    assert_has!(shell.err("vendor.get"), "waits for a restart", "SIGSEGV");
    shell.ok("reload vendor");
    assert_eq!(shell.ok("vendor.get"), 1);

    let start = |args| Shell::start(&mut board(&scratch, &["restarts=2"]), args);
    let mut shell = start("-d state_dir=state -l user");
    (0..3).for_each(|_| assert_has!(shell.err("vendor.crash"), "SIGSEGV"));
    assert_has!(
        shell.err("vendor.get"),
        "quarantined",
        "3 failures in a row"
    );
    assert_eq!(
        [shell.row("vendor"), shell.row("user")].map(|row| row["state"].clone()),
        ["quarantined", "skipped"]
    );
    shell.finish();
    let mut shell = start("-d state_dir=state");
    assert_eq!(shell.row("vendor")["state"], "quarantined");
    shell.ok("forgive vendor");
    assert_eq!(shell.ok("vendor.get"), 1);

    vendor("factory/vendor").gives("99").build(&scratch);
    let mut shell = start("-d extension_dir=.:factory -l user");
    (0..3).for_each(|_| assert_has!(shell.err("vendor.crash"), "SIGSEGV"));
    assert_eq!(
        (shell.ok("vendor.get"), shell.ok("user.version")),
        (json!(99), json!("1"))
    );
    assert_has!(shell.row("vendor")["fallback"], "quarantined");
    assert!(process(&mut shell, "vendor") > 0);
}

#[test]
fn a_blocking_call_holds_up_only_its_own_callers() {
    let scratch = Scratch::default();
    let probe = forms()[3].addon.as_ref().unwrap();
    let server = Server::start(board(&scratch, &[]).arg("-l").arg(probe), "s".into());
    let (mut waiting, mut queued, mut other) =
        (server.connect(), server.connect(), server.connect());
    waiting.send("vendor.block\n");
    scratch.await_file("blocked");
    queued.send("vendor.get\n");
    other.ok("watch probe.tick");
    other.ok("probe.later 1 false");
    assert_eq!(other.event()["event"], "probe.tick");
    assert_has!(other.err("new vendor.port"), "its process is busy");
    scratch.write("free", "");
    assert_eq!(
        (&waiting.reply()["result"], &queued.reply()["result"]),
        (&json!(7), &json!(1))
    );
}

#[test]
fn two_hundred_deaths_under_load_cost_no_other_call_and_no_memory() {
    let scratch = Scratch::default();
    let deaths = u64::from(rounds(200, 20));
    let limit = if target() == Target::Native {
        "call_timeout=0.5"
    } else {
        "call_timeout=3"
    };
    let server = Server::start(
        board(&scratch, &["restarts=9999", limit])
            .arg("-l")
            .arg(addon("counter")),
        "s".into(),
    );
    let (mut killer, is_over) = (server.connect(), std::sync::atomic::AtomicBool::new(false));
    let footprint = |killer: &mut Shell| {
        wait_for("a new process", || killer.ask("vendor.get")["ok"] == true);
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
        let size = status
            .lines()
            .find(|line| line.starts_with("VmSize"))
            .filter(|_| target() == Target::Native)
            .map(String::from);
        (
            size,
            std::fs::read_dir(format!("/proc/{}/fd", server.child.id()))
                .unwrap()
                .count(),
        )
    };
    let mut clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| _ = client.ok("vendor.get"));
    // First, since the first `info` maps the buffer for results.
    let arena = killer.usage()["arena"].clone();
    let before = footprint(&mut killer);
    std::thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| {
                for turn in (0..).take_while(|_| !is_over.load(std::sync::atomic::Ordering::SeqCst))
                {
                    client.send(format!("vendor.get\ncounter.add {turn} 1\n"));
                    let reply = client.reply();
                    assert!(
                        reply["result"] == 1
                            || reply["error"]["message"]
                                .as_str()
                                .unwrap()
                                .starts_with("vendor.get: "),
                        "{reply}"
                    );
                    assert_eq!(client.reply()["result"], turn + 1);
                }
            });
        }
        (0..deaths).for_each(|death| {
            _ = killer.err(if death % 20 == 0 {
                "vendor.hang"
            } else {
                "vendor.crash"
            })
        });
        is_over.store(true, std::sync::atomic::Ordering::SeqCst);
    });
    assert_eq!(
        (footprint(&mut killer), killer.usage()["arena"].clone()),
        (before, arena)
    );
    assert!(killer.row("vendor")["isolated"]["restarts"].as_u64() >= Some(deaths));
}

#[test]
fn no_runner_outlives_its_host_or_its_module() {
    let scratch = Scratch::default();
    let server = Server::start(&mut board(&scratch, &[]), "s".into());
    let mut client = server.connect();
    let first = process(&mut client, "vendor");
    client.ok("unload vendor");
    assert!(!exists(first));
    client.ok("load vendor");
    let second = process(&mut client, "vendor");
    client.send("vendor.block\n");
    scratch.await_file("blocked");
    server.child.signal("KILL");
    // Whoever adopts it may be slow to reap it.
    wait_for("the runner's end", || {
        std::fs::read_to_string(format!("/proc/{second}/stat"))
            .map_or(true, |stat| stat.contains(") Z "))
    });
}

#[test]
fn sigterm_does_not_wait_for_a_hung_one_beyond_stop_timeout() {
    let scratch = Scratch::default();
    let server = Server::start(
        board(&scratch, &["call_timeout=0"]).args(["-d", "stop_timeout=0.1"]),
        "s".into(),
    );
    let mut client = server.connect();
    client.send("vendor.block\n");
    scratch.await_file("blocked");
    assert_has!(server.stop().err, "was still busy when its module stopped");
    assert_eq!(client.reply()["error"]["kind"], "Cancelled");
}

#[test]
fn it_calls_hears_emits_and_holds_only_what_it_may() {
    let scratch = Scratch::default();
    vendor("other").build(&scratch);
    scratch.write(
        "a.ini",
        "extension = other\n[other.port:shown]\n[other.port:hidden]\n",
    );
    let keys = [
        "call=other.relay",
        "call=other.get",
        "call=shown.*",
        "call=other.port.get",
        "subscribe=door.*",
        "emit=bell",
    ];
    let mut shell = Shell::start(&mut board(&scratch, &keys), "-c a.ini");
    for line in [
        "relay vendor.get",
        "relay other.get",
        "relay other.relay vendor.get",
        "relay shown.get",
        "listen door.a*",
        "listen vendor.x",
        "shout bell",
        "shout vendor.x",
    ] {
        shell.ok(&format!("vendor.{line}"));
    }
    for (line, key) in [
        (
            "relay other.lie",
            "add call = other.lie to [isolate:vendor]",
        ),
        ("relay crc.absent", "add call = crc.absent"),
        ("relay hidden.get", "add call = hidden.get"),
        ("listen *", "add subscribe = *"),
        ("listen vendors", "add subscribe = vendors"),
        ("shout door.open", "add emit = door.open"),
        ("hog", "at most half of the listeners"),
    ] {
        assert_has!(shell.err(&format!("vendor.{line}")), key);
    }
    shell.ok("new other.port");
    let bits = shell.ok("other.bits @1");
    assert_has!(shell.err(&format!("vendor.forge {bits}")), "has ended");
    assert_eq!(
        (
            shell.ok("vendor.poke @1"),
            shell.ok(&format!("other.forge {bits}"))
        ),
        (json!(1), json!(2))
    );
    assert_has!(
        shell.err("other.relay vendor.crash"),
        "other.relay: vendor.crash: its process crashed"
    );
    assert_has!(
        shell.err("vendor.relay other.relay vendor.crash"),
        "vendor.relay: its process crashed"
    );
    assert_eq!(shell.ok("other.relay vendor.get"), 1);
}

#[test]
fn each_reload_is_a_new_process_with_new_libraries_and_a_bad_one_is_rolled_back() {
    let scratch = Scratch::default();
    let build = |value: u32, start| {
        scratch.vendor_library(
            "libpart.so",
            &format!("int part(void) {{ return {value}; }}"),
            &[],
        );
        Addon::new("whole")
            .code("int part(void);")
            .gives("part()")
            .start(start)
            .flags(&["-lpart", "-Wl,-rpath,$ORIGIN"])
            .build(&scratch);
    };
    build(1, "");
    let mut shell = Shell::start(isolate(&mut scratch.board(), "whole", &[]), "");
    build(2, "");
    shell.ok("reload whole");
    assert_eq!(shell.ok("whole.get"), 2);
    build(2, "CRASH");
    assert_has!(
        shell.err("reload whole"),
        "crashed with SIGSEGV in startup",
        "the old version is running again"
    );
    let original = std::fs::read(Addon::new("whole").build(&scratch)).unwrap();
    for version in 0..rounds(100, 5) {
        scratch.write("whole.so", [&original[..], &[version]].concat());
        shell.ok("reload whole");
    }
    assert_eq!(
        (shell.ok("whole.get"), &shell.usage()["files"]["used"]),
        (json!(1), &json!(1))
    );
}

#[test]
fn a_reconfigure_moves_an_add_on_between_processes_with_its_handover() {
    let scratch = Scratch::default();
    let code = "static char calls; MODREG_HANDLER(hand) { return modreg_return(context, result, modreg_bytes(&calls, 1)); }";
    let start = "modreg_value old = modreg_query(context, MODREG_QUERY_HANDOVER); calls = old.length ? *old.as.text : 0";
    Addon::new("tally")
        .code(code)
        .start(start)
        .gives("++calls")
        .items("X(HANDOVER, hand, 1)")
        .build(&scratch);
    let keys = emulation_keys("tally").join("\n");
    scratch.write("a.ini", "extension = tally\n");
    let mut shell = Shell::start(&mut scratch.board(), "-c a.ini");
    for (count, config, is_isolated) in [
        (1, format!("{keys}\n[isolate:tally]\n"), true),
        (2, format!("{keys}\n[isolate:tally]\nnetwork = On\n"), true),
        (3, "extension = tally\n".into(), false),
    ] {
        assert_eq!(shell.ok("tally.get"), count);
        let before = shell.row("tally")["isolated"].clone();
        scratch.write("a.ini", config);
        shell.ok("reconfigure");
        let now = shell.row("tally")["isolated"].clone();
        assert!(now.is_object() == is_isolated && now != before, "{now}");
    }
}

#[test]
fn deferred_legacy_and_overridden_functions_cross() {
    let scratch = Scratch::default();
    scratch.legacy("old.so", "Old");
    ["delay", "nap", "counter", "trace"]
        .iter()
        .for_each(|name| _ = scratch.copy(addon(name), &format!("{name}.so")));
    let mut board = scratch.board();
    ["old", "delay", "nap", "counter"]
        .iter()
        .for_each(|name| _ = isolate(&mut board, name, &[]));
    let mut shell = Shell::start(
        &mut board,
        "-d allow_override=trace -d trace.function=counter.add -l trace",
    );
    assert_eq!(
        ["delay.wait 3", "nap.wait 4", "counter.add 2 3"].map(|line| shell.ok(line)),
        [3, 4, 5]
    );
    let function = shell.ok("info old")["functions"][0]["name"].clone();
    shell.ok(&format!("Old.{}", function.as_str().unwrap()));
    assert!(process(&mut shell, "Old") > 0);
    assert_has!(shell.finish().err, "trace: counter.add");
}

#[test]
fn replies_from_its_threads_race_without_a_lost_outcome() {
    for name in ["racer", "driver"] {
        let (race, mut board) = (Race::default(), bare_board());
        isolate(&mut board, name, &["call=racer.*"]).args(["-c", &race.config]);
        let server = Server::start(&mut board, race.socket.clone());
        race.run(11, 100, name == "racer");
        server.stop().ok();
    }
}

#[test]
fn a_host_in_c_calls_it_through_a_bound_handle_across_a_crash() {
    let scratch = Scratch::default();
    Addon::new("vendor")
        .code(VENDOR)
        .items(&format!("X(FLAGS, MODREG_THREADS) {ITEMS}"))
        .build(&scratch);
    let config = scratch.write(
        "a.ini",
        format!(
            "extension_dir = .\n{}\n[isolate:vendor]\nrestarts = 1\n",
            emulation_keys("vendor").join("\n")
        ),
    );
    assert_eq!(
        run(&mut scratch.c_host("isolating_host.c"), &config).ok(),
        "1\nvendor.lie: returned a double, but declares an integer\nvendor.crash: its process crashed with SIGSEGV in crash\n1\n\
         vendor is isolated, so only the registry's thread can call it\nstate 7"
    );
}

#[test]
fn one_is_not_blamed_for_the_time_that_another_hung() {
    let scratch = Scratch::default();
    vendor("other").build(&scratch);
    let mut board = board(&scratch, &["call=other.*", "call_timeout=3"]);
    let mut shell = Shell::start(
        isolate(&mut board, "other", &["call_timeout=4", "hold_timeout=0"]),
        "",
    );
    let before = process(&mut shell, "vendor");
    assert_has!(
        shell.err("vendor.relay other.hang"),
        "other.hang",
        "hung past call_timeout"
    );
    assert_eq!(process(&mut shell, "vendor"), before);
}
