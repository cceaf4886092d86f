//! From the host's first message to an add-on that is confined and open.

use crate::landlock::{self, Ruleset};
use crate::state::Callbacks;
use crate::{crash, privileges, seccomp, socket};
use alloc::vec::Vec;
use core::cell::RefCell;
use modreg::__backend::entry_parts;
use modreg::{Error, Item, error};
use modreg_dynload::standalone::{self, Exported};
use modreg_isolate::protocol::{Grant, Setup};
use modreg_linux::sys::{self, Pages, Path};
use modreg_wire::{MAX_MESSAGE, Outcome, Reader, Wire};

/// Confines the process and opens the add-on.
fn confine_and_open<'a>(
    setup: &Setup<'a>,
    grants: impl Iterator<Item = Grant<'a>>,
    (copy, host): (i32, i32),
) -> Result<Exported, Error> {
    // The architecture comes first, since no change to the kernel would help there.
    let files = setup
        .confine
        .then(|| seccomp::architecture().and_then(|_| Ruleset::new(setup.network)))
        .transpose()?;
    if let Some(files) = &files {
        for grant in grants {
            match grant.may_write {
                true => files.grant("write", grant.path, landlock::WRITE)?,
                false => files.grant("read", grant.path, landlock::READ)?,
            }
        }
    }
    let files = RefCell::new(files);
    let confine = || {
        if !setup.user.is_empty() {
            privileges::become_user(setup.user)?;
        }
        privileges::die_with(host)?;
        if setup.memory != 0 {
            privileges::limit_memory(setup.memory)?;
        }
        files.take().map_or(Ok(()), |files| {
            privileges::renounce()?;
            files.enforce()?;
            seccomp::enforce(setup.network, files.scopes_signals)
        })
    };
    // A library that gets no rule fails to open, and is named then.
    let found = |library: &_| {
        if let Some(files) = &*files.borrow() {
            let _ = files.allow(library, landlock::READ);
        }
    };
    let path = Path::new(setup.path)?;
    crash::install(Path::new(setup.path)?, copy);
    // SAFETY: the process is for nothing else.
    unsafe {
        standalone::open(
            (copy, &path),
            setup.name,
            setup.trusted_keys,
            &found,
            &confine,
        )
    }
}

/// The callbacks, and what the host compares with the file: the note, or the names in an `ext_entry`.
fn examine(exported: Exported) -> Result<(Callbacks, Vec<u8>), Error> {
    match exported {
        // SAFETY: the add-on is open for good, and a table that lies costs only this process.
        Exported::Entry(raw) => match unsafe { entry_parts(raw) }? {
            (_, callbacks) if callbacks.iter().any(Option::is_none) => {
                Err(error!(Invalid, "its entry has a null callback"))
            }
            (note, callbacks) => Ok((Callbacks::Handlers(callbacks), note.into())),
        },
        Exported::ExtEntry(table) => {
            let names = table.names().collect::<Vec<_>>().join(&0);
            Ok((Callbacks::ExtEntry(table), names))
        }
    }
}

/// Does what the host's first message says, and tells the host how that went.
pub fn open(copy: i32, host: i32) -> Option<Callbacks> {
    let mut buffer = Pages::<[u8; MAX_MESSAGE]>::zeroed().ok()?;
    let length = sys::read(socket::fd(), &mut *buffer).ok()?;
    let from = &mut Reader::new(&buffer[..length], &mut [], &|handle| handle)?;
    let setup = Setup::read(from)?;
    let grants = core::iter::from_fn(|| Grant::read(from));
    let opened = confine_and_open(&setup, grants, (copy, host)).and_then(examine);
    match &opened {
        Ok((callbacks, text)) => {
            let found = [
                Item::keyed("text", &text[..]),
                Item::keyed("callbacks", callbacks.count() as u32),
            ];
            socket::send_done(Outcome::of((&found).into()), false)
        }
        Err(error) => socket::send_done(Outcome::failure(error), false),
    }
    opened.ok().map(|(callbacks, _)| callbacks)
}
