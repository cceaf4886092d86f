//! `save` and `unsave`.

use modreg_tests::*;
use std::os::unix::fs::PermissionsExt;

fn start(scratch: &Scratch, args: &str) -> Shell {
    scratch.write(
        "a.ini",
        "state_dir = state\nextension = knob\nknob.level = 2\n",
    );
    Shell::start(&mut scratch.board(), &format!("-c a.ini {args}"))
}

fn knob(scratch: &Scratch, range: &str) {
    let items = format!(
        r#"X(SETTING, level, "int({range})", "runtime", "1", "") X(SETTING, word, "text", "runtime", "", "")"#
    );
    Addon::new("knob").items(&items).build(scratch);
}

#[test]
fn a_saved_value_lies_above_the_files_and_below_the_command_line() {
    let scratch = Scratch::default();
    knob(&scratch, "0, 9");
    let mut shell = start(&scratch, "");
    shell.ok("save knob.level 5");
    shell.ok(r#"save knob.word " a;\"b\\n\n""#);
    assert_has!(shell.err("save knob.level 10"), "from 0 to 9");
    shell.ok("reconfigure");
    assert_eq!(shell.ok("get knob.level"), 5);
    assert_eq!(
        std::fs::metadata(scratch.path("state/settings"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_eq!(start(&scratch, "-d knob.level=7").ok("get knob.level"), 7);
    let mut shell = start(&scratch, "");
    assert_eq!(
        (shell.ok("get knob.level"), shell.ok("get knob.word")),
        (json!(5), json!(" a;\"b\\n\n"))
    );
    shell.ok("unsave knob.level");
    assert_eq!(
        (
            shell.ok("get knob.level"),
            start(&scratch, "").ok("get knob.level")
        ),
        (json!(2), json!(2))
    );
    assert_has!(
        Shell::start(&mut board(), "").err("save thermal.unit celsius"),
        "no state_dir"
    );
}

#[test]
fn a_saved_value_that_a_later_version_refuses_is_reported_and_passed_over() {
    let scratch = Scratch::default();
    knob(&scratch, "0, 9");
    let mut shell = start(&scratch, "");
    shell.ok("save knob.level 8");
    knob(&scratch, "0, 4");
    shell.ok("reload knob");
    for mut shell in [shell, start(&scratch, "")] {
        assert_eq!(shell.ok("get knob.level"), 2);
        assert_has!(shell.finish().err, "knob.level", "passed over");
    }
}

#[test]
fn the_first_format_of_saved_settings_opens() {
    let scratch = Scratch::default();
    knob(&scratch, "0, 9");
    scratch.copy(
        fixture("releases/0.2/states/updated/state/settings"),
        "state/settings",
    );
    let mut shell = start(&scratch, "");
    assert_eq!(
        (shell.ok("get knob.level"), shell.ok("get knob.word")),
        (json!(5), json!("a=b;\\\r\n"))
    );
}
