//! Saved settings, on a flash whose power can fail in the middle of any write or erase.

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};
use modreg::{Context, Error, ErrorKind, Field, Parts, Registry, Setup, Storage};
use modreg_firmware::flash::Saved;
use std::sync::Mutex;

const PAGE: usize = 160;

/// Which bits of the operation that is cut have changed.
#[derive(Clone, Copy, Debug)]
enum Cut {
    None,
    FirstHalf,
    SecondHalf,
    Middle,
    Ends,
    Random(u32),
    All,
}

impl Cut {
    fn mask(&mut self, at: usize, length: usize) -> u8 {
        let is_at_end = at < 4 || at + 4 >= length;
        let has_changed = match self {
            Self::None => false,
            Self::FirstHalf => at < length / 2,
            Self::SecondHalf => at >= length / 2,
            Self::Middle => !is_at_end,
            Self::Ends => is_at_end,
            Self::All => true,
            Self::Random(seed) => {
                *seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                return (*seed >> 24) as u8;
            }
        };
        if has_changed { 0xff } else { 0 }
    }
}

#[derive(Clone)]
struct Flash {
    bytes: Vec<u8>,
    operations: usize,
    erases: usize,
    /// The number of the operation in which the power fails.
    cut: Option<(usize, Cut)>,
    /// From this offset on, writes and erases fail.
    worn_from: u32,
}

impl Flash {
    fn filled(byte: u8, pages: usize) -> Self {
        Self {
            bytes: vec![byte; pages * PAGE],
            operations: 0,
            erases: 0,
            cut: None,
            worn_from: u32::MAX,
        }
    }

    fn has_power(&self) -> Result<(), NorFlashErrorKind> {
        match self.cut {
            Some((at, _)) if self.operations > at => Err(NorFlashErrorKind::Other),
            _ => Ok(()),
        }
    }

    fn change(
        &mut self,
        offset: u32,
        length: usize,
        new: impl Fn(usize, u8) -> u8,
    ) -> Result<(), NorFlashErrorKind> {
        self.has_power()?;
        if offset >= self.worn_from {
            return Err(NorFlashErrorKind::Other);
        }
        let mut cut = match self.cut {
            Some((at, cut)) if at == self.operations => cut,
            _ => Cut::All,
        };
        for (at, byte) in self.bytes[offset as usize..][..length]
            .iter_mut()
            .enumerate()
        {
            *byte ^= (*byte ^ new(at, *byte)) & cut.mask(at, length);
        }
        self.operations += 1;
        self.has_power()
    }
}

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        bytes.copy_from_slice(&self.bytes[offset as usize..][..bytes.len()]);
        self.has_power()
    }

    fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = PAGE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        self.erases += 1;
        self.change(from, (to - from) as usize, |_, _| 0xff)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        assert!(offset.is_multiple_of(4) && bytes.len().is_multiple_of(4));
        self.change(offset, bytes.len(), |at, old| old & bytes[at])
    }
}

modreg::module! {
    Fan {
        name: "fan",
        version: "1.0.0",
        settings: {
            speed: int(0, 999) = "0" [runtime] => check,
            label: text = "none" [runtime],
        },
        functions: { speed(cx), label(cx) },
    }
}

fn check(_: &Setup<Fan>, new: &Field<i64>) -> modreg::Result {
    if new.get() == 666 {
        Err("it rattles".into())
    } else {
        Ok(())
    }
}

fn speed(cx: &Context<Fan>) -> i64 {
    cx.settings().speed.get()
}

fn label(cx: &Context<Fan>) -> &str {
    cx.settings().label.get()
}

struct Device<'d, 'a> {
    saved: Saved<&'d mut Flash, 64>,
    registry: &'d mut Registry<'a>,
    loaded: Result<(), Error>,
    log: &'d Mutex<Vec<String>>,
}

impl Device<'_, '_> {
    fn save(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.saved.save(self.registry, key, value)
    }

    fn settings(&self) -> (i64, String) {
        let mut buffer = [0; 128];
        let speed = self.registry.call("fan.speed", &[], &mut []).unwrap();
        let label = self.registry.call("fan.label", &[], &mut buffer).unwrap();
        (speed.as_int().unwrap(), label.as_str().unwrap().into())
    }
}

fn boot<T>(flash: &mut Flash, work: impl FnOnce(&mut Device<'_, '_>) -> T) -> T {
    const PARTS: Parts = Parts::NONE.settings();
    let log = Mutex::new(Vec::new());
    let sink =
        |_, _: &str, line: &dyn core::fmt::Display| log.lock().unwrap().push(line.to_string());
    let mut storage = Storage::<1, 2, 2048, 0, 0>::new();
    Registry::scope(&mut storage, &PARTS, |registry| {
        let end = flash.capacity() as u32;
        let mut saved = Saved::new(flash, 0..end).unwrap();
        registry.set_log(&sink);
        registry.add(modreg::entry!(Fan)).unwrap();
        let loaded = saved.load(registry);
        registry.start().unwrap();
        work(&mut Device {
            saved,
            registry,
            loaded,
            log: &log,
        })
    })
}

fn settings_at_boot(flash: &mut Flash) -> (i64, String) {
    boot(flash, |device| {
        device.loaded.clone().unwrap();
        device.settings()
    })
}

#[test]
fn a_power_cut_at_any_write_leaves_the_old_settings_or_the_new_and_saves_go_on() {
    cut_each_write(2);
    cut_each_write(4);
}

fn cut_each_write(pages: usize) {
    let fixed = [
        Cut::None,
        Cut::FirstHalf,
        Cut::SecondHalf,
        Cut::Middle,
        Cut::Ends,
        Cut::All,
    ];
    let mut flash = Flash::filled(0xff, pages);
    let mut old = (0, "none".to_owned());
    let mut cuts = 0;
    for step in 1..=20 {
        let (key, value, new) = match step % 5 {
            2 => ("fan.label", "x".repeat(step), (old.0, "x".repeat(step))),
            _ => ("fan.speed", step.to_string(), (step as i64, old.1.clone())),
        };
        let before = flash.clone();
        boot(&mut flash, |device| device.save(key, &value)).unwrap();
        for operation in before.operations..flash.operations {
            let random = (0..2).map(|round| Cut::Random((operation * 2 + round) as u32));
            for cut in fixed.into_iter().chain(random) {
                let place = format!("operation {operation}, {cut:?}");
                let mut flash = Flash {
                    cut: Some((operation, cut)),
                    ..before.clone()
                };
                let is_saved = boot(&mut flash, |device| {
                    let failure = device.save(key, &value).err().map(|error| error.kind());
                    let (expected, running) = match failure {
                        None => (None, &new),
                        Some(_) => (Some(ErrorKind::System), &old),
                    };
                    assert_eq!(
                        (failure, &device.settings()),
                        (expected, running),
                        "{place}"
                    );
                    failure.is_none()
                });
                flash.cut = None;
                let found = settings_at_boot(&mut flash);
                assert!(
                    found == new || found == old && !is_saved,
                    "{place}: {found:?}"
                );
                // Enough saves to use every page again.
                for speed in 100..112 {
                    let saved = boot(&mut flash, |device| {
                        device.save("fan.speed", &speed.to_string())
                    });
                    assert!(saved.is_ok(), "{place}: {saved:?}");
                    assert_eq!(
                        settings_at_boot(&mut flash),
                        (speed, found.1.clone()),
                        "{place}"
                    );
                }
                cuts += 1;
            }
        }
        assert_eq!(settings_at_boot(&mut flash), new);
        old = new;
    }
    println!("{cuts} cuts");
    assert!(flash.erases > 3 && cuts > 500, "{} {cuts}", flash.erases);
}

#[test]
fn a_save_that_is_refused_or_changes_nothing_writes_nothing() {
    let mut flash = Flash::filled(0xff, 4);
    boot(&mut flash, |device| device.save("fan.speed", "7")).unwrap();
    let before = flash.operations;
    boot(&mut flash, |device| {
        for (key, value, kind) in [
            ("fan.speed", "1000", ErrorKind::Setting),
            ("fan.speed", "666", ErrorKind::Setting),
            ("fan.sped", "1", ErrorKind::NotFound),
            ("fan.label", &"x".repeat(37), ErrorKind::Full),
        ] {
            assert_eq!(device.save(key, value).unwrap_err().kind(), kind);
        }
        device.save("FAN.Speed", "7").unwrap();
        device.registry.configure("fan.label", "fixed").unwrap();
        assert_eq!(
            device.save("fan.label", "x").unwrap_err().kind(),
            ErrorKind::Denied
        );
        assert_eq!(device.settings(), (7, "none".into()));
    });
    assert_eq!(flash.operations, before);
    // The most that fits.
    boot(&mut flash, |device| {
        device.save("fan.label", &"x".repeat(36))
    })
    .unwrap();
    assert_eq!(settings_at_boot(&mut flash), (7, "x".repeat(36)));
}

#[test]
fn unsave_goes_back_to_the_default_now_and_at_the_next_start() {
    let mut flash = Flash::filled(0xff, 4);
    boot(&mut flash, |device| {
        device.save("fan.speed", "7").unwrap();
        device.save("fan.label", "").unwrap();
        device.saved.unsave(device.registry, "fan.speed").unwrap();
        assert_eq!(device.settings(), (0, "".into()));
    });
    assert_eq!(settings_at_boot(&mut flash), (0, "".into()));
}

/// The first page as format 1 leaves it with `fan.speed = 7`. This must keep opening.
const FORMAT_1: &[u8] = b"\0\0\0\0\x8a\x2f\x08\xb3\x11\x00\xa0\xfa\x01\x01\0\0\0fan.speed\x007\x00";
/// The same with `fan.speed = 666`, `fan.label = a` and `pump.rate = 1`.
const OUTDATED: &[u8] = b"\0\0\0\0\xa4\x20\x91\x01\x2b\x00\x13\xea\x01\x01\0\0\0fan.speed\x00666\x00fan.label\x00a\x00pump.rate\x001\x00";
/// The same as `FORMAT_1`, with 2 for the format.
const FORMAT_2: &[u8] = b"\0\0\0\0\x6b\x4b\x25\x53\x11\x00\xa0\xfa\x02\x01\0\0\0fan.speed\x007\x00";

fn holding(page: &[u8]) -> Flash {
    let mut flash = Flash::filled(0xff, 4);
    flash.bytes[..page.len()].copy_from_slice(page);
    flash
}

#[test]
fn what_an_earlier_firmware_saved_opens_and_a_refused_value_is_passed_over() {
    assert_eq!(settings_at_boot(&mut holding(FORMAT_1)), (7, "none".into()));
    boot(&mut holding(OUTDATED), |device| {
        assert_eq!(device.settings(), (0, "a".into()));
        let log = device.log.lock().unwrap().join("\n");
        assert!(log.contains("the saved fan.speed is passed over"), "{log}");
        assert!(log.contains("the saved pump.rate is passed over"), "{log}");
    });
}

/// `FORMAT_1` after a cut erase, which has left a greater length with a good checksum.
const HALF_ERASED: &[u8] =
    b"\0\0\0\0\x8a\x2f\x08\xb3\x51\x00\x11\xe5\x01\x01\0\0\0fan.speed\x007\x00";

#[test]
fn a_cut_erase_that_looks_like_a_large_record_hides_no_setting_and_stops_no_save() {
    for start in [0, 2 * PAGE] {
        let mut flash = Flash::filled(0xff, 4);
        boot(&mut flash, |device| device.save("fan.speed", "8")).unwrap();
        flash.bytes[start..][..HALF_ERASED.len()].copy_from_slice(HALF_ERASED);
        assert_eq!(settings_at_boot(&mut flash).0, 8);
        boot(&mut flash, |device| device.save("fan.speed", "9")).unwrap();
        assert_eq!(settings_at_boot(&mut flash).0, 9);
    }
}

#[test]
fn a_firmware_with_too_small_a_size_says_so_and_takes_no_older_settings() {
    let mut flash = Flash::filled(0xff, 4);
    boot(&mut flash, |device| {
        device.save("fan.speed", "7").unwrap();
        device.save("fan.label", &"x".repeat(30)).unwrap();
    });
    boot(&mut Flash::filled(0xff, 4), |device| {
        let mut small = Saved::<_, 32>::new(&mut flash, 0..4 * PAGE as u32).unwrap();
        let error = small.load(device.registry).unwrap_err();
        assert_eq!(error.message(), "saved settings do not fit: raise SIZE");
    });
}

#[test]
fn a_save_succeeds_if_and_only_if_the_next_start_finds_it() {
    let mut flash = Flash::filled(0xff, 4);
    flash.worn_from = 2 * PAGE as u32;
    boot(&mut flash, |device| {
        device.save("fan.speed", "7").unwrap();
        let error = device.save("fan.speed", "8").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::System);
    });
    assert_eq!(settings_at_boot(&mut flash).0, 7);
}

#[test]
fn a_later_format_and_other_data_are_named_and_left_alone_until_erased() {
    for (mut flash, message) in [
        (holding(FORMAT_2), "saved settings have the later format 2"),
        (
            Flash::filled(0, 4),
            "saved settings have other data in their pages: erase those",
        ),
    ] {
        let before = flash.bytes.clone();
        boot(&mut flash, |device| {
            assert_eq!(device.loaded.clone().unwrap_err().message(), message);
            assert_eq!(
                device.save("fan.speed", "1").unwrap_err().message(),
                message
            );
            assert_eq!(device.settings().0, 0);
        });
        assert_eq!(flash.bytes, before);
        boot(&mut flash, |device| {
            device.saved.erase().unwrap();
            device.save("fan.speed", "1").unwrap();
        });
        assert_eq!(settings_at_boot(&mut flash).0, 1);
    }
}

#[test]
fn a_range_that_is_not_an_even_number_of_whole_pages_of_the_flash_is_refused() {
    let page = PAGE as u32;
    for (start, end) in [
        (0, 0),
        (0, page),
        (0, 3 * page),
        (4, 2 * page + 4),
        (page, 5 * page),
        (4 * page, 0),
    ] {
        let saved = Saved::<_, 64>::new(Flash::filled(0xff, 4), start..end);
        assert_eq!(saved.err().unwrap().kind(), ErrorKind::Arguments);
    }
}
