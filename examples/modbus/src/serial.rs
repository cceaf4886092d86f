//! A raw, non-blocking serial port that no other program may use.
#![allow(unsafe_code)]

use crate::fault::Fault;
use core::ffi::CStr;
use core::time::Duration;

const SPEEDS: [(u32, libc::speed_t); 9] = [
    (1200, libc::B1200),
    (2400, libc::B2400),
    (4800, libc::B4800),
    (9600, libc::B9600),
    (19200, libc::B19200),
    (38400, libc::B38400),
    (57600, libc::B57600),
    (115200, libc::B115200),
    (230400, libc::B230400),
];
/// The flags for none, even and odd.
const PARITIES: [libc::tcflag_t; 3] = [0, libc::PARENB, libc::PARENB | libc::PARODD];

#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    pub baud: u32,
    /// 0 for none, 1 for even and 2 for odd.
    pub parity: usize,
    pub stop_bits: u32,
}

impl Format {
    pub fn speed(self) -> Result<libc::speed_t, Fault> {
        SPEEDS
            .iter()
            .find(|speed| speed.0 == self.baud)
            .map(|speed| speed.1)
            .ok_or(Fault::Speed)
    }

    /// How long one byte takes. The standard reckons with eleven bits even where there are ten.
    pub fn character(self) -> Duration {
        let bits = (1 + 8 + u32::from(self.parity != 0) + self.stop_bits).max(11);
        Duration::from_micros((bits * 1_000_000).div_ceil(self.baud).into())
    }

    /// The gap between frames: 3.5 characters, and no less than the standard fixes for high speeds.
    pub fn silence(self) -> Duration {
        (self.character() * 7 / 2).max(Duration::from_micros(1750))
    }
}

fn errno() -> i32 {
    // SAFETY: the pointer is this thread's `errno`.
    unsafe { *libc::__errno_location() }
}

pub struct Serial {
    fd: i32,
    line: u32,
}

impl Serial {
    /// Opens it and changes nothing.
    pub fn open(path: &CStr) -> Result<Self, Fault> {
        let flags = libc::O_RDWR | libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_CLOEXEC;
        // SAFETY: the path is a C string.
        let mut port = match (unsafe { libc::open(path.as_ptr(), flags) }, errno()) {
            (-1, libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EIO) => {
                return Err(Fault::Absent);
            }
            (-1, libc::EBUSY) => return Err(Fault::Busy),
            (-1, _) => return Err(Fault::Unusable),
            (fd, _) => Self { fd, line: 0 },
        };
        // SAFETY: all zeros are a valid `stat`, and each pointer is to what its call fills in.
        unsafe {
            // An emulator may not pass this request on.
            if libc::ioctl(port.fd, libc::TIOCGDEV, &raw mut port.line) != 0 {
                let mut status = core::mem::zeroed();
                libc::fstat64(port.fd, &mut status);
                port.line = status.st_rdev as u32;
            }
        }
        Ok(port)
    }

    /// Locks it and sets it up.
    pub fn take(self, format: Format) -> Result<Self, Fault> {
        // SAFETY: all zeros are a valid `termios`, and each pointer is to it.
        unsafe {
            if libc::flock(self.fd, libc::LOCK_EX | libc::LOCK_NB) != 0 {
                return Err(Fault::Busy);
            }
            let mut mode: libc::termios = core::mem::zeroed();
            let stop_bits = if format.stop_bits == 2 {
                libc::CSTOPB
            } else {
                0
            };
            mode.c_cflag =
                libc::CS8 | libc::CREAD | libc::CLOCAL | PARITIES[format.parity] | stop_bits;
            // A byte with bad parity is dropped, so that its frame fails.
            mode.c_iflag = if format.parity == 0 {
                0
            } else {
                libc::INPCK | libc::IGNPAR
            };
            // With a minimum of one byte, a read of nothing means that the device has gone.
            mode.c_cc[libc::VMIN] = 1;
            let is_set = libc::cfsetspeed(&mut mode, format.speed()?) == 0
                && libc::tcsetattr(self.fd, libc::TCSANOW, &mode) == 0;
            if is_set {
                Ok(self)
            } else {
                Err(Fault::Unusable)
            }
        }
    }

    /// Another descriptor, which holds the same lock.
    pub fn share(&self) -> Result<Self, Fault> {
        // SAFETY: no pointer is passed.
        match unsafe { libc::fcntl(self.fd, libc::F_DUPFD_CLOEXEC, 0) } {
            -1 => Err(Fault::Unusable),
            fd => Ok(Self {
                fd,
                line: self.line,
            }),
        }
    }

    pub fn fd(&self) -> i32 {
        self.fd
    }

    /// The device's number, which is the same by whatever path it was opened.
    pub fn line(&self) -> u32 {
        self.line
    }

    pub fn send(&self, frame: &[u8]) -> Result<(), Fault> {
        // SAFETY: the length is the slice's.
        let sent = unsafe { libc::write(self.fd, frame.as_ptr().cast(), frame.len()) };
        if sent == frame.len() as isize {
            Ok(())
        } else {
            Err(Fault::Gone)
        }
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize, Fault> {
        // SAFETY: the length is the slice's.
        match unsafe { libc::read(self.fd, buffer.as_mut_ptr().cast(), buffer.len()) } {
            count @ 1.. => Ok(count as usize),
            -1 if matches!(errno(), libc::EAGAIN | libc::EINTR) => Ok(0),
            _ => Err(Fault::Gone),
        }
    }
}

impl Drop for Serial {
    fn drop(&mut self) {
        // SAFETY: this owns the descriptor.
        unsafe { libc::close(self.fd) };
    }
}
