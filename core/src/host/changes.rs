//! The changes that stop modules, and so may have to wait for them to finish their work.

use super::registry::Registry;
use crate::declare::state::State;
use crate::engine::change::changes::Changes;
use crate::engine::change::operation::{self, Work};
use crate::engine::change::{apply, boot, load, rebuild, wind_down};
use crate::engine::run::{call, report};
use crate::engine::tables::config::ConfigWriter;
use crate::error::{Error, ErrorKind};

/// Each of these first lets the modules that it stops *wind down*: it waits up to `stop_timeout` for
/// their pending calls and drain hooks, and then cancels what is left. Timers and watches run on.
///
/// A host with a loop of its own uses the `try_` forms, which never block. They give
/// `ErrorKind::Waiting` while [`Registry::is_winding_down`], and are called again once that is over.
impl Registry<'_> {
    /// Ends the open request and the host's objects, and stops every module, last started first.
    ///
    /// # Errors
    /// `Busy` inside a call, or after a panic has cut a change short.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.after_wind_down(&mut Self::try_stop)
    }

    /// Stops an add-on and forgets it.
    ///
    /// # Errors
    /// `NotFound` if there is no such module, and `Denied` for a built-in. `Busy` inside a call, or
    /// while dependents or others' objects use it.
    pub fn unload(&mut self, name: &str) -> Result<(), Error> {
        self.change_fully(&mut |registry| registry.try_unload(name))
    }

    /// Switches an add-on to the file now on disk, restarting its dependents and instances. If that
    /// fails, the old version runs again.
    ///
    /// # Errors
    /// `NotFound` if there is no such module, and `Denied` for a built-in. Otherwise as for
    /// [`Registry::apply`] or, if the add-on does not run, as for `Registry::retry`.
    pub fn reload(&mut self, name: &str) -> Result<(), Error> {
        self.change_fully(&mut |registry| registry.try_reload(name))
    }

    /// Replaces what the configuration files said with what `read` says, and restarts what that
    /// changes. An add-on whose running version cannot take the new settings is switched to the file
    /// now on disk. If anything new fails, or anything that ran before, the old configuration runs again.
    ///
    /// After a wind-down, `read` is called again.
    ///
    /// # Errors
    /// The error of `read`, or `NotFound` for a new key that is unknown. Otherwise as for
    /// [`Registry::apply`].
    pub fn reconfigure(
        &mut self,
        mut read: impl FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.change_fully(&mut |registry| registry.try_reconfigure(&mut read))
    }

    /// Loads, reloads and unloads any set of add-ons, and replaces the configuration, as one change.
    /// Versions are checked against each other as they will be afterwards, so add-ons that depend on
    /// each other can change their interface together.
    ///
    /// # Errors
    /// `Busy` inside a call or request, or while something still uses what would stop. Otherwise the
    /// first failure of a new file, setting or start. The same modules then run as before, unless the
    /// message says that the old version failed too.
    pub fn apply(&mut self, changes: &mut Changes<'_>) -> Result<(), Error> {
        self.change_fully(&mut |registry| registry.try_apply(changes))
    }

    /// [`Registry::stop`], unless it would have to wait.
    ///
    /// # Errors
    /// `Waiting` while modules wind down. Otherwise as for [`Registry::stop`].
    pub fn try_stop(&mut self) -> Result<(), Error> {
        self.operate(&mut |operation| operation::step(operation, boot::stop))
    }

    /// [`Registry::unload`], unless it would have to wait.
    ///
    /// # Errors
    /// `Waiting` while modules wind down. Otherwise as for [`Registry::unload`].
    pub fn try_unload(&mut self, name: &str) -> Result<(), Error> {
        self.change(&mut |operation| {
            operation::step(operation, |thread| load::unload(thread, name))
        })
    }

    /// [`Registry::reload`], unless it would have to wait.
    ///
    /// # Errors
    /// `Waiting` while modules wind down. Otherwise as for [`Registry::reload`].
    pub fn try_reload(&mut self, name: &str) -> Result<(), Error> {
        match self.thread().modules().find(name) {
            // An add-on that does not run has no old version to go back to.
            Some(module) if module.image().is_addon() && !module.is(State::Running) => {
                self.retry(name)
            }
            _ => self.try_apply(&mut Changes::new().reload(&[name])),
        }
    }

    /// [`Registry::reconfigure`], unless it would have to wait.
    ///
    /// # Errors
    /// `Waiting` while modules wind down. Otherwise as for [`Registry::reconfigure`].
    pub fn try_reconfigure(
        &mut self,
        mut read: impl FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.try_apply(&mut Changes::new().reconfigure(&mut read))
    }

    /// [`Registry::apply`], unless it would have to wait.
    ///
    /// # Errors
    /// `Waiting` while modules wind down. Otherwise as for [`Registry::apply`].
    pub fn try_apply(&mut self, changes: &mut Changes<'_>) -> Result<(), Error> {
        self.change(&mut |operation| apply::apply(operation, changes))
    }

    /// Quarantines the modules whose backends have given up, and starts their fallbacks. Call it after
    /// each [`dispatch`](crate::Session::dispatch). Until then their calls fail. Inside a request it
    /// does nothing.
    ///
    /// It also restarts what had wound down for a change that failed or was overtaken by another.
    ///
    /// # Errors
    /// `Busy` if there is a module to quarantine, but a call is running or a panic has cut a change
    /// short. A restart that fails is only logged.
    pub fn tend(&mut self) -> Result<(), Error> {
        if self.is_reopening() && !self.in_request() {
            self.reopen(true);
        }
        while !self.in_request() && rebuild::is_any_given_up(self.thread()) {
            self.operate(&mut |operation| {
                rebuild::quarantine(operation.get());
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Whether a change is waiting for modules to finish their work.
    pub fn is_winding_down(&self) -> bool {
        self.thread().tables().jobs().stop_deadline().is_some()
    }

    /// Whether `result` says that a `try_` form must be called again.
    pub fn must_try_again(&self, result: &Result<(), Error>) -> bool {
        result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Waiting)
            && self.is_winding_down()
    }

    /// Ends a wind-down now, as if `stop_timeout` had passed.
    ///
    /// # Errors
    /// `Busy` inside a call.
    pub fn stop_waiting(&mut self) -> Result<(), Error> {
        let thread = self.thread();
        self.at_edge(call::between_calls(thread, || {
            if thread.deferred_part().is_some() {
                wind_down::give_up(thread);
            }
            Ok(())
        }))
    }

    /// Ends a wind-down whose change is not wanted after all. What has run its drain hook restarts.
    ///
    /// # Errors
    /// `Busy` inside a call, or after a panic has cut a change short. A restart that fails is only
    /// logged.
    pub fn call_off_wind_down(&mut self) -> Result<(), Error> {
        let result = self.operate(&mut |operation| {
            operation.get().tables().jobs().set_stop_deadline(None);
            Ok(())
        });
        self.reopen(false);
        result
    }

    fn change(&mut self, work: Work<'_>) -> Result<(), Error> {
        let result = self.operate(work);
        self.reopen(true);
        result
    }

    /// Restarts what has wound down for a change that did not come to it.
    fn reopen(&mut self, may_wait: bool) {
        let thread = self.thread();
        if thread.deferred_part().is_none() || thread.gate().is_busy() {
            return;
        }
        if wind_down::is_left_over(thread) {
            let reopened = self.operate(&mut |operation| wind_down::reopen(operation, may_wait));
            let thread = self.thread();
            call::as_host(thread, || {
                _ = reopened.inspect_err(|error| report::log_error(thread, error))
            });
        } else if !self.is_winding_down() {
            thread.tables().jobs().set_reopening(false);
        }
    }

    fn is_reopening(&self) -> bool {
        self.thread().tables().jobs().is_reopening()
    }

    fn wait_out(&mut self) -> Result<(), Error> {
        let thread = self.thread();
        if thread.deferred_part().is_none() || !wind_down::wait_out(thread) {
            self.stop_waiting()?;
        }
        Ok(())
    }

    /// Leaves nothing for [`Registry::tend`] to do.
    fn change_fully(
        &mut self,
        attempt: &mut dyn FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let result = self.after_wind_down(attempt);
        if self.is_reopening() && self.wait_out().is_ok() {
            self.reopen(false);
        }
        result
    }

    fn after_wind_down(
        &mut self,
        attempt: &mut dyn FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let result = attempt(self);
            if !self.must_try_again(&result) {
                return result;
            }
            self.wait_out()?;
        }
    }
}
