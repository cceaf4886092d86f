use modreg_tests::*;
use std::path::{Path, PathBuf};
use std::process::Command;

fn link(scratch: &Scratch, sources: &[PathBuf]) -> Command {
    let flags = std::fs::read_to_string(dist().join("modreg.pc"))
        .unwrap()
        .replace("${pcfiledir}", dist().to_str().unwrap());
    let libs = flags
        .lines()
        .find_map(|line| line.strip_prefix("Libs: "))
        .unwrap()
        .split(' ');
    xtask::run(
        target()
            .cc()
            .unwrap()
            .args(["-std=c11", "-O2"])
            .args(sources)
            .args(libs)
            .args(["-o", &scratch.path("host")]),
    )
    .unwrap();
    target().runner(Path::new(&scratch.path("host")))
}

#[test]
fn the_example_host_calls_a_built_in_and_an_add_on() {
    let scratch = Scratch::default();
    let mut host = link(
        &scratch,
        &["host.c", "greet.c"].map(|name| root().join("examples/c").join(name)),
    );
    assert_eq!(run(host.arg(addon("counter")), "").ok(), "Hello, C!\n42");
    assert_eq!(
        run(
            tool().args(["inspect", "--json", &scratch.path("host")]),
            ""
        )
        .json()["capacities"]["functions"],
        160
    );
}

#[test]
fn a_c_host_can_do_what_a_rust_host_can() {
    let scratch = Scratch::default();
    let config = scratch.write("a.ini", "no.such = key\n[probe.cell:jar]\n");
    assert_eq!(
        run(
            link(&scratch, &["c_host.c", "probe.c"].map(fixture)).arg(dist().join("addons")),
            &config
        )
        .ok(),
        "done"
    );
}

#[test]
fn a_host_of_the_older_form_relinks_unchanged() {
    let scratch = Scratch::default();
    let mut steps = vec![
        (scratch.legacy("one.so", "one"), "1"),
        (scratch.path("one.so"), "1"),
        ("one:hello".into(), "hello from one\n0"),
        ("one:absent".into(), "-1"),
        ("none:hello".into(), "-1"),
        (scratch.path("absent.so"), "-2"),
        (scratch.library("plain.so", "int x;", &[]), "-3"),
        (scratch.module("failing.so", "1", "", "return 1"), "-2"),
        (
            scratch.module(
                "lazy.so",
                "1",
                "",
                "extern void nowhere(void); if (count) nowhere()",
            ),
            "2",
        ),
        ("lazy:version".into(), "0"),
        ("counter.so".into(), "3"),
    ];
    let counts = ["4", "5", "6", "7", "8", "9", "10", "-1"];
    steps.extend(
        counts
            .iter()
            .enumerate()
            .map(|(at, count)| (scratch.module(&format!("m{at}.so"), "1", "", ""), *count)),
    );
    let mut host = link(&scratch, &[fixture("ext_host.c")]);
    let output = run(
        host.env("LD_LIBRARY_PATH", dist().join("addons"))
            .args(steps.iter().map(|step| &step.0)),
        "",
    );
    assert_eq!(
        output.ok(),
        steps
            .iter()
            .map(|step| step.1)
            .collect::<Vec<_>>()
            .join("\n")
    );
}

#[test]
fn a_careless_host_is_refused_and_still_learns_whose_thread_died() {
    let scratch = Scratch::default();
    let start = "pthread_t thread; pthread_create(&thread, 0, run, 0); pthread_join(thread, 0)";
    let cam = Addon::new("cam")
        .code("static void *run(void *p) { abort(); }")
        .start(start)
        .build(&scratch);
    let output = run(
        link(&scratch, &[fixture("careless_host.c")]).arg(addon("greet")),
        &cam,
    );
    let told = [
        "done",
        "lies in the buffer",
        "lies in the buffer",
        "belongs to the thread",
        "belongs to the thread",
    ];
    assert_eq!(output.out.lines().count(), told.len());
    output
        .out
        .lines()
        .zip(told)
        .for_each(|(line, part)| assert_has!(line, part));
    assert_has!(
        output.err,
        "was ignored",
        "cam crashed with SIGABRT in a thread of its own"
    );
}

#[test]
fn load_ext_finds_a_bare_name_wherever_dlopen_would() {
    let scratch = Scratch::default();
    scratch.legacy("beside.so.1", "beside");
    let mut host = link(
        &scratch,
        &[fixture("ext_host.c"), "-Wl,-rpath,$ORIGIN".into()],
    );
    assert_eq!(run(&mut host, "beside.so.1 absent.so.1").ok(), "1\n-2");
}

#[test]
fn a_c_host_starts_cancels_and_awaits_calls() {
    let scratch = Scratch::default();
    let output = run(
        link(&scratch, &[fixture("waiting_host.c")]).arg(addon("delay")),
        "",
    );
    let mut lines: Vec<_> = output.ok().lines().collect();
    lines[..2].sort();
    assert_eq!(
        lines,
        [
            "cancelled: -1022 delay.wait: cancelled by its caller",
            "late: -1021 delay.wait: no answer before the deadline",
            "frozen: 2",
            "plain: 3",
            "events: 30",
            "try: -1023",
            "awaited: 4",
            "again: 0",
            "last: 5"
        ]
    );
}
