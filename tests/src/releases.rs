//! A release of three add-ons that work only at one version, and looking at what is installed.

use crate::{Addon, Scratch, Shell, bundle};

/// The release `gateway`. `uplink` needs `filter`, which needs `meter`. Each one's `get` gives its version.
///
/// From version 2 on, `filter` fails its start, its health hook or its `read` while the file
/// `dead`, `sick` or `deaf` exists.
#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub version: u32,
    /// What follows the name and the version in its `release.ini`.
    pub ini: &'a str,
    /// Further code, statements for the start, and items of `filter`.
    pub code: &'a str,
    pub start: &'a str,
    pub items: &'a str,
    /// The secret key that signs it.
    pub key: Option<&'a str>,
}

impl Release<'_> {
    pub const ADDONS: [&'static str; 3] = ["meter", "filter", "uplink"];

    pub fn new(version: u32) -> Self {
        Self {
            version,
            ini: "",
            code: "",
            start: "",
            items: "",
            key: None,
        }
    }

    /// Builds its add-ons in `folder`, as an image would have them.
    pub fn build(self, scratch: &Scratch, folder: &str) {
        let number = self.version;
        let version = &number.to_string();
        let code = format!(
            r#"#define HAS(file) ({number} > 1 && !access(file, F_OK))
            MODREG_HANDLER(check) {{ return HAS("sick") ? modreg_fail(context, 1, "no signal") : 0; }}
            MODREG_HANDLER(take) {{ return HAS("deaf") || args[0].as.integer != 7 ? modreg_fail(context, 1, "no reply") : 0; }}
            MODREG_HANDLER(crash) {{ CRASH; return 0; }}
            MODREG_HANDLER(window) {{ return modreg_return(context, result, context->settings[0]); }}
            {}"#,
            self.code
        );
        let start = format!(
            r#"if (HAS("dead")) return modreg_fail(context, 1, "no water"); {}"#,
            self.start
        );
        let needs = |name| format!(r#"X(REQUIRES, "{name} >={number}, <{}")"#, number + 1);
        let crash = r#"X(FUNCTION, crash, crash, "()", "")"#;
        let filter = format!(
            r#"{} {crash} X(HOOK, health, check) X(FUNCTION, read, take, "(channel: l)", "")
            X(SETTING, window, "int(0, {number}0)", "runtime", "1", "") X(FUNCTION, window, window, "() -> l", "") {}
            X(CLASS, tap, int, "", "") X(METHOD, get, get, "() -> l", "")"#,
            needs("meter"),
            self.items
        )
        .replace('\n', "");
        for (name, start, items) in [
            ("meter", "", crash),
            ("filter", &start, &filter),
            ("uplink", "", &needs("filter")),
        ] {
            let path = format!("{folder}/{name}");
            let addon = Addon::new(&path).gives(version).code(&code).start(start);
            Addon { version, ..addon }.items(items).build(scratch);
        }
    }

    /// Builds it in the folder `name`, and packs that as `NAME.tar`.
    pub fn pack(self, scratch: &Scratch, name: &str) {
        self.build(scratch, name);
        self.repack(scratch, name, name);
    }

    /// Packs the add-ons that `folder` has, with this `release.ini`, as `NAME.tar`.
    pub fn repack(self, scratch: &Scratch, folder: &str, name: &str) {
        let Self { version, ini, .. } = self;
        let text = format!("name = gateway\nversion = {version}\n{ini}\n");
        scratch.write(&format!("{folder}/release.ini"), text);
        let key = self.key.map(|key| scratch.path(key));
        let out = scratch.path(&format!("{name}.tar"));
        bundle::pack(scratch.path(folder), key.as_deref(), out);
    }
}

impl Shell {
    /// The name, version and state of each row of `releases`.
    pub fn releases(&mut self) -> String {
        let result = self.ok("releases");
        let rows = result["releases"].as_array().unwrap().iter().map(|row| {
            let words = ["name", "version", "state"].map(|key| row[key].as_str().unwrap());
            words.join(" ")
        });
        rows.collect::<Vec<_>>().join(", ")
    }

    /// The version that all the add-ons of a [`Release`] run at.
    #[track_caller]
    pub fn gateway(&mut self) -> u64 {
        let versions = Release::ADDONS.map(|name| self.ok(&format!("{name}.get")));
        assert!(versions.iter().all(|it| *it == versions[0]), "{versions:?}");
        versions[0].as_u64().unwrap()
    }
}

impl Scratch {
    /// What a folder holds, in order and with spaces between.
    pub fn names(&self, folder: &str) -> String {
        let entries = self.0.join(folder).read_dir().into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names.join(" ")
    }
}
