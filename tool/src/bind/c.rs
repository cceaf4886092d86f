//! Callers in C, as a header. Each name has a prefix or a suffix, which keeps it clear of keywords,
//! macros and the C library.

use super::interface::{Interface, one_line};
use crate::names::Names;
use crate::output::Result;
use modreg::{Param, Signature, Type};
use std::fmt::Write;

/// A block comment that no text can end, nest or continue with a trigraph.
fn comment(paragraphs: &[&str]) -> String {
    let tame = |text: &&str| {
        let mut tamed = String::new();
        for next in one_line(text).chars() {
            let last = tamed.chars().next_back();
            if matches!(
                (last, next),
                (Some('*'), '/') | (Some('/'), '*') | (Some('?'), '?')
            ) {
                tamed.push(' ');
            }
            tamed.push(next);
        }
        // At the end of a line, a backslash would join the next one.
        if tamed.ends_with('\\') {
            tamed.push('.');
        }
        tamed
    };
    let lines: Vec<_> = paragraphs
        .iter()
        .map(tame)
        .filter(|line| !line.is_empty())
        .collect();
    format!("/* {} */\n", lines.join("\n * "))
}

/// A type that C passes by value.
struct Plain {
    name: &'static str,
    /// The function that makes a `modreg_value` of it.
    make: &'static str,
    /// Its tag, and what reads it from a result's `value`.
    kind: &'static str,
    read: &'static str,
}

fn plain(kind: Type<'_>) -> Result<Plain> {
    let (name, make, kind, read) = match kind {
        Type::Int => (
            "int64_t",
            "modreg_long",
            "MODREG_LONG",
            "own.value.as.integer",
        ),
        Type::Double => (
            "double",
            "modreg_double",
            "MODREG_DOUBLE",
            "own.value.as.real",
        ),
        Type::Bool => (
            "bool",
            "modreg_bool",
            "MODREG_BOOL",
            "own.value.as.integer != 0",
        ),
        Type::Object(_) => (
            "uint64_t",
            "modreg_object_value",
            "MODREG_OBJECT",
            "own.value.as.handle",
        ),
        Type::Resource(_) => (
            "uint64_t",
            "modreg_resource_value",
            "MODREG_RESOURCE",
            "own.value.as.handle",
        ),
        Type::Descriptor => (
            "int",
            "modreg_descriptor",
            "MODREG_DESCRIPTOR",
            "modreg_fd_of(own.value)",
        ),
        Type::Any => ("modreg_value", "", "", ""),
        _ => return Err(format!("no caller in C can pass {}", kind.noun()).into()),
    };
    Ok(Plain {
        name,
        make,
        kind,
        read,
    })
}

/// Its declaration, and its value.
fn argument(param: Param<'_>, name: &str) -> Result<(String, String)> {
    Ok(match param.kind {
        Type::Text => (
            format!("const char *arg_{name}, uint32_t length_of_{name}"),
            format!("modreg_bytes(arg_{name}, length_of_{name})"),
        ),
        Type::Array => (
            format!("const modreg_item *arg_{name}, uint32_t count_of_{name}"),
            format!("modreg_array(arg_{name}, count_of_{name})"),
        ),
        kind => match (plain(kind)?, param.optional) {
            (plain, true) => (
                format!("const {} *arg_{name}", plain.name),
                format!("arg_{name} ? {}(*arg_{name}) : modreg_null()", plain.make),
            ),
            (plain, false) => (
                format!("{} arg_{name}", plain.name),
                format!("{}(arg_{name})", plain.make),
            ),
        },
    })
}

/// The first fields of a `modreg_typed_`.
fn target(interface: &Interface<'_>, at: usize, signature: Signature<'_>) -> String {
    let owner = match interface.class {
        Some(_) => "binding->instance, binding->object".into(),
        None => format!("\"{}\", 0", interface.module),
    };
    let text = one_line(&signature.to_string());
    let (name, rest) = text.split_at(signature.name().len());
    format!("{owner}, \"{name}\", \"{rest}\", &binding->tokens[{at}]")
}

/// Writes the parameters that follow the binding, and the body.
fn function(out: &mut String, target: &str, signature: Signature<'_>) -> Result {
    let names = Names::default().claim_all(signature.params().map(|param| param.name));
    let required = signature.params().filter(|param| !param.optional).count();
    let mut given = format!("{:#x}u", (1u32 << required) - 1);
    let mut values = Vec::new();
    for (at, (param, name)) in signature.params().zip(&names).enumerate() {
        let (declaration, value) = argument(param, name)?;
        write!(out, ", {declaration}")?;
        values.push(value);
        if param.optional {
            write!(given, " | (arg_{name} ? {:#x}u : 0u)", 1u32 << at)?;
        }
    }
    let scalar = match signature.result() {
        kind if kind == Type::None || kind.needs_buffer() => None,
        kind => Some(plain(kind)?),
    };
    let result = match &scalar {
        Some(scalar) => {
            writeln!(
                out,
                ", {} *result) {{\n    modreg_result own = modreg_result_in(NULL, 0);",
                scalar.name
            )?;
            "&own"
        }
        None if signature.result() == Type::None => {
            *out += ") {\n";
            "NULL"
        }
        None => {
            *out += ", modreg_result *result) {\n";
            "result"
        }
    };
    let args = if values.is_empty() { "NULL" } else { "args" };
    if !values.is_empty() {
        writeln!(
            out,
            "    const modreg_value args[] = {{{}}};",
            values.join(", ")
        )?;
    }
    writeln!(
        out,
        "    modreg_typed_ call = {{{target}, {args}, 0, {result}}};"
    )?;
    Ok(match scalar {
        Some(Plain { kind, read, .. }) => writeln!(
            out,
            "    int32_t status = modreg_call_typed_(&caller, &call, {given}, {kind});
    if (status == MODREG_OK && !caller.starts && result) *result = {read};
    return status;\n}}"
        ),
        None => writeln!(
            out,
            "    return modreg_call_typed_(&caller, &call, {given}, MODREG_NULL);\n}}"
        ),
    }?)
}

fn bind_all(out: &mut String, interface: &Interface<'_>) -> Result {
    *out += "    int32_t status = MODREG_OK;\n";
    if interface.functions.is_empty() {
        *out += "    (void)caller;\n    (void)binding;\n";
    } else {
        *out += "    const modreg_typed_ all[] = {\n";
        for (at, &(signature, _)) in interface.functions.iter().enumerate() {
            writeln!(
                out,
                "        {{{}, NULL, 0, NULL}},",
                target(interface, at, signature)
            )?;
        }
        *out += "    };
    for (size_t at = 0; at < sizeof all / sizeof *all && status == MODREG_OK; at++)
        status = modreg_bind_typed_(&caller, &all[at]);\n";
    }
    *out += "    return status;\n}\n";
    Ok(())
}

pub fn write(interfaces: &[Interface<'_>]) -> Result<String> {
    let mut out = String::from(
        "/* Written by `modreg bind`. To change it, run that again. modreg_caller.h says how to call. */\n#include \"modreg_caller.h\"\n",
    );
    let mut names = Names::default();
    for interface in interfaces {
        let stem = interface.stem();
        let binding = names.claim(&format!("{stem}_binding"));
        let (usage, fields) = match interface.class {
            Some(_) => (
                "Zero it, and set one of instance and object. Each thread needs its own.",
                "    const char *instance;\n    uint64_t object;\n",
            ),
            None => (
                "Zero it before its first use. Each thread needs its own.",
                "",
            ),
        };
        write!(
            out,
            "\n#ifndef MODREG_HAS_{binding}\n#define MODREG_HAS_{binding}\n\n{}typedef struct {binding} {{\n{fields}    uint64_t tokens[{}];\n}} {binding};\n",
            comment(&[&interface.summary(), interface.description, usage]),
            interface.functions.len().max(1),
        )?;
        let head = |name: String| {
            format!("MODREG_INLINE_ int32_t {name}(modreg_caller caller, {binding} *binding")
        };
        writeln!(
            out,
            "\n/* Looks up and checks every function now, and not at its first call. */\n{}) {{",
            head(names.claim(&format!("{stem}_bind_all")))
        )?;
        bind_all(&mut out, interface)?;
        for (at, &(signature, about)) in interface.functions.iter().enumerate() {
            let remark = if signature.is_deferred() {
                ", which is deferred"
            } else {
                ""
            };
            let name = names.claim(&format!("{stem}_call_{}", signature.name()));
            write!(
                out,
                "\n{}{}",
                comment(&[about, &format!("{signature}{remark}")]),
                head(name)
            )?;
            function(&mut out, &target(interface, at, signature), signature)?;
        }
        out += "\n#endif\n";
    }
    Ok(out)
}
