//! Serial ports, as plain streams of bytes.

use super::descriptor::Fd;
use super::errno::Errno;

const SPEEDS: [(u32, libc::speed_t); 20] = [
    (1200, libc::B1200),
    (2400, libc::B2400),
    (4800, libc::B4800),
    (9600, libc::B9600),
    (19_200, libc::B19200),
    (38_400, libc::B38400),
    (57_600, libc::B57600),
    (115_200, libc::B115200),
    (230_400, libc::B230400),
    (460_800, libc::B460800),
    (500_000, libc::B500000),
    (576_000, libc::B576000),
    (921_600, libc::B921600),
    (1_000_000, libc::B1000000),
    (1_152_000, libc::B1152000),
    (1_500_000, libc::B1500000),
    (2_000_000, libc::B2000000),
    (2_500_000, libc::B2500000),
    (3_000_000, libc::B3000000),
    (4_000_000, libc::B4000000),
];

/// The C library's name for a standard rate.
pub fn speed(baud: u32) -> Option<libc::speed_t> {
    let found = SPEEDS.iter().find(|speed| speed.0 == baud);
    found.map(|speed| speed.1)
}

/// Locks a port, and sets it to 8 bits with no parity, flow control, echo or editing. `EBUSY` means
/// that another program has the lock, and `ENOTTY` that it is no port.
pub fn take(port: &Fd, baud: u32) -> Result<(), Errno> {
    let speed = speed(baud).ok_or(Errno(libc::EINVAL))?;
    if port.lock_is_taken() {
        return Err(Errno(libc::EBUSY));
    }
    // SAFETY: all zeros are a valid `termios`, and each pointer is to it.
    unsafe {
        let mut mode: libc::termios = core::mem::zeroed();
        // Without `HUPCL`, closing the port does not reset a board that listens to DTR.
        mode.c_cflag = libc::CS8 | libc::CREAD | libc::CLOCAL;
        mode.c_iflag = libc::IGNBRK;
        // A read of nothing then means that the device has gone.
        mode.c_cc[libc::VMIN] = 1;
        Errno::check(libc::cfsetspeed(&mut mode, speed))?;
        Errno::check(libc::tcsetattr(port.raw(), libc::TCSANOW, &mode)).map(drop)
    }
}

/// Drops what has not been sent. Closing the port would otherwise wait for it.
pub fn discard_output(port: i32) {
    // SAFETY: no pointer is passed.
    unsafe { libc::tcflush(port, libc::TCOFLUSH) };
}
