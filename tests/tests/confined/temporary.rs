//! The temporary folder, and `disk`.

use crate::*;
use std::path::PathBuf;

const EFBIG: i64 = -27;
const ENOSPC: i64 = -28;

/// The agent, at work in its temporary folder.
fn enter(scratch: &Scratch, lines: &str) -> (Shell, PathBuf) {
    std::fs::create_dir_all(scratch.path("tmp")).unwrap();
    let mut shell = Shell::start(
        board_with(scratch, lines).env("TMPDIR", scratch.path("tmp")),
        "",
    );
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    let folder = shell.ok("agent.variable TMPDIR").as_str().unwrap().into();
    (shell, folder)
}

#[test]
fn a_full_folder_refuses_more_until_there_is_room_again() {
    let scratch = Scratch::default();
    let (mut shell, _) = enter(&scratch, "disk = 1M\nrestart_delay = 0");
    for size in [400, 1000, 1000] {
        let file = attempt(&mut shell, &format!("fill a {size}"));
        assert_eq!(attempt(&mut shell, &format!("close {file}")), 0);
        assert_eq!(attempt(&mut shell, "remove a"), 0);
    }
    assert_eq!(attempt(&mut shell, "fill a 1100"), EFBIG);
    assert_eq!(attempt(&mut shell, "create b"), ENOSPC);
    shell.err("agent.run crash");
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    let file = attempt(&mut shell, "fill a 1020");
    assert_eq!(attempt(&mut shell, &format!("close {file}")), 0);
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
