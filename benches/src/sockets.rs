//! Calls through the socket of `board serve`.

use crate::work::timed;
use modreg_linux::sys;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use xtask::Result;

pub const SOCKET: &str = "board.sock";

pub struct Board(pub Child);

impl Drop for Board {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Client {
    stream: BufReader<UnixStream>,
    is_varlink: bool,
    /// It waits with `poll`, as sd-bus does. Linux wakes one that waits in `read` twice for each call.
    polls: bool,
    text: Vec<u8>,
}

impl Client {
    pub fn connect(board: &mut Board, is_varlink: bool, polls: bool) -> Result<Self> {
        let stream = loop {
            match (UnixStream::connect(SOCKET), board.0.try_wait()?) {
                (Ok(stream), _) => break BufReader::new(stream),
                (Err(_), None) => std::thread::yield_now(),
                (Err(_), Some(status)) => return Err(format!("board: {status}").into()),
            }
        };
        let mut client = Self {
            stream,
            is_varlink,
            polls,
            text: Vec::new(),
        };
        client.add_one(0).ok_or("the board gave no sum")?;
        Ok(client)
    }

    pub fn add_one(&mut self, sum: i64) -> Option<i64> {
        self.text.clear();
        let (written, end) = match self.is_varlink {
            true => (
                write!(
                    self.text,
                    "{{\"method\":\"modreg.module.counter.Add\",\"parameters\":{{\"a\":{sum},\"b\":1}}}}\0"
                ),
                0,
            ),
            false => (writeln!(self.text, "counter.add {sum} 1"), b'\n'),
        };
        written
            .and_then(|()| self.stream.get_ref().write_all(&self.text))
            .ok()?;
        if self.polls {
            sys::wait([self.stream.get_ref().as_raw_fd()], None);
        }
        self.text.clear();
        self.stream.read_until(end, &mut self.text).ok()?;
        let (_, result) = std::str::from_utf8(&self.text).ok()?.rsplit_once(':')?;
        result.trim_end_matches(['}', '\n', '\0']).parse().ok()
    }
}

/// How often a process's first thread has left the processor.
fn switches(process: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let counts = status
        .lines()
        .filter_map(|line| line.split_once("ctxt_switches:"));
    counts
        .map(|(_, count)| Ok(count.trim().parse::<f64>()?))
        .sum()
}

/// Gives nanoseconds for one call, no figure for memory, and context switches for one call.
pub fn calls(work: &str, count: i64) -> Result<Vec<f64>> {
    let mut board = Command::new("./board");
    board.args([
        "-l",
        "./counter.so",
        "-l",
        "./delay.so",
        "-l",
        "./nap.so",
        "serve",
        "--socket",
        SOCKET,
    ]);
    let (mut board, mut crowd) = (Board(board.spawn()?), Vec::new());
    if work.ends_with("crowded") {
        for _ in 0..60 {
            crowd.push(Client::connect(&mut board, true, true)?);
        }
        // Of two modules, since the board pauses a client once one module has 128 pending.
        for module in ["delay", "nap"] {
            let wait = format!(
                "{{\"method\":\"modreg.module.{module}.Wait\",\"parameters\":{{\"millis\":600000}},\"oneway\":true}}\0"
            );
            let mut stream = crowd[0].stream.get_ref();
            stream.write_all(wait.repeat(100).as_bytes())?;
        }
        crowd[0]
            .add_one(0)
            .ok_or("the board took no pending calls")?;
    }
    let mut client = Client::connect(
        &mut board,
        work.starts_with("varlink"),
        !work.ends_with("blocking"),
    )?;
    let both = || {
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(
            switches(board.0.id())? + switches(std::process::id())?,
        )
    };
    let before = both()?;
    let each = timed(count, || {
        (0..count).try_fold(0, |sum, _| client.add_one(sum))
    })?;
    Ok(vec![each, f64::NAN, (both()? - before) / count as f64])
}
