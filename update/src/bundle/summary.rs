//! What a manifest comes to, and who has signed it.

use super::manifest::{Entries, MAX_ADDONS, MAX_FILES, MAX_SIZE, new_folders};
use modreg::keys::AddonName;
use modreg::text::MAX_NAME;
use modreg::{Config, Error, error};
use modreg_dynload::isolation::Section;
use modreg_dynload::keys::TRUSTED_KEY;
use modreg_elf::Machine;
use modreg_elf::signify::Signed;
use modreg_linux::config::release_ini::{self, MAX_VERSION};
use modreg_linux::sys::{Fd, Files};

/// The largest `manifest.sig`, in bytes.
pub(super) const MAX_SIGNATURE: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signer {
    /// No `trusted_key` applies.
    Unchecked,
    /// One of the host's keys.
    Host,
    /// A key in the `[isolate:NAME]` of the release's one add-on, whose name the release has.
    Vendor,
}

#[derive(Clone)]
pub struct Summary {
    pub name: heapless::String<MAX_NAME>,
    pub version: heapless::String<MAX_VERSION>,
    pub machine: Machine,
    /// The names of its modules, each of which lies in `NAME.so`.
    pub addons: heapless::Vec<heapless::String<MAX_NAME, u8>, MAX_ADDONS>,
    /// The bytes of all its files.
    pub size: u64,
    pub files: u32,
    pub folders: u32,
    pub signer: Signer,
}

impl Summary {
    /// Checks a whole manifest, but not its signature.
    ///
    /// # Errors
    /// It is damaged, is over a limit, or lists no add-on or no `release.ini`.
    pub fn of(manifest: &Fd) -> Result<Self, Error> {
        let (head, mut entries) = Entries::of(manifest)?;
        let mut summary = Self {
            name: head.name,
            version: head.version,
            machine: head.machine,
            addons: heapless::Vec::new(),
            size: 0,
            files: 0,
            folders: 0,
            signer: Signer::Unchecked,
        };
        let mut has_ini = false;
        while let Some((entry, known)) = entries.read()? {
            has_ini |= entry.path == release_ini::FILE;
            summary.size = summary.size.saturating_add(entry.size());
            summary.files += 1;
            summary.folders += new_folders(&entry.path, known).count() as u32;
            let addon = entry.addon().and_then(|name| name.try_into().ok());
            let limit = if addon.is_some_and(|name| summary.addons.push(name).is_err()) {
                "32 add-ons"
            } else if summary.files > MAX_FILES {
                "4096 files"
            } else if summary.size > MAX_SIZE {
                "1 GiB"
            } else {
                continue;
            };
            return Err(error!(Full, "it holds more than the limit of {limit}"));
        }
        match (has_ini, summary.addons.is_empty()) {
            (false, _) => Err(error!(Invalid, "it holds no release.ini")),
            (_, true) => Err(error!(Invalid, "it holds no add-on")),
            _ => Ok(summary),
        }
    }

    pub fn has_addon(&self, name: &str) -> bool {
        self.addons.iter().any(|own| own == name)
    }

    /// Holds the manifest that this is of against the text of its signature, and sets `signer`.
    pub(super) fn verify(
        &mut self,
        (files, config): (Files<'_>, Config<'_>),
        manifest: &Fd,
        signature: &[u8],
    ) -> Result<(), Error> {
        let check = |keys: &mut dyn Iterator<Item = &str>| {
            let signed = Signed::find(signature).ok_or_else(|| {
                error!(
                    Denied,
                    "trusted_key is set, so it needs a valid signature: pack it with --key"
                )
            })?;
            modreg_dynload::check_signature(files, keys, &signed, manifest)
        };
        let host_keys = config.values(&TRUSTED_KEY);
        let by_host = (host_keys.clone().next()).map(|_| check(&mut host_keys.clone()));
        let mut sections = self.addons.iter().map(|name| Section {
            config,
            addon: AddonName::of_module(name),
        });
        let with_own_keys =
            sections.find(|section| section.trusted_keys().count() > host_keys.clone().count());
        self.signer = match (by_host, with_own_keys) {
            (Some(Ok(())), _) => Signer::Host,
            (None, None) => Signer::Unchecked,
            (Some(Err(error)), None) => return Err(error),
            (_, Some(section)) => {
                check(&mut section.trusted_keys())?;
                let addon = section.addon.module;
                if self.addons.len() > 1 || self.name != addon {
                    return Err(error!(
                        Denied,
                        "the trusted_key of [isolate:{addon}] signs only a release of that add-on alone, with name = {addon}"
                    ));
                }
                Signer::Vendor
            }
        };
        Ok(())
    }
}
