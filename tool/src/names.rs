//! Names for generated code that clash with no keyword, and not with each other.

use std::collections::BTreeSet;

/// Rust's keywords of every edition, and the variants that a parameter's name would match.
pub const KEYWORDS: &str = "_ Self abstract as async await become box break const continue crate do dyn else enum extern \
    false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static \
    struct super trait true try type typeof unsafe unsized use virtual where while yield Some None Ok Err";

/// The names of one scope of generated code.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    /// `taken` has spaces between its words.
    pub fn without(taken: &str) -> Self {
        Self(taken.split_whitespace().map(String::from).collect())
    }

    /// `wanted`, with as many `_` after it as make it new.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    /// Like [`Names::claim`] for each, but a name that is free goes to the one that is really called so.
    pub fn claim_all<'n>(mut self, wanted: impl Iterator<Item = &'n str>) -> Vec<String> {
        let wanted: Vec<_> = wanted
            .map(|name| (name, self.0.insert(name.into())))
            .collect();
        let claim = |(name, is_free): (&str, bool)| {
            if is_free {
                name.into()
            } else {
                self.claim(name)
            }
        };
        wanted.into_iter().map(claim).collect()
    }
}
