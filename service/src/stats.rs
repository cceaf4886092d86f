//! What has been called, what is still pending, and what has been denied or lost.

use crate::doc::Doc;
use crate::environment::Environment;
use crate::shares::PendingCalls;
use core::fmt::Display;
use modreg::text::{cut, same};
use modreg::{Error, Level, ModuleInfo, Registry};
use modreg_linux::log::levels;
use modreg_linux::sys::clock;
use modreg_linux::tally::{Counts, Tally};
use modreg_linux::throttle::Throttle;

/// How many denials are logged in ten seconds.
const MAX_DENIALS: u32 = 200;

/// A call that is under way.
#[derive(Clone, Copy)]
pub(crate) struct Begun(u64);

/// What the service has counted. It belongs in a `static`.
#[derive(Default)]
pub struct Stats {
    /// The calls of commands. The timekeeper counts those of modules.
    calls: Tally,
    /// The events that watching clients were too slow for.
    pub(crate) lost_events: u64,
    /// Every denial, logged or not.
    pub(crate) denials: u64,
    logged_denials: Throttle,
    pub(crate) pending: PendingCalls,
}

impl Stats {
    /// Nothing yet.
    pub const fn new() -> Self {
        Self {
            calls: Tally::new(),
            lost_events: 0,
            denials: 0,
            logged_denials: Throttle::new(),
            pending: PendingCalls::new(),
        }
    }

    pub(crate) fn begin(&mut self, name: &str) -> Begun {
        Begun(self.calls.begin(name))
    }

    pub(crate) fn end(&mut self, Begun(mark): Begun, has_failed: bool) {
        self.calls.end(mark, has_failed);
    }

    /// Shows `visit` each function that has been called, the counts of all its calls, and how many
    /// of those came from modules.
    pub(crate) fn each_function(
        &self,
        environment: &Environment<'_>,
        visit: &mut dyn FnMut(&str, Counts, u64),
    ) {
        let of_modules = environment.timekeeper.map(|timekeeper| timekeeper.calls());
        for (name, mut counts) in self.calls.rows() {
            let more = of_modules.as_ref().and_then(|calls| calls.get(name));
            let more = more.unwrap_or_default();
            counts.add(more);
            visit(name, counts, more.calls);
        }
        let Some(of_modules) = of_modules else { return };
        for (name, counts) in of_modules.rows() {
            if self.calls.get(name).is_none() {
                visit(name, counts, counts.calls);
            }
        }
    }

    /// A stranger must not be able to fill the log.
    pub(crate) fn log_denial(&mut self, registry: &Registry<'_>, line: &dyn Display) {
        let now = clock::monotonic();
        self.denials += 1;
        self.report_unlogged(registry, now);
        if self.logged_denials.admit(now, MAX_DENIALS) {
            registry.log(Level::Warning, "modreg", line);
        }
    }

    /// Whether there are denials that the log has yet to hear the number of.
    pub(crate) fn has_unlogged(&self) -> bool {
        self.logged_denials.due().is_some()
    }

    /// Logs that number, if their ten seconds are over at `now`.
    pub(crate) fn report_unlogged(&mut self, registry: &Registry<'_>, now: u64) {
        if let Some(count) = self.logged_denials.take_dropped(now) {
            let line = format_args!("{count} more denials were not logged");
            registry.log(Level::Warning, "modreg", &line);
        }
    }

    /// `name` is of a module or an instance.
    pub(crate) fn show(
        &self,
        doc: &mut Doc<'_>,
        registry: &Registry<'_>,
        environment: &Environment<'_>,
        name: Option<&str>,
    ) -> Result<(), Error> {
        let is_instance = |name| registry.instances().any(|it| same(it.name, name));
        if let Some(name) = name.filter(|name| !is_instance(name)) {
            registry.module(name)?;
        }
        let is_wanted = |own: &str| name.is_none_or(|name| same(name, own));
        doc.object(doc.result_key(), |doc| {
            doc.list("modules", |doc| {
                registry
                    .modules()
                    .filter(|module| is_wanted(module.name()))
                    .for_each(|module| show_module(doc, registry, environment, &module))
            });
            doc.list("functions", |doc| {
                self.each_function(environment, &mut |function, counts, from_modules| {
                    if is_wanted(cut(function, b'.').0) {
                        show_function(doc, function, counts, from_modules);
                    }
                })
            });
            if name.is_none() {
                doc.plain("denials", &self.denials);
                doc.plain("lost_events", &self.lost_events);
            }
        });
        Ok(())
    }
}

fn show_module(
    doc: &mut Doc<'_>,
    registry: &Registry<'_>,
    environment: &Environment<'_>,
    module: &ModuleInfo<'_>,
) {
    doc.object("", |doc| {
        doc.text("name", module.name());
        if let Some(timekeeper) = environment.timekeeper {
            let micros = timekeeper.time_in(module.name()).as_micros() as u64;
            doc.plain("callbacks_us", &micros);
        }
        doc.plain("restarts", &restarts(module));
        doc.plain("strikes", &environment.strikes(registry, module));
        if let Some(timekeeper) = environment.timekeeper {
            let losses = timekeeper.losses(module.name());
            doc.plain("lost_events", &losses.events);
            doc.plain("lost_log_lines", &losses.lines);
        }
        if let Some(level) = levels::of(module.name().as_bytes()) {
            doc.show("log_level", &level);
        }
    });
}

fn show_function(doc: &mut Doc<'_>, name: &str, counts: Counts, from_modules: u64) {
    doc.object("", |doc| {
        doc.text("name", name);
        doc.plain("calls", &counts.calls);
        doc.plain("failures", &counts.failures);
        doc.plain("total_us", &counts.total);
        doc.plain("longest_us", &counts.longest);
        doc.plain("from_modules", &from_modules);
    });
}

/// How often a module, or the process that it runs in, has started again.
pub(crate) fn restarts(module: &ModuleInfo<'_>) -> u32 {
    let of_backend = module.backend_status().map_or(0, |status| status.restarts);
    module.starts().saturating_sub(1) + of_backend
}
