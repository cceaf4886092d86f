//! `cargo xtask install`, and projects that use what it installs.

use crate::*;

const CONFIRMATION: &str = "Congratulations! siren got: hello";

/// Installs as a packager does, and then moves the tree to where it was never meant to be.
fn install(scratch: &Scratch, target: Target) -> String {
    let (stage, moved) = (
        scratch.path("stage"),
        scratch.path(&format!("a prefix for {}", target.name())),
    );
    let mut xtask = xtask::target::plain_cargo();
    xtask.env("DESTDIR", &stage);
    run(
        &mut xtask,
        &format!(
            "xtask install --prefix /opt/modreg --target {}",
            target.name()
        ),
    )
    .ok();
    std::fs::rename(stage + "/opt/modreg", &moved).unwrap();
    moved
}

#[test]
#[ignore = "--all: builds from nothing"]
fn cmake_and_meson_projects_build_test_and_load_natively_and_for_arm() {
    let scratch = Scratch::default();
    let (native, arm) = (
        install(&scratch, Target::Native),
        install(&scratch, Target::Armv7),
    );
    for build in ["cmake", "meson"] {
        let mut tool = Command::new(format!("{native}/bin/modreg"));
        run(
            tool.current_dir(&scratch.0),
            &format!("new siren --lang c --build {build} --dir {build}"),
        )
        .ok();
        let (project, readme) = (
            scratch.0.join(build),
            scratch.read(&format!("{build}/README.md")),
        );
        let outputs: Vec<Output> = blocks(&readme)
            .iter()
            .map(|(_, _, script)| {
                let mut shell = user_shell(&project, script);
                shell
                    .env("MODREG_PREFIX", &native)
                    .env("MODREG_ARM_PREFIX", &arm);
                run(shell.env("CFLAGS", "-Wall -Wextra -Werror"), "")
            })
            .collect();
        assert!(outputs[0].ok().ends_with(CONFIRMATION), "{outputs:?}");
        outputs[1].ok();
        let mut board = Target::Armv7.runner(&Path::new(&arm).join("bin/board"));
        board
            .arg("-l")
            .arg(project.join("rootfs/usr/lib/addons/siren.so"));
        assert_eq!(
            run(&mut board, "call siren.confirm_compiled hello").ok(),
            CONFIRMATION
        );
    }
}

#[test]
#[ignore = "--all: builds from nothing"]
fn a_prefix_serves_a_host_and_an_add_on_in_cxx_and_has_its_service_files() {
    let scratch = Scratch::default();
    let prefix = install(&scratch, Target::Native);
    scratch.copy(root().join("examples/c/host.c"), "host.c");
    scratch.copy(root().join("examples/c/greet.c"), "greet.c");
    scratch.write(
        "counter.cpp",
        r#"#include "modreg.h"
        inline int64_t &last() { static int64_t sum; return sum; }
        MODREG_HANDLER(add) { return modreg_return(context, result, modreg_long(last() = args[0].as.integer + args[1].as.integer)); }
        #define ITEMS(X) X(FUNCTION, add, add, "(a:l, b:l) -> l", "")
        MODREG_MODULE(counter, "1", "", ITEMS);"#,
    );
    scratch.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.15)\nproject(both C CXX)\nfind_package(modreg REQUIRED)\n\
         add_executable(host host.c greet.c)\ntarget_link_libraries(host modreg::host)\n\
         modreg_add_addon(counter counter.cpp)\n",
    );
    let script = r#"cmake -B build -DCMAKE_PREFIX_PATH="$PREFIX" >&2 && cmake --build build >&2
        build/host build/counter.so
        nm --dynamic --defined-only --format=just-symbols build/counter.so | grep -v ^__st"#;
    assert_eq!(
        run(user_shell(&scratch.0, script).env("PREFIX", &prefix), "").ok(),
        "Hello, C!\n42\nmodreg_module_counter"
    );
    let read = |name: &str| std::fs::read_to_string(Path::new(&prefix).join(name)).unwrap();
    for file in [
        "lib/systemd/system/modreg.service",
        "share/modreg/sysv/modreg",
        "share/modreg/procd/modreg",
    ] {
        assert_has!(read(file), "/opt/modreg/bin/board");
    }
    assert_has!(read("share/bash-completion/completions/modreg"), "--proto");
    assert!(Path::new(&prefix).join("bin/modreg-runner").exists());
}
