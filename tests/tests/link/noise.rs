//! Calls through a bad cable, between two ends that keep being reset.

use crate::*;

const CALLS: i64 = 10_000;
const CLIENTS: i64 = 8;

/// Its arguments need escapes, and its frames have many lengths.
fn text(random: &mut Random) -> String {
    (0..random.below(60))
        .map(|_| random.pick(&['a', '~', '}', '^', ']']))
        .collect()
}

fn connect(server: &Server) -> Vec<Shell> {
    Vec::from_iter((0..CLIENTS).map(|_| server.connect()))
}

#[test]
fn each_of_ten_thousand_calls_has_one_outcome_runs_at_most_once_and_gives_no_wrong_value() {
    let scratch = Scratch::default();
    let firmware = Firmware::start(&scratch);
    firmware.bench().noise = 1000;
    firmware.bench().reset_every = 487;
    let start = || {
        Server::start(
            &mut linked(&scratch, "module = lamp\nbaud = 4000000"),
            "socket".into(),
        )
    };
    let mut server = start();
    let mut clients = connect(&server);
    let mut random = Random(26);
    let mut answered = Vec::new();
    let mut failures = 0;
    let mut board_resets = 0;
    for round in 0..CALLS / CLIENTS {
        if round % 100 == 99 {
            // The board dies with calls under way. They have keys of their own, since nobody hears their outcomes.
            for (client, key) in clients.iter_mut().zip(CALLS + 1 + round * CLIENTS..) {
                client.send(format!("lamp.slow_echo {key} x\n"));
            }
            clients[0].reply();
            drop(server);
            server = start();
            clients = connect(&server);
            board_resets += 1;
            firmware.bench().is_async = board_resets % 2 == 1;
        }
        wait_for("the link", || clients[0].ask("lamp.level")["ok"] == true);
        let mut sent = Vec::new();
        for (client, key) in clients.iter_mut().zip(1 + round * CLIENTS..) {
            let function = random.pick(&["echo", "slow_echo"]);
            let text = text(&mut random);
            client.send(format!("lamp.{function} {key} \"{text}\"\n"));
            sent.push((key, text));
        }
        // A second outcome of any call would be taken for that of the client's next one.
        for (client, (key, text)) in clients.iter_mut().zip(sent) {
            let reply = client.reply();
            if reply["ok"] == true {
                assert_eq!(reply["result"], format!("{key}:{text}"));
                answered.push(key);
            } else {
                assert_has!(reply["error"], "the link mcu is down");
                failures += 1;
            }
        }
    }
    for client in &mut clients {
        assert_eq!(client.ok("crc.crc32 a"), 3904355907u32);
    }
    let bench = firmware.bench();
    println!(
        "{} answered, {failures} failed, {:?} bytes dropped, flipped and repeated, {} and {board_resets} resets",
        answered.len(),
        bench.faults,
        bench.resets
    );
    assert_eq!(answered.len() + failures, CALLS as usize);
    assert_eq!(bench.runs.iter().find(|(_, runs)| **runs > 1), None);
    assert!(answered.iter().all(|key| bench.runs.contains_key(key)));
    assert!(bench.faults.iter().all(|&count| count > 200) && bench.resets >= 15);
    // Noise alone fails no call.
    assert!((15..=CLIENTS as usize * bench.resets as usize).contains(&failures));
}
