//! Pending calls against a plain model: each has exactly one outcome, of the right kind, whichever
//! allocation fails.
#![allow(unsafe_code, reason = "the macros that declare a module expand to it")]

use super::Random;
use crate::memory::arena::failures;
use crate::testing::{Harness, run};
use crate::{Error, ErrorKind, Recipient, Setup, State, Task, Ticket, Value, entry};
use core::cell::{Cell, RefCell};
use core::time::Duration;
use std::{boxed::Box, collections::BTreeMap, format, string::String, string::ToString};

std::thread_local! {
    /// The futures of `echo` that have begun and are not yet dropped.
    static FUTURES: Cell<usize> = const { Cell::new(0) };
}

struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        FUTURES.set(FUTURES.get() - 1);
    }
}

async fn echo<'a>(cx: &Task<Slow>, value: Value<'a>, millis: u64) -> crate::Result<Value<'a>> {
    FUTURES.set(FUTURES.get() + 1);
    let _counted = Counted;
    cx.sleep(Duration::from_millis(millis))
        .await
        .map(|()| value)
}

/// A rollback must find the memory for this task again.
fn startup(cx: &Setup<Slow>) -> crate::Result {
    cx.spawn(async |_| core::future::pending().await).map(drop)
}

crate::module! {
    Slow {
        name: "slow",
        version: "1",
        settings: { generation: int = "0" },
        flags: [tasks],
        shared: (),
        startup: startup,
        functions: { echo(cx, value, millis) },
    }
}

/// A result as text, or the kind of a failure.
type Outcomes = BTreeMap<u64, Result<String, ErrorKind>>;

#[derive(Default)]
struct Received(RefCell<Outcomes>);

impl Recipient for Received {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        let outcome = outcome.map(|value| value.to_string()).map_err(Error::kind);
        assert_eq!(self.0.borrow_mut().insert(ticket.bits(), outcome), None);
    }
}

/// The pending calls by their tickets: when each ends, and how.
#[derive(Default)]
struct Plain(BTreeMap<u64, (Duration, Result<String, ErrorKind>)>);

impl Plain {
    fn cancel(&mut self, is_picked: impl Fn(u64) -> bool) {
        for (_, call) in self.0.iter_mut().filter(|call| is_picked(*call.0)) {
            *call = (Duration::ZERO, Err(ErrorKind::Cancelled));
        }
    }

    fn take_due(&mut self, now: Duration) -> Outcomes {
        let mut due = Outcomes::new();
        self.0.retain(|&ticket, (end, outcome)| {
            *end > now || due.insert(ticket, outcome.clone()).is_some()
        });
        due
    }
}

fn start(
    test: &Harness<'_>,
    plain: &mut Plain,
    received: &'static Received,
    random: &mut Random,
) -> Result<(), Error> {
    let text = "x".repeat(random.below(40));
    let value = [Value::from(random.below(1000) as i64), text.as_str().into()][random.below(2)];
    // An answer is due at an even time and a deadline at an odd one, so they never tie.
    let millis = 2 * random.below(30) as u64;
    let timeout =
        (random.below(2) == 0).then(|| Duration::from_millis(1 + 2 * random.below(30) as u64));
    let ticket = test.start_call(
        "slow.echo",
        &[value, (millis as i64).into()],
        timeout,
        received,
    )?;
    let (after, outcome) = match timeout.filter(|&timeout| timeout < Duration::from_millis(millis))
    {
        Some(timeout) => (timeout, Err(ErrorKind::TimedOut)),
        None => (Duration::from_millis(millis), Ok(value.to_string())),
    };
    plain.0.insert(ticket.bits(), (test.now() + after, outcome));
    Ok(())
}

/// Restarts the module without waiting for its calls.
fn restart(test: &mut Harness<'_>, plain: &mut Plain, generation: usize) -> Result<(), Error> {
    let value = format!("{generation}");
    let attempt = |test: &mut Harness<'_>| {
        test.try_reconfigure(|config| config.set("slow.generation", &value, "file", 1))
    };
    let result = attempt(test);
    if !test.must_try_again(&result) {
        return result;
    }
    test.stop_waiting()?;
    plain.cancel(|_| true);
    attempt(test)
}

fn explore(test: &mut Harness<'_>, seed: u64) -> Result<(), Error> {
    let random = &mut Random(seed);
    let received = Box::leak(Box::new(Received::default()));
    let mut plain = Plain::default();
    test.reconfigure(|_| Ok(()))?;
    let idle_usage = std::vec::Vec::from_iter(test.usage());
    for step in 1..200 {
        let planned = [0, 0, 1, usize::MAX][random.below(4)];
        failures::plan(random.below(10), planned);
        let result = match random.below(16) {
            0 => restart(test, &mut plain, step),
            1 | 2 => {
                let picked = plain.0.keys().copied().nth(random.below(8)).unwrap_or(0);
                test.cancel_call(Ticket::from_bits(picked));
                plain.cancel(|ticket| ticket == picked);
                Ok(())
            }
            3..=5 => test.run_for(Duration::from_millis(2 * random.below(8) as u64)),
            _ => start(test, &mut plain, received, random),
        };
        test.run_for(Duration::ZERO)?;
        let was_injected = failures::plan(0, 0) != planned;
        assert!(
            result.is_ok() || was_injected,
            "seed {seed}, step {step}: {result:?}"
        );
        assert_eq!(
            test.module("slow")?.state(),
            State::Running,
            "seed {seed}, step {step}: {result:?}"
        );

        let mut expected = plain.take_due(test.now());
        let outcomes = received.0.take();
        for (&ticket, outcome) in outcomes.iter().filter(|_| was_injected) {
            // Without memory a call may fail instead, and early.
            if let Err(ErrorKind::Full | ErrorKind::BufferTooSmall) = outcome {
                assert!(plain.0.remove(&ticket).is_some() || expected.contains_key(&ticket));
                expected.insert(ticket, outcome.clone());
            }
        }
        assert_eq!(outcomes, expected, "seed {seed}, step {step}");
        assert_eq!(FUTURES.get(), plain.0.len(), "seed {seed}, step {step}");
    }
    test.reconfigure(|_| Ok(()))?;
    test.run_for(Duration::from_secs(1))?;
    assert_eq!(
        received.0.take(),
        plain.take_due(Duration::MAX),
        "seed {seed}"
    );
    assert!(test.usage().eq(idle_usage), "seed {seed}");
    Ok(())
}

#[test]
fn every_pending_call_has_its_one_outcome_whichever_allocation_fails() {
    for seed in 0..40 {
        run(&[entry!(Slow)], &[], |test| explore(test, seed)).unwrap();
    }
}
