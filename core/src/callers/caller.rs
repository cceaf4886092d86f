//! The two that make a plain call: a host's session, and a module's callback.

use crate::author::context::Setup;
use crate::author::failure::Failure;
use crate::declare::handle::{Function, Handle};
use crate::declare::out::Out;
use crate::declare::signature::Signature;
use crate::declare::value::Value;
use crate::error::{Error, ErrorKind};
use crate::host::session::Session;

/// Whoever makes a typed call: a host's [`Registry`](crate::Registry), [`Worker`](crate::Worker) or
/// [`Session`], or a module's [`Context`](crate::Context) or [`Setup`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot make a plain call",
    note = "a `Task` makes a typed call with `wait`, and a `SendHandle` with `send`"
)]
pub trait Caller {
    /// [`Error`] for a host, and [`Failure`] for a module.
    type Error;

    #[doc(hidden)]
    fn services(&self) -> &impl Services<Error = Self::Error>;
}

/// Judges the signature of a function that has been found.
pub type Judge<'j> = &'j dyn Fn(Signature<'_>) -> Result<(), Error>;

/// What a binding needs of its caller.
pub trait Services {
    type Error;

    fn find(&self, name: &str, judge: Judge<'_>) -> Result<Function, Self::Error>;

    fn find_method(&self, object: Handle, name: &str, judge: Judge<'_>) -> Result<(), Self::Error>;

    fn call<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Self::Error>;

    fn call_method<'b>(
        &self,
        method: (Handle, &str),
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Self::Error>;

    fn failure(&self, error: Error) -> Self::Error;

    fn kind(failure: &Self::Error) -> ErrorKind;
}

impl<T: core::ops::Deref<Target: Caller>> Caller for T {
    type Error = <T::Target as Caller>::Error;

    fn services(&self) -> &impl Services<Error = Self::Error> {
        T::Target::services(self)
    }
}

impl Caller for Session<'_> {
    type Error = Error;

    fn services(&self) -> &impl Services<Error = Error> {
        self
    }
}

impl<S> Caller for Setup<S> {
    type Error = Failure;

    fn services(&self) -> &impl Services<Error = Failure> {
        self
    }
}

impl Services for Session<'_> {
    type Error = Error;

    fn find(&self, name: &str, judge: Judge<'_>) -> Result<Function, Error> {
        judge(self.signature(name)?)?;
        self.function(name)
    }

    fn find_method(&self, object: Handle, name: &str, judge: Judge<'_>) -> Result<(), Error> {
        judge(self.method_signature(object, name)?)
    }

    fn call<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Error> {
        self.call_function_into(function, args, out)
    }

    fn call_method<'b>(
        &self,
        (object, name): (Handle, &str),
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Error> {
        self.call_method_into(object, name, args, out)
    }

    fn failure(&self, error: Error) -> Error {
        error
    }

    fn kind(failure: &Error) -> ErrorKind {
        failure.kind()
    }
}

impl<S> Services for Setup<S> {
    type Error = Failure;

    fn find(&self, name: &str, judge: Judge<'_>) -> Result<Function, Failure> {
        let function = self.function(name)?;
        judge(self.signature(function)?).map_err(|error| self.fail_with(&error))?;
        Ok(function)
    }

    /// A module cannot ask for the signature of an object's method. The host checks the arguments
    /// of each call, and the binding its result.
    fn find_method(&self, _: Handle, _: &str, _: Judge<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn call<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Failure> {
        self.call_into(function, args, out)
    }

    fn call_method<'b>(
        &self,
        (object, name): (Handle, &str),
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Failure> {
        self.call_method_into(object, name, args, out)
    }

    fn failure(&self, error: Error) -> Failure {
        self.fail_with(&error)
    }

    fn kind(failure: &Failure) -> ErrorKind {
        failure.kind()
    }
}
