//! The links, as a registry's source of add-ons.
//!
//! Unsafe: a link and the backends of its rows are never freed, which is what `Code::backend` asks.
#![allow(unsafe_code)]

use super::backends::{LinkRow, ModuleRow};
use super::line::Line;
use super::note;
use super::section::Section;
use super::state::{Link, MAX_MODULES};
use core::cell::OnceCell;
use modreg::keys::HostKeys;
use modreg::text::same;
use modreg::{Candidate, Code, Config, Error, Opening, Query, Registry, Source, error};
use modreg_dynload::keys::{self, link::owner};
use modreg_linux::sys::Pages;
use modreg_wire::link::Crc;

const MAX_LINKS: usize = 8;
/// Each link has so many tokens: one for each module, and the last for its own row.
const TOKENS: usize = MAX_MODULES + 1;

struct Rows {
    own: LinkRow,
    modules: [ModuleRow; MAX_MODULES],
}

fn for_ever<T>(value: T) -> Result<&'static T, Error> {
    let pages = Pages::new(value).map_err(|errno| errno.about("mmap"))?;
    // SAFETY: the pages hold a `T`, and nothing frees them.
    Ok(unsafe { pages.into_raw().as_ref() })
}

impl Rows {
    #[inline(never)]
    fn new() -> Result<&'static Self, Error> {
        let memory = Pages::zeroed().map_err(|errno| errno.about("mmap"))?;
        // SAFETY: nothing else refers to the pages, and nothing frees them.
        let line = Line::new(unsafe { memory.into_raw().as_mut() });
        let link = for_ever(Link::new(line))?;
        for_ever(Self {
            own: LinkRow(link),
            modules: link
                .modules
                .each_ref()
                .map(|module| ModuleRow { link, module }),
        })
    }
}

/// Gives a registry the modules of the firmwares that its `[link:NAME]` sections name.
///
/// Add it after the loader, and call [`Links::tend`] after the start and in each turn of the loop.
/// Each of up to eight links keeps its memory for the life of the process.
///
/// ```no_run
/// use modreg::{Parts, Registry, Storage};
/// use modreg_dynload::Reactor;
/// use modreg_isolate::Links;
///
/// let (reactor, links) = (Reactor::new()?, Links::new());
/// Registry::scope(&mut <Storage>::new(), &Parts::ALL, |registry| {
///     registry.set_platform(&reactor);
///     registry.add_source(&links)?;
///     registry.read_config(|config| modreg_dynload::read_config(config, "/etc/board.ini"))?;
///     registry.start()?;
///     while reactor.is_open() {
///         links.tend(registry);
///         reactor.turn(registry)?;
///     }
///     Ok::<(), modreg::Error>(())
/// })?;
/// # Ok::<(), modreg::Error>(())
/// ```
#[derive(Default)]
pub struct Links {
    rows: [OnceCell<&'static Rows>; MAX_LINKS],
    /// It judges the image of another device, and opens nothing.
    is_offline: bool,
}

impl Links {
    /// No link is opened until the configuration names one.
    pub fn new() -> Self {
        Self::default()
    }

    /// For checking an image: the sections are judged, and every module is taken to be there.
    #[doc(hidden)]
    pub fn offline() -> Self {
        let mut links = Self::default();
        links.is_offline = true;
        links
    }

    /// Starts the modules that a link has brought, and replaces or stops those that its firmware has
    /// changed or lost. Inside a request or a wind-down it does nothing.
    pub fn tend(&self, registry: &mut Registry<'_>) {
        self.links().for_each(|(_, link)| link.tend(registry));
    }

    fn links(&self) -> impl Iterator<Item = (usize, &'static Link)> {
        let rows = self.rows.iter().map_while(OnceCell::get);
        rows.map(|rows| rows.own.0).enumerate()
    }

    fn link_named(&self, name: &str) -> Result<(usize, &'static Link), Error> {
        if let Some(found) = self.links().find(|(_, link)| *link.name.borrow() == name) {
            return Ok(found);
        }
        let (index, link) = match self.links().find(|(_, link)| !link.is_used()) {
            Some(unused) => unused,
            None => {
                let index = self.links().count();
                let place = self.rows.get(index);
                let place =
                    place.ok_or_else(|| error!(Full, "a host has at most {MAX_LINKS} links"))?;
                let rows = Rows::new()?;
                (index, place.get_or_init(|| rows).own.0)
            }
        };
        link.close();
        link.name.replace(name.try_into().unwrap_or_default());
        Ok((index, link))
    }

    /// The link whose `*` allows a module of this name, and whose firmware has one.
    fn offering<'r>(&self, config: Config<'r>, module: &str) -> Option<&'r str> {
        config
            .values(&keys::LINK)
            .filter(|_| !self.is_offline)
            .find(|name| {
                self.links().any(|(_, link)| {
                    *link.name.borrow() == *name
                        && link.is_used()
                        && Section::read(config, name).is_ok_and(|section| section.allows(module))
                        && link.prepare(config).is_ok()
                        && link.with_offer(module, |_| ()).is_ok()
                })
            })
    }

    fn rows_of(&self, token: u16) -> Option<(&'static Rows, usize)> {
        let token = usize::from(token);
        Some((self.rows.get(token / TOKENS)?.get()?, token % TOKENS))
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.links().for_each(|(_, link)| link.close());
    }
}

/// Gives a module's note the row that has it already, or else a free one.
fn enrol(link: &Link, name: &str, note: &[u8]) -> Result<usize, Error> {
    let identity = Crc::default().with(note).0;
    let twin = link.modules.iter().position(|module| {
        module.users.get() > 0 && module.identity.get() == identity && *module.name.borrow() == name
    });
    let index = twin.or_else(|| {
        link.modules
            .iter()
            .position(|module| module.users.get() == 0)
    });
    let index = index.ok_or_else(|| error!(Full, "a link has at most {MAX_MODULES} modules"))?;
    let module = &link.modules[index];
    if twin.is_none() {
        module.name.replace(name.try_into().unwrap_or_default());
        module.identity.set(identity);
        module.standing.take();
    }
    module.users.update(|users| users + 1);
    Ok(index)
}

// SAFETY: it gives only backends, which are never freed.
unsafe impl Source for Links {
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error> {
        let config = query.config;
        let request = query.request;
        // A section that is being removed is asked for once more.
        let leaving = self
            .links()
            .find(|(_, link)| query.reloading && *link.name.borrow() == request);
        let leaving = leaving.map(|_| (request, request));
        let by_path = request
            .strip_prefix("link:")
            .and_then(|rest| rest.split_once('/'));
        let named = owner(config, request).or_else(|| self.offering(config, request));
        let named = named.map(|link| (link, request));
        let Some((link_name, name)) = by_path.or(named).or(leaving).filter(|_| query.attempt == 0)
        else {
            return Ok(None);
        };
        let is_own_row = same(link_name, name);
        if named.is_some() || leaving.is_none() {
            let section = Section::read(config, link_name)?;
            if !is_own_row && !section.allows(name) {
                return Err(error!(
                    NotFound,
                    "[link:{link_name}] has no line module = {name}"
                ));
            }
        }
        let (index, link) = self.link_named(link_name)?;
        if !is_own_row && !self.is_offline {
            link.prepare(config)?;
        }
        let note = note::collect(config, &|sink| match is_own_row {
            true => note::of_link(sink, link_name),
            false => {
                let written =
                    link.with_offer(name, |offer| offer.write(sink, link_name, &|_| None));
                written.unwrap_or_else(|_| note::of_unknown(sink, config, link_name, name));
            }
        })?;
        let origin = note::collect(config, &|sink| sink(link.origin().as_bytes()))?;
        let requires = config.buffer(0)?;
        let row = match is_own_row {
            true => {
                link.users.update(|users| users + 1);
                MAX_MODULES
            }
            false => enrol(link, name, &note)?,
        };
        Ok(Some(Candidate {
            token: (index * TOKENS + row) as u16,
            origin,
            note,
            alias: None,
            requires,
        }))
    }

    fn open(&self, opening: Opening<'_>) -> Result<Code, Error> {
        let Some((rows, row)) = self.rows_of(opening.token).filter(|_| !self.is_offline) else {
            return Ok(Code::Unrun);
        };
        // SAFETY: the rows are never freed.
        Ok(unsafe {
            match rows.modules.get(row) {
                Some(module) => Code::backend(module),
                None => Code::backend(&rows.own),
            }
        })
    }

    unsafe fn release(&self, token: u16, _unmap: bool) {
        if let Some((rows, row)) = self.rows_of(token) {
            let link = rows.own.0;
            let users = link
                .modules
                .get(row)
                .map_or(&link.users, |module| &module.users);
            users.update(|users| users.saturating_sub(1));
            if !link.is_used() {
                link.close();
            }
        }
    }

    fn declare_keys(&self, known: &HostKeys) {
        keys::declare(known);
        known.declare(&keys::link::TABLE);
    }
}
