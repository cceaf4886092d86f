//! The commands of a board, their replies in text and JSON, and the socket that takes them.
//!
//! [`Service`] is `board serve` for a host with its own loop. The hidden items serve the other
//! modreg crates.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[doc(hidden)]
pub mod access;
mod amend;
#[doc(hidden)]
pub mod attached;
mod calls;
#[doc(hidden)]
pub mod client;
mod clients;
#[doc(hidden)]
pub mod commands;
#[doc(hidden)]
pub mod complete;
mod connection;
#[doc(hidden)]
pub mod describe;
#[doc(hidden)]
pub mod doc;
#[doc(hidden)]
pub mod environment;
#[doc(hidden)]
pub mod events;
mod health;
mod help;
#[cfg(feature = "dlopen")]
mod install;
mod interfaces;
#[doc(hidden)]
pub mod json;
#[doc(hidden)]
pub mod lines;
mod listener;
mod log;
mod look;
#[doc(hidden)]
pub mod manager;
mod metrics;
mod oneway;
mod outbox;
mod outgoing;
#[doc(hidden)]
pub mod releases;
#[doc(hidden)]
pub mod remote;
#[doc(hidden)]
pub mod request;
mod secrets;
mod server;
#[doc(hidden)]
pub mod session;
mod shares;
mod socket;
mod stats;
mod targets;
mod turn;
#[cfg(feature = "dlopen")]
mod updates;
mod varlink;
#[doc(hidden)]
pub mod verbs;
#[doc(hidden)]
pub mod words;

pub use clients::MAX_CLIENTS;
pub use environment::Environment;
pub use lines::MAX_LINE;
pub use modreg_update::DataFolders;
pub use socket::Service;
