//! The commands that the command line, the shell and the service share.

use crate::calls::{self, Caller};
use crate::change::{self, Change};
use crate::doc::Doc;
use crate::environment::{Environment, Power};
use crate::events::{self, Patterns};
use crate::health::Survey;
use crate::releases::{self, Releases};
use crate::request::{self, Request};
use crate::secrets;
use crate::session::{Held, Session, Wait};
use crate::verbs::Verb;
use crate::words::{self, ItemRoom, MAX_WORDS, Reader, Word};
use crate::{complete, describe, help, log, metrics};
use core::cell::RefCell;
use core::fmt::Display;
use modreg::text::{OneLine, cut, folder, same};
use modreg::{
    Error, Item, Level, Lifetime, MAX_PARAMS, Recipient, Registry, Setting, SettingType, Type,
    Value, error,
};
use modreg_linux::sys::{PageVec, float};
use modreg_update::Draft;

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
    pub buffer: &'c mut calls::ResultBuffer,
    pub stats: &'c mut Stats,
}

/// The buffers of whichever command is running, and what all commands count in.
#[derive(Default)]
pub struct Buffers {
    pub result: calls::ResultBuffer,
    pub reply: PageVec,
    pub stats: Stats,
}

impl Buffers {
    pub const fn new() -> Self {
        Self {
            result: calls::ResultBuffer::new(),
            reply: PageVec::new(),
            stats: Stats::new(),
        }
    }
}

type Fill<'f, 'c, 'r> =
    &'f mut dyn FnMut(&mut Command<'c, 'r>, &mut Doc<'_>, &str) -> Result<(), Error>;

impl<'c, 'r> Command<'c, 'r> {
    /// Writes the reply of the command that `fill` runs.
    pub(crate) fn reply(&mut self, doc: &mut Doc<'_>, fill: Fill<'_, 'c, 'r>) -> Result<(), Error> {
        let mode = float::Mode::current();
        self.session.was_denied = false;
        let outcome = doc.reply(&mut |doc, key| fill(self, doc, key));
        mode.restore();
        outcome
    }

    /// Goes on with the command that the session waits for, and writes its reply as [`Command::run`] does.
    pub fn resume(&mut self, doc: &mut Doc<'_>) -> Result<(), Error> {
        self.reply(
            doc,
            &mut |command, doc, key| match core::mem::take(&mut command.session.wait) {
                Wait::Health(survey) => command.health(survey, doc, key),
                Wait::Change(change) => command.change(change),
                #[cfg(feature = "dlopen")]
                Wait::Update(pending) => command.update(pending.update, doc, key),
                _ => Ok(()),
            },
        )
    }

    /// Runs a command of one word or more, and writes its reply. If the session then waits, that is
    /// to be thrown away: the real one comes later.
    pub fn run(&mut self, words: &mut [Word<'_>], doc: &mut Doc<'_>) -> Result<(), Error> {
        self.reply(doc, &mut |command, doc, key| {
            let mut words = words.iter_mut().map(|word| Word {
                bytes: &mut *word.bytes,
                quoted: word.quoted,
            });
            let first = words.next().unwrap_or_default().text()?;
            if !cut(first, b'.').1.is_empty() {
                return command.call(first, &mut words, doc, key);
            }
            let verb = Verb::named(first)?;
            let mut next = || words.next().ok_or_else(|| verb.misuse())?.text();
            match first {
                "call" => command.call(next()?, &mut words, doc, key),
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
                    command.create(class, &settings, doc, key)
                }
                _ => command.simple(
                    verb,
                    &words
                        .take(6)
                        .map(Word::text)
                        .collect::<Result<heapless::Vec<_, 6>, _>>()?,
                    doc,
                    key,
                ),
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
        key: &str,
    ) -> Result<(), Error> {
        let descriptors = self.session.attached.duplicate();
        let descriptors = descriptors.map_err(|error| error.within(&name))?;
        let caller = RefCell::new(self.caller());
        let callee = caller.borrow_mut().find(name)?;
        let handles = |name: &str| {
            let value = caller.borrow_mut().handle(name)?;
            value
                .as_handle()
                .map(|handle| (handle, value == Value::resource(handle)))
                .ok_or_else(|| error!(Stale, "{name} is no object"))
        };
        let params: heapless::Vec<_, MAX_PARAMS> = callee.signature.params().collect();
        let words: heapless::Vec<_, { MAX_PARAMS + 1 }> = words.take(MAX_PARAMS + 1).collect();
        let arrays = words
            .iter()
            .zip(&params)
            .filter(|(_, param)| matches!(param.kind, Type::Array | Type::Any));
        let count = arrays.map(|(word, _)| words::most_items(word.bytes)).sum();
        let mut items = ItemRoom::default();
        let mut params = params.iter();
        let mut reader = Reader {
            items: words::lend(&mut items, usize::min(count, words::MAX_ITEMS))?,
            descriptors: &descriptors,
            handles: &handles,
        };
        let mut args = heapless::Vec::<_, { MAX_PARAMS + 1 }>::new();
        for Word { bytes, quoted } in words {
            // The registry words the error for one too many.
            let value = params.next().map_or(Ok(Value::NULL), |param| {
                reader
                    .value(Word { bytes, quoted }, param.kind)
                    .map_err(|error| error.within(&param.name))
            });
            let _ = args.push(value.map_err(|error| error.within(&name))?);
        }
        caller.borrow_mut().call(&callee, &args, doc, key)
    }

    pub(crate) fn create(
        &mut self,
        class: &str,
        settings: &[Item<'_>],
        doc: &mut Doc<'_>,
        key: &str,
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
            .show((self.registry, self.stats), doc, key, object.into())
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
        let is_instance = |handle| Held::is_instance(registry, handle);
        match verb {
            _ if !self.session.peer.is_limited => Ok(()),
            "set" | "save" if secrets::ask_setting(registry, subject, is_path) == Some(true) => {
                Err(self.deny_path(verb, &subject))
            }
            "drop"
                if self
                    .session
                    .held
                    .find(registry, subject)
                    .is_ok_and(is_instance) =>
            {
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
        self.registry.log(
            level,
            "modreg",
            &OneLine(format_args!("{who}: {command}: {outcome}")),
        );
    }

    fn attempt(&mut self, change: &Change) -> Result<(), Error> {
        match change {
            Change::Unload(name) => self.registry.try_unload(name),
            Change::Reload(name) => self.registry.try_reload(name),
            Change::Reconfigure => self.environment.try_reconfigure(self.registry),
        }
    }

    fn change(&mut self, change: Change) -> Result<(), Error> {
        let is_anothers = self.registry.is_winding_down();
        let mut result = self.attempt(&change);
        if self.registry.must_try_again(&result) {
            if !(self.session.grouped && self.session.remote) {
                self.session.wait = Wait::Change(change);
                return Ok(());
            }
            let called_off = if is_anothers {
                Ok(())
            } else {
                self.registry.call_off_wind_down()
            };
            result = called_off.and(Err(error!(
                Busy,
                "that must wait for pending work, and {}",
                calls::NO_WAIT_IN_GROUP
            )));
        } else if result.is_err() && !self.registry.is_winding_down() {
            // It may have failed before it came to the modules that have wound down for it.
            let _ = self.registry.call_off_wind_down();
        }
        self.audit(&change, result.as_ref().err().map(Error::message));
        result
    }

    fn health(&mut self, survey: Survey, doc: &mut Doc<'_>, key: &str) -> Result<(), Error> {
        if survey.conclude(self.registry, doc, key)? {
            return Ok(());
        } else if self.session.grouped && self.session.remote {
            return Err(error!(
                Busy,
                "a health hook has yet to answer, and {}",
                calls::NO_WAIT_IN_GROUP
            ));
        }
        self.session.wait = Wait::Health(survey);
        Ok(())
    }

    /// Runs any command but `call` and `new`.
    pub(crate) fn simple(
        &mut self,
        verb: &Verb,
        args: &[&str],
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Result<(), Error> {
        let subject = args.first().copied().unwrap_or("");
        if request::takes_options(verb.name().as_bytes()) {
            return self.request(verb, Request::parse(verb, args)?, doc, key);
        }
        self.permit(verb.name(), subject)?;
        let change = match (verb.name(), args) {
            ("unload", [name]) => Change::Unload(change::name(name)?),
            ("reload", [name]) => Change::Reload(change::name(name)?),
            ("reconfigure", []) => Change::Reconfigure,
            ("health", [] | [_]) => {
                let survey = Survey::begin(self.registry, args.first().copied())?;
                return self.health(survey, doc, key);
            }
            _ if verb.is_audited => {
                let result = self.amend(verb, args);
                let name = verb.name();
                let cause = |error| secrets::cause(self.registry, name, subject, error);
                self.audit(
                    &format_args!("{name} {}", secrets::for_log(self.registry, name, subject)),
                    result.as_ref().err().map(cause),
                );
                return result;
            }
            _ => return self.look(verb, args, doc, key),
        };
        self.change(change)
    }

    #[cfg(not(feature = "dlopen"))]
    pub(crate) fn request(
        &mut self,
        verb: &Verb,
        request: Request<'_>,
        _: &mut Doc<'_>,
        _: &str,
    ) -> Result<(), Error> {
        self.permit(verb.name(), request.subject)?;
        request.check(verb)?;
        Err(error!(
            Unsupported,
            "{}: this build cannot load any add-ons", request.subject
        ))
    }

    /// The changes that stop no module.
    fn amend(&mut self, verb: &Verb, args: &[&str]) -> Result<(), Error> {
        let registry = &mut *self.registry;
        let session = &*self.session;
        match (verb.name(), args) {
            ("set", [name, value] | [name, "=", value]) if session.grouped => {
                registry.set_for_request(name, value)
            }
            ("set", [name, value] | [name, "=", value]) => registry.set(name, value),
            ("save", [name, value] | [name, "=", value]) => {
                let is_relative = !value.is_empty() && !value.starts_with('/');
                if is_relative && secrets::ask_setting(registry, name, is_path) == Some(true) {
                    return Err(error!(
                        Setting,
                        "{name}: a saved path must start with /, so that it means the same at the next start"
                    ));
                }
                // A full disk shows before the module hears of the value.
                let draft = Draft::new(registry, name, Some(value))?;
                registry.set_saved(name, Some(value), &mut || draft.commit())
            }
            ("unsave", [name]) => match Draft::new(registry, name, None)? {
                draft if draft.had_key => registry.set_saved(name, None, &mut || draft.commit()),
                _ => Err(error!(NotFound, "{name} has no saved value")),
            },
            ("load", [name]) if session.remote && !folder(name).is_empty() => Err(error!(
                Denied,
                "over the socket, load takes only a name inside extension_dir"
            )),
            ("load", [name]) => registry.load(name),
            ("log_level", [name, level]) => log::set_level(registry, self.environment, name, level),
            ("start", [name]) => registry.retry(name),
            #[cfg(feature = "dlopen")]
            ("forgive", [name]) => forgive(registry, name),
            #[cfg(not(feature = "dlopen"))]
            ("forgive", [name]) => Err(error!(
                Unsupported,
                "{name}: this build cannot load any add-ons"
            )),
            (name @ ("poweroff" | "reboot"), []) if !self.environment.is_init => Err(error!(
                Denied,
                "{name}: refused, since this board is not process 1"
            )),
            (name @ ("poweroff" | "reboot"), []) => {
                self.environment.power.set(Some(if name == "reboot" {
                    Power::Reboot
                } else {
                    Power::Off
                }));
                Ok(())
            }
            _ => Err(verb.misuse()),
        }
    }

    /// The commands that change at most their own session.
    fn look(
        &mut self,
        verb: &Verb,
        args: &[&str],
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Result<(), Error> {
        let registry = &*self.registry;
        let session = &mut *self.session;
        let environment = self.environment;
        match (verb.name(), args) {
            ("list", []) => describe::list(doc, key, registry, environment),
            ("releases", []) => releases::list(doc, key, self.releases, registry)?,
            ("info", []) => describe::info(
                doc,
                key,
                registry,
                environment,
                environment.is_loader_full() || self.releases.needs_restart(registry.config()),
                calls::room(self.buffer, true),
            ),
            ("info", [name]) => describe::info_of(
                doc,
                key,
                registry,
                environment,
                name,
                calls::room(self.buffer, true),
            )?,
            ("stats", [] | [_]) => {
                self.stats
                    .show(doc, key, (registry, environment), args.first().copied())?
            }
            ("get", [name]) if cut(name, b'.').1.is_empty() => {
                let value = registry.config().get(name).ok_or_else(|| {
                    error!(
                        NotFound,
                        "{name} is not set: a module's setting is MODULE.KEY"
                    )
                })?;
                doc.value(key, value.into(), &mut |_| 0);
            }
            ("get", [name]) => {
                registry.setting(name, &mut |info| doc.value(key, info.value, &mut |_| 0))?
            }
            ("drop", [name]) => registry.release(session.held.find(registry, name)?)?,
            ("classes", [kind]) => doc.list(key, |doc| {
                registry.classes_of_kind(kind).for_each(|(module, class)| {
                    doc.show("", &format_args!("{module}.{}", class.name()))
                });
            }),
            ("begin", []) if session.remote && !session.has_whole_group => {
                return Err(error!(
                    Arguments,
                    "over the socket, begin stands alone on a short line"
                ));
            }
            ("begin", []) => registry.begin_request().map(|()| session.grouped = true)?,
            ("end", []) => registry.end_request().map(|()| session.grouped = false)?,
            ("watch", [pattern]) => {
                (self.watches)(registry, &|patterns| events::add_pattern(patterns, pattern))?
            }
            ("unwatch", [] | [_]) => (self.watches)(registry, &|patterns| {
                events::remove_pattern(patterns, args.first().copied())
            })?,
            ("metrics", []) => {
                metrics::ask_health(registry);
                doc.paragraph(
                    key,
                    &metrics::text(registry, environment, self.stats, self.releases),
                );
            }
            ("log", [] | [_]) => {
                log::show(doc, key, (registry, environment), args.first().copied())?
            }
            ("help", [] | [_]) => help::show(
                doc,
                key,
                (registry, self.stats),
                session,
                args.first().copied(),
            )?,
            ("complete", [line]) => doc.list(key, |doc| {
                complete::each_word(registry, session, line, &mut |word| doc.text("", word))
            }),
            ("exit", []) => session.ended = true,
            _ => return Err(verb.misuse()),
        }
        Ok(())
    }
}

fn is_path(setting: &Setting<'_>) -> bool {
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

#[cfg(feature = "dlopen")]
fn forgive(registry: &mut Registry<'_>, name: &str) -> Result<(), Error> {
    match (
        modreg_dynload::forgive(registry.config(), name)?,
        registry.module(name).map(|module| module.state()),
    ) {
        (0, _) => Err(error!(NotFound, "{name} has no quarantine record")),
        (_, Ok(modreg::State::Quarantined)) => registry.retry(name),
        _ => Ok(()),
    }
}
