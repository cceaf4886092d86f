//! The rules of `docs/architecture.md`, held against the sources.

use modreg_tests::{Value, root};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Each file under `folder` by its module's path, without its comments and its unit tests.
fn modules(folder: &Path, path: &[String], found: &mut BTreeMap<Vec<String>, String>) {
    for file in folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let stem = file.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = [
            path,
            &[stem.clone()][..usize::from(!["mod", "lib", "main"].contains(&stem.as_str()))],
        ]
        .concat();
        if file.is_dir() {
            modules(&file, &own, found);
        } else {
            let text = std::fs::read_to_string(&file).unwrap();
            let code = text
                .split("#[cfg(test)]\nmod tests")
                .next()
                .unwrap()
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            found.insert(own, code.collect::<Vec<_>>().join("\n"));
        }
    }
}

fn sources(folder: &str) -> BTreeMap<Vec<String>, String> {
    let mut found = BTreeMap::new();
    modules(&root().join(folder), &[], &mut found);
    assert!(found.len() > 1, "{folder}");
    found
}

/// The paths of a `use` tree or an expression that starts at `text`, and what follows it.
fn expand<'t>(mut text: &'t str, mut path: Vec<String>, paths: &mut Vec<Vec<String>>) -> &'t str {
    loop {
        if let Some(mut rest) = text.strip_prefix('{') {
            while !rest.trim_start().starts_with('}') {
                rest = expand(rest.trim_start(), path.clone(), paths);
                rest = rest[rest.find([',', '}']).unwrap()..].trim_start_matches(',');
            }
            return &rest.trim_start()[1..];
        }
        let (word, rest) = text.split_at(
            text.find(|c: char| !c.is_alphanumeric() && c != '_')
                .unwrap_or(text.len()),
        );
        match word {
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            _ => path.push(word.into()),
        }
        let Some(later) = rest.strip_prefix("::") else {
            paths.push(path);
            return rest;
        };
        text = later;
    }
}

/// The other modules that one names. A macro's `$crate` is its user's business.
fn imports<'m>(
    own: &[String],
    all: &'m BTreeMap<Vec<String>, String>,
) -> BTreeSet<&'m Vec<String>> {
    let (code, mut paths) = (&all[own], Vec::new());
    for (at, _) in code
        .match_indices("crate::")
        .chain(code.match_indices("super::"))
    {
        if !code[..at].ends_with(['$', ':']) {
            expand(&code[at..], own.to_vec(), &mut paths);
        }
    }
    let module_of = |path: &Vec<String>| {
        (1..=path.len())
            .rev()
            .find_map(|length| all.get_key_value(&path[..length]))
            .map(|found| found.0)
    };
    paths
        .iter()
        .filter_map(module_of)
        .filter(|other| *other != own)
        .collect()
}

/// The folders of the product's crates. Each may depend only on those before it.
const LAYERS: [&str; 13] = [
    "core",
    "elf",
    "wire",
    "firmware",
    "linux",
    "dynload",
    "update",
    "isolate",
    "static-modules",
    "service",
    "board",
    "capi",
    "tool",
];

#[test]
fn dependencies_between_crates_point_down() {
    let mut cargo = xtask::target::plain_cargo();
    let metadata = xtask::read(cargo.args(["metadata", "--no-deps", "--format-version=1"]));
    let metadata: Value = serde_json::from_str(&metadata.unwrap()).unwrap();
    let top_folder = |path: &Value| {
        let inside = Path::new(path.as_str()?).strip_prefix(root()).unwrap();
        Some(inside.iter().next()?.to_str()?.to_owned())
    };
    let layer = |folder: &str| {
        let place = LAYERS.iter().position(|&layer| layer == folder);
        place.unwrap_or_else(|| panic!("{folder} has no place in LAYERS"))
    };
    let mut count = 0;
    for package in metadata["packages"].as_array().unwrap() {
        let user = top_folder(&package["manifest_path"]).unwrap();
        if ["examples", "tests", "xtask"].contains(&user.as_str()) {
            continue;
        }
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        let linked = dependencies.filter(|dependency| dependency["kind"] != "dev");
        for used in linked.filter_map(|dependency| top_folder(&dependency["path"])) {
            assert!(layer(&used) < layer(&user), "{user} depends on {used}");
            count += 1;
        }
    }
    assert!(count >= LAYERS.len(), "{count}");
}

#[test]
fn no_crate_has_a_circle_among_its_files() {
    for name in [
        "core",
        "elf",
        "linux",
        "dynload",
        "update",
        "static-modules",
        "isolate",
        "service",
        "board",
        "capi",
        "tool",
    ] {
        let all = sources(&format!("{name}/src"));
        let mut left: BTreeMap<_, _> = all.keys().map(|own| (own, imports(own, &all))).collect();
        assert!(left.values().any(|imports| !imports.is_empty()), "{name}");
        let is_outside = |own, left: &BTreeMap<_, BTreeSet<_>>| {
            left[own].iter().all(|other| !left.contains_key(other))
                || left.values().all(|imports| !imports.contains(own))
        };
        while let Some(own) = left.keys().copied().find(|own| is_outside(*own, &left)) {
            left.remove(own);
        }
        assert!(left.is_empty(), "{name}: {:?}", left.keys());
    }
}

#[test]
fn in_the_engine_only_the_gate_is_unsafe() {
    let is_unsafe = |code: &str| code.contains("unsafe");
    let files: Vec<_> = sources("core/src/engine")
        .into_iter()
        .filter(|file| is_unsafe(&file.1))
        .map(|file| file.0.join("/"))
        .collect();
    assert_eq!(files, ["run/gate"]);
}

#[test]
fn a_table_shows_no_field_and_does_not_know_the_engine() {
    for (path, code) in sources("core/src/engine/tables") {
        let is_field = |line: &&str| {
            let rest = line
                .trim_start()
                .strip_prefix("pub")
                .map(|rest| rest.split_once(' ').map_or("", |split| split.1));
            rest.is_some_and(|rest| rest.split(' ').next().unwrap().ends_with(':'))
                || line.contains("(pub")
        };
        assert_eq!(code.lines().find(is_field), None, "{path:?}");
        assert!(
            !["engine::run", "engine::change", "engine::addons"]
                .iter()
                .any(|name| code.contains(name)),
            "{path:?}"
        );
    }
}

/// The words of a line of Rust in lower case, with `snake_case` and `CamelCase` taken apart.
fn words(line: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in line.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// The service that gives a module an object's state is also called `access`, and may be named.
fn names_what_linux_adds(line: &str) -> bool {
    let is_foreign = |word: &String| {
        ["runner", "process", "proxy", "isolat"]
            .iter()
            .any(|stem| word.starts_with(stem))
            && !word.starts_with("processor")
    };
    let section = [
        "\"access\"",
        "\"access:",
        "[access",
        "access section",
        "access rule",
    ];
    words(line).iter().any(is_foreign) || section.iter().any(|name| line.contains(name))
}

#[test]
fn the_core_names_no_runner_process_or_access_section() {
    assert!(names_what_linux_adds("struct RunnerId;") && !names_what_linux_adds("a processor"));
    let mut pending = vec![root().join("core/src")];
    let mut found = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        for (number, line) in (1..).zip(text.lines()) {
            if names_what_linux_adds(line) {
                found.push(format!("{}:{number}: {}", path.display(), line.trim()));
            }
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}
