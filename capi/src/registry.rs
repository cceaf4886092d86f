//! Changing a registry.

use crate::changes::changes;
use crate::foreign::{Sink, text};
use crate::host::Host;
use core::ffi::{c_char, c_void};
use modreg::error;
use modreg_dynload::{Timekeeper, read_config};

changes! {
    modreg_read_config(path) |registry, _| registry.read_config(|config| read_config(config, path));
    modreg_reconfigure(path) |registry, _| registry.reconfigure(|config| read_config(config, path));
    modreg_start() |registry, borrowed| match borrowed.serving.get() { Some(serving) => (serving.start)(serving.service, registry), None => registry.start() };
    modreg_load(request) |registry, _| registry.load(request);
    modreg_unload(name) |registry, _| registry.unload(name);
    modreg_reload(name) |registry, _| registry.reload(name);
    modreg_try_unload(name) |registry, _| registry.try_unload(name);
    modreg_try_reload(name) |registry, _| registry.try_reload(name);
    modreg_try_reconfigure(path) |registry, _| registry.try_reconfigure(|config| read_config(config, path));
    modreg_watch_calls() |registry, borrowed| Timekeeper::take().inspect(|&timekeeper| borrowed.timekeeper.set(Some(timekeeper))).map(|timekeeper| registry.set_monitor(timekeeper));
}

#[cfg(feature = "dlopen")]
changes! {
    modreg_watch_crashes() |registry, borrowed| borrowed.loader.watch_crashes(registry);
    modreg_guard_starts(role) |_, borrowed| Ok(()).inspect(|()| borrowed.loader.guard_starts(role));
    modreg_settled() |registry, borrowed| Ok(()).inspect(|()| borrowed.loader.settled(registry));
    modreg_stopped() |_, borrowed| Ok(()).inspect(|()| borrowed.loader.stopped());
    modreg_forgive(name) |registry, _| modreg_dynload::forgive(registry.config(), name).map(drop);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_set_log(host: &Host, sink: Option<Sink>, data: *mut c_void) -> i32 {
    host.change(&mut |_, borrowed| {
        borrowed.sink.set(sink, data);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_fd(host: &Host) -> i32 {
    host.borrowed()
        .ok()
        .and_then(|borrowed| borrowed.reactor.as_ref())
        .map_or(-1, |reactor| reactor.fd())
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_timeout(host: &Host) -> i32 {
    let mut timeout = None;
    host.session(&mut |session| {
        timeout = session.timeout();
        Ok(())
    });
    #[cfg(feature = "dlopen")]
    let timeout = timeout
        .into_iter()
        .chain(modreg_isolate::retry_timeout())
        .min();
    timeout.map_or(-1, |time| {
        time.as_micros()
            .div_ceil(1000)
            .try_into()
            .unwrap_or(i32::MAX)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_dispatch(host: &Host) -> i32 {
    let status = host.session(&mut |session| session.dispatch());
    // With workers about, or inside a callback, that is left to a later call.
    let registry = host
        .main()
        .ok()
        .and_then(|(registry, borrowed)| Some((registry.try_borrow_mut().ok()?, borrowed)))
        .filter(|_| status == 0);
    registry.map_or(status, |(mut registry, borrowed)| {
        if let Some(links) = borrowed.links.get() {
            links.tend(&mut registry);
        }
        #[cfg(feature = "dlopen")]
        modreg_isolate::retry_failed(&mut registry);
        host.status(registry.tend())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_ask_health(host: &Host, name: *const c_char, timeout: u64) -> i32 {
    let timeout = core::time::Duration::from_micros(timeout);
    // SAFETY: the header's contract.
    host.session(&mut |session| session.ask_health(unsafe { text(name) }?, timeout))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_health(host: &Host, name: *const c_char) -> i32 {
    host.look(&mut |registry| {
        // SAFETY: the header's contract.
        let name = unsafe { text(name) }?;
        let health = registry.module(name)?.health();
        match health.verdict {
            _ if health.is_pending => Err(error!(Waiting, "{name}: health has yet to answer")),
            Some(verdict) => verdict,
            None => Err(error!(
                Stale,
                "{name} has not been asked since its start: call modreg_ask_health"
            )),
        }
    })
}
