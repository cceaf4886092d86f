//! The board's own lines on standard error.

use core::fmt::Display;
use modreg::Level;
use modreg::text::OneLine;
use modreg_linux::log::levels;
use modreg_linux::sys::streams;

pub(crate) fn complain(message: &dyn Display) {
    streams::flush_stdio();
    streams::complain(format_args!("board: {}\n", OneLine(message)));
}

pub(crate) fn sink(level: Level, module: &str, message: &dyn Display) {
    match (module, level) {
        _ if !levels::shows(level, module) => {}
        ("modreg", Level::Error) => complain(message),
        ("modreg", _) => complain(&format_args!("{level}: {message}")),
        _ => complain(&format_args!("{level}: {module}: {message}")),
    }
}
