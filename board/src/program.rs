//! `main`: from the command line to a running registry.

use crate::log::{self, complain};
use crate::main_loop::Loop;
use crate::options::{Mode, Options, USAGE};
use crate::secrets::Masker;
use crate::shell::Shell;
use crate::{check, fork, init, links, remote_shell};
use core::ffi::{c_char, c_int};
use core::fmt::Write;
use core::mem::MaybeUninit;
use modreg::{Error, Registry, error};
use modreg_linux::sys::init::ProcessOne;
use modreg_linux::sys::signals::{self, Signals};
use modreg_linux::sys::{self, float, streams};
use modreg_linux::{Reactor, Timekeeper, deadline, once};
use modreg_service::{DataFolders, Environment, Service, client};

const WRONG_USAGE: c_int = 2;

/// Runs the board, and gives its exit status.
///
/// # Safety
/// `args` is a writable array of `count` writable C strings, as `main` gets them. Nothing else uses
/// them for the life of the process. The process has one thread. The add-ons that it is told to load are sound.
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
    let Some(shell) = once!(Shell = Shell::new()).map(|shell| &*shell) else {
        return 1;
    };
    if let Some(mut masker) = Masker::take() {
        for at in 1..count as usize {
            if let Some(copy) = masker.mask(arg(at)) {
                // SAFETY: the caller's array has this element, and the copy is a static C string.
                unsafe { args.add(at).write(copy.as_mut_ptr().cast()) };
            }
        }
    }
    let mut options = Options::default();
    let mut args = (1..count as usize).map(arg);
    let parsed = options.parse(&mut args);
    let is_lasting =
        parsed.is_err() || matches!(options.mode, Mode::Missing | Mode::Shell | Mode::Serve);
    // In a container, process 1 may well be meant to run one command and end.
    let role = ProcessOne::get()
        .map(init::Init::new)
        .filter(|init| is_lasting || init.owns_machine());
    // SAFETY: the caller's promise of one thread.
    let parent = role.map(|init| unsafe { init.supervise() });
    streams::adopt();
    signals::survive_failed_writes();
    sys::pin_working_directory();
    let parsed = match parent {
        Some(_) => {
            options.settle_for_init(parsed, &mut args, &|error| complain(error));
            Ok(())
        }
        None => parsed,
    };
    shell.json.set(options.json);
    let is_remote = cfg!(feature = "remote-shell") && options.mode == Mode::RemoteShell;
    if options.mode == Mode::Shell || is_remote {
        shell.console.borrow_mut().open(options.json);
    }
    let mut environment = Environment::default();
    (environment.config, environment.is_init) = (options.config, parent.is_some());
    let socket = options.socket.unwrap_or("");
    let result = match (parsed, options.mode) {
        (Err(error), _) => {
            let stop = if error.message().ends_with('?') {
                ""
            } else {
                "."
            };
            shell.fail(&error!(Arguments, "{error}{stop} Try --help."));
            return WRONG_USAGE;
        }
        (_, Mode::Missing) => {
            let _ = streams::error(USAGE.as_bytes());
            return WRONG_USAGE;
        }
        (_, Mode::Help) => print(format_args!("{USAGE}")),
        (_, Mode::Version) => print(format_args!(
            "board {} (ABI {})\n",
            env!("CARGO_PKG_VERSION"),
            modreg::abi::VERSION
        )),
        (_, Mode::Client) => (options.read_input())
            .and_then(|()| client::run(socket, &options.words, &options.attached, options.json))
            .map(|done| shell.failed.set(!done)),
        (_, Mode::RemoteShell) if !cfg!(feature = "remote-shell") => Err(error!(
            Unsupported,
            "shell: this board is built without the Cargo feature remote-shell: send one command at a time"
        )),
        (_, Mode::RemoteShell) => {
            let console = &mut shell.console.borrow_mut();
            remote_shell::run(console, socket, options.json).map(|done| shell.failed.set(!done))
        }
        _ => operate(
            &mut options,
            &mut environment,
            (shell, parent.as_ref()),
            registry(),
        ),
    };
    if let Err(error) = result {
        shell.fail(&error);
    }
    if let (Some(parent), Some(power)) = (parent, environment.power.get()) {
        parent.ask(power);
    }
    shell.failed.get().into()
}

fn print(text: core::fmt::Arguments<'_>) -> Result<(), Error> {
    let mut whole = heapless::String::<{ USAGE.len() }>::new();
    let _ = whole.write_fmt(text);
    streams::output(whole.as_bytes()).map_err(|errno| errno.about("standard output"))
}

fn twice() -> Error {
    error!(Busy, "the board runs once in a process")
}

#[cfg(feature = "dlopen")]
#[allow(unsafe_code)]
#[inline(never)]
fn attach_loader(
    registry: &mut Registry<'static>,
    environment: &mut Environment<'_>,
    options: &Options<'_>,
) -> Result<(), Error> {
    use modreg_dynload::Loader;
    let place = once!(MaybeUninit<Loader<'static>> = MaybeUninit::uninit()).ok_or_else(twice)?;
    // SAFETY: the caller of `run` vouches for the add-ons.
    let loader = &*place.write(
        unsafe { Loader::full() }
            .with_isolation(modreg_isolate::RUNNER)
            .with_sealing(options.mode != Mode::Once),
    );
    registry.set_source(loader);
    environment.loader = Some(loader);
    loader.watch_crashes(registry)?;
    // A `board check` that goes well says nothing of the service that shares its `state_dir`.
    let mut role = heapless::String::<{ 2 * sys::MAX_PATH }>::new();
    let _ = write!(
        role,
        "{} {} {}",
        options.mode as u8,
        options.config,
        options.socket.unwrap_or("")
    );
    loader.guard_starts(&role);
    Ok(())
}

/// Says that this run is no early death.
fn vouch(_environment: &Environment<'_>) {
    #[cfg(feature = "dlopen")]
    _environment.loader.inspect(|loader| loader.stopped());
}

fn configure(
    registry: &mut Registry<'static>,
    options: &Options<'_>,
    environment: &Environment<'_>,
) -> Result<(), Error> {
    modreg_dynload::keys::declare(registry.config().keys());
    options
        .defines
        .iter()
        .try_for_each(|(key, value)| registry.configure(key, value))?;
    match registry.read_config(|config| environment.read(config, options.config)) {
        // A device with a broken file still gives a shell to mend it from.
        Err(error) if environment.is_init => {
            complain(&error);
            registry.read_config(|config| environment.read(config, ""))
        }
        result => result,
    }
}

/// Refuses the call of a module whose failure has just been printed, so that it is not printed again.
fn check_callee(registry: &Registry<'_>, options: &Options<'_>) -> Result<(), Error> {
    let is_printed = !options.json && registry.config().given(&modreg::keys::LOGGER).is_none();
    let name = match &options.words[..] {
        [verb, name, ..] if is_printed && verb.bytes == b"call" => {
            core::str::from_utf8(name.bytes).unwrap_or("")
        }
        _ => return Ok(()),
    };
    match registry.module(modreg::text::cut(name, b'.').0) {
        Ok(module) if module.state() != modreg::State::Running => Err(error!(
            NotRunning,
            "{name}: {} did not start",
            module.name()
        )),
        _ => Ok(()),
    }
}

/// Starts the registry, runs the command, and stops it.
fn operate(
    options: &mut Options<'_>,
    environment: &mut Environment<'_>,
    (shell, parent): (&'static Shell, Option<&init::Parent>),
    mut registry: Registry<'static>,
) -> Result<(), Error> {
    if options.mode == Mode::Once {
        options.read_input()?;
    }
    if options.json {
        streams::reserve_output();
    }
    #[cfg(feature = "defmt")]
    crate::defmt_log::open()?;
    // A second Ctrl-C ends a board whose module hangs.
    let catch = || {
        Signals::catch(&[libc::SIGTERM, libc::SIGHUP], &[libc::SIGINT])
            .map_err(|errno| errno.about("pipe"))
    };
    let signals = matches!(options.mode, Mode::Shell | Mode::Serve)
        .then(catch)
        .transpose()?;
    let reactor = &*once!(MaybeUninit<Reactor> = MaybeUninit::uninit())
        .ok_or_else(twice)?
        .write(Reactor::new()?);
    registry.set_platform(reactor);
    signals
        .as_ref()
        .inspect(|signals| deadline::guard_stop(signals));
    let timekeeper = Timekeeper::take()?;
    registry.set_monitor(timekeeper);
    environment.timekeeper = Some(timekeeper);
    registry.set_folders(once!(DataFolders = DataFolders::new()).ok_or_else(twice)?);
    if options.verbose {
        modreg_linux::log::levels::be_verbose();
    }
    registry.set_log(&log::sink);
    #[cfg(feature = "dlopen")]
    attach_loader(&mut registry, environment, options)?;
    let links = links::attach(&mut registry)?;
    configure(&mut registry, options, environment)?;
    registry.add_builtins()?;
    // Before any module starts, so that a second board does not touch the first one's devices.
    let mut service = None;
    if options.mode == Mode::Serve {
        let service = service.insert(Service::take().ok_or_else(twice)?);
        service.listen_under_manager(options.socket, &registry)?;
    }
    let mode = float::Mode::current();
    fork::prepare(service);
    registry.observe(&|_, _, _| fork::end_if_child());
    let mut result = Ok(());
    let releases = service.map_or(&shell.releases, Service::releases);
    if matches!(options.mode, Mode::Once | Mode::Check) {
        releases.be_brief();
    }
    match options.mode {
        Mode::Check => check::run(&mut registry, &options.addons, shell),
        _ => {
            // The other modules run all the same, as they do when a link's device is absent.
            let _ = links::check(registry.config()).inspect_err(|error| complain(error));
            result = releases.start(&mut registry, &options.addons, None);
        }
    }
    links.tend(&mut registry);
    fork::end_if_child();
    mode.restore();
    if let (Some(signals), Ok(())) = (&signals, &result) {
        result = Loop {
            environment,
            reactor,
            links,
            signals,
            shell,
            service,
            parent,
            check_at: Default::default(),
        }
        .run(&mut registry)
        .inspect(|()| vouch(environment));
    } else {
        vouch(environment);
        result = result.and_then(|()| check_callee(&registry, options));
        if result.is_ok() && options.mode == Mode::Once {
            shell.attach(core::mem::take(&mut options.attached));
            shell.run(&mut registry, environment, &mut options.words);
            while shell.is_waiting() && reactor.is_open() {
                reactor.turn(&registry)?;
            }
        }
        result = result.and(registry.stop());
    }
    timekeeper.report(&registry, true);
    service.inspect(|service| service.close(&registry));
    shell.close(&registry);
    result
}
