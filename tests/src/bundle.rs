//! Packing releases.

use crate::{run, tool};
use std::path::Path;

/// Runs `modreg pack`, which must succeed. Without a secret key the bundle is not signed.
#[track_caller]
pub fn pack(dir: impl AsRef<Path>, key: Option<&str>, out: impl AsRef<Path>) {
    let mut pack = tool();
    pack.arg("pack")
        .arg(dir.as_ref())
        .arg("-o")
        .arg(out.as_ref());
    match key {
        Some(key) => pack.args(["--key", key]),
        None => pack.arg("--unsigned"),
    };
    run(&mut pack, "").ok();
}
