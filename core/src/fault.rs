//! The engine's one failure type: a cause and its subjects, with no text made yet.

use crate::cause::Cause;
use crate::error::{Error, ErrorKind};
use crate::linked;
use crate::text::{Hint, Show};
use core::fmt::{self, Display, Write};

const MAX_SUBJECTS: usize = 3;

/// A cause's row of the table in `cause.rs`, as a constant at the place that raises it.
pub(crate) struct Wording {
    cause: Cause,
    kind: ErrorKind,
    places: u8,
    #[cfg(not(interned_wording))]
    text: &'static str,
    #[cfg(interned_wording)]
    interned: fn() -> defmt::Str,
}

impl Wording {
    /// Fails the build unless the wording has a place for each subject.
    pub(crate) const fn of(cause: Cause, subjects: usize) -> Self {
        let (kind, text) = cause.kind_and_wording();
        let mut rest = text.as_bytes();
        let mut places = 0;
        while let [byte, later @ ..] = rest {
            places += (*byte == b'{') as usize;
            rest = later;
        }
        assert!(places == subjects);
        Self {
            cause,
            kind,
            places: places as u8,
            #[cfg(not(interned_wording))]
            text,
            #[cfg(interned_wording)]
            interned: cause.interned(),
        }
    }

    /// Writes the text, with one of `subjects` in each place.
    #[cfg(not(interned_wording))]
    fn fill(&self, f: &mut fmt::Formatter<'_>, subjects: &[&dyn Display]) -> fmt::Result {
        let mut rest = self.text;
        for subject in subjects {
            let (before, place) = crate::text::cut(rest, b'{');
            f.write_str(before)?;
            subject.fmt(f)?;
            rest = crate::text::cut(place, b'}').1;
        }
        f.write_str(rest)
    }

    /// Writes a reference to the text. It does so in one piece, since the log expands piece by piece.
    #[cfg(interned_wording)]
    fn fill(&self, f: &mut fmt::Formatter<'_>, subjects: &[&dyn Display]) -> fmt::Result {
        use crate::error::{CAPACITY, Clipped};
        use crate::interned::{SEPARATOR, START, number};
        // The quoted message may hold references, and those do not nest.
        if let (Cause::Quoted, [message]) = (self.cause, subjects) {
            return message.fmt(f);
        }
        let reference = Show(|f: &mut fmt::Formatter<'_>| {
            f.write_char(START.into())?;
            Subject::Number(number((self.interned)(), subjects.len())).fmt(f)?;
            for subject in subjects {
                f.write_char(SEPARATOR.into())?;
                subject.fmt(f)?;
            }
            f.write_char(SEPARATOR.into())
        });
        f.write_str(Clipped::<CAPACITY>::format(format_args!("{reference}")).as_str())
    }

    /// The error, for subjects of any type and number.
    pub(crate) fn error(&self, subjects: &[&dyn Display]) -> Error {
        let text = Show(|f: &mut fmt::Formatter<'_>| self.fill(f, subjects));
        Error::new(self.kind, format_args!("{text}"))
    }

    pub(crate) fn cause(&self) -> Cause {
        self.cause
    }
}

/// The [`Wording`] of a cause, for these subjects.
macro_rules! wording {
    ($cause:ident $(, $subject:expr)*) => {
        const {
            let subjects = <[&str]>::len(&[$(stringify!($subject)),*]);
            &$crate::fault::Wording::of($crate::cause::Cause::$cause, subjects)
        }
    };
}
pub(crate) use wording;

/// A name or number that a failure is about. It displays without the code for padding, which a
/// small firmware would otherwise link for messages alone.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A name.
    Text(&'a str),
    /// A count or size.
    Number(usize),
}

impl<'a> From<&'a str> for Subject<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl From<usize> for Subject<'_> {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

/// A suggestion follows the subjects that the wording has places for.
impl<'a> From<Hint<'a>> for Subject<'a> {
    fn from(hint: Hint<'a>) -> Self {
        Self::Text(hint.0.unwrap_or(""))
    }
}

impl Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(text) => f.write_str(text),
            Self::Number(number) => {
                if number >= 10 {
                    Self::Number(number / 10).fmt(f)?;
                }
                f.write_char(char::from(b'0' + (number % 10) as u8))
            }
        }
    }
}

/// Why something in the engine failed. It becomes an [`Error`] at the edge, in `Message::explain`.
#[derive(Clone, Copy)]
pub(crate) struct Fault<'a> {
    cause: Cause,
    kind: ErrorKind,
    /// `None` if the thread's `Message` holds the text: that came from a module, a source or a
    /// platform, or has gained a context.
    wording: Option<&'static Wording>,
    subjects: [Subject<'a>; MAX_SUBJECTS],
}

pub(crate) type Outcome<'a, T = ()> = Result<T, Fault<'a>>;

/// Makes a [`Fault`] from the name of a [`Cause`] and up to three names or numbers. The last may be a
/// [`Hint`], after a semicolon.
macro_rules! fault {
    ($cause:ident $(, $subject:expr)* $(; $hint:expr)? $(,)?) => {
        $crate::fault::Fault::new(
            $crate::fault::wording!($cause $(, $subject)*),
            [$($crate::fault::Subject::from($subject),)* $($crate::fault::Subject::from($hint))?],
        )
    };
}
pub(crate) use fault;

/// Like [`fault!`], for subjects that implement `Display`. It writes the thread's message at once.
macro_rules! fail {
    ($message:expr, $cause:ident $(, $subject:expr)* $(,)?) => {
        $message.fail($crate::fault::wording!($cause $(, $subject)*), &[$(&$subject),*])
    };
}
pub(crate) use fail;

impl<'a> Fault<'a> {
    #[inline(always)]
    pub(crate) fn new<const N: usize>(
        wording: &'static Wording,
        subjects: [Subject<'a>; N],
    ) -> Self {
        const { assert!(N <= MAX_SUBJECTS) };
        Self::with(wording, &subjects)
    }

    #[cold]
    #[inline(never)]
    fn with(wording: &'static Wording, given: &[Subject<'a>]) -> Self {
        Self {
            cause: wording.cause,
            kind: wording.kind,
            wording: Some(wording),
            subjects: core::array::from_fn(|at| {
                given.get(at).copied().unwrap_or(Subject::Number(0))
            }),
        }
    }

    /// A failure whose text the thread's `Message` holds.
    pub(crate) fn recorded(cause: Cause, kind: ErrorKind) -> Self {
        Self {
            cause,
            kind,
            wording: None,
            subjects: [Subject::Number(0); MAX_SUBJECTS],
        }
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.wording.is_none()
    }

    /// The same failure, as another kind.
    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn cause(&self) -> Cause {
        self.cause
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(wording) = self.wording else {
            return f.write_str("failed");
        };
        let [first, second, third] = &self.subjects;
        let subjects: [&dyn Display; MAX_SUBJECTS] = [first, second, third];
        let places = usize::from(wording.places);
        wording.fill(f, subjects.get(..places).unwrap_or(&[]))?;
        match linked::HINTS.guard(self.subjects.get(places)) {
            Some(Subject::Text(name)) if !name.is_empty() => Hint(Some(name)).fmt(f),
            _ => Ok(()),
        }
    }
}

/// Not for a recorded failure, whose text only its thread has.
impl From<Fault<'_>> for Error {
    #[cold]
    #[inline(never)]
    fn from(fault: Fault<'_>) -> Self {
        Self::new(fault.kind(), format_args!("{fault}"))
    }
}
