//! What `list`, `info` and `modreg inspect` say about modules. Not part of the interface.
#![allow(missing_docs)]

use crate::doc::Doc;
use crate::environment::Environment;
use core::fmt::{Display, Formatter};
use modreg::text::{OneLine, Show, same};
use modreg::{
    BackendStatus, Dependency, Error, InstanceInfo, ModuleInfo, Note, Refusal, Registry, Relation,
    Setting, SettingInfo, Signature, State,
};

pub fn relation(relation: Relation) -> &'static str {
    match relation {
        Relation::Requires => "requires",
        Relation::Optional => "optional",
        _ => "conflicts",
    }
}

/// A signature, and whether it is deferred.
pub fn declared(signature: Signature<'_>) -> impl Display {
    let remark = if signature.is_deferred() {
        " (deferred)"
    } else {
        ""
    };
    Show(move |f: &mut Formatter<'_>| write!(f, "{signature}{remark}"))
}

fn signatures<'a>(
    doc: &mut Doc<'_>,
    key: &str,
    all: &mut dyn Iterator<Item = (Signature<'a>, &'a str)>,
) {
    doc.list(key, |doc| {
        for (signature, description) in &mut *all {
            match (doc.json, description) {
                (true, _) => doc.object("", |doc| {
                    doc.text("name", signature.name());
                    doc.show("signature", &signature);
                    doc.text("description", description);
                    doc.flag("deferred", signature.is_deferred());
                }),
                (false, "") => doc.show("", &declared(signature)),
                (false, _) => doc.show(
                    "",
                    &format_args!("{}    {description}", declared(signature)),
                ),
            }
        }
    });
}

fn setting(
    doc: &mut Doc<'_>,
    setting: &Setting<'_>,
    description: &str,
    now: Option<&SettingInfo<'_>>,
) {
    doc.object("", |doc| {
        doc.text("name", setting.name);
        if let Some(now) = now {
            doc.value("value", now.value, &mut |_| 0);
            doc.show("source", &now.source);
        }
        doc.text("default", setting.masked(setting.default));
        doc.show("accepts", &setting.kind);
        doc.flag("runtime", setting.runtime);
        doc.flag("secret", setting.secret);
        doc.text("description", description);
    });
}

pub fn declared_settings<'a>(
    doc: &mut Doc<'_>,
    all: &mut dyn Iterator<Item = (Setting<'a>, &'a str)>,
) {
    doc.list("settings", |doc| {
        (&mut *all).for_each(|(declared, description)| setting(doc, &declared, description, None))
    });
}

fn current_settings(doc: &mut Doc<'_>, registry: &Registry<'_>, name: &str) {
    // An instance whose class is missing has none.
    doc.list("settings", |doc| {
        _ = registry.settings(name, &mut |now| {
            setting(doc, &now.setting, now.description, Some(now))
        })
    });
}

/// All that a note declares, but for its name, version and settings.
pub fn declarations<'a>(
    doc: &mut Doc<'_>,
    note: Note<'a>,
    dependencies: &mut dyn Iterator<Item = Dependency<'a>>,
) {
    doc.text("description", note.description());
    doc.text("author", note.author());
    doc.flag("threads", note.threads());
    doc.flag("unmappable", note.unmappable());
    doc.flag("defers", note.defers());
    doc.list("dependencies", |doc| {
        for need in &mut *dependencies {
            doc.object("", |doc| {
                doc.text(relation(need.relation), need.name);
                doc.text("range", need.range);
            });
        }
    });
    if note.data_version() != 0 {
        doc.plain("data_version", &note.data_version());
    }
    doc.list("hooks", |doc| {
        note.hooks().for_each(|hook| doc.text("", hook))
    });
    signatures(doc, "functions", &mut note.functions());
    signatures(doc, "overrides", &mut note.overrides());
    doc.list("classes", |doc| {
        for class in note.classes() {
            doc.object("", |doc| {
                doc.text("name", class.name());
                doc.text("kind", class.kind());
                doc.flag("resource", class.is_resource());
                doc.text("description", class.description());
                signatures(doc, "methods", &mut class.methods());
                declared_settings(doc, &mut class.settings());
            });
        }
    });
}

/// A line of `list`, and the start of `info`.
#[derive(Default)]
struct Heading<'a> {
    name: &'a str,
    version: &'a str,
    origin: &'a str,
    state: Option<State>,
    reason: &'a str,
    fallback: &'a str,
    strikes: u8,
    /// `isolated` or `linked`, if it has a status.
    form: &'a str,
    isolation: Option<BackendStatus>,
}

impl<'a> Heading<'a> {
    fn of_module(
        module: &ModuleInfo<'a>,
        registry: &Registry<'_>,
        environment: &Environment<'_>,
    ) -> Self {
        Self {
            name: module.name(),
            version: module.note().version(),
            origin: module.path().unwrap_or("built-in"),
            state: Some(module.state()),
            reason: module.reason(),
            fallback: module.fallback(),
            strikes: environment.strikes(registry, module),
            form: module.form(),
            isolation: module.backend_status(),
        }
    }

    fn of_refusal(refusal: Refusal<'a>) -> Self {
        Self {
            name: refusal.name,
            origin: refusal.request,
            reason: refusal.reason,
            ..Self::default()
        }
    }

    fn of_instance(instance: InstanceInfo<'a>) -> Self {
        Self {
            name: instance.name,
            version: "instance",
            origin: instance.class,
            state: Some(instance.state),
            reason: instance.reason,
            ..Self::default()
        }
    }

    /// A file that was refused has no state of its own.
    fn state(&self) -> State {
        self.state.unwrap_or(State::Failed)
    }

    fn members(&self, doc: &mut Doc<'_>) {
        doc.text("name", self.name);
        doc.text("version", self.version);
        doc.text("origin", self.origin);
        doc.show("state", &self.state());
        doc.text("reason", self.reason);
        doc.text("fallback", self.fallback);
        if doc.json || self.strikes > 0 {
            doc.plain("strikes", &self.strikes);
        }
        if let Some(isolation) = &self.isolation {
            doc.object(self.form, |doc| {
                match self.form {
                    "linked" => doc.plain("up", &isolation.id.is_some()),
                    _ => doc.plain("process", &isolation.id.unwrap_or(0)),
                }
                doc.plain("restarts", &isolation.restarts);
                doc.text(
                    "last_failure",
                    isolation.last_failure.as_ref().map_or("", Error::message),
                );
            });
        }
    }

    fn cells(&self) -> [&'a str; 3] {
        let version = Some(self.version).filter(|version| !version.is_empty());
        [self.name, version.unwrap_or("-"), self.origin]
    }

    fn line(&self, doc: &mut Doc<'_>, widths: [usize; 3]) {
        for (cell, width) in self.cells().into_iter().zip(widths) {
            doc.print(format_args!("{}", OneLine(cell)));
            (cell.len()..width + 2).for_each(|_| doc.bytes(b" "));
        }
        doc.print(format_args!("{}", self.state()));
        for (label, text) in [("", self.reason), ("fallback, after ", self.fallback)] {
            if !text.is_empty() {
                doc.print(format_args!(" ({label}{})", OneLine(text)));
            }
        }
        let form = self.form;
        if let Some(status) = &self.isolation {
            let restarts = status.restarts;
            match (status.id, status.last_failure.as_ref().map(OneLine)) {
                (_, None) => doc.print(format_args!(" ({form})")),
                (None, Some(cause)) => doc.print(format_args!(" ({form}, down: {cause})")),
                (_, Some(cause)) => doc.print(format_args!(
                    " ({form}, restarts: {restarts}, last: {cause})"
                )),
            }
        }
        if self.strikes > 0 {
            doc.print(format_args!(" (strikes: {})", self.strikes));
        }
        doc.bytes(b"\n");
    }
}

fn instance_heading(doc: &mut Doc<'_>, instance: &InstanceInfo<'_>) {
    doc.text("name", instance.name);
    doc.text("class", instance.class);
    doc.show("state", &instance.state);
    doc.text("reason", instance.reason);
}

pub(crate) fn list(doc: &mut Doc<'_>, registry: &Registry<'_>, environment: &Environment<'_>) {
    let modules = || {
        let loaded = registry
            .modules()
            .map(|module| Heading::of_module(&module, registry, environment));
        loaded.chain(registry.refusals().map(Heading::of_refusal))
    };
    if doc.json {
        return doc.object(doc.result_key(), |doc| {
            doc.list("modules", |doc| {
                modules().for_each(|module| doc.object("", |doc| module.members(doc)))
            });
            doc.list("instances", |doc| {
                registry
                    .instances()
                    .for_each(|instance| doc.object("", |doc| instance_heading(doc, &instance)))
            });
        });
    }
    let rows = || modules().chain(registry.instances().map(Heading::of_instance));
    let mut widths = [0; 3];
    for row in rows() {
        for (width, cell) in widths.iter_mut().zip(row.cells()) {
            *width = cell.len().max(*width);
        }
    }
    rows().for_each(|row| row.line(doc, widths));
}

/// The lines that an isolated add-on's section lacks. Text has them without bullets, to be pasted.
fn denials(doc: &mut Doc<'_>, module: &ModuleInfo<'_>) {
    if module.backend_status().is_some() {
        doc.list("denied", |doc| {
            module.each_denial(&mut |line| match doc.json {
                true => doc.text("", line),
                false => doc.print(format_args!("    {line}\n")),
            })
        });
    }
}

fn module(
    doc: &mut Doc<'_>,
    key: &str,
    registry: &Registry<'_>,
    environment: &Environment<'_>,
    module: &ModuleInfo<'_>,
    buffer: &mut [u8],
) {
    doc.object(key, |doc| {
        Heading::of_module(module, registry, environment).members(doc);
        declarations(doc, module.note(), &mut module.dependencies());
        current_settings(doc, registry, module.name());
        denials(doc, module);
        doc.list("overridden", |doc| {
            for [function, owner, name] in module.overrides() {
                doc.object("", |doc| {
                    doc.text("function", function);
                    doc.show("by", &format_args!("{owner}.{name}"));
                });
            }
        });
        match registry.info(module.name(), buffer) {
            Ok(rows) if doc.json => doc.value("rows", rows.into(), &mut |_| 0),
            Ok(rows) => doc.list("rows", |doc| {
                rows.iter().for_each(|row| {
                    doc.value(row.key.as_str().unwrap_or(""), row.value, &mut |_| 0)
                })
            }),
            Err(error) if module.reason().is_empty() => doc.show("rows_error", &error),
            Err(_) => {}
        }
    });
}

fn instance(doc: &mut Doc<'_>, key: &str, registry: &Registry<'_>, instance: &InstanceInfo<'_>) {
    doc.object(key, |doc| {
        instance_heading(doc, instance);
        current_settings(doc, registry, instance.name);
    });
}

pub fn usage(doc: &mut Doc<'_>, table: &str, used: usize, capacity: usize) {
    match doc.json {
        true => doc.object(table, |doc| {
            doc.plain("used", &used);
            doc.plain("capacity", &capacity);
        }),
        false => doc.show(table, &format_args!("{used} of {capacity}")),
    }
}

pub(crate) fn info_of(
    doc: &mut Doc<'_>,
    registry: &Registry<'_>,
    environment: &Environment<'_>,
    name: &str,
    buffer: &mut [u8],
) -> Result<(), Error> {
    let key = doc.result_key();
    let found = registry.instances().find(|it| same(it.name, name));
    match (registry.module(name), found) {
        (Err(_), Some(found)) => instance(doc, key, registry, &found),
        (Err(error), None) => {
            let refusal = registry.refusals().find(|it| same(it.name, name));
            let refusal = refusal.ok_or(error)?;
            doc.object(key, |doc| Heading::of_refusal(refusal).members(doc));
        }
        (Ok(found), _) => module(doc, key, registry, environment, &found, buffer),
    }
    Ok(())
}

pub(crate) fn info(
    doc: &mut Doc<'_>,
    registry: &Registry<'_>,
    environment: &Environment<'_>,
    is_staged: bool,
    buffer: &mut [u8],
) {
    doc.object(doc.result_key(), |doc| {
        doc.text("version", env!("CARGO_PKG_VERSION"));
        doc.plain("abi", &modreg::abi::VERSION);
        doc.list("modules", |doc| {
            registry
                .modules()
                .for_each(|found| module(doc, "", registry, environment, &found, buffer))
        });
        doc.list("instances", |doc| {
            registry
                .instances()
                .for_each(|found| instance(doc, "", registry, &found))
        });
        doc.object("usage", |doc| {
            registry
                .usage()
                .for_each(|table| usage(doc, table.table, table.used, table.capacity));
            #[cfg(feature = "dlopen")]
            environment
                .loader
                .map(|loader| loader.usage())
                .inspect(|(used, capacity)| usage(doc, "files", *used, *capacity));
        });
        doc.flag("needs_restart", is_staged || environment.is_loader_full());
        doc.list("retained", |_doc| {
            #[cfg(feature = "dlopen")]
            if let Some(loader) = environment.loader {
                loader.retained(&mut |name, bytes| {
                    _doc.object("", |doc| {
                        doc.text("name", name);
                        doc.plain("bytes", &bytes);
                    });
                });
            }
        });
    });
}
