//! What a start tells of the modules that it refuses.

use modreg::*;
use std::sync::Mutex;

modreg::module! { Lamp { name: "lamp", version: "1.0.0" } }
modreg::module! { OtherLamp { name: "lamp", version: "2.0.0" } }
modreg::module! { Large { name: "large", version: "1", shared: [u64; 32] } }
modreg::module! { Orphan { name: "orphan", version: "1", requires: ["absent"] } }

modreg::builtin!(Lamp);
modreg::builtin!(OtherLamp);
modreg::builtin!(Large);
modreg::builtin!(Orphan);

/// Gives the log.
fn with_registry<const MODULES: usize, const ARENA: usize>(work: fn(&mut Registry<'_>)) -> String {
    let lines = Mutex::new(String::new());
    let log = |_, _: &str, message: &dyn std::fmt::Display| {
        *lines.lock().unwrap() += &format!("{message}\n");
    };
    let mut storage = Storage::<MODULES, 0, ARENA, 0, 0>::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_log(&log);
        work(registry);
    });
    lines.into_inner().unwrap()
}

#[test]
fn every_built_in_that_finds_no_row_is_logged() {
    let log = with_registry::<1, 0>(|registry| assert!(registry.add_builtins().is_err()));
    assert_eq!(log.lines().count(), 3, "{log}");
    assert!(log.contains("the table of 1 modules is full"), "{log}");
}

#[test]
fn start_all_gives_the_first_problem_while_the_rest_run() {
    let log = with_registry::<4, 1024>(|registry| {
        let twice = registry.add_builtins().unwrap_err().to_string();
        assert!(
            twice.contains("1.0.0") && twice.contains("2.0.0"),
            "{twice}"
        );
        configure!(registry, "lamp.colour", 7).unwrap();
        assert_eq!(registry.config().get("lamp.colour"), Some("7"));
        let first = registry.start_all().unwrap_err();
        assert_eq!(first.message(), "orphan: needs absent: no such module");
        assert_eq!(registry.module("large").unwrap().state(), State::Running);
    });
    assert!(
        log.ends_with("orphan: needs absent: no such module\nunknown key lamp.colour\n"),
        "{log}"
    );
    with_registry::<1, 0>(|registry| {
        registry.add(entry!(Lamp)).unwrap();
        registry.start_all().unwrap();
    });
}

#[test]
fn a_full_arena_hides_neither_the_module_nor_the_cause() {
    let log = with_registry::<4, 16>(|registry| {
        registry.add(entry!(Large)).unwrap();
        registry.add(entry!(Orphan)).unwrap();
        registry.start().unwrap();
    });
    for line in [
        "large: the arena of 16 bytes has no room for 256 more: raise `arena` in the storage",
        "orphan: needs absent: no such module",
    ] {
        assert!(log.contains(line), "{log}");
    }
}
