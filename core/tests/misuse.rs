//! What a safe host can do wrong, and what then happens in place of undefined behaviour.

use modreg::{
    Context, Entry, ErrorKind, Field, Handle, Item, Lifetime, Parts, Registry, Result, Setup,
    State, Storage, Value, WorkerStorage, entry,
};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static SHUTDOWNS: Cell<usize> = const { Cell::new(0) };
}

modreg::module! {
    pub Shop {
        name: "shop",
        version: "1.0.0",
        flags: [threads],
        shutdown: close,
        settings: { slots: int = "4" => check, level: int = "1" [runtime], },
        functions: { make(cx), slots(cx), level(cx) },
        classes: {
            number: Number { settings: { n: int = "0" [runtime] }, methods: { n(cx) }, },
            word: Word { settings: { n: text = "x" [runtime] }, methods: { length(cx) }, },
        },
    }
}

modreg::module! {
    pub Bell { name: "bell", version: "1.0.0", startup: start, settings: { x: int = "0" }, functions: { ring(cx) }, }
}

#[derive(Default)]
pub struct Number;
#[derive(Default)]
pub struct Word;

impl Number {
    fn n(cx: &Context<Self>) -> i64 {
        cx.settings().n.get()
    }
}

impl Word {
    fn length(cx: &Context<Self>) -> i64 {
        cx.settings().n.get().len() as i64
    }
}

fn close(_: &Setup<Shop>, (): ()) {
    SHUTDOWNS.set(SHUTDOWNS.get() + 1);
}

fn check(_: &Setup<Shop>, new: &Field<i64>) -> Result {
    if new.get() > 8 {
        Err("at most 8".into())
    } else {
        Ok(())
    }
}

fn make(cx: &Context<Shop>) -> Result<Handle> {
    cx.create("number", &[], Lifetime::Lasting)
}

fn slots(cx: &Context<Shop>) -> i64 {
    cx.settings().slots.get()
}

fn level(cx: &Context<Shop>) -> i64 {
    cx.settings().level.get()
}

fn start(cx: &Setup<Bell>) -> Result {
    if cx.settings().x.get() < 0 {
        Err("out of tune".into())
    } else {
        Ok(())
    }
}

fn ring(cx: &Context<Bell>) -> Result {
    cx.emit("rung", true)
}

fn started(entries: &[Entry<'static>]) -> Registry<'static> {
    let mut registry = Registry::new(Box::leak(Box::<Storage>::default()));
    entries
        .iter()
        .for_each(|entry| registry.add(*entry).unwrap());
    registry.start().unwrap();
    registry
}

fn int(registry: &Registry<'_>, name: &str) -> i64 {
    registry.call(name, &[], &mut []).unwrap().as_int().unwrap()
}

#[test]
fn tokens_and_handles_of_another_registry_are_refused() {
    let [one, other] = [(); 2].map(|()| started(&[entry!(Shop)]));
    let [object, _] = [&one, &other].map(|registry| {
        registry
            .create("shop.number", &[], Lifetime::Lasting)
            .unwrap()
    });
    let token = one.function("shop.slots").unwrap();
    assert_eq!(
        other.call_function(token, &[], &mut []).unwrap_err().kind(),
        ErrorKind::Stale
    );
    assert!(other.call_method(object, "n", &[], &mut []).is_err());
}

#[test]
fn no_worker_takes_a_handle_of_the_main_thread_however_many_came_before() {
    let mut registry = started(&[entry!(Shop)]);
    let own = registry
        .create("shop.number", &[Item::keyed("n", -1)], Lifetime::Lasting)
        .unwrap();
    let mut storage: WorkerStorage = WorkerStorage::new();
    let accepted = registry.with_workers(|_, workers| {
        (0..70_000).any(|_| {
            let is_accepted = workers.scope(&mut storage, |worker| {
                worker
                    .create("shop.number", &[], Lifetime::Lasting)
                    .unwrap();
                worker.call_method(own, "n", &[], &mut []).is_ok()
            });
            is_accepted.unwrap()
        })
    });
    assert!(!accepted.unwrap());
}

#[test]
fn an_object_that_the_host_gets_in_its_subscriber_outlives_the_emitter() {
    let mut registry = started(&[entry!(Shop), entry!(Bell)]);
    let (make, kept) = (
        registry.bind::<(), Value>("shop.make").unwrap(),
        &*Box::leak(Box::new(Cell::new(None))),
    );
    let keep = move |_: &str, _: Value<'_>| kept.set(make.call((), &mut []).unwrap().as_handle());
    registry
        .subscribe("rung", Box::leak(Box::new(keep)))
        .unwrap();
    registry.call("bell.ring", &[], &mut []).unwrap();
    registry
        .reconfigure(|config| config.set("bell.x", "1", "file", 1))
        .unwrap();
    assert_eq!(
        registry
            .call_method(kept.get().unwrap(), "n", &[], &mut [])
            .unwrap()
            .as_int(),
        Some(0)
    );
}

#[test]
fn a_setting_that_is_not_runtime_never_changes_under_its_module() {
    let mut registry = started(&[entry!(Shop)]);
    assert!(registry.set("shop.slots", "9999").is_err());
    registry.configure("shop.slots", "9999").unwrap();
    let in_request = registry.request(|session| {
        session
            .set_for_request("shop.level", "2")
            .map(|()| int(&registry, "shop.slots"))
    });
    registry.set("shop.level", "3").unwrap();
    assert_eq!(
        [
            in_request.unwrap(),
            int(&registry, "shop.slots"),
            int(&registry, "shop.level")
        ],
        [4, 4, 3]
    );
}

#[test]
fn an_instance_keeps_its_class_when_its_declaration_changes_under_it() {
    let mut registry = started(&[entry!(Shop), entry!(Bell)]);
    registry
        .configure(":x", "shop.number")
        .and(registry.configure("x.n", "7"))
        .and(registry.retry("x"))
        .unwrap();
    registry.configure(":x", "shop.word").unwrap();
    assert!(registry.set("x.n", "seven").is_err());
    let spoil = |config: &mut modreg::ConfigWriter<'_>| {
        config
            .set("shop.slots", "5", "file", 1)
            .and(config.set("bell.x", "-1", "file", 2))
    };
    assert!(registry.reconfigure(spoil).is_err());
    assert_eq!(int(&registry, "x.n"), 7);
}

#[test]
fn the_settings_of_a_request_end_with_it_even_after_a_panic_of_the_host() {
    let mut registry = started(&[entry!(Shop), entry!(Bell)]);
    registry
        .begin_request()
        .and(registry.set_for_request("shop.level", "7"))
        .unwrap();
    registry.observe(&|_, state, _| assert!(state != State::Stopping));
    assert!(catch_unwind(AssertUnwindSafe(|| registry.stop())).is_err());
    assert_eq!(int(&registry, "shop.level"), 1);
}

#[test]
fn storage_never_ends_under_a_running_module() {
    let mishaps: [fn(&mut Registry<'_>); 4] = [
        |_| {},
        |registry| _ = registry.reconfigure(|_| panic!("in the reader")),
        |registry| registry.observe(&|_, _, _| panic!("in the observer")),
        |registry| {
            std::mem::forget(std::mem::replace(
                registry,
                Registry::new(Box::leak(Box::<Storage>::default())),
            ))
        },
    ];
    for (first, second) in mishaps
        .iter()
        .flat_map(|first| mishaps.iter().map(move |second| (first, second)))
    {
        let work = |registry: &mut Registry<'_>| {
            registry.add(entry!(Shop)).and(registry.start()).unwrap();
            first(registry);
            second(registry);
        };
        let (mut storage, before) = (Box::<Storage>::default(), SHUTDOWNS.get());
        let _ = catch_unwind(AssertUnwindSafe(|| {
            Registry::scope(&mut storage, &Parts::ALL, work)
        }));
        assert_eq!(SHUTDOWNS.get(), before + 1);
    }
}
