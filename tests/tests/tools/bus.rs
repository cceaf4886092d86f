//! The Modbus example against a peer whose every byte the test chooses.

use modreg_tests::*;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::time::{Duration, Instant};

/// The far end of the terminal `tty`.
struct Line {
    _socat: Child,
    stream: UnixStream,
}

impl Line {
    fn new(scratch: &Scratch) -> Self {
        let listener = UnixListener::bind(scratch.path("line")).unwrap();
        let socat = Child::spawn(
            Command::new("socat")
                .current_dir(&scratch.0)
                .args(["PTY,link=tty,rawer", "UNIX-CONNECT:line"]),
        );
        Self {
            _socat: socat,
            stream: listener.accept().unwrap().0,
        }
    }

    fn request(&mut self) -> [u8; 8] {
        let mut request = [0; 8];
        self.stream.read_exact(&mut request).unwrap();
        request
    }

    fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }
}

fn framed(body: &[u8]) -> Vec<u8> {
    let step = |sum: u16, _| sum >> 1 ^ if sum & 1 == 1 { 0xa001 } else { 0 };
    let sum = body.iter().fold(0xffff, |sum, &byte| {
        (0..8).fold(sum ^ u16::from(byte), step)
    });
    [body, &sum.to_le_bytes()].concat()
}

fn start(scratch: &Scratch, config: &str) -> Shell {
    let mut shell = Shell::start(
        &mut board(),
        &format!("-c {}", scratch.write("board.ini", config)),
    );
    shell.ok("watch *");
    shell
}

#[test]
fn two_units_share_a_bus_with_silence_between_frames_and_an_echo() {
    let scratch = Scratch::default();
    let mut line = Line::new(&scratch);
    let port = |name, unit| {
        format!(
            "[modbus.port:{name}]\ndevice = tty\nbaud = 1200\nstop_bits = 2\nunit = {unit}\nperiod = 1\ntimeout = 60000\n"
        )
    };
    let mut shell = start(&scratch, &(port("one", 1) + &port("two", 2)));
    assert_has!(
        run(Command::new("stty").current_dir(&scratch.0), "-F tty").ok(),
        "1200"
    );
    assert_has!(
        run(Command::new("stty").current_dir(&scratch.0), "-a -F tty").ok(),
        " cstopb"
    );
    let mut answered: Option<Instant> = None;
    for (unit, name) in [(1, "one"), (2, "two"), (1, "one"), (2, "two")] {
        let request = line.request();
        // A slow machine only lengthens the gap.
        assert!(answered.is_none_or(|at| at.elapsed() >= Duration::from_millis(32)));
        assert_eq!(request[0], unit);
        answered = Some(Instant::now());
        line.send(
            &[
                &request[..],
                &framed(&[9, 3, 2, 0, 99]),
                &framed(&[unit, 3, 2, 0, unit]),
            ]
            .concat(),
        );
        assert_eq!(
            shell.event(),
            json!({"event": format!("modbus.{name}"), "value": [unit]})
        );
    }
    line.request();
    line.send(&framed(&[1, 0x83, 2]));
    assert_has!(shell.event(), "exception: 2 (illegal data address)");
}

#[test]
fn the_time_out_is_for_each_byte_and_not_for_the_whole_frame() {
    let scratch = Scratch::default();
    let mut line = Line::new(&scratch);
    let mut shell = start(
        &scratch,
        "[modbus.port:slow]\ndevice = tty\ncount = 20\ntimeout = 3000\n",
    );
    line.request();
    for byte in framed(&[&[1, 3, 40][..], &[0; 40]].concat()) {
        line.send(&[byte]);
        std::thread::sleep(Duration::from_millis(80));
    }
    assert_eq!(shell.event()["event"], "modbus.slow");
}

#[test]
fn a_range_past_the_last_register_and_a_mismatch_on_one_bus_are_refused() {
    let scratch = Scratch::default();
    let _line = Line::new(&scratch);
    let ports = [
        ("last", "register = 65534\ncount = 2"),
        ("past", "register = 65535\ncount = 2"),
        ("fast", "baud = 19200"),
    ];
    let mut shell = start(
        &scratch,
        &ports
            .map(|(name, rest)| format!("[modbus.port:{name}]\ndevice = tty\n{rest}\n"))
            .concat(),
    );
    assert_has!(shell.err("set last.register 65535"), "past register 65535");
    assert_has!(shell.row("past")["reason"], "past register 65535");
    assert_has!(shell.row("fast")["reason"], "other baud");
}

#[test]
fn read_now_takes_its_turn_and_never_gets_the_answer_to_a_cancelled_request() {
    let scratch = Scratch::default();
    let mut line = Line::new(&scratch);
    let config = scratch.write(
        "board.ini",
        "[modbus.port:meter]\ndevice = tty\nperiod = 86400000\ntimeout = 3000\n",
    );
    let server = Server::start(board().args(["-c", &config]), scratch.path("s"));
    let (mut first, mut second) = (server.connect(), server.connect());
    first.send("meter.read_now 258 2\n");
    assert_eq!(line.request()[2..6], [0, 0, 0, 1]);
    line.send(&framed(&[1, 3, 2, 0, 9]));
    assert_eq!(line.request()[2..6], [1, 2, 0, 2]);
    assert_eq!(second.ok("meter.read"), json!([9]));
    drop(first);
    second.send("meter.read_now 7 2\n");
    std::thread::sleep(Duration::from_millis(100));
    line.send(&framed(&[1, 3, 4, 0, 1, 0, 1]));
    assert_eq!(line.request()[2..6], [0, 7, 0, 2]);
    line.send(&framed(&[1, 3, 4, 0, 70, 0, 80]));
    assert_eq!(second.reply()["result"], json!([70, 80]));
    assert_has!(second.err("meter.read_now 65535 2"), "past register 65535");
    assert_has!(second.err("meter.read_now 0 0"), "from 1 to 125");
}
