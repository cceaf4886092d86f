// Written by `modreg bind`. To change it, run that again.

/// Calls the module nap, as of version 1.0.0.
///
/// Answers later, and holds nobody up.
#[allow(dead_code, non_snake_case, non_camel_case_types, missing_docs, clippy::all, clippy::pedantic)]
#[derive(Debug)]
pub struct Nap {
    bindings: [::modreg::typed::Binding<'static>; 1],
}

#[allow(dead_code, non_snake_case, non_camel_case_types, missing_docs, clippy::all, clippy::pedantic)]
impl Nap {
    /// Each function is looked up and checked at its first call, and again after a reload.
    pub const fn new() -> Self {
        let _target = ::modreg::typed::Target::Named("nap");
        Self { bindings: [
            ::modreg::typed::Binding::new(_target, "wait(millis:l) -> l"),
        ] }
    }

    /// Looks up and checks every function now.
    ///
    /// # Errors
    /// The first that is gone, does not run, or has another signature.
    pub fn bind<C: ::modreg::typed::Caller>(&self, caller: &C) -> ::core::result::Result<(), C::Error> {
        ::modreg::typed::Binding::bind_all(&self.bindings, caller)
    }

    /// Gives millis after that long.
    ///
    /// `wait(millis:l) -> l`, which is deferred
    pub fn wait<'a>(&'a self, millis: i64) -> ::modreg::typed::Call<'a, i64, 1> {
        ::modreg::typed::Call::new(&self.bindings[0], [
            ::core::option::Option::Some(::modreg::Value::from(millis)),
        ])
    }
}

impl ::core::default::Default for Nap {
    fn default() -> Self {
        Self::new()
    }
}
