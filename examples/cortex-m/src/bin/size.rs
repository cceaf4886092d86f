//! What the registry adds to a firmware: `cargo xtask size` builds this with and without each feature.
#![no_std]
#![no_main]

use core::hint::black_box;
#[cfg(feature = "defmt")]
use defmt_semihosting as _;

fn add(a: i64, b: i64) -> i64 {
    a.wrapping_add(b)
}

#[cfg(feature = "registry")]
modreg::module! {
    Maths { name: "maths", version: "1.0.0", functions: { add(a, b) }, }
}
#[cfg(feature = "registry")]
modreg::builtin!(Maths);

#[cfg(any(feature = "once", feature = "reloads"))]
const DEVICE: modreg_elf::ram::Device = match cfg!(feature = "signed") {
    true => example_cortex_m::DEVICE.trusting(&[""]),
    false => example_cortex_m::DEVICE,
};
#[cfg(any(feature = "once", feature = "reloads"))]
const NO_FILE: modreg_elf::ram::File<'static> = modreg_elf::ram::File {
    bytes: &[],
    signature: &[],
};

#[cfg(feature = "registry")]
const PARTS: modreg::Parts = {
    let none = modreg::Parts::NONE;
    match () {
        () if cfg!(feature = "settings") => none.settings(),
        () if cfg!(feature = "doubles") => none.doubles(),
        () if cfg!(feature = "objects") => none.objects(),
        () if cfg!(feature = "events") => none.events(),
        () if cfg!(feature = "tasks") => none.tasks(),
        () if cfg!(feature = "deferred") => none.deferred(),
        () if cfg!(feature = "overrides") => none.overrides(),
        () if cfg!(feature = "hints") => none.hints(),
        () => none,
    }
};

#[cfg(feature = "registry")]
fn run() -> Option<i64> {
    const ARENA: usize = 256;
    #[cfg(feature = "reloads")]
    let files = black_box([("a", NO_FILE)]);
    #[cfg(feature = "reloads")]
    // SAFETY: it is only measured, and is given no add-on.
    let loader: modreg_elf::ram::Loader<'_> =
        unsafe { modreg_elf::ram::Loader::new(black_box(&mut []), DEVICE, &files) };
    let storage = modreg::storage!(modreg::Storage<10, 32, ARENA, 0, 0>);
    let mut registry = modreg::Registry::with_parts(storage, &PARTS);
    registry.add_builtins().ok()?;
    #[cfg(feature = "once")]
    {
        // SAFETY: it is only measured, and is given no add-on.
        let mut once = unsafe { modreg_elf::ram::Once::new(black_box(&mut []), DEVICE) };
        // The messages count too.
        registry
            .add(black_box(once.load(black_box(NO_FILE))).ok()?)
            .ok()?;
    }
    registry.start().ok()?;
    #[cfg(feature = "reloads")]
    {
        registry.set_source(&loader);
        registry.load(black_box("a")).ok()?;
        registry.reload(black_box("a")).ok()?;
        registry.unload(black_box("a")).ok()?;
    }
    registry.begin_request().ok()?;
    let sum = registry
        .call(black_box("maths.add"), &[2.into(), 40.into()], &mut [])
        .ok()?
        .as_int();
    registry.end_request().ok()?;
    sum
}

#[cfg(not(feature = "registry"))]
fn run() -> Option<i64> {
    Some(black_box(add as fn(i64, i64) -> i64)(2, 40))
}

#[cortex_m_rt::entry]
fn main() -> ! {
    example_cortex_m::exit(run() == Some(42))
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::asm::udf()
}
