//! Which files an `install` reads, and what a limited client may install.

use crate::access::Peer;
use crate::session::Session;
use crate::stats::Stats;
use modreg::{Error, Registry, error};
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
    let attached = core::mem::take(&mut session.attached);
    attached.check().map_err(|error| error.within(&file))?;
    let mut offer = match (attached.is_empty(), client.is_limited) {
        (false, _) => Offer {
            path: Path::concat(&[file])?,
            files: attached
                .into_offered()
                .map_err(|error| error.within(&file))?,
        },
        (true, _) if file == "-" => {
            return Err(error!(
                Arguments,
                "install -: no open file came with it: use board --socket, which sends its standard input"
            ));
        }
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

/// Refuses a limited client's release unless it is signed, and either no older or allowed to be.
pub(crate) fn permit(
    session: &mut Session,
    registry: &Registry<'_>,
    stats: &mut Stats,
    candidate: &Candidate<'_>,
) -> Result<(), Error> {
    let name = candidate.name;
    let client = session.peer;
    let cause = (candidate.downgrade).or(candidate.is_older.then_some("it has --older"));
    let refusal = match cause {
        _ if !client.is_limited => return Ok(()),
        _ if !candidate.is_signed => error!(
            Denied,
            "install {name}: denied, since this client may install only signed add-ons: add \"trusted_key = KEY.pub\" to the configuration"
        ),
        Some(cause) if !client.may(registry.config(), "rollback", name) => error!(
            Denied,
            "install {name}: denied, since {cause}: {}",
            client.advice("rollback", name)
        ),
        _ => return Ok(()),
    };
    Err(session.refuse(registry, stats, refusal))
}
