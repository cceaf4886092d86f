//! What earlier releases left on devices, under today's board. See `tests/fixtures/releases/README.md`.

use modreg_tests::*;
use std::fs;
use std::path::Path;
use std::process::Command;

/// An object may gain members, and a message or a reason may be worded anew. All else stays.
fn extends(new: &Value, old: &Value) -> bool {
    let is_prose = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| {
            let may_differ = ["message", "reason"].contains(&key.as_str()) && is_prose(old);
            new.get(key)
                .is_some_and(|new| may_differ && is_prose(new) || extends(new, old))
        }),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}

fn copy_contents(folder: &Path, scratch: &Scratch) {
    let mut copy = Command::new("cp");
    xtask::run(copy.arg("-r").arg(folder.join(".")).arg(&scratch.0)).unwrap();
}

/// Starts a board in `scratch`, and holds its replies to the `commands` there against `replies.json`.
/// Gives its replies as text.
fn replay(scratch: &Scratch, isolated: Option<&str>) -> String {
    let mut board = bare_board();
    for key in isolated.into_iter().flat_map(emulation_keys) {
        board.args(["-d", &key]);
    }
    let mut shell = Shell::start(board.current_dir(&scratch.0), "-c board.ini");
    let commands = scratch.read("commands");
    let replies = scratch.read("replies.json");
    assert!(!commands.is_empty() && commands.lines().count() == replies.lines().count());
    let mut transcript = String::new();
    for (command, reply) in commands.lines().zip(replies.lines()) {
        let new = shell.ask(command);
        let old = serde_json::from_str(reply).unwrap();
        assert!(extends(&new, &old), "{command}\nthen: {old}\nnow: {new}");
        transcript += &new.to_string();
    }
    transcript
}

/// A release's configuration, with its add-ons built against its own `modreg.h`.
fn session(release: &str) -> Scratch {
    let scratch = Scratch::default();
    let release = fixture("releases").join(release);
    copy_contents(&release.join("session"), &scratch);
    for name in ["counter", "trace"] {
        scratch.copy(addon(name), &format!("addons/{name}.so"));
    }
    for entry in release.join("addons").read_dir().unwrap() {
        let source = entry.unwrap().path();
        let file = source.file_name().unwrap().to_str().unwrap();
        if let Some(name) = file.strip_suffix(".c") {
            let output = scratch.path(&format!("addons/{name}.so"));
            xtask::build::c_addon(target(), &source, output.as_ref()).unwrap();
        }
    }
    scratch
}

/// Replays a release's device in one of its states. Each quarantine must still give its cause.
fn replay_device(release: &str, state: &str, isolated: Option<&str>) {
    if target() != Target::Native || std::env::consts::ARCH != "x86_64" {
        return left_out("all of it, since the stored add-ons are for x86-64");
    }
    let scratch = Scratch::default();
    let release = fixture("releases").join(release);
    let state = release.join("states").join(state);
    copy_contents(&release.join("device"), &scratch);
    copy_contents(&state, &scratch);
    if scratch.0.join("installed/knob/2/knob.deps").exists() {
        // That file has no signature. The check runs on a copy, since a start changes the records.
        let copy = Scratch::default();
        copy_contents(&scratch.0, &copy);
        let check = run(bare_board().current_dir(&copy.0), "-c board.ini check");
        assert_has!(check.failed(), "add extension = counter");
        scratch.write("conf.d/upgrade.ini", "extension = counter\n");
    }
    let transcript = replay(&scratch, isolated);
    for file in state.join("state").read_dir().unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        if let Some((_, rest)) = text.split_once("strikes=3\ncause=") {
            assert_has!(transcript, rest.lines().next().unwrap());
        }
    }
}

#[test]
fn the_configuration_and_add_ons_of_0_1_get_the_same_replies() {
    replay(&session("0.1"), None);
}

#[test]
fn the_probe_of_0_1_gets_the_replies_of_its_successor() {
    let scratch = session("0.2");
    let source = fixture("releases/0.1/addons/probe.c");
    xtask::build::c_addon(target(), &source, scratch.path("addons/probe.so").as_ref()).unwrap();
    replay(&scratch, Some("greet"));
}

#[test]
fn the_configuration_and_add_ons_of_0_2_get_the_same_replies() {
    replay(&session("0.2"), Some("greet"));
}

#[test]
fn the_updates_saved_settings_and_strikes_of_0_2_count() {
    replay_device("0.2", "updated", Some("nap"));
}

#[test]
fn add_ons_that_0_2_left_out_stay_out() {
    replay_device("0.2", "held", Some("nap"));
}

#[test]
fn a_start_mark_of_0_2_quarantines_its_suspect() {
    replay_device("0.2", "suspect", Some("nap"));
}
