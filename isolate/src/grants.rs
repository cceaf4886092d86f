//! From an add-on's section and the host's environment to what its runner is told.

use crate::protocol::{Grant, Kind};
use modreg::text::{folder, pieces};
use modreg::{Config, Error, error};
use modreg_dynload::isolation::Sealed;
use modreg_dynload::keys::isolate::{CONNECT, ENV, READ, SOCKET, WRITE};
use modreg_linux::config::{installed, state};
use modreg_linux::sys::{Path, peer, process};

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

/// An absolute path without the links in it, as far as it exists.
fn without_links(path: &Path) -> Option<Path> {
    let path = path.as_str();
    let ends = path.rmatch_indices('/').map(|(at, _)| at);
    [path.len()].into_iter().chain(ends).find_map(|end| {
        let (start, rest) = path.split_at(end);
        let start = Path::concat(&[start, "/"]).ok()?.open(libc::O_PATH).ok()?;
        let real = peer::resolved_path(start.raw())?;
        Path::concat(&[real.as_str().trim_end_matches('/'), rest]).ok()
    })
}

/// The data folder itself is never a link, and one that the add-on has left there leads nowhere.
fn data_folder(addon: &Sealed, config: Config<'_>) -> Option<Path> {
    let root = without_links(&state::data_root(config).ok()?)?;
    let path = Path::concat(&[root.as_str(), "/", addon.name()]).ok();
    path.filter(|_| !addon.is_ext_entry)
}

/// The folder of the add-on's release, if it was installed. A loose file shares its folder with others.
fn release_folder(addon: &Sealed, config: Config<'_>) -> Option<Path> {
    let real = |folder: &str| without_links(&absolute(folder).ok()?);
    let top = real(installed::install_dir(config)?)?;
    let own = real(folder(addon.path.as_str()))?;
    let inside = own.as_str().strip_prefix(top.as_str())?.strip_prefix('/')?;
    // `RELEASE/N`
    inside.contains('/').then_some(own)
}

/// Shows `visit` each grant. Of two values for a variable, the later counts.
pub(crate) fn each(
    addon: &Sealed,
    config: Config<'_>,
    visit: &mut dyn FnMut(Grant<'_>),
) -> Result<(), Error> {
    let section = addon.section(config);
    let mut give = |kind, path: &Path| {
        let path = path.as_str();
        visit(Grant::Path { kind, path })
    };
    data_folder(addon, config).inspect(|path| give(Kind::Own, path));
    release_folder(addon, config).inspect(|path| give(Kind::Read, path));
    for (kind, key) in [
        (Kind::Read, &READ),
        (Kind::Write, &WRITE),
        (Kind::Connect, &CONNECT),
    ] {
        for path in section.values(key) {
            give(kind, &absolute(path)?);
        }
    }
    if let Some(folders) = process::variable(c"LD_LIBRARY_PATH") {
        for path in pieces(folders.as_str(), b':').flat_map(absolute) {
            give(Kind::Library, &path);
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
