//! The service runs every whole line, and answers every command that ran.

use modreg_tests::*;
use std::io::Write;
use std::os::unix::net::UnixStream;

fn serve(scratch: &Scratch, addon: Addon<'_>) -> Server {
    addon.build(scratch);
    Server::start(
        scratch
            .board_in("ulimit -n 64; exec \"$@\"")
            .args(["-l", addon.path]),
        "s".into(),
    )
}

#[test]
fn lines_run_although_their_client_closes_during_the_first() {
    let scratch = Scratch::default();
    let code = r#"static long total; MODREG_HANDLER(bump) { if (!total++) { TOUCH("napping"); AWAIT("closed"); } return 0; }"#;
    let server = serve(
        &scratch,
        Addon::new("tick")
            .code(code)
            .gives("total")
            .items(r#"X(FUNCTION, bump, bump, "()", "")"#),
    );
    let mut client = UnixStream::connect(&server.socket).unwrap();
    client
        .write_all(("tick.bump\n".repeat(3000) + "tick.bump").as_bytes())
        .unwrap();
    scratch.await_file("napping");
    drop(client);
    scratch.write("closed", "");
    let mut other = server.connect();
    wait_for("every whole line", || other.ok("tick.get") == 3000);
    assert_eq!(other.ok("tick.get"), 3000);
}

#[test]
fn each_command_of_a_group_with_huge_replies_gets_its_reply_or_an_error() {
    let scratch = Scratch::default();
    let code = "MODREG_HANDLER(text) { static char all[60000]; return modreg_return(context, result, modreg_bytes(memset(all, 120, sizeof all), sizeof all)); }";
    let items = r#"X(FUNCTION, text, text, "() -> s", "")"#;
    Addon::new("big").code(code).items(items).build(&scratch);
    let args = ["-l", "big", "-d", "client_memory=400K"];
    let server = Server::start(scratch.board().args(args), "s".into());
    let mut client = server.connect();
    assert_has!(
        client.err(&("a".repeat(416 * 1024 + 1) + "plain")),
        "longer than"
    );
    client.send(format!("begin\n{}end\n", "big.text\n".repeat(100)));
    server.connect().ok("list");
    let replies: Vec<_> = (0..102).map(|_| client.reply()).collect();
    assert_eq!(replies[1]["result"].as_str().unwrap().len(), 60_000);
    assert_has!(replies[101], "the command ran");
    assert_eq!(client.ok("big.get"), 1);
}

#[test]
fn the_replies_before_a_crash_arrive() {
    let scratch = Scratch::default();
    let server = serve(&scratch, Addon::new("cam").gives("CRASH"));
    let mut client = server.connect();
    client.send("crc.crc32 1\ncam.get\n");
    assert_eq!(client.reply()["ok"], true);
}

#[test]
fn a_line_means_the_same_however_it_is_spelt_or_whatever_it_ends_in() {
    let scratch = Scratch::default();
    let server = serve(&scratch, Addon::new("idle"));
    let mut client = server.connect();
    for begin in ["\u{feff}begin", "\"begin\"", " b'eg'in\r"] {
        client.send(format!("{begin}\n"));
        server.connect().ok("list");
        client.send("set thermal.unit fahrenheit\n'end'\n");
        (0..3).for_each(|_| assert_eq!(client.reply()["ok"], true));
        assert_eq!(client.ok("get thermal.unit"), "celsius");
    }
    assert_has!(
        client.err(&format!("begin{}", "''".repeat(99))),
        "stands alone"
    );
    assert_eq!(client.ok("idle.get"), 1);
}

#[test]
fn a_client_waits_for_a_free_descriptor_while_the_service_rests() {
    let scratch = Scratch::default();
    let code = r#"static int fds[99], n;
        MODREG_LISTENER(tick) { if (!access("give", F_OK)) while (n) close(fds[--n]); return 0; }
        static int hog(void) { while ((fds[n] = open("/dev/null", O_RDONLY)) >= 0) n++; return 1; }"#;
    let server = serve(
        &scratch,
        Addon::new("hog")
            .code(code)
            .gives("hog()")
            .start("modreg_timer(context, 0, 50000, tick, 0, 0)"),
    );
    let mut first = server.connect();
    first.ok("hog.get");
    let mut second = server.connect();
    second.send("crc.crc32 1\n");
    let is_asleep = || {
        std::fs::read_to_string(format!("/proc/{}/stat", server.child.id()))
            .unwrap()
            .contains(") S ")
    };
    first.ok("list");
    wait_for("the service to rest", is_asleep);
    scratch.write("give", "");
    assert_eq!(second.reply()["ok"], true);
}

#[test]
fn a_plain_client_of_a_full_service_gets_plain_text() {
    let scratch = Scratch::default();
    let server = Server::start(&mut scratch.board(), "s".into());
    let _clients =
        [(); 64].map(|()| Some(server.connect()).map(|mut client| (client.ok("list"), client)));
    assert_eq!(
        run(
            &mut bare_board(),
            &format!("--socket {} list", server.socket)
        )
        .failed(),
        "board: the service takes at most 64 clients at once\n"
    );
}

#[test]
fn of_two_boards_that_start_together_on_one_socket_one_ends() {
    let scratch = Scratch::default();
    let slow = r#"int listen(int fd, int backlog) { TOUCH("bound"); AWAIT("go"); return ((int (*)(int, int))dlsym(RTLD_NEXT, "listen"))(fd, backlog); }"#;
    let (slow, args) = (
        scratch.vendor_library("slow.so", slow, &[]),
        ["serve", "--socket", "s"],
    );
    let _first = Child::spawn(preload(&mut scratch.board(), slow.as_ref()).args(args));
    scratch.await_file("bound");
    let second = Child::spawn(scratch.board().args(args));
    std::thread::sleep(std::time::Duration::from_millis(500));
    scratch.write("go", "");
    assert_has!(
        second.finish().failed(),
        "another service is listening there"
    );
    Shell::connect(&scratch.path("s")).ok("list");
}

#[test]
fn different_keys_give_different_json_and_no_error_repeats_a_secret() {
    let scratch = Scratch::default();
    let items = r#"X(SETTING, key, "text", "runtime,secret", "", "") X(FUNCTION, back, back, "(value:z) -> z", "")"#;
    let code = "MODREG_HANDLER(back) { return modreg_return(context, result, args[0]); }";
    let server = serve(&scratch, Addon::new("vault").code(code).items(items));
    let mut client = server.connect();
    assert_eq!(
        client.ok(r#"vault.back ["\xff": 1, "$hex": 2, plain: "\xfe"]"#),
        json!({"$hex:ff": 1, "$hex:24686578": 2, "plain": {"$hex": "fe"}})
    );
    assert!(
        !client
            .err(r#"set vault.key "sesame\xe9""#)
            .contains("sesame")
    );
}
