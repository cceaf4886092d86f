//! A tokio daemon that hosts modules and serves the board's socket.
//!
//! `example-tokio CONFIG SOCKET` runs until SIGTERM. The configuration must load the add-on `nap`.
//! The registry stays on the main thread, and the tasks on tokio's threads reach it through a `SendHandle`.

/// From `modreg bind nap.so > src/nap.rs`.
mod nap {
    include!("nap.rs");
}

use modreg::{ErrorKind, HandleQueue, Parts, Registry, SendHandle, Storage};
use modreg_dynload::{Loader, Reactor, read_config};
use modreg_service::{Environment, Service};
use std::os::fd::AsRawFd;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

static NAP: nap::Nap = nap::Nap::new();

/// Calls a deferred function again and again, and tells the socket's clients of each answer.
async fn beat(handle: SendHandle) {
    loop {
        // If the time runs out, the call is dropped, which cancels it.
        match timeout(Duration::from_secs(5), NAP.wait(100).send(&handle)).await {
            Ok(Ok(millis)) => _ = handle.emit("daemon.beat", millis).await,
            Ok(Err(error)) => {
                eprintln!("{error}");
                sleep(Duration::from_millis(100)).await;
            }
            Err(late) => eprintln!("nap.wait: {late}"),
        }
    }
}

async fn print_events(handle: SendHandle) -> std::result::Result<(), modreg::Error> {
    let mut events = handle.subscribe("*").await?;
    loop {
        match events.next().await {
            Ok((topic, value)) => println!("{topic} {value}"),
            Err(lost) if lost.kind() == ErrorKind::Full => eprintln!("{lost}"),
            Err(error) => return Err(error),
        }
    }
}

/// Waits until `fd` is readable. tokio tells only of new input, and a dispatch may leave some
/// behind. So each wait registers the descriptor again, which reports what is there already.
async fn readable(fd: i32) -> std::io::Result<()> {
    // SAFETY: the reactor, the queue and the service keep their descriptors for longer than the loop runs.
    let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?;
    fd.readable().await.map(drop)
}

async fn serve<'a>(
    registry: &mut Registry<'a>,
    (reactor, queue, service): (&Reactor, &'a HandleQueue, &Service),
    environment: &Environment<'_>,
) -> Result {
    let mut terminate = signal(SignalKind::terminate())?;
    loop {
        registry.dispatch()?;
        registry.tend()?;
        queue.dispatch(registry);
        service.dispatch(registry, environment);
        let pause = match service.is_behind(registry) {
            true => Duration::ZERO,
            false => registry.timeout().unwrap_or(Duration::MAX),
        };
        tokio::select! {
            ready = readable(reactor.fd()) => ready?,
            ready = readable(queue.as_raw_fd()) => ready?,
            ready = readable(service.fd()) => ready?,
            // The shortest sleep of tokio's is a millisecond.
            () = tokio::task::yield_now(), if pause.is_zero() => {}
            () = sleep(pause) => {}
            _ = terminate.recv() => return Ok(()),
        }
    }
}

fn main() -> Result {
    let [_, config, socket] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: example-tokio CONFIG SOCKET".into());
    };
    // SAFETY: the user names the configuration, and vouches for its add-ons.
    let loader: Loader = unsafe { Loader::full() };
    let reactor = Reactor::new()?;
    let service = Service::take().ok_or("the service is taken")?;
    let mut environment = Environment::default();
    environment.config = config;
    let (handle, queue) = SendHandle::new()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_log(&|level, module, message| eprintln!("{level}: {module}: {message}"));
        registry.set_source(&loader);
        registry.set_platform(&reactor);
        registry.read_config(|writer| read_config(writer, config))?;
        service.listen_under_manager(Some(socket), registry)?;
        service.start(registry)?;
        NAP.bind(registry)?;
        runtime.spawn(print_events(handle.clone()));
        runtime.spawn(beat(handle));
        let served = runtime.block_on(serve(registry, (&reactor, &queue, service), &environment));
        runtime.shutdown_background();
        service.close(registry);
        served
    })
}
