//! From an add-on's section and the host's environment to what its runner is told.

use crate::protocol::Grant;
use modreg::text::pieces;
use modreg::{Error, error};
use modreg_dynload::isolation::Section;
use modreg_dynload::keys::isolate::{CONNECT, ENV, READ, SOCKET, WRITE};
use modreg_linux::sys::{Path, process};

/// The path from the root, since the add-on may change its working directory.
fn absolute(path: &str) -> Result<Path, Error> {
    let full = Path::new(path)?.absolute();
    match full.as_str().starts_with('/') {
        true => Ok(full),
        false => Err(error!(
            Setting,
            "\"{path}\" has no place from here: give a path from the root"
        )),
    }
}

/// The host's `LD_LIBRARY_PATH=...`. It is the runner's whole environment at first, since only the
/// dynamic loader needs its variable that early, and the broker must not get the add-on's.
pub(crate) fn library_path() -> Option<Path> {
    let folders = process::variable(c"LD_LIBRARY_PATH")?;
    Path::concat(&["LD_LIBRARY_PATH=", folders.as_str()]).ok()
}

/// Shows `visit` each grant. Of two values for a variable, the later counts.
pub(crate) fn each(section: Section<'_>, visit: &mut dyn FnMut(Grant<'_>)) -> Result<(), Error> {
    for path in section.values(&READ) {
        visit(Grant::Read {
            path: absolute(path)?.as_str(),
        });
    }
    for path in section.values(&WRITE) {
        visit(Grant::Write {
            path: absolute(path)?.as_str(),
        });
    }
    for path in section.values(&CONNECT) {
        visit(Grant::Connect {
            path: absolute(path)?.as_str(),
        });
    }
    if let Some(folders) = process::variable(c"LD_LIBRARY_PATH") {
        for path in pieces(folders.as_str(), b':').flat_map(absolute) {
            visit(Grant::Libraries {
                path: path.as_str(),
            });
        }
    }
    section
        .values(&SOCKET)
        .for_each(|number| visit(Grant::Family { number }));
    process::each_variable(&mut |entry| {
        let entry = entry.to_bytes();
        let name = entry.split(|&byte| byte == b'=').next().unwrap_or(entry);
        let is_named = || section.values(&ENV).any(|line| line.as_bytes() == name);
        if matches!(name, b"TZ" | b"LANG") || name.starts_with(b"LC_") || is_named() {
            visit(Grant::Variable { entry });
        }
    });
    for entry in section.values(&ENV).filter(|line| line.contains('=')) {
        visit(Grant::Variable {
            entry: entry.as_bytes(),
        });
    }
    Ok(())
}
