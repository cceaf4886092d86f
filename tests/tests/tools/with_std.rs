//! Add-ons that use `std`.

use modreg_tests::*;
use std::path::PathBuf;

fn built(file: &str) -> PathBuf {
    let mut cargo = target().cargo_with_std("build").unwrap();
    cargo.args(["--lib", "--examples", "--manifest-path"]);
    xtask::run(cargo.arg(fixture("with_std/Cargo.toml"))).unwrap();
    target().output("debug").join(file)
}

/// A server with `typed` in its own process, and one with it isolated.
fn typed_servers(scratch: &Scratch) -> [Server; 2] {
    let addon = scratch.copy(built("examples/libtyped.so"), "typed.so");
    [false, true].map(|is_isolated| {
        let mut board = board();
        board.arg("-d").arg(format!("extension={addon}"));
        if is_isolated {
            isolate(
                &mut board,
                "typed",
                &[
                    &format!("read={}", scratch.0.display()),
                    "call=greet.*",
                    "call=delay.*",
                ],
            );
        }
        Server::start(&mut board, scratch.path(&format!("{is_isolated}.sock")))
    })
}

#[test]
fn futures_are_woken_by_threads_by_tokio_and_by_descriptors() {
    let (scratch, addon) = (Scratch::default(), built("libwith_std.so"));
    let server = Server::start(bare_board().arg("-l").arg(addon), scratch.path("s"));
    let (mut blocked, mut other) = (server.connect(), server.connect());
    blocked.send("threads.block\n");
    assert_eq!(other.ok("threads.from_tokio 21"), 42);
    assert_eq!(other.ok("threads.read"), 7);
    assert_has!(other.err("threads.panic"), "panicked: on its thread");
    wait_for("the thread", || other.ok("threads.unblock 5") == true);
    assert_eq!(blocked.reply()["result"], 5);
}

#[test]
fn owned_types_pass_and_a_value_that_does_not_fit_is_placed() {
    let scratch = Scratch::default();
    for server in typed_servers(&scratch) {
        let mut client = Varlink::connect(&server.socket);
        let mut call = |method: &str, parameters| {
            client.call(&format!("modreg.module.typed.{method}"), parameters)
        };
        for (method, parameters, result) in [
            ("Shout", json!({"text": "straße"}), json!("STRASSE")),
            (
                "Sums",
                json!({"lists": [[1, 65535], []]}),
                json!([65536, 0]),
            ),
            (
                "Invert",
                json!({"map": {"a": "b", "c": "d"}}),
                json!({"b": "a", "d": "c"}),
            ),
            ("Swap", json!({"pair": ["x", null]}), json!([null, "x"])),
            ("Narrow", json!({"small": -128, "wide": 2}), json!(256)),
        ] {
            assert_eq!(
                call(method, parameters),
                json!({"parameters": {"result": result}})
            );
        }
        for (method, parameters, cause) in [
            (
                "Sums",
                json!({"lists": [[], [1, 65536]]}),
                "lists: item 1: item 1: 65536 is out of range for u16",
            ),
            (
                "Invert",
                json!({"map": {"a": 1}}),
                "map: a: expected text, not an integer",
            ),
            (
                "Swap",
                json!({"pair": ["x"]}),
                "pair: expected 2 items, not 1",
            ),
            ("Narrow", json!({"small": 128}), "small"),
            ("Narrow", json!({"small": 1, "wide": -1}), "wide"),
            (
                "Narrow",
                json!({"small": 2, "wide": i64::MAX}),
                "out of range",
            ),
        ] {
            assert_has!(call(method, parameters)["parameters"]["message"], cause);
        }
    }
}

#[test]
fn a_struct_comes_back_unchanged_and_a_wrong_field_is_named() {
    let scratch = Scratch::default();
    let profile = json!({
        "name": "quiet \"night\"", "serial": i64::MIN, "mode": {"Fixed": {"percent": 40}},
        "steps": [{"celsius": -5}, {"celsius": 70}], "labels": {"gain": 0.5}, "spare": null,
    });
    for server in typed_servers(&scratch) {
        let mut client = Varlink::connect(&server.socket);
        let method = "modreg.module.typed.Retune";
        assert_eq!(client.ok(method, json!({"profile": profile})), profile);
        for (field, value, cause) in [
            (
                "steps",
                json!([{"celsius": 1}, {"celsius": "hot"}]),
                "steps[1].celsius: invalid type",
            ),
            (
                "steps",
                json!([{"kelvin": 1, "celsius": 1}]),
                "unknown field `steps.0.kelvin`",
            ),
            ("steps", json!([{}]), "steps[0]"),
            ("mode", json!("Auto"), "mode: unknown variant `Auto`"),
            ("spare", json!(256), "spare: invalid value"),
        ] {
            let mut wrong = profile.clone();
            wrong[field] = value;
            let reply = client.call(method, json!({"profile": wrong}));
            assert_has!(reply["parameters"]["message"], "profile: ", cause);
        }
    }
}

#[test]
fn an_error_keeps_its_causes_and_an_import_its_types() {
    let scratch = Scratch::default();
    let file = scratch.write("reading", "21");
    for server in typed_servers(&scratch) {
        let mut shell = server.connect();
        assert_eq!(shell.ok(&format!("typed.read {file}")), "21");
        assert_has!(
            shell.err(&format!("typed.read {file}s")),
            "typed.read: No such file or directory"
        );
        assert_eq!(
            shell.err("typed.parse x"),
            "typed.parse: bad reading: invalid digit found in string"
        );
        assert_eq!(shell.ok("typed.greet abc"), 3008);
        assert_eq!(shell.ok("typed.wait 5"), 5);
        assert_has!(
            shell.err("typed.misimport"),
            "greet.hello cannot be imported with these types: its signature is (name:s) -> s"
        );
    }
}

#[test]
fn owned_descriptors_pass_in_the_host_and_isolated() {
    let scratch = Scratch::default();
    scratch.copy(built("examples/libfiles.so"), "files.so");
    for is_isolated in [false, true] {
        let board = || {
            let mut board = scratch.board();
            if is_isolated {
                isolate(&mut board, "files", &[]);
            }
            board
        };
        let mut shell = Shell::start(&mut board(), "-l files");
        assert_eq!(shell.ok("files.twice abc"), 3 << 20);
        assert_eq!(shell.ok("files.frame abc"), json!([3, {"$fd": 0}]));
        assert_eq!(shell.ok("files.awaited abc"), json!({"$fd": 0}));
        let command = "-l files --attach 1 call files.greet &0";
        assert_eq!(run(&mut board(), command).ok(), "hello&0");
    }
}
