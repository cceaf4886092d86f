//! Tries both loaders on add-ons in flash, which `tests/tests/workstation/cortex_m.rs` puts there.
#![no_std]
#![no_main]

use core::cell::Cell;
use core::fmt::Write;
use example_cortex_m::{DEVICE, Uart, exit};
use modreg::{Error, Parts, Registry};
use modreg_elf::ram::{File, Files, Loader, Once};

/// From here on, each item is its size in four bytes and then its bytes.
const ITEMS: usize = 0x3_0000;
const RAM_SIZE: usize = 8192;
const UNTOUCHED: u8 = 0xa5;
const PARTS: Parts = Parts::NONE.settings().events();

type Room = modreg::Storage![modules: 4, functions: 16, arena: 4096, objects: 0, listeners: 4];

fn items() -> impl Iterator<Item = &'static [u8]> {
    let mut next = core::ptr::with_exposed_provenance::<u8>(ITEMS);
    // SAFETY: the firmware ends below that address, and flash never changes.
    core::iter::repeat_with(move || unsafe {
        let size = next.cast::<usize>().read_unaligned();
        let item = core::slice::from_raw_parts(next.add(4), size);
        next = item.as_ptr_range().end;
        item
    })
}

macro_rules! say {
    ($($text:tt)*) => { _ = writeln!(Uart, $($text)*) };
}

fn greet_and_add(registry: &Registry<'_>) -> Result<(), Error> {
    let mut text = [0; 32];
    let greeting = registry.call("greet.hello", &["RAM".into()], &mut text)?;
    let sum = registry
        .bind::<(i64, i64), i64>("counter.add")?
        .call((2, 40))?;
    say!("{} {sum}", greeting.as_str().unwrap_or(""));
    Ok(())
}

fn load_once(ram: &'static mut [u8], files: [File<'_>; 2]) -> Result<(), Error> {
    ram.fill(UNTOUCHED);
    let view = ram.as_ptr_range();
    // SAFETY: the files are the test's own.
    let mut once = unsafe { Once::new(ram, DEVICE) };
    for file in files {
        let cuts = (0..file.bytes.len()).map(|length| File {
            bytes: &file.bytes[..length],
            ..file
        });
        say!(
            "{} cuts were taken",
            cuts.filter(|&cut| once.load(cut).is_ok()).count()
        );
    }
    // SAFETY: it is inside the RAM, which nothing writes meanwhile.
    let is_untouched =
        (0..RAM_SIZE).all(|at| unsafe { view.start.add(at).read_volatile() } == UNTOUCHED);
    say!("untouched: {is_untouched}, free: {}", once.free());
    let mut storage = Room::new();
    Registry::scope(&mut storage, &PARTS, |registry| {
        for file in files {
            registry.add(once.load(file)?)?;
        }
        registry.start()?;
        greet_and_add(registry)
    })?;
    while once
        .load(files[0])
        .inspect_err(|error| say!("{:?}", error.kind()))
        .is_ok()
    {}
    Ok(())
}

fn arena_used(registry: &Registry<'_>) -> Option<usize> {
    registry
        .usage()
        .into_iter()
        .find(|usage| usage.table == "arena")
        .map(|arena| arena.used)
}

struct Clock(Cell<u64>);

impl modreg::Platform for Clock {
    fn now(&self) -> u64 {
        self.0.get()
    }
}

fn reload(ram: &'static mut [u8], files: &dyn Files) -> Result<(), Error> {
    // SAFETY: the files are the test's own.
    let loader: Loader<'_> = unsafe { Loader::new(ram, DEVICE, files) };
    let (mut storage, clock) = (Room::new(), Clock(Cell::new(0)));
    let log = |_, module: &str, message: &dyn core::fmt::Display| say!("{module}: {message}");
    Registry::scope(&mut storage, &PARTS, |registry| {
        registry.set_source(&loader);
        registry.set_platform(&clock);
        registry.set_log(&log);
        for name in ["counter", "greet", "counter"] {
            registry.load(name)?;
        }
        let before = (loader.free(), arena_used(registry));
        for _ in 0..1000 {
            registry.reload("counter")?;
            registry.reload("greet")?;
        }
        say!(
            "as free as before: {}",
            before == (loader.free(), arena_used(registry))
        );
        greet_and_add(registry)?;
        // Its timer would fire in freed RAM, if it outlived the add-on.
        for change in [Registry::load, Registry::unload] {
            change(registry, "ticker")?;
            clock.0.update(|now| now + 1000);
            registry.dispatch()?;
        }
        Ok::<_, Error>(())
    })?;
    say!("free at the end: {}", loader.free());
    Ok(())
}

fn flip_bits(key: &'static [&'static str], file: File<'_>) -> Result<(), Error> {
    let (device, mut copy) = (DEVICE.trusting(key), [0; 4096]);
    let copy = &mut copy[..file.bytes.len()];
    device.check(file)?;
    for at in [0, copy.len() / 2, copy.len() - 1] {
        copy.copy_from_slice(file.bytes);
        copy[at] ^= 1;
        say!(
            "{:?}",
            device
                .check(File {
                    bytes: copy,
                    ..file
                })
                .err()
        );
    }
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut RAM: [[u8; RAM_SIZE]; 2] = [[0; _]; _];
    static mut KEYS: [&str; 1] = [""];
    Uart::start();
    let (mut items, [first_ram, second_ram]) = (items(), RAM);
    let mut next = || items.next().unwrap_or_default();
    KEYS[0] = core::str::from_utf8(next()).unwrap_or_default();
    let [counter, greet, ticker] = [(); 3].map(|()| File {
        bytes: next(),
        signature: next(),
    });
    let damaged = File {
        bytes: &greet.bytes[..100],
        ..greet
    };
    let files = [
        ("counter", counter),
        ("greet", greet),
        ("ticker", damaged),
        ("ticker", ticker),
    ];
    let outcome = load_once(first_ram, [counter, greet])
        .and_then(|()| reload(second_ram, &files))
        .and_then(|()| flip_bits(KEYS, greet));
    exit(outcome.inspect_err(|error| say!("{error}")).is_ok())
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    say!("{info}");
    exit(false)
}
