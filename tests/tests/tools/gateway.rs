use modreg_tests::*;
use std::process::Command;

pub struct Gateway {
    pub scratch: Scratch,
    pub config: String,
}

impl Gateway {
    pub fn new() -> Self {
        let scratch = Scratch::default();
        xtask::run(
            Target::Native
                .cc()
                .unwrap()
                .arg(fixture("modbus_peer.c"))
                .args(["-lmodbus", "-o", &scratch.path("peer")]),
        )
        .unwrap();
        ["modbus", "recorder"]
            .iter()
            .for_each(|name| _ = scratch.copy(addon(name), &format!("{name}.so")));
        let config = "extension_dir = .\nextension = recorder\n[recorder]\nfile = events.log\ntopic = *\n\
            [modbus.port:left]\ndevice = tty1\nunit = 1\nregister = 5\ncount = 2\nperiod = 20\n\
            [modbus.port:right]\ndevice = tty2\nbaud = 115200\nunit = 2\nperiod = 20\n";
        Self {
            config: scratch.write("board.ini", config),
            scratch,
        }
    }

    pub fn peer(&self, unit: u8, base: u16) -> Child {
        let link = self.scratch.path(&format!("tty{unit}"));
        let _ = std::fs::remove_file(&link);
        let peer = Child::spawn(Command::new(self.scratch.path("peer")).args([
            &link,
            &unit.to_string(),
            &base.to_string(),
        ]));
        wait_for("the peer's terminal", || {
            std::path::Path::new(&link).exists()
        });
        peer
    }

    /// Waits for `count` more lines like this.
    #[track_caller]
    fn records(&self, line: &str, count: usize) {
        let seen = || {
            self.scratch
                .read("events.log")
                .lines()
                .filter(|other| other.starts_with(line))
                .count()
        };
        let goal = seen() + count;
        wait_for(line, || seen() >= goal);
    }
}

#[test]
fn two_ports_are_polled_and_each_survives_its_own_faults() {
    poll_two_ports(Gateway::new());
}

#[test]
fn the_same_holds_with_the_driver_isolated() {
    let gateway = Gateway::new();
    let (keys, config) = (
        emulation_keys("modbus").join("\n"),
        gateway.scratch.read("board.ini"),
    );
    gateway.scratch.write(
        "board.ini",
        format!("{keys}\n{config}[isolate:modbus]\nwrite = /dev/pts\nemit = fault.modbus.*\n"),
    );
    poll_two_ports(gateway);
}

fn poll_two_ports(gateway: Gateway) {
    let (left, right) = (gateway.peer(1, 100), gateway.peer(2, 200));
    let mut board = bare_board();
    gateway.scratch.count_allocations(&mut board);
    let mut shell = Shell::start(&mut board, &format!("-c {}", gateway.config));
    gateway.records("modbus.left [105, 106]", 3);
    gateway.records("modbus.right [200]", 3);
    let allocations = shell.ok("mallocs.count");
    left.signal("USR1");
    gateway.records("fault.modbus.left \"no answer in time\"", 1);
    gateway.records("modbus.right [200]", 20);
    assert_has!(shell.err("left.read"), "no answer in time");
    left.signal("USR1");
    right.signal("USR2");
    gateway.records("modbus.left [105, 106]", 3);
    wait_for("the bad checksum", || {
        gateway
            .scratch
            .read("events.log")
            .contains("fault.modbus.right \"bad checksum\"")
    });
    drop(right);
    std::fs::remove_file(gateway.scratch.path("tty2")).unwrap();
    gateway.records("fault.modbus.right \"the device is absent\"", 1);
    let _right = gateway.peer(2, 300);
    gateway.records("modbus.right [300]", 3);
    assert_eq!(shell.ok("mallocs.count"), allocations);
    let log = gateway.scratch.read("events.log");
    let right_values = [
        "modbus.left [105, 106]",
        "modbus.right [200]",
        "modbus.right [300]",
    ];
    assert!(
        log.lines()
            .filter(|line| line.starts_with("modbus."))
            .all(|line| right_values.contains(&line)),
        "{log}"
    );
}

#[test]
fn socat_calls_and_watches_while_another_client_stalls_and_the_driver_reloads() {
    let gateway = Gateway::new();
    let _peers = (gateway.peer(1, 100), gateway.peer(2, 200));
    let server = Server::start(
        bare_board().args(["-c", &gateway.config]),
        gateway.scratch.path("s"),
    );
    let mut stalled = server.connect();
    stalled.send("left.re");
    gateway.records("modbus.left", 1);
    let mut socat =
        Child::spawn(Command::new("socat").args(["-", &format!("UNIX-CONNECT:{}", server.socket)]));
    socat.send("left.read\nwatch modbus.right\n");
    let expected = [
        r#"{"ok":true,"result":[105,106]}"#,
        r#"{"ok":true}"#,
        r#"{"event":"modbus.right","value":[200]}"#,
    ];
    expected
        .iter()
        .for_each(|line| assert_eq!(socat.line().trim_end(), *line));
    assert_has!(
        run(bare_board().args(["-c", &gateway.config]), "check").failed(),
        "the device is in use"
    );
    let mut admin = server.connect();
    for round in 0..5 {
        let mut changed = std::fs::read(addon("modbus")).unwrap();
        changed.push(round);
        gateway.scratch.write("modbus.so", changed);
        admin.ok("reload modbus");
        gateway.records("modbus.left [105, 106]", 2);
    }
    assert_eq!(admin.ok("info")["retained"].as_array().unwrap().len(), 5);
    assert_eq!(server.stop().code, 0);
}

#[test]
fn a_host_with_std_and_its_own_loop_mounts_the_service() {
    let gateway = Gateway::new();
    let target = target();
    let mut cargo = target.cargo_with_std("build").unwrap();
    xtask::run(cargo.args([
        "--quiet",
        "--package=example-hosts",
        "--bin=poll-host",
        "--package=modreg-fixtures",
        "--example=hosted",
    ]))
    .unwrap();
    let built = target.output("debug");
    gateway
        .scratch
        .copy(built.join("examples/libhosted.so"), "hosted.so");
    let (_peer, socket) = (gateway.peer(1, 100), gateway.scratch.path("s"));
    let host = Child::spawn(
        target
            .runner(&built.join("poll-host"))
            .args([&gateway.config, &socket]),
    );
    while host.line() != "modbus.left [105, 106]\n" {}
    for mut shell in [
        Shell::connect(&socket),
        Shell::start(&mut gateway.scratch.board(), ""),
    ] {
        shell.ok("load hosted");
        assert_eq!(shell.ok("hosted.shout straße"), "STRASSE");
        assert_eq!(
            shell.err("hosted.explode"),
            "hosted.explode: panicked: something went wrong"
        );
        shell.ok("watch hosted.done");
        shell.ok("hosted.work 1");
        assert_eq!(shell.event()["event"], "hosted.done");
        // This wake comes when its owner is gone.
        shell.send("begin\nhosted.work 100\nunload hosted\nend\nload hosted\nhosted.work 300\n");
        (0..6).for_each(|_| assert_eq!(shell.reply()["ok"], true));
        shell.event();
        shell.ok("list");
        assert!(shell.earlier_events().is_empty());
    }
    assert_eq!(host.finish().code, 0);
}
