use modreg_tests::*;
use xtask::image::{self, Contents};

/// A guest's serial console.
pub struct Console(pub Child);

impl Console {
    pub fn boot(target: Target, contents: &Contents, scratch: &Scratch) -> Self {
        Self::boot_with(target, contents, scratch, &[])
    }

    /// `options` are for qemu, and count over its usual ones.
    pub fn boot_with(
        target: Target,
        contents: &Contents,
        scratch: &Scratch,
        options: &[&str],
    ) -> Self {
        let initramfs = image::build(target, contents, &scratch.0).unwrap();
        Self(Child::spawn(
            image::qemu(target, &initramfs).unwrap().args(options),
        ))
    }

    /// Reads up to a line with this in it, and gives that line.
    pub fn until(&mut self, text: &str) -> String {
        let mut lines = std::iter::repeat_with(|| self.0.line()).inspect(|line| eprint!("{line}"));
        lines
            .find(|line| line.contains(text) || line.contains("Kernel panic"))
            .filter(|line| line.contains(text))
            .unwrap()
    }

    pub fn ask(&mut self, command: &str, answer: &str) -> String {
        self.0.send(format!("{command}\n"));
        self.until(answer)
    }
}
