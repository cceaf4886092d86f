//! `modreg inspect`: what a file declares.

use crate::firmware::flash::{self, Flash};
use crate::output::{Result, emit, read, texts};
use modreg::{Capacities, Note, Setting, Signature, abi};
use modreg_elf::ram::Image;
use modreg_elf::{Dynamic, Elf, Libc, Machine};
use modreg_service::describe;
use modreg_service::doc::Doc;
use std::fmt::Write;
use std::path::Path;

/// The notes of one ELF file.
pub struct Declared {
    pub machine: Machine,
    pub notes: Vec<Note<'static>>,
    pub capacities: Option<Capacities>,
    pub legacy: bool,
    /// For a microcontroller's firmware.
    pub flash: Option<Flash>,
}

impl Declared {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::parse(&read(path)?).map_err(|error| error.within(&path.display()))?)
    }

    pub fn parse(bytes: &[u8]) -> std::result::Result<Self, modreg::Error> {
        let elf = Elf::read(&bytes)?;
        let mut places = Vec::new();
        let mut capacities = None;
        let mut notes = Vec::new();
        elf.notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |place| {
            places.push(place)
        })?;
        elf.notes(abi::NOTE_OWNER, abi::NOTE_PROGRAM, &mut |place| {
            capacities = elf.record(place.offset, size_of::<Capacities>(), flash::capacities);
        })?;
        let flash = capacities.is_none().then(|| Flash::read(&elf, bytes));
        let flash = flash.transpose()?.flatten();
        if let Some(flash) = &flash {
            places.clone_from(&flash.notes);
            capacities = flash.capacities.last().copied();
        }
        for place in places {
            let mut note = vec![0; place.size.min(modreg::MAX_NOTE + 1)];
            elf.read_note(place, &mut note)?;
            // The tool reads a few notes, and needs them until it ends.
            let index = Box::leak(Box::new_uninit_slice(Note::index_size(&note)));
            let note = Note::parse(note.leak(), index)?;
            note.check_settings()?;
            notes.push(note);
        }
        notes.sort_by_key(Note::name);
        let dynamic = Dynamic::read(&elf).ok();
        let machine = Machine {
            libc: dynamic.as_ref().and_then(Dynamic::libc),
            ..elf.machine
        };
        Ok(Self {
            machine,
            notes,
            capacities,
            legacy: dynamic
                .is_some_and(|dynamic| dynamic.defines(modreg_dynload::ext_entry::SYMBOL)),
            flash,
        })
    }
}

pub fn run(path: &Path, markdown: bool, json: bool) -> Result {
    let bytes = read(path)?;
    let placed = |error: modreg::Error| error.within(&path.display());
    let file = Declared::parse(&bytes).map_err(placed)?;
    let in_ram = (file.flash.is_none() && Image::is_meant(&bytes)).then(|| Image::check(&bytes));
    let in_ram = in_ram.transpose().map_err(placed)?;
    if file.notes.is_empty() && (markdown || !file.legacy && file.capacities.is_none()) {
        return Err(format!("{}: has no modreg note", path.display()).into());
    } else if markdown {
        return pages(&file.notes);
    }
    emit(json, |doc| {
        doc.show("machine", &file.machine);
        doc.text("libc", file.machine.libc.map_or("", Libc::name));
        let form = match file.legacy && file.notes.is_empty() {
            true => "ext_entry, whose contents show only when it runs",
            false => "",
        };
        doc.text("form", form);
        if let Some(image) = in_ram {
            doc.show("processor", &image.processor());
            doc.plain("ram_bytes", &image.size());
            doc.plain("ram_alignment", &image.align());
        }
        if let Some(Capacities {
            modules,
            functions,
            arena,
            objects,
            listeners,
        }) = file.capacities
        {
            let sizes = [
                ("modules", modules),
                ("functions", functions),
                ("arena", arena),
                ("objects", objects),
                ("listeners", listeners),
            ];
            doc.object("capacities", |doc| {
                sizes
                    .iter()
                    .for_each(|(table, size)| doc.plain(table, size))
            });
        }
        if let Some(flash) = &file.flash {
            texts(doc, "parts", flash.parts.names());
            // A value may be a secret.
            texts(doc, "configured", flash.settings.iter().map(|(key, _)| key));
        }
        modules(doc, &file.notes);
    })
}

pub fn modules(doc: &mut Doc<'_>, notes: &[Note<'_>]) {
    doc.list("modules", |doc| {
        for &note in notes {
            doc.object("", |doc| {
                doc.text("name", note.name());
                doc.text("version", note.version());
                doc.plain("abi", &note.abi());
                doc.plain("shared_bytes", &note.state_sizes().0);
                doc.plain("local_bytes", &note.state_sizes().1);
                describe::declarations(doc, note, &mut note.dependencies());
                describe::declared_settings(doc, &mut note.settings());
            });
        }
    });
}

/// Prints a reference page for each module.
pub fn pages(notes: &[Note<'_>]) -> Result {
    let pages: std::result::Result<Vec<_>, _> = notes.iter().copied().map(page).collect();
    crate::output::print(pages?.join("\n").as_bytes())
}

/// Text that Markdown shows as it is, in a paragraph or a table.
pub fn plain(text: impl ToString) -> String {
    let escape = |c: char| match c {
        _ if c.is_control() => " ".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '#' | '&' | '~' => format!("\\{c}"),
        _ => c.to_string(),
    };
    text.to_string().chars().map(escape).collect()
}

fn table(out: &mut String, heading: &str, rows: impl Iterator<Item = String>) -> std::fmt::Result {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        writeln!(
            out,
            "\n| {heading} |\n|{}",
            " --- |".repeat(heading.split('|').count())
        )?;
    }
    rows.try_for_each(|row| writeln!(out, "| {row} |"))
}

fn members<'a>(
    out: &mut String,
    (noun, functions): (&str, impl Iterator<Item = (Signature<'a>, &'a str)>),
    settings: impl Iterator<Item = (Setting<'a>, &'a str)>,
) -> std::fmt::Result {
    let function = |(signature, about): (Signature<'_>, &str)| {
        format!(
            "`{}`{} | {}",
            signature.to_string().replace('|', "\\|"),
            if signature.is_deferred() {
                " (deferred)"
            } else {
                ""
            },
            plain(about)
        )
    };
    table(
        out,
        &format!("{noun} | Description"),
        functions.map(function),
    )?;
    let setting = |(setting, about): (Setting<'_>, &str)| {
        let changes = if setting.runtime {
            "also at run time"
        } else {
            "in the file"
        };
        format!(
            "`{}` | {} | {} | {changes} | {}",
            setting.name,
            plain(setting.kind),
            plain(setting.masked(setting.default)),
            plain(about)
        )
    };
    table(
        out,
        "Setting | Accepts | Default | Changes | Description",
        settings.map(setting),
    )
}

fn page(note: Note<'_>) -> std::result::Result<String, std::fmt::Error> {
    let mut out = format!("# {} {}\n", plain(note.name()), plain(note.version()));
    let author = if note.author().is_empty() {
        String::new()
    } else {
        format!("By {}.", note.author())
    };
    let threads = if note.threads() {
        "Several threads may call it at once."
    } else {
        "Only the registry's thread may call it."
    };
    for paragraph in [note.description(), &author, threads]
        .into_iter()
        .filter(|text| !text.is_empty())
    {
        writeln!(out, "\n{}", plain(paragraph))?;
    }
    let needs = note.dependencies().map(|need| {
        format!(
            "`{}` | {} | {}",
            need.name,
            describe::relation(need.relation),
            plain(need.range)
        )
    });
    table(&mut out, "Module | Relation | Versions", needs)?;
    members(&mut out, ("Function", note.functions()), note.settings())?;
    members(&mut out, ("Override", note.overrides()), std::iter::empty())?;
    for class in note.classes() {
        writeln!(
            out,
            "\n## {} `{}.{}`",
            if class.is_resource() {
                "Resource"
            } else {
                "Class"
            },
            note.name(),
            class.name()
        )?;
        let kind = if class.kind().is_empty() {
            String::new()
        } else {
            format!("Of the kind {}. ", class.kind())
        };
        writeln!(out, "\n{}", plain(kind + class.description()))?;
        members(&mut out, ("Method", class.methods()), class.settings())?;
    }
    Ok(out)
}
