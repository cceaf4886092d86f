#![no_std]
modreg::addon!(modreg_static_modules::Led as led);
modreg::runtime!(modreg_static_modules::Led);
