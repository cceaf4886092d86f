//! The calls that are under way across a link, in either direction.
//!
//! In a registry without deferred calls each call ends at once, and none of the tables' code is linked.

use super::end::Link;
use core::cell::Cell;
use core::time::Duration;
use modreg::__private::Subject;
use modreg::text::hash;
use modreg::{Error, ErrorKind, Recipient, Registry, Session, Ticket, Value};
use modreg_wire::Outcome;
use modreg_wire::link::{FromFirmware, Refusal};

/// How many there can be in each direction.
const MAX_CALLS: usize = 12;
/// The board has a limit of its own. This one ends a check that it has given up.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Free,
    /// The board's call runs here. The key is its ticket.
    Running,
    /// The board's call has ended, and its outcome found no room.
    Unanswered,
    /// The board waits for a health check. The key is the hash of the module's name.
    Checking,
    /// A module's call has gone to the board. The key is its job.
    Sent,
    /// The same, and the board has been told that nobody waits for it.
    Cancelled,
}

#[derive(Clone, Copy)]
struct Call {
    stage: Stage,
    /// What messages call it.
    id: u32,
    key: u64,
}

impl Call {
    const FREE: Self = Self {
        stage: Stage::Free,
        id: 0,
        key: 0,
    };
}

pub(super) struct Calls([Cell<Call>; MAX_CALLS]);

impl Calls {
    pub(super) const fn new() -> Self {
        Self([const { Cell::new(Call::FREE) }; MAX_CALLS])
    }

    #[inline(never)]
    fn free_row(&self) -> Option<&Cell<Call>> {
        self.0.iter().find(|row| row.get().stage == Stage::Free)
    }

    #[inline(never)]
    fn with_id(&self, id: u32) -> Option<&Cell<Call>> {
        let is_it = |call: Call| call.stage != Stage::Free && call.id == id;
        self.0.iter().find(|row| is_it(row.get()))
    }
}

#[inline(never)]
fn error(kind: ErrorKind, text: &str) -> Error {
    Error::new(kind, format_args!("{}", Subject::Text(text)))
}

fn down() -> Error {
    error(ErrorKind::NotRunning, "the link to the board is down")
}

impl Link<'_> {
    /// Runs or starts a call of the board's, in a request of its own unless one is open.
    pub(super) fn call<'a>(
        &'a self,
        registry: &Registry<'a>,
        id: u32,
        name: &str,
        args: &[Value<'_>],
    ) {
        let mut is_taken = false;
        let mut call = |session: &Session<'a>| {
            if registry.has_deferred_calls() {
                self.begin(id, Stage::Running, &|| {
                    session.start_call(name, args, None, self).map(Ticket::bits)
                });
            } else {
                session.call_for_remote(name, args, |result| _ = self.answer(id, Ok(result)))?;
            }
            is_taken = true;
            Ok(())
        };
        let result = match registry.in_request() {
            true => call(registry),
            false => registry.request(call),
        };
        if let (Err(error), false) = (result, is_taken) {
            self.answer(id, Err(&error));
        }
        if registry.has_deferred_calls() {
            // A result leaves now, while there is sure to be room for it.
            let _ = registry.dispatch();
        }
    }

    pub(super) fn check_health(&self, registry: &Registry<'_>, id: u32, module: &str) {
        if !registry.has_deferred_calls() {
            let refusal = error(
                ErrorKind::Unsupported,
                "the firmware needs Parts::deferred to check health",
            );
            self.answer(id, Err(&refusal));
            return;
        }
        self.begin(id, Stage::Checking, &|| {
            registry.ask_health(module, HEALTH_TIMEOUT)?;
            Ok(hash(module).into())
        });
    }

    /// Begins work that is answered later. `start` gives its key.
    fn begin(&self, id: u32, stage: Stage, start: &dyn Fn() -> Result<u64, Error>) {
        let Some(row) = self.incoming.free_row() else {
            self.refuse(
                id,
                "it did not run, since the firmware has 12 calls under way",
            );
            return;
        };
        match start() {
            Ok(key) => row.set(Call { stage, id, key }),
            Err(error) => _ = self.answer(id, Err(&error)),
        }
    }

    pub(super) fn cancel(&self, registry: &Registry<'_>, id: u32) {
        if let Some(row) = self.incoming.with_id(id) {
            cancel(registry, row.get());
        }
    }

    pub(super) fn call_board(&self, job: u64, name: &str, args: &[Value<'_>]) -> Result<(), Error> {
        if !Session::links_deferred_calls() || !self.is_connected() {
            return Err(down());
        }
        let id = self.last_id.get().wrapping_add(1);
        self.last_id.set(id);
        let sent = self
            .outgoing
            .free_row()
            .ok_or(Refusal::NoRoom)
            .and_then(|row| {
                self.send(&FromFirmware::Call { id, name, args })?;
                row.set(Call {
                    stage: Stage::Sent,
                    id,
                    key: job,
                });
                Ok(())
            });
        sent.map_err(|refusal| {
            let text = match refusal {
                Refusal::NotPlain => "an object cannot cross a link",
                Refusal::TooLarge => "the call is too large for the link's memory",
                Refusal::NoRoom => "the link is busy: try again",
            };
            error(ErrorKind::Full, text)
        })
    }

    /// Takes the board's answer to a module's call.
    pub(super) fn finish(&self, registry: &Registry<'_>, id: u32, outcome: Outcome<'_>) {
        if let Some(row) = self.outgoing.with_id(id) {
            let outcome = outcome.into_result().map(|answer| answer.value);
            registry.finish_remote(row.replace(Call::FREE).key, outcome);
        }
    }

    /// Cancels the board's calls, and fails the modules'.
    pub(super) fn end_calls(&self, registry: &Registry<'_>) {
        for row in &self.incoming.0 {
            cancel(registry, row.replace(Call::FREE));
        }
        for row in &self.outgoing.0 {
            let call = row.replace(Call::FREE);
            if call.stage != Stage::Free {
                registry.finish_remote(call.key, Err(down()));
            }
        }
    }

    /// Sends the answers and cancellations that have become due.
    pub(super) fn follow_up_calls(&self, registry: &Registry<'_>) {
        for row in &self.incoming.0 {
            let Call { stage, id, key } = row.get();
            let is_answered = match stage {
                Stage::Unanswered => {
                    self.refuse(id, "it ran, but the link had no room for its result")
                }
                Stage::Checking => self.answer_health(registry, id, key as u32),
                _ => false,
            };
            if is_answered {
                row.set(Call::FREE);
            }
        }
        for row in &self.outgoing.0 {
            let mut call = row.get();
            if call.stage == Stage::Sent
                && !registry.awaits_remote(call.key)
                && self.send(&FromFirmware::Cancel { id: call.id }).is_ok()
            {
                call.stage = Stage::Cancelled;
                row.set(call);
            }
        }
    }

    /// Returns false while the check goes on, or there is no room for its verdict.
    fn answer_health(&self, registry: &Registry<'_>, id: u32, name_hash: u32) -> bool {
        let mut modules = registry.modules();
        let Some(module) = modules.find(|module| hash(module.name()) == name_hash) else {
            return self.refuse(id, "the module has gone");
        };
        let health = module.health();
        match &health.verdict {
            _ if health.is_pending => false,
            Some(Err(error)) => self.answer(id, Err(error)),
            _ => self.answer(id, Ok(Value::NULL)),
        }
    }
}

/// Gives up a call of the board's, if it still runs.
fn cancel(registry: &Registry<'_>, call: Call) {
    if call.stage == Stage::Running {
        registry.cancel_call(Ticket::from_bits(call.key));
    }
}

/// Takes the outcomes of the board's calls.
impl Recipient for Link<'_> {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        for row in &self.incoming.0 {
            let mut call = row.get();
            if call.stage == Stage::Running && call.key == ticket.bits() {
                call.stage = match self.answer(call.id, outcome) {
                    true => Stage::Free,
                    false => Stage::Unanswered,
                };
                row.set(call);
            }
        }
    }

    fn takes_objects(&self, _: Ticket, _: Value<'_>) -> bool {
        false
    }
}
