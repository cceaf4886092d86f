//! `modreg-runner`: the process that one isolated add-on runs in. Only a host starts it.
//!
//! It keeps the add-on's code and state, runs the callbacks that the host sends, and passes each
//! service on to the host. Nothing here is trusted once the add-on is open, so unlike a host it
//! may use the C library's heap. A confined runner first forks, and its parent stays as its broker.
#![no_std]
#![no_main]
#![deny(clippy::undocumented_unsafe_blocks)]

extern crate alloc;

mod broker;
mod calls;
mod confinement;
mod crash;
mod executor;
mod filter;
mod heap;
mod inbox;
mod landlock;
mod listeners;
mod precedence;
mod privileges;
mod results;
mod services;
mod setup;
mod socket;
mod state;
mod symbols;
mod sys;
mod unwinder;

use core::ffi::{CStr, c_char, c_int};
use modreg_isolate::protocol::VERSION;
use modreg_linux::sys::streams;

modreg::runtime!(@with_unwinder);

/// The descriptors of the socket, the sealed copy and the ledger, and the host's process id.
fn parse(argument: &CStr) -> Option<[i32; 4]> {
    let list = argument.to_str().ok()?.strip_prefix(VERSION)?;
    let mut words = list.strip_prefix(',')?.split(',');
    let mut number = || modreg::parse_int(words.next()?)?.try_into().ok();
    Some([number()?, number()?, number()?, number()?])
}

#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, args: *const *const c_char) -> c_int {
    // SAFETY: these are the process's arguments.
    let Some([socket, copy, ledger, host]) = (count == 2)
        .then(|| parse(unsafe { CStr::from_ptr(*args.add(1)) }))
        .flatten()
    else {
        streams::complain(format_args!(
            "modreg-runner {VERSION}: only a host of that version starts this, for an [isolate:NAME] section\n"
        ));
        return 2;
    };
    precedence::yield_to_host();
    socket::adopt(socket);
    privileges::detach([socket, copy, ledger]);
    modreg_linux::sys::lend_to_core();
    let mut results = results::Results::new();
    let Some(callbacks) = setup::open([copy, ledger, host], results.size()) else {
        return 1;
    };
    sys::process::trim_stack();
    executor::run(callbacks, results)
}
