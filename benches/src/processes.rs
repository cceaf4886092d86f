//! The workloads that cross to another process. All of their processes are pinned to one core, where
//! a round trip is steady. Each gives nanoseconds for one, and may add KiB and context switches.

use crate::work::timed;
use modreg::{Registry, Storage};
use modreg_dynload::{Loader, Reactor};
use modreg_linux::SealedBuffer;
use modreg_linux::sys::{self, socket};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use xtask::Result;

const FRAME: usize = 2 << 20;

fn pin() -> Result {
    // SAFETY: all zeros are an empty set, and the size is the set's.
    let status = unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if status == 0 {
        Ok(())
    } else {
        Err(std::io::Error::last_os_error().into())
    }
}

/// Two integers go to a child, and their sum comes back.
fn bare_round_trips(count: i64) -> Result<f64> {
    let [own, other] = socket::pair().map_err(|errno| errno.about("socketpair"))?;
    let mut pair = [[0; 8]; 2];
    // SAFETY: this process has one thread.
    if unsafe { libc::fork() } == 0 {
        drop(own);
        while sys::read(other.raw(), pair.as_flattened_mut()) == Ok(16) {
            let _ = socket::send(
                other.raw(),
                &pair
                    .map(i64::from_ne_bytes)
                    .iter()
                    .sum::<i64>()
                    .to_ne_bytes(),
            );
        }
        sys::process::exit_at_once(0);
    }
    let mut add = |sum: i64| {
        socket::send(own.raw(), [sum, 1].map(i64::to_ne_bytes).as_flattened()).ok()?;
        sys::read(own.raw(), &mut pair[0])
            .ok()
            .map(|_| i64::from_ne_bytes(pair[0]))
    };
    timed(count, || (0..count).try_fold(0, |sum, _| add(sum)))
}

/// From starting a program that opens a library to reading its answer.
fn bare_starts(count: i64) -> Result<f64> {
    let mut total = Duration::ZERO;
    for _ in 0..count {
        let start = Instant::now();
        let mut child = Command::new("./bare_host")
            .env_clear()
            .stdout(Stdio::piped())
            .spawn()?;
        child
            .stdout
            .take()
            .ok_or("no pipe")?
            .read_exact(&mut [0; 3])?;
        total += start.elapsed();
        child.wait()?;
    }
    Ok(total.as_nanos() as f64 / count as f64)
}

/// The number on the line of a file in `/proc/PID/` that starts with `label`.
pub fn figure(process: u32, file: &str, label: &str) -> Result<u32> {
    let text = std::fs::read_to_string(format!("/proc/{process}/{file}"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(label));
    Ok(line
        .ok_or(format!("no {label}"))?
        .trim()
        .trim_end_matches(" kB")
        .parse()?)
}

/// The runner's private dirty memory, and all of its broker's anonymous memory. So the pages that
/// the two have shared since their fork count once.
fn dirty_kib(runner: u32) -> Result<f64> {
    let own = figure(runner, "smaps_rollup", "Private_Dirty:")?;
    let broker = figure(runner, "status", "PPid:")?;
    Ok((own + figure(broker, "status", "RssAnon:")?).into())
}

fn isolating(addon: &str) -> Result<Registry<'static>> {
    // SAFETY: the fixtures are ours.
    let loader: Loader = unsafe { Loader::full() }.with_isolation(modreg_isolate::RUNNER);
    let mut registry = Registry::new(modreg::storage!(Storage));
    registry.set_source(Box::leak(Box::new(loader)));
    registry.set_platform(Box::leak(Box::new(Reactor::new()?)));
    registry.configure("runner", "./modreg-runner")?;
    registry.configure("isolate", &format!("./{addon}.so"))?;
    registry.configure(&format!("isolate:{addon}.restarts"), "1000000")?;
    registry.configure(&format!("isolate:{addon}.restart_delay"), "0")?;
    registry.configure(&format!("isolate:{addon}.read"), ".")?;
    registry.start()?;
    Ok(registry)
}

fn isolated_calls(count: i64) -> Result<Vec<f64>> {
    let registry = isolating("counter")?;
    let add = registry.bind::<(i64, i64), i64>("counter.add")?;
    let each = timed(count, || {
        (0..count).try_fold(0, |sum, _| add.call((sum, 1)).ok())
    })?;
    let process = registry
        .module("counter")?
        .backend_status()
        .and_then(|status| status.id);
    Ok(vec![
        each,
        dirty_kib(process.ok_or("counter has no process")?)?,
    ])
}

/// An open and a close of a granted file, by its absolute path.
fn brokered_opens(count: i64) -> Result<f64> {
    let registry = isolating("opener")?;
    let path = std::fs::canonicalize("opener.so")?.display().to_string();
    let args = [path.as_str().into(), count.into()];
    timed(count, || {
        registry
            .call("opener.repeat", &args, &mut [])
            .ok()?
            .as_int()
    })
}

/// The least that it costs to hand another process a frame. It reads one byte of each cache line.
fn bare_frames(count: i64) -> Result<f64> {
    let frame = vec![1; FRAME];
    let pass = || {
        // SAFETY: the name is a C string, the descriptor is new, and the mapping has the file's length.
        unsafe {
            let fd = libc::memfd_create(c"frame".as_ptr(), 0);
            let mut file = (fd >= 0).then(|| std::fs::File::from_raw_fd(fd))?;
            file.write_all(&frame).ok()?;
            let kind = libc::MAP_SHARED | libc::MAP_POPULATE;
            let start = libc::mmap(
                std::ptr::null_mut(),
                FRAME,
                libc::PROT_READ,
                kind,
                file.as_raw_fd(),
                0,
            );
            let bytes = (start != libc::MAP_FAILED)
                .then(|| std::slice::from_raw_parts(start.cast::<u8>(), FRAME))?;
            let sum: i64 = bytes.iter().step_by(64).map(|&byte| i64::from(byte)).sum();
            libc::munmap(start, FRAME);
            Some(sum / (FRAME / 64) as i64)
        }
    };
    timed(count, || (0..count).map(|_| pass()).sum())
}

/// Gives an isolated add-on a frame as an `argument`, as a `descriptor`, or not at all.
fn isolated_frames(way: &str, count: i64) -> Result<f64> {
    let registry = isolating("frames")?;
    let frame = vec![1; FRAME];
    let sealed = SealedBuffer::new(&frame)?;
    let (name, argument, expected) = match way {
        "argument" => ("frames.sum", Some(frame[..].into()), FRAME as i64 / 64),
        "descriptor" => ("frames.has", Some(sealed.lend().into()), 1),
        _ => ("frames.has", None, 0),
    };
    let is_right = |_: &i64| {
        registry
            .call(name, argument.as_slice(), &mut [])
            .is_ok_and(|result| result == expected.into())
    };
    timed(count, || Some((0..count).filter(is_right).count() as i64))
}

/// From the error of the call that crashed to the answer of the next.
fn restarts(count: i64) -> Result<f64> {
    let (registry, mut total) = (isolating("frail")?, Duration::ZERO);
    for _ in 0..count {
        registry
            .call("frail.crash", &[], &mut [])
            .err()
            .ok_or("it did not crash")?;
        let start = Instant::now();
        registry.call("frail.add", &[2.into(), 40.into()], &mut [])?;
        total += start.elapsed();
    }
    Ok(total.as_nanos() as f64 / count as f64)
}

pub fn run(work: &str, count: i64) -> Result<Vec<f64>> {
    pin()?;
    match work {
        "round-trip" => bare_round_trips(count).map(|each| vec![each]),
        "isolated" => isolated_calls(count),
        "open" => brokered_opens(count).map(|each| vec![each]),
        "fork-exec-dlopen" => bare_starts(count).map(|each| vec![each]),
        "restart" => restarts(count).map(|each| vec![each]),
        "memfd" => bare_frames(count).map(|each| vec![each]),
        _ if work.starts_with("frame-") => {
            isolated_frames(&work["frame-".len()..], count).map(|each| vec![each])
        }
        "sd-bus" => {
            let printed = xtask::read(Command::new("./sd_bus_peer").arg(count.to_string()))?;
            printed
                .split_whitespace()
                .map(|number| Ok(number.parse()?))
                .collect()
        }
        _ if work.starts_with("lines") || work.starts_with("varlink") => {
            crate::sockets::calls(work, count)
        }
        _ => Err(format!("no work {work}").into()),
    }
}
