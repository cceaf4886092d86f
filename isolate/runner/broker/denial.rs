//! Why the broker does not make a call, and the line of configuration that would change that.

use alloc::format;
use alloc::string::String;
use core::fmt::Display;
use modreg_linux::sys::Errno;

pub enum Failure {
    /// The call would fail like this unconfined too, or there is nothing to tell the owner.
    Plain(Errno),
    Denied(Denial),
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Plain(errno)
    }
}

pub fn fail<T>(errno: i32) -> Result<T, Failure> {
    Err(Errno(errno).into())
}

/// For a path that only `confine = Off` would allow.
pub fn inaccessible<T>(action: &str) -> Result<T, Failure> {
    Err(Failure::denied(libc::EACCES, action.into(), None))
}

pub struct Denial {
    /// What the add-on gets.
    pub errno: Errno,
    /// Follows "may not".
    pub action: String,
    /// `None` if only `confine = Off` would allow it.
    pub line: Option<String>,
}

/// A path as the value of a key. The add-on chose it, so it must not be able to end the line. `None`
/// if a configuration file cannot spell it.
fn quoted(path: &[u8]) -> Option<String> {
    let text = core::str::from_utf8(path).ok()?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+:@,".contains(c);
    match () {
        () if text.chars().all(is_plain) => Some(text.into()),
        () if text.chars().any(char::is_control) => None,
        () => Some(format!(
            "\"{}\"",
            text.replace('\\', "\\\\").replace('"', "\\\"")
        )),
    }
}

fn shown(path: &[u8]) -> String {
    quoted(path).unwrap_or_else(|| format!("\"{}\"", path.escape_ascii()))
}

impl Failure {
    fn denied(errno: i32, action: String, line: Option<String>) -> Self {
        let errno = Errno(errno);
        Self::Denied(Denial {
            errno,
            action,
            line,
        })
    }

    /// `KEY = granted` would allow `verb` on `path`.
    pub fn needs_path(verb: &str, path: &[u8], key: &str, granted: &[u8]) -> Self {
        // Many a library lists the root. The line for that would give away every file.
        let line = quoted(granted)
            .filter(|value| value != "/")
            .map(|value| format!("{key} = {value}"));
        Self::denied(libc::EACCES, format!("{verb} {}", shown(path)), line)
    }

    pub fn forbidden_path(verb: &str, path: &[u8]) -> Self {
        Self::denied(libc::EPERM, format!("{verb} {}", shown(path)), None)
    }

    pub fn needs_line(action: &str, line: String) -> Self {
        Self::denied(libc::EPERM, action.into(), Some(line))
    }

    pub fn forbidden(action: impl Display) -> Self {
        Self::denied(libc::EPERM, format!("{action}"), None)
    }

    pub fn with_errno(self, errno: i32) -> Self {
        match self {
            Self::Plain(_) => Errno(errno).into(),
            Self::Denied(denial) => Self::denied(errno, denial.action, denial.line),
        }
    }
}
