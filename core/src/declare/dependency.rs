//! Relations between modules.

use crate::text::trim;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dependency<'a> {
    /// The relation.
    pub relation: Relation,
    /// The other module.
    pub name: &'a str,
    /// The versions meant, as [`version::matches`](crate::version::matches) reads them.
    pub range: &'a str,
}

impl<'a> Dependency<'a> {
    /// Reads a name with an optional range after it.
    pub(crate) fn parse(relation: Relation, text: &'a str) -> Self {
        let end = text
            .bytes()
            .take_while(|byte| !matches!(byte, b' ' | b'<' | b'>' | b'=' | b'!'))
            .count();
        let (name, range) = text.split_at_checked(end).unwrap_or((text, ""));
        Self {
            relation,
            name,
            range: trim(range),
        }
    }

    pub(crate) fn is_required(&self) -> bool {
        self.relation == Relation::Requires
    }

    pub(crate) fn accepts(&self, version: &str) -> bool {
        super::version::matches(self.range, version) == Some(true)
    }
}
