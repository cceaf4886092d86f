//! Whether an add-on's private libraries lie in its release, where its run path leads.

use super::folder::Folder;
use super::resolve::Findings;
use crate::object::Object;
use crate::output::{Result, read};
use modreg_elf::{Libc, Machine};
use std::collections::{BTreeSet, VecDeque};

/// Stands for the folder that the release is unpacked into. No run path can spell it.
const HOME: &str = "/\0";

/// The libraries of the C and C++ toolchain, which no add-on is expected to bring.
const RUNTIME: [&str; 12] = [
    "libc",
    "libm",
    "libdl",
    "librt",
    "libpthread",
    "libutil",
    "libresolv",
    "libanl",
    "libatomic",
    "libgcc_s",
    "libstdc++",
    "ld",
];

fn is_runtime(name: &str) -> bool {
    Libc::of(name).is_some() || RUNTIME.contains(&modreg::text::cut(name, b'.').0)
}

fn is_of_system(dir: &str) -> bool {
    let dir = std::path::Path::new(dir);
    let is_own = |system: &&str| match dir.strip_prefix(system) {
        // Such as `/usr/lib/arm-linux-gnueabihf`.
        Ok(rest) => rest.as_os_str().is_empty() || rest.to_string_lossy().contains("-linux-"),
        Err(_) => false,
    };
    dir.as_os_str().is_empty() || modreg_dynload::system::FOLDERS.iter().any(is_own)
}

/// The path in the release that `path` leads to, unless it leaves that.
fn inside(path: &str) -> Option<String> {
    let mut names = Vec::new();
    for name in path.strip_prefix(HOME)?.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}

fn open(folder: &Folder, path: &str, machine: &Machine) -> Result<Object> {
    let object = Object::parse(&format!("{HOME}/{path}"), &read(&folder.root.join(path))?)?;
    match (&object.damage, object.machine) {
        (Some(damage), _) => Err(damage.clone().into()),
        (_, Some(own)) if own.fits(machine).is_err() => {
            Err(format!("built for {own}, but the add-ons for {machine}").into())
        }
        _ => Ok(object),
    }
}

/// Follows what the add-on in the file `addon` needs, in the dynamic loader's order.
pub fn check(folder: &Folder, addon: &str, machine: &Machine, findings: &mut Findings<'_>) {
    let is_musl = machine.libc == Some(Libc::Musl);
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([(addon.to_owned(), Vec::new())]);
    while let Some((path, inherited)) = queue.pop_front() {
        let user = match open(folder, &path, machine) {
            Ok(user) => user,
            Err(error) => {
                findings.problems.push(format!("{path}: {error}"));
                continue;
            }
        };
        let inherits = is_musl || user.is_inherited || user.run_path.is_empty();
        let mut dirs = user.run_path.clone();
        dirs.extend(inherited.iter().filter(|_| inherits).cloned());
        let bequest = match is_musl || user.is_inherited {
            true => &dirs,
            false => &inherited,
        };
        for name in user.needed.iter().filter(|&name| seen.insert(name.clone())) {
            let places = match name.contains('/') {
                true => vec![name.clone()],
                false => dirs.iter().map(|dir| format!("{dir}/{name}")).collect(),
            };
            let mut within = places.iter().filter_map(|place| inside(place));
            if let Some(found) = within.find(|place| folder.entries.contains_key(place)) {
                queue.push_back((found, bequest.clone()));
                continue;
            }
            let name = name.replace(HOME, "$ORIGIN");
            let mut files = folder.entries.keys();
            let unreached = files.find(|file| file.rsplit('/').next() == Some(&name));
            let is_private = (places.iter())
                .any(|place| !is_of_system(modreg::text::folder(place).trim_end_matches('/')));
            match unreached {
                _ if findings.is_promised(&name) => _ = findings.from_image.insert(name),
                Some(file) => findings.problems.push(format!(
                    "{path} needs {name}, but its run path does not lead to {file}: link it with -Wl,-rpath and a path from $ORIGIN"
                )),
                None if is_runtime(&name) => {}
                None if is_private => findings.problems.push(format!(
                    "{path} needs the library {name}, which is not in the release: put it where a run path from $ORIGIN leads, or give --from-image {name}"
                )),
                None => _ = findings.from_image.insert(name),
            }
        }
    }
}
