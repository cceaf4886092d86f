//! What the operation that is under way knows about each module. Each operation starts it afresh.

use super::modules::{Module, ModuleId, Modules};
use crate::declare::state::State;
use crate::memory::table::{Table, Vector};
use core::cell::Cell;

/// What a module was when the operation began, and so must be again if that fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Before {
    /// The operation brought the module in.
    Absent,
    /// The module was listed, in this state, and not running.
    Idle(State),
    /// The module was running, and the operation leaves it alone.
    Running,
    /// The module was running, and the operation halts it.
    Halted,
}

/// Why a module is there, by the configuration and by the modules that require it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Unknown,
    /// The module stays when the configuration changes.
    Kept,
    /// The module is `required`, or one that is needs it, so quarantine does not keep it out.
    Essential,
}

/// How far the operation has got with starting a module.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    Unseen,
    /// The modules that this one requires have been looked for.
    Gathered,
    /// The module is on the resolver's stack.
    Visiting,
    /// The module has started, or failed to.
    Tried,
    /// The module's file is unusable, so its row is freed when the operation ends.
    Refused,
}

/// What the host asked of a module by name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asked {
    Nothing,
    /// The module must run, so its failure is the operation's.
    Start,
    /// Like `Start`, and the module then outlasts changes of the configuration.
    Load,
    /// The module must go, so nothing makes it needed.
    Unload,
}

pub(crate) struct Row {
    before: Cell<Before>,
    need: Cell<Need>,
    turn: Cell<Turn>,
    asked: Cell<Asked>,
    /// While it is visited: the module below it on the stack, and how many of its dependencies are settled.
    parent: Cell<ModuleId>,
    settled: Cell<u16>,
}

impl Row {
    fn new(_: u16) -> Self {
        Self {
            before: Cell::new(Before::Absent),
            need: Cell::new(Need::Unknown),
            turn: Cell::new(Turn::Unseen),
            asked: Cell::new(Asked::Nothing),
            parent: Cell::new(ModuleId::HOST),
            settled: Cell::new(0),
        }
    }

    /// Forgets all about the module.
    pub(crate) fn reset(&self, before: Before) {
        self.before.set(before);
        self.need.set(Need::Unknown);
        self.turn.set(Turn::Unseen);
        self.asked.set(Asked::Nothing);
    }

    pub(crate) fn before(&self) -> Before {
        self.before.get()
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.before() == Before::Halted
    }

    /// Plans to halt the module, if it is running.
    pub(crate) fn halt(&self) {
        if self.before() == Before::Running {
            self.before.set(Before::Halted);
        }
    }

    pub(crate) fn need(&self) -> Need {
        self.need.get()
    }

    pub(crate) fn is_unloaded(&self) -> bool {
        self.asked() == Asked::Unload
    }

    /// Returns true if the module is needed more than before.
    pub(crate) fn raise(&self, need: Need) -> bool {
        !self.is_unloaded() && self.need.replace(self.need().max(need)) < need
    }

    pub(crate) fn turn(&self) -> Turn {
        self.turn.get()
    }

    pub(crate) fn set_turn(&self, turn: Turn) {
        self.turn.set(turn);
    }

    pub(crate) fn is_wanted(&self) -> bool {
        matches!(self.asked(), Asked::Start | Asked::Load)
    }

    pub(crate) fn asked(&self) -> Asked {
        self.asked.get()
    }

    pub(crate) fn ask(&self, asked: Asked) {
        self.asked.set(asked);
    }

    /// Puts the module on the resolver's stack.
    pub(crate) fn visit(&self, parent: ModuleId) {
        self.turn.set(Turn::Visiting);
        self.parent.set(parent);
        self.settled.set(0);
    }

    pub(crate) fn parent(&self) -> ModuleId {
        self.parent.get()
    }

    pub(crate) fn settled(&self) -> usize {
        self.settled.get().into()
    }

    pub(crate) fn settle_one(&self) {
        self.settled.update(|settled| settled + 1);
    }
}

pub(crate) struct Plan(Table<Row>);

impl Plan {
    pub(crate) fn new(rows: Vector<Row>) -> Self {
        Self(Table::new(rows, Row::new))
    }

    pub(crate) fn begin(&self, modules: &Modules) {
        for module in modules.all() {
            self.of(module).reset(match module.state() {
                State::Running => Before::Running,
                state => Before::Idle(state),
            });
        }
    }

    #[inline(never)]
    pub(crate) fn of(&self, module: &Module) -> &Row {
        module.id().row(self.0.all())
    }

    /// Whether a rollback would stop the module. Never for the host.
    pub(crate) fn is_tentative(&self, id: ModuleId) -> bool {
        self.0
            .all()
            .get(id.index())
            .is_some_and(|row| row.before() != Before::Running)
    }

    /// Never for the host.
    pub(crate) fn is_halted(&self, id: ModuleId) -> bool {
        self.0.all().get(id.index()).is_some_and(Row::is_halted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_ran_is_halted_and_a_need_never_falls() {
        let row = Row::new(0);
        row.halt();
        assert!(!row.is_halted());
        row.reset(Before::Running);
        row.halt();
        assert!(row.is_halted());
        let raised = [Need::Essential, Need::Kept, Need::Essential].map(|need| row.raise(need));
        assert!(raised == [true, false, false] && row.need() == Need::Essential);
    }
}
