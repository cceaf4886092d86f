//! Runs steps against the engine and the model, and compares the two after each.

use super::Random;
use super::plain::{File, Plain, Running, Step};
use super::source::{ALIVE, HOOKS_BEFORE_FAILURE, MODULES, MemorySource, is_next_hook_to_fail};
use crate::memory::arena::failures;
use crate::{Changes, ConfigWriter, Direction, Error, Parts, Registry, State, Storage, error};
use std::collections::BTreeSet;
use std::{format, string::ToString, vec::Vec};

/// What is made to fail during a step, after how many of its kind have succeeded.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Injected {
    None,
    Hook(usize),
    Allocation(usize),
    /// That allocation and every later one, as in an arena that is full or in crumbs.
    Exhaustion(usize),
}

const KINDS: [fn(usize) -> Injected; 3] =
    [Injected::Hook, Injected::Allocation, Injected::Exhaustion];

impl Injected {
    /// Runs `work` under it. Gives the result, and whether the failure was injected.
    fn during<T>(self, work: impl FnOnce() -> T) -> (T, bool) {
        let (hook, successes, planned) = match self {
            Self::None => (None, 0, 0),
            Self::Hook(count) => (Some(count), 0, 0),
            Self::Allocation(count) => (None, count, 1),
            Self::Exhaustion(count) => (None, count, usize::MAX),
        };
        HOOKS_BEFORE_FAILURE.set(hook);
        failures::plan(successes, planned);
        let result = work();
        let hook_failed = HOOKS_BEFORE_FAILURE.take().is_some() != hook.is_some();
        (result, failures::plan(0, 0) != planned || hook_failed)
    }
}

fn write(file: &File, writer: &mut ConfigWriter<'_>) -> Result<(), Error> {
    let mut set = |key: &str, value: &str| writer.set(key, value, "file", 1);
    for module in &file.extensions {
        set("extension", &format!("m{module}"))?;
    }
    for (module, value) in &file.settings {
        set(&format!("m{module}.x"), &value.to_string())?;
    }
    for (instance, (module, value)) in &file.instances {
        set(&format!(":i{instance}"), &format!("m{module}.c"))?;
        set(&format!("i{instance}.x"), &value.to_string())?;
    }
    Ok(())
}

fn perform(registry: &mut Registry<'_>, step: &Step) -> Result<(), Error> {
    match step {
        Step::Load(module) => registry.load(&format!("m{module}")),
        Step::Retry(module) => registry.retry(&format!("m{module}")),
        Step::Unload(module) => registry.unload(&format!("m{module}")),
        Step::Reload { module, .. } => registry.reload(&format!("m{module}")),
        Step::Set(module, value) => registry.set(&format!("m{module}.x"), &value.to_string()),
        Step::Reconfigure(file) => registry.reconfigure(|writer| write(file, writer)),
        Step::Apply {
            load,
            reload,
            unload,
        } => {
            let name = |module: &usize| ["m0", "m1", "m2", "m3", "m4"][*module];
            let load = Vec::from_iter(load.iter().map(name));
            let reload = Vec::from_iter(reload.iter().map(|(module, _)| name(module)));
            let unload = Vec::from_iter(unload.iter().map(name));
            apply(registry, &load, &reload, &unload)
        }
    }
}

/// The host's own step may fail as a hook does, and is undone exactly if the change fails after it.
fn apply(
    registry: &mut Registry<'_>,
    load: &[&str],
    reload: &[&str],
    unload: &[&str],
) -> Result<(), Error> {
    let mut directions = Vec::new();
    let mut between = |direction| {
        directions.push(direction);
        match direction == Direction::Forward && is_next_hook_to_fail() {
            true => Err(error!(Failed, "the host's step")),
            false => Ok(()),
        }
    };
    let changes = Changes::new().load(load).reload(reload).unload(unload);
    let result = registry.apply(&mut changes.between(&mut between));
    match result {
        Ok(()) => assert_eq!(directions, [Direction::Forward]),
        Err(_) => assert!(matches!(
            directions[..],
            [] | [Direction::Forward, Direction::Back]
        )),
    }
    result
}

fn number(name: &str) -> usize {
    name[1..2].parse().unwrap()
}

fn listed(registry: &Registry<'_>) -> BTreeSet<usize> {
    registry
        .modules()
        .map(|module| number(module.name()))
        .collect()
}

fn observe(registry: &Registry<'_>) -> Running {
    let setting = |name: &str| {
        registry
            .call(&format!("{name}.x"), &[], &mut [])
            .unwrap()
            .as_int()
            .unwrap()
    };
    let modules = registry
        .modules()
        .filter(|module| module.state() == State::Running);
    let instances = registry
        .instances()
        .filter(|instance| instance.state == State::Running);
    Running {
        modules: modules
            .map(|module| {
                (
                    number(module.name()),
                    (
                        module.note().version().parse().unwrap(),
                        setting(module.name()),
                    ),
                )
            })
            .collect(),
        instances: instances
            .map(|instance| {
                (
                    number(instance.name),
                    (number(instance.class), setting(instance.name)),
                )
            })
            .collect(),
    }
}

/// Takes one step in both. Gives whether the failure was injected, and whether the step completed.
fn take(
    registry: &mut Registry<'_>,
    plain: &mut Plain,
    source: &MemorySource,
    (step, injected): &(Step, Injected),
) -> (bool, bool) {
    match step {
        Step::Reload { module, version } => source.on_disk[*module].set(*version),
        Step::Apply { reload, .. } => reload
            .iter()
            .for_each(|&(module, version)| source.on_disk[module].set(version)),
        _ => {}
    }
    let (known, before) = (listed(registry), plain.running.clone());
    let (result, was_injected) = injected.during(|| perform(registry, step));
    let seen = observe(registry);
    // Whether a module that does not run takes a setting is the business of other tests.
    let is_idle_set = matches!(step, Step::Set(module, _) if !before.modules.contains_key(module));
    if !was_injected && !is_idle_set {
        assert_eq!(
            result.is_ok(),
            plain.allows(step, source, &known),
            "{result:?}"
        );
    }
    if let Step::Load(module) = *step
        && (result.is_ok() || !before.modules.contains_key(&module))
    {
        plain.ask_for(module);
    }
    if result.is_ok() {
        plain.complete(step, source);
        // What had failed before may be tried again afterwards, and that may fail again.
        let idle = known
            .iter()
            .filter(|module| !before.modules.contains_key(module));
        let revived =
            idle.flat_map(|module| source.requires[*module].iter().flatten().chain([module]));
        revived
            .filter(|module| seen.modules.contains_key(module))
            .for_each(|&module| plain.start(module, source));
        let failed_again = |module: &usize| {
            was_injected
                && known.contains(module)
                && !before.modules.contains_key(module)
                && !seen.modules.contains_key(module)
        };
        if matches!(step, Step::Reconfigure(_)) {
            plain
                .running
                .modules
                .retain(|module, _| !failed_again(module));
        }
        let is_promised = |instance: &usize| {
            before.instances.contains_key(instance) || seen.instances.contains_key(instance)
        };
        plain.running.instances = plain.due_instances();
        if was_injected || !matches!(step, Step::Reconfigure(_)) {
            plain
                .running
                .instances
                .retain(|instance, _| is_promised(instance));
        }
    }
    plain.keep_listed(&listed(registry));
    assert_eq!(seen, plain.running, "after {result:?}");
    for (&module, &(version, _)) in &seen.modules {
        let needs = &source.requires[module][version];
        assert!(
            needs.iter().all(|other| seen.modules.contains_key(other)),
            "m{module} lacks one of {needs:?}"
        );
    }
    assert_eq!(ALIVE.get(), 2 * seen.modules.len() + seen.instances.len());
    (was_injected, result.is_ok())
}

/// Takes all the steps from the start. Gives what `take` says of the last.
fn replay(source: &MemorySource, steps: &[(Step, Injected)]) -> (bool, bool) {
    source.on_disk.iter().for_each(|version| version.set(0));
    let mut storage = Storage::<8, 16, 32_768, 4>::new();
    let last = Registry::scope(&mut storage, &Parts::ALL, |registry| {
        let mut plain = Plain::default();
        registry.set_source(source);
        registry.start().unwrap();
        let last = steps
            .iter()
            .map(|step| take(registry, &mut plain, source, step))
            .reduce(|_, later| later);
        registry.reconfigure(|_| Ok(())).unwrap();
        for module in (0..MODULES)
            .rev()
            .filter(|module| listed(registry).contains(module))
            .collect::<Vec<_>>()
        {
            registry.unload(&format!("m{module}")).unwrap();
        }
        assert!(
            registry.usage().all(|usage| usage.used == 0),
            "{:?}",
            registry.usage().collect::<Vec<_>>()
        );
        last
    });
    assert_eq!((ALIVE.get(), source.tokens_held.get()), (0, 0));
    last.unwrap()
}

/// Prints the steps that led to a failed assertion.
struct PrintOnPanic<'a>(u64, &'a [(Step, Injected)]);

impl Drop for PrintOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::eprintln!("seed {}: {:?}", self.0, self.1);
        }
    }
}

#[test]
fn every_change_is_all_or_nothing_whichever_allocation_or_hook_fails() {
    let (mut rolled_back, mut completed) = (0, 0);
    // ARM runs under qemu, where a seed takes some seconds.
    let seeds = if cfg!(target_arch = "arm") { 8 } else { 60 };
    for seed in 0..seeds {
        let random = &mut Random(seed);
        let source = MemorySource::new(random);
        let mut steps = std::vec![(Step::Reconfigure(File::random(random)), Injected::None)];
        for _ in 0..random.below(8) {
            let injected = KINDS
                .get(random.below(2 * KINDS.len()))
                .map_or(Injected::None, |kind| kind(random.below(12)));
            steps.push((Step::random(random), injected));
        }
        let last = Step::random(random);
        for kind in KINDS {
            for count in 0.. {
                steps.push((last.clone(), kind(count)));
                let print_on_panic = PrintOnPanic(seed, &steps);
                let (was_injected, is_complete) = replay(&source, &steps);
                drop(print_on_panic);
                steps.pop();
                *if is_complete {
                    &mut completed
                } else {
                    &mut rolled_back
                } += 1;
                if !was_injected {
                    break;
                }
            }
        }
    }
    assert!(
        rolled_back > completed && completed > 0,
        "{rolled_back} and {completed}"
    );
}

#[test]
fn add_ons_whose_interface_changes_switch_together_and_not_alone() {
    let source = MemorySource::coupled();
    let mut storage = Storage::<8, 16, 32_768, 4>::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_source(&source);
        registry.load("m2").unwrap();
        source.on_disk.iter().for_each(|version| version.set(1));
        let versions = |registry: &Registry<'_>| {
            Vec::from_iter(observe(registry).modules.values().map(|module| module.0))
        };
        for names in [&["m0"][..], &["m1"], &["m2"], &["m0", "m1"]] {
            let refusal = apply(registry, &[], names, &[]).unwrap_err();
            assert_eq!(refusal.kind(), crate::ErrorKind::Dependency, "{refusal}");
            assert!(
                registry.modules().all(|module| module.starts() == 1),
                "{names:?}"
            );
        }
        apply(registry, &["m3"], &["m2", "m0", "m1"], &[]).unwrap();
        assert_eq!(versions(registry), [1; 4]);
    });
}
