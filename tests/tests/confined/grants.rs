//! What the keys and the default grants reach.

use crate::*;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::os::unix::net::UnixListener;

#[test]
fn a_grant_follows_its_path_as_files_and_links_come_and_go() {
    let scratch = Scratch::default();
    let mut shell = start(
        &scratch,
        "read = resolv.conf\nwrite = by-id/meter\nwrite = new.log",
    );
    let inode = |name: &str| fs::metadata(scratch.path(name)).unwrap().ino() as i64;
    assert_eq!(attempt(&mut shell, "read resolv.conf"), ENOENT);
    for text in ["first", "second"] {
        scratch.write("resolv.conf", text);
        assert_eq!(
            attempt(&mut shell, "read resolv.conf"),
            inode("resolv.conf")
        );
    }
    let ports = ["tty0", "tty1"].map(|name| scratch.write(name, ""));
    for (plugged, other) in [("tty0", "tty1"), ("tty1", "tty0")] {
        symlink(format!("../{plugged}"), scratch.path("by-id/meter")).unwrap();
        assert_eq!(attempt(&mut shell, "write by-id/meter"), inode(plugged));
        assert_eq!(attempt(&mut shell, &format!("write {other}")), EACCES);
        fs::remove_file(scratch.path("by-id/meter")).unwrap();
    }
    // A link in the place of a grant would turn that to its neighbour.
    assert_eq!(attempt(&mut shell, "symlink tty0 new.log"), EACCES);
    assert_eq!(attempt(&mut shell, "create new.log"), inode("new.log"));
    assert_eq!(attempt(&mut shell, &format!("write {}", ports[0])), EACCES);
}

#[test]
fn an_owners_link_extends_a_grant_once_and_while_it_lasts() {
    let scratch = Scratch::default();
    scratch.write("card/log", "");
    scratch.write("beyond", "");
    symlink(scratch.path("card"), scratch.path("data/logs")).unwrap();
    symlink("../beyond", scratch.path("card/further")).unwrap();
    let mut shell = start(&scratch, "read = data");
    assert!(attempt(&mut shell, "read data/logs/log") > 0);
    assert_eq!(attempt(&mut shell, "read data/logs/further"), EACCES);
    assert_eq!(attempt(&mut shell, "chdir data/logs"), 0);
    assert!(attempt(&mut shell, "read log") > 0);
    fs::remove_file(scratch.path("data/logs")).unwrap();
    assert_eq!(attempt(&mut shell, "read log"), EACCES);
}

#[test]
fn a_link_that_it_made_unconfined_extends_nothing() {
    let scratch = Scratch::default();
    scratch.write("vault/key", "");
    scratch.write("data/own", "");
    symlink("../data/old", scratch.path("etc/way")).unwrap();
    let mut loose = start(&scratch, "confine = Off");
    assert_eq!(attempt(&mut loose, "symlink ../vault data/old"), 0);
    let mut shell = start(&scratch, "write = data\nread = etc");
    for call in [
        "read data/old/key",
        "write data/old/key",
        "read etc/way/key",
    ] {
        assert_eq!(attempt(&mut shell, call), EACCES, "{call}");
    }
}

#[test]
fn it_cannot_turn_a_grant_that_lies_in_a_folder_which_it_may_write() {
    let scratch = Scratch::default();
    scratch.write("vault/key", "");
    symlink("../vault", scratch.path("data/way")).unwrap();
    let mut shell = start(&scratch, "write = data\nwrite = data/out");
    for turn in ["symlink way data/out", "rename data/way data/out"] {
        assert_eq!(attempt(&mut shell, turn), 0);
        assert_eq!(attempt(&mut shell, "read vault/key"), EACCES, "{turn}");
        assert_eq!(attempt(&mut shell, "write data/out/key"), EACCES, "{turn}");
    }
}

#[test]
fn with_a_user_of_its_own_only_the_owners_links_lead_out_of_what_it_may_write() {
    let scratch = Scratch::default();
    if scratch.0.metadata().unwrap().uid() != 0 {
        return left_out("links of other users, which need root");
    }
    for (name, owner) in [("card", 0), ("vault", 1)] {
        let file = scratch.write(&format!("{name}/file"), "");
        chown(file, Some(65534), None).unwrap();
        let link = scratch.path(&format!("data/{name}"));
        symlink(format!("../{name}"), &link).unwrap();
        lchown(link, Some(owner), None).unwrap();
    }
    chown(scratch.path("data"), Some(65534), None).unwrap();
    let mut shell = start(&scratch, "user = 65534\nwrite = data\nwrite = data/out");
    assert!(attempt(&mut shell, "write data/card/file") > 0);
    for turn in ["symlink vault data/out", "rename data/vault data/out"] {
        assert_eq!(attempt(&mut shell, turn), 0);
        assert_eq!(attempt(&mut shell, "write data/out/file"), EACCES, "{turn}");
    }
}

#[test]
fn a_descriptor_means_its_own_file_after_its_name_is_gone() {
    let scratch = Scratch::default();
    scratch.write("data/a", "");
    scratch.write("data/a (deleted)", "");
    let mode = |name| fs::metadata(scratch.path(name)).unwrap().mode() & 0o777;
    let before = mode("data/a (deleted)");
    let mut shell = start(&scratch, "write = data");
    let file = attempt(&mut shell, "hold data/a");
    for call in [
        "link data/a data/b",
        "remove data/a",
        &format!("fchmod {file}"),
    ] {
        assert_eq!(attempt(&mut shell, call), 0, "{call}");
    }
    assert_eq!([mode("data/b"), mode("data/a (deleted)")], [0o750, before]);
}

#[test]
fn a_library_folder_gives_libraries_and_no_add_on() {
    let scratch = Scratch::default();
    scratch.library("lib/libplain.so", "int plain;", &[]);
    scratch.module("lib/rival.so", "1", "", "");
    scratch.legacy("lib/old.so", "Old");
    scratch.write("lib/notes", "text");
    let outcomes = |lines: &str| {
        let mut board = board_with(&scratch, lines);
        let mut shell = Shell::start(board.env("LD_LIBRARY_PATH", scratch.path("lib")), "");
        ["libplain.so", "rival.so", "old.so", "notes"]
            .map(|name| attempt(&mut shell, &format!("read lib/{name}")) != EACCES)
    };
    assert_eq!(outcomes(""), [true, false, false, false]);
    assert_eq!(outcomes("read = lib"), [true; 4]);
}

#[test]
fn linking_to_an_add_on_does_not_make_it_readable() {
    let scratch = Scratch::default();
    let rival = scratch.module("other/rival.so", "1", "", "");
    Addon::new("spy")
        .flags(&["-Wl,--no-as-needed", &rival])
        .build(&scratch);
    let call = |keys: &[&str]| run(isolate(&mut scratch.board(), "spy", keys), "call spy.get");
    assert_has!(
        call(&[]).failed(),
        format!("add read = {rival} to [isolate:spy]")
    );
    assert_eq!(call(&["read=other"]).ok(), "1");
}

#[test]
fn the_environment_has_the_locale_and_what_env_names() {
    let scratch = Scratch::default();
    let mut board = board_with(
        &scratch,
        "env = MODE=a=b\nenv = PASSED\nenv = ABSENT\nenv = LANG=C",
    );
    board.envs(
        ["TZ", "LANG", "LC_TIME", "PASSED", "PASSED_NOT", "HOME"].map(|name| (name, "host's")),
    );
    let mut shell = Shell::start(&mut board, "");
    let values = [
        "TZ",
        "LC_TIME",
        "PASSED",
        "LANG",
        "MODE",
        "ABSENT",
        "PASSED_NOT",
        "HOME",
    ]
    .map(|name| shell.ok(&format!("agent.variable {name}")));
    assert_eq!(
        values,
        [
            "host's", "host's", "host's", "C", "a=b", "unset", "unset", "unset"
        ]
    );
    for (line, expected) in [
        ("env = LD_PRELOAD=x.so", "LD_"),
        ("socket = unix", "an address family"),
    ] {
        assert_has!(
            run(&mut board_with(&scratch, line), "check").failed(),
            "a.ini:2",
            expected
        );
    }
}

#[test]
fn connect_reaches_a_daemon_and_no_board() {
    let scratch = Scratch::default();
    let _daemon = UnixListener::bind(scratch.path("run/gpsd")).unwrap();
    // Its listener is not the agent's host, as is so under socket activation too.
    let other = Server::start(&mut scratch.board(), scratch.path("run/other"));
    let talk = |lines: &str| {
        let own = Server::start(&mut board_with(&scratch, lines), scratch.path("run/own"));
        let outcomes = ["gpsd", "own", "other help"]
            .map(|words| attempt(&mut own.connect(), &format!("talk run/{words}")));
        own.stop();
        outcomes
    };
    assert!(matches!(talk("confine = Off"), [0, 0, (1..)]));
    assert!(matches!(talk("connect = run"), [0, EACCES, ..=0]));
    assert_eq!(talk("write = run"), [EACCES; 3]);
    other.connect().ok("list");
}

#[test]
fn shared_symbols_lends_to_what_the_add_on_opens_itself() {
    let scratch = Scratch::default();
    let source = "int interpreter(void); int extend(void) { return interpreter() + 1; }";
    scratch.library("extension.so", source, &[]);
    Addon::new("engine")
        .code("int interpreter(void) { return 41; } static void *opened;")
        .gives(r#"(opened = dlopen("./extension.so", RTLD_NOW)) ? ((int (*)(void))dlsym(opened, "extend"))() : 0"#)
        .build(&scratch);
    let call = |args: &str| {
        let mut board = scratch.board();
        let board = isolate(&mut board, "engine", &["read=extension.so"]);
        run(board, &format!("{args} call engine.get"))
            .ok()
            .to_owned()
    };
    assert_eq!(call(""), "0");
    assert_eq!(call("-d shared_symbols=engine"), "42");
}
