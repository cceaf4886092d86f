//! Boards that are built without some of their Cargo features.

use crate::*;

fn built_with(scratch: &Scratch, features: &str) -> impl Fn() -> Command {
    let mut cargo = Target::Native.cargo("build", "core").unwrap();
    cargo
        .args(["--quiet", "--profile=fixture", "--package=modreg-board"])
        .args(["--no-default-features", "--features", features]);
    let program = build_board(scratch, Target::Native, &mut cargo);
    move || {
        let mut board = Command::new(&program);
        board.current_dir(&scratch.0);
        board
    }
}

#[test]
#[ignore = "--all: builds another board"]
fn each_command_of_a_feature_that_is_left_out_names_it() {
    let scratch = Scratch::default();
    let board = built_with(&scratch, "dlopen,crc");
    scratch.module("door.so", "1", "", "");
    Release::new(2).pack(&scratch, "2");
    scratch.write("link.ini", "[link:mcu]\ndevice = /dev/null\n");
    for (args, feature) in [
        ("--socket s shell", "remote-shell"),
        ("--link /dev/null list", "link"),
        ("-c link.ini check", "link"),
    ] {
        let output = run(&mut board(), args);
        assert_ne!(output.code, 0, "{args}");
        assert_has!(output.err, format!("feature {feature}"));
    }
    let mut shell = Shell::start(&mut board(), "-c link.ini -d install_dir=installed");
    for (command, feature) in [
        ("metrics", "metrics"),
        ("help crc", "completion"),
        ("complete cr", "completion"),
        ("install 2.tar", "bundles"),
    ] {
        assert_has!(shell.err(command), format!("feature {feature}"));
    }
    shell.ok("install door.so");
    assert_eq!(shell.ok("door.version"), "1");
    assert_has!(
        shell.finish().err,
        "[link:mcu]: this board is built without"
    );
}

#[test]
#[ignore = "--all: builds another board"]
fn a_board_without_dlopen_runs_its_built_ins_and_refuses_addons() {
    let scratch = Scratch::default();
    let board = built_with(&scratch, "crc");
    scratch.module("door.so", "1", "", "");
    let mut shell = Shell::start(&mut board(), "-d install_dir=installed");
    for command in ["load ./door.so", "install door.so"] {
        assert_has!(shell.err(command), "this build cannot load any add-ons");
    }
    assert_eq!(shell.ok("crc.crc32 123456789"), 3421780262_u32);
}
