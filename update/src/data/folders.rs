//! Giving each module that starts the data folder of its version.

use super::history::{History, open_root};
use super::kept::committed_serial;
use super::names::Entry;
use super::tree;
use core::cell::RefCell;
use libc::{LOCK_EX, LOCK_SH, LOCK_UN};
use modreg::text::{MAX_NAME, folder as folder_of};
use modreg::{Error, FolderUser, Folders, error};
use modreg_linux::config::state;
use modreg_linux::durable;
use modreg_linux::sys::{Errno, Fd, Path, folder};

/// How many modules may have a data folder at once.
const MAX_USERS: usize = 64;

/// The data folders in `state_dir`, for [`Registry::set_folders`](modreg::Registry::set_folders).
///
/// A module that starts with another data version than its folder has works on a copy. The copy counts
/// once the whole change that started the module has succeeded. A module of the earlier data
/// version returns to the original, and the copy is kept. Copying holds up the registry's thread.
///
/// ```
/// let folders = modreg_update::DataFolders::new();
/// let mut storage: modreg::Storage = modreg::Storage::new();
/// modreg::Registry::scope(&mut storage, &modreg::Parts::ALL, |registry| {
///     registry.set_folders(&folders);
///     registry.configure("state_dir", "/var/lib/gateway")
/// })?;
/// # Ok::<(), modreg::Error>(())
/// ```
#[derive(Default)]
pub struct DataFolders {
    users: RefCell<heapless::Vec<User, MAX_USERS>>,
}

/// A module that has its folder.
struct User {
    module: heapless::String<MAX_NAME, u8>,
    /// Its lock keeps other programs from switching it. That is exclusive until a switch is confirmed.
    live: Fd,
    switch: Option<Switch>,
}

/// A switch that has not been confirmed.
struct Switch {
    root: Fd,
    /// The module has gone on to run, so what it writes must not be thrown away.
    must_stay: bool,
}

impl Drop for User {
    fn drop(&mut self) {
        // A child that a module has forked may have the descriptor too.
        folder::lock(&self.live, LOCK_UN);
    }
}

impl User {
    fn confirm(&mut self) -> Result<(), Errno> {
        if let Some(switch) = &mut self.switch {
            switch.must_stay = true;
            let root = &switch.root;
            let module = &self.module;
            History { root, module }.confirm()?;
            folder::lock(&self.live, LOCK_SH);
            self.switch = None;
        }
        Ok(())
    }
}

fn live_path(user: &FolderUser<'_>) -> Result<Path, Error> {
    Path::concat(&[state::data_root(user.config)?.as_str(), "/", user.name])
}

fn explain(errno: Errno, path: &Path) -> Error {
    let path = path.as_str();
    match errno.0 {
        libc::EWOULDBLOCK => error!(
            Busy,
            "{path}: another program is using it with another data version: stop that first"
        ),
        libc::EPROTO => error!(
            Unsupported,
            "{path}: its marker is damaged, or a later release of modreg wrote it"
        ),
        libc::ENOTDIR | libc::ELOOP => error!(
            Invalid,
            "{path}: expected a folder, and not a file or a link: to keep data elsewhere, link the folder above it"
        ),
        _ => errno.about(path),
    }
}

fn lock(live: Fd, kind: i32) -> Result<Fd, Errno> {
    match folder::lock(&live, kind) {
        true => Ok(live),
        false => Err(Errno(libc::EWOULDBLOCK)),
    }
}

/// Opens and locks the live folder, if it is of this data version.
fn open_fitting(history: &History<'_>, version: u32) -> Result<Option<Fd>, Errno> {
    if history.state()?.to.is_some() {
        // Unless its lock is held, the program that began that switch is dead.
        let _held = match history.open(Entry::Live) {
            Err(Errno(libc::ENOENT)) => None,
            live => Some(lock(live?, LOCK_EX)?),
        };
        history.undo()?;
    }
    if history.state()?.at.version != version {
        return Ok(None);
    }
    let live = lock(history.open_live()?, LOCK_SH)?;
    let _ = history.erase_draft();
    Ok(Some(live))
}

/// Begins a switch to this data version, and opens and locks the new live folder.
fn switch_to(history: &History<'_>, version: u32, committed: Option<u32>) -> Result<Fd, Errno> {
    let _old = lock(history.open_live()?, LOCK_EX)?;
    let new = history
        .begin(version, committed)
        .and_then(|()| lock(history.open(Entry::Live)?, LOCK_EX));
    new.inspect_err(|_| _ = history.undo())
}

/// Opens and locks the live folder, after a switch if it is of another data version. Says whether there was one.
fn select(history: &History<'_>, user: &FolderUser<'_>, path: &Path) -> Result<(Fd, bool), Error> {
    let version = user.data_version;
    let selected = match open_fitting(history, version).transpose() {
        Some(live) => live.map(|live| (live, false)),
        None => switch_to(history, version, committed_serial(user)?).map(|live| (live, true)),
    };
    selected.map_err(|errno| explain(errno, path))
}

/// The user that an isolated add-on's section names.
#[cfg(feature = "dlopen")]
fn named_user(user: &FolderUser<'_>) -> Result<Option<u32>, Error> {
    use modreg_linux::config::users;
    let section = modreg_dynload::isolation::Section {
        config: user.config,
        addon: modreg::keys::AddonName::of_module(user.name),
    };
    let name = section.user();
    if user.path.is_none() || !section.exists() || name.is_empty() {
        return Ok(None);
    }
    let number = modreg::parse_int(name).and_then(|id| id.try_into().ok());
    let id = number.or_else(|| users::id_of(Default::default(), "/etc/passwd", name));
    id.map(Some).ok_or_else(|| {
        error!(
            Setting,
            "user = {name} is not in /etc/passwd: give its number"
        )
    })
}

#[cfg(not(feature = "dlopen"))]
fn named_user(_: &FolderUser<'_>) -> Result<Option<u32>, Error> {
    Ok(None)
}

/// Opens `state_dir/data`, which every add-on's user must be able to pass through, and takes its lock.
fn lock_root(user: &FolderUser<'_>) -> Result<Fd, Error> {
    let path = state::data_root(user.config)?;
    if path.status().is_err() {
        durable::make_folders(&path)?;
        let _ = path.set_mode(0o755);
    }
    durable::lock(&path)
}

fn found_in(user: &FolderUser<'_>, path: &Path) -> Result<Option<u32>, Error> {
    let module = user.name;
    let found =
        open_root(user.config).and_then(|ref root| History { root, module }.found_version());
    found.map_err(|errno| explain(errno, path))
}

/// Whether it is sure that the module has no files that another version could misread.
fn has_nothing(user: &FolderUser<'_>) -> bool {
    let module = user.name;
    let root = &match open_root(user.config) {
        Ok(root) => root,
        Err(errno) => return errno.is_absent(),
    };
    let history = History { root, module };
    let is_other = |entry| matches!(entry, Entry::Parked(_) | Entry::Unknown).then_some(());
    history.is_empty(Entry::Live) == Ok(true) && history.find(is_other) == Ok(None)
}

impl DataFolders {
    /// Nothing is made on the disk until a module declares a data version, or asks for its folder.
    pub const fn new() -> Self {
        Self {
            users: RefCell::new(heapless::Vec::new()),
        }
    }

    /// Enters the module in the table, with the folder of its version.
    fn take(&self, user: &FolderUser<'_>) -> Result<(), Error> {
        self.release(user.name);
        let path = live_path(user)?;
        let module = user.name.try_into();
        let module =
            module.map_err(|_| error!(Invalid, "its name is too long for a data folder"))?;
        if self.users.borrow().is_full() {
            return Err(error!(
                Full,
                "at most {MAX_USERS} modules have data folders"
            ));
        }
        let owner = named_user(user)?;
        let root = lock_root(user)?;
        let history = History {
            root: &root,
            module: user.name,
        };
        let selected = select(&history, user, &path).and_then(|(live, has_switched)| {
            match owner {
                Some(owner) => tree::give(&live, owner)
                    .inspect_err(|_| _ = history.undo())
                    .map_err(|errno| explain(errno, &path))?,
                // It may have been another user's. Only root can take it back, and only root needs to.
                None => _ = root.status().and_then(|root| tree::give(&live, root.owner)),
            }
            Ok((live, has_switched))
        });
        folder::lock(&root, LOCK_UN);
        let (live, has_switched) = selected?;
        let switch = has_switched.then_some(Switch {
            root,
            must_stay: false,
        });
        let _ = self.users.borrow_mut().push(User {
            module,
            live,
            switch,
        });
        Ok(())
    }

    /// Gives the path of a running or starting module's folder. That is made now if the module has
    /// no data version, or if the folder could not be made earlier, or has been deleted or moved.
    fn ensure(&self, user: &FolderUser<'_>) -> Result<Path, Error> {
        let path = live_path(user)?;
        let identity = path.status().map(|status| status.identity);
        let is_it = |held: &User| {
            held.module == user.name
                && identity.is_ok()
                && held.live.status().map(|status| status.identity) == identity
        };
        if self.users.borrow().iter().any(is_it) {
            return Ok(path);
        }
        self.take(user)?;
        let found = found_in(user, &path)?;
        if let Some(found) = found.filter(|&found| found != user.data_version) {
            self.release(user.name);
            return Err(error!(
                Invalid,
                "{} has come to hold data version {found}: start {} again",
                path.as_str(),
                user.name
            ));
        }
        // No change of the registry may follow to do that.
        let confirmed = self.users.borrow_mut().last_mut().map(User::confirm);
        confirmed
            .transpose()
            .map_err(|errno| explain(errno, &path))?;
        Ok(path)
    }
}

impl Folders for DataFolders {
    /// A module that has never had a data version gets its folder only when it asks.
    fn has_work(&self, user: &FolderUser<'_>) -> bool {
        let module = user.name;
        let has_marker = |ref root: Fd| History { root, module }.marker() != Ok(None);
        match user.data_version {
            0 => open_root(user.config).is_ok_and(has_marker),
            _ => state::data_root(user.config).is_ok(),
        }
    }

    fn prepare(&self, user: &FolderUser<'_>) -> Result<(), Error> {
        // A full or read-only disk stops no start, unless files are at stake. Asking for the folder tries again.
        self.take(user).or_else(|error| match has_nothing(user) {
            true => Ok(()),
            false => Err(error.within(&format_args!("data version {}", user.data_version))),
        })
    }

    fn confirm(&self) -> Result<(), Error> {
        let mut outcome = Ok(());
        for user in self.users.borrow_mut().iter_mut() {
            outcome = outcome.and(user.confirm().map_err(|errno| {
                let module = &user.module;
                error!(
                    System,
                    "{module}: its new data folder is not on the disk yet, and a power cut would undo it: {errno}"
                )
            }));
        }
        outcome
    }

    fn release(&self, module: &str) {
        let users = &mut *self.users.borrow_mut();
        let Some(at) = users.iter().position(|user| user.module == module) else {
            return;
        };
        let mut user = users.swap_remove(at);
        // What fails here is undone before the module's next start.
        let _ = match &user.switch {
            Some(Switch {
                root,
                must_stay: false,
            }) => History { root, module }.undo(),
            _ => user.confirm(),
        };
    }

    fn data_dir(&self, user: &FolderUser<'_>, give: &mut dyn FnMut(&str)) -> Result<(), Error> {
        self.ensure(user).map(|path| give(path.as_str()))
    }

    fn found_version(&self, user: &FolderUser<'_>) -> Result<Option<u32>, Error> {
        found_in(user, &self.ensure(user)?)
    }

    fn shipped_dir(&self, user: &FolderUser<'_>, give: &mut dyn FnMut(&str)) -> Result<(), Error> {
        let built_in = || {
            error!(
                NotFound,
                "{} is built in, so no files were shipped with it", user.name
            )
        };
        let file = Path::new(user.path.ok_or_else(built_in)?)?.absolute();
        give(match folder_of(file.as_str()).trim_end_matches('/') {
            "" if file.as_str().starts_with('/') => "/",
            "" => ".",
            folder => folder,
        });
        Ok(())
    }
}
