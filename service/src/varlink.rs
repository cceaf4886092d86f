//! One Varlink message, as a command.

use crate::calls::{Callee, Name};
use crate::commands::Command;
use crate::doc::Doc;
use crate::interfaces::{
    self, BOARD, Declared, Interface, STANDARD, STANDARD_DESCRIPTION, fields, is_parameter,
};
use crate::json::{self, Room};
use crate::lines::Skipped;
use crate::oneway::OnewayScan;
use crate::request::{self, Request};
use crate::session::Wait;
use crate::verbs::{VERBS, Verb};
use crate::words::{self, ItemRoom};
use core::fmt::{Display, Formatter, Write};
use modreg::text::Show;
use modreg::{Error, Item, MAX_PARAMS, Param, Type, Value, View, error};
use modreg_linux::sys::{Fd, PageVec};

/// Why a message gets no result.
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
enum Refusal {
    /// One of the standard's errors, and the name and value of its parameter if it has one.
    Standard(&'static str, Option<(&'static str, Name)>),
    Failed(Error),
}

impl Refusal {
    fn about(error: &'static str, field: &'static str, value: &dyn Display) -> Self {
        let mut text = Name::new();
        let _ = write!(text, "{value}");
        Self::Standard(error, Some((field, text)))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Served<T = ()> = Result<T, Refusal>;

fn invalid(parameter: impl Display) -> Refusal {
    Refusal::about("InvalidParameter", "parameter", &parameter)
}

#[derive(Clone, Copy)]
struct Parameters<'a>(&'a [Item<'a>]);

impl<'a> Parameters<'a> {
    /// Refuses one that `is_known` does not pick, or that comes twice.
    fn only(self, is_known: impl Fn(&str) -> bool) -> Served<Self> {
        let is_good = |(at, item): &(usize, &Item<'a>)| {
            item.key.as_str().is_some_and(&is_known)
                && self.0[..*at].iter().all(|other| other.key != item.key)
        };
        self.0
            .iter()
            .enumerate()
            .find(|item| !is_good(item))
            .map_or(Ok(self), |(_, item)| Err(invalid(item.key)))
    }

    /// Null if it is absent.
    fn get(self, name: &str) -> Value<'a> {
        Value::from(self.0).get(name).unwrap_or(Value::NULL)
    }

    fn text(self, name: &'a str) -> Served<&'a str> {
        self.get(name).as_str().ok_or_else(|| invalid(name))
    }

    /// `None` if it is absent.
    fn optional<T>(self, name: &'a str, read: fn(Value<'a>) -> Option<T>) -> Served<Option<T>> {
        match self.get(name) {
            value if value == Value::NULL => Ok(None),
            value => read(value).map(Some).ok_or_else(|| invalid(name)),
        }
    }

    fn list(self, name: &'a str, has_keys: bool) -> Served<&'a [Item<'a>]> {
        let value = self.get(name);
        let fits = |item: &Item<'_>| (item.key != Value::NULL) == has_keys;
        value
            .as_array()
            .filter(|items| items.iter().all(fits))
            .or((value == Value::NULL).then_some(&[]))
            .ok_or_else(|| invalid(name))
    }
}

impl Command<'_, '_> {
    /// Runs one message and writes its reply, as [`Command::run`] does for a line. `text` is
    /// scratch room.
    pub(crate) fn run_varlink(
        &mut self,
        bytes: Result<&[u8], &Skipped>,
        text: &mut PageVec,
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        let mut items = ItemRoom::default();
        let descriptors = self.session.attached.duplicate();
        let message = match (bytes, &descriptors) {
            (Ok(bytes), Ok(descriptors)) => parse(bytes, text, &mut items, descriptors),
            (Err(Skipped { error, .. }), _) | (_, Err(error)) => Err(error.clone()),
        };
        let flag = |name| {
            message
                .as_ref()
                .is_ok_and(|message| message.get(name) == Some(true.into()))
        };
        self.session.is_oneway = match bytes {
            _ if message.is_ok() => flag("oneway"),
            Ok(bytes) => OnewayScan::of(bytes).is_oneway(),
            Err(skipped) => skipped.is_oneway,
        };
        self.session.declared = Declared::Anything;
        let mut standard = None;
        let result = self.reply(doc, &mut |command, doc, key| {
            command
                .serve(message.clone()?, flag("more"), doc, key)
                .map_err(|refusal| match refusal {
                    Refusal::Failed(error) => error,
                    Refusal::Standard(name, parameter) => {
                        error!(Arguments, "{}", standard.insert((name, parameter)).0)
                    }
                })
        });
        match standard {
            _ if self.session.was_denied => doc.refuse("PermissionDenied", None),
            Some((name, parameter)) => doc.refuse(
                name,
                parameter
                    .as_ref()
                    .map(|(field, value)| (*field, value.as_str())),
            ),
            None => {}
        }
        result
    }

    fn serve<'a>(
        &mut self,
        message: Value<'a>,
        more: bool,
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Served {
        let message = Parameters(message.as_array().unwrap_or(&[]));
        let whole = message.text("method")?;
        let given = Parameters(message.list("parameters", true)?);
        let (interface, method) = whole.rsplit_once('.').unwrap_or(("", whole));
        let no_method = || Refusal::about("MethodNotFound", "method", &whole);
        match (interface, method) {
            (STANDARD, "GetInfo") => given.only(|_| false).map(|_| self.introduce(doc)),
            (STANDARD, "GetInterfaceDescription") => self.describe(
                given.only(|name| name == "interface")?.text("interface")?,
                doc,
            ),
            (STANDARD, _) => Err(no_method()),
            (BOARD, _) => {
                let verb = VERBS.iter().find(|verb| {
                    verb.method.is_some() && interfaces::is_method(method, verb.name())
                });
                self.serve_verb(verb.ok_or_else(no_method)?, given, more, doc, key)
            }
            _ => {
                self.permit_interface(interface)?;
                let found = self.interface(interface)?;
                let mut name = Name::new();
                let _ = write!(
                    name,
                    "{}.{}",
                    found.target,
                    found.method(method).ok_or_else(no_method)?.name()
                );
                self.serve_function(&name, given, doc, key)
            }
        }
    }

    fn may_call(&self, interface: Interface<'_>, function: &str) -> bool {
        let mut name = Name::new();
        let _ = write!(name, "{}.{function}", interface.target);
        self.session.peer.may(self.registry.config(), "call", &name)
    }

    /// A client learns nothing of one that it may not call, not even whether that exists.
    fn permit_interface(&mut self, name: &str) -> Served {
        let peer = self.session.peer;
        let config = self.registry.config();
        match !peer.is_limited
            || Interface::named(self.registry, name)
                .is_some_and(|found| peer.may_know(config, found.target))
        {
            true => Ok(()),
            false => Err(self
                .caller()
                .deny_target(&interfaces::target_of(name))
                .into()),
        }
    }

    fn interface(&self, name: &str) -> Served<Interface<'_>> {
        Interface::named(self.registry, name)
            .ok_or_else(|| Refusal::about("InterfaceNotFound", "interface", &name))
    }

    fn introduce(&self, doc: &mut Doc<'_>) {
        [
            ("vendor", "modreg"),
            ("product", "board"),
            ("version", env!("CARGO_PKG_VERSION")),
            ("url", ""),
        ]
        .into_iter()
        .for_each(|(key, text)| doc.text(key, text));
        let has_methods = |&interface: &Interface<'_>| {
            interface
                .methods(&|function| self.may_call(interface, function))
                .next()
                .is_some()
        };
        doc.list("interfaces", |doc| {
            [STANDARD, BOARD]
                .into_iter()
                .for_each(|name| doc.text("", name));
            Interface::all(self.registry)
                .filter(has_methods)
                .for_each(|interface| doc.show("", &interface.name()));
        });
    }

    fn describe(&mut self, name: &str, doc: &mut Doc<'_>) -> Served {
        match name {
            STANDARD => doc.text("description", STANDARD_DESCRIPTION),
            BOARD => doc.show("description", &Show(interfaces::board_description)),
            _ => {
                self.permit_interface(name)?;
                let interface = self.interface(name)?;
                doc.show(
                    "description",
                    &Show(|f: &mut Formatter<'_>| {
                        interface.describe(f, name, &|function| self.may_call(interface, function))
                    }),
                );
            }
        }
        Ok(())
    }

    fn serve_verb<'a>(
        &mut self,
        verb: &'static Verb,
        given: Parameters<'a>,
        more: bool,
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Served {
        let declared = fields(verb.method.map_or("", |method| method.0));
        let given = given.only(|name| declared.clone().any(|field| field.0 == name))?;
        match verb.name() {
            "call" => {
                let name = given.text("function")?;
                let list = given.list("args", false)?;
                let mut caller = self.caller();
                let mut args = heapless::Vec::<_, { MAX_PARAMS + 1 }>::new();
                let callee = caller.find(name)?;
                let mut params = callee.signature.params();
                for item in list.iter().take(args.capacity()) {
                    // The registry words the error for a wrong type, or for one too many.
                    let _ = args.push(params.next().map_or(Ok(item.value), |param| {
                        convert(item.value, param.kind, &mut |name| caller.handle(name))
                    })?);
                }
                Ok(caller.call(&callee, &args, doc, key)?)
            }
            "new" => {
                Ok(self.create(given.text("name")?, given.list("settings", true)?, doc, key)?)
            }
            name if request::takes_options(name.as_bytes()) => {
                let flag = |name| given.optional(name, |value| value.as_bool());
                let id = given.optional("id", |value| value.as_str())?;
                let request = Request {
                    subject: match name {
                        "install" => given.text("file")?,
                        _ if id.is_some() && given.get("name") == Value::NULL => "",
                        _ => given.text("name")?,
                    },
                    is_held: flag("hold")? == Some(true),
                    is_older: flag("older")? == Some(true),
                    id,
                };
                Ok(self.request(verb, request, doc, key)?)
            }
            "watch" if !more || self.session.is_oneway => {
                Err(Refusal::Standard("ExpectedMore", None))
            }
            _ => {
                let is_given = |&(name, kind): &(&str, &str)| {
                    !kind.starts_with('?') || given.get(name) != Value::NULL
                };
                let args: heapless::Vec<&str, 2> = declared
                    .filter(is_given)
                    .map(|(name, _)| given.text(name))
                    .collect::<Result<_, _>>()?;
                self.simple(verb, &args, doc, key)?;
                if verb.name() == "watch" {
                    self.session.wait = Wait::Events;
                }
                Ok(())
            }
        }
    }

    fn serve_function<'a>(
        &mut self,
        name: &str,
        given: Parameters<'a>,
        doc: &mut Doc<'_>,
        key: &str,
    ) -> Served {
        let mut caller = self.caller();
        let callee @ Callee { signature, .. } = caller.find(name)?;
        let params: heapless::Vec<_, MAX_PARAMS> = signature.params().collect();
        let given =
            given.only(|field| params.iter().any(|param| is_parameter(field, param.name)))?;
        let value_of = |param: &Param<'_>| {
            let is_it = |item: &&Item<'_>| {
                item.key
                    .as_str()
                    .is_some_and(|field| is_parameter(field, param.name))
            };
            given
                .0
                .iter()
                .find(is_it)
                .map_or(Value::NULL, |item| item.value)
        };
        let is_needed = |param: &Param<'_>| !param.optional || value_of(param) != Value::NULL;
        let count = params.iter().rposition(is_needed).map_or(0, |at| at + 1);
        let mut args = heapless::Vec::<_, MAX_PARAMS>::new();
        for param in params.iter().take(count) {
            let value = convert(value_of(param), param.kind, &mut |name| caller.handle(name))?;
            if !fits(value, param.kind) {
                return Err(invalid(param.name));
            }
            let _ = args.push(value);
        }
        caller.session.declared = Declared::of(signature.result());
        Ok(caller.call(&callee, &args, doc, key)?)
    }
}

fn parse<'a>(
    bytes: &[u8],
    text: &'a mut PageVec,
    items: &'a mut ItemRoom,
    descriptors: &'a [Fd],
) -> Result<Value<'a>, Error> {
    let room = Room {
        text: text
            .spare(bytes.len())
            .map_err(|errno| errno.about("memory for the message"))?,
        items: words::lend(items, words::most_items(bytes).min(json::MAX_ITEMS))?,
        descriptors,
    };
    json::parse(bytes, room)
}

/// Reads what JSON has only as a string: a handle, or a double that is not finite.
fn convert<'a>(
    value: Value<'a>,
    kind: Type<'_>,
    handle: &mut dyn FnMut(&str) -> Result<Value<'static>, Error>,
) -> Result<Value<'a>, Error> {
    match (kind, value.view(), value.as_str()) {
        (Type::Object(_) | Type::Resource(_), _, Some(name)) => handle(name),
        (Type::Double, _, Some(word @ ("inf" | "-inf" | "NaN"))) => {
            Ok(word.parse::<f64>().map_or(value, Value::from))
        }
        (Type::Double, View::Int(whole), _) => Ok((whole as f64).into()),
        _ => Ok(value),
    }
}

fn fits(value: Value<'_>, kind: Type<'_>) -> bool {
    matches!(
        (kind, value.view()),
        (Type::Any, _)
            | (Type::Int, View::Int(_))
            | (Type::Double, View::Double(_))
            | (Type::Bool, View::Bool(_))
            | (Type::Text, View::Text(_))
            | (Type::Array, View::Array(_))
            | (Type::Descriptor, View::Int(_) | View::Descriptor(_))
            | (
                Type::Object(_) | Type::Resource(_),
                View::Object(_) | View::Resource(_)
            )
    )
}
