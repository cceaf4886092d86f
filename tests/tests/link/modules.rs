//! The modules of the tests' firmwares.

use crate::firmware::note_run;
use core::cell::Cell;
use core::time::Duration;
use modreg::{Context, Event, Field, Level, List, Map, Output, Result, Setup, Task, Text};

modreg::module! {
    /// Gives light.
    pub Lamp {
        name: "lamp",
        version: "1.0.0",
        requires: ["driver"],
        shared: Cell<i64>,
        startup: start,
        hooks: { info: rows, health: check },
        settings: {
            level: int(0, 100) = "50" [runtime] => check_level,
            mode: choice(steady, blink) = "steady" [runtime],
            pin: int = "3",
            code: text = "" [runtime, secret],
        },
        functions: {
            /// How bright it is.
            level(cx),
            mode(cx),
            has_code(cx, code),
            heard(cx),
            echo(key, text),
            slow_echo(cx, key, text),
            pad(length),
            take(value),
            squares(count),
            sum(numbers),
            wait(cx),
            shout(cx, topic, times),
            ask(cx, name, text),
            wait_on_board(cx, millis),
        },
    }
}

modreg::module! {
    pub Driver { name: "driver", version: "1.0.0", startup: start_driver, functions: { echo(key, text) } }
}

modreg::module! {
    pub NewLamp {
        name: "lamp",
        version: "2.0.0",
        settings: { level: int(0, 100) = "60" [runtime] },
        functions: { color(), level(cx) = new_level },
    }
}

modreg::module! {
    pub PlainLamp {
        name: "lamp",
        version: "3.0.0",
        hooks: { health: shines },
        functions: { echo(key, text), pad(length), blow() },
    }
}

modreg::module! {
    pub BrokenLamp { name: "lamp", version: "1.0.1", startup: fail_to_start }
}

fn start(cx: &Setup<Lamp>) -> Result<Cell<i64>> {
    cx.subscribe("*", hear)?;
    Ok(Cell::new(0))
}

fn start_driver(cx: &Setup<Driver>) -> Result {
    cx.log(Level::Info, "booted");
    Ok(())
}

fn fail_to_start(_: &Setup<BrokenLamp>) -> Result {
    Err("no bulb".into())
}

/// Adds up the events that are not its own.
fn hear(cx: &Context<Lamp>, event: &Event) -> Result {
    if !event.topic().starts_with("lamp.") {
        cx.shared()
            .update(|sum| sum + event.value().as_int().unwrap_or(0));
    }
    Ok(())
}

fn rows(_: &Context<Lamp>) -> impl Output {
    Map([("bulbs", 2)])
}

async fn check(cx: &Task<Lamp>) -> Result {
    cx.sleep(Duration::from_millis(1)).await?;
    match cx.settings(|settings| settings.level.get()) {
        100 => Err("too hot".into()),
        _ => Ok(()),
    }
}

fn check_level(_: &Setup<Lamp>, new: &Field<i64>) -> Result {
    match new.get() {
        13 => Err("13 makes it flicker".into()),
        _ => Ok(()),
    }
}

fn level(cx: &Context<Lamp>) -> i64 {
    cx.settings().level.get()
}

fn new_level(cx: &Context<NewLamp>) -> i64 {
    cx.settings().level.get()
}

fn mode(cx: &Context<Lamp>) -> usize {
    cx.settings().mode.get()
}

fn has_code(cx: &Context<Lamp>, code: &str) -> bool {
    cx.settings().code.get() == code
}

fn shines(_: &Context<PlainLamp>) -> Result {
    Ok(())
}

fn blow() -> Result {
    Err("the fuse has gone".into())
}

fn color() -> &'static str {
    "amber"
}

fn heard(cx: &Context<Lamp>) -> i64 {
    cx.shared().get()
}

fn echo(key: i64, text: &str) -> Text<String> {
    note_run(key);
    Text(format!("{key}:{text}"))
}

async fn slow_echo(cx: &Task<Lamp>, key: i64, text: &str) -> Result<Text<String>> {
    let result = echo(key, text);
    cx.sleep(Duration::from_micros(200)).await?;
    Ok(result)
}

fn take(_: modreg::Value<'_>) {
    note_run(0);
}

fn pad(length: u32) -> Text<String> {
    Text("x".repeat(length as usize))
}

fn squares(count: u32) -> impl Output {
    List((0..count).map(|number| number * number))
}

fn sum(numbers: &[modreg::Item<'_>]) -> i64 {
    numbers.iter().filter_map(|item| item.value.as_int()).sum()
}

/// Runs as the key -1, and as -2 once it is given up.
async fn wait(cx: &Task<Lamp>) -> Result {
    struct GivenUp;

    impl Drop for GivenUp {
        fn drop(&mut self) {
            note_run(-2);
        }
    }

    note_run(-1);
    let _guard = GivenUp;
    cx.sleep(Duration::from_secs(3600)).await
}

fn shout(cx: &Context<Lamp>, topic: &str, times: i64) -> Result {
    cx.log(Level::Warning, format_args!("shouts {topic}"));
    (0..times).try_for_each(|number| cx.emit(topic, number))
}

/// Calls the board, and gives the integer or the failure as text.
async fn ask(cx: &Task<Lamp>, name: &str, text: &str) -> Text<String> {
    Text(match cx.call(name, &[text.into()], &mut []).await {
        Ok(value) => value.as_int().unwrap_or(-1).to_string(),
        Err(_) => cx.with(|cx| cx.last_error().to_string()),
    })
}

/// Gives up an endless call of the board's after so long, and says how that ended.
async fn wait_on_board(cx: &Task<Lamp>, millis: u32) -> Text<String> {
    let forever = [u32::MAX.into()];
    let call = cx.call("delay.wait", &forever, &mut []);
    let outcome = cx.timeout(Duration::from_millis(millis.into()), call).await;
    Text(match outcome {
        Ok(_) => cx.with(|cx| cx.last_error().to_string()),
        Err(_) => "given up".into(),
    })
}
