use crate::*;

const FIRMWARE: &str = "#![no_std]\n#![no_main]\nfn one() -> i64 { 1 }\n\
    modreg::module! { Own { name: \"own\", version: \"1\", functions: { one() }, } }\nmodreg::builtin!(Own);\nmodreg_board::main!();\n";

/// The working tree as a repository of its own, without this one's cargo configuration.
fn snapshot() -> Scratch {
    let scratch = Scratch::default();
    let script = r#"git -C "$MODREG_SOURCE" ls-files -zco --exclude-standard | tar -C "$MODREG_SOURCE" --null --ignore-failed-read -T - -cf - | tar -xf - --one-top-level=source
        cd source && rm -r .cargo && git init -q && git add -A && git -c user.name=test -c user.email=test@example.invalid commit -qm snapshot"#;
    run(&mut user_shell(&scratch.0, script), "").ok();
    scratch
}

/// Builds a firmware with cargo's default profile, so with `panic=unwind` and no LTO.
fn outside_crate(scratch: &Scratch, dependencies: &str) {
    scratch.write("user/src/main.rs", FIRMWARE);
    scratch.write(
        "user/Cargo.toml",
        format!("[package]\nname = \"user\"\nedition = \"2024\"\n{dependencies}"),
    );
    assert_eq!(
        run(
            &mut user_shell(&scratch.0.join("user"), "cargo run --quiet -- call own.one"),
            ""
        )
        .ok(),
        "1"
    );
}

#[test]
#[ignore = "--all: builds from nothing"]
fn the_crates_package_and_serve_a_crate_outside() {
    let scratch = snapshot();
    let names = [
        "modreg",
        "modreg-elf",
        "modreg-linux",
        "modreg-wire",
        "modreg-firmware",
        "modreg-dynload",
        "modreg-update",
        "modreg-isolate",
        "modreg-service",
        "modreg-static-modules",
        "modreg-board",
        "modreg-capi",
        "modreg-tool",
    ];
    let script = format!(
        "cargo package --quiet --locked{}",
        names.map(|name| format!(" -p {name}")).concat()
    );
    run(&mut user_shell(&scratch.0.join("source"), &script), "").ok();
    let version = xtask::VERSION;
    let patches: String = names
        .iter()
        .take_while(|&&name| name != "modreg-capi")
        .map(|name| format!("{name}.path = \"../source/target/package/{name}-{version}\"\n"))
        .collect();
    outside_crate(
        &scratch,
        &format!(
            "[dependencies]\nmodreg = {version:?}\nmodreg-board = {version:?}\n[patch.crates-io]\n{patches}"
        ),
    );
}

#[test]
#[ignore = "--all: builds from nothing"]
fn a_git_url_installs_the_programs_and_serves_a_crate_outside() {
    let scratch = snapshot();
    let url = format!("file://{}", scratch.path("source"));
    let script = format!(
        "cargo install --quiet --locked --debug --git {url} --root . --target-dir built modreg-board modreg-isolate modreg-tool
        bin/modreg new siren --lang c >&2 && make -C siren >&2 && bin/board -i siren/siren.so call siren.confirm_compiled x"
    );
    assert_eq!(
        run(&mut user_shell(&scratch.0, &script), "").ok(),
        "Congratulations! siren got: x"
    );
    outside_crate(
        &scratch,
        &format!("[dependencies]\nmodreg.git = {url:?}\nmodreg-board.git = {url:?}\n"),
    );
}

#[test]
#[ignore = "--all: builds from nothing"]
fn a_new_project_depends_on_a_git_url_or_a_checkout_with_no_copy() {
    let scratch = snapshot();
    scratch.write(
        "api.def",
        "int scale(int value [, float factor])\nstring name(array items)",
    );
    let script = r#"modreg new siren --std --git "file://$PWD/source" --proto api.def
        modreg new horn --path source
        test ! -e siren/vendor -a ! -e horn/vendor
        (cd horn && cargo check --workspace)
        cd siren && cargo test && cargo build
        board -l target/debug/libsiren.so call siren.confirm_compiled hello"#;
    let output = run(&mut user_shell(&scratch.0, script), "");
    assert_has!(output.ok(), "1 passed", "Congratulations! siren got: hello");
    assert!(!output.err.contains("warning"), "{}", output.err);
}

#[test]
#[ignore = "--all: builds from nothing"]
fn it_builds_as_buildroot_yocto_and_openwrt_do() {
    let scratch = Scratch::default();
    xtask::run(xtask::target::plain_cargo().args(["fetch", "--locked", "--quiet"])).unwrap();
    for panic in ["abort", "unwind"] {
        let folder = root().join("target/build/distro");
        let mut cargo = xtask::target::plain_cargo();
        cargo
            .args([
                "build",
                "--quiet",
                "--release",
                "--offline",
                "--locked",
                "--bins",
                "--examples",
                "-pmodreg-board",
                "-pmodreg-isolate",
                "-pexample-addons",
                "-pexample-firmware",
                "--target-dir",
            ])
            .arg(&folder);
        xtask::run(
            cargo
                .env("CARGO_PROFILE_RELEASE_LTO", "off")
                .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16")
                .env("CARGO_PROFILE_RELEASE_PANIC", panic),
        )
        .unwrap();
        for (from, to) in [
            ("board", "board"),
            ("firmware", "firmware"),
            ("modreg-runner", "modreg-runner"),
            ("examples/libcounter.so", "counter.so"),
        ] {
            xtask::run(
                Command::new("strip")
                    .args([
                        "--strip-all",
                        "-R.comment",
                        "-R.note",
                        "-o",
                        &scratch.path(to),
                    ])
                    .arg(folder.join("release").join(from)),
            )
            .unwrap();
        }
        let script = "./board -i ./counter.so call counter.bump; ./board -l ./counter.so call counter.add 2 40; ./firmware call counter.bump; modreg inspect --json firmware";
        assert_has!(
            run(&mut user_shell(&scratch.0, script), "").ok(),
            "1\n42\n1\n",
            "\"modules\":8",
            "\"name\":\"counter\""
        );
    }
}

#[test]
fn the_c_library_links_beside_another_rust_library_in_either_order() {
    let scratch = Scratch::default();
    scratch.write("other.rs", "#[unsafe(no_mangle)] extern \"C\" fn other() -> i32 { std::panic::catch_unwind(|| panic!()).is_err() as i32 }");
    let script = r#"rustc --edition 2024 --crate-type staticlib other.rs
        c="$MODREG_SOURCE/examples/c" dist="$MODREG_SOURCE/target/dist/native"
        flags=$(PKG_CONFIG_PATH="$dist" pkg-config --cflags --libs modreg)
        echo 'int other(void); __attribute__((constructor)) static void early(void) { if (other() != 1) __builtin_trap(); }' > early.c
        for libraries in "libother.a $flags" "$flags libother.a"; do
            cc early.c "$c/host.c" "$c/greet.c" $libraries -o host && ./host "$dist/addons/counter.so"
        done"#;
    assert_eq!(
        run(&mut user_shell(&scratch.0, script), "").ok(),
        "Hello, C!\n42\nHello, C!\n42"
    );
}

#[test]
fn misuse_of_the_macros_fails_to_compile_and_says_why() {
    let scratch = Scratch::default();
    for (code, sections, message) in [
        (
            "fn f(_: &'static str) {}",
            "functions: { f(a) },",
            "borrowed data escapes",
        ),
        (
            "unsafe fn f() {}",
            "functions: { f() },",
            "`unsafe fn() {f}` is not a safe function",
        ),
        (
            "fn f(_: i64) {}",
            "functions: { f() },",
            "f: list a name for every parameter",
        ),
        (
            "",
            "settings: { gain: float = \"1\" },",
            "the types of settings are",
        ),
        (
            "",
            "settings: { key: text = \"\" [secert] },",
            "`runtime` and `secret`",
        ),
        (
            "fn f(_: Option<i64>, _: i64) {}",
            "functions: { f(a, b) },",
            "optional parameters come last",
        ),
        (
            "fn f(_: i64) {}",
            "hooks: { request_startup: f },",
            "a hook takes only its context",
        ),
        ("", "flags: [unmappable],", "`unsafe unmappable`"),
        ("", "author: \"a\\0Ff()\",", "cannot hold a NUL"),
        ("", "settings: { Speed: int = \"1\" },", "a name is 1 to 31"),
    ] {
        let source = format!(
            "{code}\nmodreg::module! {{ M {{ name: \"m\", version: \"1\", {sections} }} }}\nmodreg::builtin!(M);"
        );
        assert_has!(mistakes::compile(&scratch, &source).err, message);
    }
}
