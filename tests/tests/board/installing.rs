//! `install` and `rollback`.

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
        let mut shell = Shell::start(&mut board(&scratch), "");
        let mut refused = 0;
        for round in 0..1000 {
            scratch.write(
                "next/fan.so",
                [&original, round.to_string().as_bytes()].concat(),
            );
            let reply = shell.ask("install next/fan.so");
            if reply["ok"] == false {
                assert_has!(reply, "needs a restart");
                refused += 1;
            }
        }
        assert_eq!((refused == 0, shell.ok("fan.get")), (can_unmap, json!(1)));
        assert_eq!(shell.ok("info")["needs_restart"], !can_unmap);
        assert_eq!(
            scratch.0.join("installed/fan").read_dir().unwrap().count(),
            2
        );
    }
}
