//! The shipped unit under a real systemd, on an ARM kernel in qemu.

use crate::console::Console;
use crate::*;
use xtask::systemd::Device;

const BOARD: &str = "board --socket /run/modreg.sock";

/// Counts the starts of an add-on in its data folder.
const VENDOR: &str = r#"static long starts(modreg_context *context, int more) {
        char path[256];
        struct stat status;
        if (modreg_data_path(context, "starts", path, sizeof path)) return -1;
        int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
        write(file, "x", more);
        return fsync(file) || fstat(file, &status) || close(file) ? -1 : status.st_size;
    }"#;

fn device(scratch: &Scratch) -> Device {
    for (folder, version) in [("usr/lib/addons", "1"), ("opt/2", "2"), ("opt/3", "3")] {
        let addon = |path| Addon {
            version,
            ..Addon::new(path).on(Target::Armv7)
        };
        let paths = ["vendor", "fan"].map(|name| format!("root/{folder}/{name}"));
        let items =
            r#"X(FUNCTION, user, user, "() -> l", "") X(FUNCTION, starts, count, "() -> l", "")"#;
        let code = format!(
            "{VENDOR}
            MODREG_HANDLER(user) {{ return modreg_return(context, result, modreg_long(getuid())); }}
            MODREG_HANDLER(count) {{ return modreg_return(context, result, modreg_long(starts(context, 0))); }}"
        );
        let vendor = addon(&paths[0]).code(&code).start("starts(context, 1)");
        vendor.items(items).gives(version).build(scratch);
        addon(&paths[1]).gives(version).build(scratch);
    }
    let stuck = Addon::new("root/usr/lib/addons/stuck").on(Target::Armv7);
    stuck.gives("pause()").build(scratch);
    scratch.write(
        "root/etc/board.d/test.ini",
        "trial_time = 3600\nextension = vendor\nextension = fan\nextension = stuck\n[isolate:vendor]\nuser = nobody\n",
    );
    Device::build(&scratch.0).unwrap()
}

fn boot(device: &Device) -> Console {
    let mut console = Console(Child::spawn(&mut device.qemu()));
    console.until("console is up");
    console
}

/// What a line of the guest's shell prints, on one line.
fn output(console: &mut Console, line: &str) -> String {
    let answer = console.ask(&format!("echo said: $( ({line}) 2>&1)"), "said:");
    answer.split_once("said:").unwrap().1.trim().into()
}

/// Runs a command of the board, and shows the service's log if it prints anything else.
#[track_caller]
fn expect(console: &mut Console, words: &str, expected: &str) {
    let printed = output(console, &format!("{BOARD} {words}"));
    assert_eq!(
        printed,
        expected,
        "{words}: {}",
        output(console, "journalctl -u modreg")
    );
}

#[test]
#[ignore = "--all: boots systemd twice under qemu"]
fn the_unit_isolates_installs_names_a_hang_and_keeps_a_trial_over_a_reboot() {
    let scratch = Scratch::default();
    let device = device(&scratch);
    let board = |console: &mut Console, words: &str| output(console, &format!("{BOARD} {words}"));
    let mut console = boot(&device);
    assert_eq!(output(&mut console, "systemctl is-active modreg"), "active");
    expect(&mut console, "call vendor.user", "65534");
    expect(&mut console, "call vendor.starts", "1");

    board(&mut console, "call stuck.get");
    expect(&mut console, "call fan.get", "1");
    assert_has!(
        output(&mut console, "journalctl -u modreg | grep stuck"),
        "stuck.get",
        "call_timeout"
    );
    assert_eq!(
        output(&mut console, "systemctl show -P NRestarts modreg"),
        "1"
    );

    // The service has a /tmp of its own.
    output(&mut console, "cp /opt/2/*.so /tmp");
    for words in [
        "install /tmp/vendor.so",
        "commit vendor",
        "install /opt/3/vendor.so --hold",
        "install /tmp/fan.so",
    ] {
        expect(&mut console, words, "");
    }
    expect(&mut console, "call vendor.get", "3");
    expect(&mut console, "call vendor.starts", "4");
    console.0.send("systemctl reboot\n");
    console.until("reboot: Restarting system");
    console.0.finish().ok();

    // A reboot takes back the trial that was held, and no other.
    let mut console = boot(&device);
    expect(&mut console, "call vendor.get", "2");
    expect(&mut console, "call vendor.starts", "5");
    expect(&mut console, "call fan.get", "2");
    assert_has!(
        board(&mut console, "releases"),
        "name: vendor version: 3 state: reverted",
        "name: fan version: 2 state: trial"
    );
}
