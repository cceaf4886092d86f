//! Programs and files from the release, against today's crates.

use crate::*;
use std::fs;
use xtask::pinned;

/// Builds the release's add-ons and programs, and gives a folder that has them all.
fn built() -> Scratch {
    let cargo = pinned::cargo(Target::Native, "", "build --workspace --bins --examples");
    xtask::run(&mut cargo.unwrap()).unwrap();
    let (scratch, output) = (
        Scratch::default(),
        pinned::workspace().unwrap().join("target/debug"),
    );
    for name in ["counter", "trace", "modbus"] {
        scratch.copy(
            output.join(format!("examples/lib{name}.so")),
            &format!("addons/{name}.so"),
        );
    }
    for name in ["firmware", "minimal-host", "poll-host"] {
        std::os::unix::fs::symlink(output.join(name), scratch.path(name)).unwrap();
    }
    for header in ["modreg.h", "modreg_host.h"] {
        scratch.copy(fixture("pinned").join(header), &format!("sources/{header}"));
    }
    for name in ["greet", "tally", "recorder", "host"] {
        scratch.copy(
            pinned::sources().join(format!("examples/c/{name}.c")),
            &format!("sources/{name}.c"),
        );
    }
    let script = r#"for name in greet tally recorder; do cc -shared -fPIC -o addons/$name.so sources/$name.c; done
        cc -o c-host sources/{host,greet}.c "$MODREG_SOURCE/target/dist/native/libmodreg.a""#;
    run(&mut user_shell(&scratch.0, script), "").ok();
    scratch
}

#[test]
fn the_released_tests_of_the_core_pass() {
    let mut cargo = pinned::cargo(Target::Native, "", "test --package pinned-tests").unwrap();
    let output = run(&mut cargo, "");
    assert_eq!(output.ok().matches("test result: ok").count(), 3);
}

#[test]
fn the_released_hosts_run_the_released_modules() {
    let scratch = built();
    let script = "./minimal-host addons/counter.so; ./c-host addons/counter.so
        ./firmware -l addons/tally.so call tally.twice
        board -l addons/modbus.so -l addons/recorder.so -d recorder.file=log check";
    assert_eq!(
        run(&mut user_shell(&scratch.0, script), "").ok(),
        "42\nHello, C!\n42\n2\nok: 8 modules, 0 instances"
    );
    let (config, socket) = (
        scratch.write("a.ini", "extension = addons/greet.so"),
        scratch.path("s"),
    );
    let host = Child::spawn(Command::new(scratch.path("poll-host")).args([&config, &socket]));
    wait_for("the socket", || {
        std::os::unix::net::UnixStream::connect(&socket).is_ok()
    });
    assert_eq!(Shell::connect(&socket).ok("greet.hello x"), "Hello, x!");
    host.finish().ok();
}

#[test]
fn the_released_firmware_runs_on_bare_metal() {
    let target = Target::CortexM3;
    let mut cargo = pinned::cargo(target, "examples/cortex-m", "build --release --bins").unwrap();
    xtask::run(cargo.env("CC", target.compiler().unwrap())).unwrap();
    let output = pinned::workspace()
        .unwrap()
        .join("target/thumbv7m-none-eabi/release");
    assert_eq!(images::cortex_m(&output.join("reconfigure")), b"2\n5\n9\n");
    assert_has!(
        String::from_utf8(images::cortex_m(&output.join("firmware"))).unwrap(),
        "main: Hello, M3! 48656c6c6f2c204d3321 3421780262",
        "blink: blink 10"
    );
}

/// An object may gain members, and a message may be worded anew. All else stays.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| {
            new.get(key)
                .is_some_and(|new| key == "message" && new.is_string() || extends(new, old))
        }),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn the_released_configuration_gets_the_released_replies() {
    let (scratch, session) = (built(), pinned::sources().join("session"));
    scratch.copy(session.join("board.ini"), "board.ini");
    let mut shell = Shell::start(bare_board().current_dir(&scratch.0), "-c board.ini");
    let [commands, replies] =
        ["commands", "replies.json"].map(|name| fs::read_to_string(session.join(name)).unwrap());
    assert_eq!(commands.lines().count(), replies.lines().count());
    for (command, reply) in commands.lines().zip(replies.lines()) {
        let (new, old) = (shell.ask(command), serde_json::from_str(reply).unwrap());
        assert!(extends(&new, &old), "{command}\nthen: {old}\nnow: {new}");
    }
}
