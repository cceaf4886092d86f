//! `metrics`, as Prometheus's own tool judges it.

use modreg_tests::*;

fn check(text: &str) -> Output {
    let mut promtool = Child::spawn(xtask::setup::promtool().unwrap().args(["check", "metrics"]));
    promtool.send(text);
    promtool.finish()
}

#[test]
#[ignore = "--all: unpacks Prometheus"]
fn promtool_passes_the_metrics_whatever_the_names() {
    let scratch = Scratch::default();
    Addon::new("well")
        .items("X(HOOK, health, up)")
        .build(&scratch);
    let odd = scratch.write("a\"b\\c\nd.so", "no add-on");
    let mut board = scratch.board();
    let release = Addon::new("new/fan").build(&scratch);
    board.args(["-d", "install_dir=installed"]).args([
        "-l",
        "well",
        "-d",
        ":loud=codec.hex",
        "-d",
        &format!("extension={odd}"),
    ]);
    let server = Server::start(&mut board, scratch.path("s"));
    let metrics = || {
        run(
            &mut bare_board(),
            &format!("--socket {} metrics", server.socket),
        )
        .out
    };
    check(&metrics()).ok();
    server.connect().ok("well.get");
    server.connect().ok(&format!("install {release}"));
    let text = metrics();
    assert_has!(
        text,
        r#"a\"b\\c\nd.so"} 1"#,
        "modreg_module_healthy{",
        "modreg_release_info{",
        "modreg_calls_total{"
    );
    assert_eq!(check(&text).ok(), "");
    assert_ne!(check(&text.replace(" counter\n", " gauge\n")).code, 0);
}
