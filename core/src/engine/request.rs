//! Requests. Each hook has a list of just the modules that declare it, so the others cost nothing.
//!
//! Unsafe: enters those hooks through cached pointers.
#![allow(unsafe_code)]

use super::call::busy;
use super::{Frame, Site, Thread};
use crate::abi::Handler;
use crate::note::Hook;
use crate::{Error, error};
use core::cell::Cell;

pub(crate) type Next = Cell<Option<&'static Step>>;

/// One hook of one module.
#[repr(C)]
pub(crate) struct Step {
    site: Site,
    handler: Handler,
    frame: &'static Frame,
    next: Next,
}

/// A module's steps, each on its list if the module has that hook.
type RequestHooks = [Step; 3];

const HOOKS: [Hook; 3] = [
    Hook::RequestStartup,
    Hook::RequestShutdown,
    Hook::PostRequest,
];

fn steps(list: &Next) -> impl Iterator<Item = &'static Step> + use<> {
    core::iter::successors(list.get(), |step| step.next.get())
}

impl Thread {
    /// Leaves the current site set.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn take(&self, step: &Step) -> i32 {
        self.current.set(&step.site);
        // SAFETY: a module is on a list only while it runs on this thread, and these hooks use
        // neither arguments nor a result.
        unsafe {
            (step.handler)(
                core::ptr::from_ref(step.frame).cast(),
                core::ptr::null(),
                0,
                core::ptr::null_mut(),
            )
        }
    }

    /// Runs a closing hook of each module that `due` picks, last started first.
    #[inline(always)]
    fn close(&self, hook: usize, due: impl Fn(u16) -> bool) {
        let mut next = self.steps.get(hook).and_then(Cell::get);
        while let Some(step) = next {
            let status = if due(step.site.module) {
                self.take(step)
            } else {
                0
            };
            if status != 0 {
                self.close_failed(step, status);
            }
            next = step.next.get();
        }
    }

    #[cold]
    #[inline(never)]
    fn close_failed(&self, step: &Step, status: i32) {
        self.complain(&self.failure(step.site, status));
    }

    #[inline(always)]
    pub(crate) fn begin_request(&self) -> Result<(), Error> {
        if !self.current.get().is_null() || self.in_request.get() {
            return Err(self.out_of_turn());
        }
        self.in_request.set(true);
        let mut next = self.steps[0].get();
        while let Some(step) = next {
            let status = self.take(step);
            if status != 0 {
                return Err(self.abandon(step, status));
            }
            next = step.next.get();
        }
        self.current.set(core::ptr::null());
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn abandon(&self, failed: &Step, status: i32) -> Error {
        let error = self.failure(failed.site, status);
        let before = self
            .core
            .running()
            .map(|module| module.index)
            .take_while(|&index| index != failed.site.module);
        self.wind_up_some(&|module| before.clone().any(|index| index == module));
        self.current.set(core::ptr::null());
        self.tidy();
        error
    }

    #[cold]
    #[inline(never)]
    fn out_of_turn(&self) -> Error {
        match (self.current.get().is_null(), self.in_request.get()) {
            (false, _) => busy(),
            (true, true) => error!(Busy, "a request is already open"),
            (true, false) => error!(Busy, "no request is open"),
        }
    }

    #[inline(always)]
    pub(crate) fn end_request(&self) -> Result<(), Error> {
        if !self.current.get().is_null() || !self.in_request.get() {
            return Err(self.out_of_turn());
        }
        let posted = self.wind_up(|_| true);
        self.current.set(core::ptr::null());
        if posted && self.attention.get() != 0 {
            self.tidy();
        }
        Ok(())
    }

    /// Ends the request for the modules that `due` picks. Leaves the current site stale. Gives whether
    /// there are `post_request` hooks, the only ones that can leave a dropped object behind.
    #[inline(always)]
    fn wind_up(&self, due: impl Fn(u16) -> bool + Copy) -> bool {
        self.close(1, due);
        self.in_request.set(false);
        if self.request_dirty.get() {
            self.clean_request();
        }
        let posted = self.steps[2].get().is_some();
        if posted {
            self.close(2, due);
        }
        posted
    }

    #[inline(never)]
    fn wind_up_some(&self, due: &dyn Fn(u16) -> bool) {
        let _busy = self.hold();
        self.wind_up(due);
    }

    #[cold]
    #[inline(never)]
    fn clean_request(&self) {
        let _busy = self.hold();
        self.request_dirty.set(false);
        if let Some(part) = self.core.parts.objects {
            (part.end_request)(self);
        }
        if let Some(part) = self.core.parts.settings {
            (part.end_request)(self);
        }
    }

    /// Ends the open request, if any, in the middle of an exclusive operation.
    pub(crate) fn abort_request(&self) {
        if self.in_request.get() {
            self.wind_up_some(&|_| true);
        }
    }

    /// Puts a module that has just started on the lists, and into the open request.
    pub(crate) fn join_requests(&self, frame: &'static Frame) -> Result<(), Error> {
        let image = frame.owner().image.get();
        let records = HOOKS.map(|hook| {
            image
                .note
                .records()
                .hook(hook)
                .map(|record| (record.text, record.callback))
        });
        if records.iter().all(Option::is_none) {
            return Ok(());
        }
        let own: &'static RequestHooks = self.arena.place(records.map(|record| {
            let (name, callback) = record.unwrap_or_default();
            Step {
                site: Site::new(name, frame.module),
                handler: image.handler(callback),
                frame,
                next: Cell::new(None),
            }
        }))?;
        let _busy = self.hold();
        let status = if self.in_request.get() && records[0].is_some() {
            self.take(&own[0])
        } else {
            0
        };
        if status != 0 {
            let error = self.failure(own[0].site, status);
            self.arena.free_placed(own);
            return Err(error);
        }
        let places = [
            steps(&self.steps[0])
                .last()
                .map_or(&self.steps[0], |last| &last.next),
            &self.steps[1],
            &self.steps[2],
        ];
        for (step, place) in own
            .iter()
            .zip(places)
            .filter(|(step, _)| step.site.length > 0)
        {
            step.next.set(place.replace(Some(step)));
        }
        Ok(())
    }

    pub(crate) fn leave_requests(&self, frame: &Frame) {
        let _busy = self.hold();
        let mut own = core::ptr::null();
        for (hook, mut link) in self.steps.iter().enumerate() {
            if hook > 0 && self.in_request.get() {
                self.close(hook, |module| module == frame.module);
            }
            while let Some(step) = link.get() {
                if step.site.module == frame.module {
                    link.set(step.next.get());
                    own = core::ptr::from_ref(step).wrapping_sub(hook);
                } else {
                    link = &step.next;
                }
            }
        }
        self.arena.free_placed(own);
    }
}
