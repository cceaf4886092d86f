//! The runner and its broker.

use crate::*;

/// A field of a process's status. `None` once the process has ended.
fn field(process: &str, name: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    (!status.contains("(zombie)")).then(|| value.trim().into())
}

#[test]
fn neither_outlives_the_other_or_their_host() {
    let scratch = Scratch::default();
    let mut shell = start(&scratch, "restart_delay = 0");
    for victim in 0..3 {
        wait_for("a runner", || shell.ask("agent.run chdir .")["ok"] == true);
        let runner = shell.row("agent")["isolated"]["process"].to_string();
        let broker = field(&runner, "PPid:").unwrap();
        let host = field(&broker, "PPid:").unwrap();
        assert_eq!(host, shell.child().id().to_string());
        for name in ["CapEff:", "CapPrm:"] {
            assert_eq!(field(&broker, name).unwrap(), "0000000000000000");
        }
        let all = [runner, broker, host];
        xtask::run(Command::new("kill").args(["-KILL", &all[victim]])).unwrap();
        wait_for("both to end", || {
            all[..2].iter().all(|id| field(id, "Pid:").is_none())
        });
    }
}

#[test]
fn an_open_that_signals_restart_does_not_use_up_the_brokers_threads() {
    let scratch = Scratch::default();
    let mut board = on_a_system_without(&scratch, "killable", &board_with(&scratch, ""));
    let mut shell = Shell::start(&mut board, "");
    assert_eq!(attempt(&mut shell, "chdir-temporary"), 0);
    assert!(attempt(&mut shell, "wait") > 0);
}

#[test]
fn a_core_replaces_no_file_and_a_host_in_the_root_opens_no_folder_to_one() {
    let scratch = Scratch::default();
    let setting = |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap();
    let cores_on = "ulimit -c unlimited";
    if setting("core_pattern") != "core\n"
        || setting("core_uses_pid") != "0\n"
        || xtask::run(Command::new("sh").args(["-c", cores_on])).is_err()
        || attempt(&mut start(&scratch, "confine = Off"), "landlock") < 0
    {
        return left_out("where cores land, which needs Landlock and cores that are named `core`");
    }
    let crash = |hosts_folder: &str, folder: &str| {
        let core = scratch.path(&format!("{folder}/core"));
        let board = board_with(&scratch, "");
        let mut board = after(&format!("{cores_on} && cd {hosts_folder}"), &board);
        let mut shell = Shell::start(&mut board, "");
        assert_eq!(
            attempt(&mut shell, &format!("chdir {}", scratch.path(folder))),
            0
        );
        assert_has!(shell.err("agent.run crash"), "SIGABRT");
        std::fs::read(core).ok().map(|bytes| bytes[..4].to_vec())
    };
    scratch.write("taken/core", "mine");
    assert_eq!(crash(".", "taken").unwrap(), b"mine");
    assert_eq!(crash("/", "free"), None);
    assert_eq!(crash(".", "free").unwrap(), b"\x7fELF");
}
