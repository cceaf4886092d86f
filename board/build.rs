//! Tells the `modreg` tool where this crate lies, and links C built-ins and the defmt build.

fn main() {
    let root = env!("CARGO_MANIFEST_DIR");
    println!("cargo::metadata=root={root}");
    println!("cargo::rerun-if-changed=defmt-linux.x");
    println!("cargo::rerun-if-env-changed=BOARD_OBJECTS");
    for object in std::env::split_paths(&std::env::var_os("BOARD_OBJECTS").unwrap_or_default())
        .filter(|path| !path.as_os_str().is_empty())
    {
        assert!(
            object.is_absolute(),
            "BOARD_OBJECTS needs absolute paths, with colons between them"
        );
        println!("cargo::rerun-if-changed={}", object.display());
        println!("cargo::rustc-link-arg-bins={}", object.display());
        // In a static link, the C library must come after what calls it.
        println!("cargo::rustc-link-arg-bins=-lc");
    }
    if std::env::var_os("CARGO_FEATURE_DEFMT").is_some() {
        // A message's index is the address of its symbol, which a position-independent program would move.
        println!("cargo::rustc-link-arg-bins=-no-pie");
        println!("cargo::rustc-link-arg-bins=-Wl,-T,{root}/defmt-linux.x");
    }
}
