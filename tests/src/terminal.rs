//! A program on a pseudo-terminal, and the screen that a person would see.

use crate::process::PATIENCE;
use crate::wait_for;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The program is killed when this is dropped.
pub struct Terminal {
    child: Child,
    master: File,
    slave: File,
    printed: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub const COLUMNS: u16 = 60;

    /// The program leads a session of its own, so Ctrl-C reaches it.
    pub fn spawn(command: &mut Command) -> Self {
        let size = libc::winsize {
            ws_row: 24,
            ws_col: Self::COLUMNS,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let mut ends = [0; 2];
        let [master, slave] = &mut ends;
        // SAFETY: the pointers are to two descriptors and a size, and the descriptors are new.
        let [master, slave] = unsafe {
            assert_eq!(libc::openpty(master, slave, null_mut(), null(), &size), 0);
            // The copies close on `exec`.
            ends.map(|fd| File::from_raw_fd(fd).try_clone().unwrap())
        };
        let stream = || slave.try_clone().unwrap();
        command
            .env("TERM", "vt100")
            .stdin(stream())
            .stdout(stream())
            .stderr(stream());
        // SAFETY: these calls are allowed between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                // A script that starts the tests in the background has them ignored.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGQUIT, libc::SIG_DFL);
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            });
        }
        let printed = Arc::new(Mutex::new(Vec::new()));
        let mut reader = master.try_clone().unwrap();
        let all = printed.clone();
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut chunk) {
                all.lock().unwrap().extend(&chunk[..count]);
            }
        });
        Self {
            child: command.spawn().unwrap(),
            master,
            slave,
            printed,
        }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Every row so far, with `|` at the cursor.
    pub fn screen(&self) -> String {
        let printed =
            String::from_utf8_lossy(&self.printed.lock().unwrap()).replace("\x1b[K", "\0");
        let mut screen = String::new();
        let mut row = Vec::new();
        let mut column = 0;
        for letter in printed.chars() {
            match letter {
                '\r' => column = 0,
                '\0' => row.truncate(column),
                '\n' => screen.extend(row.drain(..).chain(['\n'])),
                _ => {
                    row.resize(row.len().max(column + 1), ' ');
                    row[column] = letter;
                    column += 1;
                }
            }
        }
        row.insert(column.min(row.len()), '|');
        screen + &String::from_iter(row)
    }

    /// Waits until the screen ends so.
    #[track_caller]
    pub fn shows(&mut self, end: &str) -> &mut Self {
        let start = Instant::now();
        while !self.screen().ends_with(end) {
            assert!(
                start.elapsed() < PATIENCE,
                "expected {end:?} at the end of:\n{}",
                self.screen()
            );
            std::thread::sleep(Duration::from_millis(2));
        }
        self
    }

    /// Whether the terminal echoes and gathers lines, as it did at first.
    pub fn is_restored(&self) -> bool {
        // SAFETY: all zeros are a valid `termios`, and the pointer is to one.
        let modes = unsafe {
            let mut modes: libc::termios = std::mem::zeroed();
            assert_eq!(libc::tcgetattr(self.slave.as_raw_fd(), &mut modes), 0);
            modes
        };
        modes.c_lflag & (libc::ECHO | libc::ICANON) == libc::ECHO | libc::ICANON
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: no pointer is passed.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Waits for the exit status, or minus the signal.
    pub fn finish(&mut self) -> i32 {
        wait_for("the program to end", || {
            self.child.try_wait().unwrap().is_some()
        });
        let status = self.child.wait().unwrap();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
