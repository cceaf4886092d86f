use crate::console::Console;
use crate::*;
use xtask::image::{self, Contents};

/// Logs when it starts and stops, so that the console shows when the board is reading it.
fn beacon(scratch: &Scratch, target: Target) -> std::path::PathBuf {
    let orphan = r#"if (count && fork() == 0) { if (fork() == 0) usleep(1000); _exit(0); }"#;
    let items = r#"X(FUNCTION, boom, fault, "()", "") X(FUNCTION, orphan, up, "(n:l)", "") X(FUNCTION, zombies, zombies, "() -> l", "")  X(FUNCTION, nested, nested, "()", "")"#;
    let zombies = r#"#include <string.h>
        MODREG_HANDLER(zombies) {
            int64_t found = 1000;
            for (int id = 2; id < 500; id++) {
                char text[200] = "";
                snprintf(text, sizeof text, "/proc/%d/stat", id);
                FILE *file = fopen(text, "r");
                if (file && fgets(text, sizeof text, file) && strstr(text, ") Z 1 ")) found++;
                if (file) fclose(file);
            }
            return modreg_return(context, result, modreg_long(found));
        }
        MODREG_HANDLER(nested) {
            int ends[2];
            if (pipe(ends) || write(ends[1], "poweroff\nreboot\n", 16) != 16) return 1;
            close(ends[1]);
            if (fork() == 0 && dup2(ends[0], 0) == 0) _exit(execl("/init", "board", "shell", NULL));
            return close(ends[0]);
        }
        #define LIST"#;
    scratch
        .library_for(
            target,
            "in/zz.so",
            &Scratch::source("zz", "1", items, orphan).replace("#define LIST", zombies),
            &[],
        )
        .into()
}

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn an_image_boots_serves_reloads_survives_a_crash_and_powers_off() {
    for target in [Target::Armv7, Target::Armv7Musl] {
        let (scratch, dist) = (
            Scratch::default(),
            xtask::build::board_and_addons(target).unwrap(),
        );
        let addons = vec![
            dist.join("addons/counter.so"),
            dist.join("addons/greet.so"),
            beacon(&scratch, target),
        ];
        let config = scratch.write(
            "in/board.ini",
            "extension_dir = /usr/lib/addons\nextension = zz\n",
        );
        let mut console = Console::boot(
            target,
            &Contents {
                config: Some(config.into()),
                addons,
            },
            &scratch,
        );
        console.until("zz: up");
        let total: u64 = console
            .ask("sys.memory", "total: ")
            .split("total: ")
            .nth(1)
            .unwrap()
            .split(',')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!((64 << 20..128 << 20).contains(&total));
        console.ask("load greet\nload counter\ngreet.hello ARM", "Hello, ARM!");
        console.ask("set counter.step 700\ncounter.bump\ncounter.bump", "1400");
        console.ask(
            "reload counter\nset counter.step 333\ncounter.bump\ncounter.bump",
            "666",
        );
        console.ask("zz.orphan 1", "zz: up");
        std::thread::sleep(std::time::Duration::from_secs(1));
        wait_for("init to reap the orphan", || {
            console.ask("zz.zombies", "100").contains("1000")
        });
        console.ask(
            "zz.nested",
            "poweroff: refused, since this board is not process 1",
        );
        console.until("reboot: refused");
        console.ask("exit", "starting it again");
        console.until("zz: up");
        console.ask("zz.boom", "zz crashed with SIGSEGV in zz.boom");
        console.until("zz: up");
        console.ask(
            if target == Target::Armv7 {
                "poweroff"
            } else {
                "reboot"
            },
            "zz: down",
        );
        console.until(if target == Target::Armv7 {
            "Power down"
        } else {
            "Restarting system"
        });
        assert_eq!(console.0.finish().code, 0);
    }
}

#[test]
#[ignore = "--all: boots an ARM kernel"]
fn an_add_on_that_crashes_at_start_leaves_the_others_serving() {
    let scratch = Scratch::default();
    let bad = scratch.library_for(
        Target::Armv7,
        "in/bad.so",
        &Scratch::source("bad", "1", "", "abort()"),
        &[],
    );
    let addons = vec![
        bad.into(),
        arm_dist().join("addons/counter.so"),
        beacon(&scratch, Target::Armv7),
    ];
    let mut console = Console::boot(
        Target::Armv7,
        &Contents {
            config: None,
            addons,
        },
        &scratch,
    );
    console.until("bad crashed with SIGABRT in startup");
    console.until("quarantined");
    assert_has!(console.ask("list", "addons/bad.so  "), "quarantined");
    console.ask("counter.add 4000 242", "4242");
    console.ask("poweroff", "Power down");
}

#[test]
#[ignore = "--all: needs other targets"]
fn an_image_is_reproducible_minimal_and_checked() {
    let (first, second) = (Scratch::default(), Scratch::default());
    let build = |target, scratch: &Scratch| {
        std::fs::read(image::build(target, &Contents::default(), &scratch.0).unwrap()).unwrap()
    };
    assert!(build(Target::Armv7, &first) == build(Target::Armv7, &second));
    assert_eq!(first.0.join("root/lib").read_dir().unwrap().count(), 2);
    build(Target::Armv7Static, &second);
    assert!(!second.0.join("root/lib").exists());
    let broken = Contents {
        config: None,
        addons: vec![arm_dist().join("addons/tally.so")],
    };
    assert!(
        image::build(Target::Armv7, &broken, &first.0).is_err()
            && !first.0.join("initramfs.cpio").exists()
    );
}
