//! Opening the one add-on of a runner. Not part of the interface.
//!
//! Unsafe: opens a library, which is all that the process is for.
#![allow(unsafe_code, missing_docs)]

pub use super::library::Exported;
use super::library::Library;
use super::private::Survey;
use super::table::File;
use super::verified::Verified;
use super::{ext_entry, linking, stubs, window};
use crate::trust::{seal, signature};
use modreg::{Error, abi};
use modreg_elf::names::{DT_STRSZ, DT_STRTAB, MAGIC};
use modreg_elf::{Dynamic, Elf};
use modreg_linux::sys::{self, Errno, Fd, Files, Path, Status};

/// Opens the sealed copy `fd` as if it lay at `origin`. `found` sees each of its private libraries.
/// With any `keys`, which stand one a line, those run from verified copies.
/// `confine` runs after that, and before any code of theirs. `name` is its module's, if it has a note.
///
/// # Safety
/// The process may do whatever the file's code does.
pub unsafe fn open(
    (fd, origin): (i32, &Path),
    name: Option<&str>,
    keys: &str,
    is_global: bool,
    found: &dyn Fn(&Fd),
    confine: &dyn Fn() -> Result<(), Error>,
) -> Result<Exported, Error> {
    let size = Status::of(fd).map_err(|errno| errno.about("fstat"))?.size;
    window::onto_elf(fd, size, &mut |elf| {
        let dynamic = Dynamic::read(elf)?;
        let needs = linking::needs(&dynamic);
        let check = |path: &str, copy: &Fd| {
            signature::verify(Files::default(), &mut keys.lines(), path, copy)
        };
        let is_signed = !keys.is_empty();
        let verified = (is_signed && needs.second_look).then(|| Verified::new(&check));
        let verified = verified.as_ref();
        Survey {
            file: &File::default(),
            rows: &[],
            machine: elf.machine,
            may_rename: false,
            warn: &|_| (),
            found,
            lends: &|_| false,
            verified,
            ahead: None,
        }
        .run(&dynamic, origin)?;
        // SAFETY: the caller's promise.
        unsafe {
            let library = if needs.own_folder || verified.is_some() {
                let opened = stubs::open_at_home(
                    &dynamic,
                    (verified, None),
                    (fd, origin),
                    is_global,
                    true,
                    confine,
                )?;
                opened.home.leak();
                opened.library
            } else {
                confine()?;
                Library::open(&seal::proc_path(fd)?, is_global)?
            };
            let span = elf.span(0);
            let bias = library.bias();
            library.entry(
                name,
                &(bias.wrapping_add(span.start as usize)..bias.wrapping_add(span.end as usize)),
            )
        }
    })
}

/// What a file holds, as far as a broker cares.
pub enum Contents {
    Addon,
    Library,
    Other,
}

pub fn contents(file: &Fd) -> Result<Contents, Errno> {
    let status = file.status()?;
    let mut magic = [0; MAGIC.len()];
    if !status.is(libc::S_IFREG) || sys::read_at(file.raw(), &mut magic, 0).map(|_| magic)? != MAGIC
    {
        return Ok(Contents::Other);
    }
    let judged = window::onto_elf(file.raw(), status.size, &mut |elf| {
        let mut has_note = false;
        elf.notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |_| has_note = true)?;
        if has_note {
            return Ok(Contents::Addon);
        }
        let dynamic = Dynamic::read(elf)?;
        match may_name(elf, &dynamic, ext_entry::SYMBOL) && dynamic.defines(ext_entry::SYMBOL) {
            true => Ok(Contents::Addon),
            false => Ok(Contents::Library),
        }
    });
    // No loader would take it for either.
    Ok(judged.unwrap_or(Contents::Other))
}

/// Returns false if `name` is not among the file's strings. Reading each symbol's name would cost a
/// system call for each.
fn may_name(elf: &Elf<'_>, dynamic: &Dynamic<'_>, name: &str) -> bool {
    let Some(table) = dynamic.table(DT_STRTAB) else {
        return false;
    };
    let size = dynamic.value(DT_STRSZ).min(elf.bytes.size());
    let name = name.as_bytes();
    let mut chunk = [0; 4096];
    (0..size).step_by(chunk.len() - name.len()).any(|at| {
        let part = &mut chunk[..(size - at).min(4096) as usize];
        let is_name = |text: &[u8]| text.first() == name.first() && text == name;
        elf.bytes.read(table.saturating_add(at), part).is_none()
            || part.windows(name.len()).any(is_name)
    })
}
