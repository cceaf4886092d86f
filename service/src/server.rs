//! What a service keeps between two turns of the loop, and how outcomes and events reach its clients.

use crate::clients::{self, MAX_CLIENTS};
use crate::commands::Buffers;
use crate::connection::Client;
use crate::events;
use crate::listener::Listener;
use crate::releases::Releases;
use core::cell::{Cell, Ref, RefCell};
use core::time::Duration;
use modreg::{Error, Recipient, Registry, State, Subscriber, Subscription, Ticket, Value, error};
use modreg_linux::once;
use modreg_linux::sys::{self, PageVec};

/// When the service closes, a client may take its last replies in so many waits of this length.
const LAST_WAITS: usize = 5;
const LAST_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct Server {
    pub(crate) listening: RefCell<Option<(Listener, Subscription)>>,
    pub(crate) clients: &'static [Client; MAX_CLIENTS],
    pub(crate) buffers: &'static RefCell<Buffers>,
    /// The value of `client_memory`.
    pub(crate) memory: Cell<usize>,
    /// Counted apart from the other statistics, which a command that emits has borrowed.
    pub(crate) lost_events: Cell<u64>,
    pub(crate) releases: &'static Releases,
    /// Some client's change may be waiting for a wind-down.
    pub(crate) has_changes: Cell<bool>,
    /// Room for the strings of a Varlink message.
    pub(crate) strings: RefCell<PageVec>,
    /// The registry's, when the rights were last worked out.
    pub(crate) revision: Cell<u32>,
    /// The access sections that were last checked, as a hash.
    pub(crate) checked: Cell<u32>,
}

impl Recipient for Server {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        self.buffers.borrow_mut().stats.pending.remove(ticket);
        if let Some((client, listener)) =
            clients::caller_of(self.clients, ticket).zip(self.listener())
        {
            self.conclude(client, outcome);
            client.plan(&listener.epoll);
        }
    }

    fn takes_objects(&self, ticket: Ticket, result: Value<'_>) -> bool {
        clients::caller_of(self.clients, ticket)
            .is_some_and(|client| client.session.borrow().takes_objects(ticket, result))
    }
}

impl Subscriber for Server {
    fn hear_state(&self, module: &str, state: State, reason: &str) {
        events::tell_state(self, module, state, reason);
    }

    fn hear(&self, topic: &str, value: Value<'_>) {
        let Some(listener) = self.listener() else {
            return;
        };
        for client in self.clients {
            if events::is_watched(&client.outbox.borrow().patterns, topic) {
                let allowance = &|| self.allowance(client, client.input_bytes.get());
                let limits = (&client.socket, allowance as _);
                let is_kept = client.outbox.borrow_mut().add_event(topic, value, limits);
                self.lost_events.update(|count| count + u64::from(!is_kept));
                client.flush(&listener.epoll);
            }
        }
    }
}

impl Server {
    pub(crate) fn take() -> Option<&'static Self> {
        // Each of the large ones is all zeros, and so takes no room in the program's file.
        Some(once!(Option<Server> = None)?.insert(Self {
            listening: RefCell::new(None),
            clients: once!([Client; MAX_CLIENTS] = [const { Client::new() }; _])?,
            buffers: once!(RefCell<Buffers> = RefCell::new(Buffers::new()))?,
            memory: Cell::new(0),
            lost_events: Cell::new(0),
            releases: once!(Releases = Releases::new())?,
            has_changes: Cell::new(false),
            strings: RefCell::default(),
            revision: Cell::new(0),
            checked: Cell::new(0),
        }))
    }

    pub(crate) fn listener(&self) -> Option<Ref<'_, Listener>> {
        Ref::filter_map(self.listening.borrow(), |both| Some(&both.as_ref()?.0)).ok()
    }

    /// How much of `client_memory` one buffer of a client may take, if its other one takes `beside`.
    pub(crate) fn allowance(&self, client: &Client, beside: usize) -> usize {
        clients::allowance(self.clients, client, self.memory.get(), beside)
    }

    /// Replies to the command that a client waits for.
    fn conclude(&self, client: &Client, outcome: Result<Value<'_>, &Error>) {
        let Buffers { reply, stats, .. } = &mut *self.buffers.borrow_mut();
        let allowance = &|| self.allowance(client, client.input_bytes.get());
        client.reply(reply, allowance, &mut |doc| {
            let _ = client.session.borrow_mut().conclude(doc, stats, outcome);
            true
        });
    }

    pub(crate) fn hang_up(&self, registry: &Registry<'_>) {
        let Some((listener, subscription)) = self.listening.take() else {
            return;
        };
        registry.unsubscribe(subscription);
        for client in clients::connected(self.clients) {
            if client.session.borrow().is_waiting() {
                client.session.borrow().cancel(registry);
                self.conclude(client, Err(&error!(Cancelled, "the service has closed")));
            }
            for _ in (0..LAST_WAITS).take_while(|_| !client.outbox.borrow().is_empty()) {
                sys::wait_writable(client.socket.number(), Some(LAST_WAIT));
                client.flush(&listener.epoll);
            }
            client.detach(&listener.epoll, registry);
        }
        let stats = &mut self.buffers.borrow_mut().stats;
        stats.report_unlogged(registry, u64::MAX);
        listener.remove();
    }
}
