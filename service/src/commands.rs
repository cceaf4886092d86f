//! The commands that the command line, the shell and the service share.

use crate::calls::Caller;
use crate::doc::Doc;
use crate::environment::Environment;
use crate::events::Patterns;
use crate::releases::Releases;
use crate::request::{self, Request};
use crate::secrets;
use crate::session::{Change, Held, Session, Wait};
use crate::verbs::Verb;
use crate::words::{self, ItemRoom, MAX_WORDS, Word};
use core::fmt::Display;
use modreg::text::{OneLine, cut, folder, same};
use modreg::{Error, Item, Level, Lifetime, Recipient, Registry, Setting, SettingType, error};
use modreg_linux::sys::{PageVec, float};

pub use crate::calls::ResultBuffer;
pub use crate::stats::Stats;

/// Lends the patterns that a session watches.
pub type Watches<'c, 'r> =
    &'c dyn Fn(&Registry<'r>, &dyn Fn(&mut Patterns) -> Result<(), Error>) -> Result<(), Error>;

/// What one command works with.
pub struct Command<'c, 'r> {
    pub registry: &'c mut Registry<'r>,
    pub environment: &'c Environment<'c>,
    pub releases: &'c Releases,
    pub session: &'c mut Session,
    pub watches: Watches<'c, 'r>,
    /// Takes the outcome of a deferred call.
    pub recipient: &'r dyn Recipient,
    pub buffer: &'c mut ResultBuffer,
    pub stats: &'c mut Stats,
}

/// The buffers of whichever command is running, and what all commands count in.
#[derive(Default)]
pub struct Buffers {
    pub result: ResultBuffer,
    pub reply: PageVec,
    pub stats: Stats,
}

impl Buffers {
    pub const fn new() -> Self {
        Self {
            result: ResultBuffer::new(),
            reply: PageVec::new(),
            stats: Stats::new(),
        }
    }
}

type Fill<'f, 'c, 'r> = &'f mut dyn FnMut(&mut Command<'c, 'r>, &mut Doc<'_>) -> Result<(), Error>;

impl<'c, 'r> Command<'c, 'r> {
    /// Writes the reply of the command that `fill` runs.
    pub(crate) fn reply(&mut self, doc: &mut Doc<'_>, fill: Fill<'_, 'c, 'r>) -> Result<(), Error> {
        let mode = float::Mode::current();
        self.session.was_denied = false;
        let outcome = doc.reply(&mut |doc| fill(self, doc));
        mode.restore();
        outcome
    }

    /// Goes on with the command that the session waits for, and writes its reply as [`Command::run`] does.
    pub fn resume(&mut self, doc: &mut Doc<'_>) -> Result<(), Error> {
        let mut wait = core::mem::take(&mut self.session.wait);
        self.reply(doc, &mut |command, doc| match core::mem::take(&mut wait) {
            Wait::Health(survey) => command.health(survey, doc),
            Wait::Change(change) => command.change(change),
            #[cfg(feature = "dlopen")]
            Wait::Update(pending) => command.update(pending.update, doc),
            _ => Ok(()),
        })
    }

    /// Runs a command of one word or more, and writes its reply. If the session then waits, that is
    /// to be thrown away: the real one comes later.
    pub fn run(&mut self, words: &mut [Word<'_>], doc: &mut Doc<'_>) -> Result<(), Error> {
        self.reply(doc, &mut |command, doc| {
            let mut words = words.iter_mut().map(|word| Word {
                bytes: &mut *word.bytes,
                quoted: word.quoted,
            });
            let first = words.next().unwrap_or_default().text()?;
            if !cut(first, b'.').1.is_empty() {
                return command.call(first, &mut words, doc);
            }
            let verb = Verb::named(first)?;
            let mut next = || words.next().ok_or_else(|| verb.misuse())?.text();
            match first {
                "call" => command.call(next()?, &mut words, doc),
                "new" => {
                    let class = next()?;
                    let pair = |word| {
                        Word::text(word)?
                            .split_once('=')
                            .ok_or_else(|| verb.misuse())
                    };
                    let settings: heapless::Vec<_, MAX_WORDS> = words
                        .map(|word| pair(word).map(|(name, value)| Item::keyed(name, value)))
                        .collect::<Result<_, _>>()?;
                    command.create(class, &settings, doc)
                }
                _ => {
                    let args = words.take(6).map(Word::text);
                    let args: heapless::Vec<_, 6> = args.collect::<Result<_, _>>()?;
                    command.simple(verb, &args, doc)
                }
            }
        })
    }

    pub(crate) fn caller(&mut self) -> Caller<'_, 'r> {
        Caller {
            registry: self.registry,
            session: self.session,
            stats: self.stats,
            recipient: self.recipient,
            buffer: self.buffer,
        }
    }

    fn call<'w>(
        &mut self,
        name: &str,
        words: &mut dyn Iterator<Item = Word<'w>>,
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        let attached = core::mem::take(&mut self.session.attached);
        attached.check().map_err(|error| error.within(&name))?;
        let mut caller = self.caller();
        let callee = caller.find(name)?;
        let mut items = ItemRoom::default();
        let handles = &mut |name: &str| caller.handle(name);
        let args = words::arguments(
            words,
            callee.signature,
            &mut items,
            &attached.files,
            handles,
        )
        .map_err(|error| error.within(&name))?;
        caller.call(&callee, &args, doc)
    }

    pub(crate) fn create(
        &mut self,
        class: &str,
        settings: &[Item<'_>],
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        self.session
            .permit(self.registry, self.stats, "new", class)?;
        if !folder(class).is_empty() {
            return Err(Verb::named("new")?.misuse());
        }
        let lifetime = if self.session.grouped {
            Lifetime::Request
        } else {
            Lifetime::Lasting
        };
        let object = if self.session.peer.is_limited {
            let mut keys = settings.iter().filter_map(|item| item.key.as_str());
            if let Some(key) = keys.find(|key| is_path_of_class(self.registry, class, key)) {
                return Err(self.deny_path("new", &format_args!("{class}.{key}")));
            }
            // Unlike the owner, it loads no add-on in this way.
            self.registry.create(class, settings, lifetime)?
        } else {
            self.registry.load_class(class, settings, lifetime)?
        };
        self.session
            .show(self.registry, self.stats, doc, object.into())
    }

    /// A module opens a `path` setting with the board's rights, so a limited client never chooses one.
    fn deny_path(&mut self, verb: &str, setting: &dyn Display) -> Error {
        let error = error!(
            Denied,
            "{verb}: denied, since {setting} is a path, which only the owner chooses: set it in the configuration, for a class under [MODULE.CLASS:NAME]"
        );
        self.session.refuse(self.registry, self.stats, error)
    }

    /// Refuses what the session may not do, of the commands that [`Command::simple`] runs.
    fn permit(&mut self, verb: &str, subject: &str) -> Result<(), Error> {
        let registry = &*self.registry;
        self.session.permit(registry, self.stats, verb, subject)?;
        let object = || self.session.held.find(registry, subject);
        let is_instance = || object().is_ok_and(|handle| Held::is_instance(registry, handle));
        match verb {
            _ if !self.session.peer.is_limited => Ok(()),
            "set" | "save" if secrets::ask_setting(registry, subject, is_path) == Some(true) => {
                Err(self.deny_path(verb, &subject))
            }
            "drop" if is_instance() => {
                let error = error!(
                    Denied,
                    "drop {subject}: denied, since an instance is the owner's"
                );
                Err(self.session.refuse(registry, self.stats, error))
            }
            _ => Ok(()),
        }
    }

    /// Logs who asked for a change, and how it went. No value is shown, since it may be a secret.
    pub(crate) fn audit(&self, command: &dyn Display, failure: Option<&str>) {
        if self.session.was_denied {
            return;
        }
        let outcome = failure.unwrap_or("done");
        let (level, who): (_, &dyn Display) = if self.session.remote {
            (Level::Info, &self.session.peer)
        } else {
            (Level::Debug, &"the shell")
        };
        let line = format_args!("{who}: {command}: {outcome}");
        self.registry.log(level, "modreg", &OneLine(line));
    }

    /// Runs any command but `call` and `new`.
    pub(crate) fn simple(
        &mut self,
        verb: &Verb,
        args: &[&str],
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        let subject = args.first().copied().unwrap_or("");
        if request::takes_options(verb.name().as_bytes()) {
            return self.request(verb, Request::parse(verb, args)?, doc);
        }
        self.permit(verb.name(), subject)?;
        match (verb.name(), args) {
            (verb @ ("unload" | "reload"), [_]) | (verb @ "reconfigure", []) => {
                let name = subject
                    .try_into()
                    .map_err(|_| error!(NotFound, "no name is that long"))?;
                self.change(Change { verb, name })
            }
            _ if verb.is_audited => {
                let result = self.amend(verb, args);
                let name = verb.name();
                let cause = |error| secrets::cause(self.registry, name, subject, error);
                let shown = secrets::for_log(self.registry, name, subject);
                let failure = result.as_ref().err().map(cause);
                self.audit(&format_args!("{name} {shown}"), failure);
                result
            }
            _ => self.look(verb, args, doc),
        }
    }

    #[cfg(not(feature = "dlopen"))]
    pub(crate) fn request(
        &mut self,
        verb: &Verb,
        request: Request<'_>,
        _: &mut Doc<'_>,
    ) -> Result<(), Error> {
        self.permit(verb.name(), request.subject)?;
        request.check(verb)?;
        Err(error!(
            Unsupported,
            "{}: this build cannot load any add-ons", request.subject
        ))
    }
}

pub(crate) fn is_path(setting: &Setting<'_>) -> bool {
    setting.kind == SettingType::Path
}

fn is_path_of_class(registry: &Registry<'_>, class: &str, key: &str) -> bool {
    let (module, class) = cut(class, b'.');
    registry.module(module).is_ok_and(|module| {
        let classes = module.note().classes();
        classes
            .filter(|own| same(own.name(), class))
            .flat_map(|own| own.settings())
            .any(|(setting, _)| same(setting.name, key) && is_path(&setting))
    })
}
