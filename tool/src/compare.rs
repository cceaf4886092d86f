//! `modreg inspect --against`: what a new version would break.

use crate::bundle::opened::{Opened, is_bundle};
use crate::inspect::Declared;
use crate::output::{Result, emit, texts};
use modreg::text::pieces;
use modreg::{Note, Relation, Setting, SettingType, Signature, version};
use modreg_update::bundle::Summary;
use std::path::Path;

type Functions<'a> = Vec<(Signature<'a>, &'a str)>;
type Settings<'a> = Vec<(Setting<'a>, &'a str)>;

fn still_accepts(old: SettingType<'_>, new: SettingType<'_>) -> bool {
    match (old, new) {
        (SettingType::Int(low, high), SettingType::Int(min, max)) => min <= low && high <= max,
        (SettingType::Choice(was), SettingType::Choice(is)) => pieces(was, b',')
            .all(|word| pieces(is, b',').any(|kept| kept.eq_ignore_ascii_case(word))),
        _ => old == new,
    }
}

fn members(
    owner: &str,
    old: (Functions<'_>, Settings<'_>),
    new: (Functions<'_>, Settings<'_>),
    breaks: &mut Vec<String>,
) {
    for (was, _) in &old.0 {
        match new.0.iter().find(|(is, _)| is.name() == was.name()) {
            None => breaks.push(format!("{owner}.{} is gone", was.name())),
            Some((is, _)) if !is.serves_callers_of(was) => {
                breaks.push(format!("{owner}.{was} is now {is}"))
            }
            Some((is, _)) if is.is_deferred() && !was.is_deferred() => breaks.push(format!(
                "{owner}.{} is now deferred, so it can be neither bound, nor overridden, nor called plainly from a callback",
                was.name()
            )),
            Some(_) => {}
        }
    }
    for (was, _) in &old.1 {
        let name = format!("the setting {owner}.{}", was.name);
        let Some((is, _)) = new.1.iter().find(|(is, _)| is.name == was.name) else {
            breaks.push(format!("{name} is gone"));
            continue;
        };
        breaks.extend(
            (!still_accepts(was.kind, is.kind))
                .then(|| format!("{name} took {}, and now takes {}", was.kind, is.kind)),
        );
        breaks.extend(
            (was.runtime && !is.runtime)
                .then(|| format!("{name} can no longer change at run time")),
        );
    }
}

fn module(old: Note<'_>, new: Note<'_>, breaks: &mut Vec<String>) {
    let name = old.name();
    let lower = version::compare(new.version(), old.version()).is_lt();
    breaks.extend(lower.then(|| {
        format!(
            "{name} goes back from version {} to {}",
            old.version(),
            new.version()
        )
    }));
    breaks.extend((new.data_version() < old.data_version()).then(|| {
        format!(
            "{name} goes back from data version {} to {}, and so to the files that it had then",
            old.data_version(),
            new.data_version()
        )
    }));
    breaks.extend(
        (old.threads() && !new.threads()).then(|| format!("{name} no longer allows threads")),
    );
    breaks.extend(
        (new.defers() && !old.defers())
            .then(|| format!("{name} now needs a host with deferred calls")),
    );
    for need in new
        .dependencies()
        .filter(|need| !old.dependencies().any(|had| had == *need))
    {
        let had = old
            .dependencies()
            .any(|had| (had.name, had.relation) == (need.name, need.relation));
        let loosened = match need.relation {
            Relation::Requires => had && need.range.is_empty(),
            Relation::Optional => need.range.is_empty(),
            _ => old
                .dependencies()
                .any(|had| (had.name, had.relation, had.range) == (need.name, need.relation, "")),
        };
        let relation = modreg_service::describe::relation(need.relation);
        breaks.extend((!loosened).then(|| {
            format!(
                "{name} now declares: {relation} {} {}",
                need.name, need.range
            )
            .trim_end()
            .to_owned()
        }));
    }
    members(
        name,
        (old.functions().collect(), old.settings().collect()),
        (new.functions().collect(), new.settings().collect()),
        breaks,
    );
    for was in old.classes() {
        let owner = format!("{name}.{}", was.name());
        let Some(is) = new
            .classes()
            .find(|is| (is.name(), is.is_resource()) == (was.name(), was.is_resource()))
        else {
            breaks.push(format!("{owner} is gone"));
            continue;
        };
        breaks.extend(
            (!was.kind().is_empty() && was.kind() != is.kind())
                .then(|| format!("{owner} is no longer of the kind {}", was.kind())),
        );
        members(
            &owner,
            (was.methods().collect(), was.settings().collect()),
            (is.methods().collect(), is.settings().collect()),
            breaks,
        );
    }
}

/// The notes in a file. For a bundle also the name and the version of its release.
fn read(path: &Path) -> Result<(Vec<Note<'static>>, Option<Summary>)> {
    match is_bundle(path) {
        true => Opened::open(path).map(|bundle| (bundle.release.addons, Some(bundle.summary))),
        false => Declared::read(path).map(|file| (file.notes, None)),
    }
}

fn release(old: &Summary, new: &Summary, breaks: &mut Vec<String>) {
    let Summary { name, version, .. } = old;
    if *name != new.name {
        breaks.push(format!("the release {name} is now named {}", new.name));
    } else if version::compare(&new.version, version).is_lt() {
        let lower = &new.version;
        breaks.push(format!(
            "the release {name} goes back from version {version} to {lower}"
        ));
    }
    if let Err(error) = new.machine.fits(&old.machine) {
        breaks.push(format!("the release is {error}"));
    }
}

/// Gives whether nothing breaks.
pub fn run(old_path: &Path, new_path: &Path, json: bool) -> Result<bool> {
    let (old, old_release) = read(old_path)?;
    let (new, new_release) = read(new_path)?;
    let mut breaks = Vec::new();
    if old.is_empty() {
        return Err(format!("{}: has no modreg note to compare", old_path.display()).into());
    }
    if let Some((old, new)) = old_release.zip(new_release) {
        release(&old, &new, &mut breaks);
    }
    for was in old {
        match new.iter().copied().find(|is| is.name() == was.name()) {
            Some(is) => module(was, is, &mut breaks),
            None => breaks.push(format!("the module {} is gone", was.name())),
        }
    }
    emit(json, |doc| {
        doc.plain("ok", &breaks.is_empty());
        texts(doc, "breaks", &breaks);
    })?;
    Ok(breaks.is_empty())
}
