//! The board outlives what add-ons and supervisors do to the process.

use modreg_tests::*;

const CHECKSUM: u32 = 3_421_780_262;

#[test]
fn relative_paths_keep_their_meaning_after_chdir() {
    let scratch = Scratch::default();
    Addon::new("addons/aaa")
        .start(r#"chdir("/")"#)
        .build(&scratch);
    ["addons/bbb", "addons/ccc"]
        .iter()
        .for_each(|path| _ = Addon::new(path).build(&scratch));
    scratch.write(
        "board.ini",
        "extension_dir = addons\nextension = aaa\nextension = bbb\n",
    );
    let server = Server::start(
        bare_board()
            .current_dir(&scratch.0)
            .args(["-c", "board.ini"]),
        "s".into(),
    );
    let mut client = server.connect();
    ["bbb.get", "load ccc", "reload aaa", "reconfigure"]
        .iter()
        .for_each(|line| _ = client.ok(line));
    server.stop().ok();
    assert!(!scratch.0.join("s").exists());
}

#[test]
fn nothing_is_written_into_a_device_that_gets_a_standard_number() {
    let scratch = Scratch::default();
    let open = r#"for (int n = 0; n < 9; n++) open("device", O_WRONLY | O_CREAT | O_APPEND, 0600); modreg_log(context, 1, "a line")"#;
    Addon::new("dev").start(open).build(&scratch);
    for closed in [">&-", "2>&-", "<&- >&- 2>&-"] {
        run(
            &mut scratch.board_in(&format!("exec \"$@\" {closed}")),
            "-l dev call dev.get",
        );
    }
    run(&mut scratch.board_in("exec \"$@\" <&-"), "-l dev shell");
    Addon::new("dev")
        .start(&format!("close(1); close(2); {open}"))
        .build(&scratch);
    let output = run(&mut scratch.board(), "-l dev call dev.get");
    assert_eq!(
        (
            output.ok(),
            output.err.trim_end(),
            scratch.read("device").as_str()
        ),
        ("1", "board: error: dev: a line", "")
    );
}

#[test]
fn a_board_whose_descriptors_are_all_closed_says_so_and_ends() {
    let scratch = Scratch::default();
    let sweep = r#"static int sweep(void) { for (int fd = 3; fd < 256; fd++) close(fd); for (int n = 0; n < 30; n++) open("device", O_RDWR | O_CREAT, 0600); return raise(SIGHUP); }"#;
    Addon::new("tidy")
        .code(sweep)
        .gives("sweep()")
        .build(&scratch);
    let server = Server::start(scratch.board().args(["-l", "tidy"]), "s".into());
    server.connect().send("tidy.get\n");
    assert_has!(
        server.child.finish().failed(),
        "has closed descriptors that are the board's"
    );
    assert_eq!(scratch.read("device"), "");
}

#[test]
fn a_full_log_pipe_and_a_thread_that_reads_a_stream_hold_nothing_up() {
    let scratch = Scratch::default();
    let code = r#"static void *run(void *from) { char line[9]; fgets(line, 9, from); return 0; }
        static int say(modreg_context *cx) { for (int n = 0; n < 9999; n++) modreg_log(cx, 1, "no answer"); return 1; }"#;
    let start = r#"int ends[2]; pthread_t thread; pipe(ends); pthread_create(&thread, 0, run, fdopen(ends[0], "r"))"#;
    Addon::new("noisy")
        .code(code)
        .start(start)
        .gives("say(context)")
        .build(&scratch);
    let server = Server::start(
        scratch
            .board_in("mkfifo pipe; exec 9<>pipe; exec \"$@\" 2>pipe")
            .args(["-l", "noisy"]),
        "s".into(),
    );
    assert_eq!(server.connect().ok("noisy.get"), 1);
    assert_eq!(server.connect().ok("crc.crc32 123456789"), CHECKSUM);
}

#[test]
fn a_reply_waits_for_a_standard_output_that_does_not_block() {
    let scratch = Scratch::default();
    Addon::new("flags")
        .start("fcntl(1, F_SETFL, O_NONBLOCK)")
        .build(&scratch);
    let script = "set -o pipefail; yes help | head -500 >lines; \"$@\" <lines | { sleep 1; grep -c '^exit'; }";
    assert_eq!(
        run(&mut scratch.board_in(script), "-l flags shell").ok(),
        "500"
    );
}

#[test]
fn a_broken_pipe_and_a_limit_on_file_size_fail_only_the_write() {
    let scratch = Scratch::default();
    let put = r#"static long put(void) { int ends[2]; pipe(ends); close(ends[0]); return write(ends[1], "x", 1); }"#;
    Addon::new("net")
        .code(put)
        .gives(r#"(modreg_log(context, 1, "a line"), put())"#)
        .build(&scratch);
    scratch.write("log", [0; 4096]);
    let output = run(
        &mut scratch.board_in("ulimit -f 4; exec \"$@\""),
        "-d sealed=On -d logger=log.file -d logger.path=log -l net call net.get",
    );
    assert_eq!(output.ok(), "-1");
    assert_has!(output.err, "ulimit -f", "loading it in place");
}

#[test]
fn the_floating_point_mode_is_put_back() {
    let scratch = Scratch::default();
    // Soft floats round alike in every mode, so the mode is also asked for.
    let set = "#include <fenv.h>\nstatic volatile double one = 1, tiny = 1e-20;
        #define IS_USUAL (one + tiny == one && fegetround() == FE_TONEAREST)\n";
    Addon::new("exact")
        .code(set)
        .gives("IS_USUAL")
        .flags(&["-lm"])
        .build(&scratch);
    let code = format!(
        "{set}__attribute__((constructor)) static void early(void) {{ fesetround(FE_UPWARD); }}"
    );
    Addon::new("turbo")
        .code(&code)
        .start("early()")
        .gives("(early(), IS_USUAL)")
        .flags(&["-lm"])
        .build(&scratch);
    let mut shell = Shell::start(&mut scratch.board(), "-l exact -l turbo");
    assert_eq!(
        ["exact.get", "turbo.get", "exact.get"].map(|line| shell.ok(line)),
        [1, 0, 1]
    );
    assert_has!(
        shell.finish().err,
        "turbo.so: changed the floating-point mode"
    );
}

#[test]
fn a_forked_child_takes_signals_and_keeps_nothing_of_the_board() {
    let scratch = Scratch::default();
    let code = r#"static int spawn(void) { int child = fork(); if (!child) { close(2); while (!access("forks.so", F_OK)) usleep(9999); _exit(0); } return child; }
        static int ends(void) { int status, child = spawn(); kill(child, SIGTERM); waitpid(child, &status, 0); return WIFSIGNALED(status); }"#;
    Addon::new("forks")
        .code(code)
        .gives("(spawn(), fork(), ends())")
        .build(&scratch);
    let server = Server::start(scratch.board().args(["-l", "forks"]), "s".into());
    assert_eq!(
        run(
            bare_board().current_dir(&scratch.0),
            "--socket s call forks.get"
        )
        .ok(),
        "1"
    );
    drop(server);
    let next = Server::start(&mut scratch.board(), "s".into());
    assert_eq!(next.connect().ok("crc.crc32 123456789"), CHECKSUM);
}
