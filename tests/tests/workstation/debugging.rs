use crate::*;

#[test]
fn gdb_stops_at_a_breakpoint_in_a_sealed_add_on() {
    let scratch = Scratch::default();
    scratch.library("m.so", &Scratch::source("m", "1", "", ""), &["-g"]);
    let mut gdb = Command::new("gdb");
    gdb.current_dir(&scratch.0).args([
        "-nx",
        "-batch",
        "-ex",
        "set breakpoint pending on",
        "-ex",
        "break version",
        "-ex",
        "run",
        "-ex",
        "info sharedlibrary",
        "--args",
    ]);
    assert_has!(
        run(
            gdb.arg(dist().join("board")),
            "-d sealed=On -l ./m.so call m.version"
        )
        .ok(),
        "Breakpoint 1, version (context=",
        "/fd/"
    );
}

#[test]
fn loading_calling_reloading_and_unloading_are_clean_under_valgrind() {
    let mut valgrind = Command::new("valgrind");
    valgrind
        .args(["-q", "--error-exitcode=9", "--leak-check=full"])
        // The thread that times SIGTERM runs to the end, and valgrind takes its record for possibly lost.
        .arg("--errors-for-leak-kinds=definite,indirect")
        .arg(dist().join("board"));
    let mut shell = Shell::start(
        &mut valgrind,
        &format!("-d extension_dir={}", dist().join("addons").display()),
    );
    for probe in forms()
        .iter()
        .filter(|form| !form.is_isolated)
        .filter_map(|form| form.addon.as_ref())
        .cycle()
        .take(40)
    {
        shell.ok(&format!("load {}", probe.display()));
        let lines = "load tally;tally.twice;probe.make_and_drop;probe.reverse [1, a: b];probe.later 1 true;reload counter;reload probe;info;unload probe;unload tally;unload counter";
        lines.split(';').for_each(|line| _ = shell.ok(line));
    }
    shell.finish().ok();
}

#[test]
fn the_core_dump_of_a_sealed_add_on_has_its_symbols() {
    let scratch = Scratch::default();
    let code = "__attribute__((noinline)) static int culprit(void) { return CRASH; }";
    Addon::new("cam")
        .code(code)
        .gives("culprit()")
        .flags(&["-g"])
        .build(&scratch);
    // Where the kernel puts a core dump is the machine's affair, so gdb takes it as the fault repeats.
    let stop = r#"static void stop(int signal) { TOUCH("dying"); for (;;) pause(); }
        #include <sys/prctl.h>
        __attribute__((constructor)) static void set(void) { signal(SIGSEGV, stop); prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }"#;
    let stop = scratch.vendor_library("stop.so", stop, &[]);
    let board = Child::spawn(
        preload(&mut scratch.board(), stop.as_ref())
            .args("-d sealed=On -l cam call cam.get".split(' ')),
    );
    scratch.await_file("dying");
    run(
        &mut user_shell(
            &scratch.0,
            &format!("gdb -nx -batch -p {} -ex 'gcore core'", board.id()),
        ),
        "",
    )
    .ok();
    drop(board);
    assert_has!(
        run(
            &mut user_shell(&scratch.0, "gdb -nx -batch -ex bt $(command -v board) core"),
            ""
        )
        .ok(),
        "culprit ()"
    );
}

#[test]
fn gdb_finds_an_isolated_add_on_in_its_runners_core() {
    let scratch = Scratch::default();
    let code = r#"#include <sys/prctl.h>
        __attribute__((noinline)) static int culprit(void) { TOUCH("called"); AWAIT("go"); return CRASH; }"#;
    Addon::new("cam")
        .code(code)
        .start("prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)")
        .gives("culprit()")
        .flags(&["-g"])
        .build(&scratch);
    let mut shell = Shell::start(isolate(&mut scratch.board(), "cam", &["confine=Off"]), "");
    let runner = shell.row("cam")["isolated"]["process"].clone();
    shell.send("cam.get\n");
    scratch.await_file("called");
    // The second stop is the fault's repetition, at which the kernel would dump the core.
    let steps = "-ex 'shell touch go' -ex continue -ex continue -ex 'gcore core'";
    let gdb = |args: &str| {
        run(
            &mut user_shell(&scratch.0, &format!("gdb -nx -batch {args}")),
            "",
        )
    };
    gdb(&format!("-p {runner} {steps}")).ok();
    shell.finish();
    assert_has!(
        gdb("-ex bt $(command -v modreg-runner) core").ok(),
        "culprit ()"
    );
}
