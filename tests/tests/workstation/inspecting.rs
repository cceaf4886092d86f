use crate::*;

fn inspect(args: &str) -> Output {
    run(tool().arg("inspect"), args)
}

#[test]
#[ignore = "--all: needs other targets"]
fn any_architecture_reads_the_same_with_or_without_section_headers() {
    let (scratch, mut declared) = (Scratch::default(), Vec::new());
    let machines = [
        ("cc", "x86-64"),
        ("arm-linux-gnueabihf-gcc", "ARM hard-float"),
        ("aarch64-linux-gnu-gcc", "AArch64"),
        ("mips-linux-gnu-gcc", "big-endian MIPS"),
    ];
    [Target::Armv7, Target::Aarch64, Target::Mips]
        .iter()
        .for_each(|target| _ = target.compiler().unwrap());
    for (compiler, machine) in machines {
        let path = scratch.path("greet.so");
        xtask::run(
            Command::new(compiler)
                .args([
                    "-shared",
                    "-fPIC",
                    "-nostdlib",
                    "-ffreestanding",
                    "-o",
                    &path,
                    "-I",
                ])
                .arg(root().join("core/include"))
                .arg(root().join("examples/c/tally.c")),
        )
        .unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        let (offset, word) = if bytes[4] == 2 { (40, 8) } else { (32, 4) };
        bytes[offset..offset + word].fill(0);
        bytes[offset + word + 10..offset + word + 16].fill(0);
        for file in [path.clone(), scratch.write("bare.so", bytes)] {
            let mut report = inspect(&format!("--json {file}")).json();
            assert_eq!(report["machine"], machine);
            declared.push(report["modules"].take());
        }
    }
    assert!(declared.iter().all(|modules| *modules == declared[0]));
    assert_eq!(
        (
            &declared[0][0]["shared_bytes"],
            &declared[0][0]["dependencies"]
        ),
        (
            &json!(8),
            &json!([{"requires": "counter", "range": ">=1.0, <2"}])
        )
    );
}

#[test]
fn a_program_shows_its_built_ins_and_a_module_its_page() {
    let report = inspect(&format!("--json {}", arm_dist().join("board").display())).json();
    assert_eq!(
        (
            report["modules"].as_array().unwrap().len(),
            &report["capacities"]["modules"]
        ),
        (6, &json!(32))
    );
    let page = inspect(&format!(
        "--markdown {}",
        forms()[3].addon.as_ref().unwrap().display()
    ));
    assert_has!(
        page.ok(),
        "# probe 1.2.3",
        "| `scale(value:d \\| factor:d) -> d` |",
        "## Class `probe.cell`",
        "an integer from 0 to 9"
    );
    assert!(!page.out.contains("hunter2"));
    assert_has!(inspect("/bin/sh").failed(), "no modreg note");
    assert_has!(inspect("/dev/zero").failed(), "not a regular file");
}

#[test]
fn against_lists_what_breaks_and_nothing_else() {
    let scratch = Scratch::default();
    let items = r#"X(FLAGS, MODREG_THREADS) X(FUNCTION, f, nothing, "(a:l | b:s) -> l", "") X(SETTING, s, "int(1, 5)", "runtime", "1", "") X(CLASS, c, int, "", "") X(METHOD, m, nothing, "()", "")"#;
    let old = scratch.module("old/m.so", "1", items, "");
    let against = |from: &str, to: &str| {
        inspect(&format!(
            "--against {old} {}",
            scratch.module("new/m.so", "2", &items.replace(from, to), "")
        ))
    };
    for (from, to) in [
        ("| b:s", "| text:s, c:d"),
        ("(a:l |", "(| a:l,"),
        ("(1, 5)", "(0, 9)"),
        ("X(CLASS", r#"X(FUNCTION, g, nothing, "()", "") X(CLASS"#),
    ] {
        against(from, to).ok();
    }
    for (from, to, cause) in [
        ("FUNCTION, f", "FUNCTION, g", "m.f is gone"),
        ("a:l", "a:d", "is now f(a:d"),
        (" | b", ", b", "is now"),
        ("-> l", "-> s", "is now"),
        ("(1, 5)", "(2, 5)", "now takes an integer from 2 to 5"),
        ("\"runtime\"", "\"\"", "no longer change at run time"),
        ("METHOD, m", "METHOD, n", "m.c.m is gone"),
        ("X(FLAGS, MODREG_THREADS)", "", "no longer allows threads"),
        ("X(CLASS", r#"X(REQUIRES, "x") X(CLASS"#, "requires x"),
    ] {
        let output = against(from, to);
        assert_eq!(output.code, 1);
        assert_has!(output.out, cause);
    }
}

#[test]
fn the_headers_are_clean_as_c11_and_as_cpp17() {
    let scratch = Scratch::default();
    for (compiler, flags) in [("gcc", "-std=c11"), ("g++", "-xc++ -std=c++17")] {
        let compile = |source: &Path, extra: &str| {
            let mut cc = Command::new(compiler);
            cc.args(xtask::target::C_WARNINGS)
                .args(["-O2", "-fPIC", "-o", &scratch.path("out.so")])
                .args(
                    ["core", "capi"].map(|name| format!("-I{}/{name}/include", root().display())),
                );
            run(cc.args(flags.split(' ')).arg(source), extra).ok();
        };
        compile(&root().join("examples/c/host.c"), "-c");
        compile(&fixture("ext_host.c"), "-c");
        compile(&fixture("probe.c"), "-shared -fvisibility=hidden");
        assert_eq!(
            run(
                &mut board(),
                &format!("-l {} call probe.add 2 40", scratch.path("out.so"))
            )
            .ok(),
            "42"
        );
    }
}
