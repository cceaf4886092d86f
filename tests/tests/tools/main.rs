//! The board against real peers: signify, libmodbus, mosquitto, socat and the Varlink client.

mod access;
mod bus;
mod gateway;
mod mqtt;
mod signatures;
mod varlink_client;
mod with_std;
