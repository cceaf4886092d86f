//! What a confined add-on can and cannot do, on kernels that can confine it.

use crate::console::Console;
use crate::*;
use std::os::unix::fs::MetadataExt;
use xtask::image::Contents;

#[test]
fn each_restriction_has_its_effect_and_each_key_lifts_only_its_own() {
    let scratch = Scratch::default();
    let (runner, is_root) = (
        dist().join("modreg-runner"),
        scratch.0.metadata().unwrap().uid() == 0,
    );
    if !is_root {
        left_out("the key `user` and the loss of capabilities, which need root");
    }
    let cage = Cage::new(
        &scratch,
        Target::Native,
        (&scratch.path("scene"), runner.to_str().unwrap()),
        is_root,
    );
    let config = scratch.write("a.ini", format!("extension_dir = addons\n{}", cage.config));
    let mut shell = Shell::start(bare_board().args(["-c", &config]), "");
    for (command, effects) in &cage.attempts {
        assert_eq!(shell.ok(command), **effects, "{command}");
    }
}

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn the_same_holds_on_an_arm_kernel() {
    try_on_an_arm_kernel(Target::Armv7);
}

/// ARMv5 shares its filter with ARMv7, but has another C library.
#[test]
#[ignore = "--all: boots an ARM kernel"]
fn the_same_holds_for_armv5_programs() {
    try_on_an_arm_kernel(Target::Armv5);
}

fn try_on_an_arm_kernel(target: Target) {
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
    let mut console = Console::boot(target, &contents, &scratch);
    // What is typed before the console is up would be lost.
    console.until("scene: set");
    for (command, effects) in &cage.attempts {
        assert_has!(console.ask(command, "constructor:"), effects);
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
        "this kernel has no Landlock",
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
            "shared_symbols = counter\n[isolate:counter]",
            "shared_symbols names it",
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
