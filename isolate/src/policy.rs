//! What an isolated add-on may call, hear, emit and hold.

use crate::ledger::Ledger;
use core::cell::RefCell;
use modreg::__backend::{Callback, Caller, ObjectRelation, Out, Request, Target};
use modreg::keys::{Key, Type};
use modreg::text::cut;
use modreg::{Error, Handle, Lifetime, MAX_PENDING, Value, error, topic_matches};
use modreg_dynload::isolation::Sealed;
use modreg_dynload::keys::isolate::{CALL, EMIT, Pattern, SUBSCRIBE};

/// How many of the last handles that an add-on was given stay good, where it does not hold their objects.
const MAX_LENT: usize = 256;
/// Names no object.
const STALE: u64 = u64::MAX;

/// The objects that a runner may name for a while. What it may do with them is for its grants to say.
#[derive(Default)]
pub(crate) struct Loans {
    lent: RefCell<heapless::Deque<u64, MAX_LENT>>,
    /// Objects for a request that ended when their call was sent. They end with that call.
    for_call: RefCell<heapless::Vec<Handle, MAX_LENT>>,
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
pub(crate) struct Policy<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) addon: &'a Sealed,
    pub(crate) loans: &'a Loans,
    pub(crate) ledger: &'a Ledger,
}

impl<'a> Policy<'a> {
    /// Judges a request of the object `owner`, or with zero of the module. Its handles are translated.
    /// A denial is logged the first time that its line is lacking.
    pub(crate) fn check(self, request: Request<'_>, owner: u64) -> Result<(), Error> {
        self.judge(request, owner).inspect_err(|error| {
            if self.ledger.take_news() {
                self.caller
                    .log_error(&format_args!("{}: {error}", self.caller.name()));
            }
        })
    }

    /// Keeps the line that would allow `name`, unless the add-on has chosen one that no line could hold.
    fn note_lack(self, key: &'static Key<Pattern>, name: &str, suffix: &str) {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-*".contains(&byte);
        let line = heapless::format!(256; "{} = {name}{suffix}", key.name());
        if let Some(line) = line
            .ok()
            .filter(|_| name.bytes().all(is_plain) && Pattern::parse(name).is_some())
        {
            self.ledger.add_as_news(&line);
        }
    }

    /// There is no arm for "anything else", so a new service is never allowed by accident.
    fn judge(self, request: Request<'_>, owner: u64) -> Result<(), Error> {
        match request {
            Request::Call { target, .. } => self.may_reach(target),
            Request::Bind { name } => self.may_reach(Target::Named { name }),
            Request::Signature { token } => self.may_reach(Target::Bound { token }),
            Request::Start { target, .. } => self.may_add(owner).and(self.may_reach(target)),
            Request::Create { class, .. } => self.may_take_more().and(match cut(class, b'.') {
                (_, "") => Ok(()),
                (module, _) => self.may_call(module, class),
            }),
            Request::Resource { .. } => self.may_take_more(),
            Request::Instance { name } => self.may_find_instance(name),
            Request::Timer { .. } | Request::Spawn => self.may_add(owner),
            Request::Subscribe { pattern } | Request::Inbox { pattern } => self
                .may_add(owner)
                .and(self.may_use_topic("hear", &SUBSCRIBE, pattern)),
            Request::Emit { topic, .. } => self.may_use_topic("emit", &EMIT, topic),
            Request::Release { object } => self.may_release(object),
            Request::Log { .. }
            | Request::Query { .. }
            | Request::Access { .. }
            | Request::Cancel { .. }
            | Request::Expect { .. }
            | Request::Fetch { .. } => Ok(()),
        }
    }

    /// Serves a request that has passed [`Policy::check`]. If the host's request has ended, an
    /// object that is made for it ends with the running call instead.
    pub(crate) fn relay(
        self,
        mut request: Request<'_>,
        listener: Option<Callback>,
        out: &mut Out<'a>,
        request_has_ended: bool,
    ) -> Result<Value<'a>, Error> {
        let mut is_for_call = false;
        if let Request::Create { lifetime, .. } | Request::Resource { lifetime, .. } = &mut request
            && request_has_ended
        {
            is_for_call = core::mem::replace(lifetime, Lifetime::Lasting) == Lifetime::Request;
        }
        let answer = self.caller.relay(request, listener, out)?;
        if let Some(object) = handle_in(answer).filter(|_| is_for_call)
            && self.loans.for_call.borrow_mut().push(object).is_err()
        {
            self.release(object);
            return Err(error!(
                Full,
                "one call of an isolated add-on makes at most {MAX_LENT} objects for its request"
            ));
        }
        Ok(answer)
    }

    /// Ends the objects that [`Policy::relay`] made for the call that is done.
    pub(crate) fn end_call(self) {
        let next = || self.loans.for_call.borrow_mut().pop();
        while let Some(object) = next() {
            self.release(object);
        }
    }

    fn release(self, object: Handle) {
        let request = Request::Release { object };
        let _ = self.caller.serve_own(request, None, &mut Out::new(&mut []));
    }

    /// A handle that the add-on was never given becomes one that names nothing.
    pub(crate) fn translate(self, handle: u64) -> u64 {
        let is_known = match self.caller.relation_to(handle) {
            ObjectRelation::Own => true,
            _ if self.loans.has(handle) => true,
            ObjectRelation::Instance { name, .. } => self.may_know(name),
            ObjectRelation::Foreign => false,
        };
        if is_known { handle } else { STALE }
    }

    fn patterns(self, key: &'static Key<Pattern>) -> impl Iterator<Item = &'a str> {
        self.addon.section(self.caller.config()).values(key)
    }

    /// Refuses `name` unless a value of `key` matches it.
    fn require(self, verb: &str, key: &'static Key<Pattern>, name: &str) -> Result<(), Error> {
        if self.patterns(key).any(|given| topic_matches(given, name)) {
            return Ok(());
        }
        self.note_lack(key, name, "");
        let addon = self.addon.name();
        Err(error!(
            Denied,
            "may not {verb} {name}: add {} = {name} to [isolate:{addon}]",
            key.name()
        ))
    }

    /// `name` is of a function, method or class of `module`.
    fn may_call(self, module: &str, name: &str) -> Result<(), Error> {
        match module == self.caller.name() {
            true => Ok(()),
            false => self.require("call", &CALL, name),
        }
    }

    /// The add-on learns nothing of what it may not call, not even whether that exists.
    fn may_reach(self, target: Target<'_>) -> Result<(), Error> {
        let judged = self.caller.resolve(target, |module, name| {
            // A method of an object is `MODULE.CLASS.METHOD`, which the class's grant covers.
            let class = name.rsplit_once('.').map_or(name, |(class, _)| class);
            let is_of_class = matches!(target, Target::Method { .. }) && class.contains('.');
            match is_of_class && self.patterns(&CALL).any(|given| given == class) {
                true => Ok(()),
                false => self.may_call(module, name),
            }
        });
        judged.unwrap_or_else(|error| match target {
            Target::Named { name } => self.may_call(cut(name, b'.').0, name).and(Err(error)),
            _ => Err(error),
        })
    }

    /// Whether the add-on may call any method of another module's instance.
    fn may_know(self, instance: &str) -> bool {
        self.patterns(&CALL)
            .any(|pattern| Pattern::reaches(pattern, instance))
    }

    /// The registry itself refuses a handle that is stale, or an instance's.
    fn may_release(self, object: Handle) -> Result<(), Error> {
        match self.caller.relation_to(object.bits()) {
            ObjectRelation::Foreign if object.bits() != STALE => Err(error!(
                Denied,
                "may not release an object that it does not hold"
            )),
            _ => Ok(()),
        }
    }

    fn may_find_instance(self, name: &str) -> Result<(), Error> {
        let request = Request::Instance { name };
        let found = self.caller.serve_own(request, None, &mut Out::new(&mut []));
        match found.map(handle_in) {
            Ok(Some(handle)) if self.translate(handle.bits()) == handle.bits() => Ok(()),
            Err(error) if self.may_know(name) => Err(error),
            _ => {
                self.note_lack(&CALL, name, ".*");
                Err(error!(
                    Denied,
                    "may not use {name}: add call = {name}.* to [isolate:{}]",
                    self.addon.name()
                ))
            }
        }
    }

    fn may_use_topic(
        self,
        verb: &str,
        key: &'static Key<Pattern>,
        topic: &str,
    ) -> Result<(), Error> {
        match topic.strip_prefix(self.addon.name()) {
            Some(rest) if rest.is_empty() || rest.starts_with('.') => Ok(()),
            _ => self.require(verb, key, topic),
        }
    }

    /// For a listener or a job. One of a released object would be its module's, and never end.
    fn may_add(self, owner: u64) -> Result<(), Error> {
        self.may_take_more()?;
        match owner == self.caller.object_handle() {
            true => Ok(()),
            false => Err(error!(Stale, "the object that asks has been released")),
        }
    }

    /// Refuses one more listener, object or job, where the other modules would be left without.
    fn may_take_more(self) -> Result<(), Error> {
        let share = self.caller.share();
        let is_over = |(taken, all): (usize, usize)| taken > all / 2;
        let limit = match () {
            () if is_over(share.listeners) => "half of the listeners",
            () if is_over(share.objects) => "half of the objects",
            () if share.jobs >= MAX_PENDING => "256 calls and tasks",
            () if share.arena.0 > share.arena.1 / 8 * 7 => {
                "what leaves an eighth of the arena free"
            }
            () => return Ok(()),
        };
        Err(error!(Full, "an isolated add-on takes at most {limit}"))
    }
}

fn handle_in(answer: Value<'_>) -> Option<Handle> {
    Handle::from_bits(answer.as_int()? as u64)
}
