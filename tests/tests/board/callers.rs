//! The callers that `modreg bind` writes, across reloads of what they call.

use modreg::{Context, ErrorKind, Item, Lifetime, Parts, Registry, Storage, Task};
use modreg_dynload::{Loader, Reactor};
use modreg_tests::*;
use std::io::Read;
use std::os::fd::AsRawFd;

/// This test compiles the copy in the repository, and checks that the tool still writes it.
mod generated {
    include!("../../fixtures/callers/pump.rs");
}
use generated::{Pump, PumpValve};

const CHANGED: &str =
    "pump.add is now (a:d, b:l) -> d, but its caller was written for (a:l, b:l) -> l";

fn source(name: &str) -> String {
    std::fs::read_to_string(fixture("callers").join(name)).unwrap()
}

fn build_pump(scratch: &Scratch, target: Target, file: &str, version: u8) -> String {
    scratch.library_for(
        target,
        file,
        &source("pump.c"),
        &[&format!("-DVERSION={version}")],
    )
}

/// A folder with version 1 of `pump.so`, and its callers in `pump.h`.
fn with_header() -> Scratch {
    let scratch = Scratch::default();
    let pump = build_pump(&scratch, target(), "pump.so", 1);
    scratch.write("pump.h", run(tool().args(["bind", &pump]), "--lang c").ok());
    scratch
}

#[test]
fn a_c_module_calls_on_across_a_reload_until_the_signature_changes() {
    let scratch = with_header();
    scratch.library("user.so", &source("user.c"), &["-I", &scratch.path("")]);
    for is_isolated in [false, true] {
        build_pump(&scratch, target(), "pump.so", 1);
        let mut board = scratch.board();
        board.args([
            "-c",
            &scratch.write("a.ini", "extension = pump\n[pump.valve:inlet]\n"),
        ]);
        if is_isolated {
            isolate(&mut board, "user", &["call=pump.*", "call=inlet.*"]);
        } else {
            board.args(["-l", "user"]);
        }
        let mut shell = Shell::start(&mut board, "");
        for version in [1, 2] {
            build_pump(&scratch, target(), "pump.so", version);
            shell.ok("reload pump");
            for name in ["add", "turn", "later", "add"] {
                assert_eq!(
                    shell.ok(&format!("call user.{name}")),
                    100 * u32::from(version) + 42
                );
            }
            for runs in [1, 2] {
                assert_has!(shell.err("call user.stale"), "the reading is old");
                assert_eq!(shell.ok("call pump.runs"), runs);
            }
        }
        build_pump(&scratch, target(), "pump.so", 3);
        shell.ok("reload pump");
        assert_has!(shell.err("call user.add"), CHANGED);
        assert_has!(
            shell.err("call user.turn"),
            "inlet.turn is now (by:l, more:l, speed:l)"
        );
        assert_has!(shell.err("call user.later"), "pump.later is now");
        assert_eq!(shell.row("user")["state"], "running");
    }
}

#[test]
fn a_c_host_passes_every_type_across_reloads_and_moves_a_stopped_clock() {
    let scratch = with_header();
    build_pump(&scratch, target(), "2.so", 2);
    build_pump(&scratch, target(), "3.so", 3);
    let host = scratch.write("host.c", source("host.c"));
    assert_eq!(
        run(scratch.c_host(&host).arg(addon("delay")), "").ok(),
        CHANGED
    );
    let mut cxx = target().cc().unwrap();
    // A cross compiler may have no front end for C++.
    if target() == Target::Native {
        run(
            cxx.args(["-x", "c++", "-std=c++17", "-fsyntax-only", &host]),
            "",
        )
        .ok();
    }
}

static PUMP: Pump = Pump::new();

modreg::module! {
    User { name: "user", version: "1", functions: { add(cx), stale(cx), later(cx) } }
}

fn add(cx: &Context<User>) -> modreg::Result<i64> {
    PUMP.add(2, 40).call(cx)
}

fn stale(cx: &Context<User>) -> modreg::Result {
    PUMP.stale().call(cx)
}

async fn later(cx: &Task<User>) -> modreg::Result<i64> {
    PUMP.later(2, 40).wait(cx).await
}

fn pass_every_type(registry: &Registry<'_>, pump: &Pump) -> Result<(), modreg::Error> {
    let buffer = &mut [0; 256];
    let items = [Item::new(7), Item::new(8)];
    assert_eq!(pump.match_("hi").call_into(registry, buffer)?, "hi");
    assert_eq!(
        pump.match_(b"\xff").bytes().call_into(registry, buffer)?,
        b"\xff"
    );
    assert_eq!(pump.new_(&items).call_into(registry, buffer)?, items);
    assert_eq!(
        pump.new_(&items).returning::<(u8, u8)>().call(registry)?,
        (7, 8)
    );
    assert_eq!(pump.bind_(3.into()).call_into(registry, buffer)?, 3.into());
    assert_eq!(pump.half(3.0).call(registry)?, 1.5);
    assert!(pump.Not(false).call(registry)?);
    assert_eq!(
        pump.match__(1, 2, Some(b""), None, None, None)
            .call(registry)?,
        3
    );
    let gap = pump
        .match__(1, 2, None, Some(&items), None, None)
        .call(registry);
    assert_has!(gap.unwrap_err(), "only the last arguments can be left out");

    let (mut reader, writer) = std::io::pipe().unwrap();
    // SAFETY: `writer` outlives the call.
    let lent = unsafe { modreg::Descriptor::lent(writer.as_raw_fd()) };
    let passed = pump.pass(lent, None).call_into(registry, &mut [])?;
    std::fs::write(format!("/proc/self/fd/{}", passed.number().unwrap()), "x").unwrap();
    reader.read_exact(&mut [0]).unwrap();

    let object = registry.create(PumpValve::CLASS, &[], Lifetime::Lasting)?;
    let valve = PumpValve::object(object);
    assert_eq!(valve.turn(1, 2).call(registry)?, 103);
    let lease = pump.lease().call(registry)?;
    assert_eq!(pump.holds(lease, object).call(registry)?, 2);
    registry.release(lease)?;
    registry.release(object)?;
    assert_eq!(
        valve.turn(1, 2).call(registry).unwrap_err().kind(),
        ErrorKind::Stale
    );
    Ok(())
}

#[test]
fn a_rust_host_and_module_call_on_across_a_reload_until_the_signature_changes() {
    let scratch = Scratch::default();
    let file = build_pump(&scratch, Target::Native, "pump.so", 1);
    let written = run(tool().args(["bind", &file]), "").out;
    assert!(
        written == source("pump.rs"),
        "write pump.rs again, with: modreg bind {file}"
    );
    // SAFETY: the test has built the only add-on.
    let loader: Loader = unsafe { Loader::full() };
    let reactor = Reactor::new().unwrap();
    let mut storage: Storage = Storage::new();
    let calls = Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_source(&loader);
        registry.set_platform(&reactor);
        registry.configure(":inlet", "pump.valve")?;
        registry.add(modreg::entry!(User))?;
        let (pump, inlet) = (Pump::new(), PumpValve::instance("inlet"));
        assert_eq!(pump.bind(registry).unwrap_err().kind(), ErrorKind::NotFound);
        registry.start_with(&[&file], None)?;
        pump.bind(registry)?;
        pass_every_type(registry, &pump)?;
        let ask = |registry: &Registry<'_>, name: &str| {
            registry.call(name, &[], &mut []).map(|sum| sum.as_int())
        };
        for version in [1, 2] {
            build_pump(&scratch, Target::Native, "pump.so", version);
            registry.reload("pump")?;
            let sum = 100 * i64::from(version) + 42;
            assert_eq!(pump.add(2, 40).call(registry)?, sum);
            assert_eq!(pump.later(2, 40).call(registry)?, sum);
            assert_eq!(inlet.turn(2, 40).call(registry)?, sum);
            assert_eq!(
                [ask(registry, "user.add")?, ask(registry, "user.later")?],
                [Some(sum); 2]
            );
            for runs in [2, 4] {
                assert_has!(
                    pump.stale().call(registry).unwrap_err(),
                    "the reading is old"
                );
                assert_has!(
                    ask(registry, "user.stale").unwrap_err(),
                    "the reading is old"
                );
                assert_eq!(pump.runs().call(registry)?, runs);
            }
        }
        build_pump(&scratch, Target::Native, "pump.so", 3);
        registry.reload("pump")?;
        assert_eq!(
            pump.add(2, 40).call(registry).unwrap_err().message(),
            CHANGED
        );
        assert_eq!(
            pump.bind(registry).unwrap_err().kind(),
            ErrorKind::Arguments
        );
        assert_has!(ask(registry, "user.add").unwrap_err(), CHANGED);
        assert_has!(
            ask(registry, "user.later").unwrap_err(),
            "pump.later is now"
        );
        assert_has!(
            inlet.turn(2, 40).call(registry).unwrap_err(),
            "inlet.turn is now"
        );
        assert_eq!(pump.half(1.0).call(registry)?, 0.5);
        Ok::<(), modreg::Error>(())
    });
    calls.unwrap();
}

#[test]
fn no_description_becomes_a_test_of_the_generated_docs() {
    let code = source("pump.rs");
    let docs = code
        .lines()
        .map(|line| line.trim_start().strip_prefix("/// ").unwrap_or(""));
    let docs = Vec::from_iter(docs).join("\n");
    assert_has!(docs, "panic!()");
    let scratch = Scratch::default();
    let mut rustdoc = std::process::Command::new("rustdoc");
    rustdoc.args([
        "--test",
        "--test-args=--list",
        &scratch.write("docs.md", docs),
    ]);
    assert_has!(run(&mut rustdoc, "").ok(), "0 tests");
}

#[test]
fn bind_takes_one_module_of_several_and_refuses_a_file_without_signatures() {
    let scratch = Scratch::default();
    let board = dist().join("board");
    let bind = |file: &str, options: &str| run(tool().args(["bind", file]), options);
    let one = bind(board.to_str().unwrap(), "--module crc");
    assert_eq!(one.ok().matches("pub struct").count(), 1);
    assert_has!(
        bind(board.to_str().unwrap(), "--module absent").failed(),
        "has no module absent, only",
        "crc"
    );
    assert_has!(
        bind(&scratch.legacy("old.so", "old"), "").failed(),
        "declares no signatures"
    );
}
