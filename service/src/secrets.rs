//! What the log may say of a command. A value may be a secret, and a mistyped command may have one anywhere.

use modreg::{Error, Registry, Setting};

/// What `look` finds in the declaration of the setting `key`, if there is one.
pub(crate) fn ask_setting(
    registry: &Registry<'_>,
    key: &str,
    look: fn(&Setting<'_>) -> bool,
) -> Option<bool> {
    let mut found = None;
    let _ = registry.setting(key, &mut |info| found = Some(look(&info.setting)));
    found
}

fn takes_value(verb: &str) -> bool {
    matches!(verb, "set" | "save")
}

/// A command's first argument, without a value that was sent in the same word.
pub(crate) fn without_value<'s>(verb: &str, subject: &'s str) -> &'s str {
    let ends_name = |letter: char| letter == '=' || letter.is_whitespace();
    match verb {
        "install" => subject,
        _ => subject.split(ends_name).next().unwrap_or(""),
    }
}

/// Like [`without_value`], but the key of a `set` is shown only if a module declares it.
pub(crate) fn for_log<'s>(registry: &Registry<'_>, verb: &str, subject: &'s str) -> &'s str {
    let name = without_value(verb, subject);
    match takes_value(verb) && ask_setting(registry, name, |_| true).is_none() {
        true => "KEY",
        false => name,
    }
}

/// Why a command failed. Its error may quote what was sent, so that is shown only if no secret can be in it.
pub(crate) fn cause<'e>(
    registry: &Registry<'_>,
    verb: &str,
    subject: &str,
    error: &'e Error,
) -> &'e str {
    let is_safe = match takes_value(verb) {
        true => ask_setting(registry, subject, |setting| setting.secret) == Some(false),
        false => without_value(verb, subject) == subject,
    };
    if is_safe { error.message() } else { "refused" }
}
