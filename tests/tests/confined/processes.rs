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
