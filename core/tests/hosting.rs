//! What only a host in the same process can see: bound calls, buffers, clocks, and re-entry.

use modreg::*;
use std::cell::{Cell, RefCell};
use std::time::Duration;

modreg::module! {
    Sample {
        name: "sample",
        version: "1",
        functions: { add(a, b), half(value), greet(name), rows(), narrow(byte), every(cx, millis), shout(cx), boom(), reenter(), r#type(r#in) },
    }
}

fn add(a: i64, b: Option<i64>) -> i64 {
    a + b.unwrap_or(0)
}

fn half(value: f64) -> f64 {
    value / 2.0
}

fn greet(name: &str) -> impl Output {
    Text(format!("Hi {name}"))
}

fn rows() -> impl Output {
    Map([("a", ["x", "yz"]), ("bc", ["", "w"])])
}

fn narrow(_: u8) {}

fn r#type(r#in: bool) -> bool {
    r#in
}

fn every(cx: &Context<Sample>, millis: u64) -> Result {
    let tick = |cx: &Context<Sample>, _: &Event| {
        cx.log(Level::Info, cx.now()?.as_millis());
        Ok(())
    };
    cx.every(Duration::from_millis(millis), tick).map(drop)
}

fn shout(cx: &Context<Sample>) -> Result {
    cx.emit("a.b", 1)
}

fn boom() {
    panic!("no good");
}

thread_local! {
    static REGISTRY: RefCell<Option<Registry<'static>>> = const { RefCell::new(None) };
    static BOUND: Cell<Option<Bound<'static, (i64,), i64>>> = const { Cell::new(None) };
}

/// Reaches the registry behind its back, as only a built-in can.
fn reenter() -> bool {
    assert_eq!(BOUND.get().unwrap().call((1,)).unwrap(), 1);
    let mut registry = REGISTRY.take().unwrap();
    let busy = [
        registry.stop(),
        registry.begin_request(),
        registry.dispatch(),
    ]
    .map(|result| result.unwrap_err().kind());
    drop(registry);
    busy == [ErrorKind::Busy; 3]
}

fn test(body: impl FnOnce(&mut testing::Harness<'_>) -> Result<(), Error>) {
    testing::run(&[entry!(Sample)], &[], body).unwrap();
}

fn kind<T>(result: Result<T, Error>) -> ErrorKind {
    result.err().unwrap().kind()
}

#[test]
fn only_an_integer_is_converted_and_only_to_a_double() {
    test(|test| {
        assert_eq!(
            test.call("sample.half", &[3.into()], &mut [])?.as_double(),
            Some(1.5)
        );
        assert_eq!(
            test.signature("sample.type")?.to_string(),
            "type(in:b) -> b"
        );
        for (name, arg) in [
            ("add", Value::from(1.0)),
            ("add", true.into()),
            ("greet", 1.into()),
            ("greet", b"\xff"[..].into()),
            ("narrow", 256.into()),
            ("half", Value::NULL),
        ] {
            assert_eq!(
                kind(test.call(&format!("sample.{name}"), &[arg], &mut [])),
                ErrorKind::Arguments
            );
        }
        let error = test.call("sample.boom", &[], &mut []).unwrap_err();
        assert_eq!(
            (error.kind(), error.message()),
            (ErrorKind::Panicked, "sample.boom: panicked: no good")
        );
        Ok(())
    });
}

#[test]
fn a_small_buffer_gives_a_size_that_suffices_at_any_address() {
    test(|test| {
        let mut buffer = [0; 512];
        let needed = test.call("sample.rows", &[], &mut []).unwrap_err().needed();
        for start in 0..8 {
            assert_eq!(
                test.call("sample.rows", &[], &mut buffer[start..][..needed])?
                    .to_string(),
                r#"[a: ["x", "yz"], bc: ["", "w"]]"#
            );
        }
        assert!((0..needed).all(|size| {
            test.call("sample.rows", &[], &mut buffer[..size])
                .unwrap_err()
                .needed()
                == needed
        }));
        Ok(())
    });
}

#[test]
fn a_bound_call_is_checked_once_and_goes_stale_for_good() {
    test(|test| {
        assert_eq!(
            kind(test.bind::<(f64,), i64>("sample.add")),
            ErrorKind::Arguments
        );
        assert_eq!(
            kind(test.bind::<(), i64>("sample.add")),
            ErrorKind::Arguments
        );
        assert_eq!(
            kind(test.bind::<(&str,), ()>("sample.greet")),
            ErrorKind::Arguments
        );
        let (one, two, function) = (
            test.bind::<(i64,), i64>("sample.add")?,
            test.bind::<(i64, i64), i64>("SAMPLE.add")?,
            test.function("sample.add")?,
        );
        assert_eq!((one.call((2,))?, two.call((2, 40))?), (2, 42));
        assert_eq!(
            test.bind::<(&str,), Value>("sample.greet")?
                .call(("you",), &mut [0; 6])?
                .as_str(),
            Some("Hi you")
        );
        assert_eq!(
            test.call_function(function, &[5.into()], &mut [])?.as_int(),
            Some(5)
        );
        test.stop()?;
        test.start()?;
        assert_eq!(
            [
                kind(two.call((2, 40))),
                kind(test.call_function(function, &[5.into()], &mut []))
            ],
            [ErrorKind::Stale; 2]
        );
        test.call("sample.add", &[1.into()], &mut []).map(drop)
    });
}

#[test]
fn a_periodic_timer_neither_drifts_nor_bursts() {
    test(|test| {
        assert_eq!(test.timeout(), None);
        test.call("sample.every", &[10.into()], &mut [])?;
        for (step, fired, next) in [
            (9, "", 1),
            (4, "13", 7),
            (7, "20", 10),
            (95, "115", 5),
            (5, "120", 10),
        ] {
            test.advance(Duration::from_millis(step))?;
            assert_eq!(
                (
                    test.take_log().trim().trim_start_matches("info: sample: "),
                    test.timeout()
                ),
                (fired, Some(Duration::from_millis(next)))
            );
        }
        test.stop()?;
        assert_eq!(test.timeout(), None);
        Ok(())
    });
}

#[test]
fn subscribers_hear_in_order_and_may_come_and_go_meanwhile() {
    let registry: &'static mut Registry<'static> = Box::leak(Box::new(Registry::new(Box::leak(
        Box::new(<Storage>::new()),
    ))));
    registry.add(entry!(Sample)).unwrap();
    registry.start().unwrap();
    let (registry, heard, doomed): (
        &'static Registry<'static>,
        &RefCell<String>,
        &Cell<Option<Subscription>>,
    ) = (
        registry,
        Box::leak(Box::default()),
        Box::leak(Box::default()),
    );
    let named = move |name: &'static str| -> &'static dyn Subscriber {
        Box::leak(Box::new(move |_: &str, _: Value<'_>| {
            heard.borrow_mut().push_str(name)
        }))
    };
    let meddle = Box::leak(Box::new(move |_: &str, _: Value<'_>| {
        doomed.take().inspect(|id| registry.unsubscribe(*id));
        registry.subscribe("a.b", named("new")).unwrap();
    }));
    let early = registry.subscribe("*", named("gone")).unwrap();
    registry.subscribe("a.*", named("1")).unwrap();
    registry.subscribe("a.b", meddle).unwrap();
    doomed.set(registry.subscribe("a.b", named("doomed")).ok());
    registry.subscribe("a", named("other")).unwrap();
    // The last to come takes the first slot, and still hears last.
    registry.unsubscribe(early);
    registry.subscribe("*", named("2")).unwrap();
    for expected in ["12", "12new"] {
        registry.call("sample.shout", &[], &mut []).unwrap();
        assert_eq!(heard.take(), expected);
    }
}

#[test]
fn nothing_is_freed_under_a_running_call() {
    let mut registry = Registry::new(storage!(Storage));
    registry.add(entry!(Sample)).unwrap();
    registry.start().unwrap();
    let reenter = registry.bind::<(), bool>("sample.reenter").unwrap();
    BOUND.set(registry.bind("sample.add").ok());
    REGISTRY.set(Some(registry));
    assert!(reenter.call(()).unwrap());
}

#[test]
fn an_observer_hears_every_change_and_a_full_table_is_an_ordinary_error() {
    let heard = RefCell::new(Vec::new());
    let observer =
        |name: &str, state: State, _: &str| heard.borrow_mut().push(format!("{name} {state}"));
    let mut registry = Registry::with_parts(storage!(Storage<1, 16, 1024, 0, 0>), &Parts::NONE);
    registry.observe(&observer);
    registry.add(entry!(Sample)).unwrap();
    assert_eq!(kind(registry.add(entry!(Sample))), ErrorKind::NameTaken);
    modreg::module! { Other { name: "other", version: "1", } }
    assert!(
        registry
            .add(entry!(Other))
            .unwrap_err()
            .message()
            .contains("raise MAX_EXT_NUM")
    );
    registry.start().unwrap();
    assert_eq!(
        kind(registry.call("sample.shout", &[], &mut [])),
        ErrorKind::Unsupported
    );
    drop(registry);
    assert_eq!(
        heard.take(),
        [
            "sample starting",
            "sample running",
            "sample stopping",
            "sample stopped"
        ]
    );
}

modreg::module! {
    Even { name: "even", version: "1", startup: only_even, settings: { n: int = "1" }, }
}

modreg::module! {
    Small { name: "small", version: "1", startup: only_small, settings: { n: int = "1" }, }
}

fn only_even(cx: &Setup<Even>) -> Result {
    if cx.settings().n.get() % 2 == 0 {
        Ok(())
    } else {
        Err("odd".into())
    }
}

fn only_small(cx: &Setup<Small>) -> Result {
    if cx.settings().n.get() < 5 {
        Ok(())
    } else {
        Err("large".into())
    }
}

#[test]
fn a_rollback_also_undoes_the_start_of_a_module_that_had_failed() {
    let mut registry = Registry::new(storage!(Storage));
    [entry!(Even), entry!(Small)]
        .into_iter()
        .for_each(|entry| registry.add(entry).unwrap());
    registry.start().unwrap();
    for (small, works, even) in [("9", false, State::Failed), ("2", true, State::Running)] {
        let result = registry.reconfigure(|config| {
            config
                .set("even.n", "2", "a.ini", 1)
                .and(config.set("small.n", small, "a.ini", 2))
        });
        assert_eq!(
            (result.is_ok(), registry.module("even").unwrap().state()),
            (works, even)
        );
        assert_eq!(registry.module("small").unwrap().state(), State::Running);
    }
}

modreg::module! {
    Lazy { name: "lazy", version: "1", startup: lazy_start, overrides: { lazily(call) }, }
}

fn lazy_start(cx: &Setup<Lazy>) -> Result {
    cx.install_override("sample.rows", "lazily")
}

fn lazily(call: Call<'_>) -> impl Output {
    List(std::iter::once_with(move || call.forward()))
}

#[test]
fn a_call_cannot_be_forwarded_while_its_result_is_being_written() {
    let result = testing::run(
        &[entry!(Sample), entry!(Lazy)],
        &[("allow_override", "lazy")],
        |test| test.call("sample.rows", &[], &mut [0; 512]).map(drop),
    );
    assert!(
        result
            .unwrap_err()
            .message()
            .contains("before the override returns")
    );
}

modreg::module! {
    W {
        name: "w",
        version: "1",
        functions: { f(), four(), eight_(), sixteen_bytes_(), seventeen_bytes(), the_middle_1_tells_them_apart(), the_middle_2_tells_them_apart(), dozen(a, b, c, d, e, f, g, h, i, j, k, l) },
    }
}

macro_rules! own_names {
    ($($name:ident)*) => {$(
        fn $name() -> &'static str {
            stringify!($name)
        }
    )*};
}

own_names!(f four eight_ sixteen_bytes_ seventeen_bytes the_middle_1_tells_them_apart the_middle_2_tells_them_apart);

#[allow(clippy::too_many_arguments)]
fn dozen(
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    last: Option<bool>,
) -> bool {
    last.unwrap_or(false)
}

#[test]
fn names_of_every_length_and_the_last_of_twelve_arguments_are_told_apart() {
    let mut registry = Registry::new(storage!(Storage<1, 8, 1024>));
    registry.add(entry!(W)).unwrap();
    registry.start().unwrap();
    let call = |name: &str| {
        registry
            .call(&format!("w.{name}"), &[], &mut [0; 64])
            .map(|value| value.to_string())
    };
    for name in "f four eight_ sixteen_bytes_ seventeen_bytes the_middle_1_tells_them_apart the_middle_2_tells_them_apart".split(' ') {
        assert_eq!(call(name).unwrap(), name);
        for at in 0..name.len() {
            assert_eq!(kind(call(&format!("{}X{}", &name[..at], &name[at + 1..]))), ErrorKind::NotFound);
        }
    }
    let dozen = |args: &[Value<'_>]| {
        registry
            .call("w.dozen", args, &mut [])
            .map(|value| value.as_bool())
    };
    let mut args = [Value::from(1); 13];
    assert_eq!(dozen(&args[..11]).unwrap(), Some(false));
    for count in [10, 12, 13] {
        assert_eq!(kind(dozen(&args[..count])), ErrorKind::Arguments);
    }
    args[11] = true.into();
    assert_eq!(dozen(&args[..12]).unwrap(), Some(true));
}
