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
    let script = "shellcheck sysv/modreg && shellcheck --shell=sh --exclude=SC2034 procd/modreg";
    run(&mut user_shell(&root().join("packaging"), script), "").ok();
}
