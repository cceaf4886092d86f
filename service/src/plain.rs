//! Replies in text, for `board --socket`. A client asks for them with its first line.
//!
//! After [`PLAIN`], a reply starts with `+` or `-`, and ends when the board hangs up. After [`FRAMED`]
//! a session goes on, so a reply starts with a control character, which no line of an event does,
//! and then has its length.

pub(crate) const PLAIN: &[u8] = b"plain\n";
pub(crate) const FRAMED: &[u8] = b"framed\n";

pub(crate) const PLAIN_FAILED: u8 = b'-';
const FRAME_DONE: u8 = 0x06;
const FRAME_FAILED: u8 = 0x15;
const FRAME_HEAD: usize = 1 + size_of::<u32>();

/// What a reply starts with, until [`finish`] fills it in.
pub(crate) fn head(is_framed: bool) -> &'static [u8] {
    if is_framed {
        &[FRAME_DONE; FRAME_HEAD]
    } else {
        b"+"
    }
}

/// `reply` is a [`head`] and all that follows it.
pub(crate) fn finish(reply: &mut [u8], is_done: bool) {
    match reply {
        [status @ FRAME_DONE, rest @ ..] => {
            *status = if is_done { FRAME_DONE } else { FRAME_FAILED };
            if let Some((length, text)) = rest.split_first_chunk_mut() {
                *length = (text.len() as u32).to_be_bytes();
            }
        }
        [status, ..] if !is_done => *status = PLAIN_FAILED,
        _ => {}
    }
}

/// The start of what a session has received.
pub(crate) struct Message<'b> {
    /// Whether the command succeeded, or `None` for an event.
    pub(crate) is_done: Option<bool>,
    pub(crate) text: &'b [u8],
    /// How many bytes it has taken.
    pub(crate) length: usize,
}

/// The first frame or line, if all of it is there.
pub(crate) fn first_message(bytes: &[u8]) -> Option<Message<'_>> {
    let (&status, rest) = bytes.split_first()?;
    if status != FRAME_DONE && status != FRAME_FAILED {
        let length = bytes.iter().position(|&byte| byte == b'\n')? + 1;
        return Some(Message {
            is_done: None,
            text: &bytes[..length],
            length,
        });
    }
    let (length, rest) = rest.split_first_chunk()?;
    let text = rest.get(..u32::from_be_bytes(*length) as usize)?;
    Some(Message {
        is_done: Some(status == FRAME_DONE),
        text,
        length: FRAME_HEAD + text.len(),
    })
}
