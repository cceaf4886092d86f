//! Loose add-ons as releases of one, and the store that keeps them.

use modreg_tests::*;

const CRASH: &str = r#"X(FUNCTION, crash, crash, "()", "")"#;

fn version(scratch: &Scratch, folder: &str, gives: &str, start: &str) {
    let path = format!("{folder}/fan");
    Addon::new(&path)
        .gives(gives)
        .start(start)
        .code("MODREG_HANDLER(crash) { CRASH; return 0; }")
        .items(CRASH)
        .build(scratch);
}

fn board(scratch: &Scratch) -> std::process::Command {
    scratch.write(
        "a.ini",
        "extension_dir = factory\ninstall_dir = installed\nstate_dir = state\nextension = fan\n",
    );
    let mut board = bare_board();
    board.current_dir(&scratch.0).args(["-c", "a.ini"]);
    board
}

fn after_a_reboot(scratch: &Scratch) -> String {
    run(&mut board(scratch), "call fan.get").ok().into()
}

#[test]
fn an_update_is_kept_or_taken_back_also_across_a_reboot() {
    let scratch = Scratch::default();
    for (folder, gives, start) in [
        ("factory", "1", ""),
        ("two", "2", ""),
        ("three", "3", ""),
        ("bad", "4", "return 5"),
    ] {
        version(&scratch, folder, gives, start);
    }
    scratch.write(
        "cut/fan.so",
        &std::fs::read(scratch.path("two/fan.so")).unwrap()[..900],
    );
    scratch.write("three/fan.deps", "crc\n");
    assert_has!(
        Shell::start(&mut scratch.board(), "").err("install two/fan.so"),
        "no install_dir"
    );
    let mut shell = Shell::start(&mut board(&scratch), "");
    for (line, is_done, running) in [
        ("rollback fan", false, 1),
        ("install two/fan.so", true, 2),
        ("install three/fan.so", true, 3),
        ("install three/fan.so", true, 3),
        ("install bad/fan.so", false, 3),
        ("install cut/fan.so", false, 3),
        ("rollback fan", true, 2),
        ("rollback fan", true, 1),
    ] {
        let reply = shell.ask(line);
        assert_eq!(
            (&reply["ok"], shell.ok("fan.get")),
            (&json!(is_done), json!(running)),
            "{line}: {reply}"
        );
        assert_eq!(after_a_reboot(&scratch), running.to_string(), "{line}");
        assert_eq!(
            scratch.read("installed/fan/2/fan.deps") == "crc\n",
            running == 3,
            "{line}"
        );
    }
}

#[test]
fn a_quarantined_update_gives_way_to_the_version_before_and_not_to_the_factory() {
    let scratch = Scratch::default();
    for (folder, gives, start) in [
        ("factory", "1", ""),
        ("two", "2", ""),
        ("three", "3", ""),
        ("deadly", "4", "CRASH"),
    ] {
        version(&scratch, folder, gives, start);
    }
    let mut shell = Shell::start(&mut board(&scratch), "");
    shell.ok("install two/fan.so");
    shell.send("install deadly/fan.so\n");
    assert!(shell.finish().code < 0);
    let mut shell = Shell::start(&mut board(&scratch), "");
    assert_eq!(shell.ok("fan.get"), 2);
    shell.ok("install three/fan.so");
    shell.ok("commit fan");
    shell.finish();
    (0..3).for_each(|_| assert!(run(&mut board(&scratch), "call fan.crash").code < 0));
    assert_eq!(after_a_reboot(&scratch), "2");
}

#[test]
fn the_first_layout_of_install_dir_opens() {
    let scratch = Scratch::default();
    for (folder, gives) in [
        ("factory", "1"),
        ("installed/fan/9", "2"),
        ("installed/fan/10", "3"),
        ("installed/fan/new", "4"),
    ] {
        version(&scratch, folder, gives, "");
    }
    assert_eq!(after_a_reboot(&scratch), "3");
    let mut shell = Shell::start(&mut board(&scratch), "");
    assert_eq!(shell.releases(), "fan 1 committed, fan 1 committed");
    shell.ok("rollback fan");
    assert_eq!(shell.ok("fan.get"), 2);
    assert_eq!(scratch.names("installed/fan"), "9");
    assert_eq!(after_a_reboot(&scratch), "2");
}

/// Builds each version `N` of `fan` as `N/fan.so`, and the first also as the image's.
fn numbered(scratch: &Scratch, versions: &[&str]) {
    for version in versions {
        let path = format!("{version}/fan");
        let addon = Addon::new(&path).gives(version);
        Addon { version, ..addon }.build(scratch);
    }
    scratch.copy(
        scratch.path(&format!("{}/fan.so", versions[0])),
        "factory/fan.so",
    );
}

#[test]
fn the_way_back_is_kept_and_all_other_code_is_cleared_away_whatever_lies_about() {
    let scratch = Scratch::default();
    numbered(&scratch, &["1", "2", "3", "4", "5"]);
    version(&scratch, "bad", "6", "return 5");
    scratch.write("installed/fan", "a file in the folder's place");
    scratch.write(
        "installed/.incoming.0/release/fan.so",
        "a power cut left it",
    );
    scratch.write("installed/.incoming.7/release/fan.so", "and this");
    scratch.write("installed/photos/2024/cat.jpg", "not the board's");
    let mut shell = Shell::start(&mut board(&scratch), "");
    for (line, folders) in [
        ("install 2/fan.so", "1"),
        ("commit fan", "1"),
        ("install 3/fan.so", "1 2"),
        ("install 4/fan.so", "1 2 3"),
        // The last committed one stays, and so does the one before the newest.
        ("install 5/fan.so", "1 3 4"),
        ("commit fan", "1 3 4"),
        ("rollback fan", "1 3"),
        ("commit fan", "1 3"),
    ] {
        shell.ok(line);
        assert_eq!(scratch.names("installed/fan"), folders, "{line}");
        for folder in folders.split(' ').take(2).skip(1) {
            scratch.write(&format!("installed/fan/{folder}/stray/core"), "");
        }
    }
    let before = shell.releases();
    assert_has!(shell.err("install --older bad/fan.so"), "fan: startup");
    assert_eq!(shell.releases(), format!("fan 1 reverted, {before}"));
    assert_eq!(scratch.names("installed/fan"), "1 3");
    assert_eq!(shell.ok("fan.get"), 4);
    shell.ok("uninstall fan");
    assert_eq!(
        (shell.ok("fan.get"), shell.releases()),
        (json!(1), "".into())
    );
    assert_eq!(scratch.names("installed"), ".journal .lock photos");
    assert_eq!(scratch.names("installed/photos/2024"), "cat.jpg");
    assert_eq!(after_a_reboot(&scratch), "1");
}

#[test]
fn a_release_yields_to_a_newer_image_unless_it_was_installed_over_that() {
    let scratch = Scratch::default();
    numbered(&scratch, &["1", "2", "3", "4"]);
    let image =
        |version: &str| scratch.copy(scratch.path(&format!("{version}/fan.so")), "factory/fan.so");
    let mut shell = Shell::start(&mut board(&scratch), "");
    shell.ok("install 2/fan.so");
    shell.ok("commit fan");
    shell.finish();
    image("3");
    let mut shell = Shell::start(&mut board(&scratch), "");
    assert_eq!(shell.ok("fan.get"), 3);
    assert_has!(
        shell.ok("releases"),
        "reverted",
        "yields to the image, which has fan 3"
    );
    shell.finish();
    // A whole-system update may itself be rolled back.
    image("1");
    assert_eq!(after_a_reboot(&scratch), "2");
    image("3");
    let mut shell = Shell::start(&mut board(&scratch), "");
    assert_has!(shell.err("install 2/fan.so"), "lower than \"3\"", "--older");
    shell.ok("install 2/fan.so --older");
    shell.finish();
    assert_eq!(after_a_reboot(&scratch), "2");
    image("4");
    assert_eq!(after_a_reboot(&scratch), "4");
}

#[test]
fn an_addon_that_the_image_lacks_goes_by_uninstall_and_one_from_the_command_line_is_refused() {
    let scratch = Scratch::default();
    numbered(&scratch, &["1", "2"]);
    Addon::new("new/extra").build(&scratch);
    let mut shell = Shell::start(&mut board(&scratch), "-l factory/fan.so");
    assert_has!(shell.err("install 2/fan.so"), "extension = factory/fan.so");
    shell.ok("install new/extra.so");
    shell.ok("rollback extra");
    assert_eq!(shell.row("extra"), Value::Null);
    shell.ok("install new/extra.so");
    shell.ok("commit extra");
    assert_has!(shell.err("rollback extra"), "uninstall extra");
    shell.ok("reconfigure");
    assert_eq!(shell.ok("extra.get"), 1);
    shell.ok("uninstall extra");
    assert_eq!(shell.row("extra"), Value::Null);
    shell.finish();
    assert_eq!(
        Shell::start(&mut board(&scratch), "").row("extra"),
        Value::Null
    );
}

#[test]
fn private_libraries_come_along_over_the_socket_and_run_after_a_reboot() {
    let scratch = Scratch::default();
    for (folder, number) in [("factory", 1), ("two", 2)] {
        let lib = format!("-L{}", scratch.path(&format!("{folder}/lib")));
        let code = format!("int base(void) {{ return {number}; }}");
        scratch.library(&format!("{folder}/lib/libbase{number}.so"), &code, &[]);
        let code = "int base(void); int sdk(void) { return 10 * base(); }";
        let flags = [&lib, &format!("-lbase{number}"), "-Wl,-rpath,$ORIGIN"];
        scratch.library(&format!("{folder}/lib/libsdk{number}.so"), code, &flags);
        let flags = [&lib, &format!("-lsdk{number}"), "-Wl,-rpath,$ORIGIN/lib"];
        let path = format!("{folder}/fan");
        let addon = Addon::new(&path).code("int sdk(void);").gives("sdk()");
        addon.flags(&flags).build(&scratch);
    }
    scratch.write("two/lib/libunused.so", "");
    let server = Server::start(&mut board(&scratch), "s".into());
    let mut client = bare_board();
    run(
        client.current_dir(&scratch.0),
        "--socket s install two/fan.so",
    )
    .ok();
    assert_eq!(server.connect().ok("fan.get"), 20);
    assert_eq!(
        scratch.names("installed/fan/1/lib"),
        "libbase2.so libsdk2.so"
    );
    server.stop();
    std::fs::remove_dir_all(scratch.path("two")).unwrap();
    assert_eq!(after_a_reboot(&scratch), "20");
}

#[test]
fn a_journal_outlives_one_bad_slot_and_one_of_a_later_format_is_left_alone() {
    let scratch = Scratch::default();
    numbered(&scratch, &["1", "2", "3"]);
    let mut shell = Shell::start(&mut board(&scratch), "");
    shell.ok("install 2/fan.so");
    shell.ok("commit fan");
    shell.finish();
    let whole = std::fs::read(scratch.path("installed/.journal")).unwrap();
    let slot = whole.len() / 2;
    let spoil = |places: &[usize], byte| {
        let mut bytes = whole.clone();
        places.iter().for_each(|&at| bytes[at] = byte);
        scratch.write("installed/.journal", &bytes);
        bytes
    };
    for at in [0, 25, slot, slot + 25] {
        spoil(&[at], b'#');
        assert_eq!(after_a_reboot(&scratch), "2", "{at}");
    }

    let later = spoil(&[15, slot + 15], b'2');
    let mut shell = Shell::start(&mut board(&scratch), "");
    assert_eq!(shell.ok("fan.get"), 1);
    for line in ["install 3/fan.so", "uninstall fan", "releases"] {
        assert_has!(shell.err(line), "a later modreg", "modreg-journal 1");
    }
    assert_has!(shell.finish().err, "a later modreg");
    assert!(std::fs::read(scratch.path("installed/.journal")).unwrap() == later);
    assert_eq!(scratch.names("installed/fan"), "1");

    spoil(&[25, slot + 25], b'#');
    assert_has!(run(&mut board(&scratch), "check").failed(), "damaged");
    let mut shell = Shell::start(&mut board(&scratch), "");
    assert_eq!(shell.ok("fan.get"), 1);
    shell.ok("install 3/fan.so");
    assert_eq!(after_a_reboot(&scratch), "3");
}

#[test]
fn an_isolated_update_that_keeps_dying_late_is_struck_out_and_taken_back() {
    let scratch = Scratch::default();
    version(&scratch, "factory", "1", "");
    version(&scratch, "two", "2", "");
    let mut board = board(&scratch);
    isolate(&mut board, "fan", &["restarts=100"]).args(["-d", "settle_time=1"]);
    let mut shell = Shell::start(&mut board, "");
    shell.ok("install two/fan.so");
    shell.ok("commit fan");
    for strikes in 1..=3 {
        wait_for("its restart", || shell.ask("fan.get")["result"] == 2);
        std::thread::sleep(std::time::Duration::from_millis(1050));
        shell.err("fan.crash");
        assert_eq!(scratch.strikes(), format!("fan={strikes}"));
    }
    wait_for("the image's", || shell.ask("fan.get")["result"] == 1);
    assert_has!(shell.ok("releases"), "reverted", "third strike");
}

#[test]
fn a_host_that_only_reads_install_dir_falls_back_from_a_committed_addon_too() {
    let scratch = Scratch::default();
    numbered(&scratch, &["1", "2", "3"]);
    let mut shell = Shell::start(&mut board(&scratch), "");
    for line in [
        "install 2/fan.so",
        "commit fan",
        "install 3/fan.so",
        "commit fan",
    ] {
        shell.ok(line);
    }
    shell.finish();
    scratch.write("installed/fan/2/fan.so", "damaged");
    let host = |line: &str| {
        let mut storage: modreg::Storage = modreg::Storage::new();
        let files = modreg_linux::sys::Files::default();
        let loader: modreg_dynload::Loader =
            modreg_dynload::Loader::offline(modreg_dynload::own_machine(), files);
        modreg::Registry::scope(&mut storage, &modreg::Parts::ALL, |registry| {
            registry.set_source(&loader);
            let read = registry.read_config(|it| modreg_dynload::read_config(it, line));
            read.and_then(|()| registry.start()).unwrap();
            registry.module("fan").unwrap().note().version().to_owned()
        })
    };
    match target() {
        Target::Native => assert_eq!(host(&scratch.path("a.ini")), "2"),
        _ => left_out("the host in Rust, which runs in the test's own process"),
    }
    assert_eq!(after_a_reboot(&scratch), "2");
}

#[test]
fn an_addon_for_which_the_loader_has_no_room_left_is_staged() {
    let scratch = Scratch::default();
    numbered(&scratch, &["1", "2"]);
    let original = std::fs::read(scratch.path("factory/fan.so")).unwrap();
    let mut shell = Shell::start(&mut board(&scratch), "");
    for round in 1..64 {
        scratch.write("factory/fan.so", [&original[..], &[round]].concat());
        shell.ok("reload fan");
    }
    shell.ok("install 2/fan.so");
    assert_eq!(
        (shell.ok("fan.get"), shell.releases()),
        (json!(1), "fan 2 staged".into())
    );
    shell.finish();
    assert_eq!(after_a_reboot(&scratch), "2");
}

#[test]
#[ignore = "--all: endurance, natively and on ARMv7"]
fn a_thousand_updates_leave_it_reloading_or_serving_and_asking_for_a_restart() {
    for (flags, can_unmap) in [
        ("X(FLAGS, MODREG_UNMAPPABLE)", target() != Target::Armv7Musl),
        ("", false),
    ] {
        let scratch = Scratch::default();
        let original =
            std::fs::read(Addon::new("factory/fan").items(flags).build(&scratch)).unwrap();
        let mut shell = Shell::start(&mut board(&scratch), "-d trial_time=3600");
        let mut staged = 0;
        for round in 0..1000 {
            scratch.write(
                "next/fan.so",
                [&original, round.to_string().as_bytes()].concat(),
            );
            staged += usize::from(shell.ok("install next/fan.so")["state"] == "staged");
        }
        assert_eq!((staged == 0, shell.ok("fan.get")), (can_unmap, json!(1)));
        assert_eq!(shell.ok("info")["needs_restart"], !can_unmap);
        assert_eq!(
            scratch.0.join("installed/fan").read_dir().unwrap().count(),
            2
        );
    }
}
