//! What `modreg check` looks for in a firmware's flash.
//!
//! A firmware's linker script is its own, and may drop or misplace a note. So each fact is a constant
//! that starts with a *mark*, and that the code which acts on the fact refers to. The linker keeps it
//! exactly when it keeps that code, and the tool finds it among the loaded bytes, also after `strip`.
//! `modreg_host.h` and `configure!` spell out the marks that they need.

use crate::code::entry::Builtin;
use crate::declare::note::Note;

/// Starts each marked constant.
pub type Mark = [u8; 8];

/// The five words of [`Capacities`](crate::Capacities) follow.
pub const CAPACITIES: Mark = *b"\x7fmodregC";
/// A word follows, for `Parts::from_bits`.
pub const PARTS: Mark = *b"\x7fmodregP";
/// A key and its value follow, each with a NUL after it.
pub const SETTING: Mark = *b"\x7fmodregS";
/// The firmware calls [`Registry::configure`](crate::Registry::configure).
// This and the next are statics, since constants of eight bytes share a section, which is kept whole.
pub static CONFIGURES: Mark = *b"\x7fmodregK";
/// The firmware has a [`Source`](crate::Source) of add-ons.
pub static SOURCE: Mark = *b"\x7fmodregA";

/// The first word of a built-in in Rust. The address and the length of its note follow.
pub const BUILTIN: u32 = Builtin::MAGIC;

/// What a module in either language says when it lacks the services of a part. A note does not tell
/// which services its module uses, but only code that uses one links its message.
pub mod left_out {
    /// For [`Parts::events`](crate::Parts::events).
    pub const EVENTS: &str = "needs events, which this host leaves out";
    /// For [`Parts::objects`](crate::Parts::objects).
    pub const OBJECTS: &str = "needs objects, which this host leaves out";
    /// For [`Parts::overrides`](crate::Parts::overrides).
    pub const OVERRIDES: &str = "needs overrides, which this host leaves out";
    /// For [`Parts::tasks`](crate::Parts::tasks).
    pub const TASKS: &str = "needs a newer host, or one that does not leave tasks out";
    /// For [`Parts::deferred`](crate::Parts::deferred).
    pub const DEFERRED: &str = "needs a newer host, or one that does not leave deferred calls out";
}

#[repr(C)]
pub(crate) struct Marked<T>(pub(crate) Mark, pub(crate) T);

/// In a firmware, makes the calling code refer to a marked constant.
#[inline(always)]
pub(crate) fn keep<T>(constant: &'static T) {
    if cfg!(target_os = "none") {
        core::hint::black_box(constant);
    }
}

/// The bytes of the arena that the index of a built-in in C takes, where a pointer has `width` bytes.
pub fn index_in_arena(note: &[u8], width: usize) -> usize {
    // Four slices and a function in the index, and one word of padding before it.
    const WORDS: usize = 10;
    let size = Note::index_size(note) + WORDS * width - WORDS * size_of::<usize>();
    crate::memory::arena::footprint(size)
}

/// [`Registry::configure`](crate::Registry::configure) for a key and a value that are literals.
///
/// `modreg check` finds these in a firmware's ELF file, and judges them before it is flashed.
///
/// ```
/// let mut registry = modreg::Registry::new(modreg::storage!(modreg::Storage));
/// modreg::configure!(registry, "filter.window", "8")?;
/// assert_eq!(registry.config().get("filter.window"), Some("8"));
/// # Ok::<(), modreg::Error>(())
/// ```
#[macro_export]
macro_rules! configure {
    ($registry:expr, $key:expr, $value:expr $(,)?) => {
        $registry.configure_marked(
            ::core::concat!("\x7fmodregS", $key, "\0", $value, "\0"),
            ::core::concat!($key).len(),
        )
    };
}
