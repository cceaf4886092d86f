//! `examples/mqtt`, between libmodbus and mosquitto.

use crate::gateway::Gateway;
use modreg_tests::*;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;

fn broker(scratch: &Scratch, port: u16) -> Child {
    let config = format!("listener {port} 127.0.0.1\nallow_anonymous true\n");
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

fn publish_readings(is_isolated: bool) {
    let gateway = Gateway::new();
    let mut cargo = target().cargo_with_std("build").unwrap();
    xtask::run(cargo.args(["--quiet", "--manifest-path", "examples/mqtt/Cargo.toml"])).unwrap();
    let scratch = &gateway.scratch;
    scratch.copy(target().output("debug").join("libmqtt.so"), "mqtt.so");
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|free| free.local_addr())
        .unwrap()
        .port();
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
