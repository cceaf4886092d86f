//! The plain model: what runs, and what each operation that completes makes of that.

use super::Random;
use super::source::{MODULES, MemorySource, VERSIONS};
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
    Reload {
        module: usize,
        version: usize,
    },
    Set(usize, i64),
    Reconfigure(File),
    /// Each module is in at most one of the lists. A reload comes with the version for its file.
    Apply {
        load: Vec<usize>,
        reload: Vec<(usize, usize)>,
        unload: Vec<usize>,
    },
}

impl Step {
    pub(super) fn random(random: &mut Random) -> Self {
        let module = random.below(MODULES);
        match random.below(13) {
            0 | 1 => Self::Load(module),
            2 => Self::Retry(module),
            3 => Self::Unload(module),
            4 | 5 => Self::Reload {
                module,
                version: random.below(VERSIONS),
            },
            6 => Self::Set(module, random.below(100) as i64),
            7..=9 => Self::Reconfigure(File::random(random)),
            _ => Self::random_set(random),
        }
    }

    fn random_set(random: &mut Random) -> Self {
        let [mut load, mut unload] = [Vec::new(), Vec::new()];
        let mut reload = Vec::new();
        for module in 0..MODULES {
            match random.below(7) {
                0 => load.push(module),
                1 | 2 => reload.push((module, random.below(VERSIONS))),
                3 => unload.push(module),
                _ => {}
            }
        }
        Self::Apply {
            load,
            reload,
            unload,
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
    pub(super) fn allows(
        &self,
        step: &Step,
        source: &MemorySource,
        listed: &BTreeSet<usize>,
    ) -> bool {
        match *step {
            Step::Reconfigure(_) => true,
            Step::Apply {
                ref load,
                ref reload,
                ref unload,
            } => {
                let mut after = self.clone();
                after.complete(step, source);
                load.iter()
                    .all(|&module| self.allows(&Step::Load(module), source, listed))
                    && reload.iter().all(|(module, _)| listed.contains(module))
                    && unload.iter().all(|module| {
                        listed.contains(module) && !after.running.modules.contains_key(module)
                    })
            }
            // Another version of a running module is a matter for a reload.
            Step::Load(module) => self
                .running
                .modules
                .get(&module)
                .is_none_or(|running| running.0 == source.on_disk[module].get()),
            Step::Retry(module) | Step::Reload { module, .. } => listed.contains(&module),
            Step::Set(module, _) => self.running.modules.contains_key(&module),
            Step::Unload(module) => {
                let is_user = |(&user, &(version, _)): (&usize, &(usize, i64))| {
                    source.requires[user][version].contains(&module)
                };
                listed.contains(&module) && !self.running.modules.iter().any(is_user)
            }
        }
    }

    /// Starts a module from its file, with all that it requires.
    pub(super) fn start(&mut self, module: usize, source: &MemorySource) {
        let fresh = (source.on_disk[module].get(), self.configured(module));
        let (version, _) = *self.running.modules.entry(module).or_insert(fresh);
        source.requires[module][version]
            .iter()
            .for_each(|&other| self.start(other, source));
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

    pub(super) fn complete(&mut self, step: &Step, source: &MemorySource) {
        match *step {
            Step::Load(module) | Step::Retry(module) => self.start(module, source),
            Step::Unload(module) => _ = self.running.modules.remove(&module),
            Step::Reload { module, .. } => {
                self.running.modules.remove(&module);
                self.start(module, source);
            }
            Step::Set(module, value) => {
                self.file.settings.insert(module, value);
                self.running
                    .modules
                    .entry(module)
                    .and_modify(|running| running.1 = value);
            }
            Step::Apply {
                ref load,
                ref reload,
                ref unload,
            } => {
                self.manual.extend(load);
                let mut wanted = load.clone();
                wanted.extend(reload.iter().map(|(module, _)| module));
                for module in wanted[load.len()..].iter().chain(unload) {
                    self.running.modules.remove(module);
                }
                wanted.extend(self.running.modules.keys());
                wanted
                    .into_iter()
                    .for_each(|module| self.start(module, source));
            }
            Step::Reconfigure(ref file) => self.reconfigure(file, source),
        }
    }

    fn reconfigure(&mut self, file: &File, source: &MemorySource) {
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
                .map_or(source.on_disk[module].get(), |old| old.0);
            self.running
                .modules
                .insert(module, (version, self.configured(module)));
            kept.extend(&source.requires[module][version]);
        }
    }

    /// The instances that run once the modules do.
    pub(super) fn due_instances(&self) -> BTreeMap<usize, (usize, i64)> {
        let mut due = self.file.instances.clone();
        due.retain(|_, instance| self.running.modules.contains_key(&instance.0));
        due
    }
}
