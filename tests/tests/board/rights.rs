//! A file may ask, and only the owner's configuration grants. `grants_model.rs` mixes the cases.

use modreg_tests::*;

/// Builds the module `name` as the file `path`. Its `get` gives `gives`.
fn named(scratch: &Scratch, path: &str, name: &str, gives: &str) {
    let built = Addon::new(&format!("built/{name}"))
        .gives(gives)
        .build(scratch);
    scratch.copy(built, path);
}

fn start(scratch: &Scratch, isolated: &str, config: &str) -> Shell {
    let keys = emulation_keys(isolated).join("\n");
    scratch.write(
        "board.ini",
        format!("{keys}\ninstall_dir = installed\n{config}\n"),
    );
    Shell::start(&mut scratch.board(), "-c board.ini")
}

fn is_isolated(shell: &mut Shell, name: &str) -> bool {
    let row = shell.row(name);
    assert_eq!(row["state"], "running", "{name}: {row}");
    row["isolated"].is_object()
}

#[test]
fn a_file_declares_only_a_name_that_the_owner_could_have_meant() {
    let scratch = Scratch::default();
    named(&scratch, "vendor.so", "vendor", "1");
    named(&scratch, "other.so", "vendor", "2");
    named(&scratch, "next/vendor.so", "vendor2", "3");
    named(&scratch, "next/host.so", "board", "4");
    named(&scratch, "next/libvendor-2.0.so", "vendor", "5");
    scratch.legacy("old.so", "Vendor");
    let mut shell = start(&scratch, "vendor", "[isolate:vendor]");
    shell.ok("unload vendor");
    for (line, cause) in [
        ("load other", "holds the module vendor, and not other"),
        ("load ./other.so", "name the file vendor.so"),
        ("install other.so", "name the file vendor.so"),
        (
            "load next/vendor.so",
            "holds the module vendor2, and not vendor",
        ),
        (
            "install next/vendor.so",
            "holds the module vendor2, and not vendor",
        ),
        ("load next/host.so", "the name board is reserved"),
        ("load old", "the name Vendor is taken by the configuration"),
    ] {
        assert_has!(shell.err(line), cause);
    }
    shell.ok("install next/libvendor-2.0.so");
    assert!(shell.ok("vendor.get") == 5 && is_isolated(&mut shell, "vendor"));
}

#[test]
fn the_line_of_a_path_holds_for_each_update_of_the_name_that_its_file_declares() {
    if target() != Target::Native {
        return left_out("isolation by path, since qemu needs a key that goes by the name");
    }
    let scratch = Scratch::default();
    named(&scratch, "factory/gate.so", "pump", "1");
    named(&scratch, "next/pump.so", "pump", "2");
    let line = "isolate = factory/gate.so";
    let mut shell = start(&scratch, "pump", line);
    shell.ok("install next/pump.so");
    shell.ok("commit pump");
    let mut shell = start(&scratch, "pump", line);
    assert!(shell.ok("pump.get") == 2 && is_isolated(&mut shell, "pump"));
    let mut shell = start(&scratch, "pump", "");
    assert!(!is_isolated(&mut shell, "pump"));
    scratch.write("board.ini", scratch.read("board.ini") + line);
    shell.ok("reconfigure");
    assert!(shell.ok("pump.get") == 2 && is_isolated(&mut shell, "pump"));
    let mut shell = start(&scratch, "pump", &format!("{line}\nextension = pump"));
    assert!(shell.ok("pump.get") == 2 && is_isolated(&mut shell, "pump"));
    named(&scratch, "pump.so", "pump", "3");
    let mut shell = start(&scratch, "pump", line);
    assert!(shell.ok("pump.get") == 2 && is_isolated(&mut shell, "pump"));
    std::fs::remove_file(scratch.path("pump.so")).unwrap();
    scratch.write("factory/gate.so", "damaged");
    assert_has!(
        start(&scratch, "pump", line).err("load pump"),
        "may be meant to isolate pump"
    );
}

#[test]
fn a_mistake_in_a_restricting_line_never_leaves_the_add_on_free() {
    let scratch = Scratch::default();
    Addon::new("vendor").build(&scratch);
    Addon::new("cam1").build(&scratch);
    let answer = |lines: &str| {
        scratch.write(
            "board.ini",
            format!("extension = cam1\nextension = vendor\n{lines}"),
        );
        run(&mut scratch.board(), "-c board.ini call vendor.get")
    };
    let isolate = "write [isolate:vendor]";
    for (lines, remedy) in [
        ("[isolate vendor]", isolate),
        ("[Isolate.vendor]", isolate),
        ("[isolate_vendor]", isolate),
        ("[isolation - vendor]", isolate),
        ("[vendor isolate]", isolate),
        ("[isolate]\nname = vendor", isolate),
        ("[isolate:vendr]", isolate),
        ("isolated = vendor", isolate),
        ("isolation = ./vendor.so", isolate),
        ("isolate = cam1, vendor", isolate),
        ("isolate = *", isolate),
        ("[thermal]\nisolte = vendor", isolate),
        ("[vendor]\nisolate = On", isolate),
        ("isolate:vendor.user = nobody", isolate),
        ("isolate = vendor\nisolate:vendr.user = nobody", isolate),
        ("isolate = vendor\n[isolate:vendr]\nuser = nobody", isolate),
        ("vendor.isolate = On", isolate),
        ("[vendor]\nisolation = On", isolate),
        ("[thermal]\nisolation = vendor", isolate),
        ("vendor.trusted_key = a.pub", "write trusted_key"),
        ("vendor.min_version = 2", "write min_version = vendor"),
        ("min_version = libvendor 2", "write min_version = vendor"),
        ("min_version = vendor.so 2", "write min_version = vendor"),
        ("trustedkeys = a.pub", "write trusted_key"),
        ("[thermal]\ntrusted-key = a.pub", "write trusted_key"),
        ("min_verison = vendor 2", "write min_version = vendor"),
        ("min_version = vendr 2", "write min_version = vendor"),
    ] {
        let output = answer(lines);
        assert_ne!(output.code, 0, "{lines}");
        assert_has!(output.err, "board.ini:", remedy);
    }
    for lines in [
        "[isolator_a]\ninput = vendor",
        "[isolate:vendor2]",
        "[isolate:vendr]\nextension = vendr",
        "[isolate cam1]",
        "vendor.isolate = Off",
        "[thermal]\nisolation = full",
        "[cam1]\nmax_version = vendor\ncam1.isolate = On",
    ] {
        assert_eq!(answer(lines).ok(), "1", "{lines}");
    }
    named(&scratch, "libfan.so", "fan", "1");
    let mut shell = start(&scratch, "libfan", "[isolate:libfan]");
    assert_has!(shell.err("load fan"), "write [isolate:fan]");
    for (lines, remedy) in [
        (
            "isolate = fan\n[isolate:libfan]\nmemory = 64M",
            "write [isolate:fan]",
        ),
        ("min_version = libfan 2", "write min_version = fan"),
    ] {
        scratch.write("board.ini", lines);
        let refused = run(&mut scratch.board(), "-c board.ini -l fan list");
        assert_has!(refused.failed(), remedy);
    }
    let mut shell = start(&scratch, "vendor", "[thermal]\nisolate = vendor");
    assert!(is_isolated(&mut shell, "vendor"));
    let defined = run(&mut scratch.board(), "-d vendor.isolate=On -l vendor list");
    assert_has!(defined.failed(), isolate);
    Addon::new("relay")
        .items(r#"X(SETTING, isolated, "text", "", "", "")"#)
        .build(&scratch);
    let own = "-d relay.isolated=On -l relay call relay.get";
    assert_eq!(run(&mut scratch.board(), own).ok(), "1");
}

#[test]
fn the_name_of_an_add_on_that_is_given_by_its_path_is_no_slip_for_another() {
    let scratch = Scratch::default();
    Addon::new("opt/cam").build(&scratch);
    Addon::new("can").build(&scratch);
    let lines = "extension = can\nisolate = opt/cam.so\n[isolate:cam]\nrestarts = 1";
    assert_eq!(start(&scratch, "cam", lines).ok("can.get"), 1);
    scratch.write("board.ini", "extension = can\nmin_version = cam 1\n");
    let args = "-c board.ini -l opt/cam.so call can.get";
    assert_eq!(run(&mut scratch.board(), args).ok(), "1");
}

#[test]
fn a_dependency_without_a_call_line_is_neither_retried_nor_let_out_of_quarantine() {
    let scratch = Scratch::default();
    Addon::new("vendor")
        .items(r#"X(REQUIRES, "part")"#)
        .build(&scratch);
    Addon::new("part")
        .start(r#"if (access("ready", F_OK)) return -1"#)
        .build(&scratch);
    let mut shell = start(&scratch, "vendor", "extension = part\n[isolate:vendor]");
    scratch.write("ready", "");
    assert_has!(shell.err("load vendor"), "part");
    assert_eq!(shell.row("part")["state"], "failed");
    shell.ok("load part");
    shell.ok("load vendor");

    Addon::new("part").start("abort()").build(&scratch);
    let lines = "state_dir = state\nextension = part\n";
    scratch.write("board.ini", lines);
    for _ in 0..3 {
        run(&mut scratch.board(), "-c board.ini list");
    }
    let keys = emulation_keys("vendor").join("\n");
    scratch.write(
        "board.ini",
        format!("{keys}\n{lines}required = vendor\n[isolate:vendor]\n"),
    );
    let output = run(&mut scratch.board(), "-c board.ini list");
    assert_has!(output.failed(), "vendor", "quarantined");
}

#[test]
fn a_dependency_of_an_isolated_add_on_only_orders_the_start_until_a_call_line_covers_it() {
    let scratch = Scratch::default();
    Addon::new("part").build(&scratch);
    Addon::new("vendor")
        .code(r#"static long ask(modreg_context *c) { return !modreg_call_function(c, "part.get", 0, 0, 0); }"#)
        .gives("ask(context)")
        .items(r#"X(OPTIONAL, "log")"#)
        .build(&scratch);
    scratch.write("vendor.deps", "part\n");
    let problems = || {
        let check = run(&mut scratch.board(), "-c board.ini check --json");
        check.json()["problems"].as_array().unwrap().clone()
    };
    let mut shell = start(&scratch, "vendor", "[isolate:vendor]");
    assert_eq!(shell.row("part"), json!(null));
    let found = problems();
    assert_eq!(found.len(), 2, "{found:?}");
    assert_has!(found[0], "add call = part.* to [isolate:vendor]");
    assert_has!(found[1], "add call = log.* to [isolate:vendor]");
    shell.ok("load part");
    assert_eq!(shell.ok("vendor.get"), 0);
    shell.ok("unload part");
    let mut shell = start(
        &scratch,
        "vendor",
        "[log.stderr:out]\n[isolate:vendor]\ncall = part.get\ncall = out.log",
    );
    assert_eq!(shell.ok("vendor.get"), 1);
    assert_has!(shell.err("unload part"), "still used by vendor");
    assert_eq!(problems(), [] as [Value; 0]);
}

#[test]
fn the_conflict_of_an_isolated_add_on_binds_only_itself() {
    let scratch = Scratch::default();
    Addon::new("guard").build(&scratch);
    Addon::new("acme")
        .items(r#"X(CONFLICTS, "guard")"#)
        .build(&scratch);
    let mut shell = start(&scratch, "acme", "required = guard\n[isolate:acme]");
    assert_eq!(shell.row("acme")["reason"], "acme: conflicts with guard");
    let mut shell = start(&scratch, "acme", "[isolate:acme]");
    shell.ok("load guard");
    assert_eq!(shell.ok("guard.get"), 1);
}
