//! Finding the file and the function that an address lies in, without the heap.

use core::ffi::{CStr, c_int, c_void};
#[cfg(target_pointer_width = "32")]
use libc::{Elf32_Ehdr as Header, Elf32_Shdr as Section, Elf32_Sym as Symbol};
#[cfg(target_pointer_width = "64")]
use libc::{Elf64_Ehdr as Header, Elf64_Shdr as Section, Elf64_Sym as Symbol};
use modreg_linux::sys::{self, Fd};

const SHT_SYMTAB: u32 = 2;
const STT_FUNC: u8 = 2;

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

/// # Safety
/// Any bytes are a valid `T`.
unsafe fn read<T>(fd: i32, at: u64) -> Option<T> {
    let mut record = core::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the zeros are initialised, and the caller's promise covers what replaces them.
    unsafe {
        let bytes = core::slice::from_raw_parts_mut(record.as_mut_ptr().cast(), size_of::<T>());
        (sys::read_at(fd, bytes, at).ok()? == size_of::<T>()).then(|| record.assume_init())
    }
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
            libc::dladdr(core::ptr::without_provenance(self.address), &mut found);
            let name =
                CStr::from_ptr(found.dli_sname.as_ref().map(|_| found.dli_sname)?).to_bytes();
            let name = name.iter().copied().take(Name::new().capacity()).collect();
            Some((name, self.address.wrapping_sub(found.dli_saddr.addr())))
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
            let header: Header = read(fd, 0)?;
            let section = |index: u64| {
                read::<Section>(
                    fd,
                    u64::from(header.e_shoff) + index * size_of::<Section>() as u64,
                )
            };
            let table = (0..header.e_shnum.into())
                .filter_map(section)
                .find(|it| it.sh_type == SHT_SYMTAB)?;
            let start = u64::from(table.sh_offset);
            let places = (start..start + u64::from(table.sh_size)).step_by(size_of::<Symbol>());
            // On ARM the lowest bit of an address marks Thumb code.
            let thumb_bit = usize::from(cfg!(target_arch = "arm"));
            let into = |symbol: &Symbol| {
                self.offset
                    .wrapping_sub(symbol.st_value as usize & !thumb_bit)
            };
            let mut symbols = places.map_while(|at| read::<Symbol>(fd, at));
            let symbol = symbols
                .find(|it| it.st_info & 0xf == STT_FUNC && into(it) < it.st_size as usize)?;
            let names = u64::from(section(table.sh_link.into())?.sh_offset);
            let mut name = Name::new();
            sys::refill(fd, &mut name, names + u64::from(symbol.st_name), usize::MAX).ok()?;
            name.truncate(
                name.iter()
                    .position(|&byte| byte == 0)
                    .unwrap_or(name.len()),
            );
            Some((name, into(&symbol)))
        }
    }
}
