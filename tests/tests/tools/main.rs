//! The board against real peers: signify, libmodbus, socat and the Varlink client.

mod access;
mod bus;
mod gateway;
mod signatures;
mod varlink_client;
mod with_std;
