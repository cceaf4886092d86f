//! `modreg bind`: typed callers for what a file declares.

mod c;
mod interface;
mod rust;

use crate::bundle::opened::{Opened, is_bundle};
use crate::inspect::Declared;
use crate::new::Language;
use crate::output::{Result, emit, print};
use interface::Interface;
use modreg::Note;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// An add-on, a bundle, a program or a firmware, for any architecture
    file: PathBuf,
    /// The language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
    /// Takes only this one of the file's modules; may be repeated
    #[arg(long, value_name = "NAME")]
    module: Vec<String>,
}

fn notes_of(path: &Path) -> Result<Vec<Note<'static>>> {
    if is_bundle(path) {
        return Ok(Opened::open(path)?.release.addons);
    }
    let file = Declared::read(path)?;
    if file.notes.is_empty() && file.legacy {
        let path = path.display();
        return Err(
            format!("{path}: an ext_entry add-on declares no signatures: call it by name").into(),
        );
    }
    Ok(file.notes)
}

pub fn run(options: &Options, json: bool) -> Result {
    let path = options.file.display();
    let notes = notes_of(&options.file)?;
    let names: Vec<&str> = notes.iter().map(|note| note.name()).collect();
    if names.is_empty() {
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
    let notes = notes.iter().copied().filter(|note| is_wanted(note.name()));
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
