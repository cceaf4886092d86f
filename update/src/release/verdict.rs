//! Judging whether a release may run, by its files and by how its modules fare.

use super::attempt::{Reason, reason};
use super::store::Store;
use crate::bundle::check_kept;
use core::fmt::Display;
use modreg::text::{cut, same};
use modreg::{Config, Registry, State, version};
use modreg_dynload::{Record, image, record_against};
use modreg_linux::config::journal::{self, Entry};
use modreg_linux::config::{installed, release_ini};
use modreg_linux::sys::Files;

/// Why a release must not run.
pub(super) struct Verdict {
    pub(super) why: Reason,
    /// It is reverted. Otherwise the cause may pass, and the next start judges it anew.
    pub(super) is_final: bool,
}

impl Verdict {
    /// Whatever goes wrong in a trial ends it.
    pub(super) fn of(entry: &Entry<'_>, why: &dyn Display) -> Self {
        Self {
            why: reason(why),
            is_final: entry.state != journal::State::Committed,
        }
    }

    fn quarantine(why: &dyn Display) -> Self {
        Self {
            why: reason(why),
            is_final: true,
        }
    }
}

/// The version of an add-on's file. One that declares none is lower than any.
pub(super) fn version_of(path: &str) -> image::Version {
    image::version_of(Files::default(), path).unwrap_or_default()
}

/// The version of the image's copy of an add-on, if that is above `own`.
pub(super) fn higher_in_image(
    config: Config<'_>,
    member: &str,
    own: &str,
) -> Option<image::Version> {
    let copy = image::copy_of(Files::default(), config, member)?;
    Some(version_of(copy.as_str())).filter(|it| version::compare(it, own).is_gt())
}

fn record(config: Config<'_>, store: &Store, entry: &Entry<'_>, member: &str) -> Record {
    let file = store.file(entry, member);
    file.map_or_else(
        |_| Record::default(),
        |file| record_against(config, member, file.as_str()),
    )
}

/// The strikes of all its add-ons.
pub(super) fn strikes_of(config: Config<'_>, store: &Store, entry: &Entry<'_>) -> u32 {
    let strikes = |member| u32::from(record(config, store, entry, member).strikes);
    entry.members().map(strikes).sum()
}

/// Whether the image, or another release that `may_run` picks, could run in this one's place.
pub(super) fn has_stand_in(
    config: Config<'_>,
    store: &Store,
    entry: &Entry<'_>,
    may_run: &dyn Fn(&Entry<'_>) -> bool,
) -> bool {
    // One that runs needs its key no longer.
    let is_trusted = |it: &Entry<'_>| {
        installed::chosen(config, it.name) == Some(it.number)
            || by_settings(config, store, it).is_none()
    };
    let stands_in = |it: Entry<'_>| {
        !it.is(entry) && it.shares_a_member_with(entry) && may_run(&it) && is_trusted(&it)
    };
    let is_in_image = |name| image::copy_of(Files::default(), config, name).is_some();
    store.journal.entries().any(stands_in) || entry.members().any(is_in_image)
}

/// Whether a newer image takes the release's place.
pub(super) fn by_image(config: Config<'_>, store: &Store, entry: &Entry<'_>) -> Option<Verdict> {
    entry.members().find_map(|member| {
        // A file that cannot be read is for the loader to report.
        let file = store.file(entry, member).ok()?;
        let own = image::version_of(Files::default(), file.as_str())?;
        let higher = higher_in_image(config, member, &own)?;
        let mut allowed = entry.over.split(' ').map(|pair| cut(pair, b'='));
        let why = format_args!("it yields to the image, which has {member} {higher}");
        (!allowed.any(|pair| pair == (member, higher.as_str()))).then(|| Verdict::of(entry, &why))
    })
}

/// Whether a bundle's `release.ini` is not as it was signed. Its add-ons are the loader's to check.
pub(super) fn by_settings(config: Config<'_>, store: &Store, entry: &Entry<'_>) -> Option<Verdict> {
    let folder = store.folder(entry).ok().filter(|_| entry.is_bundle)?;
    let checked = check_kept(Files::default(), config, folder.as_str(), release_ini::FILE);
    Some(Verdict::of(entry, &checked.err()?))
}

/// What can be told without running the release.
pub(super) fn by_files(config: Config<'_>, store: &Store, entry: &Entry<'_>) -> Option<Verdict> {
    (by_image(config, store, entry))
        .or_else(|| by_strikes(config, store, entry))
        .or_else(|| by_settings(config, store, entry))
}

fn by_strikes(config: Config<'_>, store: &Store, entry: &Entry<'_>) -> Option<Verdict> {
    let mut strikes = 0;
    let mut last_cause = None;
    for member in entry.members() {
        let record = record(config, store, entry, member);
        if record.is_quarantined {
            let why = format_args!("{member} is quarantined, because {}", record.cause);
            return Some(Verdict::quarantine(&why));
        }
        strikes += u32::from(record.strikes);
        last_cause = Some(record.cause)
            .filter(|it| !it.is_empty())
            .or(last_cause);
    }
    let has_died = entry.state == journal::State::Trial && strikes > entry.strikes;
    last_cause
        .filter(|_| has_died)
        .map(|cause| Verdict::of(entry, &cause))
}

/// What the modules of a release that is in force show. One that has merely failed counts only in a
/// trial, or `at_start`: later on it may be the owner who has restarted it.
pub(super) fn by_modules(
    registry: &Registry<'_>,
    store: &Store,
    entry: &Entry<'_>,
    at_start: bool,
) -> Option<Verdict> {
    let config = registry.config();
    let is_strict = at_start || entry.state == journal::State::Trial;
    let failure = |why: &str| is_strict.then(|| Verdict::of(entry, &why));
    let judge = |member: &str| {
        let Ok(module) = registry.module(member) else {
            let mut refusals = registry.refusals().filter(|_| at_start);
            return failure(refusals.find(|it| same(it.name, member))?.reason);
        };
        let has_fallen_back = !module.fallback().is_empty();
        if module.state() == State::Quarantined || has_fallen_back {
            let record = record(config, store, entry, member);
            let why = match has_fallen_back {
                true => module.fallback(),
                false => module.reason(),
            };
            return match () {
                () if record.is_held && !record.is_quarantined => None,
                () if record.is_quarantined || !has_fallen_back => Some(Verdict::quarantine(&why)),
                () => Some(Verdict::of(entry, &why)),
            };
        }
        (module.state() == State::Failed).then(|| failure(module.reason()))?
    };
    // One that was skipped for a member tells less than that member does.
    let skipped = |member: &str| {
        let module = registry.module(member).ok()?;
        let is_left_out = registry
            .modules()
            .any(|other| other.state() == State::Quarantined && entry.has_member(other.name()));
        (module.state() == State::Skipped && !is_left_out).then(|| failure(module.reason()))?
    };
    let failed_instance = || {
        let mut failed = registry.instances().filter(|it| it.state == State::Failed);
        let own = failed.find(|instance| {
            config.entries().any(|line| {
                line.key.strip_prefix(':') == Some(instance.name)
                    && installed::is_of(store.dir(), entry.name, &line)
            })
        });
        failure(own.filter(|_| entry.state == journal::State::Trial)?.reason)
    };
    (entry.members().find_map(judge))
        .or_else(|| entry.members().find_map(skipped))
        .or_else(failed_instance)
}
