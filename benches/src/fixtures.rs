//! Builds the libraries and C programs that the workloads use.

use std::fs;
use std::path::Path;
use std::process::Command;
use xtask::target::Target;
use xtask::{Result, read, root, run};

const HANDLERS: &str = r#"#include "modreg.h"
__attribute__((unused)) MODREG_HANDLER(hook) { return 0; }
MODREG_HANDLER(add) { result->value.as.integer = args[0].as.integer + args[1].as.integer; return 0; }
"#;

fn module(name: &str, functions: usize, items: &str) -> String {
    let functions: String = (0..functions)
        .map(|at| format!(r#"X(FUNCTION, func_{at}, add, "(a:l, b:l) -> l", "") "#))
        .collect();
    format!(
        "#define LIST_{name}(X) {functions} {items}\nMODREG_MODULE({name}, \"1.0.0\", \"\", LIST_{name});\n"
    )
}

fn library(folder: &Path, name: &str, source: &str) -> Result {
    let path = folder.join(name).with_extension("c");
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(&path, source)?;
    run(Target::Native
        .cc()?
        .args(["-O2", "-shared", "-s"])
        .arg(&path)
        .arg("-o")
        .arg(folder.join(name)))
}

/// Gives whether PHP is there to be measured.
pub fn build(folder: &Path, dist: &Path) -> Result<bool> {
    let adder =
        |name: &str| format!("long long {name}(long long a, long long b) {{ return a + b; }}\n");
    library(folder, "add.so", &adder("add"))?;
    library(
        folder,
        "plain.so",
        &(adder("add")
            + &(0..160)
                .map(|at| adder(&format!("mod{}_func_{}", at / 16, at % 16)))
                .collect::<String>()),
    )?;
    library(
        folder,
        "one.so",
        &(HANDLERS.to_owned()
            + &module(
                "one",
                1,
                "X(FLAGS, MODREG_UNMAPPABLE) X(HOOK, startup, hook)",
            )),
    )?;
    for (functions, at) in [16, 256]
        .into_iter()
        .flat_map(|functions| (0..10).map(move |at| (functions, at)))
    {
        library(
            folder,
            &format!("{functions}/mod{at}.so"),
            &(HANDLERS.to_owned() + &module(&format!("mod{at}"), functions, "")),
        )?;
    }
    // Each needs two others. The names are scattered, so that name order is not start order.
    let chained = (0..250).map(|at: usize| {
        let needs: String = [at / 2, at.saturating_sub(1)]
            .iter()
            .filter(|_| at > 0)
            .map(|other| format!(r#"X(REQUIRES, "{} >=1") "#, scattered(*other)))
            .collect();
        module(
            &scattered(at),
            4,
            &format!("{needs} X(HOOK, startup, hook) X(SHARED, int64_t)"),
        )
    });
    let hooked = (0..32).map(|at| {
        module(
            &format!("r{at}"),
            1,
            if at < 2 {
                "X(HOOK, request_startup, hook) X(HOOK, request_shutdown, hook)"
            } else {
                ""
            },
        )
    });
    library(
        folder,
        "many.so",
        &(HANDLERS.to_owned() + &chained.chain(hooked).collect::<String>()),
    )?;
    let mut keys = "extension_dir = .\n".to_owned();
    for name in (0..26).map(|at| format!("k{at}")) {
        let setting = |at| format!(r#"X(SETTING, key_{at}, "int(0, 1000)", "runtime", "1", "") "#);
        let source = module(&name, 1, &(0..100).map(setting).collect::<String>());
        library(
            folder,
            &format!("keys/{name}.so"),
            &(HANDLERS.to_owned() + &source),
        )?;
        keys += &format!("extension = {name}\n[{name}]\n");
        keys.extend((0..100).map(|at| format!("key_{at} = {at}\n")));
    }
    fs::write(folder.join("keys/b.ini"), keys)?;
    let deferring = r#"MODREG_HANDLER(later) {
            modreg_reply reply;
            int32_t status = modreg_defer(context, 0, NULL, &reply);
            return status != 0 ? status : modreg_finish(context, &reply, modreg_long(args[0].as.integer + args[1].as.integer));
        }"#;
    let later = module(
        "later",
        1,
        r#"X(HOOK, startup, hook) X(DEFERRED, add, later, "(a:l, b:l) -> l", "")"#,
    );
    library(
        folder,
        "later.so",
        &[HANDLERS, deferring, "\n", &later].concat(),
    )?;
    library(folder, "frames.so", include_str!("../c/frames.c"))?;
    library(folder, "opener.so", include_str!("../c/opener.c"))?;
    for path in [
        "board",
        "modreg-runner",
        "addons/counter.so",
        "addons/delay.so",
        "addons/frail.so",
        "addons/nap.so",
    ] {
        fs::copy(
            dist.join(path),
            folder.join(path.trim_start_matches("addons/")),
        )?;
    }

    xtask::setup::packages(&[("signify-openbsd", "signify-openbsd")])?;
    for args in ["-G -n -p key.pub -s key.sec", "-S -s key.sec -m one.so"]
        .into_iter()
        .skip(folder.join("key.sec").exists().into())
    {
        run(Command::new("signify-openbsd")
            .current_dir(folder)
            .args(args.split(' ')))?;
    }
    let source = |name: &str| root().join("benches/c").join(name);
    run(Target::Native
        .cc()?
        .arg("-O2")
        .arg(source("drivers.c"))
        .arg(dist.join("libmodreg.a"))
        .arg("-o")
        .arg(folder.join("drivers")))?;
    run(Target::Native
        .cc()?
        .args(["-O2", "-s"])
        .arg(source("bare_host.c"))
        .arg("-o")
        .arg(folder.join("bare_host")))?;
    run(Target::Native
        .cc()?
        .arg("-O2")
        .arg(source("sd_bus_peer.c"))
        .args(["-l:libsystemd.so.0", "-o"])
        .arg(folder.join("sd_bus_peer")))?;
    let Ok(includes) = read(Command::new("php-config").arg("--includes")) else {
        return Ok(false);
    };
    let mut cc = Target::Native.cc()?;
    cc.args(includes.replace("-I", "-isystem").split_whitespace())
        .args(["-O2", "-shared", "-D_GNU_SOURCE"]);
    run(cc
        .arg(source("php_peer.c"))
        .arg("-o")
        .arg(folder.join("php_peer.so")))
    .map(|()| true)
}

pub fn scattered(at: usize) -> String {
    format!("m{:03}", at * 389 % 1000)
}
