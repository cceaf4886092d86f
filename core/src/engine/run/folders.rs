//! The engine's calls of the host's [`Folders`](crate::Folders).

use super::thread::Thread;
use super::{call, lookup, report};
use crate::declare::abi;
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::engine::tables::modules::Module;
use crate::fault::{Outcome, fault};
use crate::folders::FolderUser;

fn user<'a>(thread: &'a Thread, module: &'a Module) -> FolderUser<'a> {
    FolderUser {
        name: module.name(),
        data_version: module.note().data_version(),
        path: module.image().origin().map(|origin| origin.path()),
        config: thread.config(),
    }
}

/// For a module whose code is open, and has yet to start.
#[inline(always)]
pub(crate) fn prepare(thread: &Thread, module: &Module) -> Outcome<'static> {
    let Some(folders) = thread.tables().hooks().folders() else {
        return Ok(());
    };
    let user = &user(thread, module);
    if !folders.has_work(user) {
        return Ok(());
    }
    // The time that a copy of its data takes is not the add-on's doing.
    module.image().announce(false, thread.config());
    let prepared = folders.prepare(user);
    module.image().announce(true, thread.config());
    prepared.map_err(|error| thread.message().record(error.within(&module.name())))
}

#[inline(always)]
pub(crate) fn confirm(thread: &Thread) {
    if let Some(Err(error)) = thread.tables().hooks().folders().map(|it| it.confirm()) {
        report::log_error(thread, &error);
    }
}

#[inline(always)]
pub(crate) fn release(thread: &Thread, module: &Module) {
    if let Some(folders) = thread.tables().hooks().folders() {
        folders.release(module.name());
    }
}

/// Answers one of the queries about folders. A path is written to `out`.
#[inline(always)]
pub(crate) fn query<'a>(
    thread: &Thread,
    module: &Module,
    what: u32,
    out: &mut Out<'a>,
) -> Outcome<'static, Value<'a>> {
    let folders = thread.tables().hooks().folders();
    let folders = folders.ok_or_else(|| fault!(NoFolders))?;
    lookup::on_main(thread)?;
    let user = &user(thread, module);
    let give = &mut |path: &str| out.set_copy(path.into());
    let found = match what {
        abi::QUERY_DATA_DIR => folders.data_dir(user, give).map(|()| None),
        abi::QUERY_SHIPPED_DIR => folders.shipped_dir(user, give).map(|()| None),
        _ => folders.found_version(user),
    };
    match found.map_err(|error| thread.message().record(error))? {
        _ if out.overflowed() => Err(call::too_large(thread, &"its folder", out)),
        found => Ok(found.map_or(Value::NULL, Value::from)),
    }
}
