use modreg_tests::*;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

#[test]
fn reload_switches_code_restarts_dependents_and_keeps_settings_and_handover() {
    let scratch = Scratch::default();
    let items = r#"X(SETTING, n, "int", "runtime", "1", "") X(HANDOVER, version, 4)"#;
    let inherit = r#"modreg_value old = modreg_query(context, MODREG_QUERY_HANDOVER);
        if (modreg_query(context, MODREG_QUERY_HANDOVER_VERSION).as.integer == 4) context->host->log(context, 3, old.as.text, old.length)"#;
    scratch.module("base.so", "1.0", items, inherit);
    scratch.module("user.so", "1", r#"X(REQUIRES, "base <3")"#, "");
    let mut shell = Shell::start(&mut scratch.board(), "-l user");
    shell.ok("set base.n 5");
    scratch.module("base.so", "2.0", items, inherit);
    shell.ok("reload base");
    assert_eq!(
        (shell.ok("base.version"), shell.ok("get base.n")),
        (json!("2.0"), json!(5))
    );
    // None of these stops the old version.
    for (version, items, start, cause) in [
        ("3.0", items, "", "user: needs base: version 3.0 is not <3"),
        (
            "2.1",
            r#"X(SETTING, n, "int(0, 1)", "", "1", "")"#,
            "",
            "from 0 to 1",
        ),
        ("2.2", r#"X(REQUIRES, "absent")"#, "", "absent.so"),
        ("2.3", "", "extern void nowhere(void); nowhere()", "nowhere"),
    ] {
        scratch.module("base.so", version, items, start);
        assert_has!(shell.err("reload base"), cause);
    }
    scratch.module(
        "base.so",
        "2.5",
        "",
        r#"return modreg_fail(context, 1, "no luck")"#,
    );
    assert_has!(
        shell.err("reload base"),
        "no luck; the old version is running again"
    );
    assert_eq!(
        (shell.ok("base.version"), shell.ok("user.version")),
        (json!("2.0"), json!("1"))
    );
    shell.ok("begin");
    assert_has!(shell.err("reload base"), "end the open request");
    let cycle = |inherited| {
        [
            "user: down",
            "base: down",
            inherited,
            "base: up",
            "user: up",
        ]
    };
    assert_eq!(
        shell.finish().log(),
        [
            &["base: up", "user: up"][..],
            &cycle("base: 1.0"),
            &cycle("base: 2.0"),
            &["user: down", "base: down"]
        ]
        .concat()
    );
}

#[test]
fn when_the_old_version_fails_too_both_causes_are_given() {
    let scratch = Scratch::default();
    scratch.module(
        "m.so",
        "1",
        "",
        r#"static int starts; if (starts++) return modreg_fail(context, 1, "old cause")"#,
    );
    let mut shell = Shell::start(&mut scratch.board(), "-l m");
    scratch.module(
        "m.so",
        "2",
        "",
        r#"return modreg_fail(context, 1, "new cause")"#,
    );
    assert_has!(
        shell.err("reload m"),
        "new cause; the old version failed too: m: startup: old cause"
    );
    scratch.module("m.so", "3", "", "");
    shell.ok("start m");
    assert_eq!(shell.ok("m.version"), "3");
}

#[test]
fn old_code_never_passes_for_new() {
    let scratch = Scratch::default();
    for sealed in ["On", "Off"] {
        scratch.module("m.so", "1", "", "");
        scratch.legacy("old.so", "old");
        let mut shell = Shell::start(
            &mut scratch.board(),
            &format!("-d sealed={sealed} -l m -l old"),
        );
        for version in ["2", "3"] {
            shell.ok("unload m");
            scratch.module("m.so", version, "", "");
            shell.ok("load m");
            assert_eq!(shell.ok("m.version"), version);
        }
        assert_eq!(shell.ok("info")["retained"].as_array().unwrap().len(), 2);
        let unique = r#"__asm__(".data\n.globl once\n.type once, %gnu_unique_object\nonce: .long 0\n.text");"#;
        scratch.library("m.so", &(Scratch::source("m", "4", "", "") + unique), &[]);
        assert_has!(shell.err("reload m"), "unique symbols", "-fno-gnu-unique");
        scratch.library(
            "old.so",
            &fs::read_to_string(fixture("legacy.c"))
                .unwrap()
                .replace("hello from", "new in"),
            &["-DNAME=\"old\""],
        );
        shell.ok("reload old");
        shell.ok("old.hello");
        assert_has!(shell.finish().err, "new in old");
    }
}

#[test]
fn overwriting_or_deleting_a_loaded_file_is_harmless() {
    let scratch = Scratch::default();
    let path = scratch.copy(addon("counter"), "counter.so");
    let mut shell = Shell::start(&mut scratch.board(), "-l counter");
    assert_eq!(shell.ok("counter.bump"), 1);
    fs::write(&path, "").unwrap();
    assert_eq!(shell.ok("counter.bump"), 2);
    fs::remove_file(&path).unwrap();
    assert_has!(shell.err("reload counter"), "no counter.so");
    assert_eq!(shell.ok("counter.bump"), 3);
}

#[test]
fn a_sealed_add_on_finds_its_private_libraries() {
    let scratch = Scratch::default();
    scratch.library("private/libinner.so", "int inner(void) { return 0; }", &[]);
    let flags = [
        "-L",
        &scratch.path("private"),
        "-linner",
        "-Wl,-rpath,$ORIGIN/private",
    ];
    scratch.library(
        "m.so",
        &Scratch::source(
            "m",
            "1",
            "",
            "extern int inner(void); if (inner()) return 1",
        ),
        &flags,
    );
    let mut shell = Shell::start(&mut scratch.board(), "-l m");
    assert_eq!(shell.ok("m.version"), "1");
    assert_has!(
        fs::read_to_string(format!("/proc/{}/maps", shell.child().id())).unwrap(),
        "memfd:m",
        "private/libinner.so"
    );
    assert_eq!(shell.finish().err.lines().count(), 2);
}

#[test]
fn without_memfd_a_load_goes_direct_and_a_reload_says_why_not() {
    let (scratch, mut board) = (Scratch::default(), board());
    let shim = scratch.library(
        "shim.so",
        "#include <errno.h>\nlong syscall(long number) { errno = number ? ENOSYS : 0; return -1; }",
        &[],
    );
    let mut shell = Shell::start(preload(&mut board, shim.as_ref()), "-l counter");
    assert_eq!(shell.ok("counter.bump"), 1);
    assert_has!(
        shell.err("reload counter"),
        "no sealed copy can be made: memfd_create"
    );
    assert_has!(shell.finish().err, "warning", "loading it in place");
}

#[test]
fn a_bad_update_falls_back_to_the_factory_copy() {
    let scratch = Scratch::default();
    scratch.module("factory/m.so", "1", "", "");
    let args = "-d extension_dir=data:factory -d state_dir=state -d extension=m";
    let updates: [(&dyn Fn() -> String, &str); 5] = [
        (
            &|| scratch.write("data/m.so", "junk"),
            "not a shared library",
        ),
        (
            &|| scratch.module("data/m.so", "2", "", "extern void nowhere(void); nowhere()"),
            "nowhere",
        ),
        (
            &|| scratch.module("data/m.so", "2", r#"X(REQUIRES, "absent")"#, ""),
            "needs absent",
        ),
        (
            &|| scratch.module("data/m.so", "2", "", "return 5"),
            "failed with code 5",
        ),
        (
            &|| {
                (
                    scratch.module("data/m.so", "2", "", "abort()"),
                    run(&mut scratch.board(), &format!("{args} list")),
                )
                    .0
            },
            "quarantined",
        ),
    ];
    for (update, cause) in updates {
        update();
        assert_has!(
            run(&mut scratch.board(), &format!("{args} list")).ok(),
            "factory/m.so",
            "running (fallback, after",
            cause
        );
        run(&mut scratch.board(), &format!("{args} check")).failed();
    }
    let mut shell = Shell::start(&mut scratch.board(), args);
    shell.ok("load m");
    scratch.module("data/m.so", "3", "", "");
    shell.ok("reload m");
    assert_eq!(
        (shell.ok("m.version"), shell.row("m")["fallback"].take()),
        (json!("3"), json!(""))
    );
}

#[test]
#[ignore = "--all: endurance, natively and on ARMv7"]
fn ten_thousand_cycles_leave_descriptors_mappings_and_the_arena_flat() {
    let mut shell = Shell::start(&mut board(), "");
    let mut cycles = |count: usize| {
        for _ in 0..count / 50 {
            shell.send("load greet\nload tally\ngreet.hello x\ntally.twice\nunload greet\nunload tally\nunload counter\n".repeat(50));
            (0..350).for_each(|_| assert_eq!(shell.reply()["ok"], true));
        }
        let process = format!("/proc/{}", shell.child().id());
        let maps = fs::read_to_string(format!("{process}/maps"))
            .unwrap()
            .lines()
            .filter(|line| line.contains("memfd:"))
            .count();
        (
            fs::read_dir(format!("{process}/fd")).unwrap().count(),
            maps,
            shell.usage(),
        )
    };
    let before = cycles(50);
    assert_eq!(cycles(10_000), before);
}

#[test]
fn two_hundred_reloads_lose_no_call_of_eight_clients() {
    let scratch = Scratch::default();
    let good =
        ["1", "2"].map(|version| scratch.module(&format!("v{version}/m.so"), version, "", ""));
    let broken = [
        scratch.module("v3/m.so", "3", "", "return 1"),
        scratch.write("v4/m.so", &fs::read(&good[0]).unwrap()[..700]),
    ];
    scratch.copy(&good[0], "m.so");
    let (server, done) = (
        Server::start(scratch.board().args(["-l", "m"]), scratch.path("s")),
        AtomicBool::new(false),
    );
    let mut admin = server.connect();
    std::thread::scope(|scope| {
        for mut client in [(); 8].map(|()| server.connect()) {
            let done = &done;
            scope.spawn(move || {
                for _ in
                    (0..1_000_000).take_while(|&calls| calls == 0 || !done.load(Ordering::Relaxed))
                {
                    assert!(["1", "2"].contains(&client.ok("m.version").as_str().unwrap()));
                }
            });
        }
        for round in 0..100 {
            for (file, works) in [(&good[round % 2], true), (&broken[round % 2], false)] {
                scratch.copy(file, "m.so");
                assert_eq!(admin.ask("reload m")["ok"], works);
                assert_eq!(admin.ok("m.version"), ["1", "2"][round % 2]);
            }
        }
        done.store(true, Ordering::Relaxed);
    });
    assert_eq!(admin.usage()["files"]["used"], 3);
}

#[test]
fn nothing_of_a_stopped_owner_runs() {
    for probe in forms()
        .iter()
        .filter(|form| !form.is_isolated)
        .filter_map(|form| form.addon.as_ref())
    {
        let mut shell = Shell::start(&mut board(), &format!("-l {}", probe.display()));
        [
            "watch probe.*",
            "probe.later 5 true",
            "probe.listen a",
            "probe.wake",
            "unload probe",
        ]
        .iter()
        .for_each(|line| _ = shell.ok(line));
        assert_eq!(shell.usage()["listeners"]["used"], 1);
        shell.ok(&format!("load {}", probe.display()));
        shell.earlier_events();
        [
            "probe.shout a 1",
            "probe.later 50 false",
            "probe.later 100 false",
        ]
        .iter()
        .for_each(|line| _ = shell.ok(line));
        (0..2).for_each(|_| assert_eq!(shell.event()["event"], "probe.tick"));
        let output = shell.finish();
        assert!(output.ok().is_empty() && !output.err.contains("heard"));
    }
}
