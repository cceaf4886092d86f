//! From the path that an add-on gave to the place that it means.
//!
//! The kernel is only ever given one name in an open folder, and follows no link. So the walk knows
//! the real path of where it ends, and the broker acts on the very folder that it has judged.
//!
//! The add-on may rename things meanwhile. That gains it nothing: the walk only descends, and starts
//! again from the root after a link or a `..`. A folder that it holds can only have been moved from
//! one place that the add-on may write to another.

use super::denial::{Failure, fail, inaccessible};
use super::paths::{self, in_process, join, parent};
use super::session::Caller;
use crate::sys::files::{self, FileSystem, PATH_MAX};
use alloc::ffi::CString;
use alloc::format;
use alloc::vec::Vec;
use libc::{O_DIRECTORY, O_NOFOLLOW, O_PATH, S_IFDIR, S_IFLNK};
use modreg_linux::sys::{Errno, Fd, Status, folder};

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// A link that a walk has followed.
pub struct Link {
    pub real: Vec<u8>,
    pub text: Vec<u8>,
    /// Root or the host's user has it, and it is not one that the kernel keeps in `/proc` or `/sys`.
    pub is_owners: bool,
    /// It is in `/proc` or `/sys`, where no program can make or move one.
    pub is_kernels: bool,
    pub owner: u32,
}

/// A name in a folder. The file itself may be absent.
pub struct Place {
    pub folder: Fd,
    /// `.` if the path means the folder itself, as `/` and `a/..` do.
    pub name: CString,
    pub real: Vec<u8>,
    /// What had the name when the walk ended.
    pub status: Option<Status>,
    /// A file that the runner has open, and that has no name, or has lost that one. `real` is what the kernel calls it.
    pub nameless: Option<Fd>,
    pub links: Vec<Link>,
    /// The path ended in a slash.
    pub wants_folder: bool,
}

impl Place {
    pub fn is(&self, kind: u32) -> bool {
        self.status.is_some_and(|status| status.is(kind))
    }

    /// Holds on to the file, which is not followed if it has become a link since.
    pub fn pin(&self) -> Result<Fd, Errno> {
        match &self.nameless {
            Some(file) => Fd::duplicate(file.raw()),
            None => files::pin(&self.folder, &self.name),
        }
    }

    pub fn open(&self, flags: i32, mode: u32) -> Result<Fd, Errno> {
        match &self.nameless {
            Some(file) => files::open(&files::path_through(file), flags),
            None => files::open_in(&self.folder, &self.name, flags | O_NOFOLLOW, mode),
        }
    }
}

/// Where a descent from the root stops.
enum Stop {
    Arrived(Place),
    /// The walk goes on with this path.
    Restart(Vec<u8>),
}

impl Caller<'_> {
    /// `path` is absolute. A link at its end is followed only with `follow`.
    pub fn walk_path(self, path: &[u8], follow: bool) -> Result<Place, Failure> {
        let mut path = path.to_vec();
        let mut links = Vec::new();
        while links.len() <= MAX_LINKS {
            match self.descend(&path, follow, &mut links)? {
                Stop::Restart(next) => path = next,
                Stop::Arrived(place)
                    if place.wants_folder && place.status.is_some() && !place.is(S_IFDIR) =>
                {
                    return fail(libc::ENOTDIR);
                }
                Stop::Arrived(place) => return Ok(Place { links, ..place }),
            }
        }
        fail(libc::ELOOP)
    }

    fn descend(self, path: &[u8], follow: bool, links: &mut Vec<Link>) -> Result<Stop, Failure> {
        let mut opened: Option<Fd> = None;
        let mut here = b"/".to_vec();
        let mut rest = path;
        loop {
            let folder = opened.as_ref().unwrap_or(&self.session.root);
            rest = &rest[rest.iter().take_while(|&&byte| byte == b'/').count()..];
            let length = rest.iter().take_while(|&&byte| byte != b'/').count();
            let (name, after) = rest.split_at(length);
            rest = after;
            let is_last = after.iter().all(|&byte| byte == b'/');
            let (name, real) = match name {
                b".." => return Ok(Stop::Restart([parent(&here), b"/.", after].concat())),
                b"." if !is_last => continue,
                b"" | b"." => (c".".into(), here.clone()),
                _ => (files::c_string(name)?, join(&here, name)),
            };
            if real.len() >= PATH_MAX {
                return fail(libc::ENAMETOOLONG);
            }
            let mut status = None;
            if is_last {
                status = folder::status(folder, &name)?;
            } else {
                match files::open_in(folder, &name, O_PATH | O_NOFOLLOW | O_DIRECTORY, 0) {
                    Err(Errno(libc::ENOTDIR)) => {}
                    inner => {
                        opened = Some(inner?);
                        here = real;
                        continue;
                    }
                }
            }
            let mut place = Place {
                folder: opened.map_or_else(|| Fd::duplicate(self.session.root.raw()), Ok)?,
                name,
                real,
                status,
                nameless: None,
                links: Vec::new(),
                wants_folder: !after.is_empty(),
            };
            if is_last && !(follow && place.is(S_IFLNK)) {
                return Ok(Stop::Arrived(place));
            }
            let Some(link) = self.read_link(&mut place)? else {
                return is_last
                    .then_some(Stop::Arrived(place))
                    .ok_or(Errno(libc::ENOTDIR).into());
            };
            let next = match link.text.starts_with(b"/") {
                true => [&link.text, after].concat(),
                false => [&join(&here, &link.text), after].concat(),
            };
            links.push(link);
            return Ok(Stop::Restart(next));
        }
    }

    /// Reads the link at `place`. `None` if it stands for a file without a name, which `place` then holds.
    fn read_link(self, place: &mut Place) -> Result<Option<Link>, Failure> {
        let link = place.pin()?;
        let status = link.status()?;
        if !status.is(S_IFLNK) {
            return fail(libc::ENOTDIR);
        }
        let file_system = files::file_system(&link)?;
        let is_owners = [0, self.session.host_user].contains(&status.owner);
        // As `fs.protected_symlinks` has it: anybody could have planted a link in a folder like /tmp.
        if !is_owners && status.owner != self.session.user {
            const SHARED: u32 = libc::S_ISVTX | libc::S_IWOTH;
            let folder = place.folder.status()?;
            if folder.mode & SHARED == SHARED && folder.owner != status.owner {
                return fail(libc::EACCES);
            }
        }
        let process = self.session.runner;
        let thread = self.thread;
        let text = match (file_system, &place.real[..]) {
            (FileSystem::Proc, b"/proc/self") => format!("{process}").into(),
            (FileSystem::Proc, b"/proc/thread-self") => format!("{process}/task/{thread}").into(),
            (FileSystem::Proc, real) => match in_process(real) {
                // Such a link jumps to a file, whatever its text. The walk goes by that file's path.
                Some((id, _)) if id == process => {
                    let file = files::open_in(&place.folder, &place.name, O_PATH, 0)?;
                    let name = files::name_of(&file)?;
                    // Read second, since a name that is deleted in between must not pass for a path.
                    let status = file.status()?;
                    if !self.is_path_to(&name, &status)? {
                        place.real = name;
                        place.status = Some(status);
                        place.nameless = Some(file);
                        return Ok(None);
                    }
                    name
                }
                None if paths::covers(b"/proc", real) => files::link_text(&link)?,
                _ => return inaccessible("follow another process's links in /proc"),
            },
            _ => files::link_text(&link)?,
        };
        Ok(Some(Link {
            real: place.real.clone(),
            text,
            is_owners: is_owners && file_system == FileSystem::Other,
            is_kernels: file_system != FileSystem::Other,
            owner: status.owner,
        }))
    }

    /// Whether `name`, which the kernel gives an open file, is a path to that. The kernel marks a name
    /// that is deleted, but the file may have another, and a real name may end as the mark does.
    fn is_path_to(self, name: &[u8], file: &Status) -> Result<bool, Errno> {
        if name.ends_with(b" (deleted)") {
            let named = folder::status(&self.session.root, &files::c_string(name)?);
            return Ok(matches!(named, Ok(Some(named)) if named.identity == file.identity));
        }
        Ok(file.links > 0 && name.starts_with(b"/"))
    }
}
