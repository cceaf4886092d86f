//! The `health` hook of add-ons, and the command that asks it.

use modreg_tests::*;

/// Its hook answers from a timer, once the file `NAME.hold` is gone. It fails while `NAME.sick` exists.
fn patient(scratch: &Scratch, name: &str) {
    let code = format!(
        r#"static modreg_reply reply;
        MODREG_LISTENER(look) {{
            if (!access("{name}.hold", F_OK)) return modreg_timer(context, 1000, 0, look, 0, 0);
            if (!access("{name}.dead", F_OK)) CRASH;
            if (!access("{name}.sick", F_OK)) return modreg_finish_failed(context, &reply, 7, "no signal");
            return modreg_finish(context, &reply, modreg_null());
        }}
        MODREG_HANDLER(check) {{
            modreg_log(context, 3, "asked");
            return modreg_defer(context, 0, 0, &reply) ?: modreg_timer(context, 1000, 0, look, 0, 0);
        }}"#
    );
    let addon = Addon::new(name).code(&code);
    addon.items("X(HOOK, health, check)").build(scratch);
}

/// `near` runs in the board's process, and `far` is isolated.
fn serve(scratch: &Scratch, timeout: &str) -> Server {
    patient(scratch, "near");
    patient(scratch, "far");
    let mut board = scratch.board();
    board.args(["-l", "near", "-d", &format!("health_timeout={timeout}")]);
    Server::start(isolate(&mut board, "far", &[]), "socket".into())
}

fn remove(scratch: &Scratch, name: &str) {
    std::fs::remove_file(scratch.path(name)).unwrap();
}

#[test]
fn health_asks_every_hook_and_names_each_that_fails_over_both_protocols() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "0");
    let mut client = server.connect();
    let mut varlink = Varlink::connect(&server.socket);
    let all = json!({"near": "healthy", "far": "healthy"});
    assert_eq!(client.ok("health"), all);
    assert_eq!(varlink.ok("modreg.board.Health", json!({})), all);
    assert_eq!(client.ok("health crc"), json!({"crc": "healthy"}));
    assert_has!(client.err("health neat"), "no module neat");

    scratch.write("far.sick", "");
    assert_eq!(client.ok("health near"), json!({"near": "healthy"}));
    assert_eq!(client.err("health"), "far: health: no signal");
    let reply = varlink.call("modreg.board.Health", json!({"name": "far"}));
    assert_eq!(reply["parameters"]["code"], 7, "{reply}");
    scratch.write("near.sick", "");
    assert_has!(client.err("health"), "far: health: no", "near: health: no");
    let asked = run(bare_board().args(["--socket", &server.socket]), "health");
    assert_has!(asked.failed(), "no signal");
}

#[test]
fn health_fails_for_a_configured_add_on_that_is_missing_or_did_not_start() {
    let scratch = Scratch::default();
    Addon::new("lame").start("return 1").build(&scratch);
    let mut shell = Shell::start(&mut scratch.board(), "-d extension=lame -d extension=gone");
    assert_has!(shell.err("health"), "lame", "gone: refused");
    assert_has!(shell.err("gone.get"), "its file was refused");
    shell.ok("health crc");
}

#[test]
fn other_clients_are_served_while_a_hook_waits_and_a_reload_asks_again() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "0");
    for name in ["near", "far"] {
        let asked = || {
            server
                .child
                .err()
                .matches(&format!("{name}: asked"))
                .count()
        };
        let mut waiter = server.connect();
        scratch.write(&format!("{name}.hold"), "");
        waiter.send(format!("health {name}\n"));
        wait_for("the hook", || asked() == 1);
        let mut other = server.connect();
        assert_eq!(other.ok(&format!("{name}.get")), 1);
        other.ok(&format!("reload {name}"));
        wait_for("the new version's hook", || asked() == 2);
        remove(&scratch, &format!("{name}.hold"));
        assert_eq!(waiter.reply()["result"][name], "healthy");
    }
}

#[test]
fn a_hook_that_never_answers_or_dies_has_failed() {
    let scratch = Scratch::default();
    let server = serve(&scratch, "0.05");
    for name in ["near", "far"] {
        scratch.write(&format!("{name}.hold"), "");
        let reply = server.connect().ask(&format!("health {name}"));
        assert_eq!(reply["error"]["kind"], "TimedOut", "{reply}");
    }
    let scratch = Scratch::default();
    let server = serve(&scratch, "0");
    scratch.write("far.dead", "");
    assert_has!(server.connect().err("health"), "far: health", "SIGSEGV");
}

#[test]
fn the_shell_waits_for_a_hook_and_a_module_that_did_not_start_is_unhealthy() {
    let scratch = Scratch::default();
    patient(&scratch, "near");
    let broken = Addon::new("broken").start(r#"return modreg_fail(context, 1, "no bus")"#);
    let broken = broken.code("MODREG_HANDLER(check) { return 0; }");
    broken.items("X(HOOK, health, check)").build(&scratch);
    let mut shell = Shell::start(&mut scratch.board(), "-l near");
    assert_eq!(shell.ok("health"), json!({"near": "healthy"}));
    shell.err("load broken");
    assert_has!(shell.err("health"), "broken", "no bus");
}
