//! Wakes that reach a task, or else fail it.

use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::task::{Poll, Waker};
use modreg::{
    Context, Doorbell, Error, Mailbox, Parts, Platform, Registry, Result, Storage, Task, Ticket,
    Value, Word, entry, testing,
};
use std::sync::Mutex;

thread_local! {
    static KEPT: RefCell<Option<Waker>> = const { RefCell::new(None) };
    static POLLS: Cell<u32> = const { Cell::new(0) };
    static REPLACED: Cell<u32> = const { Cell::new(0) };
}

modreg::module! {
    Waiter { name: "waiter", version: "1.0.0", functions: { wait(), spawn(cx) }, }
}

/// Waits for ever as a signal does: it wakes a waker that it has to replace.
async fn wait() {
    poll_fn(|context| {
        POLLS.set(POLLS.get() + 1);
        if let Some(old) = KEPT.replace(Some(context.waker().clone()))
            && !old.will_wake(context.waker())
        {
            REPLACED.set(REPLACED.get() + 1);
            old.wake();
        }
        Poll::Pending
    })
    .await
}

fn spawn(cx: &Context<Waiter>) -> Result {
    let task = async |_: &Task<Waiter>| {
        wait().await;
        Ok(())
    };
    cx.spawn(task).map(drop)
}

#[test]
fn a_kept_waker_still_serves_at_the_next_poll_so_the_task_comes_to_rest() {
    testing::run(&[entry!(Waiter)], &[], |test| {
        test.begin_call("waiter.wait", &[])?;
        KEPT.with_borrow(|waker| waker.as_ref().unwrap().wake_by_ref());
        test.run_for(core::time::Duration::ZERO)?;
        assert_eq!(REPLACED.get(), 0);
        assert_eq!(test.take_outcomes().as_str(), "");
        Ok(())
    })
    .unwrap();
}

struct Clock(Option<&'static Mailbox>);

impl Platform for Clock {
    fn now(&self) -> u64 {
        0
    }

    fn mailbox(&self) -> Option<&'static Mailbox> {
        self.0
    }
}

/// Whether a call that is woken so many times, in a registry that was idle, is polled again.
fn is_polled_after(wakes: u32, clock: Clock) -> bool {
    let told = |_: Ticket, _: Result<Value<'_>, &Error>| {};
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_platform(&clock);
        registry.add(entry!(Waiter)).unwrap();
        registry.start().unwrap();
        registry.dispatch().unwrap();
        registry
            .start_call("waiter.wait", &[], None, &told)
            .unwrap();
        let (waker, polls) = (KEPT.take().unwrap(), POLLS.get());
        (0..wakes).for_each(|_| waker.wake_by_ref());
        registry.dispatch().unwrap();
        POLLS.get() > polls
    })
}

#[test]
fn wakes_in_a_registry_without_a_mailbox_hide_none_in_another() {
    static BELL: Doorbell = Doorbell::new(|_| {});
    assert!(!is_polled_after(1, Clock(None)));
    for wakes in 1..8 {
        let mailbox: &'static Mailbox = Box::leak(Box::new(Mailbox::<[Word; 0]>::new()));
        mailbox.open(&BELL, || {});
        assert!(is_polled_after(wakes, Clock(Some(mailbox))), "{wakes}");
    }
}

#[test]
fn a_wake_that_the_platform_cannot_deliver_is_an_error() {
    let heard = Mutex::new(Vec::new());
    let hear = |text: String| heard.lock().unwrap().push(text);
    let log = |_, _: &str, message: &dyn core::fmt::Display| hear(message.to_string());
    let told =
        |_: Ticket, outcome: Result<Value<'_>, &Error>| hear(outcome.unwrap_err().to_string());
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_log(&log);
        registry.set_platform(&Clock(None));
        registry.add(entry!(Waiter))?;
        registry.start()?;
        registry.start_call("waiter.wait", &[], None, &told)?;
        registry.dispatch()?;
        registry.call("waiter.spawn", &[], &mut [])?;
        registry.dispatch()
    })
    .unwrap();
    let cause = "waits for a wake, but the platform has no open mailbox";
    assert_eq!(
        *heard.lock().unwrap(),
        ["waiter.wait", "waiter: task"].map(|job| format!("{job}: {cause}"))
    );
}
