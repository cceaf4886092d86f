//! Rust and C built-ins on 32-bit RISC-V, with or without atomic instructions.
//!
//! It ends by asking for its storage a second time, to show that this is refused.
#![no_std]
#![no_main]

mod virt;

use modreg::{Error, Parts, Registry, Storage};
use virt::{exit, print_line};

modreg::builtin!(counter::Counter);
modreg::builtin!(modreg_static_modules::Crc);

const PARTS: Parts = Parts::NONE.settings();

type Room = Storage<4, 16, 1024, 0, 0>;

fn storage() -> &'static mut Room {
    modreg::storage!(Room)
}

fn run() -> Result<(), Error> {
    let mut registry = Registry::with_parts(storage(), &PARTS);
    registry.observe(&|module, state, _| print_line(format_args!("{module}: {state}")));
    registry.configure("counter.step", "5")?;
    registry.add_builtins()?;
    registry.start()?;

    let sum = registry
        .bind::<(i64, i64), i64>("counter.add")?
        .call((2, 40))?;
    let count = registry.bind::<(), i64>("counter.bump")?.call(())?;
    let check = registry
        .bind::<(&str,), i64>("crc.crc32")?
        .call(("123456789",))?;
    print_line(format_args!("{sum} {count} {check:x}"));
    let mut text = [0; 32];
    let greeting = registry.call("greet.hello", &["RISC-V".into()], &mut text)?;
    print_line(format_args!("{}", greeting.as_str().unwrap_or("")));
    Ok(())
}

extern "C" fn main() -> ! {
    match run() {
        Ok(()) => _ = storage(),
        Err(error) => print_line(format_args!("{error}")),
    }
    exit(false)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    print_line(format_args!("panic: {}", info.message()));
    exit(info.message().as_str() == Some("this storage is already taken"))
}
