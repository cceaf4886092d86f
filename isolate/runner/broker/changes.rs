//! Making, moving and removing names for the runner. Each needs a `write` grant for the folder.
//!
//! This keeps what `rules.rs` relies on: a link whose text climbs or is absolute is where its owner
//! put it. The add-on makes only links that lead down. It moves no other link to another folder,
//! alone or inside a folder, since the same text would lead somewhere else from there.
//!
//! One change runs at a time, so that no thread swaps a name between a check and its use.

use super::denial::{Failure, fail, inaccessible};
use super::paths::{self, below, leads_down, parent};
use super::request::Target;
use super::rules::WRITERS;
use super::session::Caller;
use super::walk::Place;
use crate::sys::files;
use libc::*;
use modreg_linux::sys::{Errno, Fd, folder};

/// A folder that is deeper than this is not searched for links, and so is not moved.
const MAX_DEPTH: usize = 32;

/// Whether each link at or beneath a pinned file leads down.
fn links_lead_down(file: &Fd, depth: usize) -> Result<bool, Errno> {
    let status = file.status()?;
    if status.is(S_IFLNK) {
        return Ok(leads_down(&files::link_text(file)?));
    } else if status.is(S_IFDIR) {
        for name in files::names_in(file)? {
            if depth == MAX_DEPTH || !links_lead_down(&files::pin(file, &name)?, depth + 1)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

impl Caller<'_> {
    pub fn make_folder(self, at: &Target, mode: u32) -> Result<(), Failure> {
        let _alone = self.session.changing.lock();
        let place = self.walk_to_absent(at)?;
        self.require_creation(&place)?;
        let mode = self.permissions(&place, mode & !self.umask()?, true);
        Ok(folder::make_folder(&place.folder, &place.name, mode)?)
    }

    pub fn make_node(self, at: &Target, mode: u32) -> Result<(), Failure> {
        let _alone = self.session.changing.lock();
        let kind = mode & S_IFMT;
        if ![0, S_IFREG, S_IFIFO].contains(&kind) {
            return Err(Failure::forbidden("make a device or a socket"));
        }
        let place = self.new_name(at)?;
        let mode = self.permissions(&place, mode & !self.umask()?, false);
        Ok(files::make_node(&place.folder, &place.name, kind | mode)?)
    }

    pub fn remove(self, at: &Target, flags: i32) -> Result<(), Failure> {
        let _alone = self.session.changing.lock();
        let place = self.walk_to_existing(at)?;
        self.require_folder("remove", &place)?;
        self.remove_name(&place, &|| files::remove(&place.folder, &place.name, flags))
    }

    /// That a name is taken is no denial: `mkdir -p` tries each folder from the root down.
    fn walk_to_absent(self, at: &Target) -> Result<Place, Failure> {
        let place = self.walk(at)?;
        place.status.map_or(Ok(place), |_| fail(EEXIST))
    }

    /// The place for a link or a FIFO. A grant for that very path is not enough: a link there would
    /// turn the grant to whatever lies beside it.
    fn new_name(self, at: &Target) -> Result<Place, Failure> {
        let place = self.walk_to_absent(at)?;
        if place.wants_folder {
            return fail(ENOENT);
        }
        self.require_folder("make", &place)?;
        self.admit(&place).map(|()| place)
    }

    pub fn make_link(self, text: &[u8], at: &Target) -> Result<(), Failure> {
        let _alone = self.session.changing.lock();
        let place = self.new_name(at)?;
        // An absolute path to something in the link's folder is stored as a relative one.
        let absolute = text.starts_with(b"/").then(|| paths::tidy(text));
        let relative = match below(parent(&place.real), absolute.as_deref().unwrap_or(text)) {
            Some([]) => b".",
            rest => rest.unwrap_or(text),
        };
        if !leads_down(relative) {
            return inaccessible("make a link that leads out of its folder");
        }
        let text = files::c_string(relative)?;
        Ok(files::make_link(&text, &place.folder, &place.name)?)
    }

    /// Refuses what would come to mean something else at `to`, or escape the count of `disk`. The
    /// error is that of two file systems, after which programs copy.
    fn check_move(self, file: &Fd, from: &Place, to: &Place) -> Result<(), Failure> {
        // By identity, since a path could have come to mean another folder during the walks.
        if from.nameless.is_none() && from.folder.status()?.identity == to.folder.status()?.identity
        {
            return Ok(());
        }
        let depth = |place: &Place| self.session.disk.depth_of(&place.real);
        let stays_countable = match (depth(from), depth(to)) {
            (None, None) => true,
            (Some(old), Some(new)) => !file.status()?.is(S_IFDIR) || new <= old,
            _ => false,
        };
        match stays_countable && links_lead_down(file, 0) == Ok(true) {
            true => Ok(()),
            false => fail(EXDEV),
        }
    }

    pub fn add_name(self, from: &Target, to: &Target) -> Result<(), Failure> {
        let _alone = self.session.changing.lock();
        let from = self.walk_to_existing(from)?;
        let to = self.new_name(to)?;
        // Under its new name the file could be written.
        if self.grant(WRITERS, &from).is_none() {
            return Err(self.denial("link to", "write", &from));
        }
        let file = from.pin()?;
        self.check_move(&file, &from, &to)?;
        Ok(files::add_name(&file, &to.folder, &to.name)?)
    }

    pub fn rename(self, from: &Target, to: &Target, flags: u32) -> Result<(), Failure> {
        let _alone = self.session.changing.lock();
        // The other flag makes a device.
        if flags & !(RENAME_NOREPLACE | RENAME_EXCHANGE) != 0 {
            return fail(EINVAL);
        }
        let from = self.walk_to_existing(from)?;
        let to = self.walk(to)?;
        self.require_folder("move", &from)?;
        self.require_folder("make", &to)?;
        if to.wants_folder && !from.is(S_IFDIR) {
            return fail(ENOTDIR);
        }
        self.check_move(&from.pin()?, &from, &to)?;
        if flags & RENAME_EXCHANGE != 0 {
            self.check_move(&to.pin()?, &to, &from)?;
        }
        let rename = || files::rename((&from.folder, &from.name), (&to.folder, &to.name), flags);
        self.remove_name(&to, &rename)
    }

    /// Runs `call`, after which the file that is at `place` may have no name.
    fn remove_name(
        self,
        place: &Place,
        call: &dyn Fn() -> Result<(), Errno>,
    ) -> Result<(), Failure> {
        match self.disk(place) {
            Some(disk) => Ok(disk.remove_name(place, call)?),
            None => Ok(call()?),
        }
    }
}
