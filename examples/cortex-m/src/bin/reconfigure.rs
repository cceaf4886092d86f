//! A built-in that keeps its count when a new configuration restarts it.
#![no_std]
#![no_main]

use core::cell::Cell;
use cortex_m_semihosting::hprintln;
#[cfg(feature = "defmt")]
use defmt_semihosting as _;
use modreg::{Bytes, Context, Error, Output, Parts, Registry, Setup, Storage};

modreg::module! {
    Meter {
        name: "meter",
        version: "1.0.0",
        shared: Cell<u8>,
        startup: start,
        handover: save = 1,
        settings: { step: int(1, 9) = "1", },
        functions: { count(cx), relay(cx) },
    }
}

fn start(cx: &Setup<Meter>) -> modreg::Result<Cell<u8>> {
    Ok(Cell::new(if let Some((1, &[count])) = cx.handover() {
        count
    } else {
        0
    }))
}

fn save(cx: &Context<Meter>) -> impl Output {
    Bytes([cx.shared().get()])
}

fn count(cx: &Context<Meter>) -> u8 {
    cx.shared()
        .update(|count| count.wrapping_add(cx.settings().step.get() as u8));
    cx.shared().get()
}

/// A module's calls work in a firmware that has only modules in Rust.
fn relay(cx: &Context<Meter>) -> modreg::Result<i64> {
    Ok(cx.call("meter.count", &[], &mut [])?.as_int().unwrap_or(-1))
}

const PARTS: Parts = Parts::NONE.settings();

fn run() -> Result<(), Error> {
    let mut registry = Registry::with_parts(modreg::storage!(Storage<1, 2, 8192, 0, 0>), &PARTS);
    registry.add(modreg::entry!(Meter))?;
    registry.start()?;
    for step in ["2", "3", "4"] {
        registry.reconfigure(|config| config.set("meter.step", step, "eeprom", 1))?;
        hprintln!(
            "{}",
            registry
                .call("meter.relay", &[], &mut [])?
                .as_int()
                .unwrap_or(-1)
        );
    }
    Ok(())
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
