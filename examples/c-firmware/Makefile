# make PREFIX=DIR, where `cargo xtask install --target cortex-m3 --prefix DIR` has put the library.
# For a Cortex-M4F: CORE=cortex-m4f.
PREFIX ?= /usr/local
CORE ?= cortex-m3

CC = arm-none-eabi-gcc
FLAGS_cortex-m3 = -mcpu=cortex-m3 -mfloat-abi=soft
FLAGS_cortex-m4f = -mcpu=cortex-m4 -mfloat-abi=hard
CFLAGS = -mthumb $(FLAGS_$(CORE)) -std=c11 -Os -g -Wall -Wextra -Werror -ffreestanding -ffunction-sections -I"$(PREFIX)/include"
LDFLAGS = -nostdlib -T board.ld -Wl,--gc-sections -L"$(PREFIX)/lib/$(CORE)"

firmware.elf: main.c lamp.c board.c board.h board.ld
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.c,$^) -lmodreg -lgcc -o $@

clean:
	rm -f firmware.elf

.PHONY: clean
