//! What commands need to know beyond the registry.

use crate::manager;
use core::cell::Cell;
use modreg::{ConfigWriter, Error, Registry, error};
use modreg_linux::config::state;
use modreg_linux::keys::CONF_DIR;

/// What commands need to know beyond the registry.
#[derive(Default)]
#[non_exhaustive]
pub struct Environment<'a> {
    /// The configuration file that `reconfigure` reads.
    pub config: &'a str,
    /// The loader, for `info` to say what stays mapped and what has strikes.
    #[cfg(feature = "dlopen")]
    pub loader: Option<&'a modreg_dynload::Loader<'static>>,
    /// The registry's monitor, for `log`, and for `stats` to say how long each module has run and what it has called.
    pub timekeeper: Option<&'a modreg_linux::Timekeeper>,
    #[doc(hidden)]
    pub is_init: bool,
    #[doc(hidden)]
    pub power: Cell<Option<Power>>,
}

/// What a command asks of process 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Power {
    Off = 1,
    Reboot = 2,
}

impl Environment<'_> {
    #[doc(hidden)]
    pub fn read(&self, config: &mut ConfigWriter<'_>, path: &str) -> Result<(), Error> {
        if self.is_init {
            state::set_init_default(config)?;
        }
        modreg_dynload::read_config(config, path)
    }

    /// Applies the configuration as it now is on disk.
    ///
    /// # Errors
    /// `Setting` if there is neither a configuration file nor a `conf_dir`. Otherwise those of
    /// `modreg_dynload::read_config` and `Registry::reconfigure`.
    pub fn reconfigure(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        self.check_for_file(registry)?;
        manager::reloading();
        let result = registry.reconfigure(|config| self.read(config, self.config));
        manager::ready();
        result
    }

    /// The same, as `Registry::try_reconfigure` does it.
    ///
    /// # Errors
    /// `Waiting` while modules wind down. Otherwise as for `Environment::reconfigure`.
    pub fn try_reconfigure(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        self.check_for_file(registry)?;
        manager::reloading();
        let result = registry.try_reconfigure(|config| self.read(config, self.config));
        if !registry.must_try_again(&result) {
            manager::ready();
        }
        result
    }

    fn check_for_file(&self, registry: &Registry<'_>) -> Result<(), Error> {
        if self.config.is_empty() && registry.config().value(&CONF_DIR).is_none() {
            return Err(error!(
                Setting,
                "there is no configuration file to read again"
            ));
        }
        Ok(())
    }

    /// Whether no further version of an add-on can be mapped.
    pub(crate) fn is_loader_full(&self) -> bool {
        #[cfg(feature = "dlopen")]
        if self
            .loader
            .map(|loader| loader.usage())
            .is_some_and(|(used, all)| used == all)
        {
            return true;
        }
        false
    }

    pub(crate) fn strikes(&self, _registry: &Registry<'_>, _module: &modreg::ModuleInfo<'_>) -> u8 {
        #[cfg(feature = "dlopen")]
        if let Some((loader, path)) = self.loader.zip(_module.path()) {
            let name = if _module.alias().is_some() {
                modreg::text::file_stem(path)
            } else {
                _module.name()
            };
            return loader.strikes(_registry.config(), name);
        }
        0
    }
}
