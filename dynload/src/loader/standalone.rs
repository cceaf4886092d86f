//! Opening the one add-on of a runner. Not part of the interface.
//!
//! Unsafe: opens a library, which is all that the process is for.
#![allow(unsafe_code, missing_docs)]

pub use super::library::Exported;
use super::library::Library;
use super::private::Survey;
use super::table::File;
use super::{linking, stubs, window};
use crate::trust::seal;
use modreg::Error;
use modreg_elf::Dynamic;
use modreg_linux::sys::{Fd, Path, Status};

/// Opens the sealed copy `fd` as if it lay at `origin`. `found` sees each of its private libraries.
/// `confine` runs after that, and before any code of theirs. `name` is its module's, if it has a note.
///
/// # Safety
/// The process may do whatever the file's code does.
pub unsafe fn open(
    (fd, origin): (i32, &Path),
    name: Option<&str>,
    found: &dyn Fn(&Fd),
    confine: &dyn Fn() -> Result<(), Error>,
) -> Result<Exported, Error> {
    let size = Status::of(fd).map_err(|errno| errno.about("fstat"))?.size;
    window::onto_elf::<{ window::SMALL }, _>(fd, size, &mut |elf| {
        let dynamic = Dynamic::read(elf)?;
        Survey {
            file: &File::default(),
            rows: &[],
            machine: elf.machine,
            may_rename: false,
            warn: &|_| (),
            found,
        }
        .run(&dynamic, origin)?;
        // SAFETY: the caller's promise.
        unsafe {
            let library = if linking::needs(&dynamic).own_folder {
                let opened = stubs::open_at_home(&dynamic, (fd, origin), false, true, confine)?;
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
