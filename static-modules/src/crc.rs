modreg::module! {
    /// Checksums.
    pub Crc {
        name: "crc",
        version: "1.0.0",
        flags: [threads],
        functions: {
            /// The CRC-32 of zip, PNG and Ethernet.
            crc32(data),
            /// The CRC-16 of Modbus RTU.
            crc16_modbus(data),
        },
    }
}

fn crc32(data: &[u8]) -> u32 {
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    CRC.checksum(data)
}

fn crc16_modbus(data: &[u8]) -> u16 {
    static CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_MODBUS);
    CRC.checksum(data)
}
