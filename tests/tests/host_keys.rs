//! The tables of host keys, held against the manual and against hosts that link only some crates.

use modreg::keys::{Place, Table};
use modreg::{Parts, Registry, Storage};
use modreg_dynload::{Loader, read_config};
use modreg_tests::{Scratch, root};

type Declared = (&'static Table, &'static [&'static str]);

const TOP_LEVEL: [Declared; 3] = [
    (&modreg::keys::TABLE, modreg::keys::HELP),
    (&modreg_dynload::keys::TABLE, modreg_dynload::keys::HELP),
    (&modreg_linux::keys::TABLE, modreg_linux::keys::HELP),
];
const ISOLATE: Declared = (
    &modreg_dynload::keys::isolate::TABLE,
    modreg_dynload::keys::isolate::HELP,
);
const LINK: Declared = (
    &modreg_dynload::keys::link::TABLE,
    modreg_dynload::keys::link::HELP,
);
const ACCESS: Declared = (
    &modreg_service::access::keys::TABLE,
    modreg_service::access::keys::HELP,
);

/// The rows that the manual must have for these keys.
fn rows_of(tables: &[Declared]) -> Vec<String> {
    let keys = tables
        .iter()
        .flat_map(|(table, help)| table.0.iter().zip(*help));
    keys.map(|(key, help)| {
        let top = if key.place == Place::Top { " *" } else { "" };
        let repeats = if key.repeats { " +" } else { "" };
        format!(
            "| `{}`{top}{repeats} | {} | {help} |",
            key.name, key.default
        )
        .replace("  ", " ")
    })
    .collect()
}

/// The rows of the first table of keys after `heading`, without the links at their ends.
fn rows_in(page: &str, heading: &str) -> Vec<String> {
    let text = std::fs::read_to_string(root().join("docs").join(page)).unwrap();
    let rows = text
        .lines()
        .skip_while(|line| *line != heading)
        .skip_while(|line| !line.starts_with("| `"))
        .take_while(|line| line.starts_with('|'));
    rows.map(|row| match row.split_once(" See [") {
        Some((row, _)) => format!("{row} |"),
        None => row.to_owned(),
    })
    .collect()
}

#[test]
fn the_manual_lists_each_key_as_it_is_declared() {
    assert_eq!(
        rows_in("configuration.md", "## The host's keys"),
        rows_of(&TOP_LEVEL)
    );
    assert_eq!(
        rows_in("configuration.md", "## Sections"),
        rows_of(&[ACCESS])
    );
    assert_eq!(rows_in("isolation.md", "## The keys"), rows_of(&[ISOLATE]));
    assert_eq!(rows_in("link.md", "## The keys"), rows_of(&[LINK]));
}

#[test]
fn each_key_is_declared_once_with_a_default_of_its_type() {
    let mut seen = Vec::new();
    for key in TOP_LEVEL
        .iter()
        .chain(&[ISOLATE, LINK, ACCESS])
        .flat_map(|(table, _)| table.0)
    {
        assert!(
            key.default.is_empty() || (key.syntax.accepts)(key.default),
            "{}",
            key.name
        );
        let section = match key.place {
            Place::Section(group) => group,
            _ => "",
        };
        assert!(!seen.contains(&(section, key.name)), "{}", key.name);
        seen.push((section, key.name));
    }
}

fn problems_at_start(registry: &mut Registry<'_>) -> Vec<String> {
    let mut problems = Vec::new();
    let mut report = |error: &modreg::Error| problems.push(error.to_string());
    registry.start_with(&[], Some(&mut report)).unwrap();
    problems
}

#[test]
fn a_host_with_only_the_reader_takes_the_boards_file_and_names_its_mistakes() {
    let scratch = Scratch::default();
    let path = scratch.path("board.ini");
    let text = "slow_call = 2\nrunner = bin/run\nseald = On\n[access:ops]\nallow = list\n";
    std::fs::write(&path, text).unwrap();
    Registry::scope(&mut <Storage>::new(), &Parts::ALL, |registry| {
        registry
            .read_config(|config| read_config(config, &path))
            .unwrap();
        let runner = registry.config().value(&modreg_dynload::keys::RUNNER);
        assert_eq!(runner, Some(scratch.path("bin/run").as_str()));
        assert_eq!(
            problems_at_start(registry),
            [format!("{path}:3: unknown key seald: did you mean sealed?")]
        );
    });
}

#[test]
fn a_bad_value_is_named_whether_it_comes_before_or_after_the_loader() {
    // SAFETY: nothing is loaded.
    let loader: Loader = unsafe { Loader::new() };
    Registry::scope(&mut <Storage>::new(), &Parts::ALL, |registry| {
        registry.configure("sealed", "maybe").unwrap();
        registry.configure("extension_dir", "/nowhere").unwrap();
        registry.set_source(&loader);
        let refusal = registry.configure("start_timeout", "-1").unwrap_err();
        assert_eq!(
            refusal.message(),
            "start_timeout: expected seconds, from 0 to 86400"
        );
        assert_eq!(problems_at_start(registry), ["sealed: expected On or Off"]);
    });
}
