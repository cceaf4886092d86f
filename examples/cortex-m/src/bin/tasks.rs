//! `async` modules on bare metal: a task, deferred calls, a deadline and a drain hook.
#![no_std]
#![no_main]

use core::cell::Cell;
use core::time::Duration;
use cortex_m_semihosting::hprintln;
#[cfg(feature = "defmt")]
use defmt_semihosting as _;
use modreg::{
    Error, Level, Parts, Platform, Registry, Result, Setup, Storage, Task, Ticket, Value,
};

modreg::module! {
    Beacon {
        name: "beacon",
        version: "1.0.0",
        requires: ["nap"],
        startup: start,
        hooks: { drain: sign_off },
    }
}

fn start(cx: &Setup<Beacon>) -> Result {
    cx.spawn(async |cx| {
        loop {
            cx.call("nap.wait", &[400.into()], &mut []).await?;
            cx.log(Level::Info, "flash");
        }
    })
    .map(drop)
}

async fn sign_off(cx: &Task<Beacon>) -> Result {
    cx.sleep(Duration::from_millis(50)).await?;
    cx.log(Level::Info, "signed off");
    Ok(())
}

/// A real firmware reads a timer, and waits for an interrupt.
struct Clock(Cell<u64>);

impl Platform for Clock {
    fn now(&self) -> u64 {
        self.0.get()
    }

    fn wait(&self, timeout: Option<Duration>) -> bool {
        timeout
            .inspect(|time| self.0.update(|now| now + time.as_micros() as u64))
            .is_some()
    }
}

const PARTS: Parts = Parts::NONE.deferred();

fn run() -> Result<(), Error> {
    let clock = Clock(Cell::new(0));
    let told = |_: Ticket, outcome: Result<Value<'_>, &Error>| {
        hprintln!(
            "{} ms: {}",
            clock.now() / 1000,
            outcome.map_or_else(Error::message, |_| "answered")
        );
    };
    let mut storage = Storage::<2, 2, 4096, 0, 4>::new();
    Registry::scope(&mut storage, &PARTS, |registry| {
        registry.set_log(&|_, module, message| hprintln!("{}: {}", module, message));
        registry.set_platform(&clock);
        registry.add(modreg::entry!(nap::Nap))?;
        registry.add(modreg::entry!(Beacon))?;
        registry.start()?;
        registry.start_call(
            "nap.wait",
            &[5000.into()],
            Some(Duration::from_millis(500)),
            &told,
        )?;
        let slept = registry.call("nap.wait", &[1000.into()], &mut [])?;
        hprintln!(
            "{} ms: slept {}",
            clock.now() / 1000,
            slept.as_int().unwrap_or(-1)
        );
        Ok(())
    })
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let result = run().inspect_err(|error| hprintln!("{}", error));
    example_cortex_m::exit(result.is_ok())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::asm::udf()
}
