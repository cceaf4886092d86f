#![no_std]
modreg::addon!(trace::Trace as trace);
modreg::runtime!(trace::Trace);
