//! What the registry adds to a firmware: `cargo xtask size` builds this with and without `registry`.
#![no_std]
#![no_main]

use core::hint::black_box;

fn add(a: i64, b: i64) -> i64 {
    a.wrapping_add(b)
}

#[cfg(feature = "registry")]
modreg::module! {
    Maths { name: "maths", version: "1.0.0", functions: { add(a, b) }, }
}
#[cfg(feature = "registry")]
modreg::builtin!(Maths);

#[cfg(feature = "registry")]
fn run() -> Option<i64> {
    const ARENA: usize = 256;
    let storage = modreg::storage!(modreg::Storage<10, 32, ARENA, 0, 0>);
    let mut registry = modreg::Registry::with_parts(storage, &modreg::Parts::NONE);
    registry.add_builtins().ok()?;
    registry.start().ok()?;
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
    use cortex_m_semihosting::debug;
    let status = if run() == Some(42) {
        debug::EXIT_SUCCESS
    } else {
        debug::EXIT_FAILURE
    };
    loop {
        debug::exit(status);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::asm::udf()
}
