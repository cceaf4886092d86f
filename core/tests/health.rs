//! The `health` hook of a built-in, and what a host learns of it.

use core::cell::Cell;
use core::time::Duration;
use modreg::testing::run;
use modreg::{Context, Error, ErrorKind, Result, Task};

const SECOND: Duration = Duration::from_secs(1);

modreg::module! {
    Pump {
        name: "pump",
        version: "1",
        local: Cell<u32>,
        hooks: { health: pressure },
        settings: { delay: int = "1" [runtime], dry: bool = "Off" [runtime] },
        functions: { checks(cx) },
    }
}

modreg::module! {
    Valve { name: "valve", version: "1", hooks: { health: is_free }, settings: { stuck: bool = "Off" [runtime] } }
}

modreg::module! {
    Pipe { name: "pipe", version: "1" }
}

async fn pressure(cx: &Task<Pump>) -> Result {
    cx.with(|cx| cx.local().update(|count| count + 1));
    let delay = cx.settings(|it| it.delay.get());
    cx.sleep(delay as u32 * SECOND).await?;
    match cx.settings(|it| it.dry.get()) {
        true => Err("it runs dry".into()),
        false => Ok(()),
    }
}

fn checks(cx: &Context<Pump>) -> u32 {
    cx.local().get()
}

fn is_free(cx: &Context<Valve>) -> Result {
    match cx.settings().stuck.get() {
        true => Err("it is stuck".into()),
        false => Ok(()),
    }
}

/// Whether a check is pending, and the verdict in words.
fn seen(registry: &modreg::Registry<'_>, name: &str) -> (bool, String) {
    let health = registry.module(name).unwrap().health();
    let verdict = match health.verdict {
        None => "unknown".into(),
        Some(Ok(())) => "healthy".into(),
        Some(Err(error)) => error.to_string(),
    };
    (health.is_pending, verdict)
}

#[test]
fn a_plain_hook_answers_at_once_and_a_module_without_one_is_healthy() -> Result<(), Error> {
    run(
        &[modreg::entry!(Valve), modreg::entry!(Pipe)],
        &[],
        |test| {
            assert_eq!(seen(test, "pipe"), (false, "healthy".into()));
            assert_eq!(seen(test, "valve"), (false, "unknown".into()));
            test.ask_health("valve", SECOND)?;
            assert_eq!(seen(test, "valve"), (false, "healthy".into()));
            test.set("valve.stuck", "On")?;
            test.ask_health("valve", SECOND)?;
            assert_eq!(seen(test, "valve").1, "valve: health: it is stuck");
            let unknown = test.ask_health("tap", SECOND).unwrap_err();
            assert_eq!(unknown.kind(), ErrorKind::NotFound);
            Ok(())
        },
    )
}

#[test]
fn askers_share_a_pending_check_and_the_last_verdict_stands_meanwhile() -> Result<(), Error> {
    run(&[modreg::entry!(Pump)], &[], |test| {
        test.health("pump")?;
        test.set("pump.dry", "On")?;
        test.ask_health("pump", 2 * SECOND)?;
        test.ask_health("pump", 2 * SECOND)?;
        assert_eq!(seen(test, "pump"), (true, "healthy".into()));
        test.run_for(SECOND)?;
        assert_eq!(
            seen(test, "pump"),
            (false, "pump: health: it runs dry".into())
        );
        assert_eq!(test.call("pump.checks", &[], &mut [])?, 2.into());
        Ok(())
    })
}

#[test]
fn a_slow_hook_fails_by_name_and_checks_leave_nothing_behind() -> Result<(), Error> {
    run(&[modreg::entry!(Pump)], &[("pump.delay", "60")], |test| {
        let mut used = Vec::new();
        for _ in 0..300 {
            let error = test.health("pump").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            assert!(error.message().starts_with("pump: health"), "{error}");
            used.push(test.usage().last().unwrap().used);
        }
        assert_eq!(used[5], used[299]);
        Ok(())
    })
}

#[test]
fn a_stop_does_not_wait_for_a_check_and_a_stopped_module_is_unhealthy() -> Result<(), Error> {
    run(&[modreg::entry!(Pump)], &[("pump.delay", "20")], |test| {
        test.ask_health("pump", Duration::ZERO)?;
        test.try_stop()?;
        let health = test.module("pump")?.health();
        assert!(!health.is_pending && health.verdict.unwrap().is_err());
        Ok(())
    })
}
