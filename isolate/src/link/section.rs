//! What `[link:NAME]` says.

use modreg::keys::{Key, Type};
use modreg::text::{Hint, MAX_NAME, is_name, pieces, same};
use modreg::{Assignment, Config, Error, error};
use modreg_dynload::keys::{LINK, link as keys};
use modreg_linux::sys::MAX_PATH;

pub(super) type Name = heapless::String<MAX_NAME>;

/// The values of a repeated key, with spaces between them.
#[derive(Default)]
pub(super) struct List(heapless::String<2048>);

impl List {
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        pieces(&self.0, b' ')
    }

    pub(super) fn has(&self, word: &str) -> bool {
        self.iter().any(|own| own == word)
    }
}

/// A checked section. Times are in microseconds.
#[derive(Default)]
pub(super) struct Section {
    pub(super) device: heapless::String<MAX_PATH>,
    pub(super) baud: u32,
    pub(super) timeout: u64,
    pub(super) hold_timeout: u64,
    pub(super) modules: List,
    pub(super) call: List,
    pub(super) subscribe: List,
    pub(super) emit: List,
}

/// The assignments of one section, each with its key's own name.
#[derive(Clone, Copy)]
struct Lines<'a> {
    config: Config<'a>,
    link: &'a str,
}

impl<'a> Lines<'a> {
    fn all(self) -> impl Iterator<Item = (&'a str, Assignment<'a>)> {
        self.config.entries().filter_map(move |entry| {
            let (link, key) = LINK.info.split(entry.key)?;
            same(link, self.link).then_some((key, entry))
        })
    }

    fn of(self, key: &'a str) -> impl Iterator<Item = Assignment<'a>> {
        self.all()
            .filter_map(move |(own, entry)| same(own, key).then_some(entry))
    }

    fn best(self, key: &'a str) -> Option<Assignment<'a>> {
        self.of(key).max_by_key(|entry| entry.rank)
    }

    fn value<T: Type>(self, key: &Key<T>) -> T::Value<'a> {
        key.read(|_| Some(self.best(key.name())?.value))
    }

    fn list(self, key: &'static str) -> Result<List, Error> {
        let mut list = List::default();
        for entry in self.of(key) {
            let pushed = list.0.push_str(entry.value).and(list.0.push(' '));
            pushed.map_err(|_| {
                let most = list.0.capacity();
                entry.locate(&error!(
                    Setting,
                    "a link's {key} lines hold at most {most} bytes together"
                ))
            })?;
        }
        Ok(list)
    }

    /// A mistyped key would leave the firmware with other rights than were meant.
    fn check(self) -> Result<(), Error> {
        for (name, entry) in self.all() {
            let Some(key) = keys::TABLE.find(name) else {
                let hint = Hint::new(name, &mut keys::TABLE.0.iter().map(|key| key.name));
                return Err(entry.locate(&error!(Setting, "unknown key {}{hint}", entry.key)));
            };
            let counting = self.best(name).filter(|_| !key.repeats);
            counting.unwrap_or(entry).check_as(key)?;
        }
        self.of(keys::MODULE.name()).try_for_each(|entry| {
            let name = entry.value;
            let problem = match keys::owner(self.config, name) {
                _ if name == "*" => return Ok(()),
                _ if is_reserved(name) => "is reserved",
                _ if self.config.values(&LINK).any(|link| same(link, name)) => {
                    "is the name of a link: give the link another, such as mcu"
                }
                Some(owner) if !same(owner, self.link) => "belongs to another link",
                _ => return Ok(()),
            };
            Err(entry.locate(&error!(Setting, "the module {name} {problem}")))
        })
    }
}

/// Whether the host's own topics or log lines go by this name.
pub(super) fn is_reserved(name: &str) -> bool {
    matches!(name, "modreg" | "board")
}

impl Section {
    pub(super) fn read(config: Config<'_>, link: &str) -> Result<Self, Error> {
        let lines = Lines { config, link };
        if !is_name(link) || is_reserved(link) {
            return Err(error!(
                Setting,
                "[link:{link}]: a link's name is 1 to 31 of a-z, 0-9 and _, and neither modreg nor board"
            ));
        } else if !config.values(&LINK).any(|name| same(name, link)) {
            return Err(error!(
                Setting,
                "there is no [link:{link}], and its modules are still loaded or required"
            ));
        }
        lines.check()?;
        let device = lines
            .value(&keys::DEVICE)
            .and_then(|path| path.try_into().ok());
        Ok(Self {
            device: device.ok_or_else(|| {
                error!(
                    Setting,
                    "[link:{link}] needs a device: add a line such as device = /dev/ttyS2"
                )
            })?,
            baud: lines.value(&keys::BAUD),
            timeout: u64::from(lines.value(&keys::TIMEOUT)) * 1000,
            hold_timeout: u64::from(lines.value(&keys::HOLD_TIMEOUT)) * 1000,
            modules: lines.list(keys::MODULE.name())?,
            call: lines.list(keys::CALL.name())?,
            subscribe: lines.list(keys::SUBSCRIBE.name())?,
            emit: lines.list(keys::EMIT.name())?,
        })
    }

    /// Whether the firmware may offer a module of this name.
    pub(super) fn allows(&self, module: &str) -> bool {
        self.modules.has(module) || self.modules.has("*") && is_name(module) && !is_reserved(module)
    }
}
