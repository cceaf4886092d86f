//! Whether a release's add-ons, settings and probes fit together, as far as that shows without an image.

use super::release::{Assignment, Release};
use crate::output::Result;
use modreg::text::{Hint, cut};
use modreg::{ClassInfo, Note, Relation, Setting, version};
use modreg_dynload::{RESERVED_NAMES, deps};
use modreg_linux::config::ini::each_line;
use modreg_linux::sys::Files;
use modreg_service::words;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The modules that are built into the stock board.
const STOCK: [&str; 6] = ["codec", "crc", "led", "log", "sys", "thermal"];

/// What the checks of a release have found.
pub struct Findings<'a> {
    /// The modules and libraries that the packer says the image has.
    pub promised: &'a [String],
    /// The modules and libraries that the image must have.
    pub from_image: BTreeSet<String>,
    pub problems: Vec<String>,
}

impl Findings<'_> {
    pub fn is_promised(&self, name: &str) -> bool {
        self.promised.iter().any(|given| given == name)
    }
}

/// The names in the add-on's `.deps` file.
fn deps_of(dir: &Path, addon: &str) -> Result<Vec<String>> {
    let name = format!("{addon}.deps");
    let mut names = Vec::new();
    if let Some(file) = Files::default().find(&dir.join(&name).to_string_lossy())? {
        each_line(&file, &name, &mut |line, _| {
            let name =
                deps::parse_line(line).map_err(|cause| modreg::error!(Invalid, "{cause}"))?;
            names.extend((!name.is_empty()).then(|| name.to_lowercase()));
            Ok(())
        })?;
    }
    Ok(names)
}

fn dependencies(release: &Release, dir: &Path, findings: &mut Findings<'_>) -> Result {
    let mut required = BTreeMap::<&str, Vec<&str>>::new();
    for user in &release.addons {
        let user_name = user.name();
        if RESERVED_NAMES.contains(&user_name) {
            (findings.problems).push(format!("{user_name}.so: that name is reserved"));
        }
        let listed = deps_of(dir, user_name)?;
        let declared = user
            .dependencies()
            .map(|it| (it.relation, it.name, it.range));
        let listed = listed
            .iter()
            .map(|name| (Relation::Requires, &name[..], ""));
        for (relation, name, range) in declared.chain(listed) {
            let is_required = relation == Relation::Requires;
            let Some(other) = release.addon(name) else {
                if is_required && (STOCK.contains(&name) || findings.is_promised(name)) {
                    findings.from_image.insert(name.into());
                } else if is_required {
                    findings.problems.push(format!(
                        "{user_name} requires {name}, which is not in the release: add {name}.so, or give --from-image {name}"
                    ));
                }
                continue;
            };
            let has = other.version();
            let is_meant = range.is_empty() || version::matches(range, has) == Some(true);
            findings.problems.extend(match (relation, is_meant) {
                (Relation::Conflicts, true) => {
                    Some(format!("{user_name} conflicts with {name} {has}"))
                }
                (Relation::Conflicts, false) | (_, true) => None,
                (_, false) => Some(format!(
                    "{user_name} needs {name} {}, but the release has {has}",
                    range.trim()
                )),
            });
            if is_required {
                required.entry(user_name).or_default().push(other.name());
            }
        }
    }
    // What is left once all that can start has started waits for itself.
    while let Some(free) = required.iter().find_map(|(&name, needs)| {
        let is_needed = required.values().any(|needs| needs.contains(&name));
        (!is_needed || needs.iter().all(|need| !required.contains_key(need))).then_some(name)
    }) {
        required.remove(free);
    }
    if !required.is_empty() {
        let names: Vec<_> = required.into_keys().collect();
        (findings.problems).push(format!("a cycle of dependencies: {}", names.join(", ")));
    }
    Ok(())
}

/// The class that `MODULE.CLASS` names.
fn class(release: &Release, path: &str) -> Option<ClassInfo<'static>> {
    let (module, name) = cut(path, b'.');
    let mut classes = release.addon(module)?.classes();
    classes.find(|class| class.name().eq_ignore_ascii_case(name))
}

/// The class of an instance that `release.ini` declares.
fn class_of(release: &Release, instance: &str) -> Option<ClassInfo<'static>> {
    let declares = |line: &&Assignment| {
        (line.key.strip_prefix(':')).is_some_and(|name| name.eq_ignore_ascii_case(instance))
    };
    class(release, &release.assignments.iter().rfind(declares)?.value)
}

fn check_assignment(release: &Release, Assignment { key, value, .. }: &Assignment) -> Result {
    if let Some(instance) = key.strip_prefix(':') {
        return match (class(release, value), release.addon(instance)) {
            (None, _) => Err(format!("there is no class {value}").into()),
            (_, Some(_)) => Err(format!("{instance} is the name of an add-on").into()),
            _ => Ok(()),
        };
    }
    let (owner, name) = cut(key, b'.');
    let settings: Vec<(Setting<'_>, _)> = match (release.addon(owner), class_of(release, owner)) {
        (Some(note), _) => note.settings().collect(),
        (_, Some(class)) => class.settings().collect(),
        // Its declaration is the problem.
        _ => return Ok(()),
    };
    let mut settings = settings.iter().map(|(setting, _)| setting);
    let hint = Hint::new(name, &mut settings.clone().map(|setting| setting.name));
    let setting = settings.find(|setting| setting.name.eq_ignore_ascii_case(name));
    let kind = setting
        .ok_or(format!("{owner} has no setting {name}{hint}"))?
        .kind;
    let double = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    match kind.read(value, double) {
        Some(_) => Ok(()),
        None => Err(format!("{key}: expected {kind}").into()),
    }
}

fn check_probe(release: &Release, call: &str) -> Result {
    let function = call.split_whitespace().next().unwrap_or(call);
    let (owner, name) = cut(function, b'.');
    let functions = |note: Note<'static>| note.functions().collect::<Vec<_>>();
    let known = (release.addon(owner).map(functions))
        .or_else(|| Some(class_of(release, owner)?.methods().collect()))
        .ok_or(format!(
            "the probe {function} calls neither an add-on of this release nor one of its instances"
        ))?;
    let mut signatures = known.iter().map(|(signature, _)| signature);
    let hint = Hint::new(name, &mut signatures.clone().map(|it| it.name()));
    let signature = signatures.find(|it| it.name().eq_ignore_ascii_case(name));
    let signature = signature.ok_or(format!("{owner} has no function {name}{hint}"))?;
    let given = words::split(&mut call.as_bytes().to_vec())?.len() - 1;
    let required = signature.params().filter(|param| !param.optional).count();
    match (required..=signature.params().count()).contains(&given) {
        true => Ok(()),
        false => Err(format!("the probe gives {given} arguments to {owner}.{signature}").into()),
    }
}

pub fn check(release: &Release, dir: &Path, findings: &mut Findings<'_>) -> Result {
    dependencies(release, dir, findings)?;
    let assignments = release.assignments.iter();
    let assignments = assignments.map(|it| (it.line, check_assignment(release, it)));
    let probes = release.probes.iter();
    let probes = probes.map(|(call, line)| (*line, check_probe(release, call)));
    for (line, checked) in probes.chain(assignments) {
        let problem = checked.err().map(|it| format!("release.ini:{line}: {it}"));
        findings.problems.extend(problem);
    }
    Ok(())
}
