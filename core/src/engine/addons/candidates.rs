//! Asking the sources for the files that could answer a request. None of their code runs here.

use crate::code::image::{Image, Position};
use crate::code::source::{Candidate, Query, Source};
use crate::declare::core_keys::MIN_VERSION;
use crate::declare::version;
use crate::engine::change::boot::no_source;
use crate::engine::run::parts::Look;
use crate::engine::run::report;
use crate::engine::run::thread::Thread;
use crate::error::{Error, ErrorKind};
use crate::fault::{Fault, Outcome, fault};
use crate::memory::erased::Erased;
use crate::text::{first_word, same};

/// The candidate at one position. If that is a source's first and it has none, a later source's.
pub(crate) fn fetch(
    thread: &Thread,
    request: &str,
    mut position: Position,
    reloading: bool,
) -> Outcome<'static, Option<Image>> {
    let message = thread.message();
    // Where an earlier source has looked, in case a later one has nothing to say.
    let mut absence = None;
    loop {
        let Some(source) = thread.hooks().source(position.source) else {
            return Err(message.detach(no_source(request)));
        };
        let next = position.source.checked_add(1);
        let next = next.filter(|&next| thread.hooks().source(next).is_some());
        let warn = &|text: &dyn core::fmt::Display| report::warn(thread, text);
        let found = source.find(Query {
            request,
            attempt: position.attempt,
            reloading,
            config: thread.config(),
            warn,
        });
        match found.map_err(|error| message.record(error)) {
            Ok(Some(found)) => {
                absence.inspect(|_| message.forget());
                return adopt(thread, (source, position), request, found).map(Some);
            }
            Ok(None) => {}
            Err(fault) if fault.kind() == ErrorKind::NotFound => absence = Some(fault),
            Err(fault) => return Err(fault),
        }
        match next {
            Some(source) => position = Position { source, attempt: 0 },
            None => return absence.map_or(Ok(None), Err),
        }
    }
}

/// Not inlined, so that its errors take no stack while a source reads a file.
#[inline(never)]
fn adopt(
    thread: &Thread,
    from: (Erased<dyn Source>, Position),
    request: &str,
    found: Candidate<'_>,
) -> Outcome<'static, Image> {
    let message = thread.message();
    let image = Image::found(thread.arena(), from, request, found)
        .map_err(|error| message.record(error))?;
    check_floor(thread, &image).map_err(|fault| message.about(image.place(), fault))?;
    Ok(image)
}

/// Applies `min_version = NAME VERSION`.
fn check_floor<'a>(thread: &'a Thread, image: &'a Image) -> Outcome<'a> {
    let has = image.note().version();
    for floor in thread.entries().all(&MIN_VERSION) {
        let (name, least) = first_word(floor);
        let applies = same(name, image.name()) || same(name, image.file_name());
        if applies && (has.is_empty() || version::compare(has, least).is_lt()) {
            return Err(fault!(BelowMinVersion, has, floor));
        }
    }
    Ok(())
}

/// A search for a usable candidate, with the first refusal on its way.
///
/// An error is large, and this one stays on the stack while sources read files. So the caller lends
/// its place, and only functions that are not inlined move it.
#[derive(Default)]
pub(crate) struct Search(Option<Error>);

impl Search {
    /// Looks from a position on. With `name`, the note must agree.
    pub(crate) fn first_usable(
        &mut self,
        thread: &Thread,
        request: &str,
        from: Position,
        name: Option<&str>,
    ) -> Option<Image> {
        let is_other = |image: &Image| {
            image.alias().is_none() && name.is_some_and(|name| !same(name, image.name()))
        };
        for attempt in from.attempt..u8::MAX {
            let fault = match fetch(thread, request, Position { attempt, ..from }, false) {
                Ok(Some(image)) if is_other(&image) => {
                    thread
                        .message()
                        .detach(fault!(HoldsOtherModule, image.place(), image.name()))
                }
                Ok(image) => return image,
                Err(fault) => fault,
            };
            self.refuse(thread, fault);
            if fault.kind() == ErrorKind::NotFound || thread.addons().is_none() {
                break;
            }
        }
        None
    }

    #[inline(never)]
    fn refuse(&mut self, thread: &Thread, fault: Fault<'_>) {
        self.0.get_or_insert(thread.message().explain(fault));
    }

    pub(crate) fn refusal(&self) -> Option<&Error> {
        self.0.as_ref()
    }

    /// Why nothing was found: the refusal, or else `otherwise`.
    #[inline(never)]
    pub(crate) fn failure(&mut self, thread: &Thread, otherwise: Fault<'_>) -> Fault<'static> {
        thread
            .message()
            .record(self.0.take().unwrap_or_else(|| otherwise.into()))
    }
}

/// Shows the note of an add-on that is not loaded. The outer error says why there is none.
pub(crate) fn peek(
    thread: &Thread,
    name: &str,
    look: Look<'_>,
) -> Result<Result<(), Error>, Error> {
    let mut search = Search::default();
    match search.first_usable(thread, name, Position::default(), Some(name)) {
        Some(image) => Ok(look(image.note())),
        None => Err(search.0.unwrap_or_else(|| fault!(NoAddon, name).into())),
    }
}
