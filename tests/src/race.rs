//! Replies from threads, raced against cancellation, deadlines, reloads and clients that vanish.

use crate::{Random, Scratch, Shell, fixture, wait_for};
use serde_json::Value;
use std::sync::OnceLock;

pub struct Race {
    pub scratch: Scratch,
    pub config: String,
    pub socket: String,
    /// The arena's use before the first run. After that, a vanished client's call may still be on its way.
    idle_arena: OnceLock<Value>,
}

impl Default for Race {
    fn default() -> Self {
        let scratch = Scratch::default();
        for name in ["racer", "driver"] {
            let source = std::fs::read_to_string(fixture(&format!("{name}.c"))).unwrap();
            scratch.library(&format!("{name}.so"), &source, &["-pthread", "-g"]);
        }
        let config = "extension_dir = .\nextension = racer\nextension = driver\nstop_timeout = 0.001\nslow_call = 0\n";
        Self {
            config: scratch.write("race.ini", config),
            socket: scratch.path("s"),
            idle_arena: OnceLock::new(),
            scratch,
        }
    }
}

impl Race {
    pub fn connect(&self) -> Shell {
        wait_for("the socket", || {
            std::os::unix::net::UnixStream::connect(&self.socket).is_ok()
        });
        Shell::connect(&self.socket)
    }

    fn client(&self, mut random: Random, steps: usize, reloads: bool) {
        let mut client = self.connect();
        for step in 0..steps {
            let (text, micros) = (
                format!("{step}-{}", "x".repeat(random.below(300))),
                random.below(2000),
            );
            let reply = match random.below(20) {
                0..5 => {
                    self.connect().send(format!("racer.echo {text} {micros}\n"));
                    continue;
                }
                5..11 => client.ask(&format!(
                    "driver.go {micros} {}",
                    random.pick(&[0, 1, micros + 1])
                )),
                11..13 => {
                    client.send(format!("driver.go {micros} 0\ndriver.cancel\n"));
                    client.reply();
                    client.reply()
                }
                13 if reloads => client.ask("reload racer"),
                _ => Some(client.ask(&format!("racer.echo {text} {micros}")))
                    .filter(|reply| reply["ok"] == false || reply["result"] == text)
                    .expect("each reply is its own command's"),
            };
            let is_due_to_a_reload = reloads
                && ["Busy", "Cancelled"]
                    .iter()
                    .any(|kind| reply["error"]["kind"] == *kind);
            assert!(reply["ok"] == true || is_due_to_a_reload, "{reply}");
        }
    }

    /// Runs four clients, and checks that each call had one outcome and has left nothing behind.
    pub fn run(&self, seed: u64, steps: usize, reloads: bool) {
        let mut judge = self.connect();
        let before = self
            .idle_arena
            .get_or_init(|| judge.usage()["arena"].clone());
        std::thread::scope(|scope| {
            for client in 0..4 {
                scope.spawn(move || self.client(Random(seed * 4 + client), steps, reloads));
            }
        });
        wait_for("every outcome", || judge.ok("driver.tally")["open"] == 0);
        wait_for(&format!("the arena to be {before} again"), || {
            judge.usage()["arena"] == *before
        });
        let tally = judge.ok("driver.tally");
        assert!(
            tally["twice"] == 0 && tally["wrong"] == 0,
            "seed {seed}: {tally}"
        );
        assert!(
            ["answered", "timed_out", "cancelled"]
                .iter()
                .all(|key| tally[key] != 0),
            "seed {seed}: {tally}"
        );
    }
}
