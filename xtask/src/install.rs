//! `cargo xtask install`.

use crate::target::{CORTEX_M, Target};
use crate::{Result, VERSION, build, c_library, read, replace, root};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/modreg"),
    ("zsh", "share/zsh/site-functions/_modreg"),
    ("fish", "share/fish/vendor_completions.d/modreg.fish"),
];

/// Its paths start from its own folder, so the prefix may be moved or be part of a sysroot.
fn pkg_config(target: Target) -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\nbindir=${{prefix}}/bin\n\n\
         Name: modreg\nDescription: A module registry for embedded Linux\nVersion: {VERSION}\n\
         Cflags: -I${{prefix}}/include\nLibs: -L${{prefix}}/lib -lmodreg -Wl,--gc-sections {}\n",
        target.libraries().join(" ")
    )
}

/// A service file that starts `board`, where it will be at run time.
fn service_file(name: &str, board: &str) -> Result<String> {
    let text = fs::read_to_string(root().join("packaging").join(name))?;
    let for_shell = board.replace('$', "\\$").replace('`', "\\`");
    Ok(match name.split('/').next() {
        Some("systemd") => text.replace(
            "/usr/bin/board",
            &format!("\"{}\"", board.replace('%', "%%")),
        ),
        Some("sysv" | "mender" | "swupdate") => {
            text.replace("/usr/bin/board", &for_shell.replace('}', "\\}"))
        }
        _ => text.replace("/usr/bin/board", &format!("\"{for_shell}\"")),
    })
}

/// Builds for `target`, and installs under `prefix`, or under `$DESTDIR` and then `prefix`.
pub fn install(target: Target, prefix: &Path) -> Result {
    let prefix = std::path::absolute(prefix)?;
    let board = prefix.join("bin/board");
    let is_plain = |path: &&str| !path.contains(|c: char| c.is_control() || "\"'\\".contains(c));
    let board = board.to_str().filter(is_plain).ok_or(
        "a service file cannot name this prefix: choose one in UTF-8, with no quote, backslash or control character",
    )?;
    let mut top = std::env::var_os("DESTDIR").unwrap_or_default();
    top.push(&prefix);
    let put = |name: &str, mode: u32, contents: &[u8]| {
        let path = Path::new(&top).join(name);
        let write = |new: &Path| -> Result {
            fs::create_dir_all(new.with_file_name(""))?;
            fs::write(new, contents)?;
            Ok(fs::set_permissions(new, fs::Permissions::from_mode(mode))?)
        };
        replace(&path, write).map_err(|error| format!("{}: {error}", path.display()))
    };
    if CORTEX_M.contains(&target) {
        let dist = c_library::for_firmware(target)?;
        for file in fs::read_dir(dist.join("include"))? {
            let file = file?;
            put(
                &format!("include/{}", file.file_name().display()),
                0o644,
                &fs::read(file.path())?,
            )?;
        }
        let library = fs::read(dist.join("libmodreg.a"))?;
        return Ok(put(
            &format!("lib/{}/libmodreg.a", target.name()),
            0o644,
            &library,
        )?);
    }
    let dist = build::everything(target)?;
    let programs = [
        ("board", true),
        ("modreg-runner", target.loads_addons()),
        ("modreg", target == Target::Native),
    ];
    for (name, _) in programs.iter().filter(|program| program.1) {
        put(&format!("bin/{name}"), 0o755, &fs::read(dist.join(name))?)?;
    }
    let folders = [
        ("include", "include", true),
        ("addons", "lib/modreg/examples", target.loads_addons()),
    ];
    for (from, to, _) in folders.iter().filter(|folder| folder.2) {
        for file in fs::read_dir(dist.join(from))? {
            let file = file?;
            put(
                &format!("{to}/{}", file.file_name().display()),
                0o644,
                &fs::read(file.path())?,
            )?;
        }
    }
    put(
        "lib/libmodreg.a",
        0o644,
        &fs::read(dist.join("libmodreg.a"))?,
    )?;
    put(
        "lib/pkgconfig/modreg.pc",
        0o644,
        pkg_config(target).as_bytes(),
    )?;
    for name in ["modregConfig.cmake.in", "modregConfigVersion.cmake.in"] {
        let text = fs::read_to_string(root().join("packaging/cmake").join(name))?
            .replace("@VERSION@", VERSION)
            .replace("@LIBRARIES@", &target.libraries().join(";"));
        put(
            &format!("lib/cmake/modreg/{}", name.trim_end_matches(".in")),
            0o644,
            text.as_bytes(),
        )?;
    }
    for (from, to, mode) in [
        (
            "systemd/modreg.service",
            "lib/systemd/system/modreg.service",
            0o644,
        ),
        (
            "systemd/modreg.socket",
            "lib/systemd/system/modreg.socket",
            0o644,
        ),
        ("sysv/modreg", "share/modreg/sysv/modreg", 0o755),
        ("procd/modreg", "share/modreg/procd/modreg", 0o755),
        ("mender/modreg", "share/mender/modules/v3/modreg", 0o755),
        (
            "swupdate/modreg.sh",
            "share/modreg/swupdate/modreg.sh",
            0o755,
        ),
    ] {
        put(to, mode, service_file(from, board)?.as_bytes())?;
    }
    for (shell, to) in COMPLETIONS.iter().filter(|_| target == Target::Native) {
        put(
            to,
            0o644,
            read(Command::new(dist.join("modreg")).args(["completions", shell]))?.as_bytes(),
        )?;
    }
    Ok(())
}
