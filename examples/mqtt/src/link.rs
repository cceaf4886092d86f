//! The connection to the broker, on a thread of its own.

use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Outgoing, Packet, QoS};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::{oneshot, watch};

pub const MAX_PACKET: usize = 1 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Status {
    connected: bool,
    /// Taken from the board, and acknowledged by the broker.
    queued: u64,
    delivered: u64,
    dropped: u64,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Status>>);

impl Shared {
    fn with<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Why there is no connection, or `None` while there is one.
type Fault = Option<String>;

pub struct Link {
    client: AsyncClient,
    status: Shared,
    fault: watch::Receiver<Fault>,
    /// Dropping it ends the thread.
    _stop: oneshot::Sender<()>,
}

impl Link {
    pub fn open(options: MqttOptions, queue: usize) -> std::io::Result<Self> {
        let (client, events) = AsyncClient::new(options, queue);
        let (report, fault) = watch::channel(Some(String::new()));
        let ((_stop, stopped), status) = (oneshot::channel(), Shared::default());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let work = keep_connected(events, status.clone(), report);
        std::thread::Builder::new()
            .name("mqtt".into())
            .spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        () = work => {}
                        _ = stopped => {}
                    }
                })
            })?;
        Ok(Self {
            client,
            status,
            fault,
            _stop,
        })
    }

    /// It never waits.
    pub fn publish(&self, topic: String, payload: String) {
        // A packet over the limit would break the connection each time that it was sent.
        let is_queued = topic.len() + payload.len() < MAX_PACKET / 2
            && self
                .client
                .try_publish(topic, QoS::AtLeastOnce, false, payload)
                .is_ok();
        self.status.with(|status| {
            if is_queued {
                status.queued += 1
            } else {
                status.dropped += 1
            }
        });
    }

    pub fn status(&self) -> Status {
        self.status.with(|status| *status)
    }

    /// It has not yet seen any change.
    pub fn changes(&self) -> watch::Receiver<Fault> {
        self.fault.clone()
    }

    /// Sends what is queued and says goodbye, if the broker is there.
    pub async fn close(&self) {
        if self.status().connected && self.client.disconnect().await.is_ok() {
            // This fails when the thread has ended, which is as good.
            let _ = self.changes().wait_for(Option::is_some).await;
        }
    }
}

async fn keep_connected(mut events: EventLoop, status: Shared, report: watch::Sender<Fault>) {
    let tell = |fault: Fault| {
        status.with(|status| status.connected = fault.is_none());
        report.send_if_modified(|old| std::mem::replace(old, fault.clone()) != fault);
    };
    let mut pause = FIRST_PAUSE;
    loop {
        // A new session forgets what the last one left unsent or unacknowledged.
        let unsent = if status.with(|status| status.connected) {
            Default::default()
        } else {
            std::mem::take(&mut events.pending)
        };
        let polled = events.poll().await;
        unsent
            .into_iter()
            .rev()
            .for_each(|request| events.pending.push_front(request));
        match polled {
            Ok(Event::Incoming(Packet::ConnAck(_))) => {
                pause = FIRST_PAUSE;
                tell(None);
            }
            Ok(Event::Incoming(Packet::PubAck(_))) => status.with(|status| status.delivered += 1),
            Ok(Event::Outgoing(Outgoing::Disconnect)) => return,
            Ok(_) => {}
            Err(error) => {
                tell(Some(error.to_string()));
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}
