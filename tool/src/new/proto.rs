//! Prototype files: `int scale(int value [, float factor]) Scales a reading`, one a line.

use crate::output::Result;
use std::path::Path;

const TYPES: [(&str, char); 11] = [
    ("void", '-'),
    ("bool", 'b'),
    ("int", 'l'),
    ("long", 'l'),
    ("float", 'd'),
    ("double", 'd'),
    ("string", 's'),
    ("array", 'a'),
    ("resource", 'r'),
    ("object", 'o'),
    ("mixed", 'z'),
];

pub struct Param {
    pub name: String,
    pub letter: char,
    pub optional: bool,
}

pub struct Function {
    pub name: String,
    pub params: Vec<Param>,
    /// `-` for none.
    pub result: char,
    pub description: String,
}

fn letter(name: &str) -> Result<char> {
    let known = || TYPES.map(|known| known.0).join(" ");
    TYPES
        .iter()
        .find(|known| known.0.eq_ignore_ascii_case(name))
        .map(|known| known.1)
        .ok_or_else(|| format!("no type {name}: the types are {}", known()).into())
}

fn identifier(name: &str) -> Result<String> {
    let valid = name != "_"
        && modreg::Signature::parse(&format!("{name}()"))
            .is_some_and(|parsed| parsed.name() == name);
    if valid {
        Ok(name.into())
    } else {
        Err(
            format!("{name}: a name is up to 63 letters, digits and _, and starts with no digit")
                .into(),
        )
    }
}

fn parse(line: &str) -> Result<Function> {
    let shape = "expected TYPE NAME(TYPE NAME [, TYPE NAME]) DESCRIPTION";
    // A bare name is a function that takes and gives nothing.
    let bare = (!line.contains(char::is_whitespace)).then_some((line.trim_end_matches(';'), ")"));
    let (head, rest) = line.split_once('(').or(bare).ok_or(shape)?;
    let (list, description) = rest.split_once(')').ok_or(shape)?;
    let (result, name) = match head.split_whitespace().collect::<Vec<_>>()[..] {
        [name] => ('-', identifier(name)?),
        [result, name] => (letter(result)?, identifier(name)?),
        _ => return Err(shape.into()),
    };
    let (required, optional) = list.split_once('[').unwrap_or((list, ""));
    // The closing parenthesis closes any bracket that is still open.
    let after_brackets = optional
        .rsplit_once(']')
        .map_or("", |(_, after)| after.trim());
    if list.matches(']').count() > list.matches('[').count()
        || !(after_brackets.is_empty() || after_brackets.starts_with('['))
    {
        return Err("the optional parameters come last, in matching brackets".into());
    }
    let mut params: Vec<Param> = Vec::new();
    for (part, optional) in [(required, false), (optional, true)] {
        for param in part
            .split([',', '[', ']'])
            .map(str::trim)
            .filter(|param| !param.is_empty() && *param != "void")
        {
            let [kind, name] = param.split_whitespace().collect::<Vec<_>>()[..] else {
                return Err(format!("{param}: expected TYPE NAME").into());
            };
            let letter = letter(kind)?;
            let name = identifier(name.trim_start_matches('$'))?;
            if letter == '-' || params.iter().any(|earlier| earlier.name == name) {
                return Err(format!("{name}: a parameter is not void, and is named once").into());
            }
            params.push(Param {
                name,
                letter,
                optional,
            });
        }
    }
    if params.len() > modreg::MAX_PARAMS {
        return Err(format!(
            "{name}: a function has at most {} parameters",
            modreg::MAX_PARAMS
        )
        .into());
    }
    // These would end a comment, or reorder how the code around them is shown.
    let shown = |c: char| {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            ' '
        } else {
            c
        }
    };
    Ok(Function {
        name,
        params,
        result,
        description: description
            .trim_start_matches(';')
            .chars()
            .map(shown)
            .collect::<String>()
            .trim()
            .into(),
    })
}

pub fn read(path: &Path) -> Result<Vec<Function>> {
    let text = String::from_utf8(crate::output::read(path)?)
        .map_err(|_| format!("{}: the text is not UTF-8", path.display()))?;
    let mut functions: Vec<Function> = Vec::new();
    for (number, line) in (1..).zip(
        text.trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .split(['\n', '\r'])
            .map(str::trim),
    ) {
        if line.is_empty() || line.starts_with('#') || line.starts_with("//") {
            continue;
        }
        let located =
            |cause: &dyn std::fmt::Display| format!("{}:{number}: {cause}", path.display());
        let function = parse(line).map_err(|cause| located(&cause))?;
        if ["confirm_compiled", "confirm_later"].contains(&function.name.as_str())
            || functions
                .iter()
                .any(|earlier| earlier.name == function.name)
        {
            return Err(located(&format_args!("{} is declared already", function.name)).into());
        }
        functions.push(function);
    }
    Ok(functions)
}
