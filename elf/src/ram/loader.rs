//! The loader that also unloads.
//!
//! Unsafe: whoever makes it vouches for the add-ons that it is given.
#![allow(unsafe_code)]

use super::device::{Device, File};
use super::flaw::refusal;
use super::image::Image;
use super::placed::{Placed, fit, no_room};
use core::cell::Cell;
use core::ops::Range;
use modreg::__private::Subject;
use modreg::{Candidate, Code, Error, ErrorKind, Opening, Query, Source};

/// Where a firmware keeps its add-ons.
pub trait Files {
    /// Shows `visit` the file of this name, if there is one.
    ///
    /// `attempt` counts the files that it has by this name, from 0. The next is asked for when one is
    /// refused or fails to start. So a factory copy is number 1 behind an update, and 0 without one.
    fn show(&self, name: &str, attempt: u8, visit: &mut dyn FnMut(File<'_>));
}

/// Files that never change, each with its name. Of two with one name, the later is the fallback.
impl<const N: usize> Files for [(&str, File<'_>); N] {
    fn show(&self, name: &str, attempt: u8, visit: &mut dyn FnMut(File<'_>)) {
        let mut named = self.iter().filter(|file| file.0 == name);
        named.nth(attempt.into()).inspect(|file| visit(file.1));
    }
}

/// One version of an add-on in RAM.
#[derive(Clone, Copy)]
struct Resident {
    placed: Placed,
    start: usize,
    end: usize,
    /// Of its file, to know that again. `None` until it is ready to run.
    hash: Option<u64>,
    /// How often the registry holds its token.
    holders: u16,
    is_constructed: bool,
}

/// A source of add-ons that has up to `N` in RAM at once. A reload needs room for both versions.
///
/// An add-on imports nothing, so only the registry knows its callbacks. Its RAM is therefore freed
/// when it is unloaded, is replaced or has failed, whether or not it has the flag `unmappable`.
pub struct Loader<'a, const N: usize = 4> {
    ram: Range<*mut u8>,
    device: Device,
    files: &'a dyn Files,
    residents: [Cell<Option<Resident>>; N],
}

fn fnv1a(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

impl<'a, const N: usize> Loader<'a, N> {
    /// # Safety
    /// As for [`Once::new`](super::Once::new), for every file of `files`. An add-on that gives the
    /// hardware an address of its own, for an interrupt or a transfer, takes it back when it stops.
    pub unsafe fn new(ram: &'static mut [u8], device: Device, files: &'a dyn Files) -> Self {
        const { assert!(N < u16::MAX as usize) };
        Self {
            ram: ram.as_mut_ptr_range(),
            device,
            files,
            residents: [const { Cell::new(None) }; N],
        }
    }

    fn taken(&self) -> impl Iterator<Item = Resident> {
        self.residents.iter().filter_map(Cell::get)
    }

    /// The bytes of RAM that no add-on has. They may lie in several pieces.
    pub fn free(&self) -> usize {
        let used: usize = self.taken().map(|other| other.end - other.start).sum();
        self.ram.end.addr() - self.ram.start.addr() - used
    }

    /// The lowest place that is free.
    fn place_for(&self, image: &Image<'_>) -> Option<Range<usize>> {
        let mut from = self.ram.start.addr();
        loop {
            let place = fit(image, from..self.ram.end.addr())?;
            match self
                .taken()
                .find(|other| other.start < place.end && place.start < other.end)
            {
                Some(obstacle) => from = obstacle.end,
                None => return Some(place),
            }
        }
    }

    /// Gives the token of a file's copy in RAM. A reload gets one of its own, with fresh statics.
    fn hold(&self, image: &Image<'_>, hash: u64, is_reload: bool) -> Result<u16, Error> {
        for (token, slot) in (0..).zip(&self.residents) {
            if let Some(mut twin) = slot
                .get()
                .filter(|other| other.hash == Some(hash) && !is_reload)
            {
                twin.holders += 1;
                slot.set(Some(twin));
                return Ok(token);
            }
        }
        let vacancy = (0..)
            .zip(&self.residents)
            .find(|(_, slot)| slot.get().is_none());
        let (token, slot) = vacancy.ok_or_else(|| {
            refusal(
                ErrorKind::Full,
                "the loader holds only ",
                Subject::Number(N),
                " add-ons",
            )
        })?;
        let Range { start, end } = self.place_for(image).ok_or_else(|| no_room(image))?;
        // The place is taken before the firmware's `sync` runs, which might load another add-on.
        let resident = Resident {
            placed: Placed::NOWHERE,
            start,
            end,
            hash: None,
            holders: 1,
            is_constructed: false,
        };
        slot.set(Some(resident));
        // SAFETY: the place is aligned, lies in this loader's RAM, and overlaps no other resident.
        let placed = unsafe { Placed::new(image, self.ram.start.with_addr(start), &self.device) };
        slot.set(Some(Resident {
            placed,
            hash: Some(hash),
            ..resident
        }));
        Ok(token)
    }

    fn admit<'r>(&self, file: File<'_>, query: Query<'r>) -> Result<Candidate<'r>, Error> {
        let image = self.device.check(file)?;
        let copy = |bytes: &[u8]| {
            let mut buffer = query.config.buffer(bytes.len())?;
            buffer.copy_from_slice(bytes);
            Ok::<_, Error>(buffer)
        };
        Ok(Candidate {
            origin: copy(query.request.as_bytes())?,
            note: copy(image.note())?,
            alias: None,
            requires: copy(&[])?,
            token: self.hold(&image, fnv1a(file.bytes), query.reloading)?,
        })
    }
}

// SAFETY: an entry lies in RAM that stays its add-on's until the last holder has released it, and
// the caller of `new` vouches for the code.
unsafe impl<const N: usize> Source for Loader<'_, N> {
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error> {
        let name = Subject::Text(query.request);
        let mut found = None;
        self.files.show(query.request, query.attempt, &mut |file| {
            found.get_or_insert_with(|| self.admit(file, query));
        });
        if found.is_none() && query.attempt == 0 {
            return Err(refusal(ErrorKind::NotFound, "", name, ": no such add-on"));
        }
        found.transpose().map_err(|error| error.within(&name))
    }

    fn open(&self, opening: Opening<'_>) -> Result<Code, Error> {
        let slot = self.residents.get(usize::from(opening.token));
        let Some((slot, resident)) = slot.and_then(|slot| Some((slot, slot.get()?))) else {
            return Ok(Code::Entry(core::ptr::null()));
        };
        slot.set(Some(Resident {
            is_constructed: true,
            ..resident
        }));
        if !resident.is_constructed {
            // SAFETY: it is resident, and the flag lets only one call get here.
            unsafe { resident.placed.construct() };
        }
        Ok(Code::Entry(resident.placed.entry))
    }

    unsafe fn release(&self, token: u16, _: bool) {
        let Some(slot) = self.residents.get(usize::from(token)) else {
            return;
        };
        let Some(mut resident) = slot.take() else {
            return;
        };
        resident.holders -= 1;
        if resident.holders > 0 {
            slot.set(Some(resident));
        } else if resident.is_constructed {
            // SAFETY: nothing has been placed over it yet, and its last holder runs no more of it.
            unsafe { resident.placed.destroy() };
        }
    }
}
