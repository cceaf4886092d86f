//! The check of a call's arguments against its signature.

use super::abi;
use super::shape::Shape;
use super::signature::{ANY, MAX_PARAMS, Signature, noun};
use super::value::Value;

/// Arguments that fit the callback for which they were checked.
#[derive(Clone, Copy)]
pub(crate) struct Checked<'a>(&'a [Value<'a>]);

/// Why arguments do not fit.
pub(crate) enum Mismatch<'s> {
    Count,
    /// A parameter's name, and both types in words.
    Type {
        name: &'s str,
        wanted: &'static str,
        given: &'static str,
    },
}

impl<'a> Checked<'a> {
    /// For a hook.
    pub(crate) const NONE: Self = Self(&[]);

    /// For an on-change hook, which takes a value of its setting.
    pub(crate) fn setting(value: &'a Value<'a>) -> Self {
        Self(core::slice::from_ref(value))
    }

    /// The arguments as they are, if their tags alone show that they fit.
    pub(crate) fn by_shape(shape: Shape, args: &'a [Value<'a>]) -> Option<Self> {
        shape.fits(args).then_some(Self(args))
    }

    /// `copy` in place of these, if its values are of the same types.
    pub(crate) fn copied<'c>(self, copy: &'c [Value<'c>]) -> Option<Checked<'c>> {
        let tag = |value: &Value<'_>| value.raw().kind;
        self.0
            .iter()
            .map(tag)
            .eq(copy.iter().map(tag))
            .then_some(Checked(copy))
    }

    /// Copies `args` to `room`, with each integer widened where a double is declared.
    pub(crate) fn new<'s, 'v: 'a>(
        signature: &Signature<'s>,
        args: &[Value<'v>],
        room: &'a mut [Value<'v>; MAX_PARAMS],
    ) -> Result<Self, Mismatch<'s>> {
        let types = signature.types();
        let room = room.get_mut(..args.len()).ok_or(Mismatch::Count)?;
        for (at, (wanted, (place, &arg))) in types.tags().zip(room.iter_mut().zip(args)).enumerate()
        {
            let given = arg.raw().kind;
            *place = match (wanted, arg.as_int()) {
                (abi::DOUBLE, Some(integer)) => (integer as f64).into(),
                _ if wanted == given || wanted == ANY => arg,
                _ => {
                    return Err(Mismatch::Type {
                        name: signature.param_name(at),
                        wanted: noun(wanted),
                        given: noun(given),
                    });
                }
            };
        }
        match types.counts().contains(&args.len()) {
            true => Ok(Self(room)),
            false => Err(Mismatch::Count),
        }
    }

    pub(crate) fn values(self) -> &'a [Value<'a>] {
        self.0
    }
}
