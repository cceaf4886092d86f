//! All that a rollback needs. A switch takes it before anything stops.
//!
//! The state of the halted modules is not here: the arena's reserve keeps that when they stop.

use super::{lifecycle, resolve};
use crate::declare::abi;
use crate::declare::arguments::Checked;
use crate::declare::dependency::Dependency;
use crate::declare::out::Out;
use crate::declare::record::Hook;
use crate::declare::setting::parse_int;
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::run::parts::PreviousInstance;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, report, settings};
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::{Instance, InstanceName, Object};
use crate::error::{Error, ErrorKind};
use crate::fault::{Outcome, Subject, fault};
use crate::memory::block::{Block, Head};
use crate::memory::chain::{Chain, Link};
use crate::memory::values::Values;
use crate::text::{cut, same};
use core::cell::Cell;

/// The most bytes that a module can hand to its successor.
pub const MAX_HANDOVER: usize = 4096;

struct HaltedModule {
    module: ModuleId,
    settings: Cell<Option<Values>>,
}

impl Head for HaltedModule {
    fn clear(&self) {
        self.settings.take();
    }
}

/// The instance's name follows in the same block.
struct HaltedInstance {
    handle: u64,
    /// The configuration may have come to name another class for it.
    class: (ModuleId, u16),
    settings: Cell<Option<Values>>,
    /// Used if a new instance has taken the row.
    name_block: Cell<Option<InstanceName>>,
}

impl Head for HaltedInstance {
    fn clear(&self) {
        self.settings.take();
        self.name_block.take();
    }
}

/// The modules in the order of their start, and the instances in that of theirs.
#[derive(Default)]
pub(super) struct Rollback {
    modules: Chain<HaltedModule>,
    instances: Chain<HaltedInstance, str>,
}

impl Rollback {
    /// For the modules that the plan halts, their instances, and the instances that `also` picks.
    pub(super) fn reserve(
        thread: &Thread,
        also: &dyn Fn(&Object) -> bool,
    ) -> Outcome<'static, Self> {
        let rollback = Self::default();
        let allocator = thread.allocator();
        let plan = thread.tables().plan();
        let copy = |values: &[Value<'_>]| settings::copy(allocator, values, None).map(Cell::new);
        for module in thread.halted().rev() {
            let halted = HaltedModule {
                module: module.id(),
                settings: copy(module.settings().get())?,
            };
            rollback
                .modules
                .push_front(Block::new(allocator, Link::new(halted), 0)?);
        }
        let live = thread
            .objects()
            .live()
            .filter(|object| object.is_instance());
        for object in live.filter(|object| plan.is_halted(object.module()) || also(object)) {
            let name_block = Cell::new(Some(Instance::name_block(allocator, object.name())?));
            let halted = HaltedInstance {
                handle: object.handle(),
                class: (object.module(), object.class()),
                settings: object.with_settings(copy)?,
                name_block,
            };
            let block = Block::text(allocator, Link::new(halted), &Subject::Text(object.name()))?;
            let earlier = rollback
                .instances
                .iter()
                .take_while(|other| other.handle < object.handle())
                .last();
            earlier
                .map_or(&rollback.instances, |earlier| earlier.head().rest())
                .push_front(block);
        }
        Ok(rollback)
    }

    pub(super) fn has_instance(&self, name: &str) -> bool {
        self.instances
            .iter()
            .any(|halted| same(halted.tail(), name))
    }

    /// Room for one handover at a time: as much of the limit as the arena has.
    pub(super) fn scratch(&self, thread: &Thread) -> Option<Block> {
        let records = |id| thread.modules().get(id).note().records();
        let hands_over = |id| records(id).hook(Hook::Handover).is_some();
        let mut sizes = (0..MAX_HANDOVER.ilog2()).map(|halvings| MAX_HANDOVER >> halvings);
        let is_needed = self.modules.iter().any(|halted| hands_over(halted.module));
        is_needed.then(|| sizes.find_map(|size| Block::new(thread.allocator(), (), size).ok()))?
    }

    /// Stops the halted modules, last started first, each after its `handover` hook. It ends early if there is no
    /// room for what a hook gives.
    pub(super) fn halt(&self, thread: &Thread, scratch: &mut [u8]) -> Outcome<'static> {
        while let Some(module) = thread.halted().next_back() {
            hand_over(thread, module, scratch)?;
            lifecycle::stop(thread, module);
        }
        let is_halted = |object: &Object| {
            self.instances
                .iter()
                .any(|halted| halted.handle == object.handle())
        };
        thread
            .parts()
            .objects()
            .inspect(|part| (part.end)(thread, &is_halted));
        Ok(())
    }

    /// Starts again whatever was halted, as it was. It takes no memory but the reserve's. The error
    /// is that of the first whose own start now fails.
    pub(super) fn restore(&self, thread: &Thread) -> Result<(), Error> {
        let mut result = Ok(());
        for halted in self.modules.iter() {
            let module = thread.modules().get(halted.module);
            if !module.is(State::Running) {
                module.settings().replace(halted.settings.take());
                restart(thread, module);
            }
            if module.has_failed() {
                result = result.and(Err(module.fault().into()));
            }
        }
        let Some(part) = thread.parts().objects() else {
            return result;
        };
        for halted in self.instances.iter() {
            let previous = PreviousInstance {
                class: halted.class,
                settings: halted.settings.take(),
                name_block: halted.name_block.take(),
            };
            result = result.and((part.restart_instance)(thread, halted.tail(), previous));
        }
        result
    }
}

fn restart(thread: &Thread, module: &Module) {
    let lost = module
        .image()
        .dependencies()
        .filter(Dependency::is_required)
        .find_map(|need| {
            let other = thread.modules().find(need.name)?;
            (!other.is(State::Running)).then_some((need, other))
        });
    match lost {
        Some((need, other)) => resolve::skip_for(thread, module, need, other),
        None => lifecycle::start_or_fail(thread, module),
    }
}

/// Keeps what the module's hook gives. A failure of the hook itself is only logged.
fn hand_over(thread: &Thread, module: &Module, scratch: &mut [u8]) -> Outcome<'static> {
    let Some(record) = module.note().records().hook(Hook::Handover) else {
        return Ok(());
    };
    let (name, version) = cut(record.text, b' ');
    let is_short = scratch.len() < MAX_HANDOVER;
    let mut out = Out::new(scratch);
    let own = thread.context(module);
    let hook = (name, record.callback);
    match call::run(thread, own, hook, Checked::NONE, abi::TEXT, &mut out) {
        Ok(()) => {
            let version = parse_int(version).unwrap_or(0) as u32;
            let bytes = out.value().as_bytes().unwrap_or_default();
            let leftovers = thread.leftovers();
            let kept = leftovers.add_handover(thread.allocator(), module.id(), version, bytes);
            kept.map_err(|fault| thread.message().about(module.name(), fault))
        }
        Err(fault) if fault.kind() == ErrorKind::BufferTooSmall && is_short => {
            let error = thread.message().explain(fault);
            Err(thread.message().within(&error, fault!(NoRoomForHandover)))
        }
        Err(fault) => {
            report::log_error(thread, &thread.message().explain(fault));
            Ok(())
        }
    }
}
