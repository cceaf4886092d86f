//! The tables that all threads share.

use super::config::Entries;
use super::functions::Functions;
use super::hooks::HostHooks;
use super::jobs::Jobs;
use super::leftovers::Leftovers;
use super::listeners::Listeners;
use super::modules::Modules;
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
    leftovers: Leftovers,
    hooks: HostHooks,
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
            leftovers: Leftovers::default(),
            hooks: HostHooks::default(),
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

    pub(crate) fn leftovers(&self) -> &Leftovers {
        &self.leftovers
    }

    pub(crate) fn hooks(&self) -> &HostHooks {
        &self.hooks
    }
}
