//! Entries: the checking of foreign tables, and the link section of built-ins.
//!
//! Unsafe: reads tables that C code or the linker laid out.
#![allow(unsafe_code)]

use crate::abi::{
    self, ExtEntry, FunctionEntry, Handler, RawContext, RawEntry, RawResult, RawValue,
};
use crate::engine::{Image, call::called};
use crate::note::unsupported_abi;
use crate::text::{Num, Str};
use crate::value::slice;
use crate::{Error, Note, error};
use core::ffi::CStr;
use core::marker::PhantomData;

/// A module that is part of the program, ready for [`Registry::add`](crate::Registry::add).
///
/// [`entry!`](crate::entry!) makes one from a Rust declaration.
#[derive(Clone, Copy)]
pub struct Entry<'a>(Form<'a>, PhantomData<&'a RawEntry>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Code(*const RawEntry),
    Unrun(&'a [u8]),
}

impl<'a> Entry<'a> {
    /// Adopts a table from C. The registry checks its fields.
    ///
    /// # Safety
    /// `raw` is null, or points to as many bytes as its `size` says. Its pointers are null or valid
    /// for `'a`, and its callbacks keep the contracts of `modreg.h`.
    pub const unsafe fn from_raw(raw: *const RawEntry) -> Self {
        Self(Form::Code(raw), PhantomData)
    }

    /// A module that has a note and no code, to judge an image offline.
    pub const fn unrun(note: &'a [u8]) -> Self {
        Self(Form::Unrun(note), PhantomData)
    }

    /// The image borrows for `'a`, which the registry that takes it does not outlive.
    pub(crate) fn image(self) -> Result<Image, Error> {
        // SAFETY: `from_raw`'s promise; and the bytes of an unrun note are borrowed for `'a`.
        let (bytes, callbacks) = unsafe {
            match self.0 {
                Form::Code(raw) => read(raw)?,
                Form::Unrun(note) => (core::slice::from_raw_parts(note.as_ptr(), note.len()), None),
            }
        };
        let note = Note::parse(bytes)?;
        let callbacks = callbacks.map_or(Ok(Callbacks::UNRUN), |callbacks| {
            Callbacks::check(callbacks, note)
        })?;
        Ok(Image {
            note,
            callbacks,
            ..Image::EMPTY
        })
    }
}

type Table = &'static [Option<Handler>];

/// The note and callbacks of an entry.
///
/// # Safety
/// As for [`Entry::from_raw`], for as long as the result is used.
pub(crate) unsafe fn read(raw: *const RawEntry) -> Result<(&'static [u8], Option<Table>), Error> {
    let bad = |what| Err(error!(Invalid, "its entry has {}", Str(what)));
    if raw.is_null() || !raw.is_aligned() {
        return bad("a null or unaligned address");
    }
    // SAFETY: every entry starts with these three words.
    let [magic, size, version] = unsafe { raw.cast::<[u32; 3]>().read() };
    if magic != abi::MAGIC {
        return bad("a wrong magic number");
    } else if version != abi::VERSION {
        return Err(unsupported_abi(version));
    } else if (size as usize) < size_of::<RawEntry>() {
        return bad("too small a size");
    }
    // SAFETY: its size covers the whole table.
    let entry = unsafe { raw.read() };
    if entry.note.is_null() || entry.note_size as usize > crate::MAX_NOTE {
        return bad("a null or oversized note");
    } else if entry.callback_count > 0
        && (entry.callbacks.is_null() || !entry.callbacks.is_aligned())
    {
        return bad("null callbacks");
    } else if entry.callback_count > entry.note_size {
        return bad("more callbacks than its note");
    }
    // SAFETY: neither is null, and the caller vouches for the counts.
    Ok(unsafe {
        (
            slice(entry.note, entry.note_size),
            Some(slice(entry.callbacks, entry.callback_count)),
        )
    })
}

/// A checked array with one callback for each record that has one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Callbacks(*const u8);

impl Callbacks {
    pub(crate) const NONE: Self = Self(core::ptr::null());
    pub(crate) const UNRUN: Self = Self(core::ptr::without_provenance(1));

    pub(crate) fn check(table: Table, note: Note<'_>) -> Result<Self, Error> {
        let (name, declared) = (Str(note.name()), note.callback_count() as usize);
        if table.len() != declared {
            let (has, declared) = (Num(table.len()), Num(declared));
            return Err(error!(
                Invalid,
                "{name}: its entry has {has} callbacks, but its note declares {declared}"
            ));
        } else if table.iter().any(Option::is_none) {
            return Err(error!(Invalid, "{name}: its entry has a null callback"));
        }
        Ok(Self(table.as_ptr().cast()))
    }
}

/// A checked table of an `ext_entry` add-on.
#[derive(Clone, Copy)]
pub(crate) struct Legacy(&'static CStr, &'static [FunctionEntry]);

impl Legacy {
    /// # Safety
    /// `raw` is null, or it and its non-null pointers are valid for as long as the result is used.
    pub(crate) unsafe fn read(raw: *const ExtEntry) -> Result<Self, Error> {
        let bad = |what| Err(error!(Invalid, "its ext_entry {}", Str(what)));
        // SAFETY: the caller's promise.
        let Some(entry) = (unsafe { raw.as_ref() }) else {
            return bad("is null");
        };
        if entry.name.is_null() {
            return bad("has a null name");
        } else if !(0..0x4000).contains(&entry.func_nums)
            || entry.func_nums > 0 && entry.functions.is_null()
        {
            return bad("has a bad func_nums or null functions");
        }
        // SAFETY: neither is null, and the caller vouches for the rest.
        let found = unsafe {
            Self(
                CStr::from_ptr(entry.name),
                slice(entry.functions, entry.func_nums as u32),
            )
        };
        if found
            .1
            .iter()
            .any(|function| function.fname.is_null() || function.handler.is_none())
        {
            return bad("has a function with a null name or handler");
        }
        Ok(found)
    }

    pub(crate) fn name(self) -> &'static [u8] {
        self.0.to_bytes()
    }

    pub(crate) fn functions(self) -> impl Iterator<Item = &'static [u8]> {
        // SAFETY: `read` refused a null name.
        self.1
            .iter()
            .map(|function| unsafe { CStr::from_ptr(function.fname) }.to_bytes())
    }

    pub(crate) fn callbacks(self) -> Callbacks {
        Callbacks(self.1.as_ptr().cast())
    }
}

impl Image {
    /// The handler for a callback index from this image's own note.
    #[inline(never)]
    pub(crate) fn handler(&self, index: u16) -> Handler {
        match self.callbacks {
            Callbacks::NONE | Callbacks::UNRUN => unrun,
            _ if self.file().legacy => legacy,
            // SAFETY: `Callbacks::check` found one non-null handler for each index in the note.
            Callbacks(table) => unsafe { table.cast::<Handler>().add(index.into()).read() },
        }
    }
}

pub(crate) unsafe extern "C" fn unrun(
    _: *const RawContext,
    _: *const RawValue,
    _: u32,
    out: *mut RawResult,
) -> i32 {
    if !out.is_null() {
        // SAFETY: a result that is not null has room for a value.
        unsafe { (&raw mut (*out).value).write(RawValue::NULL) };
    }
    0
}

unsafe extern "C" fn legacy(
    context: *const RawContext,
    _: *const RawValue,
    _: u32,
    _: *mut RawResult,
) -> i32 {
    // SAFETY: an `ext_entry` add-on has only functions, so this came from the function table. Its
    // note lists them in the order of its table, whose handlers `Legacy::read` checked.
    unsafe {
        let (frame, function) = called(context);
        let table = frame
            .owner()
            .image
            .get()
            .callbacks
            .0
            .cast::<FunctionEntry>();
        if let Some(handler) = (*table.add(function.callback.get().into())).handler {
            handler();
        }
    }
    0
}

/// One slot of the link section.
#[doc(hidden)]
#[repr(transparent)]
pub struct Slot(pub(crate) *const RawEntry);

// SAFETY: an entry is constant.
unsafe impl Sync for Slot {}

/// The modules in the link section `modreg_modules`.
pub(crate) fn builtins() -> impl Iterator<Item = Entry<'static>> {
    // Without any member, the linker would not define the section's bounds.
    #[unsafe(link_section = "modreg_modules")]
    static SENTINEL: Slot = Slot(&SENTINEL as *const Slot as *const RawEntry);

    unsafe extern "C" {
        static __start_modreg_modules: [*const RawEntry; 0];
        static __stop_modreg_modules: [*const RawEntry; 0];
    }
    let (start, stop) = (
        (&raw const __start_modreg_modules).addr(),
        (&raw const __stop_modreg_modules).addr(),
    );
    (start..stop)
        .step_by(size_of::<Slot>())
        .filter_map(|address| {
            // SAFETY: the linker put only entry pointers between the two bounds, from `builtin!` and
            // from the header's macro, which both point to constant tables.
            unsafe {
                let raw =
                    core::ptr::with_exposed_provenance::<*const RawEntry>(address).read_volatile();
                (!raw.is_null() && raw != SENTINEL.0).then(|| Entry::from_raw(raw))
            }
        })
}
