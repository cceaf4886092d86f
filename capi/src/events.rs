//! Events, and asking whether modules are winding down. The library for Cortex-M compiles this file too.

use crate::foreign::text;
use crate::host::Host;
use core::ffi::{c_char, c_void};
use modreg::__private::{EventFunction, ForeignSubscriber};
use modreg::abi::RawValue;
use modreg::{Subscription, Value};

#[unsafe(no_mangle)]
pub extern "C" fn modreg_is_winding_down(host: &Host) -> bool {
    host.registry()
        .is_ok_and(|registry| registry.is_winding_down())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_emit(host: &Host, topic: *const c_char, value: RawValue) -> i32 {
    // SAFETY: the header's contract.
    host.session(&mut |session| unsafe { session.emit(text(topic)?, Value::from_raw(value)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_subscribe(
    host: &Host,
    pattern: *const c_char,
    hear: EventFunction,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the header's contract.
    host.session(&mut |session| unsafe {
        let made = session.subscribe_foreign(text(pattern)?, ForeignSubscriber::new(hear, data))?;
        if !id.is_null() {
            id.write(made.bits());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_unsubscribe(host: &Host, id: u64) -> i32 {
    host.session(&mut |session| {
        session.unsubscribe(Subscription::from_bits(id));
        Ok(())
    })
}
