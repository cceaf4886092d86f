//! Checking an installed bundle's `release.ini`, before any of it enters the configuration.

use super::manifest::{self, Hasher};
use super::signature;
use crate::keys::TRUSTED_KEY;
use crate::loader::isolation::Section;
use core::fmt::Write;
use modreg::keys::AddonName;
use modreg::{Config, Error};
use modreg_linux::config::installed::{self, Sum, Verifier};
use modreg_linux::sys::{Fd, Files};

/// From now on, each configuration that this process reads has its bundles' settings checked.
pub(crate) fn enable() {
    installed::VERIFIER.set(&(verify as Verifier));
}

fn verify(
    files: Files<'_>,
    config: Config<'_>,
    path: &str,
    addons: Option<&str>,
) -> Result<(Fd, Sum), Error> {
    let within = |error: Error| error.within(&path);
    let copy = manifest::copy(&files.open(path)?).map_err(within)?;
    if let Some(addons) = addons {
        let addon = AddonName::of_module(addons);
        let keys = Section { config, addon }.trusted_keys();
        // The host's keys come first. Those of a section sign only a release of one add-on.
        let mut keys = keys.take(match addons.contains('/') {
            true => config.values(&TRUSTED_KEY).count(),
            false => usize::MAX,
        });
        if keys.clone().next().is_some() {
            signature::verify(files, &mut keys, path, &copy).map_err(within)?;
        }
    }
    let mut sum = Sum::new();
    for byte in Hasher::of_file(copy.raw())? {
        let _ = write!(sum, "{byte:02x}");
    }
    Ok((copy, sum))
}
