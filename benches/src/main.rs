//! `cargo xtask bench`. Every workload is a command that takes a count and prints nanoseconds for one.

mod fixtures;
mod installs;
mod processes;
mod sockets;
mod work;

use serde_json::json;
use std::path::Path;
use std::process::Command;
use xtask::{Result, read};

const ROUNDS: usize = 21;

/// What is measured, by which host, its workload, and how many make one timing.
type Row = (&'static str, &'static str, &'static str, i64);

/// Each row is compared with the first of its group.
#[rustfmt::skip]
const GROUPS: &[&[Row]] = &[
    &[
        ("function pointer, Rust host", "rust", "pointer", 10_000_000),
        ("libloading", "rust", "libloading", 10_000_000),
        ("abi_stable", "rust", "abi_stable", 10_000_000),
        ("modreg bound call, Rust host", "rust", "bound", 10_000_000),
        ("PHP extension function", "php", "direct", 1_000_000),
    ],
    &[
        ("function pointer, C host", "c", "pointer", 10_000_000),
        ("modreg bound call, C host", "c", "bound", 10_000_000),
    ],
    &[
        ("by name: hashbrown with foldhash", "rust", "hashbrown", 1_000_000),
        ("by name: modreg, 10 x 16", "rust", "name:16", 1_000_000),
        ("by name: modreg, 10 x 256", "rust", "name:256", 1_000_000),
        ("by name: linear strcmp", "c", "strcmp", 200_000),
        ("by name: dlsym", "c", "dlsym", 200_000),
        ("by name: PHP", "php", "named", 200_000),
    ],
    &[
        ("empty request, the 2 hooked modules alone", "rust", "request:2", 1_000_000),
        ("empty request, 32 modules", "rust", "request:32", 1_000_000),
    ],
    &[("deferred call, started and finished", "rust", "deferred", 200_000)],
    &[
        ("load: bare dlopen and dlsym", "rust", "dlopen", 300),
        ("load: modreg, unsealed", "rust", "load", 300),
        ("load: modreg, sealed", "rust", "load-sealed", 100),
        ("load: modreg, signed", "rust", "load-signed", 20),
    ],
    &[
        ("start of 25 modules", "rust", "start:25", 100),
        ("start of 250 modules", "rust", "start:250", 10),
    ],
    &[
        ("start of 26 add-ons with 2,600 keys", "rust", "keys-start", 2),
        ("reconfigure of the same", "rust", "keys-reconfigure", 2),
    ],
    &[
        ("process: bare C dlopen host", "spawn", "./bare_host", 50),
        ("process: board", "spawn", "BOARD -d extension_dir=. -l counter call counter.add 2 40", 50),
    ],
    &[
        ("bare SOCK_SEQPACKET round trip", "pinned", "round-trip", 10_000),
        ("isolated call, and KiB of runner and broker", "pinned", "isolated", 10_000),
        ("brokered open", "pinned", "open", 5_000),
        ("socket, line protocol", "pinned", "lines", 5_000),
        ("socket, Varlink", "pinned", "varlink", 5_000),
        ("socket, lines, 60 idle and 200 pending", "pinned", "lines-crowded", 5_000),
        ("socket, Varlink, 60 idle and 200 pending", "pinned", "varlink-crowded", 5_000),
        ("socket, lines, client blocked in read", "pinned", "lines-blocking", 5_000),
        ("sd-bus with no daemon", "pinned", "sd-bus", 5_000),
    ],
    &[
        ("2 MiB: a new memfd, read through a mapping", "pinned", "memfd", 50),
        ("2 MiB: an isolated add-on's argument", "pinned", "frame-argument", 50),
    ],
    &[
        ("empty isolated call", "pinned", "frame-none", 10_000),
        ("the same with a descriptor of 2 MiB", "pinned", "frame-descriptor", 10_000),
    ],
    &[
        ("bare fork, exec and dlopen", "pinned", "fork-exec-dlopen", 30),
        ("first answer after a crash", "pinned", "restart", 30),
    ],
    &[
        ("64 MiB: sha512sum, cp and sync", "disk", "tools:64", 1),
        ("64 MiB: install of a signed bundle", "disk", "install:64", 1),
    ],
    &[
        ("install of 6 MiB, and the board's peak KiB", "disk", "install:6", 1),
        ("install of 64 MiB, and the same", "disk", "install:64", 1),
    ],
    &[("longest wait of another client meanwhile", "disk", "wait:64", 1)],
    &[("deepest stack of a load, bytes", "stack", "stack-load", 1)],
    &[("deepest stack of a call, bytes", "stack", "stack-call", 1)],
];

struct Bench<'a> {
    folder: &'a Path,
    dist: &'a Path,
}

impl Bench<'_> {
    fn command(&self, (_, host, work, ..): Row, count: i64) -> Result<Vec<String>> {
        let (work, count, text) = (work.to_owned(), count.to_string(), |path: &Path| {
            path.display().to_string()
        });
        Ok(match host {
            "c" => vec!["./drivers".into(), work, count],
            "php" => vec![
                "php".into(),
                "-n".into(),
                "-dextension=./php_peer.so".into(),
                text(&xtask::root().join("benches/c/peer.php")),
                work,
                count,
            ],
            "spawn" => ["./drivers", "spawn", &count]
                .into_iter()
                .chain(work.split(' '))
                .map(|word| word.replace("BOARD", &text(&self.dist.join("board"))))
                .collect(),
            _ => vec![
                text(&std::env::current_exe()?),
                match host {
                    "pinned" => "--pinned",
                    "disk" => "--disk",
                    _ => "--work",
                }
                .into(),
                work,
                count,
            ],
        })
    }

    fn numbers(&self, command: &[String]) -> Result<Vec<f64>> {
        let printed = read(
            Command::new(&command[0])
                .args(&command[1..])
                .current_dir(self.folder),
        )?;
        Ok(printed
            .split_whitespace()
            .map(str::parse)
            .collect::<std::result::Result<_, _>>()?)
    }

    fn instructions(&self, command: &[String]) -> Result<f64> {
        read(
            Command::new("valgrind")
                .args([
                    "-q",
                    "--tool=callgrind",
                    "--callgrind-out-file=callgrind.out",
                ])
                .args(command)
                .current_dir(self.folder),
        )?;
        let report = std::fs::read_to_string(self.folder.join("callgrind.out"))?;
        Ok(report
            .lines()
            .find_map(|line| line.strip_prefix("summary: "))
            .ok_or("callgrind gave no summary")?
            .parse()?)
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn measure(dist: &Path, as_json: bool) -> Result {
    let bench = Bench {
        folder: &xtask::folder("bench/fixtures")?,
        dist,
    };
    let php = fixtures::build(bench.folder, dist)?;
    installs::pack(bench.folder, dist)?;
    let rows: Vec<Row> = GROUPS.concat();
    let base_of = |row: Row| {
        GROUPS
            .iter()
            .find(|group| group.contains(&row))
            .and_then(|group| rows.iter().position(|first| *first == group[0]))
    };
    let present = |row: usize| php || rows[row].1 != "php";
    let mut samples = vec![Vec::new(); rows.len()];
    // Round by round, so that a slow spell of the machine falls on all alike.
    for row in (0..ROUNDS)
        .flat_map(|_| 0..rows.len())
        .filter(|&row| present(row))
    {
        samples[row].push(bench.numbers(&bench.command(rows[row], rows[row].3)?)?);
    }
    let mut results = Vec::new();
    for (at, row @ (name, host, work, count)) in rows
        .iter()
        .copied()
        .enumerate()
        .filter(|(at, _)| present(*at))
    {
        let base = base_of(row).unwrap_or(at);
        let value = |column: usize| {
            median(
                samples[at]
                    .iter()
                    .filter_map(|sample| sample.get(column).copied()),
            )
        };
        let ratio = |column: usize| {
            median(
                samples[at]
                    .iter()
                    .zip(&samples[base])
                    .filter_map(|(ours, theirs)| Some(ours.get(column)? / theirs.get(column)?)),
            )
        };
        let few = (count / 100).max(5);
        // The difference between two counts leaves out all but the loop.
        let instructions = match host {
            "spawn" | "stack" | "pinned" | "disk" => None,
            _ => Some(
                (bench.instructions(&bench.command(row, 2 * few)?)?
                    - bench.instructions(&bench.command(row, few)?)?)
                    / few as f64,
            ),
        };
        results.push(match host {
            "stack" => json!({"name": name, "work": work, "bytes": value(0)}),
            _ => json!({"name": name, "work": work, "ns": value(0), "against": rows[base].0, "time_ratio": ratio(0), "instructions": instructions, "rss_kib": value(1), "rss_ratio": ratio(1), "context_switches": value(2)}),
        });
    }
    if as_json {
        println!("{}", json!({"php_installed": php, "results": results}));
        return Ok(());
    }
    println!(
        "{:42} {:>12} {:>7} {:>13} {:>8} {:>7} {:>8}",
        "Work", "ns", "ratio", "instructions", "KiB", "ratio", "switches"
    );
    for result in &results {
        let cell = |key: &str, digits: usize| {
            result[key]
                .as_f64()
                .map_or(String::new(), |value| format!("{value:.digits$}"))
        };
        let (name, first) = (
            result["name"].as_str().unwrap_or(""),
            cell("ns", 1) + &cell("bytes", 0),
        );
        println!(
            "{name:42} {first:>12} {:>7} {:>13} {:>8} {:>7} {:>8}",
            cell("time_ratio", 2),
            cell("instructions", 0),
            cell("rss_kib", 0),
            cell("rss_ratio", 2),
            cell("context_switches", 1)
        );
    }
    if !php {
        println!("PHP was not measured: php-config is not installed.");
    }
    Ok(())
}

fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--work", name, count] => work::run(name, count.parse()?).map(|value| println!("{value}")),
        ["--pinned", name, count] => processes::run(name, count.parse()?)
            .map(|values| values.iter().for_each(|value| println!("{value}"))),
        ["--disk", name, _] => installs::measure(name)
            .map(|values| values.iter().for_each(|value| println!("{value}"))),
        [dist, rest @ ..] => measure(Path::new(dist), rest == ["--json"]),
        [] => Err("run this with: cargo xtask bench".into()),
    }
}
