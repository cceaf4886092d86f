//! From the host's first message to an add-on that is confined and open.

use crate::landlock::{self, Ruleset};
use crate::post::{self, Letter};
use crate::state::Callbacks;
use crate::{privileges, seccomp};
use alloc::vec::Vec;
use core::cell::RefCell;
use modreg::__proxy::entry_parts;
use modreg::{Error, Item, error};
use modreg_dynload::standalone::{self, Exported};
use modreg_isolate::MAX_MESSAGE;
use modreg_isolate::values::Reader;
use modreg_isolate::wire::{Message, Order, Outcome};
use modreg_linux::sys::{Pages, Path};

struct Setup<'a> {
    /// Empty for an `ext_entry` add-on.
    name: &'a str,
    path: &'a str,
    user: &'a str,
    memory: u64,
    network: bool,
    confine: bool,
    /// The key, the path and its rights.
    grants: Vec<(&'static str, &'a str, u64)>,
}

impl<'a> Setup<'a> {
    fn read(from: &mut Reader<'a>) -> Option<Self> {
        let (name, path, user) = (
            from.value()?.as_str()?,
            from.value()?.as_str()?,
            from.value()?.as_str()?,
        );
        let (memory, (network, confine), mut grants) = (from.number()?, from.pair()?, Vec::new());
        for (key, access) in [("read", landlock::READ), ("write", landlock::WRITE)] {
            from.list(&mut |path| path.as_str().map(|path| grants.push((key, path, access))))?;
        }
        Some(Self {
            name,
            path,
            user,
            memory,
            network: network != 0,
            confine: confine != 0,
            grants,
        })
    }

    fn open(&self, copy: i32, host: i32) -> Result<Exported, Error> {
        // The architecture comes first, since no change to the kernel would help there.
        let files = self
            .confine
            .then(|| seccomp::architecture().and_then(|_| Ruleset::new(self.network)))
            .transpose()?;
        if let Some(files) = &files {
            self.grants
                .iter()
                .try_for_each(|&(key, path, access)| files.grant(key, path, access))?;
        }
        let files = RefCell::new(files);
        let confine = || {
            if !self.user.is_empty() {
                privileges::become_user(self.user)?;
            }
            privileges::die_with(host)?;
            if self.memory != 0 {
                privileges::limit_memory(self.memory)?;
            }
            files.take().map_or(Ok(()), |files| {
                privileges::renounce()?;
                files.enforce()?;
                seccomp::enforce(self.network, files.scopes_signals)
            })
        };
        // A library that gets no rule fails to open, and is named then.
        let found = |library: &_| {
            _ = files
                .borrow()
                .as_ref()
                .map(|files| files.allow(library, landlock::READ))
        };
        // SAFETY: the process is for nothing else.
        unsafe {
            standalone::open(
                (copy, &Path::new(self.path)?),
                Some(self.name).filter(|name| !name.is_empty()),
                &found,
                &confine,
            )
        }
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

/// Tells the host how that went.
pub fn open(copy: i32, host: i32) -> Option<Callbacks> {
    let Letter {
        mut from,
        parcel: _kept,
        ..
    } = post::receive(&mut *Pages::<[u8; MAX_MESSAGE]>::zeroed().ok()?)
        .filter(|letter| letter.order == Order::Setup)?;
    let opened = Setup::read(&mut from)?.open(copy, host).and_then(examine);
    let done = |outcome: Outcome<'_>| {
        post::send_outcome(outcome, &|outcome| Message::Done {
            outcome,
            is_pending: false,
        })
    };
    match &opened {
        Ok((callbacks, text)) => done(Outcome::of(
            (&[
                Item::keyed("text", &text[..]),
                Item::keyed("callbacks", callbacks.count() as u32),
            ])
                .into(),
        )),
        Err(error) => done(Outcome::failure(error)),
    };
    opened.ok().map(|(callbacks, _)| callbacks)
}
