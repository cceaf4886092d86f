//! Tells dependents where this crate lies: `DEP_MODREG_INCLUDE` holds `modreg.h`.

fn main() {
    let has = |feature| std::env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    let is_bare = std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "none");
    println!("cargo::rustc-check-cfg=cfg(interned_wording)");
    if is_bare && has("DEFMT") && !has("FAILURE_TEXT") {
        println!("cargo::rustc-cfg=interned_wording");
    }
    let root = env!("CARGO_MANIFEST_DIR");
    println!("cargo::metadata=root={root}");
    println!("cargo::metadata=include={root}/include");
    println!("cargo::rerun-if-changed=build.rs");
}
