//! Statistics, the record of who changed what, events of state, and the limit on a module's log.

use modreg_tests::*;

#[test]
fn stats_count_calls_failures_and_time() {
    let mut shell = Shell::start(&mut board(), "-l counter -l delay");
    [
        "delay.wait 30",
        "delay.wait 1",
        "counter.add 1 2",
        "reload counter",
    ]
    .iter()
    .for_each(|line| _ = shell.ok(line));
    shell.err("delay.wait -1");
    let wait = &shell.ok("stats delay")["functions"][0];
    assert_eq!(
        (&wait["name"], &wait["calls"], &wait["failures"]),
        (&json!("delay.wait"), &json!(3), &json!(1))
    );
    assert!(
        wait["total_us"].as_u64() > wait["longest_us"].as_u64()
            && wait["longest_us"].as_u64() >= Some(30_000)
    );
    let counter = &shell.ok("stats counter")["modules"][0];
    assert_eq!(
        (
            &counter["restarts"],
            &counter["strikes"],
            counter["callbacks_us"].is_u64()
        ),
        (&json!(1), &json!(0), true)
    );
    assert_has!(shell.err("stats absent"), "absent");
}

#[test]
fn each_change_is_one_line_with_who_asked_and_an_event() {
    let scratch = Scratch::default();
    Addon::new("vault")
        .items(r#"X(SETTING, key, "text", "runtime, secret", "", "")"#)
        .build(&scratch);
    let server = Server::start(&mut scratch.board(), scratch.path("s"));
    let (mut client, mut watcher) = (server.connect(), server.connect());
    watcher.ok("watch modreg.state");
    ["load vault", "set vault.key hunter2", "unload vault"]
        .iter()
        .for_each(|line| _ = client.ok(line));
    client.err(r#"load "no\nsuch""#);
    watcher.ok("unwatch modreg.state");
    client.ok("load vault");
    watcher.ok("list");
    let states: Vec<_> = watcher
        .earlier_events()
        .iter()
        .map(|event| event["value"]["state"].to_string())
        .collect();
    assert_eq!(
        states
            .iter()
            .filter(|state| *state == "\"running\"")
            .count(),
        1,
        "{states:?}"
    );
    let log = server.stop().err;
    let lines: Vec<_> = log
        .lines()
        .filter(|line| line.contains(&format!("(pid {})", std::process::id())))
        .collect();
    assert_eq!((lines.len(), log.lines().count()), (5, 5), "{log}");
    assert_has!(lines[1], "set vault.key");
    assert!(!log.contains("hunter2"));
}

#[test]
fn a_flood_of_log_lines_is_cut_and_counted() {
    let scratch = Scratch::default();
    Addon::new("loud")
        .start(r#"for (int i = 0; i < 50; i++) modreg_log(context, 3, "noise")"#)
        .build(&scratch);
    let output = run(&mut scratch.board(), "-d log_limit=10 -l loud list");
    assert_eq!(
        output
            .log()
            .iter()
            .filter(|line| **line == "loud: noise")
            .count(),
        10
    );
    assert_has!(output.err, "loud", "40 ");
}
