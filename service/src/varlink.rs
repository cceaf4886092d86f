//! One Varlink message, as a command.

use crate::attached;
use crate::calls::{Callee, Caller};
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
use crate::words::{self, Arguments, ItemRoom, Name, name_of};
use core::fmt::{Display, Formatter};
use modreg::text::Show;
use modreg::{Error, Item, MAX_PARAMS, Type, Value, View, error};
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
        Self::Standard(error, Some((field, name_of(format_args!("{value}")))))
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

    fn has_flag(self, name: &str) -> bool {
        self.get(name).as_bool() == Some(true)
    }

    fn text(self, name: &str) -> Served<&'a str> {
        self.get(name).as_str().ok_or_else(|| invalid(name))
    }

    /// `None` if it is absent.
    fn optional<T>(self, name: &str, read: fn(Value<'a>) -> Option<T>) -> Served<Option<T>> {
        match self.get(name) {
            value if value == Value::NULL => Ok(None),
            value => read(value).map(Some).ok_or_else(|| invalid(name)),
        }
    }

    fn list(self, name: &str, has_keys: bool) -> Served<&'a [Item<'a>]> {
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
        let descriptors = descriptors.as_deref().unwrap_or(&[]);
        self.session.is_oneway = match bytes {
            _ if message.is_ok() => message.as_ref().is_ok_and(|it| it.has_flag("oneway")),
            Ok(bytes) => OnewayScan::of(bytes).is_oneway(),
            Err(skipped) => skipped.is_oneway,
        };
        self.session.declared = Declared::Anything;
        let mut standard = None;
        let result = self.reply(doc, &mut |command, doc| match command.serve(
            message.clone()?,
            descriptors,
            doc,
        ) {
            Ok(()) => Ok(()),
            Err(Refusal::Failed(error)) => Err(error),
            Err(Refusal::Standard(name, parameter)) => {
                standard = Some((name, parameter));
                Err(error!(Arguments, "{name}"))
            }
        });
        match standard {
            _ if self.session.was_denied => doc.refuse("PermissionDenied", None),
            Some((name, Some((field, value)))) => doc.refuse(name, Some((field, &value))),
            Some((name, None)) => doc.refuse(name, None),
            None => {}
        }
        result
    }

    fn serve(&mut self, message: Parameters<'_>, descriptors: &[Fd], doc: &mut Doc<'_>) -> Served {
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
                let verb = verb.ok_or_else(no_method)?;
                let declared = fields(verb.method.map_or("", |method| method.0));
                let given = given.only(|name| declared.clone().any(|field| field.0 == name))?;
                let is_streamed = message.has_flag("more") && !self.session.is_oneway;
                if verb.name() == "watch" && !is_streamed {
                    return Err(Refusal::Standard("ExpectedMore", None));
                }
                self.serve_verb(verb, given, descriptors, doc)
            }
            _ => {
                self.permit_interface(interface)?;
                let found = self.interface(interface)?;
                let function = found.method(method).ok_or_else(no_method)?.name();
                let name = name_of(format_args!("{}.{function}", found.target));
                self.serve_function(&name, given, descriptors, doc)
            }
        }
    }

    fn may_call(&self, interface: Interface<'_>, function: &str) -> bool {
        let name = name_of(format_args!("{}.{function}", interface.target));
        self.session.peer.may(self.registry.config(), "call", &name)
    }

    /// A client learns nothing of one that it may not call, not even whether that exists.
    fn permit_interface(&mut self, name: &str) -> Served {
        let peer = self.session.peer;
        let config = self.registry.config();
        let found = || Interface::named(self.registry, name);
        if !peer.is_limited || found().is_some_and(|found| peer.may_know(config, found.target)) {
            return Ok(());
        }
        let target = interfaces::target_of(name);
        Err(self.caller().deny_target(&target).into())
    }

    fn interface(&self, name: &str) -> Served<Interface<'_>> {
        Interface::named(self.registry, name)
            .ok_or_else(|| Refusal::about("InterfaceNotFound", "interface", &name))
    }

    fn introduce(&self, doc: &mut Doc<'_>) {
        doc.text("vendor", "modreg");
        doc.text("product", "board");
        doc.text("version", env!("CARGO_PKG_VERSION"));
        doc.text("url", "");
        doc.list("interfaces", |doc| {
            doc.text("", STANDARD);
            doc.text("", BOARD);
            for interface in Interface::all(self.registry) {
                let may_call = &|function: &str| self.may_call(interface, function);
                if interface.methods(may_call).next().is_some() {
                    doc.show("", &interface.name());
                }
            }
        });
    }

    fn describe(&mut self, name: &str, doc: &mut Doc<'_>) -> Served {
        match name {
            STANDARD => doc.text("description", STANDARD_DESCRIPTION),
            BOARD => doc.show("description", &Show(interfaces::board_description)),
            _ => {
                self.permit_interface(name)?;
                let interface = self.interface(name)?;
                let may_call = &|function: &str| self.may_call(interface, function);
                let text = Show(|f: &mut Formatter<'_>| interface.describe(f, name, may_call));
                doc.show("description", &text);
            }
        }
        Ok(())
    }

    fn serve_verb(
        &mut self,
        verb: &'static Verb,
        given: Parameters<'_>,
        descriptors: &[Fd],
        doc: &mut Doc<'_>,
    ) -> Served {
        match verb.name() {
            "call" => {
                let name = given.text("function")?;
                let list = given.list("args", false)?;
                let mut caller = self.caller();
                let mut args = Arguments::new();
                let callee = caller.find(name)?;
                let mut params = callee.signature.params();
                for item in list.iter().take(args.capacity()) {
                    // The registry words the error for a wrong type, or for one too many.
                    let _ = args.push(params.next().map_or(Ok(item.value), |param| {
                        convert(&mut caller, &callee, item.value, param.kind, descriptors)
                    })?);
                }
                Ok(caller.call(&callee, &args, doc)?)
            }
            "new" => Ok(self.create(given.text("name")?, given.list("settings", true)?, doc)?),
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
                Ok(self.request(verb, request, doc)?)
            }
            _ => {
                let is_given = |&(name, kind): &(&str, &str)| {
                    !kind.starts_with('?') || given.get(name) != Value::NULL
                };
                let args: heapless::Vec<&str, 2> =
                    fields(verb.method.map_or("", |method| method.0))
                        .filter(is_given)
                        .map(|(name, _)| given.text(name))
                        .collect::<Result<_, _>>()?;
                self.simple(verb, &args, doc)?;
                if verb.name() == "watch" {
                    self.session.wait = Wait::Events;
                }
                Ok(())
            }
        }
    }

    fn serve_function(
        &mut self,
        name: &str,
        given: Parameters<'_>,
        descriptors: &[Fd],
        doc: &mut Doc<'_>,
    ) -> Served {
        let mut caller = self.caller();
        let callee = caller.find(name)?;
        let params: heapless::Vec<_, MAX_PARAMS> = callee.signature.params().collect();
        let mut args = Arguments::new();
        let _ = args.resize(params.len(), Value::NULL);
        let mut is_given = [false; MAX_PARAMS];
        for item in given.0 {
            let field = item.key.as_str().unwrap_or("");
            let at = params.iter().position(|it| is_parameter(field, it.name));
            let at = at.filter(|&at| !core::mem::replace(&mut is_given[at], true));
            args[at.ok_or_else(|| invalid(item.key))?] = item.value;
        }
        while args.last() == Some(&Value::NULL) && params[args.len() - 1].optional {
            args.pop();
        }
        for (arg, param) in args.iter_mut().zip(&params) {
            *arg = convert(&mut caller, &callee, *arg, param.kind, descriptors)?;
            if !fits(*arg, param.kind) {
                return Err(invalid(param.name));
            }
        }
        caller.session.declared = Declared::of(callee.signature.result());
        Ok(caller.call(&callee, &args, doc)?)
    }
}

fn parse<'a>(
    bytes: &[u8],
    text: &'a mut PageVec,
    items: &'a mut ItemRoom,
    descriptors: &'a [Fd],
) -> Result<Parameters<'a>, Error> {
    let room = Room {
        text: text
            .spare(bytes.len())
            .map_err(|errno| errno.about("memory for the message"))?,
        items: words::lend(items, words::most_items(bytes).min(json::MAX_ITEMS))?,
        descriptors,
    };
    json::parse(bytes, room).map(|message| Parameters(message.as_array().unwrap_or(&[])))
}

/// Reads what JSON has no type for: a handle, a descriptor, or a double that is not finite.
fn convert<'a>(
    caller: &mut Caller<'_, '_>,
    callee: &Callee<'_>,
    value: Value<'a>,
    kind: Type<'_>,
    descriptors: &'a [Fd],
) -> Result<Value<'a>, Error> {
    match (kind, value.view(), value.as_str()) {
        (Type::Object(_) | Type::Resource(_), _, Some(name)) => caller.handle(name),
        (Type::Descriptor, View::Int(place), _) => {
            attached::pick(descriptors, place).map_err(|error| error.within(&callee.name))
        }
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
            | (Type::Descriptor, View::Descriptor(_))
            | (
                Type::Object(_) | Type::Resource(_),
                View::Object(_) | View::Resource(_)
            )
    )
}
