//! The loop of `shell` and `serve`.

use crate::fork;
use crate::shell::{Input, Shell};
use core::time::Duration;
use modreg::{Error, Level, Registry, error};
use modreg_dynload::Reactor;
use modreg_dynload::sys::signals::{Caught, Signals};
use modreg_dynload::sys::{self, clock, float, streams};
use modreg_service::{Environment, Service};

/// `settle_time`, in seconds.
const DEFAULT_SETTLE_TIME: i64 = 60;
/// How long process 1 leaves a terminal alone that has signalled its end, as it may do for ever.
const TERMINAL_REST: Duration = Duration::from_secs(1);

pub(crate) struct Loop<'a> {
    pub(crate) environment: &'a Environment<'a>,
    pub(crate) reactor: &'a Reactor,
    pub(crate) signals: &'a Signals,
    pub(crate) shell: &'static Shell,
    pub(crate) service: Option<&'a Service>,
}

fn now() -> Duration {
    Duration::from_micros(clock::monotonic())
}

/// When the board will next have run well for long enough, if there is anywhere to say so.
fn next_settling(registry: &Registry<'_>) -> Option<Duration> {
    let seconds = registry
        .config()
        .get("settle_time")
        .and_then(modreg::parse_int)
        .unwrap_or(DEFAULT_SETTLE_TIME);
    registry
        .config()
        .get("state_dir")
        .map(|_| now() + Duration::from_secs(seconds as u64))
}

impl Loop<'_> {
    /// Serves the socket, or else standard input, until told to stop.
    #[inline(never)]
    pub(crate) fn run(&self, registry: &mut Registry<'static>) -> Result<(), Error> {
        let (mode, mut settling) = (float::Mode::current(), next_settling(registry));
        // While the input of process 1 is at its end: when to read it again.
        let mut resting = None;
        if self.service.is_none() {
            self.shell.prompt();
        }
        while self.environment.power.get().is_none() {
            fork::end_if_child();
            streams::flush_stdio();
            resting = resting.filter(|&until| now() < until);
            let own_timeouts = [settling, resting]
                .into_iter()
                .flatten()
                .map(|at| at.saturating_sub(now()));
            let timeout = own_timeouts.chain(registry.timeout()).min();
            let [_, is_signalled, has_input] =
                sys::wait(self.descriptors(resting.is_none())?, timeout);
            let caught = if is_signalled {
                self.signals.take()
            } else {
                Caught::default()
            };
            if caught.has(libc::SIGTERM) || caught.has(libc::SIGINT) {
                break;
            } else if caught.has(libc::SIGHUP) {
                match self.environment.reconfigure(registry) {
                    Ok(()) => {
                        registry.log(Level::Info, "modreg", &"the new configuration is running")
                    }
                    Err(error) => registry.log(Level::Error, "modreg", &error),
                }
            }
            if settling.is_none_or(|at| at <= now()) {
                #[cfg(feature = "dlopen")]
                self.environment
                    .loader
                    .filter(|_| settling.is_some())
                    .inspect(|loader| loader.settled(registry));
                settling = next_settling(registry);
            }
            let _ = registry.dispatch();
            mode.restore();
            match self.service {
                _ if !has_input => {}
                Some(service) => service.dispatch(registry, self.environment),
                None => match self.shell.dispatch(registry, self.environment) {
                    Input::Open => {}
                    // A device with no console runs on all the same.
                    Input::AtEnd if self.environment.is_init => {
                        resting = Some(if streams::input_is_terminal() {
                            now() + TERMINAL_REST
                        } else {
                            Duration::MAX
                        });
                    }
                    Input::AtEnd | Input::Ended => break,
                },
            }
        }
        Ok(())
    }

    /// Those of the reactor, the signals and the commands. Without them the board would be deaf.
    fn descriptors(&self, wants_input: bool) -> Result<[i32; 3], Error> {
        let input = match self.service {
            Some(service) => service.is_open().then(|| service.fd()),
            None if wants_input => streams::descriptor(libc::STDIN_FILENO).ok(),
            None => Some(-1),
        };
        match (self.reactor.is_open(), self.signals.fd(), input) {
            (true, Some(signals), Some(input)) => Ok([self.reactor.fd(), signals, input]),
            _ => Err(error!(
                System,
                "an add-on has closed descriptors that are the board's, so it cannot go on"
            )),
        }
    }
}
