//! Paths and libraries without code that steer the dynamic loader to a descriptor's file.
//!
//! Unsafe: opens libraries, and has the dynamic loader call back while it does.
#![allow(unsafe_code)]

use super::ahead::{Ahead, Route};
use super::library::{self, Library};
use super::table::MAX_NEEDED_NAME;
use super::verified::{Copy, MAX_VERIFIED, Verified};
use crate::trust::seal::{self, Descriptors};
use core::cell::RefCell;
use core::fmt::{Display, Write};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};
use modreg::text::folder;
use modreg::{Error, error};
use modreg_elf::names::{DT_NEEDED, DT_RUNPATH, DT_SONAME};
use modreg_elf::{Dynamic, Machine, Stub, WithOrigin};
use modreg_linux::sys::{self, BadPath, Errno, Fd, Path};

/// What a stub is called once its descriptor is closed.
const STUB_NAME: &str = "modreg-stub";

/// Fills the empty `path` with a spelling of `folder/name` that this process has not used before, and
/// that has `room` further bytes if they fit. glibc takes a path that it knows for the library that it
/// knows, whatever is there now.
pub(super) fn spell_afresh(
    path: &mut Path,
    folder: &dyn Display,
    name: &dyn Display,
    room: usize,
) -> Result<(), BadPath> {
    const SLASHES: &str = "////////////////";
    /// Of a descriptor's number, with the slashes that rounding adds. Only such a path is given room.
    const MAX_NAME: usize = 10 + SLASHES.len();
    static SERIAL: AtomicU32 = AtomicU32::new(1);
    let serial = SERIAL.fetch_add(1, SeqCst);
    write!(path, "{folder}/").map_err(|_| BadPath)?;
    for bit in 0..=serial.ilog2() {
        path.push(if serial >> bit & 1 == 1 { "./" } else { "/" })?;
    }
    if path.as_str().len() + room + MAX_NAME <= sys::MAX_PATH {
        (0..room.div_ceil(SLASHES.len())).try_for_each(|_| path.push(SLASHES))?;
    }
    write!(path, "{name}").map_err(|_| BadPath)
}

/// Like [`spell_afresh`], in a new path.
fn fresh_path(folder: &dyn Display, name: &dyn Display, room: usize) -> Result<Path, BadPath> {
    let mut path = Path::default();
    spell_afresh(&mut path, folder, name, room).map(|()| path)
}

/// A fresh spelling of the path of a file.
fn respell(path: &str) -> Result<Path, Error> {
    let path = Path::new(path)?;
    let (place, name) = path.as_str().split_at(folder(path.as_str()).len());
    Ok(fresh_path(&place, &name, 0)?)
}

/// The library that the dynamic loader has mapped from the very file that is at `path` now.
#[inline(never)]
pub(super) fn mapped_from(path: &Path) -> Option<Library> {
    Library::with_loaded(respell(path.as_str()).ok()?.as_c_str(), |library| library)
}

pub(super) fn is_file_mapped(path: &Path) -> bool {
    mapped_from(path).is_some()
}

/// A new handle on the library that was loaded from this descriptor's file, if it is mapped.
pub(super) fn loaded_from(fd: i32) -> Option<Library> {
    Library::loaded(fresh_path(&Descriptors, &fd, 0).ok()?.as_c_str())
}

/// A stub in a file of its own.
struct Written {
    file: Fd,
    path: Path,
}

impl Written {
    #[inline(never)]
    fn new(machine: Machine, fill: &dyn Fn(&mut Stub) -> Option<()>) -> Result<Self, Error> {
        let mut stub = Stub::new(machine);
        let bytes = fill(&mut stub).and_then(|()| stub.finish());
        let bytes =
            bytes.ok_or_else(|| error!(Invalid, "it needs too many libraries to be sealed"))?;
        let file = seal::create(STUB_NAME, bytes.len() as u64, &mut |fd| {
            sys::write_all(fd, bytes)
        })?;
        Ok(Self {
            path: fresh_path(&Descriptors, &file.raw(), 0)?,
            file,
        })
    }

    /// A debugger that attaches later must not open whatever has the number by then.
    fn retire(self, may_rename: bool) {
        Library::with_loaded(self.path.as_c_str(), |stub| {
            may_rename.then(|| stub.rename(&self.path, &[STUB_NAME]))
        });
    }
}

/// A stub that glibc takes for the library `name`, and that leads on to the file at `path`.
fn stand_in(machine: Machine, name: &str, path: &Path) -> Result<Written, Error> {
    Written::new(machine, &|stub| {
        stub.text(DT_SONAME, &name)
            .and(stub.text(DT_NEEDED, &path.as_str()))
    })
}

/// The stand-ins of verified copies, which must stay open until they are mapped.
type StandIns = RefCell<heapless::Vec<Fd, MAX_VERIFIED>>;

/// Makes a stub need the libraries of a signed add-on, with its direct ones first, as the dynamic
/// loader would order them. `home` is the descriptor that their paths go through.
#[inline(never)]
fn need_verified(
    stub: &mut Stub,
    (dynamic, verified): (&Dynamic<'_>, &Verified<'_>),
    home: i32,
    stand_ins: &StandIns,
) -> Option<()> {
    let elf = dynamic.elf;
    let is_direct = |name: &str| {
        dynamic
            .needed()
            .any(|at| elf.string(at, &mut [0; MAX_NEEDED_NAME]) == name)
    };
    let mut need = |name: &str, real_path: &str, copy: Option<&Copy>| {
        let Some(copy) = copy else {
            return stub.text(DT_NEEDED, &name);
        };
        let folder = format_args!("{Descriptors}/{home}");
        let path = fresh_path(&folder, &copy.file.raw(), real_path.len()).ok()?;
        stub.text(DT_NEEDED, &path.as_str())?;
        if copy.needs_alias {
            let stand_in = stand_in(elf.machine, name, &path).ok()?;
            stub.text(DT_NEEDED, &stand_in.path.as_str())?;
            stand_ins.borrow_mut().push(stand_in.file).ok()?;
        }
        Some(())
    };
    for at in dynamic.needed() {
        let mut wanted = [0; MAX_NEEDED_NAME];
        let wanted = elf.string(at, &mut wanted);
        verified.each(&mut |name, path, copy| match name == wanted {
            true => need(name, path, copy),
            false => Some(()),
        })?;
    }
    verified.each(&mut |name, path, copy| match is_direct(name) {
        true => Some(()),
        false => need(name, path, copy),
    })?;
    verified
        .run_path()
        .map_or(Some(()), |folders| stub.text(DT_RUNPATH, &folders))
}

/// Makes a stub need, by their paths, the libraries whose names are taken.
#[inline(never)]
fn need_ahead(stub: &mut Stub, ahead: &Ahead, is_signed: bool, home: i32) -> Option<()> {
    ahead.each(&mut |path, file, route| {
        let path = match route {
            Route::Copy => {
                let folder = format_args!("{Descriptors}/{home}");
                fresh_path(&folder, &file.raw(), path.len()).ok()
            }
            Route::Mapped if is_signed => Path::concat(&[path]).ok(),
            Route::Mapped | Route::File => respell(path).ok(),
        };
        stub.text(DT_NEEDED, &path?.as_str())
    })
}

/// Renames the library that was mapped from `fd`, since that number will soon lead elsewhere.
#[inline(never)]
fn rename_mapped(fd: &Fd, name: &str) -> Option<()> {
    let path = fresh_path(&Descriptors, &fd.raw(), 0).ok()?;
    Library::with_loaded(path.as_c_str(), |library| {
        library.path().inspect(|own| library.rename(own, &[name]));
    })
}

/// Makes glibc take the sealed copy `fd` for the library `name`, from now on.
pub(super) fn alias(machine: Machine, name: &str, fd: i32, may_rename: bool) -> Result<(), Error> {
    let stub = stand_in(machine, name, &fresh_path(&Descriptors, &fd, 0)?)?;
    // SAFETY: the stub has no code, and the copy is open already.
    unsafe { Library::open(&stub.path, false) }?;
    stub.retire(may_rename);
    Ok(())
}

/// What is to be done between the mapping of an add-on and its first constructor.
struct BeforeConstructors<'a> {
    home: i32,
    real_folder: i32,
    path: &'a Path,
    name: Option<&'a str>,
}

/// One `dlopen` at a time may have one.
static PENDING: AtomicPtr<BeforeConstructors<'static>> = AtomicPtr::new(null_mut());
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

extern "C" fn before_constructors() {
    // SAFETY: `open_at_home` is further up this thread's stack, inside the `dlopen` of `path`.
    unsafe {
        if let Some(pending) = PENDING.swap(null_mut(), SeqCst).as_ref() {
            let _ = sys::redirect(pending.home, pending.real_folder);
            pending
                .name
                .inspect(|name| library::rename_while_opening(pending.path.as_c_str(), name));
        }
    }
    IS_TAKEN.store(false, SeqCst);
}

/// An add-on that [`open_at_home`] opened.
pub(super) struct Opened {
    pub(super) library: Library,
    pub(super) stub: Library,
    pub(super) home: Fd,
}

/// Opens the file `fd` as if it lay at `origin`, which is absolute. `last` runs before any of its code.
///
/// Its path goes through a descriptor, `home`, which is first the folder of descriptors. A stub's
/// constructor then makes that the add-on's real folder, so `$ORIGIN` leads there from the first
/// instruction on. The libraries that it needs are looked for before that. So a second stub brings
/// in the add-on and then those, with the real folder in its run path. That is one `dlopen`, in
/// which the symbols are searched in the same order as for the file in place.
///
/// With `verified`, that stub's run path has only the system's folders, and it brings in every library itself.
///
/// # Safety
/// As for [`Library::open`].
pub(super) unsafe fn open_at_home(
    dynamic: &Dynamic<'_>,
    (verified, ahead): (Option<&Verified<'_>>, Option<&Ahead>),
    (fd, origin): (i32, &Path),
    is_global: bool,
    may_rename: bool,
    last: &dyn Fn() -> Result<(), Error>,
) -> Result<Opened, Error> {
    let machine = dynamic.elf.machine;
    let own_folder = folder(origin.as_str());
    let open_folder = |path: Path| {
        path.open(libc::O_PATH)
            .map_err(|errno: Errno| errno.about(path.as_str()))
    };
    let home = open_folder(Path::literal(format_args!("{Descriptors}"))?)?;
    let real_folder = open_folder(Path::new(own_folder)?)?;
    let path = fresh_path(
        &format_args!("{Descriptors}/{}", home.raw()),
        &fd,
        origin.as_str().len(),
    )?;
    let first = Written::new(machine, &|stub| {
        stub.constructor(before_constructors as *const () as usize)
    })?;
    let stand_ins = StandIns::default();
    let group = Written::new(machine, &|stub| {
        // musl runs constructors in this order.
        stub.text(DT_NEEDED, &first.path.as_str())?;
        stub.text(DT_NEEDED, &path.as_str())?;
        if let Some(ahead) = ahead {
            need_ahead(stub, ahead, verified.is_some(), home.raw())?;
        }
        let origin = own_folder.strip_suffix('/').unwrap_or(own_folder);
        let mut expanded = |tag, path: &str| stub.text(tag, &WithOrigin { path, origin });
        if let Some(verified) = verified {
            return need_verified(stub, (dynamic, verified), home.raw(), &stand_ins);
        }
        dynamic.needed().try_for_each(|at| {
            expanded(DT_NEEDED, dynamic.elf.string(at, &mut [0; sys::MAX_PATH]))
        })?;
        dynamic.run_path(&mut [0; 4096]).map_or(Some(()), |run| {
            expanded(dynamic.run_path_tag()?, run.folders)
        })
    })?;
    let pending = BeforeConstructors {
        home: home.raw(),
        real_folder: real_folder.raw(),
        path: &path,
        name: may_rename.then(|| origin.as_str()),
    };
    last()?;
    while IS_TAKEN.swap(true, SeqCst) {
        sys::clock::sleep(core::time::Duration::from_millis(1));
    }
    let own = core::ptr::from_ref(&pending).cast_mut().cast();
    PENDING.store(own, SeqCst);
    // SAFETY: the caller's promise.
    let stub = unsafe { Library::open(&group.path, is_global) };
    if PENDING
        .compare_exchange(own, null_mut(), SeqCst, SeqCst)
        .is_ok()
    {
        IS_TAKEN.store(false, SeqCst);
    }
    let stub = stub?;
    let library = loaded_from(fd);
    [first, group]
        .into_iter()
        .for_each(|stub| stub.retire(may_rename));
    if let Some(ahead) = ahead.filter(|_| may_rename) {
        ahead.each(&mut |path, file, route| {
            if route != Route::Mapped {
                rename_mapped(file, path);
            }
            Some(())
        });
    }
    if let Some(verified) = verified.filter(|_| may_rename) {
        verified.each(&mut |_, path, copy| {
            copy.and_then(|copy| rename_mapped(&copy.file, path));
            Some(())
        });
        for stand_in in stand_ins.borrow().iter() {
            rename_mapped(stand_in, STUB_NAME);
        }
    }
    Ok(Opened {
        library: library
            .ok_or_else(|| error!(System, "its descriptor was closed while it was opened"))?,
        stub,
        home,
    })
}
