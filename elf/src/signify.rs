//! Keys and detached Ed25519 signatures, in the format of signify and usign.

use base64::Engine;
use ed25519_compact::{PublicKey, Signature, VerifyingState};
use modreg::{Error, error};

/// The SHA-512 that checking a signature links anyway.
pub use ed25519_compact::sha512::Hash as Sha512;

/// The algorithm `Ed` and a key number of eight bytes lead both keys and signatures.
const PREFIX: usize = 10;

/// The line of base64 in a file of signify.
#[derive(Clone, Copy)]
pub struct Line<const N: usize> {
    prefix: [u8; PREFIX],
    bytes: [u8; N],
}

pub type Key = Line<32>;
pub type Signed = Line<64>;

impl<const N: usize> Line<N> {
    /// Reads the first line of `text` that is one.
    pub fn find(text: &[u8]) -> Option<Self> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut lines = text.split(|byte| matches!(byte, b'\n' | b'\r'));
        lines.find_map(|line| {
            let mut bytes = [0; 96];
            let length = base64::engine::general_purpose::STANDARD
                .decode_slice(line.trim_ascii(), &mut bytes)
                .ok()?;
            let (&prefix, rest) = bytes[..length].split_first_chunk()?;
            let bytes = rest.try_into().ok()?;
            prefix.starts_with(b"Ed").then_some(Self { prefix, bytes })
        })
    }
}

impl Signed {
    pub fn is_by(&self, key: &Key) -> bool {
        self.prefix == key.prefix
    }

    /// Checks it against all that `feed` gives the state, unless that fails.
    pub fn check(
        &self,
        key: &Key,
        feed: &mut dyn FnMut(&mut VerifyingState) -> bool,
    ) -> Result<(), Error> {
        let state = PublicKey::new(key.bytes).verify_incremental(&Signature::new(self.bytes));
        match state.is_ok_and(|mut state| feed(&mut state) && state.verify().is_ok()) {
            true => Ok(()),
            false => Err(error!(Denied, "its signature does not match its contents")),
        }
    }
}

/// Checks a file that lies whole in memory.
pub(crate) fn verify(keys: &[&str], signature: &[u8], contents: &[u8]) -> Result<(), Error> {
    let signed =
        Signed::find(signature).ok_or_else(|| error!(Denied, "it needs a signify signature"))?;
    let mut cause = "its signature is by a key that is not trusted";
    for key in keys {
        match Key::find(key.as_bytes()) {
            Some(key) if signed.is_by(&key) => {
                return signed.check(&key, &mut |state| {
                    state.absorb(contents);
                    true
                });
            }
            Some(_) => {}
            None => cause = "a trusted key is not a signify public key",
        }
    }
    Err(error!(Denied, "{cause}"))
}
