//! The macros. They lay out tables, and forward to `layout` and `thunk`.

/// Declares a module, once for both forms. It emits no symbols: [`builtin!`](crate::builtin!),
/// [`addon!`](crate::addon!) and [`entry!`](crate::entry!) do.
///
/// Only `name` and `version` are needed. Sections come in any order. Doc comments
/// become descriptions. Signatures come from the functions' types (see [`Parameter`](crate::Parameter)
/// and [`Output`](crate::Output)), so a function's line lists only its parameters' names.
///
/// A function, a method and the hooks `health` and `drain` may be an `async fn`: see [`Task`](crate::Task). A module
/// that has none, but cannot work without [`Setup::spawn`](crate::Setup::spawn), says so with the flag `tasks`.
///
/// `threads` lets several threads call the module at once, so its shared state must be `Sync`.
/// `unsafe unmappable` lets the host unmap the add-on once it has stopped. It is your promise that
/// no thread, thread-local destructor, waker or other callback of yours is left to run by then.
///
/// ```
/// use core::cell::Cell;
/// use modreg::{Context, Field, Map, Output, Result, Setup};
///
/// modreg::module! {
///     /// Drives a fan.
///     pub Fan {
///         name: "fan",
///         version: "1.2.0",
///         author: "Example Devices",
///         flags: [threads, unsafe unmappable],
///         requires: ["thermal >=1.0, <2"],
///         optional: ["log"],
///         conflicts: ["oldfan"],
///         shared: u32,              // built by `startup`, or by `Default`
///         local: Cell<i64>,         // built by `local_startup`, or by `Default`
///         startup: start,
///         shutdown: stop,
///         // also local_startup and local_shutdown
///         hooks: { request_startup: reset, info: rows },  // also request_shutdown, post_request, health, drain
///         handover: save = 1,
///         data_version: 2,          // of the files in `Setup::data_dir`
///         settings: {
///             /// Percent of full speed.
///             speed: int(0, 100) = "50" [runtime] => check_speed,
///             mode: choice(auto, manual) = "auto",
///             token: text = "" [secret],  // also bool, size, double, path
///         },
///         functions: {
///             /// Gives the speed.
///             speed(cx),
///             scale(value, factor) = scaled,
///         },
///         // also overrides: { name(cx, call) }
///         classes: {
///             /// One blade.
///             blade: Blade {
///                 // also kind: "logger"
///                 constructor: Blade::new,
///                 // also configure, drain and destructor
///                 settings: { length: int = "3" },
///                 methods: { length(self) },
///             },
///         },
///         resources: { lease: Lease },
///     }
/// }
///
/// pub struct Blade(i64);
/// pub struct Lease;
///
/// impl Blade {
///     fn new(cx: &Setup<Self>) -> Result<Self> { Ok(Self(cx.settings().length.get())) }
///     fn length(&self) -> i64 { self.0 }
/// }
///
/// fn start(_: &Setup<Fan>) -> Result<u32> { Ok(7) }
/// fn stop(_: &Setup<Fan>, _shared: u32) {}
/// fn reset(cx: &Context<Fan>) { cx.local().set(0) }
/// fn rows(cx: &Context<Fan>) -> impl Output { Map([("pin", *cx.shared())]) }
/// fn save(_: &Context<Fan>) -> &'static [u8] { b"state" }
/// fn speed(cx: &Context<Fan>) -> i64 { cx.settings().speed.get() }
/// fn scaled(value: i64, factor: Option<f64>) -> f64 { value as f64 * factor.unwrap_or(1.0) }
/// fn check_speed(_: &Setup<Fan>, new: &Field<i64>) -> Result {
///     if new.get() == 13 { Err("13 makes it rattle".into()) } else { Ok(()) }
/// }
/// # let _ = modreg::entry!(Fan);
/// ```
#[macro_export]
macro_rules! module {
    ($(#[doc = $doc:literal])* $vis:vis $type:ident { $($sections:tt)* }) => {
        $crate::__sections! { [module $(#[doc = $doc])* $vis $type] [] $($sections)* }
    };
    ($($other:tt)*) => {
        ::core::compile_error! { "a declaration names its type first: `module! { pub Fan { name: \"fan\", version: \"1.0.0\" } }`" }
    };
}

/// [`module!`] with its sections in order. Not part of the interface.
#[doc(hidden)]
#[macro_export]
macro_rules! __module {
    (
        $(#[doc = $doc:literal])*
        $vis:vis $type:ident {
            name: $name:literal,
            version: $version:expr,
            $(author: $author:expr,)?
            $(flags: [$($($flag:ident)+),* $(,)?],)?
            $(requires: [$($requires:expr),* $(,)?],)?
            $(optional: [$($optional:expr),* $(,)?],)?
            $(conflicts: [$($conflicts:expr),* $(,)?],)?
            $(shared: $shared:ty,)?
            $(local: $local:ty,)?
            $(startup: $startup:path,)?
            $(shutdown: $shutdown:path,)?
            $(local_startup: $local_startup:path,)?
            $(local_shutdown: $local_shutdown:path,)?
            $(hooks: { $($hook:ident: $hook_fn:path),* $(,)? },)?
            $(handover: $handover:path = $handover_version:literal,)?
            $(data_version: $data_version:literal,)?
            $(settings: { $($settings:tt)* },)?
            $(functions: { $($functions:tt)* },)?
            $(overrides: { $($overrides:tt)* },)?
            $(classes: { $(
                $(#[doc = $class_doc:literal])*
                $class:ident: $class_type:ty { $($class_sections:tt)* }
            ),* $(,)? },)?
            $(resources: { $($(#[doc = $resource_doc:literal])* $resource:ident: $resource_type:ty),* $(,)? },)?
        }
    ) => {
        $(#[doc = $doc])*
        $vis struct $type;

        $crate::__declare!(unsafe scope $type, $type, false, $name, $($($settings)*)?);
        $($(
            $crate::__sections! { [class unsafe scope $type, $class, $class_type] [] $($class_sections)* }
        )*)?
        $($(
            $crate::__declare!(unsafe scope $resource_type, $type, true, ::core::stringify!($resource),);
            // SAFETY: the note lists this type under this name.
            unsafe impl $crate::Resource for $resource_type {}
        )*)?

        // SAFETY: the note gives the sizes of these types, and the hooks below build them.
        unsafe impl $crate::Module for $type {
            type Shared = $crate::__declare!(@type $($shared)?);
            type Local = $crate::__declare!(@type $($local)?);
        }

        // SAFETY: each record is made together with its callback.
        unsafe impl<__G: $crate::__private::Guard> $crate::__private::Declared<__G> for $type {
            const PIECES: $crate::__private::Piece = $crate::__private::Piece::Group(&[
                $crate::__private::Piece::Named(b'N', &[$name]),
                $crate::__private::Piece::Doc(&[$($doc),*]),
                $crate::__private::Piece::Record(b'V', &[$version]),
                $($crate::__private::Piece::Record(b'a', &[$author]),)?
                $($crate::__private::Piece::Record(b'K', &[::core::concat!($data_version)]),)?
                $($($crate::__declare!(@flag $type, $($flag)+),)*)?
                $($($crate::__private::Piece::Record(b'R', &[$requires]),)*)?
                $($($crate::__private::Piece::Record(b'W', &[$optional]),)*)?
                $($($crate::__private::Piece::Record(b'X', &[$conflicts]),)*)?
                $crate::__declare!(@state $type, <$type as $crate::Module>::Shared, Shared, true $(&& $crate::__declare!(@given $shared))?,
                    "startup" [$($startup)?], "shutdown" [$($shutdown)?]),
                $crate::__declare!(@state $type, <$type as $crate::Module>::Local, Local, true $(&& $crate::__declare!(@given $local))?,
                    "local_startup" [$($local_startup)?], "local_shutdown" [$($local_shutdown)?]),
                $($($crate::__declare!(@hook $type, $hook, $hook_fn),)*)?
                $($crate::__declare!(@checked $type, ["handover ", ::core::stringify!($handover_version)], "s", $handover),)?
                $($crate::__declare!(@settings $type, b'S', $($settings)*),)?
                $($crate::__declare!(@functions $type, b'F', $($functions)*),)?
                $($crate::__declare!(@functions $type, b'O', $($overrides)*),)?
                $($($crate::__sections! { [class pieces [$($class_doc),*], $class_type] [] $($class_sections)* },)*)?
                $($(
                    $crate::__private::Piece::Named(b'T', &[<$resource_type as $crate::Scope>::NAME]),
                    $crate::__private::Piece::Doc(&[$($resource_doc),*]),
                    $crate::__private::Piece::State(::core::mem::size_of::<$resource_type>(), ::core::mem::align_of::<$resource_type>()),
                    $crate::__declare!(@end $resource_type, $resource_type, Object, "destructor" []),
                )*)?
            ]);
        }
    };
    ($(#[doc = $doc:literal])* $vis:vis $type:ident { $($sections:tt)* }) => { $crate::__mistake! { $($sections)* } };
}

/// One class of [`module!`], with its sections in order. Not part of the interface.
#[doc(hidden)]
#[macro_export]
macro_rules! __class {
    (unsafe scope $module:ty, $class:ident, $type:ty {
        $(kind: $kind:literal,)? $(constructor: $constructor:path,)? $(configure: $configure:path,)? $(drain: $drain:path,)?
        $(destructor: $destructor:path,)? $(settings: { $($settings:tt)* },)? $(methods: $methods:tt,)?
    }) => {
        $crate::__declare!(unsafe scope $type, $module, true, ::core::stringify!($class), $($($settings)*)?);
        // SAFETY: the note lists this type under this name.
        unsafe impl $crate::Class for $type {}
    };
    (pieces [$($doc:literal),*], $type:ty {
        $(kind: $kind:literal,)? $(constructor: $constructor:path,)? $(configure: $configure:path,)? $(drain: $drain:path,)?
        $(destructor: $destructor:path,)? $(settings: { $($settings:tt)* },)? $(methods: { $($methods:tt)* },)?
    }) => {
        $crate::__private::Piece::Group(&[
            $crate::__private::Piece::Named(b'C', &[<$type as $crate::Scope>::NAME, $("\t", $kind)?]),
            $crate::__private::Piece::Doc(&[$($doc),*]),
            $crate::__declare!(@state $type, $type, Object, false, "constructor" [$($constructor)?], "destructor" [$($destructor)?]),
            $($crate::__declare!(@checked $type, ["configure"], "", $configure),)?
            $($crate::__declare!(@hook $type, drain, $drain),)?
            $($crate::__declare!(@settings $type, b'P', $($settings)*),)?
            $($crate::__declare!(@functions $type, b'M', $($methods)*),)?
        ])
    };
    ($($other:tt)*) => {
        ::core::compile_error! { "a section of a class is given twice, or has the wrong form. Write `kind: \"logger\"` and `methods: { read(self) }`" }
    };
}

/// The pieces of [`module!`]. Not part of the interface.
///
/// The one rule that makes a promise needs its caller to write `unsafe`. The others only make
/// `unsafe` functions. An author's path is always evaluated in a safe function of its own.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare {
    (@type) => { () };
    (@type $type:ty) => { $type };
    (@or [$default:expr]) => { $default };
    (@or [$default:expr] $given:expr) => { $given };

    (@flag $type:ty, threads) => {{
        $crate::__private::shareable::<<$type as $crate::Module>::Shared>();
        $crate::__private::Piece::Flags($crate::abi::FLAG_THREADS)
    }};
    (@flag $type:ty, unsafe unmappable) => { $crate::__private::Piece::Flags($crate::abi::FLAG_UNMAPPABLE) };
    (@flag $type:ty, tasks) => { $crate::__private::Piece::Record(b'U', &["deferred calls"]) };
    (@flag $type:ty, $($other:tt)*) => { compile_error!("the flags are `threads`, `tasks` and `unsafe unmappable`") };

    (@field bool) => { $crate::Field<bool> };
    (@field int) => { $crate::Field<i64> };
    (@field size) => { $crate::Field<u64> };
    (@field double) => { $crate::Field<f64> };
    (@field choice) => { $crate::Field<usize> };
    (@field text) => { $crate::TextField };
    (@field path) => { $crate::TextField };
    (@field $other:ident) => { compile_error!("the types of settings are bool, int, size, double, text, path and choice") };

    (@setting_flag runtime) => { "runtime," };
    (@setting_flag secret) => { "secret," };
    (@setting_flag $other:ident) => { compile_error!("the flags of a setting are `runtime` and `secret`") };

    (unsafe scope $type:ty, $module:ty, $is_class:literal, $name:expr, $(
        $(#[doc = $doc:literal])* $setting:ident: $kind:ident $(($($detail:tt)*))? = $default:literal
        $([$($flag:ident),*])? $(=> $hook:path)?
    ),* $(,)?) => {
        const _: () = {
            /// The settings, in the order of their records.
            #[repr(C)]
            #[allow(missing_docs, dead_code)]
            pub struct DeclaredSettings { $(pub $setting: $crate::__declare!(@field $kind),)* }

            // SAFETY: the note has one record for each field, in this order and of this type.
            unsafe impl $crate::Scope for $type {
                type Module = $module;
                type Settings = DeclaredSettings;
                const IS_CLASS: bool = $is_class;
                const NAME: &'static str = $crate::__private::bare($name);
            }
        };
    };

    (unsafe scope $($other:tt)*) => {
        ::core::compile_error!("a setting is written `speed: int(0, 100) = \"50\" [runtime],`, and needs its default");
    };

    (@callback $adapter:ident::<$($type:ty),*>($($argument:tt)*), $($item:item)*) => {{
        $($item)*
        unsafe extern "C" fn __callback<__G: $crate::__private::Guard>(
            context: *const $crate::abi::RawContext,
            args: *const $crate::abi::RawValue,
            count: u32,
            result: *mut $crate::abi::RawResult,
        ) -> i32 {
            // SAFETY: the host calls this as the record beside it says.
            unsafe { $crate::__private::$adapter::<$($type,)* __G>((context, args, count, result), $($argument)*) }
        }
        __callback::<__G>
    }};
    (@handler $scope:ty, $function:expr $(, $param:ident)*) => {
        $crate::__declare!(@callback with_inputs::<$scope>(__invoke),
            #[inline(always)]
            fn __invoke(inputs: $crate::__private::Inputs<'_, $scope>) -> $crate::Result {
                let function = $function;
                // SAFETY: the host checked the arguments against the record made from this function.
                unsafe { $crate::__private::Callable::invoke(function, inputs, &[$(::core::stringify!($param)),*]) }
            }
        )
    };

    (@state $scope:ty, $state:ty, $place:ident, $absent:expr, $begin:literal [$($make:path)?], $end:literal [$($unmake:path)?]) => {
        $crate::__private::Piece::Group(&[
            $crate::__private::Piece::State(::core::mem::size_of::<$state>(), ::core::mem::align_of::<$state>()),
            if $absent $(&& $crate::__declare!(@given $make))? {
                $crate::__private::Piece::Group(&[])
            } else {
                $crate::__private::Piece::Hook(&[$begin], $crate::__declare!(
                    @callback construct::<$scope, $state>($crate::__private::Place::$place, __make()),
                    #[inline(always)]
                    fn __make() -> fn(&$crate::Setup<$scope>) -> $crate::Result<$state> {
                        $crate::__declare!(@or [$crate::__private::default] $(|setup| $crate::__private::IntoResult::into_result($make(setup)))?)
                    }
                ))
            },
            $crate::__declare!(@end $scope, $state, $place, $end [$($unmake)?]),
        ])
    };
    (@end $scope:ty, $state:ty, $place:ident, $end:literal [$($unmake:path)?]) => {
        if !::core::mem::needs_drop::<$state>() $(&& $crate::__declare!(@given $unmake))? {
            $crate::__private::Piece::Group(&[])
        } else {
            $crate::__private::Piece::Hook(&[$end], $crate::__declare!(
                @callback destroy::<$scope, $state>($crate::__private::Place::$place, __unmake()),
                #[inline(always)]
                fn __unmake() -> fn(&$crate::Setup<$scope>, $state) {
                    $crate::__declare!(@or [$crate::__private::discard] $($unmake)?)
                }
            ))
        }
    };
    (@given $anything:tt) => { false };

    (@hook $scope:ty, info, $function:path) => { $crate::__declare!(@checked $scope, ["info"], "a", $function) };
    (@hook $scope:ty, request_startup, $function:path) => { $crate::__declare!(@checked $scope, ["request_startup"], "", $function) };
    (@hook $scope:ty, request_shutdown, $function:path) => { $crate::__declare!(@checked $scope, ["request_shutdown"], "", $function) };
    (@hook $scope:ty, post_request, $function:path) => { $crate::__declare!(@checked $scope, ["post_request"], "", $function) };
    (@hook $scope:ty, drain, $function:path) => {{
        $crate::__private::check_hook($crate::__private::letters::<$scope, _, _>($function), "", true);
        $crate::__private::Piece::Drain($crate::__declare!(@handler $scope, $function))
    }};
    (@hook $scope:ty, health, $function:path) => {{
        $crate::__private::check_hook($crate::__private::letters::<$scope, _, _>($function), "", true);
        $crate::__private::Piece::Hook(&["health"], $crate::__declare!(@handler $scope, $function))
    }};
    (@hook $scope:ty, $other:ident, $function:path) => {
        compile_error!("the hooks here are request_startup, request_shutdown, post_request, info, health and drain")
    };
    (@checked $scope:ty, [$($text:expr),*], $result:literal, $function:path) => {{
        $crate::__private::check_hook($crate::__private::letters::<$scope, _, _>($function), $result, false);
        $crate::__private::Piece::Hook(&[$($text),*], $crate::__declare!(@handler $scope, $function))
    }};

    (@settings $scope:ty, $tag:literal, $(
        $(#[doc = $doc:literal])* $setting:ident: $kind:ident $(($($detail:tt)*))? = $default:literal
        $([$($flag:ident),*])? $(=> $hook:path)?
    ),* $(,)?) => {
        $crate::__private::Piece::Group(&[$(
            $crate::__private::Piece::Named($tag, &[
                $crate::__private::bare(::core::stringify!($setting)), "\t",
                ::core::stringify!($kind), $("(", ::core::stringify!($($detail)*), ")",)? "\t",
                $($($crate::__declare!(@setting_flag $flag),)*)? "\t",
                ::core::concat!($default),
            ]),
            $crate::__private::Piece::Doc(&[$($doc),*]),
            $($crate::__private::Piece::Hook(&["change"], $crate::__declare!(
                @callback offer::<$scope, $crate::__declare!(@field $kind)>(__on_change),
                #[inline(always)]
                fn __on_change(setup: &$crate::Setup<$scope>, value: &$crate::__declare!(@field $kind)) -> $crate::Result {
                    $crate::__private::IntoResult::into_result($hook(setup, value))
                }
            )),)?

        )*])
    };

    // The rule `unsafe scope` has already reported the mistake.
    (@settings $($other:tt)*) => { $crate::__private::Piece::Group(&[]) };

    (@functions $scope:ty, $tag:tt, $(
        $(#[doc = $doc:literal])* $name:ident($($param:ident),* $(,)?) $(= $function:path)?
    ),* $(,)?) => {
        $crate::__private::Piece::Group(&[$(
            $crate::__private::Piece::Function(
                $tag,
                ::core::stringify!($name),
                &[$(::core::stringify!($param)),*],
                $crate::__private::letters::<$scope, _, _>($crate::__declare!(@path $tag $scope, $name $($function)?)),
                $crate::__declare!(@handler $scope, $crate::__declare!(@path $tag $scope, $name $($function)?) $(, $param)*),
            ),
            $crate::__private::Piece::Doc(&[$($doc),*]),
        )*])
    };
    (@functions $($other:tt)*) => {
        ::core::compile_error!("list each function with the names of its parameters, and no types: `add(cx, a, b),`")
    };
    (@path b'M' $scope:ty, $name:ident) => { <$scope>::$name };
    (@path $tag:tt $scope:ty, $name:ident) => { $name };
    (@path $tag:tt $scope:ty, $name:ident $function:path) => { $function };
}

/// Lays out and checks the note and the callbacks of `$module`, as the constants `__LAYOUT` and `__ROWS`.
#[doc(hidden)]
#[macro_export]
macro_rules! __layout {
    ($unsafe:tt $module:ty, |$work:ident| $run:expr) => {
        $crate::__guard!($unsafe __Guard, |$work| $run);
        const __PIECES: $crate::__private::Piece = <$module as $crate::__private::Declared<__Guard>>::PIECES;
        #[allow(long_running_const_eval)]
        const __SIZE: $crate::__private::Layout<0, 0> = $crate::__private::Layout::of(__PIECES);
        #[allow(long_running_const_eval)]
        const __LAYOUT: $crate::__private::Layout<{ __SIZE.bytes }, { __SIZE.count }> = $crate::__private::Layout::of(__PIECES);
        #[allow(long_running_const_eval)]
        const __ROWS: &[$crate::__private::Row] =
            &$crate::__private::rows::<{ $crate::__private::row_count(&__LAYOUT.note) }>(&__LAYOUT.note);
    };
}

/// Lays out the table of the built-in `$module`, as the static `__TABLE`.
#[doc(hidden)]
#[macro_export]
macro_rules! __builtin {
    ($unsafe:tt $module:ty) => {
        $crate::__layout!($unsafe $module, |work| $crate::__private::run_as_builtin(&<$module as $crate::Scope>::NAME, work));
        #[allow(long_running_const_eval)]
        static __TABLE: $crate::__private::Builtin =
            // SAFETY: all three come from one layout.
            unsafe { $crate::__private::builtin(&__LAYOUT.note, __ROWS, &__LAYOUT.callbacks) };
    };
}

/// Links a declared module into this program, where `Registry::add_builtins` finds it.
#[macro_export]
macro_rules! builtin {
    ($module:ty) => {
        const _: () = {
    $crate::__builtin!(unsafe $module);
            // The table has a copy of its own, since patchelf moves a note and writes over its old place.
            #[cfg(not(target_os = "none"))]
    $crate::__note!(unsafe __NOTE);
            #[used]
            #[unsafe(link_section = "modreg_modules")]
            static __SLOT: $crate::__private::BuiltinSlot =
                $crate::__private::BuiltinSlot::new(&__TABLE);
        };
    };
}

/// Makes this `cdylib` the add-on of a declared module: `addon!(counter::Counter as counter)`.
///
/// The word after `as` is the module's name, which the exported symbol holds.
#[macro_export]
macro_rules! addon {
    ($module:ty as $name:ident) => {
        const _: () = {
            ::core::assert!(
                $crate::__private::equal(
                    ::core::stringify!($name),
                    <$module as $crate::Scope>::NAME
                ),
                "the word after `as` must be the module's name"
            );
    $crate::__note!(unsafe __NOTE);
    $crate::__layout!(unsafe $module, |work| work());
            // The host indexes an add-on's note. Here the rows only check the declaration.
            let _ = __ROWS;
            #[unsafe(export_name = ::core::concat!("modreg_module_", ::core::stringify!($name)))]
            // SAFETY: both come from one layout.
            static __TABLE: $crate::__private::Table =
                unsafe { $crate::__private::Table::new(__NOTE.descriptor(), &__LAYOUT.callbacks) };
        };
    };
}

/// The [`Entry`](crate::Entry) of a declared module, to hand to one registry directly.
#[macro_export]
macro_rules! entry {
    ($module:ty) => {{
        $crate::__builtin!(unsafe $module);
        __TABLE.entry()
    }};
}

/// Emits the ELF note of the tables beside it.
#[doc(hidden)]
#[macro_export]
macro_rules! __note {
    ($unsafe:tt $name:ident) => {
        #[used]
        #[$unsafe(link_section = ".note.modreg")]
        static $name: $crate::__private::ElfNote<[u8; __SIZE.bytes]> =
            $crate::__private::ElfNote::new($crate::abi::NOTE_MODULE, __LAYOUT.note);
    };
}
