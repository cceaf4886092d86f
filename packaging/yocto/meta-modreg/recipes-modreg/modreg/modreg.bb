SUMMARY = "Module registry for embedded Linux"
DESCRIPTION = "The board, which loads and serves add-ons, and the runner that isolates them. \
    The native variant is the modreg tool."
SECTION = "base"
LICENSE = "MIT | Apache-2.0"
LIC_FILES_CHKSUM = " \
    file://LICENSE-MIT;md5=d9f8953df12820106ef2fad9b2c042c9 \
    file://LICENSE-APACHE;md5=3b83ef96387f14655fc854ddc3c6bd57 \
"

require modreg-source.inc

SRC_URI += "file://board.ini"

inherit cargo systemd update-rc.d

CARGO_BUILD_FLAGS += "${MODREG_PACKAGES}"
MODREG_PACKAGES = "--package modreg-board --package modreg-isolate"
MODREG_PACKAGES:class-native = "--package modreg-tool"
MODREG_BUILT = "${B}/target/${CARGO_TARGET_SUBDIR}"

do_install() {
	install -D -m 755 -t ${D}${bindir} ${MODREG_BUILT}/board ${MODREG_BUILT}/modreg-runner
	install -D -m 644 -t ${D}${includedir} ${S}/core/include/modreg.h ${S}/core/include/modreg_buffer.h ${S}/core/include/modreg_caller.h ${S}/capi/include/ext.h
	install -D -m 644 -t ${D}${sysconfdir} ${UNPACKDIR}/board.ini
	sed -i 's,/usr/lib/,${libdir}/,' ${D}${sysconfdir}/board.ini
	install -d ${D}${libdir}/addons
	install -D -m 755 -t ${D}${datadir}/mender/modules/v3 ${S}/packaging/mender/modreg

	# The systemd class removes whichever of these the distribution has no use for.
	install -D -m 755 -t ${D}${sysconfdir}/init.d ${S}/packaging/sysv/modreg
	install -D -m 644 -t ${D}${systemd_system_unitdir} \
		${S}/packaging/systemd/modreg.service ${S}/packaging/systemd/modreg.socket
}

do_install:class-native() {
	install -D -m 755 -t ${D}${bindir} ${MODREG_BUILT}/modreg
}

FILES:${PN} += "${libdir}/addons ${datadir}/mender"
CONFFILES:${PN} = "${sysconfdir}/board.ini"

INITSCRIPT_NAME = "modreg"
INITSCRIPT_PARAMS = "defaults 90 10"
SYSTEMD_SERVICE:${PN} = "modreg.service modreg.socket"

BBCLASSEXTEND = "native"
