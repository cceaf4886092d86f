//! The firmware's end of a link to a board. `docs/link.md` is the guide.

mod calls;
mod end;
mod port;
mod serve;

pub use end::Link;
