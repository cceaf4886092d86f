//! The words that may end a line, of those that a session may use. Not part of the interface.

use crate::log::{LEVELS, OWN_NAME};
use crate::session::Session;
use crate::targets::Target;
use crate::verbs::{VERBS, Verb};
use crate::words::name_of;
use core::fmt::Arguments;
use modreg::Registry;
use modreg::text::cut;

type Visit<'v> = &'v mut dyn FnMut(&str);

struct Completion<'c, 'r> {
    registry: &'c Registry<'r>,
    session: &'c Session,
    /// What has been typed of the word.
    start: &'c str,
}

/// Shows `visit` each word that the last word of `line` may become. One that ends in `.` or `=` goes on.
pub fn each_word(registry: &Registry<'_>, session: &Session, line: &str, visit: Visit<'_>) {
    let (before, start) = line.rsplit_once([' ', '\t']).unwrap_or(("", line));
    let own = Completion {
        registry,
        session,
        start,
    };
    let mut words = before.split_ascii_whitespace();
    let first = words.next().map(Verb::named);
    let verb = match first {
        None => return own.commands(visit),
        Some(Ok(verb)) if session.peer.may_use(registry.config(), verb.name()) => verb,
        Some(_) => return,
    };
    let name = verb.name();
    let argument = cut(cut(verb.usage, b' ').1, b' ')
        .0
        .trim_matches(['[', ']']);
    match (name, argument, words.next()) {
        ("help", _, None) => own.commands(visit),
        // An add-on that can be loaded is not among the modules yet.
        ("load", ..) => {}
        (_, "TARGET.FUNCTION", None) => own.dotted(Completion::functions, name, visit),
        (_, "KEY", None) => own.dotted(Completion::keys, name, visit),
        (_, "MODULE.CLASS", None) => own.dotted(Completion::classes, name, visit),
        (_, "NAME", None) => own.names(name, visit),
        ("new", _, Some(class)) => own.class_keys(class, visit),
        ("log_level", _, Some(_)) if words.next().is_none() => {
            LEVELS
                .iter()
                .for_each(|level| own.offer(format_args!("{}", level.0), visit));
        }
        _ => {}
    }
}

/// Shows each name after the dot of a target that the session may give to a command.
type Members<'c, 'r> = fn(&Completion<'c, 'r>, &str, &str, Visit<'_>);

impl<'c, 'r> Completion<'c, 'r> {
    fn offer(&self, word: Arguments<'_>, visit: Visit<'_>) {
        let word = name_of(word);
        // The name of a module without a note may hold anything.
        if word.starts_with(self.start) && word.bytes().all(|byte| byte.is_ascii_graphic()) {
            visit(&word);
        }
    }

    fn may(&self, verb: &str, subject: Arguments<'_>) -> bool {
        self.session
            .peer
            .may(self.registry.config(), verb, &name_of(subject))
    }

    fn commands(&self, visit: Visit<'_>) {
        for verb in VERBS.iter().map(Verb::name) {
            if self.session.peer.may_use(self.registry.config(), verb) {
                self.offer(format_args!("{verb}"), visit);
            }
        }
        if self.session.peer.may_use(self.registry.config(), "call") {
            self.dotted(Self::functions, "call", visit);
        }
    }

    fn each_target(&self, with_instances: bool, visit: Visit<'_>) {
        self.registry
            .modules()
            .for_each(|module| visit(module.name()));
        if with_instances {
            self.registry
                .instances()
                .for_each(|instance| visit(instance.name));
        }
    }

    fn names(&self, verb: &str, visit: Visit<'_>) {
        let mut consider = |name: &str| {
            if self.may(verb, format_args!("{name}")) {
                self.offer(format_args!("{name}"), visit);
            }
        };
        self.each_target(matches!(verb, "info" | "stats" | "start"), &mut consider);
        if matches!(verb, "log" | "log_level") {
            consider(OWN_NAME);
        }
    }

    /// Before the dot, the targets that have members. After it, the members.
    fn dotted(&self, members: Members<'c, 'r>, verb: &str, visit: Visit<'_>) {
        if let Some((target, _)) = self.start.split_once('.') {
            let offer = &mut |member: &str| self.offer(format_args!("{target}.{member}"), visit);
            return members(self, verb, target, offer);
        }
        self.each_target(true, &mut |target| {
            let mut has_any = false;
            if target.starts_with(self.start) {
                members(self, verb, target, &mut |_| has_any = true);
            }
            if has_any {
                self.offer(format_args!("{target}."), visit);
            }
        });
    }

    fn functions(&self, _: &str, target: &str, visit: Visit<'_>) {
        if let Ok(target) = Target::find(self.registry, self.session, target) {
            target.each_function(self.registry, self.session, &mut |signature, _| {
                visit(signature.name())
            });
        }
    }

    fn keys(&self, verb: &str, target: &str, visit: Visit<'_>) {
        let _ = self.registry.settings(target, &mut |info| {
            if self.may(verb, format_args!("{target}.{}", info.setting.name)) {
                visit(info.setting.name);
            }
        });
    }

    fn classes(&self, verb: &str, target: &str, visit: Visit<'_>) {
        let Ok(module) = self.registry.module(target) else {
            return;
        };
        for class in module.note().classes().filter(|class| !class.is_resource()) {
            if self.may(verb, format_args!("{target}.{}", class.name())) {
                visit(class.name());
            }
        }
    }

    fn class_keys(&self, class: &str, visit: Visit<'_>) {
        let found = Target::find(self.registry, self.session, class).ok();
        let found = found.filter(|_| self.may("new", format_args!("{class}")));
        if let Some(class) = found.and_then(|target| target.class) {
            class
                .settings()
                .for_each(|(setting, _)| self.offer(format_args!("{}=", setting.name), visit));
        }
    }
}
