use modreg_tests::*;
use std::fs;

const ARGS: &str = "-d state_dir=state -d start_timeout=2 -d extension=user";

fn with_user() -> Scratch {
    let scratch = Scratch::default();
    scratch.module("user.so", "1", r#"X(REQUIRES, "bad")"#, "");
    scratch
}

fn record(scratch: &Scratch) -> std::path::PathBuf {
    fs::read_dir(scratch.0.join("state"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
}

#[test]
fn whatever_kills_a_start_is_named_and_skipped_the_next_time() {
    let constructor = Scratch::source("bad", "1", "", "")
        + "__attribute__((constructor)) static void early(void) { abort(); }";
    let overflow = "for (;;) *(volatile char *)__builtin_alloca(4096) = 0";
    let starts = [
        (
            "*(volatile int *)(uintptr_t)count = 1",
            -11,
            "crashed with SIGSEGV in startup",
        ),
        (overflow, -11, "crashed with SIGSEGV in startup"),
        ("exit(0)", 1, "called exit in startup"),
        ("for (;;) pause()", -6, "hung past start_timeout in startup"),
    ];
    let sources =
        starts.map(|(start, code, cause)| (Scratch::source("bad", "1", "", start), code, cause));
    for (source, code, cause) in
        sources
            .into_iter()
            .chain([(constructor, -6, "crashed with SIGABRT while loading")])
    {
        let scratch = with_user();
        scratch.library("bad.so", &source, &["-Wl,--build-id=0xfeedf00d"]);
        let first = run(&mut scratch.board(), &format!("{ARGS} list"));
        assert_eq!(first.code, code, "{cause}");
        assert_has!(first.err, format!("bad {cause}"));
        assert_has!(
            fs::read_to_string(record(&scratch)).unwrap(),
            "build_id=feedf00d",
            "checksum="
        );
        let mut shell = Shell::start(&mut scratch.board(), ARGS);
        assert_eq!(
            (
                shell.row("bad")["state"].take(),
                shell.row("user")["state"].take()
            ),
            (json!("quarantined"), json!("skipped"))
        );
        assert_has!(shell.row("user")["reason"], cause);
        assert_eq!(shell.ok("crc.crc32 1"), 2212294583u32);
    }
}

#[test]
fn quarantine_ends_with_new_bytes_or_forgiveness_and_spares_what_is_required() {
    let scratch = with_user();
    let list = |extra: &str| run(&mut scratch.board(), &format!("{ARGS} {extra} list"));
    scratch.module("bad.so", "1", "", r#"if (access("mended", F_OK)) abort()"#);
    assert_eq!((list("").code, list("").code), (-6, 0));
    assert_eq!(
        (list("-d required=bad").code, list("-d required=user").code),
        (-6, -6)
    );
    let (path, whole) = (record(&scratch), fs::read(record(&scratch)).unwrap());
    scratch.write("mended", "");
    let mut flipped = whole.clone();
    flipped[30] ^= 1;
    for torn in [
        &whole[..0],
        &whole[..whole.len() / 2],
        &whole[..whole.len() - 1],
        &flipped,
    ] {
        fs::write(&path, torn).unwrap();
        assert!(!list("").ok().contains("quarantined"));
    }
    fs::write(&path, &whole).unwrap();
    let mut shell = Shell::start(&mut scratch.board(), ARGS);
    assert_has!(shell.err("start bad"), "forgive bad");
    shell.ok("forgive bad");
    assert_eq!(shell.ok("user.version"), "1");
    fs::write(&path, &whole).unwrap();
    scratch.module("bad.so", "2", "", "");
    assert!(!list("").ok().contains("quarantined"));
}

#[test]
fn three_crashes_in_calls_quarantine_and_a_kill_leaves_only_a_mark() {
    let scratch = with_user();
    scratch.module("bad.so", "1", r#"X(FUNCTION, boom, fault, "()", "")"#, "");
    for signal in ["KILL", "SEGV"] {
        let mut shell = Shell::start(&mut scratch.board(), ARGS);
        shell.ok("bad.version");
        shell.child().signal(signal);
        assert!(shell.finish().code < 0 && record(&scratch).extension().unwrap() == "mark");
    }
    Shell::start(&mut scratch.board(), ARGS).finish().ok();
    assert_eq!(scratch.0.join("state").read_dir().unwrap().count(), 0);
    for _ in 0..3 {
        assert_has!(
            run(&mut scratch.board(), &format!("{ARGS} call bad.boom")).err,
            "bad crashed with SIGSEGV in bad.boom"
        );
    }
    assert_has!(
        run(&mut scratch.board(), &format!("{ARGS} call bad.boom")).failed(),
        "quarantined"
    );
    scratch.write("blocked", "");
    run(
        &mut scratch.board(),
        "-d state_dir=blocked/state -l user list",
    )
    .ok();
    assert_has!(
        run(
            &mut scratch.board(),
            "-d state_dir=blocked/state -l user call bad.boom"
        )
        .err,
        "could not be written"
    );
}

#[test]
fn earlier_handlers_still_run() {
    let scratch = with_user();
    scratch.module("bad.so", "1", "", "abort()");
    let source = "#include <signal.h>\n#include <unistd.h>\nstatic void on(int n) { _exit(40 + n); }\n__attribute__((constructor)) static void set(void) { signal(SIGABRT, on); }";
    let output = run(
        preload(
            &mut scratch.board(),
            scratch.library("shim.so", source, &[]).as_ref(),
        ),
        &format!("{ARGS} list"),
    );
    assert!(output.code == 46 && record(&scratch).exists());
}

#[test]
fn a_record_of_the_first_format_still_opens() {
    let scratch = with_user();
    scratch.module("bad.so", "1", "", "abort()");
    run(&mut scratch.board(), &format!("{ARGS} list"));
    fs::copy(fixture("releases/0.1/state/bad.crash"), record(&scratch)).unwrap();
    assert_has!(
        run(&mut scratch.board(), &format!("{ARGS} list")).ok(),
        "quarantined, because bad crashed with SIGBUS in startup"
    );
}
