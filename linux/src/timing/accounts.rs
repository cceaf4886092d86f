//! What each module has used: time in its callbacks, and lines of the log. And what it has lost.

use super::throttle::Throttle;
use core::cell::{Cell, RefCell};
use core::fmt::Display;
use modreg::Level;
use modreg::text::MAX_NAME;

/// Further modules share the last account.
const MAX_ACCOUNTS: usize = 128;

/// What one module has lost since the process began.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    /// The events that found no room on their way to it.
    pub events: u64,
    /// Its lines past `log_limit`.
    pub lines: u64,
}

#[derive(Default)]
struct Account {
    /// Cut to fit.
    name: heapless::Vec<u8, MAX_NAME>,
    micros: u64,
    losses: Losses,
    /// Debug lines have their own, since a log may throw them away.
    lines: [Throttle; 2],
}

pub(super) struct Accounts {
    all: RefCell<heapless::Vec<Account, MAX_ACCOUNTS>>,
    /// When the first count of dropped lines is due, or zero.
    due: Cell<u64>,
}

impl Accounts {
    pub(super) const fn new() -> Self {
        Self {
            all: RefCell::new(heapless::Vec::new()),
            due: Cell::new(0),
        }
    }

    fn with<T>(&self, module: &str, work: impl FnOnce(&mut Account) -> T) -> T {
        let all = &mut *self.all.borrow_mut();
        let name = &module.as_bytes()[..module.len().min(MAX_NAME)];
        let at = all
            .iter()
            .position(|account| account.name == name)
            .unwrap_or_else(|| {
                let _ = all.push(Account {
                    name: name.try_into().unwrap_or_default(),
                    ..Account::default()
                });
                all.len() - 1
            });
        work(&mut all[at])
    }

    /// Gives the sum so far.
    pub(super) fn charge(&self, module: &str, micros: u64) -> u64 {
        self.with(module, |account| {
            account.micros += micros;
            account.micros
        })
    }

    /// Gives all its losses so far.
    pub(super) fn lose_events(&self, module: &str, count: u64) -> Losses {
        self.with(module, |account| {
            account.losses.events += count;
            account.losses
        })
    }

    pub(super) fn admit(&self, module: &str, level: Level, now: u64, limit: u32) -> bool {
        self.with(module, |account| {
            let lines = &mut account.lines[usize::from(level == Level::Debug)];
            let is_admitted = lines.admit(now, limit);
            self.due.set(
                [self.due(), lines.due()]
                    .into_iter()
                    .flatten()
                    .min()
                    .unwrap_or(0),
            );
            account.losses.lines += u64::from(!is_admitted);
            is_admitted
        })
    }

    pub(super) fn due(&self) -> Option<u64> {
        Some(self.due.get()).filter(|&due| due != 0)
    }

    /// Tells the counts that are due by `now`.
    pub(super) fn report(&self, now: u64, warn: &dyn Fn(&dyn Display)) {
        if self.due().is_none_or(|due| now < due) {
            return;
        }
        self.due.set(0);
        let next = || {
            self.all.borrow_mut().iter_mut().find_map(|account| {
                Some((
                    account.name.clone(),
                    account
                        .lines
                        .iter_mut()
                        .find_map(|lines| lines.take_dropped(now))?,
                ))
            })
        };
        while let Some((name, count)) = next() {
            warn(&format_args!(
                "{} logged past log_limit: dropped {count} lines",
                modreg::text::Lossy(&name)
            ));
        }
        self.due.set(
            self.all
                .borrow()
                .iter()
                .flat_map(|account| account.lines)
                .filter_map(|lines| lines.due())
                .min()
                .unwrap_or(0),
        );
    }
}
