//! What has been called through the service, what is still pending, and what has been denied.

use crate::doc::Doc;
use crate::environment::Environment;
use crate::shares::PendingCalls;
use core::fmt::Display;
use modreg::text::{cut, same};
use modreg::{Error, Level, ModuleInfo, Registry};
use modreg_linux::sys::clock;
use modreg_linux::throttle::Throttle;

/// Further functions are counted in the last row.
const MAX_ROWS: usize = 256;
const MAX_NAME: usize = 128;
const OTHERS: &str = "(others)";
/// How many denials are logged in ten seconds.
const MAX_DENIALS: u32 = 200;

#[derive(Default)]
struct Row {
    name: heapless::String<MAX_NAME, u8>,
    calls: u64,
    failures: u64,
    /// In microseconds.
    total: u64,
    longest: u64,
}

/// A call that is under way.
#[derive(Clone, Copy)]
pub(crate) struct Begun {
    row: usize,
    at: u64,
}

/// What the service has counted. It belongs in a `static`.
#[derive(Default)]
pub struct Stats {
    rows: heapless::Vec<Row, MAX_ROWS>,
    /// Every denial, logged or not.
    pub(crate) denials: u64,
    logged_denials: Throttle,
    pub(crate) pending: PendingCalls,
}

impl Stats {
    /// Nothing yet.
    pub const fn new() -> Self {
        Self {
            rows: heapless::Vec::new(),
            denials: 0,
            logged_denials: Throttle::new(),
            pending: PendingCalls::new(),
        }
    }

    pub(crate) fn begin(&mut self, name: &str) -> Begun {
        let row = self
            .rows
            .iter()
            .position(|row| row.name == name)
            .unwrap_or_else(|| {
                let own = name
                    .try_into()
                    .ok()
                    .filter(|_| self.rows.len() < MAX_ROWS - 1);
                let _ = self.rows.push(Row {
                    name: own.or(OTHERS.try_into().ok()).unwrap_or_default(),
                    ..Row::default()
                });
                self.rows.len() - 1
            });
        self.rows[row].calls += 1;
        Begun {
            row,
            at: clock::monotonic(),
        }
    }

    pub(crate) fn end(&mut self, Begun { row, at }: Begun, has_failed: bool) {
        let (row, time) = (&mut self.rows[row], clock::monotonic() - at);
        (row.failures, row.total, row.longest) = (
            row.failures + u64::from(has_failed),
            row.total + time,
            row.longest.max(time),
        );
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
            registry.log(
                Level::Warning,
                "modreg",
                &format_args!("{count} more denials were not logged"),
            );
        }
    }

    /// `name` is of a module or an instance.
    pub(crate) fn show(
        &self,
        doc: &mut Doc<'_>,
        key: &str,
        (registry, environment): (&Registry<'_>, &Environment<'_>),
        name: Option<&str>,
    ) -> Result<(), Error> {
        if let Some(name) = name.filter(|name| {
            !registry
                .instances()
                .any(|instance| same(instance.name, name))
        }) {
            registry.module(name)?;
        }
        let is_wanted = |own: &str| name.is_none_or(|name| same(name, own));
        doc.object(key, |doc| {
            doc.list("modules", |doc| {
                registry
                    .modules()
                    .filter(|module| is_wanted(module.name()))
                    .for_each(|module| show_module(doc, (registry, environment), &module))
            });
            doc.list("functions", |doc| {
                for row in self
                    .rows
                    .iter()
                    .filter(|row| is_wanted(cut(&row.name, b'.').0))
                {
                    doc.object("", |doc| {
                        doc.text("name", &row.name);
                        for (key, number) in [
                            ("calls", row.calls),
                            ("failures", row.failures),
                            ("total_us", row.total),
                            ("longest_us", row.longest),
                        ] {
                            doc.plain(key, &number);
                        }
                    });
                }
            });
            if name.is_none() {
                doc.plain("denials", &self.denials);
            }
        });
        Ok(())
    }
}

fn show_module(
    doc: &mut Doc<'_>,
    (registry, environment): (&Registry<'_>, &Environment<'_>),
    module: &ModuleInfo<'_>,
) {
    doc.object("", |doc| {
        doc.text("name", module.name());
        environment.timekeeper.inspect(|timekeeper| {
            doc.plain(
                "callbacks_us",
                &(timekeeper.time_in(module.name()).as_micros() as u64),
            )
        });
        doc.plain(
            "restarts",
            &(module.starts().saturating_sub(1)
                + module
                    .backend_status()
                    .map_or(0, |isolation| isolation.restarts)),
        );
        doc.plain("strikes", &environment.strikes(registry, module));
    });
}
