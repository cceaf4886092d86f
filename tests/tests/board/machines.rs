//! What differs by processor: the add-ons that it refuses, and whether it can confine one.

use modreg_tests::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

/// It needs no C library, so that the compiler builds it for an ABI that it has none for.
const SOURCE: &str = r#"#include "modreg.h"
    MODREG_HANDLER(get) { return 0; }
    #define ITEMS(X) X(FUNCTION, get, get, "()", "")
    MODREG_MODULE(odd, "1", "", ITEMS);"#;
const ADDON: &str = "root/addons/odd.so";

/// An image of the target with its board, whose configuration loads [`ADDON`].
fn image() -> Scratch {
    let scratch = Scratch::default();
    let program = scratch.copy(dist().join("board"), "root/init");
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    scratch.write(
        "root/etc/board.ini",
        "extension_dir = /addons\nextension = odd\n",
    );
    scratch
}

#[track_caller]
fn assert_both_refuse(scratch: &Scratch, built_for: &str, device: &str) {
    let cause = format!("built for {built_for}, but this device is {device}: rebuild it");
    let loaded = run(bare_board().args(["-l", &scratch.path(ADDON)]), "list");
    assert_has!(loaded.failed(), cause);
    let checked = run(
        tool().args(["check", "--root", &scratch.path("root")]),
        "--json",
    );
    assert_ne!(checked.code, 0);
    assert_has!(checked.json()["problems"], cause);
}

#[test]
fn another_machine_is_refused_with_both_named() {
    let scratch = image();
    let ours = run(tool().arg("inspect").arg(addon("greet")), "--json").json()["machine"].take();
    let mut bytes = fs::read(addon("greet")).unwrap();
    // Only `e_machine` changes, to that of SPARC.
    let (is_wide, is_big_endian) = (bytes[4] == 2, bytes[5] == 2);
    bytes[18..20].copy_from_slice(if is_big_endian { &[0, 2] } else { &[2, 0] });
    scratch.write(ADDON, bytes);
    let theirs = format!(
        "{}-bit {}machine 2",
        if is_wide { 64 } else { 32 },
        if is_big_endian { "big-endian " } else { "" }
    );
    assert_both_refuse(&scratch, &theirs, ours.as_str().unwrap());
}

#[test]
fn another_byte_order_or_abi_is_refused_with_both_named() {
    let (device, others): (_, &[_]) = match target() {
        Target::Mips => (
            "big-endian MIPS hard-float",
            &[
                ("-EL", "little-endian MIPS hard-float"),
                ("-msoft-float", "big-endian MIPS soft-float"),
                ("-msingle-float -mfp32", "big-endian MIPS single-float"),
                ("-mnan=2008", "big-endian MIPS hard-float NaN-2008"),
                ("-mabi=n32", "big-endian MIPS hard-float FP32 n32"),
            ],
        ),
        Target::Mipsel => (
            "little-endian MIPS hard-float",
            &[
                ("-EB", "big-endian MIPS hard-float"),
                ("-msoft-float", "little-endian MIPS soft-float"),
            ],
        ),
        Target::Riscv64 => (
            "RISC-V hard-float",
            &[
                ("-mbig-endian", "big-endian RISC-V hard-float"),
                ("-mabi=lp64", "RISC-V soft-float"),
                ("-mabi=lp64f", "RISC-V single-float"),
                ("-march=rv32gc -mabi=ilp32d", "32-bit RISC-V hard-float"),
            ],
        ),
        Target::Armv5 => (
            "ARM soft-float",
            &[
                ("-mbig-endian", "big-endian ARM soft-float"),
                ("-march=armv5te+fp -mfloat-abi=hard", "ARM hard-float"),
            ],
        ),
        Target::Armv7 | Target::Armv7Musl => (
            "ARM hard-float",
            &[
                ("-mbig-endian -Wl,-EB", "big-endian ARM hard-float"),
                ("-mfloat-abi=soft", "ARM soft-float"),
            ],
        ),
        Target::Aarch64 => ("AArch64", &[("-mbig-endian", "big-endian AArch64")]),
        _ => ("x86-64", &[("-mx32", "32-bit x86-64")]),
    };
    let scratch = image();
    let build = |flags: &str| {
        let flags = format!("-nostdlib -ffreestanding {flags}");
        scratch.library(ADDON, SOURCE, &flags.split_whitespace().collect::<Vec<_>>())
    };
    run(bare_board().args(["-l", &build("")]), "call odd.get").ok();
    for (flags, built_for) in others {
        build(flags);
        assert_both_refuse(&scratch, built_for, device);
    }
}

#[test]
fn an_add_on_is_confined_or_refused_with_the_reason() {
    let attempt = |keys: &[&str]| {
        run(
            isolate(&mut board(), "counter", keys),
            "call counter.add 2 40",
        )
    };
    assert_eq!(attempt(&["confine=Off"]).ok(), "42");
    let confined = attempt(&["confine=On"]);
    match target() {
        Target::Native => assert_eq!(confined.ok(), "42"),
        Target::Riscv64 => assert_has!(
            confined.failed(),
            "the filter of system calls has not been tried on this architecture",
            "confine = Off"
        ),
        // qemu does not pass seccomp on.
        _ => assert_has!(confined.failed(), "this kernel has no seccomp filters"),
    }
}
