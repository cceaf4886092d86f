//! From the host's first message to an add-on that is confined and open.

use crate::confinement::Confinement;
use crate::state::Callbacks;
use crate::sys::process::set_variable;
use crate::{crash, privileges, socket};
use alloc::vec::Vec;
use core::cell::RefCell;
use modreg::__backend::entry_parts;
use modreg::{Error, Item, error};
use modreg_dynload::standalone::{self, Exported};
use modreg_isolate::ledger::Ledger;
use modreg_isolate::protocol::{Grant, Setup};
use modreg_linux::sys::{self, Fd, Pages, Path};
use modreg_wire::{MAX_MESSAGE, Outcome, Reader, Wire};

/// Confines the process and opens the add-on. The process has one thread until the add-on's code runs.
fn confine_and_open(
    setup: &Setup<'_>,
    grants: &[Grant<'_>],
    [copy, ledger, host]: [i32; 3],
    reserved: usize,
) -> Result<Exported, Error> {
    let ledger = Ledger::new(Fd::new(ledger)?);
    // SAFETY: there is one thread.
    let fork = || unsafe { Confinement::fork(setup, grants, host, ledger, &[socket::fd(), copy]) };
    let confinement = setup.confine.then(fork).transpose()?;
    let parent = confinement.as_ref().map_or(host, |it| it.broker);
    let confinement = RefCell::new(confinement);
    let confine = || {
        privileges::become_user(setup.user)?;
        privileges::signal_at_end_of(parent, libc::SIGKILL)?;
        if setup.memory != 0 {
            privileges::limit_memory(setup.memory, reserved)?;
        }
        let enforced = confinement.take().map(|it| it.enforce(setup, grants));
        let temporary = enforced.transpose()?.flatten();
        let own = temporary.map(|path| [b"TMPDIR=", &path[..]].concat());
        let given = grants.iter().filter_map(|grant| match *grant {
            Grant::Variable { entry } => Some(entry),
            _ => None,
        });
        for entry in own.as_deref().into_iter().chain(given) {
            // SAFETY: there is still one thread.
            unsafe { set_variable(entry) };
        }
        Ok(())
    };
    let found = |library: &_| {
        if let Some(confinement) = &*confinement.borrow() {
            confinement.grant_library(library);
        }
    };
    let path = Path::new(setup.path)?;
    crash::install(path.clone(), copy);
    // SAFETY: the process is for nothing else.
    unsafe {
        standalone::open(
            (copy, &path),
            setup.name,
            setup.trusted_keys,
            setup.shares_symbols,
            &found,
            &confine,
        )
    }
    .map_err(|error| blame_memory(error, setup))
}

/// The dynamic loader does not say why it has no room. These are glibc's words for that, and musl's.
fn blame_memory(error: Error, setup: &Setup<'_>) -> Error {
    let causes = [
        "failed to map",
        "cannot map",
        "allocate memory",
        "Out of memory",
    ];
    let says = |cause: &str| {
        error
            .message()
            .as_bytes()
            .windows(cause.len())
            .any(|words| words == cause.as_bytes())
    };
    if setup.memory == 0 || !causes.into_iter().any(says) {
        return error;
    }
    let Setup {
        section, memory, ..
    } = setup;
    error!(
        Setting,
        "{error}: memory in [isolate:{section}] is {memory} bytes: raise it, as in memory = 32M"
    )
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

/// Does what the host's first message says, and tells the host how that went. `inherited` is the
/// sealed copy, the ledger and the host's id. `reserved` bytes are mapped that the key `memory` does not count.
#[inline(never)]
pub fn open(inherited: [i32; 3], reserved: usize) -> Option<Callbacks> {
    let mut buffer = Pages::<[u8; MAX_MESSAGE]>::zeroed().ok()?;
    let length = sys::read(socket::fd(), &mut *buffer).ok()?;
    let from = &mut Reader::new(&buffer[..length], &mut [], &|handle| handle)?;
    let setup = Setup::read(from)?;
    let grants = Vec::from_iter(core::iter::from_fn(|| Grant::read(from)));
    let opened = confine_and_open(&setup, &grants, inherited, reserved).and_then(examine);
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
