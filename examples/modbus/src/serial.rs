//! A raw, non-blocking serial port that no one else may use.
#![allow(unsafe_code)]

use core::ffi::CStr;

#[derive(Clone, Copy)]
pub enum Fault {
    Absent,
    Busy,
    Unusable,
    Speed,
    Gone,
}

impl Fault {
    pub fn text(self) -> &'static str {
        match self {
            Self::Absent => "the device is absent",
            Self::Busy => "the device is in use",
            Self::Unusable => "not a serial port that can be opened",
            Self::Speed => {
                "baud must be 1200, 2400, 4800, 9600, 19200, 38400, 57600, 115200 or 230400"
            }
            Self::Gone => "the device has gone",
        }
    }
}

const SPEEDS: [(i64, libc::speed_t); 9] = [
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

fn errno() -> i32 {
    // SAFETY: the pointer is this thread's `errno`.
    unsafe { *libc::__errno_location() }
}

pub struct Serial(i32);

impl Serial {
    /// `parity` is 0 for none, 1 for even and 2 for odd.
    pub fn open(path: &CStr, baud: i64, parity: usize) -> Result<Self, Fault> {
        let speed = SPEEDS
            .iter()
            .find(|speed| speed.0 == baud)
            .ok_or(Fault::Speed)?
            .1;
        // SAFETY: the path is a C string. All zeros are a valid `termios`, and each pointer is to it.
        unsafe {
            let port = match libc::open(
                path.as_ptr(),
                libc::O_RDWR | libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_CLOEXEC,
            ) {
                -1 if matches!(
                    errno(),
                    libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EIO
                ) =>
                {
                    return Err(Fault::Absent);
                }
                -1 => {
                    return Err(if errno() == libc::EBUSY {
                        Fault::Busy
                    } else {
                        Fault::Unusable
                    });
                }
                fd => Self(fd),
            };
            if libc::flock(port.0, libc::LOCK_EX | libc::LOCK_NB) != 0 {
                return Err(Fault::Busy);
            }
            let mut mode: libc::termios = core::mem::zeroed();
            mode.c_cflag = libc::CS8
                | libc::CREAD
                | libc::CLOCAL
                | [0, libc::PARENB, libc::PARENB | libc::PARODD][parity % 3];
            // With a minimum of one byte, a read of nothing means that the device has gone.
            mode.c_cc[libc::VMIN] = 1;
            let set = libc::cfsetspeed(&mut mode, speed) == 0
                && libc::tcsetattr(port.0, libc::TCSANOW, &mode) == 0;
            if set { Ok(port) } else { Err(Fault::Unusable) }
        }
    }

    pub fn fd(&self) -> i32 {
        self.0
    }

    /// Drops whatever is left of earlier exchanges, and sends a frame.
    pub fn send(&self, frame: &[u8]) -> Result<(), Fault> {
        // SAFETY: the length is the slice's.
        let sent = unsafe {
            libc::tcflush(self.0, libc::TCIFLUSH);
            libc::write(self.0, frame.as_ptr().cast(), frame.len())
        };
        if sent == frame.len() as isize {
            Ok(())
        } else {
            Err(Fault::Gone)
        }
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize, Fault> {
        // SAFETY: the length is the slice's.
        match unsafe { libc::read(self.0, buffer.as_mut_ptr().cast(), buffer.len()) } {
            count @ 1.. => Ok(count as usize),
            -1 if matches!(errno(), libc::EAGAIN | libc::EINTR) => Ok(0),
            _ => Err(Fault::Gone),
        }
    }
}

impl Drop for Serial {
    fn drop(&mut self) {
        // SAFETY: this owns the descriptor.
        unsafe { libc::close(self.0) };
    }
}
