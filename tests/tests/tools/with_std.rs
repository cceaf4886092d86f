//! An add-on that uses `std`.

use modreg_tests::*;

#[test]
fn futures_are_woken_by_threads_by_tokio_and_by_descriptors() {
    let mut cargo = target().cargo("build", "std").unwrap();
    xtask::run(
        cargo
            .arg("--manifest-path")
            .arg(fixture("with_std/Cargo.toml")),
    )
    .unwrap();
    let (scratch, addon) = (
        Scratch::default(),
        target().output("debug").join("libwith_std.so"),
    );
    let server = Server::start(bare_board().arg("-l").arg(addon), scratch.path("s"));
    let (mut blocked, mut other) = (server.connect(), server.connect());
    blocked.send("threads.block\n");
    assert_eq!(other.ok("threads.from_tokio 21"), 42);
    assert_eq!(other.ok("threads.read"), 7);
    assert_has!(other.err("threads.panic"), "panicked: on its thread");
    wait_for("the thread", || other.ok("threads.unblock 5") == true);
    assert_eq!(blocked.reply()["result"], 5);
}
