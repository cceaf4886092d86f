//! Compiles the C module `greet` into the firmware, and picks the linker script.

use std::env::var;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (object, include) = (var("OUT_DIR")? + "/greet.o", var("DEP_MODREG_INCLUDE")?);
    let mut cc = std::process::Command::new(var("CC").unwrap_or("riscv64-unknown-elf-gcc".into()));
    cc.args(["-march=rv32imc", "-mabi=ilp32", "-ffreestanding", "-Os"]);
    // These let a compiler for Linux serve.
    cc.args(["-fno-pic", "-U__linux__"]);
    cc.args(["-Wall", "-Wextra", "-Werror", "-I", &include]);
    if !cc
        .args(["-c", "../c/greet.c", "-o", &object])
        .status()?
        .success()
    {
        return Err("greet.c did not compile".into());
    }
    for input in ["../c/greet.c", "virt.x", &include] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rustc-link-search={}", var("CARGO_MANIFEST_DIR")?);
    println!("cargo::rustc-link-arg={object}");
    println!("cargo::rustc-link-arg=-Tvirt.x");
    Ok(())
}
