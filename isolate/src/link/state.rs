//! A link, the rows of its modules, and its pending calls.

use super::line::Line;
use super::note::Offer;
use super::section::{Name, Section};
use crate::ledger::Ledger;
use core::cell::{Cell, RefCell};
use core::fmt::Write;
use modreg::__backend::{Caller, Out, Request, Services};
use modreg::{BackendStatus, Config, Error, abi, error};
use modreg_linux::sys::clock::monotonic as now;
use modreg_wire::link::{MAX_FILTER, ToFirmware};

/// The rows that one link can have. A module has two while it is replaced.
pub(super) const MAX_MODULES: usize = 64;
const MAX_PENDING: usize = 1024;
/// How many calls the firmware may have under way on the board.
pub(super) const MAX_SERVED: usize = 16;

/// What a listener of a link's rows is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listener {
    Port,
    Clock,
    /// An event of the board's.
    Subscriber,
    /// The outcome of a call of the firmware's.
    Outcome,
    /// A call to the firmware is given up.
    Cancellation,
}

impl Listener {
    /// In the order of their tags.
    pub(super) const ALL: [Self; 5] = [
        Self::Port,
        Self::Clock,
        Self::Subscriber,
        Self::Outcome,
        Self::Cancellation,
    ];
}

/// Whether a running row still stands for what the firmware has.
#[derive(Clone, Default)]
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub(super) enum Standing {
    #[default]
    Current,
    /// It is to be reloaded.
    Outdated,
    /// It is to be stopped, with all that relies on it.
    GivenUp(Error),
}

/// One version of a firmware's module.
#[derive(Default)]
pub(super) struct Module {
    pub(super) name: RefCell<Name>,
    /// The checksum of its note.
    pub(super) identity: Cell<u32>,
    /// How many images hold its token. With none it is free.
    pub(super) users: Cell<u32>,
    pub(super) is_running: Cell<bool>,
    pub(super) standing: RefCell<Standing>,
}

/// A request that the firmware has yet to answer.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    pub(super) id: u32,
    /// Zero for a setting that is restored.
    pub(super) job: u64,
    pub(super) module: &'static Module,
}

pub(super) struct Link {
    pub(super) name: RefCell<Name>,
    pub(super) users: Cell<u32>,
    pub(super) is_running: Cell<bool>,
    /// The line has had its wait since the row last stopped.
    is_prepared: Cell<bool>,
    pub(super) section: RefCell<Section>,
    /// Never borrowed while a callback runs.
    pub(super) line: RefCell<Line>,
    pub(super) modules: [Module; MAX_MODULES],
    pub(super) pending: RefCell<heapless::Vec<Pending, MAX_PENDING>>,
    last_id: Cell<u32>,
    /// The firmware's calls: its id for each, and the registry's.
    pub(super) served: RefCell<heapless::Vec<(u32, u64), MAX_SERVED>>,
    pub(super) ledger: Ledger,
    /// The id of the port's listener, or zero.
    watch: Cell<u64>,
    /// The id of the timer, or zero, and when it is due.
    pub(super) clock: Cell<(u64, u64)>,
    /// The address of the topic of the firmware's event that is being delivered, which must not go back.
    pub(super) arriving: Cell<usize>,
    /// Events that found the link down.
    pub(super) lost_events: Cell<u32>,
    /// A hash of the cause that was logged last, or zero while the link is known to be up.
    pub(super) reported: Cell<u32>,
    /// A setting has been sent since the catalog was read.
    pub(super) has_sent_settings: Cell<bool>,
    /// `Links::tend` has to look at the rows.
    pub(super) needs_tending: Cell<bool>,
}

/// Serves a request of the link's own, and gives the id that it answers with.
pub(super) fn ask(
    caller: &Caller,
    request: Request<'_>,
    kind: Option<Listener>,
) -> Result<u64, Error> {
    let listener = kind.map(|kind| caller.listener(kind as u8));
    let answer = caller.serve_own(request, listener, &mut Out::new(&mut []))?;
    Ok(answer.as_int().unwrap_or(0) as u64)
}

impl Link {
    pub(super) fn new(line: Line) -> Self {
        Self {
            name: RefCell::default(),
            users: Cell::new(0),
            is_running: Cell::new(false),
            is_prepared: Cell::new(false),
            section: RefCell::default(),
            line: RefCell::new(line),
            modules: core::array::from_fn(|_| Module::default()),
            pending: RefCell::default(),
            last_id: Cell::new(0),
            served: RefCell::default(),
            ledger: Ledger::default(),
            watch: Cell::new(0),
            clock: Cell::new((0, 0)),
            arriving: Cell::new(0),
            lost_events: Cell::new(0),
            reported: Cell::new(0),
            has_sent_settings: Cell::new(false),
            needs_tending: Cell::new(false),
        }
    }

    pub(super) fn name(&self) -> Name {
        self.name.borrow().clone()
    }

    pub(super) fn is_used(&self) -> bool {
        self.users.get() > 0 || self.modules.iter().any(|module| module.users.get() > 0)
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter().filter(|module| module.is_running.get())
    }

    /// The topics that the firmware may emit, or all if they do not fit.
    fn filter(&self, section: &Section) -> heapless::String<MAX_FILTER> {
        let name = self.name();
        let mut filter = heapless::String::new();
        let mut owners = section.modules.iter().chain([name.as_str()]);
        let written = owners
            .try_for_each(|owner| write!(filter, "{owner},{owner}.*,"))
            .and_then(|()| {
                section
                    .emit
                    .iter()
                    .try_for_each(|topic| write!(filter, "{topic},"))
            });
        if written.is_err() || section.modules.has("*") {
            filter = "*".try_into().unwrap_or_default();
        }
        filter
    }

    /// Reads the section and waits for the firmware, unless that has been done since the row stopped.
    pub(super) fn prepare(&self, config: Config<'_>) -> Result<(), Error> {
        if !self.is_prepared.get() {
            let section = Section::read(config, &self.name())?;
            let line = &mut *self.line.borrow_mut();
            line.prepare(&section, &self.filter(&section));
            line.connect();
            self.section.replace(section);
            self.has_sent_settings.set(false);
            self.is_prepared.set(true);
        }
        Ok(())
    }

    /// Closes the device. The registry ends the listeners and the calls.
    pub(super) fn close(&self) {
        match self.is_running.take() {
            true => self.line.borrow_mut().stop(),
            false => self.line.borrow_mut().close(),
        }
        self.is_prepared.set(false);
        self.pending.borrow_mut().clear();
        self.served.borrow_mut().clear();
        self.watch.set(0);
        self.clock.set((0, 0));
        self.reported.set(0);
    }

    pub(super) fn down(&self) -> Error {
        let name = self.name();
        match self.line.borrow().cause() {
            Some(cause) => error!(NotRunning, "the link {name} is down: {cause}"),
            None => error!(NotRunning, "the link {name} is down"),
        }
    }

    pub(super) fn check_up(&self) -> Result<(), Error> {
        let is_up = self.line.borrow().is_up();
        is_up.then_some(()).ok_or_else(|| self.down())
    }

    /// Shows `look` what the last catalog says of a module that the section allows.
    pub(super) fn with_offer<T>(
        &self,
        name: &str,
        look: impl FnOnce(Offer<'_>) -> T,
    ) -> Result<T, Error> {
        let line = self.line.borrow();
        let catalog = line.catalog().ok_or_else(|| self.down())?;
        let offer = Offer::all(catalog).find(|offer| offer.name() == name);
        let link = self.name();
        let offer = offer.ok_or_else(|| {
            error!(
                NotRunning,
                "the firmware on the link {link} has no such module"
            )
        })?;
        offer.check().map(|()| look(offer))
    }

    pub(super) fn next_id(&self) -> u32 {
        self.last_id.update(|id| id.wrapping_add(1));
        self.last_id.get()
    }

    /// Sends the request that `make` gives for an id. Its answer goes to `job`.
    pub(super) fn submit<'m>(
        &self,
        module: &'static Module,
        job: u64,
        make: &dyn Fn(u32) -> ToFirmware<'m>,
    ) -> Result<(), Error> {
        let id = self.next_id();
        let pending = &mut *self.pending.borrow_mut();
        if pending.is_full() {
            return Err(error!(
                Full,
                "a link has at most {MAX_PENDING} calls under way"
            ));
        }
        self.line.borrow_mut().send(&make(id))?;
        let _ = pending.push(Pending { id, job, module });
        Ok(())
    }

    pub(super) fn take_pending(&self, is_it: &dyn Fn(&Pending) -> bool) -> Option<Pending> {
        let pending = &mut *self.pending.borrow_mut();
        let index = pending.iter().position(is_it)?;
        Some(pending.remove(index))
    }

    /// Sends what has been queued, and sets the listeners for what comes next.
    pub(super) fn resume(&self, caller: &Caller) {
        let (fd, due) = {
            let line = &mut *self.line.borrow_mut();
            line.is_busy = !self.pending.borrow().is_empty() || line.is_overdue();
            line.flush();
            (line.fd(), line.deadline())
        };
        let (timer, timer_due) = self.clock.get();
        let is_timely = timer != 0 && timer_due <= due;
        if !self.is_running.get() || is_timely && fd.is_some() == (self.watch.get() != 0) {
            return;
        }
        caller.on_behalf_of_module(&self.name(), &mut |caller| {
            match fd {
                Some(fd) if self.watch.get() == 0 => {
                    let listener = caller.listener(Listener::Port as u8);
                    // With a full table the timer still reads, and this is tried again.
                    self.watch
                        .set(caller.watch(fd, abi::READABLE, listener).unwrap_or(0));
                }
                Some(_) => {}
                None => self.unwatch(caller),
            }
            if !is_timely {
                let _ = ask(caller, Request::Cancel { id: timer }, None);
                let delay = due.saturating_sub(now());
                let id = ask(
                    caller,
                    Request::Timer { delay, period: 0 },
                    Some(Listener::Clock),
                );
                self.clock.set((id.unwrap_or(0), due));
            }
        });
    }

    /// `caller` is the link's own row.
    pub(super) fn unwatch(&self, caller: &Caller) {
        let id = self.watch.take();
        let _ = ask(caller, Request::Cancel { id }, None);
    }

    /// The id is zero while the link is up.
    pub(super) fn status(&self) -> BackendStatus {
        let Ok(line) = self.line.try_borrow() else {
            return BackendStatus::default();
        };
        let has_failed = !line.is_up() || line.counts.sessions > 1;
        BackendStatus {
            id: line.is_up().then_some(0),
            restarts: line.counts.sessions.saturating_sub(1),
            last_failure: line.cause().filter(|_| has_failed).cloned(),
            has_given_up: false,
        }
    }
}

impl Module {
    pub(super) fn name(&self) -> Name {
        self.name.borrow().clone()
    }

    pub(super) fn is_outdated(&self) -> bool {
        matches!(*self.standing.borrow(), Standing::Outdated)
    }
}

pub(super) fn outdated() -> Error {
    error!(NotRunning, "the firmware has another version of it now")
}

/// The firmware's failure, without the names in front that the board's registry puts there again.
pub(super) fn reworded(status: i32, message: Option<&[u8]>, module: &str, callback: &str) -> Error {
    let without_names = |message: &'_ [u8]| {
        let rest = message.strip_prefix(module.as_bytes())?;
        let length = rest.windows(2).position(|pair| pair == b": ");
        let length = length.filter(|_| matches!(rest, [b'.' | b':', ..]))? + 2;
        let further = rest[length..].strip_prefix(callback.as_bytes());
        let further = further.and_then(|rest| rest.strip_prefix(b": "));
        Some(message.len() - further.unwrap_or(&rest[length..]).len())
    };
    let message = message.map(|text| &text[without_names(text).unwrap_or(0)..]);
    // That status would tell the registry that the callback goes on.
    let status = match modreg::ErrorKind::of(status) {
        modreg::ErrorKind::Waiting => modreg::ErrorKind::Failed as i32,
        _ => status,
    };
    modreg::__backend::failure(status, message)
}
