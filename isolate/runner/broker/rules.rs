//! Whether the grants cover a place.
//!
//! A grant is a path, and means what that path leads to at the time of the call. It covers all that
//! is beneath that. So a file that is replaced, or a device that comes back, stays granted.
//!
//! A link that the owner has put in a granted folder extends the grant to where it leads, as those
//! in `/dev/serial/by-id` must. Such a link is told by its text, which climbs or is absolute: the
//! add-on can make no such link, and can move none to another folder (see `changes.rs`). Any other
//! link is followed too, but grants nothing. Neither do links in the system's folders, since
//! `/usr/lib/ssl/private` is one, nor those that are reached through an owner's link.
//!
//! A link of the add-on's own user in a folder that it may write is never taken for the owner's: the
//! add-on may have made it while it was not confined. Nor can such a link steer a grant's own path.

use super::defaults;
use super::denial::Failure;
use super::paths::{self, covers, in_process, parent};
use super::walk::{Link, Place, Walker};
use crate::sys::files::{self, FileSystem};
use crate::sys::process::Mutex;
use alloc::format;
use alloc::vec::Vec;
use modreg_linux::sys::process;

/// How many of the owner's links are remembered.
const MAX_FOLLOWED: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    Write,
    Connect,
    /// The add-on's temporary folder, or its data folder.
    Own,
    /// May be opened for writing, and nothing more.
    Sink,
    /// May be read, unless it is an add-on.
    System,
    /// May be read if it is a library, and no add-on.
    Library,
}

pub const WRITERS: &[Kind] = &[Kind::Own, Kind::Write];

pub struct Rules {
    /// Tidy, absolute paths.
    grants: Vec<(Kind, Vec<u8>)>,
    network: bool,
    host: i32,
    /// The owner's links that have been of use, newest last. A path that starts from a descriptor
    /// or from the working directory does not pass the link again.
    followed: Mutex<Vec<Vec<u8>>>,
}

impl Rules {
    pub fn new(network: bool, host: i32) -> Self {
        Self {
            grants: Vec::new(),
            network,
            host,
            followed: Mutex::new(Vec::new()),
        }
    }

    pub fn grant(&mut self, kind: Kind, absolute: &[u8]) {
        self.grants.push((kind, paths::tidy(absolute)));
    }

    pub fn paths_of(&self, kind: Kind) -> impl Iterator<Item = &[u8]> {
        let defaults = match kind {
            Kind::System if self.network => [defaults::SYSTEM, defaults::NETWORK],
            Kind::System => [defaults::SYSTEM, &[]],
            Kind::Sink => [defaults::SINKS, &[]],
            _ => [&[][..]; 2],
        };
        let given = self.grants.iter().filter(move |grant| grant.0 == kind);
        let defaults = defaults.into_iter().flatten().map(|path| path.as_bytes());
        given.map(|grant| &grant.1[..]).chain(defaults)
    }

    /// One of `kinds` that has a grant for `real`, which is the real path of `place` or of its folder.
    pub fn find(
        &self,
        walker: Walker<'_>,
        kinds: &[Kind],
        real: &[u8],
        place: &Place,
    ) -> Option<Kind> {
        let mut rest = kinds.iter().copied();
        // A real path has no link in it, so a grant that spells its start has none either.
        rest.clone()
            .find(|&kind| self.paths_of(kind).any(|path| covers(path, real)))
            .or_else(|| rest.clone().find(|&kind| self.leads_to(walker, kind, real)))
            .or_else(|| rest.find(|&kind| self.extends_to(walker, kind, real, place)))
    }

    /// Where the paths of the grants lead as things are now, through any link.
    fn tops(&self, walker: Walker<'_>, kind: Kind) -> impl Iterator<Item = Place> {
        self.paths_of(kind)
            .filter_map(move |path| walker.walk(path, true).ok())
    }

    /// Whether the path of a grant leads to `real` or above it, by no doing of the add-on's.
    fn leads_to(&self, walker: Walker<'_>, kind: Kind, real: &[u8]) -> bool {
        let leads_there = |top: Place| covers(&top.real, real) && !self.is_steered(walker, &top);
        // Its own folders are granted by their real paths. A link in the place of one is not the owner's.
        kind != Kind::Own && self.tops(walker, kind).any(leads_there)
    }

    /// Whether the walk to `top` leaves a folder that the add-on may write by links that are not all
    /// the owner's. The add-on can give any link there the name that a grant has.
    fn is_steered(&self, walker: Walker<'_>, top: &Place) -> bool {
        let is_owners = |link: &Link| {
            link.is_owners && paths::climbs_first(&link.text) && !self.may_have_made(walker, link)
        };
        top.links.iter().enumerate().any(|(at, link)| {
            let is_left = |folder: Place| {
                covers(&folder.real, parent(&link.real)) && !covers(&folder.real, &top.real)
            };
            !link.is_kernels
                && self.tops(walker, Kind::Write).any(is_left)
                && !top.links[at..].iter().all(is_owners)
        })
    }

    /// Whether the add-on may have made this link while it was not confined. Those in `/dev` are
    /// made anew at each boot, by the device manager.
    fn may_have_made(&self, walker: Walker<'_>, link: &Link) -> bool {
        let holds_it = |folder: Place| covers(&folder.real, parent(&link.real));
        link.owner == walker.user
            && (!covers(b"/dev", &link.real) || covers(b"/dev/shm", &link.real))
            && self.tops(walker, Kind::Write).any(holds_it)
    }

    /// Whether an owner's link in a granted folder leads to `real` or above it.
    fn extends_to(&self, walker: Walker<'_>, kind: Kind, real: &[u8], place: &Place) -> bool {
        if !matches!(kind, Kind::Read | Kind::Write | Kind::Connect) {
            return false;
        }
        let extends = |path: &Vec<u8>| {
            // The link is read again, since it may have changed. What counts is this one walk.
            let Ok(top) = walker.walk(path, true) else {
                return false;
            };
            let Some(link) = top.links.first().filter(|link| link.real == *path) else {
                return false;
            };
            covers(&top.real, real)
                && !paths::leads_down(&link.text)
                && paths::climbs_first(&link.text)
                && top.links.iter().all(|link| link.is_owners)
                && self.leads_to(walker, kind, parent(path))
                && !top
                    .links
                    .iter()
                    .any(|link| self.may_have_made(walker, link))
                && !self
                    .tops(walker, Kind::System)
                    .any(|system| covers(&system.real, parent(path)))
        };
        let earlier = self.followed.with(|followed| followed.clone());
        let passed = place.links.iter().filter(|link| link.is_owners);
        let found = passed
            .map(|link| &link.real)
            .chain(&earlier)
            .find(|path| extends(path));
        let remember = |path: &&Vec<u8>| {
            self.followed.with(|followed| {
                followed.retain(|known| known != *path);
                followed.drain(..followed.len().saturating_sub(MAX_FOLLOWED - 1));
                followed.push(path.to_vec());
            })
        };
        found.inspect(remember).is_some()
    }

    /// The rules for `/proc`, which come before any grant. The broker opens with its own rights, and
    /// those reach its own memory and perhaps the host's. Returns true if no grant is needed.
    pub fn check_proc(
        &self,
        walker: Walker<'_>,
        place: &Place,
        writes: bool,
    ) -> Result<bool, Failure> {
        /// What `ps` reads.
        const PUBLIC: [&[u8]; 6] = [b"", b"stat", b"statm", b"status", b"cmdline", b"comm"];
        const INTERFACES: [&[u8]; 2] = [b"dev", b"if_inet6"];
        let forbidden = |action| Err(Failure::forbidden(action).with_errno(libc::EACCES));
        if !covers(b"/proc", &place.real) {
            // In a second mount of it, a path would not tell whose entry it is.
            return match files::file_system(&place.folder)? {
                FileSystem::Proc => forbidden("use a proc file system that is not at /proc"),
                _ => Ok(false),
            };
        }
        let Some((id, inside)) = in_process(&place.real) else {
            return Ok(false);
        };
        let names: Vec<_> = paths::names(inside).collect();
        let entry = match &names[..] {
            [b"task", _, entry @ ..] => entry,
            entry => entry,
        };
        if id == walker.process {
            return match (entry, writes) {
                ([b"comm"], _) => Ok(true),
                ([b"mem"], _) | (_, true) => forbidden("use that entry of its own in /proc"),
                // These tell of the whole device.
                ([b"net", name], _) if self.network && INTERFACES.contains(name) => Ok(true),
                ([b"net", ..], _) => Ok(false),
                _ => Ok(true),
            };
        }
        // Each thread has a folder in `/proc` too, which is not listed.
        let is_thread_of = |process: i32| {
            let path = files::c_string(format!("/proc/{process}/task/{id}").as_bytes());
            path.and_then(|path| files::status_in(walker.root, &path)) != Ok(None)
        };
        let is_ours = is_thread_of(self.host) || is_thread_of(process::id());
        match !writes && !is_ours && PUBLIC.contains(&inside) {
            true => Ok(false),
            false => forbidden("use that entry of another process in /proc"),
        }
    }
}

/// The path that a grant should name, for a real one: a process has another id each time.
pub fn lasting_path(walker: Walker<'_>, real: &[u8]) -> Vec<u8> {
    match in_process(real) {
        Some((id, inside)) if id == walker.process => paths::join(b"/proc/self", inside),
        Some(_) => b"/proc".into(),
        None => real.into(),
    }
}
