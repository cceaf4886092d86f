//! A firmware on a thread, behind a real pseudo-terminal.

use crate::modules::{BrokenLamp, Driver, Lamp, NewLamp, PlainLamp};
use modreg::{Parts, Platform, Registry};
use modreg_firmware::Link;
use modreg_tests::{Random, Scratch, wait_for};
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Image {
    #[default]
    First,
    /// Its `lamp` has another version and other functions.
    Second,
    Broken,
    /// It has no `lamp`.
    Empty,
    /// It has no deferred calls, and a `lamp` that needs none.
    Plain,
}

/// What the test and the firmware's thread share.
#[derive(Default)]
pub struct Bench {
    pub image: Image,
    pub must_reset: bool,
    /// The processor is halted, and hears nothing.
    pub is_frozen: bool,
    /// It uses `carry` and `serve` in the place of `poll`.
    pub is_async: bool,
    /// A setting that the firmware is to change by itself.
    pub own_change: Option<(&'static str, &'static str)>,
    /// How often each call has run, by its key.
    pub runs: HashMap<i64, u32>,
    /// It resets right after it has run a call whose key is a multiple of this.
    pub reset_every: i64,
    pub resets: u32,
    /// One byte in so many is damaged, or with zero none.
    pub noise: usize,
    /// How many were dropped, flipped and repeated.
    pub faults: [u32; 3],
    port: Option<File>,
    must_end: bool,
}

type Shared = Arc<Mutex<Bench>>;

thread_local! {
    static BENCH: RefCell<Shared> = RefCell::default();
}

pub fn note_run(key: i64) {
    BENCH.with_borrow(|bench| {
        let bench = &mut *bench.lock().unwrap();
        *bench.runs.entry(key).or_default() += 1;
        bench.must_reset |= bench.reset_every != 0 && key % bench.reset_every == 0;
    });
}

/// One direction of the cable.
struct Wire {
    bytes: VecDeque<u8>,
    recent: VecDeque<u8>,
    random: Random,
}

impl Wire {
    fn new(seed: u64) -> Self {
        Self {
            bytes: VecDeque::new(),
            recent: VecDeque::new(),
            random: Random(seed),
        }
    }

    fn carry(&mut self, bytes: &[u8], bench: &mut Bench) {
        for &byte in bytes {
            self.recent.push_back(byte);
            if self.recent.len() > 300 {
                self.recent.pop_front();
            }
            if bench.noise == 0 || self.random.below(bench.noise) != 0 {
                self.bytes.push_back(byte);
                continue;
            }
            let kind = self.random.below(3);
            bench.faults[kind] += 1;
            match kind {
                0 => {}
                1 => self.bytes.push_back(byte ^ 1 << self.random.below(8)),
                // One byte, or enough for whole frames.
                _ => {
                    let most = self.random.pick(&[1, self.recent.len()]);
                    let from = self.recent.len() - 1 - self.random.below(most);
                    self.bytes.push_back(byte);
                    self.bytes.extend(self.recent.range(from..));
                }
            }
        }
    }
}

struct Cable {
    bench: Shared,
    inward: Wire,
    outward: Wire,
}

impl Cable {
    /// Moves the bytes between the wires and the device, and waits a moment if there are none.
    fn exchange(&mut self, timeout: Option<Duration>) {
        let mut fd = -1;
        {
            let bench = &mut *self.bench.lock().unwrap();
            let mut chunk = [0; 4096];
            let mut count = 0;
            if let Some(mut port) = bench.port.as_ref() {
                let _ = port.write(self.outward.bytes.make_contiguous());
                // A terminal that nobody has open is always ready, with an error.
                match port.read(&mut chunk) {
                    Ok(read) => count = read,
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                        fd = port.as_raw_fd()
                    }
                    Err(_) => {}
                }
            }
            self.outward.bytes.clear();
            if !bench.is_frozen {
                self.inward.carry(&chunk[..count], bench);
            }
        }
        if self.inward.bytes.is_empty() {
            let moment = Duration::from_millis(5);
            modreg_linux::sys::wait([fd], Some(timeout.unwrap_or(moment).min(moment)));
        }
    }
}

#[derive(Clone, Copy)]
struct Uart<'a>(&'a RefCell<Cable>);

impl embedded_io::ErrorType for Uart<'_> {
    type Error = Infallible;
}

impl embedded_io::Read for Uart<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize, Infallible> {
        Ok(self.0.borrow_mut().inward.bytes.read(bytes).unwrap())
    }
}

impl embedded_io::ReadReady for Uart<'_> {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!self.0.borrow().inward.bytes.is_empty())
    }
}

impl embedded_io::Write for Uart<'_> {
    /// It takes only a few bytes at a time.
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let Cable { bench, outward, .. } = &mut *self.0.borrow_mut();
        let bench = &mut *bench.lock().unwrap();
        let taken = &bytes[..bytes.len().min(16)];
        // The answer to the call that resets it is lost.
        if !bench.must_reset {
            outward.carry(taken, bench);
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

impl embedded_io::WriteReady for Uart<'_> {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(true)
    }
}

impl embedded_io_async::Read for Uart<'_> {
    async fn read(&mut self, bytes: &mut [u8]) -> Result<usize, Infallible> {
        std::future::poll_fn(|_| match embedded_io::Read::read(self, bytes) {
            Ok(0) => Poll::Pending,
            read => Poll::Ready(read),
        })
        .await
    }
}

impl embedded_io_async::Write for Uart<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        embedded_io::Write::write(self, bytes)
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// It starts at zero with each boot.
struct Clock(Instant);

impl Platform for Clock {
    fn now(&self) -> u64 {
        self.0.elapsed().as_micros() as u64
    }
}

/// Runs from one reset to the next.
fn boot(shared: &Shared, cable: &RefCell<Cable>) {
    let bench = || shared.lock().unwrap();
    let clock = Clock(Instant::now());
    let mut memory = [0; 3072];
    let link = Link::new(&mut memory);
    let mut storage =
        Box::new(<modreg::Storage![functions: 32, arena: 32 << 10, listeners: 32]>::new());
    const PLAIN: Parts = Parts::NONE.settings();
    let image = bench().image;
    let parts = if image == Image::Plain {
        &PLAIN
    } else {
        &Parts::ALL
    };
    Registry::scope(&mut storage, parts, |registry| {
        registry.set_platform(&clock);
        link.attach(registry);
        registry.add(modreg::entry!(Driver)).unwrap();
        match image {
            Image::First => registry.add(modreg::entry!(Lamp)).unwrap(),
            Image::Second => registry.add(modreg::entry!(NewLamp)).unwrap(),
            Image::Broken => registry.add(modreg::entry!(BrokenLamp)).unwrap(),
            Image::Plain => registry.add(modreg::entry!(PlainLamp)).unwrap(),
            Image::Empty => {}
        }
        registry.configure("stop_timeout", "0").unwrap();
        registry.start().unwrap();
        let mut carrier = std::pin::pin!(link.carry(Uart(cable), Uart(cable)));
        while !bench().must_reset {
            let own_change = bench().own_change.take();
            own_change.inspect(|(key, value)| registry.set(key, value).unwrap());
            registry.dispatch().unwrap();
            if bench().is_async {
                link.serve(registry);
                let _ = carrier
                    .as_mut()
                    .poll(&mut Context::from_waker(Waker::noop()));
            } else {
                link.poll(registry, &mut Uart(cable));
            }
            cable.borrow_mut().exchange(registry.timeout());
        }
    });
}

/// Its device is `port` in the test's folder.
pub struct Firmware {
    bench: Shared,
    device: String,
}

impl Firmware {
    /// One whose cable is not plugged in.
    pub fn apart(scratch: &Scratch) -> Self {
        let bench = Shared::default();
        let shared = bench.clone();
        std::thread::spawn(move || {
            BENCH.set(shared.clone());
            let cable = RefCell::new(Cable {
                bench: shared.clone(),
                inward: Wire::new(1),
                outward: Wire::new(2),
            });
            while !shared.lock().unwrap().must_end {
                boot(&shared, &cable);
                let bench = &mut *shared.lock().unwrap();
                bench.must_reset = false;
                bench.resets += 1;
            }
        });
        Self {
            bench,
            device: scratch.path("port"),
        }
    }

    pub fn start(scratch: &Scratch) -> Self {
        let firmware = Self::apart(scratch);
        firmware.plug();
        firmware
    }

    pub fn bench(&self) -> MutexGuard<'_, Bench> {
        self.bench.lock().unwrap()
    }

    pub fn runs(&self, key: i64) -> u32 {
        self.bench().runs.get(&key).copied().unwrap_or(0)
    }

    pub fn plug(&self) {
        self.bench().port = Some(terminal(&self.device));
    }

    pub fn unplug(&self) {
        std::fs::remove_file(&self.device).unwrap();
        self.bench().port = None;
    }

    /// Returns once it boots with this image.
    pub fn flash(&self, image: Image) {
        let resets = {
            let bench = &mut *self.bench();
            bench.image = image;
            bench.must_reset = true;
            bench.resets
        };
        wait_for("the reset", || self.bench().resets > resets);
    }
}

impl Drop for Firmware {
    fn drop(&mut self) {
        if let Ok(mut bench) = self.bench.lock() {
            bench.must_end = true;
            bench.must_reset = true;
        }
    }
}

/// Makes a pseudo-terminal that `link` leads to, and gives its other side. The terminal is left as a
/// new one is, with echo and editing on.
pub fn terminal(link: &str) -> File {
    let mut name = [0u8; 64];
    // SAFETY: the descriptor is new, and the length is the buffer's.
    let master = unsafe {
        let fd =
            libc::posix_openpt(libc::O_RDWR | libc::O_NOCTTY | libc::O_NONBLOCK | libc::O_CLOEXEC);
        assert!(fd >= 0 && libc::unlockpt(fd) == 0);
        assert_eq!(libc::ptsname_r(fd, name.as_mut_ptr().cast(), name.len()), 0);
        File::from_raw_fd(fd)
    };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).unwrap();
    std::os::unix::fs::symlink(name.to_str().unwrap(), link).unwrap();
    master
}
