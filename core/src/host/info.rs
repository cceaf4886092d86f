//! Looking at a registry: its modules, settings, instances and tables.

use super::activity::Activity;
use super::registry::Registry;
use crate::declare::abi;
use crate::declare::arguments::Checked;
use crate::declare::assignment::Assignment;
use crate::declare::dependency::{Dependency, Relation};
use crate::declare::note::{ClassInfo, Note};
use crate::declare::out::Out;
use crate::declare::record::Hook;
use crate::declare::setting::{Setting, SettingType};
use crate::declare::state::State;
use crate::declare::value::{Item, Value};
use crate::engine::run::health::{self, Health};
use crate::engine::run::set::Target;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, lookup, overrides};
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::Phase;
use crate::error::Error;
use crate::fault::fault;
use crate::text::{cut, file_stem, pieces, same};

/// One module of a registry.
#[derive(Clone, Copy)]
pub struct ModuleInfo<'r> {
    module: &'r Module,
    thread: &'r Thread,
}

impl<'r> ModuleInfo<'r> {
    /// Its name.
    pub fn name(&self) -> &'r str {
        self.module.name()
    }

    /// All that it declares.
    pub fn note(&self) -> Note<'r> {
        self.module.note()
    }

    /// Its state.
    pub fn state(&self) -> State {
        self.module.state()
    }

    /// Why it failed, or was skipped or quarantined. Otherwise empty.
    pub fn reason(&self) -> &'r str {
        self.module.reason()
    }

    /// Its file, or `None` for a built-in.
    pub fn path(&self) -> Option<&'r str> {
        Some(self.module.image().origin()?.path())
    }

    /// For an add-on whose file has no note, the name that finds that file.
    pub fn alias(&self) -> Option<&'r str> {
        self.module.image().alias()
    }

    /// Why an earlier file in `extension_dir` is not the one in use. Otherwise empty.
    pub fn fallback(&self) -> &'r str {
        self.module
            .image()
            .origin()
            .map_or("", |origin| origin.fallback().text())
    }

    /// How often it has started since it was loaded, up to 65,535.
    pub fn starts(&self) -> u32 {
        self.module.starts().into()
    }

    /// What its `health` hook has said. [`Session::ask_health`](crate::Session::ask_health) asks it.
    pub fn health(&self) -> Health {
        health::of(self.thread, self.module)
    }

    /// How its code fares, if that has a backend and has been opened.
    pub fn backend_status(&self) -> Option<crate::code::backend::BackendStatus> {
        Some(self.module.image().backend()?.backend.status())
    }

    /// How its code runs: `native`, or the word that its backend has for that.
    pub fn form(&self) -> &'static str {
        self.module.image().capabilities().description
    }

    /// Shows `visit` each line of configuration that its code has lacked, if that has a backend.
    pub fn each_denial(&self, visit: &mut dyn FnMut(&str)) {
        if let Some(behind) = self.module.image().backend() {
            behind.backend.each_denial(visit);
        }
    }

    /// Its dependencies, with those of its `.deps` file.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'r>> + use<'r> {
        self.module.image().dependencies()
    }

    /// For an add-on that is not trusted, why each of its dependencies that the configuration does
    /// not allow is of no use to it.
    pub fn denials(&self) -> impl Iterator<Item = Error> + use<'r> {
        let image = self.module.image();
        let config = self.thread.config();
        image
            .dependencies()
            .filter(|need| image.is_untrusted() && need.relation != Relation::Conflicts)
            .filter_map(move |need| {
                let lead = fault!(Needs, image.name(), need.name);
                Some(image.denial_of(config, need.name)?.within(&lead))
            })
    }

    /// The overrides of its functions, outermost first: the function, the owner and the override.
    pub fn overrides(&self) -> impl Iterator<Item = [&'r str; 3]> + use<'r> {
        let thread = self.thread;
        let id = self.module.id();
        let own = thread
            .overrides()
            .all()
            .filter(move |over| over.target() == id);
        own.map(move |over| {
            let owner = thread.modules().get(over.owner());
            let function = overrides::function(thread, over).label().name();
            [
                function,
                owner.name(),
                owner.callback(over.callback()).name(),
            ]
        })
    }
}

/// One setting, with the value that it has now.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SettingInfo<'r> {
    /// Its declaration. Show its default through [`Setting::masked`].
    pub setting: Setting<'r>,
    /// Its description.
    pub description: &'r str,
    /// Its value. A choice is given by name, and a secret is masked. While the module is not
    /// running, this is the text that it would be given.
    pub value: Value<'r>,
    /// Where the value comes from. Its text is masked too.
    pub source: Assignment<'r>,
}

/// One configured instance.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct InstanceInfo<'r> {
    /// Its name.
    pub name: &'r str,
    /// `module.class`.
    pub class: &'r str,
    /// Running, failed or stopped.
    pub state: State,
    /// Why it failed. Otherwise empty.
    pub reason: &'r str,
}

/// A file that could not become a module.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Refusal<'r> {
    /// The name of the file, without a folder, `lib` or `.so`.
    pub name: &'r str,
    /// The name or path by which it was asked for.
    pub request: &'r str,
    /// Why it was refused.
    pub reason: &'r str,
}

/// How full a table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// `modules`, `functions`, `objects`, `listeners` or `arena`.
    pub table: &'static str,
    /// Rows in use; for the arena, bytes.
    pub used: usize,
    /// Rows or bytes in all.
    pub capacity: usize,
}

impl Registry<'_> {
    /// The running modules in the order of their start, then the others by name.
    pub fn modules(&self) -> impl Iterator<Item = ModuleInfo<'_>> {
        let thread = self.thread();
        let others = thread
            .modules()
            .all()
            .filter(|module| !module.is(State::Running));
        thread
            .modules()
            .running()
            .chain(others)
            .map(move |module| ModuleInfo { module, thread })
    }

    /// The configured add-ons whose files were refused at the start, and that have not been loaded since.
    pub fn refusals(&self) -> impl Iterator<Item = Refusal<'_>> {
        let modules = self.thread().modules();
        let refusals = self
            .thread()
            .leftovers()
            .refusals()
            .map(|(request, reason)| {
                let stem = file_stem(request);
                Refusal {
                    name: stem
                        .strip_prefix("lib")
                        .filter(|_| stem != request)
                        .unwrap_or(stem),
                    request,
                    reason,
                }
            });
        refusals.filter(move |refusal| {
            let is_it = |module: ModuleInfo<'_>| {
                module
                    .path()
                    .is_some_and(|path| file_stem(path) == file_stem(refusal.request))
            };
            modules.loaded_as(refusal.request).is_none() && !self.modules().any(is_it)
        })
    }

    /// The module of this name.
    ///
    /// # Errors
    /// `NotFound` if there is none.
    pub fn module(&self, name: &str) -> Result<ModuleInfo<'_>, Error> {
        Ok(ModuleInfo {
            module: lookup::module(self.thread(), name)?,
            thread: self.thread(),
        })
    }

    /// The configured instances.
    pub fn instances(&self) -> impl Iterator<Item = InstanceInfo<'_>> {
        self.thread().objects().instances().map(|object| {
            let name = object.name();
            let reason = object.reason();
            let declaration = self.thread().entries().declaration(name);
            let state = match reason {
                _ if object.is(Phase::Live) => State::Running,
                "" => State::Stopped,
                _ => State::Failed,
            };
            InstanceInfo {
                name,
                class: declaration.map_or("", |entry| entry.value),
                state,
                reason,
            }
        })
    }

    /// The classes of running modules that implement `kind`, each with its module's name.
    pub fn classes_of_kind<'r>(
        &'r self,
        kind: &'r str,
    ) -> impl Iterator<Item = (&'r str, ClassInfo<'r>)> {
        let classes = |module: ModuleInfo<'r>| {
            module
                .note()
                .classes()
                .map(move |class| (module.name(), class))
        };
        self.modules()
            .filter(|module| module.state() == State::Running)
            .flat_map(classes)
            .filter(move |(_, class)| class.kind() == kind)
    }

    /// Shows each setting of a module or instance to `visit`.
    ///
    /// # Errors
    /// `NotFound` if there is no such module or instance.
    pub fn settings(
        &self,
        name: &str,
        visit: &mut dyn FnMut(&SettingInfo<'_>),
    ) -> Result<(), Error> {
        let thread = self.thread();
        let target = Target::named(self.thread(), name)?;
        // Run as a callback would, so that `visit` cannot end the request and free the values.
        call::as_host(thread, || {
            for (index, (setting, record)) in target.scope.declared().enumerate() {
                thread
                    .overlay()
                    .with_assignment(target.holder(), index, &mut |changed| {
                        let source =
                            changed.unwrap_or_else(|| target.scope.assignment(thread, &setting));
                        target.with_current(thread, |values| {
                            let value = values.get(index).copied().filter(|_| target.is_running);
                            visit(&describe(setting, record.description(), source, value));
                        });
                    });
            }
        });
        Ok(())
    }

    /// Shows the setting `module.name` or `instance.name` to `visit`.
    ///
    /// # Errors
    /// `NotFound` if there is no such module, instance or setting.
    pub fn setting(&self, key: &str, visit: &mut dyn FnMut(&SettingInfo<'_>)) -> Result<(), Error> {
        let (scope, name) = cut(key, b'.');
        Target::named(self.thread(), scope)?
            .scope
            .find(self.thread(), name)?;
        self.settings(scope, &mut |info| {
            if same(info.setting.name, name) {
                visit(info);
            }
        })
    }

    /// The keyed rows from a running module's `info` hook, written to `buffer`.
    ///
    /// # Errors
    /// `NotFound` if there is no such module, and `BufferTooSmall` if the rows do not fit.
    /// Otherwise the hook's failure, or the reason why the module does not run.
    pub fn info<'b>(&self, name: &str, buffer: &'b mut [u8]) -> Result<&'b [Item<'b>], Error> {
        let thread = self.thread();
        let module = lookup::module(self.thread(), name)?;
        let own = lookup::ready(thread, module.id())?;
        let mut out = Out::new(buffer);
        if let Some(record) = module.note().records().hook(Hook::Info) {
            let hook = (record.text, record.callback);
            let ran = call::run(thread, own, hook, Checked::NONE, abi::ARRAY, &mut out);
            self.at_edge(ran)?;
        }
        Ok(out.value().as_array().unwrap_or(&[]))
    }

    /// How full each table and the arena are.
    pub fn usage(&self) -> impl Iterator<Item = Usage> + use<> {
        let thread = self.thread();
        let tables = thread.tables();
        // Rows that are only kept for the next call do not count as used.
        tables.jobs().trim(false);
        let usage = |table, used, capacity| Usage {
            table,
            used,
            capacity,
        };
        let modules = tables.modules();
        let functions = tables.functions();
        let objects = thread.objects();
        let listeners = tables.listeners();
        [
            usage("modules", modules.count(), modules.capacity()),
            usage("functions", functions.used(), functions.capacity()),
            usage("objects", objects.all().count(), objects.capacity()),
            usage(
                "listeners",
                listeners.active().count(),
                listeners.capacity(),
            ),
            usage("arena", thread.arena().used(), thread.arena().size()),
        ]
        .into_iter()
    }

    /// A probe for signal handlers.
    pub fn activity(&self) -> Activity {
        Activity::new(self.thread())
    }
}

/// `held` is the value that a running module or instance has.
fn describe<'a>(
    setting: Setting<'a>,
    description: &'a str,
    mut source: Assignment<'a>,
    held: Option<Value<'a>>,
) -> SettingInfo<'a> {
    source.value = setting.masked(source.value);
    let value = match (held.filter(|_| !setting.secret), setting.kind) {
        (Some(index), SettingType::Choice(words)) => pieces(words, b',')
            .nth(index.as_int().unwrap_or(0) as usize)
            .unwrap_or("")
            .into(),
        (value, _) => value.unwrap_or(source.value.into()),
    };
    SettingInfo {
        setting,
        description,
        value,
        source,
    }
}
