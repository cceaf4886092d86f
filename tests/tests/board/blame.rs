//! Every death names the add-on that caused it, and no other.

use modreg_tests::*;

const STATE: &str = "-d state_dir=state";
/// Runs the board with a full pipe, which nobody reads, as its standard error.
const STUCK: &str = "mkfifo pipe; exec 9<>pipe; dd if=/dev/zero of=pipe oflag=nonblock bs=4096 count=4096 2>/dev/null; exec \"$@\" 2>pipe";
const OVERFLOW: &str = "for (;;) *(volatile char *)__builtin_alloca(1024) = 0";
const BLOCK_ALL: &str = "sigset_t all; sigfillset(&all); pthread_sigmask(SIG_BLOCK, &all, 0)";

fn board(scratch: &Scratch, args: &str) -> Output {
    run(&mut scratch.board(), &format!("{STATE} {args}"))
}

/// A startup that leaves `count` threads, which die so once `idle` is starting or is called.
fn with_threads(death: &str, count: usize) -> (String, String) {
    let code = format!(
        r#"void sdk_die(void); static void *run(void *p) {{ AWAIT("go"); {death}; return 0; }}"#
    );
    (
        code,
        format!(
            "pthread_t thread; for (int n = 0; n < {count}; n++) pthread_create(&thread, 0, run, 0)"
        ),
    )
}

#[test]
fn a_thread_is_known_however_it_dies_and_whoever_is_starting() {
    let scratch = Scratch::default();
    scratch.vendor_library("libsdk.so", "void sdk_die(void) { CRASH; }", &[]);
    Addon::new("idle")
        .start(r#"TOUCH("go"); for (;;) pause()"#)
        .build(&scratch);
    let deaths = [
        "CRASH",
        "abort()",
        "assert(p)",
        "volatile long n = strlen(p)",
        "exit(0)",
        "sdk_die()",
        OVERFLOW,
    ];
    let cases = deaths
        .map(|death| (death, 1, ""))
        .into_iter()
        .chain([("CRASH", 8, ""), ("CRASH", 1, BLOCK_ALL)]);
    for (death, count, before) in cases {
        let (code, start) = with_threads(death, count);
        Addon::new("cam")
            .code(&code)
            .start(&format!("{before}; {start}"))
            .flags(&["-lsdk", "-Wl,-rpath,$ORIGIN"])
            .build(&scratch);
        let output = board(&scratch, "-d sealed=On -l cam -l idle list");
        assert_ne!(output.code, 0);
        assert_eq!(scratch.strikes(), "cam=1", "{death}: {output:?}");
        assert_has!(output.err, "modreg: cam ", " in a thread of its own");
        ["go", "state"]
            .iter()
            .for_each(|name| std::fs::remove_dir_all(scratch.0.join(name)).unwrap());
    }
}

#[test]
fn a_call_a_timer_a_destructor_and_a_signal_handler_are_each_named() {
    let cam = Addon::new("cam");
    let destructor = cam.code("__attribute__((destructor)) static void late(void) { abort(); }");
    let timer = cam
        .code("MODREG_LISTENER(later) { exit(0); }")
        .start("modreg_timer(context, 0, 0, later, 0, 0)");
    // qemu for RISC-V reads a handler's mask one word too far, where `signal` leaves it unset.
    let alarm = cam
        .code("static void ring(int signal) { CRASH; }")
        .start("sigaction(SIGALRM, &(struct sigaction){.sa_handler = ring}, 0)");
    for (addon, command, cause) in [
        (
            cam.gives("(exit(0), 0)"),
            "call cam.get",
            "called exit in cam.get",
        ),
        (
            cam.gives("kill(getpid(), SIGABRT)"),
            "call cam.get",
            "crashed with SIGABRT in cam.get",
        ),
        (timer, "serve --socket s", "called exit in"),
        (destructor, "list", "crashed with SIGABRT in a destructor"),
        (
            alarm,
            "call idle.get",
            "crashed with SIGSEGV outside its callbacks",
        ),
    ] {
        let scratch = Scratch::default();
        addon.build(&scratch);
        Addon::new("idle").gives("raise(SIGALRM)").build(&scratch);
        let output = board(&scratch, &format!("-l cam -l idle {command}"));
        assert_ne!(output.code, 0);
        assert_eq!(scratch.strikes(), "cam=1", "{cause}: {output:?}");
        assert_has!(output.err, format!("modreg: cam {cause}"));
    }
}

/// `idle` is the one that was entered, so only the program counter points to `cam`.
#[test]
fn the_faulting_instruction_outweighs_the_callback_that_was_entered() {
    let scratch = Scratch::default();
    Addon::new("cam")
        .code("int lent(void) { return CRASH; }")
        .build(&scratch);
    Addon::new("idle")
        .code("int lent(void);")
        .gives("lent() + 1")
        .build(&scratch);
    let output = board(
        &scratch,
        "-d shared_symbols=cam -l cam -l idle call idle.get",
    );
    assert_eq!(scratch.strikes(), "cam=1", "{output:?}");
    assert_has!(
        output.err,
        "modreg: cam crashed with SIGSEGV outside its callbacks"
    );
}

#[test]
fn a_start_is_recorded_with_no_descriptor_free_with_signals_blocked_and_with_standard_error_stuck()
{
    let hang = format!("{BLOCK_ALL}; for (;;) pause()");
    for (script, start) in [
        (
            "ulimit -n 64; exec \"$@\"",
            r#"for (;;) fgetc(fopen("/dev/null", "r"))"#,
        ),
        ("exec \"$@\"", &hang),
        (STUCK, "CRASH"),
        (STUCK, "assert(!context)"),
        (
            "mkfifo pipe; exec 8<>pipe 9>pipe 8<&-; exec \"$@\" 2>&9",
            "CRASH",
        ),
    ] {
        let scratch = Scratch::default();
        Addon::new("cam").start(start).build(&scratch);
        let args = format!("{STATE} -d start_timeout=1 -l cam list");
        let board = Child::spawn(scratch.board_in(script).args(args.split(' ')));
        wait_for(start, || scratch.strikes() == "cam=3");
        if script != STUCK || target() == Target::Native {
            assert!(board.finish().code < 0, "{script}: {start}");
        } else {
            left_out("the end with standard error stuck, since qemu itself writes there");
        }
    }
}

#[test]
fn a_board_that_is_stopped_past_start_timeout_blames_nobody() {
    let scratch = Scratch::default();
    Addon::new("good")
        .start(r#"TOUCH("starting"); AWAIT("go")"#)
        .build(&scratch);
    let board = Child::spawn(
        scratch
            .board()
            .args(format!("{STATE} -d start_timeout=3 -l good list").split(' ')),
    );
    scratch.await_file("starting");
    board.signal("STOP");
    std::thread::sleep(std::time::Duration::from_secs(4));
    scratch.write("go", "");
    board.signal("CONT");
    board.finish().ok();
    assert_eq!(scratch.strikes(), "");
}

#[test]
fn boards_that_share_a_state_dir_lose_no_strike() {
    let scratch = Scratch::default();
    let code = r#"static int crash(void) { close(mkstemp(strdup("ready/XXXXXX"))); AWAIT("go"); return CRASH; }"#;
    Addon::new("cam")
        .code(code)
        .gives("crash()")
        .build(&scratch);
    std::fs::create_dir_all(scratch.0.join("ready")).unwrap();
    let boards = [(); 5].map(|()| {
        Child::spawn(
            scratch
                .board()
                .args(format!("{STATE} -l cam call cam.get").split(' ')),
        )
    });
    wait_for("all the calls", || {
        scratch.0.join("ready").read_dir().unwrap().count() == boards.len()
    });
    scratch.write("go", "");
    boards.into_iter().for_each(|board| _ = board.finish());
    assert_eq!(scratch.strikes(), "cam=5");
}

#[test]
fn a_start_that_dies_unseen_three_times_is_quarantined_and_so_is_its_fallback() {
    let scratch = Scratch::default();
    ["new/cam", "old/cam"].iter().for_each(|path| {
        _ = Addon::new(path)
            .start(if path.starts_with("new") {
                "_exit(7)"
            } else {
                "raise(SIGKILL)"
            })
            .build(&scratch)
    });
    Addon::new("new/good").build(&scratch);
    let list = || {
        board(
            &scratch,
            "-d extension_dir=new:old -d extension=good -d extension=cam list",
        )
    };
    assert_eq!([(); 6].map(|()| list().code), [7, 7, 7, -9, -9, -9]);
    assert_has!(
        list().ok(),
        "3 starts in a row died early, the last while cam was being tried",
        "(strikes: 3)"
    );
    assert_eq!(scratch.strikes(), "cam=3 cam=3");
}

#[test]
fn a_power_cut_while_an_add_on_is_tried_leaves_it_out_and_only_three_quarantine_it() {
    let scratch = Scratch::default();
    Addon::new("cam").start("raise(SIGKILL)").build(&scratch);
    let list = || board(&scratch, "-d extension=cam list");
    let files = |kind: &str| {
        let all = scratch.0.join("state").read_dir().unwrap();
        let paths = all.map(|entry| entry.unwrap().path());
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|own| own == kind)))
    };
    for strikes in 1..=3 {
        assert_eq!([(); 3].map(|()| list().code), [-9; 3]);
        // No boot has an even number.
        let mark = &files("mark")[0];
        let text = std::fs::read_to_string(mark).unwrap();
        let (before, _) = text.split_once("boot=").unwrap();
        std::fs::write(mark, format!("{before}boot=00000002\n")).unwrap();
        let verdict = match strikes {
            3 => "quarantined, because",
            _ => "left out, because",
        };
        assert_has!(list().ok(), verdict);
        assert_eq!(scratch.strikes(), format!("cam={strikes}"));
        // As a board does once it has settled.
        for held in files("held") {
            std::fs::remove_file(held).unwrap();
        }
    }
}

#[test]
fn deaths_with_no_suspect_leave_all_out_and_then_find_the_culprit_by_trial() {
    let scratch = Scratch::default();
    let later = Addon::new("cam").code("MODREG_LISTENER(later) { _exit(7); }");
    later
        .start("modreg_timer(context, 0, 0, later, 0, 0)")
        .build(&scratch);
    ["aaa", "zzz"]
        .iter()
        .for_each(|name| _ = Addon::new(name).build(&scratch));
    let args =
        format!("{STATE} -d settle_time=1 -d extension=aaa -d extension=cam -d extension=zzz");
    let serve = || run(&mut scratch.board(), &format!("{args} serve --socket s"));
    assert_eq!([(); 3].map(|()| serve().code), [7; 3]);
    assert_has!(
        serve().err,
        "left out, because 3 starts in a row died early",
        "trying aaa",
        "trying cam"
    );
    let server = Server::start(scratch.board().args(args.split(' ')), "s".into());
    let mut client = server.connect();
    wait_for("the last to be tried", || {
        client.row("zzz")["state"] == "running"
    });
    assert_eq!(
        [
            client.row("aaa")["state"].take(),
            client.row("cam")["state"].take()
        ],
        ["running", "quarantined"]
    );
    server.stop().ok();
    assert_eq!(
        (
            scratch.strikes().as_str(),
            scratch.0.join("state").read_dir().unwrap().count()
        ),
        ("cam=3", 1)
    );
}

#[test]
fn strikes_show_and_lapse_after_long_healthy_running() {
    let scratch = Scratch::default();
    Addon::new("cam").gives("CRASH").build(&scratch);
    board(&scratch, "-l cam call cam.get");
    let mut shell = Shell::start(
        &mut scratch.board(),
        &format!("{STATE} -d settle_time=1 -l cam"),
    );
    assert_eq!(
        [
            shell.row("cam")["strikes"].take(),
            shell.ok("info cam")["strikes"].take()
        ],
        [1, 1]
    );
    if target() == Target::Native {
        wait_for("the strike to lapse", || scratch.strikes().is_empty());
        assert_eq!(shell.row("cam")["strikes"], 0);
    } else {
        left_out("the lapse, which takes a minute and no code of a target's own");
    }
}

#[test]
fn a_watched_thread_may_still_exit_early_or_be_cancelled() {
    let scratch = Scratch::default();
    let code = r#"static void *leave(void *p) { pthread_exit(p); }
        static void *linger(void *p) { for (;;) pause(); }
        static long both(void) {
            pthread_t thread; void *left, *cancelled;
            pthread_create(&thread, 0, leave, (void *)7); pthread_join(thread, &left);
            pthread_create(&thread, 0, linger, 0); pthread_cancel(thread); pthread_join(thread, &cancelled);
            return (long)left + (cancelled == PTHREAD_CANCELED);
        }"#;
    Addon::new("cam").code(code).gives("both()").build(&scratch);
    assert_eq!(board(&scratch, "-l cam call cam.get").ok(), "8");
}

#[test]
fn a_panic_in_rust_is_recorded_although_standard_error_is_stuck() {
    let scratch = Scratch::default();
    let form = forms()
        .iter()
        .find(|form| form.name == "Rust add-on")
        .unwrap();
    let mut board = scratch.board_in(STUCK);
    board
        .arg("-l")
        .arg(form.addon.as_ref().unwrap())
        .args(STATE.split(' '))
        .args(["call", "probe.crash"]);
    let _board = Child::spawn(&mut board);
    wait_for("the record", || scratch.strikes() == "probe=1");
}
