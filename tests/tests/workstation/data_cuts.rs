//! A change of data version, cut short by strace at each call that changes the disk.

use crate::*;
use std::collections::{HashMap, HashSet};

const CHANGES: &str = "openat,mkdir,mkdirat,write,sendfile,ftruncate,fchmod,fchownat,utimensat,symlinkat,unlinkat,renameat,renameat2,fsync,syncfs";

/// `board call keeper.notes` with the add-on in the folder `version`, after `prefix`. Where there is an
/// `install_dir`, version 2 is the one that is installed.
fn boot(scratch: &Scratch, prefix: &str, version: &str) -> Output {
    let addon = match version == "2" && scratch.0.join("installed").exists() {
        true => "-d install_dir=installed".into(),
        false => format!("-l {version}/keeper.so"),
    };
    let script = format!("{prefix} \"$@\" -d state_dir=state {addon} call keeper.notes");
    run(&mut scratch.board_in(&script), "")
}

/// From the folder `before`, a boot of `version` is cut short. Versions 1 and 2 must then each find one of their `notes`.
fn survives(scratch: &Scratch, version: &str, notes: [&[&str]; 2]) {
    let traced = |options: &str| {
        let prefix = format!(
            "rm -rf state; cp -a before state; strace -o trace -e trace={CHANGES} {options}"
        );
        boot(scratch, &prefix, version)
    };
    traced("");
    let trace = scratch.read("trace");
    let mut counts = HashMap::<_, usize>::new();
    let mut seen = HashSet::new();
    let mut has_begun = false;
    for (name, call) in trace
        .lines()
        .filter_map(|line| Some((line.split_once('(')?.0, line)))
    {
        let nth = *counts
            .entry(name)
            .and_modify(|count| *count += 1)
            .or_insert(1);
        has_begun |= call.contains("state/data");
        if !has_begun || name == "openat" && !call.contains("O_CREAT") {
            continue;
        }
        for fault in ["signal=KILL", "error=ENOSPC"] {
            traced(&format!("-e inject={name}:{fault}:when={nth}"));
            let prefixes = [
                "rm -rf cut; cp -a state cut;",
                "rm -rf state; mv cut state;",
            ];
            for ((next, prefix), allowed) in ["1", "2"].into_iter().zip(prefixes).zip(notes) {
                let output = boot(scratch, prefix, next);
                let found = output.out.trim_end().to_owned();
                assert!(
                    allowed.contains(&&*found),
                    "{fault} at {call}: {next} has {output:?}"
                );
                assert_eq!(
                    scratch.read("state/data/keeper/sub/file"),
                    "kept",
                    "{fault} at {call}"
                );
                assert!(!scratch.0.join("state/data/.keeper.new").exists());
                seen.insert(found);
            }
        }
    }
    assert_eq!(seen.len(), notes.concat().len(), "{seen:?}");
}

/// Version 1 has run, and has left a note.
fn device() -> Scratch {
    let scratch = Scratch::default();
    scratch.keeper("1/keeper.so", 1, "");
    scratch.keeper("2/keeper.so", 2, "");
    boot(&scratch, "", "1").ok();
    scratch.write("state/data/keeper/notes", "a");
    scratch.write("state/data/keeper/sub/file", "kept");
    scratch
}

fn freeze(scratch: &Scratch) {
    std::fs::rename(scratch.path("state"), scratch.path("before")).unwrap();
}

#[test]
fn a_conversion_is_whole_or_is_made_again_from_the_original() {
    let scratch = device();
    freeze(&scratch);
    survives(&scratch, "2", [&["a"], &["a<2>"]]);
}

#[test]
#[ignore = "--all: some 300 starts of a board"]
fn a_start_that_fails_leaves_the_original_however_far_it_is_taken_back() {
    let scratch = device();
    scratch.keeper(
        "bad/keeper.so",
        2,
        r#"return modreg_fail(context, 1, "no bus")"#,
    );
    freeze(&scratch);
    survives(&scratch, "bad", [&["a"], &["a<2>"]]);
}

#[test]
fn going_back_is_whole_or_has_not_happened() {
    let scratch = device();
    boot(&scratch, "", "2").ok();
    scratch.write("state/data/keeper/notes", "a<2>b");
    freeze(&scratch);
    survives(&scratch, "1", [&["a"], &["a<2>b", "a<2>"]]);
}

#[test]
fn a_committed_release_regains_its_folder_wherever_its_return_is_cut() {
    let scratch = device();
    let mut board = scratch.board();
    let mut shell = Shell::start(&mut board, "-d state_dir=state -d install_dir=installed");
    for line in ["install 2/keeper.so", "commit keeper", "keeper.add b"] {
        shell.ok(line);
    }
    shell.finish();
    boot(&scratch, "", "1").ok();
    freeze(&scratch);
    survives(&scratch, "2", [&["a"], &["a<2>b"]]);
}

#[test]
fn a_slow_copy_does_not_count_against_start_timeout_even_without_a_data_version() {
    let scratch = device();
    scratch.keeper("0/keeper.so", 0, "");
    // Without its original, version 0 gets a copy.
    std::fs::remove_dir(scratch.path("state/data/keeper.v0-0-0")).unwrap();
    let script = r#"strace -o trace -e trace=syncfs -e inject=syncfs:delay_enter=4s:when=1 \
        "$@" -d state_dir=state -d start_timeout=3 -l 0/keeper.so call keeper.notes"#;
    assert_eq!(run(&mut scratch.board_in(script), "").ok(), "a<0>");
    assert_has!(scratch.read("trace"), "DELAYED");
}
