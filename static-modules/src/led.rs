use crate::os;
use core::fmt::{Display, Write};
use modreg::{Context, List, Output, Result};

modreg::module! {
    /// LEDs, through sysfs.
    pub Led {
        name: "led",
        version: "1.0.0",
        flags: [threads],
        settings: {
            /// The folder that has one folder for each LED.
            root: path = "/sys/class/leds",
        },
        functions: {
            /// The names of up to 64 LEDs, in order.
            list(cx),
            /// An LED's brightness.
            get(cx, name),
            /// Sets an LED's brightness, from 0 to its maximum.
            set(cx, name, brightness),
            /// An LED's maximum brightness.
            max(cx, name),
            /// Hands an LED to a kernel trigger such as heartbeat, or takes it back with none.
            trigger(cx, name, trigger),
        },
    }
}

fn checked(name: &str) -> Result<&str> {
    let plain = !name.is_empty()
        && !name.starts_with('.')
        && !name.bytes().any(|byte| matches!(byte, b'/' | 0));
    if plain {
        Ok(name)
    } else {
        Err("expected the name of an LED, not a path".into())
    }
}

fn list(cx: &Context<Led>) -> Result<impl Output> {
    let root = cx.settings().root.get();
    let mut fits = true;
    let mut names = heapless::Vec::<heapless::Vec<u8, 64>, 64>::new();
    let mut add = |name: &[u8]| {
        let at = names.partition_point(|other| other.as_slice() < name);
        fits &= name.starts_with(b".")
            || name
                .try_into()
                .is_ok_and(|name| names.insert(at, name).is_ok());
    };
    os::list(cx, format_args!("{root}"), &mut add)?;
    if fits {
        Ok(List(names))
    } else {
        Err("more than 64 LEDs, or a name over 64 bytes".into())
    }
}

fn read(cx: &Context<Led>, name: &str, attribute: &str) -> Result<i64> {
    os::read_int(
        cx,
        format_args!(
            "{}/{}/{attribute}",
            cx.settings().root.get(),
            checked(name)?
        ),
    )
}

fn write(cx: &Context<Led>, name: &str, attribute: &str, value: &dyn Display) -> Result {
    let root = cx.settings().root.get();
    let name = checked(name)?;
    let mut text = heapless::String::<64>::new();
    writeln!(text, "{value}").map_err(|_| "the value is too long")?;
    os::write(
        cx,
        format_args!("{root}/{name}/{attribute}"),
        libc::O_TRUNC,
        text.as_bytes(),
    )
}

fn get(cx: &Context<Led>, name: &str) -> Result<i64> {
    read(cx, name, "brightness")
}

fn max(cx: &Context<Led>, name: &str) -> Result<i64> {
    read(cx, name, "max_brightness")
}

fn set(cx: &Context<Led>, name: &str, brightness: i64) -> Result {
    match max(cx, name)? {
        max if (0..=max).contains(&brightness) => write(cx, name, "brightness", &brightness),
        max => Err(cx.fail(format_args!(
            "{name}: expected a brightness from 0 to {max}"
        ))),
    }
}

fn trigger(cx: &Context<Led>, name: &str, trigger: &str) -> Result {
    write(cx, name, "trigger", &trigger)
}
