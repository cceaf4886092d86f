//! Asking the sources for the files that could answer a request. None of their code runs here.

use crate::code::image::{Image, Position};
use crate::code::source::Query;
use crate::declare::core_keys::MIN_VERSION;
use crate::declare::version;
use crate::engine::change::boot::no_source;
use crate::engine::run::parts::Look;
use crate::engine::run::report;
use crate::engine::run::thread::Thread;
use crate::error::{Error, ErrorKind};
use crate::fault::{Fault, Outcome, Subject, fault};
use crate::text::{first_word, same};

/// The candidate at one position. If that is a source's first and it has none, a later source's.
pub(crate) fn fetch(
    thread: &Thread,
    request: &str,
    mut position: Position,
    reloading: bool,
) -> Result<Option<Image>, Error> {
    let hooks = thread.tables().hooks();
    // Where an earlier source has looked, in case a later one has nothing to say.
    let mut absence = None;
    loop {
        let source = hooks
            .source(position.source)
            .ok_or_else(|| no_source(request))?;
        let warn = &|text: &dyn core::fmt::Display| report::warn(thread, text);
        let query = Query {
            request,
            attempt: position.attempt,
            reloading,
            config: thread.config(),
            warn,
        };
        let found = source.find(query);
        let is_absent = found
            .as_ref()
            .map_or_else(|error| error.kind() == ErrorKind::NotFound, Option::is_none);
        if let Some(next) = position
            .source
            .checked_add(1)
            .filter(|&next| is_absent && hooks.source(next).is_some())
        {
            position = Position {
                source: next,
                attempt: 0,
            };
            absence = found.err().or(absence);
            continue;
        }
        let Some(found) = found? else {
            return absence.map_or(Ok(None), Err);
        };
        let image = Image::found(thread.arena(), (source, position), request, found)?;
        check_floor(thread, &image)
            .map_err(|fault| Error::from(fault).within(&Subject::Text(image.place())))?;
        return Ok(Some(image));
    }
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

/// The first usable candidate, and the first refusal on the way to it.
pub(crate) struct Search {
    pub(crate) image: Option<Image>,
    pub(crate) refusal: Option<Error>,
}

/// Looks from a position on. With `name`, the note must agree.
pub(crate) fn first_usable(
    thread: &Thread,
    request: &str,
    from: Position,
    name: Option<&str>,
) -> Search {
    let mut refusal = None;
    for attempt in from.attempt..u8::MAX {
        let error = match fetch(thread, request, Position { attempt, ..from }, false) {
            Ok(Some(image))
                if image.alias().is_none()
                    && name.is_some_and(|name| !same(name, image.name())) =>
            {
                fault!(HoldsOtherModule, image.place(), image.name()).into()
            }
            Ok(image) => return Search { image, refusal },
            Err(error) => error,
        };
        let is_last = error.kind() == ErrorKind::NotFound || thread.addons().is_none();
        refusal.get_or_insert(error);
        if is_last {
            break;
        }
    }
    Search {
        image: None,
        refusal,
    }
}

/// Shows the note of an add-on that is not loaded. The outer error says why there is none.
pub(crate) fn peek(
    thread: &Thread,
    name: &str,
    look: Look<'_>,
) -> Result<Result<(), Error>, Error> {
    let Search { image, refusal } = first_usable(thread, name, Position::default(), Some(name));
    image
        .map(|image| look(image.note()))
        .ok_or_else(|| refusal.unwrap_or_else(|| absent(name).into()))
}

pub(super) fn absent(request: &str) -> Fault<'_> {
    fault!(NoAddon, request)
}
