//! The numbers of the ELF format, under the names that its specification gives them.

pub const MAGIC: [u8; 4] = *b"\x7fELF";
/// The bytes before `e_type`.
pub const IDENT_SIZE: u64 = 16;
pub const ELFCLASS32: u8 = 1;
pub const ELFCLASS64: u8 = 2;
pub const ELFDATA2LSB: u8 = 1;
pub const ELFDATA2MSB: u8 = 2;
pub const EV_CURRENT: u8 = 1;
pub const ET_DYN: u16 = 3;

pub const EM_386: u16 = 3;
pub const EM_MIPS: u16 = 8;
pub const EM_ARM: u16 = 40;
pub const EM_X86_64: u16 = 62;
pub const EM_AARCH64: u16 = 183;
pub const EM_RISCV: u16 = 243;
pub const EF_ARM_ABI_FLOAT_SOFT: u32 = 0x200;
pub const EF_ARM_ABI_FLOAT_HARD: u32 = 0x400;
pub const EF_MIPS_ABI2: u32 = 0x20;
pub const EF_MIPS_NAN2008: u32 = 0x400;
pub const EF_RISCV_FLOAT_ABI: u32 = 6;
pub const EF_RISCV_FLOAT_ABI_SOFT: u32 = 0;
pub const EF_RISCV_FLOAT_ABI_SINGLE: u32 = 2;
pub const EF_RISCV_FLOAT_ABI_DOUBLE: u32 = 4;

pub const PT_LOAD: u32 = 1;
pub const PT_DYNAMIC: u32 = 2;
pub const PT_INTERP: u32 = 3;
pub const PT_NOTE: u32 = 4;
pub const PT_PHDR: u32 = 6;
pub const PT_TLS: u32 = 7;
pub const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
pub const PT_GNU_STACK: u32 = 0x6474_e551;
pub const PT_GNU_RELRO: u32 = 0x6474_e552;
pub const PT_GNU_PROPERTY: u32 = 0x6474_e553;
pub const PT_ARM_EXIDX: u32 = 0x7000_0001;
pub const PT_MIPS_ABIFLAGS: u32 = 0x7000_0003;
pub const PF_X: u32 = 1;
pub const PF_W: u32 = 2;
pub const PF_R: u32 = 4;

pub const SHT_DYNAMIC: u32 = 6;
pub const SHT_NOBITS: u32 = 8;
pub const SHT_ARM_ATTRIBUTES: u32 = 0x7000_0003;
pub const SHF_WRITE: u64 = 1;
pub const SHF_ALLOC: u64 = 2;
pub const SHF_EXECINSTR: u64 = 4;
pub const SHF_TLS: u64 = 0x400;

pub const NT_GNU_BUILD_ID: u32 = 3;

pub const DT_NULL: u32 = 0;
pub const DT_NEEDED: u32 = 1;
pub const DT_PLTRELSZ: u32 = 2;
pub const DT_PLTGOT: u32 = 3;
pub const DT_HASH: u32 = 4;
pub const DT_STRTAB: u32 = 5;
pub const DT_SYMTAB: u32 = 6;
pub const DT_RELA: u32 = 7;
pub const DT_RELASZ: u32 = 8;
pub const DT_STRSZ: u32 = 10;
pub const DT_SYMENT: u32 = 11;
pub const DT_INIT: u32 = 12;
pub const DT_FINI: u32 = 13;
pub const DT_SONAME: u32 = 14;
pub const DT_RPATH: u32 = 15;
pub const DT_REL: u32 = 17;
pub const DT_RELSZ: u32 = 18;
pub const DT_JMPREL: u32 = 23;
pub const DT_BIND_NOW: u32 = 24;
pub const DT_INIT_ARRAY: u32 = 25;
pub const DT_FINI_ARRAY: u32 = 26;
pub const DT_INIT_ARRAYSZ: u32 = 27;
pub const DT_FINI_ARRAYSZ: u32 = 28;
pub const DT_RUNPATH: u32 = 29;
pub const DT_FLAGS: u32 = 30;
pub const DT_RELRSZ: u32 = 35;
pub const DT_RELR: u32 = 36;
pub const DT_GNU_HASH: u32 = 0x6fff_fef5;
pub const DT_FLAGS_1: u32 = 0x6fff_fffb;
pub const DT_VERDEF: u32 = 0x6fff_fffc;
pub const DT_VERNEED: u32 = 0x6fff_fffe;
pub const DT_MIPS_LOCAL_GOTNO: u32 = 0x7000_000a;
pub const DT_MIPS_SYMTABNO: u32 = 0x7000_0011;
pub const DT_MIPS_GOTSYM: u32 = 0x7000_0013;
pub const DT_AUXILIARY: u32 = 0x7fff_fffd;
pub const DT_FILTER: u32 = 0x7fff_ffff;
pub const DF_BIND_NOW: u64 = 8;
pub const DF_STATIC_TLS: u64 = 0x10;
pub const DF_1_NOW: u64 = 1;
pub const DF_1_INITFIRST: u64 = 0x20;
pub const VER_FLG_WEAK: u16 = 2;

pub const STB_LOCAL: u8 = 0;
pub const STB_WEAK: u8 = 2;
pub const STB_GNU_UNIQUE: u8 = 10;
pub const STT_NOTYPE: u8 = 0;
pub const STT_TLS: u8 = 6;
pub const SHN_UNDEF: u16 = 0;

pub const R_X86_64_TPOFF64: u32 = 18;
pub const R_ARM_NONE: u32 = 0;
pub const R_ARM_RELATIVE: u32 = 23;
pub const R_ARM_TLS_TPOFF32: u32 = 19;
pub const R_AARCH64_TLS_TPREL: u32 = 1030;
