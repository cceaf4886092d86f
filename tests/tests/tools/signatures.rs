use modreg_tests::*;

#[test]
fn only_what_a_trusted_key_signed_runs_however_it_is_asked_for() {
    let scratch = Scratch::default();
    ["a", "b", "stranger"]
        .iter()
        .for_each(|key| scratch.signify(&format!("-G -n -p {key}.pub -s {key}.sec")));
    let marked = |version| {
        Scratch::source("m", version, r#"X(CLASS, c, int, "", "")"#, "")
            + r#"__attribute__((constructor)) static void mark(void) { fclose(fopen("ran", "w")); }"#
    };
    scratch.library("m.so", &marked("2.0"), &[]);
    scratch.module("user.so", "1", r#"X(REQUIRES, "m")"#, "");
    scratch.signify("-S -s a.sec -m user.so");
    scratch.legacy("old.so", "old");
    let inline = scratch.read("b.pub").lines().nth(1).unwrap().to_owned();
    let config = scratch.write(
        "board.ini",
        format!("trusted_key = a.pub\ntrusted_key = {inline}\nsealed = Off\nmin_version = m 2\n"),
    );
    let mut shell = Shell::start(&mut scratch.board(), &format!("-c {config}"));
    let mut refused = |cause: &str| {
        for line in ["load m", "load ./m.so", "load user", "new m.c"] {
            assert_has!(shell.err(line), cause);
        }
        assert!(!scratch.0.join("ran").exists());
    };
    refused("needs a valid signature");
    scratch.write("m.so.sig", "untrusted comment: x\nAAAA\n");
    refused("not a signify signature");
    scratch.signify("-S -s stranger.sec -m m.so");
    refused("not a trusted_key");
    scratch.signify("-S -s a.sec -m m.so");
    scratch.library("m.so", &marked("1.0"), &[]);
    refused("does not match its contents");
    scratch.signify("-S -s a.sec -m m.so");
    refused("below min_version");
    assert_has!(shell.err("load old"), "needs a valid signature");
    scratch.library("m.so", &marked("2.1"), &[]);
    scratch.signify("-S -s b.sec -m m.so");
    scratch.write("m.so.sig", scratch.read("m.so.sig").replace('\n', "\r\n"));
    shell.ok("load user");
    // The bytes that run are the sealed ones that were verified, although `sealed` is off.
    std::fs::write(scratch.path("m.so"), "changed").unwrap();
    assert_has!(shell.err("reload m"), "does not match");
    assert_eq!(shell.ok("m.version"), "2.1");
}

fn with_keys(names: &[&str]) -> Scratch {
    let scratch = Scratch::default();
    for key in names {
        scratch.signify(&format!("-G -n -p {key}.pub -s {key}.sec"));
    }
    scratch
}

fn sign(scratch: &Scratch, key: &str, file: &str) {
    scratch.signify(&format!("-S -s {key}.sec -m {file}"));
}

#[test]
fn private_libraries_run_from_verified_copies_in_the_host_and_in_a_runner() {
    let scratch = with_keys(&["owner"]);
    let folder = format!("-L{}", scratch.path("lib"));
    // One is found by `$ORIGIN` and has a soname. The other has none, and an absolute run path.
    let inner = |path, value: u32| {
        scratch.vendor_library(path, &format!("int inner(void) {{ return {value}; }}"), &[])
    };
    inner("lib/libinner.so", 7);
    let run_path = format!("-Wl,-rpath,{}", scratch.path("lib"));
    scratch.vendor_library(
        "libsdk.so",
        "int inner(void), hal(void); int sdk(void) { return inner() + hal(); }",
        &[&folder, "-linner", &run_path, "-Wl,-soname,libsdk.so"],
    );
    Addon::new("cam")
        .code("int sdk(void); int hal(void) { return 10; }")
        .gives("sdk()")
        .flags(&["-lsdk", "-Wl,-rpath,$ORIGIN"])
        .build(&scratch);
    // The dynamic loader would prefer this one, which no search by name comes upon.
    inner("lib/glibc-hwcaps/x86-64-v2/libinner.so", 666);
    sign(&scratch, "owner", "cam.so");
    for is_isolated in [false, true] {
        let mut board = scratch.board();
        if is_isolated {
            isolate(&mut board, "cam", &[]);
        }
        inner("lib/libinner.so", 666);
        scratch.write("libsdk.so.sig", "");
        let mut shell = Shell::start(&mut board, "-d trusted_key=owner.pub");
        assert_has!(shell.err("load cam"), "libsdk.so: trusted_key is set");
        sign(&scratch, "owner", "libsdk.so");
        inner("lib/libinner.so", 7);
        sign(&scratch, "owner", "lib/libinner.so");
        inner("lib/libinner.so", 666);
        assert_has!(
            shell.err("load cam"),
            "libinner.so: its signature does not match"
        );
        inner("lib/libinner.so", 7);
        shell.ok("load cam");
        // A file that is mapped could not be cut short without a crash.
        std::fs::write(scratch.path("lib/libinner.so"), "").unwrap();
        assert_eq!(shell.ok("cam.get"), 17);
    }
}

#[test]
fn a_deps_file_loads_only_what_its_signature_or_the_owner_names() {
    let scratch = with_keys(&["owner"]);
    for name in ["app", "debug"] {
        sign(&scratch, "owner", &Addon::new(name).build(&scratch));
    }
    scratch.write("app.deps", "crc\ndebug\n");
    let load = |args: &str| {
        run(
            &mut scratch.board(),
            &format!("-d trusted_key=owner.pub {args} -l app call debug.get"),
        )
    };
    assert_has!(
        load("").failed(),
        "app.deps has no signature: sign it, or add extension = debug"
    );
    assert_eq!(load("-d extension=debug").ok(), "1");
    sign(&scratch, "owner", "app.deps");
    assert_eq!(load("").ok(), "1");
    scratch.write("app.deps", "debug\n");
    assert_has!(load("").failed(), "app.deps: its signature does not match");
}

#[test]
fn the_key_of_a_section_signs_only_that_add_on_and_only_while_it_is_isolated() {
    let scratch = with_keys(&["owner", "vendor"]);
    for name in ["vendor", "other", "libvendor"] {
        sign(&scratch, "vendor", &Addon::new(name).build(&scratch));
    }
    let keys = emulation_keys("vendor").join("\n");
    let section = "[isolate:vendor]\ntrusted_key = vendor.pub";
    let configure = |lines: &str| scratch.write("board.ini", format!("{keys}\n{lines}\n"));
    configure(&format!(
        "trusted_key = owner.pub\nextension = libvendor\n{section}"
    ));
    let mut shell = Shell::start(&mut scratch.board(), "-c board.ini");
    assert_eq!(shell.ok("vendor.get"), 1);
    for line in ["load other", "load libvendor", "load ./libvendor.so"] {
        assert_has!(shell.err(line), "not a trusted_key");
    }
    configure("trusted_key = owner.pub\nextension = vendor");
    assert_has!(shell.err("reconfigure"), "not a trusted_key");
    assert!(shell.row("vendor")["isolated"].is_object());
    configure(section);
    scratch.write("vendor.so.sig", "");
    let mut shell = Shell::start(&mut scratch.board(), "-c board.ini");
    assert_has!(shell.err("load vendor"), "needs a valid signature");
}

#[test]
fn a_key_below_a_mistyped_header_signs_nothing_for_the_host() {
    let scratch = with_keys(&["owner", "vendor"]);
    sign(&scratch, "vendor", &Addon::new("other").build(&scratch));
    let load = |lines: &str| {
        let config = format!("trusted_key = owner.pub\n{lines}\ntrusted_key = vendor.pub\n");
        scratch.write("board.ini", config);
        run(&mut scratch.board(), "-c board.ini -l other call other.get")
    };
    for lines in ["[isolate vendor]", "[isolate]", "[vendor]\nisolate = On"] {
        assert_has!(load(lines).failed(), "not a trusted_key");
    }
    assert_eq!(load("[isolate vendor]\n[thermal]").ok(), "1");
}

#[test]
fn a_signed_add_on_loads_no_library_as_a_filter() {
    let scratch = with_keys(&["owner"]);
    let code =
        r#"__attribute__((constructor)) static void mark(void) { fclose(fopen("ran", "w")); }"#;
    scratch.vendor_library("libaux.so", code, &[]);
    for option in ["-f", "-F"] {
        let flag = format!("-Wl,{option},{}", scratch.path("libaux.so"));
        sign(
            &scratch,
            "owner",
            &Addon::new("cam").flags(&[&flag]).build(&scratch),
        );
        for is_isolated in [false, true] {
            let mut board = scratch.board();
            if is_isolated {
                isolate(&mut board, "cam", &[]);
            }
            let output = run(&mut board, "-d trusted_key=owner.pub -l cam call cam.get");
            assert_has!(output.failed(), "link it without -f and -F");
            assert!(!scratch.0.join("ran").exists());
        }
    }
}

#[test]
fn a_signed_add_on_finds_a_library_of_the_system_by_its_run_path() {
    let scratch = with_keys(&["owner"]);
    scratch.vendor_library("local/libsdk.so", "int sdk(void) { return 7; }", &[]);
    let folder = format!("-L{}", scratch.path("local"));
    let cam = Addon::new("cam").code("int sdk(void);").gives("sdk()");
    let flags = [&folder, "-lsdk", "-Wl,-rpath,/usr/local/lib"];
    sign(&scratch, "owner", &cam.flags(&flags).build(&scratch));
    let private = r#"exec unshare -rm sh -c 'mount --bind local /usr/local/lib && exec "$@"' sh"#;
    if run(&mut scratch.board_in(&format!("{private} true")), "").code != 0 {
        return left_out("all of it, since no mount namespace can be made here");
    }
    let mut board = scratch.board_in(&format!(r#"{private} "$@""#));
    let output = run(&mut board, "-d trusted_key=owner.pub -l cam call cam.get");
    assert_eq!(output.ok(), "7");
}
