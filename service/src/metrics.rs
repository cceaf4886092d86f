//! The command `metrics`: what `stats` counts and more, in Prometheus's text format.

use crate::environment::Environment;
use crate::health;
use crate::releases::{self, Releases};
use crate::stats::{self, Stats};
use core::fmt::{self, Display, Formatter, Write};
use modreg::text::{MAX_NAME, Show};
use modreg::{ModuleInfo, Registry, State};
use modreg_linux::tally::Counts;

type Labels<'l> = &'l [(&'l str, &'l dyn Display)];

/// Writes one family after another. A name that ends in `_total` is a counter, and any other a gauge.
/// The samples of one that has `_seconds` are given in microseconds.
struct Exposition<'f, 'w> {
    out: &'f mut Formatter<'w>,
    family: &'static str,
    /// The text has no newline at its end, since its reply adds that.
    separator: &'static str,
}

struct LabelValue<'f, 'w>(&'f mut Formatter<'w>);

impl Write for LabelValue<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|letter| match letter {
            '\\' => self.0.write_str(r"\\"),
            '"' => self.0.write_str(r#"\""#),
            '\n' => self.0.write_str(r"\n"),
            _ => self.0.write_char(letter),
        })
    }
}

// A `Doc` takes every write, and itself notes what did not fit.
impl Exposition<'_, '_> {
    fn family(&mut self, name: &'static str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let separator = core::mem::replace(&mut self.separator, "\n");
        self.family = name;
        let _ = write!(
            self.out,
            "{separator}# HELP modreg_{name} {help}\n# TYPE modreg_{name} {kind}"
        );
    }

    fn sample(&mut self, labels: Labels<'_>, value: u64) {
        let _ = write!(self.out, "\nmodreg_{}", self.family);
        for (at, (name, text)) in labels.iter().enumerate() {
            let _ = write!(self.out, "{}{name}=\"", if at == 0 { "{" } else { "," });
            let _ = write!(LabelValue(self.out), "{text}");
            let _ = self
                .out
                .write_str(if at + 1 == labels.len() { "\"}" } else { "\"" });
        }
        let _ = match self.family.ends_with("_seconds") || self.family.ends_with("_seconds_total") {
            true => write!(self.out, " {}.{:06}", value / 1_000_000, value % 1_000_000),
            false => write!(self.out, " {value}"),
        };
    }
}

/// Starts the health hooks that are not under way. One that answers later shows in the next `metrics`.
pub(crate) fn ask_health(registry: &Registry<'_>) {
    let timeout = health::timeout(registry);
    for module in registry.modules().filter(|it| it.note().has_health()) {
        // With no room to ask, the last answer stands.
        let _ = registry.ask_health(module.name(), timeout);
    }
}

pub(crate) fn text<'a>(
    registry: &'a Registry<'_>,
    environment: &'a Environment<'_>,
    stats: &'a Stats,
    releases: &'a Releases,
) -> impl Display {
    Show(move |out: &mut Formatter<'_>| {
        let out = &mut Exposition {
            out,
            family: "",
            separator: "",
        };
        board(out, registry, stats);
        modules(out, registry, environment);
        functions(out, environment, stats);
        self::releases(out, registry, releases);
        Ok(())
    })
}

fn board(out: &mut Exposition<'_, '_>, registry: &Registry<'_>, stats: &Stats) {
    out.family("build_info", "The version of modreg.");
    out.sample(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    out.family(
        "denials_total",
        "Commands and connections that were denied.",
    );
    out.sample(&[], stats.denials);
    out.family(
        "client_lost_events_total",
        "Events that watching clients were too slow for.",
    );
    out.sample(&[], stats.lost_events);
    out.family("table_used", "Rows in use, or bytes of the arena.");
    for usage in registry.usage() {
        out.sample(&[("table", &usage.table)], usage.used as u64);
    }
    out.family("table_capacity", "Rows in all, or bytes of the arena.");
    for usage in registry.usage() {
        out.sample(&[("table", &usage.table)], usage.capacity as u64);
    }
}

fn modules(out: &mut Exposition<'_, '_>, registry: &Registry<'_>, environment: &Environment<'_>) {
    out.family("module_info", "A module's version and state.");
    for module in registry.modules() {
        let version = module.note().version();
        out.sample(
            &[
                ("module", &module.name()),
                ("version", &version),
                ("state", &module.state()),
            ],
            1,
        );
    }
    out.family(
        "refused_info",
        "An add-on of the configuration whose file was refused.",
    );
    registry
        .refusals()
        .for_each(|refusal| out.sample(&[("request", &refusal.request)], 1));
    out.family("instance_up", "1 if the instance runs.");
    for instance in registry.instances() {
        out.sample(
            &[("name", &instance.name)],
            (instance.state == State::Running).into(),
        );
    }
    let mut family = |name, help, value: &dyn Fn(&ModuleInfo<'_>) -> Option<u64>| {
        out.family(name, help);
        for module in registry.modules() {
            value(&module).inspect(|&value| out.sample(&[("module", &module.name())], value));
        }
    };
    let timekeeper = environment.timekeeper;
    family(
        "module_up",
        "1 if the module runs, and is not waiting to be restarted.",
        &|module| {
            let is_down = module
                .backend_status()
                .is_some_and(|status| status.id.is_none() && status.last_failure.is_some());
            Some((module.state() == State::Running && !is_down).into())
        },
    );
    family(
        "module_healthy",
        "1 if its health hook last succeeded.",
        &|module| {
            let verdict = module
                .health()
                .verdict
                .filter(|_| module.note().has_health());
            Some(verdict?.is_ok().into())
        },
    );
    family(
        "module_restarts_total",
        "Starts after the first, of the module or of its process.",
        &|module| Some(stats::restarts(module).into()),
    );
    family(
        "module_strikes",
        "Crashes and hangs that count towards a quarantine.",
        &|module| Some(environment.strikes(registry, module).into()),
    );
    family(
        "module_callback_seconds_total",
        "Time for which its callbacks held the loop.",
        &|module| Some(timekeeper?.time_in(module.name()).as_micros() as u64),
    );
    family(
        "module_lost_events_total",
        "Events that the module was too slow for.",
        &|module| Some(timekeeper?.losses(module.name()).events),
    );
    family(
        "module_lost_log_lines_total",
        "Lines past log_limit.",
        &|module| Some(timekeeper?.losses(module.name()).lines),
    );
}

fn functions(out: &mut Exposition<'_, '_>, environment: &Environment<'_>, stats: &Stats) {
    let mut family = |name, help, value: fn(Counts, u64) -> u64| {
        out.family(name, help);
        stats.each_function(environment, &mut |function, counts, from_modules| {
            out.sample(&[("function", &function)], value(counts, from_modules))
        });
    };
    family(
        "calls_total",
        "Calls by commands and by modules.",
        |counts, _| counts.calls,
    );
    family(
        "calls_from_modules_total",
        "Those of them that modules made.",
        |_, from_modules| from_modules,
    );
    family("call_failures_total", "Calls that failed.", |counts, _| {
        counts.failures
    });
    family(
        "call_seconds_total",
        "Time from each call to its outcome.",
        |counts, _| counts.total,
    );
    family(
        "longest_call_seconds",
        "The longest such time.",
        |counts, _| counts.longest,
    );
}

fn releases(out: &mut Exposition<'_, '_>, registry: &Registry<'_>, releases: &Releases) {
    const MAX_NAMES: usize = 128;
    let sample = |out: &mut Exposition<'_, '_>, [name, version, state]: [&str; 3]| {
        out.sample(
            &[("release", &name), ("version", &version), ("state", &state)],
            1,
        );
    };
    out.family(
        "release_info",
        "The version of a release that is in force, and its state.",
    );
    let listed = releases::each_summary(releases, registry, &mut |summary, is_current| {
        if is_current {
            sample(out, summary);
        }
    });
    out.family(
        "release_last_install_info",
        "The version of a release that was installed last, and what became of it.",
    );
    let mut seen = heapless::Vec::<heapless::String<MAX_NAME, u8>, MAX_NAMES>::new();
    let _ = releases::each_summary(releases, registry, &mut |summary, _| {
        let name = summary[0].try_into().unwrap_or_default();
        if !seen.contains(&name) && seen.push(name).is_ok() {
            sample(out, summary);
        }
    });
    out.family(
        "release_journal_readable",
        "0 if the journal of releases cannot be read.",
    );
    out.sample(&[], listed.is_ok().into());
}
