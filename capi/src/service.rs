//! The board's socket, for a host in C. A program that calls none of this links none of it.

use crate::foreign::text;
use crate::host::{Host, Serving};
use core::cell::RefCell;
use core::ffi::c_char;
use modreg::{Error, error};
use modreg_linux::once;
use modreg_linux::sys::MAX_PATH;
use modreg_service::{Environment, Service};

fn take() -> Option<Serving> {
    let config =
        once!(RefCell<heapless::String<MAX_PATH>> = RefCell::new(heapless::String::new()))?;
    Some(Serving {
        service: Service::take()?,
        config,
        start: Service::start,
        close: Service::close,
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_serve(
    host: &Host,
    socket: *const c_char,
    config: *const c_char,
) -> i32 {
    host.change(&mut |registry, borrowed| {
        // SAFETY: the header's contract.
        let read = |given| unsafe { text(given) };
        let [socket, config] =
            [socket, config].map(|given| (!given.is_null()).then(|| read(given)).transpose());
        let serving = borrowed.serving.get().or_else(take).ok_or_else(|| {
            error!(
                Busy,
                "a process has one service, and another registry has it"
            )
        })?;
        borrowed.serving.set(Some(serving));
        serving.config.replace(
            config?
                .unwrap_or("")
                .try_into()
                .map_err(|_| error!(Invalid, "a path is over {MAX_PATH} bytes"))?,
        );
        serving.service.listen_under_manager(socket?, registry)
    })
}

fn not_serving() -> Error {
    error!(NotRunning, "call modreg_serve first")
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_service_fd(host: &Host) -> i32 {
    host.borrowed()
        .ok()
        .and_then(|borrowed| borrowed.serving.get())
        .map_or(-1, |serving| serving.service.fd())
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_service_dispatch(host: &Host) -> i32 {
    host.change(&mut |registry, borrowed| {
        let serving = borrowed.serving.get().ok_or_else(not_serving)?;
        let config = serving.config.borrow();
        let mut environment = Environment::default();
        (environment.config, environment.timekeeper) = (config.as_str(), borrowed.timekeeper.get());
        #[cfg(feature = "dlopen")]
        environment.loader.replace(&borrowed.loader);
        serving.service.dispatch(registry, &environment);
        Ok(())
    })
}
