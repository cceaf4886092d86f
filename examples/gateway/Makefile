# `make VERSION=2 OUT=DIR` fills DIR with one version of the gateway, ready for `modreg pack`.
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
VERSION ?= 1
OUT ?= $(VERSION)
COMPILE = $(CC) -Wall -Wextra -Werror $(CFLAGS) -shared -fPIC -DVERSION=$(VERSION) -I$(HERE)../../core/include $< -o $@

all: $(addprefix $(OUT)/,meter.so filter.so uplink.so calibration)

$(OUT)/meter.so: $(HERE)meter.c $(OUT)/lib/libsdk.so
	$(COMPILE) -L$(OUT)/lib -lsdk -Wl,-rpath,'$$ORIGIN/lib'

$(OUT)/%.so: $(HERE)%.c | $(OUT)/lib
	$(COMPILE)

$(OUT)/lib/libsdk.so: $(HERE)sdk.c | $(OUT)/lib
	$(COMPILE) -Wl,-soname,libsdk.so

$(OUT)/calibration: | $(OUT)/lib
	echo 2 3 > $@

$(OUT)/lib:
	mkdir -p $@
