//! What both languages write callers for, and how its names and descriptions stay out of the code's way.

use modreg::{Note, Signature};

/// The functions of a module, or the methods of one of its classes.
pub struct Interface<'a> {
    pub module: &'a str,
    pub version: &'a str,
    pub class: Option<&'a str>,
    pub description: &'a str,
    pub functions: Vec<(Signature<'a>, &'a str)>,
}

impl<'a> Interface<'a> {
    pub fn all_of(note: Note<'a>) -> Vec<Self> {
        let interface = |class, description, functions| Self {
            module: note.name(),
            version: note.version(),
            class,
            description,
            functions,
        };
        let own = interface(None, note.description(), note.functions().collect());
        let classes = note.classes().filter(|class| !class.is_resource());
        let classes = classes.map(|class| {
            interface(
                Some(class.name()),
                class.description(),
                class.methods().collect(),
            )
        });
        [own].into_iter().chain(classes).collect()
    }

    /// The module's name, and the class's, with `_` between them.
    pub fn stem(&self) -> String {
        let class = self.class.map(|class| format!("_{class}"));
        format!("{}{}", self.module, class.unwrap_or_default())
    }

    /// Says what it is a caller of.
    pub fn summary(&self) -> String {
        let Self {
            module, version, ..
        } = self;
        match self.class {
            Some(class) => {
                format!("Calls an object or instance of {module}.{class}, as of version {version}.")
            }
            None => format!("Calls the module {module}, as of version {version}."),
        }
    }
}

/// Text on one line. Controls, and the marks that would reorder a line on screen, become spaces.
pub fn one_line(text: &str) -> String {
    let is_gap = |c: char| {
        c.is_control()
            || c.is_whitespace()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let words: Vec<&str> = text.split(is_gap).filter(|word| !word.is_empty()).collect();
    words.join(" ")
}
