//! What earlier releases left on devices, from `tests/fixtures/releases/`, under today's board.

use modreg_tests::*;
use std::fs;

/// An object may gain members, and a message may be worded anew. All else stays.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| {
            new.get(key)
                .is_some_and(|new| key == "message" && new.is_string() || extends(new, old))
        }),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn the_first_configuration_and_add_ons_get_the_first_replies() {
    let scratch = Scratch::default();
    let release = fixture("releases/0.1");
    for name in ["counter", "trace"] {
        scratch.copy(addon(name), &format!("addons/{name}.so"));
    }
    for name in ["greet", "tally"] {
        let source = release.join(format!("addons/{name}.c"));
        let output = scratch.path(&format!("addons/{name}.so"));
        xtask::build::c_addon(target(), &source, output.as_ref()).unwrap();
    }
    scratch.copy(release.join("session/board.ini"), "board.ini");
    let mut shell = Shell::start(bare_board().current_dir(&scratch.0), "-c board.ini");
    let [commands, replies] = ["session/commands", "session/replies.json"]
        .map(|name| fs::read_to_string(release.join(name)).unwrap());
    assert_eq!(commands.lines().count(), replies.lines().count());
    for (command, reply) in commands.lines().zip(replies.lines()) {
        let new = shell.ask(command);
        let old = serde_json::from_str(reply).unwrap();
        assert!(extends(&new, &old), "{command}\nthen: {old}\nnow: {new}");
    }
}
