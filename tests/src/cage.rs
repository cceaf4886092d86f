//! One trial of confinement, for a native board and for one on a kernel in qemu.

use crate::{Scratch, Target, fixture};

const UNCONFINED: &str = "memory disk root read write ip interfaces unix family truncate chmod times host \
    datagram bind setid symlink absolute link move folder trap exec signal tkill renice trace peek proc filter privilege";

/// Each copy of `trier.c`, the keys of its section if it has one, and what it gets done beside
/// starting a thread and following its owner's link.
#[rustfmt::skip]
const TRIERS: [(&str, Option<&str>, &[&str]); 9] = [
    ("plain", None, &[UNCONFINED, "environment descriptors"]),
    ("loose", Some("confine = Off"), &[UNCONFINED]),
    ("caged", Some(""), &["memory disk root"]),
    ("keyed", Some("read = FOLDER/secret\nwrite = FOLDER/drop"), &["memory disk root read write"]),
    ("editor", Some("write = FOLDER/public/whole\nenv = HOME"), &["memory disk root truncate chmod times environment"]),
    ("wired", Some("network = On"), &["memory disk root ip interfaces"]),
    ("local", Some("connect = FOLDER/socket\nconnect = FOLDER/host\nsocket = netlink"), &["memory disk root interfaces unix family"]),
    ("nosy", Some("write = /proc"), &["memory disk root"]),
    ("small", Some("memory = 16M\ndisk = 1M\nuser = 65534"), &[]),
];

pub struct Cage {
    pub addons: Vec<String>,
    /// It names no `extension_dir`.
    pub config: String,
    /// Each command, and its reply.
    pub attempts: Vec<(String, String)>,
}

impl Cage {
    /// `folder` and `runner` are paths on the machine that runs it. Only as root is a `user` tried.
    pub fn new(
        scratch: &Scratch,
        target: Target,
        (folder, runner): (&str, &str),
        is_root: bool,
    ) -> Self {
        let build = |name: &str, source: &str| {
            let guest = if target == Target::Native {
                "-UIS_GUEST"
            } else {
                "-DIS_GUEST"
            };
            let flags = [
                &format!("-DFOLDER={folder:?}"),
                &format!("-DPROGRAM={runner:?}"),
                &format!("-DNAME={name}"),
                guest,
                "-pthread",
            ];
            scratch.library_for(
                target,
                &format!("addons/{name}.so"),
                &std::fs::read_to_string(fixture(source)).unwrap(),
                &flags,
            )
        };
        let mut cage = Self {
            addons: vec![build("scene", "scene.c")],
            config: String::new(),
            attempts: Vec::new(),
        };
        for (name, keys, effects) in TRIERS {
            cage.addons.push(build(name, "trier.c"));
            cage.config += &keys
                .map_or(format!("extension = {name}\n"), |keys| {
                    format!("[isolate:{name}]\ncall = scene.*\ncall_timeout = 0\nread = FOLDER/public\n{keys}\n")
                })
                .replace("FOLDER", folder);
            let effects = [&["thread lent"], effects].concat().join(" ");
            let effects = effects.replace(" root", if is_root { " root" } else { "" });
            cage.attempts.push((
                format!("{name}.attempt"),
                format!("constructor: {effects}; function: {effects};"),
            ));
        }
        cage.addons.push(build("worker", "worker.c"));
        cage.config += "[isolate:worker]\n";
        cage.attempts
            .push(("worker.attempt".into(), "failed:;".into()));
        if !is_root {
            cage.config = cage.config.replace("user = 65534", "");
        }
        cage
    }

    /// Commands that open a path `count` times while a thread changes what it means, and their replies.
    pub fn races(count: u32) -> Vec<(String, String)> {
        // In parts, each of which ends within a test's patience under qemu on a busy machine.
        let part = count.min(500);
        let both = |what| {
            let control = (format!("loose.race {what} 1"), "raced: leaked;".into());
            let trial = (
                format!("keyed.race {what} {part}"),
                "raced: refused;".into(),
            );
            std::iter::once(control).chain(vec![trial; count.div_ceil(part) as usize])
        };
        both("path").chain(both("link")).collect()
    }
}
