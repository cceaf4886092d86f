//! The board's end of a link to a firmware. `docs/link.md` is the guide.
//!
//! A link has a row of its own in the registry, which holds its listeners and its grants. Each module
//! that the firmware offers has a row that requires the link's, made from the note that the
//! firmware sends.
//!
//! | File | Job |
//! | --- | --- |
//! | `section.rs` | What `[link:NAME]` says. |
//! | `port.rs` | The device. |
//! | `line/` | Sessions and time, messages and frames, and the catalog. It knows nothing of the registry. |
//! | `note.rs` | The notes of the rows. |
//! | `state.rs` | A link, its modules and its pending calls. |
//! | `receive.rs`, `grants.rs` | Passing on what the firmware says, as far as it may. |
//! | `settings.rs` | Keeping the firmware's settings the same as the rows'. |
//! | `backends.rs` | The callbacks of the rows. |
//! | `source.rs`, `tend.rs` | Making rows, and replacing those that the firmware has outdated. |

mod backends;
mod grants;
mod line;
mod note;
mod port;
mod receive;
mod section;
mod settings;
mod source;
mod state;
mod tend;

pub use source::Links;
