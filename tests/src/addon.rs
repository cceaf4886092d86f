//! Small C add-ons, written as a vendor would: in a line or two, and with no regard for warnings.

use crate::{Scratch, Target, target};

const PRELUDE: &str = r#"#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include "modreg.h"
static int *volatile nowhere;
#define CRASH (*nowhere = 1)
#define AWAIT(path) while (access(path, F_OK)) usleep(2000)
#define TOUCH(path) mkdir(path, 0700)
"#;

/// An add-on whose function `get` gives an integer.
#[derive(Clone, Copy)]
pub struct Addon<'a> {
    /// Its file's path without `.so`. The last part is its name.
    pub path: &'a str,
    pub version: &'a str,
    /// The expression that `get` gives.
    pub gives: &'a str,
    /// The statements of its startup.
    pub start: &'a str,
    pub code: &'a str,
    pub items: &'a str,
    pub flags: &'a [&'a str],
    pub target: Target,
}

impl<'a> Addon<'a> {
    pub fn new(path: &'a str) -> Self {
        Self {
            path,
            version: "1",
            gives: "1",
            start: "",
            code: "",
            items: "",
            flags: &[],
            target: target(),
        }
    }

    pub fn gives(self, gives: &'a str) -> Self {
        Self { gives, ..self }
    }

    pub fn start(self, start: &'a str) -> Self {
        Self { start, ..self }
    }

    pub fn code(self, code: &'a str) -> Self {
        Self { code, ..self }
    }

    pub fn items(self, items: &'a str) -> Self {
        Self { items, ..self }
    }

    pub fn flags(self, flags: &'a [&'a str]) -> Self {
        Self { flags, ..self }
    }

    pub fn on(self, target: Target) -> Self {
        Self { target, ..self }
    }

    pub fn source(self) -> String {
        let Self {
            path,
            version,
            gives,
            start,
            code,
            items,
            ..
        } = self;
        let name = path.rsplit('/').next().unwrap();
        format!(
            r#"{PRELUDE}{code}
            MODREG_HANDLER(up) {{ {start}; return 0; }}
            MODREG_HANDLER(get) {{ return modreg_return(context, result, modreg_long({gives})); }}
            #define ITEMS(X) X(HOOK, startup, up) X(FUNCTION, get, get, "() -> l", "") {items}
            MODREG_MODULE({name}, "{version}", "", ITEMS);
            "#
        )
    }

    /// Gives the file's path.
    pub fn build(self, scratch: &Scratch) -> String {
        let folder = format!(
            "-L{}",
            scratch.0.join(self.path).parent().unwrap().display()
        );
        let flags = [&["-w", "-pthread", &folder], self.flags].concat();
        scratch.library_for(
            self.target,
            &format!("{}.so", self.path),
            &self.source(),
            &flags,
        )
    }
}

impl Scratch {
    /// A library with the same headers and macros as an [`Addon`].
    pub fn vendor_library(&self, name: &str, code: &str, flags: &[&str]) -> String {
        self.library(
            name,
            &format!("{PRELUDE}{code}"),
            &[&["-w", "-pthread"], flags].concat(),
        )
    }

    /// Waits until an add-on has made this file.
    #[track_caller]
    pub fn await_file(&self, name: &str) {
        crate::wait_for(name, || self.0.join(name).exists());
    }

    /// `NAME=STRIKES` for each record in the folder `state`.
    pub fn strikes(&self) -> String {
        let files = self
            .0
            .join("state")
            .read_dir()
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path());
        let records = files
            .filter(|file| file.extension().is_some_and(|end| end == "crash"))
            // A running board may remove a record meanwhile.
            .filter_map(|file| std::fs::read_to_string(file).ok());
        let field = |record: &str, key| {
            record
                .lines()
                .find_map(|line| line.strip_prefix(key))
                .unwrap()
                .to_owned()
        };
        let mut all: Vec<_> = records
            .map(|record| {
                format!(
                    "{}={}",
                    field(&record, "module="),
                    field(&record, "strikes=")
                )
            })
            .collect();
        all.sort();
        all.join(" ")
    }

    /// The board of [`Scratch::board`], as `"$@"` of a shell's script.
    pub fn board_in(&self, script: &str) -> std::process::Command {
        let (board, mut shell) = (self.board(), std::process::Command::new("bash"));
        shell
            .current_dir(&self.0)
            .args(["-c", script, "bash"])
            .arg(board.get_program())
            .args(board.get_args());
        shell
    }
}
