//! Replacing the rows that a firmware has outdated, and starting those that have become possible.

use super::note::Offer;
use super::section::Name;
use super::state::{Link, MAX_MODULES, Standing, outdated};
use modreg::{Level, Registry, Relation, State};

/// Gives another try to the modules that require `name`, and could not start with its last version.
fn retry_users(registry: &mut Registry<'_>, name: &str) {
    let mut last = Name::new();
    loop {
        let users = registry.modules().filter(|user| {
            matches!(user.state(), State::Failed | State::Skipped)
                && user
                    .dependencies()
                    .any(|need| need.relation == Relation::Requires && need.name == name)
        });
        let next = users
            .map(|user| user.name())
            .filter(|&user| user > last.as_str())
            .min();
        let Some(next) = next.and_then(|user| Name::try_from(user).ok()) else {
            return;
        };
        if let Err(error) = registry.retry(&next) {
            registry.log(Level::Error, "modreg", &error);
        }
        last = next;
    }
}

impl Link {
    pub(super) fn origin(&self) -> heapless::String<64> {
        heapless::format!("link:{}", self.name()).unwrap_or_default()
    }

    pub(super) fn tend(&self, registry: &mut Registry<'_>) {
        if !self.is_running.get() || registry.in_request() || registry.is_winding_down() {
            return;
        }
        if self.needs_tending.take() && !self.replace_outdated(registry) {
            self.needs_tending.set(true);
        }
    }

    /// Returns false if a wind-down must end first.
    fn replace_outdated(&self, registry: &mut Registry<'_>) -> bool {
        while let Some(module) = self.running().find(|module| module.is_outdated()) {
            let name = module.name();
            let reloaded = registry.try_reload(&name);
            if registry.must_try_again(&reloaded) {
                return false;
            } else if reloaded.is_ok() {
                retry_users(registry, &name);
            }
            // The old version is no more, so there is nothing to stay with. Its dependents stop.
            if module.is_outdated() {
                let cause = reloaded.err().unwrap_or_else(outdated);
                module.standing.replace(Standing::GivenUp(cause));
            }
        }
        let _ = registry.tend();
        self.allowed()
            .iter()
            .for_each(|name| self.bring_up(registry, name));
        true
    }

    /// The modules that the section names, and those of the catalog that its `*` allows.
    fn allowed(&self) -> heapless::Vec<Name, MAX_MODULES> {
        let line = self.line.borrow();
        let section = self.section.borrow();
        let offered = Offer::all(line.catalog().unwrap_or(&[])).map(Offer::name);
        let further = offered.filter(|name| !section.modules.has(name));
        let names = section.modules.iter().chain(further);
        let names = names.filter(|name| *name != "*" && section.allows(name));
        names
            .filter_map(|name| name.try_into().ok())
            .take(MAX_MODULES)
            .collect()
    }

    fn bring_up(&self, registry: &mut Registry<'_>, name: &str) {
        let is_named = self.section.borrow().modules.has(name);
        let is_refused = registry.refusals().any(|refusal| refusal.request == name);
        let mut known = heapless::String::<512>::new();
        let result = match registry.module(name) {
            Ok(row) if row.path() != Some(&self.origin()) || row.state() == State::Running => {
                return;
            }
            Ok(row) => {
                let _ = known.push_str(row.reason());
                registry.retry(name)
            }
            Err(_) if is_refused => registry.retry(name),
            // The owner has unloaded it.
            Err(_) if is_named => return,
            // As a path, the name leads to the firmware's module and never to a file.
            Err(_) => registry
                .load(&heapless::format!(96; "{}/{name}", self.origin()).unwrap_or_default()),
        };
        match result {
            Ok(()) => retry_users(registry, name),
            // The link has told of its own trouble.
            Err(error) if error.message() == known || self.check_up().is_err() => {}
            Err(error) => registry.log(Level::Error, "modreg", &error),
        }
    }
}
