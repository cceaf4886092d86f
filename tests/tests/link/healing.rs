//! Cables, resets and new firmware.

use crate::*;

#[test]
fn a_device_that_is_absent_at_the_start_brings_its_modules_and_their_users_later() {
    let scratch = Scratch::default();
    let firmware = Firmware::apart(&scratch);
    add_user(&scratch, ">=1");
    let lines = "module = lamp\nextension = user\n[lamp]\nlevel = 20\ncode = hunter2";
    let mut shell = Shell::start(&mut linked(&scratch, lines), "");
    assert_has!(
        shell.row("lamp")["reason"],
        "the link mcu is down",
        "port: No such file"
    );
    assert_has!(shell.err("lamp.level"), "the link mcu is down");
    assert_eq!(shell.row("user")["state"], "skipped");
    assert!(!shell.ok("info lamp").to_string().contains("hunter2"));
    firmware.plug();
    await_answer(&mut shell, "user.level", 20);
    assert!(!shell.finish().err.contains("unknown"));
}

#[test]
fn a_pulled_cable_fails_the_pending_call_and_heals() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    add_user(&scratch, "");
    let server = Server::start(
        &mut linked(&scratch, "module = lamp\nextension = user"),
        "socket".into(),
    );
    let [mut caller, mut other] = [server.connect(), server.connect()];
    other.ok("watch modreg.link");
    caller.send("lamp.wait\n");
    wait_for("the call", || firmware.runs(-1) == 1);
    firmware.unplug();
    assert_has!(
        caller.reply()["error"],
        "lamp.wait: the link mcu is down",
        "may have run"
    );
    assert_has!(other.event(), r#""state":"down""#);
    assert_has!(other.err("user.level"), "the link mcu is down");
    assert_has!(other.err("set lamp.level 1"), "the link mcu is down");
    assert_eq!(other.row("lamp")["linked"]["up"], false);
    firmware.plug();
    await_answer(&mut other, "user.level", 50);
    assert_eq!([firmware.runs(-1), firmware.runs(-2)], [1, 1]);
}

#[test]
fn a_halted_firmware_holds_nobody_up_and_is_taken_back() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let mut board = linked(&scratch, "module = lamp");
    let server = Server::start(board.args(["-d", "link:mcu.timeout=0.5"]), "socket".into());
    let [mut caller, mut other] = [server.connect(), server.connect()];
    await_answer(&mut caller, "lamp.level", 50);
    firmware.bench().is_frozen = true;
    caller.send("lamp.echo 1 x\n");
    assert_eq!(other.ok("crc.crc32 a"), 3904355907u32);
    assert_has!(caller.reply()["error"], "does not answer");
    firmware.bench().is_frozen = false;
    await_answer(&mut caller, "lamp.level", 50);
    assert_eq!(firmware.runs(1), 0);
}

#[test]
fn a_plain_call_holds_the_board_once_and_only_for_hold_timeout() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    add_user(&scratch, "");
    let mut board = linked(&scratch, "module = lamp\nextension = user");
    let mut shell = Shell::start(&mut board, "-d link:mcu.hold_timeout=0.3");
    firmware.bench().is_frozen = true;
    assert_has!(
        shell.err("user.level"),
        "has not answered in 300 ms",
        "hold_timeout in [link:mcu]"
    );
    assert_has!(shell.err("user.level"), "it did not run");
    firmware.bench().is_frozen = false;
    await_answer(&mut shell, "user.level", 50);
}

#[test]
fn a_reset_firmware_gets_its_settings_again_and_nothing_restarts() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    scratch.module("user.so", "1", r#"X(REQUIRES, "lamp")"#, "");
    let lines = "module = lamp\nextension = user\n[lamp]\nlevel = 20\ncode = hunter2";
    let mut shell = Shell::start(&mut linked(&scratch, lines), "");
    shell.ok("set lamp.mode blink");
    shell.send("lamp.wait\n");
    wait_for("the call", || firmware.runs(-1) == 1);
    firmware.flash(Image::First);
    assert_has!(shell.reply()["error"], "the firmware was reset");
    wait_for("the link", || shell.row("lamp")["linked"]["up"] == true);
    assert_eq!([shell.ok("lamp.level"), shell.ok("lamp.mode")], [20, 1]);
    assert_eq!(shell.ok("lamp.has_code hunter2"), true);
    assert_eq!(shell.row("lamp")["linked"]["restarts"], 1);
    assert_eq!(shell.finish().err.matches("user: up").count(), 1);
}

#[test]
fn new_firmware_brings_other_functions_and_restarts_their_users() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    add_user(&scratch, ">=1");
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp\nextension = user"), "");
    firmware.flash(Image::Second);
    await_answer(&mut shell, "lamp.color", "amber");
    assert_eq!(shell.ok("user.level"), 60);
    assert_eq!(shell.row("lamp")["version"], "2.0.0");
    assert_has!(shell.err("lamp.echo 1 x"), "echo");
}

#[test]
fn users_stop_while_the_firmware_lacks_what_they_need() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    add_user(&scratch, "<2");
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp\nextension = user"), "");
    for (image, state, reason) in [
        (Image::Second, "running", ""),
        (Image::Broken, "failed", "no bulb"),
        (Image::Empty, "failed", "has no such module"),
    ] {
        firmware.flash(image);
        await_state(&mut shell, "user", "skipped");
        await_state(&mut shell, "lamp", state);
        assert_has!(shell.row("lamp")["reason"], reason);
        firmware.flash(Image::First);
        await_answer(&mut shell, "user.level", 50);
    }
}

#[test]
fn a_user_that_failed_for_want_of_a_function_starts_once_the_firmware_has_it() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let bind =
        r#"uint64_t token; if (context->host->bind(context, "lamp.color", 10, &token)) return 1"#;
    scratch.module("user.so", "1", r#"X(REQUIRES, "lamp")"#, bind);
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp\nextension = user"), "");
    assert_eq!(shell.row("user")["state"], "failed");
    firmware.flash(Image::Second);
    await_state(&mut shell, "user", "running");
    firmware.flash(Image::First);
    await_answer(&mut shell, "lamp.level", 50);
    assert_ne!(shell.row("user")["state"], "running");
    firmware.flash(Image::Second);
    await_state(&mut shell, "user", "running");
}

#[test]
fn calls_that_the_firmware_gives_up_take_no_room_on_either_side() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    scratch.copy(addon("delay"), "delay.so");
    let mut shell = Shell::start(
        &mut linked(&scratch, "module = lamp\ncall = delay.*"),
        "-l delay",
    );
    for _ in 0..40 {
        assert_eq!(shell.ok("lamp.wait_on_board 1"), "given up");
    }
    // This would wait for a call that was still pending.
    shell.ok("unload delay");
}

#[test]
fn restarting_a_link_that_is_down_does_not_wait_for_it() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    let mut shell = Shell::start(
        &mut linked(&scratch, "module = lamp"),
        "-d link:mcu.timeout=86400",
    );
    firmware.bench().is_frozen = true;
    firmware.unplug();
    wait_for("the loss", || shell.row("mcu")["linked"]["up"] == false);
    firmware.plug();
    shell.ok("reload mcu");
    assert_eq!(shell.row("lamp")["state"], "running");
    firmware.bench().is_frozen = false;
    await_answer(&mut shell, "lamp.level", 50);
}
