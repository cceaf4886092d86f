# Fails an image whose board would not start its add-ons. Inherit it in an image recipe.
#
# MODREG_CHECK_ARGS takes further arguments of `modreg check`, such as --program and --config.

MODREG_CHECK_ARGS ?= ""

do_image_qa[depends] += "modreg-native:do_populate_sysroot"
IMAGE_QA_COMMANDS += "modreg_check"

# do_image_qa runs after all post-processing of the root file system, and before any image is made.
modreg_check() {
	if ! report=$(modreg check --root "${IMAGE_ROOTFS}" ${MODREG_CHECK_ARGS} 2>&1); then
		bbfatal "modreg check failed: $report"
	fi
	bbnote "$report"
}
