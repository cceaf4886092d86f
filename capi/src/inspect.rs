//! Looking at a registry, with the answers as arrays.

use crate::calls::fill;
use crate::foreign::text;
use crate::host::Host;
use core::ffi::c_char;
use core::fmt::{self, Write};
use modreg::abi::RawResult;
use modreg::text::Show;
use modreg::{Error, Item, List, Map, Output, Text, Value, error, write_output};

type Name = heapless::String<1024>;

/// An iterator that knows its length, from one that can be made twice.
struct Counted<I>(usize, I);

fn counted<I: Iterator>(make: impl Fn() -> I) -> Counted<I> {
    Counted(make().count(), make())
}

impl<I: Iterator> Iterator for Counted<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.1.next()
    }
}

impl<I: Iterator> ExactSizeIterator for Counted<I> {
    fn len(&self) -> usize {
        self.0
    }
}

fn row<'a, const N: usize>(cells: [(&'a str, Value<'a>); N]) -> impl Output + use<'a, N> {
    Map(cells)
}

/// Defines functions that take C strings and give a value.
macro_rules! answers {
    ($($name:ident($($arg:ident),*) |$registry:ident, $buffer:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(host: &Host, $($arg: *const c_char,)* result: *mut RawResult) -> i32 {
            // SAFETY: the header's contract.
            host.look(&mut |$registry| unsafe {
                // A copy, since it may lie in the result's buffer.
                $(let $arg = Name::try_from(text($arg)?).map_err(|_| error!(NotFound, "no name is that long"))?;
                let $arg = $arg.as_str();)*
                fill(result, &mut |$buffer| $body)
            })
        }
    )*};
}

answers! {
    modreg_list_modules() |registry, buffer| write_output(List(counted(|| registry.modules().map(|module| row([
        ("name", module.name().into()),
        ("version", module.note().version().into()),
        ("origin", module.path().unwrap_or("built-in").into()),
        ("state", (module.state() as u32).into()),
        ("reason", module.reason().into()),
        ("fallback", module.fallback().into()),
    ])))), buffer);
    modreg_list_instances() |registry, buffer| write_output(List(counted(|| registry.instances().map(|instance| row([
        ("name", instance.name.into()),
        ("class", instance.class.into()),
        ("state", (instance.state as u32).into()),
        ("reason", instance.reason.into()),
    ])))), buffer);
    modreg_list_functions(name) |registry, buffer| {
        let note = registry.module(name)?.note();
        write_output(List(counted(|| note.functions().map(|(signature, _)| Text(signature)))), buffer)
    };
    modreg_list_settings(name) |registry, buffer| {
        let mut count = 0;
        registry.settings(name, &mut |_| count += 1)?;
        let key = |index: usize| Text(Show(move |f: &mut fmt::Formatter<'_>| {
            let mut at = 0..;
            let mut written = Ok(());
            let _ = registry.settings(name, &mut |info| if at.next() == Some(index) {
                written = f.write_str(name).and(f.write_char('.')).and(f.write_str(info.setting.name));
            });
            written
        }));
        write_output(List((0..count).map(key)), buffer)
    };
    modreg_list_classes(kind) |registry, buffer| write_output(List(counted(|| registry.classes_of_kind(kind).map(|(module, class)| {
        Text(Show(move |f: &mut fmt::Formatter<'_>| write!(f, "{module}.{}", class.name())))
    }))), buffer);
    modreg_info(name) |registry, buffer| registry.info(name, buffer).map(|rows: &[Item<'_>]| rows.into());
    modreg_usage() |registry, buffer| {
        write_output(Map(counted(|| registry.usage().map(|usage| (usage.table, [usage.used as u32, usage.capacity as u32])))), buffer)
    };
    modreg_get(key) |registry, buffer| {
        let (mut buffer, mut copy): (_, Result<_, Error>) = (Some(buffer), Ok(Value::NULL));
        registry.setting(key, &mut |info| copy = write_output(info.value, buffer.take().unwrap_or_default()))?;
        copy
    };
}
