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
use modreg::text::{OneLine, cut, pieces};
use modreg_linux::durable;
use modreg_linux::sys::{self, Files, GuardedFd, Path};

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
/// A hash of the kernel's id for this boot, or zero if that is unknown.
static BOOT: AtomicU32 = AtomicU32::new(0);
static DEATHS: AtomicU8 = AtomicU8::new(0);
/// An add-on that was left out is being tried, and stays the suspect until the mark goes.
static ON_TRIAL: AtomicBool = AtomicBool::new(false);

/// The halves of the fingerprint of the add-on that the last death is laid to, or zero.
static CULPRIT: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
/// The machine has started anew since that death, so it may have been a power cut.
static WAS_REBOOTED: AtomicBool = AtomicBool::new(false);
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
    BOOT.store(boot().unwrap_or(0), SeqCst);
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

fn boot() -> Option<u32> {
    let file = Files::default().find("/proc/sys/kernel/random/boot_id");
    file.ok()??
        .find_line(&mut |id| Some(CHECKSUM.checksum(id) as u32 | 1))
}

#[derive(Default)]
struct Mark {
    /// Those before the start that wrote it.
    deaths: u8,
    /// A fingerprint, or zero.
    suspect: u64,
    boot: u32,
}

fn read(mark: i32) -> Option<Mark> {
    let mut bytes = [0; 64];
    let length = sys::read_at(mark, &mut bytes, 0).ok()?;
    let text = core::str::from_utf8(&bytes[..length]).ok()?;
    let mut values = pieces(text.strip_prefix(FORMAT)?, b'\n').map(|line| cut(line, b'=').1);
    let mut next = || u64::from_str_radix(values.next()?, 16).ok();
    Some(Mark {
        deaths: next()?.try_into().ok()?,
        suspect: next()?,
        // The marks of modreg 0.2 have no such line.
        boot: next().unwrap_or(0) as u32,
    })
}

/// Every mark has the same length, so one write replaces it.
fn write(suspect: Option<&File>) {
    let mut text = heapless::String::<64>::new();
    let suspect = suspect.map_or(0, |file| file.fingerprint);
    let _ = write!(
        text,
        "{FORMAT}deaths={}\nsuspect={suspect:016x}\nboot={:08x}\n",
        DEATHS.load(SeqCst),
        BOOT.load(SeqCst)
    );
    let _ = MARK
        .get()
        .map(|mark| durable::overwrite(mark, 0, text.as_bytes()));
}

/// Counts the last start, and acts if it was one death too many.
fn begin(dir: &Path, rows: &[Row]) {
    let Some(mark) = claim(dir) else { return };
    let last = read(mark);
    let mut deaths = last.as_ref().map_or(0, |it| it.deaths.saturating_add(1));
    let Mark { suspect, boot, .. } = last.unwrap_or_default();
    if deaths >= STRIKES {
        let own = BOOT.load(SeqCst);
        WAS_REBOOTED.store(boot != 0 && own != 0 && boot != own, SeqCst);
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
        // One power cut must not condemn an add-on, so it is left out and tried again.
        if !WAS_REBOOTED.load(SeqCst) {
            quarantine::record(dir, file, STRIKES, &OneLine(cause));
        } else if !quarantine::strike(dir, file, &OneLine(cause)) {
            quarantine::hold(dir, file);
        }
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
            .is_some_and(|mark| mark.suspect != 0)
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
