//! How far a file is trusted: by its name, its section and its signatures.

use super::deps;
use super::identity::Names;
use super::isolation::Section;
use super::mistakes;
use super::table::{MAX_ADDON_FILE, Row, Trust};
use crate::keys::isolate::TRUSTED_KEY;
use crate::trust::{seal, signature};
use modreg::keys::AddonName;
use modreg::{Config, Error, Note, Query, Restriction};
use modreg_linux::sys::{Fd, Files};

type Verify = fn(Files<'_>, &mut dyn Iterator<Item = &str>, &str, &Fd) -> Result<(), Error>;
type Vouch = fn(Files<'_>, Section<'_>, Fd, &str) -> Result<(Fd, bool), Error>;

/// The part that checks signatures.
pub(super) struct Signatures {
    pub(super) verify: Verify,
    /// See [`deps::Vouch`].
    pub(super) vouch: Vouch,
    pub(super) restriction: fn() -> Restriction,
}

pub(super) const SIGNATURES: Signatures = Signatures {
    verify: signature::verify,
    vouch,
    restriction: || Restriction::untrusted_requires(deps::check_named),
};

/// The section that a file's own name leads to, before its note is read.
pub(super) fn presumed_section<'a>(config: Config<'a>, path: &'a str) -> Section<'a> {
    let addon = AddonName::of_path(path);
    Section { config, addon }
}

/// Decides who the file is and how far it is trusted, or refuses it. An `ext_entry` add-on has no `note`.
/// `contents` has been verified with the keys of its presumed section, if that has any.
#[inline(never)]
pub(super) fn admit<'a>(
    (files, signatures, rows): (Files<'_>, Option<&Signatures>, &[Row]),
    query: &Query<'a>,
    (contents, origin): (&Fd, &'a str),
    note: Option<&'a [u8]>,
) -> Result<(Section<'a>, Trust), Error> {
    let config = query.config;
    let names = Names { files, config };
    let declared = note.map(|note| Note::peek_name(note).unwrap_or(""));
    let addon = declared.map_or(AddonName::of_path(origin), AddonName::of_module);
    let section = Section { config, addon };
    let is_isolated = !config.is_empty() && names.is_isolated(query.request, addon);
    if let Some(name) = declared {
        names.check(query, origin, name, is_isolated)?;
        crate::keys::link::check_free(config, name)?;
    }
    if config.is_empty() {
        return Ok((section, Trust::Full));
    }
    // A key of the presumed section counts only if that section is the file's own.
    let presumed = presumed_section(config, origin).values(&TRUSTED_KEY);
    if !section.values(&TRUSTED_KEY).eq(presumed) {
        let part = signatures.ok_or_else(cannot_verify)?;
        (part.verify)(files, &mut section.trusted_keys(), origin, contents)?;
    }
    mistakes::check(
        (names, rows),
        addon,
        (query.request, origin, note),
        is_isolated,
    )?;
    let trust = match is_isolated {
        true => Trust::Isolated,
        false => Trust::Full,
    };
    Ok((section, trust))
}

pub(super) fn cannot_verify() -> Error {
    modreg::error!(
        Unsupported,
        "needs a sealed copy or a signature check, which this host leaves out"
    )
}

/// The `.deps` file of an add-on that needs a signature is trusted only with one of its own, or in a signed bundle.
fn vouch(
    files: Files<'_>,
    section: Section<'_>,
    deps: Fd,
    path: &str,
) -> Result<(Fd, bool), Error> {
    if !section.is_signed() {
        return Ok((deps, true));
    } else if !signature::exists(files, path)? {
        return Ok((deps, false));
    }
    let copy = seal::copy(&deps, deps.regular(MAX_ADDON_FILE)?.size, "deps")?;
    signature::verify(files, &mut section.trusted_keys(), path, &copy)
        .map_err(|error| error.within(&path))?;
    // Opened anew, the copy is read from its start.
    let copy = Files::default().open(seal::proc_path(copy.raw())?.as_str())?;
    Ok((copy, true))
}
