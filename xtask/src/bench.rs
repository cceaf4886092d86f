//! `cargo xtask bench`.

use crate::target::{Target, plain_cargo};
use crate::{Result, build, run, setup, show};

const OPTIONS: [&str; 5] = [
    "--locked",
    "--quiet",
    "--release",
    "--manifest-path=benches/Cargo.toml",
    "--target-dir=target/bench",
];

pub fn bench(json: bool) -> Result {
    setup::packages(&[("valgrind", "valgrind")])?;
    let dist = build::everything(Target::Native)?;
    run(plain_cargo().args(["build", "--workspace"]).args(OPTIONS))?;
    show(
        plain_cargo()
            .args(["run", "--package", "modreg-benches"])
            .args(OPTIONS)
            .arg("--")
            .arg(dist)
            .args(json.then_some("--json")),
    )
}
