//! Wakes that reach a task, or else fail it.

use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::task::{Poll, Waker};
use modreg::{
    Context, Error, Parts, Platform, Registry, Result, Storage, Task, Ticket, Value, entry, testing,
};
use std::sync::Mutex;

thread_local! {
    static KEPT: RefCell<Option<Waker>> = const { RefCell::new(None) };
    static REPLACED: Cell<u32> = const { Cell::new(0) };
}

modreg::module! {
    Waiter { name: "waiter", version: "1.0.0", functions: { wait(), spawn(cx) }, }
}

/// Waits for ever as a signal does: it wakes a waker that it has to replace.
async fn wait() {
    poll_fn(|context| {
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

#[test]
fn a_wake_that_the_platform_cannot_deliver_is_an_error() {
    struct OnlyClock;

    impl Platform for OnlyClock {
        fn now(&self) -> u64 {
            0
        }
    }

    let heard = Mutex::new(Vec::new());
    let hear = |text: String| heard.lock().unwrap().push(text);
    let log = |_, _: &str, message: &dyn core::fmt::Display| hear(message.to_string());
    let told =
        |_: Ticket, outcome: Result<Value<'_>, &Error>| hear(outcome.unwrap_err().to_string());
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_log(&log);
        registry.set_platform(&OnlyClock);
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
