//! `cargo xtask test`: runs steps side by side, and reports what passed, failed and was left out.

mod lints;
mod needs;
mod steps;

pub use steps::under_thread_sanitizer;

use crate::{Result, folder};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;
use steps::{STEPS, Scope, Step};

/// Starts a line by which a step or a test says that it did not check something.
pub const LEFT_OUT: &str = "left out: ";

/// What became of a step that ran in a process of its own.
struct Report {
    has_passed: bool,
    verdict: String,
    left_out: Vec<String>,
}

/// This program again. Its path would not do, as a test may build it anew.
fn own_program() -> String {
    format!("/proc/{}/exe", std::process::id())
}

/// Seconds of processor time that this process's finished children have used.
fn children_seconds() -> Result<u64> {
    const TICKS_PER_SECOND: u64 = 100;
    let status = fs::read_to_string("/proc/self/stat")?;
    let after_name = status.rsplit(") ").next().unwrap_or_default();
    // `cutime` and `cstime` of proc_pid_stat(5).
    let ticks = after_name
        .split(' ')
        .skip(13)
        .take(2)
        .map(str::parse::<u64>);
    Ok(ticks.sum::<std::result::Result<u64, _>>()? / TICKS_PER_SECOND)
}

fn times_since(start: Instant) -> Result<String> {
    let elapsed = start.elapsed().as_secs();
    let used = children_seconds()?;
    Ok(format!("{elapsed} s, with {used} s of processor time"))
}

fn run_here(step: &Step, scope: Scope) -> Result {
    needs::install(&[step], scope)?;
    let start = Instant::now();
    let outcome = (step.work)(scope);
    let verdict = if outcome.is_ok() { "passed" } else { "FAILED" };
    println!("==== {}: {verdict} in {}", step.name, times_since(start)?);
    outcome
}

/// What a line of a step's output says was left out: by [`LEFT_OUT`], or by libtest for `#[ignore]`.
fn omission(line: &str) -> Option<String> {
    if let Some((_, what)) = line.split_once(LEFT_OUT) {
        return Some(what.into());
    }
    let (test, reason) = line.strip_prefix("test ")?.split_once(" ... ignored")?;
    Some(format!("{test}{reason}"))
}

/// Runs a step with its output in `target/logs/`, and shows that output if the step fails.
fn run_apart(step: &Step, scope: Scope) -> Result<Report> {
    let path = folder("logs")?.join(format!("{}.log", step.name));
    let log = File::create(&path)?;
    println!("==== {}: started", step.name);
    let status = Command::new(own_program())
        .args(["test", step.name])
        .args((scope == Scope::All).then_some("--all"))
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .status()?;
    let output = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    let verdict = output
        .lines()
        .rfind(|line| line.starts_with(&format!("==== {}: ", step.name)))
        .map_or(format!("==== {}: FAILED", step.name), String::from);
    if status.success() {
        println!("{verdict}");
    } else {
        println!("{output}");
    }
    Ok(Report {
        has_passed: status.success(),
        verdict,
        left_out: output.lines().filter_map(omission).collect(),
    })
}

/// Gives a report for each step, in their order. Steps that need nothing start during the set-up.
fn run_side_by_side(steps: &[&Step], scope: Scope) -> Result<Vec<Report>> {
    // One more than there are cores, since a step may sleep, link, or wait for another's build.
    let workers = std::thread::available_parallelism()?.get().min(8) + 1;
    let reports = Vec::from_iter(steps.iter().map(|_| OnceLock::new()));
    let queue = Mutex::new(steps.iter().zip(&reports));
    let next = || queue.lock().ok()?.next();
    let is_set_up = OnceLock::new();
    std::thread::scope(|threads| {
        for _ in 0..workers {
            threads.spawn(|| {
                while let Some((step, report)) = next() {
                    if step.needs.is_empty() || *is_set_up.wait() {
                        report.get_or_init(|| run_apart(step, scope));
                    }
                }
            });
        }
        let outcome = needs::install(steps, scope);
        is_set_up.get_or_init(|| outcome.is_ok());
        outcome
    })?;
    let reports = reports.into_iter().map(OnceLock::into_inner);
    reports
        .map(|report| report.ok_or("a step did not run")?)
        .collect()
}

fn summarize(steps: &[&Step], reports: &[Report]) -> Result {
    println!("\nLeft out:");
    for (step, report) in steps.iter().zip(reports) {
        for what in BTreeSet::from_iter(&report.left_out) {
            println!("  {}: {what}", step.name);
        }
    }
    let not_run: Vec<_> = STEPS
        .iter()
        .map(|step| step.name)
        .filter(|&name| steps.iter().all(|step| step.name != name))
        .collect();
    if !not_run.is_empty() {
        println!("  the steps {}", not_run.join(", "));
        println!("`cargo xtask test --all` runs every step, and the tests that say --all.");
    }
    println!("\nEach step's output is in target/logs/.");
    for report in reports {
        println!("{}", report.verdict);
    }
    match reports.iter().filter(|report| !report.has_passed).count() {
        0 => Ok(()),
        failed => Err(format!("{failed} of {} steps failed", reports.len()).into()),
    }
}

fn step_named(name: &str) -> Result<&'static Step> {
    let known = || Vec::from_iter(STEPS.iter().map(|step| step.name)).join(", ");
    let found = STEPS.iter().find(|step| step.name == name);
    found.ok_or_else(|| format!("no step {name}: choose among {}", known()).into())
}

/// Runs the steps of these names, or else the default ones. `all` adds the slow tests of each step
/// and, without names, the other steps. A step that fails does not stop the rest.
pub fn test(names: &[String], all: bool) -> Result {
    let scope = if all { Scope::All } else { Scope::Default };
    let steps: Vec<&Step> = match names {
        [] => STEPS.iter().filter(|step| step.scope <= scope).collect(),
        [name] => return run_here(step_named(name)?, scope),
        _ => Result::from_iter(names.iter().map(|name| step_named(name)))?,
    };
    let start = Instant::now();
    let reports = run_side_by_side(&steps, scope)?;
    let outcome = summarize(&steps, &reports);
    println!("==== in all, {}", times_since(start)?);
    outcome
}

#[cfg(test)]
mod tests {
    use super::omission;

    #[test]
    fn ignored_tests_and_partial_checks_are_found_in_a_log() {
        let log = "test a::b ... ok\n\
                   test a::c ... ignored, --all: endurance\n\
                   test a::d ... left out: a::e: it needs root\n\
                   test result: ok. 3 passed; 0 failed; 1 ignored";
        assert_eq!(
            Vec::from_iter(log.lines().filter_map(omission)),
            ["a::c, --all: endurance", "a::e: it needs root"]
        );
    }
}
