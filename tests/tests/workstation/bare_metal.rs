//! Built-ins on Cortex-M3, and the log through defmt.

use crate::*;

pub fn cortex_m(program: &Path) -> Vec<u8> {
    let mut qemu = Command::new("timeout");
    qemu.args([
        "120",
        "qemu-system-arm",
        "-M",
        "lm3s6965evb",
        "-nographic",
        "-nic",
        "none",
        "-semihosting-config",
        "enable=on,target=native",
        "-kernel",
    ]);
    let output = qemu
        .arg(program)
        .stdin(std::process::Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

pub fn decode(program: &Path, stream: &[u8]) -> Vec<String> {
    let table = defmt_decoder::Table::parse(&std::fs::read(program).unwrap())
        .unwrap()
        .unwrap();
    let mut decoder = table.new_stream_decoder();
    decoder.received(stream);
    let mut lines = Vec::new();
    while let Ok(frame) = decoder.decode() {
        lines.push(format!(
            "{} {}",
            frame.level().unwrap().as_str(),
            frame.display_message()
        ));
    }
    lines
}

#[test]
fn bare_metal_runs_a_whole_lifecycle_and_logs_it_plainly_or_through_defmt() {
    let order = ["counter", "blink", "codec", "crc", "greet", "trace"];
    let mut expected: Vec<String> = order
        .iter()
        .flat_map(|name| [format!("{name}: starting"), format!("{name}: running")])
        .collect();
    let middle = [
        "blink: request",
        "main: Hello, M3! 48656c6c6f2c204d3321 3421780262",
        // Bare metal keeps the tags of three parameters at hand, and reads later ones from the signature.
        "trace: blink.colour(8, 0, 0, 0, true) = 4",
        "main: counter.add: wrong number of arguments (1) for add(a:l, b:l) -> l",
        "main: blink.colour: dim must be a boolean, not an integer",
        "main: no module wrong\tname",
        "blink: blink 5",
        "blink: blink 10",
    ];
    expected.extend(middle.map(String::from));
    expected.extend(
        order
            .iter()
            .rev()
            .flat_map(|name| [format!("{name}: stopping"), format!("{name}: stopped")]),
    );
    let plain = xtask::build::cortex_m("firmware", "").unwrap();
    assert_eq!(
        String::from_utf8(cortex_m(&plain))
            .unwrap()
            .lines()
            .collect::<Vec<_>>(),
        expected
    );
    let symbols = xtask::read(Command::new(Target::CortexM3.tool("nm")).arg(&plain)).unwrap();
    assert!(!symbols.contains("defmt"));
    for name in ["modreg_module_greet", "__start_modreg_modules"] {
        assert!(
            symbols
                .lines()
                .any(|line| line.ends_with(name) && line.starts_with("000")),
            "{name} is not in flash"
        );
    }
    let program = xtask::build::cortex_m("firmware", "defmt").unwrap();
    let decoded: Vec<String> = decode(&program, &cortex_m(&program))
        .iter()
        .map(|line| line.to_lowercase())
        .collect();
    let levelled = |line: &String| {
        format!(
            "{} {}",
            if line.contains("wrong") || line.contains("must be") {
                "error"
            } else {
                "info"
            },
            line.to_lowercase()
        )
    };
    assert_eq!(decoded, expected.iter().map(levelled).collect::<Vec<_>>());
    let has_wording = |program| {
        let mut readelf = Command::new(Target::CortexM3.tool("readelf"));
        let constants = readelf.args(["-p", ".rodata"]).arg(program).output();
        let constants = constants.unwrap();
        assert!(constants.status.success());
        String::from_utf8_lossy(&constants.stdout).contains("wrong number of arguments")
    };
    assert!(has_wording(&plain) && !has_wording(&program));
    cortex_m(&xtask::build::cortex_m("size", "registry").unwrap());
}

#[test]
fn bare_metal_hands_state_over_a_reconfigure() {
    assert_eq!(
        cortex_m(&xtask::build::cortex_m("reconfigure", "").unwrap()),
        b"2\n5\n9\n"
    );
}

#[test]
#[ignore = "--all: builds another board"]
fn the_linux_board_logs_its_add_ons_through_defmt() {
    let scratch = Scratch::default();
    let mut cargo = Target::Armv7.cargo("build", "core").unwrap();
    cargo.env("DEFMT_LOG", "info").args([
        "--quiet",
        "--profile=fixture",
        "--package=modreg-board",
        "--no-default-features",
        "--features=dlopen,defmt",
    ]);
    let program = build_board(&scratch, Target::Armv7, &mut cargo);
    let [bad, good] = [("bad", "return 3"), ("good", "")].map(|(name, start)| {
        scratch.library_for(
            Target::Armv7,
            &format!("{name}.so"),
            &Scratch::source(name, "1", "", start),
            &[],
        )
    });
    run(
        Target::Armv7
            .runner(&program)
            .env("DEFMT_FILE", scratch.path("log")),
        &format!("-d extension={bad} -l {good} list"),
    )
    .ok();
    let expected = "info bad: Starting;error bad: Failed: bad: startup: failed with code 3;info good: Starting;info good: up;info good: Running;\
                    error modreg: bad: startup: failed with code 3;info good: Stopping;info good: down;info good: Stopped";
    assert_eq!(
        decode(&program, &std::fs::read(scratch.path("log")).unwrap()).join(";"),
        expected
    );
}

#[test]
fn bare_metal_runs_async_modules() {
    let output = cortex_m(&xtask::build::cortex_m("tasks", "").unwrap());
    assert_eq!(
        String::from_utf8(output).unwrap(),
        "beacon: flash\n500 ms: nap.wait: no answer before the deadline\nbeacon: flash\n1000 ms: slept 1000\nbeacon: signed off\n"
    );
}
