//! Data folders and their versions.

use modreg_tests::*;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::process::Command;

const FAIL: &str = r#"return modreg_fail(context, 1, "no bus")"#;

fn board(scratch: &Scratch, isolation: Option<&[&str]>) -> Command {
    let mut board = scratch.board();
    board.args(["-d", "state_dir=state", "-d", "extension=keeper"]);
    if let Some(keys) = isolation {
        isolate(&mut board, "keeper", keys);
    }
    board
}

fn start(scratch: &Scratch) -> Shell {
    Shell::start(&mut board(scratch, None), "")
}

/// What its start found, and its notes.
fn seen(shell: &mut Shell) -> Value {
    json!([shell.ok("keeper.found"), shell.ok("keeper.notes")])
}

/// The notes in each folder but the live one, by name. Anything else but the marker shows as `?`.
fn kept(scratch: &Scratch) -> Vec<String> {
    let entries = scratch.0.join("state/data").read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut all: Vec<_> = names
        .filter(|name| {
            name != "keeper" && (!name.starts_with(".keeper.at.") || name.contains(".to."))
        })
        .filter(|name| name != "keeper.v0-0-0")
        .map(|name| {
            let notes = fs::read_to_string(scratch.path(&format!("state/data/{name}/notes")));
            format!("{name}: {}", notes.as_deref().unwrap_or("?"))
        })
        .collect();
    all.sort();
    all
}

fn follow_versions(isolation: Option<&[&str]>) {
    let scratch = Scratch::default();
    let versions = [1, 2].map(|it| scratch.keeper(&format!("{it}/keeper.so"), it, ""));
    let put = |version: usize| scratch.copy(&versions[version - 1], "keeper.so");
    let start = || Shell::start(&mut board(&scratch, isolation), "");
    put(1);
    let mut shell = start();
    assert_eq!(seen(&mut shell), json!([-1, ""]));
    assert_eq!(shell.ok("keeper.folder"), scratch.path("state/data/keeper"));
    shell.ok("keeper.add a");
    scratch.keeper("keeper.so", 1, "(void)count");
    shell.ok("reload keeper");
    assert_eq!(seen(&mut shell), json!([1, "a"]));
    assert_eq!(kept(&scratch), [""; 0]);

    scratch.keeper("keeper.so", 2, FAIL);
    assert_has!(shell.err("reload keeper"), "no bus");
    assert_eq!(seen(&mut shell), json!([1, "a"]));
    assert_eq!(kept(&scratch), [""; 0]);

    put(2);
    shell.ok("reload keeper");
    shell.ok("keeper.add b");
    assert_eq!(seen(&mut shell), json!([1, "a<2>b"]));
    if isolation.is_some() {
        shell.err("keeper.die");
        assert_eq!(seen(&mut shell), json!([2, "a<2>b"]));
    }
    // A way back that fails leaves the later version on what it has written.
    scratch.keeper("keeper.so", 1, FAIL);
    assert_has!(shell.err("reload keeper"), "no bus");
    assert_eq!(seen(&mut shell), json!([2, "a<2>b"]));
    assert_eq!(kept(&scratch), ["keeper.v1-1-0: a"]);

    put(1);
    shell.ok("reload keeper");
    shell.ok("keeper.add c");
    assert_eq!(seen(&mut shell), json!([1, "ac"]));
    assert_eq!(kept(&scratch), ["keeper.v2-2-1: a<2>b"]);

    // A new image brings the later version again.
    shell.finish();
    put(2);
    for found in [1, 2] {
        let mut shell = start();
        assert_eq!(seen(&mut shell), json!([found, "ac<2>"]));
        shell.finish();
    }
    assert_eq!(
        kept(&scratch),
        ["keeper.v1-1-0: ac", "keeper.v2-2-1: a<2>b"]
    );
}

#[test]
fn another_data_version_works_on_a_copy_and_going_back_returns_to_the_original() {
    follow_versions(None);
}

#[test]
fn that_holds_for_an_isolated_add_on_and_its_restart_converts_nothing_twice() {
    follow_versions(Some(&[]));
}

/// The image has data version 1, with the note `a`. Version 2 is committed, and has added `b`.
/// `2` and `3` hold the later data versions, which do not start while there is a file `dead`.
fn after_a_commit() -> Scratch {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 1, "");
    for version in [2, 3] {
        let start = format!(r#"if (!access("dead", F_OK)) {FAIL}"#);
        scratch.keeper(&format!("{version}/keeper.so"), version, &start);
    }
    let mut shell = start_installed(&scratch);
    for line in [
        "keeper.add a",
        "install 2/keeper.so",
        "commit keeper",
        "keeper.add b",
    ] {
        shell.ok(line);
    }
    shell.finish();
    scratch
}

fn start_installed(scratch: &Scratch) -> Shell {
    let keys = "-d install_dir=state/installed -d trial_time=3600";
    Shell::start(&mut board(scratch, None), keys)
}

/// Starts a board on which the installed release gives way to the image.
fn give_way(scratch: &Scratch) -> Shell {
    scratch.write("dead", "");
    let mut shell = start_installed(scratch);
    assert_eq!(shell.ok("keeper.found"), 1);
    fs::remove_file(scratch.path("dead")).unwrap();
    shell
}

#[test]
fn a_committed_release_that_has_given_way_comes_back_to_its_own_data() {
    let scratch = after_a_commit();
    // The second time it fails on the folder that it has just regained.
    for _ in 0..2 {
        let mut shell = give_way(&scratch);
        shell.ok("keeper.add c");
        assert_has!(shell.finish().err, "until the next start");
    }
    let mut shell = start_installed(&scratch);
    assert_eq!(seen(&mut shell), json!([2, "a<2>b"]));
    assert_eq!(kept(&scratch), ["keeper.v1-1-0: acc"]);

    // It also does after the trial of an earlier data version.
    shell.ok("install keeper.so");
    assert_eq!(seen(&mut shell), json!([1, "acc"]));
    shell.ok("rollback keeper");
    assert_eq!(seen(&mut shell), json!([2, "a<2>b"]));

    // A rollback of the release itself is the owner's word that the original counts.
    shell.ok("rollback keeper");
    shell.ok("install 2/keeper.so");
    assert_eq!(seen(&mut shell), json!([1, "acc<2>"]));
    assert_eq!(
        kept(&scratch),
        ["keeper.v1-1-0: acc", "keeper.v2-2-1: a<2>b"]
    );
}

#[test]
fn what_replaces_a_release_that_has_given_way_goes_on_from_its_data_and_not_from_a_failed_trials() {
    let scratch = after_a_commit();
    let mut shell = give_way(&scratch);
    shell.ok("install 3/keeper.so --hold");
    assert_eq!(seen(&mut shell), json!([2, "a<2>b<3>"]));
    shell.ok("keeper.add x");
    shell.finish();

    // The restart has failed the held trial.
    let mut shell = start_installed(&scratch);
    assert_eq!(seen(&mut shell), json!([1, "a"]));
    assert_eq!(
        kept(&scratch),
        ["keeper.v2-2-1: a<2>b", "keeper.v3-3-2.tried: a<2>b<3>x"]
    );
    shell.ok("install 3/keeper.so");
    assert_eq!(seen(&mut shell), json!([2, "a<2>b<3>"]));
    shell.ok("rollback keeper");
    shell.ok("install 2/keeper.so");
    assert_eq!(seen(&mut shell), json!([2, "a<2>b"]));
}

#[test]
fn no_number_of_failed_attempts_loses_the_data_of_a_release_that_has_given_way() {
    let scratch = after_a_commit();
    let mut shell = give_way(&scratch);
    for _ in 0..4 {
        shell.ok("install 3/keeper.so");
        assert_eq!(seen(&mut shell), json!([2, "a<2>b<3>"]));
        shell.ok("rollback keeper");
    }
}

#[test]
fn a_release_whose_kept_folder_was_deleted_keeps_the_one_that_it_gets_next() {
    let scratch = after_a_commit();
    give_way(&scratch).finish();
    fs::remove_dir_all(scratch.path("state/data/keeper.v2-2-1")).unwrap();
    // All modules share the count of copies.
    scratch.write("state/data/.other.at.v1-4-0", "");
    let mut shell = start_installed(&scratch);
    shell.ok("keeper.add c");
    shell.finish();
    give_way(&scratch).finish();
    assert_eq!(seen(&mut start_installed(&scratch)), json!([2, "a<2>c"]));
}

#[test]
fn without_the_journal_the_image_gets_a_folder_and_an_installed_add_on_waits_for_its_own() {
    let scratch = after_a_commit();
    let journal = scratch.path("state/installed/.journal");
    let whole = fs::read(&journal).unwrap();
    fs::write(&journal, "modreg-journal 2\n").unwrap();
    let mut shell = start_installed(&scratch);
    assert_eq!(seen(&mut shell), json!([1, "a"]));
    shell.finish();
    fs::write(&journal, &whole).unwrap();

    // With nothing to give way to, the release stays, and can be started again.
    fs::remove_file(scratch.path("keeper.so")).unwrap();
    scratch.write("dead", "");
    let mut shell = start_installed(&scratch);
    assert_has!(shell.row("keeper")["reason"], "no bus");
    fs::remove_file(scratch.path("dead")).unwrap();
    // A folder opens but cannot be read, and a link to itself does not open.
    fs::remove_file(&journal).unwrap();
    fs::create_dir(&journal).unwrap();
    assert_has!(shell.err("start keeper"), "journal");
    fs::remove_dir(&journal).unwrap();
    symlink(&journal, &journal).unwrap();
    assert_has!(shell.err("start keeper"), "journal");
    fs::remove_file(&journal).unwrap();
    fs::write(&journal, &whole).unwrap();
    shell.ok("start keeper");
    assert_eq!(seen(&mut shell), json!([2, "a<2>b"]));
}

#[test]
fn a_change_that_fails_in_another_module_takes_the_copy_back() {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 0, "");
    let user = Addon::new("user").start(r#"return !unlink("refuse")"#);
    user.items(r#"X(REQUIRES, "keeper")"#).build(&scratch);
    let mut shell = start(&scratch);
    shell.ok("load user");
    shell.ok("keeper.add a");
    scratch.keeper("keeper.so", 2, r#"close(creat("refuse", 0600))"#);
    assert_has!(
        shell.err("reload keeper"),
        "the old version is running again"
    );
    assert_eq!(seen(&mut shell), json!([0, "a"]));
    assert!(!scratch.0.join("state/data/keeper.v0-0-0").exists());
    assert_eq!(kept(&scratch), [""; 0]);
}

#[test]
fn a_watchdog_is_asked_to_wait_for_a_copy_and_for_no_other_start() {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 1, "");
    let manager = UnixDatagram::bind(scratch.path("manager")).unwrap();
    manager.set_nonblocking(true).unwrap();
    let was_asked = || {
        let mut packet = [0u8; 256];
        let mut found = false;
        while let Ok(length) = manager.recv(&mut packet) {
            found |= packet[..length].starts_with(b"EXTEND_TIMEOUT_USEC=");
        }
        found
    };
    let mut command = board(&scratch, None);
    command.env("WATCHDOG_USEC", "600000000");
    command.env("NOTIFY_SOCKET", scratch.path("manager"));
    let server = Server::start(&mut command, "s".into());
    let mut client = server.connect();
    client.ok("keeper.add a");
    assert!(!was_asked());
    scratch.keeper("keeper.so", 2, "");
    client.ok("reload keeper");
    assert!(was_asked());
    server.stop().ok();
}

#[test]
fn a_copy_is_faithful_and_follows_no_link() {
    let scratch = Scratch::default();
    let inside = |name: &str| scratch.0.join("state/data/keeper").join(name);
    scratch.write("outside/secret", "not its own");
    scratch.write("state/data/keeper/deep/er/file", "deep");
    fs::set_permissions(inside("deep/er/file"), fs::Permissions::from_mode(0o4751)).unwrap();
    symlink(scratch.path("outside"), inside("link")).unwrap();
    let sparse = fs::File::create(inside("sparse")).unwrap();
    sparse.write_all_at(b"middle", 1 << 30).unwrap();
    sparse.set_len(3 << 30).unwrap();
    let then = std::time::UNIX_EPOCH + std::time::Duration::new(86_400, 5000);
    sparse.set_modified(then).unwrap();
    scratch.write("state/data/keeper.bak/stray", "");
    scratch.keeper("keeper.so", 3, "");
    assert_eq!(seen(&mut start(&scratch)), json!([0, "<3>"]));

    assert_eq!(scratch.read("state/data/keeper/deep/er/file"), "deep");
    assert_eq!(
        inside("deep/er/file").metadata().unwrap().mode() & 0o7777,
        0o751
    );
    assert_eq!(
        inside("link").read_link().unwrap(),
        scratch.0.join("outside")
    );
    let copy = fs::File::open(inside("sparse")).unwrap();
    let mut middle = [0; 6];
    copy.read_exact_at(&mut middle, 1 << 30).unwrap();
    let status = copy.metadata().unwrap();
    assert_ne!(status.ino(), sparse.metadata().unwrap().ino());
    assert_eq!(
        (&middle, status.len(), status.modified().unwrap()),
        (b"middle", 3 << 30, then)
    );
    assert!(status.blocks() < 4096);
}

#[test]
fn a_folder_is_made_only_when_it_is_wanted_and_a_refusal_says_why() {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 4, "");
    let mut shell = Shell::start(&mut scratch.board(), "-l keeper");
    assert_has!(
        shell.err("keeper.add a"),
        "no state_dir is set",
        "data folders"
    );
    Shell::start(&mut scratch.board(), "-d state_dir=state").ok("list");
    assert!(!scratch.0.join("state/data").exists());

    // A state_dir that cannot be made stops no start, and is tried again.
    scratch.write("blocked", "");
    let mut shell = Shell::start(&mut scratch.board(), "-d state_dir=blocked/state -l keeper");
    assert_has!(shell.err("keeper.add a"), "blocked/state");
    fs::remove_file(scratch.path("blocked")).unwrap();
    shell.ok("keeper.add a");
    assert_has!(shell.err("keeper.folder 8"), "its folder", "bytes");
    fs::remove_dir_all(scratch.path("blocked/state/data/keeper")).unwrap();
    shell.ok("keeper.add b");
    shell.ok("reload keeper");
    assert_eq!(seen(&mut shell), json!([4, "b"]));
}

#[test]
fn a_second_board_switches_no_folder_that_is_in_use_and_a_later_marker_is_left_alone() {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 1, "");
    let mut first = start(&scratch);
    first.ok("keeper.add a");
    assert_eq!(seen(&mut start(&scratch)), json!([1, "a"]));
    scratch.keeper("keeper.so", 2, "");
    assert_has!(
        start(&scratch).row("keeper")["reason"],
        "another program is using it"
    );
    assert_eq!(first.ok("keeper.notes"), "a");
    first.finish();
    let marker = |name| scratch.path(&format!("state/data/.keeper.at.{name}"));
    fs::rename(marker("v1-1-0"), marker("future")).unwrap();
    assert_has!(start(&scratch).row("keeper")["reason"], "a later release");
    assert_eq!(scratch.read("state/data/keeper/notes"), "a");
}

#[test]
fn a_host_in_c_gives_data_folders_and_asks_for_health() {
    let scratch = Scratch::default();
    scratch.keeper("keeper.so", 1, "");
    let code = r#"static modreg_reply reply;
        MODREG_LISTENER(late) { return modreg_finish_failed(context, &reply, 7, "no signal"); }
        MODREG_HANDLER(check) { return modreg_defer(context, 0, 0, &reply) ?: modreg_timer(context, 1000, 0, late, 0, 0); }"#;
    let slow = Addon::new("slow").code(code);
    slow.items("X(HOOK, health, check)").build(&scratch);
    assert_eq!(
        run(&mut scratch.c_host("keeping_host.c"), "").ok(),
        "0 0 -1007 0 -1023 7 slow: health: no signal"
    );
    assert_eq!(scratch.read("state/data/keeper/notes"), "from C");
}

#[test]
fn inspect_shows_a_data_version_and_reports_one_that_goes_down() {
    let scratch = Scratch::default();
    let [none, two] = [0, 2].map(|it| scratch.keeper(&format!("{it}/keeper.so"), it, ""));
    assert_has!(
        run(tool().args(["inspect", &two]), "").ok(),
        "data_version: 2"
    );
    run(tool().args(["inspect", "--against", &none, &two]), "").ok();
    let output = run(tool().args(["inspect", "--against", &two, &none]), "");
    assert_eq!(output.code, 1);
    assert_has!(output.out + &output.err, "from data version 2 to 0");
    Addon::new("odd")
        .items("X(DATA_VERSION, 1.5)")
        .build(&scratch);
    let refused = run(&mut scratch.board(), "-l odd list");
    assert_has!(refused.failed(), "expected one data version", "1.5");
}
