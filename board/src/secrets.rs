//! Keeping the values of settings out of the process list, which every user can read.
//!
//! Which settings are secret is known only once their modules have loaded. So all are masked, at once.

use modreg_linux::once;

/// More than all the values that the board accepts on one command line.
const ROOM: usize = 320 << 10;

/// Takes the arguments one by one.
pub(crate) struct Masker {
    room: &'static mut [u8],
    /// How many arguments have followed the first `set`, `save` or `new`.
    after_verb: Option<usize>,
}

impl Masker {
    pub(crate) fn take() -> Option<Self> {
        Some(Self {
            room: once!([u8; ROOM] = [0; _])?,
            after_verb: None,
        })
    }

    /// Where a value starts in the next argument, if it has one.
    fn value_at(&mut self, arg: &[u8]) -> Option<usize> {
        let after_key = |ends: &[u8]| Some(arg.iter().position(|byte| ends.contains(byte))? + 1);
        self.after_verb = match self.after_verb {
            None => matches!(arg, b"set" | b"save" | b"new").then_some(0),
            Some(count) => Some(count + 1),
        };
        match self.after_verb {
            // A setting's key has a dot, as in `-d vault.key=sesame`.
            None => after_key(b"=").filter(|&at| arg[..at].contains(&b'.')),
            Some(0 | 1) => after_key(b"= \t"),
            Some(_) => Some(0),
        }
    }

    /// Overwrites the value in `arg` with asterisks, if it has one. Gives a C string with what `arg` was.
    pub(crate) fn mask(&mut self, arg: &mut [u8]) -> Option<&'static mut [u8]> {
        let at = self.value_at(arg).filter(|_| arg.len() < self.room.len())?;
        let (copy, rest) = core::mem::take(&mut self.room).split_at_mut(arg.len() + 1);
        self.room = rest;
        copy[..arg.len()].copy_from_slice(arg);
        arg[at..].fill(b'*');
        Some(copy)
    }
}
