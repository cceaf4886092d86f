//! The command line.

use modreg::text::{Hint, Lossy, cut, trim};
use modreg::{Error, MAX_VALUE_BYTES, error};
use modreg_linux::sys::{self, Fd, PageVec, Path};
use modreg_service::attached::Attached;
use modreg_service::verbs::VERBS;
use modreg_service::words::{Word, Words};
use modreg_service::{manager, request};

const MAX_REPEATS: usize = 64;
/// What process 1 reads, if it is there and `-c` is not given.
const INIT_CONFIG: &str = "/etc/board.ini";

pub(crate) const USAGE: &str = "\
usage: board [-c FILE] [-d KEY=VALUE]... [-l|-i NAME_OR_PATH]... [--json] COMMAND
       board --socket PATH [--json] SHELL_COMMAND
       board --socket PATH [--json] shell

commands:
  list                           the modules and instances, with their states
  info [NAME]                    all about one of them, or about the whole board
  call MODULE.FUNCTION [ARG]...  calls a function, or an instance's method
  check                          starts everything, and fails on any problem
  shell                          reads one command a line; try help
  serve --socket PATH            takes the shell's commands and Varlink on a Unix socket,
                                 or on the one that a service manager passes

options:
  -c FILE          reads a configuration file
  -d KEY=VALUE     sets one key over it, such as extension_dir=DIR
  -l NAME_OR_PATH  loads an add-on, which must start
  -i NAME_OR_PATH  the same, in a confined process of its own
  --link DEVICE    takes the modules of the firmware on a serial port
  -v, --verbose    also logs debug messages
  --json           gives one line of JSON for each command
  --input FILE     adds the bytes of a file, or with - of standard input, as the last argument
  --attach FILE|N  passes an open file, or the descriptor N, for the argument &0, &1 and so on
  --socket PATH    without serve: sends the command to a board that serves
  -h, --help       this text
  -V, --version    the version

Exit status: 0 done, 1 failed, 2 wrong usage.
";

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Mode {
    #[default]
    Missing,
    Help,
    Version,
    /// `list`, `info` or `call`.
    Once,
    Check,
    Shell,
    Serve,
    Client,
    RemoteShell,
}

#[derive(Default)]
pub(crate) struct Options<'a> {
    pub(crate) mode: Mode,
    pub(crate) config: &'a str,
    pub(crate) defines: heapless::Vec<(&'a str, &'a str), MAX_REPEATS>,
    pub(crate) addons: heapless::Vec<&'a str, MAX_REPEATS>,
    pub(crate) socket: Option<&'a str>,
    input: Option<&'a str>,
    attachments: heapless::Vec<&'a str, MAX_REPEATS>,
    pub(crate) attached: Attached,
    pub(crate) json: bool,
    pub(crate) verbose: bool,
    pub(crate) words: Words<'a>,
}

impl<'a> Options<'a> {
    #[inline(never)]
    pub(crate) fn parse(
        &mut self,
        args: &mut dyn Iterator<Item = &'a mut [u8]>,
    ) -> Result<(), Error> {
        let mut plain = false;
        while let Some(bytes) = args.next() {
            // What follows a function's or setting's name is its own, so `call counter.add -1 3` works.
            plain |= match self.words.as_slice() {
                [verb] => verb.bytes.contains(&b'.'),
                [verb, _] => matches!(&*verb.bytes, b"call" | b"set" | b"save"),
                _ => false,
            };
            let is_its_own = self.words.first().is_some_and(|verb| {
                let follows_id = self.words.last().is_some_and(|last| last.bytes == b"--id");
                request::takes_options(verb.bytes) && (follows_id || request::is_argument(bytes))
            });
            if plain || is_its_own || !bytes.starts_with(b"-") {
                self.add(Word::bare(bytes))?;
                continue;
            }
            let text = Word::bare(bytes).text()?;
            let (option, attached) = if text.starts_with("--") {
                cut(text, b'=')
            } else {
                text.split_at_checked(2).unwrap_or((text, ""))
            };
            let mut value = || match attached {
                "" => match args.next() {
                    Some(bytes) => Word::bare(bytes).text(),
                    None => Err(error!(Arguments, "{option} needs a value")),
                },
                _ => Ok(attached),
            };
            let too_many = || {
                error!(
                    Arguments,
                    "{option} may be given at most {MAX_REPEATS} times"
                )
            };
            match (option, attached) {
                ("-c", _) if !self.config.is_empty() => {
                    return Err(error!(
                        Arguments,
                        "-c may be given once: use conf_dir for more files"
                    ));
                }
                ("-c", _) => self.config = value()?,
                ("-l", _) => self.addons.push(value()?).map_err(|_| too_many())?,
                ("-i", _) => {
                    let addon = value()?;
                    let line = (modreg_dynload::keys::ISOLATE.name(), addon);
                    self.addons.push(addon).map_err(|_| too_many())?;
                    self.defines.push(line).map_err(|_| too_many())?;
                }
                ("-d", _) => {
                    let (key, value) = value()?
                        .split_once('=')
                        .ok_or_else(|| error!(Arguments, "-d needs KEY=VALUE"))?;
                    self.defines
                        .push((trim(key), value))
                        .map_err(|_| too_many())?;
                }
                ("--link", _) if !cfg!(feature = "link") => {
                    return Err(error!(
                        Arguments,
                        "--link: this board is built without the Cargo feature link"
                    ));
                }
                ("--link", _) if self.defines.contains(&("link", "mcu")) => {
                    return Err(error!(
                        Arguments,
                        "--link may be given once: write a [link:NAME] section for each further one"
                    ));
                }
                ("--link", _) => {
                    let section = [
                        ("link", "mcu"),
                        ("link:mcu.device", value()?),
                        ("link:mcu.module", "*"),
                    ];
                    self.defines
                        .extend_from_slice(&section)
                        .map_err(|_| too_many())?;
                }
                ("--socket", _) => self.socket = Some(value()?),
                ("--input", _) if self.input.is_some() => {
                    return Err(error!(Arguments, "--input may be given once"));
                }
                ("--input", _) => self.input = Some(value()?),
                ("--attach", _) => self.attachments.push(value()?).map_err(|_| too_many())?,
                ("--json", "") => self.json = true,
                ("-v" | "--verbose", "") => self.verbose = true,
                ("-h" | "--help", "") => self.mode = Mode::Help,
                ("-V" | "--version", "") => self.mode = Mode::Version,
                ("--", "") => plain = true,
                _ => return Err(error!(Arguments, "unknown option {text}")),
            }
        }
        if self.mode == Mode::Missing {
            self.mode = self.choose()?;
        }
        if (self.input.is_some() || !self.attachments.is_empty())
            && !matches!(self.mode, Mode::Once | Mode::Client | Mode::Help)
        {
            return Err(error!(
                Arguments,
                "--input and --attach go with one command, such as call"
            ));
        }
        Ok(())
    }

    /// Opens the files of `--attach`, and makes that of `--input` the last word.
    pub(crate) fn read_input(&mut self) -> Result<(), Error> {
        for name in &self.attachments {
            let file = match name.parse() {
                Ok(number) => Fd::duplicate(number).map_err(|errno| errno.about(name))?,
                Err(_) => open(name)?,
            };
            let _ = self.attached.files.push(file);
        }
        let Some(name) = self.input else {
            return Ok(());
        };
        let about = |errno: sys::Errno| errno.about(name);
        let file = open(name)?;
        let mut bytes = PageVec::new();
        loop {
            let count = bytes
                .spare(64 << 10)
                .and_then(|room| sys::read(file.raw(), room));
            match count.map_err(about)? {
                0 => break,
                count => bytes.advance(count),
            }
            if bytes.len() > MAX_VALUE_BYTES {
                return Err(error!(Full, "{name}: an argument holds at most 16 MiB"));
            }
        }
        self.add(Word {
            bytes: bytes.leak(),
            quoted: true,
        })
    }

    fn add(&mut self, word: Word<'a>) -> Result<(), Error> {
        (self.words.push(word)).map_err(|_| error!(Arguments, "too many arguments"))
    }

    /// The kernel hands init the words that it does not know itself, so none may stop it. This reads
    /// on past each mistake, and then chooses between the socket and the console.
    pub(crate) fn settle_for_init(
        &mut self,
        mut parsed: Result<(), Error>,
        rest: &mut dyn ExactSizeIterator<Item = &'a mut [u8]>,
        report: &dyn Fn(&Error),
    ) {
        while parsed.as_ref().inspect_err(|error| report(error)).is_err() && rest.len() > 0 {
            self.words.clear();
            parsed = self.parse(rest);
        }
        self.mode = if self.socket.is_some() {
            Mode::Serve
        } else {
            Mode::Shell
        };
        if self.config.is_empty() && Path::new(INIT_CONFIG).is_ok_and(|path| path.status().is_ok())
        {
            self.config = INIT_CONFIG;
        }
    }

    fn choose(&self) -> Result<Mode, Error> {
        let Some(verb) = self.words.first() else {
            return Ok(Mode::Missing);
        };
        let local = !(self.config.is_empty() && self.defines.is_empty() && self.addons.is_empty());
        let name = Lossy(verb.bytes);
        match (&*verb.bytes, self.words.len(), self.socket) {
            (b"serve", 1, socket) if socket.is_some() || manager::has_passed_sockets() => {
                Ok(Mode::Serve)
            }
            (b"serve", ..) => Err(error!(
                Arguments,
                "serve takes --socket PATH and nothing else"
            )),
            (.., Some(_)) if local => Err(error!(
                Arguments,
                "-c, -d, -i and -l belong to the board that serves"
            )),
            (b"shell", 1, Some(_)) => Ok(Mode::RemoteShell),
            (.., Some(_)) => Ok(Mode::Client),
            (b"list", 1, _) | (b"info", 1 | 2, _) | (b"call", 2.., _) => Ok(Mode::Once),
            (b"check", 1, _) => Ok(Mode::Check),
            (b"shell", 1, _) => Ok(Mode::Shell),
            (b"help", ..) => Ok(Mode::Help),
            (b"list" | b"info" | b"call" | b"check" | b"shell", ..) => {
                Err(error!(Arguments, "wrong number of arguments for {name}"))
            }
            (other, ..) if VERBS.iter().any(|verb| verb.name().as_bytes() == other) => Err(error!(
                Arguments,
                "{name} is a command of the shell: send it with --socket PATH, or pipe it to board shell"
            )),
            (other, ..) => {
                let mut known = ["list", "info", "call", "check", "shell", "serve"].into_iter();
                let hint = Hint::new(core::str::from_utf8(other).unwrap_or(""), &mut known);
                Err(error!(Arguments, "no command {name}{hint}"))
            }
        }
    }
}

/// Opens a file for reading, or with `-` standard input.
fn open(name: &str) -> Result<Fd, Error> {
    match name {
        "-" => Fd::duplicate(sys::streams::descriptor(libc::STDIN_FILENO).unwrap_or(-1)),
        _ => Path::new(name)?.open(libc::O_RDONLY),
    }
    .map_err(|errno| errno.about(name))
}
