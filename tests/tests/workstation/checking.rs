use crate::*;
use std::fs;

const ADDONS: &str = "root/usr/lib/addons";

/// A good ARM root. `/etc/board.ini` is an absolute link, which must not lead out of it.
fn good_root() -> Scratch {
    let scratch = Scratch::default();
    scratch.copy(arm_dist().join("board"), "root/usr/bin/board");
    xtask::run(Command::new("chmod").args(["+x", &scratch.path("root/usr/bin/board")])).unwrap();
    ["ld-linux-armhf.so.3", "libc.so.6"]
        .iter()
        .for_each(|name| {
            _ = scratch.copy(
                Target::Armv7.sysroot().join("lib").join(name),
                &format!("root/lib/{name}"),
            )
        });
    ["counter", "tally", "greet"].iter().for_each(|name| {
        _ = scratch.copy(
            arm_dist().join(format!("addons/{name}.so")),
            &format!("{ADDONS}/{name}.so"),
        )
    });
    std::os::unix::fs::symlink("/../data/board.ini", scratch.path("root/etc/board.ini")).unwrap();
    scratch
}

/// The problems that the tool finds, after checking that the board under qemu finds as many.
fn problems(scratch: &Scratch, config: &str) -> (Value, Value) {
    scratch.write(
        "root/data/board.ini",
        format!("extension_dir = ../usr/lib/addons\nextension = tally\n{config}\n"),
    );
    let offline = run(
        &mut tool(),
        &format!("--json check --root {}", scratch.path("root")),
    );
    let mut qemu = Command::new("qemu-arm");
    let device = run(
        qemu.args([
            "-L",
            &scratch.path("root"),
            &scratch.path("root/usr/bin/board"),
            "-c",
            &scratch.path("root/data/board.ini"),
        ]),
        "check --json",
    );
    assert_eq!(offline.code, device.code, "{offline:?}\n{device:?}");
    (offline.json(), device.json())
}

fn arm_module(scratch: &Scratch, name: &str, items: &str, start: &str, flags: &[&str]) {
    scratch.library_for(
        Target::Armv7,
        &format!("{ADDONS}/{name}.so"),
        &Scratch::source(name, "1", items, start),
        flags,
    );
}

#[test]
fn a_good_root_passes_with_the_order_and_usage_of_the_device() {
    let scratch = good_root();
    scratch.library_for(
        Target::Armv7,
        &format!("{ADDONS}/old.so"),
        &fs::read_to_string(fixture("legacy.c")).unwrap(),
        &["-DNAME=\"old\""],
    );
    let (report, _) = problems(&scratch, "extension = old\n[codec.hex:hex]");
    assert_eq!(
        (&report["ok"], &report["instances"]),
        (&json!(true), &json!(["hex"]))
    );
    assert_has!(report["unchecked"], "old.so");
    let (report, _) = problems(&scratch, "[codec.hex:hex]");
    let info = run(
        Target::Armv7
            .runner(&arm_dist().join("board"))
            .args(["-c", &scratch.path("root/data/board.ini")]),
        "--json info",
    )
    .json()["result"]
        .take();
    assert_eq!(
        report["order"],
        info["modules"]
            .as_array()
            .unwrap()
            .iter()
            .map(|module| module["name"].clone())
            .collect::<Value>()
    );
    ["modules", "functions", "objects"]
        .iter()
        .for_each(|table| assert_eq!(report["usage"][table], info["usage"][table]));
    assert_has!(
        run(
            &mut tool(),
            &format!("check --dot --root {}", scratch.path("root"))
        )
        .ok(),
        "digraph",
        "\"tally\" -> \"counter\""
    );
}

#[test]
#[ignore = "--all: needs other targets"]
fn every_fault_of_a_broken_root_is_named_at_once() {
    let scratch = good_root();
    scratch.copy(addon("greet"), &format!("{ADDONS}/foreign.so"));
    scratch.library_for(
        Target::Armv7Musl,
        &format!("{ADDONS}/musl.so"),
        &Scratch::source("musl", "1", "", "puts(\"\")"),
        &[],
    );
    let extra = scratch.library_for(
        Target::Armv7,
        "libextra.so",
        "int extra(void) { return 0; }",
        &["-Wl,-soname,libextra.so"],
    );
    arm_module(
        &scratch,
        "lib",
        "",
        "extern int extra(void); extra()",
        &[&extra],
    );
    arm_module(
        &scratch,
        "sym",
        "",
        "extern int nowhere(void); nowhere()",
        &[],
    );
    let script = format!(
        "-Wl,--version-script={}",
        scratch.write("new.map", "GLIBC_2.99 { novel; };")
    );
    let future = scratch.library_for(
        Target::Armv7,
        "future/libc.so.6",
        "int novel(void) { return 0; }",
        &["-nostdlib", "-Wl,-soname,libc.so.6", &script],
    );
    arm_module(
        &scratch,
        "ver",
        "",
        "extern int novel(void); novel()",
        &["-nostdlib", &future],
    );
    for (name, items) in [
        ("picky", r#"X(REQUIRES, "counter >=2")"#),
        ("ring", r#"X(REQUIRES, "ring")"#),
        ("rival", r#"X(CONFLICTS, "crc")"#),
        ("big", "X(SHARED, char[1 << 20])"),
    ] {
        arm_module(&scratch, name, items, "", &[]);
    }
    let config: String = "foreign musl absent lib sym ver picky ring rival big"
        .split(' ')
        .map(|name| format!("extension = {name}\n"))
        .collect();
    let (offline, device) = problems(
        &scratch,
        &(config + "thermal.unit = kelvin\ncounter.stp = 1"),
    );
    assert_eq!(
        offline["problems"].as_array().unwrap().len(),
        device["problems"].as_array().unwrap().len() + 1,
        "{offline}\n{device}"
    );
    for report in [&offline, &device] {
        assert_has!(
            report,
            "built for x86-64, but this device is ARM hard-float",
            "built for musl, but this device is glibc",
            "no absent.so",
            "libextra.so",
            "nowhere",
            "GLIBC_2.99"
        );
        assert_has!(
            report,
            "version 1.0.0 is not >=2",
            "cycle: ring -> ring",
            "conflicts with crc",
            "raise `arena` in the storage",
            "one of celsius, fahrenheit",
            "did you mean step?"
        );
    }
    assert_has!(
        problems(&scratch, "thermal.unit = kelvin\nthermal.offset = x").0,
        "thermal.unit",
        "thermal.offset"
    );
    run(
        Command::new("signify-openbsd").current_dir(&scratch.0),
        "-G -n -p root/data/key.pub -s key.sec",
    )
    .ok();
    assert_has!(
        problems(&scratch, "trusted_key = ../data/key.pub").0,
        "needs a valid signature"
    );
    let many: String = (0..26)
        .map(|at| {
            (
                arm_module(&scratch, &format!("m{at}"), "", "", &[]),
                format!("extension = m{at}\n"),
            )
                .1
        })
        .collect();
    assert_has!(
        problems(&scratch, &many).0,
        "the table of 32 modules is full"
    );
    fs::remove_file(scratch.path("root/lib/libc.so.6")).unwrap();
    assert_has!(
        run(
            &mut tool(),
            &format!("check --root {}", scratch.path("root"))
        )
        .out,
        "/usr/bin/board: needs the shared library libc.so.6"
    );
}

#[test]
#[ignore = "--all: needs other targets"]
fn the_board_names_a_wrong_libc_or_float_abi() {
    let (scratch, musl) = (
        Scratch::default(),
        xtask::build::board_and_addons(Target::Armv7Musl).unwrap(),
    );
    let refusal = run(
        Target::Armv7Musl
            .runner(&musl.join("board"))
            .arg("-l")
            .arg(arm_dist().join("addons/recorder.so")),
        "list",
    );
    assert_has!(refusal.failed(), "built for glibc, but this device is musl");
    let soft = scratch.library_for(
        Target::Armv7,
        "soft.so",
        "int x;",
        &["-nostdlib", "-mfloat-abi=soft"],
    );
    let refusal = run(
        &mut Target::Armv7.runner(&arm_dist().join("board")),
        &format!("-l {soft} list"),
    );
    assert_has!(
        refusal.failed(),
        "built for ARM soft-float, but this device is ARM hard-float"
    );
}

#[test]
fn both_checks_name_what_an_add_on_is_not_granted() {
    let scratch = good_root();
    scratch.copy(
        arm_dist().join("modreg-runner"),
        "root/usr/bin/modreg-runner",
    );
    let with_sdk = |folder: &str, name: &str, code: &str| {
        let library = format!("{ADDONS}/{folder}/libsdk.so");
        let library = scratch.library_for(Target::Armv7, &library, code, &["-Wl,-rpath,$ORIGIN"]);
        let search = format!("-L{}", library.strip_suffix("libsdk.so").unwrap());
        let run_path = format!("-Wl,-rpath,$ORIGIN/{folder}");
        let start = "extern int sdk(void); sdk()";
        arm_module(&scratch, name, "", start, &[&search, "-lsdk", &run_path]);
    };
    let opens_more = "#include <dlfcn.h>\nint sdk(void) { return !dlopen(0, RTLD_NOW); }";
    with_sdk("one", "cam", "int sdk(void) { return 0; }");
    with_sdk("two", "fan", opens_more);
    with_sdk("three", "lens", "int sdk(void) { return 1; }");
    scratch.signify("-G -n -p key.pub -s key.sec");
    scratch.copy(scratch.path("key.pub"), "root/data/key.pub");
    for name in ["cam", "tally", "counter"] {
        scratch.signify(&format!("-S -s key.sec -m {ADDONS}/{name}.so"));
    }
    for (config, remedy) in [
        ("extension = cam\nextension = fan", "isolate either"),
        (
            "extension = cam\ntrusted_key = ../data/key.pub",
            "libsdk.so.sig",
        ),
        ("[isolate:tally]", "add call = counter.* to [isolate:tally]"),
        ("[isolate tally]", "write [isolate:tally]"),
    ] {
        let (offline, device) = problems(&scratch, config);
        assert_has!(offline["problems"], remedy);
        assert_has!(device["problems"], remedy);
    }
    scratch.write(
        "root/data/board.ini",
        "extension_dir = ../usr/lib/addons\nextension = cam\nextension = lens\n[isolate:fan]",
    );
    run(
        &mut tool(),
        &format!("check --root {}", scratch.path("root")),
    )
    .ok();
}
