//! What each part adds to a Linux host: `cargo xtask size` builds this with and without each feature.
#![no_std]
#![no_main]

use core::ffi::{c_char, c_int};
use core::hint::black_box;
use core::mem::MaybeUninit;
use modreg::{Error, Parts, Registry};
use modreg_dynload::{Loader, Reactor, Timekeeper, read_config};
use modreg_service::{Environment, Service};

modreg::runtime!();

fn loader() -> Loader<'static> {
    // SAFETY: the program is only measured, and is given no add-on.
    let mut loader = unsafe { Loader::new() };
    if cfg!(feature = "sealing") {
        loader = loader.with_sealing(true);
    }
    if cfg!(feature = "signatures") {
        loader = loader.with_signatures();
    }
    if cfg!(feature = "isolation") {
        loader = loader.with_isolation(modreg_isolate::RUNNER);
    }
    loader
}

/// Crash handlers need what the registry borrows to last for ever.
type Place = MaybeUninit<(Loader<'static>, Reactor)>;

fn run(place: &'static mut Place) -> Result<(), Error> {
    let (loader, reactor) = &*place.write((loader(), Reactor::new()?));
    let mut registry = Registry::with_parts(modreg::storage!(modreg::Storage), &Parts::ALL);
    registry.set_source(loader);
    if cfg!(feature = "crashes") {
        loader.watch_crashes(&registry)?;
    }
    if cfg!(feature = "timekeeper") {
        registry.set_monitor(Timekeeper::take()?);
    }
    registry.set_platform(reactor);
    if cfg!(feature = "files") {
        registry.read_config(|writer| read_config(writer, black_box("")))?;
    }
    registry.start()?;
    registry.load(black_box(""))?;
    registry.call(black_box(""), &[], &mut [])?;
    reactor.turn(&registry)?;
    if cfg!(feature = "reload") {
        registry.reload(black_box(""))?;
    }
    if cfg!(feature = "isolation") {
        registry.tend()?;
    }
    if let Some(service) = cfg!(feature = "service").then(Service::take).flatten() {
        service.listen_under_manager(None, &registry)?;
        service.dispatch(&mut registry, black_box(&Environment::default()));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    static mut PLACE: Place = MaybeUninit::uninit();
    let place = &raw mut PLACE;
    // SAFETY: `main` runs once.
    black_box(run(unsafe { &mut *place })).is_err().into()
}
