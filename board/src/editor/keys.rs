//! The keys that a terminal's bytes stand for.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Key {
    /// A byte of a character.
    Text(u8),
    Enter,
    Complete,
    Left,
    Right,
    WordLeft,
    WordRight,
    Home,
    End,
    Earlier,
    Later,
    EraseLeft,
    EraseRight,
    /// On an empty line, this ends the input.
    EraseRightOrEnd,
    EraseWord,
    EraseToHome,
    EraseToEnd,
    ClearScreen,
}

/// How far an escape sequence has come.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Decoder {
    Idle,
    Escape,
    /// After `ESC [` or `ESC O`, with the first parameter so far.
    Number(u8),
    /// A second parameter has begun. It names a modifier, such as Ctrl.
    Modified(u8),
    /// After `ESC [ [`, with which the Linux console starts its function keys.
    FunctionKey,
}

const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;

fn plain(byte: u8) -> Option<Key> {
    Some(match byte {
        b'\n' | b'\r' => Key::Enter,
        b'\t' => Key::Complete,
        DELETE => Key::EraseLeft,
        b' '.. => Key::Text(byte),
        // Ctrl and a letter.
        _ => match byte + b'@' {
            b'A' => Key::Home,
            b'B' => Key::Left,
            b'D' => Key::EraseRightOrEnd,
            b'E' => Key::End,
            b'F' => Key::Right,
            b'H' => Key::EraseLeft,
            b'K' => Key::EraseToEnd,
            b'L' => Key::ClearScreen,
            b'N' => Key::Later,
            b'P' => Key::Earlier,
            b'U' => Key::EraseToHome,
            b'W' => Key::EraseWord,
            _ => return None,
        },
    })
}

fn sequence(last: u8, number: u8, is_modified: bool) -> Option<Key> {
    Some(match (last, number, is_modified) {
        (b'A', ..) => Key::Earlier,
        (b'B', ..) => Key::Later,
        (b'C', _, false) => Key::Right,
        (b'D', _, false) => Key::Left,
        (b'C', _, true) => Key::WordRight,
        (b'D', _, true) => Key::WordLeft,
        (b'H', ..) | (b'~', 1 | 7, _) => Key::Home,
        (b'F', ..) | (b'~', 4 | 8, _) => Key::End,
        (b'~', 3, _) => Key::EraseRight,
        _ => return None,
    })
}

impl Decoder {
    /// The key that this byte completes, if it is one that the editor knows.
    pub(super) fn feed(&mut self, byte: u8) -> Option<Key> {
        *self = match (core::mem::replace(self, Self::Idle), byte) {
            (_, ESCAPE) => Self::Escape,
            (Self::Escape, b'[' | b'O') => Self::Number(0),
            (Self::Escape, b'b') => return Some(Key::WordLeft),
            (Self::Escape, b'f') => return Some(Key::WordRight),
            (Self::Escape, DELETE) => return Some(Key::EraseWord),
            (Self::Number(number), b'0'..=b'9') => {
                Self::Number(number.saturating_mul(10).saturating_add(byte - b'0'))
            }
            (Self::Number(number) | Self::Modified(number), b' '..=b'?') => Self::Modified(number),
            (Self::Number(_) | Self::Modified(_), b'[') => Self::FunctionKey,
            (Self::FunctionKey, b' '..=b'~') => Self::Idle,
            (Self::Number(number), b'@'..=b'~') => return sequence(byte, number, false),
            (Self::Modified(number), b'@'..=b'~') => return sequence(byte, number, true),
            _ => return plain(byte),
        };
        None
    }
}
