//! The commands that change at most their own session.

use crate::calls::{self, NO_WAIT_IN_GROUP};
use crate::commands::Command;
use crate::doc::Doc;
use crate::health::Survey;
use crate::session::Wait;
use crate::verbs::Verb;
use crate::{complete, describe, events, help, log, metrics, releases};
use modreg::text::cut;
use modreg::{Error, error};

/// The error for a command whose code only a Cargo feature brings.
fn left_out(verb: &Verb, feature: &str) -> Error {
    let name = verb.name();
    error!(
        Unsupported,
        "{name}: this board is built without the Cargo feature {feature}"
    )
}

impl Command<'_, '_> {
    pub(crate) fn health(&mut self, survey: Survey, doc: &mut Doc<'_>) -> Result<(), Error> {
        if survey.conclude(self.registry, doc)? {
            return Ok(());
        } else if self.session.grouped && self.session.remote {
            return Err(error!(
                Busy,
                "a health hook has yet to answer, and {NO_WAIT_IN_GROUP}"
            ));
        }
        self.session.wait = Wait::Health(survey);
        Ok(())
    }

    pub(crate) fn look(
        &mut self,
        verb: &Verb,
        args: &[&str],
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        let registry = &*self.registry;
        let session = &mut *self.session;
        let environment = self.environment;
        let key = doc.result_key();
        let name = args.first().copied();
        match (verb.name(), args) {
            ("list", []) => describe::list(doc, registry, environment),
            ("releases", []) => releases::list(doc, key, self.releases, registry)?,
            ("info", []) => {
                let is_staged = self.releases.needs_restart(registry.config());
                let buffer = calls::room(self.buffer, true);
                describe::info(doc, registry, environment, is_staged, buffer)
            }
            ("info", [name]) => {
                let buffer = calls::room(self.buffer, true);
                describe::info_of(doc, registry, environment, name, buffer)?
            }
            ("stats", [] | [_]) => self.stats.show(doc, registry, environment, name)?,
            ("health", [] | [_]) => {
                let survey = Survey::begin(registry, name)?;
                self.health(survey, doc)?
            }
            ("get", [name]) if cut(name, b'.').1.is_empty() => {
                let value = registry.config().get(name).ok_or_else(|| {
                    error!(
                        NotFound,
                        "{name} is not set: a module's setting is MODULE.KEY"
                    )
                })?;
                doc.value(key, value.into(), &mut |_| 0);
            }
            ("get", [name]) => {
                registry.setting(name, &mut |info| doc.value(key, info.value, &mut |_| 0))?
            }
            ("drop", [name]) => registry.release(session.held.find(registry, name)?)?,
            ("classes", [kind]) => doc.list(key, |doc| {
                registry.classes_of_kind(kind).for_each(|(module, class)| {
                    doc.show("", &format_args!("{module}.{}", class.name()))
                });
            }),
            ("begin", []) if session.remote && !session.has_whole_group => {
                return Err(error!(
                    Arguments,
                    "over the socket, begin stands alone on a short line"
                ));
            }
            ("begin", []) => registry.begin_request().map(|()| session.grouped = true)?,
            ("end", []) => registry.end_request().map(|()| session.grouped = false)?,
            ("watch", [pattern]) => {
                (self.watches)(registry, &|patterns| events::add_pattern(patterns, pattern))?
            }
            ("unwatch", [] | [_]) => {
                (self.watches)(registry, &|patterns| events::remove_pattern(patterns, name))?
            }
            ("metrics", _) if !cfg!(feature = "metrics") => return Err(left_out(verb, "metrics")),
            ("metrics", []) => {
                metrics::ask_health(registry);
                let text = metrics::text(registry, environment, self.stats, self.releases);
                doc.paragraph(&text);
            }
            ("log", [] | [_]) => log::show(doc, registry, environment, name)?,
            ("help", []) => help::list(doc),
            ("help", [_]) | ("complete", _) if !cfg!(feature = "completion") => {
                return Err(left_out(verb, "completion"));
            }
            ("help", [name]) => help::show(doc, registry, self.stats, session, name)?,
            ("complete", [line]) => doc.list(key, |doc| {
                complete::each_word(registry, session, line, &mut |word| doc.text("", word))
            }),
            ("exit", []) => session.ended = true,
            _ => return Err(verb.misuse()),
        }
        Ok(())
    }
}
