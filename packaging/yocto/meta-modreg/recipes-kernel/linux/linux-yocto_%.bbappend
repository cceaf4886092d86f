FILESEXTRAPATHS:prepend := "${THISDIR}/files:"
SRC_URI += "file://modreg.cfg"
