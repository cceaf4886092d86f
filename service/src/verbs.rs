//! The table of commands: their usage, their meaning, and their form in Varlink.

use modreg::text::{Hint, cut};
use modreg::{Error, error};

pub struct Verb {
    pub usage: &'static str,
    pub(crate) meaning: &'static str,
    /// Its parameters as a method of `modreg.board`, and its reply, if it is one.
    pub(crate) method: Option<(&'static str, &'static str)>,
    /// It changes the board, so the log says who asked for it.
    pub(crate) is_audited: bool,
}

const fn look(
    usage: &'static str,
    meaning: &'static str,
    parameters: &'static str,
    reply: &'static str,
) -> Verb {
    Verb {
        usage,
        meaning,
        method: Some((parameters, reply)),
        is_audited: false,
    }
}

const fn change(usage: &'static str, meaning: &'static str, parameters: &'static str) -> Verb {
    Verb {
        usage,
        meaning,
        method: Some((parameters, "")),
        is_audited: true,
    }
}

const fn of_release(usage: &'static str, meaning: &'static str, parameters: &'static str) -> Verb {
    Verb {
        is_audited: true,
        ..look(usage, meaning, parameters, "result: ?object")
    }
}

/// Varlink has connections and streams in place of these.
const fn of_lines(usage: &'static str, meaning: &'static str) -> Verb {
    Verb {
        usage,
        meaning,
        method: None,
        is_audited: false,
    }
}

const NAME: &str = "name: string";
const ATTEMPT: &str = "name: ?string, id: ?string";
const PAIR: &str = "key: string, value: string";

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    look("list", "modules and instances, with their states", "", "result: object"),
    look("info [NAME]", "all about one of them, or about the whole board", "name: ?string", "result: object"),
    look("stats [NAME]", "calls, failures and times, of one module or of all", "name: ?string", "result: object"),
    look("health [NAME]", "asks one module's health hook, or all, and fails if one does", "name: ?string", "result: object"),
    look("metrics", "stats, health and releases, in Prometheus's text format", "", "result: string"),
    look("log [NAME]", "recent lines of the log, of one module or of all", "name: ?string", "result: []object"),
    change("log_level NAME LEVEL", "a module's level: error, warning, info, debug or default", "name: string, level: string"),
    look("call TARGET.FUNCTION [ARG]...", "TARGET is a module, an instance or @N; the word call is optional", "function: string, args: ?[]object", "result: ?object"),
    look("get KEY", "a setting's value", "key: string", "result: object"),
    change("set KEY VALUE", "lasts, except inside a group", PAIR),
    change("save KEY VALUE", "sets it, and keeps it for later starts", PAIR),
    change("unsave KEY", "goes back to what the files say", "key: string"),
    look("new MODULE.CLASS [KEY=VALUE]...", "makes an object and prints its @N", "name: string, settings: ?[string]string", "result: string"),
    look("drop @N", "ends an object or resource", "handle: string", ""),
    look("classes KIND", "the running classes of a kind", "kind: string", "result: []string"),
    of_lines("begin", "opens a group of lines that share one request"),
    of_lines("end", "closes it"),
    change("load NAME", "loads an add-on", NAME),
    change("start NAME", "retries a failed module or instance", NAME),
    change("unload NAME", "stops an add-on and forgets it", NAME),
    change("reload NAME", "switches an add-on to the file now on disk", NAME),
    of_release("install FILE [OPTION]...", "puts a bundle or an add-on on trial; takes --hold, --older and --id WORD", "file: string, hold: ?bool, older: ?bool, id: ?string"),
    look("wait NAME [--id WORD]", "waits for the outcome of a trial, and fails if that does", ATTEMPT, "result: object"),
    of_release("commit NAME [--id WORD]", "ends a trial, and keeps the release", ATTEMPT),
    of_release("rollback NAME [--id WORD]", "goes back one release", ATTEMPT),
    of_release("uninstall NAME", "goes back to the image's copy, or to none", NAME),
    look("releases", "what was installed, and what became of it", "", "result: object"),
    change("forgive NAME", "ends a quarantine", NAME),
    change("reconfigure", "reads the configuration again", ""),
    look("watch TOPIC", "prints events; a final * matches any rest", "topic: string", "topic: string, value: ?object, dropped: ?int"),
    of_lines("unwatch [TOPIC]", "ends that watch, or all"),
    change("poweroff", "only when the board is init", ""),
    change("reboot", "only when the board is init", ""),
    look("help [NAME]", "this list, or what a command, module, function or setting is", "name: ?string", "result: string"),
    look("complete LINE", "the words that the last word of a line may become", "line: string", "result: []string"),
    of_lines("exit", "ends the session"),
];

impl Verb {
    pub fn name(&self) -> &'static str {
        cut(self.usage, b' ').0
    }

    pub(crate) fn named(name: &str) -> Result<&'static Self, Error> {
        let wanted = if name == "quit" { "exit" } else { name };
        let unknown = || {
            let hint = match name {
                "stop" | "remove" => Hint(Some("unload")),
                "restart" => Hint(Some("reload")),
                "ls" | "status" => Hint(Some("list")),
                _ => Hint::new(name, &mut VERBS.iter().map(Self::name)),
            };
            error!(NotFound, "no command {name}{hint}")
        };
        VERBS
            .iter()
            .find(|verb| verb.name() == wanted)
            .ok_or_else(unknown)
    }

    pub(crate) fn misuse(&self) -> Error {
        error!(Arguments, "usage: {}", self.usage)
    }
}
