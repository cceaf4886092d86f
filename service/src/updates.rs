//! `install`, `commit`, `rollback`, `uninstall` and `wait`, as commands.

use crate::calls::NO_WAIT_IN_GROUP;
use crate::commands::Command;
use crate::doc::Doc;
use crate::request::Request;
use crate::session::{PendingUpdate, Wait};
use crate::verbs::Verb;
use crate::{install, releases};
use modreg::{Error, error};
use modreg_update::{Options, Outcome, Progress, Update};

impl Command<'_, '_> {
    /// Checks the client's rights, and takes the files that an install is to read.
    fn prepare(&mut self, verb: &Verb, request: Request<'_>) -> Result<Update, Error> {
        let registry = &*self.registry;
        let name = verb.name();
        if !self.session.peer.may_ever(registry.config(), name) {
            let subject = if name == "install" {
                ""
            } else {
                request.subject
            };
            return Err(self.session.deny(registry, self.stats, name, subject));
        }
        request.check(verb)?;
        let mut options = Options::default();
        options.is_held = request.is_held;
        options.is_older = request.is_older;
        request.id.map_or(Ok(()), |id| options.set_id(id))?;
        if name == "install" {
            // What is judged is the file, and not what the command calls it.
            let offer = install::offer(self.session, registry, self.stats, request.subject)?;
            return Ok(Update::install(offer, options));
        }
        let mut update = Update::named(name, request.subject, options)?;
        // An id that no release has acts on nothing.
        let release = update.release(registry.config());
        if !release.is_empty() {
            self.session.permit(registry, self.stats, name, release)?;
        }
        Ok(update)
    }

    pub(crate) fn request(
        &mut self,
        verb: &Verb,
        request: Request<'_>,
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        let prepared = self.prepare(verb, request).and_then(|update| {
            match (self.session.grouped, self.session.remote) {
                (false, _) => Ok(update),
                (true, true) => Err(error!(Busy, "it may have to wait, and {NO_WAIT_IN_GROUP}")),
                (true, false) => Err(error!(Busy, "it cannot run between begin and end")),
            }
        });
        if let Some(error) = prepared.as_ref().err().filter(|_| verb.is_audited) {
            self.audit(&verb.name(), Some(error.message()));
        }
        self.update(prepared?, doc)
    }

    /// Writes the reply, unless the session has to wait.
    pub(crate) fn update(&mut self, mut update: Update, doc: &mut Doc<'_>) -> Result<(), Error> {
        let progress = update.attempt(self.releases, self.registry, &mut |registry, candidate| {
            install::permit(self.session, registry, self.stats, candidate)
        });
        let result = progress.as_ref().map(drop).map_err(Error::clone);
        if let Ok(Progress::Pending(source)) = progress {
            self.session.wait = Wait::Update(PendingUpdate::new(update, source));
        } else if self.registry.must_try_again(&result) {
            self.session.wait = Wait::Update(PendingUpdate::new(update, None));
            return Ok(());
        } else if !update.only_waits() {
            if result.is_err() && !self.registry.is_winding_down() {
                // It may have failed before it came to the modules that have wound down for it.
                let _ = self.registry.call_off_wind_down();
            }
            self.audit(&update, result.as_ref().err().map(Error::message));
        }
        if let Ok(Progress::Done(outcome)) = &progress {
            self.report(outcome, doc);
        }
        result
    }

    /// Text says nothing, unless a restart is needed.
    fn report(&self, outcome: &Outcome, doc: &mut Doc<'_>) {
        outcome.show(self.releases, self.registry.config(), &mut |row| {
            let [(_, name), (_, version), ..] = row.texts();
            let needs_restart = row.is_staged() || outcome.needs_restart;
            if doc.json {
                doc.object(doc.result_key(), |doc| {
                    releases::describe(doc, &row);
                    doc.flag("needs_restart", needs_restart);
                });
            } else if needs_restart {
                let state = if row.is_staged() {
                    "staged"
                } else {
                    "reverted"
                };
                let line = format_args!("{name} {version} is {state}, and needs a restart");
                doc.show(doc.result_key(), &line);
            }
        });
    }
}
