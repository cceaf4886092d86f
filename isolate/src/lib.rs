//! Runs an add-on, unchanged, in a confined process of its own. Its callers cannot tell, and when it
//! crashes or hangs only its own calls fail. `docs/isolation.md` has the configuration.
//!
//! ```no_run
//! use modreg::{Parts, Registry, Storage};
//! use modreg_dynload::{Loader, Reactor};
//!
//! // SAFETY: the add-ons that are not isolated are sound.
//! let loader: Loader = unsafe { Loader::full() }.with_isolation(modreg_isolate::RUNNER);
//! let (reactor, mut storage): (_, Storage) = (Reactor::new()?, Storage::new());
//! Registry::scope(&mut storage, &Parts::ALL, |registry| {
//!     registry.set_source(&loader);
//!     registry.set_platform(&reactor);
//!     registry.configure("isolate", "/usr/lib/addons/vendor.so")?;
//!     registry.start()?;
//!     while reactor.is_open() {
//!         reactor.turn(registry)?;
//!         registry.tend()?;
//!     }
//!     Ok::<(), modreg::Error>(())
//! })?;
//! # Ok::<(), modreg::Error>(())
//! ```
//!
//! The host's registry does all the bookkeeping, as for any module. Only the callbacks cross: the
//! program `modreg-runner` holds the add-on's code and state, and asks the host for each service.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[doc(hidden)]
pub mod attachments;
mod backend;
mod backlog;
mod channel;
mod fifo;
mod grants;
mod isolator;
mod launch;
#[doc(hidden)]
pub mod ledger;
mod life;
#[cfg(feature = "link")]
mod link;
mod output;
mod policy;
#[doc(hidden)]
pub mod protocol;
mod proxy;
mod queue;
mod receive;
mod retry;
mod send;

pub use isolator::RUNNER;
#[doc(hidden)]
pub use launch::PROGRAM;
#[cfg(feature = "link")]
pub use link::Links;
pub use modreg::{MAX_RESULT, MAX_VALUE_ITEMS as MAX_ITEMS};
pub use modreg_wire::{MAX_MESSAGE, MAX_NESTING};
pub use retry::{retry_failed, retry_timeout};
