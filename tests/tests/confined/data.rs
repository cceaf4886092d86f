//! The data folder of a confined add-on, and the files of its release.

use crate::*;
use std::os::unix::fs::{MetadataExt, symlink};

fn start(scratch: &Scratch, keys: &[&str]) -> Shell {
    let mut board = scratch.board();
    board.args(["-d", "state_dir=state", "-d", "install_dir=state/installed"]);
    Shell::start(isolate(&mut board, "keeper", keys), "")
}

#[test]
fn it_reaches_its_own_data_through_a_linked_state_dir_and_no_other() {
    let scratch = Scratch::default();
    scratch.write("partition/data/keeper/notes", "old");
    scratch.write("partition/data/keeper2/notes", "another's");
    scratch.write("partition/settings", "");
    symlink("partition", scratch.path("state")).unwrap();
    scratch.keeper("keeper.so", 2, "");
    let mut shell = start(&scratch, &[]);
    assert_eq!(shell.ok("keeper.notes"), "old<2>");
    for other in ["data/keeper2/notes", "data/keeper.v0-0-0/notes", "settings"] {
        let path = scratch.path(&format!("state/{other}"));
        assert_has!(
            shell.err(&format!("keeper.peek {path}")),
            "Permission denied"
        );
    }
}

#[test]
fn disk_counts_what_earlier_runs_have_left_and_lets_it_be_deleted() {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 1, "");
    start(&scratch, &["disk=1M"]).ok("keeper.fill 640");
    let mut shell = start(&scratch, &["disk=1M"]);
    assert_has!(shell.err("keeper.fill 640"), "too large");
    assert_has!(shell.err("keeper.add a"), "No space left");
    let size = || {
        scratch
            .0
            .join("state/data/keeper/bulk")
            .metadata()
            .unwrap()
            .len()
    };
    assert!((900 << 10..=1 << 20).contains(&size()));
    shell.finish();
    let mut shell = start(&scratch, &["disk=256K"]);
    assert_has!(shell.err("keeper.fill 64"), "too large");
    shell.ok("keeper.clear");
    shell.ok("keeper.fill 128");
    assert_eq!(shell.ok("keeper.found"), 1);
    assert!(!shell.finish().err.contains("restarting"));
}

#[test]
fn the_folder_belongs_to_the_add_ons_user_also_after_that_or_the_version_changes() {
    let scratch = Scratch::default();
    if scratch.0.metadata().unwrap().uid() != 0 {
        return left_out("another user's data folder, which needs root");
    }
    let owner = |name: &str| {
        let path = scratch.path(&format!("state/data/keeper/{name}"));
        std::fs::metadata(path).unwrap().uid()
    };
    for (version, user, notes) in [
        (1, "65534", "x"),
        (1, "4242", "xx"),
        (2, "4242", "xx<2>x"),
        (2, "", "xx<2>xx"),
    ] {
        scratch.keeper("keeper.so", version, "");
        let key = format!("user={user}");
        let mut shell = start(&scratch, &[key.as_str()][..usize::from(!user.is_empty())]);
        shell.ok("keeper.add x");
        assert_eq!(shell.ok("keeper.notes"), notes);
        assert_eq!([owner("."), owner("notes")], [user.parse().unwrap_or(0); 2]);
        shell.finish();
    }
}

#[test]
fn it_reads_the_files_of_its_release_but_not_those_beside_a_loose_file() {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 0, "");
    scratch.write("calibration", "loose");
    let mut shell = start(&scratch, &[]);
    assert_has!(shell.err("keeper.shipped"), "Permission denied");
    shell.finish();
    let mut shell = Shell::start(&mut scratch.board(), "-l keeper");
    assert_eq!(shell.ok("keeper.shipped"), "loose");
    scratch.keeper("state/installed/keeper/1/keeper.so", 0, "(void)count");
    scratch.write("state/installed/keeper/1/calibration", "1.02");
    assert_eq!(start(&scratch, &[]).ok("keeper.shipped"), "1.02");
}
