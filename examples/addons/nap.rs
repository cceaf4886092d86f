#![no_std]
modreg::addon!(nap::Nap as nap);
modreg::runtime!(nap::Nap);
