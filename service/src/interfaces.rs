//! Varlink's names and descriptions, for the board and for each module and instance.

use crate::doc::Doc;
use crate::verbs::VERBS;
use core::fmt::{self, Display, Formatter, Write};
use modreg::text::{OneLine, Show, cut, same};
use modreg::{
    ClassInfo, Error, MAX_PARAMS, Note, Registry, Signature, State, Type, Value, View, error,
};

pub(crate) const STANDARD: &str = "org.varlink.service";
pub(crate) const BOARD: &str = "modreg.board";
const MODULE_PREFIX: &str = "modreg.module.";

pub(crate) const STANDARD_DESCRIPTION: &str = "\
# What every Varlink service has.
interface org.varlink.service

# Names the service, and lists its interfaces.
method GetInfo() -> (vendor: string, product: string, version: string, url: string, interfaces: []string)

# Describes one of those.
method GetInterfaceDescription(interface: string) -> (description: string)

error InterfaceNotFound (interface: string)
error MethodNotFound (method: string)
error MethodNotImplemented (method: string)
error InvalidParameter (parameter: string)
error PermissionDenied ()
error ExpectedMore ()
";

/// The letters of `crc16_modbus` as `Crc16Modbus`.
fn camel(name: &str) -> impl Iterator<Item = char> + Clone {
    let mut last = '_';
    name.chars().filter_map(
        move |letter| match (core::mem::replace(&mut last, letter), letter) {
            (_, '_') => None,
            ('_', _) => Some(letter.to_ascii_uppercase()),
            _ => Some(letter),
        },
    )
}

pub(crate) fn is_method(method: &str, name: &str) -> bool {
    camel(name).eq(method.chars())
}

fn method_name(name: &str) -> impl Display {
    Show(move |f: &mut Formatter<'_>| camel(name).try_for_each(|letter| f.write_char(letter)))
}

/// Letters and digits, with single underscores between them.
fn is_plain(name: &str) -> bool {
    let mut last = b'_';
    let follows = |byte: u8| {
        let earlier = core::mem::replace(&mut last, byte);
        byte.is_ascii_alphanumeric() || byte == b'_' && earlier != b'_'
    };
    name.bytes().all(follows) && last != b'_'
}

fn is_field(name: &str) -> bool {
    is_plain(name) && name.starts_with(|first: char| first.is_ascii_alphabetic())
}

/// A parameter's name with a small first letter, since Go's parser takes no other.
fn field_letters(name: &str) -> impl Iterator<Item = char> {
    let mut letters = name.chars();
    let first = letters.next().map(|first| first.to_ascii_lowercase());
    first.into_iter().chain(letters)
}

/// Whether a message's `field` names `parameter`, as the description or as the module spells it.
pub(crate) fn is_parameter(field: &str, parameter: &str) -> bool {
    field == parameter || same(field, parameter) && field_letters(parameter).eq(field.chars())
}

/// Whether each of its parameters has a field name of its own.
fn has_fields(signature: Signature<'_>) -> bool {
    let names: heapless::Vec<_, MAX_PARAMS> = signature.params().map(|param| param.name).collect();
    let is_twin = |name, other| same(name, other) && field_letters(name).eq(field_letters(other));
    (names.iter().enumerate())
        .all(|(at, name)| is_field(name) && !names[..at].iter().any(|other| is_twin(name, other)))
}

/// Whether the code that Go's generator writes has a use of its own for the method's name.
fn is_reserved(function: &str) -> bool {
    const RESERVED: [&str; 7] = [
        "MethodNotImplemented",
        "VarlinkCall",
        "VarlinkDispatch",
        "VarlinkGetDescription",
        "VarlinkGetName",
        "VarlinkInterface",
        "VarlinkNew",
    ];
    let may_be = |method: &&&str| method.len() <= function.len();
    RESERVED
        .iter()
        .filter(may_be)
        .any(|method| is_method(method, function))
}

/// The Varlink type that stands for one of a signature's.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(u8)]
pub(crate) enum Declared {
    #[default]
    Anything,
    Int,
    Float,
    Bool,
    String,
    Object,
    /// An integer: the place of a descriptor among those that are sent with the message.
    Descriptor,
}

impl Declared {
    pub(crate) fn of(kind: Type<'_>) -> Self {
        match kind {
            Type::Int => Self::Int,
            Type::Double => Self::Float,
            Type::Bool => Self::Bool,
            Type::Text | Type::Object(_) | Type::Resource(_) => Self::String,
            Type::Array => Self::Object,
            Type::Descriptor => Self::Descriptor,
            _ => Self::Anything,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Anything => "?object",
            Self::Int | Self::Descriptor => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::String => "string",
            Self::Object => "object",
        }
    }

    /// Refuses a result that a typed client would reject, and has `doc` write any other as this type.
    pub(crate) fn prepare(self, doc: &mut Doc<'_>, result: Value<'_>) -> Result<(), Error> {
        doc.has_bare_descriptors = self == Self::Descriptor;
        let flaw = match (self, result.view()) {
            (Self::Anything, _) => return Ok(()),
            (_, View::Null) => "is null",
            (_, View::Double(double)) if !double.is_finite() => "is not finite",
            (_, View::Text(_)) if result.as_str().is_none() => "is not UTF-8",
            (_, View::Text(bytes)) if bytes.contains(&0) => "holds a NUL",
            _ => return Ok(()),
        };
        Err(error!(
            Unsupported,
            "the function ran, but its result {flaw}, and so is no {}: {BOARD}.Call gives any result",
            self.name()
        ))
    }
}

pub(crate) fn board_description(f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(
        f,
        "# The commands of a modreg board. Bytes that are not UTF-8, or hold a NUL, are {{\"$hex\": \"ff00\"}}.\ninterface {BOARD}"
    )?;
    for (verb, (parameters, reply)) in VERBS.iter().filter_map(|verb| Some((verb, verb.method?))) {
        writeln!(
            f,
            "\n# {}: {}\nmethod {}({parameters}) -> ({reply})",
            verb.usage,
            verb.meaning,
            method_name(verb.name())
        )?;
    }
    f.write_str("\n# Any failure, of a module's interface too.\nerror Failed (kind: string, code: int, message: string)\n")
}

/// The methods of `class`, or else the module's functions, with their descriptions.
pub(crate) fn functions_of<'r>(
    note: Note<'r>,
    class: Option<ClassInfo<'r>>,
) -> impl Iterator<Item = (Signature<'r>, &'r str)> {
    let mut functions = note.functions();
    let mut methods = class.map(|class| class.methods());
    core::iter::from_fn(move || match &mut methods {
        Some(methods) => methods.next(),
        None => functions.next(),
    })
}

/// A running module or instance.
#[derive(Clone, Copy)]
pub(crate) struct Interface<'r> {
    pub(crate) target: &'r str,
    note: Note<'r>,
    class: Option<ClassInfo<'r>>,
}

impl<'r> Interface<'r> {
    /// Those whose names Varlink can spell.
    pub(crate) fn all(registry: &'r Registry<'_>) -> impl Iterator<Item = Self> {
        Self::running(registry).filter(|interface| is_plain(interface.target))
    }

    fn running(registry: &'r Registry<'_>) -> impl Iterator<Item = Self> {
        let modules = registry
            .modules()
            .filter(|module| module.state() == State::Running);
        let modules = modules.map(|module| Self {
            target: module.name(),
            note: module.note(),
            class: None,
        });
        let instances = registry.instances().filter_map(|instance| {
            let (module, class) = registry
                .class_of(registry.instance(instance.name).ok()?)
                .ok()?;
            Some(Self {
                target: instance.name,
                note: registry.module(module).ok()?.note(),
                class: Some(class),
            })
        });
        modules.chain(instances)
    }

    /// An underscore is a dot in `name`, or a hyphen. Go's generator cannot compile the hyphen.
    pub(crate) fn named(registry: &'r Registry<'_>, name: &str) -> Option<Self> {
        let name = name.strip_prefix(MODULE_PREFIX)?;
        let wanted = name
            .chars()
            .map(|letter| if letter == '-' { '.' } else { letter });
        Self::running(registry).find(|interface| {
            interface.target.len() == name.len()
                && interface.letters().eq(wanted.clone())
                && is_plain(interface.target)
        })
    }

    fn description(self) -> &'r str {
        self.class
            .map_or_else(|| self.note.description(), |class| class.description())
    }

    fn letters(self) -> impl Iterator<Item = char> {
        self.target.chars().map(|letter| match letter {
            '_' => '.',
            _ => letter.to_ascii_lowercase(),
        })
    }

    pub(crate) fn name(self) -> impl Display {
        Show(move |f: &mut Formatter<'_>| {
            MODULE_PREFIX
                .chars()
                .chain(self.letters())
                .try_for_each(|letter| f.write_char(letter))
        })
    }

    /// The one function that has this method's name, if Varlink can spell it and its parameters.
    fn only(self, is_it: impl Fn(&str) -> bool) -> Option<Signature<'r>> {
        let mut found = functions_of(self.note, self.class)
            .map(|(signature, _)| signature)
            .filter(|signature| is_it(signature.name()));
        let signature = found.next().filter(|_| found.next().is_none())?;
        let letters = || camel(signature.name());
        let has_form = letters().next()?.is_ascii_alphabetic()
            && letters().all(|letter| letter.is_ascii_alphanumeric());
        (has_form && !is_reserved(signature.name()) && has_fields(signature)).then_some(signature)
    }

    pub(crate) fn method(self, method: &str) -> Option<Signature<'r>> {
        self.only(|name| is_method(method, name))
    }

    /// Those of its functions that are methods, and that `is_shown` picks by their names.
    pub(crate) fn methods<'s>(
        self,
        is_shown: &'s dyn Fn(&str) -> bool,
    ) -> impl Iterator<Item = (Signature<'r>, &'r str)> + use<'r, 's> {
        functions_of(self.note, self.class).filter(move |(own, _)| {
            is_shown(own.name())
                && self
                    .only(|other| camel(other).eq(camel(own.name())))
                    .is_some()
        })
    }

    /// `name` is the one that the client asked for.
    pub(crate) fn describe(
        self,
        f: &mut Formatter<'_>,
        name: &str,
        is_shown: &dyn Fn(&str) -> bool,
    ) -> fmt::Result {
        // To some parsers, more than a newline ends a comment.
        let comment = |f: &mut Formatter<'_>, text: &str| {
            let mut lines = text
                .split(['\n', '\u{2028}', '\u{2029}'])
                .filter(|line| !line.is_empty());
            lines.try_for_each(|line| writeln!(f, "# {}", OneLine(line)))
        };
        comment(f, self.description())?;
        writeln!(f, "interface {name}")?;
        for (signature, description) in self.methods(is_shown) {
            f.write_str("\n")?;
            comment(f, description)?;
            write!(f, "method {}(", method_name(signature.name()))?;
            for (at, param) in signature.params().enumerate() {
                let comma = if at > 0 { ", " } else { "" };
                let kind = Declared::of(param.kind);
                let is_marked = param.optional && kind != Declared::Anything;
                let mark = if is_marked { "?" } else { "" };
                f.write_str(comma)?;
                field_letters(param.name).try_for_each(|letter| f.write_char(letter))?;
                write!(f, ": {mark}{}", kind.name())?;
            }
            match signature.result() {
                Type::None => writeln!(f, ") -> ()"),
                result => writeln!(f, ") -> (result: {})", Declared::of(result).name()),
            }?;
        }
        Ok(())
    }
}

/// The module or instance that an interface's name stands for, whether or not there is one.
pub(crate) fn target_of(interface: &str) -> impl Display {
    let name = interface.strip_prefix(MODULE_PREFIX).unwrap_or(interface);
    Show(move |f: &mut Formatter<'_>| {
        name.chars().try_for_each(|letter| match letter {
            '.' | '-' => f.write_char('_'),
            _ => f.write_char(letter),
        })
    })
}

/// The name of each field in a list such as `key: string, value: ?int`, and its type.
pub(crate) fn fields(list: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    list.split(',')
        .filter(|field| !field.is_empty())
        .map(|field| cut(field, b':'))
        .map(|(name, kind)| (name.trim_ascii(), kind.trim_ascii()))
}
