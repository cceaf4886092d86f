//! The link section that lists the built-ins.
//!
//! Unsafe: reads a table that the linker laid out.
#![allow(unsafe_code)]

use super::entry::Entry;
use crate::declare::abi::RawEntry;

/// One slot of the link section.
#[doc(hidden)]
#[repr(transparent)]
pub struct Slot(pub(crate) *const RawEntry);

// SAFETY: an entry is constant.
unsafe impl Sync for Slot {}

/// The modules in the link section `modreg_modules`.
pub(crate) fn builtins() -> impl Iterator<Item = Entry<'static>> {
    // Without any member, the linker would not define the section's bounds.
    #[unsafe(link_section = "modreg_modules")]
    static SENTINEL: Slot = Slot(&SENTINEL as *const Slot as *const RawEntry);

    unsafe extern "C" {
        static __start_modreg_modules: [*const RawEntry; 0];
        static __stop_modreg_modules: [*const RawEntry; 0];
    }
    let (start, stop) = (
        (&raw const __start_modreg_modules).addr(),
        (&raw const __stop_modreg_modules).addr(),
    );
    (start..stop)
        .step_by(size_of::<Slot>())
        .filter_map(|address| {
            // SAFETY: the linker put only entry pointers between the two bounds, from `builtin!` and
            // from the header's macro, which both point to constant tables.
            unsafe {
                let raw =
                    core::ptr::with_exposed_provenance::<*const RawEntry>(address).read_volatile();
                (!raw.is_null() && raw != SENTINEL.0).then(|| Entry::from_raw(raw))
            }
        })
}
