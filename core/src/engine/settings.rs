//! Turning assignments into the arrays of values that modules read, and changing them at run time.

use super::{Core, Frame, Module, Thread};
use crate::abi::{self, RawValue};
use crate::arena::{Arena, Block};
use crate::config::{Entries, HOST_KEYS};
use crate::note::{Record, Records};
use crate::text::{Str, cut, same};
use crate::value::Out;
use crate::{Assignment, Error, ErrorKind, Note, Rank, Setting, SettingType, State, Value, error};
use core::cell::Cell;

/// Takes a key that is at fault, and why.
type KeyReport<'r> = &'r mut dyn FnMut(&str, &Error);

pub(crate) struct Part {
    pub(crate) build: fn(&Core, Note<'static>) -> Result<Block, Error>,
    pub(crate) announce: fn(&Thread, &Module) -> Result<(), Error>,
    pub(crate) end_request: fn(&Thread),
    pub(crate) check_keys: fn(&Core, KeyReport<'_>),
}

pub(crate) const PART: Part = Part {
    build: |core, note| Scope::of(note).build(core, &core.arena, &Entries::default()),
    announce: |thread, module| {
        Scope::of(module.note()).announce(thread.frame(module), module.settings.get())
    },
    end_request: Thread::undo_settings,
    check_keys: Core::check_keys,
};

/// The settings of a module, or of one object.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'n> {
    /// What stands before the dot in its keys.
    pub(crate) name: &'n str,
    pub(crate) records: Records<'static>,
    pub(crate) tag: u8,
}

/// The values at the start of a block that `Scope::build_from` made for `count` settings.
#[allow(unsafe_code)]
pub(crate) fn values(block: Block, count: usize) -> &'static [Value<'static>] {
    // SAFETY: `build_from` wrote them, and their text lies in the same block.
    unsafe { Value::from_raw_parts(block.start::<RawValue>(), count as u32) }
}

pub(crate) fn equal(note: Note<'static>, a: Block, b: Block) -> bool {
    let count = note.settings().count();
    values(a, count) == values(b, count)
}

impl<'n> Scope<'n> {
    pub(crate) fn of(note: Note<'static>) -> Self {
        Self {
            name: note.name(),
            records: note.records(),
            tag: b'S',
        }
    }

    pub(crate) fn declared(
        self,
    ) -> impl Iterator<Item = (Setting<'static>, Record<'static>)> + Clone + use<> {
        self.records
            .tagged(self.tag)
            .filter_map(|record| Some((Setting::parse(record.text)?, record)))
    }

    /// The assignment that counts for `setting`.
    pub(crate) fn assignment(
        self,
        setting: &Setting<'static>,
        core: &Core,
        overlay: &Entries,
    ) -> Assignment<'static> {
        let given = overlay
            .winner(self.name, setting.name)
            .or_else(|| core.config.winner(self.name, setting.name));
        given.unwrap_or(Assignment::new(
            setting.name,
            setting.default,
            Rank::Default,
        ))
    }

    pub(crate) fn build(
        self,
        core: &Core,
        arena: &Arena,
        overlay: &Entries,
    ) -> Result<Block, Error> {
        self.build_from(core, arena, &|setting| {
            (self.assignment(setting, core, overlay), None)
        })
    }

    fn refusal(
        self,
        setting: &Setting<'_>,
        given: &Assignment<'_>,
        cause: &dyn core::fmt::Display,
    ) -> Error {
        let (scope, name, text) = (
            Str(self.name),
            Str(setting.name),
            Str(setting.masked(given.value)),
        );
        let default = Str(if given.rank == Rank::Default {
            " (the default)"
        } else {
            ""
        });
        given.locate(&error!(
            Setting,
            "{scope}.{name} = \"{text}\"{default}: {cause}"
        ))
    }

    /// Lays out one value for each setting, and then their text, each with a NUL after it.
    /// `given` yields the assignment, and a value to use in place of its text if it is typed already.
    #[allow(unsafe_code)]
    pub(crate) fn build_from<'g>(
        self,
        core: &Core,
        arena: &Arena,
        given: &dyn Fn(&Setting<'static>) -> (Assignment<'g>, Option<Value<'g>>),
    ) -> Result<Block, Error> {
        let (mut block, mut count, mut size) = (Block::NONE, 0, 0);
        // The first pass checks and measures, so the second cannot fail.
        for writing in [false, true] {
            let mut text_at = count * size_of::<RawValue>();
            if writing {
                block = arena
                    .alloc(text_at + size, 8)
                    .map_err(|error| error.within(&Str(self.name)))?;
            }
            for (at, record) in self.records.tagged(self.tag).enumerate() {
                let setting = Setting::checked(self.name, record.text)?;
                let (entry, typed) = given(&setting);
                let value = match (typed, setting.kind, core.parts.double) {
                    (Some(value), kind, _) => kind.accept(value),
                    (_, SettingType::Double, None) => {
                        return Err(error!(
                            Unsupported,
                            "{}: needs doubles, which this host leaves out",
                            Str(self.name)
                        ));
                    }
                    (_, kind, double) => kind.read(entry.value, double.unwrap_or(|_| None)),
                };
                let value = value.ok_or_else(|| {
                    self.refusal(&setting, &entry, &format_args!("expected {}", setting.kind))
                })?;
                let text = value.as_bytes();
                let relative =
                    setting.kind == SettingType::Path && !matches!(text, Some([] | [b'/', ..]));
                let folder = if relative {
                    crate::text::folder(entry.file).as_bytes()
                } else {
                    &[]
                };
                let length = text.map_or(0, |text| folder.len() + text.len() + 1);
                if !writing {
                    (count, size) = (count + 1, size + length);
                    continue;
                }
                // SAFETY: both passes see the same assignments, so the block has room for this value
                // and its text. It is new, and zeroed.
                unsafe {
                    let mut value = value;
                    if let Some(text) = text {
                        let place = core::slice::from_raw_parts_mut(
                            block.start::<u8>().add(text_at),
                            length - 1,
                        );
                        place
                            .iter_mut()
                            .zip(folder.iter().chain(text))
                            .for_each(|(to, from)| *to = *from);
                        value = Value::from_raw(RawValue {
                            kind: abi::TEXT,
                            length: length as u32 - 1,
                            data: abi::Payload {
                                text: block.start::<u8>().add(text_at),
                            },
                        });
                    }
                    block.start::<RawValue>().add(at).write(value.raw());
                }
                text_at += length;
            }
        }
        Ok(block)
    }

    /// Offers the value at `index` of `block` to that setting's on-change hook.
    fn offer(self, frame: &Frame, block: Block, index: usize) -> Result<(), Error> {
        let Some((setting, record)) = self.declared().nth(index) else {
            return Ok(());
        };
        let Some(callback) = record.change_hook() else {
            return Ok(());
        };
        let value = values(block, index + 1).get(index..).unwrap_or(&[]);
        frame.thread().run(
            frame,
            (setting.name, callback),
            value,
            abi::NULL,
            &mut Out::new(&mut []),
        )
    }

    /// Offers every first value, before the module or object is built.
    pub(crate) fn announce(self, frame: &Frame, block: Block) -> Result<(), Error> {
        let hooked = self
            .declared()
            .enumerate()
            .filter(|(_, (_, record))| record.change_hook().is_some());
        for (index, (setting, _)) in hooked {
            let given = self.assignment(&setting, frame.thread().core, &Entries::default());
            self.offer(frame, block, index)
                .map_err(|error| given.locate(&error))?;
        }
        Ok(())
    }

    pub(crate) fn position(
        self,
        core: &Core,
        name: &str,
    ) -> Result<(usize, Setting<'static>), Error> {
        let settings = self.declared().map(|(setting, _)| setting);
        settings
            .clone()
            .enumerate()
            .find(|(_, setting)| same(setting.name, name))
            .ok_or_else(|| {
                let hint = core.hint(name, &mut settings.map(|setting| setting.name));
                error!(
                    NotFound,
                    "unknown key {}.{}{hint}",
                    Str(self.name),
                    Str(name)
                )
            })
    }
}

impl SettingType<'_> {
    /// Takes a value that is not text, if it has this type.
    fn accept(self, value: Value<'_>) -> Option<Value<'_>> {
        match (self, value.as_int()) {
            (Self::Int(min, max), Some(integer)) if (min..=max).contains(&integer) => Some(value),
            (Self::Size, Some(0..)) => Some(value),
            (Self::Double, Some(integer)) => Some((integer as f64).into()),
            (Self::Double, _) => value
                .as_double()
                .filter(|number| number.is_finite())
                .map(Value::from),
            (Self::Bool, _) => value.as_bool().map(Value::from),
            _ => None,
        }
    }
}

impl Frame {
    /// Goes back to the module's lasting settings.
    pub(crate) fn drop_overlay(&self, module: &Module) {
        let block = Block::at(self.raw.settings.replace(module.settings.get().start()));
        if block != module.settings.get() {
            self.thread().arena.free(block);
        }
    }
}

/// What a key's first half names.
pub(crate) struct Target {
    pub(crate) scope: Scope<'static>,
    pub(crate) module: &'static Module,
    pub(crate) object: Option<&'static super::objects::Object>,
    pub(crate) running: bool,
}

impl Target {
    fn lasting(&self) -> &Cell<Block> {
        self.object
            .map_or(&self.module.settings, |object| &object.settings)
    }

    /// The values that a call on `thread` sees.
    pub(crate) fn current(&self, thread: &Thread) -> Block {
        self.object.map_or(
            Block::at(thread.frame(self.module).raw.settings.get()),
            |object| object.current_settings(),
        )
    }

    fn offer(&self, thread: &Thread, block: Block, index: usize) -> Result<(), Error> {
        match self.object {
            Some(object) => {
                thread.with_object(object, &mut |frame| self.scope.offer(frame, block, index))
            }
            None => self.scope.offer(thread.frame(self.module), block, index),
        }
    }

    fn drop_overlay(&self, thread: &Thread) {
        match self.object {
            Some(object) => thread.arena.clear(&object.overlay),
            None => thread.frame(self.module).drop_overlay(self.module),
        }
    }
}

impl Thread {
    pub(crate) fn target(&self, name: &str) -> Result<Target, Error> {
        match (
            self.core.find(name),
            self.core.parts.objects.filter(|_| self.is_main),
        ) {
            (Some(module), _) => Ok(Target {
                scope: Scope::of(module.note()),
                module,
                object: None,
                running: module.is(State::Running),
            }),
            (None, part) => part
                .and_then(|part| (part.target)(self.core, name))
                .ok_or_else(|| self.core.no_module(name)),
        }
    }

    /// Changes one setting, for good (`Rank::Runtime`) or until the request ends (`Rank::Request`).
    pub(crate) fn set(&self, key: &str, value: &str, rank: Rank) -> Result<(), Error> {
        let (core, (scope, name)) = (self.core, cut(key, b'.'));
        if name.is_empty() {
            return Err(error!(
                Setting,
                "{}: expected MODULE.SETTING; the host's keys change only in the file",
                Str(key)
            ));
        }
        let target = self.target(scope)?;
        let (index, setting) = target.scope.position(core, name)?;
        if target.running && !setting.runtime {
            return Err(error!(
                Denied,
                "{} can only be set in the configuration file",
                Str(key)
            ));
        } else if rank == Rank::Request && !(self.in_request.get() && target.running) {
            return Err(error!(
                Busy,
                "{}: needs an open request and a running module",
                Str(key)
            ));
        } else if rank == Rank::Request {
            self.ready(target.module.index)?;
        } else if self.overlay.iter().next().is_some() {
            return Err(error!(
                Busy,
                "{}: end the request that has changed settings first",
                Str(key)
            ));
        }
        let list = if rank == Rank::Request {
            &self.overlay
        } else {
            &core.config
        };
        let entry = Assignment::new(key, value, rank);
        if setting
            .kind
            .read(value, core.parts.double.unwrap_or(|_| None))
            .is_none()
        {
            return Err(target.scope.refusal(
                &setting,
                &entry,
                &format_args!("expected {}", setting.kind),
            ));
        }
        list.push(self.arena, entry)?;
        let result = if target.running {
            self.apply(&target, index, rank)
        } else {
            Ok(())
        };
        // Of this key's assignments at this rank, the new one stays or else the one before it.
        let is_ours = |entry: &Assignment<'_>| entry.rank == rank && same(entry.key, key);
        let newest = list
            .iter()
            .filter(is_ours)
            .last()
            .map(|entry| entry.key.as_ptr());
        list.retain(self.arena, &|entry| {
            !is_ours(&entry) || (Some(entry.key.as_ptr()) == newest) == result.is_ok()
        });
        result
    }

    fn apply(&self, target: &Target, index: usize, rank: Rank) -> Result<(), Error> {
        let block = target.scope.build(self.core, self.arena, &self.overlay)?;
        if let Err(error) = target.offer(self, block, index) {
            self.arena.free(block);
            return Err(Error::new(ErrorKind::Setting, format_args!("{error}")));
        }
        target.drop_overlay(self);
        if rank == Rank::Request {
            self.request_dirty.set(true);
        } else {
            self.arena.replace(target.lasting(), block);
        }
        match target.object {
            Some(object) if rank == Rank::Request => object.overlay.set(block),
            Some(_) => {}
            None => self.frame(target.module).raw.settings.set(block.start()),
        }
        Ok(())
    }

    fn undo_settings(&self) {
        for entry in self.overlay.iter() {
            let (scope, name) = cut(entry.key, b'.');
            if let Ok(target @ Target { running: true, .. }) = self.target(scope)
                && let Ok((index, _)) = target.scope.position(self.core, name)
            {
                // The hook hears of the old value, but may not refuse it.
                if let Err(error) = target.offer(self, target.lasting().get(), index) {
                    self.complain(&error);
                }
                target.drop_overlay(self);
            }
        }
        self.overlay.retain(self.arena, &|_| false);
    }
}

impl Core {
    /// Reports each key that nothing reads.
    fn check_keys(&self, report: KeyReport<'_>) {
        for entry in self
            .config
            .iter()
            .filter(|entry| !entry.key.starts_with(':'))
        {
            if let Err(error) = self.check_key(entry.key) {
                report(entry.key, &entry.locate(&error));
            } else if same(entry.key, "logger")
                && !entry.value.is_empty()
                && !self.may_log(entry.value)
            {
                report(
                    entry.key,
                    &entry.locate(&error!(
                        Setting,
                        "logger = {}: expected an instance or class of the kind logger",
                        Str(entry.value)
                    )),
                );
            }
        }
    }

    /// An instance whose class is missing passes, having been reported as such.
    fn may_log(&self, name: &str) -> bool {
        let declared = super::instances::declaration(&self.config, name);
        declared.is_some_and(|entry| {
            self.class(entry.value, super::NONE)
                .map_or(true, |(_, class)| class.kind() == "logger")
        })
    }

    fn check_key(&self, key: &str) -> Result<(), Error> {
        let (scope, name) = cut(key, b'.');
        if scope.len() == key.len() {
            let mut keys = HOST_KEYS.iter().copied();
            let known = keys.clone().any(|known| same(known, key));
            return if known {
                Ok(())
            } else {
                Err(error!(
                    NotFound,
                    "unknown key {}{}",
                    Str(key),
                    self.hint(key, &mut keys)
                ))
            };
        }
        let missing = match self.main().target(scope) {
            Ok(_) if name.bytes().any(|byte| byte == b'.') => {
                return Err(error!(
                    NotFound,
                    "unknown key {}: an instance is [MODULE.CLASS:NAME]",
                    Str(key)
                ));
            }
            Ok(target) => return target.scope.position(self, name).map(drop),
            // An instance whose class is missing, or an add-on that was refused, has been reported as such.
            Err(_)
                if self
                    .config
                    .iter()
                    .any(|entry| self.asks_in_vain(&entry, scope)) =>
            {
                return Ok(());
            }
            Err(missing) => missing,
        };
        // An add-on that is loaded later may have its settings in the file all the same.
        let peeked = self.source.get().and_then(|(_, addons)| {
            (addons.peek)(self, scope, &|note| {
                Scope::of(note).position(self, name).map(drop)
            })
        });
        peeked.unwrap_or_else(|| Err(missing.within(&format_args!("unknown key {}", Str(key)))))
    }

    /// Whether `entry` declares the instance `name`, or names a file of that name that was not loaded.
    fn asks_in_vain(&self, entry: &Assignment<'_>, name: &str) -> bool {
        let stem = crate::text::file_stem(entry.value);
        match entry.key.strip_prefix(':') {
            Some(instance) => same(instance, name),
            None => {
                same(entry.key, "extension")
                    && (same(stem, name) || stem.strip_prefix("lib") == Some(name))
                    && !self
                        .all()
                        .any(|module| module.image.get().request() == entry.value)
            }
        }
    }
}
