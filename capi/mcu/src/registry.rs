//! Changing a registry, and its loop.

use crate::changes::changes;
use crate::foreign::Sink;
use crate::host::Host;
use crate::platform::{self, Now, Wake};
use core::ffi::c_void;
use modreg::error;

changes! {
    modreg_start() |registry, _| registry.start();
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_set_log(host: &Host, sink: Option<Sink>, data: *mut c_void) -> i32 {
    host.borrowed.sink.set(sink, data);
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
