//! What a release's folder declares: its add-ons' notes, and its `release.ini`.

use crate::inspect::Declared;
use crate::output::Result;
use modreg::Note;
use modreg_elf::Machine;
use modreg_linux::config::release_ini::{self, FILE, Item};
use modreg_linux::sys::Files;
use std::path::Path;

/// A line of `release.ini` that sets something, or declares an instance.
pub struct Assignment {
    pub key: String,
    pub value: String,
    pub line: u32,
}

#[derive(Default)]
pub struct Release {
    pub name: String,
    pub version: String,
    /// Each with its line.
    pub probes: Vec<(String, u32)>,
    pub assignments: Vec<Assignment>,
    /// In the order of their names.
    pub addons: Vec<Note<'static>>,
    machines: Vec<Machine>,
}

impl Release {
    /// `addons` are the names of the modules in `dir`.
    pub fn read<'n>(dir: &Path, addons: impl Iterator<Item = &'n str>) -> Result<Self> {
        let mut release = Self::default();
        for name in addons {
            let file = Declared::parse(&crate::output::read(&dir.join(format!("{name}.so")))?)
                .map_err(|error| format!("{name}.so: {error}"))?;
            match file.notes[..] {
                [note] if note.name() == name => release.addons.push(note),
                _ => return Err(format!("{name}.so: it is not the add-on {name}").into()),
            }
            release.machines.push(file.machine);
        }
        let path = dir.join(FILE);
        let file = Files::default().open(path.to_str().ok_or("the folder's name is not UTF-8")?)?;
        let members = release.addons.clone();
        let is_member = |name: &str| members.iter().any(|note| note.name() == name);
        release_ini::read(&file, FILE, &is_member, &mut |item, line| {
            match item {
                Item::Name(name) => release.name = name.into(),
                Item::Version(version) => release.version = version.into(),
                Item::Probe(call) => release.probes.push((call.into(), line)),
                Item::Assign { key, value } => release.assignments.push(Assignment {
                    key: key.into(),
                    value: value.into(),
                    line,
                }),
            }
            Ok(())
        })?;
        Ok(release)
    }

    pub fn addon(&self, name: &str) -> Option<Note<'static>> {
        let mut addons = self.addons.iter().copied();
        addons.find(|note| note.name().eq_ignore_ascii_case(name))
    }

    /// The machine that all its add-ons are for. One may tell what another leaves open.
    pub fn machine(&self) -> Result<Machine> {
        let mut common = *self.machines.first().ok_or("it holds no add-on")?;
        for (note, own) in self.addons.iter().zip(&self.machines) {
            if own.fits(&common).is_err() {
                let name = |machine: &Machine| match machine.libc {
                    Some(libc) => format!("{machine} with {}", libc.name()),
                    None => machine.to_string(),
                };
                return Err(format!(
                    "{}.so is built for {}, but the add-ons before it for {}: a bundle is for one machine",
                    note.name(),
                    name(own),
                    name(&common)
                )
                .into());
            }
            common.libc = common.libc.or(own.libc);
            common.float = common.float.or(own.float);
        }
        Ok(common)
    }
}
