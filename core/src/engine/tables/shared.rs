//! The tables that all threads share.

use super::config::Entries;
use super::fixtures::Fixtures;
use super::functions::Functions;
use super::jobs::Jobs;
use super::listeners::Listeners;
use super::modules::Modules;
use super::notes::Notes;
use super::overrides::Overrides;
use super::plan::Plan;

/// Workers only read these, and nothing that they read changes while they exist.
#[repr(C)]
pub(crate) struct Tables {
    functions: Functions,
    modules: Modules,
    listeners: Listeners,
    jobs: Jobs,
    plan: Plan,
    overrides: Overrides,
    config: Entries,
    notes: Notes,
    fixtures: Fixtures,
}

impl Tables {
    pub(crate) fn new(
        modules: Modules,
        plan: Plan,
        functions: Functions,
        listeners: Listeners,
    ) -> Self {
        Self {
            functions,
            modules,
            listeners,
            plan,
            jobs: Jobs::default(),
            overrides: Overrides::default(),
            config: Entries::default(),
            notes: Notes::default(),
            fixtures: Fixtures::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn functions(&self) -> &Functions {
        &self.functions
    }

    pub(crate) fn modules(&self) -> &Modules {
        &self.modules
    }

    pub(crate) fn listeners(&self) -> &Listeners {
        &self.listeners
    }

    pub(crate) fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    pub(crate) fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub(crate) fn config(&self) -> &Entries {
        &self.config
    }

    pub(crate) fn notes(&self) -> &Notes {
        &self.notes
    }

    pub(crate) fn fixtures(&self) -> &Fixtures {
        &self.fixtures
    }
}
