//! The levels that `log_level` has given to modules. They are the process's, so that every sink and
//! stock logger can ask for them, on any thread.

use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use modreg::text::MAX_NAME;
use modreg::{Error, Level, error};

const MAX_ROWS: usize = 128;

/// A row keeps its name for good. The rows in use come first.
struct Row {
    /// In lower case, and filled up with zeros.
    name: [AtomicU8; MAX_NAME],
    /// Zero for none.
    level: AtomicU8,
}

static ROWS: [Row; MAX_ROWS] = [const {
    Row {
        name: [const { AtomicU8::new(0) }; MAX_NAME],
        level: AtomicU8::new(0),
    }
}; MAX_ROWS];
static IS_VERBOSE: AtomicBool = AtomicBool::new(false);

impl Row {
    fn is_free(&self) -> bool {
        self.name[0].load(SeqCst) == 0
    }

    /// Each byte of the row's name, with the one that it has for `module`.
    fn spell<'a>(&'a self, module: &'a [u8]) -> impl Iterator<Item = (&'a AtomicU8, u8)> {
        let letters = module.iter().map(u8::to_ascii_lowercase);
        self.name.iter().zip(letters.chain(core::iter::repeat(0)))
    }
}

/// The module's row, or else the first that is free.
fn row(module: &[u8]) -> Option<&'static Row> {
    ROWS.iter().find(|row| {
        row.is_free()
            || row
                .spell(module)
                .all(|(own, letter)| own.load(SeqCst) == letter)
    })
}

/// The least important level that this module is to log, if it has been given one.
pub fn of(module: &[u8]) -> Option<Level> {
    let level = row(module)?.level.load(SeqCst);
    (level != 0).then(|| Level::of(level.into()))
}

/// Only the registry's thread calls this.
pub fn set(module: &str, level: Option<Level>) -> Result<(), Error> {
    let row = row(module.as_bytes()).ok_or_else(|| {
        error!(
            Full,
            "{MAX_ROWS} modules have had a level of their own: restart the board"
        )
    })?;
    for (own, letter) in row.spell(module.as_bytes()) {
        own.store(letter, SeqCst);
    }
    row.level
        .store(level.map_or(0, |level| level as u8), SeqCst);
    Ok(())
}

/// Has [`shows`] pass the debug lines of modules that have no level of their own.
pub fn be_verbose() {
    IS_VERBOSE.store(true, SeqCst);
}

/// Whether a sink without a level of its own takes this line.
pub fn shows(level: Level, module: &str) -> bool {
    match of(module.as_bytes()) {
        Some(least) => level <= least,
        None => level < Level::Debug || IS_VERBOSE.load(SeqCst),
    }
}
