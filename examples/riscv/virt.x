/* qemu's virt machine, which loads the whole program into zeroed RAM and jumps to its first byte. */
MEMORY
{
  RAM : ORIGIN = 0x80000000, LENGTH = 256K
}

ENTRY(_start)

SECTIONS
{
  .text : { KEEP(*(.text.start)) *(.text .text.*) } > RAM
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > RAM
  /* The list of built-ins. The linker names its bounds after it. */
  modreg_modules : { KEEP(*(modreg_modules)) } > RAM
  .data : { *(.data .data.* .sdata .sdata.*) } > RAM
  .bss : { *(.bss .bss.* .sbss .sbss.*) } > RAM
  /DISCARD/ : { *(.eh_frame) }
}

stack_top = ORIGIN(RAM) + LENGTH(RAM);
