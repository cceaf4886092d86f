//! The workloads of a host in Rust. Each runs in the fixtures' folder, and gives nanoseconds for one.

use abi_stable::library::RootModule;
use modreg::{Bound, Capacities, Entry, Parts, Registry, Storage};
use modreg_dynload::Loader;
use std::hint::black_box;
use std::time::{Duration, Instant};
use xtask::Result;

type Adder = extern "C" fn(i64, i64) -> i64;

pub fn timed(count: i64, work: impl FnOnce() -> Option<i64>) -> Result<f64> {
    let start = Instant::now();
    let sum = work();
    let each = start.elapsed().as_nanos() as f64 / count as f64;
    if sum == Some(count) {
        Ok(each)
    } else {
        Err("the work gave a wrong answer".into())
    }
}

#[inline(never)]
fn by_pointer(add: Adder, count: i64) -> Option<i64> {
    Some((0..count).fold(0, |sum, _| add(sum, 1)))
}

#[inline(never)]
fn by_bound(add: Bound<'_, (i64, i64), i64>, count: i64) -> Option<i64> {
    (0..count).try_fold(0, |sum, _| add.call((sum, 1)).ok())
}

/// Names in a fixed random order.
fn asked(functions: u64) -> Box<[String; 4096]> {
    let mut seed = 1u64;
    Box::new(std::array::from_fn(|_| {
        seed = seed
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        format!("mod{}.func_{}", (seed >> 33) % 10, (seed >> 45) % functions)
    }))
}

#[inline(never)]
fn by_name(
    names: &[String; 4096],
    count: i64,
    call: impl Fn(&str, i64) -> Option<i64>,
) -> Option<i64> {
    (0..count).try_fold(0, |sum, at| call(&names[at as usize % 4096], sum))
}

#[inline(never)]
fn requests(registry: &Registry<'_>, count: i64) -> Option<i64> {
    (0..count)
        .try_for_each(|_| {
            registry
                .begin_request()
                .ok()
                .and_then(|()| registry.end_request().ok())
        })
        .map(|()| count)
}

/// Keeps the result of a deferred call.
struct Sum(std::cell::Cell<Option<i64>>);

impl modreg::Recipient for Sum {
    fn receive(
        &self,
        _: modreg::Ticket,
        outcome: std::result::Result<modreg::Value<'_>, &modreg::Error>,
    ) {
        self.0.set(outcome.ok().and_then(|value| value.as_int()));
    }
}

/// A symbol of one of the fixtures, which stays loaded.
fn symbol<T: Copy>(file: &str, name: &str) -> Result<T> {
    // SAFETY: the fixtures are ours, and each caller names the symbol's own type.
    Ok(unsafe { *Box::leak(Box::new(libloading::Library::new(file)?)).get::<T>(name)? })
}

fn entry(name: &str) -> Result<Entry<'static>> {
    // SAFETY: the header's macro made it.
    symbol("./many.so", &format!("modreg_module_{name}")).map(|raw| unsafe { Entry::from_raw(raw) })
}

/// The mean time of `load`, without that of `unload`.
fn loads<T>(count: i64, mut cycle: impl FnMut(&mut dyn FnMut()) -> Result<T>) -> Result<f64> {
    let mut total = Duration::ZERO;
    for _ in 0..count {
        let start = Instant::now();
        cycle(&mut || total += start.elapsed())?;
    }
    Ok(total.as_nanos() as f64 / count as f64)
}

fn read_keys(config: &mut modreg::ConfigWriter<'_>) -> std::result::Result<(), modreg::Error> {
    modreg_dynload::read_config(config, "keys/b.ini")
}

fn check_last_key(registry: &Registry<'_>) -> Result {
    let mut value = None;
    registry.setting("k25.key_99", &mut |info| value = info.value.as_int())?;
    Ok(value
        .filter(|&value| value == 99)
        .map(drop)
        .ok_or("a key was lost")?)
}

/// How far below here `work` writes to the stack, in bytes.
#[inline(never)]
fn stack_used(work: &mut dyn FnMut()) -> f64 {
    const PAINTED: usize = 256 << 10;
    #[inline(never)]
    fn paint() -> usize {
        black_box(&mut [0xa5u8; PAINTED])
            .as_ptr()
            .expose_provenance()
    }
    let bottom = paint();
    work();
    // SAFETY: not by the language's rules, as the array is gone; but the stack is still mapped.
    let untouched = (0..PAINTED)
        .take_while(
            |at| unsafe { std::ptr::with_exposed_provenance::<u8>(bottom + at).read_volatile() } == 0xa5,
        )
        .count();
    (PAINTED - untouched) as f64
}

pub fn run(work: &str, count: i64) -> Result<f64> {
    // SAFETY: the fixtures are ours.
    let loader: Loader = unsafe { Loader::full() };
    let mut registry = Registry::new(modreg::storage!(Storage<32, 2560, { 1 << 20 }>));
    registry.set_source(&loader);
    registry.configure("sealed", if work == "load-sealed" { "On" } else { "Off" })?;
    let (kind, size) = work
        .split_once(':')
        .map_or((work, Ok(0)), |(kind, size)| (kind, size.parse()));
    let size: usize = size?;
    match kind {
        "pointer" => {
            // SAFETY: the fixture is ours, and `add` has this type.
            let add = unsafe {
                std::mem::transmute::<*mut libc::c_void, Option<Adder>>(libc::dlsym(
                    libc::dlopen(c"./add.so".as_ptr(), libc::RTLD_NOW),
                    c"add".as_ptr(),
                ))
            };
            timed(count, || by_pointer(add?, count))
        }
        "libloading" => {
            symbol("./add.so", "add").and_then(|add| timed(count, || by_pointer(add, count)))
        }
        "abi_stable" => {
            let maths = stable_peer::Maths_Ref::load_from_file(
                &std::env::current_exe()?.with_file_name("libstable_peer.so"),
            )?;
            timed(count, || by_pointer(maths.add(), count))
        }
        "bound" => {
            registry.load("./counter.so")?;
            let add = registry.bind("counter.add")?;
            timed(count, || by_bound(add, count))
        }
        "deferred" => {
            let sum = &*Box::leak(Box::new(Sum(Default::default())));
            registry.set_platform(Box::leak(Box::new(modreg_dynload::Reactor::new()?)));
            registry.load("./later.so")?;
            let add_one = |so_far: i64| {
                registry
                    .start_call("later.add", &[so_far.into(), 1.into()], None, sum)
                    .ok()?;
                registry.dispatch().ok()?;
                sum.0.take()
            };
            timed(count, || {
                (0..count).try_fold(0, |so_far, _| add_one(so_far))
            })
        }
        "name" => {
            (0..10).try_for_each(|at| registry.load(&format!("{size}/mod{at}.so")))?;
            let names = asked(size as u64);
            timed(count, || {
                by_name(&names, count, |name, sum| {
                    registry
                        .call(name, &[sum.into(), 1.into()], &mut [])
                        .ok()?
                        .as_int()
                })
            })
        }
        "hashbrown" => {
            let (names, mut map) = (
                asked(16),
                hashbrown::HashMap::with_hasher(foldhash::fast::FixedState::default()),
            );
            for (module, function) in (0..160).map(|at| (at / 16, at % 16)) {
                map.insert(
                    format!("mod{module}.func_{function}"),
                    symbol::<Adder>("./plain.so", &format!("mod{module}_func_{function}"))?,
                );
            }
            timed(count, || {
                by_name(&names, count, |name, sum| Some(map.get(name)?(sum, 1)))
            })
        }
        "request" => {
            (0..size)
                .try_for_each(|at| -> Result { Ok(registry.add(entry(&format!("r{at}"))?)?) })?;
            registry.start()?;
            timed(count, || requests(&registry, count))
        }
        "dlopen" => loads(count, |loaded| {
            // SAFETY: the fixture is ours, and nothing of it is used after it is closed.
            unsafe {
                let library = libc::dlopen(c"./one.so".as_ptr(), libc::RTLD_NOW);
                let found = !library.is_null()
                    && !libc::dlsym(library, c"modreg_module_one".as_ptr()).is_null();
                loaded();
                if found && libc::dlclose(library) == 0 {
                    Ok(())
                } else {
                    Err("dlopen failed".into())
                }
            }
        }),
        "load" | "load-sealed" | "load-signed" => {
            if kind == "load-signed" {
                registry.configure("trusted_key", "key.pub")?;
            }
            loads(count, |loaded| {
                Ok(registry
                    .load("./one.so")
                    .map(|()| loaded())
                    .and_then(|()| registry.unload("one"))?)
            })
        }
        "start" => {
            let entries = (0..size)
                .map(|at| entry(&crate::fixtures::scattered(at)))
                .collect::<Result<Vec<_>>>()?;
            let capacities = Capacities {
                modules: size as u32,
                functions: 4 * size as u32,
                arena: 1 << 17,
                objects: 0,
                listeners: 0,
            };
            let memory = Box::into_raw(Box::new_uninit_slice(capacities.memory_size()));
            loads(count, |started| {
                // SAFETY: the last round's registry is never used again, and its modules keep no pointer.
                let memory = unsafe { &mut *memory };
                let mut registry = std::mem::ManuallyDrop::new(Registry::in_memory(
                    memory,
                    &capacities,
                    &Parts::ALL,
                )?);
                entries.iter().try_for_each(|entry| registry.add(*entry))?;
                registry.start()?;
                started();
                Ok(registry
                    .signature(&format!("{}.func_0", crate::fixtures::scattered(size - 1)))
                    .map(drop)?)
            })
        }
        "keys-start" => loads(count, |started| {
            let mut memory = Box::new(Storage::<32, 32, { 1 << 20 }>::new());
            Registry::scope(&mut *memory, &Parts::ALL, |registry| {
                registry.set_source(&loader);
                registry.read_config(read_keys)?;
                registry.start()?;
                started();
                check_last_key(registry)
            })
        }),
        "keys-reconfigure" => {
            registry.read_config(read_keys)?;
            registry.start()?;
            loads(count, |applied| {
                registry.reconfigure(read_keys)?;
                applied();
                check_last_key(&registry)
            })
        }
        "stack-load" => Ok(stack_used(&mut || {
            registry.load("./counter.so").expect("counter loads");
            registry
                .configure("trusted_key", "key.pub")
                .and_then(|()| registry.load("./one.so"))
                .expect("one loads");
        })),
        "stack-call" => {
            registry.load("./counter.so")?;
            // The deepest call is one that fails in its handler.
            Ok(stack_used(&mut || {
                _ = black_box(
                    registry
                        .call("counter.add", &[i64::MAX.into(), 1.into()], &mut [])
                        .is_err(),
                )
            }))
        }
        _ => Err(format!("no work {work}").into()),
    }
}
