//! A reproducible initramfs with `board` as `/init`, and booting it.

use crate::target::Target;
use crate::{Result, build, read, run, setup};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ADDONS: &str = "usr/lib/addons";
const EXAMPLES: [&str; 4] = ["counter", "greet", "tally", "trace"];

#[derive(Default)]
pub struct Contents {
    /// By default, one that loads every add-on given.
    pub config: Option<PathBuf>,
    /// Each goes in with its `.sig` and `.deps` files. By default, the examples.
    pub addons: Vec<PathBuf>,
}

pub(crate) type Tree = BTreeMap<PathBuf, Vec<u8>>;

fn read_file(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| format!("{}: {error}", path.display()).into())
}

/// Adds the interpreter and the libraries that `file` needs, and theirs.
fn add_libraries(tree: &mut Tree, target: Target, file: &Path) -> Result {
    let listing = read(
        Command::new(target.tool("readelf"))
            .env("LC_ALL", "C")
            .args(["--dynamic", "--program-headers"])
            .arg(file),
    )?;
    let named = listing.lines().filter_map(|line| {
        line.split_once("Shared library: [")
            .or(line.split_once("program interpreter: /lib/"))
    });
    // musl's interpreter is its C library too.
    for name in named
        .map(|(_, name)| name.trim_end_matches(']'))
        .filter(|name| *name != "libc.so")
    {
        let places = [
            target.sysroot().join("lib").join(name),
            file.with_file_name(name),
        ];
        // One that is nowhere is named by the check.
        if let (false, Some(found)) = (
            tree.contains_key(&Path::new("lib").join(name)),
            places.iter().find(|place| place.exists()),
        ) {
            tree.insert(Path::new("lib").join(name), read_file(found)?);
            add_libraries(tree, target, found)?;
        }
    }
    Ok(())
}

/// The "newc" format, with no times, owners or inode numbers of this machine.
pub(crate) fn archive(tree: &Tree) -> Vec<u8> {
    let mut entries: BTreeMap<&Path, (u32, &[u8])> = BTreeMap::new();
    for (path, contents) in tree {
        entries.extend(
            path.ancestors()
                .skip(1)
                .filter(|folder| *folder != Path::new(""))
                .map(|folder| (folder, (0o040_755, &[][..]))),
        );
        entries.insert(
            path,
            (
                if path.starts_with("etc") {
                    0o100_644
                } else {
                    0o100_755
                },
                contents,
            ),
        );
    }
    let mut out = Vec::new();
    for (inode, (path, (mode, contents))) in (1..).zip(
        entries
            .into_iter()
            .chain([(Path::new("TRAILER!!!"), (0, &[][..]))]),
    ) {
        let name = path.as_os_str().as_encoded_bytes();
        out.extend(b"070701");
        for field in [
            inode,
            mode,
            0,
            0,
            1,
            0,
            contents.len() as u32,
            0,
            0,
            0,
            0,
            name.len() as u32 + 1,
            0,
        ] {
            out.extend(format!("{field:08x}").bytes());
        }
        for part in [&[name, b"\0"].concat(), contents] {
            out.extend(part);
            out.resize(out.len().next_multiple_of(4), 0);
        }
    }
    out
}

/// Writes `root/` and, once `modreg check` has passed that, `initramfs.cpio` into `folder`.
pub fn build(target: Target, contents: &Contents, folder: &Path) -> Result<PathBuf> {
    if target == Target::Native {
        return Err("an image is for a cross target: give --target armv7".into());
    }
    let dist = build::board_and_addons(target)?;
    let examples = contents.addons.is_empty() && target.loads_addons();
    let addons = if examples {
        EXAMPLES
            .map(|name| dist.join(format!("addons/{name}.so")))
            .to_vec()
    } else {
        contents.addons.clone()
    };
    let mut tree = Tree::from([("init".into(), read_file(&dist.join("board"))?)]);
    add_libraries(&mut tree, target, &dist.join("board"))?;
    if target.loads_addons() {
        tree.insert(
            "modreg-runner".into(),
            read_file(&dist.join("modreg-runner"))?,
        );
    }
    let mut config = format!("extension_dir = /{ADDONS}\n");
    for addon in &addons {
        let name = addon
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|name| !name.contains(['\'', '\n']))
            .ok_or("an add-on needs a plain file name")?;
        if tree
            .insert(Path::new(ADDONS).join(name), read_file(addon)?)
            .is_some()
        {
            return Err(format!("two add-ons are called {name}").into());
        }
        add_libraries(&mut tree, target, addon)?;
        let deps = format!("{}.deps", name.trim_end_matches(".so"));
        let short_deps = deps.trim_start_matches("lib");
        for extra in [
            format!("{name}.sig"),
            format!("{deps}.sig"),
            format!("{short_deps}.sig"),
            short_deps.into(),
            deps.clone(),
        ]
        .into_iter()
        .filter(|extra| addon.with_file_name(extra).exists())
        {
            tree.insert(
                Path::new(ADDONS).join(&extra),
                read_file(&addon.with_file_name(&extra))?,
            );
        }
        // `trace` needs a setting, so it is there to be loaded by hand.
        if !(examples && name == "trace.so") {
            config += &format!("extension = '{name}'\n");
        }
    }
    tree.insert(
        "etc/board.ini".into(),
        contents
            .config
            .as_deref()
            .map_or(Ok(config.into_bytes()), read_file)?,
    );
    let (root, image) = (folder.join("root"), folder.join("initramfs.cpio"));
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    if image.exists() {
        fs::remove_file(&image)?;
    }
    for (path, contents) in &tree {
        fs::create_dir_all(root.join(path).with_file_name(""))?;
        fs::write(root.join(path), contents)?;
    }
    run(Command::new(build::tool()?)
        .args(["check", "--root"])
        .arg(&root))?;
    fs::write(&image, archive(&tree))?;
    Ok(image)
}

pub fn need_qemu() -> Result {
    setup::packages(&[("qemu-system-arm", "qemu-system-arm")])
}

/// qemu with the image's console on standard input and output, and no network.
pub fn qemu(target: Target, initramfs: &Path) -> Result<Command> {
    use Target::*;
    let (machine, package, architecture, console) = match target {
        Armv7 | Armv7Musl | Armv7Static | Armv5 => ("arm -M virt", "arm", "armhf", "ttyAMA0"),
        Aarch64 => ("aarch64 -M virt -cpu cortex-a53", "arm", "arm64", "ttyAMA0"),
        Mipsel => ("mipsel -M malta -vga none", "mips", "mipsel", "ttyS0"),
        _ => return Err("only images for ARM, AArch64 and mipsel boot here".into()),
    };
    let (processor, options) = machine.split_once(' ').unwrap_or_default();
    let program = format!("qemu-system-{processor}");
    setup::packages(&[(&program, format!("qemu-system-{package}"))])?;
    let mut qemu = Command::new(program);
    qemu.args(options.split(' '))
        .args("-m 128 -nographic -no-reboot -nic none -append".split(' '))
        .arg(format!("console={console} quiet panic=-1"))
        .arg("-kernel")
        .arg(setup::kernel(architecture)?)
        .arg("-initrd")
        .arg(initramfs);
    Ok(qemu)
}
