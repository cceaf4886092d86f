//! The board's links to microcontrollers, or with that feature off a stand-in that has none.

use modreg::{Config, Error, Registry, error};

#[cfg(feature = "link")]
pub(crate) use modreg_isolate::Links;

#[cfg(feature = "link")]
pub(crate) fn attach(registry: &mut Registry<'static>) -> Result<&'static Links, Error> {
    use core::mem::MaybeUninit;
    let place = modreg_linux::once!(MaybeUninit<Links> = MaybeUninit::uninit());
    let place = place.ok_or_else(|| error!(Busy, "the board runs once in a process"))?;
    let links = &*place.write(Links::new());
    registry.add_source(links).map(|()| links)
}

#[cfg(not(feature = "link"))]
pub(crate) struct Links;

#[cfg(not(feature = "link"))]
impl Links {
    pub(crate) fn tend(&self, _: &mut Registry<'_>) {}
}

#[cfg(not(feature = "link"))]
pub(crate) fn attach(_: &mut Registry<'static>) -> Result<&'static Links, Error> {
    Ok(&Links)
}

/// Fails for a `[link:NAME]` that this build cannot serve.
pub(crate) fn check(config: Config<'_>) -> Result<(), Error> {
    if cfg!(feature = "link") {
        return Ok(());
    }
    let first = config.values(&modreg_dynload::keys::LINK).next();
    first.map_or(Ok(()), |name| {
        Err(error!(
            Unsupported,
            "[link:{name}]: this board is built without the Cargo feature link"
        ))
    })
}
