//! The board against real peers: signify, libmodbus, mosquitto, socat and the Varlink client.

mod access;
mod bundles;
mod bus;
mod client_installs;
mod client_model;
mod daemon;
mod gateway;
mod guests;
mod mqtt;
mod new_libraries;
mod packing;
mod prometheus;
mod signatures;
mod varlink_client;
mod varlinkctl;
mod with_std;
