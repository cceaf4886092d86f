//! The places of all the socket's clients, and how users share what is behind them.

use crate::access::Peer;
use crate::connection::Client;
use crate::shares;
use modreg::{Error, Registry, Ticket, error};

/// How many clients a [`Service`](crate::Service) takes at once.
pub const MAX_CLIENTS: usize = 64;
/// How many of those places stay free for the owner, and how many go to clients that no section names.
const OWNERS_PLACES: usize = 4;
const MAX_STRANGERS: usize = 8;

type Clients = [Client; MAX_CLIENTS];

pub(crate) fn connected(clients: &Clients) -> impl Iterator<Item = &Client> {
    clients.iter().filter(|client| client.socket.is_some())
}

/// The connections of the same user as `peer`.
fn of_user(clients: &Clients, peer: Peer) -> impl Iterator<Item = &Client> {
    connected(clients).filter(move |client| client.peer.get().uid == peer.uid)
}

/// A free place for `peer`, and its number.
pub(crate) fn place_for(clients: &Clients, peer: Peer) -> Result<(u64, &Client), Error> {
    let strangers = || connected(clients).filter(|client| client.peer.get().is_stranger());
    let free = (MAX_CLIENTS - OWNERS_PLACES).saturating_sub(connected(clients).count());
    if peer.is_stranger() && strangers().count() >= MAX_STRANGERS {
        return Err(error!(
            Full,
            "the service takes at most {MAX_STRANGERS} clients that have no rights"
        ));
    } else if peer.is_limited && free == 0 {
        return Err(error!(
            Full,
            "the service keeps its last {OWNERS_PLACES} places for its owner"
        ));
    } else if peer.is_limited && !shares::has_room(of_user(clients, peer).count(), free) {
        return Err(error!(Full, "this user has its share of the connections"));
    }
    let find =
        |is_free: fn(&Client) -> bool| (0..).zip(clients).find(|(_, client)| is_free(client));
    find(|client| !client.socket.is_some())
        // A place is also free if an add-on has closed its socket.
        .or_else(|| find(|client| client.socket.get().is_none()))
        .ok_or_else(|| {
            error!(
                Full,
                "the service takes at most {MAX_CLIENTS} clients at once"
            )
        })
}

/// How much of `total` one buffer of `client` may take, if its other one takes `beside`.
pub(crate) fn allowance(clients: &Clients, client: &Client, total: usize, beside: usize) -> usize {
    let peer = client.peer.get();
    let mut of_all = beside;
    let mut of_user = beside;
    for other in connected(clients).filter(|other| !core::ptr::eq(*other, client)) {
        let bytes = other.input_bytes.get() + other.output_bytes.get();
        of_all += bytes;
        if other.peer.get().uid == peer.uid {
            of_user += bytes;
        }
    }
    let free = total.saturating_sub(of_all);
    match peer.is_limited {
        _ if peer.is_stranger() => 0,
        true => shares::ceiling(of_user, free).saturating_sub(of_user),
        false => free,
    }
}

/// Tells a limited client what its user holds on other connections. Gives the user's count of objects.
fn take_stock(clients: &Clients, client: &Client) -> usize {
    let own = || of_user(clients, client.peer.get());
    let objects: usize = own().map(|other| other.session.borrow().held.len()).sum();
    let held = &mut client.session.borrow_mut().held;
    held.elsewhere = objects.saturating_sub(held.len());
    objects
}

/// Works out how much a limited client's next command may take.
pub(crate) fn set_limits(clients: &Clients, client: &Client, registry: &Registry<'_>) {
    let peer = client.peer.get();
    if !peer.is_limited {
        return;
    }
    for other in of_user(clients, peer) {
        other.session.borrow_mut().held.forget_ended(registry);
    }
    let [free] = shares::free(registry, ["objects"]);
    let ceiling = shares::ceiling(take_stock(clients, client), free);
    let held = &mut client.session.borrow_mut().held;
    held.ceiling = ceiling;
    held.has_ceiling = true;
}

/// The client that waits for this call, ready to be asked whether it has room for the result.
pub(crate) fn caller_of(clients: &Clients, ticket: Ticket) -> Option<&Client> {
    let caller = clients
        .iter()
        .find(|client| client.session.borrow().awaits(ticket))?;
    if caller.peer.get().is_limited {
        take_stock(clients, caller);
    }
    Some(caller)
}
