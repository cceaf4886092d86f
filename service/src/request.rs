//! The words of a command that concerns a release.

use crate::verbs::Verb;
use modreg::text::{Hint, cut};
use modreg::{Error, error};

/// Whether this command's arguments are a file or a name, with options.
pub fn takes_options(verb: &[u8]) -> bool {
    matches!(
        verb,
        b"install" | b"commit" | b"rollback" | b"uninstall" | b"wait"
    )
}

/// Whether a word with a dash belongs to such a command, and not to the program that sends it.
pub fn is_argument(word: &[u8]) -> bool {
    matches!(word, b"-" | b"--hold" | b"--older" | b"--id") || word.starts_with(b"--id=")
}

/// A file or a name, and the options that stand before or after it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Request<'a> {
    /// Empty if there is none.
    pub(crate) subject: &'a str,
    pub(crate) is_held: bool,
    pub(crate) is_older: bool,
    pub(crate) id: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub(crate) fn parse(verb: &Verb, words: &[&'a str]) -> Result<Self, Error> {
        let known: &[&str] = match verb.name() {
            "install" => &["--hold", "--older", "--id"],
            "uninstall" => &[],
            _ => &["--id"],
        };
        let mut request = Self::default();
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            let (option, value) = cut(word, b'=');
            match word {
                _ if !word.starts_with("--") && request.subject.is_empty() => {
                    request.subject = word
                }
                _ if word.starts_with("--") && !known.contains(&option) => {
                    let hint = Hint::new(option, &mut known.iter().copied());
                    return Err(error!(
                        Arguments,
                        "{} has no option {option}{hint}",
                        verb.name()
                    ));
                }
                "--hold" => request.is_held = true,
                "--older" => request.is_older = true,
                _ if option != "--id" || request.id.is_some() => return Err(verb.misuse()),
                "--id" => request.id = Some(words.next().ok_or_else(|| verb.misuse())?),
                _ => request.id = Some(value),
            }
        }
        Ok(request)
    }

    /// Refuses one that names nothing to act on.
    pub(crate) fn check(&self, verb: &Verb) -> Result<(), Error> {
        match self.subject.is_empty() && (self.id.is_none() || verb.name() == "install") {
            true => Err(verb.misuse()),
            false => Ok(()),
        }
    }
}
