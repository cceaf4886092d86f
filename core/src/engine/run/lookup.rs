//! Finding modules, functions, classes and instances by name, or saying why there is none.

use super::callee::Callee;
use super::gate::ModuleContext;
use super::thread::Thread;
use crate::declare::handle::Function as Token;
use crate::declare::note::{ClassInfo, Note};
use crate::declare::signature::Signature;
use crate::declare::state::State;
use crate::engine::tables::functions::Function;
use crate::engine::tables::modules::{Module, ModuleId, corrupt};
use crate::engine::tables::objects::{Object, Phase};
use crate::error::ErrorKind;
use crate::fault::{Fault, Outcome, fault};
use crate::text::{cut, same};

pub(crate) fn no_module<'a>(thread: &'a Thread, name: &'a str) -> Fault<'a> {
    let hint = thread.hint(name, &mut thread.modules().all().map(Module::name));
    fault!(NoModule, name; hint)
}

pub(crate) fn module<'a: 'n, 'n>(thread: &'a Thread, name: &'n str) -> Outcome<'n, &'a Module> {
    thread
        .modules()
        .find(name)
        .ok_or_else(|| no_module(thread, name))
}

/// The module's context, if the module may be called on this thread.
#[inline(never)]
pub(crate) fn ready(thread: &Thread, id: ModuleId) -> Outcome<'_, &ModuleContext> {
    let module = thread.modules().get(id);
    let own = thread.context(module);
    if own.epoch() != 0 {
        Ok(own)
    } else if !thread.gate().is_main() && module.image().backend().is_some() {
        let form = module.image().capabilities().description;
        Err(fault!(OnlyOnMainThread, module.name(), form))
    } else if !thread.gate().is_main() && module.is(State::Running) && !module.note().threads() {
        Err(fault!(NotThreadSafe, module.name()))
    } else {
        Err(module.fault())
    }
}

/// Finds `module.function`, whatever the case of the module's name.
#[inline(never)]
pub(crate) fn function<'a: 'n, 'n>(thread: &'a Thread, name: &'n str) -> Outcome<'n, &'a Function> {
    let functions = thread.functions();
    if let Some(function) = functions.find(name) {
        return Ok(function);
    }
    // In a note that a source wrote, the name of the module may itself hold dots.
    let mut dots = name.bytes().enumerate().filter(|(_, byte)| *byte == b'.');
    let found = dots
        .find_map(|(at, _)| Some((thread.modules().find(name.get(..at)?)?, name.get(at + 1..)?)));
    let Some((module, wanted)) = found else {
        return Err(match cut(name, b'.') {
            (_, "") => fault!(NotAFunctionName, name),
            (module, _) => no_module(thread, module),
        });
    };
    if !module.is(State::Running) {
        return Err(module.fault());
    }
    let prefix = module.name().len() + ".".len();
    let own_name = |function: &'a Function| function.label().name().get(prefix..).unwrap_or("");
    functions
        .of(module.id())
        .find(|function| own_name(function) == wanted)
        .ok_or_else(|| {
            let hint = thread.hint(wanted, &mut functions.of(module.id()).map(own_name));
            fault!(NoFunction, module.name(), wanted; hint)
        })
}

/// Finds `module.function`, or else `instance.method`.
pub(crate) fn callee<'a: 'n, 'n>(thread: &'a Thread, name: &'n str) -> Outcome<'n, Callee<'a>> {
    function(thread, name)
        .map(Callee::Function)
        .or_else(|fault| {
            let method = thread
                .parts()
                .objects()
                .and_then(|part| (part.find_method)(thread, name));
            method.unwrap_or(Err(fault)).map(Callee::Method)
        })
}

/// Whether `name` is that of a function of no module or instance of this registry.
pub(crate) fn is_foreign(thread: &Thread, name: &str) -> bool {
    let (owner, function) = cut(name, b'.');
    !function.is_empty()
        && thread.modules().find(owner).is_none()
        && thread.entries().declaration(owner).is_none()
}

pub(crate) fn signature<'a>(thread: &'a Thread, function: &Function) -> Signature<'a> {
    let module = thread.modules().get(function.module());
    module.callback(function.callback()).signature()
}

/// What a token holds: the start of a module or instance, and which of its callbacks is meant.
struct TokenFields {
    epoch: u32,
    /// The instance's row, or [`TokenFields::NO_INSTANCE`].
    instance: u16,
    /// The function's row, or the index of the method's callback.
    index: u16,
}

impl TokenFields {
    const NO_INSTANCE: u16 = u16::MAX;

    fn of(Token(bits): Token) -> Self {
        Self {
            epoch: (bits >> u32::BITS) as u32,
            instance: (bits >> u16::BITS) as u16,
            index: bits as u16,
        }
    }

    fn token(self) -> Token {
        Token(
            u64::from(self.epoch) << u32::BITS
                | u64::from(self.instance) << u16::BITS
                | u64::from(self.index),
        )
    }
}

/// A token that goes stale when the function's module, or the method's instance, stops.
pub(crate) fn token<'a>(thread: &'a Thread, name: &'a str) -> Outcome<'a, Token> {
    let fields = match callee(thread, name)? {
        Callee::Function(function) => TokenFields {
            epoch: ready(thread, function.module())?.epoch(),
            instance: TokenFields::NO_INSTANCE,
            index: thread.functions().index_of(function),
        },
        Callee::Method(method) => TokenFields {
            epoch: method.object.epoch(),
            instance: thread.objects().index_of(method.object),
            index: method.callback,
        },
    };
    Ok(fields.token())
}

/// No epoch is given twice in a program, so the token of another registry is stale too.
pub(crate) fn by_token(thread: &Thread, token: Token) -> Outcome<'_, Callee<'_>> {
    let fields = TokenFields::of(token);
    if fields.instance != TokenFields::NO_INSTANCE {
        let method = thread
            .parts()
            .objects()
            .and_then(|part| (part.method_at)(thread, fields.instance.into(), fields.index));
        let current = method
            .filter(|method| method.object.is_instance() && method.object.epoch() == fields.epoch);
        return current.map(Callee::Method).ok_or_else(stale);
    }
    let function = thread.functions().get(fields.index);
    let function = function.filter(|function| function.module() != ModuleId::HOST);
    let function = function.ok_or_else(stale)?;
    match ready(thread, function.module()) {
        Ok(own) if own.epoch() == fields.epoch => Ok(Callee::Function(function)),
        Err(fault) if fault.kind() == ErrorKind::WrongThread => Err(fault),
        // The row may have gone to a module that is only starting.
        _ => Err(stale()),
    }
}

#[cold]
pub(crate) fn stale() -> Fault<'static> {
    fault!(StaleFunction)
}

/// The class called `module.class`, or plain `class` of the module `home`.
pub(crate) fn class<'a: 'n, 'n>(
    thread: &'a Thread,
    name: &'n str,
    home: ModuleId,
) -> Outcome<'n, (&'a Module, ClassInfo<'a>)> {
    let (module, wanted) = match (cut(name, b'.'), thread.modules().try_get(home)) {
        ((class, ""), Some(home)) => (home, class),
        ((_, ""), None) => return Err(fault!(NotAClassName, name)),
        ((owner, class), _) => (module(thread, owner)?, class),
    };
    Ok((module, class_in(thread, module.note(), wanted)?))
}

pub(crate) fn class_in<'a: 'n, 'n>(
    thread: &Thread,
    note: Note<'a>,
    name: &'n str,
) -> Outcome<'n, ClassInfo<'a>> {
    note.classes()
        .find(|class| same(class.name(), name))
        .ok_or_else(|| {
            let hint = thread.hint(name, &mut note.classes().map(|class| class.name()));
            fault!(NoClass, note.name(), name; hint)
        })
}

/// The module and class of an object that is not vacant.
pub(crate) fn class_of<'a>(thread: &'a Thread, object: &Object) -> (&'a Module, ClassInfo<'a>) {
    let module = thread.modules().get(object.module());
    let class = module.note().classes().nth(object.class().into());
    (module, class.unwrap_or_else(|| corrupt()))
}

pub(crate) fn on_main(thread: &Thread) -> Outcome<'static> {
    match thread.gate().is_main() {
        true => Ok(()),
        false => Err(fault!(NotOnWorker)),
    }
}

/// A configured instance that is running.
pub(crate) fn instance<'a: 'n, 'n>(thread: &'a Thread, name: &'n str) -> Outcome<'n, &'a Object> {
    on_main(thread)?;
    let object = thread.objects().instance(name).ok_or_else(|| {
        let hint = thread.hint(name, &mut thread.objects().instances().map(Object::name));
        fault!(NoInstance, name; hint)
    })?;
    if object.is(Phase::Live) {
        Ok(object)
    } else {
        Err(object.fault())
    }
}
