//! What an isolated add-on may call, hear, emit and hold.

use core::cell::{Cell, RefCell};
use modreg::__proxy::{Found, Guest, Target, Tie};
use modreg::keys::Key;
use modreg::text::cut;
use modreg::{Error, MAX_PENDING, error, topic_matches};
use modreg_dynload::isolation::Sealed;
use modreg_dynload::keys::isolate::{self, Pattern};

/// How many of the last handles that it was given stay good, where it does not hold their objects.
const MAX_LENT: usize = 256;
/// Names no object.
const STALE: u64 = u64::MAX;

#[derive(Default)]
pub(crate) struct Loans {
    lent: RefCell<heapless::Deque<u64, MAX_LENT>>,
    /// Objects for a request that ended when their call was sent. They end with that call.
    pub(crate) for_call: RefCell<heapless::Vec<u64, MAX_LENT>>,
    /// Events that found the runner too busy.
    pub(crate) lost_events: Cell<u32>,
}

impl Loans {
    pub(crate) fn lend(&self, handle: u64) {
        if !self.has(handle) {
            let lent = &mut *self.lent.borrow_mut();
            lent.is_full().then(|| lent.pop_front());
            let _ = lent.push_back(handle);
        }
    }

    fn has(&self, handle: u64) -> bool {
        self.lent.borrow().iter().any(|&lent| lent == handle)
    }

    pub(crate) fn clear(&self) {
        self.lent.borrow_mut().clear();
        self.for_call.borrow_mut().clear();
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub(crate) guest: Guest<'a>,
    pub(crate) addon: &'a Sealed,
    pub(crate) loans: &'a Loans,
}

impl<'a> Rules<'a> {
    fn patterns(self, key: &'static Key<Pattern>) -> impl Iterator<Item = &'a str> {
        self.addon.section(self.guest.config()).values(key)
    }

    fn denied(self, verb: &str, key: &str, name: &str) -> Error {
        error!(
            Denied,
            "may not {verb} {name}: add {key} = {name} to [isolate:{}]",
            self.addon.name()
        )
    }

    /// `name` is of a function, method or class of `module`.
    pub(crate) fn may_call(self, module: &str, name: &str) -> Result<(), Error> {
        match self.guest.depends_on(module)
            || self
                .patterns(&isolate::CALL)
                .any(|pattern| topic_matches(pattern, name))
        {
            true => Ok(()),
            false => Err(self.denied("call", "call", name)),
        }
    }

    /// Whether it may call any method of another module's instance.
    fn may_know(self, module: &str, instance: &str) -> bool {
        let covers =
            |pattern: &str| cut(pattern, b'.').0 == instance || topic_matches(pattern, instance);
        self.guest.depends_on(module) || self.patterns(&isolate::CALL).any(covers)
    }

    pub(crate) fn instance(self, name: &str) -> Result<u64, Error> {
        match self.guest.instance(name) {
            Ok(handle) if self.translate(handle) == handle => Ok(handle),
            Err(error) if self.may_know("", name) => Err(error),
            _ => Err(error!(
                Denied,
                "may not use {name}: add call = {name}.* to [isolate:{}]",
                self.addon.name()
            )),
        }
    }

    /// It learns nothing of what it may not call, not even whether that exists.
    pub(crate) fn find(self, target: Target<'a>) -> Result<Found<'a>, Error> {
        let is_its_to_use =
            |handle| self.loans.has(handle) || matches!(self.guest.tie(handle), Tie::Own);
        match (self.guest.find(target), target) {
            (found, Target::Method(handle, _)) if is_its_to_use(handle) => found,
            (Ok(found), _) => self
                .guest
                .with_names(found, |module, name| self.may_call(module, name))
                .map(|()| found),
            (Err(error), Target::Named(name)) => {
                self.may_call(cut(name, b'.').0, name).and(Err(error))
            }
            (error, _) => error,
        }
    }

    /// `key` is `subscribe` or `emit`.
    pub(crate) fn may_use_topic(
        self,
        key: &'static Key<Pattern>,
        topic: &str,
    ) -> Result<(), Error> {
        let is_own = topic
            .strip_prefix(self.addon.name())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        match is_own
            || self
                .patterns(key)
                .any(|pattern| topic_matches(pattern, topic))
        {
            true => Ok(()),
            false if key.name() == isolate::EMIT.name() => {
                Err(self.denied("emit", key.name(), topic))
            }
            false => Err(self.denied("hear", key.name(), topic)),
        }
    }

    /// A handle that it was never given becomes one that names nothing.
    pub(crate) fn translate(self, handle: u64) -> u64 {
        let is_known = match self.guest.tie(handle) {
            Tie::Own => true,
            Tie::Instance(module, name) => self.loans.has(handle) || self.may_know(module, name),
            Tie::Foreign => self.loans.has(handle),
        };
        if is_known { handle } else { STALE }
    }

    /// Refuses one more listener, object or job, where the other modules would be left without.
    pub(crate) fn may_take_more(self) -> Result<(), Error> {
        let share = self.guest.share();
        let is_over = |(taken, all): (usize, usize)| taken > all / 2;
        let what = match () {
            () if is_over(share.listeners) => "half of the listeners",
            () if is_over(share.objects) => "half of the objects",
            () if share.jobs >= MAX_PENDING => "256 calls and tasks",
            () if share.arena.0 > share.arena.1 / 8 * 7 => {
                "what leaves an eighth of the arena free"
            }
            () => return Ok(()),
        };
        Err(error!(Full, "an isolated add-on takes at most {what}"))
    }
}
