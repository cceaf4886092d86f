//! The loader: its parts, what a host asks of it, and its face as a registry's source of add-ons.

use super::admission::{SIGNATURES, Signatures};
use super::isolation::Isolator;
use super::parts::{ISOLATING, Isolating, RECOVERY, Recovery, SEALING, Sealing};
use super::table::{Row, Trust};
use super::{library, search};
use crate::keys;
use crate::recovery::{handlers, quarantine, starts, supervise};
use core::cell::Cell;
use modreg::keys::HostKeys;
use modreg::text::same;
use modreg::{Candidate, Code, Config, Error, Opening, Query, Registry, Restriction, Source};
use modreg_elf::Machine;
use modreg_linux::sys::Files;

/// Finds, checks and opens `.so` add-ons. Hand it to `Registry::set_source`.
///
/// It reads `extension_dir`, `deps_dir`, `shared_symbols`, `sealed`, `trusted_key`, `state_dir` and
/// `start_timeout`, and the `[isolate:NAME]` sections, from the registry's configuration. `FILES` bounds the add-ons in use together
/// with the versions that stay mapped.
pub struct Loader<'a, const FILES: usize = 64> {
    pub(super) table: [Row; FILES],
    /// No row from here on has ever been used.
    pub(super) high: Cell<usize>,
    pub(super) files: Files<'a>,
    pub(super) machine: Machine,
    /// It judges the image of another device.
    pub(super) is_offline: bool,
    pub(super) sealed_by_default: bool,
    pub(super) sealing: Option<&'static Sealing>,
    pub(super) signatures: Option<&'static Signatures>,
    pub(super) isolating: Option<&'static Isolating>,
    pub(super) isolator: Option<&'static Isolator>,
    pub(super) recovery: Cell<Option<&'static Recovery>>,
}

#[allow(unsafe_code)]
impl<'a, const FILES: usize> Loader<'a, FILES> {
    /// A loader that checks files and opens them in place. It links nothing for sealing, reloading,
    /// signatures or looking at private libraries, and refuses to load where the configuration asks
    /// for those.
    ///
    /// # Safety
    /// An add-on is native code in this process. The caller vouches for every file that a request or
    /// the configuration can lead to, and that a file opened in place is not overwritten.
    pub unsafe fn new() -> Self {
        const { assert!(FILES < u16::MAX as usize) };
        Self {
            table: core::array::from_fn(|_| Row::default()),
            high: Cell::new(0),
            files: Files::default(),
            machine: library::own_machine(),
            is_offline: false,
            sealed_by_default: false,
            sealing: None,
            signatures: None,
            isolating: None,
            isolator: None,
            recovery: Cell::new(None),
        }
    }

    /// A loader for a long-running host: it seals by default, and checks signatures.
    ///
    /// # Safety
    /// As for [`Loader::new`].
    pub unsafe fn full() -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new() }.with_signatures().with_sealing(true)
    }

    /// A loader that checks the image of another device, and runs nothing.
    #[doc(hidden)]
    pub fn offline(device: Machine, files: Files<'a>) -> Self {
        // SAFETY: it opens no library.
        let mut loader = unsafe { Self::new() }.with_signatures();
        (loader.files, loader.machine, loader.is_offline) = (files, device, true);
        loader.isolating = Some(&ISOLATING);
        loader
    }

    /// Adds sealed copies, which reloading needs, and the checks of how an add-on will link.
    /// `by_default` applies where `sealed` is not set.
    pub fn with_sealing(mut self, by_default: bool) -> Self {
        self.sealing = Some(&SEALING);
        self.sealed_by_default = by_default;
        self
    }

    /// Adds the checking of signatures, for when `trusted_key` is set, and with it sealing.
    pub fn with_signatures(mut self) -> Self {
        self.signatures = Some(&SIGNATURES);
        crate::trust::settings::enable();
        let by_default = self.sealed_by_default;
        self.with_sealing(by_default)
    }

    /// Adds `[isolate:NAME]`, and with it sealing. Give it `modreg_isolate::RUNNER`. Without this, an
    /// add-on that the configuration isolates is refused.
    pub fn with_isolation(mut self, isolator: &'static Isolator) -> Self {
        (self.isolating, self.isolator) = (Some(&ISOLATING), Some(isolator));
        let by_default = self.sealed_by_default;
        self.with_sealing(by_default)
    }

    /// The add-ons whose code is mapped but no longer used: each one's name and bytes of address space.
    pub fn retained(&self, visit: &mut dyn FnMut(&str, usize)) {
        for row in self
            .rows()
            .iter()
            .filter(|row| row.users.get() == 0 && row.is_mapped())
        {
            visit(row.file.get().name(), row.memory().len());
        }
    }

    /// The rows in use, and `FILES`.
    pub fn usage(&self) -> (usize, usize) {
        (
            self.rows().iter().filter(|row| !row.is_free()).count(),
            FILES,
        )
    }

    /// The strikes that `state_dir` holds against the add-on `name`.
    pub fn strikes(&self, config: Config<'_>, name: &str) -> u8 {
        let mut files = self
            .rows()
            .iter()
            .filter(|row| row.users.get() > 0)
            .map(|row| row.file.get());
        quarantine::strikes(
            config,
            name,
            files.find(|file| same(file.name(), name)).as_ref(),
        )
    }

    /// Whether the candidate with this token is to run in a process of its own.
    #[doc(hidden)]
    pub fn is_isolated(&self, token: u16) -> bool {
        let row = self.table.get(usize::from(token));
        row.is_some_and(|row| row.file.get().is_isolated())
    }

    pub(super) fn rows(&self) -> &[Row] {
        self.table.get(..self.high.get()).unwrap_or(&[])
    }
}

impl<const FILES: usize> Loader<'static, FILES> {
    /// Installs the handlers that name an add-on that crashes, exits or hangs at its start, and
    /// quarantine it if `state_dir` is set. Call it once in a process, before loading anything.
    ///
    /// They take the fatal signals, chain to earlier handlers, and keep core dumps. While an add-on
    /// starts under a `start_timeout`, a thread watches the time. See also [`watch_threads!`](crate::watch_threads!).
    ///
    /// # Errors
    /// `Busy` if it has been called before in this process.
    pub fn watch_crashes(&'static self, registry: &Registry<'static>) -> Result<(), Error> {
        handlers::install(&self.table, self, registry.activity())?;
        self.recovery.set(Some(&RECOVERY));
        Ok(())
    }

    /// After [`Loader::watch_crashes`]: counts the starts that die with nobody to blame, and leaves
    /// add-ons out after three in a row. Programs that share a `state_dir` each name another `role`.
    ///
    /// The host must then say when it is well, with [`Loader::settled`] and [`Loader::stopped`].
    pub fn guard_starts(&self, role: &str) {
        starts::guard(role);
    }

    /// Says that the host has run well for a while. Call it about once a minute. Each call also
    /// tries one add-on that was left out, and from the sixtieth on, strikes lapse.
    pub fn settled(&self, registry: &mut Registry<'_>) {
        supervise::settled(self.rows(), registry);
    }

    /// Says that the host has done its work, so that its end is no death.
    pub fn stopped(&self) {
        starts::clear();
    }
}

#[allow(unsafe_code)]
// SAFETY: whoever made the loader vouches for the files. A library is closed only after its last
// token is released.
unsafe impl<const FILES: usize> Source for Loader<'_, FILES> {
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error> {
        let Some((file, path)) = search::open(self.files, &query)? else {
            return Ok(None);
        };
        let path = core::str::from_utf8(&path).unwrap_or("");
        match self.examine(&query, file, path) {
            Ok(candidate) => Ok(Some(candidate)),
            Err(ref error) => Err(error.within(&path)),
        }
    }

    fn restriction(&self, token: u16) -> Option<Restriction> {
        let make = match self.table.get(usize::from(token))?.file.get().trust {
            Trust::Full => return None,
            Trust::UnsignedDeps => self.signatures?.restriction,
            Trust::Isolated => self.isolating?.restriction,
        };
        Some(make())
    }

    fn open(&self, opening: Opening<'_>) -> Result<Code, Error> {
        match self.table.get(usize::from(opening.token)) {
            Some(row) if !self.is_offline => self.open_row(row, opening),
            _ => Ok(Code::Unrun),
        }
    }

    unsafe fn release(&self, token: u16, unmap: bool) {
        let Some(row) = self.table.get(usize::from(token)) else {
            return;
        };
        row.users.set(row.users.get().saturating_sub(1));
        if let Some(mapping) = row.mapping.get().filter(|_| unmap && row.users.get() == 0) {
            // SAFETY: the last user is gone, and the caller vouches for unmapping.
            unsafe { self.unmap(token, row, mapping) };
        }
        if let Some(isolator) = self.isolator.filter(|_| row.users.get() == 0) {
            // SAFETY: the last user is gone.
            unsafe { isolator.close(row) };
        }
        if row.is_free() {
            row.checked.close();
            row.home.close();
        }
    }

    fn declare_keys(&self, known: &HostKeys) {
        keys::declare(known);
    }

    fn starting(&self, token: Option<u16>, config: Config<'_>) {
        // What happens in another process is no fault of this one.
        let is_here = |token: &u16| {
            self.table
                .get(usize::from(*token))
                .is_some_and(|row| !row.file.get().is_isolated())
        };
        if let Some(recovery) = self.recovery.get() {
            (recovery.starting)(&self.table, token.filter(is_here), config);
        }
    }
}

impl<const FILES: usize> Drop for Loader<'_, FILES> {
    fn drop(&mut self) {
        if let Some(recovery) = self.recovery.get() {
            (recovery.forget)(&self.table);
        }
        // What is still mapped goes by the names of its descriptors for the life of the process.
        for row in self.table.iter_mut().filter(|row| row.is_mapped()) {
            core::mem::forget(core::mem::take(row));
        }
    }
}
