//! Keeping a firmware's settings, and its rows, the same on both sides.
//!
//! A row's defaults are the values that the firmware has. What the board's configuration says lies
//! over them, and is sent at the row's start, at each `set`, and whenever the firmware has forgotten it.

use super::note::Offer;
use super::state::{Link, Module, Standing, outdated};
use core::fmt::Write;
use modreg::__backend::Caller;
use modreg::text::{MAX_NAME, pieces};
use modreg::{Error, MAX_VALUE, Setting, SettingType, Value, View, error};
use modreg_wire::link::ToFirmware;

pub(super) type Key = heapless::String<{ 2 * MAX_NAME + 1 }>;
pub(super) type Text = heapless::String<MAX_VALUE>;

fn key(caller: &Caller, setting: &Setting<'_>) -> Key {
    let mut key = Key::new();
    let _ = write!(key, "{}.{}", caller.name(), setting.name);
    key
}

/// The text that the board's configuration has for a setting, if that is a good one.
fn configured<'a>(caller: &'a Caller, setting: &Setting<'_>) -> Option<&'a str> {
    let key = key(caller, setting);
    let entries = caller.config().entries().filter(|entry| {
        modreg::text::same(entry.key, &key) && setting.kind.parse(entry.value).is_some()
    });
    entries
        .max_by_key(|entry| entry.rank)
        .map(|entry| entry.value)
}

/// A value as a configuration spells it.
fn spell(kind: SettingType<'_>, value: Value<'_>) -> Text {
    let mut text = Text::new();
    let _ = match (kind, value.view()) {
        (SettingType::Choice(words), View::Int(index)) => {
            text.write_str(pieces(words, b',').nth(index as usize).unwrap_or(""))
        }
        (_, View::Int(number)) => write!(text, "{number}"),
        (_, View::Double(number)) => write!(text, "{number:?}"),
        (_, View::Bool(truth)) => text.write_str(if truth { "On" } else { "Off" }),
        _ => text.write_str(value.as_str().unwrap_or("")),
    };
    text
}

/// Whether the firmware had this value when its catalog was read.
fn has(
    offer: Offer<'_>,
    (index, setting): (usize, &Setting<'_>),
    value: Option<Value<'_>>,
) -> bool {
    !setting.secret
        && offer
            .setting(index)
            .and_then(|text| setting.kind.parse(text))
            == value
}

impl Link {
    /// Whether the last catalog gives the row's note. The error is that it gives none.
    pub(super) fn check_current(&self, caller: &Caller) -> Result<bool, Error> {
        // What the board sets stays its own, whatever the firmware has at the moment.
        let default_of = |name: &str| {
            let mut settings = caller.note().settings().map(|(setting, _)| setting);
            let setting = settings.find(|setting| setting.name == name && setting.runtime)?;
            let is_boards = !caller.is_alive() || configured(caller, &setting).is_some();
            is_boards.then_some(setting.default)
        };
        self.with_offer(caller.name(), |offer| {
            let mut rest = Some(caller.note().bytes());
            let mut compare = |piece: &[u8]| rest = rest.and_then(|rest| rest.strip_prefix(piece));
            offer.write(&mut compare, &self.name(), &default_of);
            rest.is_some_and(<[u8]>::is_empty)
        })
    }

    /// Holds each running row against a new catalog, and sends the settings that the firmware lacks.
    pub(super) fn review(&'static self, caller: &Caller) {
        self.has_sent_settings.set(false);
        self.needs_tending.set(true);
        for module in self.running() {
            caller.on_behalf_of_module(&module.name(), &mut |caller| {
                let standing = match self.check_current(caller) {
                    Ok(true) => self.restore(caller, module).map(|()| Standing::Current),
                    Ok(false) => Ok(Standing::Outdated),
                    Err(error) => Err(error),
                };
                module
                    .standing
                    .replace(standing.unwrap_or_else(Standing::GivenUp));
            });
        }
    }

    fn restore(&self, caller: &Caller, module: &'static Module) -> Result<(), Error> {
        for (index, (setting, _)) in caller.note().settings().enumerate() {
            let Some(value) = configured(caller, &setting).filter(|_| setting.runtime) else {
                continue;
            };
            let wanted = setting.kind.parse(value);
            if !self.with_offer(caller.name(), |offer| has(offer, (index, &setting), wanted))? {
                let key = &key(caller, &setting);
                self.has_sent_settings.set(true);
                self.submit(module, 0, &|id| ToFirmware::Set { id, key, value })?;
            }
        }
        Ok(())
    }

    /// What to send for the value that the `change` hook at `index` is offered, if anything.
    pub(super) fn plan_change(
        &self,
        caller: &Caller,
        index: usize,
        value: Value<'_>,
    ) -> Result<Option<(Key, Text)>, Error> {
        let (setting, _) = caller.note().settings().nth(index).ok_or_else(outdated)?;
        let is_held = self.with_offer(caller.name(), |offer| {
            has(offer, (index, &setting), Some(value))
        })?;
        let is_starting = !caller.is_alive();
        if is_starting && setting.secret && configured(caller, &setting).is_none() {
            return Ok(None);
        } else if !setting.runtime && !is_held {
            return Err(error!(
                Setting,
                "the firmware has started with {}, and only a run-time setting can be set from the board: remove the line, or change the firmware",
                setting.masked(setting.default)
            ));
        }
        let is_needless = is_held && !self.has_sent_settings.get() || !setting.runtime;
        // A link that is down sends it when it comes up.
        if is_starting && (is_needless || self.check_up().is_err()) {
            return Ok(None);
        }
        Ok(Some((key(caller, &setting), spell(setting.kind, value))))
    }
}
