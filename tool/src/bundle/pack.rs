//! `modreg pack`: from a folder to a bundle.

use super::folder::{Folder, start_of};
use super::release::Release;
use super::resolve::{self, Findings};
use super::{libraries, signing};
use crate::inspect::Declared;
use crate::output::{Result, emit, read, texts};
use modreg_dynload::MAX_ADDON_FILE;
use modreg_elf::Elf;
use modreg_elf::names::MAGIC;
use modreg_linux::durable::NewFile;
use modreg_linux::sys::{self, Fd};
use modreg_update::bundle::manifest::{Digest, Entry, Hasher, Head, Kind, MANIFEST, SIGNATURE};
use modreg_update::bundle::{Summary, tar};
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("signing").required(true))]
pub struct Options {
    /// The release: release.ini, each add-on as NAME.so, and their libraries and files
    dir: PathBuf,
    /// Where to write the bundle
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Signs with this secret key of signify or usign
    #[arg(long, value_name = "FILE", group = "signing")]
    key: Option<PathBuf>,
    /// Writes only the manifest, to be signed elsewhere
    #[arg(long, group = "signing")]
    manifest: bool,
    /// Takes this signature of the manifest
    #[arg(long, value_name = "FILE", group = "signing")]
    signature: Option<PathBuf>,
    /// Signs nothing. A device with a trusted_key refuses such a bundle
    #[arg(long, group = "signing")]
    unsigned: bool,
    /// Checks the signature against this key, as a device will
    #[arg(long, value_name = "FILE", conflicts_with_all = ["manifest", "unsigned"])]
    public_key: Option<PathBuf>,
    /// A module or library that the device's image has; may be repeated
    #[arg(long, value_name = "NAME")]
    from_image: Vec<String>,
}

/// Makes an add-on of a file at the top that has a note. Gives a warning about one that cannot be.
fn classify(root: &Path, entry: &mut Entry) -> Result<Option<String>> {
    let path = entry.path.to_string();
    let stem = path.strip_suffix(".so").filter(|stem| !stem.contains('/'));
    let Some(stem) = stem.filter(|_| start_of(&root.join(&path), 4) == MAGIC) else {
        return Ok(None);
    };
    let bytes = read(&root.join(&path))?;
    let file = Declared::parse(&bytes)?;
    match file.notes[..] {
        [] => {
            let warning = format!("{path} has no modreg note, so it is shipped but not loaded");
            return Ok(file.legacy.then_some(warning));
        }
        [note] if note.name() == stem => {}
        // Another add-on may link to it by this name.
        [_] if matches!(entry.kind, Kind::Link(_)) => return Ok(None),
        [note] => {
            let name = note.name();
            return Err(format!("it is the add-on {name}: rename it to {name}.so").into());
        }
        _ => return Err("it holds several modules, but an add-on holds one".into()),
    }
    if bytes.len() > MAX_ADDON_FILE {
        return Err(format!("larger than the limit of {MAX_ADDON_FILE} bytes").into());
    }
    Elf::read(&bytes.as_slice())?.check(&file.machine)?;
    entry.kind = Kind::Addon(bytes.len() as u64);
    Ok(None)
}

/// Shows a file's contents to `take`, and gives their digest.
fn stream(path: &Path, take: &mut dyn FnMut(&[u8]) -> Result) -> Result<Digest> {
    let about = |error: std::io::Error| format!("{}: {error}", path.display());
    let mut file = std::fs::File::open(path).map_err(about)?;
    let mut hasher = Hasher::default();
    let mut chunk = [0; 64 << 10];
    while let count @ 1.. = file.read(&mut chunk).map_err(about)? {
        hasher.update(&chunk[..count]);
        take(&chunk[..count])?;
    }
    Ok(hasher.finish())
}

fn manifest(head: &Head, folder: &Folder) -> String {
    let entries = folder.entries.values().map(Entry::to_string);
    head.to_string() + &entries.collect::<String>()
}

/// Reads a manifest as a device will.
fn summarise(manifest: &str) -> Result<Summary> {
    let file = Fd::in_memory(c"manifest").map_err(modreg::Error::from)?;
    sys::write_all(file.raw(), manifest.as_bytes()).map_err(modreg::Error::from)?;
    Ok(Summary::of(&file)?)
}

fn write_archive(out: &NewFile, folder: &Folder, leading: [(&str, &str); 2]) -> Result {
    let header = |path, kind: &tar::Kind, mode| -> Result {
        Ok(out.write(&tar::header(path, kind, mode).ok_or("a path is too long")?)?)
    };
    let zeros = |count: usize| out.write(&[0; tar::END][..count]);
    for (name, text) in leading {
        let size = text.len() as u64;
        header(name, &tar::Kind::File { size }, 0o644)?;
        out.write(text.as_bytes())?;
        zeros(tar::padding(size))?;
    }
    for (path, entry) in &folder.entries {
        header(path, &entry.member(), entry.mode())?;
        if matches!(entry.kind, Kind::Link(_)) {
            continue;
        }
        let mut size = 0;
        let digest = stream(&folder.root.join(path), &mut |piece| {
            size += piece.len() as u64;
            Ok(out.write(piece)?)
        })?;
        if (digest, size) != (entry.digest, entry.size()) {
            return Err(format!("{path}: it changed while it was being packed").into());
        }
        zeros(tar::padding(size))?;
    }
    Ok(zeros(tar::END)?)
}

/// The file that is to be written, which must not become part of what is packed.
fn target(output: &Path, dir: &Path) -> Result<String> {
    let parent = output.parent().filter(|parent| *parent != Path::new(""));
    let parent = parent.unwrap_or(Path::new(".")).canonicalize()?;
    let place = parent.join(output.file_name().ok_or("not a file's name")?);
    let place = place.canonicalize().unwrap_or(place);
    if dir.canonicalize().is_ok_and(|dir| place.starts_with(dir)) {
        return Err("it lies in the folder that is packed: write it elsewhere".into());
    } else if place.metadata().is_ok_and(|status| !status.is_file())
        || output.is_symlink() && !place.is_file()
    {
        return Err("not a regular file".into());
    }
    Ok(place.to_str().ok_or("its name is not UTF-8")?.into())
}

pub fn run(options: &Options, json: bool) -> Result {
    let target = target(&options.output, &options.dir)
        .map_err(|error| format!("{}: {error}", options.output.display()))?;
    let mut folder = Folder::read(&options.dir)?;
    let mut warnings = Vec::new();
    for (path, entry) in &mut folder.entries {
        warnings.extend(classify(&folder.root, entry).map_err(|error| format!("{path}: {error}"))?);
    }
    let in_dir = |error| format!("{}: {error}", options.dir.display());
    let addons = folder.entries.values().filter_map(Entry::addon);
    let release = Release::read(&folder.root, addons)?;
    let head = Head {
        name: release.name.as_str().try_into()?,
        version: release.version.as_str().try_into()?,
        machine: release.machine().map_err(in_dir)?,
    };
    // The limits need no digests, so what is over one is refused before it is read.
    let summary = summarise(&manifest(&head, &folder)).map_err(in_dir)?;

    let mut findings = Findings {
        promised: &options.from_image,
        from_image: Default::default(),
        problems: Vec::new(),
    };
    resolve::check(&release, &folder.root, &mut findings)?;
    for name in &summary.addons {
        libraries::check(&folder, &format!("{name}.so"), &head.machine, &mut findings);
    }
    let mut seen = std::collections::BTreeSet::new();
    (findings.problems).retain(|problem| seen.insert(problem.clone()));
    if !findings.problems.is_empty() {
        return Err(findings.problems.join("; ").into());
    }

    for (path, entry) in &mut folder.entries {
        entry.digest = stream(&folder.root.join(path), &mut |_| Ok(()))?;
    }
    let manifest = manifest(&head, &folder);
    let signature = match (&options.key, &options.signature) {
        (Some(key), _) => signing::sign(key, manifest.as_bytes())?,
        (_, Some(file)) => signing::adopt(file)?,
        _ => String::new(),
    };
    if let Some(key) = &options.public_key {
        signing::verify(key, &signature, manifest.as_bytes())?;
    }
    let draft = format!("{target}.{}.new", std::process::id());
    let out = NewFile::create(sys::Path::new(&draft)?, 0o666)?;
    match options.manifest {
        true => out.write(manifest.as_bytes())?,
        false => write_archive(
            &out,
            &folder,
            [(MANIFEST, &manifest), (SIGNATURE, &signature)],
        )?,
    }
    out.replace(&sys::Path::new(&target)?)?;
    emit(json, |doc| {
        doc.plain("ok", &true);
        super::inspect::summary(doc, &summary);
        texts(doc, "from_image", &findings.from_image);
        texts(doc, "warnings", &warnings);
    })
}
