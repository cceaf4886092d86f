//! Publishes events to an MQTT broker: `modbus.boiler` goes out as `modreg/modbus/boiler`, in JSON.
//!
//! The network is a thread's affair, so a slow or absent broker never holds up the board.

mod link;

use link::{Link, Status};
use modreg::{AnyResult, Context, Event, FromValue, Level, Result, Serde, Setup, Task};
use rumqttc::MqttOptions;
use std::time::Duration;

modreg::module! {
    /// Publishes chosen events to an MQTT broker.
    pub Mqtt {
        name: "mqtt",
        version: "1.0.0",
        flags: [tasks],
        shared: Link,
        startup: start,
        hooks: { drain: say_goodbye },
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
    let link = Link::open(options, settings.queue.get().try_into()?)?;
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

fn publish(cx: &Context<Mqtt>, event: &Event) -> Result {
    let topic = format!(
        "{}{}",
        cx.settings().prefix.get(),
        event.topic().replace('.', "/")
    );
    let json =
        Serde::<serde_json::Value>::from_value(event.value()).map_err(|error| cx.fail(error))?;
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
