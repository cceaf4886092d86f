//! Configuration files: sections, relative paths and `conf_dir`.

use super::ini::{Line, ValueText, each_line, parse_line};
use super::{installed, saved};
use crate::sys::{Fd, Files, Path};
use core::fmt::Write;
use modreg::text::{cut, folder, pieces, same};
use modreg::{ConfigWriter, Error, HOST_KEYS, error};

/// The largest configuration file, in bytes.
pub const MAX_CONFIG_FILE: usize = 1 << 20;

const MAX_FILES: usize = 256;

/// Each `[GROUP:NAME]` sets `GROUP = NAME`, and its keys are `GROUP:NAME.KEY`.
const GROUPS: [&str; 2] = ["isolate", "access"];

type Key = heapless::String<255>;

/// Reads the INI file at `path`, and then each `*.ini` in `conf_dir`, in name order. It adds
/// what is installed in `install_dir`, and the settings that are saved in `state_dir`.
///
/// `path` may be empty. Pass this to `Registry::read_config` or `reconfigure`.
pub fn read_config(config: &mut ConfigWriter<'_>, path: &str) -> Result<(), Error> {
    read_config_in(Files::default(), config, path)
}

/// Like [`read_config`], inside the image of a device.
#[doc(hidden)]
pub fn read_config_in(
    files: Files<'_>,
    config: &mut ConfigWriter<'_>,
    path: &str,
) -> Result<(), Error> {
    if !path.is_empty() {
        read_file(&files.open(path)?, config, path)?;
    }
    read_conf_dir(files, config)?;
    installed::add_extensions(files, config)?;
    saved::read(files, config)
}

fn read_conf_dir(files: Files<'_>, config: &mut ConfigWriter<'_>) -> Result<(), Error> {
    let Some(dir) = config
        .config()
        .get("conf_dir")
        .filter(|dir| !dir.is_empty())
    else {
        return Ok(());
    };
    // It may lie on a data partition that is still empty.
    let Some(listing) = files.find(dir)? else {
        return Ok(());
    };
    let mut last = Key::new();
    loop {
        let (mut next, mut count) = (Key::new(), 0);
        let mut consider = |name: &[u8]| {
            let name = core::str::from_utf8(name).unwrap_or("");
            let wanted = name.ends_with(".ini") && !name.starts_with('.');
            count += usize::from(wanted);
            if wanted && name > last.as_str() && (next.is_empty() || name < next.as_str()) {
                next = name.try_into().unwrap_or_default();
            }
        };
        listing
            .list(&mut consider)
            .map_err(|errno| error!(System, "conf_dir {}: {errno}", dir))?;
        if count > MAX_FILES {
            return Err(error!(Setting, "conf_dir {}: more than 256 files", dir));
        } else if next.is_empty() {
            return Ok(());
        }
        let dir = dir.strip_suffix('/').unwrap_or(dir);
        let path = Path::literal(format_args!("{dir}/{next}"))?;
        match files.find(path.as_str())? {
            Some(file) => read_file(&file, config, path.as_str())?,
            None => config.remark(
                "it is a link that leads nowhere, and was passed over",
                path.as_str(),
            )?,
        }
        last = next;
    }
}

fn lower_case(text: core::fmt::Arguments<'_>) -> Result<Key, Error> {
    let mut key = Key::new();
    key.write_fmt(text)
        .map_err(|_| error!(Setting, "a key or section is longer than 255 bytes"))?;
    key.make_ascii_lowercase();
    Ok(key)
}

fn read_file(file: &Fd, config: &mut ConfigWriter<'_>, path: &str) -> Result<(), Error> {
    file.regular(MAX_CONFIG_FILE)
        .map_err(|error| error.within(&path))?;
    let (mut section, mut value, mut refused) = (Key::new(), ValueText::new(), None);
    let read = each_line(file, path, &mut |text, line| {
        // The writer's errors name the file and line themselves.
        let mut set = |key: &str, value: &str| {
            config
                .set(key, value, path, line)
                .inspect_err(|error| refused = Some(error.clone()))
        };
        match parse_line(text, &mut value).map_err(|cause| error!(Setting, "{}", cause))? {
            Line::Blank => Ok(()),
            Line::Section(name)
                if GROUPS
                    .iter()
                    .any(|group| same(group, cut(name, b':').0.trim()))
                    && name.contains(':') =>
            {
                let (group, name) = (
                    lower_case(format_args!("{}", cut(name, b':').0.trim()))?,
                    cut(name, b':').1.trim(),
                );
                if name.is_empty() || name.contains(['.', '/']) {
                    return Err(error!(
                        Setting,
                        "expected [{group}:NAME], with a name that has no dot or slash"
                    ));
                }
                section = lower_case(format_args!("{group}:{name}"))?;
                set(&group, name)
            }
            Line::Section(name) if name.bytes().any(|byte| byte == b':') => {
                let ((module, class), instance) =
                    (cut(cut(name, b':').0, b'.'), cut(name, b':').1.trim());
                if module.trim().is_empty() || class.trim().is_empty() || instance.is_empty() {
                    return Err(error!(Setting, "expected [MODULE.CLASS:NAME]"));
                }
                section = lower_case(format_args!("{}", instance))?;
                let class = lower_case(format_args!("{}.{}", module.trim(), class.trim()))?;
                set(&lower_case(format_args!(":{}", instance))?, &class)
            }
            Line::Section(name) => lower_case(format_args!("{}", name)).map(|name| section = name),
            Line::Pair(key) if HOST_KEYS.iter().any(|host| same(host, key)) => {
                let key = lower_case(format_args!("{}", key))?;
                set(&key, &anchor(&key, &value, folder(path))?)?;
                if section.is_empty() {
                    Ok(())
                } else {
                    config.remark_hidden(&format_args!("{section}.{key}"), path, line)
                }
            }
            Line::Pair(key) => {
                let is_whole = section.is_empty() || key.bytes().any(|byte| byte == b'.');
                let lowered = if is_whole {
                    lower_case(format_args!("{key}"))
                } else {
                    lower_case(format_args!("{section}.{key}"))
                }?;
                let anchored = is_path(&lowered, &value)
                    .then(|| anchor("conf_dir", &value, folder(path)))
                    .transpose()?;
                set(
                    if is_whole { key } else { &lowered },
                    anchored.as_ref().unwrap_or(&value),
                )
            }
        }
    });
    refused.map_or(read, Err)
}

/// Whether the value of a key that is not one of [`HOST_KEYS`] is a path of the host's.
fn is_path(key: &str, value: &str) -> bool {
    match key.strip_prefix("isolate:") {
        Some(rest) => matches!(cut(rest, b'.').1, "read" | "write"),
        None => {
            key == "runner" || key == "install_dir" || key == "isolate" && !folder(value).is_empty()
        }
    }
}

/// Whether a `trusted_key` is the key itself, and not the path of its file.
pub fn is_inline_key(value: &str) -> bool {
    value.len() == 56 && value.starts_with("RW") && value.bytes().all(|byte| byte != b'.')
}

/// The value of a host's key, with each relative path in it put under `base`.
fn anchor(key: &str, value: &str, base: &str) -> Result<ValueText, Error> {
    let (is_path, separator) = match key {
        "extension_dir" | "deps_dir" => (true, b':'),
        "conf_dir" | "state_dir" => (true, 0),
        "trusted_key" => (!is_inline_key(value), 0),
        "extension" => (!folder(value).is_empty(), 0),
        _ => (false, 0),
    };
    let mut result = ValueText::new();
    for piece in pieces(value, separator) {
        let base = if is_path && !piece.starts_with('/') {
            base
        } else {
            ""
        };
        if base.bytes().any(|byte| byte == separator) {
            return Err(error!(
                Setting,
                "{}: this file's folder has a colon in its name: use absolute paths", key
            ));
        }
        let joint = if result.is_empty() { "" } else { ":" };
        let pushed = [joint, base, piece]
            .iter()
            .try_for_each(|part| result.push_str(part));
        pushed.map_err(|_| error!(Setting, "the value is longer than 4096 bytes"))?;
    }
    Ok(result)
}
