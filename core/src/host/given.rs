//! Handing a module a value of the host's, such as a pin or a bus.
//!
//! Unsafe: a built-in goes from its context straight to the registry, since no Rust type can cross
//! the C ABI. It first makes sure that both are one program.
#![allow(unsafe_code)]

use super::registry::Registry;
use crate::author::context::Setup;
use crate::author::failure::Result;
use crate::author::scope::Scope;
use crate::code::backend::Caller;
use crate::declare::abi;
use crate::engine::run::services::program_mark;
use crate::error::Error;
use crate::fault::{Outcome, fault};
use crate::memory::locker::{AnyLocker, Locker, Owned};

impl Registry<'_> {
    /// Gives a built-in a value that it then owns. `key` is `module.name` or `instance.name`, and
    /// the module asks for that name and the same `T` with [`Setup::take`].
    ///
    /// The value is back in its locker once the module drops it, as it does with its state when it
    /// stops or fails. So the next start finds it again.
    ///
    /// ```
    /// use core::cell::RefCell;
    /// use core::fmt::Write;
    /// use modreg::{Context, Owned, Result, Setup};
    ///
    /// type Port = dyn Write;
    ///
    /// modreg::module! {
    ///     Modem { name: "modem", version: "1.0.0", shared: RefCell<Owned<Port>>, startup: start, functions: { dial(cx) }, }
    /// }
    ///
    /// fn start(cx: &Setup<Modem>) -> Result<RefCell<Owned<Port>>> {
    ///     cx.take("port").map(RefCell::new)
    /// }
    ///
    /// fn dial(cx: &Context<Modem>) -> bool {
    ///     cx.shared().borrow_mut().write_str("ATD").is_ok()
    /// }
    ///
    /// let mock = modreg::locker!(String, String::new());
    /// let mut registry = modreg::Registry::new(modreg::storage!(modreg::Storage));
    /// registry.add(modreg::entry!(Modem))?;
    /// registry.give::<Port>("modem.port", mock)?;
    /// registry.start()?;
    /// registry.call("modem.dial", &[], &mut [])?;
    /// assert!(mock.take().is_none());
    /// registry.stop()?;
    /// assert_eq!(*mock.take().unwrap(), "ATD");
    /// # Ok::<(), modreg::Error>(())
    /// ```
    ///
    /// # Errors
    /// `NameTaken` if `key` has a value already, and `Full` if the arena has no room for its row.
    pub fn give<T: ?Sized>(
        &mut self,
        key: &'static str,
        locker: &'static Locker<T>,
    ) -> Result<(), Error> {
        self.give_any(key, AnyLocker::new(locker))
    }

    fn give_any(&mut self, key: &'static str, locker: AnyLocker) -> Result<(), Error> {
        self.amend(&mut |operation| {
            let thread = operation.get();
            let hooks = thread.hooks();
            Ok(hooks.give(thread.allocator(), key, locker)?)
        })
    }
}

impl<S: Scope> Setup<S> {
    /// Takes the value that the host has given this module or instance under `name`. See
    /// [`Registry::give`].
    ///
    /// # Errors
    /// `NotFound` if the host gave none, and always in an add-on or on a worker. `Arguments` if it
    /// gave another type than `T`, and `Busy` if the value has an owner.
    pub fn take<T: ?Sized>(&self, name: &str) -> Result<Owned<T>> {
        let scope = match S::IS_CLASS.then(|| self.object_name()) {
            None | Some("") => <S::Module as Scope>::NAME,
            Some(instance) => instance,
        };
        let taken = self.erased().locker(scope, name).and_then(|locker| {
            let locker = locker
                .downcast()
                .ok_or_else(|| fault!(GivenOtherType, name))?;
            locker.take().ok_or_else(|| fault!(GivenInUse, name))
        });
        taken.map_err(|fault| self.erased().fail_with(&fault.into()))
    }
}

impl Setup<()> {
    fn locker<'n>(&self, scope: &'n str, name: &'n str) -> Outcome<'n, AnyLocker> {
        let mark = self.query(abi::QUERY_PROGRAM).ok();
        let locker = mark
            .filter(|mark| mark.as_int() == Some(program_mark()))
            .and_then(|_| {
                // SAFETY: only this copy of the engine answers with that mark, and only to code
                // that its gate has entered directly, on the registry's thread.
                let caller = unsafe { Caller::new(self.raw) };
                caller.thread().hooks().given(scope, name)
            });
        locker.ok_or_else(|| fault!(NotGiven, scope, name))
    }
}
