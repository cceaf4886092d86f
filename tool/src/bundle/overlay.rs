//! A bundle laid over an image, for `modreg check`, as if it were installed there.

use super::opened::Opened;
use crate::output::Result;
use modreg::keys::{AddonName, EXTENSION};
use modreg::{ConfigWriter, Error, Registry, version};
use modreg_elf::Machine;
use modreg_linux::config::release_ini;
use modreg_linux::keys::INSTALL_DIR;
use modreg_linux::sys::Files;
use modreg_update::bundle::check_kept;
use std::cell::Cell;
use std::fmt::Display;
use std::path::Path;

pub struct Overlay {
    pub bundle: Opened,
    /// Where it seems to lie on the device: the name of its file, under the root.
    pub place: String,
    /// Each add-on's name and path. A request needs them to last as long as any registry.
    files: Vec<(&'static str, &'static str)>,
    /// While this is set, a search finds the image's own copies.
    is_lifted: Cell<bool>,
}

impl Overlay {
    pub fn open(path: &Path) -> Result<Self> {
        let bundle = Opened::open(path)?;
        let place = format!("/{}", path.file_name().unwrap_or_default().display());
        let file = |name| (name, &*format!("{place}/{name}.so").leak());
        let names = bundle.release.addons.iter().map(|note| note.name());
        Ok(Self {
            files: names.map(file).collect(),
            is_lifted: Cell::new(false),
            bundle,
            place,
        })
    }

    /// The bundle's file for the add-on that a name or a path asks for.
    pub fn file_for(&self, request: &str) -> Option<&'static str> {
        let mut files = self.files.iter().filter(|_| !self.is_lifted.get());
        let found = files.find(|(name, _)| AddonName::of_module(name).is(request));
        found.map(|(_, path)| *path)
    }

    /// Has `read` add the image's configuration, which overrides the release's settings.
    pub fn configure(
        &self,
        writer: &mut ConfigWriter<'_>,
        read: &dyn Fn(&mut ConfigWriter<'_>) -> std::result::Result<(), Error>,
    ) -> std::result::Result<(), Error> {
        let ini = format!("{}/{}", self.place, release_ini::FILE);
        for line in &self.bundle.release.assignments {
            writer.set(&line.key, &line.value, &ini, line.line)?;
        }
        read(writer)?;
        for (name, _) in &self.files {
            let config = writer.config();
            let isolated = config.values(&modreg_dynload::keys::ISOLATE);
            let mut named = config.values(&EXTENSION).chain(isolated);
            if !named.any(|given| AddonName::of_module(name).is(given)) {
                writer.set(EXTENSION.name(), name, &self.place, 0)?;
            }
        }
        Ok(())
    }

    /// Reports why `install` would refuse it, before any of its add-ons is looked at.
    pub fn admit(
        &self,
        registry: &mut Registry<'_>,
        (files, device): (Files<'_>, &Machine),
        report: &dyn Fn(&dyn Display),
    ) {
        let note = |problem: &dyn Display| report(&format_args!("{}: {problem}", self.place));
        let verified = check_kept(files, registry.config(), &self.place, release_ini::FILE);
        let checks = [verified, self.bundle.summary.machine.fits(device)];
        (checks.iter().filter_map(|it| it.as_ref().err())).for_each(|error| note(error));
        if registry.config().value(&INSTALL_DIR).is_none() {
            note(&"the image sets no install_dir, so nothing can be installed");
        }
        self.is_lifted.set(true);
        for addon in &self.bundle.release.addons {
            let name = addon.name();
            if registry.module(name).is_ok() {
                note(&format_args!("{name} is built in"));
            }
            // The image need not have a copy.
            let _ = registry.examine(name, &mut |_, theirs| {
                if version::compare(addon.version(), theirs).is_lt() {
                    note(&format_args!(
                        "the image has {name} {theirs}, which is higher, so only install --older takes it"
                    ));
                }
            });
        }
        self.is_lifted.set(false);
    }
}
