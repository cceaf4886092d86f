//! One reply, written as a line of JSON or as indented text by the same calls. Not part of the interface.
#![allow(missing_docs)]

use core::fmt::{self, Display, Write};
use modreg::text::{Lossy, OneLine};
use modreg::{Descriptor, Error, Handle, Item, MAX_DESCRIPTORS, MAX_VALUE_BYTES, Value, View};
use modreg_linux::sys::{Fd, PageVec};

/// The longest reply or command, in bytes. Control characters take six times their size in JSON.
pub const MAX_TEXT: usize = 6 * MAX_VALUE_BYTES + (4 << 20);

/// Room for a reply.
pub type Buffer<const N: usize> = heapless::Vec<u8, N>;

/// Where a [`Doc`] writes.
pub trait Sink {
    fn written(&mut self) -> &mut [u8];
    /// Returns false, and adds nothing, if the bytes do not fit.
    fn append(&mut self, bytes: &[u8]) -> bool;
    fn cut(&mut self, length: usize);
}

impl<const N: usize> Sink for Buffer<N> {
    fn written(&mut self) -> &mut [u8] {
        self
    }

    fn append(&mut self, bytes: &[u8]) -> bool {
        self.extend_from_slice(bytes).is_ok()
    }

    fn cut(&mut self, length: usize) {
        self.truncate(length);
    }
}

impl Sink for PageVec {
    fn written(&mut self) -> &mut [u8] {
        self
    }

    fn append(&mut self, bytes: &[u8]) -> bool {
        self.len() + bytes.len() <= MAX_TEXT && self.extend(bytes).is_ok()
    }

    fn cut(&mut self, length: usize) {
        self.truncate(length);
    }
}

/// Gives the number by which a session knows a handle.
pub type Numbering<'n> = &'n mut dyn FnMut(Handle) -> u64;

/// How a client is spoken to.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(u8)]
pub(crate) enum Form {
    #[default]
    Json,
    Text,
    /// Text for `board --socket`, which asks for it with the line [`FRAMED`]. A reply starts with a
    /// control character, as no line of an event does, and then has the length of its text.
    Framed,
    Varlink,
}

pub(crate) const FRAMED: &[u8] = b"framed\n";
/// How a frame starts: a byte for its outcome, and room for its length.
pub(crate) const FRAME_DONE: &str = "\x06\0\0\0\0";
pub(crate) const FRAME_FAILED: &str = "\x15\0\0\0\0";

pub struct Doc<'b> {
    out: &'b mut dyn Sink,
    pub json: bool,
    form: Form,
    /// Something did not fit.
    pub overflowed: bool,
    /// A duplicate of each descriptor that has been written, to be sent with the text.
    pub(crate) descriptors: heapless::Vec<Fd, MAX_DESCRIPTORS>,
    pub(crate) has_lost_descriptors: bool,
    /// In JSON a descriptor is just its place, as the method's description says.
    pub(crate) has_bare_descriptors: bool,
    depth: usize,
    /// Nothing has been written at this depth yet.
    first: bool,
    /// In text, the next line begins an item of a list.
    bullet: bool,
}

impl Write for Doc<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes(text.as_bytes());
        Ok(())
    }
}

/// In JSON, the one key of an object that stands for bytes, and the start of a key that does.
pub(crate) const HEX: &str = "$hex";
pub(crate) const HEX_KEY: &str = "$hex:";
/// The one key of an object that stands for a descriptor.
pub(crate) const DESCRIPTOR: &str = "$fd";

struct Hex<'b>(&'b [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [[0; 2]; 512];
        self.0.chunks(digits.len()).try_for_each(|bytes| {
            for (pair, &byte) in digits.iter_mut().zip(bytes) {
                *pair = hex_digits(byte);
            }
            f.write_str(core::str::from_utf8(digits[..bytes.len()].as_flattened()).unwrap_or(""))
        })
    }
}

fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)])
}

/// A heapsort. The sort of `core` would be 5 KB of code.
fn sort<T>(items: &mut [T], is_less: &dyn Fn(&T, &T) -> bool) {
    let sink = |heap: &mut [T], mut parent: usize| loop {
        let mut largest = parent;
        for child in 2 * parent + 1..heap.len().min(2 * parent + 3) {
            if is_less(&heap[largest], &heap[child]) {
                largest = child;
            }
        }
        if largest == parent {
            break;
        }
        heap.swap(parent, largest);
        parent = largest;
    };
    (0..items.len() / 2).rev().for_each(|at| sink(items, at));
    for end in (1..items.len()).rev() {
        items.swap(0, end);
        sink(&mut items[..end], 0);
    }
}

struct Escaped<'d, 'b>(&'d mut Doc<'b>);

impl Write for Escaped<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ' | 0x7f);
        let mut rest = text.as_bytes();
        while let Some(at) = rest.iter().position(is_special) {
            self.0.bytes(&rest[..at]);
            match rest[at] {
                byte @ (b'"' | b'\\') => self.0.bytes(&[b'\\', byte]),
                b'\n' => self.0.bytes(b"\\n"),
                // Only in prose, such as an error's message. Values have `$hex`.
                0 if self.0.is_varlink() => self.0.bytes("\u{fffd}".as_bytes()),
                byte => {
                    let [high, low] = hex_digits(byte);
                    self.0.bytes(&[b'\\', b'u', b'0', b'0', high, low]);
                }
            }
            rest = &rest[at + 1..];
        }
        self.0.bytes(rest);
        Ok(())
    }
}

impl<'b> Doc<'b> {
    /// Appends to `out`.
    pub fn new(out: &'b mut dyn Sink, json: bool) -> Self {
        Self::of(out, if json { Form::Json } else { Form::Text })
    }

    pub(crate) fn of(out: &'b mut dyn Sink, form: Form) -> Self {
        Self {
            out,
            json: matches!(form, Form::Json | Form::Varlink),
            form,
            overflowed: false,
            descriptors: heapless::Vec::new(),
            has_lost_descriptors: false,
            has_bare_descriptors: false,
            depth: 0,
            first: true,
            bullet: false,
        }
    }

    fn is_varlink(&self) -> bool {
        self.form == Form::Varlink
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.overflowed |= !bytes.is_empty() && !self.out.append(bytes);
    }

    fn length(&mut self) -> usize {
        self.out.written().len()
    }

    pub fn print(&mut self, text: fmt::Arguments<'_>) {
        let _ = self.write_fmt(text);
    }

    fn quoted(&mut self, text: &dyn Display) {
        self.bytes(b"\"");
        let _ = write!(Escaped(self), "{text}");
        self.bytes(b"\"");
    }

    /// Begins a member, or with an empty key an item of a list.
    fn begin(&mut self, key: &str) {
        if self.json {
            if !core::mem::take(&mut self.first) {
                self.bytes(b",");
            }
            if !key.is_empty() {
                self.bytes(b"\"");
                let _ = Escaped(self).write_str(key);
                self.bytes(b"\":");
            }
            return;
        }
        let bullet = core::mem::take(&mut self.bullet);
        (usize::from(bullet)..self.depth).for_each(|_| self.bytes(b"  "));
        self.bytes(if bullet || key.is_empty() && self.depth > 0 {
            b"- "
        } else {
            b""
        });
        self.print(format_args!(
            "{}{}",
            OneLine(key),
            if key.is_empty() { "" } else { ": " }
        ));
    }

    fn group(&mut self, key: &str, brackets: [u8; 2], fill: &mut dyn FnMut(&mut Self)) {
        let start = self.length();
        let indents = self.json || !key.is_empty() || self.depth > 0;
        if self.json {
            self.begin(key);
            self.bytes(&brackets[..1]);
        } else if !key.is_empty() {
            self.begin(key);
            let space = self.length().saturating_sub(1);
            self.out.cut(space);
            self.bytes(b"\n");
        }
        let body = self.length();
        (self.first, self.bullet) = (true, key.is_empty() && self.depth > 0);
        self.depth += usize::from(indents);
        fill(self);
        self.depth -= usize::from(indents);
        (self.first, self.bullet) = (false, false);
        if self.json {
            self.bytes(&brackets[1..]);
        } else if self.length() == body {
            self.out.cut(start);
        }
    }

    /// Text leaves out a group that stays empty.
    pub fn object(&mut self, key: &str, mut fill: impl FnMut(&mut Self)) {
        self.group(key, *b"{}", &mut fill);
    }

    pub fn list(&mut self, key: &str, mut fill: impl FnMut(&mut Self)) {
        self.group(key, *b"[]", &mut fill);
    }

    /// A string member.
    pub fn show(&mut self, key: &str, text: &dyn Display) {
        self.begin(key);
        if self.json {
            self.quoted(text)
        } else {
            self.print(format_args!("{}\n", OneLine(text)))
        }
    }

    /// What a command's result is called. In text it has no name.
    pub fn result_key(&self) -> &'static str {
        if self.json { "result" } else { "" }
    }

    /// A result that is one string, and keeps its lines in text.
    pub(crate) fn paragraph(&mut self, text: &dyn Display) {
        if self.json {
            self.show(self.result_key(), text)
        } else {
            self.print(format_args!("{text}\n"))
        }
    }

    /// A string member, which text leaves out if it is empty.
    pub fn text(&mut self, key: &str, text: &str) {
        if self.json || !text.is_empty() {
            self.show(key, &text);
        }
    }

    /// A number or boolean member.
    pub fn plain(&mut self, key: &str, value: &dyn Display) {
        self.begin(key);
        self.print(format_args!("{value}"));
        self.bytes(if self.json { b"" } else { b"\n" });
    }

    /// A boolean member, which text leaves out if it is false.
    pub fn flag(&mut self, key: &str, set: bool) {
        if self.json || set {
            self.plain(key, &set);
        }
    }

    /// In text, a string that stands alone is written byte for byte, and null not at all.
    pub fn value(&mut self, key: &str, value: Value<'_>, number: Numbering<'_>) {
        if self.is_varlink() && self.depth == 0 && value == Value::NULL {
            // A method without a result has no such field, and for any other that is null.
            return;
        } else if self.json {
            return self.json_value(key, value, number);
        }
        let alone = key.is_empty() && self.depth == 0;
        self.begin(key);
        match value.view() {
            View::Null if alone => return,
            View::Text(text) if alone => self.bytes(text),
            View::Text(text) => self.print(format_args!("{}", OneLine(Lossy(text)))),
            _ => self.typed(value, number),
        }
        self.bytes(b"\n");
    }

    /// Gives the descriptor's place among those that go with the text.
    fn attach(&mut self, descriptor: Descriptor<'_>) -> usize {
        let place = self.descriptors.len();
        let own = descriptor.number().and_then(|fd| Fd::duplicate(fd).ok());
        self.has_lost_descriptors |= own.is_none_or(|own| self.descriptors.push(own).is_err());
        place
    }

    /// As the shell would read it back.
    pub fn typed(&mut self, value: Value<'_>, number: Numbering<'_>) {
        match value.view() {
            View::Object(handle) | View::Resource(handle) => {
                self.print(format_args!("@{}", number(handle)))
            }
            View::Array(items) => {
                self.bytes(b"[");
                for (at, item) in items.iter().enumerate() {
                    self.bytes(if at > 0 { b", " } else { b"" });
                    match item.key.as_str() {
                        Some(key) if modreg::text::is_name(key) => {
                            self.print(format_args!("{key}: "))
                        }
                        _ if item.key.view() == View::Null => {}
                        _ => self.print(format_args!("{:?}: ", item.key)),
                    }
                    self.typed(item.value, number);
                }
                self.bytes(b"]");
            }
            View::Descriptor(descriptor) => {
                let place = self.attach(descriptor);
                self.print(format_args!("&{place}"))
            }
            _ => self.print(format_args!("{value:?}")),
        }
    }

    /// The text of a value that JSON can hold as a string. systemd's Varlink clients refuse a NUL in one.
    fn json_text<'v>(&self, value: Value<'v>) -> Option<&'v str> {
        value
            .as_str()
            .filter(|text| !(self.is_varlink() && text.contains('\0')))
    }

    fn json_key(&mut self, key: Value<'_>) {
        let is_plain = |text: &str| text != HEX && text != DESCRIPTOR && !text.starts_with(HEX_KEY);
        match key.as_bytes() {
            // Such a key would be lost, or make its object look like bytes or a descriptor.
            Some(bytes) if !self.json_text(key).is_some_and(is_plain) => {
                self.quoted(&format_args!("{HEX_KEY}{}", Hex(bytes)))
            }
            _ => self.quoted(&key),
        }
    }

    /// Whether no two keys are written alike, as `1` and `"1"` are. It tries them out at the end of the reply.
    #[inline(never)]
    fn has_distinct_keys(&mut self, items: &[Item<'_>]) -> bool {
        let start = self.length();
        let had_overflowed = core::mem::take(&mut self.overflowed);
        // Each is where a key starts and ends.
        let mut few = [[0; 8]; 64];
        let mut many = PageVec::new();
        let spans = match few.get_mut(..items.len()) {
            Some(few) => few,
            None => {
                many.spare(8 * items.len())
                    .unwrap_or_default()
                    .as_chunks_mut()
                    .0
            }
        };
        for (span, item) in spans.iter_mut().zip(items) {
            let from = self.length() as u64;
            self.json_key(item.key);
            *span = (from << 32 | self.length() as u64).to_ne_bytes();
        }
        let all = &*self.out.written();
        let written = |span: &[u8; 8]| {
            let span = u64::from_ne_bytes(*span);
            &all[(span >> 32) as usize..span as u32 as usize]
        };
        sort(spans, &|left, right| written(left) < written(right));
        let are_distinct = spans
            .windows(2)
            .all(|pair| written(&pair[0]) != written(&pair[1]));
        let has_failed = self.overflowed || spans.len() < items.len();
        self.out.cut(start);
        self.overflowed = had_overflowed || has_failed;
        are_distinct
    }

    fn json_value(&mut self, key: &str, value: Value<'_>, number: Numbering<'_>) {
        let mut member = |doc: &mut Self, item: &Item<'_>| {
            doc.begin("");
            doc.json_key(item.key);
            doc.bytes(b":");
            doc.first = true;
            doc.json_value("", item.value, number);
        };
        let keyed = |item: &Item<'_>| item.key.view() != View::Null;
        match (value.view(), self.json_text(value)) {
            (_, Some(text)) => self.show(key, &text),
            (View::Text(bytes), None) => self.object(key, |doc| doc.show(HEX, &Hex(bytes))),
            (View::Double(double), _) if !double.is_finite() => self.show(key, &value),
            (View::Object(handle) | View::Resource(handle), _) => {
                self.show(key, &format_args!("@{}", number(handle)))
            }
            (View::Descriptor(descriptor), _) => match self.attach(descriptor) {
                place if self.has_bare_descriptors => self.plain(key, &place),
                place => self.object(key, |doc| doc.plain(DESCRIPTOR, &place)),
            },
            (View::Array(items @ [_, ..]), _)
                if items.iter().all(keyed)
                    && (items.len() == 1 || self.has_distinct_keys(items)) =>
            {
                self.object(key, |doc| items.iter().for_each(|item| member(doc, item)));
            }
            (View::Array(items), _) => self.list(key, |doc| {
                for item in items {
                    doc.json_value(
                        "",
                        if keyed(item) {
                            core::slice::from_ref(item).into()
                        } else {
                            item.value
                        },
                        number,
                    );
                }
            }),
            _ => self.plain(key, &value),
        }
    }

    /// Writes what a watch gives: an event, or else the count of those that were dropped.
    pub fn notice(&mut self, event: Result<(&str, Value<'_>), u64>) {
        self.bytes(if self.is_varlink() {
            b"{\"continues\":true,\"parameters\":"
        } else {
            b""
        });
        match event {
            Ok((topic, value)) if !self.json => {
                self.print(format_args!("{topic} "));
                self.typed(value, &mut |_| 0);
            }
            Ok((topic, value)) => self.object("", |doc| {
                doc.text(if doc.is_varlink() { "topic" } else { "event" }, topic);
                doc.value("value", value, &mut |_| 0);
            }),
            Err(count) if !self.json => self.print(format_args!("dropped: {count}")),
            Err(count) => self.object("", |doc| {
                doc.is_varlink().then(|| doc.text("topic", ""));
                doc.plain("dropped", &count);
            }),
        }
        self.bytes(if self.is_varlink() { b"}\0" } else { b"\n" });
    }

    /// Puts one of Varlink's standard errors in the place of all that was written.
    pub(crate) fn refuse(&mut self, error: &str, parameter: Option<(&str, &str)>) {
        self.out.cut(0);
        self.print(format_args!(
            "{{\"error\":\"org.varlink.service.{error}\",\"parameters\":"
        ));
        self.first = true;
        self.object("", |doc| {
            _ = parameter.map(|(name, value)| doc.text(name, value))
        });
        self.bytes(b"}\0");
    }

    /// Writes the reply of a command that could not run.
    pub fn fail(&mut self, error: &Error) -> Result<(), Error> {
        self.reply(&mut |_| Err(error.clone()))
    }

    /// Writes a whole reply, with the result that `fill` writes. If that fails, the error takes
    /// its place, except in plain text.
    pub fn reply(
        &mut self,
        fill: &mut dyn FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let [done, failed, end] = match self.form {
            Form::Text => ["", "", ""],
            Form::Framed => [FRAME_DONE, FRAME_FAILED, ""],
            Form::Json => [r#"{"ok":true"#, r#"{"ok":false,"error":"#, "}\n"],
            Form::Varlink => [
                r#"{"parameters":{"#,
                r#"{"error":"modreg.board.Failed","parameters":"#,
                "}\0",
            ],
        };
        let start = self.length();
        self.bytes(done.as_bytes());
        self.first = self.is_varlink();
        let mut result = fill(self);
        self.bytes(if self.is_varlink() { b"}" } else { b"" });
        self.bytes(end.as_bytes());
        if core::mem::take(&mut self.overflowed) {
            result = result.and(Err(modreg::error!(
                BufferTooSmall,
                "the command ran, but there is no room for its reply after {} bytes",
                self.length() - start
            )));
        }
        if core::mem::take(&mut self.has_lost_descriptors) {
            result = result.and(Err(modreg::error!(
                Full,
                "the command ran, but its result has more than {MAX_DESCRIPTORS} descriptors, or the board has none free"
            )));
        }
        if let Err(error) = &result {
            self.descriptors.clear();
            self.out.cut(start);
            if self.json {
                self.print(format_args!(
                    r#"{failed}{{"kind":"{:?}","code":{},"message":"#,
                    error.kind(),
                    error.code()
                ));
                self.quoted(error);
                self.print(format_args!("}}{end}"));
            } else if self.form == Form::Framed {
                self.print(format_args!("{failed}board: {}\n", OneLine(error)));
            }
        }
        if self.form == Form::Framed
            && let Some(([_, length @ ..], text)) =
                self.out.written()[start..].split_first_chunk_mut::<{ FRAME_DONE.len() }>()
        {
            *length = (text.len() as u32).to_be_bytes();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sort_orders_every_short_list() {
        for length in 0..=6 {
            for seed in 0..1 << (2 * length) {
                let mut list = [0, 2, 4, 6, 8, 10].map(|shift| seed >> shift & 3);
                let mut expected = list;
                expected[..length].sort_unstable();
                super::sort(&mut list[..length], &|left, right| left < right);
                assert_eq!(list, expected);
            }
        }
    }
}
