//! Publishes events to an MQTT broker: `modbus.boiler` goes out as `modreg/modbus/boiler`, in JSON.
//!
//! The network is a thread's affair, so a slow or absent broker never holds up the board.
//!
//! A message waits in a bounded backlog until the broker acknowledges it, so it may arrive twice. The
//! backlog is kept in the data folder, where it takes up to three times `backlog`. A crash or a power
//! cut loses the messages of the last second, uncounted.

mod backlog;
mod link;

use backlog::{Backlog, Bound, Journal};
use link::{Link, Status};
use modreg::{AnyResult, Context, Event, FromValue, Level, Result, Serde, Setup, Task};
use rumqttc::MqttOptions;
use std::time::Duration;

modreg::module! {
    /// Publishes chosen events to an MQTT broker.
    pub Mqtt {
        name: "mqtt",
        version: "1.1.0",
        data_version: 1,
        flags: [tasks],
        shared: Link,
        startup: start,
        shutdown: stop,
        hooks: { health: check, drain: say_goodbye },
        settings: {
            /// The broker's name or address.
            host: text = "localhost",
            /// Its port.
            port: int(1, 65535) = "1883",
            /// This device's name there. No two may have the same.
            client: text = "modreg",
            /// The user's name, if the broker asks for one.
            user: text = "",
            /// The user's password. It travels without encryption.
            password: text = "" [secret],
            /// The topics to publish, with spaces between them. A final * matches any rest.
            topics: text = "",
            /// What goes before each topic.
            prefix: text = "modreg/",
            /// How many messages wait while the broker is away. Further ones are dropped, and counted.
            queue: int(1, 100000) = "1000",
            /// How many bytes they may take, up to 256M.
            backlog: size = "4M",
        },
        functions: {
            /// Whether it is connected, and its counts of messages.
            status(cx),
        },
    }
}

modreg::addon!(Mqtt as mqtt);

fn start(cx: &Setup<Mqtt>) -> AnyResult<Link> {
    let settings = cx.settings();
    if settings.prefix.get().contains(['+', '#']) {
        return Err("prefix: a topic of MQTT cannot hold + or #".into());
    }
    let mut options = MqttOptions::new(
        settings.client.get(),
        settings.host.get(),
        settings.port.get().try_into()?,
    );
    options
        .set_keep_alive(Duration::from_secs(15))
        .set_max_packet_size(link::MAX_PACKET, link::MAX_PACKET);
    if !settings.user.get().is_empty() {
        options.set_credentials(settings.user.get(), settings.password.get());
    }
    for pattern in settings.topics.get().split_whitespace() {
        cx.subscribe(pattern, publish)?;
    }
    let mut backlog = Backlog::new(Bound {
        messages: settings.queue.get().try_into()?,
        bytes: settings.backlog.get().min(1 << 28).try_into()?,
    });
    let journal = open_journal(cx, &mut backlog)?;
    let link = Link::open(options, backlog, journal)?;
    let mut changes = link.changes();
    cx.spawn(async move |cx| {
        while changes.changed().await.is_ok() {
            let fault = changes.borrow_and_update().clone();
            match fault {
                Some(cause) => cx.log(Level::Warning, format_args!("no broker: {cause}")),
                None => cx.log(Level::Info, "connected"),
            }
        }
        Ok(())
    })?;
    Ok(link)
}

/// `None` on a board that has no data folders.
fn open_journal(cx: &Setup<Mqtt>, backlog: &mut Backlog) -> AnyResult<Option<Journal>> {
    let Ok(folder) = cx.data_dir() else {
        let cause = cx.last_error();
        cx.log(
            Level::Warning,
            format_args!("what waits is lost at a stop: {cause}"),
        );
        return Ok(None);
    };
    match cx.found_data_version()? {
        None | Some(1) => Ok(Some(Journal::open(folder.join("backlog"), backlog)?)),
        Some(other) => Err(format!("cannot read a backlog of data version {other}").into()),
    }
}

fn stop(cx: &Setup<Mqtt>, mut link: Link) {
    if let Some(fault) = link.finish() {
        cx.log(Level::Error, fault);
    }
}

/// An absent broker is no failure, or it would take a good release back.
fn check(cx: &Context<Mqtt>) -> Result {
    cx.shared()
        .own_fault()
        .map_or(Ok(()), |fault| Err(cx.fail(fault)))
}

fn publish(cx: &Context<Mqtt>, event: &Event) -> Result {
    let topic = format!(
        "{}{}",
        cx.settings().prefix.get(),
        event.topic().replace('.', "/")
    );
    let json = Serde::<serde_json::Value>::from_value(event.value()).map_err(|error| {
        cx.shared().count_dropped();
        cx.fail(error)
    })?;
    cx.shared().publish(topic, json.to_string());
    Ok(())
}

fn status(cx: &Context<Mqtt>) -> Serde<Status> {
    Serde(cx.shared().status())
}

async fn say_goodbye(cx: &Task<Mqtt>) -> Result {
    cx.timeout(Duration::from_secs(5), cx.shared().close())
        .await
}
