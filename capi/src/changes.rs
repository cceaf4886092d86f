//! Borrowing a registry, and the changes that every host can make. The library for Cortex-M compiles
//! this file too.

use crate::foreign::{CText, Observer, text};
use crate::host::{Borrowed, Host};
use core::cell::Ref;
use core::ffi::{c_char, c_void};
use modreg::abi::RawEntry;
use modreg::{Entry, Error, Registry, error};

fn busy() -> Error {
    error!(Busy, "busy: not possible inside a callback")
}

impl Host {
    pub(crate) fn status(&self, result: Result<(), Error>) -> i32 {
        let Err(error) = result else { return 0 };
        if self.check_thread().is_ok() {
            self.error.replace(CText::new(&error));
        }
        error.code()
    }

    pub(crate) fn registry(&self) -> Result<Ref<'_, Registry<'static>>, Error> {
        self.main()?.0.try_borrow().map_err(|_| busy())
    }

    pub(crate) fn change(
        &self,
        work: &mut dyn FnMut(&mut Registry<'static>, &'static Borrowed) -> Result<(), Error>,
    ) -> i32 {
        self.status(self.main().and_then(|(registry, borrowed)| {
            work(
                &mut *registry.try_borrow_mut().map_err(|_| busy())?,
                borrowed,
            )
        }))
    }

    pub(crate) fn look(
        &self,
        work: &mut dyn FnMut(&Registry<'static>) -> Result<(), Error>,
    ) -> i32 {
        self.status(self.registry().and_then(|registry| work(&registry)))
    }
}

/// Defines functions that take C strings and change the registry.
macro_rules! changes {
    ($($name:ident($($arg:ident),*) |$registry:pat_param, $borrowed:pat_param| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(host: &Host $(, $arg: *const c_char)*) -> i32 {
            host.change(&mut |$registry, $borrowed| {
                // SAFETY: the header's contract.
                $(let $arg = unsafe { text($arg) }?;)*
                $body
            })
        }
    )*};
}

pub(crate) use changes;

changes! {
    modreg_add_builtins() |registry, _| registry.add_builtins();
    modreg_configure(key, value) |registry, _| registry.configure(key, value);
    modreg_configure_marked_(key, value) |registry, _| registry.assign(key, value);
    modreg_start_all() |registry, _| registry.start_all();
    modreg_stop() |registry, _| registry.stop();
    modreg_try_stop() |registry, _| registry.try_stop();
    modreg_retry(name) |registry, _| registry.retry(name);
    modreg_set(key, value) |registry, _| registry.set(key, value);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_add(host: &Host, entry: *const RawEntry) -> i32 {
    // SAFETY: the header's contract.
    host.change(&mut |registry, _| registry.add(unsafe { Entry::from_raw(entry) }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_observe(
    host: &Host,
    observer: Option<Observer>,
    data: *mut c_void,
) -> i32 {
    host.status(
        host.main()
            .map(|(_, borrowed)| borrowed.observer.set(observer, data)),
    )
}
