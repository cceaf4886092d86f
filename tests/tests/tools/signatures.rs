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
