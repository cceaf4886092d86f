//! The installed releases, as part of a configuration. Not part of the interface.
//!
//! The journal's choice is copied into hidden lines, and the loader asks only those. So a switch changes
//! files and settings at once, its rollback changes both back, and nothing on the disk can mix two
//! releases in a running registry. The lines outlast a `reconfigure`, and so does `install_dir`.

use super::journal::{self, Entry, Journal, Origin, State};
use super::release_ini::{self, Item};
use crate::sys::{Fd, Files, Path, StaticRef};
use modreg::keys::{AddonName, EXTENSION};
use modreg::text::{MAX_NAME, cut, file_stem, same};
use modreg::{Assignment, Config, ConfigWriter, Error, ErrorKind, Rank, error};

pub type Name = heapless::String<MAX_NAME, u8>;

/// A SHA-512, in hexadecimal.
pub type Sum = heapless::String<128, u8>;

/// Gives a sealed copy of the `release.ini` at a path, and its sum. If it is told the release's add-ons,
/// it also checks the signature that they need.
pub type Verifier = fn(Files<'_>, Config<'_>, &str, Option<&str>) -> Result<(Fd, Sum), Error>;

/// A loader that checks signatures sets this, so that other hosts link no cryptography.
pub static VERIFIER: StaticRef<Verifier> = StaticRef::none();

/// The `install_dir` that the choice was made in.
const DIR: &str = ";install_dir";
/// Is there if the choice was made before there was a [`VERIFIER`].
const UNVERIFIED: &str = ";unverified";
/// The folder of a chosen release, with a slash at its end.
const FOLDER: &str = ";release";
/// The same for a bundle, followed by the sum that its `release.ini` had when it was chosen.
const BUNDLE: &str = ";bundle";
/// The file of one of its add-ons.
const FILE: &str = ";installed";
/// For a committed release of one: an earlier file to fall back to, or the folder alone to stand for the image.
const FALLBACK: &str = ";fallback";

pub fn install_dir(config: Config<'_>) -> Option<&str> {
    let given = || config.value(&crate::keys::INSTALL_DIR);
    (config.get(DIR).or_else(given)).map(|dir| dir.strip_suffix('/').unwrap_or(dir))
}

/// The name that an add-on is installed under, if it can have one.
pub fn name(addon: &str) -> Option<Name> {
    let mut name = Name::try_from(addon).ok()?;
    name.make_ascii_lowercase();
    Some(name).filter(|name| journal::is_plain(name))
}

/// The folder of a release, with a slash at its end.
///
/// # Errors
/// The path is too long.
pub fn folder(dir: &str, entry: &Entry<'_>) -> Result<Path, Error> {
    Path::literal(format_args!("{dir}/{}/{}/", entry.name, entry.number))
}

/// The file of one of a release's add-ons.
///
/// # Errors
/// The path is too long.
pub fn file(dir: &str, entry: &Entry<'_>, member: &str) -> Result<Path, Error> {
    Path::concat(&[folder(dir, entry)?.as_str(), member, ".so"])
}

/// The release and the number of the folder in `dir` that holds `path`.
pub fn place<'p>(dir: &str, path: &'p str) -> Option<(&'p str, u32)> {
    let (release, rest) = cut(path.strip_prefix(dir)?.strip_prefix('/')?, b'/');
    Some((
        release,
        journal::folder_number(cut(rest, b'/').0.as_bytes())?,
    ))
}

/// The number of the folder that the configuration has chosen for a release.
pub fn chosen(config: Config<'_>, release: &str) -> Option<u32> {
    let dir = install_dir(config)?;
    let mut places = config.all(FOLDER).filter_map(|folder| place(dir, folder));
    places.find(|it| it.0 == release).map(|it| it.1)
}

/// The files of all the chosen releases' add-ons.
pub fn files(config: Config<'_>) -> impl Iterator<Item = &str> + Clone {
    config.all(FILE)
}

/// Whether a chosen release has the add-on.
pub fn exists(config: Config<'_>, addon: &str) -> bool {
    files(config).any(|file| same(file_stem(file), addon))
}

/// The installed files to try for an add-on, and whether the image's copy may follow them.
pub fn candidates<'c>(config: Config<'c>, addon: &str) -> (impl Iterator<Item = &'c str>, bool) {
    let is_its = move |file: &&str| same(file_stem(file), addon);
    let may_fall_back = files(config).filter(is_its).all(|file| {
        let folder = modreg::text::folder(file);
        config.all(FALLBACK).any(|other| other == folder)
    });
    let all = files(config).chain(config.all(FALLBACK));
    (all.filter(is_its), may_fall_back)
}

/// What tells the add-on at `path` from the same bytes in another release, or zero. The cause of a crash
/// may lie in whatever came with it, so its strikes must count against no other release.
pub fn salt(files: Files<'_>, config: Config<'_>, path: &str) -> u64 {
    let Some((release, number)) = install_dir(config).and_then(|dir| place(dir, path)) else {
        return 0;
    };
    let mut has_company = false;
    if let Ok(Some(listing)) = files.find(modreg::text::folder(path)) {
        let _ = listing.list(&mut |name| {
            let rest = name.strip_prefix(file_stem(path).as_bytes());
            has_company |= !matches!(rest.unwrap_or(name), [b'.', ..]);
        });
    }
    match has_company {
        true => u64::from(modreg::text::hash(release)) << u32::BITS | u64::from(number),
        false => 0,
    }
}

/// Whether a release has brought this line, and not the owner.
pub fn is_implied(entry: &Assignment<'_>) -> bool {
    entry.rank == Rank::Release
}

/// Whether this line is there for one of the folders of `release`.
pub fn is_of(dir: &str, release: &str, line: &Assignment<'_>) -> bool {
    let path = match line.key {
        FOLDER | BUNDLE | FILE | FALLBACK => line.value,
        _ if is_implied(line) => line.file,
        _ => return false,
    };
    place(dir, path).is_some_and(|it| it.0 == release)
}

/// Refuses bundles to a host that has keys, and cannot check a signature when it first reads its
/// configuration. That goes for a later install too, since the host would then not start again.
fn check_order(config: Config<'_>) -> Result<(), Error> {
    let is_key = |line: Assignment<'_>| match line.key.strip_prefix("isolate:") {
        Some(in_section) => same(cut(in_section, b'.').1, "trusted_key"),
        None => same(line.key, "trusted_key"),
    };
    let is_unverified = VERIFIER.get().is_none() || config.get(UNVERIFIED).is_some();
    match is_unverified && config.entries().any(is_key) {
        true => Err(error!(
            Unsupported,
            "trusted_key is set, so a bundle needs a loader that checks signatures: make that before reading the configuration"
        )),
        false => Ok(()),
    }
}

/// Opens the `release.ini` in `folder`, as a [`Verifier`] does.
fn open_settings(
    files: Files<'_>,
    config: Config<'_>,
    folder: &str,
    addons: Option<&str>,
) -> Result<(Fd, Sum), Error> {
    let path = Path::concat(&[folder, release_ini::FILE])?;
    let path = path.as_str();
    check_order(config)?;
    match VERIFIER.get() {
        Some(verify) => verify(files, config, path, addons),
        None => Ok((files.open(path)?, Sum::new())),
    }
}

/// Opens the `release.ini` of the chosen release in `folder`, if that is a bundle. Its signature is
/// not checked again, so the owner may take a key away while the release runs.
///
/// # Errors
/// The file cannot be read, or has changed since the release was chosen.
pub fn settings(files: Files<'_>, config: Config<'_>, folder: &str) -> Result<Option<Fd>, Error> {
    let Some(known) = config.all(BUNDLE).find_map(|it| it.strip_prefix(folder)) else {
        return Ok(None);
    };
    match open_settings(files, config, folder, None)? {
        (file, sum) if known.is_empty() || sum == known => Ok(Some(file)),
        _ => Err(error!(
            Denied,
            "{folder}release.ini: it is altered: roll its release back, or install it again with a new --id"
        )),
    }
}

/// Adds a release's lines to a configuration that has none of that name.
///
/// # Errors
/// There is no room, or its `release.ini` cannot be read or lacks the signature that it needs.
pub fn choose(
    files: Files<'_>,
    writer: &mut ConfigWriter<'_>,
    dir: &str,
    entry: &Entry<'_>,
) -> Result<(), Error> {
    let config = writer.config();
    let folder = folder(dir, entry)?;
    let folder = folder.as_str();
    if config.get(DIR).is_none() {
        writer.set_hidden(DIR, dir)?;
    }
    let mut settings = None;
    if entry.is_bundle {
        let (file, sum) = open_settings(files, config, folder, Some(entry.members))?;
        writer.set_hidden(BUNDLE, Path::concat(&[folder, &sum])?.as_str())?;
        settings = Some(file);
    }
    writer.set_hidden(FOLDER, folder)?;
    for member in entry.members() {
        writer.set_hidden(FILE, file(dir, entry, member)?.as_str())?;
    }
    expand(writer, folder, settings)
}

/// A release of one can mix with nothing, so the loader itself may fall back from it. That serves
/// the hosts which only read `install_dir`.
fn note_fallbacks(
    config: &mut ConfigWriter<'_>,
    dir: &str,
    journal: &Journal,
    head: &Entry<'_>,
) -> Result<(), Error> {
    let earlier = journal
        .entries()
        .filter(|it| it.name == head.name && it.is_live() && !it.is(head));
    if head.state != State::Committed || head.is_bundle || earlier.clone().any(|it| it.is_bundle) {
        return Ok(());
    }
    for entry in earlier {
        config.set_hidden(FALLBACK, file(dir, &entry, entry.members)?.as_str())?;
    }
    config.set_hidden(FALLBACK, folder(dir, head)?.as_str())
}

fn choose_by_journal(
    files: Files<'_>,
    config: &mut ConfigWriter<'_>,
    dir: &str,
) -> Result<(), Error> {
    config.set_hidden(DIR, dir)?;
    if VERIFIER.get().is_none() {
        config.set_hidden(UNVERIFIED, dir)?;
    }
    let journal = match Journal::read(files, dir) {
        Ok(journal) if journal.origin == Origin::Damage => return config.remark(DAMAGED, dir),
        Ok(journal) => journal,
        Err(error) => return config.remark(error.message(), dir),
    };
    for entry in journal.entries() {
        if journal.chooses(&entry, &|it| it.is_live()) {
            if entry.is_bundle {
                // This is the host's fault and not the release's, so it fails the reading.
                check_order(config.config())?;
            }
            let chosen = choose(files, config, dir, &entry);
            tolerate(chosen, config, dir)?;
            note_fallbacks(config, dir, &journal, &entry)?;
        }
    }
    Ok(())
}

pub const DAMAGED: &str =
    "its journal is damaged, so only the image's add-ons run: install each release again";

/// Adds what a chosen release asks for: that its add-ons are loaded, and its settings and instances.
fn expand(writer: &mut ConfigWriter<'_>, folder: &str, settings: Option<Fd>) -> Result<(), Error> {
    let config = writer.config();
    let members = self::files(config)
        .filter(|file| file.starts_with(folder))
        .map(file_stem);
    for name in members.clone() {
        let addon = AddonName {
            module: name,
            path: name,
        };
        let mut lines = config.values(&EXTENSION).chain(config.all("isolate"));
        if !lines.any(|given| addon.is(given)) {
            writer.set_shipped(EXTENSION.name(), name, folder, 0)?;
        }
    }
    let Some(settings) = settings else {
        return Ok(());
    };
    let is_member = |name: &str| members.clone().any(|own| own == name);
    // The owner may have given an instance's name to something else.
    let is_anothers = |scope: &str| {
        config.entries().any(|line| {
            line.key.strip_prefix(':').is_some_and(|it| same(it, scope))
                && !is_member(cut(line.value, b'.').0)
        })
    };
    let path = Path::concat(&[folder, release_ini::FILE])?;
    let path = path.as_str();
    release_ini::read(&settings, path, &is_member, &mut |item, line| match item {
        Item::Assign { key, value } if !is_anothers(cut(key.trim_start_matches(':'), b'.').0) => {
            writer.set_shipped(key, value, path, line)
        }
        _ => Ok(()),
    })
}

/// Reports what is wrong with a release, so that it stops nothing.
fn tolerate(
    outcome: Result<(), Error>,
    writer: &mut ConfigWriter<'_>,
    place: &str,
) -> Result<(), Error> {
    outcome.or_else(|error| match error.kind() {
        ErrorKind::Full => Err(error),
        _ => writer.remark(error.message(), place),
    })
}

/// Adds the installed releases. At first, a bundle whose settings are refused is left out whole.
/// Later, altered settings fail the reading, so those that are in force stay.
pub(super) fn read(files: Files<'_>, writer: &mut ConfigWriter<'_>) -> Result<(), Error> {
    let config = writer.config();
    let Some(dir) = install_dir(config) else {
        return Ok(());
    };
    if config.get(DIR).is_none() {
        return choose_by_journal(files, writer, dir);
    }
    for folder in config.all(FOLDER) {
        let settings = match settings(files, config, folder) {
            // Another board may have erased the folder.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::System) => {
                writer.remark(error.message(), folder)?;
                None
            }
            opened => opened?,
        };
        let expanded = expand(writer, folder, settings);
        tolerate(expanded, writer, folder)?;
    }
    Ok(())
}
