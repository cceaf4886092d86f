//! Looking at a registry: its modules, settings, instances and tables.

use crate::engine::objects::Phase;
use crate::engine::settings::{Target, values};
use crate::engine::{Core, Module, NONE, Thread, instances};
use crate::note::Hook;
use crate::text::{cut, pieces, same};
use crate::value::Out;
use crate::{
    Assignment, ClassInfo, Dependency, Error, Item, Note, Registry, Setting, SettingType, State,
    Value, abi,
};

/// One module of a registry.
#[derive(Clone, Copy)]
pub struct ModuleInfo<'r> {
    module: &'r Module,
    core: &'r Core,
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
        self.module.state.get()
    }

    /// Why it failed, or was skipped or quarantined. Otherwise empty.
    pub fn reason(&self) -> &'r str {
        self.module.reason()
    }

    /// Its file, or `None` for a built-in.
    pub fn path(&self) -> Option<&'r str> {
        let image = self.module.image.get();
        image.is_addon().then(|| image.origin())
    }

    /// Whether it is an add-on of the older `ext_entry` form.
    pub fn is_legacy(&self) -> bool {
        self.module.image.get().file().legacy
    }

    /// Why an earlier file in `extension_dir` is not the one in use. Otherwise empty.
    pub fn fallback(&self) -> &'r str {
        self.module.fallback.get().text()
    }

    /// Its dependencies, with those of its `.deps` file.
    #[allow(clippy::map_identity, reason = "it shortens the lifetime")]
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'r>> + use<'r> {
        self.module
            .image
            .get()
            .dependencies()
            .map(|need| -> Dependency<'r> { need })
    }

    /// The overrides of its functions, outermost first: the function, the owner and the override.
    pub fn overrides(&self) -> impl Iterator<Item = [&'r str; 3]> + use<'r> {
        let (core, index) = (self.core, self.module.index);
        let own = core
            .all_overrides()
            .filter(move |node| node.target() == index);
        own.map(move |node| {
            [
                node.function.site.get().name(),
                core.module(node.owner).name(),
                node.name,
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
        let core = self.core();
        let others = core.all().filter(|module| !module.is(State::Running));
        core.running()
            .chain(others)
            .map(move |module| ModuleInfo { module, core })
    }

    /// The module of this name.
    pub fn module(&self, name: &str) -> Result<ModuleInfo<'_>, Error> {
        self.core().get(name).map(|module| ModuleInfo {
            module,
            core: self.core(),
        })
    }

    /// The configured instances.
    pub fn instances(&self) -> impl Iterator<Item = InstanceInfo<'_>> {
        self.core().instances().map(|object| {
            let (name, reason) = (object.name.get().text(), object.reason.get().text());
            let class =
                instances::declaration(&self.core().config, name).map_or("", |entry| entry.value);
            let idle = if reason.is_empty() {
                State::Stopped
            } else {
                State::Failed
            };
            InstanceInfo {
                name,
                class,
                state: if object.is(Phase::Live) {
                    State::Running
                } else {
                    idle
                },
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
    pub fn settings(
        &self,
        name: &str,
        visit: &mut dyn FnMut(&SettingInfo<'_>),
    ) -> Result<(), Error> {
        let thread = self.thread;
        // Held, because the end of a request would free the values under `visit`.
        thread.as_host(|| {
            let target = thread.target(name)?;
            target
                .scope
                .declared()
                .enumerate()
                .for_each(|(index, (setting, record))| {
                    visit(&describe(
                        thread,
                        &target,
                        index,
                        setting,
                        record.description(),
                    ));
                });
            Ok(())
        })
    }

    /// Shows the setting `module.name` or `instance.name` to `visit`.
    pub fn setting(&self, key: &str, visit: &mut dyn FnMut(&SettingInfo<'_>)) -> Result<(), Error> {
        let (scope, name) = cut(key, b'.');
        self.thread
            .target(scope)?
            .scope
            .position(self.core(), name)?;
        self.settings(scope, &mut |info| {
            if same(info.setting.name, name) {
                visit(info);
            }
        })
    }

    /// The keyed rows from a running module's `info` hook, written to `buffer`.
    pub fn info<'b>(&self, name: &str, buffer: &'b mut [u8]) -> Result<&'b [Item<'b>], Error> {
        let module = self.core().get(name)?;
        let (frame, mut out) = (self.thread.ready(module.index)?, Out::new(buffer));
        if let Some(record) = module.note().records().hook(Hook::Info) {
            self.thread.run(
                frame,
                (record.text, record.callback),
                &[],
                abi::ARRAY,
                &mut out,
            )?;
        }
        Ok(out.value().as_array().unwrap_or(&[]))
    }

    /// How full each table and the arena are.
    pub fn usage(&self) -> impl Iterator<Item = Usage> + use<> {
        let (core, objects) = (self.core(), self.thread.objects);
        let listeners = core
            .listeners
            .iter()
            .filter(|listener| listener.id.get() != 0)
            .count();
        [
            ("modules", core.by_name.items().len(), core.modules.len()),
            (
                "functions",
                core.functions_used.get().into(),
                core.functions.capacity(),
            ),
            (
                "objects",
                objects
                    .iter()
                    .filter(|object| !object.is(Phase::Free))
                    .count(),
                objects.len(),
            ),
            ("listeners", listeners, core.listeners.len()),
            (
                "arena",
                core.arena.used.get() as usize,
                core.arena.size as usize,
            ),
        ]
        .into_iter()
        .map(|(table, used, capacity)| Usage {
            table,
            used,
            capacity,
        })
    }

    /// A probe for signal handlers.
    pub fn activity(&self) -> Activity {
        Activity(self.thread)
    }
}

fn describe(
    thread: &Thread,
    target: &Target,
    index: usize,
    setting: Setting<'static>,
    description: &'static str,
) -> SettingInfo<'static> {
    let mut source = target
        .scope
        .assignment(&setting, thread.core, &thread.overlay);
    source.value = setting.masked(source.value);
    let held = (target.running && !setting.secret)
        .then(|| values(target.current(thread), index + 1)[index]);
    let value = match (held, setting.kind) {
        (Some(value), SettingType::Choice(words)) => pieces(words, b',')
            .nth(value.as_int().unwrap_or(0) as usize)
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

/// Tells a signal handler what the registry's thread was running.
#[derive(Clone, Copy)]
pub struct Activity(*const Thread);

/// The callback that a thread is inside.
#[non_exhaustive]
pub struct Running<'r> {
    /// The module's name.
    pub module: &'r str,
    /// `module.function`, `instance.method` or the name of a hook.
    pub callback: &'r str,
    /// The [`Source`](crate::Source)'s token, for an add-on.
    pub token: Option<u16>,
}

impl Activity {
    /// The innermost callback, if any. Takes no lock and calls nothing.
    ///
    /// # Safety
    /// The registry's storage is still borrowed by it, and this runs on the registry's thread.
    #[allow(unsafe_code)]
    pub unsafe fn now(&self) -> Option<Running<'_>> {
        // SAFETY: the caller's promise.
        let thread = unsafe { &*self.0 };
        let site = thread.site()?;
        let image = thread
            .core
            .modules
            .get(usize::from(site.module))?
            .image
            .get();
        Some(Running {
            module: image.note.name(),
            callback: site.name(),
            token: (image.file().token != NONE).then_some(image.file().token),
        })
    }
}
