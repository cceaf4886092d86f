//! The sizes of a registry's tables.

use super::arena::MAX_ARENA;

/// The default capacity in modules: 10, or the environment variable `MAX_EXT_NUM` at build time.
pub const MAX_EXT_NUM: usize = match option_env!("MAX_EXT_NUM") {
    None => 10,
    Some(text) => match usize::from_str_radix(text, 10) {
        Ok(number @ 1..=2000) => number,
        _ => panic!("MAX_EXT_NUM must be a number from 1 to 2000"),
    },
};

/// The most rows of a table.
pub(crate) const MAX_ROWS: u32 = 32_767;

/// The sizes of a registry's tables. Each table holds at most 32,767 rows.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// Modules, running or not.
    pub modules: u32,
    /// Functions of all running modules together.
    pub functions: u32,
    /// Bytes for state, settings, the configuration, and the notes of add-ons.
    pub arena: u32,
    /// Objects, resources and instances.
    pub objects: u32,
    /// Timers, watches, wakes and subscriptions.
    pub listeners: u32,
}

impl Capacities {
    pub(crate) const fn is_valid(&self) -> bool {
        self.modules <= MAX_ROWS
            && self.functions <= MAX_ROWS
            && self.objects <= MAX_ROWS
            && self.listeners <= MAX_ROWS
            && self.arena as usize <= MAX_ARENA
    }
}

/// A [`Storage`](struct@crate::Storage) type with its [`Capacities`] given by name. The others have their defaults.
///
/// ```
/// type Small = modreg::Storage![modules: 4, arena: 8 << 10];
/// assert_eq!((Small::CAPACITIES.arena, Small::CAPACITIES.objects), (8192, 16));
/// ```
#[macro_export]
macro_rules! Storage {
    (@$field:ident $($given:tt)*) => {{
        #[allow(clippy::needless_update)]
        let all = $crate::Capacities { $($given)* ..<$crate::Storage>::CAPACITIES };
        all.$field as usize
    }};
    ($($name:ident: $size:expr),* $(,)?) => {
        $crate::Storage<
            { $crate::Storage!(@modules $($name: $size,)*) },
            { $crate::Storage!(@functions $($name: $size,)*) },
            { $crate::Storage!(@arena $($name: $size,)*) },
            { $crate::Storage!(@objects $($name: $size,)*) },
            { $crate::Storage!(@listeners $($name: $size,)*) },
        >
    };
}
