//! `examples/mqtt`, between libmodbus and mosquitto.

use crate::gateway::Gateway;
use modreg_tests::*;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

fn broker(scratch: &Scratch, port: u16) -> Child {
    let config = format!("listener {port} 127.0.0.1\nallow_anonymous true\nlog_type all\n");
    let broker = Child::spawn(
        Command::new("/usr/sbin/mosquitto").args(["-c", &scratch.write("broker.conf", config)]),
    );
    wait_for("the broker", || {
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
    });
    broker
}

fn next_reading(port: u16) -> String {
    let args = format!("-h 127.0.0.1 -p {port} -t plant/# -v -C 1");
    run(&mut Command::new("mosquitto_sub"), &args).ok().into()
}

/// Builds the add-on, and gives a port for its broker.
fn prepare(scratch: &Scratch) -> u16 {
    let mut cargo = target().cargo_with_std("build").unwrap();
    xtask::run(cargo.args(["--quiet", "--manifest-path", "examples/mqtt/Cargo.toml"])).unwrap();
    scratch.copy(target().output("debug").join("libmqtt.so"), "mqtt.so");
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    free.local_addr().unwrap().port()
}

fn publish_readings(is_isolated: bool) {
    let gateway = Gateway::new();
    let scratch = &gateway.scratch;
    let port = prepare(scratch);
    let mut board = bare_board();
    board.args(["-c", &gateway.config]);
    for key in [
        "extension=mqtt",
        "mqtt.host=127.0.0.1",
        &format!("mqtt.port={port}"),
        "mqtt.topics=modbus.left",
        "mqtt.prefix=plant/",
    ] {
        board.args(["-d", key]);
    }
    if is_isolated {
        isolate(&mut board, "mqtt", &["network=On", "subscribe=modbus.*"]);
    }
    let _peers = (gateway.peer(1, 100), gateway.peer(2, 200));
    let mut shell = Shell::start(&mut board, "");
    for _ in 0..2 {
        // Without a broker the board runs on, and readings wait.
        wait_for("readings to wait", || {
            let status = shell.ok("mqtt.status");
            status["connected"] == false && status["queued"].as_u64() > status["delivered"].as_u64()
        });
        let waiting = shell.ok("mqtt.status")["queued"].as_u64();
        let _broker = broker(scratch, port);
        assert_eq!(next_reading(port), "plant/modbus/left [105,106]");
        wait_for("those that waited", || {
            shell.ok("mqtt.status")["delivered"].as_u64() >= waiting
        });
    }
    let output = shell.finish();
    assert_eq!(output.code, 0);
    assert_has!(output.err, "mqtt: no broker: ", "mqtt: connected");
}

#[test]
fn readings_reach_a_subscriber_across_a_restart_of_the_broker() {
    publish_readings(false);
}

#[test]
fn they_do_with_the_publisher_isolated_too() {
    publish_readings(true);
}

/// A board whose `meter.send FIRST END` emits the events `meter.N`.
fn metered(scratch: &Scratch, port: u16) -> Command {
    let code = r#"MODREG_HANDLER(send) {
        char topic[32];
        for (int at = args[0].as.integer; at < args[1].as.integer; at++)
            if (sprintf(topic, "meter.%d", at), modreg_publish(context, topic, modreg_long(at))) return 1;
        return 0;
    }"#;
    let meter = Addon::new("meter").code(code);
    let items = r#"X(FUNCTION, send, send, "(first:l, end:l)", "")"#;
    meter.items(items).build(scratch);
    let config = format!(
        "state_dir = state\nextension = meter\nextension = mqtt\n[mqtt]\nhost = 127.0.0.1\nport = {port}\ntopics = meter.*\n"
    );
    let mut board = scratch.board();
    board.args(["-c", &scratch.write("board.ini", config)]);
    board
}

#[track_caller]
fn await_status(shell: &mut Shell, key: &str, value: impl Into<Value>) {
    let value = value.into();
    wait_for(key, || shell.ok("mqtt.status")[key] == value);
}

/// Waits for the last of `expected`, which must be just the numbers that the broker has received.
#[track_caller]
fn assert_received(broker: &Child, expected: impl Iterator<Item = u32>) {
    let expected: Vec<_> = expected.collect();
    let received = || -> Vec<u32> {
        let log = broker.err();
        let topics = log.split("'modreg/meter/").skip(1);
        topics
            .filter_map(|rest| rest.split_once('\'')?.0.parse().ok())
            .collect()
    };
    wait_for("the last message", || received().last() == expected.last());
    let received = received();
    assert!(
        received == expected,
        "{} of {}: {received:?}",
        received.len(),
        expected.len()
    );
}

/// Gives a port that leads to the broker's, as a mobile network would: each answer is 250 ms late.
fn distant(port: u16) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let own = listener.local_addr().unwrap().port();
    let pass = |mut from: TcpStream, mut to: TcpStream, delay| {
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = from.read(&mut bytes) {
                std::thread::sleep(Duration::from_millis(delay));
                let _ = to.write_all(&bytes[..count]);
            }
            let _ = to.shutdown(Shutdown::Both);
        })
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            if let Ok(broker) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
                pass(client.try_clone().unwrap(), broker.try_clone().unwrap(), 0);
                pass(broker, client, 250);
            }
        }
    });
    own
}

#[test]
fn hundreds_that_wait_when_a_connection_breaks_all_arrive_in_order() {
    let scratch = Scratch::default();
    let port = prepare(&scratch);
    let deaf = broker(&scratch, port);
    let mut shell = Shell::start(&mut metered(&scratch, distant(port)), "");
    await_status(&mut shell, "connected", true);
    deaf.signal("STOP");
    shell.ok("meter.send 0 300");
    drop(deaf);
    let broker = broker(&scratch, port);
    assert_received(&broker, 0..300);
    await_status(&mut shell, "delivered", 300);
}

#[test]
fn the_backlog_outlasts_the_board_within_its_bound_and_drops_are_counted() {
    let scratch = Scratch::default();
    let port = prepare(&scratch);
    let mut board = metered(&scratch, port);
    isolate(&mut board, "mqtt", &["network=On", "subscribe=meter.*"]);
    let start = |keys: &str| {
        let mut again = Command::new(board.get_program());
        Shell::start(again.args(board.get_args()).current_dir(&scratch.0), keys)
    };
    // An orderly stop keeps all, and a kill what has been stored.
    let mut shell = start("-d mqtt.queue=300");
    shell.ok("meter.send 0 200");
    shell.finish();
    let mut shell = start("-d mqtt.queue=300");
    shell.ok("meter.send 200 350");
    await_status(&mut shell, "dropped", 50);
    wait_for("the count on the disk", || {
        scratch
            .read("state/data/mqtt/backlog")
            .contains(r#""dropped":50"#)
    });
    shell.child().signal("KILL");
    drop(shell);
    let file = "state/data/mqtt/backlog";
    scratch.write(file, scratch.read(file) + r#"{"message":{"num"#);

    let first = broker(&scratch, port);
    let mut shell = start("");
    assert_received(&first, 0..300);
    await_status(&mut shell, "waiting", 0);
    assert_eq!(shell.ok("mqtt.status")["dropped"], 51);
    shell.ok("health mqtt");
    shell.finish();
    drop(first);

    // What was delivered is not sent again, and bytes bound the backlog too.
    let mut shell = start("-d mqtt.backlog=4K");
    shell.ok("meter.send 1000 1200");
    let status = shell.ok("mqtt.status");
    let waiting = status["waiting"].as_u64().unwrap() as u32;
    assert!((10..200).contains(&waiting), "{status}");
    assert_eq!(status["dropped"], 251 - waiting);
    shell.finish();
    assert!(scratch.read(file).len() <= 8192);
    let second = broker(&scratch, port);
    let _shell = start("");
    assert_received(&second, 1000..1000 + waiting);
}
