//! Opening an add-on, which is when its code first runs.

use crate::code::image::{Image, OpenOptions};
use crate::declare::note::Note;
use crate::engine::change::lifecycle;
use crate::engine::run::gate::run_nothing;
use crate::engine::run::report;
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::Module;
use crate::engine::tables::plan::{Need, Turn};
use crate::error::{Error, ErrorKind};
use crate::fault::{Outcome, Subject, fault};

/// Opens `image` for the row of `module`, and tells its source that its start begins.
pub(crate) fn image(thread: &Thread, module: &Module, image: &Image) -> Result<(), Error> {
    let approve = |note: Note<'_>| {
        let holder = thread.modules().named(note.name());
        if let Some(holder) = holder.filter(|holder| holder.id() != module.id()) {
            return Err(fault!(NameTaken, note.name(), holder.image().place()).into());
        }
        thread
            .functions()
            .check_room(note, module.note().function_count())?;
        lifecycle::admit(thread, module, note).map_err(|fault| thread.message().explain(fault))
    };
    let options = OpenOptions {
        essential: thread.plan(module).need() == Need::Essential,
        config: thread.config(),
        warn: &|text| report::warn(thread, text),
        approve: &approve,
    };
    image.announce(true, thread.config());
    image
        .open(thread.arena(), &options)
        .map_err(|error| error.within(&Subject::Text(image.place())))
}

/// Opens the add-on that is in a row.
pub(crate) fn module<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let opened =
        image(thread, module, module.image()).map_err(|error| thread.message().record(error));
    // An add-on whose note was provisional has only now told its name and its functions.
    let published = opened.and_then(|()| {
        thread.modules().sort(module);
        let allocator = thread.allocator_for(module.id());
        let published = thread.functions().publish(allocator, module, run_nothing);
        published.map_err(|fault| thread.message().about(module.name(), fault))
    });
    published.inspect_err(|fault| {
        if fault.kind() != ErrorKind::Quarantined {
            thread.plan(module).set_turn(Turn::Refused);
        }
    })
}
