//! Compiles the C module `greet` into the firmware, and picks the linker scripts.

use std::env::var;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let object = var("OUT_DIR")? + "/greet.o";
    let mut cc = std::process::Command::new(var("CC").unwrap_or("arm-none-eabi-gcc".into()));
    // The last two let a compiler for ARM Linux serve.
    cc.args([
        "-mcpu=cortex-m3",
        "-mthumb",
        "-mfloat-abi=soft",
        "-ffreestanding",
        "-Os",
        "-fno-pic",
        "-U__linux__",
    ]);
    cc.args([
        "-Wall",
        "-Wextra",
        "-Werror",
        "-I",
        &var("DEP_MODREG_INCLUDE")?,
        "-c",
        "../c/greet.c",
        "-o",
        &object,
    ]);
    if !cc.status()?.success() {
        return Err("greet.c did not compile".into());
    }
    println!("cargo::rerun-if-changed=../c/greet.c");
    println!("cargo::rerun-if-changed=memory.x");
    println!("cargo::rerun-if-changed={}", var("DEP_MODREG_INCLUDE")?);
    println!("cargo::rustc-link-search={}", var("CARGO_MANIFEST_DIR")?);
    println!("cargo::rustc-link-arg-bin=firmware={object}");
    println!("cargo::rustc-link-arg-bin=refusals={object}");
    // `counter-addon` is no firmware, and has the linker's own layout.
    for firmware in [
        "firmware",
        "linked",
        "reconfigure",
        "refusals",
        "size",
        "tasks",
        "trials",
        "updates",
    ] {
        println!("cargo::rustc-link-arg-bin={firmware}=-Tlink.x");
        if var("CARGO_FEATURE_DEFMT").is_ok() {
            println!("cargo::rustc-link-arg-bin={firmware}=-Tdefmt.x");
        }
    }
    Ok(())
}
