//! `modreg bind`: typed callers for what a file declares.

mod c;
mod interface;
mod rust;

use crate::inspect::Declared;
use crate::new::Language;
use crate::output::{Result, emit, print};
use interface::Interface;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// An add-on, a program or a firmware, for any architecture
    file: PathBuf,
    /// The language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
    /// Takes only this one of the file's modules; may be repeated
    #[arg(long, value_name = "NAME")]
    module: Vec<String>,
}

pub fn run(options: &Options, json: bool) -> Result {
    let path = options.file.display();
    let file = Declared::read(&options.file)?;
    let names: Vec<&str> = file.notes.iter().map(|note| note.name()).collect();
    if names.is_empty() && file.legacy {
        return Err(
            format!("{path}: an ext_entry add-on declares no signatures: call it by name").into(),
        );
    } else if names.is_empty() {
        return Err(format!("{path}: has no modreg note").into());
    } else if let Some(absent) = options
        .module
        .iter()
        .find(|name| !names.contains(&name.as_str()))
    {
        return Err(format!("{path}: has no module {absent}, only {}", names.join(", ")).into());
    }
    let is_wanted = |name: &str| {
        options.module.is_empty() || options.module.iter().any(|wanted| wanted == name)
    };
    let notes = file
        .notes
        .iter()
        .copied()
        .filter(|note| is_wanted(note.name()));
    let interfaces: Vec<_> = notes.flat_map(Interface::all_of).collect();
    let code = match options.lang {
        Language::Rust => rust::write(&interfaces),
        Language::C => c::write(&interfaces),
    }?;
    match json {
        true => emit(true, |doc| doc.text("code", &code)),
        false => print(code.as_bytes()),
    }
}
