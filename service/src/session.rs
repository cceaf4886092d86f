//! One user's state between commands.

use crate::doc::Doc;
use modreg::{Error, Handle, Registry, Value, error};

const MAX_HELD: usize = 32;

/// The objects that one user holds, by the numbers that it knows them by.
#[derive(Default)]
pub(crate) struct Held {
    objects: heapless::Vec<(u64, Handle), MAX_HELD>,
    count: u64,
}

impl Held {
    fn is_instance(registry: &Registry<'_>, handle: Handle) -> bool {
        registry.instances().any(|instance| {
            registry
                .instance(instance.name)
                .is_ok_and(|own| own == handle)
        })
    }

    /// Zero if there is no room, and the object is then released.
    fn number(&mut self, registry: &Registry<'_>, handle: Handle) -> u64 {
        self.objects
            .retain(|held| registry.class_of(held.1).is_ok());
        if let Some(held) = self.objects.iter().find(|held| held.1 == handle) {
            return held.0;
        } else if self.objects.push((self.count + 1, handle)).is_err() {
            let _ = registry.release(handle);
            return 0;
        }
        self.count += 1;
        self.count
    }

    pub(crate) fn find(&self, registry: &Registry<'_>, name: &str) -> Result<Handle, Error> {
        let Some(number) = name.strip_prefix('@') else {
            return registry.instance(name);
        };
        let held = self
            .objects
            .iter()
            .find(|held| modreg::parse_int(number) == Some(held.0 as i64));
        held.map(|held| held.1)
            .ok_or_else(|| error!(Stale, "{name}: this session holds no such object"))
    }

    pub(crate) fn show(
        &mut self,
        registry: &Registry<'_>,
        doc: &mut Doc<'_>,
        key: &str,
        value: Value<'_>,
    ) -> Result<(), Error> {
        let mut fits = true;
        doc.value(key, value, &mut |handle| {
            let number = self.number(registry, handle);
            fits &= number != 0;
            number
        });
        if fits {
            Ok(())
        } else {
            Err(error!(
                Full,
                "a session holds at most {MAX_HELD} objects: drop some"
            ))
        }
    }
}

/// One user's state between commands.
#[derive(Default)]
pub struct Session {
    pub(crate) held: Held,
    /// It came over the socket.
    pub(crate) remote: bool,
    /// Over the socket: all of the group that the next line begins has arrived.
    pub(crate) has_whole_group: bool,
    pub(crate) grouped: bool,
    pub ended: bool,
}

impl Session {
    pub const fn new() -> Self {
        Self {
            held: Held {
                objects: heapless::Vec::new(),
                count: 0,
            },
            remote: false,
            has_whole_group: false,
            grouped: false,
            ended: false,
        }
    }

    /// Ends its group and its objects.
    pub fn close(&mut self, registry: &Registry<'_>) {
        if self.grouped {
            let _ = registry.end_request();
        }
        for (_, handle) in self
            .held
            .objects
            .iter()
            .rev()
            .filter(|held| !Held::is_instance(registry, held.1))
        {
            // It may have ended with its module.
            let _ = registry.release(*handle);
        }
        *self = Self::new();
    }
}
