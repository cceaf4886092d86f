//! The core on 32-bit RISC-V, without an operating system.

use crate::*;

/// Runs `examples/riscv` on a processor that has no more than the target promises.
fn lines(target: Target, has_atomics: bool) -> Vec<String> {
    xtask::setup::packages(&[("qemu-system-riscv32", "qemu-system-misc")]).unwrap();
    let mut qemu = Command::new("qemu-system-riscv32");
    qemu.arg("-kernel")
        .arg(xtask::build::riscv(target).unwrap());
    let machine = format!(
        "-M virt -cpu rv32,a={has_atomics},f=false,d=false -bios none -nographic -nic none"
    );
    run(&mut qemu, &machine)
        .ok()
        .lines()
        .map(String::from)
        .collect()
}

const EXPECTED: [&str; 15] = [
    "counter: starting",
    "counter: running",
    "crc: starting",
    "crc: running",
    "greet: starting",
    "greet: running",
    "42 5 cbf43926",
    "Hello, RISC-V!",
    "greet: stopping",
    "greet: stopped",
    "crc: stopping",
    "crc: stopped",
    "counter: stopping",
    "counter: stopped",
    "panic: this storage is already taken",
];

#[test]
#[ignore = "--all: needs other targets"]
fn built_ins_run_from_a_storage_that_is_given_once() {
    assert_eq!(lines(Target::Riscv32Imac, true), EXPECTED);
}

#[test]
#[ignore = "--all: needs other targets"]
fn the_same_holds_without_atomic_instructions() {
    assert_eq!(lines(Target::Riscv32Imc, false), EXPECTED);
}
