//! One user's state between commands.

use crate::access::Peer;
use crate::attached::Attached;
use crate::doc::Doc;
use crate::health::Survey;
use crate::interfaces::Declared;
use crate::secrets;
use crate::stats::{Begun, Stats};
use crate::words::{Name, name_of};
use core::time::Duration;
use modreg::text::OneLine;
use modreg::{Error, ErrorKind, Handle, Item, Registry, Ticket, Value, error};

const MAX_HELD: usize = 32;
/// How often a command that is to be resumed is looked at.
pub const RECHECK: Duration = Duration::from_millis(20);

/// The objects that one user holds, by the numbers that it knows them by.
#[derive(Default)]
pub(crate) struct Held {
    objects: heapless::Vec<(u64, Handle), MAX_HELD>,
    count: u64,
    /// For a limited client: how many objects its user may hold, and holds on other connections.
    pub(crate) ceiling: usize,
    pub(crate) elsewhere: usize,
    pub(crate) has_ceiling: bool,
}

impl Held {
    pub(crate) fn is_instance(registry: &Registry<'_>, handle: Handle) -> bool {
        let mut instances = registry.instances();
        instances.any(|it| registry.instance(it.name).is_ok_and(|own| own == handle))
    }

    pub(crate) fn forget_ended(&mut self, registry: &Registry<'_>) {
        self.objects
            .retain(|held| registry.class_of(held.1).is_ok());
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    /// How many objects this session may hold.
    fn limit(&self) -> usize {
        match self.has_ceiling {
            true => MAX_HELD.min(self.ceiling.saturating_sub(self.elsewhere)),
            false => MAX_HELD,
        }
    }

    fn too_many(&self) -> Error {
        match self.limit() {
            MAX_HELD => error!(
                Full,
                "a session holds at most {MAX_HELD} objects: drop some"
            ),
            _ => error!(Full, "this user holds its share of the objects: drop some"),
        }
    }

    fn count_new(&self, value: Value<'_>) -> usize {
        let is_new = |handle| self.objects.iter().all(|held| held.1 != handle);
        let in_item = |item: &Item<'_>| self.count_new(item.key) + self.count_new(item.value);
        usize::from(value.as_handle().is_some_and(is_new))
            + value
                .as_array()
                .map_or(0, |items| items.iter().map(in_item).sum())
    }

    fn has_room_for(&self, value: Value<'_>) -> bool {
        self.count_new(value) <= self.limit().saturating_sub(self.len())
    }

    /// Zero if there is no room.
    fn number(&mut self, handle: Handle) -> u64 {
        if let Some(held) = self.objects.iter().find(|held| held.1 == handle) {
            return held.0;
        } else if self.len() >= self.limit() || self.objects.push((self.count + 1, handle)).is_err()
        {
            return 0;
        }
        self.count += 1;
        self.count
    }

    pub(crate) fn find(&self, registry: &Registry<'_>, name: &str) -> Result<Handle, Error> {
        let Some(number) = name.strip_prefix('@') else {
            return registry.instance(name);
        };
        let number = modreg::parse_int(number);
        let held = (self.objects.iter()).find(|held| number == Some(held.0 as i64));
        held.map(|held| held.1)
            .ok_or_else(|| error!(Stale, "{name}: this session holds no such object"))
    }

    /// What access rules and statistics call a module, an instance or `@N`.
    pub(crate) fn proper_name(&self, registry: &Registry<'_>, target: &str) -> Result<Name, Error> {
        let mut name = if target.starts_with('@') {
            let (module, class) = registry.class_of(self.find(registry, target)?)?;
            name_of(format_args!("{module}.{}", class.name()))
        } else {
            target.try_into().unwrap_or_default()
        };
        name.make_ascii_lowercase();
        Ok(name)
    }

    /// Releases its objects, the last first, of the modules that `is_meant` picks. Their numbers go stale.
    pub(crate) fn release_those_of(
        &self,
        registry: &Registry<'_>,
        is_meant: &dyn Fn(&str) -> bool,
    ) {
        for &(_, handle) in self.objects.iter().rev() {
            let is_picked = (registry.class_of(handle)).is_ok_and(|(module, _)| is_meant(module));
            if is_picked && !Self::is_instance(registry, handle) {
                let _ = registry.release(handle);
            }
        }
    }

    fn show(
        &mut self,
        registry: &Registry<'_>,
        doc: &mut Doc<'_>,
        value: Value<'_>,
    ) -> Result<(), Error> {
        let mut fits = true;
        doc.value(doc.result_key(), value, &mut |handle| {
            self.forget_ended(registry);
            let number = self.number(handle);
            if number == 0 {
                fits = false;
                let _ = registry.release(handle);
            }
            number
        });
        if fits { Ok(()) } else { Err(self.too_many()) }
    }
}

/// A command that concerns a release, between two of its attempts.
#[cfg(feature = "dlopen")]
pub(crate) struct PendingUpdate {
    pub(crate) update: modreg_update::Update,
    /// It can go on once this is readable.
    source: Option<i32>,
    /// Otherwise from this time on.
    due: u64,
}

#[cfg(feature = "dlopen")]
impl PendingUpdate {
    pub(crate) fn new(update: modreg_update::Update, source: Option<i32>) -> Self {
        let due = modreg_linux::sys::clock::monotonic() + RECHECK.as_micros() as u64 / 2;
        Self {
            update,
            source,
            due,
        }
    }

    fn is_due(&self) -> bool {
        match self.source {
            Some(fd) => modreg_linux::sys::wait([fd], Some(Duration::ZERO)) == [true],
            None => modreg_linux::sys::clock::monotonic() >= self.due,
        }
    }
}

/// A command that stops modules, in a form that can be tried again after a wind-down.
pub(crate) struct Change {
    /// `unload`, `reload` or `reconfigure`.
    pub(crate) verb: &'static str,
    pub(crate) name: heapless::String<{ modreg_linux::sys::MAX_PATH }>,
}

/// What the command that has no reply yet is waiting for. The next commands wait behind it.
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
#[derive(Default)]
#[repr(u8)]
pub(crate) enum Wait {
    /// Zero, unlike a `None`, so that the statics which hold sessions take no room in the file.
    #[default]
    Nothing,
    Call(Ticket, Begun),
    Change(Change),
    Health(Survey),
    #[cfg(feature = "dlopen")]
    Update(PendingUpdate),
    /// A Varlink `Watch`, whose replies never end.
    Events,
}

/// One user's state between commands.
#[derive(Default)]
pub struct Session {
    pub(crate) held: Held,
    /// It came over the socket.
    pub(crate) remote: bool,
    /// Over the socket: all of the group that the next line begins has arrived.
    pub(crate) has_whole_group: bool,
    pub(crate) grouped: bool,
    pub(crate) peer: Peer,
    /// Of the last command: it gets no reply, and its client lacked the right.
    pub(crate) is_oneway: bool,
    pub(crate) was_denied: bool,
    /// Of the last command: the open files that came with it, and the type that its result must have.
    pub attached: Attached,
    pub(crate) declared: Declared,
    pub(crate) wait: Wait,
    /// The last call is waited for even if nobody reads its reply, so that the next ones find room.
    pub(crate) is_paced: bool,
    pub ended: bool,
}

impl Session {
    pub const fn new() -> Self {
        Self {
            held: Held {
                objects: heapless::Vec::new(),
                count: 0,
                ceiling: 0,
                elsewhere: 0,
                has_ceiling: false,
            },
            remote: false,
            has_whole_group: false,
            grouped: false,
            peer: Peer::owner(),
            is_oneway: false,
            was_denied: false,
            attached: Attached::new(),
            declared: Declared::Anything,
            wait: Wait::Nothing,
            is_paced: false,
            ended: false,
        }
    }

    /// Whether a command has yet to get its reply.
    pub fn is_waiting(&self) -> bool {
        !matches!(self.wait, Wait::Nothing)
    }

    /// Whether that command is to be resumed, as opposed to being told an outcome.
    pub fn awaits_change(&self) -> bool {
        !matches!(self.wait, Wait::Nothing | Wait::Call(..) | Wait::Events)
    }

    /// Whether the time for that has come.
    pub fn can_resume(&self, registry: &Registry<'_>) -> bool {
        match &self.wait {
            Wait::Change(_) => !registry.is_winding_down(),
            Wait::Health(survey) => survey.is_over(registry),
            #[cfg(feature = "dlopen")]
            Wait::Update(pending) => !registry.is_winding_down() && pending.is_due(),
            _ => false,
        }
    }

    /// The descriptor that says when that time has come, if there is one.
    pub(crate) fn awaited_descriptor(&self) -> Option<i32> {
        match &self.wait {
            #[cfg(feature = "dlopen")]
            Wait::Update(pending) => pending.source,
            _ => None,
        }
    }

    pub(crate) fn awaits_events(&self) -> bool {
        matches!(self.wait, Wait::Events)
    }

    /// `subject` is the command's first argument, or empty.
    pub(crate) fn permit(
        &mut self,
        registry: &Registry<'_>,
        stats: &mut Stats,
        verb: &str,
        subject: &str,
    ) -> Result<(), Error> {
        if self.peer.may(registry.config(), verb, subject) {
            Ok(())
        } else {
            Err(self.deny(registry, stats, verb, subject))
        }
    }

    /// Refuses a command that no section grants.
    pub(crate) fn deny(
        &mut self,
        registry: &Registry<'_>,
        stats: &mut Stats,
        verb: &str,
        subject: &str,
    ) -> Error {
        let denial = |subject: &str| {
            let space = if subject.is_empty() { "" } else { " " };
            error!(
                Denied,
                "{verb}{space}{subject}: denied, since no access section grants that: {}",
                self.peer.advice(verb, subject)
            )
        };
        let logged = denial(secrets::for_log(registry, verb, subject));
        let error = denial(secrets::without_value(verb, subject));
        self.refuse(registry, stats, logged);
        error
    }

    /// Logs or counts a denial, and gives it back.
    pub(crate) fn refuse(
        &mut self,
        registry: &Registry<'_>,
        stats: &mut Stats,
        error: Error,
    ) -> Error {
        stats.log_denial(registry, &OneLine(format_args!("{}: {error}", self.peer)));
        self.was_denied = error.kind() == ErrorKind::Denied;
        error
    }

    /// Writes a result, and holds the objects in it.
    pub(crate) fn show(
        &mut self,
        registry: &Registry<'_>,
        stats: &mut Stats,
        doc: &mut Doc<'_>,
        value: Value<'_>,
    ) -> Result<(), Error> {
        self.declared.prepare(doc, value)?;
        match self.held.show(registry, doc, value) {
            Err(error) if self.peer.is_limited => Err(self.refuse(registry, stats, error)),
            shown => shown,
        }
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        matches!(self.wait, Wait::Call(own, _) if own == ticket)
    }

    pub fn takes_objects(&self, ticket: Ticket, result: Value<'_>) -> bool {
        self.awaits(ticket) && self.held.has_room_for(result)
    }

    /// Writes the reply to the command that was waiting.
    pub fn conclude(
        &mut self,
        doc: &mut Doc<'_>,
        stats: &mut Stats,
        outcome: Result<Value<'_>, &Error>,
    ) -> Result<(), Error> {
        if let Wait::Call(_, begun) = core::mem::take(&mut self.wait) {
            stats.end(begun, outcome.is_err());
        }
        doc.reply(&mut |doc| match outcome {
            Ok(value) if !self.held.has_room_for(value) => {
                stats.denials += u64::from(self.peer.is_limited);
                Err(self.held.too_many())
            }
            Ok(value) => {
                self.declared.prepare(doc, value)?;
                doc.value(doc.result_key(), value, &mut |handle| {
                    self.held.number(handle)
                });
                Ok(())
            }
            Err(error) => Err(error.clone()),
        })
    }

    /// Gives up the call that it waits for. The outcome still comes. A `oneway` call is left to finish.
    pub fn cancel(&self, registry: &Registry<'_>) {
        if let (Wait::Call(ticket, _), false) = (&self.wait, self.is_oneway) {
            registry.cancel_call(*ticket);
        }
    }

    /// For a client that has hung up. A `oneway` call goes on without it.
    pub(crate) fn stop_waiting(&mut self, registry: &Registry<'_>) {
        match self.wait {
            Wait::Call(..) if self.is_oneway => self.wait = Wait::Nothing,
            #[cfg(feature = "dlopen")]
            Wait::Update(ref pending) if pending.update.only_waits() => self.wait = Wait::Nothing,
            _ => self.cancel(registry),
        }
    }

    /// Ends its call, its group and its objects.
    pub fn close(&mut self, registry: &Registry<'_>) {
        self.cancel(registry);
        if self.grouped {
            let _ = registry.end_request();
        }
        self.held.release_those_of(registry, &|_| true);
        *self = Self::new();
    }
}
