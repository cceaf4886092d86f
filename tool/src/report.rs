//! What the checks of an image and of a firmware both say of a registry that has started.

use crate::output::{Result, print, texts};
use modreg::text::{OneLine, cut, file_stem};
use modreg::{ModuleInfo, Registry, Relation, State};
use modreg_service::doc::Doc;
use std::fmt::Write;

pub fn running<'r>(registry: &'r Registry<'_>) -> impl Iterator<Item = ModuleInfo<'r>> {
    let modules = registry.modules();
    modules.filter(|module| module.state() == State::Running)
}

/// Lists the modules in the order of their start, and the instances.
pub fn started(doc: &mut Doc<'_>, registry: &Registry<'_>) {
    texts(doc, "order", running(registry).map(display_name));
    texts(doc, "instances", registry.instances().map(|it| it.name));
}

/// Prints the graph, with the problems on standard error. Gives whether there are none.
pub fn draw(registry: &Registry<'_>, problems: &[String]) -> Result<bool> {
    for problem in problems {
        eprintln!("modreg: {}", OneLine(problem));
    }
    print(graph(registry)?.as_bytes()).map(|()| problems.is_empty())
}

/// An `ext_entry` add-on tells its name only when it runs, so here it goes by its file's.
fn display_name(module: ModuleInfo<'_>) -> &str {
    if module.alias().is_some() {
        file_stem(module.name())
    } else {
        module.name()
    }
}

/// A module is refused for its first bad value. This finds its others, by offering each in turn.
pub fn other_bad_settings(registry: &mut Registry<'_>, note: &dyn Fn(&dyn std::fmt::Display)) {
    let mut counting = std::collections::BTreeMap::new();
    for entry in registry.config().entries() {
        let scope = cut(entry.key, b'.').0;
        let failed_instance = registry
            .instances()
            .any(|instance| instance.name == scope && instance.state == State::Failed);
        if failed_instance
            || registry
                .module(scope)
                .is_ok_and(|module| !module.reason().is_empty())
        {
            counting.insert(
                entry.key.to_lowercase(),
                (entry.value.to_owned(), entry.to_string()),
            );
        }
    }
    for (key, (value, source)) in counting {
        if let Some(error) = registry
            .set(&key, &value)
            .err()
            .filter(|error| error.kind() == modreg::ErrorKind::Setting)
        {
            note(&error.within(&source));
        }
    }
}

fn graph(registry: &Registry<'_>) -> Result<String> {
    let mut out = String::from("digraph modules {\n");
    for module in registry.modules() {
        let name = display_name(module);
        let shape = if module.path().is_some() {
            "ellipse"
        } else {
            "box"
        };
        let colour = if module.reason().is_empty() {
            "black"
        } else {
            "red"
        };
        writeln!(
            out,
            "    {name:?} [label={:?}, shape={shape}, color={colour}];",
            format!("{name} {}", module.note().version())
        )?;
        for need in module.dependencies() {
            let style = match need.relation {
                Relation::Requires => "style=solid",
                Relation::Optional => "style=dashed",
                _ => "style=dotted, arrowhead=tee",
            };
            writeln!(
                out,
                "    {name:?} -> {:?} [label={:?}, {style}];",
                need.name, need.range
            )?;
        }
    }
    Ok(out + "}\n")
}
