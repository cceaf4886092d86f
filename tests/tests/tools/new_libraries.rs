//! A new version runs its own private libraries in the host's process, or says that it needs a restart.

use modreg_tests::*;
use std::process::Command;

const WITH_SDK: &[&str] = &["-lsdk", "-Wl,-rpath,$ORIGIN"];

/// Each version lies in a folder of its own.
struct Device {
    scratch: Scratch,
    is_signed: bool,
}

impl Device {
    fn new(is_signed: bool) -> Self {
        let device = Self {
            scratch: Scratch::default(),
            is_signed,
        };
        if is_signed {
            device.scratch.signify("-G -n -p key.pub -s key.sec");
        }
        device
    }

    fn shell_line(&self, line: &str) {
        let mut shell = Command::new("sh");
        run(shell.current_dir(&self.scratch.0).args(["-ec", line]), "").ok();
    }

    fn library(&self, folder: &str, name: &str, code: &str, flags: &[&str]) {
        let own = [
            format!("-Wl,-soname,lib{name}.so"),
            format!("-L{}/{folder}", self.scratch.0.display()),
        ];
        let flags = [&[own[0].as_str(), own[1].as_str()], flags].concat();
        self.scratch
            .vendor_library(&format!("{folder}/lib{name}.so"), code, &flags);
    }

    fn addon(&self, path: &str, flags: &[&str]) {
        let addon = Addon::new(path).code("int sdk(void);").gives("sdk()");
        addon.flags(flags).build(&self.scratch);
    }

    fn switch_to(&self, folder: &str) {
        if self.is_signed {
            self.shell_line(&format!(
                "for file in {folder}/*.so; do signify-openbsd -S -s key.sec -m $file; done"
            ));
        }
        self.scratch.write(
            "board.ini",
            format!("extension_dir = {folder}\n{}", self.key_line()),
        );
    }

    fn key_line(&self) -> &str {
        if self.is_signed {
            "trusted_key = key.pub\n"
        } else {
            ""
        }
    }

    fn start(&self, args: &str) -> Shell {
        let mut board = bare_board();
        Shell::start(
            board.current_dir(&self.scratch.0),
            &format!("-c board.ini {args}"),
        )
    }

    /// Unloads the add-ons, and loads those of another folder.
    fn load_from(&self, shell: &mut Shell, folder: &str, names: &[&str]) {
        self.switch_to(folder);
        for name in names {
            shell.ok(&format!("unload {name}"));
        }
        for name in names {
            shell.ok(&format!("load {folder}/{name}.so"));
        }
    }
}

/// musl runs no library beside another of its name.
fn devices() -> Vec<Device> {
    if target() == Target::Armv7Musl {
        left_out("libraries beside their old versions, which musl cannot run");
        return Vec::new();
    }
    vec![Device::new(false), Device::new(true)]
}

#[test]
fn an_unchanged_add_on_runs_the_library_that_has_replaced_its_own() {
    for device in devices() {
        let sdk = |value: i32| {
            device.library(
                "a",
                "sdk",
                &format!("int sdk(void) {{ return {value}; }}"),
                &[],
            );
            device.switch_to("a");
        };
        sdk(1);
        device.addon("a/cam", WITH_SDK);
        device.switch_to("a");
        let mut shell = device.start("-l cam");
        for value in [2, 3, 1] {
            sdk(value);
            shell.ok("reload cam");
            assert_eq!(shell.ok("cam.get"), value);
        }
    }
}

#[test]
fn coupled_add_ons_share_the_new_library_and_go_back_to_the_old() {
    for device in devices() {
        for (folder, first) in [("a", 100), ("b", 200)] {
            let code = format!("int sdk(void) {{ static int next = {first}; return next++; }}");
            device.library(folder, "sdk", &code, &[]);
            device.addon(&format!("{folder}/cam"), WITH_SDK);
            device.addon(&format!("{folder}/lens"), WITH_SDK);
        }
        device.switch_to("a");
        let mut shell = device.start("-l cam -l lens");
        let answers = |shell: &mut Shell| [shell.ok("cam.get"), shell.ok("lens.get")];
        assert_eq!(answers(&mut shell), [100, 101]);
        device.load_from(&mut shell, "b", &["cam", "lens"]);
        assert_eq!(answers(&mut shell), [200, 201]);
        device.load_from(&mut shell, "a", &["cam", "lens"]);
        assert_eq!(answers(&mut shell), [102, 103]);
    }
}

#[test]
fn an_unchanged_library_runs_the_new_one_that_it_needs_and_starts_after_it() {
    let outer = "int base(void); static int seen; int sdk(void) { return seen; }
        __attribute__((constructor)) static void up(void) { seen = base(); }";
    let layouts: [(&[&str], &[&str]); 2] = [
        (&["-lbase", "-Wl,-rpath,$ORIGIN"], WITH_SDK),
        // Only the add-on has a run path, and names both libraries.
        (
            &["-lbase"],
            &[
                "-Wl,--no-as-needed",
                "-lsdk",
                "-lbase",
                "-Wl,-rpath,$ORIGIN",
            ],
        ),
    ];
    for (of_library, of_addon) in layouts {
        for device in devices() {
            for (folder, value) in [("a", 1), ("b", 2)] {
                let base = format!(
                    "static int value; int base(void) {{ return value; }}
                    __attribute__((constructor)) static void up(void) {{ value = {value}; }}"
                );
                device.library(folder, "base", &base, &[]);
                device.library(folder, "sdk", outer, of_library);
                device.addon(&format!("{folder}/cam"), of_addon);
            }
            device.shell_line("cp a/libsdk.so a/cam.so b");
            device.switch_to("a");
            let mut shell = device.start("-l cam");
            assert_eq!(shell.ok("cam.get"), 1);
            device.load_from(&mut shell, "b", &["cam"]);
            assert_eq!(shell.ok("cam.get"), 2);
        }
    }
}

#[test]
fn an_unchanged_library_is_kept_unless_it_asks_where_it_lies() {
    let counts = "int sdk(void) { static int next = 1; return next++; }";
    let locates = r#"int sdk(void) { Dl_info self; dladdr(sdk, &self); return strstr(self.dli_fname, "/b/libsdk") ? 2 : 1; }"#;
    for code in [counts, locates] {
        for device in devices() {
            device.library("a", "sdk", code, &[]);
            device.addon("a/cam", WITH_SDK);
            device.shell_line("cp -r a b");
            device.switch_to("a");
            let mut shell = device.start("-l cam");
            assert_eq!(shell.ok("cam.get"), 1);
            device.load_from(&mut shell, "b", &["cam"]);
            assert_eq!(shell.ok("cam.get"), 2);
        }
    }
}

#[test]
fn a_library_that_cannot_run_beside_its_old_version_needs_a_restart() {
    let unique = r#"__asm__(".data; .globl once; .type once, %gnu_unique_object; .size once, 4; once: .long 0; .text");"#;
    let old = "int sdk(void) { return 1; }";
    let new = "int sdk(void) { return 2; }";
    let opens = r#"int sdk(void) { return 2 + !!dlopen("libplugin.so", RTLD_NOW); }"#;
    let versioned = |name: &str| format!("-Wl,--version-script={name}");
    let scratch = Scratch::default();
    let [v1, v2] =
        ["V1", "V2"].map(|name| versioned(&scratch.write(name, format!("{name} {{ sdk; }};"))));
    let cases: [([String; 2], [&[&str]; 2], &str, &str); 5] = [
        (
            [old.into(), new.into()],
            [&[], &[]],
            "-d shared_symbols=cam",
            "libsdk.so has changed",
        ),
        (
            [old.into(), opens.into()],
            [&[], &["-Wl,-rpath,$ORIGIN"]],
            "",
            "libsdk.so has changed",
        ),
        (
            [format!("{unique}{old}"), format!("{unique}{new}")],
            [&[], &[]],
            "",
            "C++ static once",
        ),
        (
            [old.into(), "int other;".into()],
            [&[], &[]],
            "",
            "its own libraries lack sdk",
        ),
        (
            [old.into(), new.into()],
            [&[&v1], &[&v2]],
            "",
            "a symbol version",
        ),
    ];
    for (codes, flags, args, cause) in cases {
        if target() == Target::Armv7Musl && args.is_empty() {
            left_out("the causes that only glibc has");
            continue;
        }
        let device = Device::new(false);
        let build = |at: usize| {
            device.library("a", "sdk", &codes[at], flags[at]);
            device.addon("a/cam", &[&["-Wl,--no-as-needed"], WITH_SDK].concat());
        };
        build(0);
        device.switch_to("a");
        let mut shell = device.start(&format!("{args} -l cam"));
        build(1);
        assert_has!(shell.err("reload cam"), cause, "restart the program");
        assert_eq!(shell.ok("cam.get"), 1);
    }
}

#[test]
fn a_version_that_lacks_its_library_does_not_get_the_old_one() {
    let device = Device::new(false);
    device.library("a", "sdk", "int sdk(void) { return 1; }", &[]);
    device.addon("a/cam", WITH_SDK);
    device.shell_line("mkdir b; cp a/cam.so b");
    device.switch_to("a");
    let mut shell = device.start("-l cam");
    shell.ok("unload cam");
    assert_has!(
        shell.err("load b/cam.so"),
        "its library libsdk.so is missing"
    );
}
