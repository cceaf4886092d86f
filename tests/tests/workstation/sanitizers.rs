//! Races under the thread sanitizer and valgrind.

use crate::*;

#[test]
fn replies_from_threads_are_clean_under_valgrind() {
    let (race, mut valgrind) = (Race::default(), Command::new("valgrind"));
    valgrind
        .args(["-q", "--error-exitcode=9"])
        .arg(dist().join("board"))
        .args(["-c", &race.config]);
    let server = Server::start(&mut valgrind, race.socket.clone());
    race.run(5, 150, true);
    server.stop().ok();
}

#[test]
#[ignore = "--all: builds std with the sanitizer"]
fn replies_from_threads_are_clean_under_the_thread_sanitizer() {
    let (mut cargo, output) = xtask::suite::under_thread_sanitizer("build").unwrap();
    xtask::run(cargo.args(["--package=example-hosts", "--bin=poll-host"])).unwrap();
    let race = Race::default();
    let host =
        Child::spawn(Command::new(output.join("poll-host")).args([&race.config, &race.socket]));
    (6..9).for_each(|seed| race.run(seed, 200, true));
    let output = host.finish();
    output.ok();
    assert!(!output.err.contains("ThreadSanitizer"), "{}", output.err);
}
