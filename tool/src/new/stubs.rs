//! Typed stubs for prototypes, in each language.

use super::proto::Function;
use crate::names::{KEYWORDS, Names};

/// What goes into the templates.
#[derive(Default)]
pub struct Stubs {
    /// Lines for the module's list of functions.
    pub declarations: String,
    /// The declaration of the resource type, if one is used.
    pub types: String,
    pub code: String,
}

/// The names that the template itself defines.
const TAKEN: &str = "Module State Resource Cell Context Level Map Output Result Setup Text start stop \
                     begin_request end_request after_request rows tests";

fn rust_names<'a>(wanted: impl Iterator<Item = &'a str>) -> Vec<String> {
    Names::without(&format!("{KEYWORDS} {TAKEN}")).claim_all(wanted)
}

fn uses_resource(functions: &[Function]) -> bool {
    functions.iter().any(|function| {
        function.result == 'r' || function.params.iter().any(|param| param.letter == 'r')
    })
}

fn rust_type(letter: char, lifetime: &str) -> String {
    let kind = match letter {
        'l' => "i64",
        'd' => "f64",
        'b' => "bool",
        's' => "&'a str",
        'a' => "&'a [modreg::Item<'a>]",
        'o' => "modreg::Handle",
        'r' => "modreg::Res<'a, Resource>",
        'z' => "modreg::Value<'a>",
        _ => "()",
    };
    kind.replace("&'a ", if lifetime == "'_" { "&" } else { "&'a " })
        .replace("'a", lifetime)
}

pub fn rust(functions: &[Function]) -> Stubs {
    let mut stubs = Stubs::default();
    if uses_resource(functions) {
        stubs.types = "\n        resources: { resource: Resource },".into();
        stubs.code =
            "\n/// The state behind a resource. `cx.resource` makes one.\npub struct Resource;\n"
                .into();
    }
    let own_names = rust_names(functions.iter().map(|function| function.name.as_str()));
    for (function, name) in functions.iter().zip(own_names) {
        let declared: Vec<&str> = function
            .params
            .iter()
            .map(|param| param.name.as_str())
            .collect();
        let names = rust_names(declared.iter().copied());
        let doc = |indent| {
            if function.description.is_empty() {
                String::new()
            } else {
                format!("{indent}/// {}\n", function.description)
            }
        };
        let alias = if name == function.name {
            String::new()
        } else {
            format!(" = {name}")
        };
        stubs.declarations += &format!(
            "\n{}            {}({}){alias},",
            doc("            "),
            function.name,
            declared.join(", ")
        );
        let borrows = "sarz".contains(function.result);
        let lifetime = if borrows { "'a" } else { "'_" };
        let params = function.params.iter().zip(&names).map(|(param, name)| {
            match (rust_type(param.letter, lifetime), param.optional) {
                (kind, true) => format!("{name}: Option<{kind}>"),
                (kind, false) => format!("{name}: {kind}"),
            }
        });
        let lints = if names
            .iter()
            .chain([&name])
            .any(|name| name.contains(char::is_uppercase) || name.contains("__"))
        {
            ", non_snake_case"
        } else {
            ""
        };
        stubs.code += &format!(
            "\n{}#[allow(unused_variables{lints})]\nfn {name}{}({}) -> Result<{}> {{\n    Err(\"not written yet\".into())\n}}\n",
            doc(""),
            if borrows { "<'a>" } else { "" },
            params.collect::<Vec<_>>().join(", "),
            rust_type(function.result, lifetime),
        );
    }
    stubs
}

/// A C string literal. Escaping `?` rules out trigraphs.
fn c_string(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('?', "\\?")
    )
}

pub fn c(functions: &[Function]) -> Stubs {
    let mut stubs = Stubs::default();
    if uses_resource(functions) {
        stubs.types =
            " \\\n    X(RESOURCE, resource, int64_t, \"Made by modreg_new_resource.\")".into();
    }
    let letter = |letter| {
        if letter == 'r' {
            "r<resource>".into()
        } else {
            String::from(letter)
        }
    };
    for function in functions {
        let mut signature = String::from("(");
        let mut locals = String::new();
        for (at, param) in function.params.iter().enumerate() {
            let first_optional = param.optional && (at == 0 || !function.params[at - 1].optional);
            let joint =
                [["", "| "], [", ", " | "]][usize::from(at > 0)][usize::from(first_optional)];
            signature += &format!("{joint}{}:{}", param.name, letter(param.letter));
            let (kind, value, absent) = match param.letter {
                'l' => ("int64_t ", format!("args[{at}].as.integer"), "0"),
                'd' => ("double ", format!("args[{at}].as.real"), "0"),
                'b' => ("bool ", format!("args[{at}].as.integer != 0"), "false"),
                'r' | 'o' => ("uint64_t ", format!("args[{at}].as.handle"), "0"),
                _ => ("const modreg_value *", format!("&args[{at}]"), "NULL"),
            };
            let value = if param.optional {
                format!("count > {at} ? {value} : {absent}")
            } else {
                value
            };
            // The prefix keeps a name clear of keywords, macros and the handler's own parameters.
            locals += &format!(
                "    {kind}arg_{0} = {value};\n    (void)arg_{0};\n",
                param.name
            );
        }
        signature += &if function.result == '-' {
            ")".into()
        } else {
            format!(") -> {}", letter(function.result))
        };
        let name = &function.name;
        let about = &function.description;
        stubs.declarations += &format!(
            " \\\n    X(FUNCTION, {name}, fn_{name}, \"{signature}\", {})",
            c_string(about)
        );
        let comment = format!("{name}{signature} {about}")
            .replace("*/", "* /")
            .replace("/*", "/ *")
            .replace("??", "? ?");
        stubs.code += &format!(
            "\n/* {} */\nMODREG_HANDLER(fn_{name}) {{\n{locals}    return modreg_fail(context, 1, \"not written yet\");\n}}\n",
            comment.trim_end()
        );
    }
    stubs
}
