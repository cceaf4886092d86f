//! Starting an isolated add-on or its instances again, after a start that its environment has failed.
//!
//! A module that has failed has no proxy and no timer, so the host's loop drives this, and the
//! process keeps the list.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;
use modreg::keys::AddonName;
use modreg::text::{MAX_NAME, cut, hash, same};
use modreg::{Registry, State};
use modreg_dynload::isolation::Section;
use modreg_dynload::keys::isolate::{CONNECT, READ, WRITE};
use modreg_linux::sys::{Path, clock};

/// How often an absent path is looked for, in milliseconds.
pub(crate) const LOOK_AGAIN: u32 = 500;
/// A failure that no path explains is tried again after 1, 2, 4... looks, and at most so many.
const MAX_LOOKS: u32 = 128;

/// An add-on whose start, or that of an instance, has failed through no fault of its own.
struct Waiting {
    /// The hash of its name, or zero in a free row.
    name: AtomicU32,
    absent_paths: AtomicU32,
    looks: AtomicU32,
}

static WAITING: [Waiting; 32] = [const {
    Waiting {
        name: AtomicU32::new(0),
        absent_paths: AtomicU32::new(0),
        looks: AtomicU32::new(0),
    }
}; _];
/// In milliseconds that wrap.
static LOOKED_AT: AtomicU32 = AtomicU32::new(0);

type Name = heapless::String<MAX_NAME>;

fn key(module: &str) -> u32 {
    hash(module).max(1)
}

/// How many of the paths that the section grants do not exist.
pub(crate) fn absent_paths(section: Section<'_>) -> u32 {
    let paths = [&READ, &WRITE, &CONNECT]
        .into_iter()
        .flat_map(|key| section.values(key));
    let is_absent = |path: &&str| Path::new(path).is_ok_and(|path| path.status().is_err());
    paths.filter(is_absent).count() as u32
}

/// Notes a start that failed. It is tried again if a granted path is absent, or if `is_blameless`.
pub(crate) fn note_failure(section: Section<'_>, module: &str, is_blameless: bool) {
    let absent = absent_paths(section);
    let find = |name| WAITING.iter().find(|row| row.name.load(Relaxed) == name);
    if let Some(row) = find(key(module)).or_else(|| find(0)) {
        let is_due = is_blameless || absent > 0;
        row.name
            .store(if is_due { key(module) } else { 0 }, Relaxed);
        row.absent_paths.store(absent, Relaxed);
    }
}

/// What `Registry::retry` takes for an add-on whose file was refused or whose module has failed, or
/// else for those of its instances that have.
fn failed<'a>(registry: &'a Registry<'_>, module: &'a str) -> impl Iterator<Item = &'a str> {
    let state = registry.module(module).map(|module| module.state()).ok();
    let refusals = registry
        .refusals()
        .filter(move |refusal| same(refusal.name, module));
    let instances = registry.instances().filter(move |instance| {
        let is_own = same(cut(instance.class, b'.').0, module);
        is_own && instance.state == State::Failed && state == Some(State::Running)
    });
    let own = (state == Some(State::Failed)).then_some(module);
    let requests = refusals.map(|refusal| refusal.request);
    requests
        .chain(own)
        .chain(instances.map(|instance| instance.name))
}

impl Waiting {
    fn look(&self, registry: &mut Registry<'_>) {
        let modules = registry
            .modules()
            .map(|module| (module.name(), module.path().unwrap_or("")));
        let refused = registry
            .refusals()
            .map(|refusal| (refusal.name, refusal.request));
        let found = modules
            .chain(refused)
            .find(|(name, _)| key(name) == self.name.load(Relaxed));
        let Some((module, path)) =
            found.filter(|(name, _)| failed(registry, name).next().is_some())
        else {
            self.looks.store(0, Relaxed);
            return self.name.store(0, Relaxed);
        };
        let section = Section {
            config: registry.config(),
            addon: AddonName { module, path },
        };
        let looks = self.looks.fetch_add(1, Relaxed) + 1;
        let is_due = match self.absent_paths.load(Relaxed) {
            0 => looks.is_power_of_two() || looks.is_multiple_of(MAX_LOOKS),
            was_absent => absent_paths(section) < was_absent,
        };
        if !is_due {
            return;
        }
        let own_name = Name::try_from(module).unwrap_or_default();
        // Last first, so that one which starts does not move those that are still to come.
        for index in (0..failed(registry, module).count()).rev() {
            let name = failed(registry, &own_name)
                .nth(index)
                .and_then(|name| Path::new(name).ok());
            // A further failure is noted anew, and `list` gives its reason.
            let _ = name.map(|name| registry.retry(name.as_str()));
        }
    }
}

fn waiting() -> impl Iterator<Item = &'static Waiting> {
    WAITING.iter().filter(|row| row.name.load(Relaxed) != 0)
}

fn now() -> u32 {
    (clock::monotonic() / 1000) as u32
}

/// How long the loop may sleep before [`retry_failed`] has work. `None` means for ever.
pub fn retry_timeout() -> Option<Duration> {
    waiting().next()?;
    let passed = now().wrapping_sub(LOOKED_AT.load(Relaxed));
    Some(Duration::from_millis(
        LOOK_AGAIN.saturating_sub(passed).into(),
    ))
}

/// Starts the isolated add-ons and instances that failed to start for want of a granted path, a
/// runner or a descriptor, once that may be back. Call it in each turn of the loop.
pub fn retry_failed(registry: &mut Registry<'_>) {
    if retry_timeout() != Some(Duration::ZERO) {
        return;
    } else if !registry.in_request() && !registry.is_winding_down() {
        waiting().for_each(|row| row.look(registry));
    }
    LOOKED_AT.store(now(), Relaxed);
}
