//! Code that blocks anyway: `slow_call`, `call_timeout` and SIGTERM.

use modreg_tests::*;
use std::time::Duration;

const HANG: &str = r#"static int hang(void) { TOUCH("hanging"); for (;;) sleep(1); }
    static int hang_deaf(void) { sigset_t all; sigfillset(&all); pthread_sigmask(SIG_BLOCK, &all, 0); return hang(); }
    MODREG_LISTENER(stuck) { return hang(); }
    MODREG_HANDLER(never) { return hang(); }"#;

#[test]
fn a_slow_callback_is_logged_by_name_once_and_its_sleep_is_left_whole() {
    let scratch = Scratch::default();
    Addon::new("slow").gives("usleep(400000)").build(&scratch);
    let relay = r#"modreg_call_function(context, "slow.get", 0, 0, 0)"#;
    Addon::new("relay").gives(relay).build(&scratch);
    let mut shell = Shell::start(&mut scratch.board(), "-d slow_call=0.3 -l slow -l relay");
    assert_eq!(
        json!(["relay.get", "slow.get", "slow.get"].map(|line| shell.ok(line))),
        json!([0, 0, 0])
    );
    let log = shell.finish().err;
    assert_eq!(
        log.matches("slow.get held the loop for ").count(),
        1,
        "{log}"
    );
    assert!(!log.contains("relay.get"), "{log}");
    assert_eq!(
        run(&mut scratch.board(), "-d slow_call=0 -l slow call slow.get").err,
        ""
    );
    assert_has!(
        run(&mut scratch.board(), "-d slow_call=soon list").failed(),
        "slow_call: expected seconds"
    );
}

#[test]
fn a_hang_in_any_callback_is_named_and_struck() {
    let hangs = Addon::new("cam").code(HANG);
    for (addon, place) in [
        (hangs.gives("hang()"), "cam.get"),
        (hangs.gives("hang_deaf()"), "cam.get"),
        (
            hangs.gives("modreg_timer(context, 0, 0, stuck, 0, 0)"),
            "timer",
        ),
        (
            hangs.items("X(HOOK, request_startup, never)"),
            "request_startup",
        ),
        (hangs.items("X(HOOK, shutdown, never)"), "shutdown"),
    ] {
        let scratch = Scratch::default();
        addon.build(&scratch);
        let mut board = Child::spawn(
            scratch
                .board()
                .args("-d state_dir=state -d call_timeout=2 -l cam shell".split(' ')),
        );
        board.send("cam.get\n");
        let output = board.finish();
        assert_has!(output.err, format!("cam hung past call_timeout in {place}"));
        assert_eq!((output.code, scratch.strikes().as_str()), (-6, "cam=1"));
    }
}

#[test]
fn a_sigterm_that_is_not_picked_up_ends_the_board_and_names_what_held_it() {
    for (gives, stop_timeout, cause) in [
        ("hang()", "0.5", "not picked up within stop_timeout"),
        ("hang_deaf()", "0.5", "not picked up within stop_timeout"),
        ("hang()", "600", "a second SIGTERM"),
    ] {
        let scratch = Scratch::default();
        Addon::new("cam").code(HANG).gives(gives).build(&scratch);
        let options = format!("-d state_dir=state -d stop_timeout={stop_timeout} -l cam");
        let server = Server::start(scratch.board().args(options.split(' ')), "s".into());
        server.connect().send("cam.get\n");
        scratch.await_file("hanging");
        if stop_timeout == "600" {
            server.child.signal("TERM");
            std::thread::sleep(Duration::from_millis(500));
        }
        let output = server.stop();
        assert_has!(output.err, cause, "cam.get holds the loop");
        assert_eq!((output.code, scratch.strikes().as_str()), (-15, ""));
    }
}

#[test]
fn an_idle_board_makes_no_wake_ups() {
    let scratch = Scratch::default();
    let server = Server::start(
        board().args(["-d", "call_timeout=5", "-l", "nap"]),
        scratch.path("s"),
    );
    assert_eq!(server.connect().ok("nap.wait 1"), 1);
    let switches = || {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap();
        let statuses =
            tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).unwrap());
        statuses
            .map(|status| status.split_once("voluntary_ctxt").unwrap().1.to_owned())
            .collect::<String>()
    };
    wait_for("a second without any", || {
        let before = switches();
        std::thread::sleep(Duration::from_secs(1));
        switches() == before
    });
}
