//! A real board, and the firmware's end of its link on a thread of the test.

mod firmware;
mod healing;
mod modules;
mod noise;
mod trust;
mod using;

use firmware::{Firmware, Image};
use modreg_tests::*;
use std::process::Command;

/// A board in `scratch` with the link `mcu` to the device `port`, whose section has these further lines.
fn linked(scratch: &Scratch, lines: &str) -> Command {
    // A busy machine must not look like a silent firmware.
    let section = "[link:mcu]\ndevice = port\ntimeout = 120\nhold_timeout = 120\n";
    let mut board = scratch.board();
    board
        .arg("-c")
        .arg(scratch.write("board.ini", format!("{section}{lines}")));
    board
}

/// The add-on `user`, which requires `lamp` in this range. `user.level` is a plain call of `lamp.level`.
fn add_user(scratch: &Scratch, range: &str) {
    let source = format!(
        r#"#include "modreg.h"
        MODREG_HANDLER(level) {{ return modreg_call_function(context, "lamp.level", args, count, result); }}
        MODREG_HANDLER(tell) {{ return modreg_publish(context, args[0].as.integer ? "door.open" : "secret.key", args[0]); }}
        #define LIST(X) X(REQUIRES, "lamp {range}") X(FUNCTION, level, level, "() -> l", "") X(FUNCTION, tell, tell, "(n:l)", "")
        MODREG_MODULE(user, "1", "", LIST);"#
    );
    scratch.library("user.so", &source, &[]);
}

#[track_caller]
fn await_answer(shell: &mut Shell, line: &str, result: impl Into<Value>) {
    let result = result.into();
    wait_for(line, || {
        let reply = shell.ask(line);
        reply["ok"] == true && reply["result"] == result
    });
}

#[track_caller]
fn await_state(shell: &mut Shell, module: &str, state: &str) {
    wait_for(state, || shell.row(module)["state"] == state);
}

#[track_caller]
fn await_log(child: &Child, text: &str) {
    wait_for(text, || child.err().contains(text));
}
