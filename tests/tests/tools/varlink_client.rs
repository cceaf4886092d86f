//! The client from the makers of Varlink, unchanged.

use modreg_tests::*;
use std::process::Command;

fn prepare(scratch: &Scratch) -> String {
    Addon::new("beat")
        .code(r#"MODREG_LISTENER(tick) { return modreg_publish(context, "beat.tick", modreg_long(1)); }"#)
        .start("modreg_timer(context, 10000, 10000, tick, 0, 0)")
        .items(r#"X(CLASS, door, int, "", "") X(METHOD, get, get, "() -> l", "Says whether it is open.")"#)
        .build(scratch);
    let folders = format!("extension_dir = .:{}", dist().join("addons").display());
    scratch.write("a.ini", folders + "\nextension = counter\nextension = delay\nextension = tally\n[beat.door:left_door]\n")
}

fn python() -> Command {
    let mut python = Command::new("python3");
    python.env(
        "PYTHONPATH",
        xtask::setup::python_package("varlink==31.0.0").unwrap(),
    );
    python
}

fn use_it(scratch: &Scratch) {
    assert_has!(
        run(
            python().arg(fixture("varlink_client.py")),
            &scratch.path("s")
        )
        .ok(),
        "interface modreg.board",
        "# Says whether it is open.\nmethod Get() -> (result: int)",
        "sum {'result': 4611686018427387905}\nwaited {'result': 5}\nmethod {'result': 1}",
        "refused modreg.board.Failed NotFound",
        "events ['beat.tick', 'beat.tick', 'beat.tick']"
    );
}

#[test]
fn it_works_against_the_board() {
    let scratch = Scratch::default();
    let _server = Server::start(
        bare_board().args(["-c", &prepare(&scratch)]),
        scratch.path("s"),
    );
    use_it(&scratch);
}

#[test]
fn it_works_against_a_host_in_c() {
    let scratch = Scratch::default();
    let host = Child::spawn(scratch.c_host("serving_host.c").arg(prepare(&scratch)));
    assert_eq!(host.line(), "serving\n");
    use_it(&scratch);
    Shell::connect(&scratch.path("s")).ok("reconfigure");
    host.finish().ok();
    assert!(!scratch.0.join("s").exists());
}

#[test]
fn an_isolated_zlib_compresses_eight_mib_for_it_and_for_another_module() {
    if target() != Target::Native {
        return left_out("all of it, since only the workstation has zlib");
    }
    let scratch = Scratch::default();
    let source = std::fs::read_to_string(fixture("squeeze.c")).unwrap();
    scratch.library("squeeze.so", &source, &["-lz"]);
    let code = r#"enum { SIZE = 8 << 20 };
        static char data[SIZE], packed[SIZE], back[SIZE];
        static long round_trip(modreg_context *context) {
            for (int at = 0; at < SIZE / 2; at++) data[at] = rand();
            modreg_value argument = modreg_bytes(data, SIZE);
            modreg_result first = modreg_result_in(packed, SIZE), second = modreg_result_in(back, SIZE);
            if (modreg_call_function(context, "squeeze.pack", &argument, 1, &first)) return -1;
            if (modreg_call_function(context, "squeeze.unpack", &first.value, 1, &second)) return -2;
            return second.value.length == SIZE && !memcmp(second.value.as.text, data, SIZE) ? first.value.length >> 20 : -3;
        }"#;
    Addon::new("user")
        .code(code)
        .gives("round_trip(context)")
        .build(&scratch);
    let mut board = scratch.board();
    isolate(board.args(["-l", "user"]), "squeeze", &["hold_timeout=0"]);
    let server = Server::start(&mut board, "s".into());
    assert_eq!(server.connect().ok("user.get"), 4);
    let client = run(python().arg(fixture("squeeze_client.py")), &server.socket);
    assert_eq!(client.ok(), "True True 4");
}
