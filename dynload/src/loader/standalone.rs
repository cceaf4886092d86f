//! Opening the one add-on of a runner. Not part of the interface.
//!
//! Unsafe: opens a library, which is all that the process is for.
#![allow(unsafe_code, missing_docs)]

pub use super::library::Exported;
use super::library::Library;
use super::private::Survey;
use super::table::File;
use super::verified::Verified;
use super::{linking, stubs, window};
use crate::trust::{seal, signature};
use modreg::Error;
use modreg_elf::Dynamic;
use modreg_linux::sys::{Fd, Files, Path, Status};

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
    found: &dyn Fn(&Fd),
    confine: &dyn Fn() -> Result<(), Error>,
) -> Result<Exported, Error> {
    let size = Status::of(fd).map_err(|errno| errno.about("fstat"))?.size;
    window::onto_elf::<{ window::SMALL }, _>(fd, size, &mut |elf| {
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
        }
        .run(&dynamic, origin)?;
        // SAFETY: the caller's promise.
        unsafe {
            let library = if needs.own_folder || verified.is_some() {
                let opened =
                    stubs::open_at_home((&dynamic, verified), (fd, origin), false, true, confine)?;
                opened.home.leak();
                opened.library
            } else {
                confine()?;
                Library::open(&seal::proc_path(fd)?, false)?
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
