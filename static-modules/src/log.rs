use crate::os;
use crate::timestamp::Timestamp;
use core::fmt::{Arguments, Write};
use modreg::text::{Lossy, OneLine};
use modreg::{Context, Field, Level, Result, Setup};
use modreg_linux::log::levels;
use modreg_linux::sys::{Errno, GuardedFd, Path, clock, socket, streams};

modreg::module! {
    /// Loggers. The host's key `logger` names the one that takes its log.
    pub Log {
        name: "log",
        version: "1.0.0",
        flags: [threads],
        classes: {
            /// Writes to standard error.
            stderr: Stderr {
                kind: "logger",
                settings: {
                    /// The least important level to keep.
                    level: choice(error, warning, info, debug) = "info" [runtime],
                },
                methods: { log(cx, level, module, message) },
            },
            /// Appends to a file. It opens the file for each message, so the file can be rotated.
            file: LogFile {
                kind: "logger",
                configure: LogFile::probe,
                settings: {
                    /// The file.
                    path: path = "/var/log/board.log",
                    /// The least important level to keep.
                    level: choice(error, warning, info, debug) = "info" [runtime],
                },
                methods: { log(cx, level, module, message) },
            },
            /// Sends to the system's logger, and never waits for it.
            syslog: Syslog {
                kind: "logger",
                constructor: Syslog::new,
                settings: {
                    /// Its datagram socket.
                    socket: path = "/dev/log",
                    /// The name in front of each message.
                    ident: text = "board",
                    /// The facility's number: 3 is daemon, and 16 to 23 are local0 to local7.
                    facility: int(0, 23) = "3",
                    /// The least important level to keep.
                    level: choice(error, warning, info, debug) = "info" [runtime],
                },
                methods: { log(self, cx, level, module, message) },
            },
        },
    }
}

type Line = heapless::String<2048>;

/// One line, cut if it is too long. `None` if the level is not kept. A level from `log_level` counts over `keep`.
fn line(keep: &Field<usize>, level: u32, module: &[u8], text: Arguments<'_>) -> Option<Line> {
    let mut line = Line::new();
    let _ = write!(line, "{}", OneLine(text));
    while line.push('\n').is_err() {
        line.pop();
    }
    let least = levels::of(module).unwrap_or(Level::of(keep.get() as u32 + 1));
    (Level::of(level) <= least).then_some(line)
}

fn plain_line(keep: &Field<usize>, level: u32, module: &[u8], message: &[u8]) -> Option<Line> {
    line(
        keep,
        level,
        module,
        format_args!(
            "{}: {}: {}",
            Level::of(level),
            Lossy(module),
            Lossy(message)
        ),
    )
}

#[derive(Default)]
pub struct Stderr;

impl Stderr {
    fn log(cx: &Context<Self>, level: u32, module: &[u8], message: &[u8]) -> Result {
        let Some(line) = plain_line(&cx.settings().level, level, module, message) else {
            return Ok(());
        };
        streams::error(line.as_bytes())
            .map_err(|errno| cx.fail(format_args!("standard error: {errno}")))
    }
}

#[derive(Default)]
pub struct LogFile;

impl LogFile {
    fn append(cx: &Context<Self>, text: &str) -> Result {
        let path = cx.settings().path.get();
        os::write(
            cx,
            format_args!("{path}"),
            libc::O_CREAT | libc::O_APPEND,
            text.as_bytes(),
        )
    }

    fn probe(cx: &Context<Self>) -> Result {
        Self::append(cx, "")
    }

    fn log(cx: &Context<Self>, level: u32, module: &[u8], message: &[u8]) -> Result {
        plain_line(&cx.settings().level, level, module, message)
            .map_or(Ok(()), |line| Self::append(cx, &line))
    }
}

pub struct Syslog(GuardedFd);

/// Syslog's numbers for an error, a warning, information and debugging.
const SEVERITIES: [i64; 4] = [3, 4, 6, 7];

impl Syslog {
    fn new(cx: &Setup<Self>) -> Result<Self> {
        socket::datagram()
            .map(GuardedFd::new)
            .map(Self)
            .map_err(|errno| cx.fail(format_args!("socket: {errno}")))
    }

    fn log(&self, cx: &Context<Self>, level: u32, module: &[u8], message: &[u8]) -> Result {
        let settings = cx.settings();
        let now = Timestamp(clock::calendar());
        let priority = settings.facility.get() * 8 + SEVERITIES[Level::of(level) as usize - 1];
        let ident = settings.ident.get();
        let path = settings.socket.get();
        let text = format_args!(
            "<{priority}>{now} {ident}: {}: {}",
            Lossy(module),
            Lossy(message)
        );
        let Some(line) = line(&settings.level, level, module, text) else {
            return Ok(());
        };
        let send = |own| {
            socket::send_to(
                own,
                &Path::new(path).map_err(|_| Errno(libc::ENAMETOOLONG))?,
                line.as_bytes(),
            )
        };
        self.0
            .get()
            .map_or(Err(Errno(libc::EBADF)), send)
            .map_err(|errno| cx.fail(format_args!("{path}: {errno}")))
    }
}
