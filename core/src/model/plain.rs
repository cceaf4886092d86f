//! The plain model: what runs, and what each operation that completes makes of that.

use super::Random;
use super::shelf::{MODULES, Shelf, VERSIONS};
use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

const INSTANCES: usize = 3;

/// A configuration file.
#[derive(Clone, Debug, Default)]
pub(super) struct File {
    pub(super) extensions: Vec<usize>,
    /// By module.
    pub(super) settings: BTreeMap<usize, i64>,
    /// By instance: its module and its setting.
    pub(super) instances: BTreeMap<usize, (usize, i64)>,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Load(usize),
    Retry(usize),
    Unload(usize),
    Reload { module: usize, version: usize },
    Set(usize, i64),
    Reconfigure(File),
}

impl Step {
    pub(super) fn random(random: &mut Random) -> Self {
        let module = random.below(MODULES);
        match random.below(10) {
            0 | 1 => Self::Load(module),
            2 => Self::Retry(module),
            3 => Self::Unload(module),
            4 | 5 => Self::Reload {
                module,
                version: random.below(VERSIONS),
            },
            6 => Self::Set(module, random.below(100) as i64),
            _ => Self::Reconfigure(File::random(random)),
        }
    }
}

impl File {
    pub(super) fn random(random: &mut Random) -> Self {
        let mut file = Self::default();
        for module in 0..MODULES {
            file.extensions
                .extend((random.below(2) == 0).then_some(module));
            file.settings
                .extend((random.below(2) == 0).then(|| (module, random.below(3) as i64)));
        }
        for instance in 0..INSTANCES {
            let declared = (random.below(MODULES), random.below(2) as i64);
            file.instances
                .extend((random.below(2) == 0).then_some((instance, declared)));
        }
        file
    }
}

/// What runs, as calls see it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Running {
    /// By module: its version and its setting.
    pub(super) modules: BTreeMap<usize, (usize, i64)>,
    /// By instance: its module and its setting.
    pub(super) instances: BTreeMap<usize, (usize, i64)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Plain {
    pub(super) running: Running,
    /// The file, and what was set on top of it.
    file: File,
    /// Those that the host asked for by name. They outlast a change of the file.
    manual: BTreeSet<usize>,
}

impl Plain {
    /// Whether a step completes when nothing is made to fail, given which modules are listed.
    pub(super) fn allows(&self, step: &Step, shelf: &Shelf, listed: &BTreeSet<usize>) -> bool {
        match *step {
            Step::Reconfigure(_) => true,
            // Another version of a running module is a matter for a reload.
            Step::Load(module) => self
                .running
                .modules
                .get(&module)
                .is_none_or(|running| running.0 == shelf.on_disk[module].get()),
            Step::Retry(module) | Step::Reload { module, .. } => listed.contains(&module),
            Step::Set(module, _) => self.running.modules.contains_key(&module),
            Step::Unload(module) => {
                let is_user = |(&user, &(version, _)): (&usize, &(usize, i64))| {
                    shelf.requires[user][version].contains(&module)
                };
                listed.contains(&module) && !self.running.modules.iter().any(is_user)
            }
        }
    }

    /// Starts a module from its file, with all that it requires.
    pub(super) fn start(&mut self, module: usize, shelf: &Shelf) {
        let fresh = (shelf.on_disk[module].get(), self.configured(module));
        let (version, _) = *self.running.modules.entry(module).or_insert(fresh);
        shelf.requires[module][version]
            .iter()
            .for_each(|&other| self.start(other, shelf));
    }

    fn configured(&self, module: usize) -> i64 {
        self.file.settings.get(&module).copied().unwrap_or(0)
    }

    pub(super) fn ask_for(&mut self, module: usize) {
        self.manual.insert(module);
    }

    /// Forgets the wishes for modules that have left the table.
    pub(super) fn keep_listed(&mut self, listed: &BTreeSet<usize>) {
        self.manual.retain(|module| listed.contains(module));
    }

    pub(super) fn complete(&mut self, step: &Step, shelf: &Shelf) {
        match *step {
            Step::Load(module) | Step::Retry(module) => self.start(module, shelf),
            Step::Unload(module) => _ = self.running.modules.remove(&module),
            Step::Reload { module, .. } => {
                self.running.modules.remove(&module);
                self.start(module, shelf);
            }
            Step::Set(module, value) => {
                self.file.settings.insert(module, value);
                self.running
                    .modules
                    .entry(module)
                    .and_modify(|running| running.1 = value);
            }
            Step::Reconfigure(ref file) => self.reconfigure(file, shelf),
        }
    }

    fn reconfigure(&mut self, file: &File, shelf: &Shelf) {
        self.file = file.clone();
        let mut kept: Vec<usize> = file.extensions.clone();
        kept.extend(file.instances.values().map(|instance| instance.0));
        kept.extend(
            self.manual
                .iter()
                .filter(|module| self.running.modules.contains_key(module)),
        );
        let before = core::mem::take(&mut self.running.modules);
        while let Some(module) = kept.pop() {
            let version = before
                .get(&module)
                .map_or(shelf.on_disk[module].get(), |old| old.0);
            self.running
                .modules
                .insert(module, (version, self.configured(module)));
            kept.extend(&shelf.requires[module][version]);
        }
    }

    /// The instances that run once the modules do.
    pub(super) fn due_instances(&self) -> BTreeMap<usize, (usize, i64)> {
        let mut due = self.file.instances.clone();
        due.retain(|_, instance| self.running.modules.contains_key(&instance.0));
        due
    }
}
