//! Firmwares under qemu, in Rust and in C, with a board on their serial port.

use crate::*;
use xtask::link::Emulator;

fn shell_on(scratch: &Scratch) -> Shell {
    Shell::start(&mut scratch.board(), "-d link:mcu.timeout=120 --link port")
}

#[test]
fn the_unchanged_counter_answers_from_a_cortex_m3_and_again_after_a_power_cut() {
    let scratch = Scratch::default();
    let program = xtask::build::cortex_m("linked", "").unwrap();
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

#[test]
#[ignore = "--all: builds the C library for two cores"]
fn the_c_firmware_builds_and_runs_as_its_guide_says() {
    let page = std::fs::read_to_string(root().join("docs/c-firmware.md")).unwrap();
    let steps = blocks(&page).into_iter().filter(|block| block.0 == "sh");
    let script: String = steps.map(|block| block.2).collect();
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
