//! Opening the very bytes that were checked, so that they link as the file in place would.
//!
//! Unsafe: opens libraries, for which whoever made the loader vouches.
#![allow(unsafe_code)]

use super::ahead::Ahead;
use super::library::Library;
use super::private::Survey;
use super::table::{File, LinkNeeds, MAX_NEEDED_NAME, Mapping, Row, Seal};
use super::verified::{Check, Verified};
use super::{clashes, owners, stubs, window};
use crate::keys::SHARED_SYMBOLS;
use crate::trust::seal::{self, Descriptors};
use core::fmt::{Display, Write};
use modreg::text::same;
use modreg::{Config, Error, Opening, error};
use modreg_elf::Dynamic;
use modreg_elf::names::{DT_RELR, STB_GNU_UNIQUE};
use modreg_linux::sys::{Path, float, process};

pub(super) struct Request<'a> {
    pub(super) row: &'a Row,
    pub(super) rows: &'a [Row],
    pub(super) opening: &'a Opening<'a>,
    pub(super) is_global: bool,
    /// For an add-on that is signed.
    pub(super) check: Option<Check<'a>>,
}

/// Whether `shared_symbols` names the add-on.
pub fn lends(config: Config<'_>, addon: &str) -> bool {
    config
        .values(&SHARED_SYMBOLS)
        .any(|name| name == "*" || same(name, addon))
}

fn mapping(library: Library, stub: Option<Library>, is_global: bool) -> Mapping {
    Mapping {
        library,
        stub,
        bias: library.bias(),
        is_global,
    }
}

fn is_in_place(path: &Path, file: &File) -> bool {
    path.status()
        .is_ok_and(|now| now.is_unchanged_from(&file.status))
}

/// Opens a file by its path, if that still leads to it. It needs no `/proc`.
///
/// # Safety
/// As for [`Library::open`].
#[inline(never)]
pub(super) unsafe fn open_by_path(request: &Request<'_>) -> Result<Mapping, Error> {
    let mut path = Path::default();
    path.set_pinned(request.opening.origin)?;
    if !is_in_place(&path, &request.row.file.get()) {
        return Err(error!(
            Busy,
            "it was replaced after it was checked: try again"
        ));
    }
    // SAFETY: the caller's promise.
    let library = unsafe { Library::open(&path, request.is_global) }?;
    Ok(mapping(library, None, request.is_global))
}

/// Checks how the add-on will link, and opens it through its descriptor.
///
/// # Safety
/// As for [`Library::open`].
pub(super) unsafe fn open(request: &Request<'_>) -> Result<Mapping, Error> {
    let has_libraries = request.row.file.get().needs.second_look;
    // SAFETY: the caller's promise.
    unsafe {
        match has_libraries {
            true => link_with_libraries(request),
            false => link(request, (None, None)),
        }
    }
}

/// The lists are on the stack only for an add-on that needs them.
///
/// # Safety
/// As for [`Library::open`].
#[inline(never)]
unsafe fn link_with_libraries(request: &Request<'_>) -> Result<Mapping, Error> {
    let verified = request.check.map(Verified::new);
    let ahead = Ahead::default();
    // SAFETY: the caller's promise.
    unsafe { link(request, (verified.as_ref(), Some(&ahead))) }
        .map_err(|error| ahead.explain(error))
}

type Lists<'a> = (Option<&'a Verified<'a>>, Option<&'a Ahead>);

/// # Safety
/// As for [`Library::open`].
#[inline(never)]
unsafe fn link(
    request: &Request<'_>,
    lists @ (verified, ahead): Lists<'_>,
) -> Result<Mapping, Error> {
    let &Request {
        row, rows, opening, ..
    } = request;
    let file = row.file.get();
    let mut origin = Path::default();
    origin.set_absolute(opening.origin)?;
    let (fd, status) = row.checked.get_with_status().ok_or_else(|| {
        error!(
            System,
            "another add-on has closed its descriptor: try again"
        )
    })?;
    if !file.is_sealed() && !status.is_unchanged_from(&file.status) {
        return Err(error!(
            Busy,
            "it was overwritten after it was checked: try again"
        ));
    }
    let warn =
        |problem: &dyn Display| (opening.warn)(&format_args!("{}: {problem}", opening.origin));
    // gdb takes a library whose name changes for a new one, and loses track of its breakpoints.
    let may_rename = !process::is_traced();
    // The window is off the stack again before `dlopen` and the add-on's constructors need that.
    if file.needs.second_look
        || owners::are_any()
        || rows.iter().any(|row| row.lingers_beside(&file))
    {
        window::onto_elf(fd, status.size, &mut |elf| {
            let dynamic = Dynamic::read(elf)?;
            clashes::check_not_shadowed(&dynamic, &file, rows)?;
            Survey {
                file: &file,
                rows,
                machine: elf.machine,
                may_rename,
                warn: &warn,
                found: &|_| (),
                lends: &|addon| lends(opening.config, addon),
                verified,
                ahead,
            }
            .run(&dynamic, &origin)
        })?;
    }
    let is_linked_in = file.is_sealed() && is_linked_in(&origin, &file, rows);
    if is_linked_in && file.seal == Seal::Preferred {
        row.file.set(file.unsealed());
    } else if is_linked_in {
        warn(
            &"another library links to it, so it is mapped twice: load it first, or call it through the registry",
        );
    }
    // Nothing is more like the file in place than the file in place.
    let has_rivals = ahead.is_some_and(|ahead| !ahead.is_empty());
    let may_stay = !has_rivals && !row.file.get().is_sealed();
    let mut through_proc = Path::default();
    stubs::spell_afresh(
        &mut through_proc,
        &Descriptors,
        &fd,
        origin.as_str().len() + 2,
    )?;
    let stays_in_place = may_stay
        && (is_linked_in
            || file.needs.own_folder && is_in_place(&origin, &file)
            || seal::check_reachable(&through_proc, &status).is_err());
    let mode = float::Mode::current();
    // SAFETY: the caller's promise.
    let opened = unsafe {
        if stays_in_place {
            open_by_path(request)
        } else if file.needs.own_folder || verified.is_some() || has_rivals {
            open_at_home(request, lists, (fd, status.size), &origin, may_rename)
        } else {
            open_by_descriptor(request, (fd, &through_proc), &origin, may_rename)
        }
    };
    if mode.restore() {
        warn(
            &"changed the floating-point mode, which is now restored: link it without -Ofast and -ffast-math",
        );
    }
    opened
}

/// Whether the dynamic loader has mapped the file on disk, on behalf of some other library.
fn is_linked_in(origin: &Path, file: &File, rows: &[Row]) -> bool {
    let is_ours = |row: &Row| {
        row.is_mapped()
            && !row.file.get().is_sealed()
            && row.file.get().status.identity == file.status.identity
    };

    !rows.iter().any(is_ours) && is_in_place(origin, file) && stubs::is_file_mapped(origin)
}

/// Its buffer is on the stack only for a file that has a run path.
#[inline(never)]
fn run_path_mentions_origin(dynamic: &Dynamic<'_>) -> bool {
    dynamic
        .run_path(&mut [0; 4096])
        .is_some_and(|run_path| run_path.mentions_origin())
}

pub(super) fn needs(dynamic: &Dynamic<'_>) -> LinkNeeds {
    let has_run_path = dynamic.run_path_tag().is_some();
    let mut needs = LinkNeeds {
        own_folder: has_run_path && run_path_mentions_origin(dynamic),
        // An old musl cannot apply packed relocations.
        second_look: has_run_path
            || dynamic.is_filter
            || cfg!(target_env = "musl") && dynamic.value(DT_RELR) != 0,
    };
    let mut buffer = [0; MAX_NEEDED_NAME];
    for at in dynamic.needed() {
        let name = dynamic.elf.string(at, &mut buffer);
        needs.own_folder |= name.starts_with('$');
        needs.second_look |= name.contains('/');
    }
    for symbol in dynamic.symbols() {
        needs.own_folder |= dynamic.is_locating(&symbol);
        needs.second_look |= symbol.binding == STB_GNU_UNIQUE;
    }
    needs
}

/// # Safety
/// As for [`Library::open`].
#[inline(never)]
unsafe fn open_at_home(
    request: &Request<'_>,
    lists: Lists<'_>,
    (fd, size): (i32, u64),
    origin: &Path,
    may_rename: bool,
) -> Result<Mapping, Error> {
    window::onto_elf(fd, size, &mut |elf| {
        let dynamic = Dynamic::read(elf)?;
        let is_global = request.is_global;
        // SAFETY: the caller's promise.
        let opened = unsafe {
            stubs::open_at_home(
                &dynamic,
                lists,
                (fd, origin),
                is_global,
                may_rename,
                &|| Ok(()),
            )
        }?;
        request.row.home.keep(opened.home);
        Ok(mapping(opened.library, Some(opened.stub), is_global))
    })
}

/// # Safety
/// As for [`Library::open`].
#[inline(never)]
unsafe fn open_by_descriptor(
    request: &Request<'_>,
    (fd, path): (i32, &Path),
    origin: &Path,
    may_rename: bool,
) -> Result<Mapping, Error> {
    // SAFETY: the caller's promise.
    let library = unsafe { Library::open(path, request.is_global) }?;
    match (may_rename, request.row.file.get().is_sealed()) {
        (true, true) => {
            let mut plain = heapless::String::<32>::new();
            // It has room for any two numbers.
            let _ = write!(plain, "{Descriptors}/{fd}");
            library.rename(path, &[plain.as_str(), "\0", origin.as_str()]);
        }
        (true, false) => library.rename(path, &[origin.as_str()]),
        (false, _) => {}
    }
    Ok(mapping(library, None, request.is_global))
}
