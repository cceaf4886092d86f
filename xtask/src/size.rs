//! `cargo xtask size`: sizes against their budgets.

use crate::target::Target;
use crate::{Result, build, read};
use std::process::Command;

/// The arena of `examples/cortex-m/src/bin/size.rs`.
const ARENA: u64 = 256;

/// Bytes of flash and of static RAM.
fn cortex_m(features: &str) -> Result<[u64; 2]> {
    let table =
        read(Command::new(Target::CortexM3.tool("size")).arg(build::cortex_m("size", features)?))?;
    let columns: Vec<u64> = table
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect();
    let [text, data, bss, ..] = columns[..] else {
        return Err(format!("unexpected output of size: {table}").into());
    };
    Ok([text + data, data + bss])
}

pub fn check() -> Result {
    let dist = build::everything(Target::Armv7)?;
    let file = |path: &str| dist.join(path).metadata().map(|status| status.len());
    let (without, with) = (cortex_m("")?, cortex_m("registry")?);
    // What it is, its size, its goal, and its budget. A budget is the goal wherever that is met, and
    // otherwise stands just above the size, to be lowered as that falls. Files grow by whole pages.
    let rows = [
        (
            "ARMv7 minimal host",
            file("examples/minimal-host")?,
            32 << 10,
            88 << 10,
        ),
        ("ARMv7 board", file("board")?, 192 << 10, 324 << 10),
        (
            "ARMv7 modreg-runner",
            file("modreg-runner")?,
            128 << 10,
            128 << 10,
        ),
        ("ARMv7 greet.so", file("addons/greet.so")?, 6 << 10, 6 << 10),
        (
            "ARMv7 counter.so",
            file("addons/counter.so")?,
            12 << 10,
            12 << 10,
        ),
        ("Cortex-M3 flash", with[0] - without[0], 10 << 10, 35 << 10),
        (
            "Cortex-M3 RAM, less the arena",
            with[1] - without[1] - ARENA,
            2 << 10,
            2 << 10,
        ),
    ];
    println!("{:30} {:>8} {:>8} {:>8}", "Bytes", "Size", "Goal", "Budget");
    for (what, size, goal, budget) in rows {
        println!(
            "{what:30} {size:8} {goal:8} {budget:8}{}",
            if size > goal { "  goal missed" } else { "" }
        );
    }
    match rows.iter().find(|row| row.1 > row.3) {
        Some(row) => Err(format!("{} has outgrown its budget", row.0).into()),
        None => Ok(()),
    }
}
