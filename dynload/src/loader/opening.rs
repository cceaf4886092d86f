//! From a row to its code: in this process or another, and unmapping it again.
//!
//! Unsafe: opens and closes libraries, for which whoever made the loader vouches.
#![allow(unsafe_code)]

use super::ext_entry;
use super::identity::Names;
use super::isolation::Section;
use super::library::{Exported, Library};
use super::linking::{self, Request};
use super::parts::cannot_isolate;
use super::source::Loader;
use super::table::{Mapping, Row};
use crate::keys;
use crate::recovery::watch::Phase;
use modreg::{Buffer, Code, Error, Opening};
use modreg_linux::sys::Fd;

impl<const FILES: usize> Loader<'_, FILES> {
    pub(super) fn open_row(&self, row: &Row, opening: Opening<'_>) -> Result<Code, Error> {
        if let Some(recovery) = self.recovery.get().filter(|_| !opening.essential) {
            (recovery.check)(opening.config, &row.file.get())?;
        }
        // The row tells of the last path that led to the file, which may have been another.
        let is_isolated = row.file.get().is_isolated()
            || !opening.config.is_empty() && Section::of(&opening).exists();
        let describe = |note: Buffer<'_>| {
            let told = ext_entry::name_in(&note);
            let names = Names {
                files: self.files,
                config: opening.config,
            };
            names.check_told(opening.origin, told, is_isolated)?;
            (opening.describe)(note)
        };
        let mut opening: Opening<'_> = opening;
        opening.describe = &describe;
        if is_isolated {
            let (isolator, part) = self
                .isolator
                .zip(self.isolating)
                .ok_or_else(cannot_isolate)?;
            return (part.open)(isolator, row, &opening);
        }
        let mapping = row
            .mapping
            .get()
            .map_or_else(|| self.map(row, &opening), Ok)?;
        // SAFETY: whoever made the loader vouches for the file.
        match unsafe { mapping.library.entry(opening.name, &row.memory()) }? {
            Exported::Entry(raw) => Ok(Code::Entry(raw)),
            Exported::ExtEntry(table) => table.adapt(&opening),
        }
    }

    fn map(&self, row: &Row, opening: &Opening<'_>) -> Result<Mapping, Error> {
        let file = row.file.get();
        let is_global = linking::lends(opening.config, file.name());
        // An add-on in this process has no section, so only the host's keys count.
        let keys = opening.config.values(&keys::TRUSTED_KEY);
        let part = self.signatures.filter(|_| keys.clone().next().is_some());
        let check = part.map(|part| {
            move |path: &str, copy: &Fd| (part.verify)(self.files, &mut keys.clone(), path, copy)
        });
        let open = self
            .sealing
            .map_or(linking::open_by_path as _, |part| part.open);
        // SAFETY: whoever made the loader vouches for the file and for what it needs.
        let mapping = unsafe {
            open(&Request {
                row,
                rows: self.rows(),
                opening,
                is_global,
                check: check.as_ref().map(|check| check as _),
            })
        }?;
        row.mapping.set(Some(mapping));
        if self.sealing.is_some() && !row.file.get().is_sealed() {
            row.checked.close();
        }
        Ok(mapping)
    }

    /// # Safety
    /// Nothing runs its code any more.
    pub(super) unsafe fn unmap(&self, token: u16, row: &Row, mapping: Mapping) {
        let address = row.memory().start;
        let recovery = self.recovery.get();
        let outer = recovery.map(|part| (part.enter)(&self.table, Some((token, Phase::Unloading))));
        // SAFETY: the caller's promise.
        mapping
            .stub
            .into_iter()
            .chain([mapping.library])
            .for_each(|library| unsafe { library.close() });
        recovery
            .zip(outer)
            .map(|(part, outer)| (part.enter)(&self.table, outer));
        // Versions of an add-on may go by one name, so a copy is known by its descriptor.
        let copy = self
            .sealing
            .and_then(|part| Some((part, row.checked.get()?)));
        let left = copy.map_or_else(
            || Library::still_at(address),
            |(part, fd)| (part.still_open)(fd),
        );
        row.mapping.set(left.map(|library| Mapping {
            library,
            stub: None,
            ..mapping
        }));
    }
}
