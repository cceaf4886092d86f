//! Tells dependents where this crate lies: `DEP_MODREG_INCLUDE` holds `modreg.h`.

fn main() {
    let root = env!("CARGO_MANIFEST_DIR");
    println!("cargo::metadata=root={root}");
    println!("cargo::metadata=include={root}/include");
    println!("cargo::rerun-if-changed=build.rs");
}
