//! The connection to the broker, on a thread of its own. That thread also stores the backlog.

use crate::backlog::{Backlog, Journal};
use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Outgoing, Packet, QoS};
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;
use tokio::sync::{Notify, oneshot, watch};

pub const MAX_PACKET: usize = 1 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A crash or a power cut loses the messages of at most so long.
const STORE_DELAY: Duration = Duration::from_secs(1);
/// How many messages the client has at once. It must be below the client's 100 packet ids. After a
/// reconnect, rumqttc would resend what it had without regard to those, and lose what collides.
/// So the backlog is never left to it, and each connection gets a new client.
const WINDOW: usize = 64;

#[derive(serde::Serialize)]
pub struct Status {
    connected: bool,
    /// Since the module's start: taken from the board or the file, and acknowledged by the broker.
    queued: u64,
    delivered: u64,
    waiting: u64,
    /// Since the data folder was made.
    dropped: u64,
}

struct State {
    backlog: Backlog,
    is_connected: bool,
    is_closing: bool,
    delivered: u64,
    /// Why the backlog could not be stored, the last time that was tried.
    store_fault: Option<String>,
}

struct Shared {
    state: Mutex<State>,
    may_send: Notify,
    may_store: Notify,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.may_send.notify_one();
        self.may_store.notify_one();
    }
}

/// Why there is no connection, or `None` while there is one.
type Fault = Option<String>;

pub struct Link {
    shared: Arc<Shared>,
    fault: watch::Receiver<Fault>,
    /// Dropping the sender ends the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Link {
    pub fn open(
        options: MqttOptions,
        backlog: Backlog,
        mut journal: Option<Journal>,
    ) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                backlog,
                is_connected: false,
                is_closing: false,
                delivered: 0,
                store_fault: None,
            }),
            may_send: Notify::new(),
            may_store: Notify::new(),
        });
        let (report, fault) = watch::channel(Some(String::new()));
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let theirs = shared.clone();
        let thread = std::thread::Builder::new()
            .name("mqtt".into())
            .spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        () = keep_connected(&options, &theirs, report) => {}
                        () = keep_stored(&mut journal, &theirs) => {}
                        _ = stopped => {}
                    }
                });
                store(&mut journal, &theirs);
                // A look-up of the broker's name may hang, and must not hold up the module's stop.
                runtime.shutdown_background();
            })?;
        Ok(Self {
            shared,
            fault,
            thread: Some((stop, thread)),
        })
    }

    /// It never waits for the broker or the disk.
    pub fn publish(&self, topic: String, payload: String) {
        // A packet that the broker refuses would break the connection each time that it was sent.
        if topic.len() + payload.len() >= MAX_PACKET / 2 || !rumqttc::valid_topic(&topic) {
            return self.count_dropped();
        }
        self.shared
            .change(|state| state.backlog.push(topic, payload));
    }

    pub fn count_dropped(&self) {
        self.shared.change(|state| state.backlog.count_dropped());
    }

    pub fn status(&self) -> Status {
        let state = self.shared.lock();
        let waiting = state.backlog.len() as u64;
        Status {
            connected: state.is_connected,
            queued: state.delivered + waiting,
            delivered: state.delivered,
            waiting,
            dropped: state.backlog.dropped(),
        }
    }

    /// What is wrong on this device. An absent broker is not.
    pub fn own_fault(&self) -> Option<String> {
        let has_ended = self.thread.as_ref().is_none_or(|(_, it)| it.is_finished());
        let state = self.shared.lock();
        match has_ended && !state.is_closing {
            true => Some("its thread has ended".into()),
            false => state.store_fault.clone(),
        }
    }

    /// It has not yet seen any change.
    pub fn changes(&self) -> watch::Receiver<Fault> {
        self.fault.clone()
    }

    /// Sends what waits and says goodbye, if the broker is there.
    pub async fn close(&self) {
        self.shared.change(|state| state.is_closing = true);
        // This fails when the connection has ended for good, which is as well.
        let _ = self.changes().wait_for(Option::is_some).await;
    }

    /// Ends the thread, and returns once that has stored what waits. The next version may then copy the file.
    /// Gives the reason if it could not.
    pub fn finish(&mut self) -> Option<String> {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
        self.shared.lock().store_fault.clone()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.finish();
    }
}

/// Returns false if that failed. The lock is not held while the disk works.
fn store(journal: &mut Option<Journal>, shared: &Shared) -> bool {
    let Some(journal) = journal else { return true };
    let change = journal.change(&shared.lock().backlog);
    let stored = change.map_or(Ok(()), |change| journal.store(change));
    let fault = stored.as_ref().err();
    shared.lock().store_fault = fault.map(|cause| format!("cannot store the backlog: {cause}"));
    stored.is_ok()
}

async fn keep_stored(journal: &mut Option<Journal>, shared: &Shared) {
    loop {
        tokio::time::sleep(STORE_DELAY).await;
        if store(journal, shared) {
            shared.may_store.notified().await;
        }
    }
}

async fn keep_connected(options: &MqttOptions, shared: &Shared, report: watch::Sender<Fault>) {
    let pause = Cell::new(FIRST_PAUSE);
    let tell = |fault: Fault| {
        if fault.is_none() {
            pause.set(FIRST_PAUSE);
        }
        shared.change(|state| state.is_connected = fault.is_none());
        report.send_if_modified(|old| std::mem::replace(old, fault.clone()) != fault);
    };
    loop {
        let (client, events) = AsyncClient::new(options.clone(), WINDOW + 1);
        // How many of the oldest messages the client has been given.
        let given = Cell::new(0);
        let ended = tokio::select! {
            ended = converse(events, shared, &given, || tell(None)) => ended,
            ended = feed(&client, shared, &given) => ended,
        };
        let Err(cause) = ended else { return };
        tell(Some(cause));
        tokio::time::sleep(pause.get()).await;
        pause.set(LONGEST_PAUSE.min(pause.get() * 2));
    }
}

/// Gives the client the backlog, a window at a time. It returns only with an error.
async fn feed(client: &AsyncClient, shared: &Shared, given: &Cell<usize>) -> Result<(), String> {
    loop {
        {
            let state = shared.lock();
            while state.is_connected
                && given.get() < WINDOW
                && let Some(message) = state.backlog.get(given.get())
            {
                let payload = message.payload.clone();
                let sent = client.try_publish(&message.topic, QoS::AtLeastOnce, false, payload);
                sent.map_err(|error| error.to_string())?;
                given.update(|count| count + 1);
            }
            if state.is_closing && state.backlog.len() == 0 {
                let _ = client.try_disconnect();
            }
        }
        shared.may_send.notified().await;
    }
}

/// Runs one connection until it breaks, or until the goodbye.
async fn converse(
    mut events: EventLoop,
    shared: &Shared,
    given: &Cell<usize>,
    on_connect: impl Fn(),
) -> Result<(), String> {
    // The packet id of each of the oldest messages, until it is acknowledged.
    let mut sent = VecDeque::new();
    loop {
        match events.poll().await.map_err(|error| error.to_string())? {
            Event::Incoming(Packet::ConnAck(_)) => on_connect(),
            Event::Outgoing(Outgoing::Publish(id)) => sent.push_back(Some(id)),
            Event::Outgoing(Outgoing::Disconnect) => return Ok(()),
            Event::Incoming(Packet::PubAck(ack)) => {
                sent.iter_mut()
                    .filter(|id| **id == Some(ack.pkid))
                    .for_each(|id| *id = None);
                while sent.front() == Some(&None) {
                    sent.pop_front();
                    given.update(|count| count - 1);
                    shared.change(|state| {
                        state.backlog.pop();
                        state.delivered += 1;
                    });
                }
            }
            _ => {}
        }
    }
}
