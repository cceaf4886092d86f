//! Data folders in a host of one's own, and what the commands about releases see of them.

use modreg::{Entry, Parts, Registry, Result, Setup, Storage};
use modreg_update::DataFolders;
use modreg_update::data::{abandon, each_kept, mark};
use std::fs;

/// A module `log` of this data version. Each start adds that number to its file.
macro_rules! log {
    ($version:tt) => {{
        modreg::module! { Log { name: "log", version: "1", data_version: $version, startup: start } }
        fn start(cx: &Setup<Log>) -> Result {
            let file = format!("{}/starts", cx.data_dir()?);
            let earlier = fs::read_to_string(&file).ok();
            assert_eq!(earlier.is_some(), cx.found_data_version()?.is_some());
            assert!(cx.shipped_dir().is_err());
            fs::write(file, format!("{}{}", earlier.unwrap_or_default(), $version)).map_err(|it| cx.fail(it))
        }
        modreg::entry!(Log)
    }};
}

struct Device(String);

impl Device {
    fn run<T>(&self, module: Entry<'static>, work: impl FnOnce(&Registry<'_>) -> T) -> T {
        let folders = DataFolders::new();
        let mut storage: Storage = Storage::new();
        Registry::scope(&mut storage, &Parts::ALL, |registry| {
            registry.set_folders(&folders);
            registry.configure("state_dir", &self.0).unwrap();
            registry.add(module).unwrap();
            registry.start().unwrap();
            assert_eq!(registry.module("log").unwrap().reason(), "");
            work(registry)
        })
    }

    /// The live file, and then each kept one with its data version. An original has a `*`.
    fn shown(&self, registry: &Registry<'_>) -> String {
        let read = |folder: &str| fs::read_to_string(format!("{folder}/starts")).unwrap();
        let mut text = read(&format!("{}/data/log", self.0));
        each_kept(registry.config(), "log", &mut |kept| {
            let star = if kept.is_original { "*" } else { "" };
            text += &format!(" {star}{}:{}", kept.version, read(kept.path));
        });
        text
    }
}

#[test]
fn only_the_copies_of_a_failed_trial_are_ever_deleted() {
    let folder = format!(
        "{}/data-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    let device = Device(folder);
    let [one, two, three] = [log!(1), log!(2), log!(3)];
    let shown = |registry: &Registry<'_>| device.shown(registry);
    let now = |registry: &Registry<'_>| mark(registry.config());
    assert_eq!(device.run(one, shown), "1");
    assert_eq!(device.run(two, shown), "12 *1:1");
    assert_eq!(device.run(three, shown), "123 *1:1 *2:12");
    // Two steps back at once.
    assert_eq!(device.run(one, shown), "11 2:12 3:123");

    let before_trial = device.run(one, now);
    device.run(two, |registry| {
        abandon(registry.config(), "log", before_trial)
    });
    assert_eq!(device.run(two, shown), "11122 *1:111 2:12 3:123");
    device.run(one, |registry| {
        abandon(registry.config(), "log", before_trial)
    });
    assert_eq!(device.run(one, shown), "11111 2:12 3:123 2:11122");
    assert_eq!(device.run(three, shown), "111113 *1:11111 2:12 3:123");
    fs::remove_dir_all(&device.0).unwrap();
}

#[test]
fn the_default_state_dir_of_process_one_keeps_neither_data_nor_settings() {
    modreg::module! { Log { name: "log", version: "1", data_version: 1, functions: { ask(cx) } } }
    fn ask(cx: &modreg::Context<Log>) -> Result {
        cx.data_dir().map(drop)
    }
    let folders = DataFolders::new();
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &Parts::ALL, |registry| {
        registry.set_folders(&folders);
        registry
            .read_config(modreg_linux::config::state::set_init_default)
            .unwrap();
        registry.add(modreg::entry!(Log)).unwrap();
        registry.start().unwrap();
        let asked = registry.call("log.ask", &[], &mut []).err();
        let saved = modreg_update::Draft::new(registry, "log.level", Some("1")).err();
        for refusal in [asked, saved].map(Option::unwrap) {
            assert!(
                refusal.message().contains("which a reboot empties"),
                "{refusal}"
            );
        }
    });
}
