//! The link, over a port that is two functions in C.

use crate::foreign::Memory;
use crate::host::{Attachment, Host};
use core::convert::Infallible;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};
use modreg::{Registry, error};
use modreg_firmware::Link;

/// `modreg_port`. Neither function blocks, so the port is always ready to be asked.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Port {
    read: Option<unsafe extern "C" fn(*mut c_void, *mut u8, usize) -> usize>,
    write: Option<unsafe extern "C" fn(*mut c_void, *const u8, usize) -> usize>,
    data: *mut c_void,
}

impl ErrorType for Port {
    type Error = Infallible;
}

impl Read for Port {
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize, Infallible> {
        // SAFETY: the header's contract, and the length is the slice's.
        let read = |read: unsafe extern "C" fn(_, _, _) -> usize| unsafe {
            read(self.data, bytes.as_mut_ptr(), bytes.len())
        };
        Ok(self.read.map_or(0, read).min(bytes.len()))
    }
}

impl Write for Port {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        // SAFETY: as above.
        let write = |write: unsafe extern "C" fn(_, _, _) -> _| unsafe {
            write(self.data, bytes.as_ptr(), bytes.len())
        };
        Ok(self.write.map_or(0, write).min(bytes.len()))
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl ReadReady for Port {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(true)
    }
}

impl WriteReady for Port {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(true)
    }
}

struct Attached {
    link: Link<'static>,
    port: Port,
}

/// The fixed term of `MODREG_LINK_SIZE`.
#[cfg(target_pointer_width = "32")]
const _: () = assert!(size_of::<Attached>() + align_of::<Attached>() <= 704);

impl Attachment for Attached {
    fn poll(&'static self, registry: &mut Registry<'static>) -> bool {
        self.link.poll(registry, &mut { self.port })
    }

    fn is_up(&self) -> bool {
        self.link.is_connected()
    }
}

fn lay_out(mut memory: Memory, port: Port) -> Option<&'static Attached> {
    let place = memory.take::<Attached>()?;
    memory.0.fill(MaybeUninit::new(0));
    // SAFETY: every byte has just been written.
    let bytes = unsafe { &mut *(core::ptr::from_mut(memory.0) as *mut [u8]) };
    let link = Link::in_memory(bytes)?;
    Some(place.write(Attached { link, port }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_link(
    host: &Host,
    memory: *mut c_void,
    size: usize,
    port: &Port,
) -> i32 {
    host.change(&mut |registry, borrowed| {
        if !borrowed.clock.is_started() || borrowed.link.get().is_some() {
            return Err(error!(
                Busy,
                "call modreg_link once, after modreg_set_clock"
            ));
        } else if port.read.is_none() || port.write.is_none() {
            return Err(error!(Arguments, "a port needs both read and write"));
        }
        // SAFETY: the header's contract.
        let attached =
            unsafe { Memory::new(memory, size) }.and_then(|memory| lay_out(memory, *port));
        let attached = attached
            .ok_or_else(|| error!(Full, "a link needs at least MODREG_LINK_SIZE(240) bytes"))?;
        attached.link.attach(registry);
        borrowed.link.set(Some(attached));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_link_is_up(host: &Host) -> bool {
    host.borrowed.link.get().is_some_and(Attachment::is_up)
}
