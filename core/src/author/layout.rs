//! Lays out a note and its callbacks at compile time.

use super::scope::{FunctionType, Module, TypeLetter};
use crate::code::entry::Builtin;
use crate::declare::abi::{self, Handler, RawEntry};
use crate::declare::index::{Flaw, Writer};
use crate::declare::outline::{FIXED_SIZE, MAX_ALIGN, MAX_NOTE};
use crate::declare::record::{DEFERRED_FUNCTION, DEFERRED_METHOD, Detail, Index, Row};
use crate::declare::signature::MAX_PARAMS;
use crate::memory::arena::MAX_ARENA;
use crate::text::{equal, is_name};

/// A piece of a declaration.
#[derive(Clone, Copy)]
pub enum Piece {
    /// A record of the tag and the joined texts.
    Record(u8, &'static [&'static str]),
    /// A record whose first text must be a name.
    Named(u8, &'static [&'static str]),
    /// Doc comment lines, as a description.
    Doc(&'static [&'static str]),
    /// A hook's text, and its handler.
    Hook(&'static [&'static str], Handler),
    /// A tag, a name, the parameters' names, the letters, and the handler.
    Function(
        u8,
        &'static str,
        &'static [&'static str],
        FunctionType,
        Handler,
    ),
    /// A drain hook.
    Drain(Handler),
    /// Size and alignment of a block of state.
    State(usize, usize),
    /// Flags of the module.
    Flags(u32),
    /// Further pieces.
    Group(&'static [Piece]),
}

/// A module's pieces, with every callback under the panic guard `G`.
///
/// # Safety
/// Only [`module!`](crate::module!) implements this.
pub unsafe trait Declared<G>: Module {
    /// The declaration.
    const PIECES: Piece;
}

/// A note and its callbacks. What does not fit is only counted, so a `Layout<0, 0>` measures them.
pub struct Layout<const BYTES: usize, const CALLBACKS: usize> {
    /// The descriptor.
    pub note: [u8; BYTES],
    /// The callbacks, in record order.
    pub callbacks: [Option<Handler>; CALLBACKS],
    /// The descriptor's length.
    pub bytes: usize,
    /// How many callbacks there are.
    pub count: usize,
    states: u32,
    flags: u32,
}

/// Fails the build unless a hook's function takes nothing from the caller, and returns `wanted`.
pub const fn check_hook(letters: FunctionType, wanted: &str, may_defer: bool) {
    let FunctionType {
        mut params,
        result: (result, _),
        is_deferred,
    } = letters;
    assert!(
        may_defer || !is_deferred,
        "of the hooks only health and drain may be async: let another start a task with `cx.spawn`"
    );
    while let [((letter, _), _), rest @ ..] = params {
        assert!(letter.is_empty(), "a hook takes only its context");
        params = rest;
    }
    assert!(
        equal(result, wanted),
        "info returns an array, handover returns bytes, and other hooks return nothing"
    );
}

/// Fails the build with the joined `parts`. A constant cannot format more than one text.
const fn refuse(mut parts: &[&str]) -> ! {
    let mut message = Layout::<512, 0>::EMPTY;
    while let [part, rest @ ..] = parts {
        message.text(part);
        parts = rest;
    }
    if let Some((bytes, _)) = message.note.split_at_checked(message.bytes)
        && let Ok(text) = core::str::from_utf8(bytes)
    {
        panic!("{}", text);
    }
    panic!("a name, version or range in this declaration is far too long")
}

/// Indexes a note, or fails the build with the words in which a registry would refuse it.
const fn index<'a>(note: &'a [u8], rows: &'a mut [Row]) -> Index<'a> {
    match Index::new(note, rows, Writer::Module) {
        Ok(index) => index,
        Err(Flaw::Record {
            module,
            cause,
            subject,
        }) => refuse(&[module, ": ", cause, ": \"", subject, "\""]),
        Err(Flaw::Abi(_) | Flaw::Damaged) => unreachable!(),
    }
}

/// Checks a note, and returns the rows of its index. `N` is its `row_count`.
pub const fn rows<const N: usize>(note: &[u8]) -> [Row; N] {
    let mut rows = [Row::UNUSED; N];
    index(note, &mut rows);
    let mut at = 0;
    while at < N {
        assert!(
            !matches!(rows[at].detail(), Detail::Setting(Err(_))),
            "a setting with limits is written `int(MIN, MAX)`, with two whole numbers"
        );
        at += 1;
    }
    rows
}

/// The table of a built-in.
///
/// # Safety
/// The note and the callbacks come from one [`Layout`] of a [`Declared`] module, and `rows` from that note.
pub const unsafe fn builtin(
    note: &'static [u8],
    rows: &'static [Row],
    callbacks: &'static [Option<Handler>],
) -> Builtin {
    // SAFETY: a layout makes each record together with its callback.
    unsafe { Builtin::new(index(note, &mut []).with_rows(rows), callbacks) }
}

/// An identifier without `r#`.
pub const fn bare(name: &str) -> &str {
    if let [b'r', b'#', ..] = name.as_bytes() {
        name.split_at(2).1
    } else {
        name
    }
}

impl<const BYTES: usize, const CALLBACKS: usize> Layout<BYTES, CALLBACKS> {
    const EMPTY: Self = Self {
        note: [0; BYTES],
        callbacks: [None; CALLBACKS],
        bytes: 0,
        count: 0,
        states: 0,
        flags: 0,
    };

    /// Lays out `pieces`.
    pub const fn of(pieces: Piece) -> Self {
        let mut this = Self::EMPTY;
        this.bytes = FIXED_SIZE;
        this.header(pieces);
        this.records(pieces);
        let end = this.bytes.next_multiple_of(4);
        assert!(end <= MAX_NOTE, "a module's note holds at most 64 KiB");
        this.bytes = 0;
        this.word(FIXED_SIZE as u32);
        this.word(abi::VERSION);
        this.word(this.flags);
        this.word(this.states);
        this.bytes = end;
        this
    }

    const fn byte(&mut self, byte: u8) {
        if self.bytes < BYTES {
            self.note[self.bytes] = byte;
        }
        self.bytes += 1;
    }

    const fn word(&mut self, word: u32) {
        let [a, b, c, d] = word.to_ne_bytes();
        self.byte(a);
        self.byte(b);
        self.byte(c);
        self.byte(d);
    }

    const fn text(&mut self, text: &str) {
        let mut bytes = text.as_bytes();
        while let [byte, rest @ ..] = bytes {
            assert!(*byte != 0, "a declaration cannot hold a NUL");
            self.byte(*byte);
            bytes = rest;
        }
    }

    const fn record(&mut self, tag: u8, mut texts: &[&str]) {
        self.byte(tag);
        while let [text, rest @ ..] = texts {
            self.text(text);
            texts = rest;
        }
        self.byte(0);
    }

    const fn callback(&mut self, handler: Handler) {
        if self.count < CALLBACKS {
            self.callbacks[self.count] = Some(handler);
        }
        self.count += 1;
    }

    const fn letter(&mut self, (letter, name): TypeLetter) {
        self.text(letter);
        if !name.is_empty() {
            self.text("<");
            self.text(name);
            self.text(">");
        }
    }

    const fn header(&mut self, piece: Piece) {
        match piece {
            Piece::State(size, align) => {
                assert!(
                    size <= MAX_ARENA && align <= MAX_ALIGN as usize,
                    "state takes at most 1 GiB, aligned to at most 4096"
                );
                self.word(size as u32);
                self.word(align as u32);
                self.states += 1;
            }
            Piece::Flags(flags) => self.flags |= flags,
            Piece::Group(mut pieces) => {
                while let [first, rest @ ..] = pieces {
                    self.header(*first);
                    pieces = rest;
                }
            }
            _ => {}
        }
    }

    const fn records(&mut self, piece: Piece) {
        match piece {
            Piece::Record(tag, texts) => self.record(tag, texts),
            Piece::Named(tag, texts) => {
                assert!(
                    is_name(texts[0]),
                    "a name is 1 to 31 of a-z, 0-9 and _, and starts with a letter"
                );
                self.record(tag, texts);
            }
            Piece::Doc(mut lines @ [_, ..]) => {
                self.byte(b'd');
                while let [line, rest @ ..] = lines {
                    self.text(line.trim_ascii());
                    self.byte(if rest.is_empty() { 0 } else { b' ' });
                    lines = rest;
                }
            }
            Piece::Hook(texts, handler) => {
                self.record(b'H', texts);
                self.callback(handler);
            }
            Piece::Drain(handler) => {
                self.record(b'G', &["drain"]);
                self.callback(handler);
            }
            Piece::Function(
                tag,
                name,
                names,
                FunctionType {
                    params,
                    result,
                    is_deferred,
                },
                handler,
            ) => {
                if names.len() != params.len() {
                    refuse(&[
                        name,
                        ": list a name for every parameter of the function, its context too",
                    ]);
                }
                self.byte(match (tag, is_deferred) {
                    (b'F', true) => DEFERRED_FUNCTION,
                    (b'M', true) => DEFERRED_METHOD,
                    (_, true) => refuse(&[name, ": an override cannot be async"]),
                    _ => tag,
                });
                self.text(bare(name));
                self.params(names, params);
                if !result.0.is_empty() {
                    self.text(" -> ");
                    self.letter(result);
                }
                self.byte(0);
                self.callback(handler);
            }
            Piece::Group(mut pieces) => {
                while let [first, rest @ ..] = pieces {
                    self.records(*first);
                    pieces = rest;
                }
            }
            _ => {}
        }
    }

    const fn params(&mut self, names: &[&str], params: &[(TypeLetter, bool)]) {
        let mut at = 0;
        let mut count = 0;
        let mut optional = false;
        self.text("(");
        while at < params.len() {
            let (letter, is_optional) = params[at];
            let name = names[at];
            at += 1;
            if letter.0.is_empty() {
                continue;
            }
            assert!(is_optional || !optional, "optional parameters come last");
            self.text(match (is_optional && !optional, count) {
                (true, 0) => "| ",
                (true, _) => " | ",
                (false, 0) => "",
                (false, _) => ", ",
            });
            if !equal(letter.0, "*") {
                self.text(bare(name));
                self.text(":");
            }
            self.letter(letter);
            (count, optional) = (count + 1, is_optional);
        }
        assert!(count <= MAX_PARAMS, "a function has at most 12 parameters");
        self.text(")");
    }
}

/// An ELF note of modreg's, around a descriptor whose size is a multiple of four.
#[repr(C, align(4))]
pub struct ElfNote<T>([u32; 3], [u8; 8], T);

impl<T> ElfNote<T> {
    /// A note of the given type.
    pub const fn new(kind: u32, descriptor: T) -> Self {
        Self(
            [abi::NOTE_OWNER.len() as u32, size_of::<T>() as u32, kind],
            *b"modreg\0\0",
            descriptor,
        )
    }
}

/// An add-on's entry, which may stand in a static.
#[repr(transparent)]
pub struct Table(RawEntry);

// SAFETY: the entry and all that it points to are constant.
unsafe impl Sync for Table {}

impl<T> ElfNote<T> {
    /// What follows its header and owner.
    pub const fn descriptor(&self) -> &T {
        &self.2
    }
}

impl Table {
    /// # Safety
    /// The note and the callbacks come from one [`Layout`] of a [`Declared`] module.
    pub const unsafe fn new<const N: usize>(
        note: &'static [u8; N],
        callbacks: &'static [Option<Handler>],
    ) -> Self {
        Self(RawEntry {
            magic: abi::MAGIC,
            size: size_of::<RawEntry>() as u32,
            abi: abi::VERSION,
            note_size: N as u32,
            note: note.as_ptr(),
            callbacks: callbacks.as_ptr(),
            callback_count: callbacks.len() as u32,
        })
    }
}
