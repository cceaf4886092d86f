//! An ARMv7 device for qemu with Debian's kernel and systemd, the shipped unit, and a disk that lasts.

use crate::image::{self, Tree};
use crate::target::Target;
use crate::{Result, build, read, root, run, setup};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What the kernel needs to mount the disk, in the order of loading.
const MODULES: [&str; 7] = [
    "virtio_mmio",
    "virtio_blk",
    "crc16",
    "crc32c_generic",
    "mbcache",
    "jbd2",
    "ext4",
];

/// Mounts the disk and starts systemd. A module that is absent is built in.
const INIT: &str = r#"#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mkdir /disk
/busybox mount -t devtmpfs none /dev
until /busybox mount -t ext4 /dev/vda /disk; do /busybox sleep 1; done
exec /busybox switch_root /disk /lib/systemd/systemd
"#;

/// A shell on the serial port, once the board has started.
const CONSOLE_UNIT: &str = "[Unit]\nAfter=modreg.service\n[Service]\nType=idle\nStandardInput=tty-force\n\
    ExecStart=/bin/busybox sh -c 'stty -echo; echo console is up; PS1= exec sh +m'\nKillSignal=SIGHUP\n";

pub struct Device {
    kernel: PathBuf,
    initramfs: PathBuf,
    disk: PathBuf,
}

/// The first file below `folder` whose name matches a shell pattern.
fn find(folder: &Path, pattern: &str) -> Result<Option<PathBuf>> {
    let found = read(
        Command::new("find")
            .arg(folder)
            .args(["-type", "f", "-name", pattern]),
    )?;
    Ok(found.lines().next().map(PathBuf::from))
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result {
    fs::create_dir_all(path.with_file_name(""))?;
    Ok(fs::write(path, contents)?)
}

fn initramfs(kernel: &Path, system: &Path) -> Result<Vec<u8>> {
    let mut tree = Tree::from([
        ("init".into(), INIT.into()),
        ("busybox".into(), fs::read(system.join("bin/busybox"))?),
    ]);
    for (at, name) in MODULES.iter().enumerate() {
        if let Some(module) = find(kernel, &format!("{name}.ko*"))? {
            tree.insert(format!("modules/{at}").into(), fs::read(module)?);
        }
    }
    Ok(image::archive(&tree))
}

impl Device {
    /// Makes a device in `folder`. It has the configuration of the Buildroot package, and whatever
    /// the caller has put into `folder/root`.
    pub fn build(folder: &Path) -> Result<Self> {
        setup::packages(&[("/usr/sbin/mke2fs", "e2fsprogs")])?;
        image::need_qemu()?;
        let kernel = setup::armhf_system("armhf-kernel", &["linux-image-armmp"])?;
        let system = setup::armhf_system(
            "armhf-systemd",
            &["systemd", "busybox-static", "base-files"],
        )?;
        let dist = build::board_and_addons(Target::Armv7)?;
        let top = folder.join("root");
        run(Command::new("cp").arg("-a").arg(system.join(".")).arg(&top))?;
        for program in ["board", "modreg-runner"] {
            fs::copy(dist.join(program), top.join("usr/bin").join(program))?;
        }
        let packaged = |name: &str| fs::read(root().join("packaging").join(name));
        write(
            &top.join("etc/board.ini"),
            packaged("buildroot/package/modreg/board.ini")?,
        )?;
        write(
            &top.join("etc/passwd"),
            "root:x:0:0::/:\nnobody:x:65534:65534::/:\n",
        )?;
        write(&top.join("etc/group"), "root:x:0:\nnogroup:x:65534:\n")?;
        write(&top.join("etc/machine-id"), format!("{:032x}\n", 1))?;
        let units = top.join("etc/systemd/system");
        write(&units.join("console.service"), CONSOLE_UNIT)?;
        for unit in ["modreg.service", "modreg.socket"] {
            write(&units.join(unit), packaged(&format!("systemd/{unit}"))?)?;
        }
        let wanted = units.join("multi-user.target.wants");
        fs::create_dir_all(&wanted)?;
        for unit in ["modreg.service", "console.service"] {
            symlink(Path::new("..").join(unit), wanted.join(unit))?;
        }
        let device = Self {
            kernel: find(&kernel.join("boot"), "vmlinuz*")?
                .ok_or("linux-image-armmp has no kernel")?,
            initramfs: folder.join("initramfs.cpio"),
            disk: folder.join("disk"),
        };
        fs::write(&device.initramfs, initramfs(&kernel, &system)?)?;
        run(Command::new("/usr/sbin/mke2fs")
            .args(["-q", "-t", "ext4", "-d"])
            .args([&top, &device.disk])
            .arg("300M"))?;
        Ok(device)
    }

    /// qemu with the device's console on standard input and output. It ends at a reboot.
    pub fn qemu(&self) -> Command {
        let mut disk = std::ffi::OsString::from("if=none,id=disk,format=raw,file=");
        disk.push(self.disk.to_string_lossy().replace(',', ",,"));
        let mut qemu = Command::new("qemu-system-arm");
        qemu.args("-M virt -m 256 -nographic -no-reboot -nic none".split(' '))
            .args(["-device", "virtio-blk-device,drive=disk", "-drive"])
            .arg(disk)
            .arg("-append")
            .arg("console=ttyAMA0 quiet panic=-1 systemd.unit=multi-user.target systemd.getty_auto=no")
            .arg("-kernel")
            .arg(&self.kernel)
            .arg("-initrd")
            .arg(&self.initramfs);
        qemu
    }
}
