//! What a confined add-on can and cannot do on other kernels. The suite `confined` has the workstation's.

use crate::console::Console;
use crate::*;
use xtask::image::Contents;

/// An emulated processor takes some 20 ms for each, beside the thread that races it.
const RACED_OPENS: u32 = 2000;

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn each_restriction_holds_on_an_arm_kernel_without_landlock() {
    try_on_a_kernel(
        Target::Armv7,
        Some("console=ttyAMA0 quiet panic=-1 lsm=yama"),
    );
}

/// ARMv5 shares its filter with ARMv7, but has another C library.
#[test]
#[ignore = "--all: boots an ARM kernel"]
fn the_same_holds_for_armv5_programs() {
    try_on_a_kernel(Target::Armv5, None);
}

#[test]
#[ignore = "--all: boots an AArch64 kernel"]
fn the_same_holds_on_an_aarch64_kernel() {
    try_on_a_kernel(Target::Aarch64, None);
}

#[test]
#[ignore = "--all: boots a MIPS kernel"]
fn the_same_holds_on_a_mips_kernel() {
    try_on_a_kernel(Target::Mipsel, None);
}

fn try_on_a_kernel(target: Target, command_line: Option<&str>) {
    let scratch = Scratch::default();
    let cage = Cage::new(&scratch, target, ("/run/scene", "/modreg-runner"), true);
    let config = scratch.write(
        "a.ini",
        format!("extension_dir = /usr/lib/addons\n{}", cage.config),
    );
    let contents = Contents {
        config: Some(config.into()),
        addons: cage.addons.iter().map(Into::into).collect(),
    };
    let options = Vec::from_iter(command_line.into_iter().flat_map(|line| ["-append", line]));
    let mut console = Console::boot_with(target, &contents, &scratch, &options);
    // What is typed before the console is up would be lost.
    console.until("scene: set");
    for (command, effects) in cage.attempts.iter().chain(&Cage::races(RACED_OPENS)) {
        let label = effects.split_inclusive(':').next().unwrap();
        assert_has!(console.ask(command, label), effects);
    }
}

#[test]
fn a_kernel_that_cannot_confine_refuses_the_add_on_and_says_what_it_lacks() {
    let scratch = Scratch::default();
    let (dist, qemu) = (arm_dist(), Target::Armv7.runner("".as_ref()));
    let words: Vec<_> = qemu.get_args().map(|word| word.to_str().unwrap()).collect();
    let script = format!(
        "printf '#!/bin/sh\\nexec qemu-arm {} {} \"$@\"\\n' > runner && chmod +x runner",
        words.join(" "),
        dist.join("modreg-runner").display()
    );
    run(&mut user_shell(&scratch.0, &script), "").ok();
    let attempt = |keys: &str| {
        let args = format!(
            "-d runner={} {keys} -i {} call counter.add 2 40",
            scratch.path("runner"),
            dist.join("addons/counter.so").display()
        );
        run(&mut Target::Armv7.runner(&dist.join("board")), &args)
    };
    assert_has!(
        attempt("").failed(),
        "this kernel has no seccomp filters",
        "confine = Off"
    );
    assert_has!(
        attempt("-d isolate:counter.confine=Off -d isolate:counter.memory=1G").failed(),
        "does not enforce RLIMIT_AS"
    );
    assert_eq!(attempt("-d isolate:counter.confine=Off").ok(), "42");
}

#[test]
fn both_checks_refuse_what_cannot_be_isolated() {
    let scratch = Scratch::default();
    for name in [
        "board",
        "modreg-runner",
        "addons/trace.so",
        "addons/counter.so",
    ] {
        std::fs::copy(dist().join(name), scratch.path(&format!("bin/{name}"))).unwrap();
    }
    let problems = |config: &str| {
        let path = scratch.write(
            "etc/board.ini",
            format!("extension_dir = ../bin/addons\n{config}"),
        );
        let offline = run(tool().args(["check", "--root"]).arg(&scratch.0), "").out;
        [
            offline,
            run(
                Command::new(scratch.path("bin/board")).args(["-c", &path]),
                "check",
            )
            .err,
        ]
    };
    for (config, cause) in [
        (
            "allow_override = trace\n[isolate:trace]",
            "cannot work from another process",
        ),
        (
            "[isolate:counter]\nnetwrk = On",
            "board.ini:3: unknown key isolate:counter.netwrk: did you mean network?",
        ),
        ("[isolate:counter]\nmemory = lots", "expected a size"),
        ("[isolate:crc]", "crc is built in"),
        ("runner = absent\n[isolate:counter]", "etc/absent"),
    ] {
        problems(config)
            .iter()
            .for_each(|text| assert_has!(text, cause));
    }
}
