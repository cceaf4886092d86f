//! Callers in Rust. Every path starts at a crate, so no name of a module's can hide what they use.

use super::interface::{Interface, one_line};
use crate::names::{KEYWORDS, Names};
use crate::output::Result;
use modreg::{Param, Signature, Type};
use std::fmt::Write;

/// What a generated type has beside the module's functions.
const OWN_ITEMS: &str = "new bind instance object of CLASS";

const ALLOW: &str = "#[allow(dead_code, non_snake_case, non_camel_case_types, missing_docs, clippy::all, clippy::pedantic)]";

/// Paragraphs of a doc comment. Markdown is escaped, or rustdoc would run a description's code as a test.
fn doc(indent: &str, paragraphs: &[String]) -> String {
    let lines = paragraphs.iter().filter(|text| !text.is_empty());
    let lines: Vec<_> = lines.map(|text| format!("{indent}/// {text}\n")).collect();
    lines.join(&format!("{indent}///\n"))
}

fn prose(text: &str) -> String {
    crate::inspect::plain(one_line(text))
}

fn camel_case(name: &str) -> String {
    let capital = |word: &str| {
        let (first, rest) = word.split_at(word.len().min(1));
        first.to_uppercase() + rest
    };
    name.split('_').map(capital).collect()
}

fn unknown(kind: Type<'_>) -> Box<dyn std::error::Error> {
    format!("no caller in Rust can pass {}", kind.noun()).into()
}

/// The type of a parameter, and what makes a value of it.
fn parameter(kind: Type<'_>) -> Result<(&'static str, &'static str)> {
    const FROM: &str = "::modreg::Value::from";
    Ok(match kind {
        Type::Int => ("i64", FROM),
        Type::Double => ("f64", FROM),
        Type::Bool => ("bool", FROM),
        Type::Text => (
            "&'a (impl ::core::convert::AsRef<[u8]> + ?::core::marker::Sized)",
            "::modreg::typed::text",
        ),
        Type::Array => ("&'a [::modreg::Item<'a>]", FROM),
        Type::Any => ("::modreg::Value<'a>", FROM),
        Type::Object(_) => ("::modreg::Handle", FROM),
        Type::Resource(_) => ("::modreg::Handle", "::modreg::Value::resource"),
        Type::Descriptor => (
            "impl ::core::convert::Into<::modreg::Descriptor<'a>>",
            "::modreg::typed::descriptor",
        ),
        _ => return Err(unknown(kind)),
    })
}

fn result(kind: Type<'_>) -> Result<&'static str> {
    Ok(match kind {
        Type::None => "()",
        Type::Text => "::modreg::typed::Text",
        Type::Array => "::modreg::typed::Array",
        Type::Any => "::modreg::typed::Any",
        Type::Descriptor => "::modreg::typed::Fd",
        _ => parameter(kind)?.0,
    })
}

/// Its declaration, and its place in the array of arguments.
fn argument(param: Param<'_>, name: &str) -> Result<(String, String)> {
    let (kind, make) = parameter(param.kind)?;
    if !param.optional {
        let value = format!("::core::option::Option::Some({make}({name}))");
        return Ok((format!("{name}: {kind}"), value));
    }
    // `None` would leave the compiler no type for an `impl`.
    let kind = match param.kind {
        Type::Text => "&'a [u8]",
        Type::Descriptor => "::modreg::Descriptor<'a>",
        _ => kind,
    };
    let declaration = format!("{name}: ::core::option::Option<{kind}>");
    Ok((declaration, format!("{name}.map({make})")))
}

fn function(
    out: &mut String,
    at: usize,
    name: &str,
    (signature, about): (Signature<'_>, &str),
) -> Result {
    let names = Names::without(KEYWORDS).claim_all(signature.params().map(|param| param.name));
    let (mut params, mut values) = (String::new(), String::new());
    for (param, name) in signature.params().zip(&names) {
        let (declaration, value) = argument(param, name)?;
        write!(params, ", {declaration}")?;
        write!(values, "\n            {value},")?;
    }
    if !values.is_empty() {
        values += "\n        ";
    }
    let remark = if signature.is_deferred() {
        ", which is deferred"
    } else {
        ""
    };
    let declared = format!("`{}`{remark}", one_line(&signature.to_string()));
    Ok(write!(
        out,
        "\n{}    pub fn {name}<'a>(&'a self{params}) -> ::modreg::typed::Call<'a, {}, {}> {{
        ::modreg::typed::Call::new(&self.bindings[{at}], [{values}])
    }}\n",
        doc("    ", &[prose(about), declared]),
        result(signature.result())?,
        names.len(),
    )?)
}

fn constructors(out: &mut String, interface: &Interface<'_>) -> Result {
    let module = interface.module;
    match interface.class {
        Some(class) => write!(
            out,
            "    /// The name to give to `create`.
    pub const CLASS: &'static str = \"{module}.{class}\";

    /// Calls a configured instance, also after it has restarted.
    pub const fn instance(name: &'n str) -> Self {{
        Self::of(::modreg::typed::Target::Named(name))
    }}

    /// Calls an object, until that ends.
    pub const fn object(object: ::modreg::Handle) -> Self {{
        Self::of(::modreg::typed::Target::Object(object))
    }}

    const fn of(_target: ::modreg::typed::Target<'n>) -> Self {{\n"
        ),
        None => write!(
            out,
            "    /// Each function is looked up and checked at its first call, and again after a reload.
    pub const fn new() -> Self {{
        let _target = ::modreg::typed::Target::Named(\"{module}\");\n"
        ),
    }?;
    *out += "        Self { bindings: [\n";
    for (signature, _) in &interface.functions {
        let text = one_line(&signature.to_string());
        writeln!(
            out,
            "            ::modreg::typed::Binding::new(_target, {text:?}),"
        )?;
    }
    *out += "        ] }
    }

    /// Looks up and checks every function now.
    ///
    /// # Errors
    /// The first that is gone, does not run, or has another signature.
    pub fn bind<C: ::modreg::typed::Caller>(&self, caller: &C) -> ::core::result::Result<(), C::Error> {
        ::modreg::typed::Binding::bind_all(&self.bindings, caller)
    }\n";
    Ok(())
}

pub fn write(interfaces: &[Interface<'_>]) -> Result<String> {
    let mut out = String::from("// Written by `modreg bind`. To change it, run that again.\n");
    let wanted: Vec<_> = interfaces
        .iter()
        .map(|interface| camel_case(&interface.stem()))
        .collect();
    let types = Names::without(KEYWORDS).claim_all(wanted.iter().map(String::as_str));
    for (interface, name) in interfaces.iter().zip(types) {
        let (generics, lifetime) = if interface.class.is_some() {
            ("<'n>", "'n")
        } else {
            ("", "'static")
        };
        write!(
            out,
            "\n{}{ALLOW}
#[derive(Debug)]
pub struct {name}{generics} {{
    bindings: [::modreg::typed::Binding<{lifetime}>; {}],
}}

{ALLOW}
impl{generics} {name}{generics} {{\n",
            doc(
                "",
                &[prose(&interface.summary()), prose(interface.description)]
            ),
            interface.functions.len(),
        )?;
        constructors(&mut out, interface)?;
        let wanted = interface
            .functions
            .iter()
            .map(|(signature, _)| signature.name());
        let names = Names::without(&format!("{KEYWORDS} {OWN_ITEMS}")).claim_all(wanted);
        for (at, (name, &declared)) in names.iter().zip(&interface.functions).enumerate() {
            function(&mut out, at, name, declared)?;
        }
        out += "}\n";
        if interface.class.is_none() {
            write!(
                out,
                "\nimpl ::core::default::Default for {name} {{\n    fn default() -> Self {{\n        Self::new()\n    }}\n}}\n"
            )?;
        }
    }
    Ok(out)
}
