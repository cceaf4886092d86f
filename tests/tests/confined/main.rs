//! What a confined add-on can and cannot do on the workstation's kernel. The workstation suite has other kernels.

mod data;
mod denials;
mod grants;
mod model;
mod processes;
mod temporary;

use modreg_tests::*;
use std::path::Path;
use std::process::Command;

const EPERM: i64 = -1;
const ENOENT: i64 = -2;
const EACCES: i64 = -13;
const EXDEV: i64 = -18;

/// A board in `scratch` that confines `agent.c`, with these lines in its section.
fn board_with(scratch: &Scratch, lines: &str) -> Command {
    if !scratch.0.join("agent.so").exists() {
        let source = std::fs::read_to_string(fixture("agent.c")).unwrap();
        scratch.library("agent.so", &source, &["-pthread"]);
    }
    let config = scratch.write("a.ini", format!("[isolate:agent]\n{lines}\n"));
    let mut board = scratch.board();
    board.env_remove("LD_LIBRARY_PATH").args(["-c", &config]);
    board
}

fn start(scratch: &Scratch, lines: &str) -> Shell {
    Shell::start(&mut board_with(scratch, lines), "")
}

/// `board`, as the last arguments of `wrapper`.
fn wrapped(mut wrapper: Command, board: &Command) -> Command {
    wrapper.arg(board.get_program()).args(board.get_args());
    wrapper.current_dir(board.get_current_dir().unwrap());
    for (name, value) in board.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }
    wrapper
}

/// `board`, after a shell's command.
fn after(command: &str, board: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{command} && exec \"$@\""), "sh"]);
    wrapped(shell, board)
}

/// `board` on a system that lacks these calls of `container.c`.
fn on_a_system_without(scratch: &Scratch, calls: &str, board: &Command) -> Command {
    let program = scratch.path("container");
    if !Path::new(&program).exists() {
        let mut compiler = target().cc().unwrap();
        xtask::run(compiler.arg(fixture("container.c")).args(["-o", &program])).unwrap();
    }
    let mut container = Command::new(program);
    container.args(calls.split(' ')).arg("--");
    wrapped(container, board)
}

/// Has the agent make a call. Gives its result, or its negated errno.
#[track_caller]
fn attempt(shell: &mut Shell, call: &str) -> i64 {
    shell.ok(&format!("agent.run {call}")).as_i64().unwrap()
}

/// The lines that `info` says the agent lacks.
fn lacking(shell: &mut Shell) -> Vec<String> {
    serde_json::from_value(shell.ok("info agent")["denied"].clone()).unwrap()
}

#[test]
fn each_restriction_has_its_effect_and_each_key_lifts_only_its_own() {
    try_in_a_cage(200);
}

#[test]
#[ignore = "--all: races 200,000 opens"]
fn no_race_gets_an_open_past_the_broker() {
    try_in_a_cage(100_000);
}

fn try_in_a_cage(raced_opens: u32) {
    use std::os::unix::fs::MetadataExt;
    let scratch = Scratch::default();
    let runner = Path::new(bare_board().get_program()).with_file_name("modreg-runner");
    let is_root = scratch.0.metadata().unwrap().uid() == 0;
    if !is_root {
        left_out("the key `user` and the loss of capabilities, which need root");
    }
    let places = (&*scratch.path("scene"), runner.to_str().unwrap());
    let cage = Cage::new(&scratch, Target::Native, places, is_root);
    let config = scratch.write("a.ini", format!("extension_dir = addons\n{}", cage.config));
    let mut board = bare_board();
    board.env("HOME", "/").env_remove("TMPDIR");
    let mut shell = Shell::start(board.args(["-c", &config]), "");
    for (command, effects) in cage.attempts.iter().chain(&Cage::races(raced_opens)) {
        assert_eq!(shell.ok(command), **effects, "{command}");
    }
}
