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

/// Its hook refuses a level above `most`.
fn dial(scratch: &Scratch, version: &str, most: u32) {
    let code = format!(
        r#"MODREG_HANDLER(check) {{ return args[0].as.integer > {most} ? modreg_fail(context, 1, "too high") : 0; }}"#
    );
    let items = r#"X(SETTING, level, "int", "runtime", "1", "") X(ON_CHANGE, check) X(SETTING, word, "text", "runtime", "", "")"#;
    let addon = Addon::new("knob").code(&code).items(items);
    Addon { version, ..addon }.build(scratch);
}

/// The level and the word, which a restart must give too.
#[track_caller]
fn values(scratch: &Scratch, shell: &mut Shell) -> Value {
    let both = |shell: &mut Shell| json!([shell.ok("get knob.level"), shell.ok("get knob.word")]);
    let mut restarted = start(scratch, "");
    assert_eq!(both(shell), both(&mut restarted));
    restarted.finish();
    both(shell)
}

#[test]
fn saved_values_go_forward_with_an_add_on_and_follow_it_back() {
    let scratch = Scratch::default();
    let switch = |shell: &mut Shell, version, most| {
        dial(&scratch, version, most);
        shell.ok("reload knob");
        values(&scratch, shell)
    };
    dial(&scratch, "1.9", 100);
    let shell = &mut start(&scratch, "");
    shell.ok("save knob.level 50");
    assert_eq!(switch(shell, "1.10", 100), json!([50, ""]));
    shell.ok("save knob.level 60");
    shell.ok("save knob.word new");
    assert_eq!(switch(shell, "1.9", 100), json!([50, ""]));
    assert_has!(
        shell.child().err(),
        "knob.word",
        "saved for the later version 1.10"
    );
    // One version's refusal takes the value from no other.
    assert_eq!(switch(shell, "2", 10), json!([2, "new"]));
    assert_eq!(switch(shell, "1.10", 100), json!([60, "new"]));
    assert_eq!(switch(shell, "1.9", 100), json!([50, ""]));
    // The last word is the owner's, also for the later version.
    shell.ok("save knob.level 7");
    assert_eq!(switch(shell, "1.10", 100), json!([7, "new"]));
    shell.ok("save knob.level 8");
    shell.ok("unsave knob.level");
    assert_eq!(switch(shell, "1.9", 100), json!([2, ""]));
}

#[test]
fn values_for_earlier_versions_do_not_pile_up() {
    let scratch = Scratch::default();
    dial(&scratch, "9", 100);
    let old: String = (1..9).map(|it| format!("{it} knob.level={it}\n")).collect();
    scratch.write("state/settings", format!("modreg-settings 2\n{old}"));
    start(&scratch, "").ok("save knob.level 9");
    let kept = [1, 6, 7, 8, 9].map(|it| format!("{it} knob.level={it}\n"));
    assert_eq!(
        scratch.read("state/settings"),
        format!("modreg-settings 2\n{}", kept.concat())
    );
}

#[test]
fn an_empty_or_damaged_line_neither_blocks_a_save_nor_loses_a_value() {
    let scratch = Scratch::default();
    dial(&scratch, "1", 100);
    let long = format!(
        "modreg-settings 1\nknob.level={}\nknob.word=kept\n",
        "9".repeat(9000)
    );
    for (file, is_damaged) in [
        (&b"\nmodreg-settings 1\n\n \t\nknob.word=kept"[..], false),
        (
            b"\xef\xbb\xbfmodreg-settings 1\r\nknob.word=kept\r\n",
            false,
        ),
        (b"modreg-settings 1\nrubbish\nknob.word=kept\n", true),
        (b"modreg-settings 1\nknob.level=\\q\nknob.word=kept\n", true),
        (
            b"modreg-settings 1\nknob.level=\xff\0\0\nknob.word=kept\n",
            true,
        ),
        (b"modreg-se\0\0\0\nknob.word=kept\n", true),
        (long.as_bytes(), true),
    ] {
        let _ = std::fs::remove_file(scratch.path("state/settings.damaged"));
        scratch.write("state/settings", file);
        let mut shell = start(&scratch, "");
        shell.ok("save knob.level 5");
        assert_eq!(values(&scratch, &mut shell), json!([5, "kept"]));
        assert_eq!(shell.finish().err.contains("is damaged"), is_damaged);
        let copy = std::fs::read(scratch.path("state/settings.damaged")).ok();
        assert_eq!(copy.as_deref(), is_damaged.then_some(file));
    }
    scratch.write("state/settings", "");
    let mut shell = start(&scratch, "");
    shell.ok("save knob.level 5");
    assert_eq!(values(&scratch, &mut shell), json!([5, ""]));
}

#[test]
fn a_later_format_is_refused_by_name_and_left_alone() {
    let scratch = Scratch::default();
    dial(&scratch, "1", 100);
    let later = "modreg-settings 3\nknob.level=5\n";
    scratch.write("state/settings", later);
    let mut shell = start(&scratch, "");
    assert_eq!(shell.ok("get knob.level"), 2);
    assert_has!(
        shell.err("save knob.level 6"),
        "a later release",
        "format 3"
    );
    assert_eq!(scratch.read("state/settings"), later);
}

#[test]
fn a_saved_path_is_a_full_one_and_state_dir_is_made_with_its_parents() {
    let scratch = Scratch::default();
    let items = r#"X(SETTING, file, "path", "runtime", "", "")"#;
    Addon::new("store").items(items).build(&scratch);
    let start = || {
        Shell::start(
            &mut scratch.board(),
            "-d state_dir=fresh/partition -l store",
        )
    };
    let mut shell = start();
    assert_has!(shell.err("save store.file readings"), "must start with /");
    shell.ok("save store.file /var/readings");
    assert_eq!(start().ok("get store.file"), "/var/readings");
}
