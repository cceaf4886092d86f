//! Releases: installing them, trying them, and taking them back. `docs/releases.md` is the manual.
//!
//! ```text
//!              2               4
//!  Starting ───────► Trial ─────────► Committed
//!   │    │            ▲ │                 │
//!   │    │3          3│ │5                │6
//!   │    └─► Staged ──┘ ▼                 │
//!   │1          └───► Reverted ◄──────────┘
//!   └───────────────────▲
//! ```
//!
//! 1. The switch fails, or the board ends before it is recorded.
//! 2. The switch has succeeded.
//! 3. The switch needs a restart, and the next start runs the release.
//! 4. `commit`, or a healthy `trial_time`.
//! 5. The trial fails, or `rollback`.
//! 6. A member is quarantined, or `rollback`.
//!
//! Each transition is one write of the journal. A release's files are whole on the disk before it
//! leaves `Starting`, and are erased only once the journal says `Reverted` or has forgotten it.

mod admission;
mod attempt;
mod commands;
mod incoming;
mod install;
mod keeper;
mod ledger;
mod outcome;
mod store;
mod switch;
mod trial;
mod verdict;

pub use commands::Update;
pub use install::{Candidate, Options};
pub use keeper::Releases;
pub use ledger::Row;
pub use outcome::{Outcome, Progress};
pub use trial::Prober;
