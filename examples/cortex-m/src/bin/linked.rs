//! Offers the modules `counter` and `nap` to a board, over the first serial port.
#![no_std]
#![no_main]

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::exception;
use cortex_m_semihosting::hprintln;
#[cfg(feature = "defmt")]
use defmt_semihosting as _;
use example_cortex_m::Uart;
use modreg::{Error, Parts, Platform, Registry};
use modreg_firmware::Link;

modreg::builtin!(counter::Counter);
modreg::builtin!(nap::Nap);

type Storage = modreg::Storage![modules: 2, functions: 8, arena: 8192, objects: 0, listeners: 16];

const PARTS: Parts = Parts::NONE.settings().deferred();

/// Milliseconds that the clock has yet to count.
static TICKS: AtomicU32 = AtomicU32::new(0);

#[exception]
fn SysTick() {
    TICKS.fetch_add(1, Relaxed);
}

/// The port's interrupt only ends the loop's sleep. On real hardware it would fill a buffer.
#[exception]
unsafe fn DefaultHandler(_number: i16) {
    Uart::clear_interrupt();
}

struct Clock(Cell<u64>);

impl Platform for Clock {
    fn now(&self) -> u64 {
        let passed = u64::from(TICKS.swap(0, Relaxed));
        self.0.update(|now| now + passed * 1000);
        self.0.get()
    }
}

fn run() -> Result<(), Error> {
    let clock = Clock(Cell::new(0));
    let mut memory = [0; 3072];
    let link = Link::new(&mut memory);
    let mut registry = Registry::with_parts(modreg::storage!(Storage), &PARTS);
    registry.set_platform(&clock);
    link.attach(&mut registry);
    registry.add_builtins()?;
    registry.start()?;
    loop {
        registry.dispatch()?;
        let is_sending = link.poll(&mut registry, &mut Uart);
        cortex_m::interrupt::free(|_| {
            if !is_sending && !Uart::has_input() {
                cortex_m::asm::wfi();
            }
        });
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    if let Some(mut core) = cortex_m::Peripherals::take() {
        core.SYST.set_clock_source(SystClkSource::Core);
        core.SYST.set_reload(25_000 - 1);
        core.SYST.enable_interrupt();
        core.SYST.enable_counter();
    }
    Uart::start();
    Uart::interrupt_on_input();
    let result = run().inspect_err(|error| hprintln!("{}", error));
    example_cortex_m::exit(result.is_ok())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::asm::udf()
}
