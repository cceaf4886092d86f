use crate::*;

const PROTO: &str = "\u{feff}# Awkward on purpose.\r
int scale(int value [, float factor]) Scales a reading\r
\r
string match(string type, bool self [, long int [, mixed count]]) Ends */ here /* \"quoted\" ??/ {{name}} %s \\
void linux()
resource start(array items, object Self, resource result)
mixed Upper(double $x)
";

fn confirms(board: &mut Command) {
    assert_eq!(
        run(board, "call siren.confirm_compiled hello").ok(),
        "Congratulations! siren got: hello"
    );
}

/// Gives a folder with the new project `siren`.
fn make(language: &str, options: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("api.def", PROTO);
    run(
        tool().current_dir(&scratch.0),
        &format!("new siren --lang {language} {options}"),
    )
    .ok();
    let source = scratch.read(if language == "c" {
        "siren/siren.c"
    } else {
        "siren/src/lib.rs"
    });
    assert_eq!(source.contains("Runs once"), !options.contains("--no-help"));
    scratch
}

/// Runs the first `count` scripts of a project's README.
fn follow_readme(project: &Path, count: usize) {
    let readme = std::fs::read_to_string(project.join("README.md")).unwrap();
    let scripts = blocks(&readme).into_iter().filter(|block| block.0 == "sh");
    for (_, _, script) in scripts.take(count) {
        let mut shell = user_shell(project, script);
        if script.contains("armv7") {
            Target::Armv7.prepare(&mut shell, "core").unwrap();
        } else if script.contains("thumbv7m") {
            Target::CortexM3.prepare(&mut shell, "core").unwrap();
        }
        let output = run(
            shell.env("CFLAGS", "-O2 -Wall -Wextra -Werror -Wtrigraphs"),
            "",
        );
        assert!(
            output.ok().ends_with("Congratulations! siren got: hello")
                || script.contains("arm")
                || script.contains("mcu"),
            "{output:?}"
        );
        assert!(!output.err.contains("warning"), "{}", output.err);
    }
}

fn builds_and_runs_everywhere(language: &str) {
    let scratch = make(language, "");
    let project = scratch.0.join("siren");
    follow_readme(&project, usize::MAX);
    cortex_m::confirms(&project.join(match language {
        "rust" => "target/thumbv7m-none-eabi/release/siren-mcu",
        _ => "siren-mcu.so",
    }));
    let arm = |path: &Path| Target::Armv7.runner(path);
    let addon = if language == "rust" {
        let built = project.join("target/armv7-unknown-linux-gnueabihf/release");
        confirms(&mut arm(&built.join("firmware")));
        built.join("libsiren.so")
    } else {
        for (target, make) in [
            (Target::Armv7, "true"),
            (Target::Native, "make clean siren.o"),
        ] {
            run(&mut user_shell(&project, make), "").ok();
            let mut cargo = target.cargo("build", "core").unwrap();
            cargo
                .args(["--quiet", "--profile=fixture", "--package=modreg-board"])
                .env("BOARD_OBJECTS", project.join("siren.o"));
            confirms(&mut target.runner(&build_board(&scratch, target, &mut cargo)));
        }
        project.join("rootfs/usr/lib/addons/siren.so")
    };
    confirms(arm(&arm_dist().join("board")).arg("-l").arg(addon));
}

fn declares_the_prototypes(language: &str, addon: &str) {
    let scratch = make(language, "--proto api.def --no-help");
    let project = scratch.0.join("siren");
    follow_readme(&project, 1);
    let board = || {
        let mut board = bare_board();
        board.arg("-l").arg(project.join(addon));
        board
    };
    let functions = run(&mut board(), "--json info siren").json()["result"]["functions"].take();
    let signatures: Vec<&str> = functions
        .as_array()
        .unwrap()
        .iter()
        .map(|function| function["signature"].as_str().unwrap())
        .collect();
    let expected = [
        "scale(value:l | factor:d) -> l",
        "match(type:s, self:b | int:l, count:z) -> s",
        "linux()",
        "start(items:a, Self:o, result:r<resource>) -> r<resource>",
        "Upper(x:d) -> z",
    ];
    assert_eq!(signatures[signatures.len() - expected.len()..], expected);
    assert_eq!(
        functions[signatures.len() - 4]["description"],
        "Ends */ here /* \"quoted\" ??/ {{name}} %s \\"
    );
    assert_has!(
        run(&mut board(), "call siren.scale 1").failed(),
        "not written yet"
    );
}

#[test]
#[ignore = "--all: builds from nothing"]
fn a_new_rust_module_builds_and_runs_in_both_forms() {
    builds_and_runs_everywhere("rust");
}

#[test]
#[ignore = "--all: builds from nothing"]
fn a_new_rust_module_from_prototypes_declares_them() {
    declares_the_prototypes("rust", "target/release/libsiren.so");
}

#[test]
#[ignore = "--all: builds from nothing"]
fn a_new_c_module_builds_and_runs_in_both_forms() {
    builds_and_runs_everywhere("c");
}

#[test]
fn a_new_c_module_from_prototypes_declares_them() {
    declares_the_prototypes("c", "siren.so");
}

#[test]
fn nothing_is_overwritten_or_half_made() {
    let scratch = Scratch::default();
    let new = |args: &str| run(tool().current_dir(&scratch.0).arg("new"), args);
    scratch.write("taken/file", "mine");
    assert_has!(new("taken").failed(), "nothing is overwritten");
    assert_has!(new("Bad-Name").failed(), "a name is");
    for (line, cause) in [
        ("int f(char c)", ":2: no type char"),
        ("int f(int a", "expected TYPE NAME("),
        ("f([int a], int b)", "come last"),
        ("f(int a, int a)", "named once"),
        ("ok()", "declared already"),
    ] {
        scratch.write("bad.def", format!("ok()\n{line}\n"));
        assert_has!(new("siren --proto bad.def").failed(), cause);
    }
    scratch.write("api.def", "int f(int a)");
    assert_eq!(
        new("siren --proto api.def --stubs").ok(),
        "#[allow(unused_variables)]\nfn f(a: i64) -> Result<i64> {\n    Err(\"not written yet\".into())\n}"
    );
    assert!(!scratch.0.join("siren").exists() && scratch.read("taken/file") == "mine");
    scratch.write("skel/docs/{{name}}.txt", "~a lesson\n{{NAME}} {{other}}\n");
    new("siren --skel skel --dir out --lang c --no-help").ok();
    assert_eq!(scratch.read("out/docs/siren.txt"), "SIREN {{other}}\n");
    assert_has!(run(&mut tool(), "completions bash").ok(), "--proto");
}
