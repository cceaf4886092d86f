//! Debian's Mender and SWUpdate deliver releases through the scripts of `packaging/`. Each runs in
//! namespaces of its own, with no network, and reaches only this test's board.

use crate::*;
use std::fs;

struct Device {
    scratch: Scratch,
}

const SICK: &str = r#"MODREG_HANDLER(sick) { return modreg_fail(context, -1, "no sensor"); }"#;

impl Device {
    /// With a board that has committed version 1 of the release `app`.
    fn new() -> (Self, Server) {
        let scratch = Scratch::default();
        scratch.signify("-G -n -p owner.pub -s owner.sec");
        scratch.write(
            "board.ini",
            "trusted_key = owner.pub\nstate_dir = state\ninstall_dir = installed\ntrial_time = 3\n",
        );
        let device = Self { scratch };
        let board = device.serve();
        let first = device.bundle("1", Addon::new("in/app"));
        device.ask(&format!("install {first}")).ok();
        device.ask("commit app").ok();
        (device, board)
    }

    fn restart(&self, board: Server) -> Server {
        board.stop();
        self.serve()
    }

    fn serve(&self) -> Server {
        let mut board = bare_board();
        board.current_dir(&self.scratch.0).args(["-c", "board.ini"]);
        Server::start(&mut board, "s".into())
    }

    fn ask(&self, command: &str) -> Output {
        let socket = self.scratch.path("s");
        run(bare_board().args(["--socket", &socket]), command)
    }

    /// The version that answers.
    fn runs(&self) -> String {
        self.ask("call app.get").ok().into()
    }

    /// `VERSION STATE` of the newest release.
    fn newest(&self) -> String {
        let row = &self.ask("--json releases").json()["result"]["releases"][0];
        format!("{} {}", row["version"], row["state"]).replace('"', "")
    }

    fn bundle(&self, version: &str, addon: Addon<'_>) -> String {
        let scratch = &self.scratch;
        Addon { version, ..addon }.gives(version).build(scratch);
        scratch.write("in/release.ini", format!("name = app\nversion = {version}"));
        scratch.write("in/table.csv", "calibration");
        // With an image that fits its socket's buffer, `swupdate -i` may give up before its installer has begun.
        scratch.write("in/filler", vec![0; 1 << 20]);
        let out = scratch.path("app.tar");
        bundle::pack(scratch.0.join("in"), Some(&scratch.path("owner.sec")), &out);
        out
    }

    fn damaged(&self, version: &str) {
        let mut bytes = fs::read(self.bundle(version, Addon::new("in/app"))).unwrap();
        let at = bytes.windows(11).position(|it| it == b"calibration");
        bytes[at.unwrap()] ^= 1;
        self.scratch.write("app.tar", bytes);
    }

    fn sick(&self, version: &str) {
        let addon = Addon::new("in/app").code(SICK);
        self.bundle(version, addon.items("X(HOOK, health, sick)"));
    }

    /// A C++ static keeps a new version from running beside the old one.
    fn with_unique_symbol(&self, version: &str) {
        let unique = r#"__asm__(".data\n.globl once\n.type once, %gnu_unique_object\nonce: .long 0\n.text");
            extern int once; int *volatile use = &once;"#;
        self.bundle(version, Addon::new("in/app").code(unique));
    }

    /// Runs a script in which `debian PROGRAM` runs one of the updaters. Gives its status and all its output.
    fn sandboxed(&self, script: &str) -> (i32, String) {
        let scratch = &self.scratch;
        let module = scratch.path("share/mender/modules/v3/modreg");
        xtask::run(
            Command::new("cp")
                .arg(root().join("packaging/mender/modreg"))
                .arg(module),
        )
        .unwrap();
        scratch.write("etc/mender/artifact_info", "artifact_name=one\n");
        // The scripts must not take another socket from this machine's own file.
        scratch.write("etc/default/modreg", "");
        let (updaters, loader) = xtask::setup::updaters().unwrap();
        let prelude = r#"mount -t tmpfs none /run
            mount -t overlay -o "lowerdir=$PWD/share:/usr/share" none /usr/share
            mount -t overlay -o "lowerdir=$PWD/etc:/etc" none /etc
            debian() { name="$1"; shift; "$LOADER" --library-path "$LIBRARIES" "$UPDATERS/usr/bin/$name" "$@"; }"#;
        let folder = loader.parent().unwrap();
        let in_usr = updaters
            .join("usr")
            .join(folder.strip_prefix(&updaters).unwrap());
        let mut unshare = Command::new("unshare");
        unshare
            .args(["-r", "-m", "-n", "sh", "-ec"])
            .arg(format!("exec 2>&1\n{prelude}\n{script}"))
            .current_dir(&scratch.0)
            .env(
                "LIBRARIES",
                std::env::join_paths([folder, &in_usr]).unwrap(),
            )
            .envs([("LOADER", &loader), ("UPDATERS", &updaters)])
            .env("BOARD", bare_board().get_program())
            .env("SOCKET", scratch.path("s"));
        let output = run(&mut unshare, "");
        (output.code, output.out)
    }

    fn mender(&self, command: &str) -> (i32, String) {
        self.scratch.write("mender/device_type", "device_type=gw\n");
        self.scratch.write("mender/conf", "{}");
        self.sandboxed(&format!(
            "debian mender --no-syslog -d \"$PWD/mender\" -c mender/conf -b mender/conf {command}"
        ))
    }

    /// Wraps `app.tar` as the guide does, and has Mender install it.
    fn mender_install(&self, name: &str) -> (i32, String) {
        let write = "debian mender-artifact write module-image -T modreg -t gw";
        passed(self.sandboxed(&format!("{write} -n {name} -f app.tar -o app.mender")));
        self.mender("install app.mender")
    }

    fn mender_believes(&self) -> String {
        let shown = passed(self.mender("show-artifact"));
        shown.lines().last().unwrap().into()
    }

    /// Wraps `app.tar` with the guide's `sw-description`, and has SWUpdate install it.
    fn swupdate(&self, environment: &str) -> (i32, String) {
        let guide = fs::read_to_string(root().join("docs/updaters.md")).unwrap();
        let blocks = blocks(&guide);
        let description = blocks.iter().find(|block| block.2.starts_with("software"));
        self.scratch
            .write("sw-description.in", description.unwrap().2);
        self.scratch
            .copy(root().join("packaging/swupdate/modreg.sh"), "modreg.sh");
        let wrap = blocks.iter().find(|block| block.2.contains("cpio -o"));
        let wrap = wrap.unwrap().2.replace("gateway", "app");
        self.sandboxed(&format!(
            "sed -i s/gateway/app/ sw-description.in
            [ -e key.pem ] || openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem \
                -subj /CN=test -addext extendedKeyUsage=emailProtection -addext keyUsage=digitalSignature
            {wrap}
            mkdir -p tmp && export TMPDIR=\"$PWD/tmp\" {environment}
            debian swupdate -H gw:1 -k cert.pem -M -m -i app.swu"
        ))
    }
}

#[track_caller]
fn passed((code, printed): (i32, String)) -> String {
    assert_eq!(code, 0, "{printed}");
    printed
}

#[track_caller]
fn failed((code, printed): (i32, String)) -> String {
    assert_ne!(code, 0, "{printed}");
    printed
}

#[test]
#[ignore = "--all: needs Debian's Mender"]
fn mender_reports_the_truth_and_leaves_the_right_version() {
    let (device, _board) = Device::new();
    device.bundle("2", Addon::new("in/app"));
    passed(device.mender_install("two"));
    assert_eq!(device.newest(), "2 trial");
    passed(device.mender("commit"));
    assert_eq!(
        [device.runs(), device.newest(), device.mender_believes()],
        ["2", "2 committed", "two"]
    );

    // A server may send again what the device has.
    passed(device.mender_install("again"));
    passed(device.mender("rollback"));
    assert_eq!([device.runs(), device.mender_believes()], ["2", "two"]);

    device.damaged("3");
    assert_has!(
        failed(device.mender_install("three")),
        "table.csv: it is altered"
    );
    assert_eq!([device.runs(), device.mender_believes()], ["2", "two"]);

    device.sick("4");
    assert_has!(failed(device.mender_install("four")), "no sensor");
    assert_eq!(
        [device.runs(), device.newest(), device.mender_believes()],
        ["2", "4 reverted", "two"]
    );

    device.bundle("5", Addon::new("in/app"));
    passed(device.mender_install("five"));
    assert_eq!(device.runs(), "5");
    passed(device.mender("rollback"));
    assert_eq!([device.runs(), device.mender_believes()], ["2", "two"]);
}

#[test]
#[ignore = "--all: needs Debian's Mender"]
fn mender_follows_a_release_through_a_restart() {
    let (device, board) = Device::new();
    device.bundle("2", Addon::new("in/app"));
    passed(device.mender_install("two"));
    let board = device.restart(board);
    failed(device.mender("commit"));
    assert_eq!([device.runs(), device.newest()], ["1", "2 reverted"]);

    device.with_unique_symbol("3");
    assert_has!(passed(device.mender_install("three")), "requested a reboot");
    assert_eq!([device.runs(), device.newest()], ["1", "3 staged"]);
    let _board = device.restart(board);
    passed(device.mender("commit"));
    assert_eq!(
        [device.runs(), device.newest(), device.mender_believes()],
        ["3", "3 committed", "three"]
    );
}

#[test]
#[ignore = "--all: needs Debian's SWUpdate"]
fn swupdate_reports_the_truth_and_leaves_the_right_version() {
    let (device, board) = Device::new();
    device.bundle("2", Addon::new("in/app"));
    passed(device.swupdate(""));
    assert_eq!([device.runs(), device.newest()], ["2", "2 committed"]);
    // A server may send again what the device has.
    passed(device.swupdate(""));

    device.damaged("3");
    assert_has!(failed(device.swupdate("")), "table.csv: it is altered");
    assert_eq!(device.runs(), "2");

    device.sick("4");
    assert_has!(failed(device.swupdate("")), "no sensor");
    assert_eq!([device.runs(), device.newest()], ["2", "4 reverted"]);

    device.with_unique_symbol("5");
    assert_has!(failed(device.swupdate("")), "set RESTART");
    let board = device.restart(board);
    assert_eq!(device.runs(), "2");

    // The restart is this test's to make, once the script has asked for it.
    let asking = "RESTART='touch asked; until [ -e restarted ]; do sleep 0.1; done'";
    let (outcome, _board) = std::thread::scope(|scope| {
        let updating = scope.spawn(|| device.swupdate(asking));
        device.scratch.await_file("asked");
        let board = device.restart(board);
        device.scratch.write("restarted", "");
        (updating.join().unwrap(), board)
    });
    passed(outcome);
    assert_eq!([device.runs(), device.newest()], ["5", "5 committed"]);
}

#[test]
fn a_loose_addon_is_not_copied_by_the_thread_that_serves() {
    let scratch = Scratch::default();
    Addon::new("new/fan").build(&scratch);
    let script = r#"echo install new/fan.so |
        strace -f -y -o trace -e trace=execve,write "$@" -d install_dir=installed shell"#;
    run(&mut scratch.board_in(script), "").ok();
    let trace = scratch.read("trace");
    let thread_of = |text: &str| {
        let line = trace.lines().find(|line| line.contains(text)).unwrap();
        line.split(' ').next().unwrap()
    };
    assert_ne!(thread_of("execve("), thread_of("/release/fan.so>"));
    assert_eq!(scratch.names("installed/fan/1"), "fan.so");
}
