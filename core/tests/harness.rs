//! `modreg::testing`, as the author of a module uses it.

use core::time::Duration;
use modreg::testing::run;
use modreg::{Context, Error, Event, Import, Result, Setup, Task};

const SECOND: Duration = Duration::from_secs(1);

modreg::module! {
    Kettle {
        functions: { boil(cx, seconds), pair(first, second) },
        startup: start,
        version: "1",
        name: "kettle"
    }
}

modreg::module! {
    Cook { name: "cook", version: "1", requires: ["kettle"], functions: { ask(cx, text), misread(cx) } }
}

fn start(cx: &Setup<Kettle>) -> Result {
    let tick = |cx: &Context<Kettle>, _: &Event| cx.emit("kettle.tick", true);
    cx.every(60 * SECOND, tick).map(drop)
}

async fn boil(cx: &Task<Kettle>, seconds: u32) -> Result<u32> {
    cx.sleep(seconds * SECOND).await.map(|()| seconds)
}

fn pair(first: &str, second: u16) -> (usize, u16) {
    (first.len(), second)
}

fn ask(cx: &Context<Cook>, text: &str) -> Result<u8> {
    let pair: Import<(&str, u16), (u8, u16)> = cx.import("kettle.pair")?;
    Ok(pair.call(cx, (text, 7u16))?.0)
}

fn misread(cx: &Context<Cook>) -> Result<u8> {
    let pair: Import<(&str, u16), (u8, u8)> = cx.import("kettle.pair")?;
    Ok(pair.call(cx, ("", 256u16))?.1)
}

#[test]
fn timers_events_and_deferred_calls_follow_the_clock_of_the_test() -> Result<(), Error> {
    run(&[modreg::entry!(Kettle)], &[], |test| {
        test.record_events("kettle.*")?;
        test.begin_call("kettle.boil", &[150.into()])?;
        test.run_for(149 * SECOND)?;
        assert_eq!(test.take_events().as_str(), "kettle.tick true\n".repeat(2));
        assert_eq!(test.take_outcomes().as_str(), "");
        test.run_for(SECOND)?;
        assert_eq!(test.take_outcomes().as_str(), "150\n");
        assert_eq!(
            test.call("kettle.boil", &[3600.into()], &mut [])?,
            3600.into()
        );
        assert_eq!(test.now(), 3750 * SECOND);
        Ok(())
    })
}

#[test]
fn an_import_checks_its_result() -> Result<(), Error> {
    run(
        &[modreg::entry!(Kettle), modreg::entry!(Cook)],
        &[],
        |test| {
            assert_eq!(test.call("cook.ask", &["tea".into()], &mut [])?, 3.into());
            let error = test.call("cook.misread", &[], &mut []).unwrap_err();
            assert_eq!(
                format!("{error:?}"),
                "Arguments: cook.misread: the result of kettle.pair: item 1: 256 is out of range for u8"
            );
            Ok(())
        },
    )
}

#[test]
fn a_second_source_is_not_ignored_in_silence() -> Result<(), Error> {
    struct Nothing;

    // SAFETY: it gives no code.
    unsafe impl modreg::Source for Nothing {
        fn find<'r>(&self, _: modreg::Query<'r>) -> Result<Option<modreg::Candidate<'r>>, Error> {
            Ok(None)
        }

        fn open(&self, _: modreg::Opening<'_>) -> Result<modreg::Code, Error> {
            Ok(modreg::Code::Unrun)
        }

        unsafe fn release(&self, _: u16, _: bool) {}
    }

    run(&[], &[], |test| {
        test.set_source(&Nothing);
        assert_eq!(test.take_log().as_str(), "");
        test.set_source(&Nothing);
        assert!(
            test.take_log()
                .contains("a second set_source is ignored: use add_source")
        );
        Ok(())
    })
}
