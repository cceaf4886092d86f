#![no_std]
modreg::addon!(counter::Counter as counter);
modreg::runtime!(counter::Counter);
