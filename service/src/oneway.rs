//! Finding `"oneway": true` in a Varlink message that is too long or too wrong to be parsed.
//!
//! Its sender reads no reply, and would take an error for the answer to its next call.

const MEMBER: &[u8] = b"\"oneway\":true";

/// Takes one message in pieces.
#[derive(Default)]
pub(crate) struct OnewayScan {
    depth: u32,
    is_in_string: bool,
    is_escaped: bool,
    /// The start of the message's current member, without the space between its tokens.
    member: heapless::Vec<u8, { MEMBER.len() }>,
}

impl OnewayScan {
    pub(crate) const fn new() -> Self {
        Self {
            depth: 0,
            is_in_string: false,
            is_escaped: false,
            member: heapless::Vec::new(),
        }
    }

    pub(crate) fn of(message: &[u8]) -> Self {
        let mut scan = Self::new();
        scan.feed(message);
        scan
    }

    /// Whether the member has been seen.
    pub(crate) fn is_oneway(&self) -> bool {
        self.member == MEMBER
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.is_oneway() {
                return;
            }
            if self.is_in_string || !byte.is_ascii_whitespace() {
                let _ = self.member.push(byte);
            }
            match (self.is_in_string, byte) {
                _ if core::mem::take(&mut self.is_escaped) => {}
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.is_in_string = !self.is_in_string,
                (false, b'{' | b'[') => {
                    if self.depth == 0 {
                        self.member.clear();
                    }
                    self.depth = self.depth.saturating_add(1);
                }
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                (false, b',') if self.depth == 1 => self.member.clear(),
                _ => {}
            }
        }
    }
}
