//! A module's log lines, formatted on the device or, with defmt, on the workstation.

/// Logs a line of a module: `log!(cx, Info, "{} mV", reading)`.
///
/// `cx` is a [`Setup`](crate::Setup), a [`Context`](crate::Context) or a [`Task`](crate::Task), and
/// the level is a variant of [`Level`](crate::Level).
///
/// On bare metal with the feature `defmt`, the wording stays on the workstation, and `DEFMT_LOG`
/// says which levels are compiled in. Such a line goes to defmt alone, and not to the host's sink.
/// Everywhere else this is [`Setup::log`](crate::Setup::log), also in a firmware with a link, whose board needs the text. So keep to what both
/// can format, such as `{}`, `{:?}` and `{:x}`, with each argument after the text.
///
/// ```
/// modreg::module! {
///     Meter { name: "meter", version: "1.0.0", startup: start, }
/// }
///
/// fn start(cx: &modreg::Setup<Meter>) -> modreg::Result {
///     modreg::log!(cx, Warning, "{} mV", 3300);
///     Ok(())
/// }
///
/// modreg::testing::run(&[modreg::entry!(Meter)], &[], |test| {
///     assert_eq!(test.take_log().as_str(), "warning: meter: 3300 mV\n");
///     Ok(())
/// })?;
/// # Ok::<(), modreg::Error>(())
/// ```
#[macro_export]
macro_rules! log {
    ($cx:expr, $level:ident, $text:literal $(, $argument:expr)* $(,)?) => {
        $crate::__log!($cx, $level, $text $(, $argument)*)
    };
}

/// [`log!`] as text. `concat!` refuses a `{name}` in it, as defmt does.
#[doc(hidden)]
#[macro_export]
macro_rules! __log_text {
    ($cx:expr, $level:ident, $text:literal $(, $argument:expr)*) => {
        $cx.log($crate::Level::$level, ::core::format_args!(::core::concat!($text) $(, $argument)*))
    };
}

/// [`log!`] without defmt.
#[cfg(not(all(feature = "defmt", target_os = "none")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __log {
    ($($line:tt)*) => { $crate::__log_text!($($line)*) };
}

/// [`log!`] through defmt.
#[cfg(all(feature = "defmt", target_os = "none"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __log {
    (@ $macro:ident $level:ident, $cx:expr, $($line:tt)*) => {{
        use $crate::__private::{defmt, logging};
        use logging::Logs as _;
        if logging::needs_text() {
            $crate::__log_text!($cx, $level, $($line)*)
        } else {
            defmt::$macro!(
                "{=str}: {}",
                $cx.module_name(),
                logging::Line(|f| defmt::write!(f, $($line)*))
            )
        }
    }};
    ($cx:expr, Error, $($line:tt)*) => { $crate::__log!(@ error Error, $cx, $($line)*) };
    ($cx:expr, Warning, $($line:tt)*) => { $crate::__log!(@ warn Warning, $cx, $($line)*) };
    ($cx:expr, Info, $($line:tt)*) => { $crate::__log!(@ info Info, $cx, $($line)*) };
    ($cx:expr, Debug, $($line:tt)*) => { $crate::__log!(@ debug Debug, $cx, $($line)*) };
}

/// What [`log!`] expands to with defmt.
#[cfg(feature = "defmt")]
pub mod with_defmt {
    use crate::author::context::Setup;
    use crate::author::scope::Scope;
    use crate::author::task::Task;

    /// Whether lines must be text, for a link. Link-time optimisation makes it a constant.
    #[inline(always)]
    pub fn needs_text() -> bool {
        crate::linked::REMOTE.is_set()
    }

    /// The text of a line, which follows its module's name.
    pub struct Line<F: Fn(defmt::Formatter<'_>)>(pub F);

    impl<F: Fn(defmt::Formatter<'_>)> defmt::Format for Line<F> {
        fn format(&self, f: defmt::Formatter<'_>) {
            self.0(f);
        }
    }

    /// A context of a module.
    pub trait Logs<S: Scope> {
        /// That module's name.
        fn module_name(&self) -> &'static str {
            <S::Module as Scope>::NAME
        }
    }

    impl<S: Scope> Logs<S> for Setup<S> {}
    impl<S: Scope> Logs<S> for Task<S> {}
}
