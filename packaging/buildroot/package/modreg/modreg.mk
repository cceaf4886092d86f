################################################################################
#
# modreg
#
################################################################################

MODREG_SITE = $(BR2_EXTERNAL_MODREG_PATH)/../..
MODREG_VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' $(MODREG_SITE)/core/Cargo.toml)
MODREG_SITE_METHOD = local
MODREG_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS = --exclude target --exclude .cargo
MODREG_LICENSE = MIT or Apache-2.0
MODREG_LICENSE_FILES = LICENSE-MIT LICENSE-APACHE
MODREG_DEPENDENCIES = host-modreg
MODREG_INSTALL_STAGING = YES

MODREG_RUST_ADDONS = counter modbus trace
MODREG_C_ADDONS = greet recorder tally
MODREG_CARGO_BUILD_OPTS = --package modreg-board --package modreg-isolate --package example-addons --bins --examples
MODREG_BUILT = $(@D)/target/$(RUSTC_TARGET_NAME)/$(if $(BR2_ENABLE_DEBUG),debug,release)

# Rust links musl statically by default, and can then neither build an add-on nor load one.
# Unlike RUSTFLAGS, --config adds to the flags that Buildroot sets.
ifeq ($(BR2_TOOLCHAIN_USES_MUSL),y)
MODREG_CARGO_BUILD_OPTS += --config 'target.$(RUSTC_TARGET_NAME).rustflags=["-Ctarget-feature=-crt-static"]'
endif

# Buildroot vendors crates only for sources that it downloads, and then builds offline.
define MODREG_FETCH_CRATES
	cd $(@D) && $(HOST_MAKE_ENV) $(PKG_CARGO_ENV) cargo fetch --locked
endef
MODREG_PRE_BUILD_HOOKS += MODREG_FETCH_CRATES
HOST_MODREG_PRE_BUILD_HOOKS += MODREG_FETCH_CRATES

define MODREG_BUILD_C_ADDONS
	$(foreach name,$(MODREG_C_ADDONS), \
		$(TARGET_CC) $(TARGET_CFLAGS) $(TARGET_LDFLAGS) -shared -fPIC -fvisibility=hidden \
			-I$(@D)/core/include $(@D)/examples/c/$(name).c -o $(@D)/$(name).so$(sep))
endef
MODREG_POST_BUILD_HOOKS += MODREG_BUILD_C_ADDONS

define MODREG_INSTALL_STAGING_CMDS
	$(INSTALL) -D -m 644 $(@D)/core/include/modreg.h $(STAGING_DIR)/usr/include/modreg.h
	$(INSTALL) -D -m 644 $(@D)/core/include/modreg_caller.h $(STAGING_DIR)/usr/include/modreg_caller.h
	$(INSTALL) -D -m 644 $(@D)/core/include/modreg_buffer.h $(STAGING_DIR)/usr/include/modreg_buffer.h
	$(INSTALL) -D -m 644 $(@D)/capi/include/ext.h $(STAGING_DIR)/usr/include/ext.h
endef

# The systemd unit needs /etc/board.ini. An overlay replaces this one.
define MODREG_INSTALL_TARGET_CMDS
	$(INSTALL) -D -m 644 $(MODREG_PKGDIR)/board.ini $(TARGET_DIR)/etc/board.ini
	$(INSTALL) -D -m 755 $(MODREG_BUILT)/board $(TARGET_DIR)/usr/bin/board
	$(INSTALL) -D -m 755 $(MODREG_BUILT)/modreg-runner $(TARGET_DIR)/usr/bin/modreg-runner
	$(INSTALL) -D -m 755 $(@D)/packaging/mender/modreg $(TARGET_DIR)/usr/share/mender/modules/v3/modreg
	$(foreach name,$(MODREG_RUST_ADDONS), \
		$(INSTALL) -D -m 755 $(MODREG_BUILT)/examples/lib$(name).so $(TARGET_DIR)/usr/lib/addons/$(name).so$(sep))
	$(foreach name,$(MODREG_C_ADDONS), \
		$(INSTALL) -D -m 755 $(@D)/$(name).so $(TARGET_DIR)/usr/lib/addons/$(name).so$(sep))
endef

# What confines an isolated add-on. Landlock is only a second wall.
define MODREG_LINUX_CONFIG_FIXUPS
	$(call KCONFIG_ENABLE_OPT,CONFIG_NET)
	$(call KCONFIG_ENABLE_OPT,CONFIG_UNIX)
	$(call KCONFIG_ENABLE_OPT,CONFIG_PROC_FS)
	$(call KCONFIG_ENABLE_OPT,CONFIG_SECCOMP)
	$(call KCONFIG_ENABLE_OPT,CONFIG_SECCOMP_FILTER)
endef

define MODREG_INSTALL_INIT_SYSV
	$(INSTALL) -D -m 755 $(@D)/packaging/sysv/modreg $(TARGET_DIR)/etc/init.d/S90modreg
endef

define MODREG_INSTALL_INIT_SYSTEMD
	$(foreach unit,modreg.service modreg.socket, \
		$(INSTALL) -D -m 644 $(@D)/packaging/systemd/$(unit) $(TARGET_DIR)/usr/lib/systemd/system/$(unit)$(sep))
endef

# This hook runs after stripping, overlays and post-build scripts, just before each image is made.
define MODREG_CHECK_IMAGE
	$(HOST_DIR)/bin/modreg check --root $(TARGET_DIR)
endef
MODREG_ROOTFS_PRE_CMD_HOOKS += MODREG_CHECK_IMAGE

HOST_MODREG_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS = $(MODREG_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS)
HOST_MODREG_CARGO_BUILD_OPTS = --package modreg-tool

define HOST_MODREG_INSTALL_CMDS
	$(INSTALL) -D -m 755 $(@D)/target/release/modreg $(HOST_DIR)/bin/modreg
endef

$(eval $(cargo-package))
$(eval $(host-cargo-package))
