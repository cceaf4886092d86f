#![no_std]
modreg::addon!(modreg_static_modules::Log as log);
modreg::runtime!(modreg_static_modules::Log);
