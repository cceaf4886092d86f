//! `async` functions, tasks, drain hooks and started calls, on a clock that the test moves.

use modreg::testing::{Harness, run};
use modreg::{
    Context, Error, ErrorKind, Handle, Item, Level, Lifetime, List, Parts, Recipient, Registry,
    Result, Setup, Storage, Task, Text, Ticket, Value, entry,
};
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

modreg::module! {
    Slow {
        name: "slow",
        version: "1",
        local: Cell<i64>,
        hooks: { drain: drain },
        settings: { word: text = "a" [runtime], farewell: int = "0", },
        functions: {
            wait(cx, millis), echo(cx, text, millis), refuse(cx), word(cx), spin(cx), spins(cx), plain(text), make(cx),
            explode(cx),
        },
        classes: { line: Line { drain: Line::drain, methods: { send(self, cx, millis) }, }, },
    }
}

modreg::module! {
    User {
        name: "user",
        version: "1",
        requires: ["slow"],
        hooks: { drain: flush },
        settings: { flush: bool = "Off", },
        functions: { relay(cx, name, limit), both(cx), block(cx), listen(cx, count), listen_to(cx, pattern), tick(cx), foreign(cx) },
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Logs when the future that holds it is dropped early.
struct Witness<'a, S>(&'a Task<S>, bool);

impl<S> Drop for Witness<'_, S> {
    fn drop(&mut self) {
        if !self.1 {
            self.0.log(Level::Info, "dropped");
        }
    }
}

async fn wait(cx: &Task<Slow>, millis: Option<u32>) -> Result<u32> {
    let (mut witness, millis) = (Witness(cx, false), millis.unwrap_or(100));
    cx.sleep(ms(millis.into())).await?;
    witness.1 = true;
    Ok(millis)
}

async fn echo<'a>(cx: &Task<Slow>, text: &'a str, millis: u32) -> Result<&'a str> {
    cx.sleep(ms(millis.into())).await.map(|()| text)
}

async fn refuse(cx: &Task<Slow>) -> Result<i64> {
    cx.sleep(ms(1)).await?;
    Err(cx.fail(format_args!("no {}", "luck")))
}

async fn explode(cx: &Task<Slow>) -> Result {
    cx.sleep(ms(1)).await?;
    panic!("boom")
}

async fn word(cx: &Task<Slow>) -> Result<List<[Text<String>; 2]>> {
    let read = || Text(cx.settings(|settings| settings.word.get().to_owned()));
    let before = read();
    cx.sleep(ms(1)).await?;
    Ok(List([before, read()]))
}

async fn spin(cx: &Task<Slow>) {
    poll_fn(|context| {
        cx.local().update(|spins| spins + 1);
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

fn spins(cx: &Context<Slow>) -> i64 {
    cx.local().get()
}

fn plain(text: &str) -> &str {
    text
}

async fn make(cx: &Task<Slow>) -> Result<Handle> {
    cx.sleep(ms(1)).await?;
    cx.with(|cx| cx.create("line", &[], Lifetime::Lasting))
}

async fn drain(cx: &Task<Slow>) -> Result {
    if let millis @ 1.. = cx.settings(|settings| settings.farewell.get()) {
        cx.sleep(ms(millis as u64)).await?;
        cx.log(Level::Info, "goodbye");
    }
    Ok(())
}

#[derive(Default)]
struct Line(Cell<u32>);

impl Line {
    async fn send(&self, cx: &Task<Self>, millis: u32) -> Result<u32> {
        let mut witness = Witness(cx, false);
        cx.sleep(ms(millis.into())).await?;
        witness.1 = true;
        self.0.update(|sent| sent + 1);
        Ok(self.0.get())
    }

    fn drain(&self, cx: &Context<Self>) {
        cx.log(Level::Info, format_args!("sent {}", self.0.get()));
    }
}

async fn relay(cx: &Task<User>, name: &str, limit: u32) -> Result<i64> {
    let answer = cx
        .timeout(ms(limit.into()), cx.call(name, &[], &mut []))
        .await??;
    Ok(answer.as_int().unwrap_or(-1))
}

async fn both(cx: &Task<User>) -> Result<Text<String>> {
    let (mut left, mut right) = ([0; 8], [0; 8]);
    let first = cx.start("slow.echo", &["one".into(), 30.into()])?;
    let second = cx.start("slow.echo", &["two".into(), 20.into()])?;
    Ok(Text(format!(
        "{} {}",
        first.finish(&mut left).await?,
        second.finish(&mut right).await?
    )))
}

fn block(cx: &Context<User>) -> Result {
    cx.call("slow.wait", &[], &mut []).map(drop)
}

async fn listen(cx: &Task<User>, count: u32) -> Result<Text<String>> {
    let (mut events, mut heard) = (cx.events("door.*")?, Vec::new());
    cx.sleep(ms(1)).await?;
    for _ in 0..count {
        heard.push(match events.next(&mut [0; 64]).await {
            Ok((topic, value)) => format!("{topic}={value}"),
            Err(_) => cx.with(|cx| cx.last_error().to_string()),
        });
    }
    Ok(Text(heard.join(" ")))
}

async fn listen_to(cx: &Task<User>, pattern: &str) -> Result {
    cx.events(&pattern.repeat(70_000)).map(drop)
}

fn tick(cx: &Context<User>) -> Result {
    let ticker = cx.spawn(async |cx| {
        let _witness = Witness(cx, false);
        loop {
            cx.sleep(ms(10)).await?;
            cx.log(Level::Info, "tick");
        }
    })?;
    cx.spawn(async move |cx| {
        cx.sleep(ms(25)).await?;
        cx.with(|cx| cx.cancel(ticker));
        Err("enough".into())
    })
    .map(drop)
}

/// Polls a sleep only when that has woken a waker of its own, as a combinator does.
async fn foreign(cx: &Task<User>) -> Result {
    struct Relay(AtomicBool, Waker);
    impl Wake for Relay {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
            self.1.wake_by_ref();
        }
    }
    let relay =
        poll_fn(|context| Poll::Ready(Arc::new(Relay(true.into(), context.waker().clone())))).await;
    let (mut sleep, waker) = (pin!(cx.sleep(ms(7))), Waker::from(relay.clone()));
    poll_fn(|_| match relay.0.swap(false, SeqCst) {
        true => sleep
            .as_mut()
            .poll(&mut std::task::Context::from_waker(&waker)),
        false => Poll::Pending,
    })
    .await
}

async fn flush(cx: &Task<User>) -> Result {
    if cx.settings(|settings| settings.flush.get()) {
        cx.call("slow.wait", &[5.into()], &mut []).await?;
        cx.log(Level::Info, "flushed");
    }
    Ok(())
}

#[derive(Default)]
struct Outcomes(RefCell<Vec<String>>);

impl Recipient for Outcomes {
    fn receive(&self, _: Ticket, outcome: Result<Value<'_>, &Error>) {
        let text = outcome.map_or_else(
            |error| format!("{:?}: {error}", error.kind()),
            |value| value.to_string(),
        );
        self.0.borrow_mut().push(text);
    }
}

/// Runs `test`, and checks that it has left nothing in any table.
fn check(
    config: &[(&str, &str)],
    test: impl FnOnce(&mut Harness<'_>, &'static Outcomes) -> Result<(), Error>,
) {
    run(&[entry!(Slow), entry!(User)], config, |harness| {
        let before: Vec<_> = harness.usage().collect();
        test(harness, Box::leak(Box::default()))?;
        harness.dispatch()?;
        let is_within = harness
            .usage()
            .zip(&before)
            .all(|(now, before)| now.used <= before.used);
        assert!(
            is_within,
            "{before:?}\n{:?}",
            harness.usage().collect::<Vec<_>>()
        );
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_started_call_keeps_its_arguments_and_has_one_outcome_of_each_sort() {
    check(&[], |test, told| {
        test.start_call(
            "slow.echo",
            &[String::from("kept").as_str().into(), 30.into()],
            None,
            told,
        )?;
        test.start_call("slow.wait", &[], Some(ms(20)), told)?;
        let cancelled = test.start_call("slow.wait", &[], None, told)?;
        test.start_call("slow.refuse", &[], None, told)?;
        let decided = test.start_call("slow.plain", &["at once".into()], None, told)?;
        assert!(told.0.borrow().is_empty());
        [cancelled, cancelled, decided]
            .into_iter()
            .for_each(|ticket| test.cancel_call(ticket));
        (0..20).try_for_each(|_| test.advance(ms(10)))?;
        assert_eq!(
            told.0.take(),
            [
                "Cancelled: slow.wait: cancelled by its caller",
                "Failed: slow.refuse: no luck",
                "at once",
                "TimedOut: slow.wait: no answer before the deadline",
                "kept"
            ]
        );
        assert_eq!(test.take_log().as_str(), "info: slow: dropped\n".repeat(2));
        assert_eq!(test.timeout(), None);
        let refused = test
            .start_call("slow.wait", &["x".into()], None, told)
            .unwrap_err();
        assert_eq!(
            (refused.kind(), told.0.take().len()),
            (ErrorKind::Arguments, 0)
        );
        Ok(())
    });
}

#[test]
fn a_plain_call_waits_at_the_top_and_is_refused_where_it_would_block() {
    check(&[], |test, _| {
        assert_eq!(
            test.call("slow.echo", &["hi".into(), 40.into()], &mut [0; 2])?,
            "hi".into()
        );
        assert_eq!(test.now(), ms(40));
        assert_eq!(
            test.call("slow.echo", &["long".into(), 0.into()], &mut [])
                .unwrap_err()
                .needed(),
            4
        );
        let inside = test.call("user.block", &[], &mut []).unwrap_err();
        assert!(
            inside
                .message()
                .contains("slow.wait: it is deferred, and a callback cannot wait"),
            "{inside}"
        );
        assert!(
            test.bind::<(), i64>("slow.wait")
                .is_err_and(|error| error.message().contains("deferred"))
        );
        let panic = test.call("slow.explode", &[], &mut []).unwrap_err();
        assert_eq!(panic.message(), "slow.explode: panicked: boom");
        Ok(())
    });
}

#[test]
fn a_future_awaits_other_functions_alone_together_and_under_a_time_out() {
    check(&[], |test, _| {
        let relay =
            |name: &str, limit: i32| test.call("user.relay", &[name.into(), limit.into()], &mut []);
        assert_eq!(relay("slow.wait", 200)?, 100.into());
        assert_eq!(relay("slow.spins", 0)?, 0.into());
        assert_eq!(
            relay("slow.refuse", 9).unwrap_err().message(),
            "user.relay: slow.refuse: no luck"
        );
        assert_eq!(
            relay("slow.wait", 50).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        assert_eq!(test.take_log().as_str(), "info: slow: dropped\n");
        let start = test.now();
        assert_eq!(test.call("user.both", &[], &mut [0; 16])?, "one two".into());
        test.call("user.foreign", &[], &mut [])?;
        assert_eq!(test.now() - start, ms(30 + 7));
        Ok(())
    });
}

#[test]
fn events_wait_for_their_reader_and_it_hears_how_many_did_not() {
    check(&[], |test, told| {
        test.start_call("user.listen", &[34.into()], None, told)?;
        (0..35).try_for_each(|at| test.emit("door.open", at.into()))?;
        test.advance(ms(1))?;
        test.emit("door.shut", (&[Item::keyed("by", "wind")]).into())?;
        test.dispatch()?;
        let heard = told.0.take().concat();
        assert!(heard.starts_with("door.open=0 door.open=1 "), "{heard}");
        assert!(
            heard.ends_with("=31 3 events on door.* were lost door.shut=[by: \"wind\"]"),
            "{heard}"
        );
        Ok(())
    });
}

#[test]
fn a_pattern_of_any_length_is_refused_by_name() {
    check(&[], |test, _| {
        let refusal = test
            .call("user.listen_to", &["a".into()], &mut [])
            .unwrap_err();
        assert!(refusal.message().contains("a topic is 1 to"), "{refusal}");
        Ok(())
    });
}

#[test]
fn a_task_runs_until_it_is_cancelled_and_its_failure_is_logged() {
    check(&[], |test, _| {
        test.call("user.tick", &[], &mut [])?;
        (0..10).try_for_each(|at| test.advance(ms(if at == 0 { 0 } else { 5 })))?;
        let log = "info: user: tick\ninfo: user: tick\nerror: modreg: user: task: enough\ninfo: user: dropped\n";
        assert_eq!(test.take_log().as_str(), log);
        Ok(())
    });
}

#[test]
fn a_future_that_is_always_ready_starves_nobody() {
    check(&[], |test, told| {
        let spinner = test.start_call("slow.spin", &[], None, told)?;
        test.start_call("slow.wait", &[3.into()], None, told)?;
        test.advance(ms(3))?;
        assert_eq!(told.0.take(), ["3"]);
        assert!(matches!(
            test.call("slow.spins", &[], &mut [])?.as_int(),
            Some(2..20)
        ));
        test.cancel_call(spinner);
        Ok(())
    });
}

#[test]
fn the_request_ends_at_the_first_wait() {
    check(&[], |test, told| {
        test.request(|session| {
            session.set_for_request("slow.word", "mine")?;
            session.start_call("slow.word", &[], None, told)
        })?;
        test.advance(ms(1))?;
        assert_eq!(told.0.take(), [r#"["mine", "a"]"#]);
        Ok(())
    });
}

#[test]
fn an_object_that_ends_has_its_futures_dropped_first_and_a_result_nobody_takes_ends() {
    struct Picky;
    impl Recipient for Picky {
        fn receive(&self, _: Ticket, _: Result<Value<'_>, &Error>) {}
        fn takes_objects(&self, _: Ticket, _: Value<'_>) -> bool {
            false
        }
    }
    check(&[], |test, told| {
        let line = test.call("slow.make", &[], &mut [])?.as_handle().unwrap();
        assert_eq!(
            test.call_method(line, "send", &[1.into()], &mut [])?,
            1.into()
        );
        test.start_method(line, "send", &[50.into()], None, told)?;
        test.release(line)?;
        assert_eq!(test.take_log().as_str(), "info: slow: dropped\n");
        test.start_call("slow.make", &[], None, &Picky)?;
        test.advance(ms(1))?;
        assert_eq!(
            told.0.take(),
            ["Cancelled: slow.line.send: cancelled, since its module or object stopped first"]
        );
        Ok(())
    });
}

#[test]
fn a_stop_waits_for_calls_and_then_for_drain_hooks_with_dependents_first() {
    check(
        &[
            ("slow.farewell", "7"),
            ("user.flush", "On"),
            (":uplink", "slow.line"),
        ],
        |test, told| {
            test.start_call("uplink.send", &[40.into()], None, told)?;
            assert_eq!(test.try_stop().unwrap_err().kind(), ErrorKind::Waiting);
            assert_eq!(
                test.start_call("slow.wait", &[], None, told)
                    .unwrap_err()
                    .kind(),
                ErrorKind::Busy
            );
            assert_eq!(test.call("slow.spins", &[], &mut [])?, 0.into());
            test.stop()?;
            assert_eq!(
                test.take_log().as_str(),
                "info: user: flushed\ninfo: slow: sent 1\ninfo: slow: goodbye\n"
            );
            assert_eq!((test.now(), told.0.take()), (ms(47), vec!["1".into()]));
            Ok(())
        },
    );
}

#[test]
fn what_is_left_after_stop_timeout_is_cancelled_and_named() {
    check(&[("stop_timeout", "0.25")], |test, told| {
        (0..2).try_for_each(|_| {
            test.start_call("slow.wait", &[9000.into()], None, told)
                .map(drop)
        })?;
        test.stop()?;
        assert_eq!((test.now(), told.0.take().len()), (ms(250), 2));
        let log = test.take_log();
        assert!(
            log.starts_with(
                "warning: modreg: slow did not finish in time: cancelled slow.wait and 1 more\n"
            ),
            "{log}"
        );
        Ok(())
    });
}

#[test]
fn a_reconfigure_waits_only_for_what_it_restarts() {
    run(&[entry!(Slow), entry!(User)], &[], |test| {
        let told = &*Box::leak(Box::<Outcomes>::default());
        test.start_call("slow.wait", &[500.into()], None, told)?;
        test.start_call("user.relay", &["slow.wait".into(), 200.into()], None, told)?;
        test.reconfigure(|config| config.set("user.flush", "On", "file", 1))?;
        assert_eq!((test.now(), told.0.take()), (ms(100), vec!["100".into()]));
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_change_that_fails_after_the_drain_hooks_restarts_their_modules() {
    run(
        &[entry!(Slow), entry!(User)],
        &[("slow.farewell", "1")],
        |test| {
            let (told, mut values) = (
                &*Box::leak(Box::<Outcomes>::default()),
                ["b", "\0"].into_iter(),
            );
            let spinner = test.start_call("slow.spin", &[], None, told)?;
            test.cancel_call(spinner);
            assert!(
                test.reconfigure(|config| config.set(
                    "slow.word",
                    values.next().unwrap(),
                    "file",
                    1
                ))
                .is_err()
            );
            assert_eq!(test.take_log().as_str(), "info: slow: goodbye\n");
            assert_eq!(test.call("slow.spins", &[], &mut [])?, 0.into());
            assert_eq!(test.call("slow.wait", &[], &mut [])?, 100.into());
            Ok(())
        },
    )
    .unwrap();
}

#[test]
fn a_host_that_leaves_the_part_out_refuses_the_module_by_name() {
    const PARTS: Parts = Parts::NONE.objects().events();
    let mut storage: Storage = Storage::new();
    Registry::scope(&mut storage, &PARTS, |registry| {
        registry.add(entry!(Slow)).unwrap();
        registry.start().unwrap();
        assert_eq!(
            registry.module("slow").unwrap().reason(),
            "slow: needs deferred calls, which this host leaves out"
        );
    });
}

#[test]
fn a_task_of_a_start_that_fails_never_runs() {
    modreg::module! { Dud { name: "dud", version: "1", flags: [tasks], shared: String, startup: start, } }
    fn start(cx: &Setup<Dud>) -> Result<String> {
        cx.spawn(async |cx| Err(cx.fail(cx.shared())))?;
        Err("no device".into())
    }
    let failure = run(&[entry!(Dud)], &[], |_| Ok(())).unwrap_err();
    assert_eq!(failure.message(), "dud: startup: no device");
}

#[test]
fn timers_run_on_the_registrys_thread_while_it_has_workers() {
    check(&[], |test, _| {
        test.with_workers(|session, workers| {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let storage = Box::leak(Box::<modreg::WorkerStorage<16>>::default());
                    let worker = workers.worker(storage).unwrap();
                    assert_eq!(
                        worker.dispatch().unwrap_err().kind(),
                        ErrorKind::WrongThread
                    );
                    assert_eq!(
                        worker.call("slow.wait", &[], &mut []).unwrap_err().kind(),
                        ErrorKind::WrongThread
                    );
                });
                assert_eq!(session.call("slow.wait", &[], &mut []).unwrap(), 100.into());
            });
        })
    });
}

#[test]
fn a_call_leaves_nothing_due_however_often_it_has_yielded() {
    modreg::module! { Shy { name: "shy", version: "1", functions: { wait(cx, times) }, } }
    async fn wait(_: &Task<Shy>, mut times: u32) {
        poll_fn(|context| match times.checked_sub(1) {
            None => Poll::Ready(()),
            Some(left) => {
                times = left;
                context.waker().wake_by_ref();
                Poll::Pending
            }
        })
        .await
    }
    run(&[entry!(Shy)], &[], |test| {
        for times in 0..12 {
            let told = &*Box::leak(Box::<Outcomes>::default());
            test.start_call("shy.wait", &[times.into()], None, told)?;
            (0..5).try_for_each(|_| test.dispatch())?;
            assert_eq!((told.0.take().len(), test.timeout()), (1, None), "{times}");
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn no_stop_waits_for_the_calls_of_a_module_that_has_finished() {
    modreg::module! { Pest { name: "pest", version: "1", flags: [tasks], requires: ["slow"], startup: start, } }
    fn start(cx: &Setup<Pest>) -> Result {
        cx.spawn(async |cx| {
            loop {
                cx.call("slow.wait", &[], &mut []).await?;
            }
        })
        .map(drop)
    }
    run(&[entry!(Slow), entry!(Pest)], &[], |test| {
        test.dispatch()?;
        test.stop()?;
        assert_eq!(test.now(), ms(0));
        Ok(())
    })
    .unwrap();
}

#[test]
fn an_object_that_is_made_during_a_wind_down_does_not_begin_another() {
    modreg::module! { Hydra { name: "hydra", version: "1", classes: { head: Head { drain: Head::drain, }, }, } }
    #[derive(Default)]
    struct Head;
    impl Head {
        fn drain(&self, cx: &Context<Self>) -> Result {
            cx.create("head", &[], Lifetime::Lasting).map(drop)
        }
    }
    run(&[entry!(Hydra)], &[], |test| {
        test.create("hydra.head", &[], Lifetime::Lasting)?;
        assert_eq!(test.try_stop().unwrap_err().kind(), ErrorKind::Waiting);
        test.dispatch()?;
        test.try_stop()
    })
    .unwrap();
}

#[test]
fn an_instance_that_has_drained_in_vain_restarts_with_its_siblings() {
    run(&[entry!(Slow)], &[(":kept", "slow.line")], |test| {
        test.reconfigure(|config| config.set(":gone", "slow.line", "file", 1))?;
        test.call("gone.send", &[1.into()], &mut [])?;
        assert_eq!(
            test.try_reconfigure(|_| Ok(())).unwrap_err().kind(),
            ErrorKind::Waiting
        );
        test.dispatch()?;
        test.call_off_wind_down()?;
        assert_eq!(test.call("gone.send", &[1.into()], &mut [])?, 1.into());
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_monitor_cannot_keep_a_callback_from_running() {
    struct Lazy;
    impl modreg::Monitor for Lazy {
        fn around(
            &self,
            _: &modreg::Running<'_>,
            _: &mut dyn FnMut(),
            _: &dyn Fn(&dyn std::fmt::Display),
        ) {
        }
    }
    run(&[entry!(Slow)], &[], |test| {
        test.set_monitor(&Lazy);
        assert_eq!(test.call("slow.wait", &[], &mut [])?, 100.into());
        Ok(())
    })
    .unwrap();
}
