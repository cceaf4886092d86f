# The version, the folders and the crates all come from the checkout in MODREG_SOURCE, so there is
# no list to keep in step with it.

def modreg_find(d, name, pattern):
    import re
    path = os.path.join(d.getVar("MODREG_SOURCE"), name)
    bb.parse.mark_dependency(d, path)
    with open(path) as file:
        return re.findall(pattern, file.read(), re.MULTILINE)

def modreg_version(d):
    return modreg_find(d, "core/Cargo.toml", r'^version = "(.+)"')[0]

def modreg_files(d):
    # Cargo reads every member of the workspace, also those that it does not build.
    members = modreg_find(d, "Cargo.toml", r'^members = \[([^]]*)\]')[0].split('"')[1::2]
    names = {member.split("/")[0] for member in members}
    names |= {"Cargo.toml", "Cargo.lock", "LICENSE-MIT", "LICENSE-APACHE", "packaging/mender", "packaging/sysv", "packaging/systemd"}
    return " ".join("file://%s;subdir=modreg" % name for name in sorted(names))

def modreg_crates(d):
    package = r'^name = "(.+)"\nversion = "(.+)"\nsource = "registry\+.+"\nchecksum = "(.+)"'
    return " ".join("crate://crates.io/%s/%s;sha256sum=%s" % crate for crate in modreg_find(d, "Cargo.lock", package))

PV := "${@modreg_version(d)}"
FILESEXTRAPATHS:prepend := "${MODREG_SOURCE}:"
SRC_URI := "${@modreg_files(d)} ${@modreg_crates(d)}"
S = "${UNPACKDIR}/modreg"
