//! Tells the `modreg` tool, which carries a copy of this crate, where it lies.

fn main() {
    println!("cargo::metadata=root={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
