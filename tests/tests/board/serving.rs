use modreg_tests::*;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

fn serve(scratch: &Scratch) -> Server {
    Server::start(
        board()
            .args(["-l", "greet", "-l"])
            .arg(forms()[3].addon.as_ref().unwrap()),
        scratch.path("s"),
    )
}

#[test]
fn the_socket_is_private_a_stale_one_is_replaced_and_sigterm_closes() {
    let scratch = Scratch::default();
    drop(UnixListener::bind(scratch.path("s")).unwrap());
    let server = serve(&scratch);
    let client = |args: &[&str]| {
        run(
            bare_board().args(["--socket", &server.socket]).args(args),
            "",
        )
    };
    assert_eq!(
        std::fs::metadata(&server.socket)
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_has!(
        run(&mut board(), &format!("serve --socket {}", server.socket)).failed(),
        "another service"
    );
    assert_has!(
        run(
            &mut board(),
            &format!("serve --socket {}", scratch.write("file", "kept"))
        )
        .failed(),
        "not a socket"
    );
    assert_eq!(
        client(&["call", "greet.hello", "it's \"é\"\n[x"]).ok(),
        "Hello, it's \"é\"\n[x!"
    );
    assert_eq!(
        client(&["probe.reverse", "[1, \"a b\"]"]).ok(),
        "[\"a b\", 1]"
    );
    assert_eq!(
        client(&["--json", "call", "probe.add", "-1", "3"]).json()["result"],
        2
    );
    assert_has!(
        client(&["load", addon("counter").to_str().unwrap()]).failed(),
        "only a name inside extension_dir"
    );
    assert_has!(
        client(&["load", "../addons/counter"]).failed(),
        "only a name"
    );
    assert_eq!(
        (
            client(&["--json", "lod"]).code,
            client(&["load", "counter"]).ok()
        ),
        (1, "")
    );
    let output = server.stop();
    assert_eq!(
        (output.code, output.log().pop()),
        (0, Some("probe: shutdown"))
    );
    assert!(!scratch.0.join("s").exists() && scratch.read("file") == "kept");
}

#[test]
fn no_client_holds_up_another_and_a_vanished_one_leaves_nothing() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let [mut main, mut half, mut deaf, mut group, mut holder] = [(); 5].map(|()| server.connect());
    half.send("set greet.word Ha");
    deaf.ok("watch flood");
    deaf.send("probe.fill 60000\n".repeat(200));
    group.send("begin\nset greet.word Inside\ngreet.hello x\n");
    holder.ok("new probe.cell");
    holder.ok("probe.open 1");
    assert_has!(main.err("@1.get"), "holds no such object");
    assert_has!(main.err("reload probe"), "probe.cell (held by the host)");
    for _ in 0..200 {
        main.ok(&format!("probe.shout flood {}", "x".repeat(5000)));
    }
    assert_eq!(
        (
            main.ok("greet.hello x"),
            main.usage()["objects"]["used"].take()
        ),
        (json!("Hello, x!"), json!(2))
    );
    group.send("end\n");
    assert_eq!([(); 4].map(|()| group.reply())[2]["result"], "Inside, x!");
    (0..200).for_each(|_| assert_eq!(deaf.reply()["ok"], true));
    while deaf.event().get("dropped").is_none() {}
    drop((half, holder));
    wait_for("the objects to be freed", || {
        main.usage()["objects"]["used"] == 0
    });
    assert_eq!(main.ok("greet.hello x"), "Hello, x!");
}

#[test]
fn limits_are_refused_clearly() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    let mut clients: Vec<Shell> = (0..64).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.ok("list"));
    assert_has!(server.connect().reply(), "at most 64 clients");
    clients.clear();
    let exchange = |text: &str| {
        let (mut stream, mut reply) = (UnixStream::connect(&server.socket).unwrap(), String::new());
        let _ = stream.write_all(text.as_bytes());
        let _ = stream.shutdown(std::net::Shutdown::Write);
        let _ = stream.read_to_string(&mut reply);
        reply
    };
    wait_for("a free slot", || {
        exchange("probe.add 1 2") == "{\"ok\":true,\"result\":3}\n"
    });
    assert_has!(exchange("begin\nprobe.count\n"), "none of it ran");
    assert_has!(exchange("'begin'\nprobe.count\n"), "none of it ran");
    assert_has!(exchange("probe.count\n"), "\"result\":1");
}

#[test]
fn an_idle_service_makes_no_wake_ups() {
    let scratch = Scratch::default();
    let server = serve(&scratch);
    server.connect().ok("probe.later 1 false");
    let switches = || {
        std::fs::read_to_string(format!("/proc/{}/status", server.child.id()))
            .unwrap()
            .lines()
            .filter(|line| line.contains("ctxt"))
            .collect::<String>()
    };
    let sleeping = || {
        std::fs::read_to_string(format!("/proc/{}/stat", server.child.id()))
            .unwrap()
            .contains(") S ")
    };
    wait_for("a second without a wake-up", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_secs(1));
        sleeping() && switches() == before
    });
}
