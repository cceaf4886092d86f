//! A first module. `examples/addons/counter.rs` makes an add-on of it.
#![no_std]
#![forbid(unsafe_code)]

use core::cell::Cell;
use modreg::{Context, Result};

modreg::module! {
    /// Adds and counts.
    pub Counter {
        name: "counter",
        version: "1.0.0",
        flags: [threads],
        local: Cell<i64>,
        settings: {
            /// What bump adds.
            step: int(1, 1000) = "1" [runtime],
        },
        functions: {
            /// The sum of two integers.
            add(a, b),
            /// Adds the step to this thread's count, and gives the count.
            bump(cx),
        },
    }
}

fn add(a: i64, b: i64) -> Result<i64> {
    a.checked_add(b).ok_or("the sum is out of range".into())
}

fn bump(cx: &Context<Counter>) -> Result<i64> {
    let count = add(cx.local().get(), cx.settings().step.get())?;
    cx.local().set(count);
    Ok(count)
}
