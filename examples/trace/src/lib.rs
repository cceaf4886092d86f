//! A generic override. The host must allow it: `allow_override = trace`.
#![no_std]
#![forbid(unsafe_code)]

use core::fmt;
use modreg::text::Show;
use modreg::{Call, Context, Level, Reply, Result, Setup};

modreg::module! {
    /// Logs each call of a function, with its arguments and result.
    pub Trace {
        name: "trace",
        version: "1.0.0",
        flags: [threads],
        startup: start,
        settings: {
            /// The function, as MODULE.FUNCTION.
            function: text = "",
        },
        overrides: { traced(cx, call) },
    }
}

fn start(cx: &Setup<Trace>) -> Result {
    match cx.settings().function.get() {
        "" => Err("set trace.function to the MODULE.FUNCTION to trace".into()),
        function => cx.install_override(function, "traced"),
    }
}

fn traced<'a>(cx: &Context<Trace>, call: Call<'a>) -> Result<Reply<'a>> {
    let (name, args) = (call.name(), call.args());
    let args = Show(|f: &mut fmt::Formatter<'_>| {
        args.iter()
            .enumerate()
            .try_for_each(|(at, arg)| write!(f, "{}{arg:?}", if at > 0 { ", " } else { "" }))
    });
    let reply = call.forward();
    match &reply {
        Ok(reply) => cx.log(Level::Info, format_args!("{name}({args}) = {:?}", **reply)),
        Err(_) => cx.log(
            Level::Info,
            format_args!("{name}({args}) failed: {}", cx.last_error()),
        ),
    }
    reply
}
