//! A host that reads its configuration before it makes its loader. A loader changes the whole
//! process, so this test has one of its own.

use modreg::{Parts, Registry, Storage};
use modreg_linux::config::installed::{self, Sum, VERIFIER, Verifier};
use modreg_linux::config::journal::{Entry, Journal, State};
use modreg_linux::{config::files, sys::Files};
use std::fs;

/// Stands for a loader's check, and takes any file.
static TRUSTING: Verifier = |files, _, path, _| Ok((files.open(path)?, Sum::new()));

#[test]
fn a_host_with_a_key_is_told_to_make_its_loader_first_and_gets_no_bundle_until_it_does() {
    let dir = format!(
        "{}/order-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    let bundle = Entry {
        name: "fan",
        number: 1,
        state: State::Committed,
        is_bundle: true,
        members: "fan",
        ..Entry::default()
    };
    let mut journal = Journal::new().unwrap();
    journal.push(&bundle).unwrap();
    fs::create_dir_all(format!("{dir}/fan/1")).unwrap();
    fs::write(
        format!("{dir}/.journal"),
        journal.slot().unwrap().as_bytes(),
    )
    .unwrap();
    fs::write(
        format!("{dir}/fan/1/release.ini"),
        "name = fan\nversion = 1\n",
    )
    .unwrap();
    let read = |registry: &mut Registry<'_>, install_dir: &str| {
        let path = format!("{dir}/a.ini");
        fs::write(
            &path,
            format!("install_dir = {install_dir}\ntrusted_key = a.pub\n"),
        )
        .unwrap();
        registry.read_config(|config| files::read(Files::default(), config, &path))
    };
    let host = |work: &dyn Fn(&mut Registry<'_>)| {
        let mut storage: Storage = Storage::new();
        Registry::scope(&mut storage, &Parts::ALL, |registry| work(registry));
    };
    let names_the_order = |error: modreg::Error| {
        assert!(
            error.message().contains("before reading the configuration"),
            "{error}"
        );
    };

    host(&|registry| names_the_order(read(registry, &dir).unwrap_err()));
    // An install would keep this host from starting again.
    host(&|registry| {
        read(registry, "empty").unwrap();
        VERIFIER.set(&TRUSTING);
        let chosen = registry
            .read_config(|config| installed::choose(Files::default(), config, &dir, &bundle));
        names_the_order(chosen.unwrap_err());
    });
    host(&|registry| {
        read(registry, &dir).unwrap();
        assert_eq!(installed::chosen(registry.config(), "fan"), Some(1));
    });
    fs::remove_dir_all(&dir).unwrap();
}
