//! `modreg pack`, and the other commands of the tool that take bundles.

use modreg_tests::*;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

const INI: &str = "name = gateway\nversion = 2.0.0\nprobe = meter.get\n[filter]\nwindow = 8\n";

/// The keys `owner`, `vendor` and `stranger`, and the release `in/`. Its add-on `meter` has a private
/// library behind a link, and `filter` requires it.
pub fn gateway() -> Scratch {
    let scratch = Scratch::default();
    for key in ["owner", "vendor", "stranger"] {
        scratch.signify(&format!("-G -n -p {key}.pub -s {key}.sec"));
    }
    let code = "int sdk(void) { return 7; }";
    scratch.vendor_library("in/lib/libsdk.so.1.2", code, &["-Wl,-soname,libsdk.so.1"]);
    symlink("libsdk.so.1.2", scratch.path("in/lib/libsdk.so.1")).unwrap();
    meter(&scratch, "-Wl,-rpath,$ORIGIN/lib");
    filter(&scratch, r#"X(REQUIRES, "meter >=1")"#);
    scratch.write("in/release.ini", INI);
    scratch.write("in/share/a table/größe.csv", "1,2\n");
    scratch
}

fn meter(scratch: &Scratch, run_path: &str) {
    Addon::new("in/meter")
        .code("int sdk(void);")
        .gives("sdk()")
        .flags(&[&scratch.path("in/lib/libsdk.so.1"), run_path])
        .build(scratch);
}

fn filter(scratch: &Scratch, items: &str) {
    let items = format!(
        r#"{items} X(SETTING, window, "int(1, 16)", "", "4", "") X(CLASS, stage, int, "", "")"#
    );
    Addon::new("in/filter").items(&items).build(scratch);
}

pub fn modreg(scratch: &Scratch, args: &str) -> Output {
    run(tool().current_dir(&scratch.0), args)
}

pub fn shell(scratch: &Scratch, script: &str) -> Output {
    let mut shell = Command::new("bash");
    shell.env("modreg", tool().get_program());
    shell.current_dir(&scratch.0);
    run(shell.args(["-euo", "pipefail", "-c", script]), "")
}

fn bytes(scratch: &Scratch, name: &str) -> Vec<u8> {
    fs::read(scratch.0.join(name)).unwrap()
}

#[track_caller]
fn refused(scratch: &Scratch, cause: &str) {
    let output = modreg(scratch, "pack in --key owner.sec -o out/x.tar");
    assert_has!(output.failed(), cause);
    assert_eq!(scratch.0.join("out").read_dir().unwrap().count(), 0);
}

#[test]
fn tar_signify_and_sha512sum_check_a_bundle() {
    let scratch = gateway();
    let long = format!("in/{}/{}", "d".repeat(120), "f".repeat(100));
    scratch.write(&long, "");
    modreg(&scratch, "pack in --key owner.sec -o a.tar").ok();
    let checked = shell(
        &scratch,
        "mkdir x && tar -xf a.tar -C x && cd x
        signify-openbsd -V -p ../owner.pub -m manifest
        sha512sum --strict -c manifest
        diff -r --no-dereference -x 'manifest*' . ../in",
    );
    assert_has!(
        checked.ok(),
        "Verified",
        "lib/libsdk.so.1: OK",
        "größe.csv: OK"
    );
    assert_eq!(checked.err, "");
    let listed = shell(&scratch, "tar -tf a.tar");
    assert!(listed.ok().starts_with("manifest\nmanifest.sig\n"));
}

#[test]
fn the_same_files_give_the_same_bytes_however_they_are_signed() {
    let scratch = gateway();
    shell(
        &scratch,
        r#"$modreg pack in --key owner.sec -o a.tar
        (umask 077 && cp -r in copy) && find copy -exec touch -h -d 2001-01-01 {} +
        ln -sf "$PWD/copy/lib/libsdk.so.1.2" copy/lib/libsdk.so.1
        $modreg pack copy/ --key <(cat owner.sec) -o b.tar
        $modreg pack in --manifest -o m && signify-openbsd -S -s owner.sec -m m
        $modreg pack in --signature m.sig --public-key owner.pub -o c.tar
        mkdir x && tar -xf a.tar -C x && $modreg pack x --key owner.sec -o d.tar"#,
    )
    .ok();
    for other in ["b.tar", "c.tar", "d.tar"] {
        assert!(
            bytes(&scratch, other) == bytes(&scratch, "a.tar"),
            "{other}"
        );
    }
    let adopt = |key| {
        modreg(
            &scratch,
            &format!("pack in --signature m.sig --public-key {key} -o e.tar"),
        )
    };
    assert_has!(adopt("vendor.pub").failed(), "not by vendor.pub");
    scratch.write("in/new", "");
    assert_has!(adopt("owner.pub").failed(), "of another manifest");
}

#[test]
#[ignore = "--all: a passphrase is slow on purpose"]
fn a_key_with_a_passphrase_signs() {
    let scratch = gateway();
    let pack = "$modreg pack in --key k.sec --public-key k.pub -o a.tar";
    let make = "echo 'two words' | signify-openbsd -G -p k.pub -s k.sec";
    shell(&scratch, &format!("{make}; echo 'two words' | {pack}")).ok();
    let wrong = shell(&scratch, &format!("echo other | {pack}"));
    assert_has!(wrong.failed(), "k.sec: the passphrase is wrong");
    assert_has!(shell(&scratch, pack).failed(), "it has a passphrase");
}

#[test]
fn a_set_that_does_not_resolve_is_not_packed() {
    let scratch = gateway();
    scratch.path("out/x.tar");
    for (items, cause) in [
        (
            r#"X(REQUIRES, "meter >=2")"#,
            "filter needs meter >=2, but the release has 1",
        ),
        (r#"X(CONFLICTS, "meter")"#, "filter conflicts with meter 1"),
        (
            r#"X(REQUIRES, "crc") X(REQUIRES, "gps")"#,
            "filter requires gps, which is not in the release",
        ),
    ] {
        filter(&scratch, items);
        refused(&scratch, cause);
    }
    let packed = modreg(
        &scratch,
        "--json pack in --unsigned --from-image gps -o a.tar",
    );
    assert_eq!(packed.json()["from_image"], json!(["crc", "gps"]));
    filter(&scratch, r#"X(REQUIRES, "meter")"#);
    scratch.write("in/meter.deps", "filter\n");
    refused(&scratch, "a cycle of dependencies: filter, meter");
}

#[test]
fn each_private_library_must_be_inside_and_in_reach() {
    let scratch = gateway();
    scratch.path("out/x.tar");
    for run_path in ["-Wl,-rpath,$ORIGIN/../in/lib", "-Wl,-rpath,/opt/sdk", "-w"] {
        meter(&scratch, run_path);
        refused(&scratch, "its run path does not lead to lib/libsdk.so.1");
    }
    meter(&scratch, "-Wl,-rpath,$ORIGIN/./share/../lib");
    modreg(&scratch, "pack in --unsigned -o a.tar").ok();
    fs::remove_dir_all(scratch.path("in/lib")).unwrap();
    refused(
        &scratch,
        "meter.so needs the library libsdk.so.1, which is not in the release",
    );
    scratch.write("in/lib/libsdk.so.1", "not a library");
    refused(&scratch, "lib/libsdk.so.1: ");
}

#[test]
fn release_ini_speaks_only_of_the_release_itself() {
    let scratch = gateway();
    scratch.path("out/x.tar");
    for (lines, cause) in [
        (
            "trusted_key = x.pub",
            "release.ini:3: unknown key trusted_key",
        ),
        (
            "[isolate:meter]",
            "grants are for the device's own configuration",
        ),
        (
            "isolate:meter.network = On",
            "isolate:meter is neither an add-on",
        ),
        ("[log]", "log is neither an add-on"),
        ("[filter]\nlog.file = /x", "log is neither an add-on"),
        ("[filter]\nextension = x", "filter has no setting extension"),
        (
            "[filter]\nwindow = 99",
            "release.ini:4: filter.window: expected an integer from 1 to 16",
        ),
        ("[filter.stag:first]", "there is no class filter.stag"),
        (
            "probe = sys.reboot",
            "calls neither an add-on of this release",
        ),
        ("probe = meter.read 1", "meter has no function read"),
        ("probe = meter.get 1 2", "gives 2 arguments to meter.get("),
        (&"probe = meter.get\n".repeat(65), "at most 64 probes"),
        ("version = 3", "version is given twice"),
    ] {
        scratch.write(
            "in/release.ini",
            format!("name = gateway\nversion = 2\n{lines}\n"),
        );
        refused(&scratch, cause);
    }
    scratch.write("in/release.ini", "name = ../x\nversion = 2");
    refused(&scratch, "release.ini:1: name: expected");
    scratch.write("in/release.ini", "name = gateway");
    refused(&scratch, "it needs a name and a version");
    let typed = format!("\u{feff}{INI}[Filter.stage: first]").replace('\n', "\r\n");
    scratch.write("in/release.ini", typed.replace(" = ", "\t=\t"));
    modreg(&scratch, "pack in --unsigned -o a.tar").ok();
    let shown = modreg(&scratch, "--json inspect a.tar").json();
    assert_eq!(shown["configured"], json!(["filter.window", "first"]));
}

#[test]
fn what_must_not_travel_is_not_packed() {
    let scratch = gateway();
    scratch.path("out/x.tar");
    for (make, cause) in [
        (
            "ln -s ../owner.pub in/x",
            "in/x: the link leaves the folder",
        ),
        ("ln -s nowhere in/x", "in/x: the link leads to no file"),
        ("mkfifo in/x", "in/x: neither a file nor a symbolic link"),
        ("cp vendor.sec in/x", "in/x: it is a secret key"),
        ("truncate -s 1G in/x", "more than the limit of 1 GiB"),
        (
            "mkdir in/x && touch in/x/{1..4096}",
            "more than the limit of 4096 files",
        ),
        ("mkdir in/x && touch in/x/$'a\\nb'", "control character"),
        (
            "cp in/meter.so in/x.so",
            "x.so: it is the add-on meter: rename it to meter.so",
        ),
        (
            "echo notes > in/manifest",
            "manifest: that name is the bundle's own",
        ),
    ] {
        shell(&scratch, make).ok();
        refused(&scratch, cause);
        shell(&scratch, "rm -rf in/x* in/manifest").ok();
    }
    let inside = modreg(&scratch, "pack in --unsigned -o in/a.tar");
    assert_has!(inside.failed(), "it lies in the folder that is packed");
}

#[test]
fn inspect_shows_a_bundle_and_what_it_would_break() {
    let scratch = gateway();
    let program = scratch.write("in/bin/flash", "#!/bin/sh\n");
    fs::set_permissions(program, fs::Permissions::from_mode(0o700)).unwrap();
    modreg(&scratch, "pack in --key owner.sec -o old.tar").ok();
    let temporary = scratch.path("temporary/.");
    fs::create_dir_all(scratch.0.join("temporary")).unwrap();
    let mut inspect = tool();
    inspect.env("TMPDIR", &temporary).current_dir(&scratch.0);
    let shown = run(&mut inspect, "--json inspect old.tar").json();
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
    assert_eq!(
        (&shown["name"], &shown["version"]),
        (&json!("gateway"), &json!("2.0.0"))
    );
    assert_eq!(
        (&shown["files"], &shown["probes"]),
        (&json!(7), &json!(["meter.get"]))
    );
    assert_eq!(shown["modules"][1]["name"], "meter");
    assert_has!(
        shell(&scratch, "tar -tvf old.tar bin/flash").ok(),
        "-rwxr-xr-x"
    );
    assert_has!(
        modreg(&scratch, "inspect --markdown old.tar").ok(),
        "# filter 1",
        "# meter 1"
    );
    modreg(&scratch, "inspect --against old.tar old.tar").ok();

    fs::remove_file(scratch.path("in/filter.so")).unwrap();
    scratch.write("in/release.ini", "name = gateway\nversion = 1.9");
    modreg(&scratch, "pack in --unsigned -o new.tar").ok();
    let compared = modreg(&scratch, "--json inspect --against old.tar new.tar");
    let breaks = [
        "the release gateway goes back from version 2.0.0 to 1.9",
        "the module filter is gone",
    ];
    assert_eq!(
        (compared.code, &compared.json()["breaks"]),
        (1, &json!(breaks))
    );
}

#[test]
fn check_tells_whether_a_release_would_run_on_an_image() {
    let scratch = gateway();
    let board = dist().join("board").display().to_string();
    let libraries = match target() {
        Target::Native => format!(
            r#"for library in $(ldd '{board}' | grep -o '/[^ ]*'); do install -D "$library" "root$library"; done"#
        ),
        other => format!(
            "install -D -t root/lib '{}'/lib/*.so.*",
            other.sysroot().display()
        ),
    };
    let image = format!(
        "install -D '{board}' root/usr/bin/board && install -D owner.pub root/etc/owner.pub && {libraries}"
    );
    shell(&scratch, &image).ok();
    let check = |signing: &str, lines: &str| {
        let config = format!("trusted_key = owner.pub\nextension_dir = /addons\n{lines}");
        scratch.write("root/etc/board.ini", config);
        modreg(&scratch, &format!("pack in {signing} -o a.tar")).ok();
        let checked = modreg(&scratch, "--json check --root root a.tar");
        assert_eq!(checked.code == 0, checked.json()["ok"] == true);
        checked.json()
    };
    let (signed, usual) = ("--key owner.sec", "install_dir = /data\n");
    // The image's own copy is older, and has no signature. The bundle's takes its place.
    let old = Addon::new("root/addons/meter");
    Addon {
        version: "0.9",
        ..old
    }
    .build(&scratch);
    let good = check(signed, &format!("{usual}extension = /addons/meter.so"));
    assert_eq!(good["problems"], json!([]));
    assert_has!(good["order"], r#""meter","filter""#);

    let problems = |signing: &str, lines: &str| check(signing, lines)["problems"].to_string();
    assert_has!(problems(signed, ""), "the image sets no install_dir");
    assert_has!(
        problems("--key vendor.sec", usual),
        "/a.tar: its signature is by a key that is not"
    );
    let overridden = format!("{usual}[filter]\nwindow = 99");
    assert_has!(problems(signed, &overridden), "board.ini:5", "from 1 to 16");
    Addon {
        version: "2",
        ..old
    }
    .build(&scratch);
    scratch.signify("-S -s owner.sec -m root/addons/meter.so");
    assert_has!(
        problems(signed, usual),
        "the image has meter 2, which is higher"
    );
    filter(&scratch, r#"X(REQUIRES, "gps")"#);
    assert_has!(
        problems("--key owner.sec --from-image gps", usual),
        "no gps.so or libgps.so in /addons"
    );
}
