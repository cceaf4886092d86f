//! The jobs of the registry's thread, and the queue of those for which something is to be done.

use super::earliest::Earliest;
use super::job::{Job, Kind};
use super::modules::ModuleId;
use crate::memory::rc::{ArenaRc, RcCell};
use core::cell::Cell;

/// How many calls of one module may be pending.
pub const MAX_PENDING: usize = 256;
/// How many events wait for a task that has subscribed to them.
pub const MAX_QUEUED_EVENTS: usize = 32;

#[derive(Default)]
pub(crate) struct Jobs {
    newest: RcCell<Job>,
    first_due: RcCell<Job>,
    last_due: RcCell<Job>,
    /// The calls, and the bytes of their parcels.
    calls: Cell<u32>,
    bytes: Cell<u32>,
    /// The count of the platform's alarm, when it was last looked at.
    alarms: Cell<u32>,
    earliest: Earliest,
    /// While modules are winding down: when that ends, whatever is left. Otherwise zero.
    stop_deadline: Cell<u64>,
    /// A wind-down has begun since the last turn of the loop.
    is_hurried: Cell<bool>,
}

impl Jobs {
    pub(crate) fn is_empty(&self) -> bool {
        self.newest.get().is_none()
    }

    /// Newest first. It ends early at a job that is removed while it stands there.
    pub(crate) fn all(&self) -> impl Iterator<Item = ArenaRc<Job>> + use<> {
        core::iter::successors(self.newest.get(), |job| job.links().older().get())
    }

    pub(crate) fn older_than(&self, job: &Job) -> Option<ArenaRc<Job>> {
        job.links().older().get()
    }

    pub(crate) fn get(&self, id: u64) -> Option<ArenaRc<Job>> {
        self.all().find(|job| job.id() == id)
    }

    pub(crate) fn add(&self, job: &ArenaRc<Job>) {
        job.links()
            .older()
            .replace(self.newest.replace(Some(job.clone())));
        self.earliest.add(job.deadline());
        if job.kind() == Kind::Call {
            self.calls.update(|calls| calls + 1);
            self.bytes.update(|bytes| bytes + job.size() as u32);
        }
    }

    /// Does nothing if it is not here.
    pub(crate) fn remove(&self, job: &ArenaRc<Job>) {
        let leads_to_it = |link: &RcCell<Job>| link.get().is_some_and(|next| next.is(job));
        if leads_to_it(&self.newest) {
            self.newest.replace(job.links().older().take());
        } else if let Some(newer) = self.all().find(|newer| leads_to_it(newer.links().older())) {
            newer.links().older().replace(job.links().older().take());
        } else {
            return;
        }
        self.end_deadline(job);
        if job.kind() == Kind::Call {
            self.calls.update(|calls| calls - 1);
            self.bytes.update(|bytes| bytes - job.size() as u32);
        }
    }

    /// How many calls all modules have, and the bytes that those take without their state.
    pub(crate) fn load(&self) -> (usize, usize) {
        (self.calls.get() as usize, self.bytes.get() as usize)
    }

    /// The same for one module.
    pub(crate) fn load_of(&self, module: ModuleId) -> (usize, usize) {
        self.all()
            .filter(|job| job.kind() == Kind::Call && job.owner().module() == module)
            .fold((0, 0), |(calls, bytes), job| {
                (calls + 1, bytes + job.size())
            })
    }

    /// Puts it at the end of the queue, unless it is in that.
    pub(crate) fn make_due(&self, job: &ArenaRc<Job>) {
        if !job.links().is_due().replace(true) {
            match self.last_due.replace(Some(job.clone())) {
                Some(last) => last.links().next_due().replace(Some(job.clone())),
                None => self.first_due.replace(Some(job.clone())),
            };
        }
    }

    pub(crate) fn last_due(&self) -> Option<ArenaRc<Job>> {
        self.last_due.get()
    }

    pub(crate) fn take_due(&self) -> Option<ArenaRc<Job>> {
        let job = self.first_due.take()?;
        let next = job.links().next_due().take();
        if next.is_none() {
            self.last_due.take();
        }
        self.first_due.replace(next);
        job.links().is_due().set(false);
        Some(job)
    }

    /// Takes those out of the queue for which `keep` does not hold.
    pub(crate) fn retain_due(&self, keep: &dyn Fn(&Job) -> bool) {
        let Some(last) = self.last_due() else { return };
        while let Some(job) = self.take_due() {
            if keep(&job) {
                self.make_due(&job);
            }
            if job.is(&last) {
                break;
            }
        }
    }

    pub(crate) fn end_deadline(&self, job: &Job) {
        self.earliest.remove(job.take_deadline());
    }

    /// The earliest deadline of a call.
    pub(crate) fn deadline(&self) -> Option<u64> {
        self.earliest
            .get(&|| self.all().filter_map(|job| job.deadline()).min())
    }

    pub(crate) fn alarms(&self) -> u32 {
        self.alarms.get()
    }

    pub(crate) fn set_alarms(&self, count: u32) {
        self.alarms.set(count);
    }

    pub(crate) fn is_hurried(&self) -> bool {
        self.is_hurried.get() && self.stop_deadline().is_some()
    }

    pub(crate) fn set_hurried(&self, is_hurried: bool) {
        self.is_hurried.set(is_hurried);
    }

    pub(crate) fn stop_deadline(&self) -> Option<u64> {
        Some(self.stop_deadline.get()).filter(|&until| until != 0)
    }

    pub(crate) fn set_stop_deadline(&self, until: Option<u64>) {
        self.stop_deadline
            .set(until.map_or(0, |until| until.max(1)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::job::Delivery;
    use super::super::listeners::Owner;
    use super::*;
    use crate::memory::arena;
    use std::vec::Vec;

    #[test]
    fn the_queue_is_fair_and_removal_gives_back_every_count_and_byte() {
        let (arena, jobs) = (arena::for_test(4096), Jobs::default());
        for id in 1..=4 {
            let job = Job::new(id, Kind::Call, Owner::HOST, 0).for_client(
                Owner::HOST,
                Delivery::Fetch(None),
                Some(id),
            );
            jobs.add(&ArenaRc::new(arena.allocator(), job, "", &[]).ok().unwrap());
        }
        for id in [3, 1, 3, 4, 2] {
            jobs.make_due(&jobs.get(id).unwrap());
        }
        jobs.retain_due(&|job| job.id() != 4);
        let due: Vec<_> = core::iter::from_fn(|| jobs.take_due())
            .map(|job| job.id())
            .collect();
        assert_eq!(due, [3, 1, 2]);
        for (id, deadline) in [(3, Some(1)), (1, Some(2)), (4, Some(2)), (2, None)] {
            jobs.remove(&jobs.get(id).unwrap());
            assert_eq!(jobs.deadline(), deadline);
        }
        assert_eq!((jobs.load(), arena.used()), ((0, 0), 0));
    }
}
