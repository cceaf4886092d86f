//! Keeps `$ORIGIN` working for a sealed copy, whose origin is `/proc`.
//!
//! A tiny library is written that needs what the add-on needs, with the add-on's real folder in its
//! run path. Opening it first makes the dynamic loader find the private libraries by its own rules
//! and know them by name, with or without a `SONAME`, in glibc and musl alike.

use crate::elf::Dynamic;
use crate::seal;
use crate::sys::{self, Fd};
use modreg::text::folder;
use modreg::{Error, error};

type Image = heapless::Vec<u8, 4096, u16>;

const WORD: usize = size_of::<usize>();
const WIDE: bool = WORD == 8;
const HEADER: usize = if WIDE { 64 } else { 52 };
const SEGMENT: usize = if WIDE { 56 } else { 32 };
/// Zeros that serve as an empty symbol table, after a hash table of one empty bucket.
const TABLES: usize = HEADER + 3 * SEGMENT;
const DYNAMIC: usize = (TABLES + 16 + 24).next_multiple_of(8);
const STRINGS: usize = 1024;

/// The stand-in for an add-on at `origin`, if its run path mentions `$ORIGIN`.
pub(crate) fn stand_in(dynamic: &Dynamic<'_>, origin: &str) -> Result<Option<Fd>, Error> {
    let mut buffer = [0; 1024];
    let mentions = |path: &str| path.as_bytes().windows(6).any(|part| part == b"ORIGIN");
    let Some((tag, run_path)) = dynamic
        .run_path(&mut buffer)
        .filter(|(_, path)| mentions(path))
    else {
        return Ok(None);
    };
    let image = lay_out(dynamic, tag, run_path, folder(origin))
        .ok_or_else(|| error!(Invalid, "it needs too many libraries to be sealed"))?;
    seal::create("origin", &mut |fd| sys::write_all(fd, &image)).map(Some)
}

fn put(image: &mut Image, at: usize, fields: &[(usize, usize)]) -> Option<()> {
    let mut at = at;
    for &(width, value) in fields {
        let bytes = (value as u64).to_ne_bytes();
        let bytes = if cfg!(target_endian = "big") {
            &bytes[8 - width..]
        } else {
            &bytes[..width]
        };
        image.get_mut(at..at + width)?.copy_from_slice(bytes);
        at += width;
    }
    Some(())
}

fn lay_out(dynamic: &Dynamic<'_>, path_tag: u8, mut run_path: &str, folder: &str) -> Option<Image> {
    let mut image = Image::new();
    image.resize(STRINGS + 1, 0).ok()?;
    let mut entries = (DYNAMIC..STRINGS - 4 * WORD).step_by(2 * WORD);
    let mut entry = |image: &mut Image, tag: usize, value: usize| {
        put(image, entries.next()?, &[(WORD, tag), (WORD, value)])
    };
    for at in dynamic.needed() {
        let start = image.len() - STRINGS;
        image
            .extend_from_slice(dynamic.elf.string(at, &mut [0; 256]).as_bytes())
            .ok()?;
        image.push(0).ok()?;
        entry(&mut image, 1, start)?;
    }
    let start = image.len() - STRINGS;
    while let Some(first) = run_path.chars().next() {
        let expanded = run_path
            .strip_prefix("$ORIGIN")
            .or(run_path.strip_prefix("${ORIGIN}"))
            .map(|rest| (folder, rest));
        let (piece, rest) = expanded.unwrap_or(run_path.split_at(first.len_utf8()));
        image.extend_from_slice(piece.as_bytes()).ok()?;
        run_path = rest;
    }
    image.push(0).ok()?;
    let size = image.len();
    for (tag, value) in [
        (path_tag.into(), start),
        (4, TABLES),
        (5, STRINGS),
        (6, TABLES + 16),
        (10, size - STRINGS),
        (11, 8 + 2 * WORD),
    ] {
        entry(&mut image, tag, value)?;
    }
    let machine = dynamic.elf.machine;
    image[..7].copy_from_slice(&[
        0x7f,
        b'E',
        b'L',
        b'F',
        1 + u8::from(WIDE),
        1 + u8::from(machine.big_endian),
        1,
    ]);
    let (id, flags) = (machine.id.into(), machine.flags as usize);
    put(
        &mut image,
        16,
        &[
            (2, 3),
            (2, id),
            (4, 1),
            (WORD, 0),
            (WORD, HEADER),
            (WORD, 0),
            (4, flags),
            (2, HEADER),
            (2, SEGMENT),
            (2, 3),
        ],
    )?;
    // Loadable, dynamic, and the header that keeps the stack from becoming executable.
    let segments = [
        (1, 0, size, 1 << 16),
        (2, DYNAMIC, STRINGS - DYNAMIC, WORD),
        (0x6474_e551, 0, 0, 16),
    ];
    for (index, (kind, start, size, align)) in segments.into_iter().enumerate() {
        let (early, late) = if WIDE { (4, 0) } else { (0, 4) };
        let fields = [
            (4, kind),
            (early, 6),
            (WORD, start),
            (WORD, start),
            (WORD, start),
            (WORD, size),
            (WORD, size),
            (late, 6),
            (WORD, align),
        ];
        put(&mut image, HEADER + index * SEGMENT, &fields)?;
    }
    put(&mut image, TABLES, &[(4, 1), (4, 1)])?;
    Some(image)
}
