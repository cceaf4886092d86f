//! Values up to the limits pass through the socket, and the board's memory for them has a bound.

use modreg_tests::*;
use std::io::Write;
use std::os::unix::net::UnixStream;

pub const MIB: usize = 1 << 20;

/// Builds `tests/fixtures/carrier.c` as the module `name`.
pub fn carrier(scratch: &Scratch, name: &str) -> String {
    let source = std::fs::read_to_string(fixture("carrier.c")).unwrap();
    let flags = ["-pthread", &format!("-DNAME={name}")];
    scratch.library(&format!("{name}.so"), &source, &flags)
}

fn serve(scratch: &Scratch, args: &[&str]) -> Server {
    carrier(scratch, "near");
    Server::start(scratch.board().args(["-l", "near"]).args(args), "s".into())
}

/// The memory that a process has written to, in bytes.
pub fn memory(process: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let fields = status.lines().filter_map(|line| {
        line.strip_prefix("RssAnon:")
            .or(line.strip_prefix("RssShmem:"))
    });
    let kib = fields.map(|field| {
        field
            .trim_end_matches("kB")
            .trim()
            .parse::<usize>()
            .unwrap()
    });
    kib.sum::<usize>() << 10
}

#[test]
fn both_protocols_carry_values_up_to_the_limits_and_the_memory_returns() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut lines = server.connect();
    let mut varlink = Varlink::connect(&server.socket);
    let before = memory(server.child.id());
    let text = "0123456789abcde\"".repeat(MIB / 16);
    let rows: Value = (0..100_000).map(|row| (format!("k{row}"), row)).collect();
    for value in [json!(text), rows] {
        assert!(varlink.ok("modreg.module.near.Echo", json!({"value": value})) == value);
    }
    let numbers = json!((0..100_000).collect::<Vec<_>>());
    assert!(lines.ok(&format!("near.echo {numbers}")) == numbers);
    let longest = "x".repeat(16 * MIB);
    assert!(lines.ok(&format!("near.echo '{longest}'")) == longest);
    assert_has!(
        lines.err(&format!("near.length '{longest}y'")),
        "at most 16 MiB"
    );
    assert_has!(
        lines.err(&format!("near.length [{}]", "1,".repeat(100_001))),
        "at most 100000 items"
    );
    wait_for("the memory to return", || {
        memory(server.child.id()) < before + 2 * MIB
    });
}

#[test]
fn the_command_line_takes_an_argument_from_a_file() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let bytes: Vec<u8> = (0..300_000u32).map(|at| (at * 7 % 251) as u8).collect();
    std::fs::write(scratch.path("bytes"), &bytes).unwrap();
    let client = bare_board()
        .args([
            "--socket",
            &server.socket,
            "--input",
            &scratch.path("bytes"),
        ])
        .args(["call", "near.echo"])
        .output();
    assert!(client.unwrap().stdout == [&bytes[..], b"\n"].concat());
    let local = "-l near --input bytes call near.length";
    assert_eq!(run(&mut scratch.board(), local).ok(), "300000");
    let endless = "-l near --input /dev/zero call near.length";
    assert_has!(
        run(&mut scratch.board(), endless).failed(),
        "at most 16 MiB"
    );
}

#[test]
fn slow_clients_hold_no_more_than_client_memory() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &["-d", "client_memory=5M"]);
    let mut main = server.connect();
    let mut watcher = server.connect();
    watcher.ok("watch cargo");
    let text = "x".repeat(MIB);
    main.ok(&format!("near.shout '{text}'"));
    assert!(watcher.event()["value"] == text);

    let before = memory(server.child.id());
    let mut slow = [(); 8].map(|()| server.connect());
    slow.iter_mut()
        .for_each(|client| client.send("near.fill 2000000\n"));
    wait_for("all eight calls", || {
        main.ok("stats near").to_string().contains("\"calls\":8")
    });
    let mut unfinished = UnixStream::connect(&server.socket).unwrap();
    unfinished
        .write_all("x".repeat(8 * MIB).as_bytes())
        .unwrap();
    assert!(memory(server.child.id()) < before + 7 * MIB);
    assert_has!(
        main.err(&format!("near.length '{text}{text}'")),
        "raise client_memory"
    );
    assert_eq!(main.ok("near.length abc"), 3);

    let kept = slow.iter_mut().map(Shell::reply).filter(|reply| {
        if reply["ok"] == false {
            assert_has!(reply, "the command ran");
        }
        reply["ok"] == true
    });
    assert_eq!(kept.count(), 2);
    assert_eq!(main.ok(&format!("near.length '{text}{text}'")), 2 * MIB);
}
