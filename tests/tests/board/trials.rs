//! Bundles on a board: the switch of a whole set, its trial, and each way back.

use modreg_tests::*;
use std::process::Command;

const PROBE: &str = "probe = filter.read 7";

/// A device whose image has version 1 of the gateway, and which has `2.tar` at hand.
fn device(ini: &str) -> Scratch {
    let scratch = Scratch::default();
    Release::new(1).build(&scratch, "factory");
    let release = Release::new(2);
    Release { ini, ..release }.pack(&scratch, "2");
    configure(&scratch, "");
    scratch
}

fn configure(scratch: &Scratch, more: &str) {
    let top = "extension_dir = factory\ninstall_dir = state/installed\nstate_dir = state";
    let text = format!("{top}\nextension = uplink\ntrial_time = 3600\n{more}\n");
    scratch.write("a.ini", text);
}

fn board(scratch: &Scratch) -> Command {
    let mut board = bare_board();
    board.current_dir(&scratch.0).args(["-c", "a.ini"]);
    board
}

fn start(scratch: &Scratch) -> Shell {
    Shell::start(&mut board(scratch), "")
}

fn cut_power(shell: Shell) {
    shell.child().signal("KILL");
    assert_eq!(shell.finish().code, -9);
}

fn remove(scratch: &Scratch, name: &str) {
    std::fs::remove_file(scratch.path(name)).unwrap();
}

#[test]
fn coupled_addons_switch_at_once_with_settings_that_stand_below_the_owners() {
    let scratch = device("[filter]\nwindow = 18\n[filter.tap:tap]");
    let mut shell = start(&scratch);
    assert_has!(shell.err("install 2/meter.so"), "filter: needs meter");
    shell.ok("set thermal.unit fahrenheit");
    // An install does not apply what the owner is still editing.
    configure(&scratch, "extension = absent");
    let result = shell.ok("install 2.tar --id first");
    assert_eq!(
        (&result["state"], &result["id"]),
        (&json!("trial"), &json!("first"))
    );
    assert_eq!((shell.gateway(), shell.ok("filter.window")), (2, json!(18)));
    assert_eq!(shell.ok("tap.get"), 2);
    assert_eq!(shell.ok("get thermal.unit"), "fahrenheit");
    assert_has!(
        shell.ok("info filter")["settings"],
        "gateway/2/release.ini:4"
    );
    assert_has!(
        shell.err("install 2/meter.so"),
        "part of the release gateway"
    );
    assert_has!(shell.err("rollback meter"), "of the release gateway");

    configure(&scratch, "[filter]\nwindow = 3\n[codec.hex:tap]");
    shell.ok("reconfigure");
    assert_eq!(shell.ok("filter.window"), 3);
    assert_eq!(shell.ok("tap.encode a"), "61");
    configure(&scratch, "");
    shell.ok("reconfigure");
    shell.finish();

    let mut shell = start(&scratch);
    assert_eq!((shell.gateway(), shell.ok("filter.window")), (2, json!(18)));
    // Version 1 would refuse this value.
    shell.ok("set filter.window 20");
    shell.ok("rollback gateway");
    assert_eq!((shell.gateway(), shell.ok("filter.window")), (1, json!(1)));
    assert_eq!(shell.row("tap"), Value::Null);
    assert_eq!(scratch.names("state/installed"), ".journal .lock");
}

#[test]
fn an_instance_of_a_release_cannot_take_the_name_of_a_module_or_of_the_owners_instance() {
    let scratch = device("");
    configure(&scratch, "[codec.hex:hex]");
    let mut shell = start(&scratch);
    for name in ["thermal", "hex"] {
        let ini = &format!("[filter.tap:{name}]");
        Release {
            ini,
            ..Release::new(2)
        }
        .repack(&scratch, "2", "2");
        assert_has!(
            shell.err("install 2.tar"),
            "give this instance another name"
        );
    }
    assert_eq!((shell.gateway(), shell.releases()), (1, "".into()));
}

#[test]
fn a_trial_that_fails_in_any_way_leaves_the_release_before_it_whole_and_says_why() {
    let scratch = device(PROBE);
    configure(&scratch, "trial_time = 0.3");
    let mut shell = start(&scratch);
    shell.ok("watch modreg.release");
    for (fault, cause) in [
        ("dead", "no water"),
        (
            "sick",
            "a health hook failed three times running: filter: health: no signal",
        ),
        (
            "deaf",
            "a probe failed three times running: filter.read: no reply",
        ),
    ] {
        scratch.write(fault, "");
        assert_eq!(
            shell.ask(&format!("install 2.tar --id {fault}"))["ok"],
            fault != "dead"
        );
        assert_has!(shell.err("wait gateway"), "gateway 2 was reverted", cause);
        assert_has!(shell.err(&format!("commit --id {fault}")), cause);
        assert_eq!(shell.gateway(), 1);
        let event = shell.earlier_events().pop().unwrap();
        assert_has!(event, r#""state":"reverted""#, cause, fault);
        remove(&scratch, fault);
    }
    shell.ok("install 2.tar --hold");
    wait_for("the hold's end", || {
        shell.ok("releases").to_string().contains("ten times")
    });
    assert_has!(shell.err("wait gateway"), "no commit came");
    assert_eq!(
        (shell.gateway(), scratch.names("state/installed/gateway")),
        (1, "".into())
    );

    shell.ok("install 2.tar");
    assert_eq!(shell.ok("wait gateway")["state"], "committed");
    assert_eq!(shell.gateway(), 2);
    assert_has!(
        shell.finish().err,
        "release gateway 2 (sick): trial",
        "release gateway 2 (sick): reverted: a health hook",
        "release gateway 2: committed"
    );
}

#[test]
fn a_trial_outlasts_an_unload_a_clean_restart_and_one_power_cut_but_not_two_or_a_crash() {
    let scratch = device(PROBE);
    let mut shell = start(&scratch);
    shell.ok("install 2.tar");
    shell.ok("unload uplink");
    assert_eq!(shell.releases(), "gateway 2 trial");
    for _ in 0..2 {
        shell.finish().ok();
        shell = start(&scratch);
    }
    cut_power(shell);
    // A single command is no run of the board.
    assert_eq!(run(&mut board(&scratch), "call uplink.get").ok(), "2");
    let mut shell = start(&scratch);
    assert_eq!(
        (shell.gateway(), shell.releases()),
        (2, "gateway 2 trial".into())
    );
    cut_power(shell);
    let mut shell = start(&scratch);
    assert_eq!(shell.gateway(), 1);
    assert_has!(shell.ok("releases"), "died twice");

    shell.ok("install 2.tar --hold");
    assert_eq!(run(&mut board(&scratch), "call uplink.get").ok(), "2");
    assert_has!(start(&scratch).err("commit gateway"), "another board");
    shell.finish().ok();
    assert_eq!(run(&mut board(&scratch), "call uplink.get").ok(), "1");
    let mut shell = start(&scratch);
    assert_eq!(shell.gateway(), 1);
    assert_has!(shell.err("commit gateway"), "restarted before its commit");

    shell.ok("install 2.tar");
    shell.send("meter.crash\n");
    assert!(shell.finish().code < 0);
    let mut shell = start(&scratch);
    assert_eq!(shell.gateway(), 1);
    assert_has!(shell.err("wait gateway"), "meter crashed");
    // That strike is not held against the next attempt, which has the same add-ons.
    shell.ok("install 2.tar");
    cut_power(shell);
    assert_eq!(start(&scratch).gateway(), 2);
}

#[test]
fn an_id_makes_commit_and_rollback_safe_to_repeat_over_both_protocols() {
    let scratch = device(PROBE);
    Release::new(3).pack(&scratch, "3");
    configure(&scratch, "trial_time = 0.5");
    let server = Server::start(&mut board(&scratch), "s".into());
    let mut lines = server.connect();
    let mut varlink = Varlink::connect(&server.socket);
    let held = json!({"file": "2.tar", "hold": true, "id": "a"});
    assert_eq!(varlink.ok("modreg.board.Install", held)["state"], "trial");
    assert_eq!(
        varlink.ok("modreg.board.Wait", json!({"id": "a"}))["state"],
        "trial"
    );
    for _ in 0..2 {
        let done = varlink.ok("modreg.board.Commit", json!({"name": "gateway", "id": "a"}));
        assert_eq!(done["state"], "committed");
    }
    // An updater rolls back also when its file was refused.
    scratch.write(
        "cut.tar",
        &std::fs::read(scratch.path("3.tar")).unwrap()[..9000],
    );
    assert_has!(lines.err("install cut.tar --id b"), "cut short");
    lines.ok("rollback gateway --id b");
    assert_has!(
        lines.err("commit gateway --id b"),
        "no release has the id b"
    );
    lines.ok("install --id=c 3.tar");
    lines.ok("rollback --id a");
    assert_eq!(lines.gateway(), 3);
    for _ in 0..2 {
        varlink.ok("modreg.board.Rollback", json!({"id": "c"}));
        assert_eq!(lines.gateway(), 2);
    }
    // Under a new id the same bundle is a new attempt, so taking that back leaves the first.
    lines.ok("install 2.tar");
    lines.ok("install 2.tar --id d");
    lines.ok("rollback --id d");
    let all = "gateway 2 reverted, gateway 3 reverted, gateway 2 committed";
    assert_eq!((lines.gateway(), lines.releases()), (2, all.into()));
    assert_eq!(
        varlink.ok("modreg.board.Releases", json!({})),
        lines.ok("releases")
    );
    for (line, cause) in [
        ("install 3.tar --hodl", "did you mean --hold?"),
        ("install 3.tar --id", "usage"),
        ("install 3.tar --id 'a b'", "one word"),
        ("install -", "no open file"),
        ("commit", "usage"),
        ("uninstall gateway --id a", "no option --id"),
    ] {
        assert_has!(lines.err(line), cause);
    }
}

#[test]
fn others_are_served_while_a_bundle_comes_through_a_pipe() {
    let scratch = device("");
    let server = Server::start(&mut board(&scratch), "s".into());
    let bundle = std::fs::read(scratch.path("2.tar")).unwrap();
    let (first, rest) = bundle.split_at(bundle.len() / 2);
    let begin = || {
        let words = ["--socket", &server.socket, "install", "-", "--hold"];
        let mut sender = Child::spawn(bare_board().args(words));
        sender.send(first);
        scratch.await_file("state/installed/.incoming.0/release");
        sender
    };
    assert_has!(begin().finish().failed(), "cut short");
    assert_eq!(scratch.names("state/installed"), "");
    let mut sender = begin();
    let mut other = server.connect();
    assert_eq!((other.gateway(), other.releases()), (1, "".into()));
    sender.send(rest);
    assert_eq!(sender.finish().ok(), "");
    assert_eq!(
        (other.gateway(), other.releases()),
        (2, "gateway 2 trial".into())
    );
}

#[test]
fn a_member_that_is_quarantined_after_the_commit_takes_its_release_back() {
    let scratch = device("");
    Release::new(3).pack(&scratch, "3");
    let mut isolating = board(&scratch);
    let mut shell = Shell::start(isolate(&mut isolating, "meter", &["restarts=1"]), "");
    for line in ["install 2.tar", "commit gateway", "install 3.tar"] {
        shell.ok(line);
    }
    // The same add-ons in another release, as when only a library or a setting changes.
    shell.ok("commit gateway");
    shell.ok("install 3.tar --id again");
    // An isolated add-on keeps its restarts in a trial too.
    shell.err("meter.crash");
    assert_eq!(
        (
            shell.gateway(),
            shell.ok("commit gateway")["version"].clone()
        ),
        (3, json!("3"))
    );
    shell.err("meter.crash");
    wait_for("the revert", || shell.releases().contains("3 reverted"));
    assert_eq!(shell.gateway(), 3);
    shell.finish();

    (0..3).for_each(|_| assert!(run(&mut board(&scratch), "call filter.crash").code < 0));
    let mut shell = start(&scratch);
    assert_eq!(shell.gateway(), 1);
    assert_has!(shell.ok("releases"), "filter is quarantined");
}

#[test]
fn a_committed_release_that_cannot_start_gives_way_until_it_can_even_if_it_is_required() {
    let scratch = device("");
    let mut shell = start(&scratch);
    shell.ok("install 2.tar");
    shell.ok("commit gateway");
    shell.finish();
    let file = "state/installed/gateway/1/uplink.so";
    let whole = std::fs::read(scratch.path(file)).unwrap();
    for more in ["", "required = uplink"] {
        configure(&scratch, more);
        scratch.write("dead", "");
        let mut shell = start(&scratch);
        assert_eq!(
            (shell.gateway(), shell.releases()),
            (1, "gateway 2 reverted".into())
        );
        assert_has!(run(&mut board(&scratch), "check").failed(), "no water");
        remove(&scratch, "dead");
        scratch.write(file, &whole[..900]);
        assert_eq!(start(&scratch).gateway(), 1, "{more}");
        scratch.write(file, &whole);
        let mut shell = start(&scratch);
        assert_eq!(
            (shell.gateway(), shell.releases()),
            (2, "gateway 2 committed".into())
        );
    }
}

#[test]
fn an_altered_release_ini_takes_effect_by_no_route() {
    let scratch = Scratch::default();
    scratch.signify("-G -n -p key.pub -s key.sec");
    for version in [2, 3] {
        let release = Release {
            ini: "[filter]\nwindow = 5",
            key: Some("key.sec"),
            ..Release::new(version)
        };
        release.pack(&scratch, &version.to_string());
    }
    // The image has no add-on, so nothing can stand in for the first release.
    let keys = "install_dir = installed\ntrusted_key = key.pub\ntrial_time = 3600\n";
    scratch.write("a.ini", keys);
    let file = "installed/gateway/1/release.ini";
    let set_window = |value: u8| {
        scratch.write(
            file,
            scratch
                .read("2/release.ini")
                .replace('5', &value.to_string()),
        );
    };
    let mut shell = start(&scratch);
    shell.ok("install 2.tar");
    shell.ok("commit gateway");
    // The release that runs needs its key no longer.
    scratch.write("a.ini", keys.replace("key.pub", "other.pub"));
    scratch.signify("-G -n -p other.pub -s other.sec");
    shell.ok("reconfigure");
    scratch.write("a.ini", keys);
    shell.ok("reconfigure");
    set_window(9);
    assert_has!(shell.err("reconfigure"), "release.ini: it is altered");
    assert_eq!(shell.ok("filter.window"), 5);

    shell.ok("install 3.tar");
    shell.ok("rollback gateway");
    assert_eq!(shell.row("filter"), Value::Null);
    shell.finish();
    let mut shell = start(&scratch);
    assert_eq!(shell.row("filter"), Value::Null);
    assert_has!(shell.finish().err, "release.ini: it is altered");

    let without_service = || {
        let files = modreg_linux::sys::Files::default();
        let _loader: modreg_dynload::Loader =
            modreg_dynload::Loader::offline(modreg_dynload::own_machine(), files);
        let mut storage: modreg::Storage = modreg::Storage::new();
        modreg::Registry::scope(&mut storage, &modreg::Parts::ALL, |registry| {
            let path = scratch.path("a.ini");
            let read = registry.read_config(|it| modreg_dynload::read_config(it, &path));
            read.unwrap();
            registry.config().get("filter.window").map(str::to_owned)
        })
    };
    assert_eq!(without_service(), None);
    set_window(5);
    assert_eq!(without_service().as_deref(), Some("5"));
    assert_eq!(start(&scratch).ok("filter.window"), 5);
}

#[test]
fn a_committed_release_is_not_rolled_back_to_one_whose_key_is_gone() {
    let scratch = Scratch::default();
    for version in [2, 3] {
        scratch.signify(&format!("-G -n -p {version}.pub -s {version}.sec"));
        let secret = format!("{version}.sec");
        let key = Some(secret.as_str());
        Release {
            key,
            ..Release::new(version)
        }
        .pack(&scratch, &version.to_string());
    }
    let new_key = "install_dir = installed\ntrial_time = 3600\ntrusted_key = 3.pub\n";
    let both_keys = format!("{new_key}trusted_key = 2.pub\n");
    scratch.write("a.ini", &both_keys);
    let mut shell = start(&scratch);
    for version in [2, 3] {
        shell.ok(&format!("install {version}.tar --id {version}"));
        shell.ok("commit gateway");
    }
    scratch.write("a.ini", new_key);
    shell.ok("reconfigure");
    for line in ["rollback gateway", "rollback --id 3"] {
        assert_has!(shell.err(line), "no earlier version that could run");
        assert_eq!(shell.gateway(), 3);
    }
    scratch.write("a.ini", &both_keys);
    shell.ok("reconfigure");
    shell.ok("rollback --id 3");
    assert_eq!(shell.gateway(), 2);
    assert_has!(shell.err("rollback gateway"), "no earlier version");
    shell.ok("rollback --id 2");
    assert_has!(shell.err("info meter"), "no module meter");
}

#[test]
fn a_board_is_reconfigured_after_the_folder_of_its_release_is_erased() {
    let scratch = device("");
    let mut shell = start(&scratch);
    shell.ok("install 2.tar");
    shell.ok("commit gateway");
    std::fs::remove_dir_all(scratch.path("state/installed/gateway")).unwrap();
    configure(&scratch, "[filter]\nwindow = 3");
    shell.ok("reconfigure");
    assert_eq!((shell.gateway(), shell.ok("filter.window")), (2, json!(3)));
    assert_has!(shell.finish().err, "gateway/1/release.ini");
}

#[test]
fn a_bundle_takes_over_from_a_loose_addon_and_may_drop_one_of_its_own() {
    let scratch = device("");
    let gives = |path, number| Addon::new(path).gives(number).build(&scratch);
    gives("loose/extra", "10");
    gives("2/extra", "20");
    Release::new(2).repack(&scratch, "2", "2");
    Release::new(3).pack(&scratch, "3");
    let mut shell = start(&scratch);
    for (line, extra) in [
        ("install loose/extra.so", json!(10)),
        ("install 2.tar", json!(20)),
        ("rollback gateway", json!(10)),
        ("uninstall extra", Value::Null),
        ("install 2.tar", json!(20)),
        ("install 3.tar", Value::Null),
        ("rollback gateway", json!(20)),
    ] {
        shell.ok(line);
        assert_eq!(shell.ask("extra.get")["result"], extra, "{line}");
        let next_start = run(&mut board(&scratch), "--json call extra.get");
        assert_eq!(next_start.json()["result"], extra, "{line}");
    }
}

#[test]
fn a_release_that_cannot_be_switched_in_place_is_staged_and_has_its_trial_after_a_restart() {
    let scratch = Scratch::default();
    for (path, version) in [("factory/uplink", "1"), ("2/uplink", "2")] {
        let code = format!("int shared(void) {{ return {version}; }}");
        let addon = Addon::new(path).code(&code).gives("shared()");
        Addon { version, ..addon }.build(&scratch);
    }
    configure(&scratch, "shared_symbols = uplink");
    let server = Server::start(&mut board(&scratch), "s".into());
    let tell = |line| {
        run(
            bare_board().current_dir(&scratch.0).args(["--socket", "s"]),
            line,
        )
    };
    assert_eq!(server.connect().ok("info")["needs_restart"], false);
    let said = tell("install 2/uplink.so --hold");
    assert_eq!(server.connect().ok("info")["needs_restart"], true);
    assert_eq!(said.ok(), "uplink 2 is staged, and needs a restart");
    assert_has!(tell("wait uplink").failed(), "needs a restart");
    assert_has!(tell("commit uplink").failed(), "needs a restart");
    tell("reconfigure").ok();
    assert_eq!(tell("call uplink.get").ok(), "1");
    server.stop();
    let mut shell = start(&scratch);
    assert_eq!(
        (shell.ok("uplink.get"), shell.releases()),
        (json!(2), "uplink 2 trial".into())
    );
    assert_eq!(shell.ok("rollback uplink")["needs_restart"], true);
    assert_eq!(shell.ok("uplink.get"), 2);
    shell.finish();
    assert_eq!(start(&scratch).ok("uplink.get"), 1);
    assert_eq!(scratch.names("state/installed/uplink"), "");
}

#[test]
fn a_clients_object_refuses_a_rollback_but_keeps_no_failed_release_running() {
    let scratch = device(PROBE);
    configure(&scratch, "trial_time = 3");
    let server = Server::start(&mut board(&scratch), "s".into());
    let [mut holder, mut owner] = [(); 2].map(|()| server.connect());
    owner.ok("install 2.tar --hold");
    holder.ok("new filter.tap");
    holder.ok("new codec.hex");
    assert_has!(owner.err("rollback gateway"), "filter.tap");
    assert_eq!(owner.releases(), "gateway 2 trial");
    scratch.write("deaf", "");
    assert_has!(owner.err("wait gateway"), "no reply");
    assert_eq!(
        (owner.gateway(), holder.ok("@2.encode a")),
        (1, json!("61"))
    );
    holder.err("@1.get");
}

#[test]
fn a_release_is_not_given_up_for_an_earlier_one_that_does_not_start_either() {
    let scratch = device("");
    Release::new(3).pack(&scratch, "3");
    std::fs::remove_dir_all(scratch.path("factory")).unwrap();
    let mut shell = start(&scratch);
    for line in [
        "install 2.tar",
        "commit gateway",
        "install 3.tar",
        "commit gateway",
    ] {
        shell.ok(line);
    }
    shell.finish();
    scratch.write("dead", "");
    let mut shell = start(&scratch);
    assert_eq!(shell.releases(), "gateway 3 committed, gateway 2 committed");
    remove(&scratch, "dead");
    shell.ok("start uplink");
    assert_eq!(shell.gateway(), 3);
}

#[test]
fn a_switch_waits_for_pending_calls_both_ways() {
    let scratch = device(PROBE);
    let waiting = Release {
        code: r#"static modreg_reply reply;
        MODREG_LISTENER(look) {
            if (!access("busy", F_OK)) return modreg_timer(context, 1000, 0, look, 0, 0);
            return modreg_finish(context, &reply, modreg_null());
        }
        MODREG_HANDLER(idle) { return 0; }
        MODREG_HANDLER(work) {
            TOUCH("busy");
            return modreg_defer(context, 0, 0, &reply) ?: modreg_timer(context, 1000, 0, look, 0, 0);
        }"#,
        items: r#"X(DEFERRED, work, work, "()", "") X(DEFERRED, idle, idle, "()", "")"#,
        ini: PROBE,
        ..Release::new(2)
    };
    Release {
        version: 1,
        ..waiting
    }
    .build(&scratch, "factory");
    waiting.pack(&scratch, "2");
    let server = Server::start(&mut board(&scratch), "s".into());
    let [mut caller, mut owner, mut other] = [(); 3].map(|()| server.connect());
    for (line, before, after) in [("install 2.tar", 1, 2), ("rollback gateway", 2, 1)] {
        caller.send("filter.work\n");
        scratch.await_file("busy");
        owner.send(format!("{line}\n"));
        wait_for("the wind-down", || other.ask("filter.idle")["ok"] == false);
        assert_eq!(other.row("filter")["version"], before.to_string());
        std::fs::remove_dir(scratch.path("busy")).unwrap();
        assert_eq!(
            (caller.reply()["ok"].clone(), owner.reply()["ok"].clone()),
            (json!(true), json!(true))
        );
        assert_eq!(other.gateway(), after);
    }
}

#[test]
fn a_host_in_c_runs_trials_and_takes_a_bad_release_back_after_its_own_start() {
    let scratch = device(PROBE);
    configure(&scratch, "trial_time = 0.5");
    let mut host = scratch.c_host("serving_host.c");
    host.arg("a.ini");
    let mut serve = || {
        let host = Child::spawn(&mut host);
        assert_eq!(host.line(), "serving\n");
        (host, Shell::connect(&scratch.path("s")))
    };
    let (child, mut client) = serve();
    scratch.write("deaf", "");
    client.ok("install 2.tar");
    assert_has!(client.err("wait gateway"), "no reply");
    remove(&scratch, "deaf");
    client.ok("install 2.tar --hold");
    client.ok("wait gateway");
    assert_eq!(client.gateway(), 2);
    child.finish().ok();
    let (_child, mut client) = serve();
    assert_eq!(client.gateway(), 1);
    client.ok("install 2.tar");
    assert_eq!(client.ok("wait gateway")["state"], "committed");
}
