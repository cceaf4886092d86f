//! The board as process 1, on an ARM kernel in qemu and nowhere else.

use crate::console::Console;
use crate::*;
use xtask::image::Contents;

fn boot(scratch: &Scratch, words: &str) -> Console {
    let source = std::fs::read_to_string(fixture("guest.c")).unwrap();
    let contents = Contents {
        config: None,
        addons: vec![
            scratch
                .library_for(Target::Armv7, "in/guest.so", &source, &[])
                .into(),
        ],
    };
    Console::boot_with(
        Target::Armv7,
        &contents,
        scratch,
        &["-append", &format!("quiet panic=-1 {words}")],
    )
}

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn without_a_console_the_modules_start_once() {
    let scratch = Scratch::default();
    let mut console = boot(&scratch, "console=null");
    assert_has!(console.until("guest: settled"), "after 1 starts");
}

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn no_word_of_the_kernel_ends_it_and_each_signal_of_busybox_is_obeyed() {
    for (words, signal, last) in [
        ("list", 10, "System halted"),
        ("-- --socket /run/s stray", 12, "Power down"),
        ("-- --odd -V", 15, "Restarting system"),
    ] {
        let scratch = Scratch::default();
        let mut console = boot(
            &scratch,
            &format!("console=ttyAMA0 GUEST_SIGNAL={signal} {words}"),
        );
        console.until("guest: settled");
        console.until("guest: down");
        console.until(last);
    }
}

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn ctrl_c_ends_a_hang_and_the_power_goes_with_nothing_running_or_writable() {
    let scratch = Scratch::default();
    let mut console = boot(
        &scratch,
        "console=ttyAMA0 LD_PRELOAD=/usr/lib/addons/guest.so",
    );
    console.until("guest: up");
    console.ask("guest.hang", "guest: hanging");
    console.0.send("\x03");
    console.until("guest: interrupted");
    console.0.send("\x03");
    console.until("the registry ended with signal 2");
    console.until("guest: up");
    console.ask("guest.linger", "guest: lingering");
    console.ask(
        "poweroff",
        "guest: at reboot, 0 children, /run is read-only",
    );
    console.until("Power down");
}

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn files_and_clocks_after_2038_work() {
    let scratch = Scratch::default();
    let mut console = boot(&scratch, "console=ttyAMA0");
    console.until("guest: up");
    console.ask("guest.travel", "guest: in 2040");
    console.ask("reload guest", "guest: up");
    console.ask("reconfigure\nnew log.syslog socket=/run/log", "@1");
    console.ask(
        "guest.listen\n@1.log 3 test hello\nguest.hear",
        "guest: <30>Feb 29 12:0",
    );
}
