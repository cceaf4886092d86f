//! Random access sections, users and commands, against a plain model of who may do what.

use crate::guests::*;
use modreg_tests::*;

const ROUNDS: usize = 120;
const COMMANDS: usize = 25;
const USERS: [u32; 3] = [USER, USER + 1, USER + 2];

/// The second user has the group among 300 others, and the third does not have it.
fn groups_of(user: u32) -> Vec<u32> {
    match user - USER {
        0 => vec![GROUP],
        1 if target() == Target::Native => Vec::from_iter(GROUP - 300..=GROUP),
        1 => vec![GROUP],
        _ => vec![],
    }
}

/// What a command needs.
#[derive(Clone, Copy, Debug)]
enum Need {
    Right(&'static str, &'static str),
    /// No section can grant it.
    Ownership,
}

use Need::{Ownership, Right};

/// Each command, with its need. The last one needs an object that `new codec.hex` has made.
#[rustfmt::skip]
const MENU: [(&str, Need); 22] = [
    ("list", Right("list", "")),
    ("info counter", Right("info", "counter")),
    ("counter.add 1 2", Right("call", "counter.add")),
    ("call COUNTER.add 1 2", Right("call", "counter.add")),
    ("counter.bump", Right("call", "counter.bump")),
    ("crc.crc32 a", Right("call", "crc.crc32")),
    ("hex.encode a", Right("call", "hex.encode")),
    ("get counter.step", Right("get", "counter.step")),
    ("get knob.file", Right("get", "knob.file")),
    ("set knob.word x", Right("set", "knob.word")),
    ("save knob.word y", Right("save", "knob.word")),
    ("set knob.file /x", Ownership),
    ("save KNOB.FILE /x", Ownership),
    ("new log.file path=x", Ownership),
    ("new LOG.syslog Socket=x", Ownership),
    ("drop hex", Ownership),
    ("new tally.tally", Right("new", "tally.tally")),
    ("load absent", Right("load", "absent")),
    ("unload absent", Right("unload", "absent")),
    ("rollback knob", Right("rollback", "knob")),
    ("new codec.hex", Right("new", "codec.hex")),
    ("@N.encode a", Right("call", "codec.hex.encode")),
];

/// Each `allow`, with the command and pattern that it means. A mistyped one means nothing.
#[rustfmt::skip]
const GRANTS: [(&str, Option<(&str, &str)>); 26] = [
    ("list", Some(("list", "*"))),
    ("info c*", Some(("info", "c*"))),
    ("call", Some(("call", "*"))),
    ("call c*", Some(("call", "c*"))),
    ("counter.add", Some(("call", "counter.add"))),
    ("call\tcounter.*", Some(("call", "counter.*"))),
    ("hex.*", Some(("call", "hex.*"))),
    ("codec.hex.*", Some(("call", "codec.hex.*"))),
    ("get counter.*", Some(("get", "counter.*"))),
    ("get", Some(("get", "*"))),
    ("set", Some(("set", "*"))),
    ("set knob.file", Some(("set", "knob.file"))),
    ("save *", Some(("save", "*"))),
    ("new", Some(("new", "*"))),
    ("new codec.*", Some(("new", "codec.*"))),
    ("drop", Some(("drop", "*"))),
    ("load abs*", Some(("load", "abs*"))),
    ("unload knob", Some(("unload", "knob"))),
    ("rollback", Some(("rollback", "*"))),
    ("*", None),
    ("*.*", None),
    ("lisst", None),
    ("counter", None),
    ("counter.add 1", None),
    ("set knob.word x", None),
    ("get *.step", None),
];

#[derive(Default)]
struct Section {
    text: String,
    members: Vec<u32>,
    rights: Vec<(&'static str, &'static str)>,
}

fn any_section(random: &mut Random, number: usize) -> Section {
    let mut section = Section::default();
    let mut lines = vec![format!("[access:s{number}]")];
    for _ in 0..random.below(3) {
        let user = random.pick(&USERS);
        let (line, members) = match random.below(5) {
            0 => (format!("group = {GROUP}"), &USERS[..2]),
            1 => (format!("group = {user}"), &[user][..]),
            2 => ("user = no-such-user".into(), &[][..]),
            _ => (format!("user = {user}"), &[user][..]),
        };
        lines.push(line);
        section.members.extend(members);
    }
    for _ in 0..random.below(12) {
        let (text, right) = random.pick(&GRANTS);
        lines.push(format!("allow = {text}"));
        section.rights.extend(right);
    }
    if random.below(8) == 0 {
        lines.push("deny = counter.bump".into());
        section.rights.clear();
    }
    section.text = lines.join("\n") + "\n";
    section
}

fn is_granted(sections: &[Section], user: u32, need: Need) -> bool {
    let Right(verb, subject) = need else {
        return false;
    };
    let covers = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => subject.starts_with(start),
        None => subject == pattern,
    };
    let own = sections
        .iter()
        .filter(|section| section.members.contains(&user));
    own.flat_map(|section| &section.rights)
        .any(|&(granted, pattern)| granted == verb && covers(pattern))
}

/// The same command as a Varlink method and its parameters.
fn as_varlink(line: &str, is_typed: bool) -> (String, Value) {
    let words = Vec::from_iter(line.trim_start_matches("call ").split(' '));
    let number_or_text = |word: &&str| word.parse().unwrap_or(json!(word));
    let (method, parameters) = match words[..] {
        ["counter.bump"] if is_typed => ("module.counter.Bump", json!({})),
        ["hex.encode", data] if is_typed => ("module.hex.Encode", json!({"data": data})),
        ["list"] => ("board.List", json!({})),
        ["info", name] => ("board.Info", json!({"name": name})),
        ["load", name] => ("board.Load", json!({"name": name})),
        ["unload", name] => ("board.Unload", json!({"name": name})),
        ["rollback", name] => ("board.Rollback", json!({"name": name})),
        ["get", key] => ("board.Get", json!({"key": key})),
        ["set", key, value] => ("board.Set", json!({"key": key, "value": value})),
        ["save", key, value] => ("board.Save", json!({"key": key, "value": value})),
        ["drop", handle] => ("board.Drop", json!({"handle": handle})),
        ["new", name] => ("board.New", json!({"name": name})),
        ["new", name, setting] => {
            let (key, value) = setting.split_once('=').unwrap();
            ("board.New", json!({"name": name, "settings": {key: value}}))
        }
        _ => {
            let args = Vec::from_iter(words[1..].iter().map(number_or_text));
            ("board.Call", json!({"function": words[0], "args": args}))
        }
    };
    (format!("modreg.{method}"), parameters)
}

struct Client {
    user: u32,
    link: Result<Shell, Varlink>,
    object: Option<String>,
}

impl Client {
    /// The command's result or other error, or `None` if it was denied.
    fn ask(&mut self, line: &str, is_typed: bool) -> Option<Value> {
        match &mut self.link {
            Ok(lines) => {
                let reply = lines.ask(line);
                let is_denied = reply["error"]["message"].to_string().contains("denied");
                (!is_denied).then(|| reply["result"].clone())
            }
            Err(varlink) => {
                let (method, parameters) = as_varlink(line, is_typed);
                let reply = varlink.call(&method, parameters);
                let is_denied = reply["error"] == "org.varlink.service.PermissionDenied";
                (!is_denied).then(|| reply["parameters"]["result"].clone())
            }
        }
    }
}

#[test]
fn no_client_gains_a_right_that_the_configuration_does_not_give() {
    if !can_be_another_user() {
        return;
    }
    if target() != Target::Native {
        left_out("a user with many groups, since qemu's user mode passes on only one");
    }
    let scratch = Scratch::default();
    let settings = r#"X(SETTING, word, "text", "runtime", "", "") X(SETTING, file, "path", "runtime", "/own", "")"#;
    Addon::new("knob").items(settings).build(&scratch);
    let top = "state_dir = state\ninstall_dir = installed\nextension = counter\nextension = ./knob.so\n[codec.hex:hex]\n";
    let config = scratch.write("a.ini", format!("{top}[access:none]\n"));
    let server = Server::start(board().args(["-c", &config]), scratch.path("s"));
    let relays = USERS.map(|user| relay(&scratch, &server.socket, user, &groups_of(user)));
    let connect = |at: usize| {
        let path = &relays[at / 2].1;
        let mut client = Client {
            user: USERS[at / 2],
            link: if at.is_multiple_of(2) {
                Ok(Shell::connect(path))
            } else {
                Err(Varlink::connect(path))
            },
            object: None,
        };
        // The reply shows that it is connected, whatever becomes of the socket's mode.
        let was_denied = client.ask("set knob.file /x", false).is_none();
        assert!(was_denied);
        client
    };
    let mut owner = server.connect();
    let mut clients = Vec::from_iter((0..2 * USERS.len()).map(connect));
    let mut random = Random(23);
    let mut bumps = 0;
    let mut denials = clients.len();
    let mut granted = [0; MENU.len()];
    for _ in 0..ROUNDS {
        let sections = Vec::from_iter((0..random.below(5)).map(|at| any_section(&mut random, at)));
        let text = String::from_iter(sections.iter().map(|section| section.text.as_str()));
        scratch.write("a.ini", format!("{top}{text}"));
        owner.ok("reconfigure");
        owner.ok("list");
        set_mode(&server.socket, 0o666);
        let newcomer = random.below(clients.len());
        clients[newcomer] = connect(newcomer);
        denials += 1;
        for _ in 0..COMMANDS {
            let client = &mut clients[random.below(2 * USERS.len())];
            let choice = random.below(MENU.len() - usize::from(client.object.is_none()));
            let (line, need) = MENU[choice];
            if line == "new codec.hex" && client.object.is_some() {
                continue;
            }
            let line = line.replace("@N", client.object.as_deref().unwrap_or(""));
            let result = client.ask(&line, random.below(2) == 0);
            let expected = is_granted(&sections, client.user, need);
            assert_eq!(
                result.is_some(),
                expected,
                "{}: {line}\n{text}",
                client.user
            );
            granted[choice] += usize::from(expected);
            denials += usize::from(!expected);
            match (line.as_str(), result) {
                ("counter.bump", Some(_)) => bumps += 1,
                ("new codec.hex", Some(name)) => client.object = name.as_str().map(String::from),
                _ => {}
            }
        }
        // What was denied has had no effect, and `new` has loaded nothing.
        bumps += 1;
        assert_eq!(owner.ok("counter.bump"), bumps);
        assert_eq!(owner.ok("get knob.file"), "/own");
        assert_eq!(owner.ok("hex.encode a"), "61");
        assert_eq!(owner.row("tally"), Value::Null);
    }
    assert_eq!(owner.ok("stats")["denials"], denials);
    for ((line, need), count) in MENU.into_iter().zip(granted) {
        let can_be_granted = matches!(need, Right(..)) && line != "unload absent";
        assert_eq!(count > 0, can_be_granted, "{line}");
    }
}
