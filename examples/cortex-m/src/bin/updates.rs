//! A firmware that takes add-ons over its UART, on qemu's `mps2-an385` and `mps2-an386`.
//!
//! It answers each of these lines with one:
//!
//! | Line | Does |
//! | --- | --- |
//! | `put NAME SIZE [SIZE]` | keeps the bytes that follow as that add-on's file, and then as its signature |
//! | `load NAME`, `reload NAME`, `unload NAME` | that |
//! | `call FUNCTION ARGUMENT...` | calls it, with integers and words |
//! | `free` | gives the bytes of RAM that no add-on has |
//! | `exit` | ends qemu |
//!
//! If `ADDON_KEY` holds a signify public key when it is built, it takes only what that has signed.
#![no_std]
#![no_main]

use core::cell::RefCell;
use core::fmt::Write;
use example_cortex_m::{DEVICE, Uart, exit};
use heapless::{String, Vec};
use modreg::{Error, Parts, Registry, Value, error};
use modreg_elf::ram::{Device, File, Files, Loader};

const PARTS: Parts = Parts::NONE.settings();
const TRUSTING: Device = match option_env!("ADDON_KEY") {
    Some(_) => DEVICE.trusting(option_env!("ADDON_KEY").as_slice()),
    None => DEVICE,
};

#[derive(Default)]
struct Kept {
    name: String<31>,
    /// The file, and then its signature.
    bytes: Vec<u8, 7168>,
    file_size: usize,
}

/// It stands in for a real device's flash.
#[derive(Default)]
struct Shelf(RefCell<[Kept; 4]>);

impl Files for Shelf {
    fn show(&self, name: &str, attempt: u8, visit: &mut dyn FnMut(File<'_>)) {
        if let Some(kept) = self
            .0
            .borrow()
            .iter()
            .find(|kept| kept.name == name && attempt == 0)
        {
            let (bytes, signature) = kept.bytes.split_at(kept.file_size);
            visit(File { bytes, signature });
        }
    }
}

impl Shelf {
    fn put(&self, name: &str, sizes: &[&str]) -> Result<(), Error> {
        let size = |at: usize| {
            sizes
                .get(at)
                .map_or(Ok(0), |text| text.parse::<u16>().map(usize::from))
        };
        let (Ok(file_size), Ok(signature_size)) = (size(0), size(1)) else {
            return Err(error!(Arguments, "a size is a number up to 65535"));
        };
        let mut bytes = core::iter::repeat_with(Uart::read).take(file_size + signature_size);
        let mut all = self.0.borrow_mut();
        let place = all
            .iter_mut()
            .find(|kept| kept.name == name || kept.name.is_empty());
        match (place, name.try_into()) {
            (Some(kept), Ok(name)) if file_size + signature_size <= kept.bytes.capacity() => {
                (kept.name, kept.file_size) = (name, file_size);
                kept.bytes.clear();
                kept.bytes.extend(bytes);
                Ok(())
            }
            _ => {
                // They must not be read as commands.
                bytes.by_ref().for_each(drop);
                Err(error!(Full, "{name}: no room for it"))
            }
        }
    }
}

fn call(registry: &Registry<'_>, name: &str, words: &[&str]) -> Result<(), Error> {
    let args: Vec<Value<'_>, 8> = words
        .iter()
        .map(|&word| word.parse::<i64>().map_or(word.into(), Value::from))
        .collect();
    let mut buffer = [0; 128];
    let result = registry.call(name, &args, &mut buffer)?;
    let _ = match (result.as_int(), result.as_str()) {
        (Some(number), _) => writeln!(Uart, "{number}"),
        (_, text) => writeln!(Uart, "{}", text.unwrap_or("ok")),
    };
    Ok(())
}

fn obey(
    registry: &mut Registry<'_>,
    (shelf, loader): (&Shelf, &Loader<'_, 5>),
    line: &str,
) -> Result<(), Error> {
    let mut words: Vec<&str, 8> = Vec::new();
    for word in line.split_ascii_whitespace() {
        words
            .push(word)
            .map_err(|_| error!(Arguments, "too many words"))?;
    }
    match words[..] {
        ["put", name, ref sizes @ ..] => shelf.put(name, sizes)?,
        ["load", name] => registry.load(name)?,
        ["reload", name] => registry.reload(name)?,
        ["unload", name] => registry.unload(name)?,
        ["call", name, ref args @ ..] => return call(registry, name, args),
        ["free"] => return Ok(_ = writeln!(Uart, "{}", loader.free())),
        ["exit"] => exit(true),
        _ => {
            return Err(error!(
                Arguments,
                "expected put, load, reload, unload, call, free or exit"
            ));
        }
    }
    let _ = writeln!(Uart, "ok");
    Ok(())
}

#[cortex_m_rt::entry]
fn main() -> ! {
    static mut RAM: [u8; 10_240] = [0; _];
    Uart::start();
    let shelf = Shelf::default();
    // SAFETY: any Cortex-M may execute its SRAM. Without a key, the UART and its user are trusted.
    let loader = unsafe { Loader::new(RAM, TRUSTING, &shelf) };
    let storage = modreg::storage!(
        modreg::Storage![modules: 4, functions: 16, arena: 4096, objects: 0, listeners: 0]
    );
    let mut registry = Registry::with_parts(storage, &PARTS);
    registry.set_source(&loader);
    loop {
        let (mut line, mut fits) = (Vec::<u8, 96>::new(), true);
        for byte in core::iter::repeat_with(Uart::read).take_while(|&byte| byte != b'\n') {
            fits &= line.push(byte).is_ok();
        }
        let line = core::str::from_utf8(&line).ok().filter(|_| fits);
        let line = line.ok_or_else(|| error!(Arguments, "a line is up to 96 bytes of UTF-8"));
        if let Err(error) = line.and_then(|line| obey(&mut registry, (&shelf, &loader), line)) {
            let _ = writeln!(Uart, "error: {error}");
        }
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let _ = writeln!(Uart, "{info}");
    exit(false)
}
