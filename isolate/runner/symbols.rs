//! Finding the file and the function that an address lies in, without the heap.

use core::ffi::{CStr, c_int, c_void};
#[cfg(target_pointer_width = "32")]
use libc::{Elf32_Ehdr as Header, Elf32_Shdr as Section, Elf32_Sym as Symbol};
#[cfg(target_pointer_width = "64")]
use libc::{Elf64_Ehdr as Header, Elf64_Shdr as Section, Elf64_Sym as Symbol};
use modreg_linux::sys::{self, Fd};

const SHT_SYMTAB: u32 = 2;
const STT_FUNC: u8 = 2;
/// On ARM the lowest bit of an address marks Thumb code.
pub const THUMB_BIT: usize = cfg!(target_arch = "arm") as usize;

/// Cut to fit.
type Name = heapless::Vec<u8, 160>;

/// A place in the code of a loaded file.
pub struct Code {
    pub file: &'static CStr,
    /// The address in the file, as `addr2line` takes it.
    pub offset: usize,
    pub is_runners: bool,
    address: usize,
}

struct Search {
    address: usize,
    is_first: bool,
    found: Option<Code>,
}

unsafe extern "C" fn look_in(
    file: *mut libc::dl_phdr_info,
    _: usize,
    search: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes a whole record, and the search that `code_at` gave it.
    unsafe {
        let file = &*file;
        let search = &mut *search.cast::<Search>();
        let is_runners = core::mem::take(&mut search.is_first);
        let offset = search.address.wrapping_sub(file.dlpi_addr as usize);
        let segments = core::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
        let holds = segments.iter().any(|segment| {
            let is_code = segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_X != 0;
            is_code && offset.wrapping_sub(segment.p_vaddr as usize) < segment.p_memsz as usize
        });
        search.found = holds.then(|| Code {
            file: if is_runners {
                c"modreg-runner"
            } else {
                CStr::from_ptr(file.dlpi_name)
            },
            offset,
            is_runners,
            address: search.address,
        });
        holds.into()
    }
}

pub fn code_at(address: usize) -> Option<Code> {
    let mut search = Search {
        address,
        is_first: true,
        found: None,
    };
    // SAFETY: `look_in` takes the search.
    unsafe { libc::dl_iterate_phdr(Some(look_in), (&raw mut search).cast()) };
    search.found
}

/// The first that `is_wanted` of `count` records in a file.
///
/// # Safety
/// Any bytes are a valid `T`.
unsafe fn find<T>(fd: i32, start: u64, count: u64, is_wanted: &dyn Fn(&T) -> bool) -> Option<T> {
    let size = size_of::<T>() as u64;
    let mut bytes = heapless::Vec::<u8, 4096>::new();
    let at_once = 4096 / size;
    for first in (0..count).step_by(at_once as usize) {
        let length = at_once.min(count - first) * size;
        sys::refill(fd, &mut bytes, start + first * size, length as usize).ok()?;
        // SAFETY: each chunk is as long as a `T`, and the caller's promise covers its bytes.
        let read = |chunk: &[u8]| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() };
        let found = bytes.chunks_exact(size as usize).map(read).find(is_wanted);
        if found.is_some() || bytes.is_empty() {
            return found;
        }
    }
    None
}

impl Code {
    /// The function's name, and how far into it the place lies. `copy` is the file, if that is open.
    pub fn symbol(&self, copy: Option<i32>) -> Option<(Name, usize)> {
        self.exported_symbol().or_else(|| match copy {
            Some(copy) => self.local_symbol(copy),
            None => {
                // SAFETY: the path is a C string.
                let file = Fd::new(unsafe { libc::open(self.file.as_ptr(), libc::O_RDONLY) });
                self.local_symbol(file.ok()?.raw())
            }
        })
    }

    fn exported_symbol(&self) -> Option<(Name, usize)> {
        // SAFETY: all zeros are a valid record, and its name is null or a C string.
        unsafe {
            let mut found: libc::Dl_info = core::mem::zeroed();
            libc::dladdr(
                core::ptr::without_provenance(self.address | THUMB_BIT),
                &mut found,
            );
            let name =
                CStr::from_ptr(found.dli_sname.as_ref().map(|_| found.dli_sname)?).to_bytes();
            let name = name.iter().copied().take(Name::new().capacity()).collect();
            Some((
                name,
                self.address
                    .wrapping_sub(found.dli_saddr.addr() & !THUMB_BIT),
            ))
        }
    }

    /// Looks in the table that `strip` removes, which has static functions too.
    #[allow(
        clippy::useless_conversion,
        reason = "the types differ between targets"
    )]
    fn local_symbol(&self, fd: i32) -> Option<(Name, usize)> {
        // SAFETY: these records hold only integers.
        unsafe {
            let header: Header = find(fd, 0, 1, &|_| true)?;
            let sections = u64::from(header.e_shoff);
            let is_table = |section: &Section| section.sh_type == SHT_SYMTAB;
            let table = find(fd, sections, header.e_shnum.into(), &is_table)?;
            let into = |symbol: &Symbol| {
                self.offset
                    .wrapping_sub(symbol.st_value as usize & !THUMB_BIT)
            };
            let holds =
                |it: &Symbol| it.st_info & 0xf == STT_FUNC && into(it) < it.st_size as usize;
            let count = u64::from(table.sh_size) / size_of::<Symbol>() as u64;
            let symbol = find(fd, table.sh_offset.into(), count, &holds)?;
            let link = sections + u64::from(table.sh_link) * size_of::<Section>() as u64;
            let names = u64::from(find::<Section>(fd, link, 1, &|_| true)?.sh_offset);
            let mut name = Name::new();
            sys::refill(fd, &mut name, names + u64::from(symbol.st_name), usize::MAX).ok()?;
            let end = name.iter().position(|&byte| byte == 0);
            name.truncate(end.unwrap_or(name.len()));
            Some((name, into(&symbol)))
        }
    }
}
