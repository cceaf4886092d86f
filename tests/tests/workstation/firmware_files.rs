//! `modreg inspect` and `modreg check` on a microcontroller's ELF file.

use crate::*;
use modreg::marks;

fn texts(list: &Value) -> Vec<&str> {
    let items = list.as_array().map_or(&[][..], Vec::as_slice).iter();
    items.map(|item| item.as_str().unwrap()).collect()
}

/// The report on a firmware. The exit status must agree with it.
fn check(file: impl AsRef<Path>, options: &str) -> Value {
    let output = run(tool().args(["--json", "check"]).arg(file.as_ref()), options);
    let report = output.json();
    assert_eq!(output.code == 0, report["ok"] == true, "{output:?}");
    report
}

fn example() -> Vec<u8> {
    std::fs::read(xtask::build::cortex_m("firmware", "").unwrap()).unwrap()
}

/// The example, as if it had been built with other bytes after `before`.
fn with(scratch: &Scratch, before: &[u8], new: &[u8]) -> String {
    let mut bytes = example();
    let at = bytes.windows(before.len()).position(|text| text == before);
    bytes[at.unwrap() + before.len()..][..new.len()].copy_from_slice(new);
    scratch.write("changed", bytes)
}

#[test]
fn a_stripped_firmware_shows_its_built_ins_of_both_languages_and_passes() {
    let scratch = Scratch::default();
    let file = scratch.write("firmware", example());
    run(Command::new(Target::CortexM3.tool("strip")).arg(&file), "").ok();
    let shown = run(tool().args(["--json", "inspect", &file]), "").json();
    let modules = shown["modules"].as_array().unwrap().iter();
    let names: Vec<_> = modules.map(|module| &module["name"]).collect();
    assert_eq!(
        names,
        ["blink", "codec", "counter", "crc", "greet", "trace"]
    );
    assert_eq!(shown["capacities"]["arena"], 2048);
    assert_eq!(
        texts(&shown["parts"]),
        ["settings", "objects", "events", "overrides"]
    );
    assert!(texts(&shown["configured"]).contains(&"counter.step"));
    let report = check(&file, "");
    assert_eq!(
        texts(&report["order"]),
        ["counter", "blink", "codec", "crc", "greet", "trace"]
    );
    assert!(
        texts(&report["problems"]).is_empty() && texts(&report["warnings"]).is_empty(),
        "{report}"
    );
}

#[test]
fn small_tables_missing_parts_and_bad_settings_are_found_in_the_file() {
    let scratch = Scratch::default();
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let step = [&marks::SETTING[..], b"counter.step\0"].concat();
    for (before, new, problem) in [
        (
            &marks::CAPACITIES[..],
            words(&[5]),
            "the table of 5 modules is full: raise MAX_EXT_NUM or `modules`",
        ),
        (
            &marks::CAPACITIES,
            words(&[10, 4]),
            "raise `functions` in the storage",
        ),
        (
            &marks::CAPACITIES,
            words(&[10, 32, 256]),
            "the arena has 256 bytes, and the start needs",
        ),
        (&marks::CAPACITIES, words(&[u32::MAX]), "at most 32767 rows"),
        (
            &marks::PARTS,
            words(&[1]),
            "codec: needs objects, which this host leaves out",
        ),
        (&marks::PARTS, words(&[1]), "add .events() to its Parts"),
        (
            &marks::PARTS,
            words(&[0]),
            "counter.step is configured, but this firmware leaves settings out",
        ),
        (&step, b"x".to_vec(), "counter.step = \\\"x\\\": expected"),
    ] {
        let report = check(with(&scratch, before, &new), "");
        assert_eq!(report["ok"], false);
        assert_has!(report, problem);
    }
    // With counter refused, the boot itself finds room for the functions of the rest.
    let whole = check(scratch.write("firmware", example()), "");
    let one_short = whole["usage"]["functions"]["used"].as_u64().unwrap() as u32 - 1;
    let short = with(&scratch, &marks::CAPACITIES, &words(&[10, one_short]));
    let config = scratch.write("a.ini", "[codec.absent:x]\n");
    let mut bytes = std::fs::read(&short).unwrap();
    let at = bytes.windows(step.len()).position(|text| text == step);
    bytes[at.unwrap() + step.len()] = b'x';
    let report = check(scratch.write("both", bytes), &format!("--config {config}"));
    assert_has!(
        report,
        "counter.step",
        "raise `functions`",
        "codec has no class absent"
    );

    let file = scratch.write("firmware", example());
    let config = scratch.write("a.ini", "required = pump\ngreet.greting = Hi\n");
    assert_has!(
        check(&file, &format!("--config {config}")),
        "no module pump",
        "a.ini:2: unknown key greet.greting"
    );
}

#[test]
fn a_file_that_is_no_whole_firmware_is_refused() {
    let scratch = Scratch::default();
    assert_has!(check(addon("counter"), ""), "not a firmware", "--root");
    let whole = example();
    let at = whole
        .windows(8)
        .position(|text| text == marks::PARTS)
        .unwrap();
    for length in [0, 40, at, at + 12] {
        let report = check(scratch.write("cut", &whole[..length]), "");
        assert!(report["error"]["message"].is_string(), "{report}");
    }
}

#[test]
#[ignore = "--all: builds another firmware"]
fn the_check_foretells_each_refusal_of_a_boot_and_its_use_of_the_arena() {
    let file = xtask::build::cortex_m("refusals", "").unwrap();
    let boot = String::from_utf8(bare_metal::cortex_m(&file)).unwrap();
    let lines: Vec<_> = boot.lines().collect();
    let [refusals @ .., verdict, greeting, arena] = &lines[..] else {
        panic!("{boot}")
    };
    assert_eq!(
        [*verdict, *greeting],
        ["added: false, started: false", "Hello, M3!"]
    );
    let report = check(&file, "");
    let problems = texts(&report["problems"]).join("\n");
    let both = [
        "lamp is built in twice, as ",
        "counter.step = \"many\": expected",
        "nap: needs deferred calls",
        "orphan: needs absent: no such module",
        "wide: the table of 3 functions has no room for 3 more: raise `functions` in the storage",
        "unknown key greet.greting",
    ];
    for refusal in both {
        assert_has!(boot, refusal);
        assert_has!(problems, refusal);
    }
    assert_has!(
        boot,
        "blink: startup: needs events, which this host leaves out"
    );
    assert_has!(problems, "add .events() to its", "add .deferred() to its");
    assert_eq!(
        [refusals.len(), problems.lines().count()],
        [both.len() + 1, both.len() + 2],
        "{boot}\n{problems}"
    );
    // The device also keeps why `blink` has failed, in a block of 72 bytes.
    let foretold = report["usage"]["arena"]["used"].as_u64().unwrap();
    let unforeseen = arena.parse::<u64>().unwrap() - foretold - 72;
    assert!(
        unforeseen <= 16,
        "at most 8 bytes for each setting: {unforeseen}"
    );
}

#[test]
#[ignore = "--all: builds the C library for a Cortex-M3"]
fn a_firmware_in_c_is_judged_with_and_without_link_time_optimisation() {
    let scratch = Scratch::default();
    let shell = |script: &str| run(&mut user_shell(&scratch.0, script), "").ok().to_owned();
    shell(
        r#"here=$PWD; cp "$MODREG_SOURCE"/examples/c-firmware/* .; cp main.c good.c
        cd "$MODREG_SOURCE" && cargo xtask install --target cortex-m3 --prefix "$here/sdk""#,
    );
    let file = scratch.path("firmware.elf");
    let judge = |instead: &str, compiler: &str| {
        let source = scratch.read("good.c");
        scratch.write(
            "main.c",
            source.replace("modreg_add_builtins(registry)", instead),
        );
        shell(&format!(
            "make -B PREFIX=sdk CC='arm-none-eabi-gcc {compiler}'"
        ));
        check(&file, "")
    };
    for compiler in ["", "-flto -fdata-sections"] {
        let good = judge(
            r#"MODREG_CONFIGURE(registry, "lamp.level", "9") || modreg_add_builtins(registry)"#,
            compiler,
        );
        assert!(
            good["ok"] == true && texts(&good["warnings"]).is_empty(),
            "{good}"
        );
        assert_eq!(good["usage"]["arena"]["capacity"], 4096);
        // Only the firmware's own code knows which of the two counts.
        let either = r#"(board_has_input() ? MODREG_CONFIGURE(registry, "lamp.level", "900") : MODREG_CONFIGURE(registry, "lamp.level", "901"))"#;
        let bad = judge(
            &format!("{either} || modreg_add_builtins(registry)"),
            compiler,
        );
        assert_has!(bad, r#"lamp.level = \"900\""#, r#"lamp.level = \"901\""#);
    }
    let unseen = judge(
        r#"modreg_configure(registry, "lamp.level", "900") || modreg_add_builtins(registry)"#,
        "",
    );
    assert_has!(unseen["warnings"], "are not checked");
    let shown = run(tool().args(["--json", "inspect", &file]), "").json();
    assert!(!texts(&shown["parts"]).contains(&"objects"), "{shown}");
}
