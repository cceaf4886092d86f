//! The jobs of the registry's thread, and the queue of those for which something is to be done.

use super::earliest::Earliest;
use super::job::{Job, JobRef, Kind};
use super::modules::ModuleId;
use crate::fault::Outcome;
use crate::linked;
use crate::mailbox::Mailbox;
use crate::memory::arena::Allocator;
use crate::memory::loans;
use crate::memory::rc::RcCell;
use crate::memory::slab::{Placement, Slab};
use crate::memory::unique::Ids;
use core::cell::Cell;

/// How many calls of one module may be pending.
pub const MAX_PENDING: usize = 256;
/// How many events wait for a task that has subscribed to them.
pub const MAX_QUEUED_EVENTS: usize = 32;

#[derive(Default)]
pub(crate) struct Jobs {
    slab: Slab<Job>,
    /// The job whose handler is the innermost that is running.
    starting: RcCell<JobRef>,
    first_due: RcCell<JobRef>,
    last_due: RcCell<JobRef>,
    due: Cell<u16>,
    /// The calls, and the bytes that they take.
    calls: Cell<u32>,
    bytes: Cell<u32>,
    /// The platform's, once it has been asked for.
    mailbox: Cell<Option<&'static Mailbox>>,
    /// The count of the mailbox's alarm, when it was last looked at.
    alarms: Cell<u32>,
    earliest: Earliest,
    /// While modules are winding down: when their time is up. Otherwise zero.
    stop_deadline: Cell<u64>,
    /// The next turn of the loop must look at the wind-down, and so must not sleep.
    is_wind_down_due: Cell<bool>,
    /// No change waits for the wind-down, which only prepares a restart of what has drained in vain.
    is_reopening: Cell<bool>,
}

impl Jobs {
    pub(crate) fn all(&self) -> impl Iterator<Item = JobRef> {
        self.slab.iter()
    }

    /// An id holds a row's index, and a generation that no other job or listener has.
    pub(crate) fn get(&self, id: u64) -> Option<JobRef> {
        self.slab.get(Ids::index(id)).filter(|job| job.id() == id)
    }

    /// Lists the job that `make` gives for a row's index.
    #[inline(always)]
    pub(crate) fn add(
        &self,
        allocator: Allocator<'_>,
        placement: Placement,
        make: impl FnOnce(u16) -> Job,
    ) -> Outcome<'static, JobRef> {
        let job = self.slab.insert(allocator, placement, make)?;
        if job.kind() == Kind::Call {
            self.calls.update(|calls| calls + 1);
            self.bytes.update(|bytes| bytes + job.size() as u32);
        }
        Ok(job)
    }

    /// Does nothing if the job is not listed.
    pub(crate) fn remove(&self, job: &JobRef) {
        if !job.unlist() {
            return;
        }
        self.end_deadline(job);
        if job.kind() == Kind::Call {
            self.calls.update(|calls| calls - 1);
            self.bytes.update(|bytes| bytes - job.size() as u32);
        }
    }

    /// Gives the arena back the rows of jobs that have gone, but with `keep_spare` not quite all.
    pub(crate) fn trim(&self, keep_spare: bool) {
        self.slab.trim(keep_spare);
    }

    pub(crate) fn starting(&self) -> &RcCell<JobRef> {
        &self.starting
    }

    /// How many calls all modules have, and the bytes that those take without their state.
    pub(crate) fn load(&self) -> (usize, usize) {
        (self.calls.get() as usize, self.bytes.get() as usize)
    }

    /// Like [`Jobs::load`], for one module.
    pub(crate) fn load_of(&self, module: ModuleId) -> (usize, usize) {
        self.all()
            .filter(|job| job.kind() == Kind::Call && job.owner().module() == module)
            .fold((0, 0), |(calls, bytes), job| {
                (calls + 1, bytes + job.size())
            })
    }

    /// Whether the calls of one module have borrowed more than this from the platform.
    #[inline(always)]
    pub(crate) fn have_borrowed(&self, module: ModuleId, weight: usize) -> bool {
        let own = || self.all().filter(|job| job.owner().module() == module);
        loans::borrowed() > weight && own().map(|job| job.weight()).sum::<usize>() > weight
    }

    /// Puts a job at the end of the queue, unless it is in the queue.
    pub(crate) fn make_due(&self, job: &JobRef) {
        if !job.set_due(true) {
            self.due.update(|due| due + 1);
            match self.last_due.replace(Some(job.clone())) {
                Some(last) => last.next_due().replace(Some(job.clone())),
                None => self.first_due.replace(Some(job.clone())),
            };
        }
    }

    /// How many jobs are in the queue.
    pub(crate) fn due(&self) -> usize {
        self.due.get().into()
    }

    pub(crate) fn take_due(&self) -> Option<JobRef> {
        let job = self.first_due.take()?;
        let next = job.next_due().take();
        if next.is_none() {
            self.last_due.take();
        }
        self.first_due.replace(next);
        self.due.update(|due| due - 1);
        job.set_due(false);
        Some(job)
    }

    /// Takes those out of the queue for which `keep` does not hold.
    pub(crate) fn retain_due(&self, keep: &dyn Fn(&Job) -> bool) {
        let queued = core::iter::from_fn(|| self.take_due()).take(self.due());
        for job in queued.filter(|job| keep(job)) {
            self.make_due(&job);
        }
    }

    /// The job has had no deadline so far.
    pub(crate) fn set_deadline(&self, job: &Job, deadline: u64) {
        job.set_deadline(Some(deadline));
        self.earliest.add(job.deadline());
    }

    pub(crate) fn end_deadline(&self, job: &Job) {
        self.earliest.remove(job.deadline());
        job.set_deadline(None);
    }

    /// The earliest deadline of a call.
    pub(crate) fn deadline(&self) -> Option<u64> {
        linked::DEFERRED
            .guard(Some(&self.earliest))?
            .get(&|| self.all().filter_map(|job| job.deadline()).min())
    }

    pub(crate) fn mailbox(&self) -> Option<&'static Mailbox> {
        self.mailbox.get()
    }

    pub(crate) fn set_mailbox(&self, mailbox: Option<&'static Mailbox>) {
        self.mailbox.set(mailbox);
    }

    pub(crate) fn alarms(&self) -> u32 {
        self.alarms.get()
    }

    pub(crate) fn set_alarms(&self, count: u32) {
        self.alarms.set(count);
    }

    pub(crate) fn is_wind_down_due(&self) -> bool {
        self.is_wind_down_due.get() && self.stop_deadline().is_some()
    }

    pub(crate) fn set_wind_down_due(&self, is_wind_down_due: bool) {
        self.is_wind_down_due.set(is_wind_down_due);
    }

    pub(crate) fn is_reopening(&self) -> bool {
        self.is_reopening.get()
    }

    pub(crate) fn set_reopening(&self, is_reopening: bool) {
        self.is_reopening.set(is_reopening);
    }

    pub(crate) fn stop_deadline(&self) -> Option<u64> {
        linked::WIND_DOWN.guard(Some(self.stop_deadline.get()).filter(|&until| until != 0))
    }

    pub(crate) fn set_stop_deadline(&self, until: Option<u64>) {
        self.stop_deadline
            .set(until.map_or(0, |until| until.max(1)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::listeners::Owner;
    use super::*;
    use crate::memory::{arena, copies::Copies};
    use std::vec::Vec;

    #[test]
    fn the_queue_is_fair_and_removal_gives_back_every_count_and_byte() {
        linked::DEFERRED.set();
        let arena = arena::for_test(4096);
        let jobs = Jobs::default();
        for _ in 0..4 {
            let call = Copies::new(arena.allocator(), "", &["text".into()])
                .ok()
                .unwrap();
            let added = jobs.add(arena.allocator(), Placement::Shared(3), |index| {
                Job::new(index.into(), Kind::Call, Owner::HOST, Owner::HOST, call, 0)
            });
            let job = added.ok().unwrap();
            jobs.set_deadline(&job, job.id() + 1);
        }
        for id in [2, 0, 2, 3, 1] {
            jobs.make_due(&jobs.get(id).unwrap());
        }
        jobs.retain_due(&|job| job.id() != 3);
        let due: Vec<_> = core::iter::from_fn(|| jobs.take_due())
            .map(|job| job.id())
            .collect();
        assert_eq!(due, [2, 0, 1]);
        for (id, deadline) in [(2, Some(1)), (0, Some(2)), (3, Some(2)), (1, None)] {
            jobs.remove(&jobs.get(id).unwrap());
            assert_eq!(jobs.deadline(), deadline);
        }
        jobs.trim(false);
        assert_eq!((jobs.load(), arena.used()), ((0, 0), 0));
    }
}
