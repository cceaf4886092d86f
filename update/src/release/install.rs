//! `install`: from an offer, through its checks and its switch, to its trial.

use super::admission::Admission;
use super::attempt::{Key, reason, reverted};
use super::incoming::{Incoming, reopen};
use super::keeper::clear_away;
use super::ledger::Ledger;
use super::outcome::{Outcome, Progress};
use super::store::Store;
use super::switch::Switch;
use super::verdict::{higher_in_image, strikes_of, version_of};
use crate::bundle::{self, Signer, Step, Summary, Unpacker};
use crate::data;
use crate::libraries::declared_name;
use crate::offer::Offer;
use core::fmt::Write;
use modreg::keys::AddonName;
use modreg::text::{MAX_NAME, file_stem};
use modreg::{Direction, Error, ErrorKind, Registry, error};
use modreg_dynload::image;
use modreg_dynload::isolation::Section;
use modreg_linux::config::installed::{self, Name};
use modreg_linux::config::journal::{Entry, Journal, State};
use modreg_linux::sys::background::Background;
use modreg_linux::sys::{Files, GuardedFd, Path};

/// The longest id of an attempt, in bytes.
const MAX_ID: usize = 64;

/// The options of a command that concerns a release.
#[derive(Clone, Default)]
pub struct Options {
    /// The trial waits for `commit`.
    pub is_held: bool,
    /// A lower version is allowed.
    pub is_older: bool,
    pub(super) id: heapless::String<MAX_ID, u8>,
}

impl Options {
    /// Names the attempt.
    ///
    /// # Errors
    /// `id` is not one word of up to 64 printable ASCII characters.
    pub fn set_id(&mut self, id: &str) -> Result<(), Error> {
        let is_word = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic());
        self.id = (id.try_into().ok().filter(|_| is_word)).ok_or_else(|| {
            error!(
                Arguments,
                "an id is one word of up to {MAX_ID} printable ASCII characters"
            )
        })?;
        Ok(())
    }
}

/// A release that has passed its checks so far.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    /// The name that it is installed under.
    pub name: &'a str,
    /// Whether a `trusted_key` has signed it.
    pub is_signed: bool,
    /// If it or one of its add-ons goes down in version: that, in words.
    pub downgrade: Option<&'a str>,
    /// Whether the command allows that.
    pub is_older: bool,
}

/// May refuse a candidate.
pub(super) type Permit<'a> = &'a mut dyn FnMut(&Registry<'_>, &Candidate<'_>) -> Result<(), Error>;

/// What an offer has turned out to be.
struct Description {
    name: Name,
    version: image::Version,
    members: heapless::String<{ 32 * (MAX_NAME + 1) }, u16>,
    is_bundle: bool,
    signer: Signer,
}

impl Description {
    fn of_bundle(summary: &Summary) -> Result<Self, Error> {
        let mut members = heapless::String::new();
        for name in &summary.addons {
            let slash = if members.is_empty() { "" } else { "/" };
            let _ = write!(members, "{slash}{name}");
        }
        Ok(Self {
            name: installed::name(&summary.name)
                .ok_or_else(|| error!(Invalid, "{} cannot be a release's name", summary.name))?,
            version: summary.version.as_str().try_into().unwrap_or_default(),
            members,
            is_bundle: true,
            signer: summary.signer,
        })
    }

    /// Checks a loose file as a load would, without running any of it.
    fn of_file(registry: &mut Registry<'_>, path: &str) -> Result<Self, Error> {
        let mut found = None;
        let examined = registry.examine(path, &mut |name, version| {
            found = installed::name(name).zip(version.try_into().ok())
        });
        match examined {
            // The loader has checked the file, but cannot take it in this process. The switch stages it.
            Err(error) if error.kind() == ErrorKind::NeedsRestart => {
                let declared = declared_name(&Files::default().open(path)?);
                let name = declared.or_else(|| installed::name(file_stem(path)));
                found = name.map(|name| (name, version_of(path)));
            }
            examined => examined?,
        }
        let (name, version) = found.ok_or_else(|| {
            error!(
                Invalid,
                "{path}: {} cannot be the name of an installed add-on, or its version is longer than 255 bytes",
                file_stem(path)
            )
        })?;
        let section = Section {
            config: registry.config(),
            addon: AddonName::of_module(&name),
        };
        Ok(Self {
            members: name.as_str().try_into().unwrap_or_default(),
            is_bundle: false,
            // Whichever key it is, a loose file replaces no other add-on.
            signer: match section.is_signed() {
                true => Signer::Vendor,
                false => Signer::Unchecked,
            },
            name,
            version,
        })
    }

    fn entry(&self) -> Entry<'_> {
        Entry {
            name: &self.name,
            version: &self.version,
            members: &self.members,
            is_bundle: self.is_bundle,
            ..Entry::default()
        }
    }
}

/// A loose add-on, which a thread copies while the loop serves.
struct Loose {
    offer: Offer,
    incoming: Incoming,
    copied: Result<(), Error>,
}

impl Loose {
    /// Checks the finished copy, and gives it its module's name.
    #[inline(never)]
    fn describe(&self, registry: &mut Registry<'_>) -> Result<Description, Error> {
        self.copied.clone()?;
        let [copy, ..] = self.incoming.copies(&self.offer)?;
        let name = Description::of_file(registry, copy.as_str())?.name;
        self.incoming.name_files(&self.offer, &name)?;
        Description::of_file(registry, self.incoming.file(&name, ".so")?.as_str())
    }
}

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
enum Stage {
    Offered([GuardedFd; 5]),
    /// The unpacker is declared first, so that it has stopped before its folder is erased.
    Unpacking(Unpacker, Incoming),
    Copying(Background<Loose>),
    /// Its files are in their place, and the journal says that it is starting.
    Switching(Key),
}

impl Stage {
    /// Starts the thread that brings an offer's files into `incoming`.
    #[inline(never)]
    fn receiving(offer: Offer, incoming: Incoming) -> Result<Self, Error> {
        let source = reopen(&offer.files[0])?;
        if cfg!(feature = "bundles") && bundle::is_bundle(source.raw()) {
            let unpacker = Unpacker::start(source, incoming.contents()?)?;
            return Ok(Self::Unpacking(unpacker, incoming));
        } else if bundle::is_bundle(source.raw()) {
            return Err(error!(
                Unsupported,
                "this build takes no bundles: build it with the feature bundles"
            ));
        }
        let mut job = Background::new(Loose {
            offer,
            incoming,
            copied: Ok(()),
        })?;
        job.run(|it| it.copied = it.incoming.fill(&it.offer))?;
        Ok(Self::Copying(job))
    }
}

/// An install that is under way.
pub(super) struct Install {
    /// What the client calls the file.
    pub(super) path: Path,
    stage: Stage,
}

/// What an install works with.
pub(super) struct Context<'a, 'p, 'r> {
    pub(super) ledger: &'a Ledger,
    pub(super) registry: &'a mut Registry<'r>,
    pub(super) options: &'a Options,
    pub(super) permit: Permit<'p>,
}

impl Context<'_, '_, '_> {
    /// Makes every check that can be made. Gives the attempt that this one repeats, if it does.
    fn admit(
        &mut self,
        description: &Description,
        incoming: Option<&Incoming>,
    ) -> Result<Option<Key>, Error> {
        let admission = Admission {
            ledger: self.ledger,
            registry: self.registry,
            store: &Store::open(self.registry.config())?,
            new: description.entry(),
            incoming,
        };
        let repeated = admission.repeated(&self.options.id, self.options.is_held);
        let downgrade = admission.downgrade().filter(|_| repeated.is_none());
        let candidate = Candidate {
            name: &description.name,
            is_signed: description.signer != Signer::Unchecked,
            downgrade: downgrade.as_ref().map(Error::message),
            is_older: self.options.is_older,
        };
        (self.permit)(self.registry, &candidate)?;
        admission.check_members(description.signer)?;
        if let Some(incoming) = incoming.filter(|_| description.is_bundle) {
            admission.check_settings(incoming)?;
        }
        match downgrade.filter(|_| !self.options.is_older) {
            Some(downgrade) => Err(error!(Denied, "{downgrade}: add --older if that is meant")),
            None => Ok(repeated.as_ref().map(Key::of)),
        }
    }

    /// Records the attempt, and then moves its files to their place.
    #[inline(never)]
    fn publish(&self, description: &Description, incoming: &Incoming) -> Result<Key, Error> {
        let config = self.registry.config();
        let mut store = self.ledger.claim(self.registry)?;
        let mut over = heapless::String::<2048, u16>::new();
        for member in description.entry().members() {
            let file = incoming.file(member, ".so")?;
            if let Some(higher) = higher_in_image(config, member, &version_of(file.as_str())) {
                write!(over, "{member}={higher} ")
                    .map_err(|_| error!(Full, "the image's versions are too long to record"))?;
            }
        }
        let entry = Entry {
            number: store.free_number(&description.name)?,
            state: State::Starting,
            is_held: self.options.is_held,
            data_mark: data::mark(config),
            id: &self.options.id,
            over: &over,
            ..description.entry()
        };
        let mut next = store.journal.successor()?;
        next.next_number = entry.number + 1;
        for entry in [entry].into_iter().chain(store.journal.entries()) {
            next.push(&entry)?;
        }
        next.check_reserve()?;
        self.ledger.write(&mut store, &next)?;
        let key = Key::of(&entry);
        let published = store.publish(&incoming.contents()?, &entry);
        published.inspect_err(|error| self.abandon(&mut store, &key, error))?;
        Ok(key)
    }

    /// If this fails, the entry stays `Starting`, and so never runs.
    fn abandon(&self, store: &mut Store, key: &Key, error: &Error) {
        let _ = (self.ledger).revert(self.registry, store, key, &reason(error));
        clear_away(self.registry.config(), store);
    }

    /// The journal in which the attempt is the newest, in this state. Of the others of its name
    /// there stay the one that runs and the last two committed ones.
    fn accepted(
        &self,
        store: &Store,
        key: &Key,
        state: State,
        why: &str,
    ) -> Result<Journal, Error> {
        let config = self.registry.config();
        let new = store.get(key).filter(|it| it.state == State::Starting);
        let new = new.ok_or_else(|| error!(Cancelled, "{} was uninstalled meanwhile", key.name))?;
        let replaced = reason(&format_args!("{} took its place", new.version));
        let current = self.ledger.wanted(config, &store.journal, &key.name);
        let mut committed = 0..2;
        let mut next = store.journal.successor()?;
        next.push(&Entry {
            state,
            runs: (state == State::Trial).into(),
            strikes: strikes_of(config, store, &new),
            reason: why,
            ..new
        })?;
        for entry in store.journal.entries().filter(|entry| !key.is(entry)) {
            let set_aside = self.ledger.why_set_aside(&entry);
            match (entry.state, &set_aside) {
                _ if entry.name != key.name || !entry.is_live() => next.push(&entry)?,
                // It is no step on the way back, since it was not what ran. Its data waits for a commit.
                (_, Some(why)) => next.push(&Entry {
                    folders: entry.folders,
                    ..reverted(entry, why)
                })?,
                (State::Committed, _) if committed.next().is_none() => {}
                (State::Committed, _) => next.push(&entry)?,
                // The runs of the board count against the one that is in force.
                (State::Trial, _) if current == Some(entry) => next.push(&Entry {
                    runs: entry.runs * u32::from(state == State::Staged),
                    ..entry
                })?,
                _ => next.push(&reverted(entry, &replaced))?,
            }
        }
        Ok(next)
    }

    /// Switches to a published attempt, and records what came of that.
    #[inline(never)]
    fn switch(&mut self, key: &Key) -> Result<(), Error> {
        let ledger = self.ledger;
        let mut store = ledger.claim(self.registry)?;
        let on_trial = self.accepted(&store, key, State::Trial, "")?;
        let place = (store.dir(), &on_trial);
        let switched = Switch::plan(ledger, self.registry.config(), place, &key.name)
            .and_then(|switch| switch.run(self.registry, Direction::Forward));
        if self.registry.must_try_again(&switched) {
            return switched;
        }
        let next = match switched {
            Err(error) if error.kind() == ErrorKind::NeedsRestart => {
                self.accepted(&store, key, State::Staged, &reason(&error))
            }
            switched => switched.map(|()| on_trial),
        };
        let recorded = next.and_then(|next| ledger.record(self.registry, &mut store, next));
        match &recorded {
            Ok(()) => clear_away(self.registry.config(), &store),
            // If the new release runs, the next review goes back, since the journal does not choose it.
            Err(error) => self.abandon(&mut store, key, error),
        }
        ledger.set_stuck(&key.name, None);
        ledger.has_changed.set(true);
        recorded
    }
}

impl Install {
    pub(super) fn new(Offer { path, files }: Offer) -> Self {
        let stage = Stage::Offered(files);
        Self { path, stage }
    }

    /// Goes on as far as it can. After a failure that `Registry::must_try_again` picks, call it again.
    pub(super) fn attempt(&mut self, context: &mut Context<'_, '_, '_>) -> Result<Progress, Error> {
        let file = self.path.as_str();
        let within = |error: Error| match error.message().starts_with("install ") {
            true => error,
            false => error.within(&file),
        };
        let done = |key| Progress::Done(Outcome::of(Some(key)));
        loop {
            let (description, incoming) = match &mut self.stage {
                Stage::Offered(files) => {
                    // A journal that is to be left alone is found out before anything is written.
                    let incoming = Incoming::new(Store::open(context.registry.config())?.dir())?;
                    let offer = Offer {
                        path: self.path.clone(),
                        files: core::mem::take(files),
                    };
                    self.stage = Stage::receiving(offer, incoming).map_err(within)?;
                    continue;
                }
                // This lets the linker drop the reader of bundles.
                Stage::Unpacking(..) if !cfg!(feature = "bundles") => unreachable!(),
                Stage::Unpacking(unpacker, incoming) => {
                    let step = unpacker.step(context.registry.config()).map_err(within)?;
                    let summary = unpacker.summary().filter(|_| step != Step::Wait);
                    let Some(description) = summary.map(Description::of_bundle).transpose()? else {
                        return Ok(Progress::Pending(Some(unpacker.fd())));
                    };
                    if step == Step::Verified {
                        context.admit(&description, None).map_err(within)?;
                        continue;
                    }
                    (description, &*incoming)
                }
                Stage::Copying(job) => {
                    let fd = job.fd();
                    let Some(loose) = job.get() else {
                        return Ok(Progress::Pending(Some(fd)));
                    };
                    let incoming = &loose.incoming;
                    let description = loose.describe(context.registry);
                    (
                        description.map_err(|it| incoming.as_offered(file, &it))?,
                        incoming,
                    )
                }
                Stage::Switching(key) => return context.switch(key).map(|()| done(key.clone())),
            };
            let admitted = context.admit(&description, Some(incoming));
            if let Some(repeated) = admitted.map_err(|it| within(incoming.as_offered(file, &it)))? {
                return Ok(done(repeated));
            }
            self.stage = Stage::Switching(context.publish(&description, incoming)?);
        }
    }
}
