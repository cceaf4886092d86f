//! A function that finishes later. `examples/c/delay.c` is the same in C.
#![no_std]
#![forbid(unsafe_code)]

use core::time::Duration;
use modreg::{Result, Task};

modreg::module! {
    /// Answers later, and holds nobody up.
    pub Nap {
        name: "nap",
        version: "1.0.0",
        functions: {
            /// Gives millis after that long.
            wait(cx, millis),
        },
    }
}

async fn wait(cx: &Task<Nap>, millis: u32) -> Result<u32> {
    cx.sleep(Duration::from_millis(millis.into())).await?;
    Ok(millis)
}
