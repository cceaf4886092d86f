//! Getting what a target needs: Debian packages, a Rust library's source, and musl.

use crate::{Result, folder, read, replace, run};
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

/// conda-forge has this version with its source.
const PRIVATE_RUST: &str = "1.95.0";

/// Tests ask for the same thing from several threads.
fn one_at_a_time() -> impl Sized {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

fn exists(need: &str) -> bool {
    let on_path = || {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|dir| dir.join(need).exists())
    };
    if need.starts_with('/') {
        Path::new(need).exists()
    } else {
        on_path()
    }
}

fn apt() -> Result<Command> {
    let mut apt = as_root()?;
    apt.args([
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "-qq",
        "-o",
        "DPkg::Lock::Timeout=300",
    ]);
    Ok(apt)
}

/// Installs each package whose program or file is missing.
pub fn packages(needs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result {
    let _turn = one_at_a_time();
    let missing: BTreeSet<&str> = needs
        .iter()
        .filter(|need| !exists(need.0.as_ref()))
        .map(|need| need.1.as_ref())
        .collect();
    let missing = Vec::from_iter(missing);
    if missing.is_empty() {
        return Ok(());
    } else if !exists("apt-get") {
        return Err(format!("install what Debian calls: {}", missing.join(" ")).into());
    }
    eprintln!("Installing: {}", missing.join(" "));
    // One unreachable source need not stop the rest; if it matters, the install says so.
    if let Err(error) = run(apt()?.arg("update")) {
        eprintln!("{error}");
    }
    run(apt()?
        .args(["install", "-y", "--no-install-recommends"])
        .args(missing))
}

/// Gives a folder for `PYTHONPATH` that has this `NAME==VERSION` from PyPI.
pub fn python_package(requirement: &str) -> Result<PathBuf> {
    packages(&[("pip3", "python3-pip")])?;
    let _turn = one_at_a_time();
    let place = folder("tools/python")?.join(requirement);
    if !place.exists() {
        replace(&place, |new| {
            run(Command::new("pip3")
                .args(["install", "--quiet", requirement, "--target"])
                .arg(new))
        })?;
    }
    Ok(place)
}

/// A command that runs its arguments as root.
pub fn as_root() -> Result<Command> {
    Ok(Command::new(
        if read(Command::new("id").arg("-u"))?.trim() == "0" {
            "env"
        } else {
            "sudo"
        },
    ))
}

/// Whether [`as_root`] works without a password.
pub fn can_be_root() -> bool {
    let attempt = as_root().map(|mut root| {
        let is_sudo = root.get_program() == "sudo";
        root.args(is_sudo.then_some("--non-interactive"))
            .arg("true")
            .output()
    });
    matches!(attempt, Ok(Ok(output)) if output.status.success())
}

fn sysroot() -> Result<PathBuf> {
    Ok(read(Command::new("rustc").args(["--print", "sysroot"]))?
        .trim()
        .into())
}

/// Whether the user's toolchain has a prebuilt library for the target.
pub fn has_target(triple: &str) -> Result<bool> {
    Ok(sysroot()?.join("lib/rustlib").join(triple).exists())
}

/// The `bin` of a private toolchain that has the library's source, unless the user's has it.
pub fn source_toolchain() -> Result<Option<PathBuf>> {
    let _turn = one_at_a_time();
    if sysroot()?.join("lib/rustlib/src/rust/library").exists() {
        return Ok(None);
    }
    let (prefix, done) = (
        folder("tools")?.join("rust"),
        folder("tools")?.join("rust.done"),
    );
    if !done.exists() {
        let installer = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find(|name| exists(name));
        let installer = installer.ok_or(
            "cross builds need `rustup component add rust-src`, or micromamba to fetch a private toolchain",
        )?;
        eprintln!(
            "Fetching Rust {PRIVATE_RUST} with its source from conda-forge, into target/tools."
        );
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let names = [
            "rust".into(),
            "rust-src".into(),
            format!("rust-std-{}-unknown-linux-gnu", std::env::consts::ARCH),
        ];
        let mut create = Command::new(installer);
        create
            .args([
                "create",
                "-y",
                "-q",
                "--override-channels",
                "-c",
                "conda-forge",
                "--no-deps",
                "-p",
            ])
            .arg(&prefix);
        run(create.args(names.map(|name: String| format!("{name}={PRIVATE_RUST}"))))?;
        fs::write(done, PRIVATE_RUST)?;
    }
    Ok(Some(prefix.join("bin")))
}

/// Unpacks Debian packages into `root`. apt gets these `options`, and keeps its lists in `state`.
fn unpack(state: &Path, options: &[&str], packages: &[&str], root: &Path) -> Result {
    unpack_by(&["download"], state, options, packages, root)
}

/// Debian's packages for ARMv7, with all that they depend on, unpacked into a folder of this name.
pub fn armhf_system(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let _turn = one_at_a_time();
    let root = folder("tools")?.join(name);
    if !root.exists() {
        let state = folder(format!("tools/apt-{name}"))?;
        let archives = format!("Dir::Cache::archives={}", state.display());
        let options = [
            "APT::Architecture=armhf",
            "APT::Architectures=armhf",
            "Debug::NoLocking=1",
            &archives,
        ];
        replace(&root, |new| {
            unpack_by(&WITH_DEPENDENCIES, &state, &options, packages, new)
        })?;
    }
    Ok(root)
}

/// Debian's Mender and SWUpdate, unpacked with their libraries so that no service starts. Gives the
/// folder, and the dynamic loader in it.
pub fn updaters() -> Result<(PathBuf, PathBuf)> {
    let _turn = one_at_a_time();
    let root = folder("tools")?.join("updaters");
    if !root.exists() {
        let state = folder("tools/apt-updaters")?;
        let archives = format!("Dir::Cache::archives={}", state.display());
        let options = ["Debug::NoLocking=1", &archives];
        let packages = ["mender-client", "mender-artifact", "swupdate"];
        replace(&root, |new| {
            unpack_by(&WITH_DEPENDENCIES, &state, &options, &packages, new)
        })?;
    }
    let folders =
        ["lib", "usr/lib"].map(|top| format!("{top}/{}-linux-gnu", std::env::consts::ARCH));
    let mut files = (folders.iter())
        .flat_map(|dir| fs::read_dir(root.join(dir)).into_iter().flatten().flatten());
    let loader = files.find(|file| file.file_name().to_string_lossy().starts_with("ld-linux"));
    let loader = loader.ok_or("Debian's libc6 has no ld-linux")?.path();
    Ok((root, loader))
}

/// Has apt fetch packages with all that they depend on.
const WITH_DEPENDENCIES: [&str; 4] = [
    "install",
    "-y",
    "--download-only",
    "--no-install-recommends",
];

fn unpack_by(
    verb: &[&str],
    state: &Path,
    options: &[&str],
    packages: &[&str],
    root: &Path,
) -> Result {
    fs::create_dir_all(state.join("lists/partial"))?;
    fs::write(state.join("status"), "")?;
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.current_dir(state)
            .args(["-qq", "-o", "APT::Sandbox::User=root"])
            .args(options.iter().flat_map(|option| ["-o", option]));
        for (key, path) in [
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", "."),
        ] {
            apt.arg("-o")
                .arg(format!("{key}={}", state.join(path).display()));
        }
        apt
    };
    if let Err(error) = run(apt().arg("update")) {
        eprintln!("{error}");
    }
    run(apt().args(verb).args(packages))?;
    for package in fs::read_dir(state)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end == "deb"))
    {
        run(Command::new("dpkg-deb").arg("-x").arg(package).arg(root))?;
    }
    Ok(())
}

/// A command that runs Debian 13's `varlinkctl`. It is unpacked with its own C library, from the
/// mirror that apt already uses, so the machine's systemd stays as it is.
pub fn varlinkctl() -> Result<Command> {
    const PACKAGES: &str = "systemd libsystemd-shared libc6 libgcc-s1 libacl1 libaudit1 libblkid1 libcap2 \
        libcap-ng0 libcrypt1 libmount1 libpam0g libpcre2-8-0 libseccomp2 libselinux1 libssl3t64 libzstd1 zlib1g";
    let _turn = one_at_a_time();
    let root = folder("tools")?.join("systemd");
    if !root.exists() {
        let state = folder("tools/apt-trixie")?;
        let format = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
        let mirrors = || read(Command::new("apt-get").args(format));
        if mirrors()?.is_empty() {
            run(apt()?.arg("update"))?;
        }
        let mirrors = mirrors()?;
        let mirror = mirrors
            .lines()
            .next()
            .ok_or("varlinkctl needs a Debian mirror in apt's sources")?;
        let list = state.join("sources.list");
        let keys = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
        fs::write(&list, format!("deb [{keys}] {mirror} trixie main\n"))?;
        let list = format!("Dir::Etc::SourceList={}", list.display());
        let options = [&list, "Dir::Etc::SourceParts=-"];
        let packages = Vec::from_iter(PACKAGES.split_whitespace());
        replace(&root, |new| unpack(&state, &options, &packages, new))?;
    }
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let interpreter = fs::read_dir(&libraries)?
        .flatten()
        .find(|entry| entry.file_name().to_string_lossy().starts_with("ld-linux"))
        .ok_or("Debian's libc6 has no ld-linux")?;
    let mut command = Command::new(interpreter.path());
    command
        .arg("--library-path")
        .arg(format!("{0}:{0}/systemd", libraries.display()))
        .arg(root.join("usr/bin/varlinkctl"));
    Ok(command)
}

/// A command that runs Debian's `promtool`. Its package is unpacked, since installing it starts a service.
pub fn promtool() -> Result<Command> {
    let _turn = one_at_a_time();
    let root = folder("tools")?.join("prometheus");
    let program = root.join("usr/bin/promtool");
    if !root.exists() {
        let state = folder("tools/apt-prometheus")?;
        replace(&root, |new| {
            // Since Debian 13 the program has a package of its own.
            unpack(&state, &[], &["promtool"], new)
                .or_else(|_| unpack(&state, &[], &["prometheus"], new))
        })?;
    }
    Ok(Command::new(program))
}

pub fn musl_root() -> PathBuf {
    crate::root().join("target/tools/musl")
}

/// Unpacks Debian's musl for ARM, and gives a compiler that uses it. The system's package lists
/// and architectures are left alone.
pub fn musl_compiler() -> Result<PathBuf> {
    let _turn = one_at_a_time();
    let (root, compiler) = (musl_root(), musl_root().join("cc"));
    if compiler.exists() {
        return Ok(compiler);
    }
    let options = ["APT::Architecture=armhf", "APT::Architectures=armhf"];
    unpack(
        &folder("tools/apt")?,
        &options,
        &["musl", "musl-dev"],
        &root,
    )
    .map_err(|error| {
        format!("the musl targets need Debian's musl and musl-dev for armhf: {error}")
    })?;
    // Debian's links are absolute, and before its release 13 the library itself is in /lib.
    let (libraries, interpreter) = (
        root.join("usr/lib/arm-linux-musleabihf"),
        root.join("lib/ld-musl-armhf.so.1"),
    );
    let real = [
        root.join("lib/arm-linux-musleabihf/libc.so"),
        libraries.join("libc.so"),
    ]
    .into_iter()
    .find(|path| path.is_file() && !path.is_symlink());
    let libc = fs::read(real.ok_or("Debian's musl package has no libc.so")?)?;
    fs::create_dir_all(root.join("lib"))?;
    for copy in [libraries.join("libc.so"), interpreter] {
        replace(&copy, |new| write_program(new, &libc))?;
    }
    // `std` asks for this unwinder, which Debian has as a shared library only for glibc.
    fs::write(libraries.join("libgcc_s.so"), "GROUP(-lgcc_eh -lgcc)\n")?;
    let specs = fs::read_to_string(libraries.join("musl-gcc.specs"))?;
    let specs = specs.replace(
        "/usr/",
        &format!("{}/usr/", root.display()).replace(' ', "\\ "),
    );
    fs::write(root.join("specs"), specs)?;
    let script =
        "#!/bin/sh\nexec arm-linux-gnueabihf-gcc -specs \"$(dirname \"$0\")/specs\" \"$@\"\n";
    replace(&compiler, |new| write_program(new, script.as_bytes()))?;
    Ok(compiler)
}

fn write_program(path: &Path, contents: &[u8]) -> Result {
    fs::write(path, contents)?;
    Ok(fs::set_permissions(
        path,
        fs::Permissions::from_mode(0o755),
    )?)
}

/// The kernel of Debian's installer, which has all that an initramfs on qemu needs built in.
/// `architecture` is Debian's name for it.
pub fn kernel(architecture: &str) -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("MODREG_KERNEL") {
        return Ok(path.into());
    }
    let release = fs::read_to_string("/etc/debian_version").unwrap_or_default();
    let release = release
        .split('.')
        .next()
        .and_then(|major| major.trim().parse().ok())
        .unwrap_or(12u32);
    let images = format!("/usr/lib/debian-installer/images/{release}/{architecture}");
    let package = format!("debian-installer-{release}-netboot-{architecture}");
    packages(&[(&images, &package)])
        .map_err(|error| format!("{error}; or set MODREG_KERNEL to a kernel that qemu can boot"))?;
    let folder = Path::new(&images).join(match architecture {
        "mipsel" => "malta".into(),
        _ => format!("text/debian-installer/{architecture}"),
    });
    let is_kernel = |name: &str| name == "linux" || name.starts_with("vmlinuz");
    let mut files = fs::read_dir(&folder)?.flatten();
    let found = files.find(|file| is_kernel(&file.file_name().to_string_lossy()));
    Ok(found
        .ok_or(format!("{} has no kernel", folder.display()))?
        .path())
}
