//! What travels beside a message: descriptors, and the values that are too large for it. Not part of
//! the interface.
//!
//! A message that has any ends with one further byte, which says whether the last descriptor is a
//! sealed file. Without that file, the attached values are the descriptors. With it, they are the values
//! in the file, each descriptor of which is the next that came. In the file, a value is its tag and
//! then its bits, its length and text, or its count and items. It ends with two counts: of its
//! values, and of all their items.
#![allow(missing_docs)]

use core::cell::RefCell;
use modreg::__backend::{Extent, loans};
use modreg::{
    Descriptor, Error, Handle, Item, MAX_DESCRIPTORS, MAX_RESULT, MAX_VALUE_DEPTH, MAX_VALUE_ITEMS,
    Value, View, abi, error,
};
use modreg_linux::Mapping;
use modreg_linux::sys::peer::Received;
use modreg_linux::sys::{Errno, Fd, ItemRoom, Unsealed};
use modreg_wire::{MAX_MESSAGE, Writer};

/// Shorter text stays in its message, and so does every setting.
const LONG_TEXT: usize = 8 << 10;
/// More values than any message attaches: its descriptors, or its arguments.
const MAX_ATTACHED: usize = MAX_DESCRIPTORS + modreg::MAX_PARAMS;

/// Writes one message.
pub type Write<'w> = &'w dyn Fn(&mut Writer<'_>);
/// The descriptors of a message, and its file.
pub type Numbers = heapless::Vec<i32, { MAX_DESCRIPTORS + 1 }>;

/// A message as it is sent. It borrows its descriptors.
pub struct Message<'a> {
    pub bytes: &'a [u8],
    pub descriptors: Numbers,
    pub file_size: usize,
}

impl<'a> Message<'a> {
    /// One without attachments.
    pub fn plain(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            descriptors: Numbers::new(),
            file_size: 0,
        }
    }

    /// What its attachments count against the limits.
    pub fn attached_weight(&self) -> usize {
        loans::weight(self.file_size, self.descriptors.len())
    }
}

fn about_file(errno: Errno) -> Error {
    errno.about("the file in memory for a large value")
}

/// Gathers what a message attaches.
#[derive(Default)]
struct Gathered {
    descriptors: Numbers,
    failure: Option<Error>,
}

impl Gathered {
    fn add(&mut self, descriptor: Descriptor<'_>) {
        match descriptor.number().filter(|&fd| Fd::is_open(fd)) {
            Some(fd) if self.descriptors.len() < MAX_DESCRIPTORS => _ = self.descriptors.push(fd),
            Some(_) => self.fail(error!(
                Full,
                "a call, a result or an event holds at most {MAX_DESCRIPTORS} descriptors"
            )),
            None => self.fail(error!(
                Stale,
                "a descriptor is not open, or could not be held: at most 256 are held for results that are not released"
            )),
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }
}

/// Writes values to a file.
struct FileWriter<'a> {
    /// Made when the first value has passed the limits.
    file: Option<Unsealed>,
    /// Short pieces wait here, so that each takes no system call.
    pending: heapless::Vec<u8, { 8 << 10 }>,
    size: usize,
    count: u32,
    extent: Extent,
    gathered: Gathered,
    on_handle: &'a dyn Fn(u64),
}

impl FileWriter<'_> {
    fn flush(&mut self, more: &[u8]) -> Result<(), Errno> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Unsealed::new()?),
        };
        file.append(&self.pending)?;
        self.pending.clear();
        file.append(more)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        self.size += bytes.len();
        self.pending
            .extend_from_slice(bytes)
            .or_else(|_| self.flush(bytes))
    }

    fn value(&mut self, value: Value<'_>) -> Result<(), Errno> {
        let view = value.view();
        let tag = if view == View::Null {
            abi::NULL
        } else {
            value.raw().kind
        };
        self.put(&[tag as u8])?;
        match view {
            View::Int(number) => self.put(&number.to_ne_bytes()),
            View::Double(number) => self.put(&number.to_ne_bytes()),
            View::Bool(truth) => self.put(&[truth.into()]),
            View::Text(text) => {
                self.put(&(text.len() as u32).to_ne_bytes())?;
                self.put(text)
            }
            View::Array(items) => {
                self.put(&(items.len() as u32).to_ne_bytes())?;
                items
                    .iter()
                    .try_for_each(|item| self.value(item.key).and_then(|()| self.value(item.value)))
            }
            View::Object(handle) | View::Resource(handle) => {
                (self.on_handle)(handle.bits());
                self.put(&handle.bits().to_ne_bytes())
            }
            View::Descriptor(descriptor) => {
                self.gathered.add(descriptor);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Returns false for a value that stays in the message.
    fn attach(&mut self, value: Value<'_>) -> bool {
        if value.as_bytes().is_some_and(|text| text.len() <= LONG_TEXT) {
            return false;
        }
        if self.gathered.failure.is_none() {
            self.count += 1;
            let counted = self.extent.add(value);
            if let Err(error) = counted.and_then(|()| self.value(value).map_err(about_file)) {
                self.gathered.fail(error);
            }
        }
        true
    }

    fn seal(&mut self) -> Result<Fd, Errno> {
        self.put(
            [self.count, self.extent.items as u32]
                .map(u32::to_ne_bytes)
                .as_flattened(),
        )?;
        self.flush(&[])?;
        self.file.take().ok_or(Errno(libc::EBADF))?.seal()
    }
}

/// A message that has been written to a buffer.
pub struct Encoded {
    /// It is whole only if the buffer is that long.
    pub length: usize,
    descriptors: Numbers,
    file: Option<(Fd, usize)>,
}

impl Encoded {
    /// Writes a message of at most `limit` bytes. A buffer that is shorter than that may prove too short.
    pub fn new(
        write: Write<'_>,
        buffer: &mut [u8],
        limit: usize,
        on_handle: &dyn Fn(u64),
    ) -> Result<Self, Error> {
        let gathered = RefCell::new(Gathered::default());
        let attach = |value: Value<'_>| {
            let descriptor = value.as_descriptor();
            descriptor
                .inspect(|&descriptor| gathered.borrow_mut().add(descriptor))
                .is_some()
        };
        let length = write_with(write, buffer, on_handle, &attach);
        match length.filter(|&length| length < limit) {
            Some(length) => Self::finish(buffer, length, gathered.into_inner(), None),
            None if buffer.len() < limit => Ok(Self {
                length: limit,
                descriptors: Numbers::new(),
                file: None,
            }),
            None => Self::with_file(write, buffer, limit, on_handle),
        }
    }

    #[inline(never)]
    fn with_file(
        write: Write<'_>,
        buffer: &mut [u8],
        limit: usize,
        on_handle: &dyn Fn(u64),
    ) -> Result<Self, Error> {
        let large = RefCell::new(FileWriter {
            file: None,
            pending: heapless::Vec::new(),
            size: 0,
            count: 0,
            extent: Extent::default(),
            gathered: Gathered::default(),
            on_handle,
        });
        let length = write_with(write, buffer, on_handle, &|value| {
            large.borrow_mut().attach(value)
        });
        let large = &mut *large.borrow_mut();
        let length =
            length.filter(|&length| length < limit && large.count as usize <= MAX_ATTACHED);
        if let Some(error) = large.gathered.failure.take() {
            return Err(error);
        }
        let length = length.ok_or_else(too_long)?;
        let file = (large.seal().map_err(about_file)?, large.size);
        let gathered = core::mem::take(&mut large.gathered);
        Self::finish(buffer, length, gathered, Some(file))
    }

    fn finish(
        buffer: &mut [u8],
        mut length: usize,
        gathered: Gathered,
        file: Option<(Fd, usize)>,
    ) -> Result<Self, Error> {
        gathered.failure.map_or(Ok(()), Err)?;
        let mut descriptors = gathered.descriptors;
        descriptors.extend(file.iter().map(|(file, _)| file.raw()));
        if !descriptors.is_empty() {
            if let Some(last) = buffer.get_mut(length) {
                *last = file.is_some().into();
            }
            length += 1;
        }
        Ok(Self {
            length,
            descriptors,
            file,
        })
    }

    /// `buffer` is the one that it was written to, and is long enough.
    pub fn message<'a>(&'a self, buffer: &'a [u8]) -> Message<'a> {
        Message {
            bytes: &buffer[..self.length],
            descriptors: self.descriptors.clone(),
            file_size: self.file.as_ref().map_or(0, |file| file.1),
        }
    }
}

fn write_with(
    write: Write<'_>,
    buffer: &mut [u8],
    on_handle: &dyn Fn(u64),
    attach: &dyn Fn(Value<'_>) -> bool,
) -> Option<usize> {
    let mut writer = Writer::new(buffer, on_handle).attaching(attach);
    write(&mut writer);
    writer.finish()
}

/// The error for a message that is too long even without its large values.
#[cold]
pub fn too_long() -> Error {
    error!(
        Full,
        "the names and settings that go to or from an isolated add-on at once hold at most {MAX_MESSAGE} bytes"
    )
}

/// Reads the values of a file that nothing vouches for.
struct FileReader<'a, 't> {
    rest: &'a [u8],
    room: &'a mut [Item<'a>],
    descriptors: core::slice::Iter<'a, Fd>,
    translate: &'t dyn Fn(u64) -> u64,
}

impl<'a> FileReader<'a, '_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    fn handle(&mut self) -> Option<Handle> {
        Handle::from_bits((self.translate)(u64::from_ne_bytes(self.take()?)))
    }

    fn items(&mut self, count: usize) -> Option<&'a mut [Item<'a>]> {
        let (items, rest) = core::mem::take(&mut self.room).split_at_mut_checked(count)?;
        self.room = rest;
        Some(items)
    }

    fn value(&mut self, depth: usize) -> Option<Value<'a>> {
        Some(match u32::from(self.take::<1>()?[0]) {
            abi::NULL => Value::NULL,
            abi::LONG => i64::from_ne_bytes(self.take()?).into(),
            abi::DOUBLE => f64::from_ne_bytes(self.take()?).into(),
            abi::BOOL => (self.take()? != [0]).into(),
            abi::TEXT => {
                let length = u32::from_ne_bytes(self.take()?) as usize;
                self.rest.split_off(..length)?.into()
            }
            abi::ARRAY if depth < MAX_VALUE_DEPTH => {
                let count = u32::from_ne_bytes(self.take()?) as usize;
                let items = self.items(count)?;
                for item in items.iter_mut() {
                    item.key = self.value(depth + 1)?;
                    item.value = self.value(depth + 1)?;
                }
                Value::from(&*items)
            }
            abi::OBJECT => self.handle()?.into(),
            abi::RESOURCE => Value::resource(self.handle()?),
            abi::DESCRIPTOR => self.descriptors.next()?.lend().into(),
            _ => return None,
        })
    }
}

/// What has come with one message. Its descriptors are closed, and its file is unmapped, when this is dropped.
pub struct Attachments {
    received: Received,
    mapping: Option<Mapping>,
    room: ItemRoom<MAX_ATTACHED>,
}

/// A message and its attached values, for `decode_attached`.
pub struct Opened<'a> {
    pub length: usize,
    pub values: &'a [Item<'a>],
    /// What they count against the limits.
    pub weight: usize,
    /// This process had no room for them, and they are all null.
    pub lack: Option<Error>,
}

impl Attachments {
    pub fn new(received: Received) -> Self {
        Self {
            received,
            mapping: None,
            room: ItemRoom::default(),
        }
    }

    /// `buffer` starts with the message. `None` if the sender has broken the protocol.
    pub fn open(&mut self, buffer: &[u8], translate: &dyn Fn(u64) -> u64) -> Option<Opened<'_>> {
        let Received {
            length,
            files,
            has_lost_files,
        } = &mut self.received;
        if files.is_empty() && !*has_lost_files {
            return Some(Opened {
                length: *length,
                values: &[],
                weight: 0,
                lack: None,
            });
        }
        let length = length.checked_sub(1)?;
        let count = files.len();
        let opened = |values, size| {
            Some(Opened {
                length,
                values,
                weight: loans::weight(size, count),
                lack: None,
            })
        };
        let lacking = |error| {
            const NOTHING: Item<'_> = Item {
                key: Value::NULL,
                value: Value::NULL,
            };
            Some(Opened {
                length,
                values: &[NOTHING; MAX_ATTACHED],
                weight: 0,
                lack: Some(error),
            })
        };
        let no_memory = |error: &dyn core::fmt::Display| {
            lacking(error!(
                Full,
                "a large value could not be received ({error}): if the add-on has the key memory, raise it"
            ))
        };
        if *has_lost_files {
            return lacking(error!(
                Full,
                "a descriptor or a large value could not be received, since no descriptor is free"
            ));
        } else if *buffer.get(length)? == 0 {
            let values = self.room.lend(files.len()).ok()?;
            for (item, file) in values.iter_mut().zip(&*files) {
                item.value = file.lend().into();
            }
            return opened(values, 0);
        }
        let mapping = match Mapping::new(files.pop()?.lend(), MAX_RESULT) {
            Ok(mapping) => &*self.mapping.insert(mapping),
            Err(error) if error.kind() == modreg::ErrorKind::Arguments => return None,
            Err(error) => return no_memory(&error),
        };
        let (rest, items) = mapping.split_last_chunk()?;
        let (rest, count) = rest.split_last_chunk()?;
        let [count, items] = [count, items].map(|bytes| u32::from_ne_bytes(*bytes) as usize);
        if count > MAX_ATTACHED || items > MAX_VALUE_ITEMS {
            return None;
        }
        let room = match self.room.lend(count + items) {
            Ok(room) => room,
            Err(errno) => return no_memory(&errno),
        };
        let mut reader = FileReader {
            rest,
            room,
            descriptors: files.iter(),
            translate,
        };
        let values = reader.items(count)?;
        for item in values.iter_mut() {
            item.value = reader.value(0)?;
        }
        opened(values, mapping.len()).filter(|_| reader.rest.is_empty())
    }
}
