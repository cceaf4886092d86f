//! Which files an `install` reads, and what a limited client may install.

use crate::access::Peer;
use crate::session::Session;
use crate::stats::Stats;
use modreg::keys::AddonName;
use modreg::{Config, Error, Registry, error, version};
use modreg_dynload::isolation::Section;
use modreg_dynload::keys::TRUSTED_KEY;
use modreg_linux::sys::{Errno, Fd, Path, peer};
use modreg_update::{Candidate, Offer};

fn open_as(client: Peer, path: &Path) -> Result<Fd, Error> {
    peer::open_as(client.socket, path).map_err(|errno| match errno {
        Errno(libc::ENOTSUP) => error!(
            Unsupported,
            "{}: this board cannot open a file with a client's rights: send the open file, as board --socket does",
            path.as_str()
        ),
        errno => errno.about(path.as_str()),
    })
}

/// The files that came with the command, or else those at `file`, opened with the client's rights.
pub(crate) fn offer(
    session: &mut Session,
    registry: &Registry<'_>,
    stats: &mut Stats,
    file: &str,
) -> Result<Offer, Error> {
    let client = session.peer;
    if !client.may_ever(registry.config(), "install") {
        return Err(session.deny(registry, stats, "install", ""));
    }
    let attached = core::mem::take(&mut session.attached);
    let mut offer = match (attached.is_empty(), client.is_limited) {
        _ if attached.has_lost_files => {
            return Err(error!(
                Full,
                "{file}: its open files did not all arrive: more than {} were sent, or the board is out of descriptors",
                peer::MAX_DESCRIPTORS
            ));
        }
        (false, _) => Offer {
            path: Path::concat(&[file])?,
            files: attached.files,
        },
        (true, false) => Offer::open(file)?,
        (true, true) => Offer::open_with(file, &|path| open_as(client, path))?,
    };
    if client.is_limited {
        // A file that has no path here matches no pattern.
        let resolved = peer::resolved_path(offer.files[0].number());
        let subject = resolved.as_ref().map_or("", Path::as_str);
        session.permit(registry, stats, "install", subject)?;
        offer.path = resolved.unwrap_or(offer.path);
    }
    Ok(offer)
}

/// Whether the loader passes no file for this add-on unless it is signed.
fn needs_signature(config: Config<'_>, name: &str) -> bool {
    let addon = AddonName::of_module(name);
    let section = Section { config, addon };
    config.given(&TRUSTED_KEY).is_some()
        || section.exists() && section.trusted_keys().next().is_some()
}

/// Refuses a limited client's file unless it is signed, and either no older or allowed to be.
pub(crate) fn permit(
    session: &mut Session,
    registry: &Registry<'_>,
    stats: &mut Stats,
    candidate: &Candidate<'_>,
) -> Result<(), Error> {
    let Candidate {
        name,
        version,
        replaces,
    } = *candidate;
    let config = registry.config();
    let client = session.peer;
    let is_older = |current: &&str| version::compare(version, current).is_lt();
    let refusal = match replaces.filter(is_older) {
        _ if !client.is_limited => return Ok(()),
        _ if !needs_signature(config, name) => error!(
            Denied,
            "install {name}: denied, since this client may install only signed add-ons: add \"trusted_key = KEY.pub\" to the configuration"
        ),
        Some(current) if !client.may(config, "rollback", name) => error!(
            Denied,
            "install {name}: denied, since version {version:?} is lower than {current:?}: {}",
            client.advice("rollback", name)
        ),
        _ => return Ok(()),
    };
    Err(session.refuse(registry, stats, refusal))
}
