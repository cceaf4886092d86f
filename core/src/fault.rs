//! Failures as the engine passes them around: a cause and its subjects, with no text made yet.

use crate::error::{Error, ErrorKind};
use crate::text::Hint;
use core::fmt::{self, Display, Write};

const MAX_SUBJECTS: usize = 3;

/// The wording of one way of failing, and its kind. Each `{}` stands for a subject.
pub(crate) struct Cause {
    kind: ErrorKind,
    wording: &'static str,
}

impl Cause {
    /// Fails the build unless the wording has a place for each subject.
    pub(crate) const fn new(kind: ErrorKind, wording: &'static str, subjects: usize) -> Self {
        let (mut rest, mut places) = (wording.as_bytes(), 0);
        while let [byte, later @ ..] = rest {
            places += (*byte == b'{') as usize;
            rest = later;
        }
        assert!(places == subjects && subjects <= MAX_SUBJECTS);
        Self { kind, wording }
    }
}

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

/// A suggestion is the subject of a final `{?}`.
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

/// A cause with its subjects.
#[derive(Clone, Copy)]
pub(crate) struct Finding<'a> {
    kind: ErrorKind,
    cause: &'static Cause,
    subjects: [Subject<'a>; MAX_SUBJECTS],
}

impl Display for Finding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.cause.wording;
        for subject in self.subjects {
            let (before, place) = crate::text::cut(rest, b'{');
            f.write_str(before)?;
            let (style, after) = crate::text::cut(place, b'}');
            match (subject, style.is_empty()) {
                _ if place.is_empty() => return Ok(()),
                (Subject::Text(name), false) => Hint((!name.is_empty()).then_some(name)).fmt(f)?,
                _ => subject.fmt(f)?,
            }
            rest = after;
        }
        f.write_str(rest)
    }
}

/// Why something in the engine failed.
#[derive(Clone, Copy)]
pub(crate) enum Fault<'a> {
    /// The engine's own finding.
    Found(Finding<'a>),
    /// Its text came from a module, a source or a platform, or has gained a context. The thread's
    /// `Message` holds it.
    Told(ErrorKind),
}

pub(crate) type Outcome<'a, T = ()> = Result<T, Fault<'a>>;

/// Makes a [`Fault`] from the name of an [`ErrorKind`], a wording and up to three subjects.
macro_rules! fault {
    ($kind:ident, $wording:literal $(, $subject:expr)* $(,)?) => {
        $crate::fault::Fault::new(
            const {
                let subjects = <[&str]>::len(&[$(stringify!($subject)),*]);
                &$crate::fault::Cause::new($crate::error::ErrorKind::$kind, $wording, subjects)
            },
            &[$($crate::fault::Subject::from($subject)),*],
        )
    };
}
pub(crate) use fault;

impl<'a> Fault<'a> {
    #[cold]
    #[inline(never)]
    pub(crate) fn new(cause: &'static Cause, given: &[Subject<'a>]) -> Self {
        let subjects =
            core::array::from_fn(|at| given.get(at).copied().unwrap_or(Subject::Number(0)));
        Self::Found(Finding {
            kind: cause.kind,
            cause,
            subjects,
        })
    }

    /// The same finding, as another kind of failure.
    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        if let Self::Found(finding) = &mut self {
            finding.kind = kind;
        }
        self
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Found(finding) => finding.kind,
            Self::Told(kind) => *kind,
        }
    }
}

impl Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(finding) => finding.fmt(f),
            Self::Told(_) => f.write_str("failed"),
        }
    }
}

/// For findings. What was told is worded by its thread.
impl From<Fault<'_>> for Error {
    #[cold]
    #[inline(never)]
    fn from(fault: Fault<'_>) -> Self {
        Self::new(fault.kind(), format_args!("{fault}"))
    }
}
