//! Running programs, none of which can hang a test or outlive it.

use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Only a hang takes this long, even where the program is a build from nothing on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(900);

#[track_caller]
pub fn wait_for(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[derive(Debug)]
pub struct Output {
    /// The exit status, or minus the signal.
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    /// Standard output, without its last newline.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self.out.strip_suffix('\n').unwrap_or(&self.out)
    }

    /// Standard error.
    #[track_caller]
    pub fn failed(&self) -> &str {
        assert_eq!(self.code, 1, "{}\n{}", self.out, self.err);
        &self.err
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// What modules logged at the level info, each as `module: message`.
    pub fn log(&self) -> Vec<&str> {
        self.err
            .lines()
            .filter_map(|line| line.strip_prefix("board: info: "))
            .collect()
    }
}

/// A running program, which is killed when this is dropped.
pub struct Child {
    child: std::process::Child,
    lines: Receiver<String>,
    err: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
}

fn each_line(
    from: impl Read + Send + 'static,
    mut visit: impl FnMut(String) + Send + 'static,
) -> JoinHandle<()> {
    std::thread::spawn(move || {
        let (mut from, mut line) = (BufReader::new(from), Vec::new());
        while from.read_until(b'\n', &mut line).unwrap_or(0) > 0 {
            visit(String::from_utf8_lossy(&std::mem::take(&mut line)).into());
        }
    })
}

impl Child {
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let ((sender, lines), err) = (channel(), Arc::new(Mutex::new(String::new())));
        each_line(child.stdout.take().unwrap(), move |line| {
            _ = sender.send(line)
        });
        let log = err.clone();
        let reader = each_line(child.stderr.take().unwrap(), move |line| {
            *log.lock().unwrap() += &line
        });
        Self {
            child,
            lines,
            err,
            reader: Some(reader),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A program that has ended already is found out by what is read from it.
    pub fn send(&mut self, text: impl AsRef<[u8]>) {
        let _ = self.child.stdin.as_mut().unwrap().write_all(text.as_ref());
    }

    #[track_caller]
    pub fn line(&self) -> String {
        self.lines
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|error| panic!("{error}; standard error has:\n{}", self.err()))
    }

    pub fn err(&self) -> String {
        self.err.lock().unwrap().clone()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", "kill -s $0 $1", name, &self.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Closes its input, and waits for it to end.
    pub fn finish(mut self) -> Output {
        drop(self.child.stdin.take());
        let mut status = None;
        wait_for("the program to end", || {
            status = self.child.try_wait().unwrap();
            status.is_some()
        });
        self.reader.take().unwrap().join().unwrap();
        let code = status
            .unwrap()
            .code()
            .unwrap_or_else(|| -status.unwrap().signal().unwrap());
        Output {
            code,
            out: self.lines.iter().collect(),
            err: self.err(),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a command with further arguments, split at spaces.
pub fn run(command: &mut Command, args: &str) -> Output {
    Child::spawn(command.args(args.split_whitespace())).finish()
}

enum Link {
    Pipe(Child),
    Socket(BufReader<UnixStream>),
}

/// A session in JSON, with `board shell` or over a socket.
pub struct Shell {
    link: Link,
    events: std::collections::VecDeque<Value>,
}

impl Shell {
    /// Returns once the board has started, so that a test may change its files.
    pub fn start(board: &mut Command, args: &str) -> Self {
        let child = Child::spawn(
            board
                .args(args.split_whitespace())
                .args(["--json", "shell"]),
        );
        let mut shell = Self {
            link: Link::Pipe(child),
            events: Default::default(),
        };
        shell.ok("help");
        shell
    }

    pub fn connect(path: &str) -> Self {
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            link: Link::Socket(BufReader::new(stream)),
            events: Default::default(),
        }
    }

    pub fn child(&self) -> &Child {
        let Link::Pipe(child) = &self.link else {
            panic!("a socket has no child")
        };
        child
    }

    pub fn send(&mut self, text: impl AsRef<[u8]>) {
        match &mut self.link {
            Link::Pipe(child) => child.send(text),
            Link::Socket(stream) => stream.get_mut().write_all(text.as_ref()).unwrap(),
        }
    }

    #[track_caller]
    fn next(&mut self) -> Value {
        let mut line = String::new();
        match &mut self.link {
            Link::Pipe(child) => line = child.line(),
            Link::Socket(stream) => _ = stream.read_line(&mut line).unwrap(),
        }
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line:?}"))
    }

    #[track_caller]
    pub fn reply(&mut self) -> Value {
        loop {
            match self.next() {
                reply if reply.get("ok").is_some() => return reply,
                event => self.events.push_back(event),
            }
        }
    }

    #[track_caller]
    pub fn event(&mut self) -> Value {
        self.events.pop_front().unwrap_or_else(|| self.next())
    }

    /// The events that came before the last reply.
    pub fn earlier_events(&mut self) -> Vec<Value> {
        self.events.drain(..).collect()
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> Value {
        self.send(format!("{line}\n"));
        self.reply()
    }

    /// The result of a command that must succeed.
    #[track_caller]
    pub fn ok(&mut self, line: &str) -> Value {
        let reply = self.ask(line);
        assert_eq!(reply["ok"], true, "{line}: {reply}");
        reply["result"].clone()
    }

    /// The message of a command that must fail.
    #[track_caller]
    pub fn err(&mut self, line: &str) -> String {
        let reply = self.ask(line);
        reply["error"]["message"]
            .as_str()
            .unwrap_or_else(|| panic!("{line}: {reply}"))
            .into()
    }

    /// The row of `list` for a module or instance, or null.
    pub fn row(&mut self, name: &str) -> Value {
        let list = self.ok("list");
        let mut rows = ["modules", "instances"]
            .into_iter()
            .flat_map(|table| list[table].as_array().unwrap());
        rows.find(|row| row["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    pub fn usage(&mut self) -> Value {
        self.ok("info")["usage"].clone()
    }

    pub fn finish(self) -> Output {
        let Link::Pipe(child) = self.link else {
            panic!("a socket has no child")
        };
        child.finish()
    }
}

/// `board serve`.
pub struct Server {
    pub child: Child,
    pub socket: String,
}

impl Server {
    /// Returns once the board has started. It listens before that, so only a reply shows it.
    /// A relative `socket` starts from the board's working directory.
    pub fn start(board: &mut Command, socket: String) -> Self {
        let child = Child::spawn(board.args(["serve", "--socket", &socket]));
        let socket = board
            .get_current_dir()
            .unwrap_or("".as_ref())
            .join(socket)
            .display()
            .to_string();
        let mut first = None;
        wait_for("the socket", || {
            first = UnixStream::connect(&socket).ok();
            first.is_some()
        });
        let (mut first, mut reply) = (first.unwrap(), String::new());
        first.set_read_timeout(Some(PATIENCE)).unwrap();
        first.write_all(b"exit\n").unwrap();
        first.read_to_string(&mut reply).unwrap();
        assert_eq!(reply, "{\"ok\":true}\n", "{}", child.err());
        Self { child, socket }
    }

    pub fn connect(&self) -> Shell {
        Shell::connect(&self.socket)
    }

    pub fn stop(self) -> Output {
        self.child.signal("TERM");
        self.child.finish()
    }
}
