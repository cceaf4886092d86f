//! A firmware of one's own: the whole board, with `counter` built in and smaller tables.
#![no_std]
#![no_main]

modreg::builtin!(counter::Counter);
modreg_board::main!(
    modreg::Storage![modules: 8, functions: 64, arena: 65_536, objects: 8, listeners: 8]
);
