//! A firmware gets what its section grants, and nothing that it sends can harm the board.

use crate::*;
use modreg_wire::link::{Channel, Crc, Deframer, FromFirmware, Kind, Side, Welcome};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

#[test]
fn it_calls_only_what_the_section_grants() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    let mut shell = Shell::start(
        &mut linked(&scratch, "module = lamp\ncall = crc.crc32\ncall = absent.*"),
        "",
    );
    assert_eq!(shell.ok("lamp.ask crc.crc32 a"), "3904355907");
    assert_has!(shell.ok("lamp.ask absent.f a"), "no module absent");
    for name in ["sys.machine", "sys.nothing"] {
        let refusal = format!("may not call {name}: add call = {name} to [link:mcu]");
        assert_has!(shell.ok(&format!("lamp.ask {name} a")), refusal);
        await_log(shell.child(), &refusal);
    }
    assert_has!(shell.ok("info mcu")["denied"], "call = sys.machine");
    assert!(shell.row("driver").is_null());
    assert_has!(shell.err("driver.echo 1 x"), "driver");
    assert_has!(
        shell.err("load link:mcu/driver"),
        "has no line module = driver"
    );
}

#[test]
fn it_hears_and_emits_only_what_the_section_grants() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    add_user(&scratch, "");
    // With *, the firmware sends every event, and only the board sifts them.
    let lines = "module = *\nmodule = lamp\nextension = user\nsubscribe = door.*\nsubscribe = door.open\nemit = door.bell";
    let mut shell = Shell::start(&mut linked(&scratch, lines), "");
    shell.ok("watch *");
    shell.ok("user.tell 0");
    shell.ok("user.tell 5");
    assert_eq!(shell.ok("lamp.heard"), 5);
    assert_eq!(shell.earlier_events().len(), 2);
    for topic in ["modreg.link", "user.alarm", "door.bell"] {
        shell.ok(&format!("lamp.shout {topic} 2"));
    }
    // Each was heard once in the firmware, and none came back.
    assert_eq!(shell.ok("lamp.heard"), 8);
    let events = shell.earlier_events();
    assert_eq!(events.len(), 2, "{events:?}");
    events
        .iter()
        .for_each(|event| assert_has!(event, "door.bell"));
    await_log(shell.child(), "add emit = user.alarm to [link:mcu]");
}

#[test]
fn no_file_takes_the_name_of_a_links_module() {
    let scratch = Scratch::default();
    let file = scratch.module("lamp.so", "9", "", "");
    let mut shell = Shell::start(&mut linked(&scratch, "module = lamp"), "");
    assert_has!(shell.err("load lamp"), "the link mcu is down");
    assert_has!(
        shell.err(&format!("load {file}")),
        "lamp belongs to [link:mcu]"
    );
    assert_has!(shell.err("load other"), "no other.so or libother.so in");
}

#[test]
fn a_mistake_in_the_section_is_named_and_opens_nothing() {
    let scratch = Scratch::default();
    scratch.write("port", "precious");
    for (lines, problem) in [
        (
            "modul = lamp",
            "board.ini:5: unknown key link:mcu.modul: did you mean module?",
        ),
        ("baud = 115201", "expected a standard rate"),
        ("module = lamp, fan", "expected the name of one module"),
        ("module = mcu", "the module mcu is the name of a link"),
        ("module = board", "the module board is reserved"),
        ("module = crc", "crc"),
        (
            "module = a\n[link:other]\ndevice = x\nmodule = a",
            "belongs to another link",
        ),
        ("[link:other]", "[link:other] needs a device"),
        (
            "module = lamp",
            "port is neither a serial port nor a socket",
        ),
    ] {
        assert_has!(run(&mut linked(&scratch, lines), "check").failed(), problem);
    }
    assert_eq!(scratch.read("port"), "precious");
}

#[test]
fn two_boards_do_not_share_a_port() {
    let scratch = Scratch::default();
    let _firmware = Firmware::start(&scratch);
    let mut first = Shell::start(&mut linked(&scratch, "module = lamp"), "");
    let second = run(&mut linked(&scratch, "module = lamp"), "call lamp.level");
    assert_has!(second.failed(), "port is in use by another program");
    assert_eq!(first.ok("lamp.level"), 50);
}

/// A board whose device is a socket, and the test's end of that.
fn board_on_socket(scratch: &Scratch) -> (Child, UnixStream) {
    let listener = UnixListener::bind(scratch.path("port")).unwrap();
    let mut board = linked(scratch, "module = lamp");
    let child = Child::spawn(board.args(["-d", "link:mcu.timeout=1", "shell"]));
    (child, listener.accept().unwrap().0)
}

#[test]
fn another_version_and_a_wrong_rate_are_told_apart_from_silence() {
    let header = [2, 0x84, 0, 0, 0, 0, 0, 0, 0, 0];
    let later = [
        &[0x7e][..],
        &header,
        &Crc::default().with(&header).0.to_le_bytes(),
        &[0x7e],
    ]
    .concat();
    let mut random = Random(7);
    let noise = Vec::from_iter((0..100_000).map(|_| random.below(256) as u8));
    for (bytes, cause) in [
        (
            later,
            "the firmware has version 2 of the link, and this board version 1",
        ),
        (noise, "is its rate 115200?"),
        (Vec::new(), "does not answer"),
    ] {
        let scratch = Scratch::default();
        let (mut board, mut line) = board_on_socket(&scratch);
        line.write_all(&bytes).unwrap();
        await_log(&board, cause);
        board.send("crc.crc32 a\n");
        assert_eq!(board.line(), "3904355907\n");
    }
}

#[test]
fn a_firmware_that_breaks_the_protocol_is_cut_off() {
    let endless = FromFirmware::Catalog {
        length: u32::MAX,
        checksum: 0,
        bytes: b"x",
    };
    let scratch = Scratch::default();
    let (board, mut line) = board_on_socket(&scratch);
    let mut deframer = Deframer::new(vec![0; 64].leak());
    while !deframer.is_complete() {
        let mut byte = [0];
        line.read_exact(&mut byte).unwrap();
        deframer.feed(&byte);
    }
    let welcome = Welcome {
        hello: deframer.frame().unwrap().unwrap().header.session,
        payload: 256,
    };
    let mut channel = Channel::new(Side::Firmware, vec![0; 1024].leak(), 256);
    channel.open(9, 256);
    channel.send_alone(Kind::Welcome, 9, &welcome.to_bytes());
    channel.push(&endless, 0).unwrap();
    let mut bytes = [0; 256];
    while let count @ 1.. = channel.output(&mut bytes) {
        line.write_all(&bytes[..count]).unwrap();
        channel.advance(count);
    }
    await_log(&board, "the firmware's catalog is malformed");
    board.finish().ok();
}
