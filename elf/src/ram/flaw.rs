//! Why a file is refused.

use modreg::__private::Subject;
use modreg::{Error, ErrorKind};

/// One byte, so that each check costs a firmware little flash.
#[derive(Clone, Copy)]
pub(super) enum Flaw {
    Machine,
    NotShared,
    CutShort,
    Damaged,
    Profile,
    Instructions,
    NeedsHardFloat,
    NeedsSoftFloat,
    ThreadLocal,
    Relocation,
    NoEntry,
    SeveralEntries,
    Entry,
    Abi,
    InitFunction,
}

pub(super) type Checked<T = ()> = Result<T, Flaw>;

pub(super) fn need(holds: bool, flaw: Flaw) -> Checked {
    if holds { Ok(()) } else { Err(flaw) }
}

/// An error whose message has a name or number in the middle.
#[cold]
#[inline(never)]
pub(super) fn refusal(kind: ErrorKind, before: &str, subject: Subject<'_>, after: &str) -> Error {
    let before = Subject::Text(before);
    let after = Subject::Text(after);
    Error::new(kind, format_args!("{before}{subject}{after}"))
}

impl From<Flaw> for Error {
    #[inline(never)]
    fn from(flaw: Flaw) -> Self {
        use ErrorKind::{Invalid, NoEntry, Unsupported};
        let (kind, text) = match flaw {
            Flaw::Machine => (Unsupported, "not an ELF file for little-endian ARM"),
            Flaw::NotShared => (Invalid, "not linked with -shared"),
            Flaw::CutShort => (Invalid, "it is cut short"),
            Flaw::Damaged => (Invalid, "its headers are damaged"),
            Flaw::Profile => (Unsupported, "not built for Cortex-M"),
            Flaw::Instructions => (Unsupported, "needs instructions that this core lacks"),
            Flaw::NeedsHardFloat => (Unsupported, "hard-float, but the firmware is not"),
            Flaw::NeedsSoftFloat => (Unsupported, "soft-float, but the firmware is not"),
            Flaw::ThreadLocal => (Unsupported, "has thread-local data"),
            Flaw::Relocation => (Unsupported, "bad relocation: needs -fPIC -Bsymbolic"),
            Flaw::NoEntry => (NoEntry, "has no module, or no DT_HASH"),
            Flaw::SeveralEntries => (Invalid, "holds several modules"),
            Flaw::Abi => (Unsupported, "needs another ABI version"),
            Flaw::InitFunction => (Unsupported, "has _init or _fini: use constructors"),
            Flaw::Entry => (Invalid, "its entry or a constructor is damaged"),
        };
        refusal(kind, "", Subject::Text(text), "")
    }
}
