//! Filling `target/dist/`.

use crate::target::Target;
use crate::{Result, c_library, folder, lock, refresh, root, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const RUST_ADDONS: [&str; 10] = [
    "codec", "counter", "crc", "led", "log", "modbus", "nap", "sys", "thermal", "trace",
];
const C_ADDONS: [&str; 5] = ["delay", "frail", "greet", "recorder", "tally"];
pub const BUILTINS: &str = "sys,crc,led,thermal,log,codec";

pub fn dist(target: Target) -> Result<PathBuf> {
    folder(format!("dist/{}", target.name()))
}

/// A release build without `std`.
pub fn release(target: Target, args: &[&str]) -> Result<Command> {
    let mut cargo = target.cargo(
        "build",
        if target.loads_addons() {
            "core,alloc"
        } else {
            "core"
        },
    )?;
    cargo.args(["--release", "--quiet"]).args(args);
    if let Some(triple) = target.triple().filter(|triple| triple.starts_with("armv7")) {
        // Thumb-2 is a quarter smaller. Rust's only targets that choose it by themselves need NEON,
        // which some ARMv7 processors lack.
        cargo.arg(format!(
            "--config=target.{triple}.rustflags=['-Ctarget-feature=+thumb-mode', '-Cforce-unwind-tables=no']"
        ));
    }
    Ok(cargo)
}

/// Runs a command from [`release`]. Of all that it reports, this drops only the compiler's notice
/// that the feature `thumb-mode` is unstable. That is no lint, so no flag allows it alone.
pub fn compile(cargo: &mut Command) -> Result {
    const NOTICE: &str = "warning: unstable feature specified for `-Ctarget-feature`: `thumb-mode`";
    let output = cargo.env("CARGO_TERM_COLOR", "never").output()?;
    String::from_utf8_lossy(&output.stderr)
        .split_inclusive("\n\n")
        .filter(|message| !message.starts_with(NOTICE))
        .for_each(|message| eprint!("{message}"));
    if output.status.success() {
        Ok(())
    } else {
        Err(format!("{cargo:?}: {}", output.status).into())
    }
}

fn install(target: Target, from: &Path, to: &Path) -> Result {
    refresh(to, |new| {
        run(Command::new(target.tool("strip"))
            .args(["-R", ".comment", "-o"])
            .arg(new)
            .arg(from))
    })
}

/// Builds a C module as an add-on.
pub fn c_addon(target: Target, source: &Path, to: &Path) -> Result {
    let flags = [
        "-std=c11",
        "-Os",
        "-shared",
        "-s",
        "-fvisibility=hidden",
        "-Wl,-z,defs",
        "-Wl,--build-id",
    ];
    refresh(to, |new| {
        run(target.cc()?.args(flags).arg(source).arg("-o").arg(new))
    })
}

pub fn board_and_addons(target: Target) -> Result<PathBuf> {
    let (dist, built) = (dist(target)?, target.output("release"));
    let mut board = release(target, &["--package", "modreg-board"])?;
    if !target.loads_addons() {
        board.args([
            "--no-default-features",
            "--features=editor,metrics,remote-shell",
            "--features",
            BUILTINS,
        ]);
    }
    compile(&mut board)?;
    install(target, &built.join("board"), &dist.join("board"))?;
    if target.loads_addons() {
        compile(&mut release(target, &["--package", "modreg-isolate"])?)?;
        install(
            target,
            &built.join("modreg-runner"),
            &dist.join("modreg-runner"),
        )?;
        let addons = folder(dist.join("addons"))?;
        compile(&mut release(
            target,
            &["--package", "example-addons", "--examples"],
        )?)?;
        for name in RUST_ADDONS {
            install(
                target,
                &built.join(format!("examples/lib{name}.so")),
                &addons.join(format!("{name}.so")),
            )?;
        }
        for name in C_ADDONS {
            c_addon(
                target,
                &root().join(format!("examples/c/{name}.c")),
                &addons.join(format!("{name}.so")),
            )?;
        }
    }
    Ok(dist)
}

/// A stripped board with the built-ins, and of the other features only these.
pub fn board_with(target: Target, features: &str) -> Result<PathBuf> {
    let selection = ["--package=modreg-board", "--no-default-features"];
    let features = format!("--features={features},{BUILTINS}");
    compile(release(target, &selection)?.arg(features))?;
    let path = target.build_dir().join("stripped-board");
    install(target, &target.output("release").join("board"), &path).map(|()| path)
}

/// The workstation's `modreg`.
pub fn tool() -> Result<PathBuf> {
    compile(&mut release(Target::Native, &["--package", "modreg-tool"])?)?;
    let path = dist(Target::Native)?.join("modreg");
    install(
        Target::Native,
        &Target::Native.output("release").join("modreg"),
        &path,
    )
    .map(|()| path)
}

/// The smallest host that loads add-ons.
pub fn minimal_host(target: Target) -> Result<PathBuf> {
    let selection = ["--package=example-hosts", "--bin=minimal-host"];
    compile(&mut release(target, &selection)?)?;
    let path = folder(dist(target)?.join("examples"))?.join("minimal-host");
    install(
        target,
        &target.output("release").join("minimal-host"),
        &path,
    )?;
    Ok(path)
}

pub fn everything(target: Target) -> Result<PathBuf> {
    let dist = board_and_addons(target)?;
    let include = folder(dist.join("include"))?;
    for (package, header) in [
        ("core", "modreg.h"),
        ("core", "modreg_bare.h"),
        ("core", "modreg_caller.h"),
        ("core", "modreg_buffer.h"),
        ("capi", "modreg_host.h"),
        ("capi", "ext.h"),
    ] {
        let source = root().join(package).join("include").join(header);
        refresh(&include.join(header), |new| {
            Ok(fs::copy(source, new).map(drop)?)
        })?;
    }
    c_library::build(target, &dist)?;
    if target.loads_addons() {
        minimal_host(target)?;
    }
    if target == Target::Native {
        tool()?;
    }
    Ok(dist)
}

/// Builds a program of `examples/cortex-m`, and gives its path.
pub fn cortex_m(program: &str, features: &str) -> Result<PathBuf> {
    cortex_m_for(Target::CortexM3, program, features)
}

/// Like [`cortex_m`], for any of the cores.
pub fn cortex_m_for(target: Target, program: &str, features: &str) -> Result<PathBuf> {
    let mut cargo = cortex_m_command(target, program, features)?;
    keep_firmware(target, &mut cargo, program, features)
}

/// Runs a command from [`cortex_m_command`], and gives a copy of the program that is this variant's
/// own. Cargo gives every variant one path.
pub fn keep_firmware(
    target: Target,
    cargo: &mut Command,
    program: &str,
    variant: &str,
) -> Result<PathBuf> {
    let _turn = lock(&format!("{}-{program}", target.name()))?;
    compile(cargo)?;
    let built = target.output("release").join(program);
    // A variant may have the name of a program.
    let place = target.build_dir().join(format!("firmware/with-{variant}"));
    let copy = folder(place)?.join(program);
    refresh(&copy, |new| Ok(fs::copy(built, new).map(drop)?))?;
    Ok(copy)
}

/// The command that [`cortex_m_for`] runs.
pub fn cortex_m_command(target: Target, program: &str, features: &str) -> Result<Command> {
    let mut cargo = release(target, &["--manifest-path", "examples/cortex-m/Cargo.toml"])?;
    cargo.args(["--bin", program, "--features", features]);
    cargo.env("DEFMT_LOG", "info").env("CC", target.compiler()?);
    Ok(cargo)
}

/// Builds `examples/riscv` for 32-bit RISC-V, and gives its path.
pub fn riscv(target: Target) -> Result<PathBuf> {
    let mut cargo = release(target, &["--manifest-path", "examples/riscv/Cargo.toml"])?;
    compile(cargo.env("CC", target.compiler()?))?;
    Ok(target.output("release").join("example-riscv"))
}
