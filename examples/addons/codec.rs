#![no_std]
modreg::addon!(modreg_static_modules::Codec as codec);
modreg::runtime!(modreg_static_modules::Codec);
