//! What must not compile. Each file of `tests/fixtures/mistakes/` starts with what its error says.

use crate::*;

/// Builds `source` as a library that depends on modreg.
pub fn compile(scratch: &Scratch, source: &str) -> Output {
    let manifest = format!(
        "[package]\nname = \"mistakes\"\nedition = \"2024\"\n[dependencies]\nmodreg.path = {:?}\n",
        root().join("core")
    );
    // Cargo takes these crates for one, wherever they lie, and tells them apart only by their times.
    let _turn = xtask::lock("mistakes").unwrap();
    scratch.write("Cargo.toml", manifest);
    scratch.copy(root().join("Cargo.lock"), "Cargo.lock");
    scratch.write("src/lib.rs", source);
    let mut cargo = xtask::target::plain_cargo();
    cargo
        .current_dir(&scratch.0)
        .envs(xtask::target::built_once())
        .args(["build", "--quiet", "--target-dir"]);
    run(cargo.arg(root().join("target/build/mistakes")), "")
}

#[test]
fn each_mistake_is_refused_with_its_message_and_its_remedy_compiles() {
    let scratch = Scratch::default();
    let compile = |source: String| compile(&scratch, &source);
    let files: Vec<_> = fixture("mistakes")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(files.len() >= 20);
    let mut failures = String::new();
    for file in files {
        let source = std::fs::read_to_string(&file).unwrap();
        let without = |mark: &str| {
            source
                .lines()
                .filter(|line| !line.ends_with(mark))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let (wrong, right) = (compile(without("// right")), compile(without("// wrong")));
        let expected = source.lines().next().unwrap().strip_prefix("// ").unwrap();
        if wrong.code == 0 || !wrong.err.contains(expected) || right.code != 0 {
            failures += &format!(
                "{file:?}:\n{}\nwith the remedy:\n{}\n",
                wrong.err, right.err
            );
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn a_mistake_in_a_c_declaration_is_an_error_that_says_so() {
    let scratch = Scratch::default();
    let compile = |compiler: &str, item: &str| {
        let source = Scratch::source("m", "1", item, "");
        let mut cc = Command::new("cc");
        cc.arg("-I")
            .arg(root().join("core/include"))
            .args(xtask::target::C_WARNINGS);
        run(
            &mut cc,
            &format!("{compiler} -fsyntax-only {}", scratch.write("m.c", source)),
        )
    };
    for compiler in ["-x c -std=c11", "-x c++ -std=c++17"] {
        compile(compiler, r#"X(FUNCTION, get, nothing, "() -> l", "")"#).ok();
        for (item, message) in [
            (
                r#"X(FUNCTION, get, nothing, "get() -> l", "")"#,
                "the signature of get starts at its parenthesis",
            ),
            (
                r#"X(DEFERRED, get, nothing, "a:l", "")"#,
                "the signature of get starts at its parenthesis",
            ),
            (
                r#"X(FUNCTON, get, nothing, "() -> l", "")"#,
                "modreg: FUNCTON is",
            ),
        ] {
            assert_has!(compile(compiler, item).failed(), message);
        }
    }
}
