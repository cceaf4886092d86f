//! The loader's parts. Each is a table of functions, so that a host links only those that it names.

use super::isolation::{Isolator, Section};
use super::library::Library;
use super::linking::{self, Request};
use super::table::{File, LinkNeeds, Mapping, Row};
use super::{run_path, stubs};
use crate::recovery::watch::{self, Phase};
use crate::recovery::{quarantine, supervise};
use crate::trust::{contents, seal};
use modreg::{Code, Config, Error, Opening, Restriction, error};
use modreg_elf::Dynamic;
use modreg_linux::sys::Fd;

pub(super) type Fingerprint = fn(i32) -> Result<u64, Error>;

pub(super) struct Sealing {
    pub(super) copy: fn(&Fd, u64, &str) -> Result<Fd, Error>,
    pub(super) fingerprint: Fingerprint,
    pub(super) is_twin: fn(&Row, &Fd) -> bool,
    pub(super) needs: fn(&Dynamic<'_>) -> LinkNeeds,
    pub(super) stamp: fn(&str, Option<(i32, u64)>) -> u32,
    pub(super) open: unsafe fn(&Request<'_>) -> Result<Mapping, Error>,
    pub(super) still_open: fn(i32) -> Option<Library>,
}

pub(super) const SEALING: Sealing = Sealing {
    copy: seal::copy,
    fingerprint: contents::fingerprint,
    is_twin: |row, copy| {
        let old = row.checked.get();
        old.is_some_and(|old| contents::identical(old, copy.raw()))
    },
    needs: linking::needs,
    stamp: run_path::stamp,
    open: linking::open,
    still_open: stubs::loaded_from,
};

pub(super) struct Recovery {
    pub(super) fingerprint: Fingerprint,
    pub(super) check: fn(Config<'_>, &File) -> Result<(), Error>,
    pub(super) starting: fn(&[Row], Option<u16>, Config<'_>),
    pub(super) enter: fn(&[Row], Option<(u16, Phase)>) -> Option<(u16, Phase)>,
    pub(super) forget: fn(&[Row]),
}

pub(super) const RECOVERY: Recovery = Recovery {
    fingerprint: contents::fingerprint,
    check: quarantine::check,
    starting: supervise::starting,
    enter: |rows, phase| watch::of(rows)?.enter(phase),
    forget: watch::forget,
};

pub(super) struct Isolating {
    pub(super) check: fn(Section<'_>, Option<&[u8]>) -> Result<(), Error>,
    pub(super) open: fn(&Isolator, &Row, &Opening<'_>) -> Result<Code, Error>,
    pub(super) restriction: fn() -> Restriction,
}

pub(super) const ISOLATING: Isolating = Isolating {
    check: |section, note| section.check(note),
    open: Isolator::open,
    restriction: || {
        Restriction::untrusted(|config, addon, name| {
            Section { config, addon }.check_dependency(name)
        })
    },
};

pub(super) fn cannot_isolate() -> Error {
    error!(Unsupported, "is to be isolated, which this host leaves out")
}
