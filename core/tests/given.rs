//! Values that the host gives to modules.

use core::cell::RefCell;
use modreg::{
    Context, Error, ErrorKind, Locker, Owned, Parts, Registry, Result, Setup, Storage, entry,
    testing,
};

trait Pin {
    fn toggle(&mut self) -> i64;
}

impl Pin for i64 {
    fn toggle(&mut self) -> i64 {
        *self += 1;
        *self
    }
}

fn locker<T>(value: T) -> &'static Locker<T> {
    Box::leak(Box::new(Locker::new(value)))
}

modreg::module! {
    Lamp {
        name: "lamp",
        version: "1.0.0",
        shared: RefCell<Owned<dyn Pin>>,
        startup: start,
        settings: { fails: bool = "no" },
        functions: { toggle(cx), take_again(cx) },
    }
}

fn start(cx: &Setup<Lamp>) -> Result<RefCell<Owned<dyn Pin>>> {
    let mut pin = cx.take::<dyn Pin>("pin")?;
    pin.toggle();
    match cx.settings().fails.get() {
        true => Err("no bulb".into()),
        false => Ok(pin.into()),
    }
}

fn toggle(cx: &Context<Lamp>) -> i64 {
    cx.shared().borrow_mut().toggle()
}

fn take_again(cx: &Context<Lamp>) -> Result {
    cx.take::<dyn Pin>("pin").map(drop)
}

#[test]
fn a_value_comes_back_when_its_module_fails_or_stops_so_a_retry_works() {
    let pin = locker(0_i64);
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.add(entry!(Lamp))?;
        registry.give::<dyn Pin>("lamp.pin", pin)?;
        registry.configure("lamp.fails", "yes")?;
        registry.start()?;
        assert_eq!(pin.take().as_deref(), Some(&1));
        registry.set("lamp.fails", "no")?;
        registry.retry("lamp")?;
        assert_eq!(registry.call("lamp.toggle", &[], &mut [])?, 3.into());
        assert!(pin.take().is_none());
        let twice = registry.call("lamp.take_again", &[], &mut []).unwrap_err();
        assert_eq!(twice.kind(), ErrorKind::Busy);
        Ok::<(), Error>(())
    })
    .unwrap();
    assert_eq!(pin.take().as_deref(), Some(&3));
}

#[test]
fn a_value_that_is_missing_mistyped_or_given_twice_is_named() {
    let problem = |give: fn(&mut Registry<'_>) -> Result<(), Error>| {
        let outcome = testing::run_with(&[entry!(Lamp)], &[], give, |_| Ok(()));
        outcome.unwrap_err().to_string()
    };
    assert!(problem(|_| Ok(())).contains("no value lamp.pin: call Registry::give"));
    let for_another = problem(|registry| registry.give::<dyn Pin>("fan.pin", locker(0_i64)));
    assert!(for_another.contains("no value lamp.pin"));
    let mistyped = problem(|registry| registry.give("lamp.pin", locker(0_i64)));
    assert!(mistyped.contains("pin: given as another type"));
    let twice = problem(|registry| {
        registry.give("lamp.pin", locker(0))?;
        registry.give("lamp.pin", locker(1))
    });
    assert_eq!(twice, "lamp.pin has been given a value already");
}

modreg::module! {
    Relays {
        name: "relays",
        version: "1.0.0",
        flags: [threads],
        functions: { borrow(cx) },
        classes: { relay: Relay { constructor: Relay::new, methods: { pin(self) }, } },
    }
}

struct Relay(Owned<i64>);

impl Relay {
    fn new(cx: &Setup<Self>) -> Result<Self> {
        cx.take("pin").map(Self)
    }

    fn pin(&self) -> i64 {
        *self.0
    }
}

fn borrow(cx: &Context<Relays>) -> Result<i64> {
    Ok(*cx.take::<i64>("spare")?)
}

#[test]
fn each_instance_has_its_own_value_and_a_worker_gets_none() {
    let config = [(":left", "relays.relay"), (":right", "relays.relay")];
    let give = |registry: &mut Registry<'_>| {
        registry.give("left.pin", locker(1_i64))?;
        registry.give("right.pin", locker(2_i64))?;
        registry.give("relays.spare", locker(3_i64))
    };
    testing::run_with(&[entry!(Relays)], &config, give, |test| {
        for (name, pin) in [("left.pin", 1), ("right.pin", 2), ("relays.borrow", 3)] {
            assert_eq!(test.call(name, &[], &mut [])?, pin.into());
        }
        test.with_workers(|_, workers| {
            let mut storage = modreg::WorkerStorage::<16>::new();
            let refusal = workers.scope(&mut storage, |worker| {
                worker.call("relays.borrow", &[], &mut []).unwrap_err()
            });
            assert_eq!(refusal.unwrap().kind(), ErrorKind::NotFound);
        })
    })
    .unwrap();
}
