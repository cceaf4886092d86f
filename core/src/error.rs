//! The one error type of hosts: a kind to match on, and a message to show.

use core::fmt::{self, Write};

/// The longest message, in bytes.
pub(crate) const CAPACITY: usize = if cfg!(target_os = "none") { 96 } else { 512 };

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        /// Why something failed. The values are the status codes of the C ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        #[repr(i16)]
        pub enum ErrorKind { $($(#[$doc])* $name = $code,)* }

        impl ErrorKind {
            /// The kind of a non-zero status. A code of a module's own is [`ErrorKind::Failed`].
            pub fn of(code: i32) -> Self {
                match code { $($code => Self::$name,)* _ => Self::Failed }
            }
        }
    };
}

kinds! {
    /// A module's own code reported a failure.
    Failed = -1001,
    /// No such module, function, class, setting or file.
    NotFound = -1002,
    /// The wrong number or type of arguments.
    Arguments = -1003,
    /// The call ran, but its result needs a larger buffer: see [`Error::needed`].
    BufferTooSmall = -1004,
    /// A table or the arena has no room.
    Full = -1005,
    /// The module exists but is not running.
    NotRunning = -1006,
    /// The handle outlived what it named.
    Stale = -1007,
    /// Not possible inside a call or request, or while something still uses the module.
    Busy = -1008,
    /// Calls or events nested too deeply.
    TooDeep = -1009,
    /// Not available on this thread.
    WrongThread = -1010,
    /// A malformed file, note or entry.
    Invalid = -1011,
    /// Built for another ABI or machine, or needs a part that this host left out.
    Unsupported = -1012,
    /// Another module has that name.
    NameTaken = -1013,
    /// A missing, failed, conflicting or cyclic dependency.
    Dependency = -1014,
    /// A bad setting or configuration.
    Setting = -1015,
    /// The host's policy forbids it.
    Denied = -1016,
    /// The add-on crashed or hung earlier.
    Quarantined = -1017,
    /// The operating system refused.
    System = -1018,
    /// A module panicked, and the panic was caught.
    Panicked = -1019,
    /// A library that is not an add-on.
    NoEntry = -1020,
    /// The deadline passed first.
    TimedOut = -1021,
    /// The call was given up, by its caller or because its module stopped.
    Cancelled = -1022,
    /// Not yet: something must finish first.
    Waiting = -1023,
    /// The new code cannot run now, but would after a restart of the program.
    NeedsRestart = -1024,
}

/// A failure whose message names the module, the cause and, where there is one, the remedy.
///
/// The message is held inline: 512 bytes, or 96 on bare metal. A longer one ends in `...`.
#[derive(Clone)]
pub struct Error {
    code: i32,
    needed: u32,
    message: Clipped<CAPACITY>,
}

/// Builds an [`Error`] from the name of an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, ::core::format_args!($($message)*))
    };
}

impl Error {
    /// An error with the given message.
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self {
            code: kind as i32,
            needed: 0,
            message: Clipped::format(message),
        }
    }

    pub(crate) fn with_code(mut self, code: i32) -> Self {
        self.code = code;
        self
    }

    pub(crate) fn with_needed(mut self, needed: u32) -> Self {
        self.needed = needed;
        self
    }

    /// The same error, with `subject: ` before its message.
    #[cold]
    #[inline(never)]
    pub fn within(&self, subject: &dyn fmt::Display) -> Self {
        Self {
            message: Clipped::format(format_args!("{subject}: {self}")),
            ..*self
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::of(self.code)
    }

    /// The status code: the module's own if it gave one, otherwise the kind's.
    pub fn code(&self) -> i32 {
        self.code
    }

    /// For [`ErrorKind::BufferTooSmall`], a buffer size that holds the result. Otherwise zero.
    pub fn needed(&self) -> usize {
        self.needed as usize
    }

    /// The text that `Display` prints.
    ///
    /// On bare metal with the feature `defmt`, a number stands in it for the registry's wording,
    /// and only defmt's log shows the words. The feature `failure-text` keeps them in the text.
    pub fn message(&self) -> &str {
        self.message.as_str()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl core::error::Error for Error {}

const ELLIPSIS: &str = "...";

/// Formatted text of at most `N` bytes, which says so when it was cut.
#[derive(Clone)]
pub(crate) struct Clipped<const N: usize>(heapless::String<N, u16>);

impl<const N: usize> Clipped<N> {
    pub(crate) fn format(message: fmt::Arguments<'_>) -> Self {
        let mut text = Self(heapless::String::new());
        if text.write_fmt(message).is_err() {
            let _ = text.0.push_str(ELLIPSIS);
        }
        text
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl<const N: usize> Write for Clipped<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut room = (N - ELLIPSIS.len()).saturating_sub(self.0.len());
        let fits = text.len() <= room;
        while !fits && !text.is_char_boundary(room) {
            room -= 1;
        }
        let _ = self.0.push_str(text.get(..room).unwrap_or(text));
        if fits { Ok(()) } else { Err(fmt::Error) }
    }
}
