//! Rust and C built-ins on bare metal. The host supplies the time; output goes out by semihosting.
#![no_std]
#![no_main]

use core::cell::Cell;
use core::time::Duration;
#[cfg(feature = "defmt")]
use defmt_semihosting as _;
use example_cortex_m::exit;
use modreg::{Context, Error, Level, Lifetime, Parts, Platform, Registry, Result, Setup, Storage};

modreg::builtin!(counter::Counter);
modreg::builtin!(modreg_static_modules::Codec);
modreg::builtin!(modreg_static_modules::Crc);
modreg::builtin!(trace::Trace);
modreg::builtin!(Blink);

modreg::module! {
    Blink {
        name: "blink",
        version: "1.0.0",
        requires: ["counter"],
        startup: start,
        hooks: { request_startup: on_request },
        functions: { colour(red, green, blue, white, dim) },
    }
}

fn start(cx: &Setup<Blink>) -> Result {
    let blink = |cx: &Context<Blink>, _: &modreg::Event| {
        let count = cx.call("counter.bump", &[], &mut [])?.as_int().unwrap_or(0);
        cx.log(Level::Info, format_args!("blink {count}"));
        Ok(())
    };
    cx.every(Duration::from_millis(500), blink).map(drop)
}

fn colour(red: u8, green: u8, blue: u8, white: u8, dim: bool) -> u32 {
    u32::from_le_bytes([red, green, blue, white].map(|level| level >> u8::from(dim)))
}

fn on_request(cx: &Context<Blink>) {
    cx.log(Level::Info, "request");
}

/// A real firmware reads a timer here, and sleeps until the next deadline.
struct Clock(Cell<u64>);

impl Platform for Clock {
    fn now(&self) -> u64 {
        self.0.get()
    }
}

const PARTS: Parts = Parts::NONE.objects().events().overrides();

fn run() -> Result<(), Error> {
    let clock = Clock(Cell::new(0));
    let mut storage = Storage::<10, 32, 2048, 2, 2>::new();
    Registry::scope(&mut storage, &PARTS, |registry| tour(registry, &clock))
}

fn tour<'a>(registry: &mut Registry<'a>, clock: &'a Clock) -> Result<(), Error> {
    // With defmt, the registry logs these by itself.
    #[cfg(not(feature = "defmt"))]
    {
        use cortex_m_semihosting::hprintln;
        registry.set_log(&|_, module, message| hprintln!("{}: {}", module, message));
        registry.observe(&|module, state, _| hprintln!("{}: {}", module, state));
    }
    registry.set_platform(clock);
    modreg::configure!(registry, "counter.step", "5")?;
    modreg::configure!(registry, "allow_override", "trace")?;
    modreg::configure!(registry, "trace.function", "blink.colour")?;
    registry.add_builtins()?;
    registry.start_all()?;

    let (mut text, mut hex) = ([0; 32], [0; 64]);
    registry.request(|session| {
        let greeting = session.call("greet.hello", &["M3".into()], &mut text)?;
        let encoder = session.create("codec.hex", &[], Lifetime::Request)?;
        let encoded = session
            .call_method(encoder, "encode", &[greeting], &mut hex)?
            .as_str()
            .unwrap_or("");
        let sum = session
            .bind::<(&str,), i64>("crc.crc32")?
            .call(("123456789",))?;
        session.log(
            Level::Info,
            "main",
            &format_args!("{} {encoded} {sum}", greeting.as_str().unwrap_or("")),
        );
        Ok(())
    })?;
    registry
        .bind::<(i64, i64, i64, i64, bool), i64>("blink.colour")?
        .call((8, 0, 0, 0, true))?;
    let zeros = [0.into(); 5];
    for (name, args) in [
        ("counter.add", &zeros[..1]),
        ("blink.colour", &zeros),
        ("wrong\tname.f", &[]),
    ] {
        if let Err(error) = registry.call(name, args, &mut []) {
            registry.log(Level::Error, "main", &error);
        }
    }
    for _ in 0..2 {
        clock
            .0
            .set(clock.0.get() + registry.timeout().map_or(0, |time| time.as_micros() as u64));
        registry.dispatch()?;
    }
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    exit(
        run()
            .inspect_err(|error| cortex_m_semihosting::heprintln!("{}", error))
            .is_ok(),
    )
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m_semihosting::heprintln!("{}: {}", modreg::running_builtin().unwrap_or("main"), info);
    exit(false)
}
