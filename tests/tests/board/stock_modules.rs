use modreg_tests::*;
use std::os::unix::net::UnixDatagram;

/// Runs `test` with the module built in, and as an add-on of a board that has no built-ins.
fn both_forms(name: &str, args: &str, test: impl Fn(Shell)) {
    test(Shell::start(&mut bare_board(), args));
    test(Shell::start(
        &mut forms()[2].board(),
        &format!("-l {} {args}", addon(name).display()),
    ));
}

#[test]
fn sys_and_crc_give_the_real_values() {
    both_forms("sys", "", |mut shell| {
        let read = |path| std::fs::read_to_string(path).unwrap();
        let uptime = || {
            read("/proc/uptime")
                .split(' ')
                .next()
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        let (before, told) = (uptime(), shell.ok("sys.uptime").as_f64().unwrap());
        assert!((before..=uptime()).contains(&told));
        assert_eq!(
            shell.ok("sys.hostname"),
            read("/proc/sys/kernel/hostname").trim()
        );
        assert_eq!(shell.ok("sys.load").as_array().unwrap().len(), 3);
        assert_has!(
            read("/proc/meminfo").lines().next().unwrap(),
            shell.ok("sys.memory")["total"].as_u64().unwrap() / 1024
        );
        let machine = match target() {
            Target::Native => std::env::consts::ARCH,
            Target::Aarch64 => "aarch64",
            Target::Armv5 => "armv5tel",
            Target::Mips | Target::Mipsel => "mips",
            Target::Riscv64 => "riscv64",
            _ => "armv7l",
        };
        assert_eq!(shell.ok("sys.machine"), machine);
    });
    both_forms("crc", "", |mut shell| {
        assert_eq!(
            (
                shell.ok("crc.crc32 123456789"),
                shell.ok("crc.crc16_modbus 123456789")
            ),
            (json!(0xcbf4_3926u32), json!(0x4b37))
        )
    });
}

#[test]
fn led_and_thermal_work_on_a_folder() {
    let scratch = Scratch::default();
    for (path, text) in [
        ("b/brightness", "0\n"),
        ("b/max_brightness", "255\n"),
        ("b/trigger", "none\n"),
        ("a:red/brightness", "1\n"),
    ] {
        scratch.write(&format!("leds/{path}"), text);
    }
    both_forms(
        "led",
        &format!("-d led.root={}", scratch.path("leds")),
        |mut shell| {
            shell.ok("led.set b 200");
            shell.ok("led.trigger b heartbeat");
            assert_eq!(
                (
                    shell.ok("led.list"),
                    shell.ok("led.get b"),
                    scratch.read("leds/b/trigger")
                ),
                (json!(["a:red", "b"]), json!(200), "heartbeat\n".into())
            );
            assert_has!(shell.err("led.set b 256"), "from 0 to 255");
            assert_has!(shell.err("led.get ../leds/b"), "not a path");
            assert_has!(shell.err("led.get c"), "c/brightness: No such file");
        },
    );
    for (path, text) in [
        ("0/temp", "-1500\n"),
        ("0/type", "cpu\n"),
        ("10/temp", "100000\n"),
        ("10/type", "gpu\n"),
    ] {
        scratch.write(&format!("thermal/thermal_zone{path}"), text);
    }
    both_forms(
        "thermal",
        &format!("-d thermal.root={}", scratch.path("thermal")),
        |mut shell| {
            assert_eq!(
                (shell.ok("thermal.zones"), shell.ok("thermal.read")),
                (json!({"0": "cpu", "10": "gpu"}), json!(-1.5))
            );
            shell.ok("set thermal.unit Fahrenheit");
            assert_eq!(shell.ok("thermal.read 10"), 212.0);
            assert_has!(shell.err("thermal.read -1"), "out of range");
        },
    );
}

#[test]
fn encoders_are_found_by_kind_and_loaded_on_first_use() {
    let mut shell = Shell::start(
        &mut forms()[2].board(),
        &format!("-d extension_dir={}", dist().join("addons").display()),
    );
    assert_eq!(shell.ok("classes encoder"), json!([]));
    shell.ok("new codec.hex");
    shell.ok("new codec.base64");
    assert_eq!(
        shell.ok("classes encoder"),
        json!(["codec.hex", "codec.base64"])
    );
    for (data, hex, base64) in [
        ("", "", ""),
        ("f", "66", "Zg=="),
        ("fo", "666f", "Zm8="),
        ("foobar", "666f6f626172", "Zm9vYmFy"),
    ] {
        for (object, text) in [("@1", hex), ("@2", base64)] {
            assert_eq!(
                (
                    shell.ok(&format!("{object}.encode '{data}'")),
                    shell.ok(&format!("{object}.decode '{text}'"))
                ),
                (json!(text), json!(data))
            );
        }
    }
    [
        "@1.decode 6",
        "@1.decode zz",
        "@2.decode Zg",
        "@2.decode Zg==Zg==",
    ]
    .iter()
    .for_each(|line| assert_has!(shell.err(line), "expected"));
    assert_has!(
        shell.err("probe.weigh @1"),
        "must be an object cell, not a codec.hex"
    );
    assert_has!(shell.err("unload codec"), "codec.hex (held by the host)");
}

#[test]
fn the_log_goes_through_the_configured_logger_as_one_line_each() {
    let scratch = Scratch::default();
    let talker = scratch.module(
        "talker.so",
        "1",
        r#"X(FUNCTION, say, up, "()", "")"#,
        r#"modreg_log(context, 2, "a\nb %s"); modreg_log(context, 4, "detail")"#,
    );
    let socket = UnixDatagram::bind(scratch.path("syslog")).unwrap();
    let talk = |config: &str| {
        run(
            &mut bare_board(),
            &format!(
                "-c {} -l {talker} call talker.say",
                scratch.write("a.ini", config)
            ),
        )
    };
    talk("logger = out\n[log.file:out]\npath = board.log\nlevel = warning\n").ok();
    assert_eq!(scratch.read("board.log"), "warning: talker: a\\nb %s\n");
    assert_has!(
        talk("logger = log.stderr\nlogger.level = debug\n").err,
        "\ndebug: talker: detail\n"
    );
    talk("logger = log.syslog\n[logger]\nsocket = syslog\nident = dev\nfacility = 16\n").ok();
    let mut packet = [0; 100];
    let length = socket.recv(&mut packet).unwrap();
    let (head, rest) = std::str::from_utf8(&packet[..length])
        .unwrap()
        .split_at("<132>Jan  1 00:00:00".len());
    assert_eq!(
        (&head[..5], &head[14..15], rest),
        ("<132>", ":", " dev: talker: a\\nb %s\n")
    );
    assert_has!(talk("logger = codec.hex\n").err, "of the kind logger");
}
