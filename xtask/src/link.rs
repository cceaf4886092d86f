//! A firmware under qemu whose serial port a board can open: `cargo xtask link`.

use crate::target::Target;
use crate::{Result, build, mcu};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

/// A running firmware, which is ended when this is dropped.
pub struct Emulator {
    qemu: Child,
    socket: PathBuf,
}

impl Emulator {
    /// Returns once its serial port is a Unix socket at `socket`.
    pub fn start(target: Target, program: &Path, socket: &Path) -> Result<Self> {
        let path = socket.display().to_string().replace(',', ",,");
        let mut qemu = mcu::qemu_on(target, program, &format!("unix:{path},server,nowait"))?;
        // qemu only warns there that the board's network has no peer.
        let qemu = qemu
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut running = Self {
            qemu,
            socket: socket.into(),
        };
        while std::os::unix::net::UnixStream::connect(socket).is_err() {
            if let Some(status) = running.qemu.try_wait()? {
                return Err(format!("qemu has ended with {status}").into());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(running)
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
        let _ = std::fs::remove_file(&self.socket);
    }
}

/// Runs `board --link` with these arguments, on `firmware` or else on the example `linked`.
pub fn run(target: Target, firmware: Option<PathBuf>, args: &[OsString]) -> Result<ExitStatus> {
    let board = build::board_and_addons(Target::Native)?.join("board");
    let program = match firmware {
        Some(path) => path
            .canonicalize()
            .map_err(|error| format!("{}: {error}", path.display()))?,
        None => build::cortex_m_for(target, "linked", "link")?,
    };
    // A socket's path holds only about a hundred bytes.
    let socket = std::env::temp_dir().join(format!("modreg-link-{}", std::process::id()));
    let _firmware = Emulator::start(target, &program, &socket)?;
    let mut board = Command::new(board);
    // An emulator shares its processor with whatever else runs.
    board
        .args(["-d", "link:mcu.timeout=30", "--link"])
        .arg(&socket);
    Ok(board
        .args(args)
        .args(args.is_empty().then_some("shell"))
        .status()?)
}
