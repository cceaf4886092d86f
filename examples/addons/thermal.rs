#![no_std]
modreg::addon!(modreg_static_modules::Thermal as thermal);
modreg::runtime!(modreg_static_modules::Thermal);
