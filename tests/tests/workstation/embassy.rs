//! The project of `modreg new --firmware`, and the Embassy adapter.

use crate::*;

#[test]
#[ignore = "--all: builds Embassy"]
fn the_adapter_serves_embassys_timers_signals_and_channels() {
    let mut cargo = Target::Native.cargo_with_std("test").unwrap();
    xtask::run(cargo.arg("--manifest-path=tests/fixtures/embassy/Cargo.toml")).unwrap();
}

#[test]
#[ignore = "--all: builds Embassy"]
fn the_new_project_has_no_lint() {
    xtask::embassy::lint().unwrap();
}

#[test]
#[ignore = "--all: builds Embassy"]
fn an_interrupt_drives_the_pin_a_setting_outlasts_a_reset_and_the_wording_is_not_in_flash() {
    let scratch = Scratch::default();
    let program = xtask::embassy::build("defmt,save").unwrap();
    assert_has!(
        run(tool().arg("check").arg(&program), "").ok(),
        "modules: 3 of 4"
    );
    let mut qemu = xtask::mcu::qemu(Target::CortexM3, &program).unwrap();
    qemu.args(["-trace", "led_set_intensity", "-D", &scratch.path("pins")]);
    let output = qemu.stdin(std::process::Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let lines = bare_metal::decode(&program, &output.stdout);
    let story = lines.iter().filter(|line| line.contains("window"));
    assert_eq!(
        story.collect::<Vec<_>>(),
        [
            "info filter: window is 4",
            "info main: saved filter.window = 8, and resets",
            "info filter: window is 8"
        ]
    );
    let is_level =
        |line: &String| line.starts_with("info reporter: level ") && !line.ends_with(" 0");
    assert!(lines.iter().any(is_level), "{lines:?}");
    assert!(
        lines.iter().all(|line| line.starts_with("info")),
        "{lines:?}"
    );

    let pins = std::fs::read_to_string(scratch.path("pins")).unwrap();
    let led = pins.lines().filter(|line| line.contains("'USERLED0'"));
    let mut states: Vec<_> = led.map(|line| line.ends_with(" 100%")).collect();
    states.dedup();
    assert!(states.len() > 4, "{pins}");

    let mut objcopy = Command::new(Target::CortexM3.tool("objcopy"));
    xtask::run(
        objcopy
            .arg("-Obinary")
            .arg(&program)
            .arg(scratch.path("flash")),
    )
    .unwrap();
    let flash = std::fs::read(scratch.path("flash")).unwrap();
    let flash = String::from_utf8_lossy(&flash);
    assert!(flash.contains("sensor.reading") && !flash.contains("window is"));
}

#[test]
#[ignore = "--all: builds Embassy"]
fn a_board_calls_sets_and_hears_the_modules_while_they_run() {
    let scratch = Scratch::default();
    let program = xtask::embassy::build("defmt,link").unwrap();
    let port = scratch.path("port");
    let _firmware =
        xtask::link::Emulator::start(Target::CortexM3, &program, port.as_ref()).unwrap();
    let mut shell = Shell::start(
        &mut scratch.board(),
        "-d link:mcu.timeout=120 -d link:mcu.hold_timeout=120 --link port",
    );
    shell.ok("set filter.window 1");
    assert_has!(shell.err("set filter.window 0"), "expected");
    // The level takes each of the sensor's hundred readings in turn.
    for is_high in [true, false, true] {
        wait_for("the level", || {
            (shell.ok("filter.level").as_i64() >= Some(50)) == is_high
        });
    }
    shell.ok("watch sensor.reading");
    // A second's worth, in which the reporter logs.
    for _ in 0..10 {
        assert_has!(shell.event(), "sensor.reading");
    }
    assert_has!(shell.finish().err, "reporter: level ");
}
