//! `modreg new`: a project from templates.

mod kinds;
mod proto;
mod stubs;

use crate::output::{Result, emit, texts};
use kinds::Build;
pub use kinds::Language;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// The module's name: up to 31 of a-z, 0-9 and _
    name: String,
    /// The language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
    /// For Rust: an add-on that uses the standard library
    #[arg(long)]
    std: bool,
    /// For Rust: an Embassy firmware for Cortex-M with three modules, which runs under qemu
    #[arg(long, conflicts_with_all = ["std", "proto"])]
    firmware: bool,
    /// For Rust: depends on modreg at this git URL, with no copy of it
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// For Rust: depends on this checkout of modreg, with no copy of it
    #[arg(long, value_name = "DIR", conflicts_with = "git")]
    path: Option<PathBuf>,
    /// For C: the build system. CMake and Meson use an installed modreg [default: make]
    #[arg(long, value_enum)]
    build: Option<Build>,
    /// The folder to make, which must be new or empty [default: NAME]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Makes stubs from lines such as: int scale(int value [, float factor]) Scales a reading
    #[arg(long, value_name = "FILE")]
    proto: Option<PathBuf>,
    /// Prints only the functions, and writes nothing
    #[arg(long, requires = "proto")]
    stubs: bool,
    /// Takes the templates from this folder
    #[arg(long, value_name = "DIR")]
    skel: Option<PathBuf>,
    /// Leaves out the teaching comments
    #[arg(long)]
    no_help: bool,
}

fn read_skeleton(base: &Path, folder: &Path, files: &mut Vec<(String, String)>) -> Result {
    for entry in fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
        let (entry, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
        if kind.is_dir() && !entry.ends_with(".git") {
            read_skeleton(base, &entry, files)?;
        } else if !kind.is_dir() {
            let text = String::from_utf8(crate::output::read(&entry)?)
                .map_err(|_| format!("{}: a template must be UTF-8", entry.display()))?;
            files.push((entry.strip_prefix(base)?.to_string_lossy().into(), text));
        }
    }
    Ok(())
}

/// Fills in each `{{key}}` in one pass, so that no value is read as a template. A line that starts
/// with `~` teaches, and goes with `--no-help`.
fn render(template: &str, values: &[(&str, String)], help: bool) -> String {
    let lines = template.split_inclusive('\n').filter_map(|line| {
        line.strip_prefix('~')
            .map_or(Some(line), |line| help.then_some(line))
    });
    let text: String = lines.collect();
    let mut pieces = text.split("{{");
    let first = pieces.next().unwrap_or("").to_owned();
    pieces.fold(first, |out, piece| {
        match piece
            .split_once("}}")
            .and_then(|(key, rest)| Some((values.iter().find(|value| value.0 == key)?, rest)))
        {
            Some(((_, value), rest)) => out + value + rest,
            None => out + "{{" + piece,
        }
    })
}

pub fn run(options: &Options, json: bool) -> Result {
    let name = &options.name;
    if modreg_dynload::RESERVED_NAMES.contains(&name.as_str()) {
        return Err(format!("{name}: that name is reserved for the host").into());
    } else if !modreg::text::is_name(name) {
        return Err(format!(
            "{name}: a name is 1 to 31 of a-z, 0-9 and _, and starts with a letter"
        )
        .into());
    }
    let templates = options.templates()?;
    let functions = options
        .proto
        .as_deref()
        .map_or(Ok(Vec::new()), proto::read)?;
    let stubs = if options.lang == Language::C {
        stubs::c(&functions)
    } else {
        stubs::rust(&functions)
    };
    if options.stubs {
        return if json {
            emit(true, |doc| doc.text("stubs", stubs.code.trim_start()))
        } else {
            crate::output::print(stubs.code.trim_start().as_bytes())
        };
    }
    let values = [
        ("name", name.clone()),
        ("NAME", name.to_uppercase()),
        ("declarations", stubs.declarations),
        ("types", stubs.types),
        ("stubs", stubs.code),
        ("source", options.source("core")?),
        ("board_source", options.source("board")?),
        ("firmware_source", options.source("firmware")?),
        ("vendor", options.vendor_section()),
        ("version", env!("CARGO_PKG_VERSION").into()),
        (
            "tool",
            std::env::current_exe()?
                .to_string_lossy()
                .replace('\'', r"'\''")
                .replace('$', "$$")
                .replace('#', r"\#"),
        ),
    ];
    let mut files: Vec<(String, String)> = Vec::new();
    match &options.skel {
        Some(folder) => read_skeleton(folder, folder, &mut files)?,
        None => files.extend(
            templates
                .iter()
                .map(|(path, text)| (path.to_string(), text.to_string())),
        ),
    }
    let mut files: Vec<_> = files
        .iter()
        .map(|(path, text)| {
            (
                render(path, &values, true),
                render(text, &values, !options.no_help),
            )
        })
        .collect();
    files.sort();
    let own = files.len();
    files.extend(options.copies());
    let dir = options.dir.clone().unwrap_or(name.into());
    write(&dir, &files)?;
    emit(json, |doc| {
        doc.show("made", &dir.display());
        texts(doc, "files", files[..own].iter().map(|(path, _)| path));
    })
}

/// Writes all of the files or none, and never over anything.
fn write(dir: &Path, files: &[(String, String)]) -> Result {
    let existed = dir.symlink_metadata().is_ok();
    if existed
        && !dir
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none())
    {
        return Err(format!(
            "{}: exists and is not an empty folder, and nothing is overwritten",
            dir.display()
        )
        .into());
    }
    let written = files.iter().try_for_each(|(path, text)| {
        fs::create_dir_all(dir.join(path).with_file_name(""))?;
        std::io::Write::write_all(&mut fs::File::create_new(dir.join(path))?, text.as_bytes())
    });
    written.map_err(|error| {
        for top in files
            .iter()
            .filter_map(|(path, _)| path.split('/').next())
            .map(|top| dir.join(top))
        {
            let _ = fs::remove_dir_all(&top).or_else(|_| fs::remove_file(&top));
        }
        let _ = (!existed).then(|| fs::remove_dir(dir));
        format!("{}: {error}", dir.display()).into()
    })
}
