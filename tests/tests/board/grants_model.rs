//! Random notes, configurations and commands, held against a plain model of what the owner granted.
//!
//! One add-on is compiled. Every other is a copy of it with other bytes in its note.

use modreg_tests::*;
use std::collections::BTreeSet;

/// All names are of one length, so that one can be written over another.
const NAMES: [&str; 4] = ["driver", "keeper", "sensor", "vendor"];
/// No file is called so, and no line names it.
const SPARE: &str = "stowed";
const DECLARABLE: [&str; 6] = [NAMES[0], NAMES[1], NAMES[2], NAMES[3], SPARE, "modreg"];
/// Isolated by its path.
const LOOSE: &str = "loose/extra.so";

const TEMPLATE: &str = r#"#include "modreg.h"
    #include <stdio.h>
    #include <unistd.h>
    static volatile char file[] = "FILE??";
    MODREG_LISTENER(hear) { return 0; }
    MODREG_HANDLER(nothing) { return modreg_return(context, result, modreg_long(0)); }
    MODREG_HANDLER(up) {
        char line[99];
        snprintf(line, sizeof line, "ran %s %d <%s>", (char *)file + 4, getpid(), context->settings[0].as.text);
        modreg_log(context, 3, line);
        modreg_override(context, "crc.crc32", "nothing");
        return 0;
    }
    static const char *text(const modreg_value *value) {
        static char copy[64];
        snprintf(copy, sizeof copy, "%.*s", (int)value->length, value->as.text);
        return copy;
    }
    MODREG_HANDLER(call) { return modreg_call_function(context, text(args), 0, 0, result); }
    MODREG_HANDLER(subscribe) { return modreg_listen(context, text(args), hear, 0, 0); }
    MODREG_HANDLER(emit) { return modreg_publish(context, text(args), modreg_null()); }
    MODREG_HANDLER(use) { modreg_value word = modreg_text("61"); return modreg_call_object(context, args[1].as.handle, text(args), &word, 1, result); }
    #define ITEMS(X) X(OPTIONAL, "first_") X(OPTIONAL, "second") X(HOOK, startup, up) \
        X(SETTING, key, "text", "secret", "", "") X(OVERRIDE, nothing, nothing, "(*)", "") \
        X(FUNCTION, get, nothing, "() -> l", "") X(FUNCTION, call, call, "(name:s) -> z", "") \
        X(FUNCTION, subscribe, subscribe, "(topic:s)", "") X(FUNCTION, emit, emit, "(topic:s)", "") \
        X(FUNCTION, use, use, "(method:s, object:o) -> z", "")
    MODREG_MODULE(nobody, "1", "", ITEMS);
"#;

fn template() -> Vec<u8> {
    let aliases = DECLARABLE.map(|name| {
        format!(r#"extern __typeof__(modreg_module_nobody) modreg_module_{name} __attribute__((alias("modreg_module_nobody")));"#)
    });
    let scratch = Scratch::default();
    let source = TEMPLATE.to_owned() + &aliases.concat();
    std::fs::read(scratch.library("template.so", &source, &["-w"])).unwrap()
}

/// Writes over every occurrence, since the entry points to a copy of the note.
fn patch(bytes: &mut [u8], old: &str, new: &str) {
    for at in 0..bytes.len() {
        if bytes[at] == old.as_bytes()[0] && bytes[at..].starts_with(old.as_bytes()) {
            bytes[at..][..old.len()].copy_from_slice(new.as_bytes());
        }
    }
}

#[derive(Debug)]
struct File {
    path: String,
    /// The name that its path spells.
    own: &'static str,
    declares: &'static str,
    /// The tag of each record, and its module: `R` requires, `W` is optional and `X` conflicts.
    relations: Vec<(char, &'static str)>,
}

impl File {
    fn random(random: &mut Random, folder: &str, own: &'static str) -> Self {
        let declares = match random.below(4) {
            _ if own == "extra" && random.below(2) == 0 => SPARE,
            0 => random.pick(&DECLARABLE),
            _ if own == "extra" => random.pick(&DECLARABLE),
            _ => own,
        };
        let first = random.below(NAMES.len());
        let others = [first, (first + 1 + random.below(3)) % NAMES.len()].map(|at| NAMES[at]);
        let relations = others
            .into_iter()
            .filter(|other| *other != declares)
            .map(|other| (random.pick(&['R', 'W', 'X', ' ', ' ']), other))
            .filter(|(tag, _)| *tag != ' ')
            .collect();
        Self {
            path: format!("{folder}/{own}.so"),
            own,
            declares,
            relations,
        }
    }

    fn write(&self, scratch: &Scratch, template: &[u8], index: usize) {
        let mut bytes = template.to_vec();
        patch(&mut bytes, "FILE??", &format!("FILE{index:02}"));
        patch(&mut bytes, "Nnobody", &format!("N{}", self.declares));
        for (slot, (tag, other)) in ["Wfirst_", "Wsecond"].iter().zip(&self.relations) {
            patch(&mut bytes, slot, &format!("{tag}{other}"));
        }
        scratch.write(&self.path, bytes);
    }
}

/// A section's name, a key and its value.
type Grants = Vec<(&'static str, &'static str, String)>;

fn random_grants(random: &mut Random, isolated: &[&'static str]) -> Grants {
    let mut grants = Grants::new();
    for name in isolated {
        for _ in 0..random.below(4) {
            let key = random.pick(&["call", "call", "subscribe", "emit"]);
            let value = match random.below(5) {
                0 => "codec.hex.encode".to_owned(),
                1 | 2 => format!("{}.get", random.pick(&NAMES)),
                _ => format!("{}.*", random.pick(&NAMES)),
            };
            grants.push((name, key, value));
        }
    }
    grants
}

/// The whole rule: an add-on has what is its own, and what a line of its section gives.
fn is_granted(grants: &Grants, addon: &str, key: &str, name: &str) -> bool {
    let covers = |pattern: &str| {
        pattern == name
            || pattern
                .strip_suffix('*')
                .is_some_and(|it| name.starts_with(it))
    };
    covers(&format!("{addon}.*"))
        || grants
            .iter()
            .any(|grant| (grant.0, grant.1) == (addon, key) && covers(&grant.2))
}

/// How often each kind of thing was seen, so that the test cannot pass by trying nothing.
#[derive(Debug, Default)]
struct Tally {
    allowed: usize,
    denied: usize,
    secrets: usize,
    loaded_on_demand: usize,
    updates: usize,
}

#[derive(Debug)]
struct World {
    files: Vec<File>,
    isolated: Vec<&'static str>,
    extensions: Vec<&'static str>,
    has_loose: bool,
    /// Those in force.
    grants: Grants,
    /// Those that were ever written.
    all_grants: Grants,
    /// The names that a line or a command has asked for.
    asked: BTreeSet<&'static str>,
    commands: Vec<String>,
}

impl World {
    fn random(random: &mut Random) -> Self {
        let mut files = Vec::new();
        for folder in ["addons", "next"] {
            files.extend(NAMES.map(|name| File::random(random, folder, name)));
        }
        files.push(File::random(random, "next", SPARE));
        files.push(File::random(random, "loose", "extra"));
        let mut some = |one_in| -> Vec<_> {
            let names = NAMES.into_iter();
            names.filter(|_| random.below(one_in) == 0).collect()
        };
        let isolated = some(2);
        let extensions = some(3);
        let grants = random_grants(random, &isolated);
        Self {
            files,
            asked: isolated.iter().chain(&extensions).copied().collect(),
            isolated,
            extensions,
            // Under qemu it would need a key, and so a name.
            has_loose: random.below(2) == 0 && target() == Target::Native,
            all_grants: grants.clone(),
            grants,
            commands: Vec::new(),
        }
    }

    fn configure(&self, scratch: &Scratch, grants: &Grants) {
        let mut lines = vec!["extension_dir = addons\ninstall_dir = installed".to_owned()];
        lines.extend(self.has_loose.then(|| format!("isolate = {LOOSE}")));
        lines.extend(self.extensions.iter().map(|it| format!("extension = {it}")));
        for name in self.isolated.iter().chain(&self.extensions) {
            lines.push(format!("{name}.key = {name}"));
        }
        lines.extend(self.isolated.iter().flat_map(|name| emulation_keys(name)));
        for name in &self.isolated {
            lines.push(format!("[isolate:{name}]"));
            let own = grants.iter().filter(|grant| grant.0 == *name);
            lines.extend(own.map(|(_, key, value)| format!("{key} = {value}")));
        }
        scratch.write("board.ini", lines.join("\n"));
    }

    fn command(&mut self, random: &mut Random, scratch: &Scratch, shell: &mut Shell) {
        let name = random.pick(&NAMES);
        let update = &self.files[NAMES.len() + random.below(NAMES.len() + 1)];
        let (line, asked) = match random.below(9) {
            0 => (format!("load {name}"), Some(name)),
            1 => (format!("new {name}.port"), Some(name)),
            2 => (format!("load {}", update.path), Some(update.declares)),
            3 | 4 => (format!("install {}", update.path), Some(update.declares)),
            5 => (format!("reload {name}"), None),
            6 => (format!("unload {name}"), None),
            7 => (format!("rollback {name}"), None),
            _ => ("reconfigure".to_owned(), None),
        };
        self.asked.extend(asked);
        if line == "reconfigure" {
            let grants = random_grants(random, &self.isolated);
            self.all_grants.extend(grants.clone());
            self.configure(scratch, &grants);
            if shell.ask(&line)["ok"] == true {
                self.grants = grants;
            }
            self.configure(scratch, &self.grants);
        } else {
            self.check_conflict(shell.ask(&line)["error"]["message"].as_str());
        }
        self.commands.push(line);
    }

    /// A module gives way to an isolated one only by a conflict that it declares itself.
    fn check_conflict(&self, reason: Option<&str>) {
        let Some((loser, winner)) = reason.and_then(|it| it.split_once(": conflicts with ")) else {
            return;
        };
        let loser = &loser[loser.len() - SPARE.len()..];
        let winner = &winner[..SPARE.len()];
        let objects =
            |file: &File| file.declares == loser && file.relations.contains(&('X', winner));
        assert!(
            !self.isolated.contains(&winner) || self.files.iter().any(objects),
            "{winner} displaced {loser}: {self:#?}"
        );
    }

    /// Has each isolated add-on try some calls and topics.
    fn probe(&self, random: &mut Random, shell: &mut Shell, tally: &mut Tally) {
        for row in shell.ok("list")["modules"].as_array().unwrap() {
            self.check_conflict(row["reason"].as_str());
            if row["state"] != "running" || !row["isolated"].is_object() {
                continue;
            }
            let addon = row["name"].as_str().unwrap();
            let method = random.pick(&["encode", "decode"]);
            let tries = ["call", "subscribe", "emit"].map(|key| {
                let name = format!("{}.get", random.pick(&DECLARABLE));
                (key, format!("{addon}.{key} {name}"), name)
            });
            let by_handle = format!("{addon}.use {method} @1");
            let by_handle = ("call", by_handle, format!("codec.hex.{method}"));
            for (key, line, name) in tries.into_iter().chain([by_handle]) {
                let reply = shell.ask(&line);
                let is_allowed = !reply["error"].to_string().contains("may not");
                assert_eq!(
                    is_allowed,
                    is_granted(&self.grants, addon, key, &name),
                    "{line}: {reply}: {self:#?}"
                );
                tally.allowed += usize::from(is_allowed);
                tally.denied += usize::from(!is_allowed);
            }
        }
        assert_eq!(shell.ok("crc.crc32 1"), 2_212_294_583_u32, "{self:#?}");
    }

    /// Whether the start of `user` may load the module `name`.
    fn may_load(&self, user: &File, name: &'static str) -> bool {
        let names_it = |grant: &(&str, &str, String)| {
            (grant.0, grant.1) == (user.declares, "call") && grant.2.starts_with(name)
        };
        let is_isolated = self.isolated.contains(&user.declares) || user.path == LOOSE;
        user.relations.contains(&('R', name))
            && (!is_isolated || self.all_grants.iter().any(names_it))
    }

    /// Judges each start that the log tells of.
    fn check_starts(&self, log: &[&str], host: u32, tally: &mut Tally) {
        let mut allowed = self.asked.clone();
        let loose = self.files.last().filter(|_| self.has_loose);
        allowed.extend(loose.map(|file| file.declares));
        for _ in NAMES {
            let users: Vec<_> = self
                .files
                .iter()
                .filter(|it| allowed.contains(it.declares))
                .collect();
            let is_needed =
                |name: &&'static str| users.iter().any(|user| self.may_load(user, name));
            allowed.extend(NAMES.into_iter().filter(is_needed));
        }
        for line in log {
            let [name, "ran", index, process, secret] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                continue;
            };
            let file = &self.files[index.parse::<usize>().unwrap()];
            let context = format!("{line}: {self:#?}");
            let must_be_isolated = self.isolated.contains(&file.own)
                || self.isolated.contains(&file.declares)
                || file.path == LOOSE
                || loose.is_some_and(|loose| (loose.declares, file.declares) == (SPARE, SPARE));
            // What is installed under the loose file's name may be its update, and so is isolated too.
            let is_installed = |other: &File| {
                other.declares == file.declares
                    && self.commands.contains(&format!("install {}", other.path))
            };
            let may_be_update = loose.is_some_and(|loose| loose.declares == file.declares)
                && self.files.iter().any(is_installed);
            match process == host.to_string() {
                true => assert!(!must_be_isolated, "{context}"),
                false => assert!(must_be_isolated || may_be_update, "{context}"),
            }
            assert_eq!(name, format!("{}:", file.declares), "{context}");
            assert_ne!(file.declares, "modreg", "{context}");
            assert!(
                ["<>", &format!("<{}>", file.own)].contains(&secret),
                "{context}"
            );
            assert!(allowed.contains(file.declares), "{context}");
            tally.secrets += usize::from(secret != "<>");
            tally.loaded_on_demand += usize::from(!self.asked.contains(file.declares));
            tally.updates += usize::from(file.path.starts_with("next"));
        }
    }
}

#[test]
fn no_isolated_add_on_gains_a_right_that_the_configuration_does_not_give() {
    let template = template();
    let mut tally = Tally::default();
    for seed in 0..rounds(60, 12) {
        let random = &mut Random(seed.into());
        let scratch = Scratch::default();
        let mut world = World::random(random);
        for (index, file) in world.files.iter().enumerate() {
            file.write(&scratch, &template, index);
        }
        world.configure(&scratch, &world.grants);
        // The second start finds what the first has installed.
        for commands in [6, 0] {
            let mut shell = Shell::start(bare_board().current_dir(&scratch.0), "-c board.ini");
            let host = shell.child().id();
            shell.ok("new codec.hex");
            world.probe(random, &mut shell, &mut tally);
            for _ in 0..commands {
                world.command(random, &scratch, &mut shell);
                world.probe(random, &mut shell, &mut tally);
            }
            world.check_starts(&shell.finish().log(), host, &mut tally);
        }
    }
    let counts = [
        tally.allowed,
        tally.denied,
        tally.secrets,
        tally.loaded_on_demand,
        tally.updates,
    ];
    assert!(!counts.contains(&0), "{tally:?}");
}
