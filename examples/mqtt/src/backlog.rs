//! The messages that the broker has not acknowledged, and the file that keeps them.
//!
//! The file has one [`Record`] a line, and only grows until it is written anew. A message that is
//! acknowledged before the next [`Journal::store`] never reaches it, which spares the flash.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    number: u64,
    pub topic: String,
    pub payload: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Counts {
    /// Each message with a lower number has been delivered.
    first: u64,
    dropped: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Record<M = Message> {
    Message(M),
    Counts(Counts),
}

fn line(record: Record<&Message>) -> String {
    serde_json::to_string(&record).expect("text and numbers are valid JSON") + "\n"
}

/// How much may wait. A message counts for its line in the file.
#[derive(Clone, Copy)]
pub struct Bound {
    pub messages: usize,
    pub bytes: usize,
}

pub struct Backlog {
    bound: Bound,
    /// Oldest first, each with its size.
    waiting: VecDeque<(Message, usize)>,
    bytes: usize,
    next_number: u64,
    dropped: u64,
}

impl Backlog {
    pub fn new(bound: Bound) -> Self {
        Self {
            bound,
            waiting: VecDeque::new(),
            bytes: 0,
            next_number: 0,
            dropped: 0,
        }
    }

    /// A message that finds no room is dropped, and counted.
    pub fn push(&mut self, topic: String, payload: String) {
        let number = self.next_number;
        self.admit(Message {
            number,
            topic,
            payload,
        });
    }

    fn admit(&mut self, message: Message) {
        let size = line(Record::Message(&message)).len();
        if self.waiting.len() >= self.bound.messages || self.bytes + size > self.bound.bytes {
            return self.count_dropped();
        }
        self.next_number = message.number.saturating_add(1);
        self.bytes += size;
        self.waiting.push_back((message, size));
    }

    pub fn count_dropped(&mut self) {
        self.dropped = self.dropped.saturating_add(1);
    }

    /// Forgets the oldest message.
    pub fn pop(&mut self) {
        self.bytes -= self.waiting.pop_front().map_or(0, |(_, size)| size);
    }

    pub fn get(&self, index: usize) -> Option<&Message> {
        self.waiting.get(index).map(|(message, _)| message)
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    fn counts(&self) -> Counts {
        Counts {
            first: self.get(0).map_or(self.next_number, |oldest| oldest.number),
            dropped: self.dropped,
        }
    }
}

/// What [`Journal::store`] is to write.
pub struct Change {
    text: String,
    replaces_file: bool,
    counts: Counts,
    next_number: u64,
}

pub struct Journal {
    path: PathBuf,
    /// `None` if the file's end cannot be trusted, so that the next change must replace it.
    length: Option<usize>,
    /// As the file has them.
    counts: Counts,
    next_number: u64,
}

impl Journal {
    /// Reads what the last run has left into an empty `backlog`. A damaged line counts as dropped.
    pub fn open(path: PathBuf, backlog: &mut Backlog) -> io::Result<Self> {
        let each_record = |visit: &mut dyn FnMut(Option<Record>)| match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => BufReader::new(file?)
                .split(b'\n')
                .try_for_each(|line| line.map(|line| visit(serde_json::from_slice(&line).ok()))),
        };
        let mut counts = Counts::default();
        each_record(&mut |record| {
            if let Some(Record::Counts(later)) = record {
                counts = later;
            }
        })?;
        backlog.dropped = counts.dropped;
        backlog.next_number = counts.first;
        each_record(&mut |record| match record {
            Some(Record::Message(message)) if message.number >= backlog.next_number => {
                backlog.admit(message)
            }
            Some(_) => {}
            None => backlog.count_dropped(),
        })?;
        Ok(Self {
            path,
            length: None,
            counts,
            next_number: backlog.next_number,
        })
    }

    /// What the file lacks, if anything. The file stays within twice the bound.
    pub fn change(&self, backlog: &Backlog) -> Option<Change> {
        let counts = backlog.counts();
        let has_new = backlog.len() > 0 && backlog.next_number > self.next_number;
        let has_delivered = self.counts.first < self.next_number.min(counts.first);
        if !has_new && !has_delivered && counts.dropped == self.counts.dropped {
            return None;
        }
        let text_from = |number: u64| {
            let start = backlog.waiting.partition_point(|it| it.0.number < number);
            let messages = backlog
                .waiting
                .range(start..)
                .map(|it| Record::Message(&it.0));
            messages
                .chain([Record::Counts(counts)])
                .map(line)
                .collect::<String>()
        };
        let addition = text_from(self.next_number);
        let fits = |length| length + addition.len() <= 2 * backlog.bound.bytes;
        let replaces_file = backlog.len() == 0 || !self.length.is_some_and(fits);
        Some(Change {
            text: if replaces_file {
                text_from(0)
            } else {
                addition
            },
            replaces_file,
            counts,
            next_number: backlog.next_number,
        })
    }

    /// Returns once the change is on the disk.
    pub fn store(&mut self, change: Change) -> io::Result<()> {
        let write = |mut file: File| {
            file.write_all(change.text.as_bytes())
                .and_then(|()| file.sync_data())
        };
        let earlier = self.length.take().filter(|_| !change.replaces_file);
        if earlier.is_some() {
            write(File::options().append(true).open(&self.path)?)?;
        } else {
            let draft = self.path.with_extension("new");
            write(File::create(&draft)?).inspect_err(|_| _ = fs::remove_file(&draft))?;
            fs::rename(&draft, &self.path)?;
            File::open(self.path.with_file_name("."))?.sync_all()?;
        }
        self.length = Some(earlier.unwrap_or(0) + change.text.len());
        self.counts = change.counts;
        self.next_number = change.next_number;
        Ok(())
    }
}
