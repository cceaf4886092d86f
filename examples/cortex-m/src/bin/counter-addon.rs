//! `counter` as an add-on for Cortex-M. `cargo xtask mcu` gives it the flags that make it a shared library.
#![no_std]
#![no_main]

modreg::addon!(counter::Counter as counter);
modreg::runtime!(counter::Counter);
