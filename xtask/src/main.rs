//! `cargo xtask`.

use std::path::PathBuf;
use std::process::ExitCode;
use xtask::target::{CORTEX_M, LINUX, Target};
use xtask::{Result, bench, build, image, mcu, show, size, suite};

const USAGE: &str = "\
usage: cargo xtask COMMAND [--target native|armv7|aarch64|armv7-musl|armv7-static|armv5|mips|mipsel|riscv64]

  build           fills target/dist/TARGET/
  run [-- ARGS]   runs the board, under qemu if need be; without ARGS, a short tour
  install --prefix DIR
                  installs the programs, headers, library and service files; honours DESTDIR
                  With --target cortex-m3 or cortex-m4f, build and install give the library for a firmware in C.
  test [--all] [STEP...]
                  runs the lints and tests that a change must pass, or some steps, and installs what they
                  need; --all adds the other targets, projects built from nothing, and endurance
  image           builds an initramfs  [--config FILE] [--addon FILE]...
  boot            starts one on an ARM kernel in qemu; takes the options of image
  mcu [--target cortex-m3|cortex-m4f] [-- LINE...]
                  sends lines to a firmware that takes add-ons over its UART; without LINE, a short tour
  link [--target cortex-m3|cortex-m4f] [--firmware FILE] [-- ARGS]
                  runs board --link ARGS on a firmware under qemu; without FILE, one that has counter
  size            prints the sizes and what each part adds, and fails if one is over its budget
  bench [--json]  measures modreg beside its peers";

const TOUR: [&str; 5] = [
    "-l counter -l greet list",
    "call crc.crc32 123456789",
    "-l greet call greet.hello world",
    "-d counter.step=5 -l tally call tally.twice",
    "--json call sys.machine",
];

fn main() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        eprintln!("xtask: {error}");
        ExitCode::FAILURE
    })
}

fn dispatch() -> Result<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    let command = args
        .next()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let mut target = None;
    let mut contents = image::Contents::default();
    let mut prefix = None;
    let mut firmware = None;
    let mut json = false;
    let mut all = false;
    let mut steps = Vec::new();
    let mut rest = Vec::new();
    let makes_image = matches!(command.as_str(), "image" | "boot");
    while let Some(arg) = args.next() {
        let arg = arg.to_string_lossy();
        let (option, attached) = arg
            .split_once('=')
            .map_or((&*arg, None), |(option, value)| {
                (option, Some(value.into()))
            });
        let mut value = || {
            attached
                .clone()
                .or_else(|| args.next())
                .ok_or(format!("{option} needs a value"))
        };
        match option {
            "--target" if matches!(command.as_str(), "mcu" | "link") => {
                target = Some(Target::among(&CORTEX_M, &value()?.to_string_lossy())?)
            }
            "--target" if matches!(command.as_str(), "build" | "install") => {
                let targets = [&LINUX[..], &CORTEX_M].concat();
                target = Some(Target::among(&targets, &value()?.to_string_lossy())?)
            }
            "--firmware" if command == "link" => firmware = Some(PathBuf::from(value()?)),
            "--target" if !matches!(command.as_str(), "test" | "size" | "bench") => {
                target = Some(Target::named(&value()?.to_string_lossy())?)
            }
            "--config" if makes_image => contents.config = Some(PathBuf::from(value()?)),
            "--addon" if makes_image => contents.addons.push(PathBuf::from(value()?)),
            "--prefix" if command == "install" => prefix = Some(PathBuf::from(value()?)),
            "--all" if command == "test" => all = true,
            "--json" if command == "bench" => json = true,
            "--" if matches!(command.as_str(), "run" | "mcu" | "link") => {
                rest.extend(args.by_ref())
            }
            step if command == "test" && !step.starts_with('-') => steps.push(step.to_owned()),
            _ => return Err(format!("unexpected {arg}\n{USAGE}").into()),
        }
    }
    let target = target.unwrap_or(match command.as_str() {
        "mcu" | "link" => Target::CortexM3,
        _ if makes_image => Target::Armv7,
        _ => Target::Native,
    });
    match command.as_str() {
        "build" if CORTEX_M.contains(&target) => {
            println!("{}", xtask::c_library::for_firmware(target)?.display())
        }
        "build" => println!("{}", build::everything(target)?.display()),
        "run" => {
            target.need_runner()?;
            let dist = build::board_and_addons(target)?;
            let board = || {
                let mut board = target.runner(&dist.join("board"));
                board
                    .arg("-d")
                    .arg(format!("extension_dir={}", dist.join("addons").display()));
                board
            };
            if !rest.is_empty() {
                return Ok(ExitCode::from(
                    board().args(rest).status()?.code().unwrap_or(1) as u8,
                ));
            }
            for line in TOUR
                .iter()
                .filter(|line| target.loads_addons() || !line.contains("-l"))
            {
                println!("$ board {line}");
                show(board().args(line.split(' ')))?;
            }
        }
        "install" => xtask::install::install(target, &prefix.ok_or("install needs --prefix DIR")?)?,
        "test" => suite::test(&steps, all)?,
        "image" => println!(
            "{}",
            image::build(
                target,
                &contents,
                &xtask::folder(format!("image/{}", target.name()))?
            )?
            .display()
        ),
        "boot" => {
            let initramfs = image::build(
                target,
                &contents,
                &xtask::folder(format!("image/{}", target.name()))?,
            )?;
            eprintln!("Booting. Type help for the commands, and poweroff to leave.");
            show(&mut image::qemu(target, &initramfs)?)?;
        }
        "mcu" => mcu::show(
            target,
            rest.iter()
                .map(|line| line.to_string_lossy().into())
                .collect(),
        )?,
        "link" => {
            let status = xtask::link::run(target, firmware, &rest)?;
            return Ok(ExitCode::from(status.code().unwrap_or(1) as u8));
        }
        "size" => {
            size::parts()?;
            size::check()
                .and(size::check_plain_board())
                .and(size::check_firmware())?
        }
        "bench" => bench::bench(json)?,
        "help" | "--help" | "-h" => println!("{USAGE}"),
        _ => return Err(USAGE.into()),
    }
    Ok(ExitCode::SUCCESS)
}
