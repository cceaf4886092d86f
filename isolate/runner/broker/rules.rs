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
use super::denial::{Failure, inaccessible};
use super::paths::{self, covers, in_process, parent};
use super::session::Caller;
use super::walk::{Link, Place};
use crate::sys::files::{self, FileSystem};
use crate::sys::process::Mutex;
use alloc::format;
use alloc::vec::Vec;
use modreg_isolate::protocol::Kind;
use modreg_linux::sys::{folder, process};

/// How many of the owner's links are remembered.
const MAX_FOLLOWED: usize = 32;

pub const WRITERS: &[Kind] = &[Kind::Own, Kind::Write];

pub struct Rules {
    /// Tidy, absolute paths.
    grants: Vec<(Kind, Vec<u8>)>,
    network: bool,
    /// The owner's links that have been of use, newest last. A path that starts from a descriptor
    /// or from the working directory does not pass the link again.
    followed: Mutex<Vec<Vec<u8>>>,
}

impl Rules {
    pub fn new(network: bool) -> Self {
        Self {
            grants: Vec::new(),
            network,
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
}

impl Caller<'_> {
    /// One of `kinds` that has a grant for `real`, which is the real path of `place` or of its folder.
    pub fn find_grant(self, kinds: &[Kind], real: &[u8], place: &Place) -> Option<Kind> {
        let mut rest = kinds.iter().copied();
        let rules = &self.session.rules;
        // A real path has no link in it, so a grant that spells its start has none either.
        rest.clone()
            .find(|&kind| rules.paths_of(kind).any(|path| covers(path, real)))
            .or_else(|| rest.clone().find(|&kind| self.leads_to(kind, real)))
            .or_else(|| rest.find(|&kind| self.extends_to(kind, real, place)))
    }

    /// Where the paths of the grants lead as things are now, through any link.
    fn tops(self, kind: Kind) -> impl Iterator<Item = Place> {
        let paths = self.session.rules.paths_of(kind);
        paths.filter_map(move |path| self.walk_path(path, true).ok())
    }

    /// Whether the path of a grant leads to `real` or above it, by no doing of the add-on's.
    fn leads_to(self, kind: Kind, real: &[u8]) -> bool {
        let leads_there = |top: Place| covers(&top.real, real) && !self.is_steered(&top);
        // Its own folders are granted by their real paths. A link in the place of one is not the owner's.
        kind != Kind::Own && self.tops(kind).any(leads_there)
    }

    /// Whether the walk to `top` leaves a folder that the add-on may write by links that are not all
    /// the owner's. The add-on can give any link there the name that a grant has.
    fn is_steered(self, top: &Place) -> bool {
        let is_owners = |link: &Link| {
            link.is_owners && paths::climbs_first(&link.text) && !self.may_have_made(link)
        };
        top.links.iter().enumerate().any(|(at, link)| {
            let is_left = |folder: Place| {
                covers(&folder.real, parent(&link.real)) && !covers(&folder.real, &top.real)
            };
            !link.is_kernels
                && self.tops(Kind::Write).any(is_left)
                && !top.links[at..].iter().all(is_owners)
        })
    }

    /// Whether the add-on may have made this link while it was not confined. Those in `/dev` are
    /// made anew at each boot, by the device manager.
    fn may_have_made(self, link: &Link) -> bool {
        let holds_it = |folder: Place| covers(&folder.real, parent(&link.real));
        link.owner == self.session.user
            && (!covers(b"/dev", &link.real) || covers(b"/dev/shm", &link.real))
            && self.tops(Kind::Write).any(holds_it)
    }

    /// Whether an owner's link in a granted folder leads to `real` or above it.
    fn extends_to(self, kind: Kind, real: &[u8], place: &Place) -> bool {
        if !matches!(kind, Kind::Read | Kind::Write | Kind::Connect) {
            return false;
        }
        let extends = |path: &Vec<u8>| {
            // The link is read again, since it may have changed. What counts is this one walk.
            let Ok(top) = self.walk_path(path, true) else {
                return false;
            };
            let Some(link) = top.links.first().filter(|link| link.real == *path) else {
                return false;
            };
            covers(&top.real, real)
                && !paths::leads_down(&link.text)
                && paths::climbs_first(&link.text)
                && top.links.iter().all(|link| link.is_owners)
                && self.leads_to(kind, parent(path))
                && !top.links.iter().any(|link| self.may_have_made(link))
                && !self
                    .tops(Kind::System)
                    .any(|system| covers(&system.real, parent(path)))
        };
        let followed = &self.session.rules.followed;
        let earlier = followed.with(|followed| followed.clone());
        let passed = place.links.iter().filter(|link| link.is_owners);
        let found = passed
            .map(|link| &link.real)
            .chain(&earlier)
            .find(|path| extends(path));
        let remember = |path: &&Vec<u8>| {
            followed.with(|followed| {
                followed.retain(|known| known != *path);
                followed.drain(..followed.len().saturating_sub(MAX_FOLLOWED - 1));
                followed.push(path.to_vec());
            })
        };
        found.inspect(remember).is_some()
    }

    /// The rules for `/proc`, which come before any grant. The broker opens with its own rights, and
    /// those reach its own memory and perhaps the host's. Returns true if no grant is needed.
    pub fn check_proc(self, place: &Place, writes: bool) -> Result<bool, Failure> {
        /// What `ps` reads.
        const PUBLIC: [&[u8]; 6] = [b"", b"stat", b"statm", b"status", b"cmdline", b"comm"];
        const INTERFACES: [&[u8]; 2] = [b"dev", b"if_inet6"];
        if !covers(b"/proc", &place.real) {
            // In a second mount of it, a path would not tell whose entry it is.
            return match files::file_system(&place.folder)? {
                FileSystem::Proc => inaccessible("use a proc file system that is not at /proc"),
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
        let has_network = self.session.rules.network;
        if id == self.session.runner {
            return match (entry, writes) {
                ([b"comm"], _) => Ok(true),
                ([b"mem"], _) | (_, true) => inaccessible("use that entry of its own in /proc"),
                // These tell of the whole device.
                ([b"net", name], _) if has_network && INTERFACES.contains(name) => Ok(true),
                ([b"net", ..], _) => Ok(false),
                _ => Ok(true),
            };
        }
        // Each thread has a folder in `/proc` too, which is not listed.
        let is_thread_of = |process: i32| {
            let path = files::c_string(format!("/proc/{process}/task/{id}").as_bytes());
            path.and_then(|path| folder::status(&self.session.root, &path)) != Ok(None)
        };
        let is_ours = is_thread_of(self.session.host) || is_thread_of(process::id());
        match !writes && !is_ours && PUBLIC.contains(&inside) {
            true => Ok(false),
            false => inaccessible("use that entry of another process in /proc"),
        }
    }
}
