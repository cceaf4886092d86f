//! A sealed copy links as the file in place does, and no add-on gets what is another's.

use modreg_tests::*;

const WITH_SDK: &[&str] = &["-lsdk", "-Wl,-rpath,$ORIGIN"];

fn is_musl() -> bool {
    target() == Target::Armv7Musl
}

/// What a call gives, after checking that it is the same sealed and not.
#[track_caller]
fn both_ways(scratch: &Scratch, args: &str) -> String {
    let [direct, sealed] = ["Off", "On"]
        .map(|sealed| run(&mut scratch.board(), &format!("-d sealed={sealed} {args}")));
    assert_eq!((direct.ok(), &direct.err), (sealed.ok(), &sealed.err));
    direct.ok().into()
}

#[test]
fn a_private_library_calls_back_into_its_add_on() {
    for default in [
        "int hal(void);",
        "__attribute__((weak)) int hal(void) { return 0; }",
    ] {
        let scratch = Scratch::default();
        scratch.vendor_library(
            "libsdk.so",
            &format!("{default} int sdk(void) {{ return hal(); }}"),
            &[],
        );
        Addon::new("cam")
            .code("int sdk(void); int hal(void) { return 11; }")
            .gives("sdk()")
            .flags(WITH_SDK)
            .build(&scratch);
        assert_eq!(both_ways(&scratch, "-l cam call cam.get"), "11");
    }
}

#[test]
fn an_add_on_finds_its_folder_from_its_first_constructor_on() {
    let scratch = Scratch::default();
    scratch.vendor_library("lib/libbackend.so", "int backend;", &[]);
    let code = r#"static int early;
        static int where(void) {
            Dl_info self; dladdr(where, &self);
            return 10 * !!strstr(realpath(self.dli_fname, 0) ?: "", "/sub/cam.so") + !!dlopen("libbackend.so", RTLD_NOW);
        }
        __attribute__((constructor)) static void first(void) { early = where(); }"#;
    Addon::new("sub/cam")
        .code(code)
        .gives("100 * early + where()")
        .flags(&["-Wl,-rpath,$ORIGIN/../lib"])
        .build(&scratch);
    // musl's dlopen does not look along its caller's run path.
    assert_eq!(
        both_ways(&scratch, "-l sub/cam.so call cam.get"),
        if is_musl() { "1010" } else { "1111" }
    );
}

#[test]
fn an_add_on_that_another_links_to_is_mapped_once() {
    for (first, second) in [("base", "user"), ("user", "base")] {
        let scratch = Scratch::default();
        Addon::new("base")
            .code("long total; long bump(void) { return ++total; }")
            .gives("total")
            .build(&scratch);
        Addon::new("user")
            .code("long bump(void);")
            .start("bump()")
            .flags(&["-l:base.so", "-Wl,-rpath,$ORIGIN"])
            .build(&scratch);
        let mut shell = Shell::start(&mut scratch.board(), &format!("-l {first}"));
        shell.ok(&format!("load {second}"));
        let is_once = shell.ok("base.get") == 1;
        assert_eq!(
            (is_once, shell.finish().err.contains("mapped twice")),
            if is_musl() && first == "base" {
                (false, true)
            } else {
                (true, false)
            }
        );
    }
}

#[test]
fn the_file_that_was_checked_is_the_one_that_is_opened() {
    let scratch = Scratch::default();
    Addon::new("aaa")
        .start(r#"rename("short", "bbb.so")"#)
        .build(&scratch);
    let whole = std::fs::read(Addon::new("bbb").gives("7").build(&scratch)).unwrap();
    scratch.write("short", &whole[..2000]);
    assert_eq!(
        run(
            &mut scratch.board(),
            "-d extension=aaa -d extension=bbb call bbb.get"
        )
        .ok(),
        "7"
    );
}

#[test]
fn a_private_library_that_is_cut_short_refuses_only_its_add_on() {
    let scratch = Scratch::default();
    let inner = scratch.vendor_library("libinner.so", "char big[200000] = {1};", &[]);
    scratch.vendor_library(
        "libsdk.so",
        "extern char big[]; int sdk(void) { return big[199999]; }",
        &[
            &format!("-L{}", scratch.0.display()),
            "-linner",
            WITH_SDK[1],
        ],
    );
    Addon::new("cam")
        .code("int sdk(void);")
        .gives("sdk()")
        .flags(WITH_SDK)
        .build(&scratch);
    scratch.write("libinner.so", &std::fs::read(inner).unwrap()[..30_000]);
    assert_has!(
        both_ways(&scratch, "-d extension=cam list"),
        "libinner.so: a damaged library",
        "running"
    );
}

#[test]
fn a_reload_that_would_run_old_code_is_refused() {
    let scratch = Scratch::default();
    let sdk = |value| {
        scratch.vendor_library(
            "libsdk.so",
            &format!("int sdk(void) {{ return {value}; }}"),
            &[],
        )
    };
    let cam = Addon::new("cam")
        .code("int sdk(void);")
        .gives("sdk()")
        .flags(WITH_SDK);
    let fan = |code| {
        Addon::new("fan")
            .code(code)
            .gives("scale()")
            .build(&scratch)
    };
    sdk(1);
    cam.build(&scratch);
    fan("int scale(void) { return 1; }");
    let mut shell = Shell::start(&mut scratch.board(), "-d shared_symbols=fan -l cam -l fan");
    sdk(1);
    cam.gives("sdk() + 10").build(&scratch);
    fan("int scale(void) { return 2; }");
    shell.ok("reload cam");
    assert_has!(
        shell.err("reload fan"),
        "exports scale, which shared_symbols has bound to the old code"
    );
    fan("static int scale(void) { return 3; }");
    shell.ok("reload fan");
    assert_eq!([shell.ok("cam.get"), shell.ok("fan.get")], [11, 3]);
}

#[test]
fn a_version_that_cannot_be_unmapped_is_not_taken_for_another() {
    let scratch = Scratch::default();
    let cam = Addon::new("cam")
        .start("Dl_info self; dladdr(up, &self)")
        .items("X(FLAGS, MODREG_UNMAPPABLE)")
        .flags(&["-Wl,-z,nodelete"]);
    cam.build(&scratch);
    let mut shell = Shell::start(&mut scratch.board(), "-l cam");
    cam.gives("2").build(&scratch);
    assert_eq!(
        ["reload cam", "unload cam", "load cam", "cam.get"].map(|line| shell.ok(line))[3],
        2
    );
}

#[test]
fn an_add_on_never_gets_the_private_library_of_another() {
    let scratch = Scratch::default();
    for (folder, value) in [("one", 1), ("two", 2)] {
        let code = format!("int sdk(void) {{ return {value}; }}");
        scratch.vendor_library(&format!("{folder}/libsdk.so"), &code, &[]);
    }
    let build = |path, flags| {
        let addon = Addon::new(path).code("int sdk(void);").gives("sdk()");
        addon.flags(flags).build(&scratch)
    };
    build("one/cam", WITH_SDK);
    build("one/lens", WITH_SDK);
    build("two/fan", WITH_SDK);
    build("two/bare", &WITH_SDK[..1]);
    let mut shell = Shell::start(&mut scratch.board(), "-l one/cam.so -l one/lens.so");
    assert_eq!(shell.ok("lens.get"), 1);
    if is_musl() {
        assert_has!(
            shell.err("load two/fan.so"),
            "would get the libsdk.so that came with cam, and not its own",
            "isolate either"
        );
    } else {
        shell.ok("load two/fan.so");
        assert_eq!([shell.ok("cam.get"), shell.ok("fan.get")], [1, 2]);
    }
    assert_has!(shell.err("load two/bare.so"), "add shared_symbols = cam");
    let lent = "-d shared_symbols=cam -l one/cam.so";
    let mut shell = Shell::start(&mut scratch.board(), lent);
    shell.ok("load two/bare.so");
    assert_has!(
        shell.err("load two/fan.so"),
        "would get the libsdk.so",
        "isolate either"
    );
    let mut board = scratch.board();
    isolate(&mut board, "fan", &[]).args(["-d", "extension=two/fan.so"]);
    assert_eq!(run(&mut board, "-l one/cam.so call fan.get").ok(), "2");
}

#[test]
fn an_add_on_never_gets_the_static_of_another() {
    if is_musl() {
        return left_out("unique symbols, which musl does not merge");
    }
    let scratch = Scratch::default();
    let unique = |section: &str, value: u32| {
        format!(
            r#"__asm__(".section {section}; .globl config; .type config, %gnu_unique_object; .size config, 4; config: .long {value}; .text");"#
        )
    };
    for (first, second, is_refused) in [
        (unique(".data", 1), unique(".data", 1), true),
        (unique(".rodata", 1), unique(".rodata", 2), true),
        (unique(".rodata", 1), unique(".rodata", 1), false),
    ] {
        Addon::new("cam").code(&first).build(&scratch);
        Addon::new("fan").code(&second).build(&scratch);
        scratch.vendor_library(
            "libsdk.so",
            &format!("{second} int sdk(void) {{ return 1; }}"),
            &[],
        );
        let lens = Addon::new("lens").code("int sdk(void);").gives("sdk()");
        lens.flags(WITH_SDK).build(&scratch);
        let mut shell = Shell::start(&mut scratch.board(), "-l cam");
        for line in ["load fan", "load lens"] {
            match is_refused {
                true => assert_has!(shell.err(line), "share the C++ static config with cam"),
                false => _ = shell.ok(line),
            }
        }
    }
}
