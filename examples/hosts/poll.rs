//! A host that uses `std` and keeps its own `poll` loop, with the board's service mounted in it.
//!
//! `poll-host CONFIG SOCKET` prints every event, until its standard input ends.

use modreg::{Parts, Registry, Storage, Value};
use modreg_dynload::{Loader, Reactor, Timekeeper, read_config};
use modreg_service::{Environment, Service};
use std::io::Read;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, config, socket] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: poll-host CONFIG SOCKET".into());
    };
    // SAFETY: the user names the configuration, and vouches for its add-ons.
    let loader: Loader = unsafe { Loader::full() };
    let (reactor, timekeeper) = (Reactor::new()?, Timekeeper::take()?);
    let mut environment = Environment::default();
    (environment.config, environment.timekeeper) = (config, Some(timekeeper));
    let print = |topic: &str, value: Value<'_>| println!("{topic} {value}");
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_log(&|level, module, message| eprintln!("{level}: {module}: {message}"));
        registry.set_source(&loader);
        registry.set_platform(&reactor);
        registry.set_monitor(timekeeper);
        registry.subscribe("*", &print)?;
        registry.read_config(|writer| read_config(writer, config))?;
        serve(registry, &reactor, &environment, socket)
    })
}

fn serve(
    registry: &mut Registry<'_>,
    reactor: &Reactor,
    environment: &Environment<'_>,
    socket: &str,
) -> Result<(), Box<dyn std::error::Error>> {
    let service = Service::take().ok_or("the service is taken")?;
    service.listen_under_manager(Some(socket), registry)?;
    service.start(registry)?;
    loop {
        let mut fds = [0, reactor.fd(), service.fd()].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        // Rounded up, or the loop would spin through the last millisecond.
        let timeout = registry.timeout().map_or(-1, |time| {
            time.as_micros().div_ceil(1000).min(60_000) as i32
        });
        // SAFETY: the count is the array's.
        unsafe { libc::poll(fds.as_mut_ptr(), 3, timeout) };
        if fds[0].revents != 0 && std::io::stdin().read(&mut [0; 8192])? == 0 {
            service.close(registry);
            return Ok(());
        }
        registry.dispatch()?;
        service.dispatch(registry, environment);
    }
}
