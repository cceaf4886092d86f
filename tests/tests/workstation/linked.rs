//! Firmwares under qemu, in Rust and in C, with a board on their serial port.

use crate::*;
use xtask::link::Emulator;

fn shell_on(scratch: &Scratch) -> Shell {
    Shell::start(&mut scratch.board(), "-d link:mcu.timeout=120 --link port")
}

#[test]
fn the_unchanged_counter_answers_from_a_cortex_m3_and_again_after_a_power_cut() {
    let scratch = Scratch::default();
    let program = xtask::build::cortex_m("linked", "link").unwrap();
    let boot =
        || Emulator::start(Target::CortexM3, &program, scratch.path("port").as_ref()).unwrap();
    let firmware = boot();
    let mut shell = shell_on(&scratch);
    assert_eq!(shell.ok("counter.add 2 40"), 42);
    assert_eq!(
        shell.err(&format!("counter.add 1 {}", i64::MAX)),
        "counter.add: the sum is out of range"
    );
    shell.ok("set counter.step 5");
    assert_eq!(
        [shell.ok("counter.bump"), shell.ok("counter.bump")],
        [5, 10]
    );
    drop(firmware);
    assert_has!(shell.err("counter.bump"), "the link mcu is down");
    let _firmware = boot();
    wait_for("the link", || shell.row("counter")["linked"]["up"] == true);
    assert_eq!(shell.ok("counter.bump"), 5);
}

fn steps_of_the_c_guide() -> String {
    let page = std::fs::read_to_string(root().join("docs/c-firmware.md")).unwrap();
    let steps = blocks(&page).into_iter().filter(|block| block.0 == "sh");
    steps.map(|block| block.2).collect()
}

#[test]
#[ignore = "--all: builds the C library for two cores"]
fn the_c_firmware_builds_and_runs_as_its_guide_says() {
    let script = steps_of_the_c_guide();
    for target in xtask::target::CORTEX_M {
        let scratch = Scratch::default();
        let script = script.replace("cortex-m3", target.name());
        assert!(
            run(&mut user_shell(&scratch.0, &script), "")
                .ok()
                .ends_with("\n20")
        );

        let program = scratch.0.join("lamp/firmware.elf");
        let _firmware = Emulator::start(target, &program, scratch.path("port").as_ref()).unwrap();
        let mut shell = shell_on(&scratch);
        shell.ok("watch lamp.off");
        assert_eq!(shell.ok("lamp.flash 10"), 50);
        assert_has!(shell.event(), "lamp.off");
        assert_eq!(shell.ok("lamp.flashes"), 1);
        assert_has!(shell.finish().err, "lamp: off");
    }
}

#[test]
#[ignore = "--all: builds the C library"]
fn a_read_hook_that_claims_too_many_bytes_is_taken_to_have_filled_its_buffer() {
    // It fills the buffer up with flags, which mean nothing between frames.
    const HOOK: &str = "
        static uint8_t held[256];
        static size_t count;
        while (count < size && (count == 0 || held[count - 1] != 0x7e)) {
            if (!board_read(&held[count], 1)) return 0;
            count++;
        }
        for (size_t at = 0; at < size; at++) bytes[at] = at < count ? held[at] : 0x7e;
        count = 0;
        return SIZE_MAX;";
    let scratch = Scratch::default();
    let script = steps_of_the_c_guide();
    let (before, after) = script.split_at(script.find("make -C").unwrap());
    run(&mut user_shell(&scratch.0, before), "").ok();
    let source = scratch.read("lamp/main.c");
    assert_has!(source, "return board_read(bytes, size);");
    scratch.write(
        "lamp/main.c",
        source.replace("return board_read(bytes, size);", HOOK),
    );
    let rest = format!("here=$PWD\n{after}");
    assert!(
        run(&mut user_shell(&scratch.0, &rest), "")
            .ok()
            .ends_with("\n20")
    );
}
