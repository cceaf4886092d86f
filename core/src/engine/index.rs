//! Finding modules and functions by name.

use super::{Core, Function, Image, Module, NONE, Site, mark, row};
use crate::text::{Hint, Num, Str, same};
use crate::{Error, State, error};
use core::cell::Cell;
use core::cmp::Ordering;

/// The first and last eight bytes of a name that has as many.
#[inline(always)]
fn words(name: &[u8]) -> Option<(u64, u64)> {
    Some((
        u64::from_le_bytes(*name.first_chunk()?),
        u64::from_le_bytes(*name.last_chunk()?),
    ))
}

/// The first and last bytes of a name. Up to 16 bytes, these and the length are the whole of it.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn ends(name: &[u8]) -> (u64, u64) {
    if let Some(words) = words(name) {
        words
    } else if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
        (
            u32::from_le_bytes(*first).into(),
            u32::from_le_bytes(*last).into(),
        )
    } else {
        (
            name.iter()
                .fold(0, |word, &byte| word << 8 | u32::from(byte))
                .into(),
            0,
        )
    }
}

fn lower(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().map(|byte| byte.to_ascii_lowercase())
}

impl Core {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn bucket(&self, name: &[u8], (first, last): (u64, u64)) -> Option<&Cell<u16>> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut hash = first.wrapping_mul(ODD) ^ last;
        if name.len() > 16 {
            let middle = name.as_chunks().0.iter().skip(1);
            hash = middle.fold(hash, |hash, word| {
                (hash ^ hash >> 32).wrapping_mul(ODD) ^ u64::from_le_bytes(*word)
            });
        }
        let hash = (hash ^ hash >> 32).wrapping_mul(ODD) >> 32;
        self.buckets
            .get(((hash * self.buckets.len() as u64) >> 32) as usize)
    }

    /// The function called `module.function`, with the module's name in lower case.
    #[inline(always)]
    pub(crate) fn lookup(&self, name: &str) -> Option<&'static Function> {
        // Only a name that its two ends cover is looked up in the caller's own code, which keeps that small.
        match words(name.as_bytes()) {
            Some(ends) if name.len() <= 16 => {
                self.probe(name.as_bytes(), ends, |key| words(key) == Some(ends))
            }
            _ => self.lookup_compactly(name.as_bytes()),
        }
    }

    #[inline(never)]
    fn lookup_compactly(&self, name: &[u8]) -> Option<&'static Function> {
        self.probe(name, ends(name), |key| key == name)
    }

    /// The first function in the name's bucket whose key has its length and is `equal`.
    #[inline(always)]
    fn probe(
        &self,
        name: &[u8],
        ends: (u64, u64),
        equal: impl Fn(&[u8]) -> bool,
    ) -> Option<&'static Function> {
        let mut index = self.bucket(name, ends)?.get();
        loop {
            let function = self.functions.rows().get(usize::from(index))?;
            let key = function.site.get().name().as_bytes();
            if key.len() == name.len() && equal(key) {
                return Some(function);
            }
            index = function.next.get();
        }
    }

    #[inline(never)]
    pub(crate) fn resolve(&self, name: &str) -> Result<&'static Function, Error> {
        self.lookup_compactly(name.as_bytes())
            .map_or_else(|| self.lookup_slowly(name), Ok)
    }

    /// Finds a function whatever the case of its module's name, or says why there is none.
    #[cold]
    #[inline(never)]
    pub(crate) fn lookup_slowly(&self, name: &str) -> Result<&'static Function, Error> {
        // The name of an `ext_entry` add-on may itself hold dots.
        let mut splits = name.bytes().enumerate().filter(|(_, byte)| *byte == b'.');
        let found =
            splits.find_map(|(at, _)| Some((self.find(name.get(..at)?)?, name.get(at + 1..)?)));
        let Some((module, wanted)) = found else {
            return Err(match crate::text::cut(name, b'.') {
                (_, "") => error!(NotFound, "{}: expected MODULE.FUNCTION", Str(name)),
                (module, _) => self.no_module(module),
            });
        };
        if !module.is(State::Running) {
            return Err(module.error());
        }
        let short = |function: &Function| {
            function
                .site
                .get()
                .name()
                .get(module.name().len() + 1..)
                .unwrap_or("")
        };
        let own = || {
            self.functions
                .rows()
                .iter()
                .filter(|function| function.site.get().module == module.index)
        };
        own()
            .find(|function| short(function) == wanted)
            .ok_or_else(|| {
                let hint = self.hint(wanted, &mut own().map(short));
                error!(
                    NotFound,
                    "{} has no function {}{}",
                    module.label(),
                    Str(wanted),
                    hint
                )
            })
    }

    pub(crate) fn hint(
        &self,
        typed: &str,
        candidates: &mut dyn Iterator<Item = &'static str>,
    ) -> Hint<'static> {
        self.parts
            .hint
            .map_or(Hint(None), |hint| hint(typed, candidates))
    }

    pub(crate) fn no_module(&self, name: &str) -> Error {
        error!(
            NotFound,
            "no module {}{}",
            Str(name),
            self.hint(name, &mut self.all().map(Module::name))
        )
    }

    #[inline(never)]
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.by_name.items().binary_search_by(|index| -> Ordering {
            lower(self.module(index.get()).name()).cmp(lower(name))
        })
    }

    /// The module whose own name this is.
    pub(crate) fn named(&self, name: &str) -> Option<&'static Module> {
        Some(self.module(self.by_name.items().get(self.position(name).ok()?)?.get()))
    }

    /// The module of this name, or else an `ext_entry` add-on whose file has it.
    #[inline(never)]
    pub(crate) fn find(&self, name: &str) -> Option<&'static Module> {
        let by_file = |module: &&Module| {
            module.image.get().file().legacy && same(module.note().text(b'f'), name)
        };
        self.named(name)
            .or_else(|| self.any_legacy.get().then(|| self.all().find(by_file))?)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&'static Module, Error> {
        self.find(name).ok_or_else(|| self.no_module(name))
    }

    pub(crate) fn name_taken(&self, image: &Image, holder: &Module) -> Error {
        let (new, old) = (Str(image.origin()), Str(holder.image.get().origin()));
        error!(
            NameTaken,
            "{new}: the name {} is taken by {old}",
            holder.label()
        )
    }

    /// Gives `image` a slot, where it waits to be started.
    pub(crate) fn register(&self, image: Image) -> Result<&'static Module, Error> {
        if let Some(holder) = self.named(image.note.name()) {
            return Err(self.name_taken(&image, holder));
        }
        let rest = self
            .modules
            .get(self.free_module.get().into()..)
            .unwrap_or(&[]);
        let Some(module) = rest.iter().find(|module| module.name().is_empty()) else {
            let (name, capacity) = (Str(image.note.name()), Num(self.modules.len()));
            return Err(error!(
                Full,
                "{name}: the table of {capacity} modules is full: raise MAX_EXT_NUM or MODULES"
            ));
        };
        self.free_module.set(module.index + 1);
        module.marks.set(mark::NEW);
        self.install(module, image);
        module.requeue(&self.arena);
        Ok(module)
    }

    /// Puts `image`, whose name no other module has, in the slot, and gives back the one it replaces.
    pub(crate) fn install(&self, module: &Module, image: Image) -> Image {
        if !module.name().is_empty() {
            self.by_name.remove(module.index);
        }
        let old = module.image.replace(image);
        module.unmark(mark::CONFLICTS | mark::OVERRIDES);
        if module.name().is_empty() {
            self.free_module
                .set(self.free_module.get().min(module.index));
            return old;
        }
        let (Ok(at) | Err(at)) = self.position(module.name());
        self.by_name.insert(at, module.index);
        module.mark(if image.note.records().has(b"X") {
            mark::CONFLICTS
        } else {
            0
        });
        module.mark(if image.note.records().has(b"O") {
            mark::OVERRIDES
        } else {
            0
        });
        self.any_conflict
            .set(self.any_conflict.get() | module.has(mark::CONFLICTS));
        self.any_legacy
            .set(self.any_legacy.get() | image.file().legacy);
        old
    }

    /// Whether the function table can take the functions of `image`, once `freed` slots are back.
    pub(crate) fn check_room(&self, image: &Image, freed: usize) -> Result<(), Error> {
        let (needed, capacity) = (image.note.functions().count(), self.functions.capacity());
        if usize::from(self.functions_used.get()) + needed <= capacity + freed {
            return Ok(());
        }
        Err(error!(
            Full,
            "the table of {} functions has no room for {} more: raise FUNCTIONS",
            Num(capacity),
            Num(needed)
        ))
    }

    /// Takes a slot that was freed, or else a new one.
    fn vacant_function(&self) -> u16 {
        if let Some(freed) = self
            .functions
            .rows()
            .get(usize::from(self.free_function.get()))
        {
            return self.free_function.replace(freed.next.get());
        }
        let function = Function {
            site: Cell::new(Site::new("", NONE)),
            handler: Cell::new(crate::entry::unrun),
            shape: Cell::default(),
            callback: Cell::new(0),
            next: Cell::new(NONE),
        };
        self.functions.push(function).unwrap_or(NONE)
    }

    /// Enters the module's functions, for which there is room. They can be called once it has started.
    pub(crate) fn publish(&self, module: &Module) -> Result<(), Error> {
        let image = module.image.get();
        let records = image
            .note
            .records()
            .filter(|record| matches!(record.tag, b'F' | b'L'));
        let prefix = module.name().len() + 1;
        let size = records
            .clone()
            .map(|record| prefix + record.signature().name().len())
            .sum();
        let mut keys = self.arena.buffer(size)?;
        let mut places = keys.iter_mut();
        for record in records.clone() {
            for byte in lower(module.name())
                .chain(*b".")
                .chain(record.signature().name().bytes())
            {
                if let Some(place) = places.next() {
                    *place = byte;
                }
            }
        }
        module.keys.set(keys.keep());
        let mut rest = module.keys.get().bytes();
        for record in records {
            let (signature, index) = (record.signature(), self.vacant_function());
            let (key, later) = rest
                .split_at_checked(prefix + signature.name().len())
                .unwrap_or_default();
            let function = row(self.functions.rows(), index);
            rest = later;
            function.site.set(Site {
                name: key.as_ptr(),
                length: key.len() as u16,
                module: module.index,
            });
            function.handler.set(image.handler(record.callback));
            function.shape.set(signature.shape().unwrap_or_default());
            function.callback.set(record.callback);
            function.next.set(
                self.bucket(key, ends(key))
                    .map_or(NONE, |head| head.replace(index)),
            );
            self.functions_used.set(self.functions_used.get() + 1);
        }
        Ok(())
    }

    pub(crate) fn unpublish(&self, module: &Module) {
        let mut rest = module.keys.get().bytes();
        for (signature, _) in module.note().functions() {
            let Some((key, later)) =
                rest.split_at_checked(module.name().len() + 1 + signature.name().len())
            else {
                break;
            };
            let mut link = self.bucket(key, ends(key));
            rest = later;
            while let Some((head, function)) = link
                .and_then(|link| Some((link, self.functions.rows().get(usize::from(link.get()))?)))
            {
                if function.site.get().module != module.index {
                    link = Some(&function.next);
                    continue;
                }
                function.next.set(
                    self.free_function
                        .replace(head.replace(function.next.get())),
                );
                function.site.set(Site::new("", NONE));
                self.functions_used.set(self.functions_used.get() - 1);
            }
        }
        self.arena.clear(&module.keys);
    }
}
