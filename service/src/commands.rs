//! The commands that the command line, the shell and the service share.

use crate::change::{self, Change};
use crate::describe;
use crate::doc::Doc;
use crate::environment::{Environment, Power};
use crate::session::{Session, Wait};
use crate::words::{MAX_ITEMS, Reader, Word};
use modreg::text::{Hint, cut, folder, pieces};
use modreg::{
    Error, ErrorKind, Item, Lifetime, MAX_PARAMS, Recipient, Registry, Signature, Value, error,
};
use modreg_dynload::sys::float;

/// The most bytes of a function's result.
pub const MAX_RESULT: usize = 64 << 10;
/// The longest reply, in bytes. A result of control characters takes six times its size in JSON.
pub(crate) const MAX_REPLY: usize = 6 * MAX_RESULT + 64;

/// Other clients' commands would fall into its request.
const NO_WAIT_IN_GROUP: &str = "over the socket a group cannot wait: send it outside begin and end";
/// Where each line of [`HELP`] goes from usage to meaning.
const USAGE_WIDTH: usize = 32;

const HELP: &str = "\
list                            modules and instances, with their states
info [NAME]                     all about one of them, or about the whole board
call TARGET.FUNCTION [ARG]...   TARGET is a module, an instance or @N; the word call is optional
get KEY                         a setting's value
set KEY VALUE                   lasts, except inside a group
new MODULE.CLASS [KEY=VALUE]... makes an object and prints its @N
drop @N                         ends an object or resource
classes KIND                    the running classes of a kind
begin                           opens a group of lines that share one request
end                             closes it
load NAME                       loads an add-on
start NAME                      retries a failed module or instance
unload NAME                     stops an add-on and forgets it
reload NAME                     switches an add-on to the file now on disk
forgive NAME                    ends a quarantine
reconfigure                     reads the configuration again
watch TOPIC                     prints events; a final * matches any rest
poweroff                        only when the board is init
reboot                          only when the board is init
help                            this list
exit                            ends the session
";

/// What one command works with.
pub struct Command<'c, 'r> {
    pub registry: &'c mut Registry<'r>,
    pub environment: &'c Environment<'c>,
    pub session: &'c mut Session,
    /// Takes the pattern of a `watch`.
    pub watch: &'c dyn Fn(&Registry<'r>, &str) -> Result<(), Error>,
    /// Takes the outcome of a deferred call.
    pub recipient: &'r dyn Recipient,
    pub buffer: &'c mut heapless::Vec<u8, MAX_RESULT>,
}

/// The buffers of whichever command is running.
#[derive(Default)]
pub struct Buffers {
    pub result: heapless::Vec<u8, MAX_RESULT>,
    pub reply: heapless::Vec<u8, MAX_REPLY>,
}

impl Buffers {
    pub const fn new() -> Self {
        Self {
            result: heapless::Vec::new(),
            reply: heapless::Vec::new(),
        }
    }
}

fn usage(verb: &str) -> Error {
    let named = |line: &&str| cut(line, b' ').0 == verb;
    match pieces(HELP, b'\n').find(named) {
        Some(line) => error!(Arguments, "usage: {}", line[..USAGE_WIDTH].trim_ascii_end()),
        None => error!(
            NotFound,
            "no command {verb}{}",
            Hint::new(verb, &mut pieces(HELP, b'\n').map(|line| cut(line, b' ').0))
        ),
    }
}

impl Command<'_, '_> {
    /// Tries again the change that the session waits for, and writes its reply as [`Command::run`] does.
    pub fn resume(&mut self, doc: &mut Doc<'_>) -> Result<(), Error> {
        let mode = float::Mode::current();
        let outcome = doc.reply(&mut |_, _| match core::mem::take(&mut self.session.wait) {
            Wait::Change(change) => self.change(change),
            _ => Ok(()),
        });
        mode.restore();
        outcome
    }

    fn change(&mut self, change: Change) -> Result<(), Error> {
        let is_anothers = self.registry.is_winding_down();
        let result = change.attempt(self.registry, self.environment);
        if !self.registry.must_try_again(&result) {
            return result;
        } else if self.session.grouped && self.session.remote {
            if !is_anothers {
                self.registry.call_off_wind_down()?;
            }
            return Err(error!(
                Busy,
                "that must wait for pending work, and {NO_WAIT_IN_GROUP}"
            ));
        }
        self.session.wait = Wait::Change(change);
        Ok(())
    }

    /// Runs a command of one word or more, and writes its reply. If the session then waits, that is
    /// to be thrown away: the real one comes later.
    pub fn run(&mut self, words: &mut [Word<'_>], doc: &mut Doc<'_>) -> Result<(), Error> {
        let mode = float::Mode::current();
        doc.reply(&mut |doc, key| {
            let mut words = words.iter_mut().map(|word| Word {
                bytes: &mut *word.bytes,
                quoted: word.quoted,
            });
            let verb = words.next().unwrap_or_default().text()?;
            let mut next = || words.next().ok_or_else(|| usage(verb))?.text();
            let outcome = match verb {
                "call" => self.call(next()?, &mut words, doc, key),
                "new" => self.create(next()?, &mut words, doc, key),
                _ if !cut(verb, b'.').1.is_empty() => self.call(verb, &mut words, doc, key),
                _ => {
                    let args: heapless::Vec<&str, 3> =
                        words.take(3).map(Word::text).collect::<Result<_, _>>()?;
                    self.simple(verb, &args, doc, key)
                }
            };
            mode.restore();
            outcome
        })
    }

    /// At least `size` zeroed bytes. The buffer grows on demand, so that its pages cost nothing until then.
    fn room(buffer: &mut heapless::Vec<u8, MAX_RESULT>, size: usize) -> &mut [u8] {
        let _ = buffer.resize(size.max(buffer.len()), 0);
        buffer
    }

    fn simple(
        &mut self,
        verb: &str,
        args: &[&str],
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Result<(), Error> {
        let (registry, session) = (&mut *self.registry, &mut *self.session);
        match (verb, args) {
            ("list", []) => describe::list(doc, key, registry, self.environment),
            ("info", []) => describe::info(
                doc,
                key,
                registry,
                self.environment,
                Self::room(self.buffer, MAX_RESULT),
            ),
            ("info", [name]) => describe::info_of(
                doc,
                key,
                registry,
                self.environment,
                name,
                Self::room(self.buffer, MAX_RESULT),
            )?,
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
            ("set", [name, value] | [name, "=", value]) if session.grouped => {
                registry.set_for_request(name, value)?
            }
            ("set", [name, value] | [name, "=", value]) => registry.set(name, value)?,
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
            ("load", [name]) if session.remote && !folder(name).is_empty() => {
                return Err(error!(
                    Denied,
                    "over the socket, load takes only a name inside extension_dir"
                ));
            }
            ("load", [name]) => registry.load(name)?,
            ("start", [name]) => registry.retry(name)?,
            ("unload", [name]) => self.change(Change::Unload(change::name(name)?))?,
            ("reload", [name]) => self.change(Change::Reload(change::name(name)?))?,
            ("forgive", [name]) => forgive(registry, name)?,
            ("reconfigure", []) => self.change(Change::Reconfigure)?,
            ("watch", [pattern]) => (self.watch)(registry, pattern)?,
            ("poweroff" | "reboot", []) if !self.environment.is_init => {
                return Err(error!(
                    Denied,
                    "{verb}: refused, since this board is not process 1"
                ));
            }
            ("poweroff" | "reboot", []) => self.environment.power.set(Some(if verb == "reboot" {
                Power::Reboot
            } else {
                Power::Off
            })),
            ("help", []) => doc.value(key, HELP.trim_ascii_end().into(), &mut |_| 0),
            ("exit" | "quit", []) => session.ended = true,
            _ => return Err(usage(verb)),
        }
        Ok(())
    }

    fn create<'w>(
        &mut self,
        class: &str,
        words: &mut dyn Iterator<Item = Word<'w>>,
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Result<(), Error> {
        if !folder(class).is_empty() {
            return Err(usage("new"));
        }
        let mut settings = heapless::Vec::<Item<'w>, { crate::words::MAX_WORDS }>::new();
        for word in words {
            let (name, value) = word.text()?.split_once('=').ok_or_else(|| usage("new"))?;
            let _ = settings.push(Item::keyed(name, value));
        }
        let lifetime = if self.session.grouped {
            Lifetime::Request
        } else {
            Lifetime::Lasting
        };
        let object = self.registry.load_class(class, &settings, lifetime)?;
        self.session
            .held
            .show(self.registry, doc, key, object.into())
    }

    fn call<'w>(
        &mut self,
        name: &str,
        words: &mut dyn Iterator<Item = Word<'w>>,
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Result<(), Error> {
        let (registry, held, (target, method)) =
            (&*self.registry, &mut self.session.held, cut(name, b'.'));
        let is_object = target.starts_with('@')
            || registry
                .instances()
                .any(|instance| instance.name.eq_ignore_ascii_case(target));
        let object = (is_object && registry.module(target).is_err())
            .then(|| held.find(registry, target))
            .transpose()?;
        let signature = match object {
            Some(object) => registry.method_signature(object, method)?,
            None => registry.signature(name).map_err(|error| {
                let hint = Hint::new(
                    target,
                    &mut registry.instances().map(|instance| instance.name),
                );
                let unknown = error.kind() == ErrorKind::NotFound
                    && registry.module(target).is_err()
                    && !error.message().ends_with('?');
                match unknown.then(|| error!(NotFound, "{error}{hint}")) {
                    Some(hinted) if hinted.message().ends_with('?') || method.is_empty() => hinted,
                    Some(_) => error!(
                        NotFound,
                        "{error}: load an add-on with -l, load or extension"
                    ),
                    None => error,
                }
            })?,
        };
        let handles = |name: &str| {
            let handle = held.find(registry, name)?;
            Ok((handle, registry.class_of(handle)?.1.is_resource()))
        };
        let mut items = [Item::new(Value::NULL); MAX_ITEMS];
        let mut reader = Reader {
            items: &mut items,
            handles: &handles,
        };
        let args = arguments(
            &signature,
            &mut words.map(|word| Word {
                bytes: word.bytes,
                quoted: word.quoted,
            }),
            &mut reader,
        )
        .map_err(|error| error.within(&name))?;
        let own_request = !self.session.grouped;
        if signature.is_deferred() && self.session.grouped && self.session.remote {
            return Err(error!(Busy, "{name} is deferred, and {NO_WAIT_IN_GROUP}"));
        } else if own_request {
            registry.begin_request()?;
        }
        // A group is one request, in which an isolated function must run to its end.
        let must_start = signature.is_deferred()
            || own_request
                && registry
                    .may_wait(object, if object.is_some() { method } else { name })
                    .unwrap_or(false);
        let shown = if must_start {
            held.forget_ended(registry);
            let started = match object {
                Some(object) => registry.start_method(object, method, &args, None, self.recipient),
                None => registry.start_call(name, &args, None, self.recipient),
            };
            started.map(|ticket| self.session.wait = Wait::Call(ticket))
        } else {
            let buffer = Self::room(
                self.buffer,
                if signature.result().needs_buffer() {
                    MAX_RESULT
                } else {
                    0
                },
            );
            let result = match object {
                Some(object) => registry.call_method(object, method, &args, buffer),
                None => registry.call(name, &args, buffer),
            };
            result.and_then(|value| held.show(registry, doc, key, value))
        };
        if own_request {
            registry.end_request().and(shown)
        } else {
            shown
        }
    }
}

fn arguments<'a>(
    signature: &Signature<'_>,
    words: &mut dyn Iterator<Item = Word<'a>>,
    reader: &mut Reader<'a, '_>,
) -> Result<heapless::Vec<Value<'a>, { MAX_PARAMS + 1 }>, Error> {
    let (mut params, mut args) = (signature.params(), heapless::Vec::new());
    for word in words.take(MAX_PARAMS + 1) {
        // The registry words the error for one too many.
        let value = params.next().map_or(Ok(Value::NULL), |param| {
            reader
                .value(word, param.kind)
                .map_err(|error| error.within(&param.name))
        });
        let _ = args.push(value?);
    }
    Ok(args)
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

#[cfg(not(feature = "dlopen"))]
fn forgive(_: &mut Registry<'_>, name: &str) -> Result<(), Error> {
    Err(error!(
        Unsupported,
        "{name}: this build cannot load any add-ons"
    ))
}
