//! The clock of a test.

use crate::clock::Clock;
use crate::host::Host;
use core::time::Duration;
use modreg::{Error, Platform, error};

/// How often the modules may be due at one instant.
const MAX_ROUNDS: u32 = 100_000;

fn clock(host: &Host) -> Result<&'static Clock, Error> {
    let clock = host.borrowed()?.reactor.as_ref();
    clock.ok_or_else(|| error!(System, "this registry has no descriptor for its events"))
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_stop_clock(host: &Host) -> i32 {
    host.status(clock(host).and_then(|clock| {
        if !clock.stop() {
            return Err(error!(
                Busy,
                "the clock is in use: call modreg_stop_clock right after modreg_create"
            ));
        }
        Ok(())
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_now(host: &Host) -> u64 {
    clock(host).map_or(0, Clock::now)
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_advance(host: &Host, micros: u64) -> i32 {
    host.session(&mut |session| {
        let clock = clock(host)?;
        if !clock.is_stopped() {
            return Err(error!(
                Unsupported,
                "the clock is the real one: call modreg_stop_clock first"
            ));
        }
        let mut left = Duration::from_micros(micros);
        let mut rounds = 0;
        session.dispatch()?;
        while let Some(step) = session.timeout().filter(|&step| step <= left) {
            left -= step;
            rounds = if step.is_zero() { rounds + 1 } else { 0 };
            if rounds == MAX_ROUNDS {
                return Err(error!(
                    TooDeep,
                    "a task or timer keeps running without any time passing"
                ));
            }
            clock.advance(step);
            session.dispatch()?;
        }
        clock.advance(left);
        session.dispatch()
    })
}
