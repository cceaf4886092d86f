//! One trial of confinement, for a native board and for one on an ARM kernel.

use crate::{Scratch, Target, fixture};

const UNCONFINED: &str =
    "thread memory root read write ip unix truncate chmod exec signal trace peek privilege";

/// Each copy of `trier.c`, the keys of its section if it has one, and what it gets done.
const TRIERS: [(&str, Option<&str>, &str, &str); 6] = [
    ("plain", None, UNCONFINED, " environment descriptors"),
    ("loose", Some("confine = Off"), UNCONFINED, ""),
    ("caged", Some(""), "thread memory root", ""),
    (
        "keyed",
        Some("read = FOLDER/secret\nwrite = FOLDER/drop"),
        "thread memory root read write",
        "",
    ),
    ("wired", Some("network = On"), "thread memory root ip", ""),
    ("small", Some("memory = 16M\nuser = 65534"), "thread", ""),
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
        for (name, keys, effects, more) in TRIERS {
            cage.addons.push(build(name, "trier.c"));
            cage.config += &keys
                .map_or(format!("extension = {name}\n"), |keys| {
                    format!("[isolate:{name}]\nread = FOLDER/public\n{keys}\n")
                })
                .replace("FOLDER", folder);
            let effects =
                format!("{effects}{more}").replace(" root", if is_root { " root" } else { "" });
            cage.attempts.push((
                format!("{name}.attempt"),
                format!("constructor: {effects}; function: {effects};"),
            ));
        }
        if !is_root {
            cage.config = cage.config.replace("user = 65534", "");
        }
        cage
    }
}
