//! The host keys of the loader. A static executable knows them too, so one file serves both.

use modreg::keys::{Addon, Count, FilePath, Flag, Heads, HostKeys, Key, Paths, Place, Text, Type};

modreg::host_keys! {
    /// Folders, with colons between them, to search for `NAME.so` and `libNAME.so`.
    EXTENSION_DIR: Folders = Key::new("extension_dir", Place::Anywhere);
    /// Folders to search for `NAME.deps`.
    DEPS_DIR: Folders = Key::new("deps_dir", Place::Anywhere);
    /// An add-on, or `*`, to bind lazily and to lend its symbols to later ones.
    SHARED_SYMBOLS: Text = Key::new("shared_symbols", Place::Anywhere).repeated();
    /// A signify public key, or the path of its file. Every add-on then needs a signature. Inside
    /// `[isolate:NAME]` it is that section's key.
    TRUSTED_KEY: PublicKey = Key::new("trusted_key", Place::Anywhere).repeated().restricting();
    /// Whether add-ons run from sealed copies. It is on for the board's `shell`, `serve` and `check`,
    /// and with `Loader::full`.
    SEALED: Flag = Key::new("sealed", Place::Anywhere);
    /// Seconds that one add-on may take to start, or 0 for no limit. The default is 30 with a
    /// `state_dir`, and otherwise 0.
    START_TIMEOUT: StartTimeout = Key::new("start_timeout", Place::Anywhere);
    /// An add-on to load into a process of its own, as `[isolate:NAME]` does.
    ISOLATE: Addon = Key::new("isolate", Place::Anywhere).heads(Heads::AddonSections).restricting();
    /// The program for isolated add-ons. The default is `modreg-runner` beside the host.
    RUNNER: FilePath = Key::new("runner", Place::Top);
    /// A link to a microcontroller, as `[link:NAME]` declares one.
    LINK: Text = Key::new("link", Place::Top).heads(Heads::AddonSections);
}

/// Declares the keys that a loader reads: these, and those of `modreg-linux`.
pub fn declare(keys: &HostKeys) {
    keys.declare(&modreg_linux::keys::TABLE);
    keys.declare(&TABLE);
}

/// The keys of `[isolate:NAME]`.
pub mod isolate {
    use modreg::keys::{Count, Flag, Key, Paths, Place, Seconds, Size, Text, Type};

    const PLACE: Place = Place::Section(super::ISOLATE.name());

    modreg::host_keys! {
        /// A file or folder that it may read. It may be absent.
        READ: GrantedPath = Key::new("read", PLACE).repeated();
        /// One that it may read and write, such as `/dev/ttyS1`. In a folder it may also make and
        /// remove files.
        WRITE: GrantedPath = Key::new("write", PLACE).repeated();
        /// Allows IPv4 and IPv6 sockets, and reading the resolver's files and the certificates.
        NETWORK: Flag = Key::new("network", PLACE).default("Off");
        /// A Unix socket that it may connect to, or a folder of them. A board's is never allowed.
        CONNECT: GrantedPath = Key::new("connect", PLACE).repeated();
        /// A further address family, such as `can`, `bluetooth` or `netlink`.
        SOCKET: Family = Key::new("socket", PLACE).repeated();
        /// A variable of its environment, as `NAME=VALUE`. A name alone passes the host's value.
        ENV: Variable = Key::new("env", PLACE).repeated();
        /// A function, method or class that it may use, beside its own. A class covers the methods
        /// of its objects. A final `*` matches any rest.
        CALL: Pattern = Key::new("call", PLACE).repeated();
        /// A topic that it may hear, beside `NAME` and `NAME.*`.
        SUBSCRIBE: Pattern = Key::new("subscribe", PLACE).repeated();
        /// A topic that it may emit, beside `NAME` and `NAME.*`.
        EMIT: Pattern = Key::new("emit", PLACE).repeated();
        /// A key that signs this add-on and no other, beside the host's. It then needs a signature.
        TRUSTED_KEY: super::PublicKey = Key::new("trusted_key", PLACE).repeated();
        /// A name or number to run as, with that user's groups, in place of the host's. The host
        /// must be root.
        USER: Text = Key::new("user", PLACE);
        /// Its address space, such as `32M`, or 0 for no limit. The C library takes about 4 MiB of that, and 20 MiB are added for results.
        MEMORY: Size = Key::new("memory", PLACE).default("0");
        /// What its temporary folder and its data folder may hold together, or 0 for no limit.
        DISK: Size = Key::new("disk", PLACE).default("256M");
        /// Seconds for any one callback, or 0 for no limit. Time spent stopped does not count.
        CALL_TIMEOUT: Seconds = Key::new("call_timeout", PLACE).default("30");
        /// Seconds that another module's plain call may hold the host, or 0 for no limit.
        HOLD_TIMEOUT: Seconds = Key::new("hold_timeout", PLACE).default("2");
        /// Failures of its own in a row, after which the next one quarantines it.
        RESTARTS: Count = Key::new("restarts", PLACE).default("5");
        /// Seconds before the second restart. The first is at once, and each later one waits twice
        /// as long, up to a minute.
        RESTART_DELAY: Seconds = Key::new("restart_delay", PLACE).default("0.1");
        /// `Off` leaves files and system calls free, as qemu's user mode needs. The other keys still apply.
        CONFINE: Flag = Key::new("confine", PLACE).default("On");
    }

    /// The path of a file or folder.
    pub struct GrantedPath;

    impl Type for GrantedPath {
        type Value<'a> = &'a str;
        const PATHS: Paths = Paths::If(|_| true);

        fn parse(text: &str) -> Option<&str> {
            Some(text)
        }
    }

    /// An address family, by its name.
    pub struct Family;

    impl Family {
        /// Those that a process without capabilities can use. Unix and IP have keys of their own.
        const ALL: [(&str, u32); 11] = [
            ("netlink", 16),
            ("can", 29),
            ("tipc", 30),
            ("bluetooth", 31),
            ("phonet", 35),
            ("ieee802154", 36),
            ("alg", 38),
            ("nfc", 39),
            ("vsock", 40),
            ("qipcrtr", 42),
            ("mctp", 45),
        ];

        /// The name of the family with this number, if the key takes it.
        pub fn name(number: i32) -> Option<&'static str> {
            let found = Self::ALL.iter().find(|family| family.1 as i32 == number);
            found.map(|family| family.0)
        }
    }

    impl Type for Family {
        type Value<'a> = u32;
        const EXPECTED: &'static str = "an address family: can, bluetooth, netlink, alg, ieee802154, mctp, nfc, phonet, qipcrtr, tipc or vsock";

        fn parse(text: &str) -> Option<u32> {
            // `AF_CAN` is how C and systemd spell it.
            let name = match text.split_at_checked(3) {
                Some((start, rest)) if start.eq_ignore_ascii_case("af_") => rest,
                _ => text,
            };
            let found = Self::ALL
                .iter()
                .find(|family| family.0.eq_ignore_ascii_case(name));
            found.map(|family| family.1)
        }
    }

    /// A variable's name, with or without `=` and a value.
    pub struct Variable;

    impl Type for Variable {
        type Value<'a> = &'a str;
        const EXPECTED: &'static str = "NAME or NAME=VALUE, and no LD_ variable, since the dynamic loader reads those before the add-on is confined";

        fn parse(text: &str) -> Option<&str> {
            let name = modreg::text::cut(text, b'=').0;
            let is_name = !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            (is_name && (!name.starts_with("LD_") || text == "LD_LIBRARY_PATH")).then_some(text)
        }
    }

    /// One name, or the start of several.
    pub struct Pattern;

    impl Pattern {
        /// Whether a `call` line covers anything of the module or instance `owner`.
        pub fn reaches(pattern: &str, owner: &str) -> bool {
            match pattern.split_once('.') {
                Some((named, _)) => named == owner,
                None => pattern.ends_with('*') && modreg::topic_matches(pattern, owner),
            }
        }
    }

    impl Type for Pattern {
        type Value<'a> = &'a str;
        const EXPECTED: &'static str = "one name, or its start and a *";

        fn parse(text: &str) -> Option<&str> {
            modreg::check_topic(text, true).ok().map(|()| text)
        }
    }
}

/// The keys of `[link:NAME]`.
pub mod link {
    use super::isolate::Pattern;
    use modreg::keys::{Count, FilePath, Key, Place, Seconds, Type};
    use modreg::text::{is_name, same};
    use modreg::{Config, Error, error};

    const GROUP: &str = super::LINK.name();
    const PLACE: Place = Place::Section(GROUP);

    modreg::host_keys! {
        /// A serial port, an rpmsg tty, or a Unix socket such as an emulator's. It may be absent.
        DEVICE: FilePath = Key::new("device", PLACE);
        /// The port's rate. It has 8 data bits, no parity and no flow control.
        BAUD: Baud = Key::new("baud", PLACE).default("115200");
        /// A module that the firmware may offer. `*` is every one whose name the board does not have.
        MODULE: Offered = Key::new("module", PLACE).repeated().loading();
        /// A function that the firmware may call. A final `*` matches any rest.
        CALL: Pattern = Key::new("call", PLACE).repeated();
        /// A topic that is sent to it, beside its own.
        SUBSCRIBE: Pattern = Key::new("subscribe", PLACE).repeated();
        /// A topic that it may emit, beside its own.
        EMIT: Pattern = Key::new("emit", PLACE).repeated();
        /// Seconds without an answer after which the link is down. The board's start waits as long.
        TIMEOUT: Seconds = Key::new("timeout", PLACE).default("3");
        /// Seconds that a `set`, or another module's plain call, may hold the board.
        HOLD_TIMEOUT: Seconds = Key::new("hold_timeout", PLACE).default("2");
    }

    /// A standard rate of a serial port.
    pub struct Baud;

    impl Type for Baud {
        type Value<'a> = u32;
        const EXPECTED: &'static str = "a standard rate from 1200 to 4000000, such as 115200";

        fn parse(text: &str) -> Option<u32> {
            Count::parse(text).filter(|&baud| modreg_linux::sys::serial::speed(baud).is_some())
        }
    }

    /// A module's name, or `*`.
    pub struct Offered;

    impl Type for Offered {
        type Value<'a> = &'a str;
        const EXPECTED: &'static str = "the name of one module, in lower case, or *";

        fn parse(text: &str) -> Option<&str> {
            (text == "*" || is_name(text)).then_some(text)
        }
    }

    /// The link that the configuration gives this name to, as its own or as that of a module.
    pub fn owner<'a>(config: Config<'a>, name: &str) -> Option<&'a str> {
        let mut lines = config.entries().filter(|entry| same(entry.value, name));
        lines.find_map(|entry| match entry.key.strip_prefix(GROUP)? {
            "" => Some(entry.value),
            rest => rest.strip_prefix(':')?.strip_suffix(".module"),
        })
    }

    /// Checks that a name is not a link's.
    ///
    /// # Errors
    /// `NotFound` if it is, so that the links are asked next.
    pub fn check_free(config: Config<'_>, name: &str) -> Result<(), Error> {
        match (!config.is_empty()).then(|| owner(config, name)).flatten() {
            Some(link) => Err(error!(
                NotFound,
                "{name} belongs to [link:{link}], so only a host with links can load it, and no file may have its name"
            )),
            None => Ok(()),
        }
    }
}

/// Paths with colons between them.
pub struct Folders;

impl Type for Folders {
    type Value<'a> = &'a str;
    const PATHS: Paths = Paths::List;

    fn parse(text: &str) -> Option<&str> {
        Some(text)
    }
}

/// A signify public key in base64, or the path of its file.
pub struct PublicKey;

impl PublicKey {
    /// Whether `value` is the key itself.
    pub(crate) fn is_inline(value: &str) -> bool {
        value.len() == 56 && value.starts_with("RW") && value.bytes().all(|byte| byte != b'.')
    }
}

impl Type for PublicKey {
    type Value<'a> = &'a str;
    const PATHS: Paths = Paths::If(|value| !Self::is_inline(value));

    fn parse(text: &str) -> Option<&str> {
        Some(text)
    }
}

/// Whole seconds, up to a day.
pub struct StartTimeout;

impl Type for StartTimeout {
    type Value<'a> = u32;
    const EXPECTED: &'static str = "seconds, from 0 to 86400";

    fn parse(text: &str) -> Option<u32> {
        Count::parse(text).filter(|&seconds| seconds <= 86_400)
    }
}
