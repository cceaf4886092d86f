//! Changing over to a new configuration, or not at all.

use super::{Core, Module, mark};
use crate::config::Entries;
use crate::text::same;
use crate::{Config, ConfigWriter, Error, Rank, Relation, State};

type Fill<'f> = &'f mut dyn FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>;

impl Core {
    pub(crate) fn reconfigure(&self, fill: Fill<'_>) -> Result<(), Error> {
        self.between_requests()?;
        let other = Entries::default();
        let filled = (|| {
            let mut kept = self
                .config()
                .entries()
                .filter(|entry| entry.rank == Rank::Host);
            kept.try_for_each(|entry| other.push(&self.arena, entry))?;
            fill(&mut ConfigWriter::new(&other, &self.arena))
        })();
        let result = filled.and_then(|()| {
            self.config.swap(&other);
            self.change_over(&other)
        });
        other.retain(&self.arena, &|_| false);
        result
    }

    /// The new configuration is in place and `other` holds the old. An error swaps them back.
    fn change_over(&self, other: &Entries) -> Result<(), Error> {
        let old = Config::new(other, &self.arena);
        if let Err(error) = self.plan(old) {
            self.remove_new();
            self.config.swap(other);
            return Err(error);
        }
        self.halt(true);
        self.end_changed_instances(old);
        // Those that leave stay stopped, with their code open, until the rest has worked.
        for module in self.all().filter(|module| !module.has(mark::KEEP)) {
            module.unmark(mark::RESTART);
        }
        for module in self
            .modules
            .iter()
            .filter(|module| module.has(mark::KEEP) && module.has_failed())
        {
            // One that failed before may fail again without undoing the change.
            module.mark(mark::RETRIED);
            let _ = self.requeue_fresh(module);
        }
        self.retry_instances();
        let started = self
            .resume()
            .and_then(|()| self.outcome(mark::NEW))
            .and_then(|()| self.check_required());
        let leaving =
            |module: &&Module| !module.name().is_empty() && !module.has(mark::KEEP | mark::NEW);
        let Err(cause) = started else {
            self.modules
                .iter()
                .filter(leaving)
                .for_each(|module| self.remove(module));
            return Ok(());
        };
        for module in self
            .all()
            .filter(|module| leaving(module) && module.is(State::Stopped))
        {
            module.mark(mark::RESTART);
        }
        // Whatever has started on top of a module that must stop again stops with it.
        self.all()
            .filter(|module| module.has(mark::NEW | mark::RETRIED))
            .for_each(|module| module.mark(mark::RESTART));
        let _ = self.mark_dependents();
        Err(self.roll_back(&cause, "configuration", &mut || {
            self.config.swap(other);
            for module in self.all().filter(|module| module.has(mark::RETRIED)) {
                module.unmark(mark::RESTART);
                // An add-on that failed again is closed, and stays as it is.
                if module.is(State::Stopped) {
                    module.requeue(&self.arena);
                }
            }
            self.end_changed_instances(Config::new(other, &self.arena));
        }))
    }

    /// Validates the new configuration, and marks what stays and what must stop. Stops nothing.
    fn plan(&self, old: Config<'_>) -> Result<(), Error> {
        let mut problem = None;
        self.stage_all(&mut core::iter::empty(), &mut |error| {
            _ = problem.get_or_insert_with(|| error.clone())
        })?;
        problem.map_or(Ok(()), Err)?;
        for module in self
            .all()
            .filter(|module| module.has(mark::MANUAL) || !module.image.get().is_addon())
        {
            module.mark(mark::KEEP);
        }
        let mut again = true;
        while core::mem::take(&mut again) {
            for module in self.modules.iter().filter(|module| module.has(mark::KEEP)) {
                let needs = module
                    .image
                    .get()
                    .dependencies()
                    .filter(|need| need.relation == Relation::Requires);
                for other in needs.filter_map(|need| self.require(need.name).ok()) {
                    again |= !other.has(mark::KEEP);
                    other.mark(mark::KEEP);
                }
            }
        }
        for module in self.all() {
            let may_override = |config: Config<'_>| {
                config
                    .all("allow_override")
                    .any(|name| same(name, module.name()))
            };
            let mut changed =
                !module.has(mark::KEEP) || may_override(old) != may_override(self.config());
            if let (true, Some(part)) = (module.has(mark::KEEP), self.parts.settings) {
                let new = (part.build)(self, module.note())?;
                changed |= module.is(State::Running)
                    && !super::settings::equal(module.note(), new, module.settings.get());
                self.arena.free(new);
            }
            module.mark(if changed && module.is(State::Running) {
                mark::RESTART
            } else {
                0
            });
        }
        self.validate_instances()?;
        if let Some(part) = self.parts.settings {
            // A mistyped key would put a running setting back to its default. One that the running
            // configuration has too changes nothing.
            let mut unknown = None;
            (part.check_keys)(self, &mut |key, error| match old
                .entries()
                .any(|entry| same(entry.key, key))
            {
                false if error.kind() == crate::ErrorKind::NotFound => {
                    _ = unknown.get_or_insert_with(|| error.clone())
                }
                _ => self.main().complain(error),
            });
            unknown.map_or(Ok(()), Err)?;
        }
        self.mark_dependents()
    }
}
