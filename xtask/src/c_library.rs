//! `libmodreg.a` and its `modreg.pc`. The library must link beside others that are written in Rust.

use crate::build::{compile, dist, release};
use crate::target::Target;
use crate::{Result, VERSION, folder, lock, read, refresh, root, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const FIRMWARE_HEADERS: [&str; 5] = [
    "core/include/modreg.h",
    "core/include/modreg_bare.h",
    "core/include/modreg_caller.h",
    "capi/include/modreg_host.h",
    "capi/include/modreg_firmware.h",
];

/// An `objcopy` that drops the compiler's bitcode, which a host's linker has no use for.
fn objcopy(target: Target) -> Command {
    let mut objcopy = Command::new(target.tool("objcopy"));
    objcopy.args(["--remove-section=.llvmbc", "--remove-section=.llvmcmd"]);
    objcopy
}

/// The functions of the C interface.
fn interface(target: Target, archive: &Path) -> Result<Vec<String>> {
    let mut readelf = Command::new(target.tool("readelf"));
    Ok(read(readelf.args(["--syms", "--wide"]).arg(archive))?
        .lines()
        .filter(|line| line.contains("FUNC    GLOBAL") || line.ends_with(" modreg_note_indexer_"))
        .filter_map(|line| line.rsplit(' ').next())
        .filter(|name| name.starts_with("modreg_") || ["load_ext", "call_ext_func"].contains(name))
        .map(String::from)
        .collect())
}

/// Links Rust's archive into one object that shows only the C interface.
fn as_one_object(target: Target, archive: &Path, library: &Path) -> Result {
    let name = format!("object-{}", target.name());
    let _turn = lock(&name)?;
    let scratch = folder(format!("build/{name}"))?;
    let (object, names) = (scratch.join("modreg.o"), interface(target, archive)?);
    run(Command::new(target.tool("ld"))
        .args(["-r", "-S"])
        // On RISC-V that would corrupt `.eh_frame`, and cost the host its own table for unwinding.
        .args((target != Target::Riscv64).then_some("--gc-sections"))
        .args(names.iter().map(|name| format!("-u{name}")))
        .arg(archive)
        .arg("-o")
        .arg(&object))?;
    run(objcopy(target)
        // A section group would be merged with another library's group of the same name.
        .arg("--remove-section=.group")
        .args(
            names
                .iter()
                .map(|name| format!("--keep-global-symbol={name}")),
        )
        .arg(&object))?;
    run(Command::new(target.tool("ar"))
        .arg("crsD")
        .arg(library)
        .arg(&object))?;
    Ok(fs::remove_dir_all(scratch)?)
}

/// Keeps Rust's archive, in which only one symbol would clash with another library's. This is for
/// MIPS, whose code reaches a local symbol in another way than a global one: a host crashes after
/// `ld -r`, and after a symbol is hidden.
fn as_it_is(target: Target, archive: &Path, library: &Path) -> Result {
    run(objcopy(target)
        .args(["--strip-debug", "--weaken-symbol=rust_eh_personality"])
        .args([archive, library]))
}

pub fn build(target: Target, dist: &Path) -> Result {
    let mut cargo = release(target, &["--package", "modreg-capi"])?;
    compile(cargo.args((!target.loads_addons()).then_some("--no-default-features")))?;
    let archive = target.output("release").join("libmodreg_capi.a");
    refresh(&dist.join("libmodreg.a"), |new| match target {
        Target::Mips | Target::Mipsel => as_it_is(target, &archive, new),
        _ => as_one_object(target, &archive, new),
    })?;
    let description = format!(
        "Name: modreg\nDescription: A module registry for embedded Linux\nVersion: {VERSION}\n\
         Cflags: -I${{pcfiledir}}/include\nLibs: -L${{pcfiledir}} -lmodreg -Wl,--gc-sections {}\n",
        target.libraries().join(" ")
    );
    refresh(&dist.join("modreg.pc"), |new| {
        Ok(fs::write(new, description)?)
    })
}

/// Fills the `dist/` of a Cortex-M with its library and headers.
pub fn for_firmware(target: Target) -> Result<PathBuf> {
    target.compiler()?;
    compile(&mut release(target, &["--package", "modreg-capi-mcu"])?)?;
    let dist = dist(target)?;
    let archive = target.output("release").join("libmodreg_capi_mcu.a");
    refresh(&dist.join("libmodreg.a"), |new| {
        as_one_object(target, &archive, new)?;
        // With this note in one object, the linker warns of each that a compiler for bare metal has made.
        run(objcopy(target)
            .arg("--remove-section=.note.GNU-stack")
            .arg(new))
    })?;
    for header in FIRMWARE_HEADERS {
        let source = root().join(header);
        let copy = folder(dist.join("include"))?.join(source.file_name().unwrap_or_default());
        refresh(&copy, |new| Ok(fs::copy(source, new).map(drop)?))?;
    }
    Ok(dist)
}
