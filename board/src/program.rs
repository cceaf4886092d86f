//! `main`: from the command line to a running registry, and the loop of `shell` and `serve`.

use crate::commands::Environment;
use crate::options::{Mode, Options, USAGE};
use crate::shell::Shell;
use crate::{Service, client, init, os};
use core::ffi::{c_char, c_int};
use core::fmt::Display;
use core::mem::MaybeUninit;
use modreg::text::OneLine;
use modreg::{Error, Level, Registry, error};
use modreg_dynload::{Reactor, sys};

pub(crate) fn complain(message: &dyn Display) {
    os::flush_stdio();
    let _ = sys::print(2, format_args!("board: {}\n", OneLine(message)));
}

fn log(level: Level, module: &str, message: &dyn Display) {
    match (module, level) {
        ("modreg", Level::Error) => complain(message),
        ("modreg", _) => complain(&format_args!("{level}: {message}")),
        _ => complain(&format_args!("{level}: {module}: {message}")),
    }
}

fn log_quietly(level: Level, module: &str, message: &dyn Display) {
    if level < Level::Debug {
        log(level, module, message);
    }
}

/// Runs the board, and gives its exit status.
///
/// # Safety
/// `args` holds `count` writable C strings that last for the life of the process and that nothing
/// else uses meanwhile. The process has one thread. The add-ons that it is told to load are sound.
#[allow(unsafe_code)]
pub unsafe fn run(
    count: c_int,
    args: *mut *mut c_char,
    registry: fn() -> Registry<'static>,
) -> c_int {
    // SAFETY: the caller's promise.
    let arg = |at| unsafe {
        core::slice::from_raw_parts_mut(
            args.add(at).read().cast(),
            libc::strlen(args.add(at).read()),
        )
    };
    let Some(shell) = crate::once!(Shell = Shell::new()).map(|shell| &*shell) else {
        return 1;
    };
    let mut options = Options::default();
    let mut parsed = options.parse(&mut (1..count as usize).map(arg));
    shell.json.set(options.json);
    // The kernel hands init the words that it does not know itself, so these must not end it.
    let is_init = (parsed.is_err()
        || matches!(options.mode, Mode::Missing | Mode::Shell | Mode::Serve))
        && sys::process_id() == 1;
    let parent = is_init.then(init::supervise);
    if is_init {
        if let Err(error) = core::mem::replace(&mut parsed, Ok(())) {
            complain(&error);
        }
        options.mode = if options.mode == Mode::Serve {
            Mode::Serve
        } else {
            Mode::Shell
        };
        if options.config.is_empty()
            && sys::Path::new(init::CONFIG).is_ok_and(|path| path.stat().is_ok())
        {
            options.config = init::CONFIG;
        }
    }
    let mut environment = Environment {
        config: options.config,
        is_init,
        ..Default::default()
    };
    let result = match (parsed, options.mode) {
        (Err(error), _) => {
            shell.fail(&error!(
                Arguments,
                "{error}{} Try --help.",
                if error.message().ends_with('?') {
                    ""
                } else {
                    "."
                }
            ));
            return 2;
        }
        (_, Mode::Missing) => {
            let _ = sys::write_all(2, USAGE.as_bytes());
            return 2;
        }
        (_, Mode::Help) => {
            os::output(USAGE.as_bytes()).map_err(|errno| errno.about("standard output"))
        }
        (_, Mode::Version) => sys::print(
            1,
            format_args!(
                "board {} (ABI {})\n",
                env!("CARGO_PKG_VERSION"),
                modreg::abi::VERSION
            ),
        )
        .map_err(|errno| errno.about("standard output")),
        (_, Mode::Client) => {
            client::run(options.socket.unwrap_or(""), &options.words, options.json)
                .map(|done| shell.failed.set(!done))
        }
        _ => operate(&mut options, &mut environment, shell, registry()),
    };
    if let Err(error) = result {
        shell.fail(&error);
    }
    if let (Some(parent), Some(power)) = (parent, environment.power.get()) {
        parent.ask(power);
    }
    shell.failed.get().into()
}

#[cfg(feature = "dlopen")]
#[allow(unsafe_code)]
#[inline(never)]
fn attach_loader(
    registry: &mut Registry<'static>,
    environment: &mut Environment<'_>,
    sealed: bool,
) -> Result<(), Error> {
    use modreg_dynload::Loader;
    let place =
        crate::once!(MaybeUninit<Loader<'static>> = MaybeUninit::uninit()).ok_or_else(twice)?;
    // SAFETY: the caller of `run` vouches for the add-ons.
    let loader = &*place.write(unsafe { Loader::full() }.with_sealing(sealed));
    registry.set_source(loader);
    environment.loader = Some(loader);
    loader.watch_crashes(registry)
}

/// Starts the registry, runs the command, and stops it by dropping it.
fn operate(
    options: &mut Options<'_>,
    environment: &mut Environment<'_>,
    shell: &'static Shell,
    mut registry: Registry<'static>,
) -> Result<(), Error> {
    let lasting = matches!(options.mode, Mode::Shell | Mode::Serve);
    if options.json {
        os::reserve_output();
    }
    #[cfg(feature = "defmt")]
    crate::defmt_log::open()?;
    let signals = lasting
        .then(os::Signals::catch)
        .transpose()
        .map_err(|errno| errno.about("eventfd"))?;
    let reactor = &*crate::once!(MaybeUninit<Reactor> = MaybeUninit::uninit())
        .ok_or_else(twice)?
        .write(Reactor::new()?);
    registry.set_platform(reactor);
    registry.set_log(if options.verbose { &log } else { &log_quietly });
    #[cfg(feature = "dlopen")]
    attach_loader(&mut registry, environment, lasting)?;
    options
        .defines
        .iter()
        .try_for_each(|(key, value)| registry.configure(key, value))?;
    match registry.read_config(|config| environment.read(config, options.config)) {
        // A device with a broken file still gives a shell to mend it from.
        Err(error) if environment.is_init => {
            complain(&error);
            registry.read_config(|config| environment.read(config, ""))?;
        }
        result => result?,
    }
    registry.add_builtins()?;
    // Before any module starts, so that a second board does not touch the first one's devices.
    let service = options.socket.map(|path| {
        Service::take()
            .ok_or_else(twice)
            .and_then(|service| service.listen(path, &registry).map(|()| service))
    });
    let service = service.transpose()?;
    let result = match options.mode {
        Mode::Check => check(&mut registry, options, shell),
        _ => registry
            .start_with(&options.addons, None)
            .map(|()| match &signals {
                Some(signals) => wait(
                    &mut registry,
                    environment,
                    (reactor, signals),
                    shell,
                    service,
                ),
                None => shell.run(&mut registry, environment, &mut options.words),
            }),
    };
    service.inspect(|service| service.close(&registry));
    shell.close(&registry);
    result
}

fn twice() -> Error {
    error!(Busy, "the board runs once in a process")
}

#[inline(never)]
fn check(registry: &mut Registry<'_>, options: &Options<'_>, shell: &Shell) -> Result<(), Error> {
    shell.answer(&mut |doc, _| {
        let mut count = 0;
        doc.bytes(if doc.json { b"{" } else { b"" });
        doc.list(if doc.json { "problems" } else { "" }, |doc| {
            let mut problem = |text: &dyn Display| {
                count += 1;
                if doc.json {
                    doc.show("", text)
                } else {
                    complain(text)
                }
            };
            if let Err(error) =
                registry.start_with(&options.addons, Some(&mut |error| problem(error)))
            {
                problem(&error);
            }
            registry
                .modules()
                .filter(|module| !module.fallback().is_empty())
                .for_each(|module| problem(&module.fallback()));
            #[cfg(feature = "dlopen")]
            {
                modreg_dynload::check_keys(Default::default(), registry.config(), &mut |error| {
                    problem(error)
                });
                let _ = modreg_dynload::check_state_dir(registry.config())
                    .inspect_err(|error| problem(error));
            }
        });
        match (doc.json, count) {
            (true, _) => doc.print(format_args!(",\"ok\":{}}}\n", count == 0)),
            (false, 0) => doc.print(format_args!(
                "ok: {} modules, {} instances\n",
                registry.modules().count(),
                registry.instances().count()
            )),
            (false, _) => {}
        }
        if count == 0 {
            Ok(())
        } else {
            Err(error!(
                Failed,
                "check found {count} problem{}",
                if count == 1 { "" } else { "s" }
            ))
        }
    });
    Ok(())
}

/// Serves the socket, or else standard input, until told to stop.
#[inline(never)]
fn wait(
    registry: &mut Registry<'static>,
    environment: &Environment<'_>,
    (reactor, signals): (&Reactor, &os::Signals),
    shell: &'static Shell,
    service: Option<&Service>,
) {
    if service.is_none() {
        shell.prompt();
    }
    while environment.power.get().is_none() {
        os::flush_stdio();
        let [_, signalled, input] = sys::wait(
            [reactor.fd(), signals.fd(), service.map_or(0, Service::fd)],
            registry.timeout(),
        );
        let (stop, reconfigure) = if signalled {
            signals.take()
        } else {
            (false, false)
        };
        if stop {
            return;
        } else if reconfigure {
            match environment.reconfigure(registry) {
                Ok(()) => registry.log(Level::Info, "modreg", &"the new configuration is running"),
                Err(error) => registry.log(Level::Error, "modreg", &error),
            }
        }
        let _ = registry.dispatch();
        match service {
            Some(service) if input => service.dispatch(registry, environment),
            None if input && !shell.dispatch(registry, environment) => return,
            _ => {}
        }
    }
}
