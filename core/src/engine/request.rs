//! Requests. Only modules with a request hook are on the list that a request walks.
//!
//! Unsafe: enters those hooks through cached pointers.
#![allow(unsafe_code)]

use super::call::busy;
use super::{Frame, Link, Site, Thread};
use crate::abi::Handler;
use crate::note::Hook;
use crate::{Error, error};
use core::cell::Cell;

type Node = Option<&'static RequestHooks>;

pub(crate) struct RequestHooks {
    /// `request_startup`, `request_shutdown` and `post_request`.
    hooks: [(Site, Option<Handler>); 3],
    frame: &'static Frame,
    next: Cell<Node>,
    previous: Cell<Node>,
}

impl Thread {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn step(&self, node: &RequestHooks, hook: usize) -> i32 {
        let Some((site, Some(handler))) = node.hooks.get(hook) else { return 0 };
        self.current.set(site);
        // SAFETY: a module is on the list only while it runs on this thread, and these hooks use
        // neither arguments nor a result.
        unsafe {
            handler(core::ptr::from_ref(node.frame).cast(), core::ptr::null(), 0, core::ptr::null_mut())
        }
    }

    #[cold]
    fn step_failed(&self, node: &RequestHooks, hook: usize, status: i32) -> Error {
        self.failure(node.hooks[hook % 3].0, status)
    }

    /// Runs a closing hook of `node` and, with `all`, of those before it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn close(&self, mut node: Node, hook: usize, all: bool) {
        while let Some(hooks) = node {
            let status = self.step(hooks, hook);
            if status != 0 {
                self.close_failed(hooks, hook, status);
            }
            node = hooks.previous.get().filter(|_| all);
        }
    }

    #[cold]
    #[inline(never)]
    fn close_failed(&self, node: &RequestHooks, hook: usize, status: i32) {
        self.complain(&self.step_failed(node, hook, status));
    }

    #[inline(always)]
    pub(crate) fn begin_request(&self) -> Result<(), Error> {
        if !self.current.get().is_null() || self.in_request.get() {
            return Err(self.out_of_turn());
        }
        self.in_request.set(true);
        let mut node = self.first_hooks.get();
        while let Some(hooks) = node {
            let status = self.step(hooks, 0);
            if status != 0 {
                return Err(self.abandon(hooks, status));
            }
            node = hooks.next.get();
        }
        self.current.set(core::ptr::null());
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn abandon(&self, failed: &RequestHooks, status: i32) -> Error {
        let error = self.step_failed(failed, 0, status);
        self.wind_up(failed.previous.get());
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
        self.wind_up(self.last_hooks.get());
        self.current.set(core::ptr::null());
        if self.attention.get() != 0 {
            self.tidy();
        }
        Ok(())
    }

    /// Ends the request for `last` and the modules before it. Leaves the current site stale.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn wind_up(&self, last: Node) {
        self.close(last, 1, true);
        self.in_request.set(false);
        if self.request_dirty.get() {
            self.clean_request();
        }
        self.close(last, 2, true);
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
            let _busy = self.hold();
            self.wind_up(self.last_hooks.get());
        }
    }

    /// Puts a module that has just started on the list, and into the open request.
    pub(crate) fn join_requests(&self, frame: &'static Frame) -> Result<(), Error> {
        let image = frame.owner().image.get();
        let mut hooks = [(Site::new("", frame.module), None); 3];
        for (place, hook) in
            hooks.iter_mut().zip([Hook::RequestStartup, Hook::RequestShutdown, Hook::PostRequest])
        {
            if let Some(record) = image.note.records().hook(hook) {
                *place = (Site::new(record.text, frame.module), Some(image.handler(record.callback)));
            }
        }
        if hooks.iter().all(|(_, handler)| handler.is_none()) {
            return Ok(());
        }
        let previous = self.last_hooks.get();
        let node = self.arena.place(RequestHooks {
            hooks,
            frame,
            next: Cell::new(None),
            previous: Cell::new(previous),
        })?;
        let _busy = self.hold();
        let status = if self.in_request.get() { self.step(node, 0) } else { 0 };
        if status != 0 {
            let error = self.step_failed(node, 0, status);
            self.arena.free_placed(node);
            return Err(error);
        }
        previous.map_or(&self.first_hooks, |previous| &previous.next).set(Some(node));
        self.last_hooks.set(Some(node));
        frame.link.set(Link::Hooks(node));
        Ok(())
    }

    pub(crate) fn leave_requests(&self, frame: &Frame) {
        let Link::Hooks(node) = frame.link.replace(Link::None) else { return };
        if self.in_request.get() {
            let _busy = self.hold();
            self.close(Some(node), 1, false);
            self.close(Some(node), 2, false);
        }
        let (previous, next) = (node.previous.get(), node.next.get());
        previous.map_or(&self.first_hooks, |previous| &previous.next).set(next);
        next.map_or(&self.last_hooks, |next| &next.previous).set(previous);
        self.arena.free_placed(node);
    }
}
