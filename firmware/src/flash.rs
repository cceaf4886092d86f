//! Saved settings in flash.
//!
//! All of them are one record: a byte for the version of its format, four for its serial number,
//! and then each key and each value with a NUL after it.
//!
//! Each half of the pages is a `sequential-storage` queue of records. The highest serial number
//! counts, and a record goes to the half that does not hold it. So whatever a power cut makes of a
//! write or an erase, the newest record is out of its reach.
//!
//! A save writes to both halves in turn. A cut erase can leave what looks like a record that is too
//! large, and only a real one is then in both.

use core::future::poll_fn;
use core::ops::Range;
use core::task::{Context, Poll, Waker};
use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashError, NorFlashErrorKind};
use embedded_storage_async::nor_flash as asynchronous;
use modreg::__private::Subject;
use modreg::text::{cut, same};
use modreg::{Error, ErrorKind, Rank, Registry, error};
use sequential_storage::cache::{Cache, Uncached};
use sequential_storage::queue::{QueueConfig, QueueStorage};

const FORMAT: u8 = 1;
/// The bytes of a record before its first key.
const HEAD: usize = 5;
/// A queue's marks on a page and its header of an item, with the widest words that it supports.
const PAGE_OVERHEAD: usize = 3 * 32;

/// Some flash drivers read only to aligned memory.
#[repr(align(8))]
struct Buffer<const SIZE: usize>([u8; SIZE]);

/// The settings that outlast a reset. After a power cut at any point of a save, the next start finds
/// all of them as they were before it, or all as they were to be.
///
/// Keys and values together, with two bytes for each pair, take up to `SIZE - 5` bytes. `SIZE` is a
/// multiple of 32, and a save needs twice that much stack. The methods block while the flash works.
pub struct Saved<F: NorFlash, const SIZE: usize = 256> {
    flash: F,
    range: Range<u32>,
}

type Queue<'f, F> = QueueStorage<Blocking<'f, F>, Cache<Uncached, Uncached, Uncached>>;

/// The newest record, and where it lies.
struct Record<'b> {
    half: u32,
    serial: u32,
    text: &'b str,
}

impl<F: NorFlash, const SIZE: usize> Saved<F, SIZE> {
    /// Settings in these offsets of `flash`, which are erased or hold what a `Saved` left there.
    ///
    /// # Errors
    /// `Arguments`, unless the range is an even number of whole pages of the flash.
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
        let is_good = !range.is_empty()
            && range.len().is_multiple_of(2 * F::ERASE_SIZE)
            && (range.start as usize).is_multiple_of(F::ERASE_SIZE)
            && range.end as usize <= flash.capacity();
        match is_good {
            true => Ok(Self { flash, range }),
            false => Err(error!(
                Arguments,
                "saved settings need an even number of whole pages"
            )),
        }
    }

    /// Gives the registry the saved values. Call it once, before the start, which passes over a
    /// value that no module takes any more, with a warning.
    ///
    /// # Errors
    /// `System` if the flash fails, `Invalid` if it holds something else, `Unsupported` for a later
    /// format, and `Full` if `SIZE` or the arena is too small. The registry then has none of the values.
    pub fn load(&mut self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let mut kept = [0; SIZE];
        let text = self.newest(&mut Buffer([0; SIZE]), &mut kept)?.text;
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
        let value = Some(value);
        registry.set_saved(key, value, &mut || Ok(self.write(key, value)?))
    }

    /// Forgets a saved value. A run-time setting goes back to its default at once.
    ///
    /// # Errors
    /// Those of [`Saved::load`], and `Setting` if the module refuses the default.
    pub fn unsave(&mut self, registry: &mut Registry<'_>, key: &str) -> Result<(), Error> {
        registry.set_saved(key, None, &mut || Ok(self.write(key, None)?))
    }

    /// Erases the pages, whatever they hold. Running modules keep their settings.
    ///
    /// # Errors
    /// `System`, if the flash fails.
    pub fn erase(&mut self) -> Result<(), Error> {
        Ok(self.erase_pages(self.range.clone())?)
    }

    fn pages(&self, half: u32) -> Range<u32> {
        let length = (self.range.end - self.range.start) / 2;
        let start = self.range.start + half * length;
        start..start + length
    }

    fn queue(&mut self, half: u32) -> Result<Queue<'_, F>, Problem> {
        let config = QueueConfig::try_new(self.pages(half)).map_err(|_| Problem::Flash)?;
        let flash = Blocking(&mut self.flash);
        Ok(QueueStorage::new(flash, config, Cache::new_uncached()))
    }

    /// Shows `visit` the serial number and the pairs of each record in one half.
    fn scan(
        &mut self,
        half: u32,
        scratch: &mut Buffer<SIZE>,
        mut visit: impl FnMut(u32, &[u8]),
    ) -> Result<(), Problem> {
        let mut queue = self.queue(half)?;
        let mut records = finish(queue.iter())?;
        while let Some(record) = finish(records.next(&mut scratch.0))? {
            match *record {
                [FORMAT, a, b, c, d, ref text @ ..] => {
                    visit(u32::from_le_bytes([a, b, c, d]), text)
                }
                [format, ..] if format > FORMAT => return Err(Problem::Later(format)),
                _ => return Err(Problem::Unreadable),
            }
        }
        Ok(())
    }

    /// Finds the newest record, and leaves its pairs in `kept`.
    fn newest<'k>(
        &mut self,
        scratch: &mut Buffer<SIZE>,
        kept: &'k mut [u8; SIZE],
    ) -> Result<Record<'k>, Problem> {
        let mut newest = Record {
            half: 1,
            serial: 0,
            text: "",
        };
        let mut length = 0;
        let mut has_spoilt_half = false;
        for half in 0..2 {
            let scanned = self.scan(half, scratch, |serial, text| {
                if serial > newest.serial {
                    newest.half = half;
                    newest.serial = serial;
                    length = text.len();
                    kept[..length].copy_from_slice(text);
                }
            });
            match scanned {
                // A power cut can spoil one half, but never the one with the newest record.
                Err(Problem::Unreadable | Problem::TooLarge) if !has_spoilt_half => {
                    has_spoilt_half = true
                }
                scanned => scanned?,
            }
        }
        newest.text = core::str::from_utf8(&kept[..length]).map_err(|_| Problem::Unreadable)?;
        Ok(newest)
    }

    /// Succeeds once the next start would find this value.
    fn write(&mut self, key: &str, value: Option<&str>) -> Result<(), Problem> {
        let mut scratch = Buffer([0; SIZE]);
        let mut kept = [0; SIZE];
        let mut writes = 0;
        loop {
            let old = self.newest(&mut scratch, &mut kept)?;
            let found = pairs(old.text).find(|pair| same(pair.0, key));
            let is_saved = found.map(|pair| pair.1) == value;
            let half = 1 - old.half;
            match (is_saved, writes) {
                (true, 0) => return Ok(()),
                (true, _) | (false, 0) => {}
                // An earlier power cut may have spoilt this half.
                (false, 1) => _ = self.erase_pages(self.pages(half)),
                (false, _) => return Err(Problem::Flash),
            }
            let record = encode(&old, key, value, &mut scratch.0).ok_or(Problem::TooLarge)?;
            // The next round finds out whether the first copy is good. The save needs no more.
            let _ = finish(self.queue(half)?.push(record, true));
            if is_saved {
                return Ok(());
            }
            writes += 1;
        }
    }

    fn erase_pages(&mut self, pages: Range<u32>) -> Result<(), Problem> {
        let erased = self.flash.erase(pages.start, pages.end);
        erased.map_err(|_| Problem::Flash)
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
    let others = pairs(old.text).filter(|pair| !same(pair.0, key));
    let mut push = |text: &str| {
        let (end, place) = room
            .get_mut(length..=length + text.len())?
            .split_last_mut()?;
        place.copy_from_slice(text.as_bytes());
        *end = 0;
        length += text.len() + 1;
        Some(())
    };
    for (key, value) in others.chain(value.map(|value| (key, value))) {
        push(key)?;
        push(value)?;
    }
    room.get(..length)
}

enum Problem {
    Flash,
    Unreadable,
    TooLarge,
    Later(u8),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let (kind, text) = match problem {
            Problem::Flash => (ErrorKind::System, "are on flash that fails"),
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

/// Runs an operation of a queue, which over [`Blocking`] never waits.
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

/// Unlike `core::future::ready`, this future has no state to check, and takes less flash.
fn done(
    result: Result<(), impl NorFlashError>,
) -> impl Future<Output = Result<(), NorFlashErrorKind>> {
    let result = result.map_err(|error| error.kind());
    poll_fn(move |_| Poll::Ready(result))
}

/// A blocking flash as a queue wants it.
struct Blocking<'f, F>(&'f mut F);

impl<F: NorFlash> ErrorType for Blocking<'_, F> {
    type Error = NorFlashErrorKind;
}

impl<F: NorFlash> asynchronous::ReadNorFlash for Blocking<'_, F> {
    const READ_SIZE: usize = F::READ_SIZE;

    fn read(
        &mut self,
        offset: u32,
        bytes: &mut [u8],
    ) -> impl Future<Output = Result<(), Self::Error>> {
        done(self.0.read(offset, bytes))
    }

    fn capacity(&self) -> usize {
        self.0.capacity()
    }
}

impl<F: NorFlash> asynchronous::NorFlash for Blocking<'_, F> {
    const WRITE_SIZE: usize = F::WRITE_SIZE;
    const ERASE_SIZE: usize = F::ERASE_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> impl Future<Output = Result<(), Self::Error>> {
        done(self.0.erase(from, to))
    }

    fn write(
        &mut self,
        offset: u32,
        bytes: &[u8],
    ) -> impl Future<Output = Result<(), Self::Error>> {
        done(self.0.write(offset, bytes))
    }
}
