//! The mark of a start, for the deaths that no handler sees.
//!
//! It is written before the first add-on runs, and removed once the host is well or a culprit has
//! been recorded. One that is found is therefore the trace of an early death, and counts those
//! before it. `docs/crashes.md` gives the format.

use super::quarantine::{self, STRIKES};
use super::state_dir;
use crate::loader::table::{File, Row};
use crate::trust::contents::CHECKSUM;
use core::fmt::Write;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::SeqCst};
use modreg::text::{cut, pieces};
use modreg_linux::durable;
use modreg_linux::sys::{self, GuardedFd, Path};

const FORMAT: &str = "modreg-start 1\n";
/// Programs of one role that may start at once. Each claims a mark of its own.
const SLOTS: u8 = 8;
/// After this many deaths, the mark follows which add-on is starting.
const TRACED: u8 = STRIKES - 1;

/// A hash of the role, or zero if the host guards no starts.
static ROLE: AtomicU32 = AtomicU32::new(0);
static IS_DUE: AtomicBool = AtomicBool::new(false);
static MARK: GuardedFd = GuardedFd::none();
static SLOT: AtomicU8 = AtomicU8::new(0);
static DEATHS: AtomicU8 = AtomicU8::new(0);
/// An add-on that was left out is being tried, and stays the suspect until the mark goes.
static ON_TRIAL: AtomicBool = AtomicBool::new(false);

/// The halves of the fingerprint of the add-on that the last death is laid to, or zero.
static CULPRIT: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
/// There was no suspect, so this start leaves add-ons out.
static IS_HOLDING: AtomicBool = AtomicBool::new(false);

pub(crate) fn guard(role: &str) {
    ROLE.store(CHECKSUM.checksum(role.as_bytes()) as u32 | 1, SeqCst);
    IS_DUE.store(true, SeqCst);
}

fn path(dir: &Path, slot: u8) -> Option<Path> {
    Path::format(format_args!(
        "{}/start.{:08x}.{slot}.mark",
        dir.as_str(),
        ROLE.load(SeqCst)
    ))
    .ok()
}

/// Takes the first mark that no living process has.
fn claim(dir: &Path) -> Option<i32> {
    let _ = durable::make_folders(dir);
    for slot in 0..SLOTS {
        let mark = path(dir, slot)?
            .open(libc::O_RDWR | libc::O_CREAT | libc::O_NONBLOCK)
            .ok()?;
        if mark.claim() {
            SLOT.store(slot, SeqCst);
            MARK.keep(mark);
            break;
        }
    }
    MARK.get()
}

/// The deaths before the last, and the fingerprint of its suspect.
fn read(mark: i32) -> Option<(u8, u64)> {
    let mut bytes = [0; 64];
    let length = sys::read_at(mark, &mut bytes, 0).ok()?;
    let mut values = pieces(
        core::str::from_utf8(&bytes[..length])
            .ok()?
            .strip_prefix(FORMAT)?,
        b'\n',
    )
    .map(|line| cut(line, b'=').1);
    Some((
        values.next()?.parse().ok()?,
        u64::from_str_radix(values.next()?, 16).ok()?,
    ))
}

/// Every mark has the same length, so one write replaces it.
fn write(suspect: Option<&File>) {
    let mut text = heapless::String::<64>::new();
    let suspect = suspect.map_or(0, |file| file.fingerprint);
    let _ = write!(
        text,
        "{FORMAT}deaths={}\nsuspect={suspect:016x}\n",
        DEATHS.load(SeqCst)
    );
    let _ = MARK
        .get()
        .map(|mark| durable::overwrite(mark, 0, text.as_bytes()));
}

/// Counts the last start, and acts if it was one death too many.
fn begin(dir: &Path, rows: &[Row]) {
    let Some(mark) = claim(dir) else { return };
    let (mut deaths, suspect) = read(mark).map_or((0, 0), |(deaths, suspect)| {
        (deaths.saturating_add(1), suspect)
    });
    if deaths >= STRIKES {
        [suspect as u32, (suspect >> u32::BITS) as u32]
            .iter()
            .zip(&CULPRIT)
            .for_each(|(&half, place)| place.store(half, SeqCst));
        IS_HOLDING.store(suspect == 0, SeqCst);
        for row in rows
            .iter()
            .filter(|row| suspect == 0 && row.users.get() > 0)
        {
            quarantine::hold(dir, &row.file.get());
        }
        deaths = 0;
    }
    DEATHS.store(deaths, SeqCst);
    write(None);
}

/// Applies what `begin` decided. A file that stands in for another is found only when that one is refused.
fn apply_verdict(dir: &Path, file: &File) {
    let culprit =
        u64::from(CULPRIT[0].load(SeqCst)) | u64::from(CULPRIT[1].load(SeqCst)) << u32::BITS;
    if culprit == file.fingerprint {
        let cause = format_args!(
            "{STRIKES} starts in a row died early, the last while {} was being tried",
            file.name()
        );
        quarantine::record(dir, file, STRIKES, &modreg::text::OneLine(cause));
        CULPRIT.iter().for_each(|half| half.store(0, SeqCst));
    } else if IS_HOLDING.load(SeqCst) && quarantine::is_any_held(dir.as_str(), file.name()) {
        quarantine::hold(dir, file);
    }
}

/// An add-on is about to start, or with `None`, has started.
pub(super) fn note(rows: &[Row], file: Option<&File>) {
    if let Some((file, dir)) = file.zip(state_dir::get()) {
        if IS_DUE.swap(false, SeqCst) {
            begin(&dir, rows);
        }
        apply_verdict(&dir, file);
    }
    let has_suspect = || {
        MARK.get()
            .and_then(read)
            .is_some_and(|(_, suspect)| suspect != 0)
    };
    if MARK.is_some() && DEATHS.load(SeqCst) >= TRACED && !(ON_TRIAL.load(SeqCst) && has_suspect())
    {
        write(file);
    }
}

/// Makes the next add-on that starts answer for any death, until the mark is cleared.
pub(super) fn begin_trial(dir: &Path) {
    DEATHS.store(TRACED, SeqCst);
    ON_TRIAL.store(claim(dir).is_some(), SeqCst);
}

/// This start is no early death. It may run in a signal handler.
pub(crate) fn clear() {
    IS_DUE.store(false, SeqCst);
    ON_TRIAL.store(false, SeqCst);
    IS_HOLDING.store(false, SeqCst);
    if MARK.is_some() {
        let _ = state_dir::get()
            .and_then(|dir| path(&dir, SLOT.load(SeqCst)))
            .map(|path| path.remove());
        MARK.close();
    }
}
