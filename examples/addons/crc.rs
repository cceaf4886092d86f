#![no_std]
modreg::addon!(modreg_static_modules::Crc as crc);
modreg::runtime!(modreg_static_modules::Crc);
