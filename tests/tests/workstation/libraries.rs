//! Real libraries at real work in a confined add-on. Each comes to the number 42.

use crate::*;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

/// Gives 42 to each HTTP request, and its port as a definition for the C compiler.
fn serve_number() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut lines = BufReader::new(&client).lines();
            lines.find(|line| line.as_ref().is_ok_and(String::is_empty));
            client.write_all(b"HTTP/1.0 200 OK\r\n\r\n42").unwrap();
        }
    });
    format!("-DPORT=\"{port}\"")
}

fn assert_works(scratch: &Scratch, addon: &str, lines: &str) {
    scratch.write("data/number", "42");
    scratch.write("a.ini", lines);
    let output = run(&mut scratch.board(), &format!("-c a.ini call {addon}.get"));
    eprint!("{}", output.err);
    assert_eq!(output.ok(), "42");
}

/// `library` is its name for pkg-config. `before` comes before the section, and `keys` in it.
fn try_library(source: &str, (library, package): (&str, &str), before: &str, keys: &str) {
    let description = format!(
        "/usr/lib/{}-linux-gnu/pkgconfig/{library}.pc",
        std::env::consts::ARCH
    );
    xtask::setup::packages(&[(&*description, package), ("pkg-config", "pkg-config")]).unwrap();
    let flags =
        xtask::read(Command::new("pkg-config").args(["--cflags", "--libs", library])).unwrap();
    let port = serve_number();
    let flags: Vec<_> = flags.split_whitespace().chain([&*port]).collect();
    let code = std::fs::read_to_string(fixture(&format!("libraries/{source}"))).unwrap();
    let scratch = Scratch::default();
    Addon::new("vendor")
        .code(&code)
        .gives("work()")
        .flags(&flags)
        .build(&scratch);
    assert_works(
        &scratch,
        "vendor",
        &format!("{before}\n[isolate:vendor]\n{keys}\n"),
    );
}

#[test]
#[ignore = "--all: installs libzmq"]
fn libzmq_passes_a_message() {
    try_library("zmq.c", ("libzmq", "libzmq3-dev"), "", "network = On");
}

#[test]
#[ignore = "--all: installs SQLite"]
fn sqlite_compacts_a_large_database() {
    try_library(
        "sqlite.c",
        ("sqlite3", "libsqlite3-dev"),
        "",
        "write = data",
    );
}

#[test]
#[ignore = "--all: installs libcurl"]
fn libcurl_fetches_by_name() {
    try_library(
        "curl.c",
        ("libcurl", "libcurl4-openssl-dev"),
        "",
        "network = On",
    );
}

#[test]
#[ignore = "--all: installs libuv"]
fn libuv_copies_watches_and_connects() {
    try_library(
        "uv.c",
        ("libuv", "libuv1-dev"),
        "",
        "network = On\nwrite = data",
    );
}

#[test]
#[ignore = "--all: installs libpython"]
fn python_loads_an_extension() {
    try_library(
        "python.c",
        ("python3-embed", "libpython3-dev"),
        "shared_symbols = vendor",
        "network = On",
    );
}

#[test]
#[ignore = "--all: installs Go"]
fn a_go_library_relays_a_file() {
    xtask::setup::packages(&[("go", "golang-go")]).unwrap();
    let scratch = Scratch::default();
    let library = scratch.path("librelay.so");
    let mut go = Command::new("go");
    go.env("GOCACHE", xtask::folder("build/go").unwrap());
    go.args(["build", "-buildmode=c-shared", "-o", &library]);
    xtask::run(go.arg(fixture("libraries/relay.go"))).unwrap();
    Addon::new("vendor")
        .code("long work(void);")
        .gives("work()")
        .flags(&[&library])
        .build(&scratch);
    assert_works(
        &scratch,
        "vendor",
        "[isolate:vendor]\nnetwork = On\nread = data\n",
    );
}

#[test]
#[ignore = "--all: builds most of tokio"]
fn tokio_uses_threads_files_and_sockets() {
    let mut cargo = Target::Native.cargo_with_std("build").unwrap();
    cargo.args(["--example=fetcher", "--features=fetcher", "--manifest-path"]);
    xtask::run(cargo.arg(fixture("with_std/Cargo.toml"))).unwrap();
    let scratch = Scratch::default();
    scratch.copy(
        Target::Native
            .output("debug")
            .join("examples/libfetcher.so"),
        "fetcher.so",
    );
    assert_works(
        &scratch,
        "fetcher",
        "[isolate:fetcher]\nnetwork = On\nwrite = data\n",
    );
}
