#![no_std]
modreg::addon!(modbus::Modbus as modbus);
modreg::runtime!(modbus::Modbus);
