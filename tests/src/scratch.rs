//! A folder of one test's own, and compiling into it.

use crate::{Target, fixture, target};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

/// It lies outside the repository, and is removed unless the test fails.
pub struct Scratch(pub PathBuf);

impl Default for Scratch {
    fn default() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let path = std::env::temp_dir().join(format!(
            "modreg-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        ));
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            fs::remove_dir_all(&self.0).unwrap();
        }
    }
}

impl Scratch {
    pub fn path(&self, name: &str) -> String {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path.to_str().unwrap().into()
    }

    /// Replaces the file, as an updater would.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        xtask::replace(Path::new(&self.path(name)), |new| {
            Ok(fs::write(new, contents)?)
        })
        .unwrap();
        self.path(name)
    }

    pub fn copy(&self, from: impl AsRef<Path>, name: &str) -> String {
        self.write(name, fs::read(from).unwrap())
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    /// Compiles C for `target` into a shared library.
    pub fn library_for(&self, target: Target, name: &str, source: &str, flags: &[&str]) -> String {
        let source = self.write(&format!("sources/{}.c", name.replace('/', "_")), source);
        let compile = |new: &Path| {
            xtask::run(
                target
                    .cc()?
                    .args(["-shared", "-O1", &source])
                    .args(flags)
                    .arg("-o")
                    .arg(new),
            )
        };
        xtask::replace(Path::new(&self.path(name)), compile).unwrap();
        self.path(name)
    }

    pub fn library(&self, name: &str, source: &str, flags: &[&str]) -> String {
        self.library_for(target(), name, source, flags)
    }

    /// Builds `file` from [`Scratch::source`].
    pub fn module(&self, file: &str, version: &str, items: &str, start: &str) -> String {
        let name = Path::new(file).file_stem().unwrap().to_str().unwrap();
        self.library(file, &Self::source(name, version, items, start), &[])
    }

    /// A module that logs `up` and `down`, runs the statements `start` in its startup, and has the
    /// function `version` and the further `items`. The handler `nothing` is there for those to use.
    pub fn source(name: &str, version: &str, items: &str, start: &str) -> String {
        format!(
            r#"#include "modreg.h"
            #include <signal.h>
            #include <stdio.h>
            #include <stdlib.h>
            #include <unistd.h>
            MODREG_HANDLER(up) {{ {{ {start}; }} modreg_log(context, 3, "up"); return 0; }}
            MODREG_HANDLER(down) {{ modreg_log(context, 3, "down"); return 0; }}
            MODREG_HANDLER(version) {{ return modreg_return(context, result, modreg_text("{version}")); }}
            __attribute__((unused)) MODREG_HANDLER(nothing) {{ return 0; }}
            __attribute__((unused)) MODREG_HANDLER(fault) {{ *(volatile int *)(uintptr_t)count = 1; return 0; }}
            #define LIST(X) X(HOOK, startup, up) X(HOOK, shutdown, down) X(FUNCTION, version, version, "() -> s", "") {items}
            MODREG_MODULE({name}, "{version}", "", LIST);
            "#
        )
    }

    pub fn legacy(&self, file: &str, name: &str) -> String {
        self.library(
            file,
            &fs::read_to_string(fixture("legacy.c")).unwrap(),
            &[&format!("-DNAME=\"{name}\"")],
        )
    }

    /// Builds `keeper.c` as `file`, with this data version, and a statement at the end of its startup.
    pub fn keeper(&self, file: &str, data_version: u32, start: &str) -> String {
        let flags = [format!("-DDATA={data_version}"), format!("-DSTART={start}")];
        let source = fs::read_to_string(fixture("keeper.c")).unwrap();
        self.library(file, &source, &[&flags[0], &flags[1]])
    }

    /// Links a host of `tests/fixtures` against the C library, and gives a command that runs it here.
    pub fn c_host(&self, source: &str) -> Command {
        let (mut cc, host) = (target().cc().unwrap(), self.path("host"));
        cc.arg(fixture(source))
            .arg(crate::dist().join("libmodreg.a"))
            .args(target().libraries());
        // GNU ld complains of a damaged `.eh_frame`, and then succeeds.
        let linked = crate::run(cc.args(["-pthread", "-o", &host]), "");
        assert_eq!((linked.code, linked.err.as_str()), (0, ""));
        let mut command = target().runner(host.as_ref());
        command.current_dir(&self.0);
        command
    }

    /// Runs signify here, with arguments that are split at spaces.
    pub fn signify(&self, args: &str) {
        crate::run(Command::new("signify-openbsd").current_dir(&self.0), args).ok();
    }

    /// The stock board, with this folder as its `extension_dir`.
    pub fn board(&self) -> Command {
        let mut board = crate::bare_board();
        board
            .current_dir(&self.0)
            .arg("-d")
            .arg(format!("extension_dir={}", self.0.display()));
        board
    }

    /// Makes `board` count its allocations, for `mallocs.count` to tell.
    pub fn count_allocations(&self, board: &mut Command) {
        let library = self.library(
            "mallocs.so",
            &fs::read_to_string(fixture("mallocs.c")).unwrap(),
            &["-fno-builtin"],
        );
        // A sealed copy would be a second library, with a count of its own.
        crate::preload(board, Path::new(&library)).args(["-d", "sealed=Off", "-l", &library]);
    }
}
