//! The new versions of the add-ons that a switch replaces: finding, checking and opening them.

use super::{lifecycle, resolve};
use crate::code::image::{Image, Position};
use crate::declare::dependency::{Dependency, Relation};
use crate::declare::state::State;
use crate::engine::addons::{candidates, open, stage};
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::plan::{Before, Need};
use crate::fault::{Fault, Outcome, fault};
use crate::memory::block::{Block, Head};
use crate::memory::chain::{Chain, Link};
use crate::text::same;

/// The other version of a module: first the new one, and once they are exchanged the old.
struct Version {
    module: ModuleId,
    image: Image,
}

impl Head for Version {
    fn clear(&self) {
        self.image.swap(&Image::default());
    }
}

#[derive(Default)]
pub(super) struct Versions(Chain<Version>);

impl Versions {
    /// Adds the version of a running add-on that its source now has at `position`.
    pub(super) fn fetch(
        &self,
        thread: &Thread,
        module: &Module,
        position: Position,
    ) -> Outcome<'static> {
        let request = module.image().request().unwrap_or("");
        match candidates::fetch(thread, request, position, true)? {
            Some(new) => self.add(thread, module, new),
            None => Err(thread.message().about(module.name(), fault!(FileGone))),
        }
    }

    /// Plans to halt a running add-on, and to start it again as `image`.
    pub(super) fn add(&self, thread: &Thread, module: &Module, image: Image) -> Outcome<'static> {
        // An add-on that goes by an alias tells its name only when it is opened.
        let is_same_module = match (image.alias(), module.image().alias()) {
            (None, None) => image.name() == module.name(),
            (new, old) => new.is_some() && old.is_some(),
        };
        if !is_same_module {
            return Err(thread.message().detach(renamed(module, &image)));
        }
        let version = Link::new(Version {
            module: module.id(),
            image,
        });
        self.0
            .end()
            .push_front(Block::new(thread.allocator(), version, 0)?);
        thread.plan(module).halt();
        Ok(())
    }

    /// The new version of a module, if it has one.
    pub(super) fn of(&self, module: &Module) -> Option<&Image> {
        let mut all = self.0.iter().map(|version| version.head());
        all.find(|version| version.module == module.id())
            .map(|version| &version.image)
    }

    /// The version that a module has after the switch.
    pub(super) fn after<'a>(&'a self, module: &'a Module) -> &'a Image {
        self.of(module).unwrap_or(module.image())
    }

    /// Each module that stays, with its new version.
    fn all<'a>(&'a self, thread: &'a Thread) -> impl Iterator<Item = (&'a Module, &'a Image)> {
        let all = self
            .0
            .iter()
            .map(|version| (thread.modules().get(version.module), &version.head().image));
        all.filter(|(module, _)| thread.plan(module).need() >= Need::Kept)
    }

    /// Checks the modules as they will be after the switch, as far as their notes show. It finds
    /// what the new versions require.
    pub(super) fn check<'a>(&'a self, thread: &'a Thread) -> Outcome<'a> {
        let goes =
            |module: &&Module| self.of(module).is_some() || thread.plan(module).need() < Need::Kept;
        let old_versions = thread.modules().running().filter(goes);
        let mut freed: usize = old_versions
            .map(|module| module.note().function_count())
            .sum();
        for (module, new) in self.all(thread) {
            lifecycle::admit_beside(thread, module, (new.note(), true), &|other| {
                will_run(thread, other).then(|| self.after(other))
            })?;
            let room = thread.functions().check_room(new.note(), freed);
            room.map_err(|fault| thread.message().about(new.place(), fault))?;
            freed = freed.saturating_sub(new.note().function_count());
            if let Some(part) = thread.parts().settings() {
                (part.build)(thread, thread.allocator(), new.note())?;
            }
            for name in new.requirements() {
                let lead = fault!(Needs, new.place(), name);
                stage::dependency(thread, new, name)
                    .map_err(|fault| thread.message().within(&lead, fault))?;
            }
        }
        for user in thread.modules().all().filter(|user| will_run(thread, user)) {
            for need in self.after(user).dependencies() {
                let lead = fault!(Needs, user.name(), need.name);
                self.check_dependency(thread, user, need)
                    .map_err(|fault| thread.message().within(&lead, fault))?;
            }
        }
        Ok(())
    }

    /// Refuses a dependency that the switch would break. The resolver judges all others.
    fn check_dependency<'a>(
        &'a self,
        thread: &'a Thread,
        user: &Module,
        need: Dependency<'a>,
    ) -> Outcome<'a> {
        let Some(used) = thread.modules().find(need.name) else {
            return Ok(());
        };
        if self.of(user).is_none() && user.image().only_follows(thread.config(), need.name) {
            return Ok(());
        }
        let version = self.after(used).note().version();
        let is_changed = self.of(user).is_some() || self.of(used).is_some();
        match need.relation {
            Relation::Conflicts => Ok(()),
            Relation::Optional if !will_run(thread, used) => Ok(()),
            _ if thread.plan(used).is_unloaded() => Err(fault!(DependencyUnloaded)),
            _ if is_changed && !need.accepts(version) => Err(resolve::out_of_range(need, version)),
            _ => Ok(()),
        }
    }

    /// Opens the new versions while the old ones serve.
    pub(super) fn open<'a>(&'a self, thread: &'a Thread) -> Outcome<'a> {
        for (module, new) in self.all(thread) {
            let opened = open::image(thread, module, new);
            new.announce(false, thread.config());
            opened.map_err(|error| thread.message().record(error))?;
            if !same(new.name(), module.name()) {
                return Err(renamed(module, new));
            }
        }
        Ok(())
    }

    /// Puts the new versions in their rows. Doing it again puts the old ones back.
    pub(super) fn exchange(&self, thread: &Thread) {
        for version in self.0.iter() {
            thread
                .modules()
                .exchange(thread.modules().get(version.module), &version.image);
        }
    }
}

/// Whether the switch fails unless the module runs afterwards.
fn will_run(thread: &Thread, module: &Module) -> bool {
    let plan = thread.plan(module);
    plan.before() == Before::Absent || module.is(State::Running) && plan.need() >= Need::Kept
}

fn renamed<'a>(module: &'a Module, new: &'a Image) -> Fault<'a> {
    fault!(Renamed, new.place(), new.name(), module.name())
}
