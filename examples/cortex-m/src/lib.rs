//! What the firmwares know of qemu's boards. The UART is that of the MPS2 ones.
#![no_std]

use core::convert::Infallible;
use core::ptr::with_exposed_provenance_mut as register;
use cortex_m_semihosting::debug;
use modreg_elf::ram::{Device, Processor};

const PROCESSOR: Processor = match cfg!(target_abi = "eabihf") {
    true => Processor::M4F,
    false => Processor::M3,
};

/// Neither core has a cache, so barriers are all that new code needs.
pub const DEVICE: Device = Device::new(PROCESSOR, |_| {
    cortex_m::asm::dsb();
    cortex_m::asm::isb();
});

/// The first serial port.
pub struct Uart;

const DATA: usize = 0x4000_4000;
const STATE: usize = DATA + 4;
const CONTROL: usize = DATA + 8;
const CLEAR: usize = DATA + 12;
const DIVIDER: usize = DATA + 16;
/// The bits of `STATE`, which in `CONTROL` switch the two directions on.
const SENDING: u32 = 1;
const RECEIVED: u32 = 2;
const INTERRUPTS_ON_INPUT: u32 = 8;
/// The core's register that enables interrupts. The port's is the first.
const ENABLE: usize = 0xe000_e100;

impl Uart {
    fn get(address: usize) -> u32 {
        // SAFETY: the address is one of the registers above.
        unsafe { register::<u32>(address).read_volatile() }
    }

    fn set(address: usize, value: u32) {
        // SAFETY: as above.
        unsafe { register::<u32>(address).write_volatile(value) }
    }

    pub fn start() {
        Self::set(DIVIDER, 16);
        Self::set(CONTROL, SENDING | RECEIVED);
        // qemu looks for input only when this register is read.
        Self::get(DATA);
    }

    pub fn interrupt_on_input() {
        Self::set(CONTROL, SENDING | RECEIVED | INTERRUPTS_ON_INPUT);
        Self::set(ENABLE, 1);
    }

    pub fn clear_interrupt() {
        Self::set(CLEAR, RECEIVED);
    }

    pub fn has_input() -> bool {
        Self::get(STATE) & RECEIVED != 0
    }

    pub fn read() -> u8 {
        while !Self::has_input() {}
        Self::get(DATA) as u8
    }
}

impl core::fmt::Write for Uart {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        for byte in text.bytes() {
            while Self::get(STATE) & SENDING != 0 {}
            Self::set(DATA, byte.into());
        }
        Ok(())
    }
}

impl embedded_io::ErrorType for Uart {
    type Error = Infallible;
}

impl embedded_io::Read for Uart {
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize, Infallible> {
        Ok(bytes
            .first_mut()
            .map(|byte| *byte = Self::read())
            .map_or(0, |()| 1))
    }
}

impl embedded_io::ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(Self::has_input())
    }
}

impl embedded_io::Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let Some(&byte) = bytes.first() else {
            return Ok(0);
        };
        self.flush()?;
        Self::set(DATA, byte.into());
        Ok(1)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        while Self::get(STATE) & SENDING != 0 {}
        Ok(())
    }
}

impl embedded_io::WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(Self::get(STATE) & SENDING == 0)
    }
}

/// Ends qemu.
pub fn exit(success: bool) -> ! {
    loop {
        debug::exit(if success {
            debug::EXIT_SUCCESS
        } else {
            debug::EXIT_FAILURE
        });
    }
}
