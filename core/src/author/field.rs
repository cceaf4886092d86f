//! Settings as fields of a struct.

use crate::declare::abi::RawValue;
use crate::declare::value::slice;
use core::marker::PhantomData;

/// A setting that holds a number, a boolean or the index of a choice.
#[repr(transparent)]
pub struct Field<T>(RawValue, PhantomData<T>);

/// A setting that holds text or a path.
#[repr(transparent)]
pub struct TextField(RawValue);

macro_rules! getters {
    ($($type:ty, $bits:ident => $value:expr;)*) => {$(
        impl Field<$type> {
            /// The value.
            #[inline(always)]
            pub fn get(&self) -> $type {
                // SAFETY: the host wrote all eight bytes of the payload.
                let $bits = unsafe { self.0.data.integer };
                $value
            }
        }
    )*};
}

getters! {
    i64, bits => bits;
    u64, bits => bits as u64;
    usize, bits => bits as usize;
    f64, bits => f64::from_bits(bits as u64);
    bool, bits => bits != 0;
}

impl TextField {
    /// The value.
    #[inline(always)]
    pub fn get(&self) -> &str {
        // SAFETY: the host keeps a text setting's bytes beside the array, and accepts only UTF-8.
        unsafe { core::str::from_utf8_unchecked(slice(self.0.data.text, self.0.length)) }
    }

    /// The value as a C string, up to its first NUL.
    pub fn c_str(&self) -> &core::ffi::CStr {
        // SAFETY: as for `get`, and a NUL follows the text.
        unsafe { core::ffi::CStr::from_ptr(self.0.data.text.cast()) }
    }
}
