//! The commands that change the board, but for those of releases.

use crate::calls::NO_WAIT_IN_GROUP;
use crate::commands::{Command, is_path};
use crate::environment::Power;
use crate::session::{Change, Wait};
use crate::verbs::Verb;
use crate::{log, secrets};
use modreg::text::folder;
use modreg::{Error, Registry, error};
use modreg_update::Draft;

impl Command<'_, '_> {
    /// The changes that stop modules. The session waits while those wind down.
    pub(crate) fn change(&mut self, change: Change) -> Result<(), Error> {
        let is_anothers = self.registry.is_winding_down();
        let mut result = match change.verb {
            "unload" => self.registry.try_unload(&change.name),
            "reload" => self.registry.try_reload(&change.name),
            _ => self.environment.try_reconfigure(self.registry),
        };
        if self.registry.must_try_again(&result) {
            if !(self.session.grouped && self.session.remote) {
                self.session.wait = Wait::Change(change);
                return Ok(());
            }
            result = Err(error!(
                Busy,
                "that must wait for pending work, and {NO_WAIT_IN_GROUP}"
            ));
            if !is_anothers {
                result = self.registry.call_off_wind_down().and(result);
            }
        } else if result.is_err() && !self.registry.is_winding_down() {
            // It may have failed before it came to the modules that have wound down for it.
            let _ = self.registry.call_off_wind_down();
        }
        let space = if change.name.is_empty() { "" } else { " " };
        let typed = format_args!("{}{space}{}", change.verb, change.name);
        self.audit(&typed, result.as_ref().err().map(Error::message));
        result
    }

    /// The changes that stop no module.
    pub(crate) fn amend(&mut self, verb: &Verb, args: &[&str]) -> Result<(), Error> {
        let registry = &mut *self.registry;
        let session = &*self.session;
        match (verb.name(), args) {
            ("set", [name, value] | [name, "=", value]) if session.grouped => {
                registry.set_for_request(name, value)
            }
            ("set", [name, value] | [name, "=", value]) => registry.set(name, value),
            ("save", [name, value] | [name, "=", value]) => {
                let is_relative = !value.is_empty() && !value.starts_with('/');
                if is_relative && secrets::ask_setting(registry, name, is_path) == Some(true) {
                    return Err(error!(
                        Setting,
                        "{name}: a saved path must start with /, so that it means the same at the next start"
                    ));
                }
                // A full disk shows before the module hears of the value.
                let draft = Draft::new(registry, name, Some(value))?;
                registry.set_saved(name, Some(value), &mut || draft.commit())
            }
            ("unsave", [name]) => match Draft::new(registry, name, None)? {
                draft if draft.had_key => registry.set_saved(name, None, &mut || draft.commit()),
                _ => Err(error!(NotFound, "{name} has no saved value")),
            },
            ("load", [name]) if session.remote && !folder(name).is_empty() => Err(error!(
                Denied,
                "over the socket, load takes only a name inside extension_dir"
            )),
            ("load", [name]) => registry.load(name),
            ("log_level", [name, level]) => log::set_level(registry, self.environment, name, level),
            ("start", [name]) => registry.retry(name),
            ("forgive", [name]) => forgive(registry, name),
            (name @ ("poweroff" | "reboot"), []) if !self.environment.is_init => Err(error!(
                Denied,
                "{name}: refused, since this board is not process 1"
            )),
            (name @ ("poweroff" | "reboot"), []) => {
                let power = match name {
                    "reboot" => Power::Reboot,
                    _ => Power::Off,
                };
                self.environment.power.set(Some(power));
                Ok(())
            }
            _ => Err(verb.misuse()),
        }
    }
}

#[cfg(feature = "dlopen")]
fn forgive(registry: &mut Registry<'_>, name: &str) -> Result<(), Error> {
    match (
        modreg_dynload::forgive(registry.config(), name)?,
        registry.module(name).map(|module| module.state()),
    ) {
        (0, _) => Err(error!(NotFound, "{name} has no quarantine record")),
        (_, Ok(modreg::State::Quarantined)) => registry.retry(name),
        _ => Ok(()),
    }
}

#[cfg(not(feature = "dlopen"))]
fn forgive(_: &mut Registry<'_>, name: &str) -> Result<(), Error> {
    Err(error!(
        Unsupported,
        "{name}: this build cannot load any add-ons"
    ))
}
