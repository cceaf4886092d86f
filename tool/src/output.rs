//! What the tool prints, and reads.

use modreg_service::doc::{Buffer, Doc};
use std::io::Write;
use std::path::Path;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Prints what `fill` writes: an object in JSON, and indented lines otherwise.
pub fn emit(json: bool, mut fill: impl FnMut(&mut Doc<'_>)) -> Result {
    static BUFFER: std::sync::Mutex<Buffer<{ 16 << 20 }>> = std::sync::Mutex::new(Buffer::new());
    let mut buffer = BUFFER.lock().map_err(|_| "an earlier report failed")?;
    buffer.clear();
    let mut doc = Doc::new(&mut *buffer, json);
    doc.object("", &mut fill);
    doc.bytes(if json { b"\n" } else { b"" });
    if doc.overflowed {
        return Err("the report is over 16 MiB".into());
    }
    print(&buffer)
}

/// A member that is a list of texts.
pub fn texts(doc: &mut Doc<'_>, key: &str, items: impl IntoIterator<Item: AsRef<str>>) {
    let mut items = items.into_iter();
    doc.list(key, |doc| {
        items.by_ref().for_each(|item| doc.text("", item.as_ref()))
    });
}

pub fn print(bytes: &[u8]) -> Result {
    Ok(std::io::stdout().write_all(bytes)?)
}

/// The contents of a regular file. A FIFO is not waited for.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let about = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
    match std::fs::metadata(path).map_err(|error| about(&error))? {
        status if !status.is_file() => Err(about(&"not a regular file").into()),
        status if status.len() > 1 << 30 => Err(about(&"larger than the limit of 1 GiB").into()),
        _ => Ok(std::fs::read(path).map_err(|error| about(&error))?),
    }
}
