//! Whatever tools made a file, `dlopen`, the board and `modreg check` agree about it.

use crate::*;
use std::fs;

/// A root for this machine, whose board loads `/addons/m.so`.
fn root_of_this_machine() -> Scratch {
    let scratch = Scratch::default();
    scratch.copy(dist().join("board"), "root/bin/board");
    scratch.write("root/etc/board.ini", "extension = /addons/m.so\n");
    let script =
        "cp -L --parents $(ldd root/bin/board | grep -o '/[^ ]*') /lib/*-linux-gnu/libm.so.6 root";
    run(&mut user_shell(&scratch.0, script), "").ok();
    scratch
}

fn offline(scratch: &Scratch) -> Output {
    run(tool().current_dir(&scratch.0), "check --root root")
}

/// Whether the C library, the board in place, the board sealed and the tool each take the add-on.
fn verdicts(scratch: &Scratch, opener: &str, options: &str) -> ([bool; 4], String) {
    let file = scratch.path("root/addons/m.so");
    let board = |sealed| {
        run(
            &mut bare_board(),
            &format!("{options} -d sealed={sealed} -l {file} call m.get"),
        )
    };
    let outputs = [
        run(Command::new(opener).arg(&file), options),
        board("Off"),
        board("On"),
        offline(scratch),
    ];
    (
        outputs.each_ref().map(|output| output.code == 0),
        format!("{outputs:?}"),
    )
}

/// A program that opens a library: lazily if it has a further argument.
fn opener(scratch: &Scratch) -> String {
    let source = "#include <dlfcn.h>\nint main(int count, char **args) { return !dlopen(args[1], count > 2 ? RTLD_LAZY : RTLD_NOW); }";
    xtask::run(Command::new("cc").args([
        &scratch.write("opener.c", source),
        "-o",
        &scratch.path("opener"),
    ]))
    .unwrap();
    scratch.path("opener")
}

#[test]
fn every_linker_page_size_and_packaging_step_gives_an_add_on_that_all_judge_alike() {
    let scratch = root_of_this_machine();
    let opener = opener(&scratch);
    let addon = Addon::new("root/addons/m")
        .code("static __thread int own = 1; int table[999];")
        .gives("own + table[7]");
    let pages = ["4096", "16384", "65536", "2097152"]
        .map(|size| format!("-Wl,-z,max-page-size={size},-z,common-page-size={size}"));
    let options = [
        "-Wl,-z,now,--hash-style=sysv",
        "-Wl,-z,norelro,--build-id=none",
        "-Wl,--emit-relocs",
        "-nostartfiles",
    ];
    let mut variants: Vec<_> = ["bfd", "gold", "lld"]
        .iter()
        .flat_map(|linker| {
            pages
                .iter()
                .map(String::as_str)
                .chain(options)
                .map(move |option| (*linker, option))
        })
        .collect();
    variants.extend([
        ("bfd", "-Wl,-Ttext-segment=0x40000000"),
        ("bfd", "-Wl,-z,noseparate-code"),
        ("bfd", "-Wl,-z,pack-relative-relocs"),
        ("gold", "-Wl,--rosegment"),
        ("lld", "-Wl,--image-base=0x7000000000"),
        ("lld", "-Wl,-z,rodynamic"),
        ("lld", "-Wl,--no-rosegment"),
        ("lld", "-Wl,-z,separate-loadable-segments"),
    ]);
    let steps = [
        "true",
        "strip",
        "patchelf --set-rpath '$ORIGIN/a/rather/long/way'",
        "patchelf --add-needed libm.so.6",
        "patchelf --set-soname libm-addon.so.1",
    ];
    let mut ruined = Vec::new();
    for (linker, option) in variants {
        let file = addon
            .flags(&[&format!("-fuse-ld={linker}"), option])
            .build(&scratch);
        for step in steps {
            run(&mut user_shell(&scratch.0, &format!("{step} {file}")), "").ok();
            let (verdicts, outputs) = verdicts(&scratch, &opener, "");
            // patchelf ruins a few layouts, and the C library then dies of them.
            let is_sound = verdicts[0] || !step.starts_with("patchelf");
            assert_eq!(
                verdicts, [is_sound; 4],
                "{linker} {option}, after {step}: {outputs}"
            );
            if !is_sound {
                ruined.push((linker, option));
                break;
            }
        }
    }
    assert!(ruined.len() < 4, "{ruined:?}");
}

#[test]
fn patched_programs_run_and_load_patched_add_ons_of_the_first_release() {
    let scratch = Scratch::default();
    scratch.copy(addon("counter"), "counter.so");
    let script = r#"cp "$(command -v board)" .; dist=$(dirname "$(command -v board)")
        cc -shared -fPIC "$MODREG_SOURCE/tests/fixtures/releases/0.1/addons/probe.c" -o probe.so
        cc "$MODREG_SOURCE"/examples/c/{host,greet}.c $(PKG_CONFIG_PATH=$dist pkg-config --cflags --libs modreg) -o host
        ln -s "$(patchelf --print-interpreter board)" an-interpreter-under-another-name
        for file in board host; do patchelf --set-interpreter "$PWD/an-interpreter-under-another-name" $file; done
        for file in board host counter.so probe.so; do patchelf --set-rpath '$ORIGIN/../lib' $file; done
        ./host ./counter.so; ./board call crc.crc32 1; ./board -l ./probe.so shell <<<'probe.add 2 3'"#;
    assert_eq!(
        run(&mut user_shell(&scratch.0, script), "").ok(),
        "Hello, C!\n42\n2212294583\n5"
    );
}

#[test]
fn the_tool_fails_what_the_device_refuses_and_nothing_else() {
    let scratch = root_of_this_machine();
    let (opener, m) = (opener(&scratch), Addon::new("root/addons/m"));
    let tls = |size| {
        format!(r#"static __thread char block[{size}] __attribute__((tls_model("initial-exec")));"#)
    };
    let (small, large, call) = (
        tls(8),
        tls(40_000),
        m.code("int absent(void);").start("if (count) absent()"),
    );
    for (addon, is_shared, problem) in [
        (m.code(&small).gives("++block[0]"), false, ""),
        (m.code(&large).gives("++block[0]"), false, "thread-local"),
        (m.flags(&["-Wl,-z,execstack"]), false, ""),
        (
            m.flags(&["-fuse-ld=lld", "-Wl,--pack-dyn-relocs=relr"])
                .start("puts(\"\")"),
            false,
            "DT_RELR",
        ),
        (call, true, ""),
        (call.flags(&["-Wl,-z,now"]), true, "symbol absent"),
        (
            m.code("extern int absent;").gives("count && absent"),
            true,
            "symbol absent",
        ),
    ] {
        addon.build(&scratch);
        scratch.write(
            "root/etc/board.ini",
            format!(
                "extension = /addons/m.so\n{}",
                if is_shared { "shared_symbols = m" } else { "" }
            ),
        );
        let (verdicts, outputs) = verdicts(
            &scratch,
            &opener,
            if is_shared { "-d shared_symbols=m" } else { "" },
        );
        assert_eq!(verdicts, [problem.is_empty(); 4], "{outputs}");
        assert_has!(offline(&scratch).out, problem);
    }
}

#[test]
fn the_tool_reads_an_image_as_the_device_would() {
    let scratch = root_of_this_machine();
    let library = scratch.vendor_library("root/opt/libsdk.so", "char big[200000] = {1};", &[]);
    Addon::new("root/addons/m")
        .code("extern char big[];")
        .gives("big[199999]")
        .flags(&[&format!("-L{}", scratch.path("root/opt")), "-lsdk"])
        .build(&scratch);
    assert_has!(offline(&scratch).out, "libsdk.so, which is missing");
    let script = "mkfifo root/etc/ld.so.cache; patchelf --force-rpath --set-rpath '$ORIGIN/../opt' root/bin/board
        chmod +x root/bin/board; root/bin/board -l root/addons/m.so check";
    run(&mut user_shell(&scratch.0, script), "").ok();
    offline(&scratch).ok();
    scratch.write("root/opt/libsdk.so", &fs::read(library).unwrap()[..30_000]);
    assert_has!(offline(&scratch).out, "libsdk.so: a damaged library");
    fs::remove_file(scratch.path("root/etc/board.ini"))
        .and(fs::create_dir(scratch.path("root/etc/board.ini")))
        .unwrap();
    assert_has!(offline(&scratch).out, "board.ini: not a regular file");
}

#[test]
#[ignore = "--all: needs other targets"]
fn a_musl_without_packed_relocations_refuses_them_and_the_tool_says_so() {
    let scratch = Scratch::default();
    let file = Addon::new("m")
        .on(Target::Armv7Musl)
        .flags(&["-c"])
        .build(&scratch);
    run(
        Command::new("ld.lld").args([
            "-shared",
            "--pack-dyn-relocs=relr",
            &file,
            "-o",
            &scratch.path("root/addons/m.so"),
        ]),
        "",
    )
    .ok();
    let board = scratch.copy(
        xtask::build::board_and_addons(Target::Armv7Musl)
            .unwrap()
            .join("board"),
        "root/bin/board",
    );
    scratch.copy(
        Target::Armv7Musl.sysroot().join("lib/ld-musl-armhf.so.1"),
        "root/lib/ld-musl-armhf.so.1",
    );
    scratch.write("root/etc/board.ini", "extension = /addons/m.so\n");
    run(Command::new("chmod").args(["+x", &board]), "").ok();
    assert_has!(
        run(
            Target::Armv7Musl
                .runner(board.as_ref())
                .current_dir(&scratch.0),
            "-l root/addons/m.so check"
        )
        .failed(),
        "DT_RELR"
    );
    assert_has!(offline(&scratch).out, "DT_RELR");
}

#[test]
#[ignore = "--all: needs other targets"]
fn a_board_built_from_a_target_file_without_an_abi_loads_hard_float_add_ons() {
    let mut cargo = xtask::target::plain_cargo();
    xtask::target::build_std(&mut cargo, "core").unwrap();
    cargo.args([
        "build",
        "--quiet",
        "--locked",
        "--profile=fixture",
        "-Zjson-target-spec",
        "--package=modreg-board",
        "--target-dir=target/build/yocto",
        "--target",
    ]);
    xtask::run(cargo.arg(fixture("armv7-poky-linux-gnueabi.json"))).unwrap();
    let mut board = Target::Armv7
        .runner(&root().join("target/build/yocto/armv7-poky-linux-gnueabi/fixture/board"));
    assert_eq!(
        run(
            board.arg("-l").arg(arm_dist().join("addons/counter.so")),
            "call counter.add 2 40"
        )
        .ok(),
        "42"
    );
}

#[test]
fn ext_h_takes_tables_that_are_const_and_tables_that_are_filled_in() {
    let scratch = Scratch::default();
    scratch.write(
        "old.c",
        r#"#include "ext.h"
        static const function_entry fixed[] = {{"ping", 0}};
        static function_entry open[1];
        ext_entry one = {"one", 1, fixed}, two = {"two", 1, open};
        void fill(void) { open[0].fname = one.functions->fname; two.functions = fixed; }"#,
    );
    scratch.write(
        "careless.c",
        "#include \"ext.h\"\nchar *drop_const(const char *text) { return text; }\n",
    );
    let script = r#"for language in c c++; do cc -Wall -Wextra -Werror -fsyntax-only -I"$MODREG_SOURCE/capi/include" -x $language old.c; done"#;
    run(&mut user_shell(&scratch.0, script), "").ok();
    // The header silences no warning about its includer's own code.
    let script = r#"cc -fsyntax-only -I"$MODREG_SOURCE/capi/include" careless.c 2>&1"#;
    assert_has!(
        run(&mut user_shell(&scratch.0, script), "").ok(),
        "discards"
    );
}

#[test]
fn check_fails_a_state_dir_that_cannot_be_written() {
    // Unlike a folder's mode, this binds root too.
    assert_has!(
        run(&mut bare_board(), "-d state_dir=/proc/self/state check").failed(),
        "state_dir"
    );
}

#[test]
fn code_without_the_word_unsafe_cannot_reach_what_the_macros_vouch_for() {
    let scratch = Scratch::default();
    let manifest = format!(
        "[package]\nname = \"misuse\"\nedition = \"2021\"\n[dependencies]\nmodreg = {{ path = {:?} }}\n",
        root().join("core")
    );
    scratch.write("Cargo.toml", manifest);
    let module =
        |rest| format!(r#"modreg::module! {{ pub M {{ name: "m", version: "1.0.0", {rest} }} }}"#);
    for (source, complaint) in [
        (
            module("") + r#"pub struct Evil; modreg::__declare!(@scope Evil, M, true, "number",);"#,
            "no rules expected",
        ),
        (
            module("")
                + r#"pub struct Evil; modreg::__declare!(safe scope Evil, M, true, "number",);"#,
            "no rules expected",
        ),
        (
            module("startup: environ,")
                + r#"extern "C" { static environ: fn(&modreg::Setup<M>) -> modreg::Result; }"#,
            "extern static",
        ),
        (
            module("functions: { raw() },") + "unsafe fn raw() {}",
            "unsafe",
        ),
    ] {
        scratch.write("src/lib.rs", source);
        let output = run(
            user_shell(&scratch.0, "cargo check --quiet")
                .env("CARGO_TARGET_DIR", root().join("target/build/misuse")),
            "",
        );
        assert_ne!(output.code, 0);
        assert_has!(output.err, complaint);
    }
}
