//! Embeds the library crates' sources, which `modreg new` copies into each new project, so that it
//! builds anywhere without them being published.

use std::fmt::Write;
use std::path::{Path, PathBuf};

const CRATES: [(&str, &str); 11] = [
    ("isolate", "MODREG_ISOLATE"),
    ("core", "MODREG"),
    ("elf", "MODREG_ELF"),
    ("service", "MODREG_SERVICE"),
    ("wire", "MODREG_WIRE"),
    ("firmware", "MODREG_FIRMWARE"),
    ("linux", "MODREG_LINUX"),
    ("dynload", "MODREG_DYNLOAD"),
    ("update", "MODREG_UPDATE"),
    ("static-modules", "MODREG_STATIC_MODULES"),
    ("board", "MODREG_BOARD"),
];

fn list(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if path.is_dir() {
        path.read_dir()?
            .try_for_each(|entry| list(&entry?.path(), files))?;
    } else if path.exists() {
        files.push(path.into());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut table = String::from("&[\n");
    for (folder, key) in CRATES {
        let root = PathBuf::from(std::env::var(format!("DEP_{key}_ROOT"))?);
        let mut files = Vec::new();
        for part in [
            "Cargo.toml",
            "build.rs",
            "defmt-linux.x",
            "include",
            "runner",
            "src",
        ]
        .map(|part| root.join(part))
        .iter()
        .filter(|part| part.exists())
        {
            println!("cargo::rerun-if-changed={}", part.display());
            list(part, &mut files)?;
        }
        files.sort();
        for file in files {
            writeln!(
                table,
                "({:?}, include_str!({file:?})),",
                Path::new(folder).join(file.strip_prefix(&root)?)
            )?;
        }
    }
    Ok(std::fs::write(
        Path::new(&std::env::var("OUT_DIR")?).join("vendor.rs"),
        table + "]",
    )?)
}
