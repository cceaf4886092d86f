//! What a firmware says of itself, and the files that it offers.

use super::image::Image;
use super::processor::Processor;
use modreg::Error;

/// An add-on's bytes, in flash or in a buffer. They are not needed once it has been loaded.
#[derive(Clone, Copy)]
pub struct File<'f> {
    /// The `.so` file.
    pub bytes: &'f [u8],
    /// The text of the `.sig` file that signify made for it. It may be empty if no key is trusted.
    pub signature: &'f [u8],
}

type Verify = fn(&[&str], File<'_>) -> Result<(), Error>;

/// The core that add-ons must be built for, and who must have signed them.
#[derive(Clone, Copy)]
pub struct Device {
    processor: Processor,
    pub(super) sync: fn(&[u8]),
    trust: Option<(Verify, &'static [&'static str])>,
}

impl Device {
    /// The float ABI is that of the firmware's own target.
    ///
    /// `sync` is given each add-on's RAM once that has been written, and before it runs. It cleans the
    /// data cache and invalidates the instruction cache, if there are any, and then issues DSB and ISB.
    pub const fn new(processor: Processor, sync: fn(&[u8])) -> Self {
        Self {
            processor,
            sync,
            trust: None,
        }
    }

    /// Takes only add-ons that one of these has signed. Each is the text of a signify `.pub` file, or
    /// its line of base64. It needs the feature `signatures`.
    #[cfg(feature = "signatures")]
    pub const fn trusting(mut self, keys: &'static [&'static str]) -> Self {
        let verify: Verify = |keys, file| crate::signify::verify(keys, file.signature, file.bytes);
        self.trust = Some((verify, keys));
        self
    }

    /// Checks a file as loading it would, without writing to RAM.
    pub fn check<'f>(&self, file: File<'f>) -> Result<Image<'f>, Error> {
        if let Some((verify, keys)) = self.trust {
            verify(keys, file)?;
        }
        let image = Image::check(file.bytes)?;
        image.fits(self.processor, cfg!(target_abi = "eabihf"))?;
        Ok(image)
    }
}
