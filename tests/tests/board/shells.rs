//! The two shells on a terminal, and the remote one in a script.

use modreg_tests::*;
use std::process::Command;

const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const LEFT: &str = "\x1b[D";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_U: &str = "\x15";
const PROMPT: &str = "board> |";
/// Runs the shell under job control. Once it is suspended, Enter brings it back.
const AS_A_JOB: &str = r#"set -m; "$@" shell; echo suspended; read -r; fg > /dev/null"#;

fn remote(server: &Server, options: &[&str]) -> Command {
    let mut client = bare_board();
    client
        .args(["--socket", &server.socket])
        .args(options)
        .arg("shell");
    client
}

fn at_prompt(command: &mut Command) -> Terminal {
    let mut terminal = Terminal::spawn(command);
    terminal.shows(PROMPT);
    terminal
}

/// Runs `test` on the local shell of a board, and on the remote one.
fn in_both_shells(board: impl Fn() -> Command, scratch: &Scratch, test: impl Fn(&mut Terminal)) {
    let server = Server::start(&mut board(), scratch.path("s"));
    for command in [board().arg("shell"), &mut remote(&server, &[])] {
        let mut terminal = at_prompt(command);
        test(&mut terminal);
        terminal.press(CTRL_U).press(CTRL_D).finish();
        assert!(terminal.is_restored());
    }
}

fn with_counter() -> Command {
    let mut board = board();
    board.args(["-l", "counter", "-l", "greet", "-d", ":loud=codec.hex"]);
    board
}

#[test]
fn lines_are_edited_and_recalled() {
    in_both_shells(with_counter, &Scratch::default(), |it| {
        it.press("counter.add 2 0")
            .press(LEFT)
            .press("4")
            .shows("board> counter.add 2 4|0");
        it.press("\r")
            .shows("board> counter.add 2 40\n42\nboard> |");
        it.press("junk greet.hello zoë x\x17\x7f\x7fé\x01\x1bf\x1b[C\x15\x05")
            .shows("board> greet.hello zoé|");
        it.press("\x1b[1;5D\x1b[3~Z\r")
            .shows("Hello, Zoé!\nboard> |");
        it.press("draft")
            .press(UP)
            .press(UP)
            .press(UP)
            .shows("board> counter.add 2 40|");
        it.press(DOWN).shows("board> greet.hello Zoé|");
        it.press(DOWN).press(DOWN).shows("board> draft|");
        for _ in 0..2 {
            it.press(CTRL_C).shows("board> draft^C\nboard> |");
            it.press("draft").shows("board> draft|");
        }
        // Keys that the editor does not know leave nothing behind.
        it.press(CTRL_U)
            .press("a\x1b[15~\x1bOP\x1b[[A\x1b[200~b")
            .shows("board> ab|");
        let long = "x".repeat(100);
        let room = usize::from(Terminal::COLUMNS) - "board> |".len();
        it.press(CTRL_U).press(&format!("greet.hello {long}"));
        it.shows(&format!("\nboard> {}|", &long[..room]));
        it.press("\rcounter.add 1 1\r");
        it.shows(&format!(
            "Hello, {long}!\nboard> counter.add 1 1\n2\nboard> |"
        ));
        it.press(&"y".repeat(20_000)).press("\r");
        it.shows("bytes: send this one from a file\nboard> |");
    });
}

#[test]
fn tab_completes_commands_functions_and_keys() {
    in_both_shells(with_counter, &Scratch::default(), |it| {
        it.press("new codec.base64\r").shows("@1\nboard> |");
        for (typed, completed) in [
            ("reconf\t", "reconfigure "),
            ("coun\t", "counter."),
            ("coun\ta\t", "counter.add "),
            ("call lou\ten\t", "call loud.encode "),
            ("@1.de\t", "@1.decode "),
            ("se\tcou\ts\t", "set counter.step "),
            ("get loud.\t", "get loud.upper "),
            ("new cod\th\t\t", "new codec.hex upper="),
            ("log_\tgr\td\tb\t", "log_level greet debug "),
            ("help greet.h\t", "help greet.hello "),
            ("set absent.\tx", "set absent.x"),
        ] {
            it.press(CTRL_U)
                .press(typed)
                .shows(&format!("board> {completed}|"));
        }
        it.press(CTRL_U)
            .press("loud.\t")
            .shows("loud.encode  loud.decode\nboard> loud.|");
    });
}

#[test]
fn no_secret_can_be_recalled() {
    let scratch = Scratch::default();
    Addon::new("vault")
        .items(r#"X(SETTING, key, "text", "runtime, secret", "", "")"#)
        .build(&scratch);
    let board = || {
        let mut board = scratch.board();
        board.args(["-l", "vault"]);
        board
    };
    in_both_shells(board, &scratch, |it| {
        for (typed, kept) in [
            ("set vault.key hunter2", "set vault.key "),
            ("save  vault.key=hunter2", "save  vault.key"),
            ("set vault.keyhunter2", "set "),
            ("new codec.hex upper=hunter2", "new codec.hex "),
            ("vault.key hunter2", "vault.key "),
            ("vault.key=hunter2", "vault.key"),
            ("get vault.key hunter2", "get vault.key "),
            ("crc.crc32 a=b", "crc.crc32 a=b"),
            ("sett vault.key hunter2", "crc.crc32 a=b"),
            ("'set' vault.key hunter2", "crc.crc32 a=b"),
            ("hunter2", "crc.crc32 a=b"),
            (" crc.crc32 hunter2", "crc.crc32 a=b"),
        ] {
            it.press(CTRL_U)
                .shows(PROMPT)
                .press(typed)
                .press("\r")
                .press(UP);
            it.shows(&format!("\nboard> {kept}|"));
        }
    });
}

#[test]
fn the_board_serves_while_a_line_is_typed() {
    let scratch = Scratch::default();
    let tick = r#"static int32_t tick(modreg_context *context, const modreg_event *event) {
        if (rmdir("go") == 0) { modreg_log(context, 3, "went"); modreg_publish(context, "bell.rang", modreg_long(7)); }
        return 0;
    }"#;
    Addon::new("bell")
        .code(tick)
        .gives("modreg_timer(context, 0, 5000, tick, NULL, NULL)")
        .build(&scratch);
    let board = || {
        let mut board = scratch.board();
        board.args(["-l", "bell"]);
        board
    };
    in_both_shells(board, &scratch, |it| {
        it.press("watch bell.*\rbell.get\rbell.gt")
            .press(LEFT)
            .shows("board> bell.g|t");
        std::fs::create_dir(scratch.0.join("go")).unwrap();
        it.shows("\nbell.rang 7\nboard> bell.g|t");
        it.press("e\r")
            .shows("bell.rang 7\nboard> bell.get\n0\nboard> |");
        assert!(!it.screen().contains("board> bell.gt"), "{}", it.screen());
    });
}

#[test]
fn the_terminal_is_restored_on_every_way_out() {
    let scratch = Scratch::default();
    let code = r#"MODREG_HANDLER(crash) { CRASH; return 0; }
        MODREG_HANDLER(leave) { exit(3); }
        MODREG_HANDLER(hang) { puts("hanging"); fflush(stdout); for (;;) pause(); }"#;
    let items = r#"X(FUNCTION, crash, crash, "()", "") X(FUNCTION, leave, leave, "()", "") X(FUNCTION, hang, hang, "()", "")"#;
    Addon::new("bad").code(code).items(items).build(&scratch);
    let local = |options: &str| {
        let mut board = scratch.board_in("ulimit -c 0; exec \"$@\"");
        at_prompt(
            board
                .args(options.split_whitespace())
                .args(["-l", "bad", "shell"]),
        )
    };
    let ends = |mut it: Terminal, status: i32, end: &dyn Fn(&mut Terminal)| {
        assert!(!it.is_restored());
        end(&mut it);
        assert_eq!(
            (it.finish(), it.is_restored()),
            (status, true),
            "{}",
            it.screen()
        );
    };
    for (keys, status) in [
        ("exit\r", 0),
        (CTRL_D, 0),
        (CTRL_C, 0),
        ("\x1c", -libc::SIGQUIT),
        ("bad.crash\r", -libc::SIGSEGV),
        ("bad.leave\r", 1),
    ] {
        ends(local(""), status, &|it| _ = it.press(keys));
    }
    ends(local(""), 0, &|it| it.signal(libc::SIGTERM));
    ends(local(""), -libc::SIGUSR1, &|it| it.signal(libc::SIGUSR1));
    ends(local("-d call_timeout=1"), -libc::SIGABRT, &|it| {
        _ = it.press("bad.hang\r")
    });
    ends(local(""), -libc::SIGINT, &|it| {
        it.press("bad.hang\r").shows("hanging\n|").press(CTRL_C);
        wait_for("the first Ctrl-C", || it.is_restored());
        it.press(CTRL_C);
    });

    let server = Server::start(&mut with_counter(), scratch.path("s"));
    let remote = || at_prompt(&mut remote(&server, &[]));
    ends(remote(), 0, &|it| _ = it.press("exit\r"));
    ends(remote(), -libc::SIGTERM, &|it| it.signal(libc::SIGTERM));
    ends(remote(), 1, &|it| {
        it.press("load delay\rdelay.wait 3600000\r")
            .shows("3600000\n|")
            .press(CTRL_C);
    });
    ends(remote(), 1, &|it| {
        server.child.signal("TERM");
        it.shows("the board has hung up\n|");
    });
}

#[test]
fn a_suspended_shell_leaves_the_terminal_and_takes_its_line_up_again() {
    let scratch = Scratch::default();
    let mut it = at_prompt(&mut scratch.board_in(AS_A_JOB));
    it.press("crc.crc32")
        .shows("crc32|")
        .press("\x1a")
        .shows("suspended\n|");
    assert!(it.is_restored());
    it.press("\r")
        .shows("board> crc.crc32|")
        .press(" 123456789\r");
    it.shows("3421780262\nboard> |").press(CTRL_D);
    assert_eq!(it.finish(), 0);
}

#[test]
fn a_shell_that_is_suspended_just_as_it_draws_or_sleeps_also_comes_back() {
    let write = r#"ssize_t write(int fd, const void *bytes, size_t count) {
        static int done; ssize_t written = syscall(SYS_write, fd, bytes, count);
        if (count && memmem(bytes, count, "\rboard> ", 8) && !done++) raise(SIGTSTP);
        return written; }"#;
    let poll = r#"int poll(struct pollfd *fds, nfds_t count, int wait) {
        static int done; if (count == 3 && !done++) raise(SIGTSTP);
        return ((int (*)(struct pollfd *, nfds_t, int))dlsym(RTLD_NEXT, "poll"))(fds, count, wait); }"#;
    for function in [write, poll] {
        let scratch = Scratch::default();
        let headers = "#include <poll.h>\n#include <sys/syscall.h>\n";
        let shim = scratch.vendor_library("shim.so", &format!("{headers}{function}"), &["-ldl"]);
        let mut it = Terminal::spawn(preload(&mut scratch.board_in(AS_A_JOB), shim.as_ref()));
        it.shows("suspended\n|").press("\r").shows(PROMPT);
        assert!(!it.is_restored());
        it.press(CTRL_D);
        assert_eq!(it.finish(), 0);
    }
}

#[test]
fn a_shell_does_not_wait_for_a_key_that_a_suspension_has_thrown_away() {
    let scratch = Scratch::default();
    let read = r#"#include <sys/syscall.h>
        #include <termios.h>
        ssize_t read(int fd, void *bytes, size_t count) {
            static int done; if (isatty(fd) && !done++) { tcflush(fd, TCIFLUSH); raise(SIGTSTP); }
            return syscall(SYS_read, fd, bytes, count); }"#;
    let shim = scratch.vendor_library("shim.so", read, &[]);
    let mut it = at_prompt(preload(&mut scratch.board_in(AS_A_JOB), shim.as_ref()));
    it.press("x").shows("suspended\n|");
    it.press("\r").shows(PROMPT).press(CTRL_D);
    assert_eq!(it.finish(), 0);
}

#[test]
fn a_shell_does_not_wait_for_input_that_another_reader_has_taken() {
    let scratch = Scratch::default();
    let poll = r#"#include <poll.h>
        int poll(struct pollfd *fds, nfds_t count, int wait) {
            int ready = ((int (*)(struct pollfd *, nfds_t, int))dlsym(RTLD_NEXT, "poll"))(fds, count, wait);
            char byte; if (count == 3 && fds[2].revents && read(0, &byte, 1) == 1) dprintf(2, "taken\n");
            return ready; }"#;
    let shim = scratch.vendor_library("shim.so", poll, &["-ldl"]);
    let door = scratch.module("door.so", "1", "", "");
    let mut child =
        Child::spawn(preload(&mut bare_board(), shim.as_ref()).args(["-l", &door, "shell"]));
    child.send("x");
    wait_for("the other reader", || child.err().contains("taken"));
    child.signal("TERM");
    wait_for("the stop, with the input still open", || {
        child.err().contains("door: down")
    });
    child.finish().ok();
}

#[test]
fn a_script_gets_from_the_remote_shell_what_it_gets_from_the_local_one() {
    let scratch = Scratch::default();
    let script = "\u{feff}# a comment\r\nnew codec.base64\r\n@1.decode \"KwYVCg==\"\n\ngreet.hello 'a \"b\" \\ c'\n\
        begin\nset counter.step 5\ncounter.bump\nend\nget counter.step\nplain\n{\nsay \"open\n\
        counter.add 1\ndrop @1\nhelp counter.add\nlist";
    for options in [&[][..], &["--json"]] {
        let server = Server::start(&mut with_counter(), scratch.path("s"));
        let [local, remote] = [
            with_counter().args(options).arg("shell"),
            &mut remote(&server, options),
        ]
        .map(|shell| {
            let mut child = Child::spawn(shell);
            child.send(script);
            let output = child.finish();
            (output.code, output.out, output.err)
        });
        assert_eq!(local, remote);
        assert_has!(remote.1, "counter.add(", "loud");
        assert_eq!(remote.0, 1);
    }
    let server = Server::start(&mut with_counter(), scratch.path("s"));
    let mut unfinished = Child::spawn(&mut remote(&server, &[]));
    unfinished.send("begin\ncounter.bump\n");
    assert_has!(unfinished.finish().failed(), "none of it ran");
    assert_eq!(server.connect().ok("counter.bump"), 1);
}
