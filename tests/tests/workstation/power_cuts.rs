//! The commands that change what a device keeps, killed before each change of the disk, and on a disk that fills up.

use crate::*;
use std::collections::BTreeMap;

/// `filter` keeps its data's version in a file, and `data` gives what that holds.
const DATA: &str = r#"
    static long stored(modreg_context *context) {
        char path[1024], digit = '0';
        int fd = modreg_data_path(context, "format", path, sizeof path) ? -1 : open(path, O_RDONLY);
        if (fd >= 0) read(fd, &digit, 1), close(fd);
        return digit - '0';
    }
    static int convert(modreg_context *context, int version) {
        char path[1024], digit = '0' + version;
        if (modreg_found_data_version(context) == version) return 0;
        int status = modreg_data_path(context, "format", path, sizeof path);
        int fd = status ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        int is_written = fd >= 0 && write(fd, &digit, 1) == 1 && !fsync(fd);
        if (fd >= 0) close(fd);
        return is_written ? 0 : status ?: modreg_fail(context, 1, "No space left");
    }
    MODREG_HANDLER(data) { return modreg_return(context, result, modreg_long(stored(context))); }"#;

/// A device with a signed gateway in its image and a saved setting, on which `lines` have been run.
/// It has the signed bundles `2.tar` and `3.tar` at hand, and the loose `new/extra.so`.
fn device(lines: &[&str]) -> Scratch {
    let scratch = Scratch::default();
    scratch.signify("-G -n -p key.pub -s key.sec");
    for version in 1..=3 {
        let release = Release {
            code: DATA,
            start: &format!("return convert(context, {version})"),
            items: &format!(r#"X(DATA_VERSION, {version}) X(FUNCTION, data, data, "() -> l", "")"#),
            ini: "probe = filter.read 7",
            key: Some("key.sec"),
            ..Release::new(version)
        };
        match version {
            1 => release.build(&scratch, "factory"),
            _ => release.pack(&scratch, &version.to_string()),
        }
    }
    Addon::new("new/extra").build(&scratch);
    for file in [
        "factory/meter",
        "factory/filter",
        "factory/uplink",
        "new/extra",
    ] {
        scratch.signify(&format!("-S -s key.sec -m {file}.so"));
    }
    let folders = "extension_dir = factory\ninstall_dir = data/installed\nstate_dir = data";
    let rest = "trusted_key = key.pub\ntrial_time = 3600\nextension = uplink";
    scratch.write("a.ini", format!("{folders}\n{rest}\n"));
    scratch.write(
        "line",
        ["save thermal.unit fahrenheit\n", &lines.join("\n")].concat(),
    );
    let script = r#"cc -pthread "$MODREG_SOURCE/tests/fixtures/cutter.c" -o cutter
        board -c a.ini shell < line; mv data before"#;
    run(&mut user_shell(&scratch.0, script), "").ok();
    scratch
}

/// Runs the command on a fresh copy of the device's data. Gives `None` if it ends before call `nth`.
fn interrupt(scratch: &Scratch, mode: &str, nth: usize) -> Option<Output> {
    let script = format!(
        "rm -rf data; cp -a before data; ./cutter {mode} {nth} log board -c a.ini --json shell < line"
    );
    let output = run(&mut user_shell(&scratch.0, &script), "");
    scratch.read("log").ends_with("reached\n").then_some(output)
}

/// What runs at the next start, which checks every signature. Nothing may be wrong or left over.
fn next_start(scratch: &Scratch) -> String {
    let mut shell = Shell::start(bare_board().current_dir(&scratch.0), "-c a.ini");
    let version = shell.gateway();
    assert_eq!(shell.ok("filter.data"), version);
    let rows = shell.ok("releases")["releases"].as_array().unwrap().clone();
    let current = rows.iter().filter(|row| row["current"] == true);
    let mut state = vec![version.to_string()];
    for row in current {
        state.extend(["name", "state"].map(|key| row[key].as_str().unwrap().to_owned()));
        assert!(row["name"] == "extra" || row["version"].as_str() == Some(&version.to_string()));
    }
    assert_eq!(
        shell.ask("extra.get")["ok"],
        state.contains(&"extra".into())
    );
    state.push(shell.ok("get thermal.unit").as_str().unwrap().into());
    let folders = ["gateway", "extra"].map(|name| scratch.names(&format!("data/installed/{name}")));
    let live = rows.iter().filter(|row| row["state"] != "reverted");
    assert_eq!(folders.join(" ").split_whitespace().count(), live.count());
    assert!(!scratch.names("data/installed").contains("incoming"));
    let output = shell.finish();
    assert!(!output.err.contains("error"), "{}", output.err);
    state.join(" ")
}

/// What a kill cannot show: all that a change of the journal relies on has reached the disk before it,
/// and so has the journal before anything is erased.
fn check_order(log: &str) {
    let mut unsynced = Vec::new();
    let mut has_moved = false;
    for (call, path) in log.lines().filter_map(|line| line.split_once(' ')) {
        let is_journal = |path: &str| path.ends_with("/.journal");
        match call {
            "pwrite64" if is_journal(path) => {
                assert!(unsynced.is_empty() && !has_moved, "{unsynced:?}\n{log}");
                unsynced.push(path);
            }
            "write" if path.contains("/installed/") => unsynced.push(path),
            "fsync" => {
                unsynced.retain(|&other| other != path);
                has_moved &= Path::new(path).is_file();
            }
            "unlinkat" => assert!(!unsynced.iter().any(|path| is_journal(path)), "{log}"),
            _ => has_moved |= call.starts_with("rename"),
        }
    }
    assert!(unsynced.is_empty() && !has_moved, "{unsynced:?}\n{log}");
}

/// Interrupts `line` at each call in turn, in each of the `cutter`'s modes.
fn sweep(history: &[&str], line: &str, [old, new]: [&str; 2], modes: &[&str]) {
    let scratch = device(history);
    scratch.write("line", format!("{line}\n"));
    for mode in modes {
        let mut seen = BTreeMap::<_, usize>::new();
        for nth in 1.. {
            println!("{line}: {mode} {nth}");
            let Some(output) = interrupt(&scratch, mode, nth) else {
                break;
            };
            let state = next_start(&scratch);
            // Whoever was told an outcome must find it.
            let expected = match output.out.lines().next() {
                Some(reply) if reply.contains(r#""ok":true"#) => vec![new],
                Some(reply) if IN_DOUBT.iter().any(|words| reply.contains(words)) => vec![old, new],
                Some(reply) => {
                    assert_has!(reply, "No space left");
                    vec![old]
                }
                None => vec![old, new],
            };
            assert!(expected.contains(&state.as_str()), "{state}: {output:?}");
            *seen.entry(state).or_default() += 1;
        }
        check_order(&scratch.read("log"));
        assert_eq!(next_start(&scratch), new);
        assert_eq!(seen.len(), 2, "{seen:?}");
        println!("{line}: {mode}: {seen:?}");
    }
}

/// What an error says when a full disk has also kept the command from taking its change back.
const IN_DOUBT: [&str; 2] = ["as soon as it can be", "may count all the same"];
const EVERY_WAY: &[&str] = &["cut", "nospace", "full"];
const COMMITTED: &[&str] = &["install 2.tar", "commit gateway"];
const ON_TRIAL: &[&str] = &["install 2.tar", "commit gateway", "install 3.tar"];
const IMAGE: &str = "1 fahrenheit";
const TWO: &str = "2 gateway committed fahrenheit";
const THREE: &str = "3 gateway trial fahrenheit";

#[test]
fn a_rollback_that_is_cut_at_any_write_leaves_one_whole_release_on_its_own_data() {
    sweep(ON_TRIAL, "rollback gateway", [THREE, TWO], &["cut"]);
}

#[test]
fn a_save_leaves_whole_settings() {
    let states = [IMAGE, "1 celsius"];
    sweep(
        &[],
        "save thermal.unit celsius",
        states,
        &["cut", "nospace"],
    );
}

#[test]
#[ignore = "--all: a start for each change of the disk"]
fn an_install_leaves_one_whole_release_on_its_own_data() {
    sweep(COMMITTED, "install 3.tar", [TWO, THREE], EVERY_WAY);
}

#[test]
#[ignore = "--all: a start for each change of the disk"]
fn so_does_the_first_install_which_makes_the_journal() {
    let states = [IMAGE, "1 extra trial fahrenheit"];
    sweep(&[], "install new/extra.so", states, EVERY_WAY);
}

#[test]
#[ignore = "--all: a start for each change of the disk"]
fn so_does_a_commit() {
    let states = [THREE, "3 gateway committed fahrenheit"];
    sweep(ON_TRIAL, "commit gateway", states, EVERY_WAY);
}

#[test]
#[ignore = "--all: a start for each change of the disk"]
fn so_does_a_rollback() {
    let modes = ["nospace", "full"];
    sweep(ON_TRIAL, "rollback gateway", [THREE, TWO], &modes);
}

#[test]
#[ignore = "--all: a start for each change of the disk"]
fn so_does_an_uninstall() {
    sweep(COMMITTED, "uninstall gateway", [TWO, IMAGE], EVERY_WAY);
}
