//! Add-ons for Cortex-M, and the firmware that takes them over its UART: `cargo xtask mcu`.

use crate::target::{C_WARNINGS, Target};
use crate::{Result, build, folder, image, replace, root, run, setup};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

/// What the linker is told for an add-on in either language. The projects of `modreg new` say the same.
const LINK: &str = "-shared -Bsymbolic --gc-sections --hash-style=sysv -s -zdefs -ztext -zmax-page-size=8 -zcommon-page-size=8";

/// Builds a C module as an add-on. `flags` count over those of the target.
pub fn c_addon(target: Target, source: &Path, flags: &[&str], to: &Path) -> Result {
    setup::packages(&[("arm-none-eabi-gcc", "gcc-arm-none-eabi")])?;
    let mut cc = Command::new("arm-none-eabi-gcc");
    cc.args(C_WARNINGS)
        .args(target.core_flags())
        .arg("-I")
        .arg(root().join("core/include"));
    cc.args("-Os -ffreestanding -ffunction-sections -fPIC -fvisibility=hidden -include modreg_bare.h -nostdlib -shared".split(' '));
    cc.arg(format!("-Wl,{}", LINK.replace(' ', ",")))
        .args(flags)
        .arg(source);
    replace(to, |new| run(cc.args(["-lgcc", "-o"]).arg(new)))
}

/// Builds the Rust module `counter` as an add-on.
pub fn counter(target: Target) -> Result<PathBuf> {
    let mut cargo = target.cargo("rustc", "core")?;
    cargo.args([
        "--release",
        "--quiet",
        "--manifest-path=examples/cortex-m/Cargo.toml",
        "--bin=counter-addon",
    ]);
    // With LTO, this last step makes all of the machine code.
    cargo.args([
        "--",
        "-Crelocation-model=pic",
        &format!("-Clink-args={LINK} -znorelro -umodreg_module_counter"),
    ]);
    run(cargo.env("CC", target.compiler()?))?;
    Ok(target.output("release").join("counter-addon"))
}

/// qemu with `program` in the flash of an MPS2 board, and its UART on standard input and output.
pub fn qemu(target: Target, program: &Path) -> Result<Command> {
    qemu_on(target, program, "stdio")
}

/// The same, with its UART on a device as qemu's `-serial` spells it.
pub fn qemu_on(target: Target, program: &Path, serial: &str) -> Result<Command> {
    image::need_qemu()?;
    let mut qemu = Command::new("qemu-system-arm");
    qemu.args([
        "-M",
        if target == Target::CortexM4F {
            "mps2-an386"
        } else {
            "mps2-an385"
        },
    ]);
    qemu.args(["-serial", serial])
        .args("-display none -monitor none -nic none -semihosting -kernel".split(' '));
    qemu.arg(program);
    Ok(qemu)
}

/// The firmware `updates`, running.
pub struct Firmware {
    qemu: Child,
    replies: BufReader<ChildStdout>,
}

impl Firmware {
    pub fn start(target: Target, program: &Path) -> Result<Self> {
        let mut qemu = qemu(target, program)?;
        // qemu only warns there that the board's network has no peer.
        let mut qemu = qemu
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let replies = BufReader::new(qemu.stdout.take().ok_or("qemu has no output")?);
        Ok(Self { qemu, replies })
    }

    /// Sends a line and gives the reply. `put NAME FILE` sends that file, with its `.sig` if it has one.
    pub fn ask(&mut self, line: &str) -> Result<String> {
        let mut request = format!("{line}\n").into_bytes();
        if let Some((name, path)) = line
            .strip_prefix("put ")
            .and_then(|rest| rest.split_once(' '))
        {
            let file = std::fs::read(path).map_err(|error| format!("{path}: {error}"))?;
            let signature = std::fs::read(format!("{path}.sig")).unwrap_or_default();
            let head = format!("put {name} {} {}\n", file.len(), signature.len());
            request = [head.into_bytes(), file, signature].concat();
        }
        self.qemu
            .stdin
            .as_ref()
            .ok_or("qemu has no input")?
            .write_all(&request)?;
        let mut reply = String::new();
        match self.replies.read_line(&mut reply)? {
            0 => Err("the firmware has ended".into()),
            _ => Ok(reply.trim_end().into()),
        }
    }
}

impl Drop for Firmware {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// Loads an add-on with what it requires, updates it, and rolls back a bad update.
fn tour(target: Target) -> Result<Vec<String>> {
    let lamp = |name: &str, flags: &[&str]| -> Result<String> {
        let path = folder(format!("dist/{}", target.name()))?.join(name);
        c_addon(target, &root().join("examples/c/lamp.c"), flags, &path)?;
        Ok(format!("put lamp {}", path.display()))
    };
    Ok(vec![
        format!("put counter {}", counter(target)?.display()),
        lamp("lamp-1.so", &["-DVERSION=1"])?,
        "load lamp".into(),
        "call counter.add 2 40".into(),
        "call lamp.level".into(),
        lamp("lamp-2.so", &["-DVERSION=2"])?,
        "reload lamp".into(),
        "call lamp.level".into(),
        lamp("lamp-3.so", &["-DVERSION=3", "-DBROKEN"])?,
        "reload lamp".into(),
        "call lamp.level".into(),
    ])
}

/// Sends `lines`, or else those of a tour, and prints each with its reply.
pub fn show(target: Target, lines: Vec<String>) -> Result {
    let lines = if lines.is_empty() {
        tour(target)?
    } else {
        lines
    };
    let mut firmware = Firmware::start(target, &build::cortex_m_for(target, "updates", "")?)?;
    let here = format!("{}/", root().display());
    for line in lines {
        println!("> {}\n{}", line.replace(&here, ""), firmware.ask(&line)?);
    }
    Ok(())
}
