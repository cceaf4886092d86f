//! Unpacking beside a loop that keeps serving.
//!
//! A write to slow flash can block for seconds, however small it is. So all reading, writing and
//! syncing runs on a thread, and the loop only judges the manifest.

use super::reader::{Reader, erase};
use super::source::Source;
use super::summary::Summary;
use modreg::{Config, Error, error};
use modreg_linux::sys::background::Background;
use modreg_linux::sys::{self, Fd, Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Step again once [`Unpacker::fd`] is readable.
    Wait,
    /// The signature, the machine and the room are good, and nothing is written yet. Step again to go on.
    Verified,
    /// Every file is checked and on the disk.
    Unpacked,
}

#[allow(clippy::large_enum_variant, reason = "it lies in pages of its own")]
enum Stage {
    Unread(Source),
    Read(Reader),
    Admitted(Reader),
    Unpacked(Summary),
    Failed(Error),
    /// A thread has taken what it works on.
    Taken,
}

struct Job {
    folder: Path,
    stage: Stage,
}

impl Job {
    /// Does the next part that may block.
    fn work(&mut self) {
        let next = match core::mem::replace(&mut self.stage, Stage::Taken) {
            // A power cut may have left the folder, and its room is needed.
            Stage::Unread(source) => erase(&self.folder)
                .and_then(|()| Reader::from_source(source))
                .map(Stage::Read),
            Stage::Admitted(mut reader) => reader
                .unpack(&self.folder)
                .map(|()| Stage::Unpacked(reader.summary().clone())),
            stage => Ok(stage),
        };
        self.stage = next.unwrap_or_else(Stage::Failed);
    }
}

/// A bundle on its way into a folder. Dropping it stops the work, and leaves the folder only if that is whole.
pub struct Unpacker {
    job: Background<Job>,
    cancel: Fd,
}

impl Unpacker {
    /// Begins to read `source`. Whatever is at `folder` is erased. Its parent must exist.
    ///
    /// # Errors
    /// `source` is neither a file nor a stream, or is over the limit, or no thread can be started.
    pub fn start(source: Fd, folder: Path) -> Result<Self, Error> {
        let cancel = Fd::event()?;
        let mut source = Source::new(source)?;
        source.cancel = Some(Fd::duplicate(cancel.raw())?);
        let stage = Stage::Unread(source);
        let mut job = Background::new(Job { folder, stage })?;
        job.run(Job::work)?;
        Ok(Self { job, cancel })
    }

    /// It is readable whenever a step has something to do, and is the same for the unpacker's whole life.
    pub fn fd(&self) -> i32 {
        self.job.fd()
    }

    /// Goes on as far as it can without blocking.
    ///
    /// # Errors
    /// Those of [`Reader`]. Nothing is left of the folder, and each further step fails alike.
    pub fn step(&mut self, config: Config<'_>) -> Result<Step, Error> {
        let Some(job) = self.job.get() else {
            return Ok(Step::Wait);
        };
        let (stage, step) = match core::mem::replace(&mut job.stage, Stage::Taken) {
            Stage::Read(mut reader) => match reader.admit(config, &job.folder) {
                Ok(()) => (Stage::Admitted(reader), Ok(Step::Verified)),
                Err(error) => (Stage::Failed(error.clone()), Err(error)),
            },
            Stage::Failed(error) => (Stage::Failed(error.clone()), Err(error)),
            stage @ Stage::Unpacked(_) => (stage, Ok(Step::Unpacked)),
            stage => (stage, Ok(Step::Wait)),
        };
        job.stage = stage;
        if let Ok(Step::Wait) = step {
            let started = self.job.run(Job::work);
            started.map_err(|errno| error!(System, "no thread can be started: {errno}"))?;
        }
        step
    }

    /// It is there after a step that gave [`Step::Verified`] or [`Step::Unpacked`].
    pub fn summary(&mut self) -> Option<&Summary> {
        match &self.job.get()?.stage {
            Stage::Admitted(reader) => Some(reader.summary()),
            Stage::Unpacked(summary) => Some(summary),
            _ => None,
        }
    }
}

impl Drop for Unpacker {
    fn drop(&mut self) {
        let _ = sys::write(self.cancel.raw(), &1u64.to_ne_bytes());
    }
}
