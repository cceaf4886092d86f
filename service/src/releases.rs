//! What a shell or a service keeps of the releases, and how its loop tends them.

#[cfg(feature = "dlopen")]
pub use with_addons::*;
#[cfg(not(feature = "dlopen"))]
pub use without_addons::*;

#[cfg(feature = "dlopen")]
mod with_addons {
    use crate::doc::Doc;
    use crate::session::Session;
    use crate::words::{self, ItemRoom};
    use core::cell::RefCell;
    use core::time::Duration;
    use modreg::text::{cut, hash};
    use modreg::{Error, Recipient, Registry, Ticket, error};
    use modreg_update::{Row, data};

    pub use modreg_update::Releases;

    /// Runs the trials, and takes back the releases that fail. Call it after each `Registry::tend`.
    /// No object of one of `sessions` keeps a failed release running.
    pub fn tend<'r>(
        releases: &'r Releases,
        registry: &mut Registry<'r>,
        sessions: &mut dyn Iterator<Item = &RefCell<Session>>,
    ) {
        releases.tend(registry, probe);
        releases.clear_the_way(registry, &mut |is_in_the_way| {
            for session in &mut *sessions {
                session
                    .borrow()
                    .held
                    .release_those_of(registry, is_in_the_way);
            }
        });
    }

    /// Starts a call that is spelt as in the shell. It can name no object.
    #[inline(never)]
    fn probe<'r>(
        registry: &Registry<'r>,
        text: &str,
        timeout: Option<Duration>,
        recipient: &'r dyn Recipient,
    ) -> Result<Ticket, Error> {
        let mut line = heapless::Vec::<u8, { modreg::MAX_VALUE }>::from_slice(text.as_bytes())
            .unwrap_or_default();
        let mut words = words::split(&mut line)?.into_iter();
        let name = words.next().unwrap_or_default().text()?;
        let (target, method) = cut(name, b'.');
        let signature = match registry.module(target) {
            Ok(_) => registry.signature(name),
            Err(_) => registry.method_signature(registry.instance(target)?, method),
        }?;
        let mut items = ItemRoom::default();
        let handles =
            &mut |name: &str| Err(error!(Denied, "a probe cannot pass the object {name}"));
        let args = words::arguments(&mut words, signature, &mut items, &[], handles)
            .map_err(|error| error.within(&name))?;
        registry.begin_request()?;
        let ticket = registry.start_call(name, &args, timeout, recipient);
        registry.end_request().and(ticket)
    }

    /// Writes what tells one attempt from another.
    pub(crate) fn describe(doc: &mut Doc<'_>, row: &Row<'_>) {
        (row.texts().into_iter()).for_each(|(key, text)| doc.text(key, text));
    }

    /// Writes the data folders that are kept for an add-on beside its own.
    fn kept_data(doc: &mut Doc<'_>, registry: &Registry<'_>, addon: &str) {
        data::each_kept(registry.config(), addon, &mut |kept| {
            doc.object("", |doc| {
                doc.text("addon", addon);
                doc.text("path", kept.path);
                doc.plain("data_version", &kept.version);
                doc.flag("original", kept.is_original);
            })
        });
    }

    /// Shows `visit` the name, version and state of each attempt, newest first, and whether it is in force.
    pub(crate) fn each_summary(
        releases: &Releases,
        registry: &Registry<'_>,
        visit: &mut dyn FnMut([&str; 3], bool),
    ) -> Result<(), Error> {
        releases.each(registry.config(), &mut |row| {
            let [name, version, state, ..] = row.texts().map(|(_, text)| text);
            visit([name, version, state], row.is_current);
        })
    }

    /// The command `releases`.
    pub(crate) fn list(
        doc: &mut Doc<'_>,
        key: &str,
        releases: &Releases,
        registry: &Registry<'_>,
    ) -> Result<(), Error> {
        let mut result = Ok(());
        doc.object(key, |doc| {
            doc.list("releases", |doc| {
                result = releases.each(registry.config(), &mut |row| {
                    doc.object("", |doc| {
                        describe(doc, &row);
                        doc.flag("current", row.is_current);
                        doc.flag("held", row.is_held());
                        doc.list("addons", |doc| row.addons().for_each(|it| doc.text("", it)));
                    })
                });
            });
            // An add-on may be in several attempts, and its data outlasts them all.
            let mut seen = heapless::Vec::<u32, 256>::new();
            doc.list("kept_data", |doc| {
                let mut show = |addon: &str| {
                    if !seen.contains(&hash(addon)) && seen.push(hash(addon)).is_ok() {
                        kept_data(doc, registry, addon);
                    }
                };
                let _ = releases.each(registry.config(), &mut |row| {
                    row.addons().for_each(&mut show)
                });
                registry.modules().for_each(|module| show(module.name()));
            });
        });
        result
    }
}

/// A static program loads no add-ons, so it has no releases.
#[cfg(not(feature = "dlopen"))]
mod without_addons {
    use crate::doc::Doc;
    use crate::session::Session;
    use core::cell::RefCell;
    use core::time::Duration;
    use modreg::{Config, Error, Registry};

    #[derive(Default)]
    pub struct Releases;

    impl Releases {
        pub const fn new() -> Self {
            Self
        }

        pub fn be_brief(&self) {}

        pub fn start(
            &self,
            registry: &mut Registry<'_>,
            addons: &[&str],
            report: Option<&mut dyn FnMut(&Error)>,
        ) -> Result<(), Error> {
            registry.start_with(addons, report)
        }

        pub fn timeout(&self, _: &Registry<'_>) -> Option<Duration> {
            None
        }

        pub fn needs_restart(&self, _: Config<'_>) -> bool {
            false
        }

        pub fn close(&self, _: Config<'_>) {}
    }

    pub fn tend(
        _: &Releases,
        _: &mut Registry<'_>,
        _: &mut dyn Iterator<Item = &RefCell<Session>>,
    ) {
    }

    pub(crate) fn each_summary(
        _: &Releases,
        _: &Registry<'_>,
        _: &mut dyn FnMut([&str; 3], bool),
    ) -> Result<(), Error> {
        Ok(())
    }

    pub(crate) fn list(
        doc: &mut Doc<'_>,
        key: &str,
        _: &Releases,
        _: &Registry<'_>,
    ) -> Result<(), Error> {
        doc.object(key, |doc| doc.list("releases", |_| {}));
        Ok(())
    }
}
