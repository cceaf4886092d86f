//! Add-ons in memory, `m0` to `m4` in two versions each, whose hooks fail on demand.
//!
//! Unsafe: they are written against the bare ABI, so that their dependencies can be random.
#![allow(unsafe_code)]

use super::Random;
use crate::abi::{self, Handler, RawContext, RawEntry, RawEvent, RawResult, RawValue};
use crate::code::image::Image;
use crate::code::reaction::{Callback, Reaction};
use crate::{Candidate, Code, Entry, Error, Opening, Query, Source, error};
use core::cell::Cell;
use std::{format, string::String, vec::Vec};

pub(super) const MODULES: usize = 5;
pub(super) const VERSIONS: usize = 2;

std::thread_local! {
    /// How many of the hooks that can fail are still to succeed before one fails.
    pub(super) static HOOKS_BEFORE_FAILURE: Cell<Option<usize>> = const { Cell::new(None) };
    /// Shared states, local states and objects that are built and not yet destroyed.
    pub(super) static ALIVE: Cell<usize> = const { Cell::new(0) };
}

/// Counts one hook that can fail.
pub(super) fn is_next_hook_to_fail() -> bool {
    let left = HOOKS_BEFORE_FAILURE.get();
    HOOKS_BEFORE_FAILURE.set(left.and_then(|left| left.checked_sub(1)));
    left == Some(0)
}

extern "C" fn may_fail(_: *const RawContext, _: *const RawValue, _: u32, _: *mut RawResult) -> i32 {
    is_next_hook_to_fail().into()
}

extern "C" fn build(
    cx: *const RawContext,
    args: *const RawValue,
    count: u32,
    out: *mut RawResult,
) -> i32 {
    let status = may_fail(cx, args, count, out);
    ALIVE.set(ALIVE.get() + usize::from(status == 0));
    status
}

extern "C" fn destroy(_: *const RawContext, _: *const RawValue, _: u32, _: *mut RawResult) -> i32 {
    ALIVE.set(ALIVE.get() - 1);
    0
}

/// Gives the first setting of its object, or else of its module, as the callback sees it.
unsafe extern "C" fn setting(
    cx: *const RawContext,
    _: *const RawValue,
    _: u32,
    out: *mut RawResult,
) -> i32 {
    // SAFETY: the gate passes a context and a result, and both scopes declare a setting.
    unsafe {
        let settings = (*cx)
            .object
            .as_ref()
            .map_or((*cx).settings.get(), |object| object.settings);
        (*out).value = *settings;
    }
    0
}

/// Leaves some bytes, which the host must find room for while it halts the module.
unsafe extern "C" fn hand_over(
    _: *const RawContext,
    _: *const RawValue,
    _: u32,
    out: *mut RawResult,
) -> i32 {
    // SAFETY: the gate passes a result, and the text is never freed.
    unsafe { (*out).value = crate::Value::from("state").raw() };
    0
}

/// Each record that every add-on has, with its callback.
const RECORDS: [(&str, Option<Handler>); 13] = [
    ("Hstartup", Some(build)),
    ("Hshutdown", Some(destroy)),
    ("Hlocal_startup", Some(build)),
    ("Hlocal_shutdown", Some(destroy)),
    ("Hhandover 1", Some(hand_over)),
    ("Sx\tint\truntime\t0", None),
    ("Hchange", Some(may_fail)),
    ("Fx() -> l", Some(setting)),
    ("Cc", None),
    ("Hconstructor", Some(build)),
    ("Hdestructor", Some(destroy)),
    ("Px\tint\t\t0", None),
    ("Mx() -> l", Some(setting)),
];

/// An entry that is never freed, with states of the given sizes.
pub(super) fn entry(
    sizes: &[u32],
    records: &str,
    callbacks: Vec<Option<Handler>>,
) -> &'static RawEntry {
    const FIXED_SIZE: u32 = 16;
    let fixed = [FIXED_SIZE, abi::VERSION, 0, sizes.len() as u32];
    let words = fixed
        .into_iter()
        .chain(sizes.iter().flat_map(|&size| [size, 8]));
    let note = words
        .flat_map(u32::to_ne_bytes)
        .chain(records.bytes())
        .collect::<Vec<u8>>()
        .leak();
    std::boxed::Box::leak(std::boxed::Box::new(RawEntry {
        magic: abi::MAGIC,
        size: size_of::<RawEntry>() as u32,
        abi: abi::VERSION,
        note_size: note.len() as u32,
        note: note.as_ptr(),
        callback_count: callbacks.len() as u32,
        callbacks: callbacks.leak().as_ptr(),
    }))
}

pub(super) fn note_of(entry: &RawEntry) -> &'static [u8] {
    // SAFETY: `entry` made it from a leaked slice.
    unsafe { core::slice::from_raw_parts(entry.note, entry.note_size as usize) }
}

/// A module that has these records and no code.
pub(crate) fn bare_image(name: &str, records: &str) -> Image {
    let note = note_of(entry(
        &[0, 0],
        &format!("N{name}\0V1\0{records}"),
        Vec::new(),
    ));
    // SAFETY: the note is never freed.
    unsafe {
        Image::built_in(
            Entry::unrun(note),
            crate::memory::arena::for_test(4096).allocator(),
        )
    }
    .map_err(Error::from)
    .unwrap()
}

pub(crate) extern "C" fn idle_handler(
    _: *const RawContext,
    _: *const RawValue,
    _: u32,
    _: *mut RawResult,
) -> i32 {
    0
}

pub(crate) fn idle_reaction() -> Reaction {
    extern "C" fn ignore(_: *const RawContext, _: *const RawEvent) -> i32 {
        0
    }
    // SAFETY: it reads nothing.
    Reaction::Module(unsafe { Callback::new(ignore, core::ptr::null_mut()) })
}

pub(super) struct MemorySource {
    /// By module and version. Each requires only modules of a lower number.
    pub(super) requires: [[Vec<usize>; VERSIONS]; MODULES],
    /// The version that each module's file holds now.
    pub(super) on_disk: [Cell<usize>; MODULES],
    pub(super) tokens_held: Cell<usize>,
    entries: Vec<&'static RawEntry>,
}

impl MemorySource {
    pub(super) fn new(random: &mut Random) -> Self {
        let requires: [[Vec<usize>; VERSIONS]; MODULES] = core::array::from_fn(|module| {
            core::array::from_fn(|_| (0..module).filter(|_| random.below(3) == 0).collect())
        });
        Self::with(random, requires, |_| String::new())
    }

    /// Each module requires the one before it, in just its own version.
    pub(super) fn coupled() -> Self {
        let before = |module: usize| Vec::from_iter(module.checked_sub(1));
        let requires = core::array::from_fn(|module| core::array::from_fn(|_| before(module)));
        Self::with(&mut Random(0), requires, |version| format!(" ={version}"))
    }

    /// `range` gives the range that a version asks of the modules that it requires.
    fn with(
        random: &mut Random,
        requires: [[Vec<usize>; VERSIONS]; MODULES],
        range: fn(usize) -> String,
    ) -> Self {
        let common: String = RECORDS
            .iter()
            .map(|(record, _)| format!("{record}\0"))
            .collect();
        let callbacks = || {
            RECORDS
                .iter()
                .map(|record| record.1)
                .filter(Option::is_some)
                .collect()
        };
        let entries = (0..MODULES * VERSIONS).map(|token| {
            let (module, version) = (token / VERSIONS, token % VERSIONS);
            let needs: String = requires[module][version]
                .iter()
                .map(|other| format!("Rm{other}{}\0", range(version)))
                .collect();
            let sizes = [600, 100, 200].map(|most| random.below(most) as u32);
            entry(
                &sizes,
                &format!("Nm{module}\0V{version}\0{needs}{common}"),
                callbacks(),
            )
        });
        Self {
            entries: entries.collect(),
            requires,
            on_disk: Default::default(),
            tokens_held: Cell::new(0),
        }
    }
}

pub(super) fn candidate<'r>(
    query: Query<'r>,
    token: u16,
    note: &[u8],
) -> Result<Candidate<'r>, Error> {
    let copy = |bytes: &[u8]| {
        let mut buffer = query.config.buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok::<_, Error>(buffer)
    };
    Ok(Candidate {
        token,
        origin: copy(query.request.as_bytes())?,
        note: copy(note)?,
        alias: None,
        requires: copy(b"")?,
    })
}

// SAFETY: the entries are never freed, and their callbacks keep the contracts.
unsafe impl Source for MemorySource {
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error> {
        let module: usize = query.request[1..]
            .parse()
            .map_err(|_| error!(NotFound, "no such file"))?;
        if query.attempt > 0 {
            return Ok(None);
        }
        let token = module * VERSIONS + self.on_disk[module].get();
        let candidate = candidate(query, token as u16, note_of(self.entries[token]))?;
        self.tokens_held.set(self.tokens_held.get() + 1);
        Ok(Some(candidate))
    }

    fn open(&self, opening: Opening<'_>) -> Result<Code, Error> {
        Ok(Code::Entry(self.entries[usize::from(opening.token)]))
    }

    unsafe fn release(&self, _: u16, _: bool) {
        self.tokens_held.set(self.tokens_held.get() - 1);
    }
}
