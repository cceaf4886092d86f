//! A firmware with one of each mistake. `modreg check` finds them in its file, and its boot reports them.
#![no_std]
#![no_main]

use core::time::Duration;
use cortex_m_semihosting::hprintln;
#[cfg(feature = "defmt")]
use defmt_semihosting as _;
use modreg::{Context, Error, Event, Parts, Registry, Result, Setup};

modreg::builtin!(counter::Counter);
modreg::builtin!(nap::Nap);
modreg::builtin!(Blink);
modreg::builtin!(Lamp);
modreg::builtin!(OtherLamp);
modreg::builtin!(Wide);

modreg::module! { Blink { name: "blink", version: "1.0.0", startup: start } }
modreg::module! { Lamp { name: "lamp", version: "1.0.0" } }
modreg::module! { OtherLamp { name: "lamp", version: "2.0.0" } }
modreg::module! { Orphan { name: "orphan", version: "1.0.0", requires: ["absent"] } }
modreg::module! { Wide { name: "wide", version: "1.0.0", functions: { a() = idle, b() = idle, c() = idle } } }

fn idle() {}

fn start(cx: &Setup<Blink>) -> Result {
    cx.every(Duration::from_secs(1), |_: &Context<Blink>, _: &Event| {
        Ok(())
    })
    .map(drop)
}

const PARTS: Parts = Parts::NONE.settings();

fn run() -> Result<(), Error> {
    let storage = modreg::storage!(modreg::Storage![functions: 3, arena: 2048, objects: 0]);
    let mut registry = Registry::with_parts(storage, &PARTS);
    registry.set_log(&|_, _, message| hprintln!("{}", message));
    modreg::configure!(registry, "counter.step", "many")?;
    modreg::configure!(registry, "greet.greting", "Hi")?;
    let added = registry.add_builtins();
    registry.add(modreg::entry!(Orphan))?;
    let started = registry.start_all();
    hprintln!("added: {}, started: {}", added.is_ok(), started.is_ok());
    hprintln!(
        "{}",
        registry
            .call("greet.hello", &["M3".into()], &mut [0; 32])?
            .as_str()
            .unwrap_or("")
    );
    let arena = registry.usage().find(|usage| usage.table == "arena");
    hprintln!("{}", arena.map_or(0, |usage| usage.used));
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    example_cortex_m::exit(run().is_ok())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    example_cortex_m::exit(false)
}
