//! Varlink's names and descriptions, for the board and for each module and instance.

use crate::verbs::VERBS;
use core::fmt::{self, Display, Formatter, Write};
use modreg::text::{OneLine, Show, cut};
use modreg::{Registry, Signature, State, Type};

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
    name.split('_').flat_map(|word| {
        word.chars().enumerate().map(|(at, letter)| {
            if at == 0 {
                letter.to_ascii_uppercase()
            } else {
                letter
            }
        })
    })
}

pub(crate) fn is_method(method: &str, name: &str) -> bool {
    camel(name).eq(method.chars())
}

fn method_name(name: &str) -> impl Display {
    Show(move |f: &mut Formatter<'_>| camel(name).try_for_each(|letter| f.write_char(letter)))
}

/// Letters and digits, with single underscores between them.
fn is_plain(name: &str) -> bool {
    name.split('_')
        .all(|word| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

fn is_field(name: &str) -> bool {
    is_plain(name) && name.starts_with(|first: char| first.is_ascii_alphabetic())
}

fn type_name(kind: Type<'_>) -> &'static str {
    match kind {
        Type::Int => "int",
        Type::Double => "float",
        Type::Bool => "bool",
        Type::Text | Type::Object(_) | Type::Resource(_) => "string",
        Type::Array => "object",
        _ => "?object",
    }
}

pub(crate) fn board_description(f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(
        f,
        "# The commands of a modreg board. Bytes that are not UTF-8 are {{\"$hex\": \"ff00\"}}.\ninterface {BOARD}"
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
    f.write_str("\n# Any failure, of a module's interface too.\nerror Error (kind: string, code: int, message: string)\n")
}

/// A running module or instance.
#[derive(Clone, Copy)]
pub(crate) struct Interface<'r> {
    pub(crate) target: &'r str,
    note: modreg::Note<'r>,
    class: Option<modreg::ClassInfo<'r>>,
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

    pub(crate) fn named(registry: &'r Registry<'_>, name: &str) -> Option<Self> {
        let wanted = name.strip_prefix(MODULE_PREFIX)?;
        Self::running(registry)
            .find(|interface| interface.letters().eq(wanted.chars()) && is_plain(interface.target))
    }

    fn description(self) -> &'r str {
        self.class
            .map_or_else(|| self.note.description(), |class| class.description())
    }

    fn letters(self) -> impl Iterator<Item = char> {
        self.target.chars().map(|letter| {
            if letter == '_' {
                '-'
            } else {
                letter.to_ascii_lowercase()
            }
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

    fn declared(self) -> impl Iterator<Item = (Signature<'r>, &'r str)> {
        let functions = self.class.is_none().then(|| self.note.functions());
        functions
            .into_iter()
            .flatten()
            .chain(self.class.into_iter().flat_map(|class| class.methods()))
    }

    /// The one function that has this method's name, if Varlink can spell it and its parameters.
    fn only(self, is_it: impl Fn(&str) -> bool) -> Option<Signature<'r>> {
        let mut found = self
            .declared()
            .map(|(signature, _)| signature)
            .filter(|signature| is_it(signature.name()));
        let signature = found.next().filter(|_| found.next().is_none())?;
        let letters = || camel(signature.name());
        let has_form = letters().next()?.is_ascii_alphabetic()
            && letters().all(|letter| letter.is_ascii_alphanumeric());
        (has_form && signature.params().all(|param| is_field(param.name))).then_some(signature)
    }

    pub(crate) fn method(self, method: &str) -> Option<Signature<'r>> {
        self.only(|name| is_method(method, name))
    }

    /// Those of its functions that are methods, and that `is_shown` picks by their names.
    pub(crate) fn methods<'s>(
        self,
        is_shown: &'s dyn Fn(&str) -> bool,
    ) -> impl Iterator<Item = (Signature<'r>, &'r str)> + use<'r, 's> {
        self.declared().filter(move |(own, _)| {
            is_shown(own.name())
                && self
                    .only(|other| camel(other).eq(camel(own.name())))
                    .is_some()
        })
    }

    pub(crate) fn describe(
        self,
        f: &mut Formatter<'_>,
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
        writeln!(f, "interface {}", self.name())?;
        for (signature, description) in self.methods(is_shown) {
            f.write_str("\n")?;
            comment(f, description)?;
            write!(f, "method {}(", method_name(signature.name()))?;
            for (at, param) in signature.params().enumerate() {
                let comma = if at > 0 { ", " } else { "" };
                let kind = type_name(param.kind);
                write!(
                    f,
                    "{comma}{}: {}{kind}",
                    param.name,
                    if param.optional && !kind.starts_with('?') {
                        "?"
                    } else {
                        ""
                    }
                )?;
            }
            match signature.result() {
                Type::None => writeln!(f, ") -> ()"),
                result => writeln!(f, ") -> (result: {})", type_name(result)),
            }?;
        }
        Ok(())
    }
}

/// The name of each field in a list such as `key: string, value: ?int`, and its type.
pub(crate) fn fields(list: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    list.split(", ")
        .filter(|field| !field.is_empty())
        .map(|field| cut(field, b':'))
        .map(|(name, kind)| (name, kind.trim_ascii()))
}
