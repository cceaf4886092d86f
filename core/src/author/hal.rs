//! An owned pin or bus is itself one, so that a driver crate can take it by value.

use crate::memory::locker::Owned;
use embedded_hal::{digital, i2c, pwm, spi};

macro_rules! error_types {
    ($($family:ident)*) => {$(
        impl<T: $family::ErrorType + ?Sized> $family::ErrorType for Owned<T> {
            type Error = T::Error;
        }
    )*};
}

error_types!(digital i2c pwm spi);

/// Methods that call those of `T`. The provided ones are listed too, since a HAL may have its own.
macro_rules! forward {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&mut self $(, $arg: $type)*) -> Result<$output, T::Error> {
            T::$name(self $(, $arg)*)
        }
    )*};
}

impl<T: digital::InputPin + ?Sized> digital::InputPin for Owned<T> {
    forward! {
        fn is_high() -> bool;
        fn is_low() -> bool;
    }
}

impl<T: digital::OutputPin + ?Sized> digital::OutputPin for Owned<T> {
    forward! {
        fn set_low() -> ();
        fn set_high() -> ();
        fn set_state(state: digital::PinState) -> ();
    }
}

impl<T: digital::StatefulOutputPin + ?Sized> digital::StatefulOutputPin for Owned<T> {
    forward! {
        fn is_set_high() -> bool;
        fn is_set_low() -> bool;
        fn toggle() -> ();
    }
}

impl<A: i2c::AddressMode, T: i2c::I2c<A> + ?Sized> i2c::I2c<A> for Owned<T> {
    forward! {
        fn read(address: A, read: &mut [u8]) -> ();
        fn write(address: A, write: &[u8]) -> ();
        fn write_read(address: A, write: &[u8], read: &mut [u8]) -> ();
        fn transaction(address: A, operations: &mut [i2c::Operation<'_>]) -> ();
    }
}

impl<W: Copy + 'static, T: spi::SpiDevice<W> + ?Sized> spi::SpiDevice<W> for Owned<T> {
    forward! {
        fn read(words: &mut [W]) -> ();
        fn write(words: &[W]) -> ();
        fn transfer(read: &mut [W], write: &[W]) -> ();
        fn transfer_in_place(words: &mut [W]) -> ();
        fn transaction(operations: &mut [spi::Operation<'_, W>]) -> ();
    }
}

impl<W: Copy + 'static, T: spi::SpiBus<W> + ?Sized> spi::SpiBus<W> for Owned<T> {
    forward! {
        fn read(words: &mut [W]) -> ();
        fn write(words: &[W]) -> ();
        fn transfer(read: &mut [W], write: &[W]) -> ();
        fn transfer_in_place(words: &mut [W]) -> ();
        fn flush() -> ();
    }
}

impl<T: pwm::SetDutyCycle + ?Sized> pwm::SetDutyCycle for Owned<T> {
    fn max_duty_cycle(&self) -> u16 {
        T::max_duty_cycle(self)
    }

    forward! {
        fn set_duty_cycle(duty: u16) -> ();
    }
}
