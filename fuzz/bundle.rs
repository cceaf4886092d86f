//! A bundle, unpacked into a real folder. The input is its manifest's entries, a NUL, and the members
//! that follow the signature.
#![no_main]

use modreg_linux::sys::{self, Fd, Path};
use modreg_update::bundle::{Reader, erase, tar};

const HEAD: &[u8] =
    b"# modreg bundle 1\n# name r\n# version 1\n# machine 62 0 64-bit little-endian any-float glibc\n";

fn member(name: &str, contents: &[u8]) -> Vec<u8> {
    let size = contents.len() as u64;
    let header = tar::header(name, &tar::Kind::File { size }, 0o644).unwrap();
    [&header, contents, &vec![0; tar::padding(size)]].concat()
}

fn unpack(bytes: &[u8]) {
    let place = std::env::temp_dir().join(format!("modreg-fuzz-{}", std::process::id()));
    let file = Fd::in_memory(c"bundle").unwrap();
    sys::write_all(file.raw(), bytes).unwrap();
    let Ok(mut reader) = Reader::open(file) else {
        return;
    };
    std::fs::create_dir(&place).unwrap();
    let folder = Path::new(place.join("in").to_str().unwrap()).unwrap();
    if reader.unpack(&folder).is_ok() {
        erase(&folder).unwrap();
    }
    // This fails if a refusal left anything, or if anything was written beside the folder.
    std::fs::remove_dir(place).unwrap();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    unpack(bytes);
    // The checksum of a header would keep a fuzzer out of both parsers.
    if let Some(block) = bytes.first_chunk() {
        let _ = tar::Header::parse(block);
    }
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let manifest = member("manifest", &[HEAD, parts.next().unwrap_or(&[])].concat());
    let rest = parts.next().unwrap_or(&[]);
    unpack(&[&manifest, &member("manifest.sig", &[]), rest].concat());
});
