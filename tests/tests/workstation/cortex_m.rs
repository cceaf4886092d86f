//! Add-ons on Cortex-M3 and M4F, and the relocator on the workstation.

use crate::*;
use modreg_elf::ram::{Image, Processor};
use std::fs;
use xtask::build::{cortex_m_command, cortex_m_for, keep_firmware};
use xtask::mcu::{self, Firmware};

const TICKER: &str = r#"#include "modreg.h"
    MODREG_LISTENER(tick) { modreg_log(context, 3, "tick"); return 0; }
    MODREG_HANDLER(start) { return modreg_timer(context, 1000, 1000, tick, 0, 0); }
    #define ITEMS(X) X(HOOK, startup, start)
    MODREG_MODULE(ticker, "1", "", ITEMS);"#;

fn c_addon(scratch: &Scratch, target: Target, source: &str, flags: &str) -> String {
    let (source, path) = (scratch.write("addon.c", source), scratch.path("addon.so"));
    let flags: Vec<_> = flags.split_whitespace().collect();
    mcu::c_addon(target, source.as_ref(), &flags, path.as_ref()).unwrap();
    path
}

fn greet() -> String {
    fs::read_to_string(root().join("examples/c/greet.c")).unwrap()
}

fn updates(target: Target) -> Firmware {
    Firmware::start(target, &cortex_m_for(target, "updates", "").unwrap()).unwrap()
}

fn updates_with_key(key: &str) -> Firmware {
    let target = Target::CortexM3;
    // The feature only makes cargo keep this build beside the one without a key.
    let mut cargo = cortex_m_command(target, "updates", "signed").unwrap();
    let program = keep_firmware(target, cargo.env("ADDON_KEY", key), "updates", "keyed");
    Firmware::start(target, &program.unwrap()).unwrap()
}

#[test]
fn only_a_built_in_in_c_links_the_parser_of_notes() {
    let target = Target::CortexM3;
    let has_parser = |path: std::path::PathBuf| {
        const REFUSAL: &[u8] = b"declared twice";
        let bytes = fs::read(path).unwrap();
        bytes.windows(REFUSAL.len()).any(|text| text == REFUSAL)
    };
    assert!(has_parser(cortex_m_for(target, "firmware", "").unwrap()));
    assert!(!has_parser(
        cortex_m_for(target, "size", "registry").unwrap()
    ));
    assert!(!has_parser(mcu::counter(target).unwrap()));
}

#[test]
fn both_loaders_run_the_examples_refuse_every_cut_and_flipped_bit_and_free_their_ram() {
    try_both_loaders(Target::CortexM3);
}

fn try_both_loaders(target: Target) {
    let scratch = Scratch::default();
    scratch.signify("-G -n -p key.pub -s key.sec");
    scratch.copy(mcu::counter(target).unwrap(), "counter");
    scratch.copy(c_addon(&scratch, target, &greet(), ""), "greet");
    scratch.copy(c_addon(&scratch, target, TICKER, ""), "ticker");
    let mut items = vec!["key.pub".to_owned()];
    for name in ["counter", "greet", "ticker"] {
        scratch.signify(&format!("-S -s key.sec -m {name}"));
        items.extend([name.into(), format!("{name}.sig")]);
    }
    let item = |name: &String| {
        let bytes = fs::read(scratch.path(name)).unwrap();
        [(bytes.len() as u32).to_le_bytes().into(), bytes].concat()
    };
    let flash = scratch.write("flash", items.iter().flat_map(item).collect::<Vec<u8>>());
    let mut qemu = mcu::qemu(target, &cortex_m_for(target, "trials", "").unwrap()).unwrap();
    let output = run(
        &mut qemu,
        &format!("-device loader,file={flash},addr=0x30000"),
    );
    let flipped = "Some(Denied: its signature does not match its contents)";
    assert_eq!(
        output.ok().lines().collect::<Vec<_>>(),
        [
            "0 cuts were taken",
            "0 cuts were taken",
            "untouched: true, free: 8192",
            "Hello, RAM! 42",
            "Full",
            "as free as before: true",
            "Hello, RAM! 42",
            "modreg: ticker: it is cut short; falling back to ticker",
            "ticker: tick",
            "free at the end: 8192",
            flipped,
            flipped,
            flipped,
        ]
    );
}

#[test]
fn a_file_for_another_device_or_wrongly_linked_is_refused_with_the_cause() {
    try_unfit_files(Target::CortexM3);
}

fn try_unfit_files(target: Target) {
    let scratch = Scratch::default();
    let (m3, m4f) = (Target::CortexM3, Target::CortexM4F);
    let importing = "int rand(void); int (*const dice)(void) __attribute__((used, visibility(\"default\"))) = rand;";
    let cases = [
        (m3, "", "-mcpu=cortex-m0", "ok"),
        (m4f, "", "-mcpu=cortex-m7 -mfpu=fpv4-sp-d16", "ok"),
        (
            m3,
            "",
            "-mcpu=cortex-m4",
            "needs instructions that this core lacks",
        ),
        (
            m3,
            "",
            "-mcpu=cortex-m33",
            "needs instructions that this core lacks",
        ),
        (
            m4f,
            "",
            "-mcpu=cortex-m7",
            "needs instructions that this core lacks",
        ),
        (m3, "", "-mcpu=cortex-a7", "not built for Cortex-M"),
        (
            m3,
            "",
            "-mbig-endian",
            "not an ELF file for little-endian ARM",
        ),
        (
            m3,
            "",
            "-mcpu=cortex-m4 -mfloat-abi=hard",
            "hard-float, but the firmware is not",
        ),
        (
            m4f,
            "",
            "-mfloat-abi=soft",
            "soft-float, but the firmware is not",
        ),
        (m3, importing, "-Wl,-zundefs", "imports rand: link that in"),
        (
            m3,
            "__thread int own __attribute__((used, visibility(\"default\")));",
            "",
            "has thread-local data",
        ),
        (m3, "", "-Wl,--hash-style=gnu", "no DT_HASH"),
        (
            m3,
            "void _init(void); void _init(void) {}",
            "",
            "has _init or _fini",
        ),
        (
            m3,
            "#define NONE(X)\nMODREG_MODULE(second, \"1\", \"\", NONE);",
            "",
            "holds several modules",
        ),
        (
            m3,
            "char large[20000] __attribute__((visibility(\"default\")));",
            "",
            "no room for its 2",
        ),
        (m3, "", "-DMODREG_BARE_H -Wl,-zundefs", "imports mem"),
    ];
    let mut firmware = updates(target);
    let mut ask = |line: &str| firmware.ask(line).unwrap();
    let free = ask("free");
    for (_, code, flags, reply) in cases.iter().filter(|case| case.0 == target) {
        let path = c_addon(&scratch, target, &(greet() + code), flags);
        assert_eq!(ask(&format!("put greet {path}")), "ok", "{flags}");
        assert_has!(ask("load greet"), reply);
        if *reply == "ok" {
            assert_eq!(ask("call greet.hello core"), "Hello, core!");
            assert_eq!(ask("unload greet"), "ok");
        }
        assert_eq!(ask("free"), free);
    }
}

#[test]
#[ignore = "--all: needs other targets"]
fn both_hold_on_a_cortex_m4f() {
    try_both_loaders(Target::CortexM4F);
    try_unfit_files(Target::CortexM4F);
}

#[test]
fn a_firmware_with_a_key_takes_only_what_that_has_signed() {
    let scratch = Scratch::default();
    scratch.signify("-G -n -p ours.pub -s ours.sec");
    scratch.signify("-G -n -p other.pub -s other.sec");
    let key = scratch.read("ours.pub").replace('\n', "\r\n");
    let mut firmware = updates_with_key(&key);
    let path = c_addon(&scratch, Target::CortexM3, &greet(), "");
    for (signer, reply) in [
        (None, "error: greet: it needs a signify signature"),
        (
            Some("other"),
            "error: greet: its signature is by a key that is not trusted",
        ),
        (Some("ours"), "ok"),
    ] {
        signer.inspect(|signer| scratch.signify(&format!("-S -s {signer}.sec -m {path}")));
        firmware.ask(&format!("put greet {path}")).unwrap();
        assert_eq!(firmware.ask("load greet").unwrap(), reply);
    }
}

/// Runs the add-on that a new project has built for Cortex-M3.
pub fn confirms(addon: &Path) {
    let mut firmware = updates(Target::CortexM3);
    let mut ask = |line: &str| firmware.ask(line).unwrap();
    let free: u64 = ask("free").parse().unwrap();
    assert_eq!(ask(&format!("put siren {}", addon.display())), "ok");
    assert_eq!(ask("load siren"), "ok");
    assert_eq!(
        ask("call siren.confirm_compiled hello"),
        "Congratulations! siren got: hello"
    );
    let facts = run(tool().arg("inspect").arg(addon), "--json").json();
    assert_eq!(facts["processor"], "ARMv7-M");
    assert_eq!(
        facts["ram_bytes"],
        free - ask("free").parse::<u64>().unwrap()
    );
}

/// Whatever passes the checks is the same at any base but for whole pointers, and those of its entry
/// lead into it.
#[test]
fn a_damaged_file_is_refused_or_relocates_within_its_ram() {
    const BASE: u32 = 0x2000_0008;
    let (scratch, target) = (Scratch::default(), Target::CortexM3);
    let files = [
        mcu::counter(target).unwrap(),
        c_addon(&scratch, target, &greet(), "").into(),
    ];
    let (files, mut random, mut taken) = (files.map(|path| fs::read(path).unwrap()), Random(17), 0);
    assert!(
        files
            .iter()
            .all(|file| Image::check(file).unwrap().processor() == Processor::M3)
    );
    for round in 0..40_000 {
        let mut file = files[round % 2].clone();
        for _ in 0..=random.below(3) {
            let at = random.below(file.len());
            let flipped = file[at] ^ 1 << random.below(8);
            file[at] = random.pick(&[flipped, flipped, 0, 0xff]);
        }
        let Some(image) = Image::check(&file)
            .ok()
            .filter(|image| image.size() < 1 << 16)
        else {
            continue;
        };
        taken += 1;
        let [low, high] = [0, BASE].map(|base| {
            let mut ram = vec![random.below(256) as u8; image.size()];
            image.relocate(&mut ram, base);
            ram
        });
        let word = |ram: &[u8], at: usize| u32::from_le_bytes(*ram[at..].first_chunk().unwrap());
        let mut at = 0;
        while at < low.len() {
            let is_pointer = low[at] != high[at];
            assert!(
                !is_pointer || word(&high, at) == word(&low, at).wrapping_add(BASE),
                "{round}"
            );
            at += if is_pointer { 4 } else { 1 };
        }
        let [size, abi] = [4, 8].map(|field| word(&low, image.entry() + field));
        assert!(size >= 28 && abi == 1, "{round}");
        assert!(image.align() >= 4 && image.entry() % 4 == 0, "{round}");
        let follow = |at: usize| (word(&high, at) - BASE) as usize;
        let (note, callbacks) = (follow(image.entry() + 16), follow(image.entry() + 20));
        assert!(low[note..].starts_with(image.note()), "{round}");
        for index in 0..word(&low, image.entry() + 24) as usize {
            assert!(follow(callbacks + 4 * index) < image.size(), "{round}");
        }
    }
    assert!((5_000..35_000).contains(&taken), "{taken}");
}
