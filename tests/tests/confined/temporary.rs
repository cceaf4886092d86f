//! The temporary folder, and `disk`.

use crate::*;
use std::path::PathBuf;

const EFBIG: i64 = -27;
const ENOSPC: i64 = -28;

/// The agent, at work in its temporary folder.
fn enter(scratch: &Scratch, lines: &str) -> (Shell, PathBuf) {
    enter_on(scratch, board_with(scratch, lines))
}

fn enter_on(scratch: &Scratch, mut board: Command) -> (Shell, PathBuf) {
    std::fs::create_dir_all(scratch.path("tmp")).unwrap();
    let mut shell = Shell::start(board.env("TMPDIR", scratch.path("tmp")), "");
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    let folder = shell.ok("agent.variable TMPDIR").as_str().unwrap().into();
    (shell, folder)
}

/// Leaves a closed file of so many KiB.
#[track_caller]
fn store(shell: &mut Shell, name: &str, size: u32) {
    let file = attempt(shell, &format!("fill {name} {size}"));
    assert_eq!(attempt(shell, &format!("close {file}")), 0, "{file}");
}

#[test]
fn a_full_folder_refuses_more_until_there_is_room_again() {
    let scratch = Scratch::default();
    let (mut shell, _) = enter(&scratch, "disk = 1M\nrestart_delay = 0");
    for size in [400, 1000, 1000] {
        store(&mut shell, "a", size);
        assert_eq!(attempt(&mut shell, "remove a"), 0);
    }
    assert_eq!(attempt(&mut shell, "fill a 1100"), EFBIG);
    assert_eq!(attempt(&mut shell, "create b"), ENOSPC);
    shell.err("agent.run crash");
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    store(&mut shell, "a", 1020);
    assert_eq!(attempt(&mut shell, "create b"), ENOSPC);
    assert!(attempt(&mut shell, "hold a") > 0);
    assert_eq!(attempt(&mut shell, "remove a"), 0);
    // Only the room of its name has come free.
    assert_eq!(attempt(&mut shell, "mkdir b"), 0);
    assert_eq!(attempt(&mut shell, "mkdir c"), ENOSPC);
    shell.err("agent.run crash");
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    assert_eq!(attempt(&mut shell, "hide a 1020"), 0);
    assert_eq!(attempt(&mut shell, "create c"), ENOSPC);
    assert_eq!(lacking(&mut shell), ["disk = 2M"]);
}

#[test]
fn disk_does_not_limit_a_granted_folder_and_is_kept_all_the_same() {
    let scratch = Scratch::default();
    let large = scratch.path("data/large");
    let (mut shell, folder) = enter(&scratch, "disk = 1M\nwrite = data");
    assert!(attempt(&mut shell, "fill small 1") > 0);
    assert!(attempt(&mut shell, &format!("fill {large} 3000")) > 0);
    assert_eq!(attempt(&mut shell, &format!("rename {large} large")), EXDEV);
    shell.ask("agent.run hide a 3000");
    wait_for("the runner's end", || !folder.exists());
    assert_eq!(lacking(&mut shell), ["disk = 2M"]);
}

#[test]
fn each_runner_has_an_empty_one_that_goes_with_it() {
    let scratch = Scratch::default();
    // As a broker leaves it that is killed.
    scratch.write("tmp/modreg-tmp.abcdef/left/over", "");
    let (mut neighbour, neighbours) = enter(&scratch, "");
    assert!(attempt(&mut neighbour, "create file") > 0);
    let (mut shell, first) = enter(&scratch, "");
    assert_eq!(
        attempt(&mut shell, &format!("read {}/file", neighbours.display())),
        EACCES
    );
    assert_eq!(attempt(&mut shell, "mkdir inner"), 0);
    assert!(attempt(&mut shell, "create inner/file") > 0);
    shell.err("agent.run crash");
    assert!(!first.exists());
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    shell.child().signal("KILL");
    neighbour.finish();
    let count = || std::fs::read_dir(scratch.path("tmp")).unwrap().count();
    wait_for("the folders to go", || count() == 0);
}

#[test]
fn each_restart_removes_what_a_killed_broker_has_left() {
    let scratch = Scratch::default();
    let (mut shell, _) = enter(&scratch, "");
    let left = scratch.write("tmp/modreg-tmp.abcdef/left", "");
    shell.err("agent.run crash");
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    assert!(!Path::new(&left).exists());
}

#[test]
fn a_file_that_is_closed_before_the_broker_looks_still_ends_its_runner() {
    let scratch = Scratch::default();
    let (mut shell, folder) = enter(&scratch, "disk = 1M");
    shell.ask("agent.run burst a 3000");
    wait_for("the runner's end", || !folder.exists());
    assert_eq!(lacking(&mut shell), ["disk = 2M"]);
}

#[test]
fn a_file_counts_once_and_only_while_it_is_there() {
    let scratch = Scratch::default();
    let (mut shell, _) = enter(&scratch, "disk = 1M");
    store(&mut shell, "a", 700);
    for call in [
        "link a b",
        "link a c",
        "remove c",
        "mkdir d",
        "write a",
        "write b",
        "churn 300",
    ] {
        assert!(attempt(&mut shell, call) >= 0, "{call}");
    }
    store(&mut shell, "e", 250);
    assert_eq!(lacking(&mut shell), [""; 0]);
}

#[test]
fn a_file_that_is_replaced_counts_while_it_is_read() {
    let scratch = Scratch::default();
    let (mut shell, _) = enter(&scratch, "disk = 1M");
    store(&mut shell, "a", 1016);
    store(&mut shell, "b", 0);
    let reader = attempt(&mut shell, "hold a");
    assert_eq!(attempt(&mut shell, "rename b a"), 0);
    assert_eq!(attempt(&mut shell, "mkdir c"), 0);
    assert_eq!(attempt(&mut shell, "mkdir d"), ENOSPC);
    assert_eq!(attempt(&mut shell, &format!("close {reader}")), 0);
    store(&mut shell, "d", 600);
}

#[test]
fn a_broker_that_is_short_of_descriptors_forgets_no_file() {
    let scratch = Scratch::default();
    let board = after("ulimit -n 64", &board_with(&scratch, "disk = 1M"));
    let (mut shell, folder) = enter_on(&scratch, board);
    for depth in 1..=30 {
        assert_eq!(
            attempt(&mut shell, &format!("mkdir {}", "d/".repeat(depth))),
            0
        );
    }
    store(&mut shell, &format!("{}a", "d/".repeat(30)), 500);
    // The broker keeps a descriptor for each, and then has too few to reach that file.
    for _ in 0..35 {
        assert_eq!(attempt(&mut shell, "hide b 1"), 0);
    }
    assert_eq!(attempt(&mut shell, "fill c 600"), EFBIG);
    shell.err("agent.run crash");
    assert!(!folder.exists());
}

#[test]
fn without_leases_room_comes_free_and_open_files_count() {
    let scratch = Scratch::default();
    let board = on_a_system_without(&scratch, "lease", &board_with(&scratch, "disk = 1M"));
    let (mut shell, _) = enter_on(&scratch, board);
    let file = attempt(&mut shell, "fill a 1020");
    assert_eq!(attempt(&mut shell, "remove a"), 0);
    assert_eq!(attempt(&mut shell, "mkdir b"), ENOSPC);
    assert_eq!(attempt(&mut shell, &format!("close {file}")), 0);
    for _ in 0..3 {
        store(&mut shell, "a", 700);
        assert_eq!(attempt(&mut shell, "remove a"), 0);
    }
}
