//! `examples/tokio`.

use modreg_tests::*;

#[test]
#[ignore = "--all: builds tokio"]
fn the_tokio_daemon_serves_its_socket_while_its_tasks_call_on_across_a_reload() {
    let committed = std::fs::read_to_string(root().join("examples/tokio/src/nap.rs")).unwrap();
    assert_eq!(run(tool().arg("bind").arg(addon("nap")), "").out, committed);
    let mut cargo = target().cargo_with_std("build").unwrap();
    xtask::run(cargo.args(["--quiet", "--manifest-path=examples/tokio/Cargo.toml"])).unwrap();
    let scratch = Scratch::default();
    let config = scratch.write("a.ini", format!("extension = {}\n", addon("nap").display()));
    let socket = scratch.path("socket");
    let program = target().output("debug").join("example-tokio");
    let daemon = Child::spawn(target().runner(&program).args([&config, &socket]));
    assert_eq!(daemon.line().trim_end(), "daemon.beat 100");
    let mut client = Shell::connect(&socket);
    assert_eq!(client.ok("call nap.wait 1"), 1);
    client.ok("reload nap");
    client.ok("watch daemon.*");
    // The first may be from a call that began before the reload.
    for _ in 0..2 {
        assert_has!(client.event(), "daemon.beat");
    }
    daemon.signal("TERM");
    daemon.finish().ok();
}
