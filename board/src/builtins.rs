//! The stock built-ins.

#[cfg(feature = "codec")]
modreg::builtin!(modreg_static_modules::Codec);
#[cfg(feature = "crc")]
modreg::builtin!(modreg_static_modules::Crc);
#[cfg(feature = "led")]
modreg::builtin!(modreg_static_modules::Led);
#[cfg(feature = "log")]
modreg::builtin!(modreg_static_modules::Log);
#[cfg(feature = "sys")]
modreg::builtin!(modreg_static_modules::Sys);
#[cfg(feature = "thermal")]
modreg::builtin!(modreg_static_modules::Thermal);
