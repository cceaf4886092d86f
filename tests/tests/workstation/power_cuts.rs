//! `install`, `rollback` and `save`, cut short at each of their system calls by strace.

use crate::*;
use std::collections::HashMap;

const WRITES: [&str; 8] = [
    "write",
    "fsync",
    "mkdir",
    "mkdirat",
    "rename",
    "renameat",
    "renameat2",
    "openat",
];

/// A device that runs version 2 with the level 5, and has version 3 at hand. Each is signed.
fn device() -> Scratch {
    let scratch = Scratch::default();
    scratch.signify("-G -n -p key.pub -s key.sec");
    for (path, gives) in [("factory/fan", "1"), ("two/fan", "2"), ("three/fan", "3")] {
        let items = r#"X(SETTING, level, "int", "runtime", "1", "") X(SETTING, other, "int", "runtime", "1", "")"#;
        Addon::new(path).gives(gives).items(items).build(&scratch);
        scratch.signify(&format!("-S -s key.sec -m {path}.so"));
    }
    scratch.write("a.ini", "trusted_key = key.pub\nextension_dir = factory\ninstall_dir = data/addons\nstate_dir = data/state\nextension = fan\n");
    let script = "mkdir data; printf '%s\\n' 'install two/fan.so' 'save fan.level 5' 'save fan.other 9' | board -c a.ini shell; mv data before";
    run(&mut user_shell(&scratch.0, script), "").ok();
    scratch
}

/// Runs one command on a fresh copy of the device's data.
fn traced(scratch: &Scratch, line: &str, options: &str) -> Output {
    scratch.write("line", format!("{line}\n"));
    run(
        &mut user_shell(
            &scratch.0,
            &format!(
                "rm -rf data; cp -r before data; strace -o trace {options} board -c a.ini shell < line"
            ),
        ),
        "",
    )
}

/// The version, the level and the other setting at the next start, which must have nothing to report.
fn next_start(scratch: &Scratch) -> String {
    let output = run(
        &mut user_shell(
            &scratch.0,
            "printf '%s\\n' fan.get 'get fan.level' 'get fan.other' | board -c a.ini shell",
        ),
        "",
    );
    assert_eq!(output.err, "");
    output.ok().replace('\n', " ")
}

fn survives(line: &str, new: &str) {
    let (scratch, old) = (device(), "2 5 9");
    traced(&scratch, line, "").ok();
    let (trace, mut counts) = (scratch.read("trace"), HashMap::<_, usize>::new());
    assert_eq!(next_start(&scratch), new);
    let calls = trace
        .lines()
        .filter_map(|call| Some((call.split_once('(')?.0, call)))
        .map(|(name, call)| {
            (
                name,
                *counts
                    .entry(name)
                    .and_modify(|count| *count += 1)
                    .or_insert(1),
                call,
            )
        });
    let calls: Vec<_> = calls
        .skip_while(|(name, _, call)| *name != "read" || !call.contains(line))
        .collect();
    // What a kill cannot show: the rename reaches the disk, and not before what it publishes.
    let rename = calls
        .iter()
        .position(|call| call.0.starts_with("rename"))
        .unwrap();
    let syncs = |calls: &[(&str, usize, &str)]| calls.iter().any(|call| call.0 == "fsync");
    assert!(syncs(&calls[rename..]) && (syncs(&calls[..rename]) || line.starts_with("rollback")));
    let mut seen = HashMap::<_, usize>::new();
    for (name, nth, call) in calls {
        traced(
            &scratch,
            line,
            &format!("-e inject={name}:signal=KILL:when={nth}"),
        );
        let state = next_start(&scratch);
        assert!(state == old || state == new, "killed at {call}: {state}");
        *seen.entry(state).or_default() += 1;
        if WRITES.contains(&name) && (name != "openat" || call.contains("O_CREAT")) {
            let output = traced(
                &scratch,
                line,
                &format!("-e inject={name}:error=ENOSPC:when={nth}"),
            );
            let state = next_start(&scratch);
            assert!(
                state == new || state == old && output.err.contains("No space left"),
                "no space at {call}: {state}, {output:?}"
            );
        }
    }
    assert_eq!(seen.len(), 2);
    println!("{line}: {seen:?}");
}

#[test]
fn an_install_leaves_the_old_version_or_the_new() {
    survives("install three/fan.so", "3 5 9");
}

#[test]
fn a_rollback_does_too() {
    survives("rollback fan", "1 5 9");
}

#[test]
fn a_save_leaves_whole_settings() {
    survives("save fan.level 6", "2 6 9");
}
