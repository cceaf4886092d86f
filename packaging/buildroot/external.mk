include $(BR2_EXTERNAL_MODREG_PATH)/package/modreg/modreg.mk
