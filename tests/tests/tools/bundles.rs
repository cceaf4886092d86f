//! The reader of bundles, and the loader's trust in what it has unpacked.

use crate::packing::{gateway, modreg, shell};
use modreg::{Config, Error, Parts, Registry, Storage};
use modreg_linux::sys::{self, Fd, Files};
use modreg_tests::*;
use modreg_update::bundle::manifest::{Entry, Hasher, Head, Kind};
use modreg_update::bundle::{self, Signer, Step, Summary, Unpacker, check_kept, tar};
use std::fs;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const INI: &str = "name = r\nversion = 1\n";

fn with_config<T>(scratch: &Scratch, text: &str, work: impl FnOnce(Config<'_>) -> T) -> T {
    let path = scratch.write("board.ini", text);
    let mut storage = Box::<Storage>::new(Storage::new());
    Registry::scope(&mut *storage, &Parts::ALL, |registry| {
        let read = registry.read_config(|config| modreg_dynload::read_config(config, &path));
        read.unwrap();
        work(registry.config())
    })
}

/// The release of [`gateway`], unless it would be for another machine than this process, which unpacks it.
fn own_gateway() -> Option<Scratch> {
    if target() != Target::Native {
        left_out("all of it, since it unpacks in the test's own process");
        return None;
    }
    Some(gateway())
}

fn stage(scratch: &Scratch) -> sys::Path {
    sys::Path::new(&scratch.path("store/stage")).unwrap()
}

fn is_clean(scratch: &Scratch) -> bool {
    scratch.0.join("store").read_dir().unwrap().count() == 0
}

/// Steps until the unpacker gives something else than `Wait`.
fn next(unpacker: &mut Unpacker, config: Config<'_>) -> Result<Step, Error> {
    loop {
        match unpacker.step(config)? {
            Step::Wait => assert_eq!(
                sys::wait([unpacker.fd()], Some(Duration::from_secs(60))),
                [true]
            ),
            step => return Ok(step),
        }
    }
}

/// Unpacks into `store/stage`, and holds that a refusal leaves nothing there.
fn unpack(scratch: &Scratch, config: Config<'_>, bytes: &[u8]) -> Result<Summary, String> {
    let file = Fd::in_memory(c"bundle").unwrap();
    sys::write_all(file.raw(), bytes).unwrap();
    let mut unpacker = Unpacker::start(file, stage(scratch)).unwrap();
    let unpacked = next(&mut unpacker, config).and_then(|step| {
        assert!(step == Step::Verified && is_clean(scratch));
        next(&mut unpacker, config)
    });
    if let Err(error) = unpacked {
        assert!(is_clean(scratch), "{error}");
        return Err(error.to_string());
    }
    Ok(unpacker.summary().unwrap().clone())
}

fn packed(scratch: &Scratch, signing: &str) -> Vec<u8> {
    modreg(scratch, &format!("pack in {signing} -o a.tar")).ok();
    fs::read(scratch.path("a.tar")).unwrap()
}

/// A member of a bundle that `modreg pack` would not make. Contents that start with `->` make a link.
type Member<'a> = (&'a str, &'a str);

const PLAIN: [Member<'_>; 2] = [("a.so", "code"), ("release.ini", INI)];

fn entry(&(path, contents): &Member<'_>) -> Entry {
    let mut hasher = Hasher::default();
    hasher.update(contents.as_bytes());
    let kind = match contents.strip_prefix("->") {
        Some(target) => Kind::Link(target.try_into().unwrap()),
        None if path.ends_with(".so") => Kind::Addon(contents.len() as u64),
        None => Kind::File(contents.len() as u64),
    };
    let (path, digest) = (path.try_into().unwrap(), hasher.finish());
    Entry { path, kind, digest }
}

fn manifest(listed: &[Member<'_>]) -> String {
    let head = Head {
        name: "r".try_into().unwrap(),
        version: "1".try_into().unwrap(),
        machine: modreg_dynload::own_machine(),
    };
    let entries = listed.iter().map(|member| entry(member).to_string());
    head.to_string() + &entries.collect::<String>()
}

fn archive(manifest: &str, members: &[Member<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for member in [("manifest", manifest), ("manifest.sig", "")]
        .iter()
        .chain(members)
    {
        let entry = entry(member);
        bytes.extend(tar::header(member.0, &entry.member(), 0o644).unwrap());
        bytes.extend(&member.1.as_bytes()[..entry.size() as usize]);
        bytes.extend(vec![0; tar::padding(entry.size())]);
    }
    [bytes, vec![0; tar::END]].concat()
}

#[test]
fn a_bundle_unpacks_from_a_pipe_or_a_socket_and_no_step_waits_for_the_sender() {
    let Some(scratch) = own_gateway() else { return };
    let bytes = packed(&scratch, "--key owner.sec");
    let pipe = std::io::pipe().map(|(from, to)| (from.into(), to.into()));
    let socket = UnixStream::pair().map(|(from, to)| (from.into(), to.into()));
    let ends: [(OwnedFd, OwnedFd); 2] = [pipe.unwrap(), socket.unwrap()];
    with_config(&scratch, "trusted_key = owner.pub", |config| {
        for (from, to) in ends {
            // What a power cut has left.
            scratch.write("store/stage/old/file", "");
            let mut to = fs::File::from(to);
            assert!(bundle::is_bundle(from.as_raw_fd()));
            let source = Fd::duplicate(from.as_raw_fd()).unwrap();
            let mut unpacker = Unpacker::start(source, stage(&scratch)).unwrap();
            let (first, rest) = bytes.split_at(bytes.len() / 2);
            assert_eq!(unpacker.step(config).unwrap(), Step::Wait);
            to.write_all(first).unwrap();
            assert_eq!(next(&mut unpacker, config).unwrap(), Step::Verified);
            assert_eq!(unpacker.summary().unwrap().addons, ["filter", "meter"]);
            for piece in rest.chunks(777) {
                assert_eq!(unpacker.step(config).unwrap(), Step::Wait);
                to.write_all(piece).unwrap();
            }
            drop(to);
            assert_eq!(next(&mut unpacker, config).unwrap(), Step::Unpacked);
            shell(
                &scratch,
                "diff -r --no-dereference -x 'manifest*' in store/stage",
            )
            .ok();
        }
    });
}

#[test]
fn a_look_at_the_summary_does_not_use_up_the_call_for_a_step() {
    let scratch = Scratch::default();
    let file = Fd::in_memory(c"bundle").unwrap();
    sys::write_all(file.raw(), &archive(&manifest(&PLAIN), &PLAIN)).unwrap();
    with_config(&scratch, "", |config| {
        let mut unpacker = Unpacker::start(file, stage(&scratch)).unwrap();
        let fd = unpacker.fd();
        let is_due = || sys::wait([fd], Some(std::time::Duration::ZERO)) == [true];
        for expected in [Step::Verified, Step::Unpacked] {
            wait_for("the thread", is_due);
            unpacker.summary();
            assert!(is_due());
            assert_eq!(unpacker.step(config).unwrap(), expected);
            unpacker.step(config).unwrap();
        }
    });
}

#[test]
fn giving_up_on_a_silent_sender_leaves_nothing() {
    let scratch = Scratch::default();
    let bytes = archive(&manifest(&PLAIN), &PLAIN);
    let (from, mut to) = std::io::pipe().unwrap();
    to.write_all(&bytes[..bytes.len() - 2000]).unwrap();
    with_config(&scratch, "", |config| {
        let source = Fd::duplicate(from.as_raw_fd()).unwrap();
        let mut unpacker = Unpacker::start(source, stage(&scratch)).unwrap();
        assert_eq!(next(&mut unpacker, config).unwrap(), Step::Verified);
        assert_eq!(unpacker.step(config).unwrap(), Step::Wait);
        scratch.await_file("store/stage/a.so");
    });
    assert!(is_clean(&scratch));
}

#[test]
fn a_bundle_that_is_cut_short_or_altered_anywhere_is_refused() {
    let Some(scratch) = own_gateway() else { return };
    let bytes = packed(&scratch, "--key owner.sec");
    let find = |text: &[u8]| bytes.windows(text.len()).position(|it| it == text).unwrap();
    // Nothing reads or signs the comment of a signature.
    let comment = find(b"untrusted comment")..find(b"bundle\nRW") + "bundle".len();
    let mut random = Random(25);
    let places = (0..24).map(|_| random.below(bytes.len()));
    let edges = [
        0,
        511,
        512,
        600,
        find(b"1,2\n"),
        bytes.len() - 513,
        bytes.len() - 1,
    ];
    let places: Vec<_> = places.chain(edges).collect();
    with_config(&scratch, "trusted_key = owner.pub", |config| {
        let altered = |at: usize| {
            let mut bytes = bytes.clone();
            bytes[at] ^= 4;
            unpack(&scratch, config, &bytes).err()
        };
        for at in places {
            let cut = unpack(&scratch, config, &bytes[..at]).err().unwrap();
            assert_has!(cut, format!("it is cut short after {at} bytes"));
            assert!(comment.contains(&at) || altered(at).is_some(), "{at}");
        }
        assert_has!(altered(find(b"1,2\n")).unwrap(), "größe.csv: it is altered");
        assert_has!(
            altered(find(b"2.0.0")).unwrap(),
            "its signature does not match"
        );
        let longer = unpack(&scratch, config, &[&bytes[..], b"more"].concat());
        assert_has!(longer.err().unwrap(), "other bytes follow its end");
        unpack(&scratch, config, &bytes).unwrap();
    });
}

#[test]
fn what_is_unlisted_missing_or_leaves_the_folder_is_refused_by_name() {
    let scratch = Scratch::default();
    let [code, ini] = PLAIN;
    with_config(&scratch, "", |config| {
        let refusal = |listed: &[Member<'_>], members: &[Member<'_>]| {
            unpack(&scratch, config, &archive(&manifest(listed), members))
                .err()
                .unwrap()
        };
        for (members, cause) in [
            (
                &[code, ("b", ""), ini][..],
                "b: the manifest does not list it",
            ),
            (
                &[code, ini, ("z", "->/etc")],
                "z: the manifest does not list it",
            ),
            (
                &[code, ("../b", ""), ini],
                "../b: the path leaves the folder",
            ),
            (&[code, code, ini], "a.so: it comes twice"),
            (&[ini], "a.so: the manifest lists it, but it is missing"),
            (
                &[code],
                "release.ini: the manifest lists it, but it is missing",
            ),
            (
                &[("a.so", "->release.ini"), ini],
                "a.so: it is not what the manifest lists",
            ),
            (
                &[("a.so", "longer"), ini],
                "a.so: it is not what the manifest lists",
            ),
        ] {
            assert_has!(refusal(&PLAIN, members), cause);
        }
        for (members, cause) in [
            (
                &[("../b", ""), code, ini][..],
                "../b: the path leaves the folder",
            ),
            (&[("/b", ""), code, ini], "/b: the path leaves the folder"),
            (
                &[code, ("b/../../c", ""), ini],
                "b/../../c: the path leaves the folder",
            ),
            (
                &[code, ("b", "->/etc/passwd"), ini],
                "b: the link leaves the folder",
            ),
            (
                &[code, ("b/c", "->../../x"), ini],
                "b/c: the link leaves the folder",
            ),
            (
                &[code, ("b/c", "->.."), ini],
                "b/c: the link leaves the folder",
            ),
            (
                &[code, ("b", "->c/../../x"), ini],
                "b: the link leaves the folder",
            ),
            (&[code, ("b", "->c"), ini], "b: the link leads to no file"),
            (
                &[code, ("b/x", ""), ("c", "->b"), ("c/y", ""), ini],
                "stage/c: File exists",
            ),
            (
                &[code, ("manifest.sig", ""), ini],
                "that name is the bundle's own",
            ),
            (&[code, code, ini], "lists a.so twice or out of order"),
            (&[code], "it holds no release.ini"),
            (&[ini], "it holds no add-on"),
            (
                &[code, ("release.ini", "name = s\nversion = 1")],
                "the manifest has another name",
            ),
            (
                &[code, ("release.ini", "extension = x")],
                "a release sets no host key",
            ),
        ] {
            assert_has!(refusal(members, members), cause);
        }
    });
}

#[test]
fn the_limits_the_machine_and_the_format_are_judged_from_the_manifest_alone() {
    let scratch = Scratch::default();
    let many = |count: usize, end: &str| {
        let names: Vec<_> = (0..count).map(|at| format!("b{at:04}{end}")).collect();
        let mut members: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
        members.insert(0, PLAIN[0]);
        members.push(PLAIN[1]);
        manifest(&members)
    };
    let plain = manifest(&PLAIN);
    let machine = plain.lines().nth(3).unwrap();
    let mips = "# machine 8 0 32-bit big-endian soft-float musl";
    // At a limit, the first thing wrong is that the members are not there.
    let within = "a.so: the manifest lists it, but it is missing";
    with_config(&scratch, "", |config| {
        for (manifest, cause) in [
            (many(31, ".so"), within),
            (many(32, ".so"), "more than the limit of 32 add-ons"),
            (many(4094, ""), within),
            (many(4095, ""), "more than the limit of 4096 files"),
            (
                plain.replace("addon 4", "addon 1073741824"),
                "more than the limit of 1 GiB",
            ),
            (
                plain.replace(machine, mips),
                "built for big-endian MIPS, but this device is",
            ),
            (
                plain.replace("bundle 1", "bundle 2"),
                "format 2, and this modreg reads format 1",
            ),
            (
                plain.replace("addon", "other"),
                "line 5 of its manifest is damaged",
            ),
        ] {
            let refusal = unpack(&scratch, config, &archive(&manifest, &[]));
            assert_has!(refusal.err().unwrap(), cause);
        }
    });
}

#[test]
fn too_little_room_is_refused_before_anything_is_written() {
    const STORE: &str = "MODREG_SMALL_STORE";
    let Ok(store) = std::env::var(STORE) else {
        // The test runs again, in a namespace where it can mount a small file system.
        let scratch = Scratch::default();
        let unshare = |script: &str| {
            let mut unshare = std::process::Command::new("unshare");
            unshare.args(["-r", "-m", "sh", "-c", script]);
            unshare.arg(std::env::current_exe().unwrap());
            run(unshare.env(STORE, &scratch.0), "")
        };
        let mount = format!("mount -t tmpfs -o size=128k none \"${STORE}\"");
        if unshare(&mount).code != 0 {
            return left_out("a full disk, since no namespace can be made here");
        }
        let again = unshare(&format!("{mount} && exec \"$0\" bundles::too_little_room"));
        return assert_has!(again.ok(), "1 passed");
    };
    let scratch = std::mem::ManuallyDrop::new(Scratch(store.into()));
    let sized = |size| {
        let code = "x".repeat(size);
        let members = [("a.so", code.as_str()), PLAIN[1]];
        archive(&manifest(&members), &members)
    };
    with_config(&scratch, "", |config| {
        let refusal = unpack(&scratch, config, &sized(128 << 10)).err().unwrap();
        assert_has!(
            refusal,
            "too little room: it needs 15",
            "bytes, and",
            "store has 1"
        );

        // Another writer takes the room after the check.
        let file = Fd::in_memory(c"bundle").unwrap();
        sys::write_all(file.raw(), &sized(64 << 10)).unwrap();
        let mut unpacker = Unpacker::start(file, stage(&scratch)).unwrap();
        assert_eq!(next(&mut unpacker, config).unwrap(), Step::Verified);
        scratch.write("other", [1; 100 << 10]);
        assert_has!(
            next(&mut unpacker, config).unwrap_err(),
            "too little room for a.so"
        );
        assert!(is_clean(&scratch));
    });
}

#[test]
fn gnu_tar_can_put_a_bundle_together_again() {
    let Some(scratch) = own_gateway() else { return };
    packed(&scratch, "--key owner.sec");
    let again = "mkdir x && tar -xf a.tar -C x
        tar -cf b.tar -C x --sort=name manifest manifest.sig filter.so lib meter.so release.ini share";
    shell(&scratch, again).ok();
    with_config(&scratch, "trusted_key = owner.pub", |config| {
        unpack(&scratch, config, &fs::read(scratch.path("b.tar")).unwrap()).unwrap();
    });
}

#[test]
fn a_vendors_key_signs_its_own_addon_alone_and_under_its_own_name() {
    let Some(scratch) = own_gateway() else { return };
    let section = "[isolate:meter]\ntrusted_key = vendor.pub";
    let both = format!("trusted_key = owner.pub\n{section}");
    let signer = |config: &str, signing: &str| {
        let bytes = packed(&scratch, signing);
        with_config(&scratch, config, |config| unpack(&scratch, config, &bytes)).map(|it| it.signer)
    };
    assert_eq!(signer("", "--unsigned"), Ok(Signer::Unchecked));
    assert_eq!(signer(&both, "--key owner.sec"), Ok(Signer::Host));
    assert_has!(
        signer(&both, "--key stranger.sec").unwrap_err(),
        "not a trusted_key"
    );
    for config in [section, &both] {
        assert_has!(
            signer(config, "--unsigned").unwrap_err(),
            "needs a valid signature"
        );
        assert_has!(
            signer(config, "--key vendor.sec").unwrap_err(),
            "of that add-on alone"
        );
    }
    fs::remove_file(scratch.path("in/filter.so")).unwrap();
    scratch.write("in/release.ini", INI);
    assert_has!(
        signer(&both, "--key vendor.sec").unwrap_err(),
        "with name = meter"
    );
    scratch.write("in/release.ini", "name = meter\nversion = 1\n");
    assert_eq!(signer(&both, "--key vendor.sec"), Ok(Signer::Vendor));
    let other = both.replace("meter", "other");
    assert_has!(
        signer(&other, "--key vendor.sec").unwrap_err(),
        "not a trusted_key"
    );
}

#[test]
fn only_the_bytes_of_the_signed_manifest_run_at_any_later_start() {
    let Some(scratch) = own_gateway() else { return };
    scratch.write("in/filter.deps", "meter\n");
    let bytes = packed(&scratch, "--key owner.sec");
    let trusting = "trusted_key = owner.pub\nextension_dir = store/stage";
    let start = |is_isolated: bool| {
        let mut board = bare_board();
        if is_isolated {
            isolate(&mut board, "meter", &[]);
        }
        run(
            board.current_dir(&scratch.0),
            "-c board.ini -l filter call meter.get",
        )
    };
    with_config(&scratch, trusting, |config| {
        let folder = scratch.path("store/stage");
        let check_one = |name| check_kept(Files::default(), config, &folder, name);
        let names = ["meter.so", "lib/libsdk.so.1", "filter.deps", "release.ini"];
        let check = || names.into_iter().try_for_each(check_one);
        for (change, cause) in [
            ("echo >> meter.so", "meter.so: it is altered"),
            ("echo >> lib/libsdk.so.1.2", "libsdk.so.1: it is altered"),
            ("echo crc >> filter.deps", "filter.deps: it is altered"),
            (
                "sed -i 's/2.0.0/2.0.1/' manifest",
                "its signature does not match",
            ),
            (
                "signify-openbsd -S -s ../../stranger.sec -m manifest",
                "not a trusted_key",
            ),
        ] {
            unpack(&scratch, config, &bytes).unwrap();
            check().unwrap();
            assert_eq!([start(false).ok(), start(true).ok()], ["7", "7"]);
            shell(&scratch, &format!("cd store/stage && {change}")).ok();
            assert_has!(check().unwrap_err(), cause);
            assert_has!(start(false).failed(), cause);
            assert_has!(start(true).failed(), cause);
        }
        unpack(&scratch, config, &bytes).unwrap();
        Addon::new("store/stage/planted").build(&scratch);
        let planted = run(
            bare_board().current_dir(&scratch.0),
            "-c board.ini -l planted list",
        );
        assert_has!(planted.failed(), "needs a valid signature");
        assert_has!(check_one("planted.so").unwrap_err(), "does not list it");
    });
}
