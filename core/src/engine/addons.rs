//! Add-ons: asking the source for them, opening them, and falling back to the next candidate.
//!
//! The resolver reaches this through the `Addons` table, so a host without a source links none of it.

use super::resolve::{Report, no_source};
use super::{Core, File, Hosted, Image, Module, NONE, mark};
use crate::arena::{Block, print};
use crate::entry::{self, Callbacks, Legacy};
use crate::text::{Lossy, Show, Str, cut, file_stem, same, trim};
use crate::{
    Code, Error, ErrorKind, Level, Note, Opening, Query, Relation, Source, State, error, version,
};
use core::fmt;

type Requests<'r, 's> = &'r mut dyn Iterator<Item = &'s str>;
type Look<'r> = &'r dyn Fn(Note<'static>) -> Result<(), Error>;

pub(crate) struct Addons {
    pub(crate) require: fn(&Core, &str) -> Result<&'static Module, Error>,
    pub(crate) gather: fn(&Core),
    pub(crate) open: fn(&Core, &Module) -> Result<(), Error>,
    pub(crate) failed: fn(&Core, &Module),
    pub(crate) discard: fn(&Core, Image),
    pub(crate) why_missing: fn(&Core, &str) -> Option<Error>,
    pub(crate) peek: fn(&Core, &str, Look<'_>) -> Option<Result<(), Error>>,
    pub(crate) stage_all: fn(&Core, Requests<'_, '_>, Report<'_>) -> Result<(), Error>,
}

#[cfg_attr(target_os = "none", expect(dead_code))]
pub(crate) const ADDONS: Addons = Addons {
    require: Core::require,
    gather: Core::gather,
    open: Core::open,
    failed: Core::fall_back,
    discard: Core::discard,
    why_missing: |core, name| {
        let (image, refusal) = core.fetch_usable(name, 0, Some(name));
        image.inspect(|image| core.discard(*image));
        refusal
    },
    peek: Core::peek,
    stage_all: Core::stage_all,
};

impl Image {
    /// The name that finds this add-on again. An `ext_entry` add-on is found by its file's.
    fn asked_as(&self) -> &'static str {
        if self.file().legacy {
            self.note.text(b'f')
        } else {
            self.note.name()
        }
    }
}

impl Core {
    /// The other module, if any, whose name `image` would take in `module`'s slot.
    fn rival(&self, module: &Module, image: &Image) -> Option<&'static Module> {
        self.named(image.note.name())
            .filter(|holder| holder.index != module.index)
    }

    fn the_source(&self, request: &str) -> Result<&'static dyn Source, Error> {
        self.source
            .get()
            .map(|(source, _)| source)
            .ok_or_else(|| no_source(request))
    }

    /// Writes the note that an `ext_entry` add-on lacks.
    fn legacy_note(&self, records: fmt::Arguments<'_>) -> Result<Note<'static>, Error> {
        let mut buffer = self.arena.buffer(16 + print(&mut [], records))?;
        buffer
            .iter_mut()
            .zip(Note::HEADER.iter().flat_map(|word| word.to_ne_bytes()))
            .for_each(|(to, from)| *to = from);
        print(buffer.get_mut(16..).unwrap_or_default(), records);
        self.adopt_note(buffer.keep(), true)
    }

    fn adopt_note(&self, block: Block, legacy: bool) -> Result<Note<'static>, Error> {
        Note::parse_as(block.bytes(), legacy).inspect_err(|_| self.arena.free(block))
    }

    /// Asks the source for one candidate. The caller installs or discards the image.
    pub(crate) fn fetch(
        &self,
        request: &str,
        attempt: u8,
        reloading: bool,
    ) -> Result<Option<Image>, Error> {
        let warn = |text: &dyn fmt::Display| self.main().log(Level::Warning, "modreg", text);
        let query = Query {
            request,
            attempt,
            reloading,
            config: self.config(),
            warn: &warn,
        };
        let Some(found) = self.the_source(request)?.find(query)? else {
            return Ok(None);
        };
        let file = File {
            about: Block::NONE,
            token: found.token,
            attempt,
            legacy: found.note.is_none(),
        };
        let mut image = Image {
            file: Hosted::new(file),
            ..Image::EMPTY
        };
        let (origin, requires) = (Lossy(&found.origin), Lossy(&found.requires));
        let filled = (|| {
            let about = self
                .arena
                .text(format_args!("{origin}\0{}\0{requires}", Str(request)))?;
            image.file = Hosted::new(File { about, ..file });
            // Until it is opened, an `ext_entry` add-on goes by its path.
            let stem = Str(file_stem(if request.as_bytes().contains(&b'/') {
                image.origin()
            } else {
                request
            }));
            image.note = match found.note {
                Some(note) if note.is_from(&self.arena) => self.adopt_note(note.keep(), false)?,
                Some(_) => return Err(error!(Invalid, "its note is in another registry's memory")),
                None => self.legacy_note(format_args!("N{origin}\0f{stem}\0"))?,
            };
            self.check_floor(&image)
        })();
        filled.map(|()| Some(image)).map_err(|error| {
            self.discard(image);
            error.within(&origin)
        })
    }

    /// Applies `min_version = NAME VERSION`.
    fn check_floor(&self, image: &Image) -> Result<(), Error> {
        let has = image.note.version();
        for floor in self.config().all("min_version") {
            let (name, least) = cut(floor, b' ');
            let applies = same(name, image.note.name()) || same(name, image.note.text(b'f'));
            if applies && (has.is_empty() || version::compare(has, trim(least)).is_lt()) {
                return Err(error!(
                    Denied,
                    "version \"{}\" is below min_version = {}",
                    Str(has),
                    Str(floor)
                ));
            }
        }
        Ok(())
    }

    /// The first usable candidate from `attempt` on, and the first refusal on the way to it.
    fn fetch_usable(
        &self,
        request: &str,
        attempt: u8,
        name: Option<&str>,
    ) -> (Option<Image>, Option<Error>) {
        let mut refusal = None;
        for attempt in attempt..u8::MAX {
            let error = match self.fetch(request, attempt, false) {
                Ok(Some(image))
                    if !image.file().legacy
                        && name.is_some_and(|name| !same(name, image.note.name())) =>
                {
                    let error = error!(
                        Invalid,
                        "{}: holds the module {}",
                        Str(image.origin()),
                        Str(image.note.name())
                    );
                    self.discard(image);
                    error
                }
                Ok(image) => return (image, refusal),
                Err(error) => error,
            };
            let last = error.kind() == ErrorKind::NotFound || self.source.get().is_none();
            refusal.get_or_insert(error);
            if last {
                break;
            }
        }
        (None, refusal)
    }

    /// Shows the note of an add-on that is not loaded, if there is one of that name.
    fn peek(&self, name: &str, look: Look<'_>) -> Option<Result<(), Error>> {
        let image = self.fetch_usable(name, 0, Some(name)).0?;
        let result = look(image.note);
        self.discard(image);
        Some(result)
    }

    fn note_fallback(&self, module: &Module, cause: &dyn fmt::Display) {
        let origin = Str(module.image.get().origin());
        self.main().log(
            Level::Warning,
            "modreg",
            &format_args!("{cause}; falling back to {origin}"),
        );
        if module.fallback.get().is_none() {
            module
                .fallback
                .set(self.arena.text(format_args!("{cause}")).unwrap_or_default());
        }
    }

    /// Gives an add-on a slot, or finds the one that it has. With `name`, the note must agree.
    pub(crate) fn stage(
        &self,
        request: &str,
        name: Option<&str>,
    ) -> Result<&'static Module, Error> {
        let (image, refusal) = match self.fetch_usable(request, 0, name) {
            (Some(image), refusal) => (image, refusal),
            (None, refusal) => {
                let error =
                    refusal.unwrap_or_else(|| error!(NotFound, "{}: no such add-on", Str(request)));
                let absent = error.kind() == ErrorKind::NotFound || self.source.get().is_none();
                return self.find(request).filter(|_| absent).ok_or(error);
            }
        };
        let twin = self
            .all()
            .find(|module| module.image.get().file().token == image.file().token);
        let failed = |module: &&Module| module.image.get().is_addon() && module.has_failed();
        let slot = match (twin, self.named(image.note.name())) {
            (Some(module), _) => {
                self.discard(image);
                return Ok(module);
            }
            // The candidate was tried, and this module is the one that took its place.
            (_, Some(module))
                if !failed(&module)
                    && module.image.get().file().attempt > 0
                    && module.image.get().request() == request =>
            {
                self.discard(image);
                return Ok(module);
            }
            (_, holder) => match holder.filter(failed) {
                Some(module) => {
                    self.discard(self.install(module, image));
                    self.arena.free(module.fallback.take());
                    module.requeue(&self.arena);
                    Ok(module)
                }
                None => self.register(image).inspect_err(|_| self.discard(image)),
            },
        }?;
        if let Some(refusal) = refusal {
            self.note_fallback(slot, &refusal);
        }
        Ok(slot)
    }

    pub(crate) fn require(&self, name: &str) -> Result<&'static Module, Error> {
        self.find(name)
            .map_or_else(|| self.stage(name, Some(name)), Ok)
    }

    pub(crate) fn stage_all(
        &self,
        wanted: Requests<'_, '_>,
        report: Report<'_>,
    ) -> Result<(), Error> {
        for request in wanted {
            self.stage(request, None)?.mark(mark::WANTED | mark::MANUAL);
        }
        for entry in self
            .config()
            .entries()
            .filter(|entry| same(entry.key, "extension"))
        {
            // What this line loaded earlier stays as it is, whatever its file holds by now.
            let loaded = self
                .all()
                .find(|module| module.image.get().request() == entry.value);
            match loaded
                .filter(|module| module.image.get().is_addon())
                .map_or_else(|| self.stage(entry.value, None), Ok)
            {
                Ok(module) => module.mark(mark::KEEP),
                Err(error) => report(&entry.locate(&error)),
            }
        }
        for entry in self
            .config()
            .entries()
            .filter(|entry| entry.key.starts_with(':'))
        {
            // If this fails, the instance says so when its turn comes.
            if let Ok(module) = self.require(cut(entry.value, b'.').0) {
                module.mark(mark::KEEP);
            }
        }
        for name in self.config().all("required") {
            self.require(name)
                .map_err(|error| error.within(&Str("required")))?
                .mark(mark::KEEP);
        }
        Ok(())
    }

    /// Finds all required modules before any starts, so that no order of requests changes the result.
    fn gather(&self) {
        for module in self
            .config()
            .all("required")
            .filter_map(|name| self.find(name))
        {
            module.mark(mark::ESSENTIAL);
        }
        let mut again = true;
        while core::mem::take(&mut again) {
            for module in self
                .modules
                .iter()
                .filter(|module| module.is(State::Pending) && !module.has(mark::GATHERED))
            {
                module.mark(mark::GATHERED);
                for need in module
                    .image
                    .get()
                    .dependencies()
                    .filter(|need| need.relation == Relation::Requires)
                {
                    // The resolver asks again for one that is missing, and reports why.
                    let Ok(other) = self.require(need.name) else {
                        continue;
                    };
                    if module.has(mark::ESSENTIAL) && !other.has(mark::ESSENTIAL) {
                        other.mark(mark::ESSENTIAL);
                        other.unmark(mark::GATHERED);
                    }
                    again |= other.is(State::Pending) && !other.has(mark::GATHERED);
                }
            }
        }
    }

    fn open(&self, module: &Module) -> Result<(), Error> {
        let mut image = module.image.get();
        let result = self.open_image(module, &mut image);
        if image.file().legacy && result.is_ok() {
            let old = self.install(module, image).note;
            if old.bytes().as_ptr() != image.note.bytes().as_ptr() {
                self.arena.free(Block::at(old.bytes().as_ptr()));
            }
        }
        module.image.set(image);
        result.inspect_err(|error| {
            module.mark(if error.kind() == ErrorKind::Quarantined {
                0
            } else {
                mark::REFUSED
            })
        })
    }

    /// Opens `image` for `module`'s slot, unless it is open. An `ext_entry` add-on gets a new note,
    /// and the caller frees the old one.
    #[allow(unsafe_code)]
    pub(crate) fn open_image(&self, module: &Module, image: &mut Image) -> Result<(), Error> {
        let (source, origin) = (self.the_source(image.request())?, Str(image.origin()));
        source.starting(Some(image.file().token), self.config());
        if image.callbacks != Callbacks::NONE {
            return Ok(());
        }
        let opened = source.open(Opening {
            token: image.file().token,
            origin: origin.0,
            name: (!image.file().legacy).then(|| image.note.name()),
            essential: module.has(mark::ESSENTIAL),
            config: self.config(),
        });
        let mut adopt = |code| match (code, image.file().legacy) {
            (Code::Unrun, _) => Ok(Callbacks::UNRUN),
            (Code::Entry(raw), false) => {
                // SAFETY: the source vouches for the entry while the image holds its token.
                let (note, table) = unsafe { entry::read(raw)? };
                if note != image.note.bytes() {
                    return Err(error!(Invalid, "its entry does not agree with its note"));
                }
                Callbacks::check(table.unwrap_or_default(), image.note)
            }
            (Code::Legacy(raw), true) => {
                // SAFETY: as above.
                let table = unsafe { Legacy::read(raw)? };
                let functions = Show(|f: &mut fmt::Formatter<'_>| {
                    table
                        .functions()
                        .try_for_each(|name| write!(f, "L{}\0", Lossy(name)))
                });
                let (name, stem) = (Lossy(table.name()), Str(image.note.text(b'f')));
                let named = Image {
                    note: self.legacy_note(format_args!("N{name}\0f{stem}\0{functions}"))?,
                    ..*image
                };
                let fits = match self.rival(module, &named) {
                    Some(holder) => Err(error!(
                        NameTaken,
                        "the name {name} is taken by {}",
                        Str(holder.image.get().origin())
                    )),
                    None => self
                        .check_room(&named, module.note().functions().count())
                        .and_then(|()| self.admit(module, &named)),
                };
                fits.inspect_err(|_| self.arena.free(Block::at(named.note.bytes().as_ptr())))?;
                image.note = named.note;
                Ok(table.callbacks())
            }
            _ => Err(error!(Invalid, "its entry does not agree with its note")),
        };
        image.callbacks = opened
            .and_then(&mut adopt)
            .map_err(|error| error.within(&origin))?;
        Ok(())
    }

    /// Lets go of the code of an add-on that is not running. Its note stays.
    pub(crate) fn close(&self, module: &Module) {
        let image = module.image.get();
        if image.is_addon() {
            self.release(&image);
            let file = Hosted::new(File {
                token: NONE,
                ..image.file()
            });
            module.image.set(Image {
                file,
                callbacks: Callbacks::NONE,
                ..image
            });
        }
    }

    #[allow(unsafe_code)]
    fn release(&self, image: &Image) {
        if let (false, Some((source, _))) = (image.file().token == NONE, self.source.get()) {
            // SAFETY: the image held the token and is not running, and its note vouches for unmapping.
            unsafe { source.release(image.file().token, image.note.unmappable()) };
        }
    }

    pub(crate) fn discard(&self, image: Image) {
        self.release(&image);
        if image.is_addon() {
            if !image.note.bytes().is_empty() {
                self.arena.free(Block::at(image.note.bytes().as_ptr()));
            }
            self.arena.free(image.file().about);
        }
    }

    /// After a failure: closes the add-on, and queues its next candidate if there is one.
    fn fall_back(&self, module: &Module) {
        let old = module.image.get();
        self.close(module);
        if !old.is_addon() || old.file().attempt == u8::MAX {
            return;
        }
        let Some(image) = self
            .fetch_usable(old.request(), old.file().attempt + 1, Some(old.asked_as()))
            .0
        else {
            return;
        };
        if self.rival(module, &image).is_some() {
            return self.discard(image);
        }
        self.discard(self.install(module, image));
        self.note_fallback(module, &Str(module.reason()));
        module.requeue(&self.arena);
    }

    /// Queues a module that is not running, with whatever its file now holds.
    pub(crate) fn requeue_fresh(&self, module: &Module) -> Result<(), Error> {
        let old = module.image.get();
        if old.is_addon() && old.file().token == NONE {
            let (image, refusal) = self.fetch_usable(old.request(), 0, Some(old.asked_as()));
            let Some(image) = image else {
                return Err(refusal.unwrap_or_else(|| module.error()));
            };
            if let Some(holder) = self.rival(module, &image) {
                let error = self.name_taken(&image, holder);
                self.discard(image);
                return Err(error);
            }
            self.discard(self.install(module, image));
            self.arena.free(module.fallback.take());
            if let Some(refusal) = refusal {
                self.note_fallback(module, &refusal);
            }
        }
        module.requeue(&self.arena);
        Ok(())
    }

    /// Queues the failed modules that `module` requires, and theirs.
    fn requeue_needs(&self, module: &Module) {
        module.mark(mark::KEEP | mark::RETRIED);
        while let Some(next) = self.all().find(|other| other.has(mark::KEEP)) {
            next.unmark(mark::KEEP);
            for need in next
                .image
                .get()
                .dependencies()
                .filter(|need| need.relation == Relation::Requires)
            {
                let idle = |other: &&Module| !other.is(State::Running) && !other.has(mark::RETRIED);
                if let Some(other) = self.require(need.name).ok().filter(idle)
                    && self.requeue_fresh(other).is_ok()
                {
                    other.mark(mark::KEEP | mark::RETRIED);
                }
            }
        }
    }

    /// Starts `module` with what it needs, and then the modules that were skipped for want of it.
    pub(crate) fn bring_up(&self, module: &Module) -> Result<(), Error> {
        module.mark(mark::WANTED);
        if module.has_failed() || module.is(State::Stopped) {
            self.requeue_fresh(module)?;
        }
        self.requeue_needs(module);
        self.start_pending();
        let result = self.outcome(mark::WANTED);
        if module.has(mark::REFUSED) {
            self.remove_new();
        } else if result.is_err() {
            // The causes are in the error.
            self.all().for_each(|other| other.unmark(mark::UNREPORTED));
        }
        let ready = |need: crate::Dependency<'_>| {
            need.relation != Relation::Requires
                || self
                    .find(need.name)
                    .is_some_and(|other| other.is(State::Running))
        };
        let due = |other: &&Module| {
            other.is(State::Skipped)
                && !other.has(mark::KEEP | mark::WANTED)
                && other.image.get().dependencies().all(ready)
        };
        while let (true, Some(other)) = (result.is_ok(), self.all().find(due)) {
            other.mark(mark::KEEP);
            if self.requeue_fresh(other).is_ok() {
                self.start_pending();
            }
        }
        result
    }

    /// Takes back the add-ons that this operation brought in.
    pub(crate) fn remove_new(&self) {
        let new = |module: &&Module| module.has(mark::NEW) && module.image.get().is_addon();
        while let Some(module) = self.running().rfind(new).or_else(|| self.all().find(new)) {
            self.remove(module);
        }
    }
}
