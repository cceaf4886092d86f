//! The project's own chores. The tests use this library to build for, and run on, each target.

pub mod bench;
pub mod build;
pub mod c_library;
pub mod embassy;
pub mod image;
pub mod install;
pub mod link;
pub mod mcu;
pub mod setup;
pub mod size;
pub mod suite;
pub mod systemd;
pub mod target;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The version of modreg, which this crate shares.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies in the repository")
}

/// A folder under `target/`, made if need be.
pub fn folder(path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = root().join("target").join(path);
    std::fs::create_dir_all(&path)?;
    Ok(path)
}

/// Runs a command to its end, with its standard output sent to standard error.
pub fn run(command: &mut Command) -> Result {
    show(command.stdout(std::io::stderr()))
}

/// Runs a command to its end.
pub fn show(command: &mut Command) -> Result {
    let status = command
        .status()
        .map_err(|error| format!("{:?}: {error}", command.get_program()))?;
    if status.success() {
        Ok(())
    } else {
        Err(format!(
            "{:?} {:?}: {status}",
            command.get_program(),
            command.get_args().collect::<Vec<_>>()
        )
        .into())
    }
}

/// What a command prints.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("{:?}: {error}", command.get_program()))?;
    if output.status.success() {
        Ok(String::from_utf8(output.stdout)?)
    } else {
        Err(format!("{command:?}: {}", output.status).into())
    }
}

fn temporary_for(path: &Path) -> PathBuf {
    let thread = std::thread::current().id();
    path.with_extension(format!("{}-{thread:?}.new", std::process::id()))
}

/// Makes `path` with `make` under another name first, so that nobody sees or runs half of it.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> Result) -> Result {
    let temporary = temporary_for(path);
    make(&temporary)?;
    Ok(std::fs::rename(temporary, path)?)
}

/// Like [`replace`], but leaves a file alone that would come out the same. A test in another process
/// may be using it, and a board takes a new file for a new version.
pub fn refresh(path: &Path, make: impl FnOnce(&Path) -> Result) -> Result {
    let temporary = temporary_for(path);
    make(&temporary)?;
    if std::fs::read(path).ok() == Some(std::fs::read(&temporary)?) {
        Ok(std::fs::remove_file(temporary)?)
    } else {
        Ok(std::fs::rename(temporary, path)?)
    }
}

/// Waits until no other thread or process holds the lock of this name, and holds it until dropped.
pub fn lock(name: &str) -> Result<std::fs::File> {
    let file = std::fs::File::create(folder("locks")?.join(name))?;
    file.lock()?;
    Ok(file)
}
