//! Calling a function or a method for a session, whichever protocol has named it.

use crate::doc::Doc;
use crate::session::{Session, Wait};
use crate::stats::{Begun, Stats};
use crate::words::{Name, name_of};
use core::fmt::Display;
use modreg::__backend::{Extent, loans};
use modreg::text::{Hint, cut, same};
use modreg::{Error, ErrorKind, Handle, MAX_RESULT, Recipient, Registry, Signature, Value, error};
use modreg_linux::sys::{KEPT, Region};

/// Other clients' commands would fall into its request.
pub(crate) const NO_WAIT_IN_GROUP: &str =
    "over the socket a group cannot wait: send it outside begin and end";

/// Room for one call's result.
#[derive(Default)]
pub struct ResultBuffer {
    bytes: Region,
    is_used: bool,
}

impl ResultBuffer {
    pub(crate) const fn new() -> Self {
        Self {
            bytes: Region::empty(),
            is_used: false,
        }
    }

    /// Gives back the pages that a large result took.
    pub fn release(&mut self) {
        if core::mem::take(&mut self.is_used) {
            self.bytes.trim();
        }
    }
}

/// The buffer is mapped when it is first needed. Where address space is short, small results still fit.
pub(crate) fn room(buffer: &mut ResultBuffer, is_needed: bool) -> &mut [u8] {
    if is_needed && buffer.bytes.is_empty() {
        let region = Region::sparse(MAX_RESULT).or_else(|_| Region::new(KEPT));
        buffer.bytes = region.unwrap_or_default();
    }
    buffer.is_used |= is_needed;
    &mut buffer.bytes
}

#[derive(Clone, Copy)]
pub(crate) struct Callee<'c> {
    /// As it was given.
    pub(crate) name: &'c str,
    object: Option<Handle>,
    pub(crate) signature: Signature<'c>,
}

pub(crate) struct Caller<'c, 'r> {
    pub(crate) registry: &'c Registry<'r>,
    pub(crate) session: &'c mut Session,
    pub(crate) stats: &'c mut Stats,
    pub(crate) recipient: &'r dyn Recipient,
    pub(crate) buffer: &'c mut ResultBuffer,
}

impl<'c> Caller<'c, '_> {
    /// The name that rules and statistics know it by.
    fn proper_name(&self, name: &str) -> Result<Name, Error> {
        let (target, method) = cut(name, b'.');
        let mut proper = self.session.held.proper_name(self.registry, target)?;
        let _ = proper.push('.').and(proper.push_str(method));
        Ok(proper)
    }

    /// Its rights are checked first, so that no error tells a client what it may not know.
    pub(crate) fn find<'n>(&mut self, name: &'n str) -> Result<Callee<'n>, Error>
    where
        'c: 'n,
    {
        let registry = self.registry;
        let (target, method) = cut(name, b'.');
        if self.session.peer.is_limited {
            let proper = self.proper_name(name);
            let subject = proper.as_deref().unwrap_or(name);
            self.session.permit(registry, self.stats, "call", subject)?;
        }
        let is_object = target.starts_with('@')
            || registry
                .instances()
                .any(|instance| same(instance.name, target));
        let object = (is_object && registry.module(target).is_err())
            .then(|| self.session.held.find(registry, target))
            .transpose()?;
        let signature = match object {
            Some(object) => registry.method_signature(object, method),
            None => registry
                .signature(name)
                .map_err(|error| with_advice(registry, error, target, method)),
        };
        Ok(Callee {
            name,
            object,
            signature: signature?,
        })
    }

    /// Refuses a client that may call nothing of this module or instance.
    pub(crate) fn deny_target(&mut self, target: &dyn Display) -> Error {
        let pattern = name_of(format_args!("{target}.*"));
        self.session
            .deny(self.registry, self.stats, "call", &pattern)
    }

    /// The value for `@N` or an instance's name.
    pub(crate) fn handle(&mut self, name: &str) -> Result<Value<'static>, Error> {
        if !name.starts_with('@') && !self.session.peer.may_know(self.registry.config(), name) {
            return Err(self.deny_target(&name));
        }
        let handle = self.session.held.find(self.registry, name)?;
        Ok(if self.registry.class_of(handle)?.1.is_resource() {
            Value::resource(handle)
        } else {
            handle.into()
        })
    }

    /// Writes its result, unless the session must wait for that.
    pub(crate) fn call(
        &mut self,
        callee: &Callee<'_>,
        args: &[Value<'_>],
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        let registry = self.registry;
        if callee.signature.is_deferred() && self.session.grouped && self.session.remote {
            return Err(error!(
                Busy,
                "{} is deferred, and {NO_WAIT_IN_GROUP}", callee.name
            ));
        }
        let mut extent = Extent::default();
        let counted = args.iter().try_for_each(|&arg| extent.add(arg));
        counted.map_err(|error| error.within(&callee.name))?;
        let begun = self.stats.begin(&self.proper_name(callee.name)?);
        let result = match self.session.grouped {
            true => self.enter(callee, args, begun, doc),
            false => registry.begin_request().and_then(|()| {
                let result = self.enter(callee, args, begun, doc);
                registry.end_request().and(result)
            }),
        };
        if !self.session.is_waiting() {
            self.stats.end(begun, result.is_err());
        }
        result
    }

    fn enter(
        &mut self,
        callee: &Callee<'_>,
        args: &[Value<'_>],
        begun: Begun,
        doc: &mut Doc<'_>,
    ) -> Result<(), Error> {
        let registry = self.registry;
        let object = callee.object;
        let signature = callee.signature;
        let name = object.map_or(callee.name, |_| cut(callee.name, b'.').1);
        // A group is one request, in which an isolated function must run to its end.
        if signature.is_deferred() || !self.session.grouped && registry.may_wait(object, name)? {
            self.session.held.forget_ended(registry);
            let user = Some(self.session.peer)
                .filter(|peer| peer.is_limited)
                .map(|peer| peer.uid);
            if user.is_some_and(|user| !self.stats.pending.has_room(user, registry)) {
                let error = error!(Full, "{name}: this user has its share of the pending calls");
                return Err(self.session.refuse(registry, self.stats, error));
            }
            // A client's next call waits for this one, as it would if a plain function ran here.
            let sets_pace = !signature.is_deferred() || registry.is_congested(object, name)?;
            let ticket = match object {
                Some(object) => registry.start_method(object, name, args, None, self.recipient),
                None => registry.start_call(name, args, None, self.recipient),
            }?;
            let may_go_on = user.is_none_or(|user| {
                self.stats.pending.add(user, ticket, args);
                self.session.is_oneway && self.stats.pending.may_go_on(user, registry)
            });
            self.session.is_paced = sets_pace || self.session.is_oneway && !may_go_on;
            if !self.session.is_oneway || self.session.is_paced {
                self.session.wait = Wait::Call(ticket, begun);
            }
            return Ok(());
        }
        let buffer = room(self.buffer, signature.result().needs_buffer());
        let value = match object {
            Some(object) => registry.call_method(object, name, args, buffer),
            None => registry.call(name, args, buffer),
        }?;
        let shown = self.session.show(registry, self.stats, doc, value);
        loans::release_all(value);
        shown
    }
}

/// For a name whose module is unknown.
fn with_advice(registry: &Registry<'_>, error: Error, target: &str, method: &str) -> Error {
    if let Some(refusal) = registry.refusals().find(|it| same(it.name, target)) {
        return error!(
            NotFound,
            "{error}: its file was refused: {}", refusal.reason
        );
    }
    let hint = Hint::new(target, &mut registry.instances().map(|it| it.name));
    let is_unknown = error.kind() == ErrorKind::NotFound
        && registry.module(target).is_err()
        && !error.message().ends_with('?');
    match is_unknown.then(|| error!(NotFound, "{error}{hint}")) {
        Some(hinted) if hinted.message().ends_with('?') || method.is_empty() => hinted,
        Some(_) => error!(
            NotFound,
            "{error}: load an add-on with -l, load or extension"
        ),
        None => error,
    }
}
