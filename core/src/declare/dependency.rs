//! Relations between modules.

use crate::text::split_at;

/// [`version::matches`](crate::version::matches), behind a pointer so that it is linked only with a range.
pub(crate) type Matcher = fn(&str, &str) -> Option<bool>;

/// How a module relates to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Relation {
    /// The other must be running first, and is loaded on demand.
    Requires,
    /// The other starts first if it is present.
    Optional,
    /// The two never run together.
    Conflicts,
}

/// A declared relation to another module.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Dependency<'a> {
    /// The relation.
    pub relation: Relation,
    /// The other module.
    pub name: &'a str,
    /// The versions meant, as [`version::matches`](crate::version::matches) reads them.
    pub range: &'a str,
    pub(super) matcher: Option<Matcher>,
}

impl PartialEq for Dependency<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.relation, self.name, self.range) == (other.relation, other.name, other.range)
    }
}

/// Splits a record's text into the name and the range.
pub(super) const fn split(text: &str) -> (&str, &str) {
    let mut end = 0;
    while end < text.len() && !matches!(text.as_bytes()[end], b' ' | b'<' | b'>' | b'=' | b'!') {
        end += 1;
    }
    split_at(text, end)
}

impl<'a> Dependency<'a> {
    /// Requires any version of `name`.
    pub(crate) fn required(name: &'a str) -> Self {
        Self {
            relation: Relation::Requires,
            name,
            range: "",
            matcher: None,
        }
    }

    pub(crate) fn is_required(&self) -> bool {
        self.relation == Relation::Requires
    }

    pub(crate) fn accepts(&self, version: &str) -> bool {
        self.matcher
            .is_none_or(|matches| matches(self.range, version) == Some(true))
    }
}
