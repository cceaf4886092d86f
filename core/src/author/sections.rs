//! Takes the sections of a declaration in any order, and names what is wrong with them.

/// Splits sections at their commas, and hands them on in one order. Not part of the interface.
///
/// `$next` is `[module HEAD...]` or `[class WHAT...]`. Each section becomes `(KEY: VALUE)`.
#[doc(hidden)]
#[macro_export]
macro_rules! __sections {
    (@add $next:tt [$($done:tt)*] $section:tt $($rest:tt)*) => { $crate::__sections! { $next [$($done)* $section] $($rest)* } };

    // Each section fills one of the optional parts, so this sorts them without a rule for each.
    ([module $($head:tt)*] [$((
        $(name: $name:tt)? $(version: $version:tt)? $(author: $author:tt)? $(flags: $flags:tt)?
        $(requires: $requires:tt)? $(optional: $optional:tt)? $(conflicts: $conflicts:tt)?
        $(shared: $shared:tt)? $(local: $local:tt)? $(startup: $startup:tt)? $(shutdown: $shutdown:tt)?
        $(local_startup: $local_startup:tt)? $(local_shutdown: $local_shutdown:tt)? $(hooks: $hooks:tt)?
        $(handover: $handover:tt = $handover_version:tt)? $(data_version: $data_version:tt)?
        $(settings: $settings:tt)? $(functions: $functions:tt)?
        $(overrides: $overrides:tt)? $(classes: $classes:tt)? $(resources: $resources:tt)?
    ))*]) => {
        $crate::__module! { $($head)* {
            $($(name: $name,)?)* $($(version: $version,)?)* $($(author: $author,)?)* $($(flags: $flags,)?)*
            $($(requires: $requires,)?)* $($(optional: $optional,)?)* $($(conflicts: $conflicts,)?)*
            $($(shared: $shared,)?)* $($(local: $local,)?)* $($(startup: $startup,)?)* $($(shutdown: $shutdown,)?)*
            $($(local_startup: $local_startup,)?)* $($(local_shutdown: $local_shutdown,)?)* $($(hooks: $hooks,)?)*
            $($(handover: $handover = $handover_version,)?)* $($(data_version: $data_version,)?)*
            $($(settings: $settings,)?)* $($(functions: $functions,)?)*
            $($(overrides: $overrides,)?)* $($(classes: $classes,)?)* $($(resources: $resources,)?)*
        } }
    };
    ([class $($what:tt)*] [$((
        $(kind: $kind:tt)? $(constructor: $constructor:tt)? $(configure: $configure:tt)? $(drain: $drain:tt)?
        $(destructor: $destructor:tt)? $(settings: $settings:tt)? $(methods: $methods:tt)?
    ))*]) => {
        $crate::__class! { $($what)* {
            $($(kind: $kind,)?)* $($(constructor: $constructor,)?)* $($(configure: $configure,)?)* $($(drain: $drain,)?)*
            $($(destructor: $destructor,)?)* $($(settings: $settings,)?)* $($(methods: $methods,)?)*
        } }
    };
    ([module $($head:tt)*] [$(($key:ident $($value:tt)*))*]) => {
        ::core::compile_error! { ::core::concat!(
            "one of the sections", $(" `", ::core::stringify!($key), "`",)* " is not a module's. Those are: name, version, ",
            "author, flags, requires, optional, conflicts, shared, local, startup, shutdown, local_startup, ",
            "local_shutdown, hooks, handover, data_version, settings, functions, overrides, classes and resources"
        ) }
    };
    ([class $($what:tt)*] [$(($key:ident $($value:tt)*))*]) => {
        ::core::compile_error! { ::core::concat!(
            "one of the sections", $(" `", ::core::stringify!($key), "`",)* " is not a class's. Those are: kind, ",
            "constructor, configure, drain, destructor, settings and methods"
        ) }
    };

    ($next:tt $done:tt shared: $type:ty $(, $($rest:tt)*)?) => { $crate::__sections! { @add $next $done (shared: $type) $($($rest)*)? } };
    ($next:tt $done:tt local: $type:ty $(, $($rest:tt)*)?) => { $crate::__sections! { @add $next $done (local: $type) $($($rest)*)? } };
    ($next:tt $done:tt version: $text:expr $(, $($rest:tt)*)?) => { $crate::__sections! { @add $next $done (version: $text) $($($rest)*)? } };
    ($next:tt $done:tt author: $text:expr $(, $($rest:tt)*)?) => { $crate::__sections! { @add $next $done (author: $text) $($($rest)*)? } };
    ($next:tt $done:tt handover: $hook:path = $version:literal $(, $($rest:tt)*)?) => {
        $crate::__sections! { @add $next $done (handover: $hook = $version) $($($rest)*)? }
    };
    ($next:tt $done:tt health: $($rest:tt)*) => {
        ::core::compile_error! { "`health` is not a section: write `hooks: { health: check }`" }
    };
    ($next:tt $done:tt handover: $($rest:tt)*) => {
        ::core::compile_error! { "a handover has the version of its bytes: `handover: save = 1`" }
    };
    ($next:tt $done:tt $key:ident: $value:tt $(, $($rest:tt)*)?) => { $crate::__sections! { @add $next $done ($key: $value) $($($rest)*)? } };
    ($next:tt $done:tt $key:ident: $value:tt $(:: $more:ident)* $other:ident: $($rest:tt)*) => {
        ::core::compile_error! { ::core::concat!("put a comma after the section `", ::core::stringify!($key), "`") }
    };
    ($next:tt $done:tt $key:ident: $path:path $(, $($rest:tt)*)?) => { $crate::__sections! { @add $next $done ($key: $path) $($($rest)*)? } };
    ($next:tt $done:tt $first:tt $($rest:tt)*) => {
        ::core::compile_error! { ::core::concat!("expected a section, as `KEY: VALUE,` at `", ::core::stringify!($first), "`") }
    };
}

/// Says why sorted sections did not match. Not part of the interface.
#[doc(hidden)]
#[macro_export]
macro_rules! __mistake {
    (name: $name:literal, version: $version:tt, $($rest:tt)*) => { $crate::__mistake! { @rest version: $version, $($rest)* } };
    (name: $name:literal, name: $($rest:tt)*) => { ::core::compile_error! { "give the section `name` once" } };
    (name: $name:literal, $($rest:tt)*) => { ::core::compile_error! { "a module needs a version: `version: \"1.0.0\",`" } };
    (@rest $($key:ident: $value:tt $(= $more:tt)?,)*) => {
        ::core::compile_error! { ::core::concat!(
            "one of the sections", $(" `", ::core::stringify!($key), "`",)* " is given twice, or has the wrong form. ",
            "Write `requires: [\"other\"]`, `hooks: { info: rows }`, `functions: { add(a, b) }` and `classes: { port: Port { ... } }`"
        ) }
    };
    ($($rest:tt)*) => { ::core::compile_error! { "a module needs a name, in quotes: `name: \"fan\",`" } };
}
