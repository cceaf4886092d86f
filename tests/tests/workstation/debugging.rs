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
        .arg(dist().join("board"));
    let mut shell = Shell::start(
        &mut valgrind,
        &format!("-d extension_dir={}", dist().join("addons").display()),
    );
    for probe in forms()
        .iter()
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
