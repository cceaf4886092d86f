//! A firmware of one's own: the whole board, with `counter` built in and smaller tables.
#![no_std]
#![no_main]

modreg::builtin!(counter::Counter);
modreg_board::main!(modreg::Storage<8, 64, 65_536, 8, 8>);
