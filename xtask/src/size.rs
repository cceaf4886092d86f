//! `cargo xtask size`: sizes against their goals and budgets, and what each part adds.

use crate::target::Target;
use crate::{Result, build, embassy, read};
use std::path::Path;
use std::process::Command;

/// The arena of `examples/cortex-m/src/bin/size.rs`.
const ARENA: u64 = 256;
const KIB: u64 = 1024;

/// The features of that program that each add one thing, and what a host writes for it.
const CORE_PARTS: [(&str, &str); 10] = [
    ("settings", "settings()"),
    ("doubles", "doubles(), with settings"),
    ("objects", "objects(), with settings"),
    ("events", "events()"),
    ("tasks", "tasks(), with events"),
    ("deferred", "deferred(), with tasks"),
    ("overrides", "overrides()"),
    ("hints", "hints()"),
    ("registry,defmt", "the feature defmt, with a logger"),
    ("once,signed", "loading once, with signatures"),
];

/// The same for `examples/hosts/size.rs`.
const LINUX_PARTS: [(&str, &str); 8] = [
    ("files", "read_config"),
    ("reload", "reload"),
    ("sealing", "with_sealing"),
    ("signatures", "with_signatures, with sealing"),
    ("isolation", "with_isolation and tend, with sealing"),
    ("crashes", "watch_crashes"),
    ("timekeeper", "Timekeeper"),
    ("service", "Service, with all that its commands do"),
];

/// Bytes of flash and of static RAM.
fn sections(program: &Path) -> Result<[u64; 2]> {
    let table = read(Command::new(Target::Armv7.tool("size")).arg(program))?;
    let columns: Vec<u64> = table
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect();
    let [text, data, bss, ..] = columns[..] else {
        return Err(format!("unexpected output of size: {table}").into());
    };
    Ok([text + data, data + bss])
}

fn cortex_m(features: &str) -> Result<[u64; 2]> {
    sections(&build::cortex_m("size", features)?)
}

fn linux(features: &str) -> Result<[u64; 2]> {
    let args = [
        "--package=example-hosts",
        "--bin=sized-host",
        "--features",
        features,
    ];
    build::compile(&mut build::release(Target::Armv7, &args)?)?;
    sections(&Target::Armv7.output("release").join("sized-host"))
}

fn print_added(
    title: &str,
    base: &str,
    parts: &[(&str, &str)],
    measure: fn(&str) -> Result<[u64; 2]>,
) -> Result {
    let [flash, _] = measure(base)?;
    println!("\n{title:40} {flash:8}");
    for (features, what) in parts {
        let added = measure(features)?[0] as i64 - flash as i64;
        println!("  {what:38} {added:+8}");
    }
    Ok(())
}

/// Prints the code and data that each part adds to a host.
pub fn parts() -> Result {
    print_added(
        "Cortex-M3 firmware with Parts::NONE",
        "registry",
        &CORE_PARTS,
        cortex_m,
    )?;
    print_added(
        "ARMv7 host with Parts::ALL and a loop",
        "",
        &LINUX_PARTS,
        linux,
    )
}

/// Prints the sizes that have a budget, and fails if one is over it.
pub fn check() -> Result {
    let dist = build::board_and_addons(Target::Armv7)?;
    build::minimal_host(Target::Armv7)?;
    let file = |path: &str| dist.join(path).metadata().map(|status| status.len());
    let (without, with) = (cortex_m("")?, cortex_m("registry")?);
    let added = |features| cortex_m(features).map(|size| size[0] - with[0]);
    // What it is, its size, its goal, and its budget. A budget is the goal wherever that is met, and
    // otherwise stands just above the size, to be lowered as that falls. Files grow by whole pages.
    #[rustfmt::skip]
    let rows = [
        ("ARMv7 minimal host", file("examples/minimal-host")?, 80 * KIB, 96 * KIB),
        ("ARMv7 board", file("board")?, 576 * KIB, 836 * KIB),
        ("ARMv7 modreg-runner", file("modreg-runner")?, 128 * KIB, 188 * KIB),
        ("ARMv7 greet.so", file("addons/greet.so")?, 6 * KIB, 6 * KIB),
        ("ARMv7 counter.so", file("addons/counter.so")?, 5328, 5328),
        ("Cortex-M3 registry", with[0] - without[0], 26 * KIB, 26 * KIB),
        ("Cortex-M3 registry with defmt", cortex_m("registry,defmt")?[0] - without[0], 20 * KIB, 26 * KIB),
        ("Cortex-M3 RAM, less the arena", with[1] - without[1] - ARENA, 2 * KIB, 2 * KIB),
        ("Cortex-M3 deferred calls", added("deferred")?, 28 * KIB, 28 * KIB),
        ("Cortex-M3 loading once", added("once")?, 3 * KIB, 16 * KIB),
        ("Cortex-M3 loading and reloading", added("reloads")?, 14 * KIB, 40 * KIB),
    ];
    judge(&rows)
}

/// Like [`check`], for a board with only the features that it had in 0.2.
pub fn check_plain_board() -> Result {
    let size = build::board_with(Target::Armv7, "dlopen")?
        .metadata()?
        .len();
    judge(&[(
        "ARMv7 board with dlopen and built-ins",
        size,
        448 * KIB,
        752 * KIB,
    )])
}

/// Like [`check`], for the project of `modreg new --firmware`. Flash and RAM are those with defmt.
pub fn check_firmware() -> Result {
    let measure = |features| sections(&embassy::build(features)?);
    let [saving, ram] = measure("defmt,save")?;
    let [linked, linked_ram] = measure("defmt,save,link")?;
    #[rustfmt::skip]
    let rows = [
        ("Embassy firmware that saves settings", saving, 64 * KIB, 64 * KIB),
        ("Embassy link", linked - saving, 16 * KIB, 16 * KIB),
        ("Embassy link's RAM", linked_ram - ram, 5 * KIB, 5 * KIB),
        ("Embassy firmware's RAM", ram, 5 * KIB, 5 * KIB),
        ("Embassy firmware's stack, without defmt", embassy::stack()?, 4 * KIB, 4 * KIB),
    ];
    judge(&rows)
}

/// Each row has what it is, its size, its goal and its budget.
fn judge(rows: &[(&str, u64, u64, u64)]) -> Result {
    println!("{:40} {:>8} {:>8} {:>8}", "Bytes", "Size", "Goal", "Budget");
    for &(what, size, goal, budget) in rows {
        let verdict = if size > goal { "  goal missed" } else { "" };
        println!("{what:40} {size:8} {goal:8} {budget:8}{verdict}");
    }
    match rows.iter().find(|row| row.1 > row.3) {
        Some(row) => Err(format!("{} has outgrown its budget", row.0).into()),
        None => Ok(()),
    }
}
