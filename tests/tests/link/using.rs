//! A firmware's modules, used like any other.

use crate::*;

#[test]
fn a_module_is_listed_described_and_called() {
    for is_async in [false, true] {
        let scratch = Scratch::default();
        let firmware = Firmware::start(&scratch);
        firmware.bench().is_async = is_async;
        let mut shell = Shell::start(&mut linked(&scratch, "module = lamp"), "");
        let row = shell.row("lamp");
        assert_eq!(
            [&row["version"], &row["origin"], &row["state"]],
            ["1.0.0", "link:mcu", "running"]
        );
        assert_eq!(row["linked"]["up"], true);
        assert_has!(
            shell.ok("info lamp"),
            "Gives light.",
            "How bright it is.",
            r#""bulbs":2"#
        );
        assert_has!(shell.ok("info mcu"), "driver lamp");
        assert_eq!(shell.ok("lamp.echo 1 hi"), "1:hi");
        assert_eq!(shell.ok("lamp.slow_echo 2 ho"), "2:ho");
        assert_eq!(shell.ok("lamp.squares 4"), json!([0, 1, 4, 9]));
        assert_eq!(shell.ok("lamp.sum [1,2,3]"), 6);
        assert_eq!(shell.ok("lamp.pad 450"), "x".repeat(450));
    }
}

#[test]
fn one_option_makes_the_board_a_firmwares_shell() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    // The firmware's module is meant, although a file has its name.
    let file = scratch.module("lamp.so", "9", "", "");
    let board = |args| {
        run(
            scratch
                .board()
                .args(["-d", "link:mcu.timeout=120", "--link", "port"]),
            args,
        )
    };
    assert_eq!(board("call lamp.level").ok(), "50");
    assert_eq!(board("call driver.echo 1 x").ok(), "1:x");
    assert_has!(board("list").ok(), "link:mcu  running (linked)");
    assert_eq!(board("-d lamp.level=20 call lamp.level").ok(), "20");
    std::fs::remove_file(file).unwrap();
    add_user(&scratch, "<2");
    board("-d lamp.level=30 -l user check").ok();
    assert_eq!(board("-l user call user.level").ok(), "30");
    let absent = run(&mut scratch.board(), "--link nowhere call lamp.level");
    assert_has!(
        absent.failed(),
        "the link mcu is down: nowhere: No such file or directory"
    );
}

#[test]
fn varlink_and_other_modules_call_it() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    add_user(&scratch, ">=1");
    let mut board = linked(&scratch, "module = lamp\nextension = user");
    let server = Server::start(&mut board, "socket".into());
    let mut shell = server.connect();
    assert_eq!(shell.ok("user.level"), 50);
    assert_has!(shell.err("unload lamp"), "user");
    assert_has!(shell.err("unload mcu"), "lamp");
    shell.ok("reload mcu");
    assert_eq!(shell.ok("user.level"), 50);
    let reply = Varlink::connect(&server.socket)
        .call("modreg.module.lamp.Echo", json!({"key": 7, "text": "v"}));
    assert_has!(reply, "7:v");
    server.stop().ok();
}

#[test]
fn settings_come_from_the_board_and_else_are_the_firmwares_own() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let lines = "module = lamp\n[lamp]\npin = 0x3\ncode = hunter2\n";
    let mut shell = Shell::start(&mut linked(&scratch, &format!("{lines}level = 20")), "");
    assert_eq!(shell.ok("lamp.level"), 20);
    assert_eq!(shell.ok("lamp.has_code hunter2"), true);
    assert!(!shell.ok("info lamp").to_string().contains("hunter2"));
    shell.ok("set lamp.mode blink");
    assert_eq!(shell.ok("lamp.mode"), 1);
    assert_eq!(
        shell.err("set lamp.level 13"),
        "lamp: level: 13 makes it flicker"
    );
    assert_eq!(shell.ok("get lamp.level"), 20);

    // Without the line, it is again what the firmware had.
    linked(&scratch, lines);
    shell.ok("reconfigure");
    assert_eq!(shell.ok("lamp.level"), 50);

    firmware.bench().own_change = Some(("lamp.level", "77"));
    await_answer(&mut shell, "get lamp.level", 77);
    await_answer(&mut shell, "lamp.level", 77);

    linked(&scratch, "module = lamp\n[lamp]\npin = 4");
    assert_has!(
        shell.err("reconfigure"),
        "pin: the firmware has started with 3",
        "running again"
    );
    assert_eq!(shell.ok("lamp.level"), 77);
}

#[test]
fn reconfigure_adds_and_removes_a_link() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    let mut board = linked(&scratch, "");
    scratch.write("board.ini", "");
    let mut shell = Shell::start(&mut board, "");
    for (lines, has_driver) in [
        ("module = lamp", false),
        ("module = lamp\nmodule = driver", true),
        ("module = lamp", false),
    ] {
        linked(&scratch, lines);
        shell.ok("reconfigure");
        assert_eq!(shell.ok("lamp.level"), 50);
        assert_eq!(!shell.row("driver").is_null(), has_driver);
    }
    scratch.write("board.ini", "");
    shell.ok("reconfigure");
    assert_eq!(
        [shell.row("mcu"), shell.row("lamp")],
        [Value::Null, Value::Null]
    );
    // The port is free again.
    assert_eq!(
        run(&mut linked(&scratch, "module = lamp"), "call lamp.level").ok(),
        "50"
    );
}

#[test]
fn its_events_and_log_reach_the_board() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp"), "");
    shell.ok("watch lamp.*");
    shell.ok("lamp.shout lamp.on 20");
    for number in 0..20 {
        let event = shell.event();
        assert_has!(event, "lamp.on", format!(":{number}"));
    }
    await_log(shell.child(), "board: warning: lamp: shouts lamp.on\n");
    // This was logged before the board was there, by a module that it does not take.
    await_log(shell.child(), "board: info: mcu: driver: booted\n");
    shell.ok("lamp.shout lamp.on 500");
    await_log(shell.child(), "mcu: the firmware could not send ");
}

#[test]
fn its_health_is_asked_like_any_other() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let mut shell = Shell::start(
        &mut linked(&scratch, "module = lamp"),
        "-d health_timeout=120",
    );
    shell.ok("health");
    shell.ok("set lamp.level 100");
    assert_has!(
        shell.ask("health lamp"),
        "lamp: health: too hot",
        r#""ok":false"#
    );
    firmware.unplug();
    wait_for("the link to fail its check", || {
        shell.ask("health mcu")["ok"] == false
    });
}

#[test]
fn a_call_that_is_given_up_ends_in_the_firmware() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let server = Server::start(&mut linked(&scratch, "module = lamp"), "socket".into());
    let mut client = server.connect();
    client.send("lamp.wait\n");
    wait_for("the call", || firmware.runs(-1) == 1);
    assert_eq!(server.connect().ok("lamp.level"), 50);
    drop(client);
    wait_for("the cancellation", || firmware.runs(-2) == 1);
}

#[test]
fn what_is_too_large_is_refused_by_name_and_the_link_goes_on() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp"), "");
    let long = format!("lamp.echo 1 {}", "x".repeat(500));
    assert_has!(
        shell.err(&long),
        "lamp.echo: a message to this firmware holds at most 498 bytes"
    );
    let many = format!("lamp.sum [{}1]", "1,".repeat(32));
    assert_has!(shell.err(&many), "64 values");
    assert_eq!(firmware.runs(1), 0);
    assert_eq!(
        shell.err("lamp.pad 500"),
        "lamp.pad: it ran, but its result is too large for the link's memory"
    );
    assert_eq!(shell.row("lamp")["linked"]["restarts"], 0);
}

#[test]
fn many_large_results_at_once_all_arrive() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    let server = Server::start(&mut linked(&scratch, "module = lamp"), "socket".into());
    let mut clients = Vec::from_iter((0..14).map(|_| server.connect()));
    server.child.signal("STOP");
    clients
        .iter_mut()
        .for_each(|client| client.send("lamp.pad 450\n"));
    server.child.signal("CONT");
    for client in &mut clients {
        assert_eq!(client.reply()["result"], "x".repeat(450));
    }
}

#[test]
fn a_host_in_c_has_links_when_it_asks_for_them() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    linked(&scratch, "module = lamp\nmodule = *");
    assert_eq!(run(&mut scratch.c_host("link_host.c"), "").ok(), "50 1:x");
}

#[test]
fn an_image_is_checked_without_its_firmware() {
    let scratch = Scratch::default();
    if target() != Target::Native {
        return left_out("the check, since this machine's root is no image of that target");
    }
    add_user(&scratch, ">=1.2");
    let check = |lines| {
        linked(
            &scratch,
            &format!("extension = {}\n{lines}", scratch.path("user.so")),
        );
        let image = run(
            tool()
                .args([
                    "check",
                    "--root",
                    "/",
                    "--config",
                    &scratch.path("board.ini"),
                    "--program",
                ])
                .arg(dist().join("board")),
            "",
        );
        format!("{} {}{}", image.code, image.out, image.err)
    };
    assert!(check("module = lamp\nmin_version = lamp 1.2\n[lamp]\nlevel = 1").starts_with("0 "));
    assert_has!(
        check("module = lamp\nbaud = 1"),
        "1 ",
        "expected a standard rate"
    );
    assert_has!(check("module = fan"), "1 ", "user: needs lamp");
}

#[test]
fn a_descriptor_is_refused_by_name() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let source = r#"#include "modreg.h"
        MODREG_HANDLER(pass) {
            modreg_value file = modreg_descriptor(2);
            return modreg_call_function(context, "lamp.take", &file, 1, result);
        }
        #define LIST(X) X(FUNCTION, pass, pass, "()", "")
        MODREG_MODULE(user, "1", "", LIST);"#;
    scratch.library("user.so", source, &[]);
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp"), "-l user");
    assert_has!(shell.err("user.pass"), "a descriptor cannot cross a link");
    shell.ok("lamp.take 1");
    assert_eq!(firmware.runs(0), 1);
}

#[test]
fn a_firmware_without_deferred_calls_answers_each_call_at_once() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    firmware.flash(Image::Plain);
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp"), "");
    assert_eq!(shell.ok("lamp.echo 7 on"), "7:on");
    assert_eq!(firmware.runs(7), 1);
    assert_eq!(shell.err("lamp.blow"), "lamp.blow: the fuse has gone");
    assert_has!(shell.err("lamp.pad 600"), "too large for the link's memory");
    assert_has!(shell.err("health lamp"), "needs Parts::deferred");
    assert_eq!(shell.ok("lamp.pad 400"), "x".repeat(400));
}
