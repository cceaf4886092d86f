//! The socket as another user finds it. Becoming one takes root, or sudo.

use crate::guests::*;
use modreg_service::verbs::VERBS;
use modreg_tests::*;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

struct Gateway {
    server: Server,
    /// Connects to the server as [`USER`], for whoever connects to it.
    _relay: Child,
    relayed: String,
    scratch: Scratch,
}

impl Gateway {
    fn start(sections: &str) -> Self {
        let scratch = Scratch::default();
        Addon::new("vault")
            .items(r#"X(SETTING, key, "text", "runtime, secret", "hunter2", "")"#)
            .build(&scratch);
        Self::configure(&scratch, sections);
        let server = Server::start(
            board().args(["-c", &scratch.path("a.ini")]),
            scratch.path("s"),
        );
        let (relay, relayed) = relay(&scratch, &server.socket, USER, &[GROUP]);
        Self {
            server,
            _relay: relay,
            relayed,
            scratch,
        }
    }

    fn configure(scratch: &Scratch, sections: &str) {
        scratch.write(
            "a.ini",
            format!("extension = counter\nextension = ./vault.so\n[codec.hex:hex]\n{sections}"),
        );
    }

    fn grant(&self, sections: &str) {
        Self::configure(&self.scratch, sections);
        let mut owner = self.server.connect();
        owner.ok("reconfigure");
        // The socket's mode follows the reply, and comes before the next command.
        owner.ok("list");
    }

    fn mode(&self) -> u32 {
        std::fs::metadata(&self.server.socket)
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    }
}

/// A use of each command that changes nothing: as a line, and as the parameters of its method.
fn harmless(verb: &str) -> (String, Option<Value>) {
    let (words, parameters) = match verb {
        "list" | "info" | "stats" | "help" | "reconfigure" | "poweroff" | "reboot" => {
            ("", json!({}))
        }
        "metrics" | "log" | "health" | "releases" => ("", json!({})),
        "log_level" => (
            "counter default",
            json!({"name": "counter", "level": "default"}),
        ),
        "complete" => ("li", json!({"line": "li"})),
        "call" => (
            "counter.add 1 2",
            json!({"function": "counter.add", "args": [1, 2]}),
        ),
        "get" | "unsave" => ("counter.step", json!({"key": "counter.step"})),
        "set" | "save" => (
            "counter.step 1",
            json!({"key": "counter.step", "value": "1"}),
        ),
        "new" => ("codec.hex", json!({"name": "codec.hex"})),
        "drop" => ("@1", json!({"handle": "@1"})),
        "classes" => ("codec", json!({"kind": "codec"})),
        "load" | "start" | "unload" | "reload" | "rollback" | "forgive" => {
            ("absent", json!({"name": "absent"}))
        }
        "wait" | "commit" | "uninstall" => ("absent", json!({"name": "absent"})),
        "install" => ("absent.so", json!({"file": "absent.so"})),
        "watch" => ("a.*", json!({"topic": "a.*"})),
        "begin" => ("\nend", Value::Null),
        "end" | "unwatch" | "exit" => ("", Value::Null),
        _ => panic!("this test does not know the command {verb}"),
    };
    (
        format!("{verb} {words}"),
        Some(parameters).filter(Value::is_object),
    )
}

#[test]
fn each_command_is_denied_unless_it_is_the_one_granted_in_both_protocols() {
    if !can_be_another_user() {
        return;
    }
    let gateway = Gateway::start("[access:one]\n");
    // `poweroff` and `reboot` are never granted here. Their own guard is tried inside qemu.
    let grants = VERBS
        .iter()
        .map(|verb| verb.name())
        .filter(|name| !["poweroff", "reboot"].contains(name));
    for granted in grants {
        gateway.grant(&format!("[access:one]\nuser = {USER}\nallow = {granted}\n"));
        for verb in VERBS.iter().map(|verb| verb.name()) {
            let undoes = [("begin", "end"), ("watch", "unwatch"), ("new", "drop")]
                .contains(&(granted, verb));
            let (is_allowed, (line, parameters)) = (
                verb == granted || ["exit", "complete"].contains(&verb) || undoes,
                harmless(verb),
            );
            let reply = Shell::connect(&gateway.relayed).ask(&line);
            assert_eq!(
                reply["error"].to_string().contains("denied"),
                !is_allowed,
                "{granted}, {line}: {reply}"
            );
            let Some(parameters) = parameters else {
                continue;
            };
            let mut varlink = Varlink::connect(&gateway.relayed);
            // A stream that is allowed has nothing to say yet, and one without `more` is refused otherwise.
            let is_stream = verb == "watch" && !is_allowed;
            let words = verb
                .split('_')
                .map(|word| word[..1].to_uppercase() + &word[1..]);
            let method = format!("modreg.board.{}", String::from_iter(words));
            let reply = varlink
                .send(json!({"method": method, "parameters": parameters, "more": is_stream}))
                .reply();
            assert_eq!(
                reply["error"] == "org.varlink.service.PermissionDenied",
                !is_allowed,
                "{granted}, {method}: {reply}"
            );
        }
    }
    assert_has!(gateway.server.child.err(), format!("uid {USER}"), "denied");
}

#[test]
fn help_completion_and_the_log_show_a_client_only_what_it_may_use() {
    if !can_be_another_user() {
        return;
    }
    let grants = "allow = help\nallow = counter.add\nallow = get counter.*\nallow = log counter\nallow = log_level counter";
    let gateway = Gateway::start(&format!("[access:one]\nuser = {USER}\n{grants}\n"));
    let mut client = Shell::connect(&gateway.relayed);
    for (line, words) in [
        (
            "''",
            json!([
                "log",
                "log_level",
                "call",
                "get",
                "help",
                "complete",
                "exit",
                "counter."
            ]),
        ),
        ("counter.", json!(["counter.add"])),
        ("crc.", json!([])),
        ("'get '", json!(["counter."])),
        ("'get thermal.'", json!([])),
        ("'set '", json!([])),
        ("'log '", json!(["counter"])),
    ] {
        assert_eq!(client.ok(&format!("complete {line}")), words, "{line}");
    }
    assert_eq!(client.ok("help counter"), client.ok("help counter.add"));
    for line in [
        "help counter.step",
        "log counter",
        "log_level counter debug",
    ] {
        client.ok(line);
    }
    for name in [
        "counter.bump",
        "crc",
        "crc.crc32",
        "thermal.unit",
        "absent.f",
        "counter.ad",
    ] {
        let refusal = client.err(&format!("help {name}"));
        assert!(
            refusal.starts_with(&format!("call {name}: denied")),
            "{refusal}"
        );
    }
    for line in ["log", "log modreg", "log_level crc error"] {
        assert_has!(client.err(line), "denied");
    }
}

#[test]
fn no_route_leads_past_a_grant_and_secrets_stay_masked() {
    if !can_be_another_user() {
        return;
    }
    let grants = "allow = counter.add\nallow = new codec.*\nallow = codec.base64.encode\nallow = begin\nallow = info\nallow = get\nallow = watch a.*";
    let gateway = Gateway::start(&format!("[access:one]\ngroup = {GROUP}\n{grants}\n"));
    let mut lines = Shell::connect(&gateway.relayed);
    assert_eq!(
        (lines.ok("counter.add 2 40"), lines.ok("new codec.base64")),
        (json!(42), json!("@1"))
    );
    assert_eq!(lines.ok("@1.encode a"), "YQ==");
    lines.ok("watch a.b.*");
    for line in [
        "counter.bump",
        "COUNTER.BUMP",
        "hex.encode a",
        "@1.decode YQ==",
        "new log.syslog",
        "watch *",
        "watch b.c",
        "absent.thing",
    ] {
        assert_has!(lines.err(line), "denied");
    }
    lines.send("begin\ncounter.bump\nset counter.step 2\nend\n");
    assert_eq!(
        [(); 4].map(|()| lines.reply()["ok"] == true),
        [true, false, false, true]
    );
    for line in ["info vault", "get vault.key"] {
        assert!(!lines.ok(line).to_string().contains("hunter2"));
    }
    let mut varlink = Varlink::connect(&gateway.relayed);
    assert_eq!(
        varlink.ok("modreg.module.counter.Add", json!({"a": 2, "b": 40})),
        42
    );
    for (method, parameters) in [
        ("modreg.module.counter.Bump", json!({})),
        ("modreg.module.hex.Encode", json!({"data": "a"})),
        ("modreg.board.Call", json!({"function": "counter.bump"})),
        (
            "org.varlink.service.GetInterfaceDescription",
            json!({"interface": "modreg.module.vault"}),
        ),
    ] {
        assert_eq!(
            varlink.call(method, parameters)["error"],
            "org.varlink.service.PermissionDenied",
            "{method}"
        );
    }
    assert_eq!(gateway.server.connect().ok("counter.bump"), 1);
    // A grant that is taken back ends for a client that is connected.
    gateway.grant("[access:one]\n");
    assert_has!(lines.err("counter.add 2 40"), "denied");
}

#[test]
fn the_socket_opens_only_with_a_section_and_a_user_gets_half_of_its_places() {
    if !can_be_another_user() {
        return;
    }
    let gateway = Gateway::start("");
    assert_eq!(gateway.mode(), 0o600);
    gateway.grant(&format!("[access:one]\nuser = {USER}\nallow = list\n"));
    assert_eq!(gateway.mode(), 0o666);
    let mut crowd = Vec::new();
    let refusal = loop {
        let mut client = Shell::connect(&gateway.relayed);
        match crowd.len() {
            ..30 => _ = client.ok("list"),
            _ => break client.reply(),
        }
        crowd.push(client);
    };
    assert_has!(refusal, "its share of the connections");
    gateway.grant("");
    assert_eq!(gateway.mode(), 0o600);
    assert_has!(crowd[0].err("list"), "denied");
    drop(crowd);
    set_mode(&gateway.server.socket, 0o666);
    wait_for("a place", || {
        // Until the crowd has gone the service hangs up, and the relay may lose its reply.
        let mut client = UnixStream::connect(&gateway.relayed).unwrap();
        let mut reply = String::new();
        let _ = client.write_all(b"list\nexit\n");
        let _ = client.read_to_string(&mut reply);
        assert!(!reply.contains("modules"), "{reply}");
        reply.contains(r#"add \"allow = list\" to an [access:NAME] section"#)
    });
}

#[test]
fn a_mistyped_section_fails_the_check() {
    let scratch = Scratch::default();
    let config = scratch.write(
        "a.ini",
        "[access:one]\nuser = no-such-user\nallow = lisst\nalow = list\nallow = install\nallow = install drop/*\n",
    );
    assert_has!(
        run(&mut board(), &format!("-c {config} check")).failed(),
        "no user no-such-user",
        "did you mean list",
        "expected user, group or allow",
        "trusted_key = KEY.pub",
        "full path"
    );
}

#[test]
fn a_stranger_who_waits_to_be_accepted_gains_nothing_when_the_sections_go() {
    if !can_be_another_user() {
        return;
    }
    let gateway = Gateway::start("[access:one]\n");
    let mut owner = gateway.server.connect();
    owner.ok("list");
    Gateway::configure(&gateway.scratch, "");
    gateway.server.child.signal("STOP");
    owner.send("reconfigure\n");
    let mut stranger = UnixStream::connect(&gateway.relayed).unwrap();
    stranger.write_all(b"list\nexit\n").unwrap();
    // A connection that waits has no inode yet.
    let waiting = format!(" 0 {}", gateway.server.socket);
    wait_for("the relay to connect", || {
        std::fs::read_to_string("/proc/net/unix")
            .unwrap()
            .contains(&waiting)
    });
    gateway.server.child.signal("CONT");
    assert_eq!(owner.reply()["ok"], true);
    let mut replies = String::new();
    let _ = stranger.read_to_string(&mut replies);
    assert!(!replies.contains("modules"), "{replies}");
}

#[test]
fn the_access_sections_of_0_2_grant_what_they_did() {
    if !can_be_another_user() {
        return;
    }
    let sections = fixture("releases/0.2/session/conf.d/20-access.ini");
    let gateway = Gateway::start(&std::fs::read_to_string(sections).unwrap());
    let mut client = Shell::connect(&gateway.relayed);
    for line in [
        "list",
        "counter.add 2 40",
        "watch modreg.state",
        "get counter.step",
    ] {
        client.ok(line);
    }
    for line in ["counter.bump", "watch a", "get vault.key", "reconfigure"] {
        assert_eq!(client.ask(line)["error"]["kind"], "Denied", "{line}");
    }
}

#[test]
fn a_user_has_a_share_of_the_objects_and_pending_calls() {
    if !can_be_another_user() {
        return;
    }
    let gateway = Gateway::start(&format!(
        "[access:all]\ngroup = {GROUP}\nallow = new\nallow = delay.*\nallow = counter.*\n"
    ));
    let mut owner = gateway.server.connect();
    owner.ok("load delay");
    let mut greedy = [(); 4].map(|()| Shell::connect(&gateway.relayed));
    let mut made = 0;
    for client in &mut greedy {
        made += (0..32)
            .filter(|_| client.ask("new codec.hex")["ok"] == true)
            .count();
    }
    // Half of the board's 128, less the instance.
    assert_eq!(made, 64);
    assert_has!(greedy[3].err("new codec.hex"), "its share of the objects");
    greedy[0].ok("drop @1");
    greedy[3].ok("new codec.hex");

    let wait = |millis: u32| json!({"method": "modreg.module.delay.Wait", "parameters": {"millis": millis}, "oneway": true});
    let mut flood = Varlink::connect(&gateway.relayed);
    // A burst is slowed down, and none of it is lost.
    (0..150).for_each(|_| _ = flood.send(wait(1)));
    flood.ok("modreg.module.delay.Wait", json!({"millis": 1}));
    let calls = |owner: &mut Shell| owner.ok("stats delay")["functions"][0].clone();
    assert_eq!(calls(&mut owner)["calls"], 151);
    assert_eq!(calls(&mut owner)["failures"], 0);
    (0..150).for_each(|_| _ = flood.send(wait(3_600_000)));
    let listeners = |owner: &mut Shell| owner.usage()["listeners"]["used"].as_u64().unwrap();
    wait_for("the calls", || listeners(&mut owner) > 16);
    let (_relay, other) = relay(&gateway.scratch, &gateway.server.socket, USER + 1, &[GROUP]);
    let mut other = Shell::connect(&other);
    other.ok("new codec.hex");
    assert_eq!(other.ok("delay.wait 1"), 1);
    assert!(listeners(&mut owner) < 64);
}

#[test]
fn a_user_that_reads_no_replies_leaves_room_for_the_long_ones_of_others() {
    if !can_be_another_user() {
        return;
    }
    let gateway = Gateway::start("[access:one]\n");
    let code = "static int calls; MODREG_HANDLER(text) { static char all[60000]; calls++; return modreg_return(context, result, modreg_bytes(memset(all, 1, sizeof all), sizeof all)); }";
    let items = r#"X(FUNCTION, text, text, "() -> s", "")"#;
    Addon::new("big")
        .code(code)
        .items(items)
        .gives("calls")
        .build(&gateway.scratch);
    gateway.grant(&format!(
        "extension = ./big.so\n[access:one]\nuser = {USER}\nallow = begin\nallow = big.*\n"
    ));
    let mut owner = gateway.server.connect();
    let _idle = [(); 20].map(|()| {
        let mut client = Shell::connect(&gateway.relayed);
        client.send("begin\nbig.text\nbig.text\nbig.text\nbig.text\nend\n");
        client
    });
    wait_for("their calls", || owner.ok("big.get") == 80);
    assert_eq!(owner.ok("big.text").as_str().unwrap().len(), 60_000);
}

#[test]
fn every_denial_is_logged_or_counted_and_no_line_has_a_secret() {
    if !can_be_another_user() {
        return;
    }
    let gateway = Gateway::start("[access:one]\n");
    let mut owner = gateway.server.connect();
    let mut stranger = Shell::connect(&gateway.relayed);
    let slips = [
        "set vault.key=sesame",
        "set 'vault.key sesame'",
        "set vault.key:sesame x",
        "set sesame vault.key",
        "save vault.key sesame",
        "unsave 'vault.key sesame'",
        "vault.key=sesame",
        "new 'log.file path=sesame'",
    ];
    for line in slips {
        owner.err(line);
        stranger.err(line);
    }
    (slips.len()..250).for_each(|_| _ = stranger.err("list"));
    assert_eq!(owner.ok("stats")["denials"], 250);
    let log = gateway.server.stop().err;
    assert!(!log.contains("sesame"), "{log}");
    let unlogged = log.lines().filter_map(|line| {
        let start = line.strip_suffix(" more denials were not logged")?;
        start.rsplit(' ').next()?.parse::<usize>().ok()
    });
    assert_eq!(log.matches("denied").count() + unlogged.sum::<usize>(), 250);
}

#[test]
fn the_process_list_shows_no_value_of_a_setting() {
    if target() != Target::Native {
        return left_out("all of it, since the list shows qemu's own copy of the arguments");
    }
    let scratch = Scratch::default();
    let defines = ["-d", "thermal.root=/sesame", "-dled.root=/sesame2"];
    let server = Server::start(board().args(defines), scratch.path("s"));
    let shown = |id: u32| std::fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap();
    assert_has!(
        shown(server.child.id()),
        "thermal.root=*******\0-dled.root=********\0serve"
    );
    assert_eq!(server.connect().ok("get led.root"), "/sesame2");

    let silent = std::os::unix::net::UnixListener::bind(scratch.path("silent")).unwrap();
    let words = [
        "--socket",
        &scratch.path("silent"),
        "set",
        "vault.key",
        "sesame",
    ];
    let client = Child::spawn(bare_board().args(words));
    let mut sent = String::new();
    let (mut stream, _) = silent.accept().unwrap();
    stream.read_to_string(&mut sent).unwrap();
    assert_has!(sent, "set vault.key sesame");
    assert_has!(shown(client.id()), "vault.key\0******\0");
}

#[test]
fn a_name_resolves_whatever_the_other_lines_hold() {
    let scratch = Scratch::default();
    let crowd = format!("crowd:x:6500:{}\n", "member,".repeat(9000));
    let lines = [
        crowd.as_bytes(),
        b"j\xf6rg:x:6501:\0\n\r\n",
        b"staff:x:7000:\r\nlast:x:7001:",
    ];
    let table = scratch.write("group", lines.concat());
    let id = |name| modreg_linux::config::users::id_of(Default::default(), &table, name);
    assert_eq!(
        ["crowd", "staff", "last", "member"].map(id),
        [Some(6500), Some(7000), Some(7001), None]
    );
}
