//! What a `modreg *` points to, and its making and ending.

use crate::clock::Clock;
use crate::foreign::{CText, Callback, Memory, Observer, Sink};
use core::cell::{Cell, RefCell};
use core::ffi::{CStr, c_char, c_void};
use modreg::text::Lossy;
use modreg::{Capacities, Error, Parts, Registry, Session, Worker, Workers, error};
use modreg_linux::sys::MAX_PATH;
use modreg_linux::sys::streams;
use modreg_linux::{Reactor, Timekeeper};
use modreg_service::{DataFolders, Service};

/// The service of a registry that has one.
#[derive(Clone, Copy)]
pub(crate) struct Serving {
    pub(crate) service: &'static Service,
    /// The file that `reconfigure` reads.
    pub(crate) config: &'static RefCell<heapless::String<MAX_PATH>>,
    /// Pointers, so that only a host which serves links them.
    pub(crate) start: fn(&Service, &mut Registry<'_>) -> Result<(), Error>,
    pub(crate) close: fn(&Service, &Registry<'_>),
}

/// What a dispatch does for a host that has links.
pub(crate) trait Tend {
    fn tend(&self, registry: &mut Registry<'static>);
}

/// What the registry borrows.
pub(crate) struct Borrowed {
    #[cfg(feature = "dlopen")]
    pub(crate) loader: modreg_dynload::Loader<'static>,
    pub(crate) reactor: Option<Clock>,
    pub(crate) sink: Callback<Sink>,
    pub(crate) observer: Callback<Observer>,
    pub(crate) timekeeper: Cell<Option<&'static Timekeeper>>,
    pub(crate) serving: Cell<Option<Serving>>,
    pub(crate) links: Cell<Option<&'static dyn Tend>>,
    folders: DataFolders,
    modules: u32,
}

enum Side {
    /// The pointer is the one that may drop the borrowed.
    Main(RefCell<Registry<'static>>, &'static Borrowed, *mut Borrowed),
    /// The registry's thread, inside `modreg_with_workers`.
    Frozen(&'static Session<'static>, &'static Borrowed),
    Worker(Worker<'static>),
    /// A worker that could not be made.
    Nothing,
}

pub struct Host {
    side: Side,
    /// The thread that made it. No other may touch the rest.
    thread: libc::pthread_t,
    pub(crate) error: RefCell<CText<520>>,
}

const WRONG_THREAD: &CStr =
    c"a modreg belongs to the thread that made it: use a worker on this one";

fn this_thread() -> libc::pthread_t {
    // SAFETY: it takes nothing.
    unsafe { libc::pthread_self() }
}

impl Host {
    pub(crate) fn check_thread(&self) -> Result<(), Error> {
        match self.thread == this_thread() {
            true => Ok(()),
            false => Err(error!(WrongThread, "{}", Lossy(WRONG_THREAD.to_bytes()))),
        }
    }

    fn new(side: Side) -> Self {
        Self {
            side,
            thread: this_thread(),
            error: RefCell::new(CText::new(&"")),
        }
    }

    pub(crate) fn main(&self) -> Result<(&RefCell<Registry<'static>>, &'static Borrowed), Error> {
        self.check_thread()?;
        match &self.side {
            Side::Main(registry, borrowed, _) => Ok((registry, borrowed)),
            _ => Err(error!(
                WrongThread,
                "a worker, or a registry that has workers, can only call"
            )),
        }
    }

    pub(crate) fn borrowed(&self) -> Result<&'static Borrowed, Error> {
        self.check_thread()?;
        match self.side {
            Side::Frozen(_, borrowed) => Ok(borrowed),
            _ => Ok(self.main()?.1),
        }
    }

    pub(crate) fn session(
        &self,
        work: &mut dyn FnMut(&Session<'static>) -> Result<(), Error>,
    ) -> i32 {
        if let Err(error) = self.check_thread() {
            return error.code();
        }
        match &self.side {
            Side::Frozen(session, _) => self.status(work(session)),
            Side::Worker(worker) => self.status(work(worker)),
            _ => self.look(&mut |registry| work(registry)),
        }
    }
}

/// Room for a `Host`, and for alignment and the two closures.
const HOST_SIZE: usize = size_of::<Host>() + 64;

#[unsafe(no_mangle)]
pub extern "C" fn modreg_memory_size(capacities: &Capacities) -> usize {
    HOST_SIZE + size_of::<Borrowed>() + capacities.memory_size()
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_worker_size(host: &Host, capacities: &Capacities) -> usize {
    let modules = match host.side {
        Side::Main(_, borrowed, _) | Side::Frozen(_, borrowed) => borrowed.modules,
        _ => capacities.modules,
    };
    HOST_SIZE
        + Capacities {
            modules,
            ..*capacities
        }
        .worker_size()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_create(
    memory: *mut c_void,
    size: usize,
    capacities: &Capacities,
) -> Option<&'static mut Host> {
    // SAFETY: the header's contract.
    let mut memory =
        unsafe { Memory::new(memory, size) }.filter(|_| size >= modreg_memory_size(capacities))?;
    let host = memory.take::<Host>()?;
    let borrowed = memory.take::<Borrowed>()?;
    let owner: *mut Borrowed = borrowed.write(Borrowed {
        #[cfg(feature = "dlopen")]
        // SAFETY: the header makes the host vouch for its add-ons.
        loader: unsafe { modreg_dynload::Loader::full() }.with_isolation(modreg_isolate::RUNNER),
        reactor: Reactor::new().ok().map(Clock::new),
        sink: Callback::new(),
        observer: Callback::new(),
        timekeeper: Cell::new(None),
        serving: Cell::new(None),
        links: Cell::new(None),
        folders: DataFolders::new(),
        modules: capacities.modules,
    });
    // SAFETY: it was just written, and stays until `modreg_destroy`.
    let borrowed = unsafe { &*owner };
    let made = memory.into_registry(capacities, &Parts::ALL, &borrowed.sink, &borrowed.observer);
    let Some(mut registry) = made else {
        // SAFETY: nothing refers to it.
        unsafe { owner.drop_in_place() };
        return None;
    };
    modreg_dynload::keys::declare(registry.config().keys());
    registry.set_folders(&borrowed.folders);
    #[cfg(feature = "dlopen")]
    registry.set_source(&borrowed.loader);
    borrowed
        .reactor
        .as_ref()
        .inspect(|reactor| registry.set_platform(*reactor));
    Some(host.write(Host::new(Side::Main(
        RefCell::new(registry),
        borrowed,
        owner,
    ))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_destroy(host: *mut Host) {
    // SAFETY: the header's contract. The registry goes first, and then what it borrowed. Meanwhile
    // a callback that comes back in finds nothing to use.
    unsafe {
        if host.is_null() {
            return;
        } else if (*host).thread != this_thread() {
            return streams::complain(format_args!(
                "modreg: modreg_destroy on another thread than modreg_create was ignored\n"
            ));
        }
        let place = &mut *host;
        if let Side::Main(registry, borrowed, owner) =
            core::mem::replace(&mut place.side, Side::Nothing)
        {
            let mut registry = registry.into_inner();
            let _ = registry.stop();
            borrowed
                .serving
                .get()
                .inspect(|serving| (serving.close)(serving.service, &registry));
            drop(registry);
            owner.drop_in_place();
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_error(host: &Host) -> *const c_char {
    host.check_thread()
        .map_or(WRONG_THREAD.as_ptr(), |()| host.error.borrow().as_ptr())
}

type Work = unsafe extern "C" fn(&Host, &Workers<'_>, *mut c_void);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_with_workers(host: &Host, work: Work, data: *mut c_void) -> i32 {
    host.change(&mut |registry, borrowed| {
        // SAFETY: the header's contract, by which the session is not used once `work` has returned.
        registry.with_workers(|session, workers| unsafe {
            work(
                &Host::new(Side::Frozen(&*core::ptr::from_ref(session), borrowed)),
                workers,
                data,
            )
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_worker(
    workers: &'static Workers<'static>,
    memory: *mut c_void,
    size: usize,
    capacities: &Capacities,
    made: *mut *mut Host,
) -> i32 {
    // SAFETY: the header's contract.
    unsafe {
        made.write(core::ptr::null_mut());
        let Some((place, memory)) =
            Memory::new(memory, size).and_then(|mut memory| Some((memory.take::<Host>()?, memory)))
        else {
            return modreg::ErrorKind::Full as i32;
        };
        let host = place.write(Host::new(Side::Nothing));
        let joined = workers
            .worker_in(memory.0, capacities)
            .map(|worker| host.side = Side::Worker(worker));
        let status = host.status(joined);
        made.write(host);
        status
    }
}
