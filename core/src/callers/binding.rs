//! One function of a generated caller: what it was written for, and where it was last found.

use super::caller::{Caller, Services};
use crate::declare::handle::{Function, Handle};
use crate::declare::out::Out;
use crate::declare::signature::Signature;
use crate::declare::value::Value;
use crate::error;
use crate::error::{Error, ErrorKind};
use crate::fault::Subject;
use crate::text::{MAX_FUNCTION_NAME, MAX_NAME, cut};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// Whose function or method is called.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A module, or a configured instance. It is found again after it has restarted.
    Named(&'a str),
    /// An object, which ends with its module.
    Object(Handle),
}

/// `module.function`, `instance.method`, or for an object `method`.
pub(super) type Name = heapless::String<{ MAX_NAME + 1 + MAX_FUNCTION_NAME }, u8>;

/// The token of the last look-up. Many cores have no atomic of its width, so a flag guards its
/// halves. A thread that finds the flag set does not wait, but looks the function up itself.
#[derive(Debug)]
struct Cache {
    is_busy: AtomicBool,
    halves: [AtomicU32; 2],
}

impl Cache {
    fn with<T>(&self, work: impl FnOnce(&[AtomicU32; 2]) -> T) -> Option<T> {
        // A core without a swap has one thread.
        #[cfg(target_has_atomic = "8")]
        if self.is_busy.swap(true, Ordering::Acquire) {
            return None;
        }
        let result = work(&self.halves);
        self.is_busy.store(false, Ordering::Release);
        Some(result)
    }

    fn get(&self) -> Option<Function> {
        let half = |half: &AtomicU32| u64::from(half.load(Ordering::Relaxed));
        let bits = self.with(|[high, low]| half(high) << u32::BITS | half(low))?;
        (bits != 0).then_some(Function(bits))
    }

    fn set(&self, Function(bits): Function) {
        self.with(|[high, low]| {
            high.store((bits >> u32::BITS) as u32, Ordering::Relaxed);
            low.store(bits as u32, Ordering::Relaxed);
        });
    }
}

/// A function or method, with the signature that its caller was written for.
///
/// It is looked up and checked at its first call, and again whenever its module has restarted.
#[derive(Debug)]
pub struct Binding<'a> {
    pub(super) target: Target<'a>,
    pub(super) signature: &'static str,
    found: Cache,
}

/// Refuses the function `name` unless it serves a caller that was written for `expected`.
pub(super) fn judge(name: &str, expected: &str, found: Signature<'_>) -> Result<(), Error> {
    if Signature::parse(expected).is_some_and(|expected| found.serves_callers_of(&expected)) {
        return Ok(());
    }
    Err(error!(
        Arguments,
        "{} is now {}, but its caller was written for ({}",
        Subject::Text(name),
        Subject::Text(found.without_name()),
        Subject::Text(cut(expected, b'(').1)
    ))
}

impl<'a> Binding<'a> {
    /// `signature` starts with the function's name, as `add(a:l, b:l) -> l` does.
    pub const fn new(target: Target<'a>, signature: &'static str) -> Self {
        Self {
            target,
            signature,
            found: Cache {
                is_busy: AtomicBool::new(false),
                halves: [const { AtomicU32::new(0) }; 2],
            },
        }
    }

    /// Looks the function up now, and not at its first call.
    ///
    /// # Errors
    /// `NotFound` or the module's own failure if it does not run, and `Arguments` if the function no
    /// longer takes or returns what the signature says.
    pub fn bind<C: Caller>(&self, caller: &C) -> Result<(), C::Error> {
        let services = caller.services();
        match self.target {
            Target::Named(_) => self.find(services).map(drop),
            Target::Object(object) => self.find_method(services, object),
        }
    }

    /// [`Binding::bind`] for each.
    ///
    /// # Errors
    /// The first failure.
    pub fn bind_all<C: Caller>(all: &[Self], caller: &C) -> Result<(), C::Error> {
        all.iter().try_for_each(|binding| binding.bind(caller))
    }

    fn own_name(&self) -> &'static str {
        cut(self.signature, b'(').0
    }

    pub(super) fn name(&self) -> Result<Name, Error> {
        let (owner, dot) = match self.target {
            Target::Named(owner) => (owner, "."),
            Target::Object(_) => ("", ""),
        };
        let mut name = Name::new();
        for part in [owner, dot, self.own_name()] {
            name.push_str(part)
                .map_err(|_| error!(NotFound, "{}: that name is too long", Subject::Text(owner)))?;
        }
        Ok(name)
    }

    fn find<S: Services>(&self, services: &S) -> Result<Function, S::Error> {
        let name = self.name().map_err(|error| services.failure(error))?;
        let function = services.find(&name, &|found| judge(&name, self.signature, found))?;
        self.found.set(function);
        Ok(function)
    }

    fn find_method<S: Services>(&self, services: &S, object: Handle) -> Result<(), S::Error> {
        let name = self.own_name();
        services.find_method(object, name, &|found| judge(name, self.signature, found))
    }

    /// Makes a plain call, whose result goes to `out`.
    pub(super) fn call<'b, S: Services>(
        &self,
        services: &S,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, S::Error> {
        if let Target::Object(object) = self.target {
            self.find_method(services, object)?;
            return services.call_method((object, self.own_name()), args, out);
        }
        let Some(known) = self.found.get() else {
            return services.call(self.find(services)?, args, out);
        };
        let failure = match services.call(known, args, out) {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        // A worker refuses a stale token as that of the module which has its row now.
        if !matches!(S::kind(&failure), ErrorKind::Stale | ErrorKind::WrongThread) {
            return Err(failure);
        }
        match self.find(services)? {
            // The function has run, and the failure is its own.
            function if function == known => Err(failure),
            function => services.call(function, args, out),
        }
    }
}
