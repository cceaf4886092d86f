//! `modreg check FIRMWARE`: boots the firmware's registry on this machine, with no module's code.

use super::flash::Flash;
use crate::inspect::Declared;
use crate::output::{Result, emit, texts};
use crate::report::{self, other_bad_settings};
use modreg::text::same;
use modreg::{Capacities, Entry, Error, ErrorKind, Registry};
use modreg_service::describe;
use std::cell::RefCell;
use std::path::Path;

/// The arena of the registry here. Its blocks are larger than a device's, so it must not be what runs out.
const ARENA: u32 = 64 << 20;

/// For a firmware that chooses its capacities at run time.
const UNLIMITED: Capacities = Capacities {
    modules: 2000,
    functions: 32_767,
    arena: ARENA,
    objects: 2000,
    listeners: 0,
};

/// The most boots that are tried for a key which the firmware sets to several values.
const MAX_ROUNDS: usize = 16;

struct Check<'a> {
    declared: &'a Declared,
    flash: &'a Flash,
    capacities: Capacities,
    config: Option<&'a str>,
    problems: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
}

/// One boot.
struct Booted {
    registry: Registry<'static>,
    /// The bytes of its arena that the device uses for it.
    arena: usize,
}

fn add_once(list: &RefCell<Vec<String>>, line: &dyn std::fmt::Display) {
    let line = line.to_string();
    if !list.borrow().contains(&line) {
        list.borrow_mut().push(line);
    }
}

fn arena_used(registry: &Registry<'_>) -> usize {
    let arena = registry.usage().find(|usage| usage.table == "arena");
    arena.map_or(0, |usage| usage.used)
}

impl Check<'_> {
    fn problem(&self, text: &dyn std::fmt::Display) {
        add_once(&self.problems, text);
    }

    fn warning(&self, text: &dyn std::fmt::Display) {
        add_once(&self.warnings, text);
    }

    /// What is not built in may still come as an add-on, if the firmware loads those.
    fn refusal(&self, error: &Error) {
        let is_absent = |text: &str| {
            text.ends_with(": no such module")
                || text.ends_with("cannot load any add-ons")
                || error.kind() == ErrorKind::NotFound && text.contains(": no module ")
        };
        if self.flash.has_source && is_absent(error.message()) {
            let subject = error
                .message()
                .replace(": this build cannot load any add-ons", "");
            self.warning(&format_args!("{subject}: an add-on must supply it"));
        } else {
            self.problem(error);
        }
    }

    /// The values that the firmware gives to `key`. Which of them counts depends on its code.
    fn values_of(&self, key: &str) -> impl Iterator<Item = &(String, String)> {
        let settings = self.flash.settings.iter();
        settings.filter(move |(other, _)| same(other, key))
    }

    /// In each round, another of a key's values comes last, and so counts.
    fn settings(&self, round: usize) -> Vec<&(String, String)> {
        let mut settings: Vec<_> = self.flash.settings.iter().collect();
        settings
            .sort_by_cached_key(|setting| self.values_of(&setting.0).nth(round) == Some(setting));
        settings
    }

    fn boot(&self, round: usize) -> Result<Booted> {
        let roomy = Capacities {
            arena: ARENA,
            ..self.capacities
        };
        let memory = Box::leak(Box::new_uninit_slice(roomy.memory_size().min(1 << 31)));
        let mut registry = Registry::in_memory(memory, &roomy, self.flash.parts)?;
        let width = self.declared.machine.long_size();
        for note in &self.declared.notes {
            let _ = registry
                .add(Entry::unrun(note.bytes()))
                .inspect_err(|error| self.problem(error));
        }
        let indexes_here = arena_used(&registry);
        for (key, value) in self.settings(round) {
            let _ = registry
                .configure(key, value)
                .inspect_err(|error| self.problem(error));
        }
        if let Some(path) = self.config {
            registry.read_config(|writer| modreg_dynload::read_config(writer, path))?;
        }
        let _ = registry
            .start_with(&[], Some(&mut |error| self.refusal(error)))
            .inspect_err(|error| self.refusal(error));
        // A line of configuration and an instance each hold a pointer, which is padded to its width.
        let pointers = registry.config().entries().count() + registry.instances().count();
        let padding = pointers * 2 * size_of::<usize>().saturating_sub(width);
        let arena =
            (arena_used(&registry) + self.flash.indexes).saturating_sub(indexes_here + padding);
        if arena > self.capacities.arena as usize {
            self.problem(&format_args!(
                "the arena has {} bytes, and the start needs {arena}: raise `arena` in the storage",
                self.capacities.arena
            ));
        }
        if self.has_part("settings") {
            // The boot names no source for a value that the firmware gives, so neither does this.
            other_bad_settings(&mut registry, &|problem| {
                self.problem(&problem.to_string().trim_start_matches("host: "))
            });
        }
        Ok(Booted { registry, arena })
    }

    fn has_part(&self, name: &str) -> bool {
        self.flash.parts.names().any(|part| part == name)
    }

    /// What a boot does not show.
    fn judge_marks(&self) {
        let flash = self.flash;
        for (part, what) in flash
            .used_parts
            .iter()
            .filter(|(part, _)| !self.has_part(part))
        {
            self.problem(&format_args!(
                "a module uses {what}, which this firmware leaves out: add .{part}() to its Parts"
            ));
        }
        let is_setting = |key: &str| key.contains('.') || key.starts_with(':');
        for (key, _) in flash.settings.iter().filter(|(key, _)| is_setting(key)) {
            let part = if key.starts_with(':') {
                "objects"
            } else {
                "settings"
            };
            if !self.has_part(part) {
                self.problem(&format_args!(
                    "{key} is configured, but this firmware leaves {part} out: add .{part}() to its Parts"
                ));
            }
        }
        // A module that is refused for another cause takes no rows, and would show this only once that is mended.
        let notes = self.declared.notes.iter();
        let needed: usize = notes.map(|note| note.functions().count()).sum();
        let is_told = self
            .problems
            .borrow()
            .iter()
            .any(|problem| problem.contains("`functions`"));
        if needed > self.capacities.functions as usize && !is_told {
            self.problem(&format_args!(
                "the table has {} functions, and the modules have {needed}: raise `functions` in the storage",
                self.capacities.functions
            ));
        }
        if flash.configures && self.config.is_none() {
            self.warning(
                &"the keys that it gives to configure are not checked: give literals to modreg::configure! or MODREG_CONFIGURE",
            );
        }
        match flash.capacities.len() {
            0 => self.warning(
                &"it records no capacities, so they are not checked: give it a Storage, or use MODREG_STORAGE",
            ),
            1 => {}
            count => self.warning(&format_args!(
                "it makes registries of {count} sizes: all its modules are checked together, in the largest"
            )),
        }
    }
}

/// Gives whether every module of the firmware would start, as far as can be told without running it.
pub fn run(path: &Path, config: Option<&str>, dot: bool, json: bool) -> Result<bool> {
    let declared = Declared::read(path)?;
    let flash = declared.flash.as_ref().ok_or_else(|| {
        format!(
            "{}: not a firmware with a registry of this modreg: for a Linux image, give --root",
            path.display()
        )
    })?;
    let check = Check {
        declared: &declared,
        flash,
        capacities: declared.capacities.unwrap_or(UNLIMITED),
        config,
        problems: RefCell::default(),
        warnings: RefCell::default(),
    };
    let Booted { registry, arena } = check
        .boot(0)
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let counts = flash
        .settings
        .iter()
        .map(|(key, _)| check.values_of(key).count());
    for round in 1..counts.max().unwrap_or(0).min(MAX_ROUNDS) {
        check.boot(round)?;
    }
    check.judge_marks();
    let problems = check.problems.take();
    if dot {
        return report::draw(&registry, &problems);
    }
    emit(json, |doc| {
        doc.plain("ok", &problems.is_empty());
        doc.show("machine", &declared.machine);
        report::started(doc, &registry);
        doc.object("usage", |doc| {
            for usage in registry.usage().filter(|_| declared.capacities.is_some()) {
                let (used, capacity) = match usage.table {
                    "arena" => (arena, check.capacities.arena as usize),
                    _ => (usage.used, usage.capacity),
                };
                describe::usage(doc, usage.table, used, capacity);
            }
        });
        texts(doc, "warnings", check.warnings.borrow().iter());
        texts(doc, "problems", &problems);
    })?;
    Ok(problems.is_empty())
}
