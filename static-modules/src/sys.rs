use crate::os;
use modreg::text::{cut, pieces};
use modreg::{Context, Map, Output, Result, parse_int};

modreg::module! {
    /// Facts about the running system.
    pub Sys {
        name: "sys",
        version: "1.0.0",
        flags: [threads],
        functions: {
            /// Seconds since boot.
            uptime(cx),
            /// The load averages over 1, 5 and 15 minutes.
            load(cx),
            /// Total, free and available memory, in bytes.
            memory(cx),
            /// The processor's architecture, such as armv7l.
            machine(),
            /// The host name.
            hostname(),
        },
    }
}

/// The first numbers of a file. The kernel prints them with two decimals.
fn decimals<const N: usize>(cx: &Context<Sys>, path: &str) -> Result<[f64; N]> {
    let mut buffer = [0; 128];
    let mut numbers = [0.0; N];
    let mut words = pieces(os::read(cx, format_args!("{path}"), &mut buffer)?, b' ')
        .map(|word| cut(word, b'.'));
    for number in &mut numbers {
        let hundredths = words
            .next()
            .and_then(|(whole, part)| Some(parse_int(whole)? * 100 + parse_int(part)?));
        *number = hundredths.ok_or_else(|| cx.fail(format_args!("{path}: unexpected contents")))?
            as f64
            / 100.0;
    }
    Ok(numbers)
}

fn uptime(cx: &Context<Sys>) -> Result<f64> {
    decimals(cx, "/proc/uptime").map(|[seconds]| seconds)
}

fn load(cx: &Context<Sys>) -> Result<[f64; 3]> {
    decimals(cx, "/proc/loadavg")
}

fn memory(cx: &Context<Sys>) -> Result<impl Output> {
    let mut buffer = [0; 512];
    let lines = pieces(
        os::read(cx, format_args!("/proc/meminfo"), &mut buffer)?,
        b'\n',
    )
    .map(|line| cut(line, b':'));
    let bytes = |name| {
        let kilobytes = lines
            .clone()
            .find(|line| line.0 == name)
            .and_then(|line| parse_int(line.1.strip_suffix("kB")?));
        kilobytes
            .map(|kilobytes| kilobytes * 1024)
            .ok_or("/proc/meminfo: unexpected contents")
    };
    Ok(Map([
        ("total", bytes("MemTotal")?),
        ("free", bytes("MemFree")?),
        ("available", bytes("MemAvailable")?),
    ]))
}

fn machine() -> impl Output {
    modreg_linux::sys::process::uname(|names| &names.machine)
}

fn hostname() -> impl Output {
    modreg_linux::sys::process::uname(|names| &names.nodename)
}
