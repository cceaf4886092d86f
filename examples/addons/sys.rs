#![no_std]
modreg::addon!(modreg_static_modules::Sys as sys);
modreg::runtime!(modreg_static_modules::Sys);
