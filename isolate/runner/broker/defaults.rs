//! What every add-on may open without a key. Any of it may be absent.

/// What the dynamic loader, the C library and language runtimes read.
pub const SYSTEM: &[&str] = &[
    "/usr/lib",
    "/lib",
    "/usr/lib64",
    "/lib64",
    "/usr/local/lib",
    "/etc/ld.so.cache",
    MUSL_PATHS[0],
    MUSL_PATHS[1],
    "/dev/random",
    "/dev/urandom",
    // Time zones and locales.
    "/etc/localtime",
    "/etc/timezone",
    "/etc/TZ",
    "/usr/share/zoneinfo",
    "/usr/share/locale",
    "/etc/locale.alias",
    // Processor counts, and what allocators ask.
    "/sys/devices/system/cpu",
    "/proc/cpuinfo",
    "/proc/stat",
    "/proc/sys/vm/overcommit_memory",
    "/sys/kernel/mm/transparent_hugepage",
];

const MUSL_PATHS: [&str; 2] = match () {
    () if cfg!(target_arch = "arm") => ["/etc/ld-musl-armhf.path", "/etc/ld-musl-arm.path"],
    () if cfg!(target_arch = "aarch64") => ["/etc/ld-musl-aarch64.path"; 2],
    () if cfg!(target_arch = "x86_64") => ["/etc/ld-musl-x86_64.path"; 2],
    () if cfg!(target_endian = "big") => ["/etc/ld-musl-mips.path", "/etc/ld-musl-mips-sf.path"],
    () => ["/etc/ld-musl-mipsel.path", "/etc/ld-musl-mipsel-sf.path"],
};

/// With `network`: what resolves a name, and what sets up TLS. No folder here holds private keys.
pub const NETWORK: &[&str] = &[
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/protocols",
    "/proc/sys/net/core/somaxconn",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/ssl/openssl.cnf.d",
    "/etc/ssl/engines.cnf.d",
    "/etc/ssl/modules.cnf.d",
    "/etc/gnutls/config",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/pki/ca-trust/extracted",
    "/etc/crypto-policies",
    "/usr/share/crypto-policies",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

/// Devices that forget what is written to them.
pub const SINKS: &[&str] = &["/dev/null", "/dev/zero"];
