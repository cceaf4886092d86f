//! Under a service manager: the units, socket activation, notification, the watchdog and the init script.

use crate::*;
use std::os::unix::net::{UnixDatagram, UnixStream};

#[test]
fn systemd_accepts_the_units() {
    let scratch = Scratch::default();
    for name in ["modreg.service", "modreg.socket"] {
        let unit = std::fs::read_to_string(root().join("packaging/systemd").join(name)).unwrap();
        scratch.write(name, unit.replace("/usr/bin", dist().to_str().unwrap()));
    }
    let output = run(
        &mut user_shell(
            &scratch.0,
            "systemd-analyze verify ./modreg.service ./modreg.socket",
        ),
        "",
    );
    assert_eq!((output.ok(), &*output.err), ("", ""));
}

#[test]
fn the_first_client_starts_the_service_whose_socket_stays_the_manager_s() {
    let scratch = Scratch::default();
    let socket = scratch.path("s");
    let manager = Child::spawn(
        Command::new("systemd-socket-activate")
            .args(["-l", &socket])
            .arg(dist().join("board"))
            .arg("serve"),
    );
    wait_for("the socket", || UnixStream::connect(&socket).is_ok());
    assert_eq!(
        Shell::connect(&socket).ok("crc.crc16_modbus 123456789"),
        19255
    );
    manager.signal("TERM");
    manager.finish().ok();
    assert!(Path::new(&socket).exists());
}

#[test]
fn the_manager_hears_of_each_phase_and_a_stuck_loop_feeds_no_watchdog() {
    let scratch = Scratch::default();
    let manager = UnixDatagram::bind(scratch.path("notify")).unwrap();
    let next = || {
        let mut message = [0; 512];
        manager
            .recv(&mut message)
            .map(|length| String::from_utf8_lossy(&message[..length]).into_owned())
    };
    let until = |start: &str| {
        std::iter::repeat_with(|| next().unwrap())
            .find(|message| message.starts_with(start))
            .unwrap()
    };
    manager
        .set_read_timeout(Some(std::time::Duration::from_secs(300)))
        .unwrap();
    Addon::new("stuck")
        .gives(r#"({ TOUCH("blocked"); AWAIT("free"); 1; })"#)
        .build(&scratch);
    let mut board = scratch.board();
    board
        .env("NOTIFY_SOCKET", scratch.path("notify"))
        .env("WATCHDOG_USEC", "400000")
        .args(["-l", "stuck", "-c", &scratch.write("a.ini", "")]);
    let server = Server::start(&mut board, scratch.path("s"));
    assert_eq!(until("STATUS="), "STATUS=7 modules run, and 0 do not");
    until("READY=1");
    (0..2).for_each(|_| _ = until("WATCHDOG=1"));
    server.child.signal("HUP");
    assert_has!(until("RELOADING=1"), "MONOTONIC_USEC=");
    until("READY=1");
    let mut client = server.connect();
    client.send("stuck.get\n");
    scratch.await_file("blocked");
    manager.set_nonblocking(true).unwrap();
    while next().is_ok() {}
    std::thread::sleep(std::time::Duration::from_millis(800));
    assert!(next().is_err());
    manager.set_nonblocking(false).unwrap();
    scratch.write("free", "");
    until("WATCHDOG=1");
    server.stop().ok();
    until("STOPPING=1");
}

#[test]
fn the_init_script_starts_the_board_again_after_a_crash_and_stops_it() {
    let scratch = Scratch::default();
    scratch.write(
        "a.ini",
        format!("extension = {}\n", addon("frail").display()),
    );
    let script = |verb| {
        let mut shell = Command::new("sh");
        shell
            .arg(root().join("packaging/sysv/modreg"))
            .env("BOARD", dist().join("board"));
        shell.envs(
            [
                ("PIDFILE", "pid"),
                ("CONFIG", "a.ini"),
                ("SOCKET", "s"),
                ("LOG", "log"),
            ]
            .map(|(key, name)| (key, scratch.path(name))),
        );
        run(&mut shell, verb).code
    };
    let call = |words| run(bare_board().args(["--socket", &scratch.path("s")]), words);
    assert_eq!((script("status"), script("start")), (3, 0));
    for _ in 0..2 {
        wait_for("the board", || call("frail.add 2 40").out == "42\n");
        assert_eq!((script("status"), script("reload")), (0, 0));
        call("frail.crash").failed();
    }
    wait_for("the board", || call("list").code == 0);
    assert_eq!((script("stop"), script("status")), (0, 3));
    assert!(!scratch.0.join("s").exists());
}

#[test]
fn shellcheck_accepts_the_init_scripts() {
    // procd itself reads the variables that its script only sets.
    let script = "shellcheck sysv/modreg mender/modreg swupdate/modreg.sh && shellcheck --shell=sh --exclude=SC2034 procd/modreg";
    run(&mut user_shell(&root().join("packaging"), script), "").ok();
}

#[test]
fn a_manager_that_was_too_busy_still_hears_that_the_board_is_ready() {
    let scratch = Scratch::default();
    let manager = UnixDatagram::bind(scratch.path("notify")).unwrap();
    let is_taken = || {
        let other = UnixDatagram::unbound().unwrap();
        other.set_nonblocking(true).unwrap();
        other.send_to(b"other", scratch.path("notify")).is_ok()
    };
    while is_taken() {}
    let mut board = scratch.board();
    board.env("NOTIFY_SOCKET", scratch.path("notify"));
    let server = Server::start(&mut board, scratch.path("s"));
    server.connect().ok("list");
    manager.set_nonblocking(true).unwrap();
    wait_for("READY=1", || {
        let mut message = [0; 512];
        std::iter::from_fn(|| {
            let length = manager.recv(&mut message).ok()?;
            Some(&message[..length] == b"READY=1")
        })
        .any(|is_ready| is_ready)
    });
}

/// Stands in for the functions that procd gives a script, and runs its start and stop.
const PROCD: &str = r#"
    . ./script
    procd_open_instance() { :; }
    procd_set_param() { echo "$*" >> params; [ "$1" != command ] || { shift; command="$*"; }; }
    procd_append_param() { :; }
    procd_close_instance() { ($command -l ./slow.so & echo $! > pid; wait; touch ended) & }
    procd_running() { [ ! -e ended ]; }
    procd_send_signal() { kill -s "$3" "$(cat pid)"; }
    SOCKET=s
    start_service
    until board --socket s call slow.get 2> /dev/null; do sleep 0.1; done
    stop_service
    ls -d ended stopped
    echo "STOP=$STOP""#;

#[test]
fn the_procd_script_waits_for_modules_to_stop_and_asks_for_no_long_sleep() {
    let scratch = Scratch::default();
    let script = std::fs::read_to_string(root().join("packaging/procd/modreg")).unwrap();
    scratch.write("script", script.replace("/usr/bin/board", "board"));
    Addon::new("slow")
        .code(r#"MODREG_HANDLER(down) { usleep(1200000); TOUCH("stopped"); return 0; }"#)
        .items("X(HOOK, shutdown, down)")
        .build(&scratch);
    let output = run(&mut user_shell(&scratch.0, PROCD), "");
    assert_eq!(output.ok(), "1\nended\nstopped\nSTOP=10");
    assert!(!scratch.read("params").contains("term_timeout"));
}

#[test]
fn each_package_keeps_its_state_where_it_lasts_and_names_a_hang() {
    for (file, lasting) in [
        ("buildroot/package/modreg/board.ini", "/var/lib/modreg"),
        (
            "yocto/meta-modreg/recipes-modreg/modreg/files/board.ini",
            "/var/lib/modreg",
        ),
        ("openwrt/modreg/files/board.ini", "/etc/modreg"),
    ] {
        let text = std::fs::read_to_string(root().join("packaging").join(file)).unwrap();
        let value = |key: &str| {
            let mut lines = text.lines();
            lines
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(" = "))
                .unwrap()
        };
        assert!(
            value("state_dir").starts_with(lasting) && value("install_dir").starts_with(lasting)
        );
        // The unit's watchdog comes after 60 seconds.
        assert!((1..60).contains(&value("call_timeout").parse().unwrap()));
    }
}

#[test]
fn each_package_installs_the_mender_module_where_mender_looks() {
    let read = |file: &str| std::fs::read_to_string(root().join("packaging").join(file)).unwrap();
    let yocto = "yocto/meta-modreg/recipes-modreg/modreg/modreg";
    for recipe in [
        "buildroot/package/modreg/modreg.mk",
        "openwrt/modreg/Makefile",
        &format!("{yocto}.bb"),
    ] {
        let installs = |line: &str| {
            line.contains("/packaging/mender/modreg") && line.contains("/mender/modules/v3")
        };
        assert!(read(recipe).lines().any(installs), "{recipe}");
    }
    // bitbake fetches only the folders that are named.
    assert_has!(read(&format!("{yocto}-source.inc")), "\"packaging/mender\"");
}
