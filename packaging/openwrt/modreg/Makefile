include $(TOPDIR)/rules.mk

# The checkout that holds this feed.
MODREG_SOURCE:=$(realpath $(CURDIR)/../../..)

PKG_NAME:=modreg
PKG_VERSION:=$(shell sed -n 's/^version = "\(.*\)"/\1/p' $(MODREG_SOURCE)/core/Cargo.toml)
PKG_RELEASE:=1

PKG_LICENSE:=MIT OR Apache-2.0
PKG_LICENSE_FILES:=LICENSE-MIT LICENSE-APACHE

PKG_BUILD_DEPENDS:=rust/host
PKG_BUILD_PARALLEL:=1

include $(INCLUDE_DIR)/package.mk
include $(TOPDIR)/feeds/packages/lang/rust/rust-package.mk

define Package/modreg
  SECTION:=utils
  CATEGORY:=Utilities
  TITLE:=Module registry for embedded Linux
  DEPENDS:=@(aarch64||arm||mips||mipsel||riscv64||x86_64) +@KERNEL_SECCOMP +@KERNEL_SECCOMP_FILTER
endef

define Package/modreg/description
  The board, which loads and serves add-ons, and the runner that isolates them.
endef

define Package/modreg/conffiles
/etc/board.ini
/etc/board.d/
/etc/modreg/
endef

# The checkout's own cargo configuration names Debian's linkers.
define Build/Prepare
	$(INSTALL_DIR) $(PKG_BUILD_DIR)
	rsync -a --exclude=target/ --exclude=/.git --exclude=/.cargo $(MODREG_SOURCE)/ $(PKG_BUILD_DIR)
endef

define Build/Compile
	$(call Build/Compile/Cargo,board)
	$(call Build/Compile/Cargo,isolate)
endef

define Build/InstallDev
	$(INSTALL_DIR) $(1)/usr/include
	$(INSTALL_DATA) $(PKG_BUILD_DIR)/core/include/modreg.h $(PKG_BUILD_DIR)/core/include/modreg_buffer.h $(PKG_BUILD_DIR)/core/include/modreg_caller.h $(PKG_BUILD_DIR)/capi/include/ext.h $(1)/usr/include
endef

define Package/modreg/install
	$(INSTALL_DIR) $(1)/usr/bin $(1)/usr/lib/addons $(1)/etc/init.d $(1)/etc/board.d $(1)/usr/share/mender/modules/v3
	$(INSTALL_BIN) $(PKG_INSTALL_DIR)/bin/board $(PKG_INSTALL_DIR)/bin/modreg-runner $(1)/usr/bin
	$(INSTALL_BIN) $(PKG_BUILD_DIR)/packaging/procd/modreg $(1)/etc/init.d/modreg
	$(INSTALL_BIN) $(PKG_BUILD_DIR)/packaging/mender/modreg $(1)/usr/share/mender/modules/v3
	$(INSTALL_CONF) ./files/board.ini $(1)/etc/board.ini
endef

$(eval $(call BuildPackage,modreg))
