//! The loop of `shell` and `serve`.

use crate::fork;
use crate::init::Parent;
use crate::links::Links;
use crate::shell::{Input, Shell};
use core::cell::Cell;
use core::time::Duration;
use modreg::{Error, ErrorKind, Level, Registry, error};
use modreg_linux::keys::{SETTLE_TIME, STATE_DIR};
use modreg_linux::sys::signals::{Caught, Signals};
use modreg_linux::sys::{self, clock, float, streams};
use modreg_linux::{Reactor, deadline};
use modreg_service::{Environment, Service, manager};

/// How long process 1 leaves a terminal alone that has signalled its end, as it may do for ever.
const TERMINAL_REST: Duration = Duration::from_secs(1);
/// How often a busy service makes sure that no add-on has closed the descriptors that it waits on.
const CHECK_PERIOD: Duration = Duration::from_millis(20);

pub(crate) struct Loop<'a> {
    pub(crate) environment: &'a Environment<'a>,
    pub(crate) reactor: &'a Reactor,
    pub(crate) links: &'a Links,
    pub(crate) signals: &'a Signals,
    pub(crate) shell: &'static Shell,
    pub(crate) service: Option<&'a Service>,
    pub(crate) parent: Option<&'a Parent>,
    /// When the descriptors are next to be checked.
    pub(crate) check_at: Cell<Duration>,
}

/// What has ended a sleep.
struct Woken {
    caught: Caught,
    /// The registry has something to dispatch.
    is_due: bool,
    /// There are commands to read.
    has_input: bool,
}

fn now() -> Duration {
    Duration::from_micros(clock::monotonic())
}

/// When the board will next have run well for long enough, if there is anywhere to say so.
fn next_settling(registry: &Registry<'_>) -> Option<Duration> {
    registry.config().value(&STATE_DIR)?;
    let seconds = registry.config().value(&SETTLE_TIME);
    Some(now() + Duration::from_secs(seconds.into()))
}

impl Loop<'_> {
    /// Serves the socket, or else standard input, until told to stop, and then stops the modules.
    #[inline(never)]
    pub(crate) fn run(&self, registry: &mut Registry<'static>) -> Result<(), Error> {
        let served = self.serve(registry);
        self.shell.console.borrow().close();
        served?;
        deadline::acknowledge_stop();
        manager::stopping();
        self.wind_down(registry)
    }

    fn serve(&self, registry: &mut Registry<'static>) -> Result<(), Error> {
        let mode = float::Mode::current();
        let mut settling = next_settling(registry);
        // While the input of process 1 is at its end: when to read it again.
        let mut resting = None;
        let mut must_reconfigure = false;
        match self.service {
            Some(service) => {
                let [reactor, signals, _] = self.descriptors(false)?;
                service.wait_also_for([reactor, signals])?;
            }
            None => self.shell.console.borrow().prompt(),
        }
        let mut revision = registry.revision();
        while self.environment.power.get().is_none() {
            resting = resting.filter(|&until| now() < until);
            let is_reading = resting.is_none() && !self.shell.is_waiting();
            let can_reconfigure = must_reconfigure && !registry.is_winding_down();
            let has_work = can_reconfigure || self.shell.can_go_on(registry);
            let until = |at: Duration| at.saturating_sub(now());
            let timeouts = [
                settling.map(until),
                resting.map(until),
                (self.environment.timekeeper).and_then(|it| it.report(registry, false)),
                self.service
                    .map_or_else(|| self.shell.timeout(registry), |_| None),
                #[cfg(feature = "dlopen")]
                modreg_isolate::retry_timeout(),
                has_work.then_some(Duration::ZERO),
            ];
            if is_reading {
                self.shell.console.borrow_mut().show();
            }
            let Woken {
                caught,
                is_due,
                has_input,
            } = self.wait(registry, &timeouts, is_reading)?;
            let is_interrupted = caught.has(libc::SIGINT) && !self.abandon_line();
            if is_interrupted {
                self.shell.cancel(registry);
            }
            if caught.has(libc::SIGTERM) || is_interrupted {
                break;
            } else if caught.has(libc::SIGHUP) || can_reconfigure {
                must_reconfigure = !self.reconfigure(registry);
            }
            let has_changed = core::mem::replace(&mut revision, registry.revision()) != revision;
            if settling.map_or(has_changed, |at| at <= now()) {
                #[cfg(feature = "dlopen")]
                self.environment
                    .loader
                    .filter(|_| settling.is_some())
                    .inspect(|loader| loader.settled(registry));
                settling = next_settling(registry);
            }
            if is_due {
                let _ = registry.dispatch();
            }
            self.links.tend(registry);
            let _ = registry.tend();
            if self.service.is_none() {
                self.shell.tend(registry);
            }
            #[cfg(feature = "dlopen")]
            modreg_isolate::retry_failed(registry);
            mode.restore();
            match self.take_commands(registry, has_input) {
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
            }
        }
        Ok(())
    }

    /// Spends a Ctrl-C on the line that is being typed, if there is one.
    fn abandon_line(&self) -> bool {
        let has_line = self.shell.console.borrow_mut().abandon_line();
        if has_line {
            self.signals.catch_once(libc::SIGINT);
        }
        has_line
    }

    /// Lets the modules finish their work, while clients are still answered.
    fn wind_down(&self, registry: &mut Registry<'static>) -> Result<(), Error> {
        let mut stopped = registry.try_stop();
        if registry.must_try_again(&stopped) {
            self.parent
                .inspect(|parent| parent.ask_for_time(registry.config()));
        }
        while registry.is_winding_down() && !deadline::is_stop_forced() {
            let has_input = self.wait(registry, &[], false)?.has_input;
            let _ = registry.dispatch();
            if let Some(service) = self
                .service
                .filter(|_| has_input && registry.is_winding_down())
            {
                service.dispatch(registry, self.environment);
            }
        }
        // What a client has loaded meanwhile gets no time of its own.
        while stopped
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Waiting)
        {
            registry.stop_waiting()?;
            stopped = registry.try_stop();
        }
        stopped
    }

    /// Sleeps until anything is to be done, or for the shortest of `timeouts`.
    fn wait(
        &self,
        registry: &Registry<'_>,
        timeouts: &[Option<Duration>],
        is_reading: bool,
    ) -> Result<Woken, Error> {
        fork::end_if_child();
        streams::flush_stdio();
        let own = timeouts.iter().flatten().copied();
        let timeout = own.chain(registry.timeout()).min();
        let [is_ready, is_signalled, has_input] = match self.service {
            None => sys::wait(self.descriptors(is_reading)?, timeout),
            // The check takes five system calls, so a busy board puts it off. It then sleeps only briefly.
            Some(service) if now() < self.check_at.get() => service.wait(Some(
                timeout.map_or(CHECK_PERIOD, |time| time.min(CHECK_PERIOD)),
            )),
            Some(service) => {
                self.descriptors(is_reading)?;
                self.check_at.set(now() + CHECK_PERIOD);
                service.wait(timeout)
            }
        };
        Ok(Woken {
            caught: if is_signalled {
                self.signals.take()
            } else {
                Caught::default()
            },
            is_due: is_ready || registry.timeout() == Some(Duration::ZERO),
            has_input,
        })
    }

    /// Gives whether that is done with, for better or worse.
    fn reconfigure(&self, registry: &mut Registry<'static>) -> bool {
        match self.environment.try_reconfigure(registry) {
            result if registry.must_try_again(&result) => return false,
            Ok(()) => registry.log(Level::Info, "modreg", &"the new configuration is running"),
            Err(error) => registry.log(Level::Error, "modreg", &error),
        }
        true
    }

    fn take_commands(&self, registry: &mut Registry<'static>, has_input: bool) -> Input {
        match (self.service, has_input) {
            (Some(service), _) if has_input || service.is_behind(registry) => {
                service.dispatch(registry, self.environment)
            }
            (None, true) => self.shell.console.borrow_mut().read(),
            _ => {}
        }
        match self.service.is_none() && (has_input || self.shell.can_go_on(registry)) {
            true => self.shell.dispatch(registry, self.environment),
            false => Input::Open,
        }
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
