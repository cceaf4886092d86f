//! The command `health`.

use crate::doc::Doc;
use core::fmt::Formatter;
use core::time::Duration;
use modreg::text::Show;
use modreg::{Error, ModuleInfo, Registry, State, error};
use modreg_linux::keys::HEALTH_TIMEOUT;
use modreg_linux::sys::clock;

/// The checks that one command has asked for.
pub(crate) struct Survey {
    /// The one module that is meant, or empty for all that have a hook or do not run.
    name: heapless::String<255, u8>,
    /// By then each check has finished, although others may have asked for the next.
    over_at: u64,
}

pub(crate) fn timeout(registry: &Registry<'_>) -> Duration {
    Duration::from_millis(registry.config().value(&HEALTH_TIMEOUT).into())
}

impl Survey {
    pub(crate) fn begin(registry: &Registry<'_>, name: Option<&str>) -> Result<Self, Error> {
        let name = name.map_or(Ok(""), |name| registry.module(name).map(|it| it.name()))?;
        let timeout = timeout(registry);
        let survey = Self {
            name: name
                .try_into()
                .map_err(|_| error!(NotFound, "no name is that long"))?,
            over_at: match timeout.is_zero() {
                true => u64::MAX,
                false => clock::monotonic() + 2 * timeout.as_micros() as u64,
            },
        };
        for module in survey.modules(registry) {
            registry.ask_health(module.name(), timeout)?;
        }
        Ok(survey)
    }

    fn modules<'r>(&self, registry: &'r Registry<'_>) -> impl Iterator<Item = ModuleInfo<'r>> {
        registry.modules().filter(|module| match &*self.name {
            "" => module.note().has_health() || module.state() != State::Running,
            name => module.name() == name,
        })
    }

    /// Whether no check that it has asked for is still under way.
    pub(crate) fn is_over(&self, registry: &Registry<'_>) -> bool {
        let is_late = clock::monotonic() >= self.over_at;
        self.modules(registry).all(|module| {
            let health = module.health();
            !health.is_pending || is_late && health.verdict.is_some()
        })
    }

    /// Writes the result and returns true, unless the command has to wait.
    pub(crate) fn conclude(
        &self,
        registry: &Registry<'_>,
        doc: &mut Doc<'_>,
    ) -> Result<bool, Error> {
        if !self.name.is_empty() {
            // It may have been unloaded meanwhile.
            registry.module(&self.name)?;
        }
        // A module that has started anew has forgotten the question.
        for module in self.modules(registry) {
            if module.health().verdict.is_none() {
                registry.ask_health(module.name(), timeout(registry))?;
            }
        }
        if !self.is_over(registry) {
            return Ok(false);
        }
        let failures = || {
            let refusals = registry.refusals().filter(|_| self.name.is_empty());
            self.modules(registry)
                .filter_map(|module| module.health().verdict?.err())
                .chain(refusals.map(|it| error!(NotRunning, "{}: refused: {}", it.name, it.reason)))
        };
        let Some(first) = failures().next() else {
            doc.object(doc.result_key(), |doc| {
                self.modules(registry)
                    .for_each(|module| doc.text(module.name(), "healthy"))
            });
            return Ok(true);
        };
        let others = Show(|f: &mut Formatter<'_>| {
            failures()
                .skip(1)
                .try_for_each(|error| write!(f, "; {error}"))
        });
        Err(match failures().nth(1) {
            None => first,
            Some(_) => error!(Failed, "{first}{others}"),
        })
    }
}
