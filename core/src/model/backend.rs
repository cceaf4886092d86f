//! A backend in memory that dies at random moments, against what its callers are promised.
//!
//! Unsafe: lends the backend to the registry.
#![allow(unsafe_code)]

use super::Random;
use super::source::{entry, note_of};
use crate::__backend::{
    Answer, Backend, Caller, Capabilities, Deliver, Invocation, Lifecycle, Notification, Out,
    Purpose, Request, Target,
};
use crate::{
    BackendStatus, Candidate, Code, Error, ErrorKind, Handle, Lifetime, Opening, Parts, Platform,
    Query, Registry, Source, State, Storage, Ticket, Value, error,
};
use core::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{string::ToString, vec::Vec};

const RECORDS: &str = "Nfar\0V1\0Hstartup\0Hshutdown\0Sx\tint\truntime\t0\0Fx() -> l\0\
                       Cc\0Hconstructor\0Hdestructor\0Mx() -> l\0";

/// One thing for the code to do, for an object or with zero for the module.
#[derive(Clone, Copy)]
enum Work {
    Run { purpose: Purpose, object: u64 },
    Finish { job: u64, object: u64, x: i64 },
    Confirm { object: u64 },
}

/// The host's events `step`, `drain` and `die` drive it. It restarts when it is next entered.
#[derive(Default)]
struct Fragile {
    is_up: Cell<bool>,
    is_replaying: Cell<bool>,
    is_serving: Cell<bool>,
    gives_up: Cell<bool>,
    queue: RefCell<VecDeque<Work>>,
    /// What has state in the code as it is now: objects, and zero for the module.
    built: RefCell<BTreeSet<u64>>,
    ever_built: RefCell<BTreeSet<u64>>,
    finished_jobs: RefCell<BTreeSet<u64>>,
    /// How often a hook was refused an instance that waited to be rebuilt.
    refusals: Cell<usize>,
}

impl Fragile {
    fn come_up(&self, caller: &Caller) -> Result<(), Error> {
        self.is_up.set(true);
        let request = Request::Subscribe { pattern: "*" };
        let listener = Some(caller.listener(0));
        caller.serve_own(request, listener, &mut Out::new(&mut []))?;
        Ok(())
    }

    fn die(&self, caller: &Caller) {
        self.is_up.set(false);
        self.queue.take();
        self.built.take();
        caller.abandon(&error!(Failed, "died"));
    }

    /// A hook reaches for all that has ever had state, and must get just what has state now.
    fn probe(&self, caller: &Caller) {
        self.is_serving.set(true);
        for handle in self.ever_built.borrow().iter().copied() {
            let requests = match Handle::from_bits(handle) {
                None => [
                    Request::Bind { name: "far.x" },
                    call(Target::Named { name: "far.x" }),
                ],
                Some(object) => [
                    Request::Access { object, class: "c" },
                    call(Target::Method { object, name: "x" }),
                ],
            };
            let has_state = self.built.borrow().contains(&handle);
            for request in requests {
                let answer = caller.relay(request, None, &mut Out::new(&mut []));
                assert_eq!(answer.is_ok(), has_state, "{request:?}: {answer:?}");
            }
            let is_waiting = !has_state && caller.on_behalf_of(handle, Caller::is_instance);
            self.refusals
                .update(|count| count + usize::from(is_waiting));
        }
        self.is_serving.set(false);
    }

    fn perform(&self, caller: &Caller, work: Work) {
        match work {
            Work::Run {
                purpose: Purpose::Build,
                object,
            } => {
                caller.on_behalf_of(object, |caller| self.probe(caller));
                assert!(self.built.borrow_mut().insert(object));
                self.ever_built.borrow_mut().insert(object);
            }
            Work::Run {
                purpose: Purpose::Call,
                object,
            } => {
                assert!(self.built.borrow().contains(&object))
            }
            Work::Run { object, .. } => assert!(self.built.borrow_mut().remove(&object)),
            Work::Finish { job, object, x } => {
                assert!(self.built.borrow().contains(&object));
                self.finished_jobs.borrow_mut().insert(job);
                caller.finish_job(job, Ok(answer(x)), 0);
            }
            Work::Confirm { object } => caller.confirm_rebuilt(object),
        }
    }

    fn step(&self, caller: &Caller) -> bool {
        let next = self.queue.borrow_mut().pop_front();
        next.map(|work| self.perform(caller, work)).is_some()
    }
}

fn call(target: Target<'_>) -> Request<'_> {
    Request::Call { target, args: &[] }
}

fn answer(x: i64) -> Answer<'static> {
    Answer {
        value: x.into(),
        needed: 0,
    }
}

impl Backend for Fragile {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            description: "fragile",
            answers_later: true,
            may_fill_arena: true,
        }
    }

    fn enter(
        &self,
        caller: &Caller,
        &Invocation { purpose, .. }: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        if !self.is_up.get() {
            if matches!(purpose, Purpose::Destroy | Purpose::Stop) {
                return Ok(());
            }
            self.is_replaying.set(true);
            caller.on_behalf_of(0, |caller| self.come_up(caller).and(caller.replay()))?;
            self.is_replaying.set(false);
        }
        let object = caller.object_handle();
        let x = caller.with_context(|context| context.settings[0].as_int().unwrap());
        let work = Work::Run { purpose, object };
        if self.is_replaying.get() {
            self.queue.borrow_mut().push_back(work);
        } else if let Some(job) = caller.take_token(caller.listener(1))? {
            self.queue
                .borrow_mut()
                .push_back(Work::Finish { job, object, x });
        } else {
            while !self.is_serving.get() && self.step(caller) {}
            self.perform(caller, work);
            (purpose == Purpose::Call).then(|| deliver(answer(x)));
        }
        Ok(())
    }

    fn notify(&self, caller: &Caller, notification: &Notification<'_>) -> Result<(), Error> {
        match notification.topic.as_str() {
            Some("die") => self.die(caller),
            Some("step") => _ = self.step(caller),
            _ => while self.step(caller) {},
        }
        Ok(())
    }

    fn lifecycle(&self, caller: &Caller, event: Lifecycle) -> Result<(), Error> {
        let object = caller.object_handle();
        match event {
            Lifecycle::Starting => self.come_up(caller)?,
            Lifecycle::Replayed => self.queue.borrow_mut().push_back(Work::Confirm { object }),
            Lifecycle::Stopped => assert!(self.built.borrow().is_empty()),
            _ => {}
        }
        Ok(())
    }

    fn status(&self) -> BackendStatus {
        BackendStatus {
            last_failure: (!self.is_up.get()).then(|| error!(Failed, "died")),
            has_given_up: self.gives_up.get(),
            ..BackendStatus::default()
        }
    }
}

// SAFETY: the backend is the source, which outlasts every token.
unsafe impl Source for Fragile {
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error> {
        let note = note_of(entry(&[8, 0, 8], RECORDS, Vec::new()));
        let found = || super::source::candidate(query, 0, note);
        (query.attempt == 0).then(found).transpose()
    }

    fn open(&self, _: Opening<'_>) -> Result<Code, Error> {
        // SAFETY: as above.
        Ok(unsafe { Code::backend(self) })
    }

    unsafe fn release(&self, _: u16, _: bool) {}
}

struct Frozen;

impl Platform for Frozen {
    fn now(&self) -> u64 {
        0
    }
}

/// What the callers are promised.
#[derive(Default)]
struct Promises {
    x: i64,
    /// Each object that the host made, and whether it still lives.
    objects: Vec<(Handle, bool)>,
    /// The result that each started call has, unless the code dies first.
    calls: BTreeMap<u64, i64>,
}

fn load(registry: &mut Registry<'_>) {
    let lines = [("extension", "far"), (":i0", "far.c"), (":i1", "far.c")];
    registry.start().unwrap();
    let loaded = registry.reconfigure(|file| {
        let mut lines = lines.into_iter();
        lines.try_for_each(|(key, value)| file.set(key, value, "file", 1))
    });
    loaded.unwrap();
}

fn run(seed: u64, fragile: &Fragile) {
    let random = &mut Random(seed);
    let outcomes = RefCell::new(BTreeMap::new());
    let recipient = |ticket: Ticket, outcome: Result<Value<'_>, &Error>| {
        let outcome = outcome.ok().and_then(|value| value.as_int());
        assert!(
            outcomes
                .borrow_mut()
                .insert(ticket.bits(), outcome)
                .is_none()
        );
    };
    let mut promised = Promises::default();
    let mut storage = Storage::<4, 8, 32_768, 64>::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_source(fragile);
        registry.set_platform(&Frozen);
        load(registry);
        let mut instance = registry.instance("i1").unwrap();
        let mut bound = registry.function("far.x").unwrap();
        for _ in 0..60 {
            let x = Some(promised.x);
            match random.below(14) {
                0..=2 => registry.emit("step", Value::NULL).unwrap(),
                3 | 4 => {
                    registry.emit("die", Value::NULL).unwrap();
                    promised
                        .objects
                        .iter_mut()
                        .for_each(|object| object.1 = false);
                }
                5..=7 => {
                    let name = ["far.x", "i0.x", "i1.x"][random.below(3)];
                    let ticket = registry.start_call(name, &[], None, &recipient).unwrap();
                    promised.calls.insert(ticket.bits(), promised.x);
                }
                8 => assert_eq!(
                    registry
                        .call_function(bound, &[], &mut [])
                        .unwrap()
                        .as_int(),
                    x
                ),
                9 => assert_eq!(
                    registry
                        .call_method(instance, "x", &[], &mut [])
                        .unwrap()
                        .as_int(),
                    x
                ),
                10 => {
                    let object = registry.create("far.c", &[], Lifetime::Lasting).unwrap();
                    promised.objects.push((object, true));
                }
                11 => {
                    for &(object, is_alive) in &promised.objects {
                        let called = registry.call_method(object, "x", &[], &mut []);
                        let expected = if is_alive {
                            Ok(x)
                        } else {
                            Err(ErrorKind::Stale)
                        };
                        let called = called.map(|value| value.as_int());
                        assert_eq!(called.map_err(|error| error.kind()), expected);
                    }
                }
                12 => {
                    promised.x += 1;
                    registry.set("far.x", &promised.x.to_string()).unwrap();
                }
                _ => {
                    registry.emit("drain", Value::NULL).unwrap();
                    registry.dispatch().unwrap();
                    for (object, _) in promised.objects.drain(..).filter(|object| object.1) {
                        registry.release(object).unwrap();
                    }
                    registry.reload("far").unwrap();
                    instance = registry.instance("i1").unwrap();
                    bound = registry.function("far.x").unwrap();
                }
            }
            registry.dispatch().unwrap();
        }
        registry.emit("die", Value::NULL).unwrap();
        registry.dispatch().unwrap();
        fragile.gives_up.set(true);
        registry.tend().unwrap();
        assert_eq!(
            registry.modules().next().unwrap().state(),
            State::Quarantined
        );
        registry.reconfigure(|_| Ok(())).unwrap();
        assert!(registry.usage().all(|usage| usage.used == 0), "seed {seed}");
    });
    let finished = fragile.finished_jobs.borrow();
    let expected = promised.calls.iter();
    let expected = expected.map(|(&id, &x)| (id, finished.contains(&id).then_some(x)));
    assert_eq!(outcomes.take(), expected.collect(), "seed {seed}");
}

#[test]
fn a_backend_that_dies_loses_no_outcome_and_its_code_never_meets_unbuilt_state() {
    let mut refusals = 0;
    for seed in 0..if cfg!(miri) { 1 } else { 200 } {
        let fragile = Fragile::default();
        run(seed, &fragile);
        refusals += fragile.refusals.get();
    }
    assert!(refusals > 0);
}
