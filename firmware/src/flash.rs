//! Saved settings in flash.
//!
//! All of them are one record: a byte for the version of its format, four for its serial number,
//! and then each key and each value with a NUL after it.
//!
//! Each half of the pages is a `sequential-storage` map, and a save goes to the half that does not
//! hold the newest record. One map would not do: if an erase is cut after it has cleared the end of
//! a page but not its start, the map takes that page's old items for its newest.

use core::ops::Range;
use core::task::{Context, Poll, Waker};
use embedded_storage::nor_flash::{ErrorType, NorFlash};
use embedded_storage_async::nor_flash as asynchronous;
use modreg::__private::Subject;
use modreg::text::{cut, same};
use modreg::{Error, ErrorKind, Rank, Registry, error};
use sequential_storage::cache::{Cache, Uncached};
use sequential_storage::map::{MapConfig, MapStorage};

const FORMAT: u8 = 1;
/// The record's key in a map.
const ITEM: u8 = 0;
/// The bytes of a record before its first key.
const HEAD: usize = 5;
/// A map needs two.
const MIN_PAGES: usize = 4;
/// A map's marks on a page and its header of an item, with the widest words that it supports.
const PAGE_OVERHEAD: usize = 3 * 32;

/// Some flash drivers read only to aligned memory.
#[repr(align(8))]
struct Buffer<const SIZE: usize>([u8; SIZE]);

/// The settings that outlast a reset. After a power cut at any point of a save, the next start finds
/// all of them as they were before it, or all as they were to be.
///
/// Keys and values together, with two bytes for each pair, take up to `SIZE - 6` bytes. `SIZE` is a
/// multiple of 32, and a save needs twice that much stack. The methods block while the flash works.
pub struct Saved<F: NorFlash, const SIZE: usize = 256> {
    flash: F,
    range: Range<u32>,
}

type Map<'f, F> = MapStorage<u8, Blocking<'f, F>, Cache<Uncached, Uncached, Uncached, u8>>;

/// The newest record, and where it lies.
#[derive(Default)]
struct Record<'b> {
    half: u32,
    serial: u32,
    text: &'b str,
}

impl<F: NorFlash, const SIZE: usize> Saved<F, SIZE> {
    /// Settings in these offsets of `flash`, which are erased or hold what a `Saved` left there.
    ///
    /// # Errors
    /// `Arguments`, unless the range is an even number of whole pages of the flash, and at least four.
    pub fn new(flash: F, range: Range<u32>) -> Result<Self, Error> {
        const {
            assert!(
                SIZE > 0 && SIZE.is_multiple_of(32),
                "SIZE must be a multiple of 32"
            );
            assert!(
                SIZE + PAGE_OVERHEAD <= F::ERASE_SIZE,
                "SIZE must be 96 bytes less than a page"
            );
        }
        let is_good = range.len() >= MIN_PAGES * F::ERASE_SIZE
            && range.len().is_multiple_of(2 * F::ERASE_SIZE)
            && (range.start as usize).is_multiple_of(F::ERASE_SIZE)
            && range.end as usize <= flash.capacity();
        match is_good {
            true => Ok(Self { flash, range }),
            false => Err(Problem::Pages.into()),
        }
    }

    /// Gives the registry the saved values. Call it once, before the start, which passes over a
    /// value that no module takes any more, with a warning.
    ///
    /// # Errors
    /// `System` if the flash fails, `Invalid` if it holds something else, `Unsupported` for a later
    /// format, and `Full` if `SIZE` or the arena is too small. The registry then has none of the values.
    pub fn load(&mut self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let mut buffer = Buffer([0; SIZE]);
        let text = self.newest(&mut buffer)?.text;
        registry.read_config(|config| {
            pairs(text).try_for_each(|(key, value)| config.restore(key, value))
        })
    }

    /// Changes a setting as [`Registry::set`] does, and keeps the value for later starts.
    ///
    /// # Errors
    /// Those of `set` and of [`Saved::load`], and `Denied` for a key that [`Registry::configure`]
    /// has fixed. The setting then stays as it was.
    pub fn save(
        &mut self,
        registry: &mut Registry<'_>,
        key: &str,
        value: &str,
    ) -> Result<(), Error> {
        let mut entries = registry.config().entries();
        if entries.any(|entry| entry.rank == Rank::Host && same(entry.key, key)) {
            let key = Subject::Text(key);
            return Err(error!(Denied, "{key} is fixed by configure"));
        }
        drop(entries);
        self.change(registry, key, Some(value))
    }

    /// Forgets a saved value. A run-time setting goes back to its default at once.
    ///
    /// # Errors
    /// Those of [`Saved::load`], and `Setting` if the module refuses the default.
    pub fn unsave(&mut self, registry: &mut Registry<'_>, key: &str) -> Result<(), Error> {
        self.change(registry, key, None)
    }

    /// Erases the pages, whatever they hold. Running modules keep their settings.
    ///
    /// # Errors
    /// `System`, if the flash fails.
    pub fn erase(&mut self) -> Result<(), Error> {
        let erased = self.flash.erase(self.range.start, self.range.end);
        erased.map_err(|_| Problem::Flash.into())
    }

    fn change(
        &mut self,
        registry: &mut Registry<'_>,
        key: &str,
        value: Option<&str>,
    ) -> Result<(), Error> {
        registry.set_saved(key, value, &mut || Ok(self.write(key, value)?))
    }

    fn map(&mut self, half: u32) -> Result<Map<'_, F>, Problem> {
        let length = (self.range.end - self.range.start) / 2;
        let start = self.range.start + half * length;
        let config = MapConfig::try_new(start..start + length).map_err(|_| Problem::Pages)?;
        Ok(MapStorage::new(
            Blocking(&mut self.flash),
            config,
            Cache::new_uncached(),
        ))
    }

    fn fetch<'b>(
        &mut self,
        half: u32,
        buffer: &'b mut Buffer<SIZE>,
    ) -> Result<Option<&'b [u8]>, Problem> {
        finish(self.map(half)?.fetch_item(&mut buffer.0, &ITEM))
    }

    fn read<'b>(&mut self, half: u32, buffer: &'b mut Buffer<SIZE>) -> Result<Record<'b>, Problem> {
        match self.fetch(half, buffer)? {
            None => Ok(Record {
                half,
                ..Record::default()
            }),
            Some(&[FORMAT, a, b, c, d, ref text @ ..]) => Ok(Record {
                half,
                serial: u32::from_le_bytes([a, b, c, d]),
                text: core::str::from_utf8(text).map_err(|_| Problem::Unreadable)?,
            }),
            Some(&[format, ..]) if format > FORMAT => Err(Problem::Later(format)),
            Some(_) => Err(Problem::Unreadable),
        }
    }

    /// A power cut can leave one half unreadable, but never the one with the newest record.
    fn newest<'b>(&mut self, buffer: &'b mut Buffer<SIZE>) -> Result<Record<'b>, Problem> {
        let mut serials = [None; 2];
        for (half, serial) in (0..).zip(&mut serials) {
            *serial = match self.read(half, buffer) {
                Err(Problem::Unreadable) => None,
                record => Some(record?.serial),
            };
        }
        self.read(u32::from(serials[1] >= serials[0]), buffer)
    }

    fn write(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem> {
        let mut scratch = Buffer([0; SIZE]);
        let mut new = [0; SIZE];
        let old = self.newest(&mut scratch)?;
        if pairs(old.text)
            .find(|pair| same(pair.0, key))
            .map(|pair| pair.1)
            == value
        {
            return Ok(());
        }
        let half = 1 - old.half;
        // A map needs one byte of its buffer for the record's key.
        let record = encode(&old, key, value, &mut new[1..]).ok_or(Problem::TooLarge)?;
        if self.store(half, record, &mut scratch).is_ok() {
            return Ok(());
        }
        // An earlier power cut may have spoilt this half.
        finish(self.map(half)?.erase_all())?;
        self.store(half, record, &mut scratch)
    }

    /// Succeeds only if the next start would find the record.
    fn store(
        &mut self,
        half: u32,
        record: &[u8],
        scratch: &mut Buffer<SIZE>,
    ) -> Result<(), Problem> {
        finish(self.map(half)?.store_item(&mut scratch.0, &ITEM, &record))?;
        match self.fetch(half, scratch)? == Some(record) {
            true => Ok(()),
            false => Err(Problem::Flash),
        }
    }
}

fn pairs(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    core::iter::from_fn(move || {
        let (key, rest) = cut(text, 0);
        let (value, rest) = cut(rest, 0);
        text = rest;
        (!key.is_empty()).then_some((key, value))
    })
}

/// The record that follows `old` with one change, unless `room` is too small for that.
fn encode<'r>(
    old: &Record<'_>,
    key: &str,
    value: Option<&str>,
    room: &'r mut [u8],
) -> Option<&'r [u8]> {
    // The flash wears out long before the number could wrap.
    let [a, b, c, d] = old.serial.wrapping_add(1).to_le_bytes();
    *room.first_chunk_mut::<HEAD>()? = [FORMAT, a, b, c, d];
    let mut length = HEAD;
    let mut push = |key: &str, value: &str| {
        for byte in [key, "\0", value, "\0"].into_iter().flat_map(str::bytes) {
            *room.get_mut(length)? = byte;
            length += 1;
        }
        Some(())
    };
    for (other, value) in pairs(old.text).filter(|pair| !same(pair.0, key)) {
        push(other, value)?;
    }
    if let Some(value) = value {
        push(key, value)?;
    }
    room.get(..length)
}

enum Problem {
    Pages,
    Flash,
    Unreadable,
    TooLarge,
    Later(u8),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let (kind, text) = match problem {
            Problem::Pages => (
                ErrorKind::Arguments,
                "need an even number of whole pages, and 4 or more",
            ),
            Problem::Flash => (ErrorKind::System, "are out of reach: the flash failed"),
            Problem::Unreadable => (
                ErrorKind::Invalid,
                "have other data in their pages: erase those",
            ),
            Problem::TooLarge => (ErrorKind::Full, "do not fit: raise SIZE"),
            Problem::Later(format) => {
                let format = Subject::Number(format.into());
                return error!(Unsupported, "saved settings have the later format {format}");
            }
        };
        Self::new(kind, format_args!("saved settings {}", Subject::Text(text)))
    }
}

/// Runs an operation of a map, which over [`Blocking`] never waits.
fn finish<T, E>(
    operation: impl Future<Output = Result<T, sequential_storage::Error<E>>>,
) -> Result<T, Problem> {
    use sequential_storage::Error::{BufferTooSmall, Storage};
    match core::pin::pin!(operation).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(value)) => Ok(value),
        Poll::Ready(Err(BufferTooSmall(_))) => Err(Problem::TooLarge),
        Poll::Ready(Err(Storage { .. })) | Poll::Pending => Err(Problem::Flash),
        Poll::Ready(Err(_)) => Err(Problem::Unreadable),
    }
}

/// A blocking flash as a map wants it.
struct Blocking<'f, F>(&'f mut F);

impl<F: NorFlash> ErrorType for Blocking<'_, F> {
    type Error = F::Error;
}

impl<F: NorFlash> asynchronous::ReadNorFlash for Blocking<'_, F> {
    const READ_SIZE: usize = F::READ_SIZE;

    fn read(
        &mut self,
        offset: u32,
        bytes: &mut [u8],
    ) -> impl Future<Output = Result<(), F::Error>> {
        core::future::ready(self.0.read(offset, bytes))
    }

    fn capacity(&self) -> usize {
        self.0.capacity()
    }
}

impl<F: NorFlash> asynchronous::NorFlash for Blocking<'_, F> {
    const WRITE_SIZE: usize = F::WRITE_SIZE;
    const ERASE_SIZE: usize = F::ERASE_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> impl Future<Output = Result<(), F::Error>> {
        core::future::ready(self.0.erase(from, to))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> impl Future<Output = Result<(), F::Error>> {
        core::future::ready(self.0.write(offset, bytes))
    }
}
