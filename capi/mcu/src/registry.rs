//! Changing a registry, and its loop.

use crate::host::{Host, Observer, Sink, text};
use crate::platform::{self, Now, Wake};
use core::ffi::{c_char, c_void};
use modreg::abi::RawEntry;
use modreg::{Entry, error};

/// Defines functions that take C strings and change the registry.
macro_rules! changes {
    ($($name:ident($($arg:ident),*) |$registry:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(host: &Host $(, $arg: *const c_char)*) -> i32 {
            host.change(&mut |$registry, _| {
                // SAFETY: the header's contract.
                $(let $arg = unsafe { text($arg) }?;)*
                $body
            })
        }
    )*};
}

changes! {
    modreg_add_builtins() |registry| registry.add_builtins();
    modreg_configure(key, value) |registry| registry.configure(key, value);
    modreg_configure_marked_(key, value) |registry| registry.assign(key, value);
    modreg_start() |registry| registry.start();
    modreg_start_all() |registry| registry.start_all();
    modreg_stop() |registry| registry.stop();
    modreg_try_stop() |registry| registry.try_stop();
    modreg_retry(name) |registry| registry.retry(name);
    modreg_set(key, value) |registry| registry.set(key, value);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_add(host: &Host, entry: *const RawEntry) -> i32 {
    // SAFETY: the header's contract.
    host.change(&mut |registry, _| registry.add(unsafe { Entry::from_raw(entry) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_set_log(host: &Host, sink: Option<Sink>, data: *mut c_void) -> i32 {
    host.borrowed.sink.set(sink, data);
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_observe(
    host: &Host,
    observer: Option<Observer>,
    data: *mut c_void,
) -> i32 {
    host.borrowed.observer.set(observer, data);
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_set_clock(
    host: &Host,
    now: Option<Now>,
    wake: Option<Wake>,
) -> i32 {
    host.change(&mut |registry, borrowed| {
        let now = now.ok_or_else(|| error!(Arguments, "modreg_set_clock needs a clock"))?;
        // SAFETY: the header's contract.
        if !unsafe { borrowed.clock.start(now, wake) } {
            return Err(error!(Busy, "modreg_set_clock serves one registry, once"));
        }
        registry.set_platform(&borrowed.clock);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_timeout(host: &Host) -> i32 {
    let Ok(registry) = host.registry() else {
        return 0;
    };
    let due = registry.timeout().map(|time| {
        let whole = i32::try_from(time.as_secs())
            .unwrap_or(i32::MAX)
            .saturating_mul(1000);
        whole.saturating_add(time.subsec_nanos().div_ceil(1_000_000) as i32)
    });
    match due {
        _ if platform::has_rung() => 0,
        Some(0) => 0,
        _ if host.borrowed.has_unsent.get() => 1,
        due => due.unwrap_or(-1),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_dispatch(host: &Host) -> i32 {
    let status = host.session(&mut |session| session.dispatch());
    match host.borrowed.link.get() {
        Some(link) if status == 0 => host.change(&mut |registry, borrowed| {
            borrowed.has_unsent.set(link.poll(registry));
            Ok(())
        }),
        _ => status,
    }
}
