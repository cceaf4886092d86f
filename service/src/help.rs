//! The command `help`.

use crate::describe;
use crate::doc::Doc;
use crate::session::Session;
use crate::stats::Stats;
use crate::targets::Target;
use crate::verbs::{VERBS, Verb};
use core::fmt::{self, Display, Formatter};
use modreg::text::{Hint, OneLine, Show};
use modreg::{Error, Registry, error};

/// Where the line of a command goes from usage to meaning.
const USAGE_WIDTH: usize = 32;

fn commands(verbs: &[Verb]) -> impl Display {
    Show(move |f: &mut Formatter<'_>| {
        verbs.iter().enumerate().try_for_each(|(at, verb)| {
            f.write_str(if at > 0 { "\n" } else { "" })?;
            match verb.usage.len() < USAGE_WIDTH {
                true => write!(f, "{:USAGE_WIDTH$}{}", verb.usage, verb.meaning),
                false => write!(f, "{}\n{:USAGE_WIDTH$}{}", verb.usage, "", verb.meaning),
            }
        })
    })
}

fn describe_below(f: &mut Formatter<'_>, description: &str) -> fmt::Result {
    description
        .lines()
        .try_for_each(|line| write!(f, "\n    {}", OneLine(line)))
}

pub(crate) fn list(doc: &mut Doc<'_>) {
    doc.paragraph(&commands(VERBS));
}

pub(crate) fn show(
    doc: &mut Doc<'_>,
    registry: &Registry<'_>,
    stats: &mut Stats,
    session: &mut Session,
    name: &str,
) -> Result<(), Error> {
    let verb = Verb::named(name);
    if let Ok(verb) = verb {
        doc.paragraph(&commands(core::slice::from_ref(verb)));
        return Ok(());
    }
    let Err(error) = functions(doc, registry, session, name) else {
        return Ok(());
    };
    let may_get = session.peer.may(registry.config(), "get", name);
    if may_get && setting(doc, registry, name).is_ok() {
        return Ok(());
    }
    Err(match verb {
        // No error tells a client what it may not know.
        _ if session.peer.is_limited => session.deny(registry, stats, "call", name),
        Err(no_verb) if no_verb.message().ends_with('?') => no_verb,
        _ => error,
    })
}

fn setting(doc: &mut Doc<'_>, registry: &Registry<'_>, name: &str) -> Result<(), Error> {
    registry.setting(name, &mut |info| {
        let text = Show(|f: &mut Formatter<'_>| {
            write!(f, "{name}: {}", OneLine(info.setting.kind))?;
            describe_below(f, info.description)
        });
        doc.paragraph(&text);
    })
}

/// Describes one function, or all of a target.
fn functions(
    doc: &mut Doc<'_>,
    registry: &Registry<'_>,
    session: &Session,
    name: &str,
) -> Result<(), Error> {
    let (owner, wanted) = match name.rsplit_once('.') {
        Some((owner, "")) => (owner, ""),
        Some(halves) if Target::find(registry, session, name).is_err() => halves,
        _ => (name, ""),
    };
    let target = Target::find(registry, session, owner)?;
    let is_wanted = |own: &str| wanted.is_empty() || own == wanted;
    let mut has_any = false;
    let mut hint = Hint(None);
    target.each_function(registry, session, &mut |signature, _| {
        has_any |= is_wanted(signature.name());
        hint = Hint::new(wanted, &mut hint.0.into_iter().chain([signature.name()]));
    });
    if !has_any {
        return Err(match wanted {
            "" => error!(NotFound, "{owner} has no functions: try info"),
            _ => error!(
                NotFound,
                "{owner} has no function or setting {wanted}{hint}"
            ),
        });
    }
    let text = Show(|f: &mut Formatter<'_>| {
        let mut separator = "";
        target.each_function(registry, session, &mut |signature, description| {
            if is_wanted(signature.name()) {
                let declared = OneLine(describe::declared(signature));
                // A `Doc` takes every write.
                let _ = write!(f, "{separator}{owner}.{declared}");
                let _ = describe_below(f, description);
                separator = "\n";
            }
        });
        Ok(())
    });
    doc.paragraph(&text);
    Ok(())
}
