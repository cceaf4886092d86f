//! The smallest host: no `std`, no heap. `minimal-host PATH/counter.so` prints 42.
#![no_std]
#![no_main]

use core::ffi::{CStr, c_char, c_int, c_longlong};
use modreg::{Error, Parts, Registry, Storage};
use modreg_dynload::Loader;

modreg::runtime!();

/// `counter` has a setting. Objects, events and the rest stay out of the program.
const PARTS: Parts = Parts::NONE.settings();

fn add(path: &str) -> Result<i64, Error> {
    // SAFETY: the user names the add-on, and vouches for it.
    let loader = unsafe { Loader::<4>::new() };
    let mut storage = Storage::<4, 32, 4096, 0, 0>::new();
    Registry::scope(&mut storage, &PARTS, |registry| {
        registry.set_source(&loader);
        registry.load(path)?;
        registry
            .bind::<(i64, i64), i64>("counter.add")?
            .call((2, 40))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, args: *const *const c_char) -> c_int {
    // SAFETY: there are `count` arguments, and each format matches what follows it.
    unsafe {
        let path = if count == 2 {
            CStr::from_ptr(*args.add(1)).to_str().unwrap_or("")
        } else {
            "./counter.so"
        };
        match add(path) {
            Ok(sum) => (libc::printf(c"%lld\n".as_ptr(), sum as c_longlong) < 0).into(),
            Err(error) => {
                libc::write(2, error.message().as_ptr().cast(), error.message().len());
                libc::write(2, c"\n".as_ptr().cast(), 1);
                1
            }
        }
    }
}
