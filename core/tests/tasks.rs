//! A host with `Parts::tasks` alone. It is a program of its own, since a part that any registry of a
//! program names is linked for all of them.

use core::cell::Cell;
use core::time::Duration;
use modreg::{
    Error, ErrorKind, Level, Parts, Platform, Registry, Result, Setup, State, Storage, Ticket,
    Value, entry,
};
use std::sync::Mutex;

modreg::module! {
    Beacon { name: "beacon", version: "1.0.0", flags: [tasks], startup: start, }
}

fn start(cx: &Setup<Beacon>) -> Result {
    cx.spawn(async |cx| {
        cx.sleep(Duration::from_millis(5)).await?;
        cx.log(Level::Info, "woke");
        cx.call("nap.wait", &[], &mut []).await.map(drop)
    })
    .map(drop)
}

modreg::module! {
    Nap { name: "nap", version: "1.0.0", functions: { wait() }, }
}

async fn wait() {}

struct Clock(Cell<u64>);

impl Platform for Clock {
    fn now(&self) -> u64 {
        self.0.get()
    }
}

#[test]
fn tasks_run_without_deferred_calls_and_what_needs_those_is_refused_by_name() {
    const PARTS: Parts = Parts::NONE.tasks();
    let clock = Clock(Cell::new(0));
    let lines = Mutex::new(Vec::new());
    let log =
        |_, _: &str, line: &dyn core::fmt::Display| lines.lock().unwrap().push(line.to_string());
    let told = |_: Ticket, _: Result<Value<'_>, &Error>| unreachable!();
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &PARTS, |registry| {
        registry.set_log(&log);
        registry.set_platform(&clock);
        registry.add(entry!(Beacon))?;
        registry.add(entry!(Nap))?;
        registry.start()?;
        assert_eq!(registry.module("beacon")?.state(), State::Running);
        let refusal = registry
            .start_call("nap.wait", &[], None, &told)
            .unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        registry.dispatch()?;
        assert_eq!(registry.timeout(), Some(Duration::from_millis(5)));
        clock.0.set(5000);
        registry.dispatch()
    })
    .unwrap();
    assert_eq!(
        *lines.lock().unwrap(),
        [
            "nap: needs deferred calls, which this host leaves out",
            "woke",
            "beacon: task: this host leaves deferred calls out"
        ]
    );
}
