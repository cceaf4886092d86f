//! `install` by a client: which files are read, with whose rights, and which of them may run.

use crate::guests::*;
use modreg_tests::*;
use std::os::unix::fs::symlink;
use std::process::Command;

/// A device that runs version 2 of `door`. Each folder has the version that `door.get` gives.
fn device(folders: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::default();
    scratch.signify("-G -n -p key.pub -s key.sec");
    for (folder, version) in [("factory", "2")].iter().chain(folders) {
        let path = format!("{folder}/door");
        let addon = Addon::new(&path).gives(version);
        Addon { version, ..addon }.build(&scratch);
        scratch.signify(&format!("-S -s key.sec -m {path}.so"));
    }
    // Other users may not be able to reach the build folder.
    set_mode(&scratch.copy(dist().join("board"), "client"), 0o755);
    scratch
}

fn configure(scratch: &Scratch, top: &str, grants: &str) -> String {
    let folders = "extension_dir = factory\ninstall_dir = installed\nextension = door";
    let section = format!("[access:updater]\nuser = {USER}\n{grants}\n");
    scratch.write("a.ini", format!("{folders}\n{top}\n{section}"))
}

fn serve(scratch: &Scratch, top: &str, grants: &str) -> Server {
    let config = configure(scratch, top, grants);
    Server::start(bare_board().args(["-c", &config]), scratch.path("s"))
}

fn install(scratch: &Scratch, file: &str) -> Output {
    let mut client = as_user(USER, &[]);
    client.current_dir(&scratch.0);
    client.args([
        "sh",
        "-c",
        &format!("exec {} \"$@\"", shell_words("./client")),
        "sh",
    ]);
    run(&mut client, &format!("--socket s install {file}"))
}

const KEY: &str = "trusted_key = key.pub";

/// Lines that isolate `door`, and end in its section.
fn isolated() -> String {
    emulation_keys("door").join("\n") + "\n[isolate:door]"
}

#[test]
fn a_client_needs_a_trusted_key_and_to_go_down_the_right_to_roll_back() {
    if !can_be_another_user() {
        return;
    }
    let scratch = device(&[("older", "1"), ("newer", "10")]);
    let server = serve(&scratch, "", "allow = install");
    let mut owner = server.connect();
    assert_has!(
        install(&scratch, "newer/door.so").failed(),
        "trusted_key = KEY.pub"
    );
    configure(&scratch, KEY, "allow = install");
    owner.ok("reconfigure");
    assert_has!(
        install(&scratch, "older/door.so").failed(),
        "allow = rollback door"
    );
    owner.ok("unload door");
    assert_has!(
        install(&scratch, "older/door.so").failed(),
        r#""1" is lower than "2""#
    );
    // The same holds for an add-on that the configuration names by its path.
    let by_path = scratch.read("a.ini").replace("extension_dir = factory", "");
    scratch.write(
        "a.ini",
        by_path.replace("extension = door", "extension = factory/door.so"),
    );
    owner.ok("reconfigure");
    owner.ask("unload door");
    assert_eq!(owner.row("door"), Value::Null);
    assert_has!(install(&scratch, "older/door.so").failed(), "is lower than");
    assert_eq!(scratch.0.join("installed").read_dir().unwrap().count(), 0);
    install(&scratch, "newer/door.so").ok();
    assert_eq!(owner.ok("door.get"), 10);
    assert_has!(
        install(&scratch, "newer/door.so --older").failed(),
        "allow = rollback door"
    );
    configure(&scratch, KEY, "allow = install\nallow = rollback door");
    owner.ok("reconfigure");
    assert_has!(install(&scratch, "older/door.so").failed(), "add --older");
    install(&scratch, "--older older/door.so").ok();
    assert_eq!(owner.ok("door.get"), 1);
}

#[test]
fn the_key_of_an_isolated_addon_lets_a_client_install_that_one_alone() {
    if !can_be_another_user() {
        return;
    }
    let scratch = device(&[("newer", "3")]);
    Addon::new("newer/rogue").build(&scratch);
    scratch.signify("-S -s key.sec -m newer/rogue.so");
    let server = serve(
        &scratch,
        &format!("{}\n{KEY}", isolated()),
        "allow = install",
    );
    install(&scratch, "newer/door.so").ok();
    assert_eq!(server.connect().ok("door.get"), 3);
    assert_has!(
        install(&scratch, "newer/rogue.so").failed(),
        "only signed add-ons"
    );
    std::fs::remove_file(scratch.path("newer/door.so.sig")).unwrap();
    assert_has!(
        install(&scratch, "newer/door.so").failed(),
        "newer/door.so.sig"
    );
}

#[test]
fn a_pattern_meets_the_file_itself_and_nothing_is_read_that_the_client_cannot_read() {
    if !can_be_another_user() {
        return;
    }
    let folders = [
        ("drop/good", "3"),
        ("drop/shut", "4"),
        ("elsewhere", "5"),
        ("drop/deps", "6"),
    ];
    let scratch = device(&folders);
    let home = scratch.0.canonicalize().unwrap().display().to_string();
    scratch.write("drop/shut/token", "sesame");
    set_mode(&scratch.path("drop/shut"), 0o700);
    symlink("../shut/token", scratch.path("drop/deps/door.deps")).unwrap();
    for file in ["door.so", "door.so.sig"] {
        symlink(
            format!("../../elsewhere/{file}"),
            scratch.path(&format!("drop/link/{file}")),
        )
        .unwrap();
    }
    let server = serve(&scratch, KEY, &format!("allow = install {home}/drop/*"));
    let (_relay, relayed) = relay(&scratch, &server.socket, USER, &[]);
    let outside = format!("allow = install {home}/elsewhere/door.so");
    let mut cases = vec![
        ("drop/link", outside.as_str()),
        ("drop/../elsewhere", &outside),
        ("drop/shut", "Permission denied"),
        ("drop/deps", "Permission denied"),
    ];
    for (folder, cause) in &cases {
        assert_has!(
            install(&scratch, &format!("{folder}/door.so")).failed(),
            cause
        );
    }
    // A client that sends no open file names one, and only root can open that with another's rights.
    let by_name = |folder: &str| format!("install {home}/{folder}/door.so");
    let mut lines = Shell::connect(&relayed);
    if run(&mut Command::new("id"), "-u").ok() != "0" {
        left_out("opening with the client's rights, since the board is not root");
        cases = vec![("drop/good", "send the open file")];
    } else {
        let file = format!("{home}/drop/good/door.so");
        Varlink::connect(&relayed).ok("modreg.board.Install", json!({"file": file}));
        assert_eq!(server.connect().ok("door.get"), 3);
    }
    for (folder, cause) in cases {
        assert_has!(lines.err(&by_name(folder)), cause);
    }
    install(&scratch, "drop/good/door.so").ok();
    // The board has its own rights back.
    let mut owner = server.connect();
    owner.ok(&by_name("drop/shut"));
    assert_eq!(owner.ok("door.get"), 4);
}

#[test]
fn the_files_arrive_although_the_host_cannot_see_them() {
    if !can_be_another_user() {
        return;
    }
    let scratch = device(&[("tmp", "3")]);
    for suffix in ["so", "so.sig"] {
        let from = scratch.path(&format!("tmp/door.{suffix}"));
        std::fs::rename(from, scratch.path(&format!("tmp/libdoor.{suffix}"))).unwrap();
    }
    scratch.write("tmp/door.deps", "# nothing yet\n");
    scratch.signify("-S -s key.sec -m tmp/door.deps");
    let home = scratch.0.canonicalize().unwrap().display().to_string();
    let config = configure(&scratch, KEY, &format!("allow = install {home}/tmp/*"));
    let private = |words: &str| {
        let mut unshare = xtask::setup::as_root().unwrap();
        let script = format!("mount -t tmpfs private tmp && exec {words} \"$@\"");
        unshare
            .current_dir(&scratch.0)
            .args(["unshare", "--mount", "sh", "-c", &script, "sh"]);
        unshare
    };
    if run(&mut private("true"), "").code != 0 {
        return left_out("all of it, since no mount namespace can be made here");
    }
    scratch.c_host("serving_host.c");
    let host = Child::spawn(private(&shell_words("./host")).arg(config));
    assert_eq!(host.line(), "serving\n");
    install(&scratch, "tmp/libdoor.so").ok();
    assert_eq!(
        scratch.read("installed/door/1/door.deps"),
        "# nothing yet\n"
    );
    assert_has!(
        scratch.read("installed/door/1/door.deps.sig"),
        "untrusted comment"
    );
    host.finish().ok();
    run(
        xtask::setup::as_root().unwrap().current_dir(&scratch.0),
        "rm -r installed",
    )
    .ok();
}

#[test]
fn a_bundle_needs_the_hosts_key_unless_it_holds_only_the_addon_of_a_vendors_key() {
    if !can_be_another_user() {
        return;
    }
    let scratch = device(&[("alone", "3"), ("both", "4")]);
    scratch.signify("-G -n -p vendor.pub -s vendor.sec");
    Addon::new("both/lock").build(&scratch);
    let pack = |folder: &str, version: u8, key: &str| {
        let _ = std::fs::remove_file(scratch.path(&format!("{folder}/door.so.sig")));
        let ini = format!("name = door\nversion = {version}\n");
        scratch.write(&format!("{folder}/release.ini"), ini);
        let key = Some(scratch.path(key));
        bundle::pack(scratch.path(folder), key.as_deref(), scratch.path("it.tar"));
    };
    let top = format!("{KEY}\n{}\ntrusted_key = vendor.pub", isolated());
    let server = serve(&scratch, &top, "allow = install\nallow = commit door");
    let mut owner = server.connect();
    pack("both", 1, "vendor.sec");
    assert_has!(install(&scratch, "it.tar").failed(), "that add-on alone");
    pack("alone", 1, "vendor.sec");
    install(&scratch, "it.tar --id one").ok();
    let (_relay, relayed) = relay(&scratch, &server.socket, USER, &[]);
    let mut client = Shell::connect(&relayed);
    client.ok("commit --id one");
    assert_has!(client.err("rollback --id one"), "denied");
    pack("both", 2, "key.sec");
    install(&scratch, "it.tar").ok();
    pack("alone", 3, "vendor.sec");
    assert_has!(install(&scratch, "it.tar").failed(), "also holds lock");
    pack("both", 1, "key.sec");
    assert_has!(
        install(&scratch, "it.tar --older").failed(),
        "allow = rollback door"
    );
    assert_eq!(owner.ok("door.get"), 4);
}

#[test]
fn releases_that_came_with_the_lower_layer_of_an_overlay_go_like_any_other() {
    if !can_be_another_user() {
        return;
    }
    let scratch = device(&[("lower/door/1", "3"), ("lower/door/2", "4"), ("newer", "5")]);
    configure(&scratch, KEY, "");
    let script = r#"mkdir installed ram && mount -t tmpfs own ram && mkdir ram/upper ram/work &&
        mount -t overlay own installed -o lowerdir=lower,upperdir=ram/upper,workdir=ram/work || exit 77
        printf '%s\n' door.get 'rollback door' door.get 'install newer/door.so' door.get | $CLIENT -c a.ini shell
        ls installed/door
        printf '%s\n' 'uninstall door' door.get | $CLIENT -c a.ini shell
        ls installed"#;
    let mut unshare = xtask::setup::as_root().unwrap();
    unshare.current_dir(&scratch.0);
    let script = script.replace("$CLIENT", &shell_words("./client"));
    let output = run(
        unshare.args(["unshare", "--mount", "sh", "-c", &script]),
        "",
    );
    if output.code == 77 || output.err.starts_with("unshare") {
        return left_out("all of it, since no overlay can be mounted here");
    }
    assert_eq!(output.ok().replace('\n', " "), "4 3 5 1 3 2");
}
