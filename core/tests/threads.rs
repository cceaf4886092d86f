//! Several threads against one registry. `cargo xtask test` also runs this under the thread sanitizer.

use modreg::{
    Call, Context, ErrorKind, Lifetime, Registry, Reply, Result, Setup, Storage, WorkerStorage,
    entry,
};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

modreg::module! {
    Tally {
        name: "tally",
        version: "1",
        flags: [threads],
        shared: AtomicI64,
        local: Cell<i64>,
        local_shutdown: add_up,
        hooks: { request_startup: note_request },
        settings: { step: int = "1" [runtime] },
        functions: { bump(cx), total(cx), listen(cx) },
        classes: { token: Token {} },
    }
}

#[derive(Default)]
struct Token;

fn add_up(cx: &Setup<Tally>, local: Cell<i64>) {
    cx.try_shared().unwrap().fetch_add(local.get(), Relaxed);
}

fn note_request(cx: &Context<Tally>) {
    cx.log(modreg::Level::Debug, "request");
}

fn bump(cx: &Context<Tally>) -> i64 {
    cx.local().set(cx.local().get() + cx.settings().step.get());
    cx.local().get()
}

fn total(cx: &Context<Tally>) -> i64 {
    cx.shared().load(Relaxed)
}

fn listen(cx: &Context<Tally>) -> Result {
    cx.subscribe("*", |_, _| Ok(())).map(drop)
}

modreg::module! {
    Wrap { name: "wrap", version: "1", flags: [threads], startup: wrap, overrides: { pass(call) }, }
}

fn wrap(cx: &Setup<Wrap>) -> Result {
    cx.install_override("tally.bump", "pass")
}

fn pass(call: Call<'_>) -> Result<Reply<'_>> {
    call.forward()
}

modreg::module! {
    Single { name: "single", version: "1", shared: Cell<i64>, functions: { one() }, }
}

fn one() -> i64 {
    1
}

#[test]
fn four_threads_run_requests_with_their_own_state_and_no_allocation() {
    const ROUNDS: i64 = 5000;
    let logged = AtomicI64::new(0);
    let log = |_, _: &str, _: &dyn std::fmt::Display| _ = logged.fetch_add(1, Relaxed);
    let mut registry = Registry::new(modreg::storage!(Storage));
    registry.set_log(&log);
    registry.configure("allow_override", "wrap").unwrap();
    [entry!(Tally), entry!(Wrap), entry!(Single)]
        .into_iter()
        .for_each(|entry| registry.add(entry).unwrap());
    registry.start().unwrap();
    let foreign = registry
        .create("tally.token", &[], Lifetime::Lasting)
        .unwrap();
    let requests = |session: &modreg::Session<'_>, step: &str| {
        let (before, bump) = (
            ALLOCATIONS.get(),
            session.bind::<(), i64>("tally.bump").unwrap(),
        );
        for round in 1..=ROUNDS {
            let count = session.request(|session| {
                session.set_for_request("tally.step", step)?;
                session.create("tally.token", &[], Lifetime::Request)?;
                bump.call(())
            });
            assert_eq!(count.unwrap(), round * step.parse::<i64>().unwrap());
        }
        assert_eq!(ALLOCATIONS.get(), before);
    };
    let work = |session: &modreg::Session<'_>, workers: &modreg::Workers<'_>| {
        std::thread::scope(|scope| {
            for step in ["1", "2", "3", "4"] {
                scope.spawn(move || {
                    let storage = Box::leak(Box::<WorkerStorage>::default());
                    let worker = workers.worker(storage).unwrap();
                    requests(&worker, step);
                    let refused = worker.call("single.one", &[], &mut []).unwrap_err();
                    assert_eq!(
                        (refused.kind(), refused.message()),
                        (ErrorKind::WrongThread, "single has not opted into threads")
                    );
                    assert_eq!(
                        worker
                            .call("tally.listen", &[], &mut [])
                            .unwrap_err()
                            .kind(),
                        ErrorKind::WrongThread
                    );
                    worker
                        .create("tally.token", &[], Lifetime::Lasting)
                        .unwrap();
                    assert_eq!(
                        worker.release(foreign).unwrap_err().kind(),
                        ErrorKind::Stale
                    );
                });
            }
            requests(session, "9");
            session.call("single.one", &[], &mut []).unwrap();
        });
    };
    registry.with_workers(work).unwrap();
    assert_eq!(
        (
            registry.call("tally.total", &[], &mut []).unwrap().as_int(),
            logged.load(Relaxed)
        ),
        (Some(10 * ROUNDS), 5 * ROUNDS)
    );
}
