//! The commands `log` and `log_level`.

use crate::doc::Doc;
use crate::environment::Environment;
use modreg::text::same;
use modreg::{Error, Level, Registry, error};
use modreg_linux::Timekeeper;
use modreg_linux::log::levels;
use modreg_linux::log::recent::Line;

/// The name under which the registry and the service log.
pub(crate) const OWN_NAME: &str = "modreg";

pub(crate) const LEVELS: [(&str, Option<Level>); 5] = [
    ("error", Some(Level::Error)),
    ("warning", Some(Level::Warning)),
    ("info", Some(Level::Info)),
    ("debug", Some(Level::Debug)),
    ("default", None),
];

fn timekeeper<'e>(environment: &Environment<'e>) -> Result<&'e Timekeeper, Error> {
    environment.timekeeper.ok_or_else(|| {
        error!(
            Unsupported,
            "this host keeps no lines or levels: give its registry and its service a Timekeeper"
        )
    })
}

/// Whether the module logged the line, or the registry did and began it with that name.
fn is_about(line: &Line<'_>, name: &str) -> bool {
    let mut words = line.message.split([' ', '.', ':']);
    same(line.source, name) || line.source == OWN_NAME && same(words.next().unwrap_or(""), name)
}

fn show_line(doc: &mut Doc<'_>, line: &Line<'_>) {
    let Line {
        time,
        level,
        source,
        message,
    } = *line;
    if !doc.json {
        let seconds = time / 1_000_000;
        let micros = time % 1_000_000;
        return doc.print(format_args!(
            "[{seconds:5}.{micros:06}] {level}: {source}: {message}\n"
        ));
    }
    doc.object("", |doc| {
        doc.plain("uptime_us", &time);
        doc.show("level", &level);
        doc.text("module", source);
        doc.text("message", message);
    });
}

pub(crate) fn show(
    doc: &mut Doc<'_>,
    registry: &Registry<'_>,
    environment: &Environment<'_>,
    name: Option<&str>,
) -> Result<(), Error> {
    let recent = timekeeper(environment)?.recent();
    let mut has_any = false;
    doc.list(doc.result_key(), |doc| {
        recent.each(&mut |line| {
            if name.is_none_or(|name| is_about(&line, name)) {
                has_any = true;
                show_line(doc, &line);
            }
        })
    });
    // A module that has gone may have left lines.
    match name.filter(|&name| !has_any && !same(name, OWN_NAME)) {
        Some(name) => module_of(registry, name).map(drop),
        None => Ok(()),
    }
}

fn module_of<'r>(registry: &'r Registry<'_>, name: &str) -> Result<&'r str, Error> {
    let instance = registry.instances().find(|it| same(it.name, name));
    match (registry.module(name), instance) {
        (Err(_), Some(instance)) => Err(error!(
            NotFound,
            "{name} is an instance of {}, and logs under its module's name", instance.class
        )),
        (found, _) => found.map(|module| module.name()),
    }
}

pub(crate) fn set_level(
    registry: &Registry<'_>,
    environment: &Environment<'_>,
    name: &str,
    level: &str,
) -> Result<(), Error> {
    timekeeper(environment)?;
    let Some(&(_, level)) = LEVELS.iter().find(|known| same(known.0, level)) else {
        return Err(error!(
            Arguments,
            "a level is error, warning, info, debug or default"
        ));
    };
    if !same(name, OWN_NAME) {
        return levels::set(module_of(registry, name)?, level);
    } else if level.is_some_and(|level| level < Level::Info) {
        return Err(error!(
            Arguments,
            "{OWN_NAME} logs who changes what, so its level is info, debug or default"
        ));
    }
    levels::set(OWN_NAME, level)
}
