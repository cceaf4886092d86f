//! A runner as a process: its output, its rank below the host, its crashes, and failures that are not its own.

use modreg_tests::*;
use std::process::Command;

fn shell(scratch: &Scratch, addon: Addon<'_>, keys: &[&str], args: &str) -> Shell {
    addon.build(scratch);
    Shell::start(isolate(&mut scratch.board(), addon.path, keys), args)
}

#[test]
fn what_it_prints_is_logged_in_its_name_and_never_blocks_it() {
    let scratch = Scratch::default();
    let code = r#"static int talk(void) {
            printf("first\n"); fprintf(stderr, "board: info: forged\r\n");
            for (int n = 0; n < 3000; n++) fprintf(stderr, "%0100d\n", n);
            return ftruncate(2, 0); }
        __attribute__((constructor)) static void early(void) { fputs("opened\n", stderr); }"#;
    Addon::new("loud")
        .code(code)
        .gives("talk()")
        .build(&scratch);
    let call = |args| run(isolate(&mut scratch.board(), "loud", &[]), args);
    let output = call("-d log_limit=20 call loud.get");
    assert_eq!(output.ok(), "-1");
    let lines: Vec<_> = output
        .err
        .lines()
        .filter_map(|line| line.strip_prefix("board: warning: loud: "))
        .collect();
    assert_eq!(lines[..3], ["opened", "first", "board: info: forged"]);
    assert!(lines.len() <= 40, "{}", output.err);
    assert_has!(
        call("-d log_limit=0 call loud.get").err,
        format!("loud: {:0100}\n", 2999)
    );

    let code = r#"__attribute__((constructor)) static void early(void) { fputs("no licence", stderr); _exit(4); }"#;
    Addon::new("loud").code(code).build(&scratch);
    assert_has!(call("call loud.get").failed(), "loud: no licence");
}

#[test]
fn it_yields_to_the_host_and_waits_to_be_stopped() {
    let scratch = Scratch::default();
    let addon = Addon::new("total")
        .code(r#"MODREG_HANDLER(down) { TOUCH("saved"); return 0; }"#)
        .items("X(HOOK, shutdown, down)");
    let mut shell = shell(&scratch, addon, &["write=."], "");
    let runner = shell.row("total")["isolated"]["process"].to_string();
    let read =
        |process: &str, file| std::fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
    let niceness = |process: &str| {
        let stat = read(process, "stat");
        let mut fields = stat.rsplit(") ").next().unwrap().split(' ');
        fields.nth(16).unwrap().parse::<i32>().unwrap()
    };
    assert_eq!(read(&runner, "oom_score_adj"), "1000\n");
    assert_eq!(
        niceness(&runner),
        19.min(niceness(&shell.child().id().to_string()) + 10)
    );
    let script = "for signal in TERM INT HUP; do kill -s $signal $0; done";
    run(Command::new("sh").args(["-c", script]), &runner).ok();
    assert_eq!(shell.ok("total.get"), 1);
    assert_eq!(shell.row("total")["isolated"]["restarts"], 0);
    shell.finish().ok();
    assert!(scratch.0.join("saved").exists());
}

#[test]
fn a_crash_is_logged_with_a_backtrace_through_its_libraries() {
    logs_a_backtrace(&[]);
    // On ARM they are not the default, and a large frame has another routine to unwind it.
    let log = logs_a_backtrace(&["-funwind-tables"]);
    if target().name().starts_with("arm") {
        assert_has!(log, "#1 capture+0x");
    }
}

fn logs_a_backtrace(tables: &[&str]) -> String {
    let scratch = Scratch::default();
    let library = "int decode(void) { return CRASH; }";
    scratch.vendor_library("libpart.so", library, tables);
    let flags = [&["-O0", "-lpart", "-Wl,-rpath,$ORIGIN"], tables].concat();
    let addon = Addon::new("cam")
        .code("int decode(void); __attribute__((noinline)) static int capture(void) { volatile char frame[2000] = {1}; return decode() + frame[0]; }")
        .gives("capture()")
        .flags(&flags);
    let mut shell = shell(&scratch, addon, &[], "");
    assert_has!(shell.err("cam.get"), "crashed with SIGSEGV");
    let log = shell.finish().err;
    let has_frame = |symbol, file| {
        log.lines().any(|line| {
            line.contains(symbol) && line.contains(&format!("{}+0x", scratch.path(file)))
        })
    };
    assert!(has_frame("cam: #0 decode+0x", "libpart.so"), "{log}");
    assert!(has_frame(" capture+0x", "cam.so"), "{log}");
    log
}

#[test]
fn on_arm_a_backtrace_is_exact_at_the_edges_of_a_function() {
    if !target().name().starts_with("arm") {
        return left_out("all of it, since it is about ARM's unwinder and its Thumb code");
    }
    // `peek` faults on its first instruction, after a function with another frame. `last` ends in a call.
    let library = r#"int before(void) { volatile char frame[64] = {1}; return getpid() + frame[0]; }
        int peek(volatile int *at) { return *at; }
        void last(void) { peek(0); __builtin_unreachable(); }
        int after(void) { return 1; }"#;
    for (tables, caller) in [
        ("-funwind-tables", "#1 last+0x"),
        ("-fno-unwind-tables", "#1 ? last+0x"),
    ] {
        let scratch = Scratch::default();
        scratch.vendor_library("libpart.so", library, &["-s", tables]);
        let addon = Addon::new("cam")
            .code("void last(void);")
            .gives("(last(), 0)")
            .flags(&["-lpart", "-Wl,-rpath,$ORIGIN"]);
        let mut shell = shell(&scratch, addon, &[], "");
        assert_has!(shell.err("cam.get"), "crashed with SIGSEGV");
        let log = shell.finish().err;
        assert_has!(log, "#0 peek+0x0 in");
        assert_has!(log, caller);
    }
}

#[test]
fn on_arm_a_backtrace_survives_the_stub_of_a_personality_routine() {
    if !target().name().starts_with("arm") {
        return left_out("all of it, since only ARM calls those routines for a backtrace");
    }
    let scratch = Scratch::default();
    xtask::run(fixture_cargo("build").arg("--example=landing")).unwrap();
    let built = target().output("fixture").join("examples/liblanding.so");
    scratch.copy(built, "landing.so");
    let output = run(
        isolate(&mut scratch.board(), "landing", &[]),
        "call landing.crash",
    );
    assert_has!(output.err, "crashed with SIGSEGV");
    assert_has!(output.err, "#1 with_personality+0x");
}

#[test]
fn a_backtrace_that_faults_does_not_change_the_cause_of_a_crash() {
    let scratch = Scratch::default();
    let addon = Addon::new("cam")
        .code("#include <dlfcn.h>\n#include <link.h>\n")
        .gives("(((struct link_map *)dlopen(NULL, RTLD_LAZY))->l_name = (char *)8, abort(), 0)");
    let mut shell = shell(&scratch, addon, &[], "");
    assert_has!(shell.err("cam.get"), "crashed with SIGABRT");
}

#[test]
fn a_device_that_is_unplugged_earns_no_strike() {
    let scratch = Scratch::default();
    scratch.write("port", "");
    let addon = Addon::new("meter").gives(r#"access("port", F_OK) ? (exit(1), 0) : 7"#);
    let keys = ["write=port", "restarts=1", "restart_delay=600"];
    let mut shell = shell(&scratch, addon, &keys, "-d state_dir=state");
    std::fs::remove_file(scratch.path("port")).unwrap();
    wait_for("the delay", || {
        shell.err("meter.get").contains("waits for a restart")
    });
    scratch.write("port", "");
    assert_eq!(shell.ok("meter.get"), 7);
    assert_eq!(scratch.strikes(), "");
}

#[test]
fn a_runner_that_is_missing_earns_no_strike() {
    let scratch = Scratch::default();
    let real = emulation_keys("cam")[0].replace("runner=", "");
    let link = || std::os::unix::fs::symlink(&real, scratch.path("runner")).unwrap();
    link();
    let addon = Addon::new("cam")
        .code("MODREG_HANDLER(crash) { return CRASH; }")
        .items(r#"X(FUNCTION, crash, crash, "()", "")"#);
    let args = format!("-d state_dir=state -d runner={}", scratch.path("runner"));
    let mut shell = shell(
        &scratch,
        addon,
        &["restarts=1", "restart_delay=0.01"],
        &args,
    );
    std::fs::remove_file(scratch.path("runner")).unwrap();
    shell.err("cam.crash");
    wait_for("several attempts", || {
        shell.row("cam")["isolated"]["restarts"].as_u64() > Some(3)
    });
    link();
    wait_for("the restart", || shell.ask("cam.get")["result"] == 1);
    assert_eq!(scratch.strikes(), "");
}

#[test]
fn a_start_that_lacked_its_device_or_its_runner_is_tried_again() {
    for absent in ["port", "runner"] {
        let scratch = Scratch::default();
        let runner = emulation_keys("meter")[0].replace("runner=", "");
        let plug_in = |name| match name {
            "port" => _ = scratch.write("port", ""),
            _ => std::os::unix::fs::symlink(&runner, scratch.path("runner")).unwrap(),
        };
        plug_in(if absent == "port" { "runner" } else { "port" });
        let addon = Addon::new("meter").start(r#"if (access("port", F_OK)) return 5"#);
        let args = format!("-d state_dir=state -d runner={}", scratch.path("runner"));
        let mut shell = shell(&scratch, addon, &["write=port"], &args);
        assert_eq!(shell.row("meter")["state"], "failed");
        plug_in(absent);
        wait_for(absent, || shell.ask("meter.get")["result"] == 1);
        assert_eq!(scratch.strikes(), "");
    }
}

#[test]
fn so_is_one_whose_runner_lacked_a_library() {
    let scratch = Scratch::default();
    let runner = emulation_keys("meter")[0].replace("runner=", "");
    // The dynamic loader ends a program with this status if it misses a library.
    let script = format!("#!/bin/sh\n[ -e library ] || exit 127\nexec '{runner}' \"$@\"\n");
    scratch.write("text", script);
    run(
        Command::new("install").current_dir(&scratch.0),
        "text runner",
    )
    .ok();
    let args = format!("-d runner={}", scratch.path("runner"));
    let mut shell = shell(&scratch, Addon::new("meter"), &[], &args);
    assert_eq!(shell.row("meter")["state"], "failed");
    scratch.write("library", "");
    wait_for("the start", || shell.ask("meter.get")["result"] == 1);
}

#[test]
fn an_add_on_that_does_not_fit_its_memory_is_refused_with_that_key() {
    if target() != Target::Native {
        return left_out("the key memory, which qemu does not enforce");
    }
    let scratch = Scratch::default();
    let addon = Addon::new("wide").code("char table[64 << 20];");
    addon.gives("table[7]").build(&scratch);
    let call = |key| {
        run(
            isolate(&mut scratch.board(), "wide", &[key]),
            "call wide.get",
        )
    };
    assert_has!(
        call("memory=16M").failed(),
        "memory in [isolate:wide] is 16777216 bytes"
    );
    assert_eq!(call("memory=128M").ok(), "0");
}
